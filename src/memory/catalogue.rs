//! The catalogue: everything that can be searched, in one table, by space.
//!
//! Each change takes its space's next revision under that space's lock. So within a space revisions are in commit
//! order on either database, and an index needs only one number to know what it lacks.

use anyhow::Result;
use durable::sql::{Cells, FromSql, Json};
use durable::{SessionId, Signal, Tx, row, words};
use serde::{Deserialize, Serialize};

use super::files::Mirror;
use crate::clock::Millis;

pub const COLUMNS: &str = "seq, key, kind, text, conversation, at, outside, source, pinned";
/// The topic of the signal that an entry has left the space of its id.
pub const ENTRY_REMOVED: &str = "forgot";

durable::ids!(SpaceId);

row! {
    /// What one agent remembers in one scope.
    #[derive(Clone, Debug)]
    pub struct Space {
        pub id: SpaceId,
        pub agent: String,
        pub scope: String,
        pub created_at: Millis,
        pub revision: i64,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum MemoryKind {
    /// Saved by the model or by a person
    Fact,
    /// A summary that compaction wrote
    Episode,
    /// Drawn from several episodes
    Reflection,
    /// Brought in by `memory import`
    Imported,
    /// A passage of MEMORY.md or memory/*.md
    Note,
    /// A message of the transcript
    Turn,
}

words!(MemoryKind);

/// What an entry was made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Transcript { session: SessionId, first: i64, last: i64 },
    Episodes(Vec<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemoryEntry {
    /// Unique in its space. People and the model know it as the id.
    pub key: String,
    pub kind: MemoryKind,
    pub text: String,
    /// Empty if it stands alone.
    pub conversation: String,
    pub at: Millis,
    pub untrusted: bool,
    pub source: Option<Source>,
    /// It is in every prompt of its scope. Only a fact that is not untrusted can be.
    pub pinned: bool,
}

impl FromSql for MemoryEntry {
    fn from_sql(cells: &mut Cells) -> Result<Self> {
        let ((key, kind, text, conversation), at, untrusted, (source, pinned)) = FromSql::from_sql(cells)?;
        let source = Option::map(source, |Json(source)| source);
        Ok(Self { key, kind, text, conversation, at, untrusted, source, pinned })
    }
}

row! {
    #[derive(Clone, Debug)]
    pub struct StoredEntry {
        /// The revision that added it.
        pub seq: i64,
        pub entry: MemoryEntry,
    }
}

pub enum Change {
    Added(StoredEntry),
    Removed { seq: i64, target: i64 },
}

impl Change {
    pub fn seq(&self) -> i64 {
        match self {
            Self::Added(StoredEntry { seq, .. }) | Self::Removed { seq, .. } => *seq,
        }
    }
}

pub fn find_space(tx: &mut Tx, agent: &str, scope: &str) -> Result<Option<Space>> {
    let find = "SELECT id, agent, scope, created_at, revision FROM spaces WHERE agent = ?1 AND scope = ?2";
    tx.maybe(find, &[&agent, &scope])
}

/// Finds or makes a space, and locks it.
pub fn lock_space(tx: &mut Tx, agent: &str, scope: &str) -> Result<Space> {
    tx.one(
        "INSERT INTO spaces (agent, scope, created_at) VALUES (?1, ?2, ?3)
         ON CONFLICT (agent, scope) DO UPDATE SET revision = spaces.revision
         RETURNING id, agent, scope, created_at, revision",
        &[&agent, &scope, &{ tx.now }],
    )
}

pub fn space_by_id(tx: &mut Tx, id: SpaceId) -> Result<Space> {
    tx.one("SELECT id, agent, scope, created_at, revision FROM spaces WHERE id = ?1", &[&id])
}

pub fn list_spaces(tx: &mut Tx) -> Result<Vec<Space>> {
    tx.all("SELECT id, agent, scope, created_at, revision FROM spaces ORDER BY id", &[])
}

/// Takes `count` revisions, and returns the first.
fn revise(tx: &mut Tx, space: SpaceId, count: usize) -> Result<i64> {
    let take = "UPDATE spaces SET revision = revision + ?2 WHERE id = ?1 RETURNING revision - ?2 + 1";
    tx.one(take, &[&space, &count])
}

/// Each replaces any with its key, and mirrors the one of `files` that is for its kind.
pub fn put_entries(tx: &mut Tx, space: SpaceId, entries: &[MemoryEntry], files: &[Mirror]) -> Result<()> {
    for (seq, entry) in (revise(tx, space, entries.len())?..).zip(entries) {
        let MemoryEntry { key, kind, text, conversation, at, untrusted, source, pinned } = entry;
        let pinned = *pinned && *kind == MemoryKind::Fact && !untrusted;
        let file = files.iter().find(|file| file.kind == *kind).map(|file| file.name.as_str());
        remove_entry(tx, space, key)?;
        tx.execute(
            "INSERT INTO memories (space, seq, key, kind, text, conversation, at, outside, source, file, pinned)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)",
            &[&space, &seq, key, kind, text, conversation, at, untrusted, &source.as_ref().map(Json), &file, &pinned],
        )?;
    }
    Ok(())
}

pub fn remove_entry(tx: &mut Tx, space: SpaceId, key: &str) -> Result<()> {
    let remove = "DELETE FROM memories WHERE space = ?1 AND key = ?2 RETURNING seq";
    let Some::<i64>(target) = tx.maybe(remove, &[&space, &key])? else { return Ok(()) };
    let seq = revise(tx, space, 1)?;
    tx.signal(Signal::topic(ENTRY_REMOVED, space.0));
    tx.execute("INSERT INTO removals (space, seq, target) VALUES (?1, ?2, ?3)", &[&space, &seq, &target]).map(drop)
}

pub fn find_entry(tx: &mut Tx, space: SpaceId, key: &str) -> Result<Option<StoredEntry>> {
    tx.maybe(&format!("SELECT {COLUMNS} FROM memories WHERE space = ?1 AND key = ?2"), &[&space, &key])
}

pub fn entry_at(tx: &mut Tx, space: SpaceId, seq: i64) -> Result<Option<StoredEntry>> {
    tx.maybe(&format!("SELECT {COLUMNS} FROM memories WHERE space = ?1 AND seq = ?2"), &[&space, &seq])
}

/// The newest first.
pub fn entries_before(
    tx: &mut Tx,
    space: SpaceId,
    kind: MemoryKind,
    before: i64,
    limit: usize,
) -> Result<Vec<StoredEntry>> {
    let list = format!(
        "SELECT {COLUMNS} FROM memories WHERE space = ?1 AND kind = ?2 AND seq < ?3 ORDER BY seq DESC LIMIT ?4"
    );
    tx.all(&list, &[&space, &kind, &before, &limit])
}

/// The newest first.
pub fn list_pinned(tx: &mut Tx, space: SpaceId, limit: usize) -> Result<Vec<MemoryEntry>> {
    let list = format!("SELECT {COLUMNS} FROM memories WHERE space = ?1 AND pinned = 1 ORDER BY seq DESC LIMIT ?2");
    Ok(tx.all::<StoredEntry>(&list, &[&space, &limit])?.into_iter().map(|stored| stored.entry).collect())
}

/// The oldest first.
pub fn entries_after(
    tx: &mut Tx,
    space: SpaceId,
    kind: MemoryKind,
    after: i64,
    limit: usize,
) -> Result<Vec<StoredEntry>> {
    let list =
        format!("SELECT {COLUMNS} FROM memories WHERE space = ?1 AND kind = ?2 AND seq > ?3 ORDER BY seq LIMIT ?4");
    tx.all(&list, &[&space, &kind, &after, &limit])
}

/// What the revisions after `after` and up to `until` did, in order. An entry that is gone again is left out.
pub fn list_changes(tx: &mut Tx, space: SpaceId, after: i64, until: i64) -> Result<Vec<Change>> {
    let (range, params): (_, durable::sql::Params) =
        ("WHERE space = ?1 AND seq > ?2 AND seq <= ?3", &[&space, &after, &until]);
    let added = tx.all(&format!("SELECT {COLUMNS} FROM memories {range}"), params)?;
    let removed = tx.all(&format!("SELECT seq, target FROM removals {range}"), params)?;
    let removed = removed.into_iter().map(|(seq, target)| Change::Removed { seq, target });
    let mut changes = Vec::from_iter(added.into_iter().map(Change::Added).chain(removed));
    changes.sort_by_key(Change::seq);
    Ok(changes)
}

/// The keys of the entries that a backend holds.
pub fn kept_keys(tx: &mut Tx, space: SpaceId) -> Result<Vec<String>> {
    tx.all("SELECT key FROM memories WHERE space = ?1 AND kind NOT IN ('note', 'turn')", &[&space])
}

/// The entries that later revisions removed.
pub fn removed_after(tx: &mut Tx, space: SpaceId, revision: i64) -> Result<Vec<i64>> {
    tx.all("SELECT target FROM removals WHERE space = ?1 AND seq > ?2", &[&space, &revision])
}

/// The files that the space mirrors, each with its size and time when it was read.
pub fn list_mirrors(tx: &mut Tx, space: SpaceId) -> Result<Vec<(String, String)>> {
    tx.all("SELECT file, stamp FROM mirrors WHERE space = ?1", &[&space])
}

pub fn find_mirrored(tx: &mut Tx, space: SpaceId, file: &str) -> Result<Vec<StoredEntry>> {
    tx.all(&format!("SELECT {COLUMNS} FROM memories WHERE space = ?1 AND file = ?2"), &[&space, &file])
}

pub fn set_mirror(tx: &mut Tx, space: SpaceId, file: &str, stamp: &str) -> Result<()> {
    let set = "INSERT INTO mirrors (space, file, stamp) VALUES (?1, ?2, ?3)
               ON CONFLICT (space, file) DO UPDATE SET stamp = ?3";
    tx.execute(set, &[&space, &file, &stamp]).map(drop)
}

/// The file's entries, if any are left, now stand by themselves.
pub fn end_mirror(tx: &mut Tx, space: SpaceId, file: &str) -> Result<()> {
    tx.execute("UPDATE memories SET file = NULL WHERE space = ?1 AND file = ?2", &[&space, &file])?;
    tx.execute("DELETE FROM mirrors WHERE space = ?1 AND file = ?2", &[&space, &file]).map(drop)
}

/// The backend that the memories were written to, if any were.
pub fn memory_backend(tx: &mut Tx) -> Result<Option<String>> {
    tx.maybe("SELECT name FROM memory_backend", &[])
}

pub fn set_memory_backend(tx: &mut Tx, name: &str) -> Result<()> {
    let set = "INSERT INTO memory_backend (id, name) VALUES (0, ?1) ON CONFLICT (id) DO UPDATE SET name = ?1";
    tx.execute(set, &[&name]).map(drop)
}
