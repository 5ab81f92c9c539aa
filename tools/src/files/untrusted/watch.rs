//! Hears from the kernel when one of some files is opened, moved or deleted. It watches their folders, which are far
//! fewer, and also sees an opening through a symbolic link.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{CreateFlags, ReadFlags, Reader, WatchFlags, add_watch, init};
use tokio::net::unix::pipe::Receiver;

/// Room for an event with the longest name, and for many usual ones.
const BUFFER_BYTES: usize = 16 << 10;

pub struct Watch {
    events: OwnedFd,
    folders: HashMap<i32, PathBuf>,
}

impl Watch {
    pub fn new<'a>(files: impl Iterator<Item = &'a PathBuf>) -> io::Result<Self> {
        let (events, mut folders) = (init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?, HashMap::new());
        let flags = WatchFlags::OPEN | WatchFlags::MOVED_FROM | WatchFlags::DELETE;
        for folder in HashSet::<&Path>::from_iter(files.filter_map(|file| file.parent())) {
            folders.insert(add_watch(&events, folder, flags)?, folder.to_owned());
        }
        Ok(Self { events, folders })
    }

    /// Goes through all that has happened since the last look. This blocks.
    pub fn has_touched(&self, is_watched: impl Fn(&Path) -> bool) -> io::Result<bool> {
        loop {
            match self.look(&is_watched) {
                Ok(false) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
                touched => return touched,
            }
        }
    }

    pub async fn until_touched(&self, is_watched: impl Fn(&Path) -> bool) -> io::Result<()> {
        // It is no pipe, but it is waited for in the same way.
        let waiting = Receiver::from_owned_fd_unchecked(self.events.try_clone()?)?;
        loop {
            waiting.readable().await?;
            match waiting.try_io(|| self.look(&is_watched)) {
                // A command that opens files without end must not hold up the daemon's one thread.
                Ok(false) => tokio::task::yield_now().await,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                touched => return touched.map(drop),
            }
        }
    }

    /// Goes through one buffer of events. If some were lost, any file may have been touched.
    fn look(&self, is_watched: &impl Fn(&Path) -> bool) -> io::Result<bool> {
        let mut buffer = [MaybeUninit::uninit(); BUFFER_BYTES];
        let mut reader = Reader::new(&self.events, &mut buffer);
        loop {
            let event = reader.next()?;
            let place = self.folders.get(&event.wd()).zip(event.file_name());
            let file = place.map(|(folder, name)| folder.join(OsStr::from_bytes(name.to_bytes())));
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) || file.is_some_and(|file| is_watched(&file)) {
                return Ok(true);
            } else if reader.is_buffer_empty() {
                return Ok(false);
            }
        }
    }
}
