//! What of a stretch may be learnt from. Files, pages, results, events and quotations are left out, and so is any answer
//! that was written with untrusted text in view.

use anyhow::Result;
use durable::{EntryKind, OWNER, Tx};
use providers::Message;

use super::Stretch;
use crate::clock::Millis;
use crate::conversations::{TranscriptEntry, as_written, read_entries};
use crate::memory::{MemoryEntry, MemoryKind, Scoped};
use crate::quoting::shortened;

/// A turn with this many calls is a hard errand.
pub const HARD_ERRAND_CALLS: usize = 5;
/// Of a longer stretch the end is read.
const MAX_ENTRIES: i64 = 1000;
const PAGE: i64 = 50;
pub const MAX_LINE_BYTES: usize = 2000;
const LATEST_FACTS: usize = 100;
/// With more facts than this, those that bear on the last messages are looked up, and come first.
const FEW_FACTS: usize = 20;
const MESSAGES_LOOKED_UP: usize = 20;

#[derive(Default)]
pub struct Talk {
    pub(super) lines: Vec<Line>,
    /// The last hard errand that ended in an answer.
    pub(super) errand: Option<Errand>,
    /// The scope's facts, with the likeliest to matter first.
    pub(super) facts: Vec<MemoryEntry>,
    pub(super) ended_at: Millis,
}

pub(super) struct Line {
    pub seq: i64,
    pub is_the_persons: bool,
    pub text: String,
}

#[derive(Default)]
pub(super) struct Errand {
    /// The entry that asked for it.
    pub seq: i64,
    pub calls: Vec<Call>,
    /// Untrusted text may have chosen its calls.
    pub untrusted: bool,
}

pub(super) struct Call {
    id: String,
    pub tool: String,
    pub arguments: String,
    pub failed: bool,
}

impl Talk {
    /// Each page is a transaction of its own, so that no message waits for a long stretch.
    pub async fn read(store: &durable::Store, memory: &Scoped, stretch: &Stretch) -> Result<Self> {
        let (session, end) = (stretch.session.id, stretch.entries.end);
        let (mut talk, mut turn) = (Self::default(), None);
        for first in (stretch.entries.start.max(end - MAX_ENTRIES)..end).step_by(PAGE as usize) {
            let page = move |tx: &mut Tx| read_entries(tx, session, first, end.min(first + PAGE));
            store.persist("read a conversation", page).await?.iter().for_each(|entry| talk.add(entry, &mut turn));
        }
        talk.errand = talk.errand.filter(|_| stretch.session.scope == OWNER);
        memory.refresh().await?;
        let scoped = memory.clone();
        let latest = move |tx: &mut Tx| scoped.latest(tx, &[MemoryKind::Fact], None, LATEST_FACTS);
        let mut latest = store.persist("read facts", latest).await?;
        latest.sort_by_key(|fact| !fact.pinned);
        let (looked_up, mut facts) = (if latest.len() > FEW_FACTS { MESSAGES_LOOKED_UP } else { 0 }, Vec::new());
        for line in talk.lines.iter().rev().filter(|line| line.is_the_persons).take(looked_up) {
            facts.extend(memory.relevant(&line.text, 3).await?.into_iter().map(|found| found.entry));
        }
        for fact in facts.into_iter().chain(latest).filter(|it| it.kind == MemoryKind::Fact && !it.untrusted) {
            if talk.facts.iter().all(|known| known.key != fact.key) {
                talk.facts.push(fact);
            }
        }
        Ok(talk)
    }

    /// `turn` is the errand that the last message began. A damaged entry says nothing.
    pub(super) fn add(&mut self, entry: &TranscriptEntry, turn: &mut Option<Errand>) {
        let Ok(message) = entry.message() else { return };
        let TranscriptEntry { seq, kind, untrusted, at, .. } = *entry;
        self.ended_at = at;
        if kind == EntryKind::Said {
            *turn = Some(Errand { seq, ..Errand::default() });
        }
        let text = match (kind, &message, turn.as_mut()) {
            (EntryKind::Said, ..) => &without_quotations(as_written(message.text())),
            (EntryKind::Reply, Message::Assistant(reply), Some(errand)) if !reply.calls.is_empty() => {
                errand.untrusted |= untrusted;
                errand.calls.extend(reply.calls.iter().map(|call| {
                    let arguments = shortened(&call.arguments, MAX_LINE_BYTES);
                    Call { id: call.id.clone(), tool: call.name.clone(), arguments, failed: true }
                }));
                ""
            }
            (EntryKind::Reply, _, Some(_)) => {
                self.errand = turn.take().filter(Errand::is_worth_a_skill).or(self.errand.take());
                message.text()
            }
            (_, Message::Result(result), Some(errand)) => {
                let call = errand.calls.iter_mut().rfind(|call| call.id == result.call_id);
                call.into_iter().for_each(|call| call.failed = result.failed);
                ""
            }
            _ => "",
        };
        if !untrusted && !text.trim().is_empty() {
            // On one line, so that nothing in it passes for another speaker's.
            let text = Vec::from_iter(shortened(text, MAX_LINE_BYTES).split_whitespace()).join(" ");
            self.lines.push(Line { seq, is_the_persons: kind == EntryKind::Said, text });
        }
    }
}

/// A reply quotes the message that it answers, and that may be an answer of ours which repeats a page.
fn without_quotations(message: &str) -> String {
    message.split_inclusive('\n').filter(|line| !line.starts_with("> ")).collect()
}

impl Errand {
    /// One that followed a skill needs no other.
    fn is_worth_a_skill(&self) -> bool {
        self.calls.len() >= HARD_ERRAND_CALLS
            && self.calls.last().is_some_and(|call| !call.failed)
            && self.calls.iter().all(|call| call.tool != "read_skill")
    }
}
