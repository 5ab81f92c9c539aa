//! Runs one tool call: policy, `started` on disk, the action, its result on disk.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use anyhow::Result;
use channels::Purpose;
use durable::crash_points::crash_point;
use durable::{CallState, Capacity, Claimed, ClaimedCall, Delivery, Epoch, Queue, Signal, Tx};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use tools::{Decision, Intent, Level, Output, Situation};
use tracing::Instrument;

use super::presence::Presence;
use super::{Engine, Node, rap};
use crate::approvals::Grant;
use crate::quoting::abridged;
use crate::store_tool::{Asking, Planning, Prepared, StoreWork, Work};
use crate::{approvals, tasks};

pub const STOPPED: &str = "Stopped while it ran. It may have partly taken effect.";

pub struct Calls(pub Node);

impl Queue for Calls {
    type Work = (ClaimedCall, Vec<Grant>);
    const PURPOSE: &str = "take up tool calls";

    fn wakes_on(&self, signal: &Signal) -> bool {
        *signal == Signal::Calls
    }

    fn claim(&self, tx: &mut Tx, capacity: Capacity) -> Result<Claimed<Self::Work>> {
        tx.claim_calls(self.0.epoch, capacity, |tx, call| {
            let grants = approvals::grants_for(tx, &call.session, &call.context.turn.sender)?;
            Ok((call, grants))
        })
    }

    async fn run(&self, (call, grants): Self::Work, stop: CancellationToken) -> Result<()> {
        let span = tracing::info_span!("call", session = %call.session.id, call = %call.id);
        crash_point("effect.claimed");
        self.call(Arc::new(call), &grants, stop).instrument(span).await?;
        crash_point("effect.settled");
        Ok(())
    }
}

impl Calls {
    async fn call(&self, call: Arc<ClaimedCall>, grants: &[Grant], stop: CancellationToken) -> Result<()> {
        let (engine, epoch) = (&self.0.engine(), self.0.epoch);
        let mut caller = engine.caller(&call.session, &call.context.turn.sender);
        caller.untrusted = call.context.untrusted;
        let Prepared { mut intent, work } =
            match engine.prepare(&call.session, &call.tool, &call.context.arguments, &caller) {
                Ok(prepared) => prepared,
                Err(why) => return settle(engine, epoch, call, CallState::Failed, Output::failed(why)).await,
            };
        // Naming a skill is not enough to have its grants.
        intent.skill = intent.skill.filter(|_| call.context.skill_loaded);
        let decision = judge(engine, &call, grants, &intent);
        tracing::debug!(tool = intent.tool, level = ?decision.level, rule = decision.rule, "decided");
        let (external, in_store) = match work {
            Work::InStore(work) => (None, Some(InStore::Whole(work))),
            Work::Asking(ask) => (None, Some(InStore::Question(ask))),
            Work::InStoreAfter(reading) => (None, Some(InStore::Whole(reading(&call).await))),
            Work::InStoreAsPlanned(plan) => return self.plan_and_pass(call, grants.to_vec(), plan).await,
            Work::Outside(_) | Work::AtServer(_) => (Some(work), None),
        };
        let (summary, tool) = (intent.summary.clone(), intent.stands_for.clone().unwrap_or(intent.tool.clone()));
        let gate = Gate { call: call.clone(), epoch, intent, decision, in_store };
        let started = engine.store.persist("start a call", move |tx| gate.pass(tx)).await?;
        let Some(work) = external.filter(|_| started) else { return Ok(()) };
        crash_point("effect.started");
        if let Work::AtServer(invocation) = work {
            // Boxed, or every other call would carry its size.
            Box::pin(rap::invoke(&self.0, engine, call, tool, invocation, stop)).await?;
        } else if let Work::Outside(action) = work {
            let presence = Presence::new(engine, &call.session, call.context.turn.reply_to.as_ref());
            let (state, output) = tokio::select! {
                biased;
                ended = act(action, stop) => ended,
                never = presence.calling(call.id, &summary) => match never {},
            };
            crash_point("effect.acted");
            settle(engine, epoch, call, state, output).await?;
        }
        Ok(())
    }

    async fn plan_and_pass(&self, call: Arc<ClaimedCall>, grants: Vec<Grant>, plan: Planning) -> Result<()> {
        let (engine, epoch) = (self.0.engine(), self.0.epoch);
        let store = engine.store.clone();
        let pass = move |tx: &mut Tx| {
            if !tx.still_claimed(&call, epoch)? {
                return Ok(());
            }
            let (intent, work) = match plan(tx, &call)? {
                Ok(planned) => planned,
                Err(why) => return tx.settle_call(&call, epoch, CallState::Failed, &Output::failed(why)),
            };
            let decision = judge(&engine, &call, &grants, &intent);
            Gate { call: call.clone(), epoch, intent, decision, in_store: Some(InStore::Whole(work)) }
                .pass(tx)
                .map(drop)
        };
        store.persist("start a call", pass).await
    }
}

/// If the write fails it is the write that is tried again, never the action.
pub async fn settle(
    engine: &Engine,
    epoch: Epoch,
    call: Arc<ClaimedCall>,
    state: CallState,
    output: Output,
) -> Result<()> {
    let output = Output { text: engine.mask(tools::without_terminal_codes(output.text)), ..output };
    engine.store.persist("store a call's result", move |tx| tx.settle_call(&call, epoch, state, &output)).await
}

fn judge(engine: &Engine, call: &ClaimedCall, grants: &[Grant], intent: &Intent) -> Decision {
    let held = grants.iter().filter(|grant| grant.skill.is_none() || grant.skill == intent.skill);
    let grants: Vec<_> = held.map(|grant| grant.capability.clone()).collect();
    let situation = Situation {
        role: call.context.turn.sender.role,
        untrusted: call.context.untrusted,
        url_supplied: call.context.url_supplied,
        repeats_unknown: call.repeats_unknown,
        grants: &grants,
    };
    engine.config.policy.decide(intent, &situation)
}

/// Where the policy's decision takes effect.
struct Gate {
    call: Arc<ClaimedCall>,
    epoch: Epoch,
    intent: Intent,
    decision: Decision,
    in_store: Option<InStore>,
}

/// What a call does in the transaction that lets it pass.
enum InStore {
    Whole(StoreWork),
    Question(Asking),
}

impl Gate {
    /// Says whether the call has started.
    fn pass(&self, tx: &mut Tx) -> Result<bool> {
        let Self { call, epoch, intent, decision, in_store } = self;
        if !tx.record_decision(call, *epoch, decision)? {
            return Ok(false);
        }
        match decision.level {
            Level::Forbidden => {
                let refusal = Output::failed(format!("Forbidden by the rule {}: {}", decision.rule, decision.reason));
                return tx.settle_call(call, *epoch, CallState::Denied, &refusal).map(|()| false);
            }
            // An approval holds for the action that was shown, and for no other.
            Level::Approve if call.approved.as_ref() != Some(&intent.summary) => {
                // Nobody attends a worker, so nobody could answer a question.
                let hold =
                    if call.session.is_worker() { tasks::refuse_unattended } else { approvals::request_approval };
                return hold(tx, call, intent, decision).map(|()| false);
            }
            Level::Notify => {
                let notice = format!("So that you know, I am doing this:\n{}", abridged(&intent.summary));
                let notice = Delivery::new(Purpose::Notice, notice).once(format!("call:{}", call.id));
                tx.deliver(call.session.id, &notice)?;
            }
            Level::Approve | Level::Free => {}
        }
        if let Some(InStore::Question(ask)) = in_store {
            return ask(tx, call).map(|()| false);
        }
        tx.start_call(call, *epoch)?;
        if let Some(InStore::Whole(work)) = in_store {
            let output = work(tx, call)?;
            tx.settle_call(call, *epoch, CallState::of(&output), &output)?;
        }
        Ok(true)
    }
}

async fn act(action: BoxFuture<'static, Output>, stop: CancellationToken) -> (CallState, Output) {
    match stop.run_until_cancelled(AssertUnwindSafe(action).catch_unwind()).await {
        Some(Ok(output)) => (CallState::of(&output), output),
        Some(Err(_panic)) => (CallState::Failed, Output::failed("The tool crashed. It may have partly taken effect.")),
        None => (CallState::Cancelled, Output::failed(STOPPED)),
    }
}
