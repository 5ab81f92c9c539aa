//! Which files of a scope are untrusted: those that were received, or written with the network or under untrusted text.
//!
//! The marks lie in the scope's `state/untrusted/`, which no sandboxed command reaches, nodes share and backups hold.
//! A file tool knows what it reads and writes, and asks [`Marks`]. A command does not say, so [`command`] finds out.

mod command;
mod list;
mod note;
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

pub(crate) use self::command::Tracked;
use self::list::{List, Stamp};
use self::note::{Note, Time};
use crate::Caller;
use crate::paths::real_path;

/// The folder of a scope's files that holds what came with messages. All in it is untrusted, with or without a mark.
const RECEIVED: &str = "received";
const OWN_FOLDERS: usize = 2;
/// A name that is no longer than this is too short to give an order, so listing it does no harm.
const SHORT_NAME_BYTES: usize = 16;
/// The date and the number that we put before a received file's own name.
const RECEIVED_PREFIX: &str = "2031-03-04-0a1b2c-";
/// How much of a file is compared, to tell whether it is a copy of a received one of the same length.
const COMPARED_BYTES: u64 = 4096;

/// A scope's marks, which nobody else changes until this is dropped. All of its methods block.
pub(crate) struct Marks {
    folder: PathBuf,
    home: PathBuf,
    received: PathBuf,
    /// The real paths that the call can reach. Marks elsewhere, as in another agent's workspace, are left alone.
    roots: Vec<Root>,
    list: List,
    /// When the oldest untrusted command that is still running began. It may have written whatever has changed since.
    running_since: Option<Time>,
    _lock: File,
}

struct Root {
    real: PathBuf,
    /// How the list spells it.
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
        marks.settle_notes()?;
        Ok(marks)
    }

    fn add_root(&mut self, path: &Path) {
        let key = path.strip_prefix(&self.home).unwrap_or(path).to_owned();
        if self.roots.iter().all(|root| root.key != key) {
            self.roots.extend(real_path(path).map(|real| Root { real, key }));
        }
    }

    /// Marks what was written by commands that never got to their end, as when the daemon was killed.
    fn settle_notes(&mut self) -> io::Result<()> {
        for note in Note::all(&self.folder)? {
            if note.is_abandoned {
                let written = Vec::from_iter(note.writable.iter().map(|key| self.home.join(key)));
                written.iter().for_each(|path| self.add_root(path));
                // Nobody saw what it read, so it has read an untrusted file if there is one.
                if note.is_untrusted || !self.list.is_empty() {
                    self.mark_changes(Some(note.began), &written)?;
                }
                note.remove()?;
            } else if note.is_untrusted {
                self.running_since = self.running_since.into_iter().chain([note.began]).min();
            }
        }
        Ok(())
    }

    /// The marks that the call can reach, by their real paths.
    fn reachable(&self) -> impl Iterator<Item = (PathBuf, Stamp)> {
        self.list.iter().filter_map(|(key, stamp)| Some((self.path_of(key)?, *stamp)))
    }

    /// How the list spells a real path. `None` for the persona and the skills, whose changes the owner approves.
    fn key_of(&self, path: &Path) -> Option<PathBuf> {
        let below = |root: &Root| Some(root.key.iter().chain(path.strip_prefix(&root.real).ok()?).collect());
        self.roots.iter().find_map(below)
    }

    /// The real path of a mark, if the call can reach it.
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
        // A file that has gone since it was read may have been anything.
        let Ok(metadata) = path.symlink_metadata() else { return true };
        self.running_since.is_some_and(|since| note::has_changed(&metadata, since))
            || self.is_moved_or_copied(path, &metadata)
    }

    /// A person renames and copies files too, and we do not see that happen.
    fn is_moved_or_copied(&self, path: &Path, metadata: &Metadata) -> bool {
        let stamp = Stamp::of(metadata);
        let as_long = self.list.iter().filter(|(_, marked)| marked.bytes == stamp.bytes && stamp.bytes > 0);
        as_long.filter_map(|(key, marked)| Some((self.path_of(key)?, *marked))).any(
            |(original, marked)| match Stamp::at(&original) == Some(marked) {
                true => original.starts_with(&self.received) && start_of(&original).ok() == start_of(path).ok(),
                false => marked == stamp,
            },
        )
    }

    /// Whether `text` shows a long name of an untrusted file, which its author may have used to say something.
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

    /// Gives the file at this real path a mark, though it may not exist yet, or takes its mark away.
    fn set(&mut self, path: &Path, is_untrusted: bool) -> io::Result<()> {
        match self.key_of(path) {
            Some(key) if is_untrusted => self.list.insert(key, Stamp::at(path).unwrap_or_default())?,
            Some(key) => self.list.remove(&key),
            None => {}
        }
        self.list.save(&self.folder)
    }
}

/// How much of a file a change leaves.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    Part,
    Whole,
}

/// Has `write` change the file at this real path, and sees to its mark. Says whether an untrusted file has made the
/// result untrusted, as [`has_read`] does.
pub(crate) fn change(
    caller: &Caller,
    path: &Path,
    change: Change,
    write: impl FnOnce() -> io::Result<()>,
) -> io::Result<bool> {
    let mut marks = match Marks::open(caller, &[]) {
        Err(error) if !caller.untrusted => return write().map(|()| assume_untrusted(error)),
        marks => marks?,
    };
    let before = Stamp::at(path);
    let was_untrusted = before.is_some() && marks.covers(path);
    let is_untrusted =
        caller.untrusted || (was_untrusted && (change == Change::Part || path.starts_with(&marks.received)));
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

/// Whether what a call has just read is untrusted, as `decide` tells from the marks. It is if they cannot be read.
///
/// A context that is untrusted already stays so, and needs no answer. It must not get a yes either: the model could
/// write an address into a file and read it back, and an address in untrusted text may be fetched without asking.
pub(crate) fn has_read(caller: &Caller, decide: impl FnOnce(&Marks) -> bool) -> bool {
    !caller.untrusted && Marks::open(caller, &[]).map_or_else(assume_untrusted, |marks| decide(&marks))
}

fn folder_of(caller: &Caller) -> PathBuf {
    caller.state.join("untrusted")
}

/// What every command may write, and what lasts: the scope's files and its private `$HOME`.
fn own_folders(caller: &Caller) -> [PathBuf; OWN_FOLDERS] {
    [caller.files.clone(), caller.state.join("home")]
}

/// Waits for the scope's lock, which lasts as long as the file is open.
fn lock(caller: &Caller) -> io::Result<File> {
    fs::create_dir_all(folder_of(caller))?;
    let file = File::options().append(true).create(true).open(folder_of(caller).join("lock"))?;
    file.lock().map(|()| file)
}

fn assume_untrusted(error: io::Error) -> bool {
    tracing::warn!("a result counts as untrusted, because it is not known which files are: {error}");
    true
}

fn start_of(path: &Path) -> io::Result<Vec<u8>> {
    // A command may have put a pipe or a link there since it was looked at.
    let flags = (OFlags::NONBLOCK | OFlags::NOFOLLOW).bits().cast_signed();
    let mut start = Vec::new();
    File::options().read(true).custom_flags(flags).open(path)?.take(COMPARED_BYTES).read_to_end(&mut start)?;
    Ok(start)
}
