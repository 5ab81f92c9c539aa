//! A run record is a file that says when a running command started and where it may write. It is created before the
//! command starts and locked while it runs, so an unlocked record belongs to a command that was interrupted.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Timespec, Timestamps, UTIME_NOW, futimens};

/// A record's extension says whether its command is still trusted and being watched, or is untrusted.
const WATCHED: &str = "watched";
const UNTRUSTED: &str = "untrusted";

/// Seconds and nanoseconds by the file system's clock, which is the same for every node.
pub type Time = (i64, i64);

/// Compares the file's ctime, which a command cannot set, unlike its mtime.
pub fn has_changed(metadata: &Metadata, since: Time) -> bool {
    match (metadata.ctime(), metadata.ctime_nsec()) {
        // Some file systems keep whole seconds only.
        (seconds, 0) => seconds >= since.0,
        changed => changed >= since,
    }
}

pub struct RunRecord {
    path: PathBuf,
    file: File,
    pub began: Time,
    /// These paths are absolute, or relative to the home folder.
    pub writable: Vec<PathBuf>,
    pub is_untrusted: bool,
    pub is_abandoned: bool,
}

impl RunRecord {
    pub fn create(folder: &Path, writable: Vec<PathBuf>, is_untrusted: bool) -> io::Result<Self> {
        let path = folder.join(format!("{:x}.{}", fastrand::u64(..), if is_untrusted { UNTRUSTED } else { WATCHED }));
        let mut file = File::create_new(&path)?;
        file.lock()?;
        file.write_all(&Vec::from_iter(writable.iter().map(|path| path.as_os_str().as_bytes())).join(&0))?;
        // Wait for the clock's next tick, so that a file written just before is not mistaken for the command's work.
        let (created, now) = (modified(&file)?, Timespec { tv_sec: 0, tv_nsec: UTIME_NOW });
        while modified(&file)? == created {
            std::thread::sleep(Duration::from_millis(1));
            futimens(&file, &Timestamps { last_access: now, last_modification: now })?;
        }
        if is_untrusted {
            file.sync_all()?;
            File::open(folder)?.sync_all()?;
        }
        Ok(Self { path, began: modified(&file)?, file, writable, is_untrusted, is_abandoned: false })
    }

    pub fn all(folder: &Path) -> io::Result<Vec<Self>> {
        let mut notes = Vec::new();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let Some(ending @ (WATCHED | UNTRUSTED)) = path.extension().and_then(OsStr::to_str) else { continue };
            let (is_untrusted, file) = (ending == UNTRUSTED, File::options().append(true).open(&path)?);
            let is_abandoned = match file.try_lock() {
                Ok(()) => true,
                Err(TryLockError::WouldBlock) => false,
                Err(TryLockError::Error(error)) => return Err(error),
            };
            let content = fs::read(&path)?;
            let writable = content.split(|byte| *byte == 0).filter(|path| !path.is_empty());
            let writable = writable.map(|path| OsStr::from_bytes(path).into()).collect();
            notes.push(Self { path, began: modified(&file)?, file, writable, is_untrusted, is_abandoned });
        }
        Ok(notes)
    }

    pub fn make_untrusted(&mut self) -> io::Result<()> {
        let path = self.path.with_extension(UNTRUSTED);
        fs::rename(&self.path, &path)?;
        (self.path, self.is_untrusted) = (path, true);
        self.file.sync_all()
    }

    pub fn remove(self) -> io::Result<()> {
        fs::remove_file(&self.path)
    }
}

fn modified(file: &File) -> io::Result<Time> {
    file.metadata().map(|metadata| (metadata.mtime(), metadata.mtime_nsec()))
}
