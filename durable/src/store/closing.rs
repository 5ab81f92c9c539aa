//! Lets SQLite close its file before the process ends, so that a copy of that file alone is whole.

use std::time::{Duration, Instant};

use super::transactions::Job;

pub struct Closer {
    pub(super) jobs: tokio::sync::mpsc::WeakSender<Box<dyn Job>>,
    pub(super) thread: std::thread::JoinHandle<()>,
}

impl Closer {
    /// Waits until every handle on the store has been dropped. False if it did not close by the deadline.
    pub fn close(self, deadline: Instant) -> bool {
        while self.jobs.strong_count() > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.jobs.strong_count() == 0 && self.thread.join().is_ok()
    }
}
