use durable::{InputState, MAX_CRASHES};

use super::*;
use crate::queue::QueueId;
use crate::{conversations, housekeeping, queue, tasks};

#[tokio::test]
async fn a_step_that_keeps_crashing_is_parked_with_a_notice() {
    let mut store = fresh_store().await;
    store.say("a", "poison").await;
    for _ in 0..MAX_CRASHES {
        assert_eq!(store.steps().await.len(), 1);
        store = store.crash().await;
    }
    assert!(store.steps().await.is_empty());
    assert_eq!(store.queue().await, ["m1 parked", "d1 waiting"]);
    store.run(|tx| queue::retry_item(tx, QueueId::Message(InputId(1)))).await;
    assert_eq!(texts(&store.steps().await[0]), ["poison"]);
}

#[tokio::test]
async fn a_start_lets_no_deferred_message_into_a_step_that_crashed() {
    let mut store = fresh_store().await;
    say_as(&store, "bot:7", InputState::Deferred, "over the cap").await;
    store.say("a", "poison").await;
    store.steps().await;
    store = store.crash().await;
    store.run(|tx| housekeeping::reset_timers(tx).and_then(|()| tx.fire_timers(no_tasks))).await;
    assert_eq!(texts(&store.steps().await[0]), ["poison"]);
}

#[tokio::test]
async fn a_change_of_scope_says_that_it_drops_a_parked_message() {
    let store = fresh_store().await;
    let session = store.say("a", "one").await;
    store.run(|tx| tx.set_aside(InputId(1), InputState::Parked, "no model")).await;
    assert_eq!(store.run(|tx| enter(tx, "a", "bot:7")).await, session);
    assert_eq!(store.queue().await, ["d1 waiting"]);
}

#[tokio::test]
async fn a_moved_group_keeps_its_session_and_its_origin() {
    let store = fresh_store().await;
    let session = store.say("old", "one").await;
    store.run(|tx| conversations::move_chat(tx, "bot", "old", "new")).await;
    assert_eq!(
        store.run(|tx| Ok((open(tx, "new")?, conversations::origin_of(tx, "bot", "new")?))).await,
        (session, "old".into())
    );
}

#[tokio::test]
async fn a_context_is_inherited_within_its_scope_only() {
    let store = fresh_store().await;
    let parent = store.say("a", "hello").await;
    let entries = vec![entry(EntryKind::Said, "private")];
    store.commit(&store.steps().await[0], Advance { entries, ..Advance::default() }).await;
    for (scope, inherits) in [(OWNER, true), ("bot:7", false)] {
        let inherited = store.run(move |tx| {
            let heir = enter(tx, scope, scope)?;
            tasks::inherit_context(tx, heir, parent)?;
            conversations::last_said(tx, heir, None)
        });
        assert_eq!(inherited.await.is_some(), inherits);
    }
}
