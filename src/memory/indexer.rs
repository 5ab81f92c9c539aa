//! Keeps the indexes up with the catalogue, and the last few of them open.
//!
//! The daemon writes none itself: it starts `steadyclaw memory reindex --space ID`. What a writer needs in threads and
//! heap is then given back when that ends.

use std::collections::{HashSet, VecDeque};
use std::convert::Infallible;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use durable::sync::locked;
use durable::{Signal, Store, Tx};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::sync::broadcast::error::RecvError;
use tokio::task::spawn_blocking;

use super::catalogue::{Space, SpaceId};
use super::forget::wiping;
use super::index::{Snapshot, Writer};
use super::{Memories, Scoped, catalogue, index};
use crate::clock;
use crate::clock::{MINUTE, Millis};
use crate::home::Home;

const MAX_OPEN: usize = 8;
const MAX_WRITERS: usize = 2;
/// Revisions that one transaction reads, and that one commit of the index covers.
const BATCH: i64 = 500;
const COMMIT_EVERY: i64 = 250_000;
const REST_AFTER_FAILURE: Duration = Duration::from_secs(30);
/// Each try holds up the store's writer.
const WIPE_AGAIN_AFTER: Millis = 15 * MINUTE;
/// A transcript is filed when it is searched, or when this much of it has piled up.
const FILE_FROM: usize = 2000;

/// Where indexes are written.
#[derive(Clone, Copy, PartialEq)]
pub enum Indexing {
    /// In a process of their own, and in the background too.
    Apart,
    /// In this process, and only while someone waits, for it will soon end.
    Here,
}

pub struct Indexes {
    indexing: Indexing,
    runtime: Handle,
    /// The most recently used first, each with its space and its stamp.
    open: Mutex<VecDeque<(SpaceId, SystemTime, Arc<Snapshot>)>>,
    /// The spaces that wait for the one background writer.
    queued: Mutex<HashSet<SpaceId>>,
    background: Semaphore,
    writers: Semaphore,
}

impl Indexes {
    pub fn new(indexing: Indexing) -> Self {
        let (background, writers) = (Semaphore::new(1), Semaphore::new(MAX_WRITERS));
        Self {
            indexing,
            runtime: Handle::current(),
            open: Mutex::default(),
            queued: Mutex::default(),
            background,
            writers,
        }
    }
}

pub fn folder(home: &Home, space: &Space) -> PathBuf {
    home.root().join("index").join(format!("{}-{}", space.id, space.created_at))
}

/// Waits for any other process that is writing the file or folder of this name.
pub async fn lock(path: &Path) -> Result<File> {
    let path = path.with_extension("lock");
    let failure = format!("could not lock {}", path.display());
    let lock = move || {
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        let file = File::options().append(true).create(true).open(&path)?;
        file.lock().map(|()| file)
    };
    spawn_blocking(lock).await?.with_context(|| failure)
}

/// Brings a space's keyword index up to date, in this process. `progress` hears (revisions done, revisions in all).
pub async fn index_keywords(home: &Home, store: &Store, space: SpaceId, progress: impl Fn(u64, u64)) -> Result<()> {
    let read = || store.transact(move |tx| catalogue::space_by_id(tx, space));
    let keywords = folder(home, &read().await?).join("keywords");
    let _lock = lock(&keywords).await?;
    let revision = read().await?.revision;
    let write = async || {
        loop {
            let mut writer = Writer::open(&keywords, revision)?;
            let end = revision.min(writer.cursor + COMMIT_EVERY);
            while writer.cursor < end {
                let (after, until) = (writer.cursor, end.min(writer.cursor + BATCH));
                store
                    .transact(move |tx| catalogue::list_changes(tx, space, after, until))
                    .await?
                    .iter()
                    .try_for_each(|it| writer.apply(it))?;
                writer.cursor = until;
                progress(until as u64, revision as u64);
            }
            writer.commit()?;
            if end == revision {
                return anyhow::Ok(());
            }
        }
    };
    match write().await {
        Err(_) if !index::is_sound(&keywords) => {
            index::discard(&keywords)?;
            write().await
        }
        written => written,
    }
    .with_context(|| format!("could not write the search index in {}", keywords.display()))
}

impl Memories {
    /// `None` if there is no index that can be used.
    pub(super) fn snapshot(&self, space: &Space) -> Option<Arc<Snapshot>> {
        let (keywords, mut open) = (self.folder(space).join("keywords"), locked(&self.0.indexes.open));
        let known = open.iter().position(|(id, ..)| *id == space.id).and_then(|at| open.remove(at));
        let opened = Snapshot::stamp(&keywords).transpose()?.and_then(|stamp| match known {
            Some((_, then, snapshot)) if then == stamp => Ok((stamp, snapshot)),
            _ => Ok((stamp, Arc::new(Snapshot::open(&keywords)?))),
        });
        let (stamp, snapshot) =
            opened.inspect_err(|error| tracing::warn!("a search index is unusable: {error:#}")).ok()?;
        open.push_front((space.id, stamp, snapshot.clone()));
        open.truncate(MAX_OPEN);
        Some(snapshot).filter(|snapshot| snapshot.cursor <= space.revision)
    }

    /// Reads every keyword index through. Returns how many there are, and how many of them are damaged.
    pub async fn verify_indexes(&self) -> Result<(usize, usize)> {
        let (mut all, mut damaged) = (0, 0);
        for space in self.0.store.transact(catalogue::list_spaces).await? {
            let keywords = self.folder(&space).join("keywords");
            if Snapshot::stamp(&keywords)?.is_some() {
                // A writer removes files as it merges them.
                let _lock = lock(&keywords).await?;
                all += 1;
                damaged += usize::from(!spawn_blocking(move || index::is_sound(&keywords)).await?);
            }
        }
        Ok((all, damaged))
    }

    /// Makes a damaged index a missing one.
    pub(super) fn set_aside(&self, space: &Space, error: &anyhow::Error) {
        tracing::warn!("a search index is damaged, and will be made anew: {error:#}");
        if let Err(error) = fs::remove_file(self.folder(space).join("keywords/meta.json")) {
            tracing::warn!("could not set it aside: {error}");
        }
    }

    /// Brings the keyword index up to date. In the daemon that goes on if the caller stops waiting.
    pub(super) async fn index(&self, space: Space) -> Result<()> {
        if self.0.indexes.indexing == Indexing::Here {
            return index_keywords(&self.0.home, &self.0.store, space.id, |_, _| {}).await;
        }
        let memories = self.clone();
        let apart = async move {
            let _seat = memories.0.indexes.writers.acquire().await?;
            let mut indexer = tokio::process::Command::new(tools::own_program()?);
            indexer.args(["memory", "reindex", "--space", &space.id.to_string()]);
            indexer.env("STEADYCLAW_HOME", memories.0.home.root()).stdin(Stdio::null()).kill_on_drop(true);
            let ended = indexer.output().await.context("could not start the indexer")?;
            // Its files are unmapped, so that those which the indexer deleted are really gone.
            locked(&memories.0.indexes.open).retain(|(id, ..)| *id != space.id);
            ensure!(ended.status.success(), "{} ({})", String::from_utf8_lossy(&ended.stderr).trim(), ended.status);
            Ok(())
        };
        tokio::spawn(apart).await?
    }

    pub(super) fn index_soon(&self, space: &Space) {
        let (indexes, memories, space) = (&self.0.indexes, self.clone(), space.clone());
        if indexes.indexing == Indexing::Here || !locked(&indexes.queued).insert(space.id) {
            return;
        }
        indexes.runtime.spawn(async move {
            let _turn = memories.0.indexes.background.acquire().await;
            locked(&memories.0.indexes.queued).remove(&space.id);
            if let Err(error) = memories.index(space).await {
                tracing::warn!("could not update a search index: {error:#}");
                tokio::time::sleep(REST_AFTER_FAILURE).await;
            }
        });
    }

    /// Takes what is forgotten, here or on another node, out of this node's files, for as long as it is awaited.
    pub async fn purge_when_told(&self) -> Infallible {
        let mut signals = self.0.store.signals();
        // A process may have died between erasing something and wiping its bytes.
        let mut wipe_at = Some(clock::now());
        loop {
            let signal = tokio::select! {
                signal = signals.recv() => signal,
                () = clock::sleep_until(wipe_at) => {
                    let failure = wiping::finish_wiping(&self.0.store).await.inspect_err(|error| tracing::warn!("{error:#}")).err();
                    wipe_at = failure.map(|_| clock::now() + WIPE_AGAIN_AFTER);
                    continue;
                }
            };
            match signal {
                Ok(Signal::Topic(topic, space)) if topic == super::catalogue::ENTRY_REMOVED => {
                    wipe_at = wipe_at.or(Some(clock::now() + MINUTE));
                    if let Err(error) = self.purge(SpaceId(space)).await {
                        tracing::warn!("could not take a forgotten entry out of the search index: {error:#}");
                    }
                }
                // After a signal that was missed, the next search notices.
                Ok(_) | Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return std::future::pending().await,
            }
        }
    }

    async fn purge(&self, space: SpaceId) -> Result<()> {
        let space = self.0.store.transact(move |tx| catalogue::space_by_id(tx, space)).await?;
        self.purge_vectors(&space).await?;
        if self.folder(&space).join("keywords").exists() {
            self.index_soon(&space);
        }
        Ok(())
    }

    /// Takes what has been removed out of every index.
    pub async fn purge_all(&self) -> Result<()> {
        for space in self.0.store.transact(catalogue::list_spaces).await? {
            let (id, cursor) = (space.id, self.snapshot(&space).map_or(0, |index| index.cursor));
            if self.folder(&space).exists()
                && !self.0.store.transact(move |tx| catalogue::removed_after(tx, id, cursor)).await?.is_empty()
            {
                self.purge_vectors(&space).await?;
                if self.folder(&space).join("keywords").exists() {
                    self.index(space).await?;
                }
            }
        }
        Ok(())
    }

    /// Drops every scope's index. Each is made anew when it is next needed.
    pub fn discard_indexes(&self) -> Result<()> {
        index::discard(&self.0.home.root().join("index"))
    }
}

impl Scoped {
    /// Takes in all that is new and indexes it, in this process. Returns why the vectors are behind, if they are.
    pub async fn catch_up(&self, progress: impl Fn(u64, u64) + Sync) -> Result<Option<anyhow::Error>> {
        let shared = &self.memories.0;
        self.flush().await?;
        let Some(space) = self.take_in_all().await? else { return Ok(None) };
        index_keywords(&shared.home, &shared.store, space.id, &progress).await?;
        Ok(self.memories.embed_all(&space, &progress).await.err())
    }

    /// Keeps a long transcript from piling up until someone searches it.
    pub async fn file_if_long(&self) -> Result<()> {
        let scoped = self.clone();
        if self.memories.0.store.transact(move |tx| scoped.unfiled(tx)).await? >= FILE_FROM {
            self.take_in_all().await?.iter().for_each(|space| self.memories.index_soon(space));
        }
        Ok(())
    }

    async fn take_in_all(&self) -> Result<Option<Space>> {
        self.read_all_files().await?;
        loop {
            let scoped = self.clone();
            let take_in = move |tx: &mut Tx| Ok((scoped.file_transcripts(tx)?, scoped.space(tx)?));
            if let (false, space) = self.memories.0.store.transact(take_in).await? {
                return Ok(space);
            }
        }
    }
}
