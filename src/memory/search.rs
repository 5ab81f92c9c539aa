//! A search reads the index, and from the catalogue whatever is newer than that. So an entry is found as soon as it
//! is saved, the index is written in batches, and a small memory has no index at all.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use durable::Tx;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::catalogue::{Change, MemoryEntry, MemoryKind, Space, SpaceId, StoredEntry};
use super::files::Progress;
use super::index::{Snapshot, analyse};
use super::neighbours::Said;
use super::query::Query;
use super::rank::{Candidate, Evidence, Hit, rank};
use super::{Scoped, catalogue};
use crate::clock;

/// The most revisions past the index that a search reads.
const MAX_TAIL: i64 = 512;
/// From this many revisions or bytes past the index, it is brought up to date.
const INDEX_FROM: (i64, usize) = (96, 16 << 10);
/// How many matches a backend is asked for.
const FROM_BACKEND: usize = 100;
/// An entry that is no fact counts as one statement up to this length.
const STATEMENT_BYTES: usize = 400;
const RECALL_WAITS: Duration = Duration::from_millis(1500);

/// A search of an index takes a thread, and each further thread leaves a heap of its own behind.
static SEARCHING: Semaphore = Semaphore::const_new(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Depth {
    /// What was saved or written down, for recall. It never waits for the index.
    Kept,
    /// The transcripts too.
    Everything,
}

#[derive(Clone, Debug)]
pub struct Found {
    pub space: SpaceId,
    pub entry: MemoryEntry,
    pub score: f32,
    /// For a message of a transcript.
    pub said: Option<Said>,
    /// It is a statement of its own, with a word of the query that hardly any other entry has.
    pub has_rare_word: bool,
}

impl Found {
    pub(super) fn new(tx: &mut Tx, space: SpaceId, entry: MemoryEntry, score: f32) -> Result<Self> {
        Ok(Self { space, said: Said::of(tx, &entry)?, entry, score, has_rare_word: false })
    }
}

/// One space at one moment.
struct View {
    space: Space,
    index: Option<Arc<Snapshot>>,
    tail: Vec<Change>,
    /// The index and the tail together have everything.
    is_whole: bool,
    meaning: HashMap<i64, f32>,
}

impl Scoped {
    /// The best matches. If the index is far behind, this waits for it up to `patience`.
    pub async fn search(&self, text: &str, limit: usize, patience: Duration) -> Result<Vec<Found>> {
        let began = Instant::now();
        let found = self.find(text, Depth::Everything, limit, patience).await;
        tracing::debug!(micros = began.elapsed().as_micros(), "searched");
        found
    }

    /// What is worth bringing up unasked.
    pub async fn relevant(&self, text: &str, limit: usize) -> Result<Vec<Found>> {
        self.find(text, Depth::Kept, limit, RECALL_WAITS).await
    }

    async fn find(&self, text: &str, depth: Depth, limit: usize, patience: Duration) -> Result<Vec<Found>> {
        let (query, deadline) = (Arc::new(Query::parse(text, clock::now())), Instant::now() + patience);
        let mut found = Vec::new();
        if query.clues.is_empty() || (depth == Depth::Kept && query.telling().next().is_none()) {
            return Ok(found);
        }
        for source in self.readable() {
            let attempt = || source.find_here(&query, depth, limit, deadline);
            // A first failure may have been a damaged index, which has been set aside by now.
            found.extend(if let Ok(found) = attempt().await { found } else { attempt().await? });
        }
        found.sort_by(|a, b| b.score.total_cmp(&a.score));
        found.truncate(limit);
        Ok(found)
    }

    async fn find_here(&self, query: &Arc<Query>, depth: Depth, limit: usize, deadline: Instant) -> Result<Vec<Found>> {
        let Some(mut view) = self.fresh_view(depth, depth == Depth::Everything, deadline).await? else {
            return Ok(Vec::new());
        };
        view.meaning = self.memories.nearest(&view.space, &query.text, depth, deadline).await;
        match self.ask_backend(&view.space, &query.text, deadline).await {
            Ok(nearest) => view.meaning.extend(nearest),
            Err(error) => tracing::warn!("searching without the memory's backend: {error:#}"),
        }
        self.best_in(view, query, depth, limit).await
    }

    /// What the backend finds by itself, as (revision, nearness).
    async fn ask_backend(&self, space: &Space, query: &str, deadline: Instant) -> Result<Vec<(i64, f32)>> {
        let Some(backend) = &self.memories.0.backend else { return Ok(Vec::new()) };
        let found =
            timeout_at(deadline, backend.search(space, query, FROM_BACKEND)).await.context("it is too slow")??;
        if found.is_empty() {
            return Ok(Vec::new());
        }
        let space = space.id;
        let look_up = move |tx: &mut Tx| {
            let mut nearest = Vec::new();
            for (key, nearness) in found.iter().take(FROM_BACKEND) {
                nearest.extend(catalogue::find_entry(tx, space, key)?.map(|stored| (stored.seq, *nearness)));
            }
            Ok(nearest)
        };
        self.memories.0.store.transact(look_up).await
    }

    async fn best_in(&self, view: View, query: &Arc<Query>, depth: Depth, limit: usize) -> Result<Vec<Found>> {
        let (space, has_index, scoped, query) = (view.space.id, view.index.is_some(), self.clone(), query.clone());
        let work = move || scoped.hits(&view, &query, depth, limit);
        let hits = if has_index {
            let _turn = SEARCHING.acquire().await?;
            tokio::task::spawn_blocking(work).await.context("a search failed")??
        } else {
            work()?
        };
        if hits.is_empty() {
            return Ok(Vec::new());
        }
        self.memories.0.store.transact(move |tx| load(tx, space, &hits, depth)).await
    }

    /// Takes in what is new until `deadline`. An index that is far behind is waited for if `may_index`.
    async fn fresh_view(&self, depth: Depth, mut may_index: bool, deadline: Instant) -> Result<Option<View>> {
        let store = &self.memories.0.store;
        loop {
            let scoped = self.clone();
            let look = move |tx: &mut Tx| {
                Ok((
                    depth == Depth::Everything && scoped.file_transcripts(tx)?,
                    scoped.space(tx)?,
                    scoped.known_files(tx)?,
                ))
            };
            let (more_is_left, space, known) = store.transact(look).await?;
            let has_read = self.read_files(known).await? != Progress::Unchanged;
            if (more_is_left || has_read) && Instant::now() < deadline {
                continue;
            }
            let Some(space) = space else { return Ok(None) };
            let (scoped, index) = (self.clone(), self.memories.snapshot(&space));
            let view = store.transact(move |tx| scoped.view(tx, space.id, index.clone())).await?;
            if view.is_whole || !std::mem::take(&mut may_index) {
                return Ok(Some(view));
            }
            timeout_at(deadline, self.memories.index(view.space)).await.unwrap_or(Ok(()))?;
        }
    }

    /// Searches by keywords alone, and does not wait for the index. Also says whether that has left entries out.
    pub async fn search_at_once(&self, text: &str, limit: usize) -> Result<(Vec<Found>, bool)> {
        let view = self.fresh_view(Depth::Everything, false, Instant::now() + RECALL_WAITS).await?;
        let (Some(view), scoped) = (view, self.clone()) else { return Ok((Vec::new(), false)) };
        let is_behind = !view.is_whole || self.memories.0.store.transact(move |tx| scoped.unfiled(tx)).await? > 0;
        let query = Arc::new(Query::parse(text, clock::now()));
        Ok((self.best_in(view, &query, Depth::Everything, limit).await?, is_behind))
    }

    fn view(&self, tx: &mut Tx, space: SpaceId, index: Option<Arc<Snapshot>>) -> Result<View> {
        let space = catalogue::space_by_id(tx, space)?;
        let cursor = index.as_ref().map_or(0, |index| index.cursor);
        let behind = space.revision - cursor;
        let tail = catalogue::list_changes(tx, space.id, cursor.max(space.revision - MAX_TAIL), space.revision)?;
        let bytes: usize = added(&tail).map(|filed| filed.entry.text.len()).sum();
        let holds_the_removed = tail.iter().any(|it| matches!(it, Change::Removed { target, .. } if *target <= cursor));
        if behind >= INDEX_FROM.0 || bytes >= INDEX_FROM.1 || holds_the_removed {
            self.memories.index_soon(&space);
        }
        Ok(View { space, index, tail, is_whole: behind <= MAX_TAIL, meaning: HashMap::new() })
    }

    fn hits(&self, view: &View, query: &Query, depth: Depth, limit: usize) -> Result<Vec<Hit>> {
        let holders = vec![0; query.terms.len()];
        let mut evidence = Evidence { holders, meaning: view.meaning.clone(), ..Evidence::default() };
        if let Some(index) = &view.index {
            let gathered = index.gather(query, depth, &mut evidence);
            gathered.inspect_err(|error| self.memories.set_aside(&view.space, error))?;
        }
        for filed in added(&view.tail).filter(|it| depth == Depth::Everything || it.entry.kind != MemoryKind::Turn) {
            let (terms, conversation) = analyse(filed);
            let counts = query.count_in(&terms);
            evidence.entries += 1;
            evidence.holders.iter_mut().zip(&counts).for_each(|(holders, count)| *holders += u64::from(*count > 0));
            let candidate = Candidate { conversation, at: filed.entry.at, length: terms.len() as u32, counts };
            evidence.candidates.insert(filed.seq, candidate);
        }
        for change in &view.tail {
            if let Change::Removed { target, .. } = change {
                evidence.candidates.remove(target);
            }
        }
        let hits = rank(query, &evidence).into_iter();
        Ok(hits.filter(|hit| hit.relevant || hit.has_rare_word || depth == Depth::Everything).take(limit).collect())
    }
}

fn added(changes: &[Change]) -> impl Iterator<Item = &StoredEntry> {
    changes.iter().filter_map(|change| if let Change::Added(filed) = change { Some(filed) } else { None })
}

/// The words always come from the catalogue, so nothing that has left it is shown, whatever an index says.
fn load(tx: &mut Tx, space: SpaceId, hits: &[Hit], depth: Depth) -> Result<Vec<Found>> {
    let mut found = Vec::new();
    for hit in hits {
        let Some(StoredEntry { entry, .. }) = catalogue::entry_at(tx, space, hit.seq)? else { continue };
        let has_rare_word = hit.has_rare_word && is_a_statement(&entry);
        if hit.relevant || has_rare_word || depth == Depth::Everything {
            found.push(Found { has_rare_word, ..Found::new(tx, space, entry, hit.score)? });
        }
    }
    Ok(found)
}

/// A summary, or a line of a conversation, has rare words by the way. A statement has them because it is about them.
fn is_a_statement(entry: &MemoryEntry) -> bool {
    let stands_alone = entry.kind == MemoryKind::Note || entry.conversation.is_empty();
    entry.kind == MemoryKind::Fact || (stands_alone && entry.text.len() <= STATEMENT_BYTES)
}

/// Something may have been forgotten since it was found.
pub fn still_there(tx: &mut Tx, found: &[Found]) -> Result<Vec<Found>> {
    let mut kept = Vec::new();
    for found in found {
        kept.extend(
            catalogue::find_entry(tx, found.space, &found.entry.key)?
                .map(|now| Found { entry: now.entry, ..found.clone() }),
        );
    }
    Ok(kept)
}
