//! What a fact calls its number, such as `PIN` or `salary`. Beside that word the number is the fact's, however common it is.

use std::collections::BTreeSet;

use super::gist::Gist;
use super::values::{Values, names_a_secret};
use crate::memory::text;

/// Between a label and its number.
const LINKS: [&str; 9] = ["is", "was", "of", "at", "to", "now", "still", "about", "ist"];
const OF_THE_PERSON: [&str; 6] = ["my", "your", "user's", "the", "meine", "deine"];

#[derive(Default)]
pub struct Label {
    /// As stems.
    words: BTreeSet<String>,
    is_secret: bool,
}

impl Label {
    /// Of a fact such as `My salary is 85000`, whose `common` value follows its subject.
    pub fn of(fact: &str, common: &Values) -> Self {
        let parts = [" is ", " ist ", ": "].iter().find_map(|link| fact.split_once(link));
        let subject = parts.filter(|(_, rest)| common.occur_in(rest)).map_or("", |(subject, _)| subject);
        Self { words: Gist::of(subject).words, is_secret: names_a_secret(subject) }
    }

    /// Whether `text` ends in the label, as `with your salary of` does, and `Tom's salary is` does not.
    pub fn ends(&self, text: &str) -> bool {
        let words = text.rsplit(|c: char| !c.is_alphanumeric() && !"'’".contains(c)).filter(|word| !word.is_empty());
        let words = words.map(|word| word.to_lowercase().replace('’', "'"));
        let mut words = words.skip_while(|word| LINKS.contains(&word.as_str())).peekable();
        let stem = |word: &str| text::stem(&text::fold(word.trim_end_matches("'s")));
        let mut named = BTreeSet::new();
        while let Some(word) = words.next_if(|word| self.words.contains(&stem(word))) {
            named.insert(stem(&word));
        }
        let before = words.next().unwrap_or("my".into());
        let is_the_persons = OF_THE_PERSON.contains(&before.as_str());
        let is_anothers = before.ends_with("'s") || Gist::of(&before).names_someone_else;
        match self.is_secret {
            true => named.iter().any(|word| names_a_secret(word)) && (is_the_persons || !is_anothers),
            false => !named.is_empty() && named == self.words && is_the_persons,
        }
    }
}
