//! Sessions as the owner reads and deletes them.

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::sql::row;
use super::{Line, MemoKind, ONE_OFF, Space, Tx, WORKERS, conversation_of};
use crate::clock::Millis;

row! {
    #[derive(Serialize)]
    pub struct SessionInfo {
        pub id: i64,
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

const INFO: &str = "SELECT id, agent, account, chat, thread, scope, active_at,
    next_seq - COALESCE((SELECT MIN(seq) FROM transcript WHERE session = s.id), next_seq), next_seq";

impl SessionInfo {
    pub fn has_entries_before(&self, seq: i64) -> bool {
        seq > self.end - self.entries
    }
}

impl Tx<'_> {
    /// The newest first, without their summaries and without those in which nothing was said.
    /// They are those of chats, or else `of_tasks`.
    pub fn sessions_before(&mut self, before: i64, limit: usize, of_tasks: bool) -> Result<Vec<SessionInfo>> {
        // Spelled out, for only then is its partial index used.
        let account = format!("account {} '{WORKERS}'", if of_tasks { "=" } else { "<>" });
        let list = format!(
            "{INFO}, CAST(NULL AS TEXT) FROM sessions s
             WHERE id < ?1 AND {account} AND account <> ?3
                AND EXISTS (SELECT 1 FROM transcript WHERE session = s.id)
             ORDER BY id DESC LIMIT ?2"
        );
        self.all(&list, &[&before, &limit, &ONE_OFF])
    }

    pub fn session_info(&mut self, id: i64) -> Result<SessionInfo> {
        let info = self.maybe(&format!("{INFO}, digest FROM sessions s WHERE id = ?1"), &[&id])?;
        info.with_context(|| format!("there is no session {id}; `sessions list` shows those that there are"))
    }

    /// A session, and its last `limit` entries, or those before the one of this number.
    pub fn session_page(&mut self, id: i64, before: Option<i64>, limit: i64) -> Result<(SessionInfo, Vec<Line>)> {
        let info = self.session_info(id)?;
        let end = info.end.min(before.unwrap_or(i64::MAX));
        Ok((info, self.lines(id, end.saturating_sub(limit), end)?))
    }

    /// Deletes what was said. The row stays, because jobs and deliveries name it, and its chat may go on.
    pub fn erase_session(&mut self, id: i64) -> Result<()> {
        let scope = self.session_info(id)?.scope;
        self.lock_session(id)?;
        let is_busy: bool = self.one(
            "SELECT EXISTS (SELECT 1 FROM inbox WHERE session = ?1 AND state IN ('ready', 'awaited', 'deferred'))
                 OR EXISTS (SELECT 1 FROM effects WHERE session = ?1 AND open = 1)",
            &[&id],
        )?;
        ensure!(!is_busy, "session {id} has work under way; send /stop in its chat, or see `steadyclaw queue list`");
        self.start_anew(id, &scope)?;
        let clipped = "SELECT body FROM transcript WHERE session = ?1 AND body LIKE '%read_more with name %'";
        for body in self.all::<String>(clipped, &[&id])? {
            for name in super::blobs::names_in(&body) {
                self.execute("DELETE FROM blobs WHERE name = ?1 AND scope = ?2", &[&name, &scope])?;
            }
        }
        self.erase_posts(id)?;
        for table in ["transcript", "inbox", "recalls", "effects", "requests"] {
            self.execute(&format!("DELETE FROM {table} WHERE session = ?1"), &[&id])?;
        }
        // Its numbers are not used again, for facts name them as their source.
        self.execute("UPDATE sessions SET filed = next_seq, instructions = NULL WHERE id = ?1", &[&id]).map(drop)
    }

    /// The filed messages and the episodes of a session, under each scope that it has had. Imported ones have no
    /// source, and their conversation is another home's.
    pub fn memos_from(&mut self, session: i64) -> Result<Vec<(Space, MemoKind, String)>> {
        self.all(
            "SELECT s.id, agent, scope, created_at, revision, kind, key FROM memories JOIN spaces s ON s.id = space
             WHERE kind IN ('turn', 'episode') AND conversation = ?1 AND source IS NOT NULL",
            &[&conversation_of(session)],
        )
    }
}
