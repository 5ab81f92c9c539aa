//! What a text asks for. There is no query syntax, so any text is a valid query.

use std::collections::HashMap;

use super::dates::When;
use super::text::Token;
use super::{text, words};
use crate::clock::Millis;

/// Of a longer text, the start and the end are the query.
const MAX_BYTES: usize = 4000;
const MAX_CLUES: usize = 400;
/// A single character of a script without spaces says less than a pair.
const CHARACTER_WEIGHT: f32 = 0.3;

#[derive(Clone, Debug)]
pub struct Query {
    pub text: String,
    /// Every term that is looked up. Clues point into it.
    pub terms: Vec<String>,
    /// Where each of them is in `terms`.
    places: HashMap<String, usize>,
    pub clues: Vec<Clue>,
    pub when: Option<When>,
    pub date_term: Option<usize>,
    pub now: Millis,
}

/// One word of the query.
#[derive(Clone, Debug)]
pub struct Clue {
    pub exact: usize,
    pub root: Option<usize>,
    pub speaker: usize,
    pub weight: f32,
    /// It says what the text is about.
    pub telling: bool,
}

struct Word {
    term: String,
    weight: f32,
    telling: bool,
}

impl Query {
    pub fn parse(text: &str, now: Millis) -> Self {
        let text = match tools::head_and_tail(text, MAX_BYTES) {
            (head, tail) if text.len() > MAX_BYTES => format!("{head} {tail}"),
            _ => text.to_owned(),
        };
        let tokens = text::tokens(&text);
        let when = When::named_in(&tokens, now);
        let mut query =
            Self { text, terms: Vec::new(), places: HashMap::new(), clues: Vec::new(), when, date_term: None, now };
        let mut words = Vec::from_iter(tokens.iter().flat_map(words_of));
        if when.is_some() || words.iter().any(|word| word.telling) {
            words.retain(|word| word.telling || word.weight < 1.0);
        }
        words.sort_by_key(|word| !word.telling);
        for Word { term, weight, telling } in words {
            if query.clues.len() < MAX_CLUES && !term.is_empty() && !query.places.contains_key(&term) {
                let root = text::root(&term).map(|root| query.look_up(root));
                let speaker = query.look_up(text::spoken_by(&term));
                let exact = query.look_up(term);
                query.clues.push(Clue { exact, root, speaker, weight, telling });
            }
        }
        query.date_term = when.and_then(When::term).map(|term| query.look_up(term));
        query
    }

    fn look_up(&mut self, term: String) -> usize {
        *self.places.entry(term).or_insert_with_key(|term| {
            self.terms.push(term.clone());
            self.terms.len() - 1
        })
    }

    pub fn telling(&self) -> impl Iterator<Item = &Clue> {
        self.clues.iter().filter(|clue| clue.telling)
    }

    /// How often each of the query's terms is among `terms`.
    pub fn count_in(&self, terms: &[String]) -> Vec<u32> {
        let mut counts = vec![0; self.terms.len()];
        terms.iter().filter_map(|term| self.places.get(term)).for_each(|place| counts[*place] += 1);
        counts
    }

    /// How many of its telling words `text` has, in any form.
    pub fn shared_with(&self, text: &str) -> usize {
        let counts = self.count_in(&text::terms(text));
        self.telling().filter(|clue| counts[clue.root.unwrap_or(clue.exact)] > 0).count()
    }
}

fn words_of(token: &Token) -> Vec<Word> {
    match token {
        Token::Word(word) => {
            vec![Word { term: text::stem(word), weight: 1.0, telling: !words::is_filler(&text::fold(word)) }]
        }
        Token::Run(run) => {
            let is_filler = |at: usize| run.get(at).is_none_or(|character| words::is_filler_character(*character));
            let pairs = run.windows(2).enumerate().map(|(at, pair)| {
                let telling = !is_filler(at) && !is_filler(at + 1);
                Word { term: String::from_iter(pair), weight: if telling { 1.0 } else { CHARACTER_WEIGHT }, telling }
            });
            // With nothing but fillers beside it, a character is a word.
            let characters = (0..run.len()).filter(|at| !is_filler(*at) || run.len() == 1).map(|at| {
                let telling = !is_filler(at) && is_filler(at.wrapping_sub(1)) && is_filler(at + 1);
                Word { term: run[at].into(), weight: if telling { 1.0 } else { CHARACTER_WEIGHT }, telling }
            });
            pairs.chain(characters).collect()
        }
    }
}
