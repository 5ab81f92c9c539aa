//! Keeps one thread of tokio's blocking pool, so that file work and name lookups go on at a limit on processes.
//!
//! When the system refuses a new thread, the pool queues the work for one that it has. If it has none, it panics.

use std::convert::Infallible;
use std::panic::catch_unwind;
use std::time::Duration;

/// How long a thread of the pool lasts with nothing to do.
pub const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// Over half of that, so that no second thread is kept by taking turns.
const NUDGE_EVERY: Duration = Duration::from_secs(7);

pub async fn keep_one() -> Infallible {
    loop {
        if catch_unwind(|| tokio::task::spawn_blocking(|| ())).is_err() {
            tracing::error!("could not start a thread; raise the limit on processes, or end some");
        }
        tokio::time::sleep(NUDGE_EVERY).await;
    }
}
