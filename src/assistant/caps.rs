//! The limits that keep a turn from reaching the model.

use channels::Purpose;
use durable::{Advance, Delivery, Session, Turn, Unanswered};
use jiff::ZonedDateTime;
use providers::Price;
use tools::Role;

use super::Engine;
use super::budget::BYTES_PER_TOKEN;
use super::decide::give_up;
use super::gather::PromptPlan;
use super::step::commit::Outcome;
use super::step::loading::Step;
use crate::clock::DAY;
use crate::config::Limits;
use crate::usage::{DailyCaps, Spent, is_over};

/// What is reserved for a call besides its conversation: our instructions and tools, and a long answer.
const RESERVED_PREAMBLE_TOKENS: u64 = 4_000;
const RESERVED_OUTPUT_TOKENS: u64 = 16_000;

/// A cap that has been reached, named by its key in `[limits]`.
#[derive(Debug, PartialEq)]
pub enum Cap {
    Turn(&'static str),
    Daily(&'static str),
}

/// `is_free` says whether the session's models cost nothing.
pub fn reached(turn: &Turn, step: &Step, limits: &Limits, is_free: impl Fn() -> bool) -> Option<Cap> {
    let by_member = (turn.sender.role == Role::Member).then_some(step.spent_by_sender);
    if let Some(key) = DailyCaps::of(limits).reached(step.spent_by_all, by_member, is_free) {
        Some(Cap::Daily(key))
    } else if turn.steps >= limits.turn_steps {
        Some(Cap::Turn("turn_steps"))
    } else {
        is_over(turn.tokens, limits.turn_tokens).then_some(Cap::Turn("turn_tokens"))
    }
}

/// What is reserved for a model call with so many bytes of conversation. It errs on the high side, which only makes
/// calls take turns a little sooner.
pub fn estimate(engine: &Engine, session: &Session, bytes: usize) -> Spent {
    let input = RESERVED_PREAMBLE_TOKENS + ((bytes + engine.budget(session).persona) / BYTES_PER_TOKEN) as u64;
    // A price is in dollars for a million tokens, and so in millionths for one.
    let cost = |price: Price| (input as f64 * price.input + RESERVED_OUTPUT_TOKENS as f64 * price.output) as u64;
    let dearest = engine.models(session).iter().filter_map(|model| engine.router.price(model)).map(cost).max();
    Spent { tokens: input + RESERVED_OUTPUT_TOKENS, cost: dearest.unwrap_or(0) }
}

impl Cap {
    pub fn outcome(self, plan: PromptPlan, turn: &Turn, now: &ZonedDateTime) -> Outcome {
        match self {
            Self::Turn(key) => {
                let why = format!("I stopped after {} steps, at the limit for one request (limits.{key}).", turn.steps);
                give_up(plan, turn, &why, "Say \"continue\" and I will go on.")
            }
            Self::Daily(key) => defer(plan, turn, key, now),
        }
    }
}

/// Messages wait for the next day. Each sender hears so once in each chat.
fn defer(plan: PromptPlan, turn: &Turn, key: &str, now: &ZonedDateTime) -> Outcome {
    let midnight = now.tomorrow().and_then(|tomorrow| tomorrow.start_of_day());
    let until = midnight.map_or(now.timestamp().as_millisecond() + DAY, |at| at.timestamp().as_millisecond());
    let cause = format!("The daily cap is used up (limits.{key}).");
    let inputs: Vec<_> = plan.new_inputs.iter().filter_map(|pending| pending.input).collect();
    let notice = if inputs.is_empty() {
        Delivery::new(Purpose::Failure, format!("{cause} I have stopped; say \"continue\" after midnight."))
    } else {
        Delivery::new(Purpose::Failure, format!("{cause} Your messages are kept, and I will answer after midnight."))
            .once(format!("{key}:{}:{}", turn.sender.person, now.date()))
    };
    Outcome::Advance(Box::new(Advance {
        unanswered: Some(Unanswered { inputs, cause, until: Some(until) }),
        deliveries: vec![notice.replying_to(turn.reply_to.clone())],
        ..PromptPlan::recording(plan.results)
    }))
}
