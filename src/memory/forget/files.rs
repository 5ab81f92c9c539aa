//! What is forgotten or deleted also leaves the files that steadyclaw itself has made in the home folder.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result};
use durable::{Session, Tx};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::wiping;
use crate::home::{MIGRATION_COPY, SQLITE_FILE};
use crate::memory::backend::MemoryBackend;
use crate::memory::catalogue::MemoryEntry;
use crate::memory::markdown::{Markdown, RETIRED};
use crate::memory::{Memories, Refusal, Scoped};

impl Memories {
    /// Has the store's file wiped of what is no longer in it, and deletes the copies that migrations took of it. Returns
    /// what the person should know of those, and of the copies that are theirs to delete.
    pub(super) fn drop_copies(&self, tx: &mut Tx) -> Result<Vec<String>> {
        tx.wipe_after_commit()?;
        let mut remarks = Vec::new();
        for name in self.names_in_home()? {
            let path = self.0.home.root().join(&name);
            let is_former_store = name.starts_with("before-restore-") || name.starts_with("before-repair-");
            if name.starts_with(MIGRATION_COPY) {
                let removed = if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
                removed.with_context(|| Refusal(format!("cannot delete {}, which has a copy", path.display())))?;
                remarks.push(format!("The copy of the store from before an upgrade, {name}, is deleted."));
            } else if is_former_store || (name == SQLITE_FILE && self.0.store.is_shared()) {
                remarks.push(format!("The backup {name} in the home folder may still have it."));
            }
        }
        Ok(remarks)
    }

    /// Returns once what has been forgotten is out of the backend, every index and the store's file.
    pub async fn finish_erasing(&self) -> Result<()> {
        let flushed = self.flush(None).await;
        self.purge_all().await?;
        wiping::finish_wiping(&self.0.store).await.and(flushed)
    }

    pub(super) fn remove_received(&self, session: &Session, names: &BTreeSet<String>) -> Result<()> {
        let path = self.0.agents.files(&self.0.home, session).join("received");
        let failure = || Refusal(format!("cannot delete the received files in {}", path.display()));
        // A command may have put a link in the folder's place, and nothing is deleted where that leads.
        let folder =
            match rustix::fs::open(&path, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()) {
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(()),
                folder => folder.with_context(failure)?,
            };
        for name in names {
            match rustix::fs::unlinkat(&folder, name, AtFlags::empty()) {
                // The person has moved it, or made something else of that name.
                Err(Errno::NOENT | Errno::ISDIR | Errno::NAMETOOLONG) => {}
                removed => removed.with_context(failure)?,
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

impl Scoped {
    /// Takes entries out of the Markdown files that a change of backend has moved aside.
    pub(super) fn strike_from_old_files(&self, is_gone: &dyn Fn(&MemoryEntry) -> bool) -> Result<()> {
        for name in self.memories.names_in_home()?.iter().filter(|name| name.starts_with(RETIRED)) {
            let files = Markdown { root: self.memories.0.home.root().join(name) }.files(self.agent(), self.scope());
            files.iter().try_for_each(|file| file.strike(is_gone))?;
        }
        Ok(())
    }
}
