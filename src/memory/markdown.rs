//! The backend `markdown`: a file for each kind of entry in `memory/AGENT/SCOPE/`, which the model's tools cannot reach.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::task::spawn_blocking;

use super::backend::MemoryBackend;
use super::catalogue::{MemoryEntry, MemoryKind, Space};
use super::files;
use super::files::Mirror;
use crate::clock;
use crate::home::{Home, folder_name};

/// How the name begins of a folder that a change of backend has moved aside.
pub const RETIRED: &str = "memory.migrated-";

const FILES: [(MemoryKind, &str); 4] = [
    (MemoryKind::Fact, "facts.md"),
    (MemoryKind::Episode, "episodes.md"),
    (MemoryKind::Reflection, "reflections.md"),
    (MemoryKind::Imported, "imported.md"),
];

pub struct Markdown {
    pub root: PathBuf,
}

impl Markdown {
    pub fn new(home: &Home) -> Self {
        Self { root: home.root().join("memory") }
    }

    pub fn exists(&self) -> bool {
        self.root.exists()
    }

    /// Moves the files aside, so that nobody edits them in vain.
    pub fn retire(&self) -> Result<()> {
        let aside = self.root.with_file_name(format!("{RETIRED}{}", clock::now() / 1000));
        let moved = if self.exists() { fs::rename(&self.root, aside) } else { Ok(()) };
        moved.with_context(|| format!("could not move {} aside", self.root.display()))
    }
}

#[async_trait]
impl MemoryBackend for Markdown {
    async fn write(&self, space: &Space, keys: HashSet<String>, entries: Vec<MemoryEntry>) -> Result<()> {
        let files = self.files(&space.agent, &space.scope);
        let write = move || {
            let keys = keys.iter().map(String::as_str).collect();
            // A file that cannot be written must not keep a forgotten entry in the next one.
            files.iter().map(|file| file.replace(&keys, &entries)).fold(Ok(()), Result::and)
        };
        spawn_blocking(write).await?
    }

    fn files(&self, agent: &str, scope: &str) -> Vec<Mirror> {
        let folder = self.root.join(folder_name(agent)).join(folder_name(scope));
        FILES.map(|(kind, name)| Mirror { name: name.into(), path: folder.join(name), kind }).into()
    }
}

/// The copies that a move to Markdown has left when it broke off. An entry that changes is taken out of them, or the
/// next move would bring it back.
pub struct Leftovers(pub Markdown);

#[async_trait]
impl MemoryBackend for Leftovers {
    async fn write(&self, space: &Space, keys: HashSet<String>, _: Vec<MemoryEntry>) -> Result<()> {
        let mut files = self.0.files(&space.agent, &space.scope);
        files.retain(Mirror::exists);
        let _lock = files::lock(&files).await?;
        spawn_blocking(move || files.iter().try_for_each(|file| file.strike(&|it| keys.contains(&it.key)))).await?
    }
}
