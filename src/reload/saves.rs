//! Hears from the kernel when a file has been saved: in place, by a rename, or by a change to a link that leads to it.

use std::future::pending;
use std::path::{Path, PathBuf};

use self::kernel::Watcher;
use super::SETTLE;

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

pub struct Saves {
    file: PathBuf,
    /// The links on the way to the file, and then the file.
    way: Vec<PathBuf>,
    watcher: Option<Watcher>,
}

impl Saves {
    pub fn new(file: PathBuf) -> Self {
        Self { watcher: Watcher::new().inspect_err(complain).ok(), way: Vec::new(), file }
    }

    /// Watches wherever the path leads now.
    pub fn follow_links(&mut self) {
        self.way = way_to(&self.file);
        let Some(watcher) = &mut self.watcher else { return };
        // A file that is mounted into a container changes with no word to its folder.
        let places = self.way.iter().filter_map(|step| step.parent()).chain([self.file.as_path()]);
        for place in places.filter(|place| place.exists()) {
            watcher.watch(place).unwrap_or_else(|error| complain(&error));
        }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) {
        let Some(watcher) = &mut self.watcher else { return pending().await };
        if let Err(error) = watcher.saved(&self.way).await {
            complain(&error);
            self.watcher = None;
        }
    }

    /// Returns once the file has been left alone for a moment.
    pub async fn settle(&mut self) {
        let stamp = |file: &Path| file.metadata().and_then(|it| Ok((it.len(), it.modified()?))).ok();
        loop {
            let before = stamp(&self.file);
            if tokio::time::timeout(SETTLE, self.next()).await.is_err() && stamp(&self.file) == before {
                return;
            }
        }
    }
}

fn complain(error: &anyhow::Error) {
    tracing::warn!("cannot watch config.toml, so send SIGHUP after changing it: {error:#}");
}

fn way_to(file: &Path) -> Vec<PathBuf> {
    let (mut way, mut reached, mut ahead) = (Vec::new(), PathBuf::new(), Vec::new());
    ahead.extend(file.iter().rev().map(ToOwned::to_owned));
    while let Some(name) = ahead.pop() {
        reached.push(name);
        if let Some(target) = reached.read_link().ok().filter(|_| way.len() < MAX_LINKS) {
            way.push(reached.clone());
            reached.pop();
            ahead.extend(target.iter().rev().map(ToOwned::to_owned));
        }
    }
    way.push(reached);
    way
}

/// inotify needs no thread, and says when a writer has finished.
#[cfg(target_os = "linux")]
mod kernel {
    use std::io::ErrorKind;
    use std::mem::MaybeUninit;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};

    use anyhow::Result;
    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};
    use tokio::net::unix::pipe;

    /// It is read as a pipe is.
    pub struct Watcher(pipe::Receiver);

    impl Watcher {
        pub fn new() -> Result<Self> {
            let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            Ok(Self(pipe::Receiver::from_owned_fd_unchecked(events)?))
        }

        /// Single writes are not asked for, so the store's files, which stay open, wake nobody.
        pub fn watch(&mut self, place: &Path) -> Result<()> {
            inotify::add_watch(&self.0, place, WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO | WatchFlags::CREATE)?;
            Ok(())
        }

        pub async fn saved(&mut self, way: &[PathBuf]) -> Result<()> {
            let is_a_save = |event: &inotify::Event| match event.file_name() {
                None => event.events().intersects(ReadFlags::CLOSE_WRITE | ReadFlags::QUEUE_OVERFLOW),
                Some(name) => way.iter().any(|step| {
                    // A file that has just been created is still to be written.
                    step.file_name().is_some_and(|it| it.as_bytes() == name.to_bytes())
                        && (!event.events().contains(ReadFlags::CREATE) || step.is_symlink())
                }),
            };
            let read = || {
                let mut buffer = [MaybeUninit::uninit(); 1024];
                let mut events = Reader::new(&self.0, &mut buffer);
                while !is_a_save(&events.next()?) {}
                Ok(())
            };
            loop {
                self.0.readable().await?;
                match self.0.try_io(read) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    heard => return Ok(heard?),
                }
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod kernel {
    use std::path::{Path, PathBuf};

    use anyhow::{Context, Result};
    use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher as _};
    use tokio::sync::mpsc;

    pub struct Watcher(RecommendedWatcher, mpsc::Receiver<notify::Result<Event>>);

    impl Watcher {
        pub fn new() -> Result<Self> {
            let (sender, events) = mpsc::channel(256);
            let pass_on = move |event| {
                if sender.try_send(event).is_err() {
                    tracing::debug!("a change in the config's folder went unheard");
                }
            };
            Ok(Self(notify::recommended_watcher(pass_on)?, events))
        }

        pub fn watch(&mut self, place: &Path) -> Result<()> {
            Ok(self.0.watch(place, RecursiveMode::NonRecursive)?)
        }

        pub async fn saved(&mut self, way: &[PathBuf]) -> Result<()> {
            let is_ours = |path: &PathBuf| way.iter().any(|step| step.file_name() == path.file_name());
            loop {
                let event = self.1.recv().await.context("the watcher has ended")??;
                if event.need_rescan() || (!event.kind.is_access() && event.paths.iter().any(is_ours)) {
                    return Ok(());
                }
            }
        }
    }
}
