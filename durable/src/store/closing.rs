//! Lets SQLite close its file before the process ends, so that a copy of that file alone is whole.

use std::sync::Mutex;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{Sender, WeakSender};

use super::Store;
use super::transactions::Job;
use crate::sync::locked;

/// For work on another thread that still holds a store. If that does not let go, the log keeps what the file lacks.
const LET_GO_WITHIN: Duration = Duration::from_secs(1);

/// A store's queue, and the thread that serves it.
type Open = (WeakSender<Box<dyn Job>>, JoinHandle<()>);

static OPEN: Mutex<Vec<Open>> = Mutex::new(Vec::new());

impl Store {
    /// For the end of the process, once the runtime has dropped its tasks.
    pub fn close_all() {
        let (open, deadline) = (std::mem::take(&mut *locked(&OPEN)), Instant::now() + LET_GO_WITHIN);
        for (jobs, thread) in open {
            while jobs.strong_count() > 0 && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(1));
            }
            if jobs.strong_count() > 0 || thread.join().is_err() {
                tracing::warn!("the store was not closed, so copy its file only together with its log");
            }
        }
    }
}

pub fn note(jobs: &Sender<Box<dyn Job>>, thread: JoinHandle<()>) {
    locked(&OPEN).push((jobs.downgrade(), thread));
}
