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

use super::catalogue::{Filed, Memo, MemoKind, Space};
use super::{Refusal, catalogue, items};
use crate::clock::Millis;
use crate::text_file;
use crate::text_file::MAX_BYTES;

/// More than fit in a file of that size, so that a list that is cut here is refused.
pub const MAX_ITEMS: usize = MAX_BYTES / 32;
const NOTES: &str = "workspace/";
const MAX_NOTES: usize = 20_000;
/// What one transaction reads before it lets others have a turn.
const BATCH_BYTES: u64 = 256 << 10;

pub struct Mirror {
    /// What the catalogue knows it by.
    pub name: String,
    pub path: PathBuf,
    pub kind: MemoKind,
}

/// `MEMORY.md` and `memory/*.md`, in any letter case.
pub fn notes(workspace: &Path) -> io::Result<Vec<Mirror>> {
    let note =
        |name: String| Mirror { path: workspace.join(&name), name: format!("{NOTES}{name}"), kind: MemoKind::Note };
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

/// Mirrors a batch of the files that have changed, and drops those that are gone. Says whether any are left.
pub fn refresh(tx: &mut Tx, agent: &str, scope: &str, files: &[Mirror]) -> Result<bool> {
    let space = catalogue::find_space(tx, agent, scope)?;
    let mut known = HashMap::<_, _>::from_iter(
        space.map(|space| catalogue::list_mirrors(tx, space.id)).transpose()?.unwrap_or_default(),
    );
    let mut bytes = 0;
    for file in files {
        let Some(stamp) = file.stamp() else { continue };
        if known.remove(&file.name).is_some_and(|known| known == stamp.mark) {
            continue;
        }
        if bytes > BATCH_BYTES {
            return Ok(true);
        }
        bytes += stamp.bytes;
        let space = catalogue::lock_space(tx, agent, scope)?;
        match file.read() {
            Ok(text) => file.mirror(tx, &space, &text, &stamp)?,
            // What was last read of it stands.
            Err(error) => {
                tracing::error!("{error:#}");
                catalogue::set_mirror(tx, space.id, &file.name, &stamp.mark)?;
            }
        }
    }
    for name in known.into_keys() {
        let space = catalogue::lock_space(tx, agent, scope)?;
        // Any other is the file of a backend that is no longer used, as after a migration that broke off.
        if name.starts_with(NOTES) || files.iter().any(|file| file.name == name) {
            catalogue::find_mirrored(tx, space.id, &name)?
                .iter()
                .try_for_each(|gone| catalogue::remove_memo(tx, space.id, &gone.memo.key))?;
        }
        catalogue::end_mirror(tx, space.id, &name)?;
    }
    Ok(false)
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

    fn read(&self) -> Result<String> {
        let read = match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
            file => file.and_then(text_file::read),
        };
        read.with_context(|| Refusal(format!("cannot read {}", self.path.display())))
    }

    /// Replaces the file in one step, if `change` changes it, and brings the catalogue in step.
    pub fn edit(&self, tx: &mut Tx, space: &Space, change: impl FnOnce(&str) -> String) -> Result<()> {
        let before = self.read()?;
        let text = change(&before);
        if text != before {
            let path = self.path.display();
            let too_large = || Refusal(format!("{path} would pass 16 MiB; the backend \"store\" has no such limit"));
            ensure!(text.len() <= MAX_BYTES, too_large());
            self.write(&text)?;
        }
        let Some(stamp) = self.stamp() else { return Ok(()) };
        let is_known =
            text == before && catalogue::list_mirrors(tx, space.id)?.contains(&(self.name.clone(), stamp.mark.clone()));
        if is_known { Ok(()) } else { self.mirror(tx, space, &text, &stamp) }
    }

    /// Takes entries out of the file, and leaves the catalogue alone. One that cannot be read is none of our making.
    pub fn strike(&self, is_gone: &dyn Fn(&Memo) -> bool) -> Result<()> {
        let Ok(before) = self.read().inspect_err(|error| tracing::debug!("{error:#}")) else { return Ok(()) };
        let items = items::parse(&before, self.kind, "");
        let gone = HashSet::from_iter(items.iter().filter(|item| is_gone(&item.memo)).map(|item| &*item.memo.key));
        let text = items::edit(&before, self.kind, &gone, []);
        if text == before { Ok(()) } else { self.write(&text) }
    }

    fn write(&self, text: &str) -> Result<()> {
        let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        tools::write_atomically(&path, |new| new.write_all(text.as_bytes()))
            .with_context(|| Refusal(format!("cannot write {}", self.path.display())))
    }

    fn mirror(&self, tx: &mut Tx, space: &Space, text: &str, stamp: &Stamp) -> Result<()> {
        let mut known: HashMap<_, _> = catalogue::find_mirrored(tx, space.id, &self.name)?
            .into_iter()
            .map(|Filed { memo, .. }| (memo.key.clone(), memo))
            .collect();
        let (mut changed, at) = (Vec::new(), self.day().unwrap_or(stamp.modified));
        let conversation = if self.kind == MemoKind::Note { &self.name } else { "" };
        for items::Item { memo, is_dated, .. } in items::parse(text, self.kind, conversation) {
            let before = known.remove(&memo.key);
            let at = if is_dated { memo.at } else { before.as_ref().map_or(at, |before| before.at) };
            changed.extend(Some(Memo { at, ..memo }).filter(|memo| before.as_ref() != Some(memo)));
        }
        known.keys().try_for_each(|gone| catalogue::remove_memo(tx, space.id, gone))?;
        catalogue::put_memos(tx, space.id, &changed, Some(&self.name))?;
        catalogue::set_mirror(tx, space.id, &self.name, &stamp.mark)
    }

    /// Daily notes are named after their day.
    fn day(&self) -> Option<Millis> {
        let day: Date = self.path.file_name()?.to_str()?.get(..10)?.parse().ok()?;
        Some(TimeZone::UTC.to_timestamp(day.at(12, 0, 0, 0)).ok()?.as_millisecond())
    }
}
