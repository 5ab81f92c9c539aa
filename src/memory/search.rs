//! A search reads the index, and from the catalogue whatever is newer than that. So an entry is found as soon as it
//! is saved, the index is written in batches, and a small memory has no index at all.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use durable::Tx;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::catalogue::{Change, Filed, Memo, MemoKind, Space};
use super::index::{Snapshot, analyse};
use super::query::Query;
use super::rank::{Candidate, Evidence, Hit, rank};
use super::{Scoped, catalogue};
use crate::clock;

/// The most revisions past the index that a search reads.
const MAX_TAIL: i64 = 512;
/// From this many revisions or bytes past the index, it is brought up to date.
const INDEX_FROM: (i64, usize) = (96, 16 << 10);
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
    pub space: i64,
    pub memo: Memo,
    pub score: f32,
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
    pub(super) async fn relevant(&self, text: &str, limit: usize) -> Result<Vec<Found>> {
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
        let Some(mut view) = self.fresh_view(depth, deadline).await? else { return Ok(Vec::new()) };
        view.meaning = self.memories.nearest(&view.space, &query.text, depth, deadline).await;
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
        self.memories.0.store.transact(move |tx| load(tx, space, &hits)).await
    }

    async fn fresh_view(&self, depth: Depth, deadline: Instant) -> Result<Option<View>> {
        let mut may_index = depth == Depth::Everything;
        loop {
            let scoped = self.clone();
            let look = move |tx: &mut Tx| Ok((scoped.take_in(tx, depth)?, scoped.view(tx)?));
            let (more_is_left, view) = self.memories.0.store.transact(look).await?;
            match view {
                _ if more_is_left && Instant::now() < deadline => {}
                Some(view) if !view.is_whole && may_index => {
                    may_index = false;
                    timeout_at(deadline, self.memories.index(view.space)).await.unwrap_or(Ok(()))?;
                }
                view => return Ok(view),
            }
        }
    }

    /// For a caller within a transaction. It goes by keywords alone, and waits for nothing.
    pub fn search_at_once(&self, tx: &mut Tx, text: &str, limit: usize) -> Result<Vec<Found>> {
        self.take_in(tx, Depth::Everything)?;
        let Some(view) = self.view(tx)? else { return Ok(Vec::new()) };
        let hits = self.hits(&view, &Query::parse(text, tx.now), Depth::Everything, limit);
        // A damaged index must not fail the caller's transaction again and again.
        load(tx, view.space.id, &hits.unwrap_or_default())
    }

    /// Whether such a search leaves entries out.
    pub fn is_behind(&self, tx: &mut Tx) -> Result<bool> {
        let revision = self.space(tx)?.map_or(0, |space| space.revision);
        Ok(revision - self.indexed(tx)? > MAX_TAIL || self.unfiled(tx)? > 0)
    }

    /// The revision that the keyword index reaches.
    pub(super) fn indexed(&self, tx: &mut Tx) -> Result<i64> {
        Ok(self.space(tx)?.and_then(|space| self.memories.snapshot(&space)).map_or(0, |index| index.cursor))
    }

    /// Says whether more is left.
    fn take_in(&self, tx: &mut Tx, depth: Depth) -> Result<bool> {
        Ok(self.refresh(tx)? | (depth == Depth::Everything && self.file_transcripts(tx)?))
    }

    fn view(&self, tx: &mut Tx) -> Result<Option<View>> {
        let Some(space) = self.space(tx)? else { return Ok(None) };
        let index = self.memories.snapshot(&space);
        let cursor = index.as_ref().map_or(0, |index| index.cursor);
        let behind = space.revision - cursor;
        let tail = catalogue::list_changes(tx, space.id, cursor.max(space.revision - MAX_TAIL), space.revision)?;
        let bytes: usize = added(&tail).map(|filed| filed.memo.text.len()).sum();
        let holds_the_removed = tail.iter().any(|it| matches!(it, Change::Removed { target, .. } if *target <= cursor));
        if behind >= INDEX_FROM.0 || bytes >= INDEX_FROM.1 || holds_the_removed {
            self.memories.index_soon(&space);
        }
        Ok(Some(View { space, index, tail, is_whole: behind <= MAX_TAIL, meaning: HashMap::new() }))
    }

    fn hits(&self, view: &View, query: &Query, depth: Depth, limit: usize) -> Result<Vec<Hit>> {
        let holders = vec![0; query.terms.len()];
        let mut evidence = Evidence { holders, meaning: view.meaning.clone(), ..Evidence::default() };
        if let Some(index) = &view.index {
            let gathered = index.gather(query, depth, &mut evidence);
            gathered.inspect_err(|error| self.memories.set_aside(&view.space, error))?;
        }
        for filed in added(&view.tail).filter(|it| depth == Depth::Everything || it.memo.kind != MemoKind::Turn) {
            let (terms, conversation) = analyse(filed);
            let counts = query.count_in(&terms);
            evidence.entries += 1;
            evidence.holders.iter_mut().zip(&counts).for_each(|(holders, count)| *holders += u64::from(*count > 0));
            let candidate = Candidate { conversation, at: filed.memo.at, length: terms.len() as u32, counts };
            evidence.candidates.insert(filed.seq, candidate);
        }
        for change in &view.tail {
            if let Change::Removed { target, .. } = change {
                evidence.candidates.remove(target);
            }
        }
        let hits = rank(query, &evidence).into_iter();
        Ok(hits.filter(|hit| hit.relevant || depth == Depth::Everything).take(limit).collect())
    }
}

fn added(changes: &[Change]) -> impl Iterator<Item = &Filed> {
    changes.iter().filter_map(|change| if let Change::Added(filed) = change { Some(filed) } else { None })
}

/// The words always come from the catalogue, so nothing that has left it is shown, whatever an index says.
fn load(tx: &mut Tx, space: i64, hits: &[Hit]) -> Result<Vec<Found>> {
    let mut found = Vec::new();
    for &Hit { seq, score, .. } in hits {
        found.extend(catalogue::memo_at(tx, space, seq)?.map(|Filed { memo, .. }| Found { space, memo, score }));
    }
    Ok(found)
}
