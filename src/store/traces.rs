//! Between the transcript and memory: filing messages for search, noting where a memory was shown, and taking it out
//! of there again.

mod rewriting;
pub(super) mod wiping;

use anyhow::Result;
use jiff::civil::DateTime;
use providers::Message;

use super::sql::row;
use super::{EntryKind, Memo, MemoKind, NO_SCOPE, ONE_OFF, Source, Tx, WORKERS};
use crate::clock::Millis;

/// Begins whatever memory adds to a prompt: a recall, a search's result or a summary.
pub const FROM_MEMORY: &str = "[From memory";
const LINES: &str = "SELECT seq, kind, person, outside | steered, at, body FROM transcript WHERE session = ?1";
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
        self.all(&format!("{LINES} AND seq >= ?2 AND seq < ?3 ORDER BY seq"), &[&session, &first, &end])
    }

    /// Up to `limit` of those after the one of this number.
    pub fn lines_after(&mut self, session: i64, seq: i64, limit: usize) -> Result<Vec<Line>> {
        self.all(&format!("{LINES} AND seq > ?2 ORDER BY seq LIMIT ?3"), &[&session, &seq, &limit])
    }

    /// The numbers of those that may have a line of a recall or of a search's result.
    pub fn seqs_that_show_entries(&mut self, session: i64) -> Result<Vec<i64>> {
        self.all("SELECT seq FROM transcript WHERE session = ?1 AND body LIKE '%- (%'", &[&session])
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
}
