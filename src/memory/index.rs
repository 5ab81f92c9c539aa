//! The keyword index of one space: a tantivy folder that holds terms and no text, and can always be made again.
//!
//! It is up to date as far as its cursor, a revision of the catalogue that is committed with it.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use durable::hash;
use tantivy::collector::TopDocs;
use tantivy::indexer::{IndexWriterOptions, LogMergePolicy};
use tantivy::postings::Postings;
use tantivy::query::BooleanQuery;
use tantivy::schema::{FAST, Field, INDEXED, IndexRecordOption, Schema, TextFieldIndexing, TextOptions};
use tantivy::{DocAddress, DocId, DocSet, Index, IndexWriter, ReloadPolicy, Searcher, SegmentReader, Term, doc};

use super::catalogue::{Change, MemoryKind, StoredEntry};
use super::query::Query;
use super::rank::{Candidate, Evidence, REACH};
use super::{Depth, dates, text};

/// Raised whenever the schema or the making of terms changes, so that older indexes are made again.
const FORMAT: u32 = 1;
/// How many of the best matches are ranked in full, with their neighbours.
const SHORTLIST: usize = 150;
/// The shortlist is drawn by the rarest terms, until they have this many holders together.
const MAX_POSTINGS: u64 = 100_000;
const WRITER_BYTES: usize = 48 << 20;

/// The transcript has a field of its own, so that recall can leave it out at no cost.
const KEPT: Field = Field::from_field_id(0);
const SAID: Field = Field::from_field_id(1);
const SEQ: Field = Field::from_field_id(2);
const CONVERSATION: Field = Field::from_field_id(3);
const AT: Field = Field::from_field_id(4);
const LENGTH: Field = Field::from_field_id(5);

fn schema() -> Schema {
    let terms = TextFieldIndexing::default().set_tokenizer("whitespace").set_index_option(IndexRecordOption::WithFreqs);
    let (terms, mut schema) = (TextOptions::default().set_indexing_options(terms), Schema::builder());
    schema.add_text_field("kept", terms.clone());
    schema.add_text_field("said", terms);
    schema.add_i64_field("seq", FAST | INDEXED);
    schema.add_u64_field("conversation", FAST);
    schema.add_i64_field("at", FAST);
    schema.add_u64_field("length", FAST);
    schema.build()
}

/// An entry's terms, and its conversation's hash. One that has no conversation is its own.
pub fn analyse(StoredEntry { seq, entry }: &StoredEntry) -> (Vec<String>, u64) {
    let mut terms = text::terms(&entry.text);
    terms.extend(dates::terms(entry.at));
    (terms, if entry.conversation.is_empty() { *seq as u64 } else { hash::stable(&entry.conversation) })
}

/// Damaged files can make tantivy panic.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("its files are damaged")))
}

fn cursor_of(index: &Index) -> Result<i64> {
    let payload = index.load_metas()?.payload.unwrap_or_else(|| format!("[{FORMAT}, 0]"));
    let (format, cursor): (u32, i64) = serde_json::from_str(&payload)?;
    ensure!(format == FORMAT, "another version of steadyclaw made it");
    Ok(cursor)
}

/// An index as it was at one commit. It has no thread, and its files are mapped, not loaded.
pub struct Snapshot {
    pub cursor: i64,
    searcher: Searcher,
}

impl Snapshot {
    /// When the index last changed, if there is one.
    pub fn stamp(folder: &Path) -> Result<Option<SystemTime>> {
        match fs::metadata(folder.join("meta.json")) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            metadata => Ok(Some(metadata?.modified()?)),
        }
    }

    pub fn open(folder: &Path) -> Result<Self> {
        guarded(|| {
            let index = Index::open_in_dir(folder)?;
            // Read first: if a commit comes between, its entries are seen twice, and not never.
            let cursor = cursor_of(&index)?;
            let reader = index.reader_builder().reload_policy(ReloadPolicy::Manual).doc_store_cache_num_blocks(0);
            let reader: tantivy::IndexReader = reader.try_into()?;
            Ok(Self { cursor, searcher: reader.searcher() })
        })
    }

    /// Adds the statistics, the shortlist, the entries that `evidence` has a meaning for, and their neighbours.
    pub fn gather(&self, query: &Query, depth: Depth, evidence: &mut Evidence) -> Result<()> {
        let fields: &[Field] = if depth == Depth::Everything { &[KEPT, SAID] } else { &[KEPT] };
        guarded(|| {
            let mut found = self.shortlist(query, fields, evidence)?;
            for (ordinal, segment) in (0..).zip(self.searcher.segment_readers()) {
                let by_seq = segment.inverted_index(SEQ)?;
                for seq in evidence.meaning.keys() {
                    let postings = by_seq.read_postings(&Term::from_field_i64(SEQ, *seq), IndexRecordOption::Basic)?;
                    found.extend(postings.map(|postings| DocAddress::new(ordinal, postings.doc())));
                }
            }
            for (ordinal, segment) in (0..).zip(self.searcher.segment_readers()) {
                // A segment's edges are always read, for they may be neighbours of a match in the next one.
                let edges = [0, segment.max_doc().saturating_sub(1)];
                let matches = found.iter().filter(|it| it.segment_ord == ordinal).map(|it| it.doc_id).chain(edges);
                let around = matches.flat_map(|doc| doc.saturating_sub(REACH)..=doc + REACH);
                let docs = around.filter(|doc| *doc < segment.max_doc() && !segment.is_deleted(*doc)).collect();
                describe(segment, &docs, query, fields, evidence)?;
            }
            Ok(())
        })
    }

    fn shortlist(&self, query: &Query, fields: &[Field], evidence: &mut Evidence) -> Result<Vec<DocAddress>> {
        evidence.entries += self.searcher.num_docs();
        let mut present = Vec::new();
        for (at, text) in query.terms.iter().enumerate() {
            for term in fields.iter().map(|field| Term::from_field_text(*field, text)) {
                let holders = self.searcher.doc_freq(&term)?;
                evidence.holders[at] += holders;
                let is_a_word = query.clues.iter().any(|clue| clue.exact == at);
                present.extend((holders > 0).then_some((holders, is_a_word, term)));
            }
        }
        present.sort_by_key(|(holders, ..)| *holders);
        let (mut terms, mut postings, mut words) = (Vec::new(), 0, 0);
        for (holders, is_a_word, term) in present {
            postings += holders;
            if postings <= MAX_POSTINGS || terms.is_empty() || (is_a_word && words < 2) {
                words += usize::from(is_a_word);
                terms.push(term);
            }
        }
        let best = TopDocs::with_limit(SHORTLIST).order_by_score();
        let best = self.searcher.search(&BooleanQuery::new_multiterms_query(terms), &best)?;
        Ok(best.into_iter().map(|(_, address)| address).collect())
    }
}

/// Makes candidates of `docs`.
fn describe(
    segment: &SegmentReader,
    docs: &BTreeSet<DocId>,
    query: &Query,
    fields: &[Field],
    evidence: &mut Evidence,
) -> Result<()> {
    let mut counts = vec![vec![0; query.terms.len()]; docs.len()];
    for field in fields {
        let terms = segment.inverted_index(*field)?;
        for (at, text) in query.terms.iter().enumerate() {
            let postings = terms.read_postings(&Term::from_field_text(*field, text), IndexRecordOption::WithFreqs)?;
            let Some(mut postings) = postings else { continue };
            for (&doc, counts) in docs.iter().zip(&mut counts) {
                if postings.doc() <= doc && postings.seek(doc) == doc {
                    counts[at] += postings.term_freq();
                }
            }
        }
    }
    let columns = segment.fast_fields();
    let (seqs, times) = (columns.i64("seq")?, columns.i64("at")?);
    let (conversations, lengths) = (columns.u64("conversation")?, columns.u64("length")?);
    for (&doc, counts) in docs.iter().zip(counts) {
        let read = || Some((seqs.first(doc)?, times.first(doc)?, conversations.first(doc)?, lengths.first(doc)?));
        let (seq, at, conversation, length) = read().context("an entry lacks its columns")?;
        evidence.candidates.insert(seq, Candidate { conversation, at, length: length as u32, counts });
    }
    Ok(())
}

/// Costs threads and tens of megabytes, so the daemon never has one. The caller holds the space's lock.
pub struct Writer {
    pub cursor: i64,
    writer: IndexWriter,
}

impl Writer {
    /// Starts afresh if the index is missing, cannot be opened, or is ahead of the catalogue, as after a restore.
    pub fn open(folder: &Path, revision: i64) -> Result<Self> {
        let existing = guarded(|| {
            let index = Index::open_in_dir(folder)?;
            let cursor = Snapshot::open(folder)?.cursor;
            ensure!(cursor <= revision, "it is ahead of the store");
            Ok((index, cursor))
        });
        let (index, cursor) = existing.or_else(|error| {
            tracing::debug!("making a search index anew: {error:#}");
            discard(folder)?;
            fs::create_dir_all(folder)?;
            anyhow::Ok((Index::create_in_dir(folder, schema())?, 0))
        })?;
        let options = IndexWriterOptions::builder().num_worker_threads(1).num_merge_threads(1);
        let writer: IndexWriter = index.writer_with_options(options.memory_budget_per_thread(WRITER_BYTES).build())?;
        let mut policy = LogMergePolicy::default();
        policy.set_min_num_segments(4);
        writer.set_merge_policy(Box::new(policy));
        Ok(Self { cursor, writer })
    }

    pub fn apply(&mut self, change: &Change) -> Result<()> {
        match change {
            Change::Added(filed @ StoredEntry { seq, entry }) => {
                let (terms, conversation) = analyse(filed);
                let field = if entry.kind == MemoryKind::Turn { SAID } else { KEPT };
                self.writer.add_document(doc!(
                    field => terms.join(" "),
                    SEQ => *seq,
                    CONVERSATION => conversation,
                    AT => entry.at,
                    LENGTH => terms.len() as u64,
                ))?;
            }
            Change::Removed { target, .. } => drop(self.writer.delete_term(Term::from_field_i64(SEQ, *target))),
        }
        self.cursor = change.seq();
        Ok(())
    }

    /// Segments with removed entries are written anew, or their words would stay on the disk.
    pub fn commit(mut self) -> Result<()> {
        let mut commit = self.writer.prepare_commit()?;
        commit.set_payload(&serde_json::to_string(&(FORMAT, self.cursor))?);
        commit.commit()?;
        let index = self.writer.index().clone();
        self.writer.wait_merging_threads()?;

        let mut writer: IndexWriter = index.writer_with_num_threads(1, WRITER_BYTES)?;
        writer.set_merge_policy(Box::new(tantivy::indexer::NoMergePolicy));
        for segment in index.searchable_segment_metas()?.into_iter().filter(|segment| segment.has_deletes()) {
            writer.merge(&[segment.id()]).wait()?;
        }
        writer.garbage_collect_files().wait()?;
        Ok(writer.wait_merging_threads()?)
    }
}

/// Whether every file still has its checksum.
pub fn is_sound(folder: &Path) -> bool {
    guarded(|| Ok(Index::open_in_dir(folder)?.validate_checksum()?.is_empty())).unwrap_or(false)
}

pub fn discard(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("could not remove {}", folder.display())),
    }
}
