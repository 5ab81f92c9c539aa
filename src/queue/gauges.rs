//! How much work waits in each queue.

use anyhow::Result;
use durable::{Tx, row};

use crate::clock::Millis;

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

pub fn queue_depths(tx: &mut Tx) -> Result<Vec<Depth>> {
    let queues = [
        ("messages", "body", "since", "inbox WHERE state IN ('ready', 'deferred')"),
        ("requests", "pending", "at", "requests WHERE expires_at IS NULL AND state = 'queued'"),
        ("calls", "body", "since", "effects WHERE open = 1 AND state <> 'awaiting'"),
        ("approvals", "body", "since", "effects WHERE open = 1 AND state = 'awaiting'"),
        ("deliveries", "body", "since", "deliveries WHERE parked = 0"),
    ];
    let depth = |(name, body, since, rows)| {
        let bytes = format!("CAST(COALESCE(SUM(OCTET_LENGTH({body})), 0) AS BIGINT)");
        tx.one(&format!("SELECT '{name}', COUNT(*), {bytes}, MIN({since}) FROM {rows}"), &[])
    };
    queues.into_iter().map(depth).collect()
}

/// Running steps, calls of unknown outcome, parked messages and parked deliveries.
pub fn running_and_stuck(tx: &mut Tx) -> Result<(u64, u64, u64, u64)> {
    tx.one(
        "SELECT (SELECT COUNT(*) FROM sessions WHERE epoch IS NOT NULL),
                (SELECT COUNT(*) FROM effects WHERE state = 'unknown' AND checked = 0),
                (SELECT COUNT(*) FROM inbox WHERE state = 'parked'),
                (SELECT COUNT(*) FROM deliveries WHERE parked = 1)",
        &[],
    )
}
