//! The copies that `/resume` makes of entries, so that what is done to an entry reaches them too.

use std::ops::Range;

use anyhow::Result;
use durable::{Entry, SessionId, Tx, row};

use super::read_entries;

const COPIES: &str = "SELECT id, session, first_seq, end_seq, source, source_first, source_end FROM copies";

row! {
    /// The entries of `session` from `first` to before `end`. A conversation begins with them.
    pub struct Copied {
        pub id: i64,
        pub session: SessionId,
        pub first: i64,
        pub end: i64,
        pub source: SessionId,
        pub source_first: i64,
        pub source_end: i64,
    }
}

impl Copied {
    /// The number here of the source's entry `seq`, or of the nearest one that was copied.
    pub fn seq_here(&self, seq: i64) -> i64 {
        self.first.saturating_add(seq.saturating_sub(self.source_first)).min(self.end).max(self.first)
    }

    /// Notes that its entries before `rest` are gone.
    pub fn cut(&self, tx: &mut Tx, rest: i64) -> Result<()> {
        let cut = "UPDATE copies SET source_first = source_first + ?2 - first_seq, first_seq = ?2 WHERE id = ?1";
        tx.execute(cut, &[&self.id, &rest])?;
        tx.execute("DELETE FROM copies WHERE id = ?1 AND first_seq >= end_seq", &[&self.id]).map(drop)
    }
}

/// Appends entries of `source` to `session`. Returns how much greater their numbers are there.
pub fn copy_entries(tx: &mut Tx, session: SessionId, source: SessionId, seqs: Range<i64>) -> Result<i64> {
    let mut entries = Vec::new();
    for line in read_entries(tx, source, seqs.start, seqs.end)? {
        entries.push(Entry {
            message: line.message()?,
            kind: line.kind,
            person: line.person,
            untrusted: line.untrusted,
        });
    }
    let end = tx.append(session, &entries)? + 1;
    let first = end - entries.len() as i64;
    tx.execute(
        "INSERT INTO copies (session, first_seq, end_seq, source, source_first, source_end) VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
        &[&session, &first, &end, &source, &seqs.start, &seqs.end],
    )?;
    Ok(first - seqs.start)
}

/// The copies that begin among these entries of `source`.
pub fn copies_from(tx: &mut Tx, source: SessionId, seqs: Range<i64>) -> Result<Vec<Copied>> {
    let list = format!("{COPIES} WHERE source = ?1 AND source_first >= ?2 AND source_first < ?3 ORDER BY id");
    tx.all(&list, &[&source, &seqs.start, &seqs.end])
}

/// The oldest first, so a copy comes before those that were made of it.
pub fn copies_in_scope(tx: &mut Tx, scope: &str) -> Result<Vec<Copied>> {
    tx.all(&format!("{COPIES} WHERE session IN (SELECT id FROM sessions WHERE scope = ?1) ORDER BY id"), &[&scope])
}

/// Replaces the JSON of an entry, and of each copy of it.
pub fn rewrite_with_copies(tx: &mut Tx, session: SessionId, seq: i64, body: &str) -> Result<()> {
    let copies = "SELECT session, first_seq + ?2 - source_first FROM copies
                  WHERE source = ?1 AND source_first <= ?2 AND source_end > ?2";
    let mut places = vec![(session, seq)];
    while let Some((session, seq)) = places.pop() {
        tx.rewrite_entry(session, seq, body)?;
        places.extend(tx.all::<(SessionId, i64)>(copies, &[&session, &seq])?);
    }
    Ok(())
}

/// Before a session's entries from `seq` on are taken back. Says whether another conversation has any of them too.
pub fn unlink_copies_from(tx: &mut Tx, session: SessionId, seq: i64) -> Result<bool> {
    let originals = "UPDATE copies SET source_end = ?2 WHERE source = ?1 AND source_end > ?2";
    let copied = "UPDATE copies SET end_seq = ?2,
                     source_end = CASE WHEN source_end - source_first > ?2 - first_seq
                        THEN source_first + ?2 - first_seq ELSE source_end END
                  WHERE session = ?1 AND end_seq > ?2";
    let links = tx.execute(originals, &[&session, &seq])? + tx.execute(copied, &[&session, &seq])?;
    tx.execute("DELETE FROM copies WHERE session = ?1 AND first_seq >= end_seq", &[&session]).map(|_| links > 0)
}

pub fn forget_copies_in(tx: &mut Tx, session: SessionId) -> Result<()> {
    tx.execute("DELETE FROM copies WHERE session = ?1", &[&session]).map(drop)
}
