//! Brings the list up to date with the files. The whole scope is walked only after an untrusted command, or when a
//! marked file has disappeared.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use super::list::Stamp;
use super::run_record::{Time, has_changed};
use super::{Marks, OWN_FOLDERS};
use crate::paths::real_path;

impl Marks {
    /// Gives a mark to each received file that has none, so that it stays untrusted when it leaves its folder.
    pub fn mark_received(&mut self) -> io::Result<()> {
        let received = self.received.clone();
        self.walk(&received, &|_| true, None)?;
        self.list.save(&self.folder)
    }

    /// Marks files below `written` that changed after `since`, follows marked files that moved, and drops deleted ones.
    pub(super) fn mark_changes(&mut self, since: Option<Time>, written: &[PathBuf]) -> io::Result<()> {
        let (mut lost, mut stale, mut unreadable) = (HashSet::new(), Vec::new(), Vec::new());
        for (key, marked) in self.list.iter() {
            let Some(path) = self.path_of(key) else { continue };
            match path.symlink_metadata() {
                Ok(metadata) if metadata.is_dir() => {
                    unreadable.push((key.clone(), path));
                    continue;
                }
                Ok(metadata) if Stamp::of(&metadata) == *marked => continue,
                Ok(metadata) => stale.push((key.clone(), Some(Stamp::of(&metadata)))),
                Err(error) if is_gone(&error) => stale.push((key.clone(), None)),
                // The file is in a folder that is unreadable for now.
                Err(_) => continue,
            }
            lost.extend((marked.bytes > 0).then_some(*marked));
        }
        for (key, stamp) in stale {
            match stamp {
                Some(stamp) => self.list.insert(key, stamp)?,
                None => self.list.remove(&key),
            }
        }
        for (key, folder) in unreadable {
            // Once the folder is readable again, its mark moves to the files in it.
            if list_folder(&folder, &mut Vec::new()).is_ok() {
                self.list.remove(&key);
                self.walk(&folder, &|_| false, Some(Time::default()))?;
            }
        }
        let written = Vec::from_iter(written.iter().filter_map(|path| real_path(path)));
        for (at, root) in Vec::from_iter(self.roots.iter().map(|root| root.real.clone())).iter().enumerate() {
            let is_written = written.contains(root);
            let since = since.filter(|_| is_written);
            // A folder that a command may only read is never walked, since it can be as large as a disk.
            if since.is_some() || (!lost.is_empty() && (is_written || at < OWN_FOLDERS)) {
                self.walk(root, &|metadata| lost.contains(&Stamp::of(metadata)), since)?;
            }
        }
        self.list.save(&self.folder)
    }

    /// Marks the files at or below `start` that are `wanted`, or have changed `since`. It follows no link.
    fn walk(&mut self, start: &Path, wanted: &dyn Fn(&Metadata) -> bool, since: Option<Time>) -> io::Result<()> {
        let mut waiting = Vec::from_iter(start.symlink_metadata().map(|metadata| (start.to_owned(), metadata)));
        while let Some((path, metadata)) = waiting.pop() {
            let mut is_untrusted = since.is_some_and(|since| has_changed(&metadata, since));
            if metadata.is_dir() {
                // If a command made a folder unreadable, the folder is marked instead of its files.
                is_untrusted &= list_folder(&path, &mut waiting).is_err_and(|error| !is_gone(&error));
            } else {
                is_untrusted = metadata.is_file() && (is_untrusted || wanted(&metadata));
            }
            if is_untrusted && let Some(key) = self.key_of(&path) {
                self.list.insert(key, Stamp::of(&metadata))?;
            }
        }
        Ok(())
    }
}

fn list_folder(folder: &Path, entries: &mut Vec<(PathBuf, Metadata)>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.metadata() {
            Err(error) if is_gone(&error) => {}
            metadata => entries.push((entry.path(), metadata?)),
        }
    }
    Ok(())
}

fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}
