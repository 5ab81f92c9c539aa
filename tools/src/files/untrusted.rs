//! Tracks a scope's untrusted files: those that were received, or written with network access or untrusted text in
//! view.
//!
//! Each such file has a mark in the scope's `state/untrusted/`, which sandboxed commands cannot reach, nodes share and
//! backups include. File tools ask [`Marks`] about the files they use. For shell commands, [`command`] finds that out.

mod command;
mod list;
mod run_record;
#[cfg(test)]
mod tests;
mod update;
#[cfg_attr(not(target_os = "linux"), path = "untrusted/no_watch.rs")]
mod watch;

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

pub(crate) use self::command::TrackedCommand;
use self::list::{List, Stamp};
use self::run_record::{RunRecord, Time};
use crate::Caller;
use crate::paths::real_path;

const FOLDER: &str = "untrusted";
/// Attachments are saved in this folder. Everything in it is untrusted, with or without a mark.
pub(super) const RECEIVED: &str = "received";
const OWN_FOLDERS: usize = 2;
/// A name this short cannot carry an instruction to the model, so listing it is harmless.
const SHORT_NAME_BYTES: usize = 16;
/// An example of the date and the number that we put before a received file's own name.
const RECEIVED_PREFIX: &str = "2031-03-04-0a1b2c-";
/// This many bytes are compared to tell whether a file is a copy of a received file of the same length.
const COMPARED_BYTES: u64 = 4096;

/// A scope's marks, which stay locked until this is dropped. All of its methods block.
pub(crate) struct Marks {
    folder: PathBuf,
    home: PathBuf,
    received: PathBuf,
    /// The real paths that the call can reach. Marks elsewhere, as in another agent's workspace, are left alone.
    roots: Vec<Root>,
    list: List,
    /// The start time of the oldest untrusted command still running. It may have written any file changed since then.
    running_since: Option<Time>,
    _lock: File,
}

struct Root {
    real: PathBuf,
    /// The same folder as it is written in the list.
    key: PathBuf,
}

impl Marks {
    /// `paths` are those that a command may reach beyond its scope.
    pub fn open(caller: &Caller, paths: &[PathBuf]) -> io::Result<Self> {
        Self::load(caller, paths).map_err(|error| {
            let folder = folder_of(caller);
            io::Error::other(format!("opening the list of untrusted files in {}: {error}", folder.display()))
        })
    }

    fn load(caller: &Caller, paths: &[PathBuf]) -> io::Result<Self> {
        let (folder, lock) = (folder_of(caller), lock(caller)?);
        let mut marks = Self {
            list: List::load(&folder)?,
            folder,
            home: caller.home.clone(),
            received: real_path(&caller.files).ok_or(io::ErrorKind::InvalidInput)?.join(RECEIVED),
            roots: Vec::new(),
            running_since: None,
            _lock: lock,
        };
        own_folders(caller).iter().chain(paths).for_each(|path| marks.add_root(path));
        // Files may have been received before there were marks.
        if marks.list.is_empty() {
            marks.mark_received()?;
        }
        marks.recover_abandoned_runs()?;
        Ok(marks)
    }

    fn add_root(&mut self, path: &Path) {
        let key = path.strip_prefix(&self.home).unwrap_or(path).to_owned();
        if self.roots.iter().all(|root| root.key != key) {
            self.roots.extend(real_path(path).map(|real| Root { real, key }));
        }
    }

    /// Marks the files written by commands that never finished, for example because the daemon was killed.
    fn recover_abandoned_runs(&mut self) -> io::Result<()> {
        for record in RunRecord::all(&self.folder)? {
            if record.is_abandoned {
                let written = Vec::from_iter(record.writable.iter().map(|key| self.home.join(key)));
                written.iter().for_each(|path| self.add_root(path));
                // We do not know what the command read, so we assume that it read any untrusted file there is.
                if record.is_untrusted || !self.list.is_empty() {
                    self.mark_changes(Some(record.began), &written)?;
                }
                record.remove()?;
            } else if record.is_untrusted {
                self.running_since = self.running_since.into_iter().chain([record.began]).min();
            }
        }
        Ok(())
    }

    /// Lists the marked files that the call can reach, by their real paths.
    fn reachable(&self) -> impl Iterator<Item = (PathBuf, Stamp)> {
        self.list.iter().filter_map(|(key, stamp)| Some((self.path_of(key)?, *stamp)))
    }

    /// Returns a real path's key in the list. The persona and the skills have none, because the owner approves their
    /// changes.
    fn key_of(&self, path: &Path) -> Option<PathBuf> {
        let below = |root: &Root| Some(root.key.iter().chain(path.strip_prefix(&root.real).ok()?).collect());
        self.roots.iter().find_map(below)
    }

    /// Returns the real path for a key, if the call can reach it.
    fn path_of(&self, key: &Path) -> Option<PathBuf> {
        let below = |root: &Root| Some(root.real.iter().chain(key.strip_prefix(&root.key).ok()?).collect());
        self.roots.iter().find_map(below)
    }

    /// Whether the file at this real path is untrusted.
    pub fn covers(&self, path: &Path) -> bool {
        let Some(key) = self.key_of(path) else { return false };
        if path.starts_with(&self.received) || self.list.covers(&key) {
            return true;
        }
        // A file that was deleted after it was read can no longer be checked.
        let Ok(metadata) = path.symlink_metadata() else { return true };
        self.running_since.is_some_and(|since| run_record::has_changed(&metadata, since))
            || self.is_moved_or_copied(path, &metadata)
    }

    /// Recognizes an untrusted file that a person has renamed or copied, which we do not see happen.
    fn is_moved_or_copied(&self, path: &Path, metadata: &Metadata) -> bool {
        let stamp = Stamp::of(metadata);
        let same_length = self.list.iter().filter(|(_, marked)| marked.bytes == stamp.bytes && stamp.bytes > 0);
        same_length.filter_map(|(key, marked)| Some((self.path_of(key)?, *marked))).any(|(original, marked)| {
            match Stamp::at(&original) == Some(marked) {
                true => original.starts_with(&self.received) && start_of(&original).ok() == start_of(path).ok(),
                false => marked == stamp,
            }
        })
    }

    /// Whether `text` contains the name of an untrusted file that is long enough to carry an instruction.
    pub fn are_named_in(&self, text: &str) -> bool {
        const LONG: usize = SHORT_NAME_BYTES + 1;
        let mut endings = HashSet::new();
        for (key, _) in self.list.iter() {
            let name = key.file_name().unwrap_or_default().as_bytes();
            let is_received = key.parent().is_some_and(|folder| folder.ends_with(RECEIVED));
            let is_ours = |(ours, byte): (u8, &u8)| if ours == b'-' { *byte == ours } else { byte.is_ascii_hexdigit() };
            let has_prefix = is_received && RECEIVED_PREFIX.bytes().zip(name).all(is_ours);
            let own_name = name.get(if has_prefix { RECEIVED_PREFIX.len() } else { 0 }..).unwrap_or_default();
            endings.extend(own_name.last_chunk::<LONG>().map(|ending| &ending[..]));
        }
        !endings.is_empty() && text.as_bytes().windows(LONG).any(|window| endings.contains(window))
    }

    /// Marks or unmarks the file at this real path, which need not exist yet.
    fn set(&mut self, path: &Path, is_untrusted: bool) -> io::Result<()> {
        match self.key_of(path) {
            Some(key) if is_untrusted => self.list.insert(key, Stamp::at(path).unwrap_or_default())?,
            Some(key) => self.list.remove(&key),
            None => {}
        }
        self.list.save(&self.folder)
    }
}

/// Whether a write changes part of a file or replaces all of it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WriteKind {
    Part,
    Whole,
}

/// Runs `write` on the file at this real path, and updates the file's mark. Returns whether the call's result is
/// untrusted because of the file, as [`read_is_untrusted`] does.
pub(crate) fn write_and_mark(
    caller: &Caller,
    path: &Path,
    kind: WriteKind,
    write: impl FnOnce() -> io::Result<()>,
) -> io::Result<bool> {
    let mut marks = match Marks::open(caller, &[]) {
        Err(error) if !caller.untrusted => return write().map(|()| assume_untrusted(error)),
        marks => marks?,
    };
    let before = Stamp::at(path);
    let was_untrusted = before.is_some() && marks.covers(path);
    let is_untrusted =
        caller.untrusted || (was_untrusted && (kind == WriteKind::Part || path.starts_with(&marks.received)));
    // The mark comes first, so that no crash leaves the text without it.
    if is_untrusted && !path.is_dir() {
        marks.set(path, true)?;
    }
    let written = write();
    if !path.is_dir() {
        let is_unchanged = written.is_err() && Stamp::at(path) == before;
        marks.set(path, if is_unchanged { was_untrusted } else { is_untrusted })?;
    }
    written.map(|()| is_untrusted && !caller.untrusted)
}

/// Asks `decide` whether the files that a call has just read are untrusted. If the marks are unreadable, they are.
///
/// The answer is always no when the context is already untrusted. Otherwise the model could write a URL into a file and
/// read it back, and a URL that appears in an untrusted result may be fetched without approval.
pub(crate) fn read_is_untrusted(caller: &Caller, decide: impl FnOnce(&Marks) -> bool) -> bool {
    !caller.untrusted && Marks::open(caller, &[]).map_or_else(assume_untrusted, |marks| decide(&marks))
}

/// Drops the mark of a file that is about to be deleted for good, since a name may tell as much as the content.
/// `state` is the scope's, as in [`Caller`], and `key` is the file's path from the home folder.
pub fn drop_untrusted_mark(state: &Path, key: &Path) -> io::Result<()> {
    let folder = state.join(FOLDER);
    let _lock = lock_folder(&folder)?;
    let mut list = List::load(&folder)?;
    list.remove(key);
    list.save(&folder)
}

fn folder_of(caller: &Caller) -> PathBuf {
    caller.state.join(FOLDER)
}

/// Returns the lasting folders that every command may write: the scope's files and its private `$HOME`.
fn own_folders(caller: &Caller) -> [PathBuf; OWN_FOLDERS] {
    [caller.files.clone(), caller.state.join("home")]
}

/// Waits for the scope's lock, which lasts as long as the file is open.
fn lock(caller: &Caller) -> io::Result<File> {
    lock_folder(&folder_of(caller))
}

fn lock_folder(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let file = File::options().append(true).create(true).open(folder.join("lock"))?;
    file.lock().map(|()| file)
}

fn assume_untrusted(error: io::Error) -> bool {
    tracing::warn!("a result counts as untrusted, because it is not known which files are: {error}");
    true
}

fn start_of(path: &Path) -> io::Result<Vec<u8>> {
    // A command may have replaced the file with a pipe or a link since it was checked.
    let flags = (OFlags::NONBLOCK | OFlags::NOFOLLOW).bits().cast_signed();
    let mut start = Vec::new();
    File::options().read(true).custom_flags(flags).open(path)?.take(COMPARED_BYTES).read_to_end(&mut start)?;
    Ok(start)
}
