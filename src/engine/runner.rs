//! Runs one tool call: policy, `started` on disk, the action, its result on disk.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use anyhow::Result;
use channels::Purpose;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use tools::{Decision, Intent, Level, Output, Situation};
use tracing::Instrument;

use super::dispatcher::Queue;
use super::presence::Presence;
use super::toolbox::{Prepared, StoreWork, Work};
use super::{Engine, Node, rap};
use crate::faults::crash_point;
use crate::store::{Claimed, Delivery, Effect, EffectState, Epoch, Room, Signal, Tx, abridged};

pub const STOPPED: &str = "Stopped while it ran. It may have partly taken effect.";

pub struct Effects(pub Node);

impl Queue for Effects {
    type Work = Effect;
    const PURPOSE: &str = "take up tool calls";

    fn wakes_on(&self, signal: &Signal) -> bool {
        *signal == Signal::Effects
    }

    fn claim(&self, tx: &mut Tx, room: Room) -> Result<Claimed<Effect>> {
        tx.claim_effects(self.0.epoch, room)
    }

    async fn run(&self, effect: Effect, stop: CancellationToken) -> Result<()> {
        let span = tracing::info_span!("call", session = effect.session.id, call = effect.id);
        crash_point("effect.claimed");
        self.call(Arc::new(effect), stop).instrument(span).await?;
        crash_point("effect.settled");
        Ok(())
    }
}

impl Effects {
    async fn call(&self, effect: Arc<Effect>, stop: CancellationToken) -> Result<()> {
        let (engine, epoch) = (&self.0.engine(), self.0.epoch);
        let mut caller = engine.caller(&effect.session, &effect.call.turn.sender);
        caller.untrusted = effect.call.outside;
        let Prepared { mut intent, work } =
            match engine.prepare(&effect.session, &effect.tool, &effect.call.arguments, &caller) {
                Ok(prepared) => prepared,
                Err(why) => return settle(engine, epoch, effect, EffectState::Failed, Output::failed(why)).await,
            };
        // Naming a skill is not enough to have its grants.
        intent.skill = intent.skill.filter(|_| effect.call.skill_loaded);
        let decision = judge(engine, &effect, &intent);
        tracing::debug!(tool = intent.tool, level = ?decision.level, rule = decision.rule, "decided");
        let (outside, in_store) = match work {
            Work::InStore(work) => (None, Some(work)),
            Work::InStoreAfter(reading) => (None, Some(reading.await)),
            Work::InStoreWith(reading) => (None, Some(reading(engine.clone(), &effect).await)),
            Work::Outside(_) | Work::AtServer(_) => (Some(work), None),
        };
        let (summary, tool) = (intent.summary.clone(), intent.stands_for.clone().unwrap_or(intent.tool.clone()));
        let gate = Gate { effect: effect.clone(), epoch, intent, decision, in_store };
        let started = engine.store.persist("start a call", move |tx| gate.pass(tx)).await?;
        let Some(work) = outside.filter(|_| started) else { return Ok(()) };
        crash_point("effect.started");
        if let Work::AtServer(invocation) = work {
            // Boxed, or every other call would carry its size.
            Box::pin(rap::invoke(&self.0, engine, effect, tool, invocation, stop)).await?;
        } else if let Work::Outside(action) = work {
            let presence = Presence::new(engine, &effect.session, effect.call.turn.reply_to.as_ref());
            let (state, output) = tokio::select! {
                biased;
                ended = act(action, stop) => ended,
                never = presence.calling(effect.id, &summary) => match never {},
            };
            crash_point("effect.acted");
            settle(engine, epoch, effect, state, output).await?;
        }
        Ok(())
    }
}

/// If the write fails it is the write that is tried again, never the action.
pub async fn settle(
    engine: &Engine,
    epoch: Epoch,
    effect: Arc<Effect>,
    state: EffectState,
    output: Output,
) -> Result<()> {
    let output = Output { text: engine.mask(output.text), ..output };
    engine.store.persist("store a call's result", move |tx| tx.settle_effect(&effect, epoch, state, &output)).await
}

fn judge(engine: &Engine, effect: &Effect, intent: &Intent) -> Decision {
    let held = effect.grants.iter().filter(|grant| grant.skill.is_none() || grant.skill == intent.skill);
    let grants: Vec<_> = held.map(|grant| grant.capability.clone()).collect();
    let situation = Situation {
        role: effect.call.turn.sender.role,
        outside: effect.call.outside,
        url_supplied: effect.call.url_supplied,
        repeats_unknown: effect.repeats_unknown,
        grants: &grants,
    };
    engine.config.policy.decide(intent, &situation)
}

/// Where the policy's decision takes effect.
struct Gate {
    effect: Arc<Effect>,
    epoch: Epoch,
    intent: Intent,
    decision: Decision,
    in_store: Option<StoreWork>,
}

impl Gate {
    /// Says whether the call has started.
    fn pass(&self, tx: &mut Tx) -> Result<bool> {
        let Self { effect, epoch, intent, decision, in_store } = self;
        if !tx.record_decision(effect, *epoch, decision)? {
            return Ok(false);
        }
        match decision.level {
            Level::Forbidden => {
                let refusal = Output::failed(format!("Forbidden by the rule {}: {}", decision.rule, decision.reason));
                return tx.settle_effect(effect, *epoch, EffectState::Denied, &refusal).map(|()| false);
            }
            // An approval holds for the action that was shown, and for no other.
            Level::Approve if effect.approved.as_ref() != Some(&intent.summary) => {
                return tx.ask(effect, intent, decision).map(|()| false);
            }
            Level::Notify => {
                let notice = format!("So that you know, I am doing this:\n{}", abridged(&intent.summary));
                let notice = Delivery::new(Purpose::Notice, notice).once(format!("call:{}", effect.id));
                tx.deliver(effect.session.id, &notice)?;
            }
            Level::Approve | Level::Free => {}
        }
        tx.start_effect(effect)?;
        if let Some(work) = in_store {
            let output = work(tx, effect)?;
            tx.settle_effect(effect, *epoch, EffectState::of(&output), &output)?;
        }
        Ok(true)
    }
}

async fn act(action: BoxFuture<'static, Output>, stop: CancellationToken) -> (EffectState, Output) {
    match stop.run_until_cancelled(AssertUnwindSafe(action).catch_unwind()).await {
        Some(Ok(output)) => (EffectState::of(&output), output),
        Some(Err(_panic)) => {
            (EffectState::Failed, Output::failed("The tool crashed. It may have partly taken effect."))
        }
        None => (EffectState::Cancelled, Output::failed(STOPPED)),
    }
}
