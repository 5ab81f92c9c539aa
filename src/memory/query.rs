//! What a text asks for. There is no query syntax, so any text is a valid query.

use super::dates::When;
use super::text::Token;
use super::{text, words};
use crate::clock::Millis;

/// Of a longer text, the start and the end are the query.
const MAX_BYTES: usize = 2000;
const MAX_CLUES: usize = 48;
/// A single character of a script without spaces says less than a pair.
const CHARACTER_WEIGHT: f32 = 0.3;

#[derive(Clone, Debug)]
pub struct Query {
    pub text: String,
    /// Every term that is looked up. Clues point into it.
    pub terms: Vec<String>,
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
        let mut query = Self { text, terms: Vec::new(), clues: Vec::new(), when, date_term: None, now };
        let mut words = Vec::from_iter(tokens.iter().flat_map(words_of));
        if when.is_some() || words.iter().any(|word| word.telling) {
            words.retain(|word| word.telling || word.weight < 1.0);
        }
        words.sort_by_key(|word| !word.telling);
        for Word { term, weight, telling } in words {
            if query.clues.len() < MAX_CLUES && !term.is_empty() && !query.terms.contains(&term) {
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
        self.terms.iter().position(|known| *known == term).unwrap_or_else(|| {
            self.terms.push(term);
            self.terms.len() - 1
        })
    }

    pub fn telling(&self) -> impl Iterator<Item = &Clue> {
        self.clues.iter().filter(|clue| clue.telling)
    }

    /// How often each of the query's terms is among `terms`.
    pub fn count_in(&self, terms: &[String]) -> Vec<u32> {
        self.terms.iter().map(|wanted| terms.iter().filter(|term| *term == wanted).count() as u32).collect()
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
