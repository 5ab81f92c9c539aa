//! Files that come with messages. Before a message goes to the model, each of its files takes a step of its own, which
//! fetches it into the scope's folder, works out what it says or shows, and adds that to the message.

mod describe;
mod names;
mod pictures;
mod receive;

use tokio::sync::{Mutex, Semaphore};

pub use self::describe::describe;
pub use self::names::safe_name;
pub use self::pictures::{MAX_PICTURES, load_pictures};
pub use self::receive::{outstanding, receive};

/// So many documents, or descriptions of pictures, fit in one turn.
const DOCUMENTS_PER_TURN: usize = 5;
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

/// As people read it.
pub fn size(bytes: u64) -> String {
    match bytes {
        ..1_000 => format!("{bytes} bytes"),
        1_000..1_000_000 => format!("{} KB", bytes / 1_000),
        _ => format!("{:.1} MB", (bytes / 100_000) as f64 / 10.0).replace(".0 ", " "),
    }
}
