//! Sessions as the owner reads and deletes them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::sql::{Json, row};
use super::{
    Delivery, JobAction, Line, MemoKind, ONE_OFF, Plan, ScheduledJob, Space, Task, Tx, WORKERS, conversation_of,
};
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

    /// Deletes what was said, and the copies that tasks have of it. The row stays, because jobs and deliveries name it,
    /// and its chat may go on.
    pub fn erase_session(&mut self, id: i64) -> Result<()> {
        let scope = self.session_info(id)?.scope;
        self.lock_session(id)?;
        let is_busy: bool = self.one(
            "SELECT EXISTS (SELECT 1 FROM inbox WHERE session = ?1 AND state IN ('ready', 'awaited', 'deferred'))
                 OR EXISTS (SELECT 1 FROM effects WHERE session = ?1 AND open = 1)",
            &[&id],
        )?;
        ensure!(!is_busy, "session {id} has work under way; send /stop in its chat, or see `steadyclaw queue list`");
        self.erase_with_copies(id, &scope)
    }

    fn erase_with_copies(&mut self, id: i64, scope: &str) -> Result<()> {
        self.start_anew(id, scope)?;
        let tasks = "SELECT id FROM tasks
                     WHERE scope = ?1 OR parent = ?2 OR worker IN (SELECT id FROM sessions WHERE scope = ?1) ORDER BY id";
        for task in self.all(tasks, &[&scope, &id])? {
            self.lock_task(task)?.into_iter().try_for_each(|task| self.erase_copy_in(task, id, scope))?;
        }
        for table in ["transcript", "inbox"] {
            let clipped = format!("SELECT body FROM {table} WHERE session = ?1 AND body LIKE '%read_more with name %'");
            for body in self.all::<String>(&clipped, &[&id])? {
                for name in super::blobs::names_in(&body) {
                    self.execute("DELETE FROM blobs WHERE name = ?1 AND scope = ?2", &[&name, &scope])?;
                }
            }
        }
        self.erase_posts(id)?;
        // A job's message is no part of the conversation until it has arrived.
        let unsent = "DELETE FROM deliveries WHERE session = ?1 AND run IS NULL AND epoch IS NULL RETURNING body";
        for Json::<Delivery>(delivery) in self.all(unsent, &[&id])? {
            delivery.file.iter().try_for_each(|file| self.drop_file(&file.reference().reference))?;
        }
        self.release_first(id)?;
        for table in ["transcript", "inbox", "recalls", "effects", "requests"] {
            self.execute(&format!("DELETE FROM {table} WHERE session = ?1"), &[&id])?;
        }
        self.execute("DELETE FROM parked WHERE session = ?1 AND kind = 'event'", &[&id])?;
        // Its numbers are not used again, for facts name them as their source.
        self.execute(
            "UPDATE sessions SET filed = next_seq, instructions = NULL, new_digest = NULL WHERE id = ?1",
            &[&id],
        )
        .map(drop)
    }

    /// A sub-agent is a part of the session that started it. A job that sees its chat goes on, without what it saw.
    fn erase_copy_in(&mut self, mut task: Task, session: i64, scope: &str) -> Result<()> {
        // A job that works in another scope than it was made in sees the chat that it writes to.
        let is_its_chat = task.home == session || (task.audience == session && task.scope != scope);
        match &task.plan {
            Plan::Child(_) if task.parent == session => {
                task.name = "deleted".into();
                task.news.clear();
                if task.state.has_ended() { self.change_task(&task)? } else { self.cancel_task(&mut task)? }
            }
            Plan::Job(ScheduledJob { action: JobAction::Prompt { sees_chat: true, .. }, .. }) if is_its_chat => {}
            _ => return Ok(()),
        }
        self.execute("UPDATE runs SET detail = '', refused = NULL WHERE task = ?1", &[&task.id])?;
        let Some(worker) = task.worker else { return Ok(()) };
        self.halt_worker(worker, &task)?;
        let scope = self.session(worker)?.scope;
        self.erase_with_copies(worker, &scope)
    }

    /// The names, in the folder `received`, of the files that came with a session's messages.
    pub fn received_in(&mut self, session: i64) -> Result<BTreeSet<String>> {
        let bodies = self.all::<String>(
            "SELECT body FROM transcript WHERE session = ?1 AND kind = 'said' AND body LIKE '%received/%'
             UNION ALL SELECT body || COALESCE(enclosed, '') FROM inbox WHERE session = ?1 AND is_result = 0",
            &[&session],
        )?;
        // In JSON: a file's note, a picture, and a file that has not been fetched whole. Their names need no escapes.
        let marks = [r#"saved as \"received/"#, r#""path":"received/"#, r#"["received/"#];
        let rests = bodies.iter().flat_map(|body| marks.iter().flat_map(move |mark| body.split(mark).skip(1)));
        let names = rests.filter_map(|rest| rest.split(['"', '\\']).next());
        Ok(names.filter(|name| !name.contains('/')).map(String::from).collect())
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
