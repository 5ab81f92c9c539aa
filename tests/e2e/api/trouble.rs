//! Chat Completions when the model, the budget, the client or its token gives out.

use serde_json::json;

use super::{content, paired, saying};
use crate::fakes::model::{Gate, Reply};
use crate::world::World;

async fn all_is_done(world: &World) {
    let is_empty = |counts: &serde_json::Value| counts.as_object().unwrap().values().all(|count| *count == 0);
    world.wait_for_status(|status| is_empty(&status["queue"])).await;
}

#[tokio::test]
async fn a_short_outage_is_waited_out_and_a_long_one_fails_and_frees_the_key() {
    let (world, device) = paired().await;
    let request = saying("hello", json!({ "user": "ann" }));
    world.model.script([Reply::text("Hel").then_breaking(), Reply::text("Hello")]);
    assert_eq!(content(&device.complete(&request, None).await), "Hello");

    world.model.answer_by(|_| Reply::fail(400, "that is wrong"));
    let (status, error) = device.refused(&request, Some("k")).await;
    assert_eq!(status, 502);
    assert_has!(error["message"].as_str().unwrap(), "that is wrong");
    world.model.script([Reply::text("At last")]);
    assert_eq!(content(&device.complete(&request, Some("k")).await), "At last");

    world.model.answer_by(|_| Reply::fail(429, "come back tomorrow").retry_after(3600));
    assert_eq!(device.refused(&saying("hello", json!({ "stream": true })), None).await.0, 502);
    all_is_done(&world).await;
}

#[tokio::test]
async fn a_stream_whose_words_are_voided_goes_on_or_fails_and_never_mixes_two_answers() {
    let (world, device) = paired().await;
    for (key, second, expected) in [("a", "It is Monday", Ok("It is Monday")), ("b", "Monday", Err("answer_restarted"))]
    {
        let (request, gate) = (saying("day?", json!({})), Gate::default());
        world.model.script([Reply::text("It is").then_breaking().unfinished_until(&gate), Reply::text(second)]);
        let mut stream = device.stream(&request, Some(key)).await.until("It is").await;
        gate.open();
        assert_eq!(stream.finish().await, expected.map(String::from).map_err(String::from));
        assert_eq!(content(&device.complete(&request, Some(key)).await), second);
    }
}

#[tokio::test]
async fn past_the_daily_cap_each_request_is_refused_and_none_is_kept() {
    let world = World::new();
    world.set("limits.daily_tokens", "10");
    let world = world.running().await;
    let device = world.pair("program").await;
    device.ask("hello", json!({ "user": "ann" })).await;
    for _ in 0..2 {
        let (status, error) = device.refused(&saying("hello", json!({ "user": "ann" })), None).await;
        assert_eq!((status, &error["code"]), (429, &json!("insufficient_quota")));
    }
    all_is_done(&world).await;
}

#[tokio::test]
async fn a_hang_up_stops_only_a_turn_that_nobody_could_hear_of() {
    let (world, device) = paired().await;
    let gate = Gate::default();
    world.model.script([Reply::text("Once upon").then_stalling(), Reply::text("A story").unfinished_until(&gate)]);
    drop(device.stream(&saying("tell", json!({})), None).await.until("Once").await);
    all_is_done(&world).await;

    drop(device.stream(&saying("tell", json!({ "user": "ann" })), None).await.until("story").await);
    gate.open();
    device.ask("again", json!({ "user": "ann" })).await;
    assert_eq!(world.model.request(3).await.turns[1].text(), "A story");
}

#[tokio::test]
async fn a_stop_or_a_revocation_ends_the_stream_with_an_error_and_the_turn_with_it() {
    let (world, device) = paired().await;
    let request = saying("tell", json!({ "user": "ann" }));
    world.model.answer_by(|_| Reply::text("Once upon").then_stalling());
    let mut stream = device.stream(&request, None).await.until("Once").await;
    assert_eq!(device.ask("/stop", json!({ "user": "ann" })).await, "Stopped.");
    assert_eq!(stream.finish().await, Err("stopped".into()));

    let mut stream = device.stream(&request, Some("k")).await.until("Once").await;
    world.cli(&["devices", "revoke", "program"]).await;
    assert!(stream.finish().await.is_err());
    all_is_done(&world).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL at STEADYCLAW_TEST_POSTGRES"]
async fn on_postgres_any_node_streams_and_another_finishes_for_one_that_died() {
    let url = crate::database::postgres_url();
    let mut first = World::on(&url).running().await;
    let (mut second, here) = (first.peer(), first.pair("program").await);
    second.launch(&[]);
    first.wait_for_nodes(2).await;
    let there = here.at(&second).await;
    assert_ne!(here.url, there.url);
    first.model.answer_by(|_| Reply::text("Once upon").then_stalling());
    for device in [&here, &there].repeat(3) {
        device.stream(&saying("tell", json!({})), None).await.until("Once").await;
    }

    let request = saying("tell", json!({}));
    let _stream = here.stream(&request, Some("k")).await.until("Once").await;
    first.model.answer_by(|_| Reply::text("The end"));
    first.kill();
    assert_eq!(content(&there.complete(&request, Some("k")).await), "The end");
}
