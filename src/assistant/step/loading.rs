//! What a step is given when it is claimed.

use anyhow::Result;
use durable::{ClaimedStep, OpenCall, Session, StepLoader, Turn, Tx, Wait, Waiting, whose_turn};

use crate::assistant::prompt;
use crate::clock::Millis;
use crate::context::StoredContext;
use crate::usage::{DailyCaps, Spent};
use crate::{context, memory, usage};

/// What a claim of steps needs to know besides the store.
pub struct StepLimits<'a> {
    /// Today, in the agent's time zone.
    pub day: &'a str,
    pub caps: DailyCaps,
    /// The bytes that a session's prompt has for history and input.
    pub context_bytes: &'a dyn Fn(&Session) -> usize,
    /// What a session's model call may cost, given the bytes of its history and input.
    pub estimate: &'a dyn Fn(&Session, usize) -> Spent,
}

/// Everything that a step works from.
#[derive(Debug, Default)]
pub struct Step {
    /// When it was loaded. What has been spent is of that day, even if midnight has passed since.
    pub at: Millis,
    pub session: Session,
    /// The turn whose calls were last asked for, if it has not ended.
    pub turn: Option<Turn>,
    pub inputs: Vec<Waiting>,
    pub open_calls: Vec<OpenCall>,
    pub context: StoredContext,
    /// What a client of the API adds to the system prompt.
    pub instructions: Option<String>,
    /// Its agent has something on file in its scope.
    pub has_memories: bool,
    pub is_first_conversation: bool,
    pub failures: u32,
    pub broken_streams: u32,
    pub spent_by_all: Spent,
    /// By the person whose turn it is.
    pub spent_by_sender: Spent,
}

impl StepLoader for StepLimits<'_> {
    type Step = Step;

    fn must_wait(&self, tx: &mut Tx, person: &str) -> Result<Option<Wait>> {
        usage::waits_for_running_calls(tx, self.day, person, self.caps)
    }

    fn load(&self, tx: &mut Tx, claimed: ClaimedStep) -> Result<(Step, usize)> {
        let ClaimedStep { session, turn, inputs, open_calls, failures, broken_streams } = claimed;
        let read = "SELECT instructions FROM sessions WHERE id = ?1";
        let instructions = if session.kind.answers_requests() { tx.one(read, &[&session.id])? } else { None };
        let input_bytes: usize = inputs.iter().map(|waiting| waiting.input.text.len()).sum();
        let budget = (self.context_bytes)(&session).saturating_sub(instructions.as_ref().map_or(0, String::len));
        let context = context::load_context(tx, session.id, budget - input_bytes.min(budget / 2))?;
        let bytes = context.bytes + input_bytes;
        let estimate = (self.estimate)(&session, bytes);
        tx.reserve(session.id, estimate.tokens, estimate.cost)?;
        let sender = whose_turn(turn.as_ref(), &open_calls, &inputs).map(|turn| &turn.sender.person);
        let step = Step {
            at: tx.now,
            has_memories: memory::find_space(tx, &session.agent, &session.scope)?.is_some(),
            is_first_conversation: prompt::is_first_conversation(tx, &session)?,
            spent_by_all: usage::spent_on(tx, self.day, None)?,
            spent_by_sender: sender
                .map(|person| usage::spent_on(tx, self.day, Some(person)))
                .transpose()?
                .unwrap_or_default(),
            session,
            turn,
            inputs,
            open_calls,
            context,
            instructions,
            failures,
            broken_streams,
        };
        Ok((step, bytes))
    }
}
