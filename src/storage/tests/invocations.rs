use std::sync::Arc;

use durable::{ClaimedCall, Feature, OWNER, Tx};
use tools::{Callback, Notification};

use super::*;
use crate::clock::{DAY, HOUR, SweepTimer};
use crate::housekeeping::HousekeepingFeature;
use crate::rap::{CALLBACK_INTERVAL, Receipt};
use crate::{conversations, queue, rap};

fn result(subscribes: bool) -> Callback {
    Callback::Result { output: Output::done("result"), subscribes }
}

fn event(is_final: bool) -> Callback {
    Callback::Event { text: "event".into(), is_final }
}

impl Fixture {
    /// Call 1 with invocation 1, which its server has not acknowledged yet.
    async fn invoke(&self) -> Arc<ClaimedCall> {
        self.plan(vec![call("remote", false)]).await;
        let (epoch, call) = (self.epoch, self.start().await.remove(0));
        let started = call.clone();
        self.run(move |tx| rap::invoke(tx, &started, epoch, "server", "remote")).await.unwrap();
        call
    }

    async fn acknowledge(&self, call: Arc<ClaimedCall>) {
        let epoch = self.epoch;
        self.run(move |tx| rap::leave_to_server(tx, &call, epoch, HOUR)).await;
    }

    async fn call_back(&self, later: Millis, callback: Callback, key: Option<&'static str>) -> Receipt {
        self.run_in(later, move |tx| rap::take_callback(tx, 1, &callback, key, false)).await
    }

    async fn cancellations(&self) -> usize {
        let taken = self.run(|tx| rap::take_notifications(tx, 10)).await;
        taken.iter().filter(|(_, it)| matches!(it, Notification::Cancel(_))).count()
    }

    async fn timers(&self) -> usize {
        self.run(|tx| tx.one("SELECT COUNT(*) FROM timers", &[])).await
    }
}

#[tokio::test]
async fn an_acknowledged_call_outlives_its_node_and_takes_one_result() {
    let store = fresh_store().await;
    store.acknowledge(store.invoke().await).await;
    let store = store.crash().await;
    assert!(store.calls().await.is_empty());
    assert_eq!((store.queue().await, store.timers().await), (vec!["c1 started".into()], 1));
    let receipts = tokio::join!(store.call_back(0, result(false), None), store.call_back(0, result(false), None));
    assert_eq!(receipts, (Receipt::Taken, Receipt::Taken));
    assert_eq!((texts(&store.steps().await[0]), store.timers().await), (vec!["result"], 0));
    assert_eq!(store.call_back(0, event(false), None).await, Receipt::Gone);
}

#[tokio::test]
async fn a_result_is_passed_on_after_a_crash_or_a_timeout_has_made_its_call_unknown() {
    for is_acknowledged in [false, true] {
        let store = fresh_store().await;
        let call = store.invoke().await;
        if is_acknowledged {
            store.acknowledge(call).await;
        }
        let store = store.crash().await;
        store.run_in(HOUR, |tx| tx.fire_timers(no_tasks)).await;
        assert_eq!(store.queue().await[0], "c1 unknown");
        store.call_back(0, result(false), None).await;
        assert!(matches!(texts(&store.steps().await[0])[..], [_, late] if late.ends_with("\nresult")));
        assert_eq!(store.run(queue::queue_counts).await.unknown_calls, 0);
    }
}

#[tokio::test]
async fn a_stop_while_the_call_is_sent_cancels_it_whichever_answer_comes_first() {
    for subscribes_first in [false, true] {
        let store = fresh_store().await;
        let call = store.invoke().await;
        let session = call.session.id;
        store.run(move |tx| tx.stop(session, OWNER)).await;
        if subscribes_first {
            store.call_back(0, result(true), None).await;
        }
        store.acknowledge(call).await;
        assert_eq!((store.cancellations().await, store.cancellations().await), (1, 0));
        assert_eq!(store.call_back(0, event(false), None).await, Receipt::Gone);
        assert!(store.steps().await.is_empty() && store.queue().await.is_empty());
    }
}

#[tokio::test]
async fn a_last_event_may_overtake_the_result_that_announces_it() {
    let store = fresh_store().await;
    let session = store.invoke().await.session.id;
    assert_eq!(store.call_back(0, event(true), None).await, Receipt::Taken);
    assert_eq!(store.call_back(0, event(true), None).await, Receipt::Gone);
    store.call_back(0, result(true), None).await;
    assert!(store.run(move |tx| rap::list_subscriptions(tx, session)).await.is_empty());
    assert_eq!(store.steps().await[0].inputs.len(), 2);
}

/// Reads all that is ready, as steps would, and returns how many events that was.
fn read_all(tx: &mut Tx) -> Result<usize> {
    tx.execute("DELETE FROM inbox WHERE state = 'ready' AND source IS NOT NULL", &[])
}

/// Posts so many events, each of which is read at once if it may be. Returns how many were.
fn flood(tx: &mut Tx, events: usize) -> Result<usize> {
    let post = |_| {
        assert_eq!(rap::take_callback(tx, 1, &event(false), None, false)?, Receipt::Taken);
        read_all(tx)
    };
    (0..events).map(post).sum()
}

#[tokio::test]
async fn events_beyond_the_pace_wait_to_be_read_together_and_only_a_flood_is_turned_away() {
    let store = fresh_store().await;
    let session = store.invoke().await.session.id;
    store.call_back(0, result(true), None).await;
    let read_in = |later| store.run_in(later, |tx| tx.fire_timers(no_tasks).and_then(|_| read_all(tx)));
    assert_eq!(store.run(|tx| flood(tx, 225)).await, 100);
    let double = "INSERT INTO inbox (session, state, since, person, is_result, source, body)
                      SELECT session, state, since, person, is_result, source, body FROM inbox WHERE source IS NOT NULL";
    store.run(|tx| (0..3).try_for_each(|_| tx.execute(double, &[]).map(drop))).await;
    assert_eq!(store.run(move |tx| conversations::backlog(tx, session, OWNER)).await.messages, 0);
    assert_eq!(store.call_back(0, event(false), Some("key")).await, Receipt::Busy);
    assert_eq!(read_in(CALLBACK_INTERVAL).await, 1000);

    // The 125 that were posted count as five model calls, so the next has to wait for as many intervals.
    assert_eq!(store.call_back(CALLBACK_INTERVAL, event(false), Some("key")).await, Receipt::Taken);
    assert_eq!((read_in(3 * CALLBACK_INTERVAL).await, read_in(6 * CALLBACK_INTERVAL).await), (0, 1));
}

#[tokio::test]
async fn a_last_event_brings_those_that_are_held_with_it() {
    let store = fresh_store().await;
    store.invoke().await;
    store.call_back(0, result(true), None).await;
    assert_eq!(store.run(|tx| flood(tx, 103)).await, 100);
    store.call_back(0, event(true), None).await;
    assert_eq!(store.run(read_all).await, 4);
}

#[tokio::test]
async fn a_subscription_outlives_the_record_of_its_call_and_is_swept_once_it_has_ended() {
    let store = fresh_store().await;
    store.invoke().await;
    store.call_back(0, result(true), None).await;
    for (days, receipt) in [(100, Receipt::Taken), (200, Receipt::Gone)] {
        for day in [days - 1, days] {
            store
                .run_in(day * DAY, |tx| {
                    HousekeepingFeature.timer_fired(tx, &serde_json::to_string(&SweepTimer::Sweep)?)
                })
                .await;
        }
        assert_eq!(store.call_back(days * DAY, event(true), Some("key")).await, receipt);
    }
    assert_eq!(store.run(|tx| tx.one::<usize>("SELECT COUNT(*) FROM invocations", &[])).await, 0);
}

#[tokio::test]
async fn a_chat_has_only_so_many_live_invocations() {
    let store = fresh_store().await;
    let (epoch, call) = (store.epoch, store.invoke().await);
    let fill = move |tx: &mut Tx| {
        let mut live = 1;
        while rap::invoke(tx, &call, epoch, "server", "remote")?.is_ok() {
            live += 1;
        }
        Ok(live)
    };
    assert_eq!(store.run(fill).await, 100);
}
