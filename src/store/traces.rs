//! Between the transcript and memory: filing messages for search, noting where a memory was shown, and taking it out
//! of there again.

use anyhow::Result;
use jiff::civil::DateTime;
use providers::Message;
use serde_json::Value;

use super::sql::{Json, row};
use super::{Call, EntryKind, Input, Memo, MemoKind, NO_SCOPE, ONE_OFF, Source, Space, Tx, WORKERS};
use crate::clock::Millis;

/// Begins whatever memory adds to a prompt: a recall, a search's result or a summary.
pub const FROM_MEMORY: &str = "[From memory";
const FILING_BATCH: usize = 500;

/// `text` up to where memory's part of it begins.
pub fn own_words(text: &str) -> &str {
    text.split_once(FROM_MEMORY).map_or(text, |(words, _)| words.trim_end())
}

/// A person's words, in which nothing passes for the start of memory's part.
pub fn without_memory_mark(text: &str) -> String {
    text.replace(FROM_MEMORY, &FROM_MEMORY.to_lowercase())
}

/// A stored message as its sender wrote it: without the time before it, and the recall after it.
pub fn as_written(text: &str) -> &str {
    let words = own_words(text);
    let timed = words.strip_prefix('[').and_then(|rest| rest.split_once("] "));
    timed.filter(|(time, _)| time.get(4..).is_some_and(|it| it.parse::<DateTime>().is_ok())).map_or(words, |(_, it)| it)
}

/// What the entries that come from a session have as their conversation.
pub fn conversation_of(session: i64) -> String {
    format!("session:{session}")
}

row! {
    /// An entry of the transcript.
    pub struct Line {
        pub seq: i64,
        pub kind: EntryKind,
        pub person: String,
        /// Also true of a reply that may repeat outside content, because it is read here without its context.
        pub outside: bool,
        pub at: Millis,
        body: String,
    }
}

impl Line {
    pub fn message(&self) -> Result<Message> {
        Ok(serde_json::from_str(&self.body)?)
    }

    /// What search knows of it. Calls and their results are left out.
    pub fn memo(&self, session: i64) -> Option<Memo> {
        let text = match (self.kind, self.message().ok()?) {
            (EntryKind::Said, Message::User(message)) => as_written(&message.text).to_owned(),
            (EntryKind::Reply, Message::Assistant(reply)) => reply.text,
            _ => return None,
        };
        let Self { seq, at, outside, .. } = *self;
        // The time keeps it apart from an imported id, and from another home's.
        let (key, conversation) = (format!("t{session}.{seq}.{at:x}"), conversation_of(session));
        let source = Some(Source::Transcript { session, first: seq, last: seq });
        (!text.trim().is_empty()).then_some(Memo { key, kind: MemoKind::Turn, text, conversation, at, outside, source })
    }
}

impl Tx<'_> {
    /// From `first` up to but without `end`.
    pub fn lines(&mut self, session: i64, first: i64, end: i64) -> Result<Vec<Line>> {
        self.all(
            "SELECT seq, kind, person, outside | steered, at, body FROM transcript
             WHERE session = ?1 AND seq >= ?2 AND seq < ?3 ORDER BY seq",
            &[&session, &first, &end],
        )
    }

    /// How many entries of a space's transcripts are not in the catalogue yet. Those of a worker or of a
    /// one-off session never are: they are not kept.
    pub fn unfiled(&mut self, agent: &str, scope: &str) -> Result<usize> {
        let count = "SELECT CAST(COALESCE(SUM(next_seq - filed), 0) AS BIGINT) FROM sessions
                     WHERE scope = ?1 AND agent = ?2 AND filed < next_seq AND account NOT IN (?3, ?4)";
        self.one(count, &[&scope, &agent, &WORKERS, &ONE_OFF])
    }

    /// Files a batch of them, and says whether any are left.
    pub fn file_transcripts(&mut self, agent: &str, scope: &str) -> Result<bool> {
        let behind =
            "SELECT id FROM sessions WHERE scope = ?1 AND agent = ?2 AND filed < next_seq AND account NOT IN (?4, ?5)
                      ORDER BY id LIMIT ?3 /* FOR UPDATE */";
        let mut room = FILING_BATCH;
        for session in self.all(behind, &[&scope, &agent, &FILING_BATCH, &WORKERS, &ONE_OFF])? {
            room -= self.file_session(session, room)?;
            if room == 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Before a session changes its scope: what was said in it so far belongs to the former one.
    pub(super) fn file_all_of(&mut self, session: i64) -> Result<()> {
        while self.file_session(session, FILING_BATCH)? > 0 {}
        Ok(())
    }

    /// The session must be locked. Returns how many entries it went through.
    fn file_session(&mut self, session: i64, limit: usize) -> Result<usize> {
        let (agent, scope, filed, next_seq): (String, String, i64, i64) =
            self.one("SELECT agent, scope, filed, next_seq FROM sessions WHERE id = ?1", &[&session])?;
        let end = next_seq.min(filed + limit as i64);
        if end > filed && scope != NO_SCOPE {
            let memos = Vec::from_iter(self.lines(session, filed, end)?.iter().filter_map(|line| line.memo(session)));
            let space = self.lock_space(&agent, &scope)?;
            self.put_memos(space.id, &memos, None)?;
        }
        self.execute("UPDATE sessions SET filed = ?2 WHERE id = ?1", &[&session, &end])?;
        Ok((end - filed) as usize)
    }

    /// Records that these entries, each as (space, key), were shown in the turn of the session's latest entry.
    pub fn note_shown(&mut self, session: i64, shown: &[(i64, String)]) -> Result<()> {
        for (space, key) in shown {
            self.execute(
                "INSERT INTO recalls (space, key, session, seq)
                 VALUES (?1, ?2, ?3, (SELECT next_seq - 1 FROM sessions WHERE id = ?3)) ON CONFLICT DO NOTHING",
                &[space, key, &session],
            )?;
        }
        Ok(())
    }

    /// Where an entry was shown, as (session, seq).
    pub fn shown_in(&mut self, space: i64, key: &str) -> Result<Vec<(i64, i64)>> {
        self.all("SELECT session, seq FROM recalls WHERE space = ?1 AND key = ?2", &[&space, &key])
    }

    /// The reply that asked for a call.
    pub fn seq_of_call(&mut self, effect: i64) -> Result<i64> {
        self.one("SELECT seq FROM effects WHERE id = ?1", &[&effect])
    }

    /// The turn that an entry belongs to: from a person's message up to the next one.
    pub fn turn_around(&mut self, session: i64, seq: i64) -> Result<Vec<Line>> {
        let (first, end) = self.one(
            "SELECT COALESCE((SELECT seq FROM transcript WHERE session = ?1 AND seq <= ?2 AND kind = 'said'
                              ORDER BY seq DESC LIMIT 1), 0),
                    COALESCE((SELECT seq FROM transcript WHERE session = ?1 AND seq > ?2 AND kind = 'said'
                              ORDER BY seq LIMIT 1), ?3)",
            &[&session, &seq, &i64::MAX],
        )?;
        self.lines(session, first, end)
    }

    /// Rewrites every text of an entry, and of its copies in the catalogue, the blobs and the audit log.
    pub fn rewrite_line(&mut self, session: i64, line: &Line, rewrite: &dyn Fn(&str) -> String) -> Result<()> {
        // What cannot be read cannot reach a prompt either.
        let Ok(before) = line.message() else { return Ok(()) };
        let message = rewritten(before.clone(), rewrite);
        for name in super::blobs::names_in(&line.body) {
            let scope = self.session(session)?.scope;
            if let Some((text, _)) = self.blob(&scope, name)? {
                self.execute("UPDATE blobs SET text = ?2 WHERE name = ?1", &[&name, &rewrite(&text)])?;
            }
        }
        if message == before {
            return Ok(());
        }
        let line = Line { body: serde_json::to_string(&message)?, person: String::new(), ..*line };
        self.execute(
            "UPDATE transcript SET body = ?3 WHERE session = ?1 AND seq = ?2",
            &[&session, &line.seq, &line.body],
        )?;
        // A message is posted before it enters the transcript, and a reply after.
        let posted = line.seq + i64::from(line.kind == EntryKind::Reply);
        self.rewrite_posts(session, (posted, posted), rewrite)?;
        let calls =
            "SELECT id, summary, body FROM effects WHERE open = 0 AND since >= ?3 AND session = ?1 AND seq = ?2";
        if matches!(&message, Message::Assistant(reply) if !reply.calls.is_empty()) {
            for (id, summary, Json(call)) in
                self.all::<(i64, String, Json<Call>)>(calls, &[&session, &line.seq, &line.at])?
            {
                let call = Json(Call { arguments: rewritten_arguments(&call.arguments, rewrite), ..call });
                self.execute(
                    "UPDATE effects SET summary = ?2, body = ?3 WHERE id = ?1",
                    &[&id, &rewrite(&summary), &call],
                )?;
            }
        }
        let session = self.session(session)?;
        if let (Some(space), Some(memo)) = (self.space(&session.agent, &session.scope)?, line.memo(session.id))
            && self.memo(space.id, &memo.key)?.is_some()
        {
            self.put_memos(space.id, &[memo], None)?;
        }
        Ok(())
    }

    /// The sessions of a space's scope, under any agent, each as (id, where its context starts).
    pub fn sessions_near(&mut self, space: &Space) -> Result<Vec<(i64, i64)>> {
        self.all(
            "SELECT id, context_start FROM sessions WHERE scope = ?1 ORDER BY id /* FOR UPDATE */",
            &[&space.scope],
        )
    }

    /// Rewrites a session's summary.
    pub fn rewrite_summary(&mut self, session: i64, rewrite: &dyn Fn(&str) -> String) -> Result<()> {
        let read = "SELECT summary, digest FROM sessions WHERE id = ?1";
        let (Some::<String>(summary), digest): (_, Option<String>) = self.one(read, &[&session])? else {
            return Ok(());
        };
        let write = "UPDATE sessions SET summary = ?2, digest = ?3 WHERE id = ?1";
        self.execute(write, &[&session, &rewrite(&summary), &digest.as_deref().map(rewrite)]).map(drop)
    }

    /// Rewrites the results that a session has yet to read, and restarts the work that has read its former context.
    pub fn rewrite_pending(&mut self, session: i64, rewrite: &dyn Fn(&str) -> String) -> Result<()> {
        let results = "SELECT id, body FROM inbox WHERE session = ?1 AND is_result = 1";
        for (id, Json(input)) in self.all::<(i64, Json<Input>)>(results, &[&session])? {
            let input = Json(Input { text: rewrite(&input.text), ..input });
            self.execute("UPDATE inbox SET body = ?2 WHERE id = ?1", &[&id, &input])?;
        }
        self.restart_compaction(session)?;
        let void =
            "UPDATE sessions SET version = version + 1, epoch = NULL, claims = 0 WHERE id = ?1 AND epoch IS NOT NULL";
        if self.execute(void, &[&session])? == 1 { self.reschedule(session) } else { Ok(()) }
    }
}

fn rewritten(mut message: Message, rewrite: &dyn Fn(&str) -> String) -> Message {
    match &mut message {
        Message::User(message) => message.text = rewrite(&message.text),
        Message::Result(result) => result.text = rewrite(&result.text),
        Message::Assistant(reply) => {
            reply.text = rewrite(&reply.text);
            reply.calls.iter_mut().for_each(|call| call.arguments = rewritten_arguments(&call.arguments, rewrite));
            // A sealed thought cannot be edited, and one that we may not read could hold anything.
            reply.thinking.retain(|thought| !thought.text.is_empty() && rewrite(&thought.text) == thought.text);
        }
    }
    message
}

/// They stay valid JSON, and stay as they were written if nothing in them changes.
fn rewritten_arguments(arguments: &str, rewrite: &dyn Fn(&str) -> String) -> String {
    fn walk(value: &mut Value, rewrite: &dyn Fn(&str) -> String) {
        match value {
            Value::String(text) => *text = rewrite(text),
            Value::Array(values) => values.iter_mut().for_each(|value| walk(value, rewrite)),
            Value::Object(fields) => fields.values_mut().for_each(|value| walk(value, rewrite)),
            _ => {}
        }
    }
    let Ok(before) = serde_json::from_str::<Value>(arguments) else { return rewrite(arguments) };
    let mut after = before.clone();
    walk(&mut after, rewrite);
    if after == before { arguments.to_owned() } else { after.to_string() }
}
