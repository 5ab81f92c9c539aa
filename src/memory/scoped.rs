//! The one way to memory: what one agent remembers in one scope.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use durable::{OWNER, Tx, hash};

use super::catalogue::{MemoryEntry, MemoryKind, Space, StoredEntry};
use super::files::Mirror;
use super::{Memories, Refusal, catalogue, files, transcripts, writes};
use crate::clock::Millis;

pub const MAX_FACT_BYTES: usize = 8 << 10;
pub const MAX_IMPORTED_BYTES: usize = 256 << 10;
/// The kinds that a backend holds.
pub const KEPT: [MemoryKind; 4] = [MemoryKind::Fact, MemoryKind::Episode, MemoryKind::Reflection, MemoryKind::Imported];

#[derive(Clone)]
pub struct Scoped {
    pub(super) memories: Memories,
    agent: String,
    scope: String,
}

/// An entry that stands alone. Its key comes from its words, so saving it twice keeps it once.
pub fn new_entry(kind: MemoryKind, text: String, conversation: String, at: Millis) -> MemoryEntry {
    let time = if kind == MemoryKind::Fact { String::new() } else { at.to_string() };
    MemoryEntry {
        key: key_for(&[&conversation, &text, &time]),
        kind,
        text,
        conversation,
        at,
        untrusted: false,
        source: None,
        pinned: false,
    }
}

pub(super) fn key_for(parts: &[&str]) -> String {
    let parts = Vec::from_iter(parts.iter().copied().filter(|part| !part.is_empty()));
    // FNV's last bytes barely reach its high bits.
    let hash = hash::stable(&parts.join("\n"));
    format!("m{:012x}", (hash ^ (hash >> 48)) & 0xffff_ffff_ffff)
}

/// The text as it is kept, or what is wrong with it.
pub fn clean(text: &str, limit: usize) -> Result<String, String> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace('\0', "");
    match text.trim() {
        "" => Err("the text is empty".into()),
        text if text.len() > limit => Err(format!("the text is longer than {} KiB; split it", limit >> 10)),
        text => Ok(text.to_owned()),
    }
}

impl Scoped {
    pub(super) fn new(memories: Memories, agent: &str, scope: &str) -> Self {
        Self { memories, agent: agent.to_owned(), scope: scope.to_owned() }
    }

    /// Itself, and the same scope under each agent that the config lets this one read.
    pub(super) fn readable(&self) -> impl Iterator<Item = Self> {
        let others = self.memories.0.reads.get(&self.agent).into_iter().flatten().filter(|it| **it != self.agent);
        [&self.agent].into_iter().chain(others).map(|agent| Self::new(self.memories.clone(), agent, &self.scope))
    }

    pub(super) fn scope(&self) -> &str {
        &self.scope
    }

    /// Itself, and then the same scope under each other agent that has talked or remembered there.
    pub(super) fn under_each_agent(&self, tx: &mut Tx) -> Result<Vec<Self>> {
        let others: Vec<String> = tx.all(
            "SELECT agent FROM spaces WHERE scope = ?1 AND agent <> ?2
             UNION SELECT agent FROM sessions WHERE scope = ?1 AND agent <> ?2 ORDER BY agent",
            &[&self.scope, &self.agent],
        )?;
        Ok([&self.agent]
            .into_iter()
            .chain(&others)
            .map(|it| Self::new(self.memories.clone(), it, &self.scope))
            .collect())
    }

    pub(super) fn space(&self, tx: &mut Tx) -> Result<Option<Space>> {
        if self.memories.is_on() { catalogue::find_space(tx, &self.agent, &self.scope) } else { Ok(None) }
    }

    pub(super) fn lock(&self, tx: &mut Tx) -> Result<Space> {
        catalogue::lock_space(tx, &self.agent, &self.scope)
    }

    /// Each takes the place of any with its key.
    pub fn put(&self, tx: &mut Tx, entries: &[MemoryEntry]) -> Result<()> {
        if !self.memories.is_on() {
            return Ok(());
        }
        if catalogue::memory_backend(tx)?.is_none() {
            catalogue::set_memory_backend(tx, self.memories.0.chosen.name())?;
        }
        self.memories.check_backend(tx)?;
        let space = self.lock(tx)?;
        catalogue::put_entries(tx, space.id, entries, &self.backend_files())?;
        entries.iter().try_for_each(|entry| self.tell_backend(tx, &space, &entry.key))
    }

    fn tell_backend(&self, tx: &mut Tx, space: &Space, key: &str) -> Result<()> {
        if self.memories.0.backend.is_some() { writes::note(tx, space.id, key) } else { Ok(()) }
    }

    /// Returns once the backend has every change that has committed in this scope.
    pub async fn flush(&self) -> Result<()> {
        self.memories.flush(Some(&self.scope)).await
    }

    /// Saves a fact in place of those that it contradicts, and gives it their pin. Untrusted text cannot take the
    /// place of a pinned fact. The error is for whoever named them.
    pub fn save(&self, tx: &mut Tx, fact: &MemoryEntry, replaces: &[String]) -> Result<Result<(), String>> {
        self.lock(tx)?;
        let mut fact = fact.clone();
        match self.get(tx, &fact.key)? {
            Some(same) if same.text == fact.text => {
                fact.untrusted &= same.untrusted;
                fact.pinned |= same.pinned;
            }
            // An id is a short hash, so a text can be made to have another's.
            Some(_) if fact.untrusted => return Ok(Err(format!("another fact has the id {}; reword it", fact.key))),
            _ => {}
        }
        for key in replaces {
            match self.get(tx, key)?.filter(|old| matches!(old.kind, MemoryKind::Fact | MemoryKind::Imported)) {
                None => return Ok(Err(format!("there is no fact with the id {key}"))),
                Some(old) if old.pinned && fact.untrusted => {
                    return Ok(Err(format!("{key} is pinned, and outside content cannot take its place")));
                }
                Some(old) => fact.pinned |= old.pinned,
            }
        }
        self.put(tx, std::slice::from_ref(&fact))?;
        replaces.iter().filter(|key| **key != fact.key).try_for_each(|key| self.retire(tx, key)).map(Ok)
    }

    /// Entries that are there already stay as they are. Returns how many took the place of a different one.
    pub fn import(&self, tx: &mut Tx, entries: &[MemoryEntry]) -> Result<usize> {
        let (space, mut replaced) = (self.lock(tx)?, 0);
        let (mut fresh, mut places) = (Vec::<MemoryEntry>::new(), HashMap::new());
        for entry in entries {
            if let Some(&earlier) = places.get(&entry.key) {
                replaced += usize::from(
                    std::mem::replace::<MemoryEntry>(&mut fresh[earlier], entry.clone()).text != entry.text,
                );
                continue;
            }
            let differs = |it: &MemoryEntry| it.text != entry.text || it.conversation != entry.conversation;
            let former = catalogue::find_entry(tx, space.id, &entry.key)?.map(|filed| filed.entry);
            if former.as_ref().is_none_or(|former| differs(former) || (entry.pinned && !former.pinned)) {
                replaced += usize::from(former.as_ref().is_some_and(differs));
                places.insert(&entry.key, fresh.len());
                fresh.push(entry.clone());
            }
        }
        self.put(tx, &fresh).map(|()| replaced)
    }

    /// Only the entry itself goes; [`Scoped::forget`] also takes its traces.
    pub fn remove(&self, tx: &mut Tx, key: &str) -> Result<()> {
        let space = self.lock(tx)?;
        catalogue::remove_entry(tx, space.id, key)?;
        self.tell_backend(tx, &space, key)
    }

    pub fn get(&self, tx: &mut Tx, key: &str) -> Result<Option<MemoryEntry>> {
        let Some(space) = self.space(tx)? else { return Ok(None) };
        Ok(catalogue::find_entry(tx, space.id, key)?.map(|filed| filed.entry))
    }

    /// The newest entries of these kinds, or the newest before the one with this key.
    pub fn latest(
        &self,
        tx: &mut Tx,
        kinds: &[MemoryKind],
        before: Option<&str>,
        limit: usize,
    ) -> Result<Vec<MemoryEntry>> {
        let mut place = |key| {
            let filed = self.space(tx)?.map(|space| catalogue::find_entry(tx, space.id, key)).transpose()?.flatten();
            filed.map(|filed| filed.seq).with_context(|| format!("there is no memory with the id {key}"))
        };
        let (before, mut entries) = (before.map_or(Ok(i64::MAX), &mut place)?, Vec::new());
        for kind in kinds {
            entries.extend(self.before(tx, *kind, before, limit)?);
        }
        entries.sort_by_key(|filed| -filed.seq);
        Ok(entries.into_iter().take(limit).map(|filed| filed.entry).collect())
    }

    /// The pinned facts, the newest first.
    pub fn pinned(&self, tx: &mut Tx, limit: usize) -> Result<Vec<MemoryEntry>> {
        self.space(tx)?.map_or(Ok(Vec::new()), |space| catalogue::list_pinned(tx, space.id, limit))
    }

    /// The newest first.
    pub fn before(&self, tx: &mut Tx, kind: MemoryKind, seq: i64, limit: usize) -> Result<Vec<StoredEntry>> {
        self.space(tx)?.map_or(Ok(Vec::new()), |space| catalogue::entries_before(tx, space.id, kind, seq, limit))
    }

    /// The oldest first.
    pub fn after(&self, tx: &mut Tx, kind: MemoryKind, seq: i64, limit: usize) -> Result<Vec<StoredEntry>> {
        self.space(tx)?.map_or(Ok(Vec::new()), |space| catalogue::entries_after(tx, space.id, kind, seq, limit))
    }

    /// Copies a batch of new messages into the catalogue, and says whether more are left.
    pub(super) fn file_transcripts(&self, tx: &mut Tx) -> Result<bool> {
        if self.memories.is_on() { transcripts::file_transcripts(tx, &self.agent, &self.scope) } else { Ok(false) }
    }

    pub(super) fn unfiled(&self, tx: &mut Tx) -> Result<usize> {
        transcripts::unfiled_sessions(tx, &self.agent, &self.scope)
    }

    pub(super) fn backend_files(&self) -> Vec<Mirror> {
        self.memories.0.backend.as_ref().map_or_else(Vec::new, |backend| backend.files(&self.agent, &self.scope))
    }

    pub(super) fn files(&self) -> Result<Vec<Mirror>> {
        let shared = &self.memories.0;
        let mut files = self.backend_files();
        if self.scope == OWNER {
            let workspace = &shared.agents.get(&self.agent).workspace;
            files.extend(
                files::notes(workspace).with_context(|| Refusal(format!("cannot read {}", workspace.display())))?,
            );
        }
        Ok(files)
    }

    /// Whether there may be anything to recall that is not in this agent's catalogue. It does not ask the store.
    pub(super) fn has_other_sources(&self) -> bool {
        self.memories.0.reads.contains_key(&self.agent)
            || self.files().is_ok_and(|files| files.iter().any(Mirror::exists))
    }

    /// Fails with what to do, if memory is off or lies in another backend.
    pub fn require(&self, tx: &mut Tx) -> Result<()> {
        ensure!(self.memories.is_on(), Refusal("memory is off, because memory.backend is \"none\"".into()));
        self.memories.check_backend(tx)
    }
}
