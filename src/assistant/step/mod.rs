//! One step of one session, with at most one model call, and one commit.

pub(super) mod commit;
pub(super) mod loading;

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::Result;
use channels::{Draft, Purpose};
use durable::crash_points::crash_point;
use durable::{Capacity, Claimed, Delivery, Fence, Queue, SessionKind, Signal, Turn, Tx};
use jiff::ZonedDateTime;
use providers::{Completion, Failure, Progress, Request, ToolCall, ToolSpec};
use tokio_util::sync::CancellationToken;
use tools::{Caller, Spec};
use tracing::Instrument;

use self::commit::Outcome;
use self::loading::{Step, StepLimits};
use super::decide::{Decider, unattended};
use super::gather::{PromptPlan, gather};
use super::presence::Presence;
use super::prompt::Prompt;
use super::recall::{Remembered, add_memories, distrust_group_memory, load_facts};
use super::{Budget, Engine, Node, caps, media};
use crate::config::Limits;
use crate::usage::Charge;
use crate::{clock, context, learning, usage};

pub struct Steps(pub Node);

impl Queue for Steps {
    type Work = Step;
    const PURPOSE: &str = "take up waiting messages";

    fn wakes_on(&self, signal: &Signal) -> bool {
        *signal == Signal::Steps
    }

    fn slots(&self) -> Option<usize> {
        Some(self.0.engine().config.limits.max_slices)
    }

    fn claim(&self, tx: &mut Tx, capacity: Capacity) -> Result<Claimed<Step>> {
        let (engine, epoch) = (&self.0.engine(), self.0.epoch);
        let limits = StepLimits {
            day: &clock::day(tx.now, &engine.zone),
            caps: usage::DailyCaps::of(&engine.config.limits),
            context_bytes: &|session| engine.budget(session).context,
            estimate: &|session, bytes| caps::estimate(engine, session, bytes),
        };
        tx.claim_steps(epoch, capacity, &limits)
    }

    async fn run(&self, step: Step, stop: CancellationToken) -> Result<()> {
        let (engine, epoch) = (&self.0.engine(), self.0.epoch);
        let fence = Fence { session: step.session.id, version: step.session.version, epoch };
        let span =
            tracing::info_span!("slice", session = %fence.session, event = step.inputs.first().map(|it| it.id.0));
        let session = step.session.clone();
        crash_point("slice.claimed");
        let mut remembered = Remembered::default();
        let (mut outcome, charges) = take_step(engine, step, &mut remembered, &stop).instrument(span).await?;
        if session.is_worker() {
            unattended(&mut outcome);
        }
        crash_point("slice.decided");
        let budget = engine.budget(&session).context;
        let (paid, learns) = (charges.clone(), engine.config.memory.learns());
        let commit = move |tx: &mut Tx| {
            let is_current = commit::commit_outcome(tx, fence, &outcome, &charges, &remembered)?;
            let (true, Outcome::Advance(advance)) = (is_current, &outcome) else { return Ok(()) };
            if learns {
                learning::note_step(tx, &session, &advance.entries, &charges)?;
            }
            if charges.is_empty() { Ok(()) } else { context::compact_if_filling(tx, fence.session, budget) }
        };
        if let Err(error) = engine.store.persist("commit a slice", commit).await {
            // The calls were made, so the daily caps must count them.
            engine
                .store
                .persist("count a model call", move |tx| paid.iter().try_for_each(|it| usage::record_charge(tx, it)))
                .await?;
            return Err(error);
        }
        crash_point("slice.committed");
        // It may have chosen to wait for a provider or a cap that a reload has just changed.
        if !Arc::ptr_eq(engine, &self.0.engine()) {
            engine.store.persist("take up a session again", move |tx| tx.resume_deferred(fence.session)).await?;
        }
        Ok(())
    }
}

/// After `stop` the fence is stale, so only the charges count. `shown` receives the memories that the model was shown.
async fn take_step(
    engine: &Engine,
    mut step: Step,
    shown: &mut Remembered,
    stop: &CancellationToken,
) -> Result<(Outcome, Vec<Charge>)> {
    engine.router.learn_window(&engine.models(&step.session)).await;
    let window = engine.window(&step.session);
    let budget = Budget::of_window(window);
    let outstanding = media::outstanding(&step);
    let mut plan = gather(&mut step, budget)?;
    let Some(turn) = plan.turn.take() else {
        return Ok((Outcome::Advance(Box::new(PromptPlan::recording(plan.results))), Vec::new()));
    };
    let now = clock::zoned(step.at, &engine.zone);
    if let Some(cap) =
        caps::reached(&turn, &step, &engine.config.limits, || engine.are_free(&engine.models(&step.session)))
    {
        return Ok((cap.outcome(plan, &turn, &now), Vec::new()));
    }
    if let Some((outcome, calls)) = media::receive(engine, &step, &plan, &turn, outstanding, stop).await {
        return Ok((outcome, Vec::from_iter(calls.iter().map(|it| charge("media", it, &turn.sender.person, &now)))));
    }

    let caller = engine.caller(&step.session, &turn.sender);
    let (described, calls) = media::describe(engine, &step.session, &plan, &turn, &caller, stop).await?;
    let mut charges = Vec::from_iter(calls.iter().map(|it| charge("media", it, &turn.sender.person, &now)));
    if let Some(outcome) = described {
        return Ok((outcome, charges));
    }
    let (facts, specs) = (load_facts(engine, &step, budget).await, engine.tools(&step.session, &caller, budget));
    let mut prompt = engine.prompt(&step.session, &caller, &specs, &facts, step.is_first_conversation);
    prompt.system.extend(step.instructions.iter().flat_map(|text| ["\n\n# From the app in use\n", text]));
    prompt.system = engine.mask(prompt.system);
    let remembered = add_memories(engine, &step, &mut plan, &prompt.system, facts, budget).await;
    let _reserved = media::load_pictures(engine, &mut plan.messages, &caller, budget).await?;
    let (answer, unfinished) = ask(engine, &step, &plan, &turn, &specs, &prompt, stop).await;

    let intent_of = |call: &ToolCall| Ok(engine.prepare(&step.session, &call.name, &call.arguments, &caller)?.intent);
    // The budget is asked anew, because an overflow corrects the window.
    let decider = Decider { step: &step, budget: engine.budget(&step.session), intent_of: &intent_of };
    let mut remarks = Vec::new();
    let job = if step.session.is_worker() { &format!("task {}", step.session.at.chat) } else { "chat" };
    charges.extend(unfinished.iter().map(|estimate| charge(job, estimate, &turn.sender.person, &now)));
    let mut outcome = match answer {
        Ok(completion) => {
            let charge = charge(job, &completion, &turn.sender.person, &now);
            remarks = notices_about(&completion, &charge, &caller, &engine.config.limits);
            tracing::debug!(input = charge.usage.input, output = charge.usage.output, "the model answered");
            charges.push(charge);
            decider.answered(plan, turn, completion)
        }
        // The prompt was made for a larger window than the model turned out to have.
        Err(Failure::Overflow(_)) if engine.window(&step.session) < window => match decider.budget.context {
            capacity if step.context.bytes > capacity => Outcome::Shrink { keep: capacity / 2 },
            _ => Outcome::Postpone { delay: 0 },
        },
        Err(failure) => decider.failed(plan, &turn, failure, !unfinished.is_empty()),
    };
    if let Outcome::Advance(advance) = &mut outcome {
        // A platform's pace would hold the answer up behind them. A terminal has none, and may leave with the answer.
        let at = if step.session.kind == SessionKind::Terminal { 0 } else { advance.deliveries.len() };
        advance.deliveries.splice(at..at, remarks);
        advance.deliveries.splice(..0, prompt.notices);
        distrust_group_memory(&step, &mut advance.new_calls);
        *shown = if advance.unanswered.is_none() { remembered } else { Remembered::default() };
    }
    Ok((outcome, charges))
}

pub fn charge(job: &str, completion: &Completion, person: &str, now: &ZonedDateTime) -> Charge {
    let (person, model) = (person.to_owned(), completion.reply.author.clone());
    Charge {
        day: now.date().to_string(),
        person,
        model,
        job: job.into(),
        usage: completion.usage,
        cost: completion.cost,
    }
}

/// That a fallback is answering, once a day; and to the owner, that a cap on money cannot see this model's calls.
fn notices_about(completion: &Completion, charge: &Charge, caller: &Caller, limits: &Limits) -> Vec<Delivery> {
    let Charge { day, model, cost, .. } = charge;
    let notice = |text, key| Delivery::new(Purpose::Notice, text).once(key);
    let fallback = completion
        .fallback
        .as_ref()
        .map(|why| notice(format!("`{model}` is answering for now. {why}"), format!("fallback:{model}:{day}")));
    let is_capped = limits.daily_dollars > 0.0 || limits.member_daily_dollars > 0.0;
    let unpriced = (is_capped && cost.is_none() && caller.owns_workspace).then(|| {
        let advice = "Give it a `price` in its provider's table.";
        let text = format!("I do not know the price of `{model}`, so your cap in dollars leaves it out. {advice}");
        notice(text, format!("unpriced:{model}"))
    });
    fallback.into_iter().chain(unpriced).collect()
}

/// Calls the model, and shows the chat that it is writing. Attempts that broke off or were stopped are billed all the
/// same, so their estimates come with the answer.
async fn ask(
    engine: &Engine,
    step: &Step,
    plan: &PromptPlan,
    turn: &Turn,
    specs: &[Cow<'_, Spec>],
    prompt: &Prompt,
    stop: &CancellationToken,
) -> (Result<Completion, Failure>, Vec<Completion>) {
    let tools: Vec<_> = specs
        .iter()
        .map(|it| ToolSpec { name: &it.name, description: &it.description, parameters: &it.parameters })
        .collect();
    let cache_key = step.session.id.to_string();
    let (models, system, messages) = (&engine.models(&step.session), &prompt.system, &plan.messages);
    let request = Request {
        models,
        system,
        tools: &tools,
        messages,
        cache_key: &cache_key,
        thinking: step.session.thinking,
        max_output_tokens: None,
    };

    let presence = Presence::new(engine, &step.session, turn.reply_to.as_ref()).in_turn(turn);
    let (mut has_written, mut unfinished) = (false, Vec::new());
    let mut on_progress = |progress: Progress<'_>| match progress {
        Progress::Text(text) => {
            has_written = true;
            presence.write(Draft::Append(text));
        }
        Progress::Restart => presence.write(Draft::Clear),
        Progress::Unfinished(estimate) => unfinished.push(estimate.clone()),
    };
    let answer = tokio::select! {
        biased;
        () = stop.cancelled() => Err(Failure::Permanent("It was stopped.".into())),
        answer = complete(engine, request, &mut on_progress) => answer,
        // During an outage the person has been told, and typing would promise too much.
        never = presence.writing(), if step.failures == 0 => match never {},
    };
    if answer.is_err() && has_written && !stop.is_cancelled() {
        presence.retract().await;
    }
    presence.stop_writing();
    (answer, unfinished)
}

/// A few steps wait here for a busy provider, so that it never stands idle. The others give their slots back.
async fn complete(
    engine: &Engine,
    request: Request<'_>,
    on_progress: &mut (dyn FnMut(Progress<'_>) + Send),
) -> Result<Completion, Failure> {
    loop {
        let answer = engine.router.complete(request, on_progress).await;
        let Err(Failure::Busy { provider }) = &answer else { return answer };
        let Ok(_seat) = engine.waiting_room.try_acquire() else { return answer };
        engine.router.vacancy(provider).await;
    }
}
