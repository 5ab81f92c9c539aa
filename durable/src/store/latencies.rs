//! How long transactions take.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How long this process's transactions have taken, from being handed in to being on disk.
#[derive(Default)]
pub struct Latencies {
    /// The last counts those beyond every bound.
    pub counts: [AtomicU64; Self::BOUNDS.len() + 1],
    pub micros: AtomicU64,
}

impl Latencies {
    /// The histogram's upper bounds, in microseconds.
    pub const BOUNDS: [u64; 12] =
        [250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000, 5_000_000];

    pub(crate) fn observe(&self, taken: Duration) {
        let micros = taken.as_micros() as u64;
        self.counts[Self::BOUNDS.partition_point(|bound| *bound < micros)].fetch_add(1, Relaxed);
        self.micros.fetch_add(micros, Relaxed);
    }
}
