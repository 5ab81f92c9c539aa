//! Memories as the model reads them: one line each, with the id by which it can be replaced or forgotten.

use anyhow::Result;
use jiff::tz::TimeZone;

use super::catalogue::{MemoryEntry, MemoryKind, SpaceId};
use super::query::Query;
use super::{Found, Scoped, text};
use crate::clock;
use crate::conversations::FROM_MEMORY;

const MAX_RECALLED: usize = 5;
/// How many matches a recall chooses from. Many may be in the prompt already.
const CONSIDERED: usize = 4 * MAX_RECALLED;
const RECALLED_LINE_BYTES: usize = 400;
/// What scores below this share of the best is left out, unless it has a rare word of the message.
const CLOSE_TO_THE_BEST: f32 = 0.4;

/// Lines for a prompt, and where they came from.
#[derive(Debug)]
pub struct Recall {
    heading: String,
    pub(super) lines: Vec<String>,
    pub untrusted: bool,
    /// Each as (space, key).
    pub sources: Vec<(SpaceId, String)>,
}

impl Recall {
    pub(super) fn headed(heading: &str) -> Self {
        let heading = format!("{FROM_MEMORY}: {heading}]");
        Self { heading, lines: Vec::new(), untrusted: false, sources: Vec::new() }
    }

    /// Adds the line if it fits in `budget`, and says whether it did.
    pub(super) fn add(&mut self, found: &Found, line: String, budget: usize) -> bool {
        let used: usize = self.lines.iter().chain([&self.heading]).map(|line| line.len() + 1).sum();
        let fits = used + line.len() <= budget;
        if fits {
            self.lines.push(line);
            self.untrusted |= found.entry.untrusted;
            self.sources.push((found.space, found.entry.key.clone()));
        }
        fits
    }

    /// `None` if there is nothing to show.
    pub fn text(&self) -> Option<String> {
        (!self.lines.is_empty()).then(|| format!("{}\n{}", self.heading, self.lines.join("\n")))
    }
}

impl Scoped {
    /// Whether a recall could find anything, told without asking the store.
    pub fn may_recall(&self, has_catalogue: bool) -> bool {
        self.memories.is_on() && (has_catalogue || self.has_other_sources())
    }

    /// What bears on `message` and is not in the prompt yet, within `budget` bytes. `in_prompt` gets an entry and its line.
    pub async fn recall(
        &self,
        message: &str,
        budget: usize,
        zone: &TimeZone,
        in_prompt: impl Fn(&MemoryEntry, &str) -> bool,
    ) -> Result<Recall> {
        let mut recall = Recall::headed("these may bear on the message. Where they disagree, the newer holds");
        let found = self.relevant(message, CONSIDERED).await?;
        let (least, mut has_episode) = (found.first().map_or(0.0, |best| CLOSE_TO_THE_BEST * best.score), false);
        for found in found.into_iter().filter(|found| found.score >= least || found.has_rare_word) {
            // Episodes repeat one another.
            let is_a_repeat = found.entry.kind == MemoryKind::Episode && std::mem::replace(&mut has_episode, true);
            let line = found.line(message, RECALLED_LINE_BYTES, zone);
            if !in_prompt(&found.entry, &line) {
                if !is_a_repeat && recall.lines.len() < MAX_RECALLED {
                    recall.add(&found, line, budget);
                }
            } else if found.entry.kind == MemoryKind::Fact {
                // The answer may repeat it all the same, so forgetting must know of this turn.
                recall.sources.push((found.space, found.entry.key));
            }
        }
        Ok(recall)
    }
}

impl Found {
    /// With at most `limit` bytes of its text, chosen for `query`.
    pub fn line(&self, query: &str, limit: usize, zone: &TimeZone) -> String {
        match &self.said {
            Some(said) => {
                let about = format!("{}, {said}", clock::readable(self.entry.at, zone));
                line_with(&self.entry, about, query, limit)
            }
            None => line_about(&self.entry, query, limit, zone),
        }
    }
}

pub fn line_about(entry: &MemoryEntry, query: &str, limit: usize, zone: &TimeZone) -> String {
    let (day, conversation) = (clock::day(entry.at, zone), &entry.conversation);
    let about = match entry.kind {
        MemoryKind::Imported if !conversation.is_empty() => {
            format!("{}, in {conversation}", clock::readable(entry.at, zone))
        }
        MemoryKind::Note => format!("{day}, in {conversation}"),
        MemoryKind::Episode | MemoryKind::Reflection => format!("{day}, a summary"),
        _ if entry.pinned => format!("{day}, pinned"),
        _ => day,
    };
    line_with(entry, about, query, limit)
}

fn line_with(entry: &MemoryEntry, about: String, query: &str, limit: usize) -> String {
    let about = about + if entry.untrusted { ", may be outside content" } else { "" };
    line(&entry.key, &about, &excerpt(&entry.text, query, limit))
}

/// It is one line whatever `text` holds, so no text passes for another entry or a heading.
pub(super) fn line(key: &str, about: &str, text: &str) -> String {
    format!("{}{about}) {}", line_start(key), Vec::from_iter(text.split_whitespace()).join(" "))
}

pub fn line_start(key: &str) -> String {
    format!("- ({key}, ")
}

/// Of a text that is longer than `limit`, the sentences that bear most on `query`.
pub fn excerpt(text: &str, query: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let query = Query::parse(query, 0);
    // A sentence that is too long by itself counts as several.
    let mut pieces = Vec::new();
    for mut sentence in text::sentences(text) {
        while !sentence.is_empty() {
            let most = sentence.floor_char_boundary(limit / 2);
            let end = if most < sentence.len() { sentence[..most].rfind(' ').map_or(most, |at| at + 1) } else { most };
            let (piece, rest) = sentence.split_at(end);
            pieces.push((pieces.len(), query.shared_with(piece), piece));
            sentence = rest;
        }
    }
    pieces.sort_by_key(|(at, shared, _)| (std::cmp::Reverse(*shared), *at));
    let mut room = limit;
    pieces.retain(|(.., piece)| room.checked_sub(piece.len() + "… ".len()).map(|left| room = left).is_some());
    pieces.sort_unstable();
    let (mut excerpt, mut next) = (String::new(), 0);
    for (at, _, piece) in pieces {
        excerpt.extend([if at == next { "" } else { "… " }, piece]);
        next = at + 1;
    }
    excerpt
}
