//! The files that a message can hold.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::Attachment;

/// Each one's field, its name if it has none, and whether it was recorded in the chat.
const KINDS: [(&str, &str, bool); 6] = [
    ("photo", "photo.jpg", false),
    ("voice", "voice.ogg", true),
    ("video_note", "video-message.mp4", true),
    ("audio", "audio.mp3", false),
    ("video", "video.mp4", false),
    ("document", "file", false),
];

#[derive(Deserialize)]
struct File {
    file_id: String,
    file_name: Option<String>,
    file_size: Option<u64>,
}

pub(super) fn attachment(message: &Map<String, Value>) -> Option<Attachment> {
    KINDS.into_iter().find_map(|(field, name, is_voice)| {
        let file = match message.get(field)? {
            Value::Array(sizes) => sizes.iter().max_by_key(|size| size["width"].as_u64())?,
            file => file,
        };
        let File { file_id, file_name, file_size } = File::deserialize(file).ok()?;
        Some(Attachment { reference: file_id, name: file_name.unwrap_or(name.into()), size: file_size, is_voice })
    })
}
