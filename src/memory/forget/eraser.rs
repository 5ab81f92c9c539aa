//! What of a text goes with an entry, and what only might.
//!
//! Sure are the entry's lines in recalls, its distinctive values, and a sentence or a clause that says what it says and
//! no more. A sentence that merely shares words or a common value with it is doubtful, and stays.

use std::collections::BTreeSet;

use super::gist::{Gist, VALUE, clauses, has_subject, signed_words, stands_alone};
use super::label::Label;
use super::values::{Found, Values, is_year, skeleton};
use crate::conversations::{FROM_MEMORY, as_written, own_words};
use crate::memory::catalogue::{MemoryEntry, MemoryKind};
use crate::memory::render::line_start;
use crate::memory::text;

pub const STRUCK: &str = "[forgotten]";
/// Between an entry's id and the mark of one of its sentences.
pub const PART: char = '~';
/// A sentence with fewer telling words may be the same as one of a message's by chance.
const DISTINCT_WORDS: usize = 3;
/// With more words and values than this, looking for each is no quicker than reading the text.
const MAX_CUES: usize = 64;

/// A shorter number may be anything, even beside the entry's label.
const TELLING_DIGITS: usize = 3;
const BEFORE_A_YEAR: [&str; 6] = ["in", "from", "since", "until", "year", "seit"];

/// How a text is known to be related to the entry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bond {
    None,
    /// It is of a turn in which the entry was told, shown or asked for.
    Turn,
    /// It is the message that a fact was made from.
    Source,
    /// It answers a message that told the entry or asked for it, so a number of the entry's is that number.
    Repeat,
    /// It was written from such a turn, and so may speak of the person as "she" or "they".
    Summary,
}

#[derive(Default)]
pub struct Eraser {
    /// How the lines begin that show the entry in a recall, a search or a report.
    line_starts: Vec<String>,
    distinctive: Values,
    common: Values,
    label: Label,
    has_plain_password: bool,
    /// A fact's sentences that say whom they are about, and so mean the same within a longer one.
    quotations: Values,
    /// The word that answers a question about an entry that has no value: `Graz`, of `Lives in Graz`.
    answer: Values,
    /// One for each of its sentences.
    statements: Vec<Gist>,
    words: BTreeSet<String>,
    is_fact: bool,
    /// A text that has none of these in its skeleton has nothing to do with the entry.
    cues: BTreeSet<String>,
}

impl Eraser {
    /// One that only takes out the lines that show entries whose ids begin so.
    pub fn of_lines(id_starts: &[String]) -> Self {
        Self { line_starts: id_starts.iter().map(|start| format!("- ({start}")).collect(), ..Self::default() }
    }

    /// `kept` are the other facts of the scope. A value that one of them holds for a reason of its own is common.
    pub fn new(entry: &MemoryEntry, kept: &[&str]) -> Self {
        let is_a_summary = matches!(entry.kind, MemoryKind::Episode | MemoryKind::Reflection);
        // A summary's values are its conversation's, which is not being forgotten.
        let mut found = if is_a_summary { Found::default() } else { Found::in_text(&entry.text) };
        let first = Self::with(entry, found.clone());
        for fact in kept.iter().filter(|fact| !first.is_all_of(fact)) {
            found.share_with(fact);
        }
        Self::with(entry, found)
    }

    fn with(entry: &MemoryEntry, Found { distinctive, common, has_plain_password, .. }: Found) -> Self {
        let line_starts = vec![line_start(&entry.key), format!("- ({}{PART}", entry.key)];
        let mut eraser = Self {
            line_starts,
            distinctive,
            label: Label::of(&entry.text, &common),
            common,
            has_plain_password,
            is_fact: entry.kind == MemoryKind::Fact,
            ..Self::default()
        };
        eraser.statements = text::sentences(&entry.text).map(|sentence| eraser.gist(sentence)).collect();
        eraser.statements.retain(|statement| !statement.words.is_empty());
        for sentence in text::sentences(&entry.text).filter(|_| entry.kind == MemoryKind::Fact) {
            if !eraser.gist(sentence).has_value() && has_subject(sentence) && signed_words(sentence).next().is_none() {
                eraser.quotations.insert(sentence);
            }
        }
        eraser.words = eraser.statements.iter().flat_map(|statement| statement.words.clone()).collect();
        if let ([statement], true) = (&eraser.statements[..], eraser.distinctive.is_empty() && eraser.common.is_empty())
            && eraser.is_fact
            && !statement.last_word.starts_with(text::is_dense_letter)
        {
            eraser.answer.insert(&statement.last_word);
        }
        // A stem may end otherwise than its word, as `citi` does.
        let starts = eraser.words.iter().map(|word| String::from_iter(skeleton(word).chars().take(4)));
        let starts = starts.map(|start| start.strip_suffix('i').map_or(start.clone(), String::from));
        let values = [&eraser.distinctive, &eraser.common, &eraser.answer].into_iter().flat_map(Values::iter);
        eraser.cues = starts.chain(values.map(String::from)).collect();
        eraser
    }

    /// Also takes out the lines that show the entry of this id.
    pub fn add_lines_of(&mut self, key: &str) {
        self.line_starts.push(line_start(key));
    }

    fn gist(&self, sentence: &str) -> Gist {
        Gist::of(&self.distinctive.replace_own(&sentence.replace(STRUCK, ""), &format!(" {VALUE} ")))
    }

    /// A quick test that most texts fail.
    pub fn may_concern(&self, text: &str) -> bool {
        let has_cue = || {
            let skeleton = skeleton(text);
            self.cues.iter().any(|cue| skeleton.contains(cue))
        };
        self.line_starts.iter().any(|start| text.contains(start))
            || (!self.cues.is_empty() && (self.cues.len() > MAX_CUES || has_cue()))
    }

    pub fn erase(&self, text: &str, bond: Bond) -> String {
        if !self.may_concern(text) {
            return text.to_owned();
        }
        if bond == Bond::Source {
            return self.erase_source(text);
        }
        let mut erased = String::new();
        for line in text.split_inclusive('\n').filter(|line| !self.line_starts.iter().any(|it| line.starts_with(it))) {
            // Our own headings, and the time before a message, say nothing of it.
            if line.starts_with(FROM_MEMORY) || !self.may_concern(line) {
                erased += line;
                continue;
            }
            let skipped = if erased.is_empty() { own_words(line).len() - as_written(line).len() } else { 0 };
            erased += &line[..skipped];
            erased.extend(text::sentences(&line[skipped..]).map(|sentence| self.erase_sentence(sentence, bond)));
        }
        // A value may span two sentences or lines.
        self.quotations.replace_if(&self.distinctive.replace_own(&erased, STRUCK), STRUCK, stands_alone)
    }

    fn erase_sentence(&self, sentence: &str, bond: Bond) -> String {
        let whole = self.gist(sentence);
        if self.restates(&whole, bond) {
            return struck(sentence);
        }
        let erase_clause = |clause: &str| {
            let gist = Gist { is_question: whole.is_question && clause.contains(['?', '？']), ..self.gist(clause) };
            let is_about_it = || gist.stays_within(&self.words) && self.has_its_subject(&gist, bond);
            match bond {
                // With its value gone it says nothing, and the next clause may need its subject.
                _ if gist.has_value() => clause.to_owned(),
                _ if self.restates(&gist, bond) => struck(clause),
                _ if (bond != Bond::None || self.has_plain_password) && is_about_it() => {
                    self.answer.replace(&self.common.replace(clause, STRUCK), STRUCK)
                }
                _ => clause.to_owned(),
            }
        };
        let erased: String = clauses(sentence).into_iter().map(erase_clause).collect();
        self.common.replace_if(&erased, STRUCK, |before, after| {
            let value = &erased[before.len()..erased.len() - after.len()];
            let previous = before.split_whitespace().next_back().unwrap_or_default().to_lowercase();
            let reads_as_year = is_year(value) && BEFORE_A_YEAR.contains(&previous.as_str());
            value.matches(char::is_numeric).count() >= TELLING_DIGITS
                && ((bond == Bond::Repeat && !reads_as_year) || self.label.ends(before))
        })
    }

    fn has_its_subject(&self, gist: &Gist, bond: Bond) -> bool {
        bond == Bond::Summary || !gist.names_someone_else || self.statements.iter().any(|it| it.names_someone_else)
    }

    fn restates(&self, gist: &Gist, bond: Bond) -> bool {
        self.statements.iter().any(|statement| {
            if !statement.words.is_subset(&gist.words) || !gist.stays_within(&statement.words) {
                return false;
            }
            let is_a_whole_fact = self.is_fact && self.statements.len() == 1;
            let is_distinct = is_a_whole_fact || bond != Bond::None || statement.weight() >= DISTINCT_WORDS;
            // Or "It is vegetarian" would pass for "I am vegetarian".
            let lacks_subject = statement.weight() < 2 && statement.names_the_person && !gist.names_the_person;
            // A summary may tell of anything in the past tense.
            let has_other_tense =
                bond == Bond::None && gist.is_past.zip(statement.is_past).is_some_and(|(a, b)| a != b);
            statement.has_value()
                || (is_distinct
                    && (gist.is_negated, gist.is_question) == (statement.is_negated, statement.is_question)
                    && !has_other_tense
                    && self.has_its_subject(gist, bond)
                    && gist.has_names_in_order_of(statement)
                    && (!lacks_subject || bond == Bond::Summary))
        })
    }

    /// Whether another entry says the same and nothing else.
    pub fn is_all_of(&self, text: &str) -> bool {
        self.may_concern(text) && text::sentences(text).all(|sentence| self.restates(&self.gist(sentence), Bond::None))
    }

    /// For the message that a fact was made from, if nothing in it is sure: strikes its only clause that has all the
    /// fact's words, or else the fact's numbers.
    fn erase_source(&self, message: &str) -> String {
        let erased = self.erase(message, Bond::Turn);
        let has_all = |clause: &&str| !self.words.is_empty() && self.words.is_subset(&self.gist(clause).words);
        match Vec::from_iter(text::sentences(as_written(&erased)).flat_map(clauses).filter(has_all))[..] {
            _ if as_written(&erased).contains(STRUCK) => erased,
            [clause] => erased.replacen(clause, &struck(clause), 1),
            _ => self.erase(&erased, Bond::Repeat),
        }
    }

    /// Whether it has one of the entry's values that other things have too.
    pub fn holds_common(&self, text: &str) -> bool {
        self.may_concern(text) && (self.common.occur_in(text) || self.answer.occur_in(text))
    }

    /// Whether a message tells the entry's value, or asks for the entry and for nothing else. Right after a turn that did,
    /// "What was it again?" is such a question.
    pub fn invites_repeat(&self, message: &str, bond: Bond, follows_one: bool) -> bool {
        if self.holds_common(message) {
            return !self.holds_common(&self.erase(message, bond));
        }
        let gist = self.gist(message);
        (follows_one || !gist.words.is_disjoint(&self.words))
            && gist.stays_within(&self.words)
            && self.has_its_subject(&gist, Bond::None)
    }

    /// The sentences that might tell of the entry, in a text that it has been erased from.
    pub fn doubts<'a>(&self, text: &'a str) -> Vec<&'a str> {
        let is_doubtful = |sentence: &&str| {
            let gist = self.gist(sentence);
            let is_like = |statement: &Gist| {
                let shared = statement.words.intersection(&gist.words).count();
                2 * shared >= statement.words.len() && (shared >= 2 || shared == statement.words.len())
            };
            let may_tell = !gist.is_question && !sentence.contains(STRUCK);
            self.holds_common(sentence)
                || self.distinctive.occur_in(sentence)
                || (may_tell && self.statements.iter().any(is_like))
        };
        let sentences = text::sentences(if self.may_concern(text) { text } else { "" });
        sentences.filter(|sentence| self.may_concern(sentence)).filter(is_doubtful).collect()
    }

    /// For a report, which must not store a value again.
    pub fn without_values(&self, text: &str) -> String {
        self.common.replace(&self.distinctive.replace(text, "…"), "…")
    }
}

/// What stands in for a sentence or a clause. The space around it stays.
pub fn struck(sentence: &str) -> String {
    let start = sentence.len() - sentence.trim_start().len();
    [&sentence[..start], STRUCK, &sentence[start.max(sentence.trim_end().len())..]].concat()
}
