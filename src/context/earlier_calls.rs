//! The calls that a turn made before its context's start. A summary may come late or leave them out, and a model that
//! knows the request but not what it has done would do that again.

use anyhow::Result;
use durable::{CallState, SessionId, Tx, row};

/// More would not fit any prompt's list.
const MAX_CALLS: usize = 200;
/// What is read of each end of a call's description, in characters.
const END_LENGTH: usize = 100;

row! {
    #[derive(Debug)]
    pub struct EarlierCall {
        pub tool: String,
        /// The start and the end of what it did.
        pub summary: String,
        pub state: CallState,
        pub read_only: bool,
    }
}

/// The latest first. A turn begins with a message that follows a reply, since calls are followed by their results.
pub fn earlier_calls(tx: &mut Tx, session: SessionId, start: i64) -> Result<Vec<EarlierCall>> {
    let turn_start: i64 = tx.one(
        "SELECT COALESCE((SELECT seq FROM transcript t
            WHERE session = ?1 AND seq > s.fresh_from AND seq <= ?2 AND kind = 'said'
                AND (SELECT kind FROM transcript WHERE session = ?1 AND seq < t.seq AND kind <> 'event'
                     ORDER BY seq DESC LIMIT 1) = 'reply'
            ORDER BY seq DESC LIMIT 1), fresh_from)
         FROM sessions s WHERE id = ?1",
        &[&session, &start],
    )?;
    if turn_start >= start {
        return Ok(Vec::new());
    }
    let calls = format!(
        "SELECT tool, CASE WHEN LENGTH(summary) <= 2 * {END_LENGTH} THEN summary
            ELSE SUBSTR(summary, 1, {END_LENGTH}) || '…' || SUBSTR(summary, LENGTH(summary) - {END_LENGTH}) END,
            state, read_only
         FROM effects WHERE session = ?1 AND seq >= ?2 AND seq < ?3 ORDER BY id DESC LIMIT {MAX_CALLS}"
    );
    tx.all(&calls, &[&session, &turn_start, &start])
}
