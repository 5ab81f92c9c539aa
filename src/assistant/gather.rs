//! The first half of a step, as a pure function: whose turn it is, and what the model is shown.

mod earlier_calls;
mod last_step;

use anyhow::{Context, Result};
use durable::{
    Advance, CallState, Entry, EntryKind, InputId, InputKind, InputState, OpenCall, Sender, Turn, Waiting, whose_turn,
};
use providers::{Message, Origin, ToolCall, ToolResult, UserMessage};

use super::Budget;
use super::step::loading::Step;
use crate::context::StoredContext;
use crate::conversations::without_memory_mark;

/// One step of a turn, up to the model's answer.
#[derive(Debug)]
pub struct PromptPlan {
    /// `None` if nobody is waiting for the model.
    pub turn: Option<Turn>,
    /// The stored context, then `results`, then `new_inputs`. The last reply and its results may be shortened.
    pub messages: Vec<Message>,
    /// Whether each of the messages is untrusted text.
    pub untrusted: Vec<bool>,
    /// One for each call of the last reply. They are committed whatever the model says.
    pub results: Vec<PendingEntry>,
    /// Messages and late results. They stay in the inbox unless the model answers.
    pub new_inputs: Vec<PendingEntry>,
    /// Some of the results only say that their call has not ended.
    pub calls_pending: bool,
}

/// An entry that is not stored yet, and the input that it was made from.
#[derive(Debug)]
pub struct PendingEntry {
    pub input: Option<InputId>,
    pub entry: Entry,
}

impl PromptPlan {
    pub fn has_new_message(&self) -> bool {
        self.new_inputs.iter().any(|pending| pending.entry.kind == EntryKind::Said)
    }

    /// A commit of `pending` and nothing else.
    pub fn recording(pending: impl IntoIterator<Item = PendingEntry>) -> Advance {
        let (inputs, entries): (Vec<_>, _) = pending.into_iter().map(|pending| (pending.input, pending.entry)).unzip();
        Advance { entries, consumed: inputs.into_iter().flatten().collect(), ..Advance::default() }
    }
}

/// Takes the context and the inputs out of `step`.
pub fn gather(step: &mut Step, budget: Budget) -> Result<PromptPlan> {
    let more = step.inputs.len() + step.open_calls.len();
    let (mut untrusted, mut messages) = read_context(&mut step.context, more, budget)?;
    let mut inputs = std::mem::take(&mut step.inputs);

    let calls = match messages.last() {
        Some(Message::Assistant(reply)) => reply.calls.as_slice(),
        _ => &[],
    };
    let results: Vec<_> =
        calls.iter().enumerate().map(|(position, call)| pair(call, position, &mut inputs, step)).collect();
    let calls_pending = results.iter().any(|result| result.input.is_none());

    let mut turn = whose_turn(step.turn.as_ref(), &step.open_calls, &inputs).cloned();
    let new_inputs = turn.as_mut().map_or_else(Vec::new, |turn| take_new_inputs(turn, inputs, budget.input()));

    for PendingEntry { entry, .. } in results.iter().chain(&new_inputs) {
        messages.push(entry.message.clone());
        untrusted.push(entry.untrusted);
    }
    last_step::fit(&mut messages, &mut untrusted, budget.context);
    Ok(PromptPlan { turn, messages, untrusted, results, new_inputs, calls_pending })
}

/// With room for `more` messages. A step holds these while the model thinks, so they are sized once, not by doubling.
fn read_context(context: &mut StoredContext, more: usize, budget: Budget) -> Result<(Vec<bool>, Vec<Message>)> {
    let mut read = (Vec::new(), Vec::with_capacity(1 + context.entries.len() + more));
    if let Some((mut summary, untrusted)) = context.summary.take() {
        if !context.earlier_calls.is_empty() {
            let calls = earlier_calls::list(std::mem::take(&mut context.earlier_calls), budget.summary());
            summary.extend(["\n\n", &calls]);
        }
        read.extend([(untrusted, Message::user(summary))]);
    }
    for (untrusted, json) in std::mem::take(&mut context.entries) {
        read.extend([(untrusted, serde_json::from_str(&json).context("the stored conversation is damaged")?)]);
    }
    Ok(read)
}

/// Every call gets exactly one result: its own, or word that it is still open. Models' call ids repeat, so the match
/// is by place.
fn pair(call: &ToolCall, position: usize, inputs: &mut Vec<Waiting>, step: &Step) -> PendingEntry {
    let place = (step.context.next_seq - 1, position);
    let is_its_result = |waiting: &Waiting| waiting.input.result_of().is_some_and(|of| (of.seq, of.position) == place);
    let entry = |sender: Option<&Sender>, text, failed, untrusted, pictures| Entry {
        kind: EntryKind::Result,
        person: sender.map(|sender| sender.person.clone()).unwrap_or_default(),
        untrusted,
        message: Message::Result(ToolResult { call_id: call.id.clone(), text, failed, images: Vec::new(), pictures }),
    };
    if let Some(found) = inputs.iter().position(is_its_result) {
        let Waiting { id, input, enclosed, .. } = inputs.remove(found);
        let failed = input.result_of().is_some_and(|of| of.failed);
        let text = output_of(input.result_of().map_or("", |of| &of.tool), &input.text, input.untrusted);
        return PendingEntry {
            input: Some(id),
            entry: entry(Some(&input.turn.sender), text, failed, input.untrusted, enclosed.pictures),
        };
    }
    let open = step.open_calls.iter().find(|call| (call.seq, call.position) == place);
    let text = open.map_or_else(|| "Its result is no longer available.".into(), still_open);
    let sender = step.turn.as_ref().map(|turn| &turn.sender);
    PendingEntry { input: None, entry: entry(sender, text, open.is_none(), false, Vec::new()) }
}

/// The model is told to take what follows memory's mark for its own memory, so a page must not be able to write it.
fn output_of(tool: &str, text: &str, untrusted: bool) -> String {
    let is_from_memory = matches!(tool, "memory_save" | "memory_search" | "memory_forget");
    if untrusted && !is_from_memory { without_memory_mark(text) } else { text.to_owned() }
}

pub fn still_open(call: &OpenCall) -> String {
    let state = match call.state {
        CallState::Awaiting => "is waiting for the person's approval",
        CallState::Started => "is still running",
        _ => "is waiting for its turn",
    };
    format!("Call {} {state}. Its result will come as a later message; do not ask for it again.", call.id)
}

/// Takes late results that wake nobody, and as many of the sender's inputs as fit. A new message renews the turn.
fn take_new_inputs(turn: &mut Turn, inputs: Vec<Waiting>, limit: usize) -> Vec<PendingEntry> {
    let (mut new_inputs, mut taken_bytes) = (Vec::new(), 0);
    for Waiting { id, state, input, enclosed } in inputs {
        if state == InputState::Ready {
            if input.turn.sender != turn.sender {
                continue;
            }
            if taken_bytes > 0 && taken_bytes + input.text.len() > limit {
                break;
            }
            taken_bytes += input.text.len();
        }
        let person = input.turn.sender.person.clone();
        let (kind, origin, text) = match input.kind {
            InputKind::Event | InputKind::RelayedEvent => {
                let origin = if input.kind == InputKind::Event { Origin::Program } else { Origin::Relayed };
                (EntryKind::Event, origin, if input.untrusted { without_memory_mark(&input.text) } else { input.text })
            }
            InputKind::Result(of) => {
                let ended = if of.failed { "failed" } else { "finished" };
                let frame =
                    format!("[Call {} to {} has {ended}. This is its output, not a person's words.]", of.call, of.tool);
                (
                    EntryKind::Event,
                    Origin::Program,
                    format!("{frame}\n{}", output_of(&of.tool, &input.text, input.untrusted)),
                )
            }
            InputKind::Message | InputKind::RelayedMessage => {
                let origin = if input.kind == InputKind::Message { Origin::Person } else { Origin::Relayed };
                // A remark that follows a question does not cancel the answer that is owed.
                let is_owed = !turn.may_go_unanswered && turn.reply_to.is_some() && turn.sender == input.turn.sender;
                *turn = input.turn;
                turn.may_go_unanswered &= !is_owed;
                (EntryKind::Said, origin, without_memory_mark(&input.text))
            }
        };
        let message = Message::User(UserMessage { text, pictures: enclosed.pictures, images: Vec::new(), origin });
        let entry = Entry { kind, person, untrusted: input.untrusted, message };
        new_inputs.push(PendingEntry { input: Some(id), entry });
    }
    new_inputs
}
