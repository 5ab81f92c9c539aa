//! The second half of a step, as a pure function: what to commit, given what the model said.

use std::time::Duration;

use channels::Purpose;
use durable::{Advance, CallContext, Delivery, Entry, EntryKind, NewCall, Turn, Unanswered, hash};
use providers::{Completion, Failure, Message, Origin, ToolCall};
use serde_json::Value;
use tools::Intent;

use super::Budget;
use super::gather::{PromptPlan, still_open};
use super::step::commit::Outcome;
use super::step::loading::Step;
use crate::clock;
use crate::conversations::own_words;
use crate::groups;

pub const MAX_CALLS_PER_STEP: usize = 32;
/// How many of a turn's calls are remembered, to notice repeats.
const REMEMBERED_CALLS: usize = 16;
/// After this many steps in a row that ask for nothing new, calls are refused; after twice as many the turn ends.
const STALE_STEPS: u32 = 2;
/// About three days of waiting for a model.
const MAX_FAILURES: u32 = 24_000;
/// Unattended work waits out a few minutes without a word.
const UNNOTICED_FAILURES: u32 = 20;
/// An answer that breaks off is paid for, so there are few such attempts.
const MAX_BROKEN_STREAMS: u32 = 8;
/// A client of the API holds its connection open, so it waits for about a minute.
const MAX_FAILURES_FOR_A_CLIENT: u32 = 8;
const MAX_WAIT_FOR_A_CLIENT: Duration = Duration::from_secs(60);

pub const CUT_OFF: &str = "\n\n_Cut off at the model's limit. Say \"continue\" for more._";
const RETRY: &str = "Send /retry to try again.";

pub struct Decider<'a> {
    pub step: &'a Step,
    pub budget: Budget,
    /// What a call would do, or what is wrong with it.
    pub intent_of: &'a dyn Fn(&ToolCall) -> Result<Intent, String>,
}

impl Decider<'_> {
    pub fn answered(&self, plan: PromptPlan, mut turn: Turn, mut completion: Completion) -> Outcome {
        groups::read_empty_as_silence(&mut completion, &turn);
        let Completion { reply, usage, cut_off, .. } = completion;
        let has_text = !reply.text.trim().is_empty();
        if !has_text && reply.calls.is_empty() {
            let why = if cut_off { "reached its output limit before it said anything" } else { "sent an empty reply" };
            return give_up(plan, &turn, &format!("The model {why}."), RETRY);
        }
        turn.steps += 1;
        turn.tokens = turn.tokens.saturating_add(usage.input).saturating_add(usage.output);
        let fingerprints: Vec<_> = reply.calls.iter().map(fingerprint).collect();
        note_calls(&mut turn, &fingerprints);
        if turn.stale_steps >= 2 * STALE_STEPS {
            let why = "I stopped, because the model kept asking for the same action.";
            return give_up(plan, &turn, why, "Tell me what to try instead.");
        }

        let calls = reply.calls.iter().zip(fingerprints).enumerate();
        let calls =
            calls.map(|(at, (call, print))| self.plan(&plan, &turn, call, print, at, reply.calls.len())).collect();
        let goes_on = !reply.calls.is_empty();
        let is_interim = goes_on || (plan.calls_pending && !plan.has_new_message());
        let said = has_text.then(|| {
            let note = if cut_off && !goes_on { CUT_OFF } else { "" };
            let purpose = if is_interim { Purpose::Progress } else { Purpose::Answer };
            let said = Delivery::new(purpose, format!("{}{note}", reply.text));
            said.replying_to(turn.reply_to.clone()).written_for(&turn.sender.person)
        });
        let said = said.and_then(|said| groups::unless_silent(said, &self.step.session, &turn));

        let mut advance = PromptPlan::recording(plan.results.into_iter().chain(plan.new_inputs));
        let (person, message) = (turn.sender.person.clone(), Message::Assistant(reply));
        advance.entries.push(Entry { kind: EntryKind::Reply, person, untrusted: false, message });
        let (turn, deliveries) = (goes_on.then_some(turn), Vec::from_iter(said));
        Outcome::Advance(Box::new(Advance { turn, new_calls: calls, deliveries, ..advance }))
    }

    /// `stream_broke` says that the model had begun to answer.
    pub fn failed(&self, plan: PromptPlan, turn: &Turn, failure: Failure, stream_broke: bool) -> Outcome {
        let Step { failures, context, .. } = self.step;
        let limit = self.budget.output(plan.results.len() + plan.new_inputs.len());
        match failure {
            Failure::Busy { .. } => Outcome::Postpone { delay: clock::backoff(1) },
            Failure::Unavailable { why, retry_after } if self.has_waited_enough(turn, retry_after) => {
                give_up(plan, turn, &format!("I could not get an answer from the model. {why}"), RETRY)
            }
            Failure::Unavailable { why, retry_after } => {
                let text = format!("I cannot reach the model just now. I will answer as soon as it is back. {why}");
                let notice = Delivery::new(Purpose::Notice, text).replying_to(turn.reply_to.clone());
                let delay = retry_after.map_or(0, clock::millis).max(clock::backoff(*failures));
                let tell_at = if self.step.session.is_worker() { UNNOTICED_FAILURES } else { 0 };
                Outcome::Wait { delay, stream_broke, notice: (*failures == tell_at).then_some(notice) }
            }
            // It was taken in for a larger model, or before this one's window was known.
            Failure::Overflow(_) if pending_sizes(&plan).any(|bytes| bytes > 2 * limit) => Outcome::Clip { limit },
            // Forgetting history is of no use if the new input alone is too long.
            Failure::Overflow(_) if context.bytes > 0 && pending_sizes(&plan).sum::<usize>() < self.budget.context => {
                Outcome::Shrink { keep: context.bytes / 2 }
            }
            Failure::Overflow(why) => give_up(plan, turn, &why, "Send something shorter, or use a larger model."),
            Failure::Permanent(why) => give_up(plan, turn, &why, "Send /retry once that is fixed."),
        }
    }

    fn has_waited_enough(&self, turn: &Turn, retry_after: Option<Duration>) -> bool {
        let Step { failures, broken_streams, session, .. } = self.step;
        let is_too_long_for_a_client =
            *failures >= MAX_FAILURES_FOR_A_CLIENT || retry_after > Some(MAX_WAIT_FOR_A_CLIENT);
        let is_request = session.kind.answers_requests() && turn.reply_to.is_some();
        *failures >= MAX_FAILURES || *broken_streams >= MAX_BROKEN_STREAMS || (is_request && is_too_long_for_a_client)
    }

    fn plan(&self, plan: &PromptPlan, turn: &Turn, call: &ToolCall, fingerprint: i64, at: usize, of: usize) -> NewCall {
        let twin = self.step.open_calls.iter().find(|open| open.fingerprint == fingerprint);
        let intent = match twin {
            Some(open) => Err(still_open(open)),
            None if at >= MAX_CALLS_PER_STEP => Err(format!("Not run: a step has at most {MAX_CALLS_PER_STEP} calls.")),
            None if turn.stale_steps >= STALE_STEPS => {
                Err("Not run: you keep making this same call. Use the result that you have, or try another way.".into())
            }
            None => (self.intent_of)(call),
        };
        let (intent, refusal) = match intent {
            Ok(intent) => (intent, None),
            Err(why) => (Intent { tool: call.name.clone(), read_only: true, ..Intent::default() }, Some(why)),
        };
        let call = CallContext {
            arguments: call.arguments.clone(),
            turn: turn.clone(),
            untrusted: plan.untrusted.contains(&true),
            url_supplied: intent.url.as_ref().is_some_and(|url| is_supplied(url, plan)),
            skill_loaded: intent
                .skill
                .as_ref()
                .is_some_and(|skill| turn.skill.as_ref() == Some(skill) || is_loaded(skill, plan)),
            output_limit: self.budget.output(of),
        };
        NewCall { intent, fingerprint, context: call, refusal }
    }
}

/// Ends the turn with a notice. What the model has not answered is parked, for `/retry`.
pub fn give_up(plan: PromptPlan, turn: &Turn, why: &str, advice: &str) -> Outcome {
    let inputs = plan.new_inputs.iter().filter_map(|pending| pending.input).collect();
    let notice = Delivery::new(Purpose::Failure, format!("{why} {advice}")).replying_to(turn.reply_to.clone());
    Outcome::Advance(Box::new(Advance {
        unanswered: Some(Unanswered { inputs, cause: why.to_owned(), until: None }),
        deliveries: vec![notice],
        ..PromptPlan::recording(plan.results)
    }))
}

/// Nobody reads along in a worker's session, and nobody there can follow advice.
pub fn unattended(outcome: &mut Outcome) {
    let Outcome::Advance(advance) = outcome else { return };
    advance.deliveries.retain(|delivery| matches!(delivery.purpose, Purpose::Answer | Purpose::Failure));
    if let Some((Unanswered { cause, .. }, notice)) = advance.unanswered.as_ref().zip(advance.deliveries.last_mut()) {
        notice.text.clone_from(cause);
    }
}

fn note_calls(turn: &mut Turn, fingerprints: &[i64]) {
    let is_stale = !fingerprints.is_empty() && fingerprints.iter().all(|call| turn.calls.contains(call));
    turn.stale_steps = if is_stale { turn.stale_steps + 1 } else { 0 };
    turn.calls.extend(fingerprints.iter().take(MAX_CALLS_PER_STEP));
    turn.calls.drain(..turn.calls.len().saturating_sub(REMEMBERED_CALLS.max(fingerprints.len())));
}

/// Equal calls have equal fingerprints, however their JSON is spaced or ordered.
fn fingerprint(call: &ToolCall) -> i64 {
    let canonical = serde_json::from_str(&call.arguments).map(|mut arguments: Value| {
        arguments.sort_all_objects();
        arguments.to_string()
    });
    hash::stable(&format!("{}\0{}", call.name, canonical.as_ref().unwrap_or(&call.arguments))) as i64
}

/// Whether someone other than the model first brought up the address. One that the model made up can carry data out,
/// and so can one that it had a tool echo, once untrusted text may be steering it. What comes from memory may
/// be the model's own words, so it supplies nothing.
fn is_supplied(url: &str, plan: &PromptPlan) -> bool {
    let url = url.split_once("://").map_or(url, |(_, rest)| rest).trim_end_matches('/');
    let mut is_tainted = false;
    for (message, &untrusted) in plan.messages.iter().zip(&plan.untrusted) {
        match message {
            Message::User(user) if own_words(&user.text).contains(url) => {
                return match user.origin {
                    Origin::Person => true,
                    Origin::Program => untrusted || !is_tainted,
                    Origin::Relayed => !untrusted,
                };
            }
            Message::Result(result) if own_words(&result.text).contains(url) => return untrusted || !is_tainted,
            Message::Assistant(reply) if reply.calls.iter().any(|call| call.arguments.contains(url)) => return false,
            _ => is_tainted |= untrusted,
        }
    }
    false
}

fn is_loaded(skill: &str, plan: &PromptPlan) -> bool {
    let opens = |call: &ToolCall| tools::opens_skill(&call.name, &call.arguments, skill);
    plan.messages.iter().any(|message| matches!(message, Message::Assistant(reply) if reply.calls.iter().any(opens)))
}

fn pending_sizes(plan: &PromptPlan) -> impl Iterator<Item = usize> {
    plan.results.iter().chain(&plan.new_inputs).map(|pending| pending.entry.message.text().len())
}
