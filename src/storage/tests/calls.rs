use durable::Sender;
use tools::Capability;

use super::*;
use crate::approvals::{Holder, Verdict};
use crate::queue::QueueId;
use crate::{approvals, queue};

#[tokio::test]
async fn a_members_grant_serves_their_own_calls_and_the_owners_serves_all() {
    let store = fresh_store().await;
    let [ann, bob] = ["ann", "bob"].map(|id| crate::access::member("bot", id));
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
    assert_eq!(store.run(queue::queue_counts).await.unknown_calls, 0);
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
                &Sender { role, ..crate::access::member("bot", "7") },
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
