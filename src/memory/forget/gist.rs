//! What a sentence says, as far as its words tell: enough to know a repetition from a sentence about someone else.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use crate::memory::text::{self, Token};
use crate::memory::words;

/// Stands in for any distinctive value, however it is spelled.
pub const VALUE: &str = "0value0";
const SIGNS: [char; 4] = ['+', '-', '−', '#'];
/// How the person speaks of themselves, and what a model calls them.
const THE_PERSON: &str = "i me my you your user owner person ich mein meine du je mon ma yo mi я 我 你 您 私";
const SOMEONE_ELSE: &str = "he she they him her his their them er il elle он она 他 她 它 彼";
const NEGATIONS: &str = "not no never t nicht kein keine pas не 不 没";
/// Search skips these, but they change what a sentence says.
const MEANINGFUL: &str = "like if would might before after";
/// Said around a fact when it is told, asked for or confirmed. They add nothing to it.
const SMALL_TALK: &str = "actually already alright btw course fact forget forgotten fyi good got great indeed keep \
    know memory mention mind note now recall remind right said save still sure understood way 记 住 忘 掉 已 经 下";

#[derive(Debug, Default)]
pub struct Gist {
    /// The stems of its telling words, or its characters in a script without spaces.
    pub words: BTreeSet<String>,
    /// Its words that begin with a capital, in their order.
    pub names: Vec<String>,
    pub last_word: String,
    pub names_the_person: bool,
    pub names_someone_else: bool,
    /// Whether it says "was" rather than "is", if it says either.
    pub is_past: Option<bool>,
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
        let written = sentence.split(|c: char| !c.is_alphanumeric() && !"'’".contains(c)).filter(|it| !it.is_empty());
        for (at, word) in written.enumerate().filter(|(_, word)| word.starts_with(char::is_uppercase)) {
            let name = word.split(['\'', '’']).next().unwrap_or(word).to_lowercase();
            if !words::is_filler(&name) {
                gist.names.push(name);
            } else if at > 0 && word.len() == 1 && word != "I" {
                // As in "vitamin D" and "size M", which search skips.
                gist.add(&name, false);
            }
        }
        gist.words.extend(signed_words(sentence).map(str::to_lowercase));
        gist
    }

    /// Unlike "Anna owes Tom" and "Tom owes Anna", which have the same words.
    pub fn has_names_in_order_of(&self, other: &Self) -> bool {
        let shared = |one: &Self, other: &Self| {
            let mut unseen = BTreeSet::from_iter(&other.names);
            Vec::from_iter(one.names.iter().filter(|name| unseen.remove(name)).cloned())
        };
        shared(self, other) == shared(other, self)
    }

    fn add(&mut self, word: &str, is_filler: bool) {
        let is_among = |list: &str| list.split(' ').any(|listed| listed == word);
        if is_among("was were am is are m re") {
            self.is_past.get_or_insert(is_among("was were"));
        }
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

/// The words that a sign tells apart, such as `A+` and `A-`, or `C#` and `C++`.
pub fn signed_words(sentence: &str) -> impl Iterator<Item = &str> {
    let words = sentence.split(|c: char| text::is_dense_letter(c) || !(c.is_alphanumeric() || SIGNS.contains(&c)));
    words.filter(|word| word.ends_with(SIGNS) && (1..=2).contains(&word.trim_end_matches(SIGNS).len()))
}

/// Unlike "Lives in Graz", which anyone's name may come before.
pub fn has_subject(sentence: &str) -> bool {
    let (lower, weight) = (sentence.trim_start().to_lowercase(), Gist::of(sentence).weight());
    let is_of_the_person = ["i ", "i'", "i’", "my ", "the user", "我", "用户"].iter().any(|it| lower.starts_with(it));
    (is_of_the_person && weight >= 1) || (lower.contains(" is ") && weight >= 2)
}

/// Whether words mean the same between `before` and `after` as they do alone. "Birthday is in May" does not after
/// "Anna's", nor "I have a dog" before "allergy".
pub fn stands_alone(before: &str, after: &str) -> bool {
    let is_in_word = |c: char| (c.is_alphanumeric() && !text::is_dense_letter(c)) || "'’".contains(c);
    let previous = before.strip_suffix(' ').and_then(|it| it.rsplit(|c| !is_in_word(c)).next()).unwrap_or_default();
    let previous = previous.to_lowercase().replace('’', "'");
    let is_anothers = previous.ends_with("'s") && !["it's", "that's"].contains(&&*previous)
        || previous.ends_with("s'")
        || ["his", "her", "their", "whose", "of"].contains(&&*previous);
    let next = after.strip_prefix([' ', '-', '\'', '’']).and_then(|it| it.split(|c| !is_in_word(c)).next());
    let goes_on = next.is_some_and(|word| {
        let is_aside = ["because", "since", "though", "today"].contains(&word);
        word == "s" || !(is_aside || Gist::of(word).stays_within(&BTreeSet::new()))
    });
    let has_a_sign = after.strip_prefix(SIGNS).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric));
    !is_anothers && !goes_on && !has_a_sign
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
