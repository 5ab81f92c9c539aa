//! Files that come with messages. Before a message goes to the model, each of its files takes a step of its own, which
//! fetches it into the scope's folder, works out what it says or shows, and adds that to the message.

mod pictures;
mod receive;

use tokio::sync::{Mutex, Semaphore};

pub use self::pictures::{MAX_PICTURE_BYTES, load_pictures};
pub use self::receive::{outstanding, receive};

const MAX_NAME_BYTES: usize = 120;
/// What the pictures of all running steps may take together.
const MAX_LOADED_BYTES: usize = 64 << 20;

pub struct Media {
    /// A permit is a byte.
    memory: Semaphore,
    saving: Mutex<()>,
}

impl Media {
    pub fn new() -> Self {
        Self { memory: Semaphore::new(MAX_LOADED_BYTES), saving: Mutex::default() }
    }

    /// Waits until so many bytes may be held, which they may until the result is dropped.
    async fn reserve(&self, bytes: usize) -> impl Sized {
        self.memory.acquire_many(bytes.min(MAX_LOADED_BYTES) as u32).await
    }
}

/// A name that is one harmless part of a path, and keeps its ending.
pub fn safe_name(name: &str) -> String {
    let name = name.rsplit(['/', '\\']).next().unwrap_or_default();
    let name = name.replace(|c: char| !c.is_alphanumeric() && !" .-_+,()".contains(c), "_");
    let name = name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES))..].trim_matches([' ', '.', '-']);
    if name.is_empty() { "file".into() } else { name.into() }
}

/// As people read it.
pub fn size(bytes: u64) -> String {
    match bytes {
        ..1_000 => format!("{bytes} bytes"),
        1_000..1_000_000 => format!("{} KB", bytes / 1_000),
        _ => format!("{:.1} MB", (bytes / 100_000) as f64 / 10.0).replace(".0 ", " "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_readable_and_cannot_leave_its_folder() {
        for (given, safe) in [
            ("Q3 report (final).pdf", "Q3 report (final).pdf"),
            ("合同.docx", "合同.docx"),
            ("../../SOUL.md", "SOUL.md"),
            ("C:\\Users\\a.txt", "a.txt"),
            ("a\n[b]\"$(c).sh", "a__b___(c).sh"),
            ("..", "file"),
        ] {
            assert_eq!(safe_name(given), safe);
        }
        assert_eq!(safe_name(&format!("{}.pdf", "密".repeat(500))), format!("{}.pdf", "密".repeat(38)));
    }

    #[test]
    fn fuzz_any_name_becomes_one_short_part_of_a_path() {
        fuzzer::text(&["../Q3 report (final).pdf", "C:\\合同\\.a"], |given| {
            let name = safe_name(given);
            assert!((1..=MAX_NAME_BYTES).contains(&name.len()) && !name.starts_with(['.', '-']));
            assert!(!name.contains(|c: char| c.is_control() || "/\\`".contains(c)) && safe_name(&name) == name);
        });
    }
}
