//! What was said, and the stretch of it that the model is shown.

mod earlier_calls;

use anyhow::Result;
use providers::{Message, Picture};
use serde::{Deserialize, Serialize};

pub use self::earlier_calls::EarlierCall;
use super::sql::{Json, row, words};
use super::{FROM_MEMORY, Tx, own_words};

/// What a picture counts for in a context: text of about as many tokens.
const PICTURE_BYTES: usize = 4096;
const SO_FAR: &str = "a summary of this conversation so far. memory_search finds the exact words";
const BEGUN: &str = "You have already worked on what follows, so repeat no action without checking.";
const NOT_SHOWN: &str = "[Earlier messages of this conversation are no longer shown.]";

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
    pub outside: bool,
    pub message: Message,
}

/// A session's context as it is stored. The slice parses it, after its claim has been counted.
#[derive(Debug, Default)]
pub struct StoredContext {
    /// What stands in for the entries before it, and whether that is outside content.
    pub summary: Option<(String, bool)>,
    /// What the turn in which it starts has done before that.
    pub earlier_calls: Vec<EarlierCall>,
    /// Each entry's outside flag, and its message as JSON.
    pub entries: Vec<(bool, String)>,
    pub next_seq: i64,
    pub bytes: usize,
}

row! {
    pub(super) struct Extent {
        pub start: i64,
        pub next_seq: i64,
        end_bytes: usize,
        /// Of the entries from `start` on.
        pub bytes: usize,
        summary: Option<String>,
        pub summary_outside: bool,
        pub digest: Option<String>,
        pub summarized: i64,
    }
}

impl Tx<'_> {
    /// Returns the number of the last entry.
    pub(super) fn append(&mut self, session: i64, entries: &[Entry]) -> Result<i64> {
        let (mut seq, mut bytes): (i64, usize) =
            self.one("SELECT next_seq, bytes FROM sessions WHERE id = ?1", &[&session])?;
        for Entry { kind, person, outside, message } in entries {
            let body = serde_json::to_string(message)?;
            self.execute(
                "INSERT INTO transcript (session, seq, kind, person, outside, start, at, body, steered)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, (SELECT COUNT(*) FROM sessions s
                    WHERE id = ?1 AND ?3 = 'reply' AND (summary_outside = 1 OR EXISTS (SELECT 1 FROM transcript
                        WHERE session = ?1 AND seq >= s.context_start AND outside = 1))))",
                &[&session, &seq, kind, person, outside, &bytes, &{ self.now }, &body],
            )?;
            seq += 1;
            bytes +=
                body.len() + if let Message::User(user) = message { PICTURE_BYTES * user.pictures.len() } else { 0 };
        }
        self.execute("UPDATE sessions SET next_seq = ?2, bytes = ?3 WHERE id = ?1", &[&session, &seq, &bytes])?;
        Ok(seq - 1)
    }

    /// Reads at most `budget` bytes, or else just the last step. A context that has outgrown them jumps forward to half
    /// of that, and then grows again by appending only, which is what keeps a provider's prefix cache valid.
    pub(super) fn load_context(&mut self, session: i64, budget: usize) -> Result<StoredContext> {
        let mut extent = self.extent(session)?;
        if extent.bytes > budget && self.last_calls(session, &extent)? != Some(extent.start) {
            self.jump(session, budget / 2)?;
            extent = self.extent(session)?;
        }
        let entries = self.all(
            "SELECT outside, body FROM transcript WHERE session = ?1 AND seq >= ?2 ORDER BY seq",
            &[&session, &extent.start],
        )?;
        let summary = extent.summary.map(|summary| (summary, extent.summary_outside));
        let earlier_calls = if summary.is_some() { self.earlier_calls(session, extent.start)? } else { Vec::new() };
        Ok(StoredContext { summary, earlier_calls, entries, next_seq: extent.next_seq, bytes: extent.bytes })
    }

    /// Moves the context's start forward until at most `keep` bytes remain. The last step may have twice that, and any
    /// size if it has calls, since a model that sees a request but not its own calls would make them again. Only if
    /// nothing else is left does that step go too, and then its calls are listed.
    pub(super) fn jump(&mut self, session: i64, keep: usize) -> Result<()> {
        let extent = self.extent(session)?;
        let cut = match self.cut(session, &extent, keep)? {
            None => self.one(
                "SELECT MAX(seq) FROM transcript WHERE session = ?1 AND seq > ?2 AND start >= ?3 AND kind <> 'result'",
                &[&session, &extent.start, &extent.end_bytes.saturating_sub(2 * keep)],
            )?,
            cut => cut,
        };
        let cut = match cut {
            None => self.last_calls(session, &extent)?.filter(|seq| *seq > extent.start),
            cut => cut,
        };
        self.move_start(session, cut.unwrap_or(extent.next_seq))
    }

    /// The context's last step, if that is a reply with calls.
    fn last_calls(&mut self, session: i64, extent: &Extent) -> Result<Option<i64>> {
        let last: Option<(i64, String)> = self.maybe(
            "SELECT seq, body FROM transcript WHERE session = ?1 AND seq >= ?2 AND kind <> 'result'
             ORDER BY seq DESC LIMIT 1",
            &[&session, &extent.start],
        )?;
        let has_calls = |body| matches!(serde_json::from_str(body), Ok(Message::Assistant(it)) if !it.calls.is_empty());
        Ok(last.as_ref().filter(|(_, body)| has_calls(body)).map(|(seq, _)| *seq))
    }

    /// The first entry from which at most `keep` bytes remain: a message if one is in reach, else a reply, and so
    /// never one between a call and its result.
    pub(super) fn cut(&mut self, session: i64, extent: &Extent, keep: usize) -> Result<Option<i64>> {
        self.maybe(
            "SELECT seq FROM transcript WHERE session = ?1 AND seq > ?2 AND start >= ?3 AND kind <> 'result'
             ORDER BY kind <> 'said', seq LIMIT 1",
            &[&session, &extent.start, &extent.end_bytes.saturating_sub(keep)],
        )
    }

    /// Also writes what stands in for the entries before `start`: the digest, and word of what that lacks.
    pub(super) fn move_start(&mut self, session: i64, start: i64) -> Result<()> {
        let Extent { digest, summarized, summary_outside: mut outside, next_seq, .. } = self.extent(session)?;
        let mut parts = Vec::from_iter(digest.map(|digest| format!("{FROM_MEMORY}: {SO_FAR}]\n{digest}")));
        parts.extend((summarized < start).then(|| NOT_SHOWN.to_owned()));
        let (kind, in_turn, skips_untrusted): (Option<EntryKind>, bool, bool) = self.one(
            "SELECT (SELECT kind FROM transcript WHERE session = ?1 AND seq = ?2), turn IS NOT NULL,
                EXISTS (SELECT 1 FROM transcript WHERE session = ?1 AND seq >= ?3 AND seq < ?2 AND outside = 1)
             FROM sessions WHERE id = ?1",
            &[&session, &start, &summarized],
        )?;
        // What remains was written under that text, and may repeat it.
        outside |= skips_untrusted;
        // If the cut falls within a turn, its request is carried over.
        if kind != Some(EntryKind::Said) && (start < next_seq || in_turn) {
            let request = "SELECT body, outside FROM transcript
                           WHERE session = ?1 AND seq < ?2 AND kind = 'said'
                              AND seq >= (SELECT fresh_from FROM sessions WHERE id = ?1)
                           ORDER BY seq DESC LIMIT 1";
            if let Some::<(Json<Message>, bool)>((Json(request), flag)) = self.maybe(request, &[&session, &start])? {
                parts.push(format!("{BEGUN} The last request was:\n{}", own_words(request.text())));
                outside |= flag;
            }
        }
        self.execute(
            "UPDATE sessions SET context_start = ?2, summary = ?3, summary_outside = ?4 WHERE id = ?1",
            &[&session, &start, &(!parts.is_empty()).then(|| parts.join("\n\n")), &outside],
        )
        .map(drop)
    }

    /// The latest message in the context, of `person` or of anyone.
    pub fn last_said(&mut self, session: i64, person: Option<&str>) -> Result<Option<Said>> {
        let last = self.maybe(
            "SELECT body, outside FROM transcript
             WHERE session = ?1 AND seq >= (SELECT context_start FROM sessions WHERE id = ?1)
                AND kind = 'said' AND person = COALESCE(?2, person)
             ORDER BY seq DESC LIMIT 1",
            &[&session, &person],
        )?;
        Ok(match last {
            Some((Json(Message::User(message)), outside)) => {
                Some(Said { text: own_words(&message.text).to_owned(), pictures: message.pictures, outside })
            }
            _ => None,
        })
    }

    pub(super) fn extent(&mut self, session: i64) -> Result<Extent> {
        self.one(
            "SELECT context_start, next_seq, bytes,
                bytes - COALESCE((SELECT start FROM transcript WHERE session = ?1 AND seq = context_start), bytes),
                summary, summary_outside, digest, summarized
             FROM sessions WHERE id = ?1",
            &[&session],
        )
    }
}

pub struct Said {
    pub text: String,
    pub pictures: Vec<Picture>,
    pub outside: bool,
}
