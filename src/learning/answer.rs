//! Reads the model's answer. A change counts only if it quotes a person, and names only facts that were shown.

use serde::Deserialize;

use super::prompt::{MAX_CHANGES, Prompt};
use super::proposals::Proposal;
use crate::memory::{MemoryEntry, clean};

const MAX_FACT_BYTES: usize = 400;
/// A shorter quote is found in any message.
const MIN_QUOTE_BYTES: usize = 6;
/// One answer retires no more, so that a confused model cannot empty the memory.
const MAX_RETIRED: usize = 10;

#[derive(Default)]
pub struct Answer {
    pub(super) changes: Vec<Change>,
    pub(super) skill: Option<Proposal>,
    /// The model had untrusted text in view.
    pub(super) untrusted: bool,
}

pub(super) struct Change {
    /// The message that it quotes, and the quote's letters and digits.
    pub seq: i64,
    pub quote: String,
    pub fact: Option<String>,
    pub pin: bool,
    pub retires: Vec<MemoryEntry>,
}

/// Models write `null` for what they leave out.
#[derive(Deserialize)]
struct Written {
    changes: Option<Vec<WrittenChange>>,
    skill: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct WrittenChange {
    quote: Option<String>,
    fact: Option<String>,
    replaces: Option<Vec<usize>>,
    pin: Option<bool>,
}

/// Its letters and digits in lower case, so that a quote holds whatever its punctuation.
pub(super) fn letters(text: &str) -> String {
    text.chars().filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Answer {
    /// `None` if the text is not what was asked for.
    pub fn parse(text: &str, prompt: &Prompt) -> Option<Self> {
        let Written { changes, skill } = serde_json::from_str(text.get(text.find('{')?..=text.rfind('}')?)?).ok()?;
        let changes = changes.into_iter().flatten().filter_map(|change| change.checked(prompt));
        let changes = Vec::from_iter(changes.take(MAX_CHANGES));
        let skill = skill.filter(|_| prompt.asks_for_skill).and_then(Proposal::parse);
        let retired: usize = changes.iter().map(|change| change.retires.len()).sum();
        (retired <= MAX_RETIRED).then_some(Self { changes, skill, untrusted: prompt.untrusted })
    }
}

impl WrittenChange {
    fn checked(self, prompt: &Prompt) -> Option<Change> {
        let quote = Some(letters(&self.quote?)).filter(|quote| quote.len() >= MIN_QUOTE_BYTES)?;
        let seq = prompt.said.iter().rfind(|line| letters(&line.text).contains(&quote))?.seq;
        let fact = match self.fact.filter(|fact| !fact.trim().is_empty()) {
            Some(fact) if letters(&fact).is_empty() => return None,
            Some(fact) => Some(clean(&Vec::from_iter(fact.split_whitespace()).join(" "), MAX_FACT_BYTES).ok()?),
            None => None,
        };
        let shown = |number: usize| prompt.facts.get(number.checked_sub(1)?).cloned();
        let retires = self.replaces.into_iter().flatten().map(shown).collect::<Option<_>>()?;
        Some(Change { seq, quote, fact, pin: self.pin == Some(true), retires })
    }
}
