//! What waits in a session, and what it is doing.

use anyhow::Result;
use durable::{InputId, SessionId, Tx, row};

row! {
    /// What a session is doing, for `/status`.
    pub struct Activity {
        pub thinking: bool,
        pub waiting_for_model: bool,
        pub waiting_messages: usize,
        pub parked_messages: usize,
        pub context_bytes: usize,
    }
}

row! {
    /// What a sender already has in the queues.
    pub struct Backlog {
        pub messages: usize,
        /// The id of the last of them.
        pub newest: Option<InputId>,
        pub deliveries: usize,
    }
}

row! {
    /// One source's events in one session.
    pub struct Unread {
        pub events: usize,
        pub bytes: usize,
        pub held: usize,
    }
}

pub fn activity(tx: &mut Tx, session: SessionId) -> Result<Activity> {
    tx.one(
        "SELECT epoch IS NOT NULL, failures > 0,
            (SELECT COUNT(*) FROM inbox WHERE session = ?1 AND state IN ('ready', 'deferred') AND is_result = 0),
            (SELECT COUNT(*) FROM inbox WHERE session = ?1 AND state = 'parked'),
            bytes - COALESCE((SELECT start FROM transcript WHERE session = ?1 AND seq = context_start), bytes)
         FROM sessions WHERE id = ?1",
        &[&session],
    )
}

pub fn backlog(tx: &mut Tx, session: SessionId, person: &str) -> Result<Backlog> {
    tx.one(
        "SELECT COUNT(*), MAX(id), (SELECT COUNT(*) FROM deliveries WHERE session = ?1 AND parked = 0 AND lane = 0)
         FROM inbox WHERE session = ?1 AND state IN ('ready', 'deferred') AND person = ?2 AND source IS NULL",
        &[&session, &person],
    )
}

pub fn unread_events(tx: &mut Tx, session: SessionId, source: i64) -> Result<Unread> {
    tx.one(
        "SELECT COUNT(*), COALESCE(SUM(LENGTH(body)), 0), COUNT(CASE state WHEN 'deferred' THEN 1 END) FROM inbox
         WHERE session = ?1 AND state IN ('ready', 'deferred') AND source = ?2",
        &[&session, &source],
    )
}

/// In every lane.
pub fn count_unsent(tx: &mut Tx, session: SessionId) -> Result<usize> {
    tx.one("SELECT COUNT(*) FROM deliveries WHERE session = ?1 AND parked = 0", &[&session])
}
