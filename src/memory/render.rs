//! Memories as the model reads them: one line each, with the id by which it can be replaced or forgotten.

use anyhow::Result;
use jiff::tz::TimeZone;

use super::catalogue::{MemoryEntry, MemoryKind, SpaceId};
use super::query::Query;
use super::{Found, Scoped, text};
use crate::clock;
use crate::conversations::FROM_MEMORY;

const MAX_RECALLED: usize = 5;
const RECALLED_LINE_BYTES: usize = 400;
/// What scores below this share of the best is left out.
const CLOSE_TO_THE_BEST: f32 = 0.4;

/// Text for a prompt, and where it came from.
#[derive(Debug, Default)]
pub struct Recall {
    pub text: String,
    pub untrusted: bool,
    /// Each as (space, key).
    pub sources: Vec<(SpaceId, String)>,
}

impl Recall {
    pub(super) fn headed(heading: &str) -> Self {
        Self { text: format!("{FROM_MEMORY}: {heading}]"), ..Self::default() }
    }

    /// Adds the line if it fits in `budget`.
    pub(super) fn add(&mut self, found: Found, line: &str, budget: usize) {
        if self.text.len() + line.len() < budget {
            self.text.extend(["\n", line]);
            self.untrusted |= found.entry.untrusted;
            self.sources.push((found.space, found.entry.key));
        }
    }
}

impl Scoped {
    /// Whether a recall could find anything, told without asking the store.
    pub fn may_recall(&self, has_catalogue: bool) -> bool {
        self.memories.is_on() && (has_catalogue || self.has_other_sources())
    }

    /// What bears on `message` and is not in the prompt yet, within `budget` bytes.
    pub async fn recall(
        &self,
        message: &str,
        budget: usize,
        zone: &TimeZone,
        in_prompt: impl Fn(&str) -> bool,
    ) -> Result<Option<Recall>> {
        let mut recall = Recall::headed("these may bear on the message. Where they disagree, the newer holds");
        let found = self.relevant(message, 2 * MAX_RECALLED).await?;
        let (least, mut has_episode) = (found.first().map_or(0.0, |best| CLOSE_TO_THE_BEST * best.score), false);
        for found in found.into_iter().filter(|found| found.score >= least) {
            // Episodes repeat one another.
            let is_a_repeat = found.entry.kind == MemoryKind::Episode && std::mem::replace(&mut has_episode, true);
            let line = line_about(&found.entry, message, RECALLED_LINE_BYTES, zone);
            let is_known = in_prompt(&line) || (found.entry.kind != MemoryKind::Fact && in_prompt(&found.entry.text));
            if !is_a_repeat && !is_known && recall.sources.len() < MAX_RECALLED {
                recall.add(found, &line, budget);
            }
        }
        Ok(Some(recall).filter(|recall| !recall.sources.is_empty()))
    }
}

pub fn line_about(entry: &MemoryEntry, query: &str, limit: usize, zone: &TimeZone) -> String {
    let words = Vec::from_iter(excerpt(&entry.text, query, limit).split_whitespace()).join(" ");
    format!("{}{}) {words}", line_start(&entry.key), clock::day(entry.at, zone))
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
