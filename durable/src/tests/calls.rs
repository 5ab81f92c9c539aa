//! The order of tool calls, and what a crash or a stop does to them.

use super::fixture::{call, texts};
use super::{fresh_store, store_at};
use crate::{Advance, OWNER, Signal};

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
    let fixture = store_at(None).await;
    let (_, _, _, plan): (i64, i64, i64, String) = fixture.store.transact(|tx| tx.one(explain, &[])).await.unwrap();
    assert!(plan.ends_with("(session=?)"), "{plan}");
}
