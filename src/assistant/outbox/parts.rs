//! The messages that one delivery becomes on a platform.

use channels::{Channel, Chunk};
use durable::{Attachment, Delivery};

use crate::assistant::media;

/// A longer text would flood its chat, and hold up whatever follows it.
const MAX_TEXT_BYTES: usize = 64 << 10;
/// How much of such a text is shown in the chat. It fits in one message on every platform.
const START_BYTES: usize = 1500;
pub const WHOLE_TEXT_FILE: &str = "answer.md";

/// What one message on the platform holds.
pub enum Part {
    Text(Chunk),
    File(Attachment),
    /// The delivery's text as a file. The parts after this one are sent only if the platform refuses it.
    WholeText,
}

/// The same delivery always gives the same parts, so an attempt can go on where the last one ended.
pub fn parts(channel: &dyn Channel, delivery: &Delivery) -> Vec<Part> {
    let text = |markdown: &str| Vec::from_iter(channel.render(markdown).into_iter().map(Part::Text));
    match (&delivery.file, channel.files().map(|files| files.limits().upload)) {
        (None, limit) => {
            let chunks = text(&delivery.text);
            let fits_a_file = limit.is_some_and(|limit| delivery.text.len() as u64 <= limit);
            if delivery.text.len() <= MAX_TEXT_BYTES || !fits_a_file || !delivery.buttons.is_empty() {
                return chunks;
            }
            text(&start_of(&delivery.text)).into_iter().take(1).chain([Part::WholeText]).chain(chunks).collect()
        }
        (Some(_), None) if !delivery.text.is_empty() => text(&delivery.text),
        (Some(file), Some(limit)) if file.bytes as u64 > limit => {
            let (name, limit) = (media::safe_name(&file.name), media::size(limit));
            text(&format!("I could not send `{name}`: it is over this chat's limit of {limit}."))
        }
        (Some(file), _) => vec![Part::File(file.clone())],
    }
}

/// The remark comes first, because the cut may leave a code block open.
fn start_of(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(START_BYTES)];
    let last_space = start.rfind(char::is_whitespace).filter(|at| *at > START_BYTES / 2);
    let start = &start[..last_space.unwrap_or(start.len())];
    format!("_This is only the start of a very long answer. All of it follows as a file._\n\n{start} …")
}
