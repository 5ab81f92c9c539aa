//! Reads a session's transcript, and tells what a person wrote from what was added to it.

use anyhow::Result;
use durable::sql::Json;
use durable::{EntryKind, SessionId, Tx, row};
use jiff::civil::DateTime;
use providers::{Message, UserMessage};

use crate::clock::Millis;

/// Begins whatever memory adds to a prompt: a recall, a search's result or a summary.
pub const FROM_MEMORY: &str = "[From memory";
const ENTRIES: &str = "SELECT seq, kind, person, outside | steered, at, body FROM transcript WHERE session = ?1";

row! {
    /// An entry of the transcript.
    pub struct TranscriptEntry {
        pub seq: i64,
        pub kind: EntryKind,
        pub person: String,
        /// Also true of a reply that may repeat untrusted text, because it is read here without its context.
        pub untrusted: bool,
        pub at: Millis,
        /// The JSON of its message.
        pub body: String,
    }
}

impl TranscriptEntry {
    pub fn message(&self) -> Result<Message> {
        Ok(serde_json::from_str(&self.body)?)
    }
}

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

/// The entries from `first` up to, but not including, `end`.
pub fn read_entries(tx: &mut Tx, session: SessionId, first: i64, end: i64) -> Result<Vec<TranscriptEntry>> {
    tx.all(&format!("{ENTRIES} AND seq >= ?2 AND seq < ?3 ORDER BY seq"), &[&session, &first, &end])
}

/// Up to `limit` entries after the one numbered `seq`.
pub fn entries_after(tx: &mut Tx, session: SessionId, seq: i64, limit: usize) -> Result<Vec<TranscriptEntry>> {
    tx.all(&format!("{ENTRIES} AND seq > ?2 ORDER BY seq LIMIT ?3"), &[&session, &seq, &limit])
}

/// The latest message in the context, of `person` or of anyone, and whether it is untrusted.
pub fn last_said(tx: &mut Tx, session: SessionId, person: Option<&str>) -> Result<Option<(UserMessage, bool)>> {
    let find =
        "SELECT body, outside FROM transcript WHERE session = ?1 AND kind = 'said' AND person = COALESCE(?2, person)
                AND seq >= (SELECT context_start FROM sessions WHERE id = ?1) ORDER BY seq DESC LIMIT 1";
    let Some((Json(Message::User(said)), untrusted)) = tx.maybe(find, &[&session, &person])? else { return Ok(None) };
    Ok(Some((said, untrusted)))
}
