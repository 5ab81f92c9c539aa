//! Forgetting: an entry goes, and so do its traces in whatever a later prompt could be made from.
//!
//! In the turns where it was told or shown, and in the summaries of those, any sentence that shares a telling word
//! with it is struck. Elsewhere a sentence is struck only if it says much the same.

use std::collections::HashMap;

use anyhow::Result;

use super::query::Query;
use super::render::line_start;
use super::{Memories, Scoped, text};
use crate::store::{EntryKind, FROM_MEMORY, Filed, Memo, MemoKind, OWNER, Source, Space, Tx, as_written, own_words};

const STRUCK: &str = "[forgotten]";
/// What models call the person, in any fact.
const THE_PERSON: [&str; 3] = ["user", "owner", "person"];
/// How many of the best matches in the transcripts are checked for repeating it.
const MAX_ECHOES: usize = 200;
/// An entry with more telling words than this shares one with too many sentences that have nothing to do with it.
const BRIEF_WORDS: usize = 16;
/// With fewer telling words than this, a sentence may be the same as one of the entry's by chance.
const DISTINCT_WORDS: usize = 3;
const PAGE: usize = 200;

/// How much a sentence must share with the entry to be struck.
#[derive(Clone, Copy)]
enum Likeness {
    AnyWord,
    Half,
    Most,
}

struct Eraser {
    line_start: String,
    words: Query,
    /// Each with the number of its telling words. One sentence of a long entry has too few of the whole's.
    sentences: HashMap<String, usize>,
}

impl Eraser {
    fn new(memo: &Memo) -> Self {
        let mut words = Query::parse(&memo.text, 0);
        let terms = words.terms.clone();
        words.clues.retain(|clue| !THE_PERSON.contains(&terms[clue.exact].as_str()));
        // If it has no telling word, its others have to do.
        if words.telling().next().is_none() {
            words.clues.iter_mut().for_each(|clue| clue.telling = true);
        }
        let weigh = |sentence: &str| (sentence.trim().to_owned(), Query::parse(sentence, 0).telling().count());
        Self { line_start: line_start(&memo.key), words, sentences: text::sentences(&memo.text).map(weigh).collect() }
    }

    /// Whether it is one of the entry's own, perhaps after a label such as a speaker's name.
    fn quotes(&self, sentence: &str, likeness: Likeness) -> bool {
        let least = if matches!(likeness, Likeness::Most) { DISTINCT_WORDS } else { 1 };
        let is_its_own = |it: &str| self.sentences.get(it.trim()).is_some_and(|telling| *telling >= least);
        is_its_own(sentence) || sentence.split_once(": ").is_some_and(|(_, rest)| is_its_own(rest))
    }

    fn erase(&self, text: &str, likeness: Likeness) -> String {
        let all = self.words.telling().count();
        let least = match likeness {
            Likeness::AnyWord => 1,
            Likeness::Half => all.div_ceil(2).max(all.clamp(1, 2)),
            Likeness::Most => (3 * all).div_ceil(4).max(1),
        };
        let mut erased = String::new();
        for line in text.split_inclusive('\n').filter(|line| !line.starts_with(&self.line_start)) {
            // Our own headings, and the time before a message, say nothing of it.
            let is_ours = line.starts_with(FROM_MEMORY);
            let skipped =
                if erased.is_empty() && !is_ours { own_words(line).len() - as_written(line).len() } else { 0 };
            erased += &line[..skipped];
            for sentence in text::sentences(&line[skipped..]) {
                let is_struck = !is_ours
                    && (self.quotes(sentence, likeness)
                        || self.words.shared_with(&sentence.replace(STRUCK, "")) >= least);
                erased.extend(if is_struck {
                    [STRUCK, &sentence[sentence.trim_end().len()..]]
                } else {
                    [sentence, ""]
                });
            }
        }
        erased
    }
}

impl Scoped {
    /// The inner error is for whoever named the entry.
    pub fn forgettable(&self, tx: &mut Tx, key: &str) -> Result<Result<Memo, String>> {
        while self.refresh(tx)? {}
        Ok(match self.get(tx, key)? {
            None => Err(format!("there is no memory with the id {key}")),
            Some(note) if note.kind == MemoKind::Note => {
                Err(format!("{key} is a passage of {}; delete it from that file", note.conversation))
            }
            Some(memo) => Ok(memo),
        })
    }

    /// `asked_in` is the transcript's entry, as (session, seq), in whose turn the forgetting was asked for.
    pub fn forget(&self, tx: &mut Tx, key: &str, asked_in: Option<(i64, i64)>) -> Result<Result<(), String>> {
        let memo = match self.forgettable(tx, key)? {
            Ok(memo) => memo,
            Err(why) => return Ok(Err(why)),
        };
        let (space, eraser) = (self.lock(tx)?, Eraser::new(&memo));
        self.remove(tx, key)?;
        tx.remove_memo(space.id, key)?;

        let is_a_summary = matches!(memo.kind, MemoKind::Episode | MemoKind::Reflection);
        let told_in = match memo.source {
            Some(Source::Transcript { session, last, .. }) if !is_a_summary => Some((session, last)),
            _ => None,
        };
        let strict = if eraser.words.telling().count() <= BRIEF_WORDS { Likeness::AnyWord } else { Likeness::Half };
        let (sessions, mut exposed) = (tx.sessions_near(&space)?, tx.shown_in(space.id, key)?);
        exposed.retain(|place| Some(*place) != told_in);
        exposed.extend(told_in.into_iter().chain(asked_in));
        for &place @ (session, seq) in &exposed {
            for line in tx.turn_around(session, seq)? {
                let (is_said, is_its_turn) = (line.kind == EntryKind::Said, Some(place) == told_in);
                // A question that merely brought it up is the person's own.
                let likeness = if is_said && !is_its_turn && Some(place) != asked_in { Likeness::Most } else { strict };
                let is_the_entry = is_its_turn && memo.kind == MemoKind::Turn && line.seq == seq;
                let is_the_source = is_its_turn && memo.kind == MemoKind::Fact && is_said;
                tx.rewrite_line(session, &line, &|text| match eraser.erase(text, likeness) {
                    // A message that shares no word with the fact that was made of it is in another language.
                    erased if is_the_entry || (is_the_source && !erased.contains(STRUCK)) => STRUCK.to_owned(),
                    erased => erased,
                })?;
            }
        }
        for (session, context_start) in sessions {
            let is_exposed = |before| exposed.iter().any(|(there, seq)| *there == session && *seq < before);
            let likeness = if is_exposed(context_start) { strict } else { Likeness::Half };
            tx.rewrite_summary(session, &|text| eraser.erase(text, likeness))?;
            let likeness = if is_exposed(i64::MAX) { strict } else { Likeness::Most };
            tx.rewrite_pending(session, &|text| eraser.erase(text, likeness))?;
            tx.rewrite_posts(session, (0, i64::MAX), &|text| eraser.erase(text, Likeness::Most))?;
        }
        if space.scope == OWNER {
            tx.rewrite_responses(&|text| eraser.erase(text, Likeness::Half))?;
        }
        if !is_a_summary {
            for memory in [self.clone()].into_iter().chain(self.readers()) {
                memory.erase_echoes(tx, &memo, &eraser)?;
                memory.erase_in_summaries(tx, &exposed, &eraser, strict)?;
            }
        }
        Ok(Ok(()))
    }

    /// Messages that repeat it, wherever they are.
    fn erase_echoes(&self, tx: &mut Tx, memo: &Memo, eraser: &Eraser) -> Result<()> {
        while self.file_transcripts(tx)? {}
        let (erase, mut echoes) = (|text: &str| eraser.erase(text, Likeness::Most), Vec::new());
        let mut check = |memo: Memo| {
            if let (MemoKind::Turn, Some(Source::Transcript { session, first, .. })) = (memo.kind, memo.source)
                && erase(&memo.text) != memo.text
            {
                echoes.push((session, first));
            }
        };
        // This search reads only the latest of what the index lacks, and may find the index damaged.
        let indexed = self.indexed(tx)?;
        self.search_at_once(tx, &memo.text, MAX_ECHOES)?.into_iter().for_each(|found| check(found.memo));
        let indexed = indexed.min(self.indexed(tx)?);
        self.for_each(tx, MemoKind::Turn, indexed, check)?;
        for (session, seq) in echoes {
            tx.turn_around(session, seq)?.iter().try_for_each(|line| tx.rewrite_line(session, line, &erase))?;
        }
        Ok(())
    }

    fn erase_in_summaries(&self, tx: &mut Tx, exposed: &[(i64, i64)], eraser: &Eraser, strict: Likeness) -> Result<()> {
        let mut derived = Vec::new();
        for kind in [MemoKind::Episode, MemoKind::Reflection] {
            let mut changed = Vec::new();
            self.for_each(tx, kind, 0, |memo| {
                // Each episode is written from the one before, so all that come after the turn may tell of it.
                let is_derived = match &memo.source {
                    Some(Source::Transcript { session, last, .. }) => {
                        exposed.iter().any(|(there, seq)| there == session && seq <= last)
                    }
                    Some(Source::Episodes(keys)) => keys.iter().any(|key| derived.contains(key)),
                    None => false,
                };
                let text = eraser.erase(&memo.text, if is_derived { strict } else { Likeness::Half });
                derived.extend(is_derived.then(|| memo.key.clone()));
                changed.extend((text != memo.text).then_some(Memo { text, ..memo }));
            })?;
            if !changed.is_empty() {
                self.put(tx, &changed)?;
            }
            // They may have been recalled in their turn.
            let space = self.lock(tx)?;
            for memo in changed {
                for (session, seq) in tx.shown_in(space.id, &memo.key)? {
                    let erase = |text: &str| eraser.erase(text, Likeness::Half);
                    tx.turn_around(session, seq)?.iter().try_for_each(|line| tx.rewrite_line(session, line, &erase))?;
                }
            }
        }
        Ok(())
    }

    fn for_each(&self, tx: &mut Tx, kind: MemoKind, mut after: i64, mut visit: impl FnMut(Memo)) -> Result<()> {
        loop {
            let page = self.after(tx, kind, after, PAGE)?;
            let Some(last) = page.last() else { return Ok(()) };
            after = last.seq;
            page.into_iter().for_each(|Filed { memo, .. }| visit(memo));
        }
    }
}

impl Memories {
    /// Deletes a session's transcript, and the episodes and reflections that came of it. Facts stay.
    pub fn erase_session(&self, tx: &mut Tx, session: i64) -> Result<()> {
        self.check_backend(tx)?;
        tx.erase_session(session)?;
        for (space, kind, key) in tx.memos_from(session)? {
            let Space { id, agent, scope, .. } = space;
            let mut keys = vec![key];
            if kind == MemoKind::Episode {
                let scoped = Scoped::new(self.clone(), &agent, &scope);
                scoped.for_each(tx, MemoKind::Reflection, 0, |memo| {
                    let cites_it = matches!(&memo.source, Some(Source::Episodes(cited)) if cited.contains(&keys[0]));
                    keys.extend(cites_it.then_some(memo.key));
                })?;
                keys.iter().try_for_each(|key| scoped.remove(tx, key))?;
            }
            keys.iter().try_for_each(|key| tx.remove_memo(id, key))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_an_entry_strikes_itself_and_leaves_an_unrelated_text() {
        let eraser = |text: &str| Eraser::new(&crate::memory::memo(MemoKind::Fact, text.into(), String::new(), 0));
        fuzzer::text(
            &["[Tue 2031-03-04 12:00] Ann: The PIN is 4711. 密码。\n\n[From memory: x]\n- (m1, 2031) é!"],
            |text| {
                assert_eq!(eraser("Keeps zebras").erase(text, Likeness::AnyWord), text);
                let told = format!("Keeps zebras. {text}");
                assert!(eraser(&told).erase(&told, Likeness::AnyWord).starts_with(STRUCK));
            },
        );
    }
}
