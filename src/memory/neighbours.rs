//! Who said a message and where, and what was said around it.

use std::fmt;

use anyhow::Result;
use durable::{EntryKind, SessionId, SessionKind, Tx};

use super::catalogue::{self, COLUMNS, MemoryEntry, MemoryKind, Source, SpaceId, StoredEntry};
use super::{Found, Scoped};
use crate::conversations::read_entries;

/// How many messages are read before an entry, and how many after it.
pub const EACH_SIDE: usize = 5;
/// An imported conversation's entries, or a note's, are looked for within so many revisions of one another.
const REACH: i64 = 2000;

/// Where a message of a transcript comes from. In a group, its text begins with its sender's name.
#[derive(Clone, Debug)]
pub struct Said {
    pub speaker: &'static str,
    session: SessionId,
    /// The account, or the kind of chat.
    place: String,
}

impl fmt::Display for Said {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}, conversation {} on {}", self.speaker, self.session, self.place)
    }
}

impl Said {
    /// `None` for any entry but a message.
    pub(super) fn of(tx: &mut Tx, entry: &MemoryEntry) -> Result<Option<Self>> {
        let (MemoryKind::Turn, Some(Source::Transcript { session, first, .. })) = (entry.kind, &entry.source) else {
            return Ok(None);
        };
        let origin: Option<(EntryKind, SessionKind, String)> = tx.maybe(
            "SELECT t.kind, s.kind, account FROM transcript t JOIN sessions s ON s.id = t.session
             WHERE t.session = ?1 AND seq = ?2",
            &[session, first],
        )?;
        Ok(origin.map(|(kind, chat, account)| Self {
            speaker: if kind == EntryKind::Reply { "assistant" } else { "user" },
            session: *session,
            place: match chat {
                SessionKind::Terminal => "the terminal".into(),
                SessionKind::Hosted => "the web app".into(),
                SessionKind::Request | SessionKind::OneOff => "the API".into(),
                SessionKind::Chat | SessionKind::Worker => account,
            },
        }))
    }
}

/// A stretch of a conversation, in order.
pub struct Passage {
    pub entries: Vec<Found>,
    /// Which of them it was read around.
    pub middle: usize,
}

impl Scoped {
    /// The messages around the entry with this key. For a fact or a summary, those around where it was made.
    /// Returns `None` if this scope has no such entry.
    pub fn around(&self, tx: &mut Tx, key: &str) -> Result<Option<Passage>> {
        for memory in self.readable() {
            let Some(space) = memory.space(tx)? else { continue };
            let Some(stored) = catalogue::find_entry(tx, space.id, key)? else { continue };
            let (before, mut rest) = match stored.entry.source {
                Some(Source::Transcript { session, last, .. }) => {
                    memory.file_transcripts(tx)?;
                    in_transcript(tx, space.id, session, last)?
                }
                _ if stored.entry.conversation.is_empty() => Default::default(),
                _ => in_catalogue(tx, space.id, &stored)?,
            };
            if before.is_empty() && rest.is_empty() {
                rest.push(stored.entry);
            }
            let middle = before.len() - usize::from(rest.is_empty());
            let entries = before.into_iter().rev().chain(rest).map(|entry| Found::new(tx, space.id, entry, 0.0));
            return Ok(Some(Passage { entries: entries.collect::<Result<_>>()?, middle }));
        }
        Ok(None)
    }
}

/// The entries before one, the nearest first, and those from it on.
type Sides = (Vec<MemoryEntry>, Vec<MemoryEntry>);

/// The transcript gives the order and the space gives the words, because a chat may have had another scope before.
fn in_transcript(tx: &mut Tx, space: SpaceId, session: SessionId, seq: i64) -> Result<Sides> {
    // Replies that only call tools are not filed, so more are read than are wanted.
    const READ: usize = 20 * EACH_SIDE;
    let mut side = |range: &str, count: usize| {
        let numbers =
            format!("SELECT seq FROM transcript WHERE session = ?1 AND kind IN ('said', 'reply') AND {range} LIMIT ?3");
        let mut filed = Vec::new();
        for number in tx.all::<i64>(&numbers, &[&session, &seq, &READ])? {
            if filed.len() < count
                && let Some(line) = read_entries(tx, session, number, number + 1)?.first()
                && let Some(entry) = line.to_memory(session)
            {
                filed.extend(catalogue::find_entry(tx, space, &entry.key)?.map(|stored| stored.entry));
            }
        }
        anyhow::Ok(filed)
    };
    Ok((side("seq < ?2 ORDER BY seq DESC", EACH_SIDE)?, side("seq >= ?2 ORDER BY seq", EACH_SIDE + 1)?))
}

fn in_catalogue(tx: &mut Tx, space: SpaceId, StoredEntry { seq, entry }: &StoredEntry) -> Result<Sides> {
    let mut side = |range: &str, end: i64, count: usize| {
        let list = format!(
            "SELECT {COLUMNS} FROM memories WHERE space = ?1 AND kind = ?2 AND conversation = ?3 AND {range} LIMIT ?6"
        );
        let stored: Vec<StoredEntry> = tx.all(&list, &[&space, &entry.kind, &entry.conversation, seq, &end, &count])?;
        anyhow::Ok(stored.into_iter().map(|stored| stored.entry).collect())
    };
    Ok((
        side("seq < ?4 AND seq >= ?5 ORDER BY seq DESC", seq - REACH, EACH_SIDE)?,
        side("seq >= ?4 AND seq <= ?5 ORDER BY seq", seq + REACH, EACH_SIDE + 1)?,
    ))
}
