//! Orders the candidates of a search, as a pure function.
//!
//! The base is BM25. A word that an entry lacks counts in part if the entries around it have it, because an answer
//! seldom repeats its question. To that come the conversation as a whole, who spoke, the date, and the vectors.

use std::collections::{BTreeMap, HashMap};

use super::query::{Clue, Query};
use crate::clock::{DAY, Millis};

const BM25_K: f32 = 0.8;
const BM25_B: f32 = 0.4;
/// For a word that matches by its first letters only.
const ROOT: f32 = 0.8;
/// What an entry takes from those around it, by their distance.
const NEIGHBOURS: [(i64, f32); 4] = [(-2, 0.55), (-1, 0.7), (1, 0.5), (2, 0.3)];
pub const REACH: u32 = 2;
const CONVERSATION: f32 = 0.2;
const SPEAKER: f32 = 0.6;
const DATE: f32 = 0.6;
/// Enough to put the newer of two like entries first.
const RECENCY: f32 = 0.05;
const MEANING: f32 = 0.25;
const MEANING_OF_CONVERSATION: f32 = 0.25;
const MEANING_OF_NEIGHBOURS: [(i64, f32); 2] = [(-1, 0.2), (1, 0.15)];

/// A word that more than this share of a large memory has is no reason to recall anything.
const COMMON: f32 = 0.1;
/// A word that at most so many entries have points at them, however much else a message says.
const RARE: u64 = 5;
const SMALL_MEMORY: f32 = 100.0;
/// The cosine between a query's words and an entry's from which the entry is relevant.
const RELEVANT_OVERLAP: f32 = 0.1;
/// The same for vectors, on a scale from 0 for an unrelated text to 1 for the same text.
const RELEVANT_MEANING: f32 = 0.35;

pub struct Candidate {
    /// A hash. Entries in a row that share it are neighbours.
    pub conversation: u64,
    pub at: Millis,
    /// In terms.
    pub length: u32,
    /// For each of the query's terms.
    pub counts: Vec<u32>,
}

/// All that is known about the entries that may answer a query.
#[derive(Default)]
pub struct Evidence {
    /// By their place in the catalogue.
    pub candidates: BTreeMap<i64, Candidate>,
    pub entries: u64,
    /// For each of the query's terms, how many entries have it.
    pub holders: Vec<u64>,
    /// For the entries whose vectors are nearest to the query's.
    pub meaning: HashMap<i64, f32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Hit {
    pub seq: i64,
    pub score: f32,
    /// It is about the query, and is not merely the best that there is.
    pub relevant: bool,
    /// It has a word of the query that hardly any other entry has.
    pub has_rare_word: bool,
}

/// The best first.
pub fn rank(query: &Query, evidence: &Evidence) -> Vec<Hit> {
    let candidates = &evidence.candidates;
    let mean_length = candidates.values().map(|it| it.length as f32).sum::<f32>() / candidates.len() as f32;
    let rarity = Vec::from_iter(evidence.holders.iter().map(|&holders| evidence.rarity(holders)));
    let score_clues =
        |candidate| Vec::from_iter(query.clues.iter().map(|it| bm25(it, candidate, &rarity, mean_length)));
    let own: HashMap<i64, Vec<f32>> = candidates.iter().map(|(seq, it)| (*seq, score_clues(it))).collect();

    let with_neighbours = |seq: i64| -> f32 {
        let mut best = own[&seq].clone();
        for (neighbour, share) in evidence.around(seq, &NEIGHBOURS) {
            best.iter_mut().zip(&own[&neighbour]).for_each(|(best, theirs)| *best = best.max(share * theirs));
        }
        best.iter().sum()
    };
    let words = scaled(candidates.keys().map(|&seq| (seq, with_neighbours(seq))).collect(), 0.0);
    let conversations = scaled(conversation_scores(query, evidence, &own, &rarity), 0.0);
    let meaning =
        scaled(evidence.meaning.clone(), evidence.meaning.values().copied().fold(1.0, f32::min).max(0.0) - 0.01);
    let meaning_of = |seq| meaning.get(&seq).copied().unwrap_or(0.0);
    let mut nearest_in = HashMap::<u64, f32>::new();
    for (seq, candidate) in candidates {
        let nearest = nearest_in.entry(candidate.conversation).or_default();
        *nearest = nearest.max(meaning_of(*seq));
    }
    let speakers = Vec::from_iter(query.clues.iter().map(|it| it.speaker).filter(|term| evidence.holders[*term] > 0));

    let hit = |(&seq, candidate): (&i64, &Candidate)| {
        let nearby = evidence.around(seq, &MEANING_OF_NEIGHBOURS).map(|(seq, share)| share * meaning_of(seq));
        let nearness = query.when.map_or(0.0, |when| when.nearness(candidate.at));
        let is_of_that_date = nearness > 0.5;
        // A short remark is near to many a query, and answers few.
        let substance = (candidate.length as f32 / mean_length).min(1.5).sqrt();
        let matched = words[&seq] + substance * MEANING * meaning_of(seq) + nearby.fold(0.0, f32::max);
        let around = CONVERSATION * conversations[&candidate.conversation]
            + MEANING_OF_CONVERSATION * nearest_in[&candidate.conversation];
        let base = matched + around + DATE * nearness;
        // The first name in a question is mostly the one that it is about.
        let spoke =
            speakers.iter().position(|term| candidate.counts[*term] > 0).map_or(0.0, |at| 1.0 / (at + 1) as f32);
        let months_old = (query.now - candidate.at).max(0) as f32 / (30 * DAY) as f32;
        let score = base * (1.0 + DATE * nearness) * (1.0 + SPEAKER * spoke) * (1.0 + RECENCY / (1.0 + months_old));
        let has_rare_word =
            query.telling().any(|it| candidate.counts[it.exact] > 0 && evidence.holders[it.exact] <= RARE);
        (matched > 0.0 || is_of_that_date).then(|| Hit {
            seq,
            score,
            relevant: evidence.is_relevant(query, seq),
            has_rare_word,
        })
    };
    let mut hits = Vec::from_iter(candidates.iter().filter_map(hit));
    hits.sort_by(|a, b| b.score.total_cmp(&a.score).then(b.seq.cmp(&a.seq)));
    hits
}

fn bm25(clue: &Clue, candidate: &Candidate, rarity: &[f32], mean_length: f32) -> f32 {
    let damping = BM25_K * (1.0 - BM25_B + BM25_B * candidate.length as f32 / mean_length.max(1.0));
    let score = |term: usize| rarity[term] * candidate.counts[term] as f32 / (candidate.counts[term] as f32 + damping);
    clue.weight * score(clue.exact).max(clue.root.map_or(0.0, |root| ROOT * score(root)))
}

/// A conversation scores for each word once, and a little more for having it often.
fn conversation_scores(
    query: &Query,
    evidence: &Evidence,
    own: &HashMap<i64, Vec<f32>>,
    rarity: &[f32],
) -> HashMap<u64, f32> {
    let mut sums = HashMap::<u64, Vec<f32>>::new();
    for (seq, candidate) in &evidence.candidates {
        let sums = sums.entry(candidate.conversation).or_insert_with(|| vec![0.0; query.clues.len()]);
        sums.iter_mut().zip(&own[seq]).for_each(|(sum, score)| *sum += score);
    }
    let saturate = |(clue, sum): (&Clue, f32)| {
        let most = clue.weight * rarity[clue.root.unwrap_or(clue.exact)];
        most * sum / (sum + most / 2.0)
    };
    sums.into_iter()
        .map(|(conversation, sums)| (conversation, query.clues.iter().zip(sums).map(saturate).sum()))
        .collect()
}

/// To a scale on which `zero` is 0 and the best is 1.
fn scaled<K>(mut scores: HashMap<K, f32>, zero: f32) -> HashMap<K, f32> {
    let span = scores.values().map(|score| score - zero).fold(f32::MIN_POSITIVE, f32::max);
    scores.values_mut().for_each(|score| *score = (*score - zero).max(0.0) / span);
    scores
}

impl Evidence {
    fn rarity(&self, holders: u64) -> f32 {
        (1.0 + (self.entries.saturating_sub(holders) as f32 + 0.5) / (holders as f32 + 0.5)).ln()
    }

    /// The neighbours that there are, each with its share.
    fn around(&self, seq: i64, shares: &[(i64, f32)]) -> impl Iterator<Item = (i64, f32)> {
        let conversation = self.candidates[&seq].conversation;
        let places = shares.iter().map(move |(distance, share)| (seq + distance, *share));
        places.filter(move |(seq, _)| self.candidates.get(seq).is_some_and(|it| it.conversation == conversation))
    }

    fn is_relevant(&self, query: &Query, seq: i64) -> bool {
        let candidate = &self.candidates[&seq];
        let is_uncommon =
            |clue: &&Clue| self.holders[clue.exact] as f32 <= COMMON * (self.entries as f32).max(SMALL_MEMORY);
        let asked = query.telling().filter(is_uncommon);
        let (shared, asked) = (asked.filter(|it| candidate.counts[it.exact] > 0).count(), query.telling().count());
        let overlap = shared as f32 / (asked as f32 * candidate.length as f32).sqrt();
        (shared > 0 && (overlap >= RELEVANT_OVERLAP || 2 * shared >= asked))
            || self.meaning.get(&seq).is_some_and(|meaning| *meaning >= RELEVANT_MEANING)
    }
}
