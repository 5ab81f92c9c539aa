use std::sync::Arc;

use durable::{Advance, CallContext, CallState, ClaimedCall, EntryKind, Epoch, NewCall, OWNER, Sender, Signal};
use tools::Capability;

use super::*;
use crate::approvals::{Holder, Verdict};
use crate::queue::QueueId;
use crate::{approvals, queue};

pub fn call(tool: &str, read_only: bool) -> NewCall {
    let intent =
        Intent { tool: tool.into(), summary: tool.into(), read_only, repeatable: read_only, ..Intent::default() };
    let context = CallContext {
        arguments: "{}".into(),
        turn: turn(),
        outside: false,
        url_supplied: false,
        skill_loaded: false,
        output_limit: 512,
    };
    NewCall { intent, fingerprint: tool.len() as i64, context, refusal: None }
}

fn decision(level: Level) -> Decision {
    let grantable = vec![Capability::Network];
    Decision { level, rule: "test".into(), reason: String::new(), grantable, approver: Role::Owner }
}

#[tokio::test]
async fn a_members_grant_serves_their_own_calls_and_the_owners_serves_all() {
    let store = fresh_store().await;
    let [ann, bob] = ["ann", "bob"].map(|id| Sender::member("bot", id));
    let held = store.run(move |tx| {
        let session = open(tx, "a").and_then(|id| tx.session(id))?;
        for (by, right) in [(&ann, Capability::Job), (&ann, Capability::Job), (&Sender::owner(), Capability::Network)] {
            approvals::grant_by(tx, by, OWNER, &Holder::Session(session.id), &right)?;
        }
        [&ann, &bob, &Sender::owner()]
            .iter()
            .map(|it| Ok(approvals::grants_for(tx, &session, it)?.len()))
            .collect::<Result<Vec<_>>>()
    });
    assert_eq!(held.await, [2, 1, 1]);
}

impl Fixture {
    pub async fn plan(&self, calls: Vec<NewCall>) -> SessionId {
        let session = self.say("a", "go").await;
        let advance = Advance {
            entries: vec![entry(EntryKind::Reply, "")],
            turn: Some(turn()),
            new_calls: calls,
            ..Advance::default()
        };
        assert!(self.commit(&self.steps().await[0], advance).await);
        session
    }

    /// Claims and starts what is due.
    pub async fn start(&self) -> Vec<Arc<ClaimedCall>> {
        let (epoch, calls) = (self.epoch, self.calls().await.into_iter().map(Arc::new).collect::<Vec<_>>());
        for call in calls.clone() {
            self.run(move |tx| {
                tx.record_decision(&call, epoch, &decision(Level::Free)).and_then(|_| tx.start_call(&call))
            })
            .await;
        }
        calls
    }

    async fn finish(&self, call: Arc<ClaimedCall>, epoch: Epoch) {
        self.run(move |tx| tx.settle_call(&call, epoch, CallState::Done, &Output::done(&call.tool))).await;
    }
}

#[tokio::test]
async fn reads_run_together_and_writes_in_order() {
    let store = fresh_store().await;
    store.plan(vec![call("look", true), call("peek", true), call("write", false), call("check", true)]).await;
    for expected in [&["look", "peek"][..], &["write"], &["check"]] {
        let mut started = store.start().await;
        started.sort_by_key(|call| call.id);
        assert_eq!(started.iter().map(|call| &call.tool).collect::<Vec<_>>(), expected);
        for call in started {
            store.finish(call, store.epoch).await;
        }
    }
    assert_eq!(texts(&store.steps().await[0]), ["look", "peek", "write", "check"]);
}

#[tokio::test]
async fn after_a_crash_a_read_runs_again() {
    let store = fresh_store().await;
    store.plan(vec![call("look", true)]).await;
    store.start().await;
    assert_eq!(store.crash().await.start().await.len(), 1);
}

#[tokio::test]
async fn after_a_crash_a_write_is_unknown_and_its_dead_node_cannot_settle_it() {
    let store = fresh_store().await;
    store.plan(vec![call("write", false), call("behind", false)]).await;
    let (dead, started) = (store.epoch, store.start().await.remove(0));
    let store = store.crash().await;
    store.finish(started, dead).await;
    assert!(store.calls().await.is_empty());
    assert_eq!(store.queue().await[0], "c1 unknown");

    let step = store.steps().await.remove(0);
    assert!(matches!(texts(&step)[..], [first, second] if first.contains("unknown") && second.starts_with("Not run")));
    store.commit(&step, Advance { new_calls: vec![call("write", false)], ..Advance::default() }).await;
    assert!(store.start().await[0].repeats_unknown);
}

#[tokio::test]
async fn the_owner_can_run_an_unknown_call_again_or_tick_it_off() {
    let store = fresh_store().await;
    store.plan(vec![call("write", false)]).await;
    store.start().await;
    let store = store.crash().await;
    store.run(|tx| queue::retry_item(tx, QueueId::Call(CallId(1)))).await;
    assert_eq!(store.start().await[0].approved.as_deref(), Some("write"));
    let store = store.crash().await;
    store.run(|tx| queue::discard_item(tx, QueueId::Call(CallId(1)))).await;
    assert_eq!(store.run(|tx| queue::queue_counts(tx)).await.unknown_calls, 0);
}

#[tokio::test]
async fn an_approval_waits_through_a_crash_for_someone_with_the_right() {
    let store = fresh_store().await;
    let session = store.plan(vec![call("curl", false)]).await;
    let claimed = store.calls().await.remove(0);
    store
        .run(move |tx| {
            approvals::request_approval(tx, &claimed, &call("curl", false).intent, &decision(Level::Approve))
        })
        .await;
    let store = store.crash().await;
    assert!(store.calls().await.is_empty() && store.steps().await.is_empty());
    for (role, is_accepted) in [(Role::Member, false), (Role::Owner, true), (Role::Owner, false)] {
        let answer = store.run(move |tx| {
            approvals::resolve_approval(
                tx,
                CallId(1),
                Verdict::Chat,
                &Sender { role, ..Sender::member("bot", "7") },
                Some(session),
            )
        });
        assert_eq!(answer.await.is_ok(), is_accepted);
    }
    let approved = store.calls().await.remove(0);
    let grants = store.run(move |tx| approvals::grants_for(tx, &approved.session, &approved.context.turn.sender));
    assert_eq!(grants.await[0].capability, Capability::Network);
    let left = store.run(move |tx| {
        tx.start_anew(session, OWNER)
            .and_then(|_| tx.session(session))
            .and_then(|it| approvals::grants_for(tx, &it, &Sender::owner()))
    });
    assert!(left.await.is_empty());
}

#[tokio::test]
async fn a_stop_is_signalled_again_while_its_call_runs_on() {
    let store = fresh_store().await;
    let session = store.plan(vec![call("write", false)]).await;
    store.start().await;
    store.run(move |tx| tx.stop(session, OWNER)).await;
    let mut signals = store.store.signals();
    store.calls().await;
    assert!(matches!(signals.try_recv(), Ok(Signal::Stop { session: stopped, .. }) if stopped == session));
}

/// Every commit asks this, so it must not get slower with each approval that waits in another chat.
#[tokio::test]
async fn a_sessions_oldest_open_call_is_found_by_its_session() {
    let explain = "EXPLAIN QUERY PLAN SELECT MIN(since) FROM effects WHERE session = 1 AND open = 1";
    let fixture = Fixture::new(None).await;
    let (_, _, _, plan): (i64, i64, i64, String) = fixture.store.transact(|tx| tx.one(explain, &[])).await.unwrap();
    assert!(plan.ends_with("(session=?)"), "{plan}");
}
