//! Where facts, episodes, reflections and imported entries are kept.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result};
use durable::Tx;

use super::catalogue::{Memo, MemoKind, Space};
use super::files::Mirror;
use super::{catalogue, files, items};
use crate::clock;
use crate::config::Backend;
use crate::home::Home;
use crate::home::folder_name;

/// A backend stores entries, and keeps the catalogue in step with what it holds; they are read from there.
///
/// Its methods run in the transaction of whatever caused the change, with the space locked. That may run more than
/// once, so doing a thing twice must be the same as doing it once.
pub trait Memory: Send + Sync {
    /// Each takes the place of any with its key.
    fn put(&self, tx: &mut Tx, space: &Space, memos: &[Memo]) -> Result<()>;

    fn remove(&self, tx: &mut Tx, space: &Space, key: &str) -> Result<()>;

    /// The files in which a person may have changed this scope's entries.
    fn files(&self, _agent: &str, _scope: &str) -> Vec<Mirror> {
        Vec::new()
    }
}

pub fn open(backend: Backend, home: &Home) -> Box<dyn Memory> {
    match backend {
        Backend::Store => Box::new(InStore { leftovers: Markdown::new(home) }),
        Backend::Markdown => Box::new(Markdown::new(home)),
        Backend::None => Box::new(Nowhere),
    }
}

/// The catalogue itself is the record.
struct InStore {
    /// A move to Markdown that broke off has left copies, which the next move would take for the person's own.
    leftovers: Markdown,
}

impl Memory for InStore {
    fn put(&self, tx: &mut Tx, space: &Space, memos: &[Memo]) -> Result<()> {
        self.leftovers.strike(space, &memos.iter().map(|memo| memo.key.as_str()).collect())?;
        catalogue::put_memos(tx, space.id, memos, None)
    }

    fn remove(&self, tx: &mut Tx, space: &Space, key: &str) -> Result<()> {
        self.leftovers.strike(space, &[key].into())?;
        catalogue::remove_memo(tx, space.id, key)
    }
}

struct Nowhere;

impl Memory for Nowhere {
    fn put(&self, _: &mut Tx, _: &Space, _: &[Memo]) -> Result<()> {
        Ok(())
    }

    fn remove(&self, _: &mut Tx, _: &Space, _: &str) -> Result<()> {
        Ok(())
    }
}

/// A file for each kind, in `memory/AGENT/SCOPE/`, outside the reach of the model's file tools. The files are the
/// record, and the catalogue mirrors them.
#[derive(Clone)]
pub struct Markdown {
    root: PathBuf,
}

/// How the name begins of a folder that a change of backend has moved aside.
pub const RETIRED: &str = "memory.migrated-";

const FILES: [(MemoKind, &str); 4] = [
    (MemoKind::Fact, "facts.md"),
    (MemoKind::Episode, "episodes.md"),
    (MemoKind::Reflection, "reflections.md"),
    (MemoKind::Imported, "imported.md"),
];

impl Memory for Markdown {
    fn put(&self, tx: &mut Tx, space: &Space, memos: &[Memo]) -> Result<()> {
        let keys = memos.iter().map(|memo| memo.key.as_str()).collect();
        for file in self.files(&space.agent, &space.scope) {
            let added = memos.iter().filter(|memo| memo.kind == file.kind);
            file.edit(tx, space, |text| items::edit(text, file.kind, &keys, added))?;
        }
        Ok(())
    }

    fn remove(&self, tx: &mut Tx, space: &Space, key: &str) -> Result<()> {
        for file in self.files(&space.agent, &space.scope) {
            file.edit(tx, space, |text| items::edit(text, file.kind, &[key].into(), []))?;
        }
        Ok(())
    }

    fn files(&self, agent: &str, scope: &str) -> Vec<Mirror> {
        let folder = self.root.join(folder_name(agent)).join(folder_name(scope));
        FILES
            .iter()
            .map(|(kind, name)| Mirror { name: name.to_string(), path: folder.join(name), kind: *kind })
            .collect()
    }
}

impl Markdown {
    pub fn new(home: &Home) -> Self {
        Self::at(home.root().join("memory"))
    }

    pub fn at(root: PathBuf) -> Self {
        Self { root }
    }

    /// Takes entries out of files that are not the record.
    fn strike(&self, space: &Space, keys: &HashSet<&str>) -> Result<()> {
        self.files(&space.agent, &space.scope)
            .iter()
            .try_for_each(|file| file.strike(&|memo| keys.contains(memo.key.as_str())))
    }

    /// Writes the catalogue's entries to the files. Returns how many there are.
    pub fn take_over(&self, tx: &mut Tx, space: &Space) -> Result<usize> {
        let (space, mut memos) = (catalogue::lock_space(tx, &space.agent, &space.scope)?, Vec::new());
        for (kind, _) in FILES {
            memos.extend(
                catalogue::memos_after(tx, space.id, kind, 0, files::MAX_ITEMS)?.into_iter().map(|filed| filed.memo),
            );
        }
        self.put(tx, &space, &memos).map(|()| memos.len())
    }

    /// Reads the files a last time, and leaves their entries to the catalogue. Returns how many there are.
    pub fn hand_over(&self, tx: &mut Tx, space: &Space) -> Result<usize> {
        let (space, mut entries) = (catalogue::lock_space(tx, &space.agent, &space.scope)?, 0);
        for file in self.files(&space.agent, &space.scope) {
            file.edit(tx, &space, str::to_owned)?;
            entries += catalogue::find_mirrored(tx, space.id, &file.name)?.len();
            catalogue::end_mirror(tx, space.id, &file.name)?;
        }
        Ok(entries)
    }

    /// Moves the files aside, so that nobody edits them in vain.
    pub fn retire(&self) -> Result<()> {
        match fs::rename(&self.root, self.root.with_file_name(format!("{RETIRED}{}", clock::now() / 1000))) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            moved => moved.with_context(|| format!("could not move {} aside", self.root.display())),
        }
    }
}
