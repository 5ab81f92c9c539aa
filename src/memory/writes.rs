//! Carries the catalogue's changes to the backend. Each is noted in the transaction that makes it, and the note is
//! deleted only once the backend has it, so a crash loses none.

use std::collections::HashSet;
use std::convert::Infallible;

use anyhow::{Context, Result};
use channels::Purpose;
use durable::{Delivery, Signal, Tx};

use super::catalogue::{Space, SpaceId};
use super::{KEPT, Memories, Scoped, catalogue, files};
use crate::clock::{DAY, MINUTE};
use crate::{clock, conversations};

pub const WRITES_DUE: Signal = Signal::topic("memory writes", 0);

/// Notes that an entry has changed or gone. The space must be locked.
pub fn note(tx: &mut Tx, space: SpaceId, key: &str) -> Result<()> {
    tx.signal(WRITES_DUE);
    let note =
        "INSERT INTO memory_writes (space, key, revision) VALUES (?1, ?2, (SELECT revision FROM spaces WHERE id = ?1))
                ON CONFLICT (space, key) DO UPDATE SET revision = excluded.revision";
    tx.execute(note, &[&space, &key]).map(drop)
}

/// Notes every entry that a backend holds, for a backend that has none of them yet.
pub fn note_all(tx: &mut Tx, space: SpaceId) -> Result<()> {
    catalogue::kept_keys(tx, space)?.iter().try_for_each(|key| note(tx, space, key))
}

/// The keys that the backend has yet to hear of, each with the revision of its latest change.
pub fn pending(tx: &mut Tx, space: SpaceId) -> Result<Vec<(String, i64)>> {
    tx.all("SELECT key, revision FROM memory_writes WHERE space = ?1", &[&space])
}

/// The note of an entry that has changed again meanwhile stays.
fn mark_written(tx: &mut Tx, space: SpaceId, written: &[(String, i64)]) -> Result<()> {
    for (key, revision) in written {
        let delete = "DELETE FROM memory_writes WHERE space = ?1 AND key = ?2 AND revision = ?3";
        if tx.execute(delete, &[&space, key, revision])? == 0 {
            // Another node may have written a newer version, and ours may have arrived after it.
            let again = "INSERT INTO memory_writes (space, key, revision) VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
            tx.execute(again, &[&space, key, revision])?;
            tx.signal(WRITES_DUE);
        }
    }
    Ok(())
}

impl Memories {
    /// Returns once the backend and the home folder have every change that has committed, in this scope or else in all.
    pub async fn flush(&self, scope: Option<&str>) -> Result<()> {
        let erased = self.erase_files(scope).await;
        self.flush_to_backend(scope).await.and(erased)
    }

    async fn flush_to_backend(&self, scope: Option<&str>) -> Result<()> {
        if self.0.backend.is_none() {
            return Ok(());
        }
        let behind = "SELECT id, agent, scope, created_at, revision FROM spaces
                      WHERE id IN (SELECT space FROM memory_writes) ORDER BY id";
        let spaces: Vec<Space> = self.0.store.transact(|tx| tx.all(behind, &[])).await?;
        let mut outcome = Ok(());
        for space in spaces.iter().filter(|space| scope.is_none_or(|scope| space.scope == scope)) {
            outcome = outcome.and(self.flush_space(space).await);
        }
        outcome.context("the change is stored, but it has not reached the memory's backend; the daemon tries again")
    }

    async fn flush_space(&self, space: &Space) -> Result<()> {
        let (Some(backend), store, id) = (&self.0.backend, &self.0.store, space.id) else { return Ok(()) };
        let lock = files::lock(&backend.files(&space.agent, &space.scope)).await?;
        let read = move |tx: &mut Tx| {
            let (notes, mut entries) = (pending(tx, id)?, Vec::new());
            for (key, _) in &notes {
                entries.extend(catalogue::find_entry(tx, id, key)?.filter(|it| KEPT.contains(&it.entry.kind)));
            }
            entries.sort_by_key(|it| it.seq);
            Ok((notes, Vec::from_iter(entries.into_iter().map(|it| it.entry))))
        };
        let (notes, entries) = store.transact(read).await?;
        if notes.is_empty() {
            return Ok(());
        }
        backend.write(space, HashSet::from_iter(notes.iter().map(|(key, _)| key.clone())), entries).await?;
        store.transact(move |tx| mark_written(tx, id, &notes)).await?;
        drop(lock);
        // The catalogue must know of a new file, or it would not notice that someone deletes it.
        Scoped::new(self.clone(), &space.agent, &space.scope).read_all_files().await
    }

    /// Flushes whenever something has changed, for as long as it is awaited.
    pub async fn flush_when_told(&self) -> Infallible {
        let mut signals = self.0.store.signals();
        loop {
            let failure = self.flush(None).await.err();
            if let Some(error) = &failure {
                tracing::error!("{error:#}");
                let notice = Delivery::new(Purpose::Notice, format!("My memory has a problem: {error:#}"));
                let notice = notice.once(format!("memory-backend:{}", clock::now() / DAY));
                let told = self.0.store.transact(move |tx| conversations::tell_owner(tx, notice.clone())).await;
                told.unwrap_or_else(|error| tracing::warn!("could not tell the owner of it: {error:#}"));
            }
            tokio::select! {
                () = async { while signals.recv().await.is_ok_and(|it| it != WRITES_DUE && it != Signal::Rescan) {} } => {}
                () = clock::sleep_until(failure.is_some().then(|| clock::now() + MINUTE)) => {}
            }
        }
    }
}
