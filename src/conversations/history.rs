//! Lists of sessions, and pages of what was said in them.

use anyhow::{Context, Result};
use durable::{SessionId, Tx, row};
use serde::Serialize;

use super::{TranscriptEntry, read_entries};
use crate::chat_name::{ONE_OFF, WORKERS};
use crate::clock::Millis;

const INFO: &str = "SELECT id, agent, account, chat, thread, scope, active_at,
    next_seq - COALESCE((SELECT MIN(seq) FROM transcript WHERE session = s.id), next_seq), next_seq";

row! {
    #[derive(Serialize)]
    pub struct SessionInfo {
        pub id: SessionId,
        pub agent: String,
        pub channel: String,
        pub chat: String,
        pub thread: String,
        pub scope: String,
        pub active_at: Millis,
        pub entries: i64,
        /// The number that its next entry will have.
        #[serde(skip)]
        pub end: i64,
        pub summary: Option<String>,
    }
}

impl SessionInfo {
    pub fn has_entries_before(&self, seq: i64) -> bool {
        seq > self.end - self.entries
    }
}

/// The newest first, without their summaries and without those in which nothing was said.
/// They are those of chats, or else `of_tasks`.
pub fn sessions_before(tx: &mut Tx, before: i64, limit: usize, of_tasks: bool) -> Result<Vec<SessionInfo>> {
    // Spelled out, for only then is its partial index used.
    let account = format!("account {} '{WORKERS}'", if of_tasks { "=" } else { "<>" });
    let list = format!(
        "{INFO}, CAST(NULL AS TEXT) FROM sessions s
         WHERE id < ?1 AND {account} AND account <> ?3
            AND EXISTS (SELECT 1 FROM transcript WHERE session = s.id)
         ORDER BY id DESC LIMIT ?2"
    );
    tx.all(&list, &[&before, &limit, &ONE_OFF])
}

pub fn session_info(tx: &mut Tx, id: SessionId) -> Result<SessionInfo> {
    let info = tx.maybe(&format!("{INFO}, digest FROM sessions s WHERE id = ?1"), &[&id])?;
    info.with_context(|| format!("there is no session {id}; `sessions list` shows those that there are"))
}

/// A session, and its last `limit` entries, or those before the one of this number.
pub fn session_page(
    tx: &mut Tx,
    id: SessionId,
    before: Option<i64>,
    limit: i64,
) -> Result<(SessionInfo, Vec<TranscriptEntry>)> {
    let info = session_info(tx, id)?;
    let end = info.end.min(before.unwrap_or(i64::MAX));
    Ok((info, read_entries(tx, id, end.saturating_sub(limit), end)?))
}
