//! What a forget changed, and the doubtful places that it left for the person to pick.

use std::collections::{BTreeSet, VecDeque};

use durable::hash;
use serde::Serialize;

use super::eraser::{Eraser, PART};
use crate::memory::catalogue::{MemoryEntry, MemoryKind};
use crate::memory::render::{excerpt, line_start};
use crate::memory::text;
use crate::quoting::verbatim;

/// Of saved entries and tasks, and again of messages.
const MAX_LISTED: usize = 10;
const EXCERPT_BYTES: usize = 160;
/// How the id of a task's sentence begins.
pub const TASK: &str = "task:";

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub forgotten: Vec<String>,
    pub changed: Changed,
    pub doubtful: VecDeque<Doubt>,
    /// How many more there are than `doubtful` lists.
    pub unlisted: usize,
    /// What the person should also know, in sentences.
    pub remarks: Vec<String>,
    /// A doubtful place is untrusted text.
    #[serde(skip)]
    pub shows_untrusted: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Changed {
    pub messages: usize,
    pub summaries: usize,
    /// Other saved entries.
    pub memories: usize,
    pub tasks: BTreeSet<i64>,
    /// Calls, long outputs, and what waits in a queue.
    pub records: usize,
}

#[derive(Debug, Serialize)]
pub struct Doubt {
    /// Forgetting this id strikes the place.
    pub id: String,
    pub kind: &'static str,
    pub text: String,
}

/// The mark in a sentence's id. It comes from the words, so it holds while other sentences are struck.
pub fn mark(sentence: &str) -> String {
    let hash = hash::stable(sentence.trim());
    format!("{:04x}", (hash ^ (hash >> 24) ^ (hash >> 48)) & 0xffff)
}

impl Report {
    pub(super) fn doubt_entry(&mut self, eraser: &Eraser, entry: &MemoryEntry, sentences: &[&str]) {
        let kind = match entry.kind {
            MemoryKind::Fact => "fact",
            MemoryKind::Turn => "message",
            MemoryKind::Imported => "imported",
            MemoryKind::Episode | MemoryKind::Reflection => "summary",
            MemoryKind::Note => return,
        };
        let is_whole = text::sentences(&entry.text).nth(1).is_none();
        for sentence in sentences {
            self.shows_untrusted |= entry.untrusted;
            let id = if is_whole { entry.key.clone() } else { format!("{}{PART}{}", entry.key, mark(sentence)) };
            self.doubt(eraser, id, kind, sentence);
        }
    }

    pub(super) fn doubt_task(&mut self, eraser: &Eraser, task: i64, sentence: &str) {
        // A task's news may come from a webhook.
        self.shows_untrusted = true;
        self.doubt(eraser, format!("{TASK}{task}{PART}{}", mark(sentence)), "task", sentence);
    }

    /// The latest are listed.
    fn doubt(&mut self, eraser: &Eraser, id: String, kind: &'static str, sentence: &str) {
        let words = Vec::from_iter(sentence.split_whitespace()).join(" ");
        let text = excerpt(&eraser.without_values(&words), "", EXCERPT_BYTES);
        // Each summary repeats the one before, and picking a sentence strikes it from them all.
        if self.doubtful.iter().any(|it| it.id == id || (kind == "summary" && it.kind == kind && it.text == text)) {
            return;
        }
        let is_talk = |kind| matches!(kind, "message" | "imported");
        let alike =
            Vec::from_iter((0..self.doubtful.len()).filter(|at| is_talk(self.doubtful[*at].kind) == is_talk(kind)));
        if alike.len() == MAX_LISTED {
            self.doubtful.remove(alike[0]);
            self.unlisted += 1;
        }
        self.doubtful.push_back(Doubt { id, kind, text });
    }

    pub(super) fn remark(&mut self, remark: String) {
        if !self.remarks.contains(&remark) {
            self.remarks.push(remark);
        }
    }

    pub fn with_remarks(mut self, remarks: &[String]) -> Self {
        self.remarks.extend_from_slice(remarks);
        self
    }

    /// What changed, and the remarks.
    pub fn outcome(&self) -> String {
        let Changed { messages, summaries, memories, tasks, records } = &self.changed;
        let counts = [
            (messages, "message", "messages"),
            (summaries, "summary", "summaries"),
            (memories, "other memory", "other memories"),
            (records, "stored call or copy", "stored calls or copies"),
        ];
        let counts = counts.into_iter().filter(|(count, ..)| **count > 0);
        let counts = counts.map(|(count, one, many)| format!("{count} {}", if *count == 1 { one } else { many }));
        let places = Vec::from_iter(counts.chain(tasks.iter().map(|id| format!("task {id}")))).join(", ");
        let struck = (!places.is_empty()).then(|| format!("It is also struck from {places}."));
        Vec::from_iter(["Forgotten.".into()].into_iter().chain(struck).chain(self.remarks.clone())).join(" ")
    }

    /// As Markdown. `how_to_pick` is a sentence, which follows the doubtful places if there are any.
    pub fn describe(&self, how_to_pick: &str) -> String {
        if self.doubtful.is_empty() {
            return self.outcome();
        }
        // In the form of a recall, so that a place that is forgotten later leaves the stored report too.
        let line = |Doubt { id, kind, text }: &Doubt| format!("{}{kind}) {text}", line_start(id));
        let list = verbatim(&Vec::from_iter(self.doubtful.iter().map(line)).join("\n"));
        let more = if self.unlisted > 0 { format!(" A search finds {} older ones.", self.unlisted) } else { "".into() };
        format!("{}\n\nThese may be about something else, so they stay:\n{list}\n{how_to_pick}{more}", self.outcome())
    }
}
