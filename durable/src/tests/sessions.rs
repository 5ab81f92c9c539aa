//! Which input a step gets, and what a crash or a stop does to the step.

use channels::Purpose;
use futures_util::future::join_all;

use super::fixture::{Bare, Fixture, call, capacity, open, rows, say, say_as, texts, turn};
use super::fresh_store;
use crate::{
    Advance, CallState, Capacity, Delivery, Input, InputKind, InputState, MAX_CRASHES, NewEvent, OWNER, Sender,
    SessionId, Tx, clock,
};

#[tokio::test]
async fn a_session_runs_one_step_at_a_time_and_misses_no_input() {
    let store = fresh_store().await;
    store.say("a", "one").await;
    let first = store.steps().await.remove(0);
    store.say("a", "two").await;
    assert!(store.steps().await.is_empty());
    assert!(store.commit(&first, Advance::default()).await);
    assert_eq!(texts(&store.steps().await[0]), ["two"]);
}

#[tokio::test]
async fn a_report_that_waits_at_a_stop_is_read_by_the_next_step() {
    let store = fresh_store().await;
    let report = Input { turn: turn(), text: "report".into(), untrusted: false, kind: InputKind::RelayedEvent };
    let session = store.run(|tx| open(tx, "a")).await;
    store.run(move |tx| tx.enqueue(session, InputState::Ready, &report).and_then(|()| tx.stop(session, OWNER))).await;
    store.say("a", "next").await;
    assert_eq!(texts(&store.steps().await[0]), ["report", "next"]);
}

#[tokio::test]
async fn writers_side_by_side_make_one_session_and_one_claim() {
    let store = fresh_store().await;
    let sessions = join_all((0..16).map(|_| store.say("a", "hello"))).await;
    assert!(sessions.iter().all(|session| *session == sessions[0]));
    let claimed: Vec<_> = join_all((0..8).map(|_| store.steps())).await.into_iter().flatten().collect();
    assert_eq!(claimed.iter().map(|step| step.inputs.len()).collect::<Vec<_>>(), [16]);
}

#[tokio::test]
async fn a_stop_voids_the_running_step_and_a_retry_brings_its_input_back() {
    let store = fresh_store().await;
    let session = store.say("a", "one").await;
    let stopped = store.steps().await.remove(0);
    assert!(store.run(move |tx| tx.stop(session, OWNER)).await);
    let deliveries = vec![Delivery::new(Purpose::Answer, "late")];
    assert!(!store.commit(&stopped, Advance { deliveries, ..Advance::default() }).await);
    assert!(store.deliveries().await.is_empty() && store.steps().await.is_empty());
    assert!(store.run(move |tx| tx.revive(session, OWNER)).await);
    assert_eq!(texts(&store.steps().await[0]), ["one"]);
}

#[tokio::test]
async fn a_message_that_came_after_the_first_crash_is_not_parked_with_its_cause() {
    let mut store = fresh_store().await;
    store.say("a", "poison").await;
    for crashes in 1..=MAX_CRASHES {
        assert_eq!(store.steps().await.len(), 1);
        store = store.crash().await;
        if crashes == 1 {
            store.say("a", "innocent").await;
        }
    }
    assert_eq!(texts(&store.steps().await[0]), ["innocent"]);
}

#[tokio::test]
async fn a_step_that_crashed_runs_again_without_what_came_later() {
    let mut store = fresh_store().await;
    store.say("a", "innocent").await;
    store.steps().await;
    store = store.crash().await;
    store.say("a", "poison").await;
    let again = store.steps().await.remove(0);
    assert_eq!(texts(&again), ["innocent"]);
    store.commit(&again, Advance::default()).await;
    assert_eq!(texts(&store.steps().await[0]), ["poison"]);
}

async fn add_event_of(store: &Fixture, person: &'static str) -> SessionId {
    let sender = move || Sender { person: person.into(), ..Sender::owner() };
    let event = move || NewEvent { source: 0, sender: sender(), text: "event".into(), held_until: None };
    store.run(move |tx| open(tx, "a").and_then(|chat| tx.add_event(chat, event()).map(|()| chat))).await
}

#[tokio::test]
async fn an_event_that_keeps_crashing_is_parked_though_people_write() {
    let mut store = fresh_store().await;
    add_event_of(&store, OWNER).await;
    for _ in 0..MAX_CRASHES {
        assert_eq!(texts(&store.steps().await[0]), ["event"]);
        store.say("a", "hello").await;
        store = store.crash().await;
    }
    assert_eq!(texts(&store.steps().await[0]), ["hello"; MAX_CRASHES as usize]);
    assert_eq!(store.queue().await[0], "m1 parked");
}

#[tokio::test]
async fn a_stop_voids_an_events_step_only_if_it_is_theirs_whoever_has_written_since() {
    for (stopper, commits) in [("bot:7", false), (OWNER, true)] {
        let store = fresh_store().await;
        let session = add_event_of(&store, "bot:7").await;
        let running = store.steps().await.remove(0);
        store.say("a", "hello").await;
        store.run(move |tx| tx.stop_own(session, stopper)).await;
        assert_eq!(store.commit(&running, Advance::default()).await, commits);
    }
}

#[tokio::test]
async fn a_stop_voids_its_senders_step_and_spares_the_turn_that_gave_way_to_it() {
    let store = fresh_store().await;
    let session = store.plan(vec![call("shell", false)]).await;
    say_as(&store, "bot:7", InputState::Ready, "meanwhile").await;
    let running = store.steps().await.remove(0);
    store.run(move |tx| tx.stop_own(session, "bot:7")).await;
    assert!(!store.commit(&running, Advance::default()).await);
    assert_eq!(store.run(move |tx| tx.turn(session)).await, Some(turn()));
}

#[tokio::test]
async fn a_result_that_keeps_crashing_is_parked_and_later_messages_go_on() {
    let mut store = fresh_store().await;
    store.plan(vec![call("shell", false)]).await;
    let call = store.calls().await[0].id;
    store.run(move |tx| tx.end_call(call, CallState::Failed, &tools::Output::failed("poison"))).await;
    for _ in 0..MAX_CRASHES {
        assert_eq!(texts(&store.steps().await[0]), ["poison"]);
        store = store.crash().await;
    }
    store.say("a", "hello").await;
    assert_eq!(texts(&store.steps().await[0]), ["hello"]);
}

#[tokio::test]
async fn a_suspect_waits_out_crashes_that_have_another_cause() {
    let store = fresh_store().await;
    store.say("a", "slow").await;
    // Each run is over at once, and the next begins a minute later.
    let live = |tx: &mut Tx| {
        tx.evict_earlier(None)?;
        let epoch = tx.register_node("next", false)?;
        tx.renew(epoch)?;
        tx.claim_steps(epoch, capacity(), &Bare).map(|_| epoch)
    };
    let mut epoch = store.epoch;
    for minutes in 0..30 {
        epoch = store.run_in(minutes * clock::MINUTE, live).await;
    }
    let claimed = store.run_in(clock::HOUR, move |tx| tx.claim_steps(epoch, capacity(), &Bare)).await;
    assert_eq!(texts(&rows(claimed)[0]), ["slow"]);
}

#[tokio::test]
async fn a_message_goes_before_a_backlog_of_events() {
    let store = fresh_store().await;
    let event = || NewEvent { source: 0, sender: Sender::owner(), text: "event".into(), held_until: None };
    store.run(move |tx| (0..40).try_for_each(|_| open(tx, "a").and_then(|chat| tx.add_event(chat, event())))).await;
    store.say("a", "hello").await;
    let first = store.steps().await.remove(0);
    assert_eq!(texts(&first), ["hello"]);
    store.commit(&first, Advance::default()).await;
    assert_eq!(texts(&store.steps().await[0]), ["event"; 32]);
}

#[tokio::test]
async fn a_claim_stays_within_its_slots_and_its_bytes() {
    let store = fresh_store().await;
    let epoch = store.epoch;
    store.run(|tx| (0..10).try_for_each(|chat| say(tx, &chat.to_string(), "ten bytes.").map(drop))).await;
    for (capacity, expected) in [(Capacity::new(3, 1000), 3), (Capacity::new(100, 15), 2)] {
        let claimed = store.run(move |tx| tx.claim_steps(epoch, capacity.clone(), &Bare)).await;
        assert_eq!((claimed.work.len(), claimed.left_due), (expected, true));
    }
}
