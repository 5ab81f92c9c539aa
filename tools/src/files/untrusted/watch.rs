//! Uses inotify to learn when certain files are opened, moved or deleted, even through a symbolic link. It watches
//! their folders, because there are far fewer of those.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{CreateFlags, ReadFlags, Reader, WatchFlags, add_watch, init};
use tokio::net::unix::pipe::Receiver;

/// The buffer fits one event with the longest name, or many ordinary ones.
const BUFFER_BYTES: usize = 16 << 10;

pub struct AccessWatcher {
    events: OwnedFd,
    folders: HashMap<i32, PathBuf>,
}

impl AccessWatcher {
    pub fn new<'a>(files: impl Iterator<Item = &'a PathBuf>) -> io::Result<Self> {
        let (events, mut folders) = (init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?, HashMap::new());
        let flags = WatchFlags::OPEN | WatchFlags::MOVED_FROM | WatchFlags::DELETE;
        for folder in HashSet::<&Path>::from_iter(files.filter_map(|file| file.parent())) {
            folders.insert(add_watch(&events, folder, flags)?, folder.to_owned());
        }
        Ok(Self { events, folders })
    }

    /// Reads all pending events, and returns whether any is about a watched file. This blocks.
    pub fn has_touched(&self, is_watched: impl Fn(&Path) -> bool) -> io::Result<bool> {
        loop {
            match self.read_events(&is_watched) {
                Ok(false) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
                touched => return touched,
            }
        }
    }

    pub async fn until_touched(&self, is_watched: impl Fn(&Path) -> bool) -> io::Result<()> {
        // An inotify descriptor is not a pipe, but tokio can wait for it in the same way.
        let waiting = Receiver::from_owned_fd_unchecked(self.events.try_clone()?)?;
        loop {
            waiting.readable().await?;
            match waiting.try_io(|| self.read_events(&is_watched)) {
                // A command that opens files without end must not hold up the daemon's one thread.
                Ok(false) => tokio::task::yield_now().await,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                touched => return touched.map(drop),
            }
        }
    }

    /// Reads one buffer of events. If the kernel dropped some, any file may have been touched.
    fn read_events(&self, is_watched: &impl Fn(&Path) -> bool) -> io::Result<bool> {
        let mut buffer = [MaybeUninit::uninit(); BUFFER_BYTES];
        let mut reader = Reader::new(&self.events, &mut buffer);
        loop {
            let event = reader.next()?;
            let target = self.folders.get(&event.wd()).zip(event.file_name());
            let file = target.map(|(folder, name)| folder.join(OsStr::from_bytes(name.to_bytes())));
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) || file.is_some_and(|file| is_watched(&file)) {
                return Ok(true);
            } else if reader.is_buffer_empty() {
                return Ok(false);
            }
        }
    }
}
