//! How this process's store is doing, for `status`, `/healthz` and `/metrics`.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use durable::Store;
use durable::sync::locked;

/// Anyone may ask `/healthz`, and must not be able to keep the disk busy that way.
const PROBE_EVERY: Duration = Duration::from_secs(1);
pub const PROBE_WITHIN: Duration = Duration::from_secs(5);

/// The upper bounds of the histogram of commits, in microseconds.
pub const COMMIT_BOUNDS: [u64; 12] =
    [250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000, 5_000_000];
/// The last counts those beyond every bound.
pub static COMMITS: [AtomicU64; COMMIT_BOUNDS.len() + 1] = [const { AtomicU64::new(0) }; _];
pub static COMMIT_MICROS: AtomicU64 = AtomicU64::new(0);

/// What this process cannot do just now, and why. It tries a write, since an idle process has had no failure.
pub async fn trouble(store: &Store) -> Option<String> {
    static PROBED_AT: Mutex<Option<Instant>> = Mutex::new(None);
    if locked(&PROBED_AT).is_none_or(|at| at.elapsed() > PROBE_EVERY) {
        *locked(&PROBED_AT) = Some(Instant::now());
        let write = tokio::time::timeout(PROBE_WITHIN, store.transact(|tx| tx.touch("health")));
        store.report("write to the store", &write.await.unwrap_or_else(|_| Err(anyhow!("it does not answer"))));
    }
    store.trouble()
}

pub fn count_commit(taken: Duration) {
    let micros = taken.as_micros() as u64;
    COMMITS[COMMIT_BOUNDS.partition_point(|bound| *bound < micros)].fetch_add(1, Relaxed);
    COMMIT_MICROS.fetch_add(micros, Relaxed);
}
