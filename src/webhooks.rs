//! Counts the events that each webhook has brought.

use anyhow::Result;
use durable::Tx;

/// Also locks the hook, so that its events are dealt with one at a time.
pub fn hook_events(tx: &mut Tx, hook: &str, day: &str) -> Result<u32> {
    tx.one(
        "INSERT INTO hooks (name, day, events) VALUES (?1, ?2, 0) ON CONFLICT (name) DO UPDATE
         SET day = ?2, events = CASE hooks.day WHEN ?2 THEN hooks.events ELSE 0 END RETURNING events",
        &[&hook, &day],
    )
}

pub fn count_hook_event(tx: &mut Tx, hook: &str) -> Result<()> {
    tx.execute("UPDATE hooks SET events = events + 1 WHERE name = ?1", &[&hook]).map(drop)
}
