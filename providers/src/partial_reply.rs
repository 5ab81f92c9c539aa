//! A reply while it streams in. Every wire format writes to this one shape.

use crate::fault::{Fault, Kind};
use crate::nesting::Nesting;
use crate::{Reply, Seal, Thought, ToolCall, Usage};

/// One reply may have this many tool calls, and as many thoughts.
const MAX_PARTS: usize = 512;

#[derive(Default)]
pub(crate) struct PartialReply {
    pub reply: Reply,
    pub usage: Option<Usage>,
    /// The cost in millionths of a dollar, if the provider reports it in the stream.
    pub cost: Option<u64>,
    /// Why the model stopped. Until this is set, the reply is incomplete.
    pub end: Option<StopReason>,
    /// Whether the stream's last event has arrived.
    pub closed: bool,
    /// The number by which the stream refers to each of the reply's calls.
    call_indexes: Vec<Option<u64>>,
    /// How far each call's arguments have been scanned.
    call_nestings: Vec<Nesting>,
    sealed_bytes: usize,
    phase: Phase,
    /// Text that may turn out to be part of a tag.
    held: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StopReason {
    Done,
    CutOff,
    Refused,
}

/// Some models begin their text with their thinking, in `<think>` tags. This tracks where the stream is.
#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Undecided,
    Thinking,
    Thought,
    Answer,
}

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

impl PartialReply {
    pub fn push_text(&mut self, text: &str) -> Result<(), Fault> {
        match self.phase {
            Phase::Answer => self.reply.text.push_str(text),
            Phase::Thought => self.begin_answer(text.trim_start()),
            Phase::Undecided => {
                self.held.push_str(if self.held.is_empty() { text.trim_start_matches(['\n', '\r']) } else { text });
                if !OPEN.starts_with(&self.held) {
                    let held = std::mem::take(&mut self.held);
                    let Some(thinking) = held.strip_prefix(OPEN) else {
                        self.begin_answer(&held);
                        return Ok(());
                    };
                    self.phase = Phase::Thinking;
                    self.push_text(thinking)?;
                }
            }
            Phase::Thinking => {
                let held = std::mem::take(&mut self.held) + text;
                if let Some((thinking, answer)) = held.split_once(CLOSE) {
                    self.push_thought(thinking, None)?;
                    self.phase = Phase::Thought;
                    return self.push_text(answer);
                }
                let tag = held.rfind('<').filter(|&at| CLOSE.starts_with(&held[at..])).unwrap_or(held.len());
                self.push_thought(&held[..tag], None)?;
                self.held.push_str(&held[tag..]);
            }
        }
        Ok(())
    }

    fn begin_answer(&mut self, text: &str) {
        if !text.is_empty() {
            self.phase = Phase::Answer;
            self.reply.text.push_str(text);
        }
    }

    /// Continues the last thought if it has this seal, and otherwise starts one.
    pub fn push_thought(&mut self, text: &str, seal: Option<Seal>) -> Result<(), Fault> {
        match self.reply.thinking.last_mut() {
            _ if text.is_empty() => {}
            Some(last) if last.seal == seal => last.text.push_str(text),
            _ => self.add_thought(Thought { text: text.to_owned(), seal })?,
        }
        Ok(())
    }

    pub fn add_thought(&mut self, thought: Thought) -> Result<(), Fault> {
        if self.reply.thinking.len() == MAX_PARTS {
            return Err(Fault::new(Kind::TooLong, format!("more than {MAX_PARTS} thoughts")));
        }
        self.reply.thinking.push(thought);
        Ok(())
    }

    /// Seals the current thought, or adds an empty sealed one.
    pub fn seal(&mut self, seal: Seal, bytes: usize) -> Result<(), Fault> {
        self.count_sealed(bytes);
        match self.reply.thinking.last_mut() {
            Some(open @ Thought { seal: None, .. }) => open.seal = Some(seal),
            _ => self.add_thought(Thought { text: String::new(), seal: Some(seal) })?,
        }
        Ok(())
    }

    pub fn add_call(&mut self, index: Option<u64>, call: ToolCall) -> Result<(), Fault> {
        if self.reply.calls.len() == MAX_PARTS {
            return Err(Fault::new(Kind::TooLong, format!("more than {MAX_PARTS} tool calls")));
        }
        self.call_indexes.push(index);
        self.call_nestings.push(Nesting::default());
        self.reply.calls.push(call);
        Ok(())
    }

    /// Returns the latest call with this index, or the latest of all if there is no index.
    pub fn call(&mut self, index: Option<u64>) -> Option<&mut ToolCall> {
        let position = self.position_of(index)?;
        self.reply.calls.get_mut(position)
    }

    /// Whether that call's arguments are complete JSON.
    pub fn has_whole_arguments(&mut self, index: Option<u64>) -> bool {
        self.position_of(index).is_some_and(|at| self.call_nestings[at].is_closed(&self.reply.calls[at].arguments))
    }

    fn position_of(&self, index: Option<u64>) -> Option<usize> {
        self.call_indexes.iter().rposition(|known| index.is_none() || *known == index)
    }

    pub fn continue_call(&mut self, index: Option<u64>, arguments: &str) {
        if let Some(call) = self.call(index) {
            call.arguments.push_str(arguments);
        }
    }

    /// Handles the stream's last event. Some servers send it without having said why the model stopped.
    pub fn close(&mut self) {
        self.end.get_or_insert(StopReason::Done);
        self.closed = true;
    }

    /// Counts the bytes of a seal or a signature towards [`Self::size`].
    pub fn count_sealed(&mut self, bytes: usize) {
        self.sealed_bytes += bytes;
    }

    /// Returns the bytes held so far, which grow whenever the model makes progress.
    pub fn size(&self) -> usize {
        let Reply { text, calls, thinking, .. } = &self.reply;
        let calls = calls.iter().map(|call| call.id.len() + call.name.len() + call.arguments.len());
        let thoughts = thinking.iter().map(|thought| thought.text.len());
        text.len() + self.held.len() + self.sealed_bytes + calls.chain(thoughts).sum::<usize>()
    }

    /// Whether the model is past its thinking.
    pub fn is_answering(&self) -> bool {
        !self.reply.text.is_empty() || !self.reply.calls.is_empty()
    }

    /// Rejects an incomplete reply. In a complete one, it makes sure that each call has a unique id and arguments.
    pub fn finish(&mut self) -> Result<(), Fault> {
        if self.phase == Phase::Undecided {
            self.reply.text = std::mem::take(&mut self.held);
        }
        match self.end {
            None => return Err(Fault::new(Kind::Broken, "the stream ended early")),
            Some(StopReason::Refused) if self.reply.text.is_empty() => return Err(Fault::new(Kind::Refused, "")),
            // The calls of a reply that a filter stopped may be incomplete.
            Some(StopReason::Refused) => self.reply.calls.clear(),
            Some(StopReason::Done | StopReason::CutOff) => {}
        }
        let calls = &mut self.reply.calls;
        for at in 0..calls.len() {
            if calls[at].id.is_empty() || calls[..at].iter().any(|earlier| earlier.id == calls[at].id) {
                calls[at].id = std::iter::repeat_with(fastrand::alphanumeric).take(crate::adapt::ID_LENGTH).collect();
            }
            // A call that was cut off before its arguments must not run as one that has none.
            if calls[at].arguments.trim().is_empty() && self.end == Some(StopReason::Done) {
                calls[at].arguments = "{}".to_owned();
            }
        }
        Ok(())
    }
}
