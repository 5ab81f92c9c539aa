//! What was said, and the stretch of it that the model is shown.

use anyhow::Result;
use providers::{Message, Picture};
use serde::{Deserialize, Serialize};

use super::Tx;
use super::sql::{Json, row, words};

/// What a picture counts for in a context: text of about as many tokens.
const PICTURE_BYTES: usize = 4096;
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
    /// Each entry's outside flag, and its message as JSON.
    pub entries: Vec<(bool, String)>,
    pub next_seq: i64,
    pub bytes: usize,
    pub recap: Option<Recap>,
    /// Entries have left the context that the recap does not cover.
    pub recap_is_behind: bool,
}

/// The cheap model's notes on what has left the context.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Recap {
    pub text: String,
    pub outside: bool,
}

/// What the next recap is written from.
pub struct Dropped {
    pub recap: Option<Recap>,
    /// Each with its outside flag.
    pub entries: Vec<(bool, Message)>,
}

row! {
    struct Extent {
        start: i64,
        next_seq: i64,
        end_bytes: usize,
        /// Of the entries from `start` on.
        bytes: usize,
        summary: Option<String>,
        summary_outside: bool,
        recap: Option<Json<Recap>>,
        recap_end: i64,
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
                "INSERT INTO transcript (session, seq, kind, person, outside, start, at, body)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
                &[&session, &seq, kind, person, outside, &bytes, &{ self.now }, &body],
            )?;
            seq += 1;
            bytes +=
                body.len() + if let Message::User(user) = message { PICTURE_BYTES * user.pictures.len() } else { 0 };
        }
        self.execute("UPDATE sessions SET next_seq = ?2, bytes = ?3 WHERE id = ?1", &[&session, &seq, &bytes])?;
        Ok(seq - 1)
    }

    /// Reads at most `budget` bytes. A context that has outgrown them jumps forward to half of that, and then grows
    /// again by appending only, which is what keeps a provider's prefix cache valid.
    pub(super) fn load_context(&mut self, session: i64, budget: usize) -> Result<StoredContext> {
        let mut extent = self.extent(session)?;
        if extent.bytes > budget {
            self.jump(session, budget / 2)?;
            extent = self.extent(session)?;
        }
        let entries = self.all(
            "SELECT outside, body FROM transcript WHERE session = ?1 AND seq >= ?2 ORDER BY seq",
            &[&session, &extent.start],
        )?;
        let summary = extent.summary.map(|summary| (summary, extent.summary_outside));
        let (recap, recap_is_behind) = (extent.recap.map(|Json(recap)| recap), extent.recap_end < extent.start);
        Ok(StoredContext { summary, entries, next_seq: extent.next_seq, bytes: extent.bytes, recap, recap_is_behind })
    }

    /// The recap, and the last `budget` bytes of what lies between it and the context.
    pub fn dropped(&mut self, session: i64, budget: usize) -> Result<Dropped> {
        let Extent { start, end_bytes, bytes, recap, recap_end, .. } = self.extent(session)?;
        let entries: Vec<(bool, Json<Message>)> = self.all(
            "SELECT outside, body FROM transcript WHERE session = ?1 AND seq >= ?2 AND seq < ?3 AND start >= ?4
             ORDER BY seq",
            &[&session, &recap_end, &start, &(end_bytes - bytes).saturating_sub(budget)],
        )?;
        let entries = entries.into_iter().map(|(outside, Json(message))| (outside, message)).collect();
        Ok(Dropped { recap: recap.map(|Json(recap)| recap), entries })
    }

    /// Without a new one, the former recap has to do.
    pub(super) fn set_recap(&mut self, session: i64, recap: Option<&Recap>) -> Result<()> {
        let set = "UPDATE sessions SET recap = COALESCE(?2, recap), recap_end = context_start WHERE id = ?1";
        self.execute(set, &[&session, &recap.map(Json)]).map(drop)
    }

    /// Moves the context's start forward until at most `keep` bytes remain: to a message if one is in reach, else to
    /// a reply, and so never between a call and its result.
    pub(super) fn jump(&mut self, session: i64, keep: usize) -> Result<()> {
        let extent = self.extent(session)?;
        let cut: Option<(i64, EntryKind)> = self.maybe(
            "SELECT seq, kind FROM transcript WHERE session = ?1 AND seq > ?2 AND start >= ?3 AND kind <> 'result'
             ORDER BY kind <> 'said', seq LIMIT 1",
            &[&session, &extent.start, &extent.end_bytes.saturating_sub(keep)],
        )?;
        let mut summary = Some((NOT_SHOWN.to_owned(), false));
        if !matches!(cut, Some((_, EntryKind::Said))) {
            // The cut falls within one long turn, so its request is carried over.
            summary = match self.last_said(session, None)? {
                Some(Said { text, outside, .. }) => {
                    Some((format!("{NOT_SHOWN} The last request was:\n{text}"), outside))
                }
                None => extent.summary.map(|summary| (summary, extent.summary_outside)).or(summary),
            };
        }
        let (summary, outside) = summary.unzip();
        self.execute(
            "UPDATE sessions SET context_start = ?2, summary = ?3, summary_outside = ?4 WHERE id = ?1",
            &[&session, &cut.map_or(extent.next_seq, |(seq, _)| seq), &summary, &outside],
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
                Some(Said { text: message.text, pictures: message.pictures, outside })
            }
            _ => None,
        })
    }

    fn extent(&mut self, session: i64) -> Result<Extent> {
        self.one(
            "SELECT context_start, next_seq, bytes,
                bytes - COALESCE((SELECT start FROM transcript WHERE session = ?1 AND seq = context_start), bytes),
                summary, summary_outside, recap, recap_end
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
