//! The files that a message can hold.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Attachment, Event};

const MAX_ALBUMS: usize = 16;

/// Each row has the message's field, a default file name, and whether the file is a voice message.
const KINDS: [(&str, &str, bool); 8] = [
    ("photo", "photo.jpg", false),
    ("voice", "voice.ogg", true),
    ("video_note", "video-message.mp4", true),
    ("audio", "audio.mp3", false),
    ("video", "video.mp4", false),
    ("document", "file", false),
    // A rich message has these two. Elsewhere an animation is a document too.
    ("animation", "animation.mp4", false),
    ("voice_note", "voice.ogg", false),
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

/// The latest albums that were addressed to the bot. They are this adapter's cursor, because only an album's first item
/// has the caption with the mention.
pub(super) struct Albums(Vec<String>);

impl From<Option<String>> for Albums {
    fn from(cursor: Option<String>) -> Self {
        Self(cursor.unwrap_or_default().split_whitespace().map(str::to_owned).collect())
    }
}

impl Albums {
    /// Marks an item as addressed if an earlier item of its album was. Returns the cursor if it has changed.
    pub fn track(&mut self, album: String, item: &mut Event) -> Option<String> {
        let is_known = self.0.contains(&album);
        item.addressed |= is_known;
        (item.in_group && item.addressed && !is_known).then(|| {
            self.0.truncate(MAX_ALBUMS - 1);
            self.0.insert(0, album);
            self.0.join(" ")
        })
    }
}
