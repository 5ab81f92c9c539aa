//! Markdown files that the catalogue mirrors: the `markdown` backend's, and the owner's notes.
//!
//! Nothing watches them. Their sizes and times are compared whenever the memory is about to be read.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::{Context, Result, ensure};
use durable::Tx;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use tokio::task::spawn_blocking;

use super::catalogue::{MemoryEntry, MemoryKind, Space, StoredEntry};
use super::{Refusal, Scoped, catalogue, indexer, items, writes};
use crate::clock::Millis;
use crate::text_file;
use crate::text_file::MAX_BYTES;

const NOTES: &str = "workspace/";
const MAX_NOTES: usize = 20_000;
/// What one transaction reads before it lets others have a turn.
const BATCH_BYTES: u64 = 256 << 10;

#[derive(Clone)]
pub struct Mirror {
    /// What the catalogue knows it by.
    pub name: String,
    pub path: PathBuf,
    pub kind: MemoryKind,
}

/// `MEMORY.md` and `memory/*.md`, in any letter case.
pub fn notes(workspace: &Path) -> io::Result<Vec<Mirror>> {
    let note =
        |name: String| Mirror { path: workspace.join(&name), name: format!("{NOTES}{name}"), kind: MemoryKind::Note };
    let mut notes = Vec::new();
    for name in names_in(workspace)? {
        if name.eq_ignore_ascii_case("MEMORY.md") {
            notes.push(note(name));
        } else if name.eq_ignore_ascii_case("memory") {
            let files = names_in(&workspace.join(&name))?.into_iter();
            let files = files.filter(|file| file.to_ascii_lowercase().ends_with(".md") && !file.starts_with('.'));
            notes.extend(files.map(|file| note(format!("{name}/{file}"))));
        }
    }
    Ok(notes)
}

fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let mut entries = match fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(Vec::new()),
        entries => entries?,
    };
    let names = entries.by_ref().take(MAX_NOTES).map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let names = names.collect();
    if entries.next().is_some() {
        // Not with every message.
        static SAID: Once = Once::new();
        let folder = folder.display();
        SAID.call_once(|| {
            tracing::error!("{folder} has more than {MAX_NOTES} files, so some notes are not read; join or move some");
        });
    }
    names
}

/// Keeps other processes from writing or mirroring a backend's files, which lie in one folder.
pub async fn lock(files: &[Mirror]) -> Result<Option<File>> {
    let Some(file) = files.first() else { return Ok(None) };
    indexer::lock(&file.path.with_file_name(".files")).await.map(Some)
}

/// What was read of a file that has changed.
struct Reading {
    file: Mirror,
    stamp: Stamp,
    /// `None` if it cannot be read. What was last read of it then stands.
    items: Option<Vec<items::Item>>,
}

impl Scoped {
    /// Takes in what has changed in the scope's files, under every agent.
    pub async fn refresh(&self) -> Result<()> {
        let scoped = self.clone();
        for memory in self.memories.0.store.transact(move |tx| scoped.under_each_agent(tx)).await? {
            memory.read_all_files().await?;
        }
        Ok(())
    }

    pub(super) async fn read_all_files(&self) -> Result<()> {
        loop {
            let scoped = self.clone();
            let known = self.memories.0.store.transact(move |tx| scoped.known_files(tx)).await?;
            if self.read_files(known).await? != Progress::MoreLeft {
                return Ok(());
            }
        }
    }

    /// By name, the stamp that each file had when it was last read.
    pub(super) fn known_files(&self, tx: &mut Tx) -> Result<HashMap<String, String>> {
        let known = self.space(tx)?.map(|space| catalogue::list_mirrors(tx, space.id)).transpose()?;
        Ok(known.into_iter().flatten().collect())
    }

    /// Mirrors a batch of the files that differ from `known`, and drops those that are gone.
    pub(super) async fn read_files(&self, mut known: HashMap<String, String>) -> Result<Progress> {
        if !self.memories.is_on() {
            return Ok(Progress::Unchanged);
        }
        let (mut changed, mut bytes, mut progress) = (Vec::new(), 0, Progress::Done);
        for file in self.files()? {
            let Some(stamp) = file.stamp() else { continue };
            if known.remove(&file.name).is_some_and(|known| known == stamp.mark) {
            } else if bytes > BATCH_BYTES {
                progress = Progress::MoreLeft;
            } else {
                bytes += stamp.bytes;
                changed.push(file);
            }
        }
        if changed.is_empty() && known.is_empty() {
            return Ok(Progress::Unchanged);
        }
        // Or a write could end between our reading and our commit, and we would bring back what it removed.
        let backends = self.backend_files();
        let _lock = lock(&backends).await?;
        // Any other is the file of a backend that is no longer used, as after a migration that broke off.
        let is_deleted =
            |name: &str| name.starts_with(NOTES) || backends.iter().any(|it| it.name == name && !it.exists());
        let gone = Vec::from_iter(known.into_keys().map(|name| (is_deleted(&name), name)));
        let readings = spawn_blocking(|| Vec::from_iter(changed.into_iter().filter_map(Mirror::parse))).await?;
        let scoped = self.clone();
        let mirror = move |tx: &mut Tx| {
            let space = scoped.lock(tx)?;
            // For these the catalogue is newer than the files.
            let unwritten = HashSet::from_iter(writes::pending(tx, space.id)?.into_iter().map(|(key, _)| key));
            for Reading { file, stamp, items } in &readings {
                items.iter().try_for_each(|items| file.mirror(tx, &space, items, stamp.modified, &unwritten))?;
                catalogue::set_mirror(tx, space.id, &file.name, &stamp.mark)?;
            }
            for (is_deleted, name) in &gone {
                for StoredEntry { entry, .. } in catalogue::find_mirrored(tx, space.id, name)? {
                    if *is_deleted && !unwritten.contains(&entry.key) {
                        catalogue::remove_entry(tx, space.id, &entry.key)?;
                    }
                }
                catalogue::end_mirror(tx, space.id, name)?;
            }
            Ok(progress)
        };
        self.memories.0.store.transact(mirror).await
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Unchanged,
    Done,
    MoreLeft,
}

struct Stamp {
    /// Differs once the file has changed.
    mark: String,
    bytes: u64,
    modified: Millis,
}

impl Mirror {
    pub fn exists(&self) -> bool {
        self.stamp().is_some()
    }

    fn stamp(&self) -> Option<Stamp> {
        let file = self.path.metadata().ok().filter(fs::Metadata::is_file)?;
        let mark = format!("{} {}.{}", file.len(), file.mtime(), file.mtime_nsec());
        Some(Stamp { mark, bytes: file.len(), modified: file.mtime().saturating_mul(1000) })
    }

    pub fn read(&self) -> Result<String> {
        let read = match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
            file => file.and_then(text_file::read),
        };
        read.with_context(|| Refusal(format!("cannot read {}", self.path.display())))
    }

    fn parse(self) -> Option<Reading> {
        let (stamp, conversation) = (self.stamp()?, if self.kind == MemoryKind::Note { &self.name } else { "" });
        let text = self.read().inspect_err(|error| tracing::error!("{error:#}")).ok();
        Some(Reading { items: text.map(|text| items::parse(&text, self.kind, conversation)), file: self, stamp })
    }

    /// Removes the entries with these `keys`, and adds those of `entries` that are of its kind.
    pub fn replace(&self, keys: &HashSet<&str>, entries: &[MemoryEntry]) -> Result<()> {
        let before = self.read()?;
        let mut text = items::edit(&before, self.kind, keys, entries.iter().filter(|it| it.kind == self.kind));
        let fits = text.len() <= MAX_BYTES;
        if !fits {
            // What is forgotten leaves a full file too.
            text = items::edit(&before, self.kind, keys, []);
        }
        if text != before {
            self.write(&text)?;
        }
        let path = self.path.display();
        ensure!(fits, Refusal(format!("{path} would pass 16 MiB; the backend \"store\" has no such limit")));
        Ok(())
    }

    /// Takes entries out of the file, and leaves the catalogue alone. One that cannot be read is none of our making.
    pub fn strike(&self, is_gone: &dyn Fn(&MemoryEntry) -> bool) -> Result<()> {
        let Ok(before) = self.read().inspect_err(|error| tracing::debug!("{error:#}")) else { return Ok(()) };
        let items = items::parse(&before, self.kind, "");
        let gone = HashSet::from_iter(items.iter().filter(|item| is_gone(&item.entry)).map(|item| &*item.entry.key));
        let text = items::edit(&before, self.kind, &gone, []);
        if text == before { Ok(()) } else { self.write(&text) }
    }

    fn write(&self, text: &str) -> Result<()> {
        let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        tools::write_atomically(&path, |new| new.write_all(text.as_bytes()))
            .with_context(|| Refusal(format!("cannot write {}", self.path.display())))
    }

    /// Makes the catalogue agree with the file's `items`, but for the `unwritten` keys.
    fn mirror(
        &self,
        tx: &mut Tx,
        space: &Space,
        items: &[items::Item],
        modified: Millis,
        unwritten: &HashSet<String>,
    ) -> Result<()> {
        let known = catalogue::find_mirrored(tx, space.id, &self.name)?.into_iter();
        let mut known = HashMap::<_, _>::from_iter(known.map(|StoredEntry { entry, .. }| (entry.key.clone(), entry)));
        known.retain(|key, _| !unwritten.contains(key));
        let (mut changed, at) = (Vec::new(), self.day().unwrap_or(modified));
        for items::Item { entry, is_dated, .. } in items.iter().filter(|item| !unwritten.contains(&item.entry.key)) {
            let before = known.remove(&entry.key);
            let at = if *is_dated { entry.at } else { before.as_ref().map_or(at, |before| before.at) };
            changed.extend(Some(MemoryEntry { at, ..entry.clone() }).filter(|entry| before.as_ref() != Some(entry)));
        }
        known.keys().try_for_each(|gone| catalogue::remove_entry(tx, space.id, gone))?;
        catalogue::put_entries(tx, space.id, &changed, std::slice::from_ref(self))
    }

    /// Daily notes are named after their day.
    fn day(&self) -> Option<Millis> {
        let day: Date = self.path.file_name()?.to_str()?.get(..10)?.parse().ok()?;
        Some(TimeZone::UTC.to_timestamp(day.at(12, 0, 0, 0)).ok()?.as_millisecond())
    }
}
