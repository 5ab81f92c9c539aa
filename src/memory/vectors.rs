//! Search by meaning. Whatever goes wrong here, keywords still work.
//!
//! A space's vectors are one derived file: a header, and records in the catalogue's order, a byte for each dimension.
//! A search reads through it, so nothing of it stays in memory.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use durable::hash;
use durable::sync::locked;
use futures_util::FutureExt;
use providers::{Embedder, ProviderConfig};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

use super::catalogue::{Change, MemoryKind, Space, SpaceId, StoredEntry};
use super::{Depth, Memories, Scoped, catalogue, indexer};

const NEAREST: usize = 300;
const BATCH: i64 = 32;
/// Of a longer entry, this much is embedded. It fits the 512 tokens of small models.
const MAX_TEXT_BYTES: usize = 1200;
const QUERY_WAITS: Duration = Duration::from_secs(10);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(30);
/// Models differ in how alike they make unrelated texts. This one shows how much, for the query at hand.
const UNRELATED: &str = "Section 4 of the appendix lists further items.";

const HEADER_BYTES: u64 = 32;
/// Its revision, whether it is a message of the transcript, and its scale.
const LABEL_BYTES: usize = 8 + 1 + 4;

pub struct Vectors {
    embedder: Embedder,
    model: u64,
    /// The last failure, and when it was.
    trouble: Mutex<Option<(String, Instant)>>,
    /// The spaces whose entries are being embedded in the background.
    busy: Mutex<HashSet<SpaceId>>,
}

impl Vectors {
    pub fn new(model: &str, providers: &BTreeMap<String, ProviderConfig>) -> Result<Self> {
        let embedder = Embedder::new(model, providers, &crate::http::client).context("cannot use memory.embeddings")?;
        Ok(Self { embedder, model: hash::stable(model), trouble: Mutex::default(), busy: Mutex::default() })
    }

    fn fail(&self, error: &anyhow::Error) {
        tracing::warn!("searching by keywords alone for now: {error:#}");
        *locked(&self.trouble) = Some((format!("{error:#}"), Instant::now()));
    }

    fn recent_trouble(&self) -> Option<String> {
        locked(&self.trouble).clone().filter(|(_, at)| at.elapsed() < REST_AFTER_FAILURE).map(|(why, _)| why)
    }
}

impl Scoped {
    /// Why searches go by keywords alone just now, if they do.
    pub fn embeddings_trouble(&self) -> Option<String> {
        self.memories.0.vectors.as_ref()?.recent_trouble()
    }
}

impl Memories {
    /// The entries nearest to `query`, each with how near it is: 0 if unrelated, and 1 if the same.
    pub(super) async fn nearest(
        &self,
        space: &Space,
        query: &str,
        depth: Depth,
        deadline: Instant,
    ) -> HashMap<i64, f32> {
        let Some(vectors) = self.0.vectors.as_ref().filter(|it| it.recent_trouble().is_none()) else {
            return HashMap::new();
        };
        let search = async {
            let texts = [shorten(query), UNRELATED];
            let embed_query = async {
                let embedded = timeout_at(deadline.min(Instant::now() + QUERY_WAITS), vectors.embedder.embed(&texts));
                anyhow::Ok(embedded.await.context("the embeddings model is too slow")??)
            };
            let (embedded, ()) = tokio::try_join!(embed_query, self.embed_until(space, deadline).map(Ok))?;
            let [query, unrelated] = <[_; 2]>::try_from(embedded).ok().context("two texts have two vectors")?;
            let (path, model) = (self.vector_file(space), vectors.model);
            spawn_blocking(move || Table::open(&path, model)?.nearest(&query, &unrelated, depth)).await?
        };
        search.await.inspect_err(|error| vectors.fail(error)).unwrap_or_default()
    }

    /// What is not done by the deadline goes on in the background.
    async fn embed_until(&self, space: &Space, deadline: Instant) {
        let (memories, space) = (self.clone(), space.clone());
        let embed = tokio::spawn(async move {
            let Some(vectors) = memories.0.vectors.as_ref().filter(|it| locked(&it.busy).insert(space.id)) else {
                return;
            };
            memories.embed_all(&space, |_, _| {}).await.unwrap_or_else(|error| vectors.fail(&error));
            locked(&vectors.busy).remove(&space.id);
        });
        if timeout_at(deadline, embed).await.is_err() {
            tracing::debug!("searching before every entry has its vector");
        }
    }

    /// Brings the file up to the space's revision.
    pub(super) async fn embed_all(&self, space: &Space, progress: impl Fn(u64, u64)) -> Result<()> {
        let Some(vectors) = &self.0.vectors else { return Ok(()) };
        let (path, id) = (self.vector_file(space), space.id);
        let _lock = indexer::lock(&path).await?;
        let mut table = Table::open(&path, vectors.model)?;
        let revision = self.0.store.transact(move |tx| catalogue::space_by_id(tx, id)).await?.revision;
        if table.cursor > revision {
            table.clear();
        }
        while table.cursor < revision {
            let (after, until) = (table.cursor, revision.min(table.cursor + BATCH));
            let mut added = Vec::new();
            for change in self.0.store.transact(move |tx| catalogue::list_changes(tx, id, after, until)).await? {
                match change {
                    Change::Added(filed) => added.push(filed),
                    Change::Removed { target, .. } => table.erase(target)?,
                }
            }
            let texts = Vec::from_iter(added.iter().map(|filed| shorten(&filed.entry.text)));
            let embedded = vectors.embedder.embed(&texts).await?;
            table = spawn_blocking(move || table.append(&added, &embedded, until).map(|()| table)).await??;
            progress(table.cursor as u64, revision as u64);
        }
        Ok(())
    }

    /// Needs no model, so it works while that is down.
    pub(super) async fn purge_vectors(&self, space: &Space) -> Result<()> {
        let (path, id) = (self.vector_file(space), space.id);
        match &self.0.vectors {
            _ if !path.exists() => Ok(()),
            None => Ok(fs::remove_file(&path)?),
            Some(vectors) => {
                let table = Table::open(&path, vectors.model)?;
                let cursor = table.cursor;
                let removed = self.0.store.transact(move |tx| catalogue::removed_after(tx, id, cursor)).await?;
                removed.into_iter().try_for_each(|target| table.erase(target))
            }
        }
    }

    fn vector_file(&self, space: &Space) -> PathBuf {
        self.folder(space).join("vectors")
    }
}

fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

/// The header is written after the records that it counts, so a crash leaves it true.
struct Table {
    file: File,
    model: u64,
    dimensions: usize,
    records: u64,
    cursor: i64,
}

impl Table {
    /// One that is damaged, or is another model's, is as good as empty.
    fn open(path: &Path, model: u64) -> Result<Self> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let (mut header, length) = ([0; HEADER_BYTES as usize], file.metadata()?.len());
        if length >= HEADER_BYTES {
            file.read_exact_at(&mut header, 0)?;
        }
        let [owner, dimensions, records, cursor] = [0, 1, 2, 3].map(|at| u64::from_le_bytes(header.as_chunks().0[at]));
        let mut table = Self { file, model, dimensions: dimensions as usize, records, cursor: cursor as i64 };
        if owner != model
            || dimensions > length
            || records > length
            || table.offset(records) > length
            || table.cursor < 0
        {
            table.clear();
        }
        Ok(table)
    }

    fn clear(&mut self) {
        (self.dimensions, self.records, self.cursor) = (0, 0, 0);
    }

    fn offset(&self, record: u64) -> u64 {
        HEADER_BYTES + record * (LABEL_BYTES + self.dimensions) as u64
    }

    fn append(&mut self, entries: &[StoredEntry], vectors: &[Vec<f32>], cursor: i64) -> Result<()> {
        let mut bytes = Vec::new();
        for (StoredEntry { seq, entry }, vector) in entries.iter().zip(vectors) {
            self.dimensions = if self.records == 0 && bytes.is_empty() { vector.len() } else { self.dimensions };
            ensure!(
                vector.len() == self.dimensions,
                "the embeddings model has changed; run `steadyclaw memory reindex`"
            );
            let step = vector.iter().fold(f32::MIN_POSITIVE, |most, value| most.max(value.abs())) / 127.0;
            bytes.extend(seq.to_le_bytes());
            bytes.push(u8::from(entry.kind == MemoryKind::Turn));
            bytes.extend((step / length(vector)).to_le_bytes());
            bytes.extend(vector.iter().map(|value| (value / step).round() as i8 as u8));
        }
        self.file.write_all_at(&bytes, self.offset(self.records))?;
        (self.records, self.cursor) = (self.records + entries.len() as u64, cursor);
        self.file.set_len(self.offset(self.records))?;
        self.file.sync_data()?;
        let header = [self.model, self.dimensions as u64, self.records, cursor as u64].map(u64::to_le_bytes);
        Ok(self.file.write_all_at(header.as_flattened(), 0)?)
    }

    /// Overwrites an entry's vector with zeros.
    fn erase(&self, seq: i64) -> Result<()> {
        let (mut low, mut high) = (0, self.records);
        while low < high {
            let (middle, mut found) = (low.midpoint(high), [0; 8]);
            self.file.read_exact_at(&mut found, self.offset(middle))?;
            match i64::from_le_bytes(found).cmp(&seq) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => {
                    return Ok(self
                        .file
                        .write_all_at(&vec![0; LABEL_BYTES - 8 + self.dimensions], self.offset(middle) + 8)?);
                }
            }
        }
        Ok(())
    }

    fn nearest(mut self, query: &[f32], unrelated: &[f32], depth: Depth) -> Result<HashMap<i64, f32>> {
        ensure!(
            self.records == 0 || query.len() == self.dimensions,
            "the embeddings model has changed; run `steadyclaw memory reindex`"
        );
        let norm = length(query);
        let floor = query.iter().zip(unrelated).map(|(a, b)| a * b).sum::<f32>() / norm / length(unrelated);
        // In whole numbers, which the compiler can add up many at a time.
        let query = Vec::from_iter(query.iter().map(|value| (value / norm * f32::from(i16::MAX)) as i16));
        self.file.seek(SeekFrom::Start(HEADER_BYTES))?;
        let (mut reader, mut record) =
            (BufReader::with_capacity(64 << 10, self.file), vec![0; LABEL_BYTES + self.dimensions]);
        let mut best = Vec::new();
        let keep_the_best = |best: &mut Vec<(i64, f32)>| {
            best.sort_by(|a, b| b.1.total_cmp(&a.1));
            best.truncate(NEAREST);
        };
        for _ in 0..self.records {
            reader.read_exact(&mut record)?;
            let (label, vector) = record.split_at(LABEL_BYTES);
            let (seq, scale) = (i64::from_le_bytes(label[..8].try_into()?), f32::from_le_bytes(label[9..].try_into()?));
            if scale.is_normal() && (label[8] == 0 || depth == Depth::Everything) {
                let products = vector.iter().zip(&query).map(|(a, b)| i32::from(*a as i8) * i32::from(*b));
                let cosine = products.fold(0, i32::wrapping_add) as f32 * scale / f32::from(i16::MAX);
                best.push((seq, (cosine - floor) / (1.0 - floor).max(0.01)));
            }
            if best.len() == 8 * NEAREST {
                keep_the_best(&mut best);
            }
        }
        keep_the_best(&mut best);
        Ok(best.into_iter().filter(|(_, nearness)| *nearness > 0.0).collect())
    }
}

fn length(vector: &[f32]) -> f32 {
    vector.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::MIN_POSITIVE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_a_damaged_file_is_read_within_its_bounds() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let entry =
            |seq| StoredEntry { seq, entry: crate::memory::new_entry(MemoryKind::Fact, "a".into(), String::new(), 0) };
        Table::open(file.path(), 7)
            .unwrap()
            .append(&[entry(1), entry(2)], &[vec![1.0, 0.0], vec![0.5, 0.5]], 2)
            .unwrap();
        fuzzer::bytes(&[&fs::read(file.path()).unwrap()], |bytes| {
            fs::write(file.path(), bytes).unwrap();
            let table = Table::open(file.path(), 7).unwrap();
            table.erase(2).unwrap();
            let fits = table.records == 0 || table.dimensions == 2;
            assert_eq!(table.nearest(&[1.0, 0.0], &[0.0, 1.0], Depth::Kept).is_ok(), fits);
        });
    }
}
