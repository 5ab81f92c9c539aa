//! What a sentence says, as far as its words tell: enough to know a repetition from a sentence about someone else.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use crate::memory::text::{self, Token};
use crate::memory::words;

/// Stands in for any distinctive value, however it is spelled.
pub const VALUE: &str = "0value0";
/// How the person speaks of themselves, and what a model calls them.
const THE_PERSON: &str = "i me my you your user owner person ich mein meine du je mon ma yo mi я 我 你 您 私";
const SOMEONE_ELSE: &str = "he she they him her his their them er il elle он она 他 她 它 彼";
const NEGATIONS: &str = "not no never t nicht kein keine pas не 不 没";
/// Search skips these, but they change what a sentence says.
const MEANINGFUL: &str = "like if would might";
/// Said around a fact when it is told, asked for or confirmed. They add nothing to it.
const SMALL_TALK: &str = "actually already alright btw course fact forget forgotten fyi good got great indeed keep \
    know memory mention mind note now recall remind right said save still sure understood way 记 住 忘 掉 已 经 下";

#[derive(Debug, Default)]
pub struct Gist {
    /// The stems of its telling words, or its characters in a script without spaces.
    pub words: BTreeSet<String>,
    pub last_word: String,
    pub names_the_person: bool,
    pub names_someone_else: bool,
    pub is_negated: bool,
    pub is_question: bool,
}

impl Gist {
    pub fn of(sentence: &str) -> Self {
        let mut gist = Self { is_question: sentence.trim_end().ends_with(['?', '？']), ..Self::default() };
        for token in text::tokens(&sentence.replace("用户", "我")) {
            match token {
                Token::Word(word) => gist.add(&word, words::is_filler(&text::fold(&word))),
                Token::Run(run) => {
                    run.into_iter().for_each(|it| gist.add(&it.to_string(), words::is_filler_character(it)))
                }
            }
        }
        gist
    }

    fn add(&mut self, word: &str, is_filler: bool) {
        let is_among = |list: &str| list.split(' ').any(|listed| listed == word);
        if is_among(THE_PERSON) {
            self.names_the_person = true;
        } else if is_among(SOMEONE_ELSE) {
            self.names_someone_else = true;
        } else if is_among(NEGATIONS) {
            self.is_negated = true;
        } else if !is_filler || is_among(MEANINGFUL) {
            self.words.insert(text::stem(word));
            self.last_word = word.to_owned();
        }
    }

    /// How many telling words it has. Two characters of a script without spaces count as one.
    pub fn weight(&self) -> usize {
        let halves = self.words.iter().map(|word| if word.starts_with(text::is_dense_letter) { 1 } else { 2 });
        halves.sum::<usize>() / 2
    }

    pub fn has_value(&self) -> bool {
        self.words.contains(VALUE)
    }

    /// Whether it tells of nothing beyond `words`.
    pub fn stays_within(&self, words: &BTreeSet<String>) -> bool {
        static STEMS: LazyLock<BTreeSet<String>> =
            LazyLock::new(|| SMALL_TALK.split_whitespace().map(text::stem).collect());
        self.words.difference(words).all(|word| STEMS.contains(word))
    }
}

/// Unlike "Lives in Graz", which anyone's name may come before.
pub fn has_subject(sentence: &str) -> bool {
    let (lower, weight) = (sentence.trim_start().to_lowercase(), Gist::of(sentence).weight());
    let is_of_the_person = ["i ", "i'", "i’", "my ", "the user", "我", "用户"].iter().any(|it| lower.starts_with(it));
    (is_of_the_person && weight >= 1) || (lower.contains(" is ") && weight >= 2)
}

/// The parts of a sentence that could stand alone, and the marks and words between them. Together they are the sentence.
pub fn clauses(sentence: &str) -> Vec<&str> {
    const JOINTS: [&str; 13] = [", ", "; ", ": ", " - ", "—", " – ", " and ", " but ", " so ", "，", "；", "：", "\""];
    let (mut parts, mut start) = (Vec::new(), 0);
    for (at, _) in sentence.char_indices() {
        if let Some(joint) = JOINTS.iter().find(|joint| at >= start && sentence[at..].starts_with(**joint)) {
            parts.extend([&sentence[start..at], *joint]);
            start = at + joint.len();
        }
    }
    parts.push(&sentence[start..]);
    parts
}
