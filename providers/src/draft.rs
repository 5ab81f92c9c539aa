//! A reply while it streams in. Every wire format writes to this one shape.

use crate::fault::{Fault, Kind};
use crate::nesting::Nesting;
use crate::{Reply, Seal, Thought, ToolCall, Usage};

/// Of calls, and of thoughts, in one reply.
const MAX_PARTS: usize = 512;

#[derive(Default)]
pub(crate) struct Draft {
    pub reply: Reply,
    pub usage: Option<Usage>,
    /// In millionths of a dollar, where the provider bills in the stream.
    pub cost: Option<u64>,
    /// Set once the model has said why it stopped. Without it the reply is not whole.
    pub end: Option<End>,
    /// Set once the format's last event has come.
    pub closed: bool,
    /// The number by which the stream refers to each of the reply's calls.
    call_indexes: Vec<Option<u64>>,
    /// How far the arguments of each have been scanned.
    call_nestings: Vec<Nesting>,
    /// Bytes of seals and signatures.
    sealed_bytes: usize,
    lead: Lead,
    /// Text that may turn out to be part of a tag.
    held: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum End {
    Done,
    CutOff,
    Refused,
}

/// Some models open their text with their thinking, in tags.
#[derive(Clone, Copy, Default, PartialEq)]
enum Lead {
    #[default]
    Undecided,
    Thinking,
    Thought,
    Answer,
}

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

impl Draft {
    pub fn say(&mut self, text: &str) -> Result<(), Fault> {
        match self.lead {
            Lead::Answer => self.reply.text.push_str(text),
            Lead::Thought => self.begin_answer(text.trim_start()),
            Lead::Undecided => {
                self.held.push_str(if self.held.is_empty() { text.trim_start_matches(['\n', '\r']) } else { text });
                if !OPEN.starts_with(&self.held) {
                    let held = std::mem::take(&mut self.held);
                    let Some(thinking) = held.strip_prefix(OPEN) else {
                        self.begin_answer(&held);
                        return Ok(());
                    };
                    self.lead = Lead::Thinking;
                    self.say(thinking)?;
                }
            }
            Lead::Thinking => {
                let held = std::mem::take(&mut self.held) + text;
                if let Some((thinking, answer)) = held.split_once(CLOSE) {
                    self.think(thinking, None)?;
                    self.lead = Lead::Thought;
                    return self.say(answer);
                }
                let tag = held.rfind('<').filter(|&at| CLOSE.starts_with(&held[at..])).unwrap_or(held.len());
                self.think(&held[..tag], None)?;
                self.held.push_str(&held[tag..]);
            }
        }
        Ok(())
    }

    fn begin_answer(&mut self, text: &str) {
        if !text.is_empty() {
            self.lead = Lead::Answer;
            self.reply.text.push_str(text);
        }
    }

    /// Continues the last thought if it has this seal, and otherwise starts one.
    pub fn think(&mut self, text: &str, seal: Option<Seal>) -> Result<(), Fault> {
        match self.reply.thinking.last_mut() {
            _ if text.is_empty() => {}
            Some(last) if last.seal == seal => last.text.push_str(text),
            _ => self.add_thought(Thought { text: text.to_owned(), seal })?,
        }
        Ok(())
    }

    pub fn add_thought(&mut self, thought: Thought) -> Result<(), Fault> {
        if self.reply.thinking.len() == MAX_PARTS {
            return Err(Fault::new(Kind::Runaway, format!("more than {MAX_PARTS} thoughts")));
        }
        self.reply.thinking.push(thought);
        Ok(())
    }

    /// Seals the thought under way, or else an empty one.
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
            return Err(Fault::new(Kind::Runaway, format!("more than {MAX_PARTS} tool calls")));
        }
        self.call_indexes.push(index);
        self.call_nestings.push(Nesting::default());
        self.reply.calls.push(call);
        Ok(())
    }

    /// The latest call with this index; with none given, the latest of all.
    pub fn call(&mut self, index: Option<u64>) -> Option<&mut ToolCall> {
        let position = self.position_of(index)?;
        self.reply.calls.get_mut(position)
    }

    /// Whether that call's arguments have begun, and have closed all that they opened.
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

    /// For the format's last event. Not every server has said by then why the model stopped.
    pub fn close(&mut self) {
        self.end.get_or_insert(End::Done);
        self.closed = true;
    }

    /// Counts opaque bytes that are kept towards [`Self::size`].
    pub fn count_sealed(&mut self, bytes: usize) {
        self.sealed_bytes += bytes;
    }

    /// The bytes kept. It grows whenever the model makes progress.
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

    /// Refuses a reply that is not whole, and gives each call of a whole one its own id and some arguments.
    pub fn finish(&mut self) -> Result<(), Fault> {
        if self.lead == Lead::Undecided {
            self.reply.text = std::mem::take(&mut self.held);
        }
        match self.end {
            None => return Err(Fault::new(Kind::Broken, "the stream ended early")),
            Some(End::Refused) if self.reply.text.is_empty() => return Err(Fault::new(Kind::Refused, "")),
            // The calls of a reply that a filter stopped may be incomplete.
            Some(End::Refused) => self.reply.calls.clear(),
            Some(End::Done | End::CutOff) => {}
        }
        let calls = &mut self.reply.calls;
        for at in 0..calls.len() {
            if calls[at].id.is_empty() || calls[..at].iter().any(|earlier| earlier.id == calls[at].id) {
                calls[at].id = std::iter::repeat_with(fastrand::alphanumeric).take(crate::adapt::ID_LENGTH).collect();
            }
            // A call that was cut off before its arguments must not run as one that has none.
            if calls[at].arguments.trim().is_empty() && self.end == Some(End::Done) {
                calls[at].arguments = "{}".to_owned();
            }
        }
        Ok(())
    }
}
