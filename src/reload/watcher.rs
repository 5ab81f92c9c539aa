//! Notices when the config or the secrets are saved: in place, by a rename, or by a change to a link that leads to it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use notify::event::{ModifyKind, RenameMode};
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use super::SETTLE;

/// Linux follows no more links than this in one path.
const MAX_LINKS: usize = 40;

/// Linux reports when a writer closes a file. Asking it for every write would wake the watcher whenever the store,
/// which is in the same folder, commits.
const WRITES: EventKindMask =
    if cfg!(target_os = "linux") { EventKindMask::ACCESS_CLOSE } else { EventKindMask::MODIFY_DATA };

pub struct ConfigWatcher {
    files: [PathBuf; 2],
    saved: Arc<Notify>,
    watcher: Option<RecommendedWatcher>,
}

impl ConfigWatcher {
    pub fn new(files: [PathBuf; 2]) -> Self {
        Self { files, saved: Arc::default(), watcher: None }
    }

    /// Watches wherever the path leads now. A save may have replaced the file or a link, so call this after each one.
    pub fn rewatch(&mut self) {
        let paths = Vec::from_iter(self.files.iter().flat_map(|file| links_and_target(file)));
        let (names, saved) = (paths.clone(), self.saved.clone());
        let on_event = move |event: notify::Result<Event>| match event {
            Ok(event) if event.need_rescan() || is_save(&event, &names) => saved.notify_one(),
            Ok(_) => {}
            Err(error) => warn(&error),
        };
        let kinds = EventKindMask::CREATE | EventKindMask::MODIFY_NAME | WRITES;
        let mut watcher = match RecommendedWatcher::new(on_event, Config::default().with_event_kinds(kinds)) {
            Ok(watcher) => watcher,
            Err(error) => return warn(&error),
        };
        // The file is watched as well as its folder, which sees no event if the file is mounted into a container.
        let watched = paths.iter().filter_map(|path| path.parent()).chain(self.files.iter().map(PathBuf::as_path));
        for path in watched.filter(|path| path.exists()) {
            watcher.watch(path, RecursiveMode::NonRecursive).unwrap_or_else(|error| warn(&error));
        }
        self.watcher = Some(watcher);
    }

    /// Waits for the next save. Cancelling the wait loses none.
    pub async fn saved(&self) {
        self.saved.notified().await;
    }

    /// Returns once the file has been left alone for a moment.
    pub async fn settle(&self) {
        let size_and_time =
            || self.files.each_ref().map(|file| file.metadata().and_then(|it| Ok((it.len(), it.modified()?))).ok());
        loop {
            let before = size_and_time();
            if tokio::time::timeout(SETTLE, self.saved()).await.is_err() && size_and_time() == before {
                return;
            }
        }
    }
}

fn warn(error: &notify::Error) {
    tracing::warn!("cannot watch config.toml, so send SIGHUP after changing it: {error}");
}

fn is_save(event: &Event, watched: &[PathBuf]) -> bool {
    let is_named = |path: &&PathBuf| event.paths.iter().any(|changed| changed.file_name() == path.file_name());
    watched.iter().filter(is_named).any(|path| match event.kind {
        // A new link is complete at once, but a new file has yet to be written.
        EventKind::Create(_) => path.is_symlink(),
        // Some editors move the old file away before they write the new one.
        EventKind::Modify(ModifyKind::Name(RenameMode::From | RenameMode::Both)) | EventKind::Remove(_) => false,
        _ => true,
    })
}

/// Lists each symbolic link that opening `file` passes through, and then the real file.
fn links_and_target(file: &Path) -> Vec<PathBuf> {
    let (mut paths, mut resolved) = (Vec::new(), PathBuf::new());
    let mut remaining: Vec<_> = file.iter().rev().map(ToOwned::to_owned).collect();
    while let Some(name) = remaining.pop() {
        resolved.push(name);
        if let Some(target) = resolved.read_link().ok().filter(|_| paths.len() < MAX_LINKS) {
            paths.push(resolved.clone());
            resolved.pop();
            remaining.extend(target.iter().rev().map(ToOwned::to_owned));
        }
    }
    paths.push(resolved);
    paths
}
