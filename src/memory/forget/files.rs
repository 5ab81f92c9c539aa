//! What is forgotten or deleted also leaves the files that steadyclaw itself has made in the home folder. The
//! transaction only notes which, and a note is deleted once its file is dealt with, so a crash loses none.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use durable::crash_points::crash_point;
use durable::{Session, Tx};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use tokio::task::spawn_blocking;

use super::wiping;
use crate::agents::scope_folder;
use crate::home::{MIGRATION_COPY, SQLITE_FILE};
use crate::memory::backend::MemoryBackend;
use crate::memory::files::{self, Mirror};
use crate::memory::markdown::{Markdown, RETIRED};
use crate::memory::writes::WRITES_DUE;
use crate::memory::{Memories, Refusal, catalogue, items};

/// Has the store's file wiped of what is no longer in it, and the copies of this scope's data brought in line.
pub fn erase_copies_later(tx: &mut Tx, scope: &str) -> Result<()> {
    note(tx, scope, None)?;
    wiping::wipe_after_commit(tx)
}

fn note(tx: &mut Tx, scope: &str, received: Option<&str>) -> Result<()> {
    tx.signal(WRITES_DUE);
    tx.execute("INSERT INTO file_erasures (scope, received) VALUES (?1, ?2)", &[&scope, &received]).map(drop)
}

impl Memories {
    pub(super) fn erase_received_later(&self, tx: &mut Tx, session: &Session, names: &BTreeSet<String>) -> Result<()> {
        let folder = self.0.agents.files(&self.0.home, session).join("received");
        let folder = folder.strip_prefix(self.0.home.root()).unwrap_or(&folder);
        names.iter().try_for_each(|name| note(tx, &session.scope, Some(&folder.join(name).to_string_lossy())))
    }

    /// What the person should know of the store's copies in the home folder. Ask before erasing, which deletes some.
    pub fn remarks_on_copies(&self) -> Result<Vec<String>> {
        let remark = |name: String| {
            let is_former_store = name.starts_with("before-restore-") || name.starts_with("before-repair-");
            if name.starts_with(MIGRATION_COPY) {
                return Some(format!("The copy of the store from before an upgrade, {name}, is deleted."));
            }
            let is_kept = is_former_store || (name == SQLITE_FILE && self.0.store.is_shared());
            is_kept.then(|| format!("The backup {name} in the home folder may still have it."))
        };
        Ok(self.names_in_home()?.into_iter().filter_map(remark).collect())
    }

    /// Returns once what has been forgotten is out of the backend, the home folder, every index and the store's file.
    pub async fn finish_erasing(&self) -> Result<()> {
        let flushed = self.flush(None).await;
        self.purge_all().await?;
        wiping::finish_wiping(&self.0.store).await.and(flushed)
    }

    /// Deals with the noted files of this scope, or else of all. One that fails does not hold up the others.
    pub(in crate::memory) async fn erase_files(&self, only: Option<&str>) -> Result<()> {
        let noted = "SELECT id, scope, received FROM file_erasures ORDER BY id";
        let noted: Vec<(i64, String, Option<String>)> = self.0.store.transact(|tx| tx.all(noted, &[])).await?;
        let (mut done, mut has_names, mut outcome) = (Vec::new(), false, Ok(()));
        for (id, scope, received) in noted.into_iter().filter(|(_, scope, _)| only.is_none_or(|only| only == scope)) {
            crash_point("erase.before_files");
            let erased = match received.clone().map(PathBuf::from) {
                Some(key) => {
                    let (path, state) =
                        (self.0.home.root().join(&key), scope_folder(&self.0.home, &scope).join("state"));
                    spawn_blocking(move || unmark(&state, &key, &path).and(remove_received(&path))).await?
                }
                None => self.erase_copies(&scope).await,
            };
            has_names |= erased.is_ok() && received.is_some();
            outcome = outcome.and(erased.map(|()| done.push(id)));
        }
        if !done.is_empty() {
            let end = move |tx: &mut Tx| {
                done.iter()
                    .try_for_each(|id| tx.execute("DELETE FROM file_erasures WHERE id = ?1", &[id]).map(drop))?;
                // A file's name may tell as much as its content.
                if has_names { wiping::wipe_after_commit(tx) } else { Ok(()) }
            };
            self.0.store.transact(end).await?;
        }
        outcome.context("it is erased from the store, but not yet from the home folder; the daemon tries again")
    }

    async fn erase_copies(&self, scope: &str) -> Result<()> {
        for name in self.names_in_home()? {
            let path = self.0.home.root().join(&name);
            if name.starts_with(RETIRED) {
                self.prune_retired(&Markdown { root: path }, scope).await?;
            } else if name.starts_with(MIGRATION_COPY) {
                spawn_blocking(move || remove_copy(&path)).await??;
            }
        }
        Ok(())
    }

    /// Leaves in the Markdown files that a change of backend has moved aside only what the store still has, word for word.
    async fn prune_retired(&self, retired: &Markdown, scope: &str) -> Result<()> {
        let spaces = self.0.store.transact(catalogue::list_spaces).await?;
        for space in spaces.iter().filter(|space| space.scope == scope) {
            let copies = Vec::from_iter(retired.files(&space.agent, scope).into_iter().filter(Mirror::exists));
            let _lock = files::lock(&copies).await?;
            for file in copies {
                let (id, read) = (space.id, file.clone());
                let parse = move || read.read().map(|text| items::parse(&text, read.kind, ""));
                // One that cannot be read is none of our making.
                let Ok(items) = spawn_blocking(parse).await? else { continue };
                let find_gone = move |tx: &mut Tx| {
                    let mut gone = HashSet::new();
                    for items::Item { entry, .. } in &items {
                        if catalogue::find_entry(tx, id, &entry.key)?.is_none_or(|kept| kept.entry.text != entry.text) {
                            gone.insert(entry.key.clone());
                        }
                    }
                    Ok(gone)
                };
                let gone = self.0.store.transact(find_gone).await?;
                spawn_blocking(move || file.strike(&|entry| gone.contains(&entry.key))).await??;
            }
        }
        Ok(())
    }

    fn names_in_home(&self) -> Result<Vec<String>> {
        let root = self.0.home.root();
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        let names = fs::read_dir(root).and_then(|entries| entries.map(|entry| entry.map(name)).collect());
        names.with_context(|| Refusal(format!("cannot list {}", root.display())))
    }
}

fn remove_copy(path: &Path) -> Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        // The daemon and a command may both be at it.
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| Refusal(format!("cannot delete {}, which has a copy", path.display()))),
    }
}

/// A file that the person has moved keeps its mark, by which it is still known as untrusted.
fn unmark(state: &Path, key: &Path, path: &Path) -> Result<()> {
    let dropped = if path.is_file() { tools::drop_untrusted_mark(state, key) } else { Ok(()) };
    dropped.with_context(|| Refusal(format!("cannot take a file's name off the list in {}", state.display())))
}

fn remove_received(path: &Path) -> Result<()> {
    let Some((folder, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
    // A command may have put a link in the folder's place, and nothing is deleted where that leads.
    let opened = rustix::fs::open(folder, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
    match opened.and_then(|folder| rustix::fs::unlinkat(&folder, name, AtFlags::empty())) {
        // The person has moved it, or made something else of that name.
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ISDIR | Errno::NAMETOOLONG) => Ok(()),
        removed => removed.with_context(|| Refusal(format!("cannot delete a received file in {}", folder.display()))),
    }
}
