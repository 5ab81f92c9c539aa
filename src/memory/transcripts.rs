//! Copies the messages of transcripts into the catalogue, so that a search finds them.

use anyhow::Result;
use durable::{CallId, EntryKind, NO_SCOPE, SessionId, Tx};
use providers::Message;

use super::catalogue;
use super::catalogue::{MemoryEntry, MemoryKind, Source};
use crate::chat_name::{ONE_OFF, WORKERS};
use crate::conversations::{TranscriptEntry, as_written, read_entries};

const FILING_BATCH: usize = 500;

impl TranscriptEntry {
    /// What search knows of it. Calls and their results are left out.
    pub fn to_memory(&self, session: SessionId) -> Option<MemoryEntry> {
        let text = match (self.kind, self.message().ok()?) {
            (EntryKind::Said, Message::User(message)) => as_written(&message.text).to_owned(),
            (EntryKind::Reply, Message::Assistant(reply)) => reply.text,
            _ => return None,
        };
        let Self { seq, at, untrusted, .. } = *self;
        // The time keeps it apart from an imported id, and from another home's.
        let (key, conversation) = (format!("t{session}.{seq}.{at:x}"), conversation_of(session));
        let source = Some(Source::Transcript { session, first: seq, last: seq });
        (!text.trim().is_empty()).then_some(MemoryEntry {
            key,
            kind: MemoryKind::Turn,
            text,
            conversation,
            at,
            untrusted,
            source,
            pinned: false,
        })
    }
}

/// What the entries that come from a session have as their conversation.
pub fn conversation_of(session: SessionId) -> String {
    format!("session:{session}")
}

/// How many entries of a space's transcripts are not in the catalogue yet. Those of a worker or of a
/// one-off session never are: they are not kept.
pub fn unfiled_sessions(tx: &mut Tx, agent: &str, scope: &str) -> Result<usize> {
    let count = "SELECT CAST(COALESCE(SUM(next_seq - filed), 0) AS BIGINT) FROM sessions
                 WHERE scope = ?1 AND agent = ?2 AND filed < next_seq AND account NOT IN (?3, ?4)";
    tx.one(count, &[&scope, &agent, &WORKERS, &ONE_OFF])
}

/// Files a batch of them, and says whether any are left.
pub fn file_transcripts(tx: &mut Tx, agent: &str, scope: &str) -> Result<bool> {
    let behind =
        "SELECT id FROM sessions WHERE scope = ?1 AND agent = ?2 AND filed < next_seq AND account NOT IN (?4, ?5)
                  ORDER BY id LIMIT ?3 /* FOR UPDATE */";
    let mut room = FILING_BATCH;
    for session in tx.all(behind, &[&scope, &agent, &FILING_BATCH, &WORKERS, &ONE_OFF])? {
        room -= file_session(tx, session, room)?;
        if room == 0 {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Before a session changes its scope: what was said in it so far belongs to the former one.
pub fn file_all_of(tx: &mut Tx, session: SessionId) -> Result<()> {
    while file_session(tx, session, FILING_BATCH)? > 0 {}
    Ok(())
}

/// The session must be locked. Returns how many entries it went through.
fn file_session(tx: &mut Tx, session: SessionId, limit: usize) -> Result<usize> {
    let (agent, scope, filed, next_seq): (String, String, i64, i64) =
        tx.one("SELECT agent, scope, filed, next_seq FROM sessions WHERE id = ?1", &[&session])?;
    let end = next_seq.min(filed + limit as i64);
    if end > filed && scope != NO_SCOPE {
        let entries =
            Vec::from_iter(read_entries(tx, session, filed, end)?.iter().filter_map(|line| line.to_memory(session)));
        let space = catalogue::lock_space(tx, &agent, &scope)?;
        catalogue::put_entries(tx, space.id, &entries, &[])?;
    }
    tx.set_indexed_upto(session, end)?;
    Ok((end - filed) as usize)
}

/// The reply that asked for a call.
pub fn seq_of_call(tx: &mut Tx, call: CallId) -> Result<i64> {
    tx.one("SELECT seq FROM effects WHERE id = ?1", &[&call])
}

/// The turn that an entry belongs to: from a person's message up to the next one.
pub fn turn_around(tx: &mut Tx, session: SessionId, seq: i64) -> Result<Vec<TranscriptEntry>> {
    let (first, end) = tx.one(
        "SELECT COALESCE((SELECT seq FROM transcript WHERE session = ?1 AND seq <= ?2 AND kind = 'said'
                          ORDER BY seq DESC LIMIT 1), 0),
                COALESCE((SELECT seq FROM transcript WHERE session = ?1 AND seq > ?2 AND kind = 'said'
                          ORDER BY seq LIMIT 1), ?3)",
        &[&session, &seq, &i64::MAX],
    )?;
    read_entries(tx, session, first, end)
}
