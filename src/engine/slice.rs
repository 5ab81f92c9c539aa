//! A slice: one step of one session, with at most one model call, and one commit.

use std::sync::Arc;

use anyhow::Result;
use channels::{Draft, Purpose};
use jiff::ZonedDateTime;
use providers::{Completion, Failure, Progress, Request, ToolCall, ToolSpec};
use tokio_util::sync::CancellationToken;
use tools::Caller;
use tracing::Instrument;

use super::decide::{Decider, unattended};
use super::dispatcher::Queue;
use super::gather::{Step, gather};
use super::presence::Presence;
use super::prompt::{self, Prompt};
use super::recall::recall;
use super::{Budget, Engine, Node, caps, media};
use crate::clock;
use crate::config::Limits;
use crate::faults::crash_point;
use crate::store::{Charge, Claimed, Delivery, Fence, Outcome, Room, Signal, Slice, SliceLimits, TERMINAL, Turn, Tx};

pub struct Slices(pub Node);

impl Queue for Slices {
    type Work = Slice;
    const PURPOSE: &str = "take up waiting messages";

    fn wakes_on(&self, signal: &Signal) -> bool {
        *signal == Signal::Slices
    }

    fn slots(&self) -> Option<usize> {
        Some(self.0.engine().config.limits.max_slices)
    }

    fn claim(&self, tx: &mut Tx, room: Room) -> Result<Claimed<Slice>> {
        let (engine, epoch) = (&self.0.engine(), self.0.epoch);
        let limits = SliceLimits {
            day: &clock::day(tx.now, &engine.zone),
            caps: caps::daily(&engine.config.limits),
            context_bytes: &|session| engine.budget(session).context,
            estimate: &|session, bytes| caps::estimate(engine, session, bytes),
        };
        tx.claim_slices(epoch, room, &limits)
    }

    async fn run(&self, slice: Slice, stop: CancellationToken) -> Result<()> {
        let (engine, epoch) = (&self.0.engine(), self.0.epoch);
        let fence = Fence { session: slice.session.id, version: slice.session.version, epoch };
        let span = tracing::info_span!("slice", session = fence.session, event = slice.inputs.first().map(|it| it.id));
        let session = slice.session.clone();
        crash_point("slice.claimed");
        let (mut outcome, charges) = step(engine, slice, &stop).instrument(span).await?;
        if session.is_worker() {
            unattended(&mut outcome);
        }
        crash_point("slice.decided");
        let budget = engine.budget(&session).context;
        let paid = charges.clone();
        let commit = move |tx: &mut Tx| match tx.commit_slice(fence, &outcome, &charges)? {
            true if matches!(outcome, Outcome::Advance(_)) && !charges.is_empty() => {
                tx.compact_if_filling(fence.session, budget)
            }
            _ => Ok(()),
        };
        if let Err(error) = engine.store.persist("commit a slice", commit).await {
            // The calls were made, so the daily caps must count them.
            engine.store.persist("count a model call", move |tx| paid.iter().try_for_each(|it| tx.charge(it))).await?;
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

/// After `stop` the fence is stale, so only the charges count.
async fn step(engine: &Engine, mut slice: Slice, stop: &CancellationToken) -> Result<(Outcome, Vec<Charge>)> {
    engine.router.learn_window(&engine.models(&slice.session)).await;
    let window = engine.window(&slice.session);
    let budget = Budget::of_window(window);
    let outstanding = media::outstanding(&slice);
    let mut step = gather(&mut slice, budget)?;
    let Some(turn) = step.turn.take() else {
        return Ok((Outcome::Advance(Box::new(Step::recording(step.results))), Vec::new()));
    };
    let now = clock::zoned(slice.at, &engine.zone);
    if let Some(cap) =
        caps::reached(&turn, &slice, &engine.config.limits, || engine.are_free(&engine.models(&slice.session)))
    {
        return Ok((cap.outcome(step, &turn, &now), Vec::new()));
    }
    if let Some((outcome, calls)) = media::receive(engine, &slice, &step, &turn, outstanding, stop).await {
        return Ok((outcome, Vec::from_iter(calls.iter().map(|it| charge("media", it, &turn.sender.person, &now)))));
    }

    let caller = engine.caller(&slice.session, &turn.sender);
    let mut prompt = prompt::compose(&caller, slice.session.in_group, budget);
    prompt.system.extend(slice.instructions.iter().flat_map(|text| ["\n\n# From the app in use\n", text]));
    prompt.system = engine.mask(prompt.system);
    let recalled = recall(engine, &slice, &mut step, &prompt.system, budget).await;
    let _reserved = media::load_pictures(engine, &mut step.messages, &caller).await;
    let (answer, unfinished) = ask(engine, &slice, &step, &turn, &caller, &prompt, stop).await;

    let intent_of = |call: &ToolCall| Ok(engine.prepare(&slice.session, &call.name, &call.arguments, &caller)?.intent);
    // The budget is asked anew, because an overflow corrects the window.
    let decider = Decider { slice: &slice, budget: engine.budget(&slice.session), intent_of: &intent_of };
    let mut remarks = Vec::new();
    let job = if slice.session.is_worker() { &format!("task {}", slice.session.at.chat) } else { "chat" };
    let mut charges =
        Vec::from_iter(unfinished.iter().map(|estimate| charge(job, estimate, &turn.sender.person, &now)));
    let mut outcome = match answer {
        Ok(completion) => {
            let charge = charge(job, &completion, &turn.sender.person, &now);
            remarks = notices_about(&completion, &charge, &caller, &engine.config.limits);
            tracing::debug!(input = charge.usage.input, output = charge.usage.output, "the model answered");
            charges.push(charge);
            decider.answered(step, turn, completion)
        }
        // The prompt was made for a larger window than the model turned out to have.
        Err(Failure::Overflow(_)) if engine.window(&slice.session) < window => match decider.budget.context {
            room if slice.context.bytes > room => Outcome::Shrink { keep: room / 2 },
            _ => Outcome::Postpone { delay: 0 },
        },
        Err(failure) => decider.failed(step, &turn, failure, !charges.is_empty()),
    };
    if let Outcome::Advance(advance) = &mut outcome {
        // A platform's pace would hold the answer up behind them. A terminal has none, and may leave with the answer.
        let at = if slice.session.account.starts_with(TERMINAL) { 0 } else { advance.deliveries.len() };
        advance.deliveries.splice(at..at, remarks);
        advance.deliveries.splice(..0, prompt.notices);
        advance.recalled = if advance.unanswered.is_none() { recalled } else { Vec::new() };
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
    slice: &Slice,
    step: &Step,
    turn: &Turn,
    caller: &Caller,
    prompt: &Prompt,
    stop: &CancellationToken,
) -> (Result<Completion, Failure>, Vec<Completion>) {
    let specs = engine.tools(&slice.session, caller, engine.budget(&slice.session));
    let tools: Vec<_> = specs
        .iter()
        .map(|it| ToolSpec { name: &it.name, description: &it.description, parameters: &it.parameters })
        .collect();
    let cache_key = slice.session.id.to_string();
    let (models, system, messages) = (&engine.models(&slice.session), &prompt.system, &step.messages);
    let request =
        Request { models, system, tools: &tools, messages, cache_key: &cache_key, thinking: slice.session.thinking };

    let presence = Presence::new(engine, &slice.session, turn.reply_to.as_ref());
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
        never = presence.writing(), if slice.failures == 0 => match never {},
    };
    if answer.is_err() && has_written && !stop.is_cancelled() {
        presence.retract().await;
    }
    presence.stop_writing();
    (answer, unfinished)
}

/// A few slices wait here for a busy provider, so that it never stands idle. The others give their slots back.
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
