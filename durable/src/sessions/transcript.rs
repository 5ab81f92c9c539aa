//! What was said in a session, and the window of it that the model is shown.

use anyhow::Result;
use providers::Message;
use serde::{Deserialize, Serialize};

use crate::clock::Millis;
use crate::sql::Json;
use crate::{SessionId, Tx, row, words};

/// What a picture counts for in a context: text of about as many tokens.
pub const PICTURE_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    /// A person's message.
    Said,
    /// A result that came after its call had been answered with "still running".
    Event,
    Reply,
    Result,
}

words!(EntryKind);

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub kind: EntryKind,
    /// Whose turn it belongs to.
    pub person: String,
    pub untrusted: bool,
    pub message: Message,
}

row! {
    /// The part of a transcript that the model is shown, and what stands in for the rest. The core stores it, and the
    /// program moves it.
    #[derive(Clone, Debug)]
    pub struct Window {
        /// The number that the next entry will have.
        pub next_seq: i64,
        /// The size of the whole transcript, and of the entries from `start` on.
        pub end_bytes: usize,
        pub bytes: usize,
        /// The first entry after the last fresh start.
        pub fresh_from: i64,
        pub start: i64,
        /// What the model reads in place of the entries before `start`.
        pub summary: Option<String>,
        pub summary_untrusted: bool,
        /// The part of the summary that a model wrote. It tells of the entries before `summarized`.
        pub digest: Option<String>,
        pub summarized: i64,
        /// The same two, while the digest is being written anew.
        pub new_digest: Option<String>,
        pub new_summarized: Option<i64>,
        /// No summary is attempted before this time.
        pub compact_after: Millis,
    }
}

impl Window {
    /// Shows nothing before the entry `start`, not even a summary.
    pub fn restart_at(&mut self, start: i64) {
        (self.start, self.summarized) = (start, start);
        (self.summary, self.digest, self.summary_untrusted) = (None, None, false);
    }
}

impl Tx<'_> {
    /// Returns the number of the last entry.
    pub fn append(&mut self, session: SessionId, entries: &[Entry]) -> Result<i64> {
        let (mut seq, mut bytes): (i64, usize) =
            self.one("SELECT next_seq, bytes FROM sessions WHERE id = ?1", &[&session])?;
        for Entry { kind, person, untrusted, message } in entries {
            let body = serde_json::to_string(message)?;
            let add = "INSERT INTO transcript (session, seq, kind, person, outside, start, at, body, steered)
                       VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, (SELECT COUNT(*) FROM sessions s
                          WHERE id = ?1 AND ?3 = 'reply' AND (summary_outside = 1 OR EXISTS (SELECT 1 FROM transcript
                              WHERE session = ?1 AND seq >= s.context_start AND outside = 1))))";
            self.execute(add, &[&session, &seq, kind, person, untrusted, &bytes, &{ self.now }, &body])?;
            seq += 1;
            bytes += body.len() + PICTURE_BYTES * message.pictures().len();
        }
        self.execute("UPDATE sessions SET next_seq = ?2, bytes = ?3 WHERE id = ?1", &[&session, &seq, &bytes])?;
        Ok(seq - 1)
    }

    pub fn window(&mut self, session: SessionId) -> Result<Window> {
        self.one(
            "SELECT next_seq, bytes,
                bytes - COALESCE((SELECT start FROM transcript WHERE session = ?1 AND seq = context_start), bytes),
                fresh_from, context_start, summary, summary_outside, digest, summarized, new_digest, new_summarized,
                compact_after
             FROM sessions WHERE id = ?1",
            &[&session],
        )
    }

    /// Stores what `change` makes of the window. Its first three fields follow from the transcript, and are not stored.
    pub fn change_window(&mut self, session: SessionId, change: impl FnOnce(&mut Window)) -> Result<()> {
        // The transcript is not read here, so that a session whose transcript is damaged can start anew.
        let mut window: Window = self.one(
            "SELECT next_seq, 0, 0, fresh_from, context_start, summary, summary_outside, digest, summarized, new_digest,
                new_summarized, compact_after
             FROM sessions WHERE id = ?1 /* FOR UPDATE */",
            &[&session],
        )?;
        change(&mut window);
        let Window { fresh_from, start, summary, summary_untrusted, digest, summarized, .. } = &window;
        let shown = "UPDATE sessions SET fresh_from = ?2, context_start = ?3, summary = ?4, summary_outside = ?5,
                        digest = ?6, summarized = ?7 WHERE id = ?1";
        self.execute(shown, &[&session, fresh_from, start, summary, summary_untrusted, digest, summarized])?;
        let coming = "UPDATE sessions SET new_digest = ?2, new_summarized = ?3, compact_after = ?4 WHERE id = ?1";
        self.execute(coming, &[&session, &window.new_digest, &window.new_summarized, &window.compact_after]).map(drop)
    }

    /// Gives an empty session what `parent` has in its window, short of a reply whose calls have no results yet.
    pub fn copy_window(&mut self, session: SessionId, parent: SessionId) -> Result<()> {
        let Window { start, summary, summary_untrusted, digest, .. } = self.window(parent)?;
        let shown = "SELECT kind, person, outside, body FROM transcript WHERE session = ?1 AND seq >= ?2 ORDER BY seq";
        let entry = |(kind, person, untrusted, Json(message))| Entry { kind, person, untrusted, message };
        let mut entries: Vec<_> = self.all(shown, &[&parent, &start])?.into_iter().map(entry).collect();
        entries.pop_if(|last| matches!(&last.message, Message::Assistant(reply) if !reply.calls.is_empty()));
        let shift = self.window(session)?.start - start;
        self.tell_features(|feature, tx| feature.window_copied(tx, parent, session, shift))?;
        self.append(session, &entries)?;
        self.change_window(session, |it| {
            (it.summary, it.summary_untrusted, it.digest) = (summary, summary_untrusted, digest)
        })
    }

    /// Replaces the JSON of an entry.
    pub fn rewrite_entry(&mut self, session: SessionId, seq: i64, body: &str) -> Result<()> {
        self.execute("UPDATE transcript SET body = ?3 WHERE session = ?1 AND seq = ?2", &[&session, &seq, &body])
            .map(drop)
    }

    /// Moves the session's mark for a reader that follows transcripts: it has dealt with the entries before `seq`.
    pub fn set_indexed_upto(&mut self, session: SessionId, seq: i64) -> Result<()> {
        self.execute("UPDATE sessions SET filed = ?2 WHERE id = ?1", &[&session, &seq]).map(drop)
    }
}
