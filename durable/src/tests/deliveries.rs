//! The order of messages on their way out, through outages and crashes.

use channels::Purpose;

use super::fixture::{open, say};
use super::fresh_store;
use crate::{Delivery, Lane, PostedDraft, SendCursor, Sent, Tx, clock};

#[tokio::test]
async fn a_chats_messages_leave_in_order_through_an_outage() {
    let store = fresh_store().await;
    store.post("a", "one").await;
    store.post("a", "two").await;
    store.settle(&store.due("one").await, Sent::NotYet { delay: 100, maybe_sent: false, cause: "down".into() }).await;
    store.settle(&store.due("one").await, Sent::Whole { gap: 100 }).await;
    store.settle(&store.due("two").await, Sent::Whole { gap: 0 }).await;
    assert!(store.queue().await.is_empty());
}

#[tokio::test]
async fn after_a_crash_only_the_part_in_flight_may_repeat() {
    let store = fresh_store().await;
    store.post("a", "long").await;
    let (id, dead) = (store.due("long").await.id, store.epoch);
    assert!(store.run(move |tx| tx.chunk_sent(id, dead, 2)).await);
    let store = store.crash().await;
    assert!(!store.run(move |tx| tx.chunk_sent(id, dead, 3)).await);
    let again = store.due("long").await;
    assert_eq!((again.chunks_sent, again.maybe_sent), (2, true));
}

#[tokio::test]
async fn what_was_queued_before_the_clock_went_back_is_due() {
    let store = fresh_store().await;
    let queue = |tx: &mut Tx| say(tx, "a", "hi").and_then(|to| tx.deliver(to, &Delivery::new(Purpose::Answer, "one")));
    store.run_in(clock::DAY, queue).await;
    assert!(store.deliveries().await.is_empty() && store.steps().await.is_empty());
    store.run(|tx| tx.follow_clock()).await;
    store.due("one").await;
    assert_eq!(store.steps().await.len(), 1);
}

#[tokio::test]
async fn a_message_that_may_have_arrived_keeps_its_time_when_the_clock_comes_back() {
    let store = fresh_store().await;
    store.post("a", "one").await;
    let first = store.due("one").await;
    store.settle(&first, Sent::NotYet { delay: 0, maybe_sent: true, cause: "timeout".into() }).await;
    store.post("b", "unsent").await;
    store.run_in(-clock::DAY, |tx| tx.restamp(tx.now)).await;
    let mut due = store.deliveries().await;
    due.sort_by_key(|it| it.id);
    assert_eq!(due[0].since, first.since);
    assert!(due[1].since < first.since);
}

#[tokio::test]
async fn a_draft_gives_way_to_what_follows_unless_it_may_have_arrived() {
    let store = fresh_store().await;
    let draft = |text: &'static str| {
        move |tx: &mut Tx| {
            open(tx, "a").and_then(|to| {
                tx.insert_delivery(to, &Delivery::new(Purpose::Progress, text), Lane::People as u32, true, None)
            })
        }
    };
    store.run(draft("o")).await;
    store.run(draft("on")).await;
    let id = store.due("on").await.id;
    let store = store.crash().await;
    store.run(draft("one")).await;
    store.post("a", "one, two").await;

    let (first, epoch) = (store.due("on").await, store.epoch);
    assert!(first.id == id && first.is_draft && first.maybe_sent);
    let posted = PostedDraft { id: "m1".into(), reply_to: None, since: 0, may_have_twin: false };
    let send_cursor = SendCursor { last_sent: Some("m1".into()), draft: Some(posted) };
    let left = send_cursor.clone();
    store.run(move |tx| tx.save_send_cursor(id, epoch, &left)).await;
    store.settle(&first, Sent::Whole { gap: 0 }).await;
    assert_eq!(store.due("one, two").await.send_cursor, send_cursor);
}
