//! Gives the memory that a burst of work has freed back to the system, once the burst is over.
//!
//! By itself glibc returns only the top of a heap, so one small survivor keeps all that lies below it.

use std::convert::Infallible;
use std::time::Duration;

use durable::Store;

const AT_REST_AFTER: Duration = Duration::from_secs(1);

/// Work is known by its commits' signals. At rest this sleeps until the next one.
pub async fn trim_after_work(store: &Store) -> Infallible {
    loop {
        let mut signals = store.signals();
        tokio::time::sleep(AT_REST_AFTER).await;
        if signals.is_empty() {
            trim();
            // An error says that signals were missed, which is work too.
            drop(signals.recv().await);
        }
    }
}

fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    {
        // SAFETY: this is its signature in `malloc.h`, and it touches only memory that is free.
        unsafe extern "C" {
            safe fn malloc_trim(keep: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
