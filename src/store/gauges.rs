//! What `/metrics` reports. Only waiting rows are read, so the cost does not grow with the history.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;

use super::Tx;
use super::sql::row;
use crate::clock::Millis;

/// The histogram's upper bounds, in microseconds.
const BOUNDS: [u64; 12] =
    [250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000, 5_000_000];

row! {
    /// What waits in one queue.
    #[derive(Debug)]
    pub struct Depth {
        pub queue: String,
        pub rows: u64,
        pub bytes: u64,
        pub oldest: Option<Millis>,
    }
}

impl Tx<'_> {
    pub fn queue_depths(&mut self) -> Result<Vec<Depth>> {
        let queues = [
            ("messages", "body", "since", "inbox WHERE state IN ('ready', 'deferred')"),
            ("requests", "pending", "at", "requests WHERE expires_at IS NULL AND state = 'queued'"),
            ("calls", "body", "since", "effects WHERE open = 1 AND state <> 'awaiting'"),
            ("approvals", "body", "since", "effects WHERE open = 1 AND state = 'awaiting'"),
            ("deliveries", "body", "since", "deliveries WHERE parked = 0"),
        ];
        let depth = |(name, body, since, rows)| {
            let bytes = format!("CAST(COALESCE(SUM(OCTET_LENGTH({body})), 0) AS BIGINT)");
            self.one(&format!("SELECT '{name}', COUNT(*), {bytes}, MIN({since}) FROM {rows}"), &[])
        };
        queues.into_iter().map(depth).collect()
    }

    /// Running slices, calls of unknown outcome, parked messages and parked deliveries.
    pub fn running_and_stuck(&mut self) -> Result<(u64, u64, u64, u64)> {
        self.one(
            "SELECT (SELECT COUNT(*) FROM sessions WHERE epoch IS NOT NULL),
                    (SELECT COUNT(*) FROM effects WHERE state = 'unknown' AND checked = 0),
                    (SELECT COUNT(*) FROM inbox WHERE state = 'parked'),
                    (SELECT COUNT(*) FROM deliveries WHERE parked = 1)",
            &[],
        )
    }
}

/// How long this process's transactions have taken, from being handed in to being on disk.
#[derive(Default)]
pub struct Latencies {
    /// The last counts those beyond every bound.
    counts: [AtomicU64; BOUNDS.len() + 1],
    micros: AtomicU64,
}

impl Latencies {
    pub(super) fn observe(&self, taken: Duration) {
        let micros = taken.as_micros() as u64;
        self.counts[BOUNDS.partition_point(|bound| *bound < micros)].fetch_add(1, Relaxed);
        self.micros.fetch_add(micros, Relaxed);
    }

    /// How many took at most each time. The last has no bound, and counts them all.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        let bounds = BOUNDS.into_iter().map(|micros| Some(Duration::from_micros(micros))).chain([None]);
        bounds.zip(self.counts.iter().scan(0, |sum, count| {
            *sum += count.load(Relaxed);
            Some(*sum)
        }))
    }

    pub fn total(&self) -> Duration {
        Duration::from_micros(self.micros.load(Relaxed))
    }
}
