//! Chat Completions when all goes well.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{content, paired, saying, spec};
use crate::fakes::model::{Gate, Reply, png};
use crate::world::{World, contents};

fn picture(content: &[u8]) -> Value {
    let url = format!("data:image/png;base64,{}", BASE64_STANDARD.encode(content));
    json!({ "type": "image_url", "image_url": { "url": url } })
}

#[tokio::test]
async fn a_stream_comes_as_it_is_written_and_says_what_a_whole_answer_does() {
    let (world, device) = paired().await;
    let (gate, look) = (Gate::default(), Reply::text("I will look. \n").and_call("shell", json!({"command": "true"})));
    let script = |last: Reply| [look.clone().using(100, 10), last.using(200, 20).cut_off()];
    world.model.script(script(Reply::text("温度 is fine")));
    let whole = device.complete(&saying("look", json!({})), None).await;
    assert_eq!(content(&whole), "I will look. \n\n\n温度 is fine");
    assert_eq!(
        (&whole["usage"]["total_tokens"], &whole["choices"][0]["finish_reason"]),
        (&json!(330), &json!("length"))
    );

    world.model.script(script(Reply::text("温度 is fine").unfinished_until(&gate)));
    let request = saying("look", json!({ "stream_options": { "include_usage": true } }));
    let mut stream = device.stream(&request, None).await.until("fine").await;
    gate.open();
    assert_eq!(stream.finish().await.unwrap(), content(&whole));
    let [.., ending, last] = &stream.chunks[..] else { panic!() };
    assert_eq!((&last["usage"], &ending["choices"][0]["finish_reason"]), (&whole["usage"], &json!("length")));
}

#[tokio::test]
async fn a_history_seeds_a_session_that_leaves_nothing_behind() {
    let (world, device) = paired().await;
    let messages = json!([
        { "role": "system", "content": "Speak like a pirate." },
        { "role": "user", "content": [{ "type": "text", "text": "A quokka" }, picture(&png(8, 8, "quokka"))] },
        { "role": "assistant", "content": "Arr." },
        { "role": "developer", "content": [{ "type": "text", "text": "Be brief." }] },
        { "role": "user", "content": "What was it?" },
    ]);
    for _ in 0..2 {
        assert_has!(device.ask("", json!({ "messages": messages })).await, "What was it?");
    }
    let asked = world.model.request(2).await;
    assert!(asked.system.ends_with("Speak like a pirate.\n\nBe brief."), "{}", asked.system);
    assert_eq!((asked.turns.len(), asked.turns[1].text()), (3, "Arr."));
    assert!(asked.turns[0].text().starts_with("A quokka\n[A picture, saved as"));
    assert_eq!((asked.images(), contents(&world.home().join("workspace/files")).matches("quokka").count()), (1, 1));
    assert_eq!(world.json(&["sessions", "list"]).await, json!([]));
    assert!(!world.cli(&["memory", "search", "quokka"]).await.contains("A quokka"));
}

#[tokio::test]
async fn a_history_beyond_the_window_keeps_its_end_and_costs_one_call() {
    let (world, device) = paired().await;
    let line = |n: usize| json!({ "role": (["user", "assistant"][n % 2]), "content": format!("line {n}. {:900}", "") });
    assert_has!(device.ask("", json!({ "messages": Vec::from_iter((0..=2000).map(line)) })).await, "line 2000.");
    device.ask("next", json!({})).await;
    let asked = world.model.requests();
    assert!(asked[0].mentions("no longer shown") && asked[0].mentions("line 1990.") && !asked[0].mentions("line 0."));
    assert_eq!(asked.len(), 2);
}

#[tokio::test]
async fn a_users_conversation_continues_and_each_of_many_requests_gets_its_own_answer() {
    let (mut world, device) = paired().await;
    let ann = || json!({ "user": "ann" });
    let answers = join_all((0..12).map(async |n| device.ask(&format!("question {n}."), ann()).await)).await;
    answers.iter().enumerate().for_each(|(n, answer)| assert_has!(answer, &format!("question {n}.")));
    world.restart().await;
    let device = device.at(&world).await;
    let messages = json!([{ "role": "user", "content": "their copy" }, { "role": "user", "content": "and now?" }]);
    device.ask("", json!({ "user": "ann", "messages": messages })).await;
    let asked = world.model.request(13).await;
    assert!(asked.turns.len() == 25 && !asked.mentions("their copy"));

    device.ask("hello", json!({ "user": "bob" })).await;
    assert_has!(device.ask("/new", ann()).await, "fresh conversation");
    device.ask("hello", ann()).await;
    assert!(world.model.requests()[13..].iter().all(|asked| asked.turns.len() == 1));
}

#[tokio::test]
async fn a_request_repeated_with_its_idempotency_key_is_one_turn_even_across_a_crash() {
    let (mut world, device) = paired().await;
    let (request, gate) = (saying("once", json!({})), Gate::default());
    let act = Reply::call("shell", json!({"command": "echo acted >> log"}));
    world.model.script([act, Reply::text("Half of").then_stalling(), Reply::text("Done").unfinished_until(&gate)]);
    drop(device.stream(&request, Some("k")).await.until("Half").await);
    let mut second = device.stream(&request, Some("k")).await.until("Half of").await;
    world.restart().await;
    assert_eq!(second.finish().await, Err("cut".into()));

    let device = device.at(&world).await;
    let mut third = device.stream(&request, Some("k")).await.until("Done").await;
    gate.open();
    let (streamed, whole) = tokio::join!(third.finish(), device.complete(&request, Some("k")));
    assert_eq!((streamed.unwrap().as_str(), content(&whole)), ("Done", "Done"));
    assert_eq!(device.complete(&request, Some("k")).await, whole);
    assert_eq!((world.model.requests().len(), world.read("workspace/files/log").as_str()), (3, "acted\n"));

    assert_eq!(device.refused(&saying("twice", json!({})), Some("k")).await.0, 422);
    let other = world.pair("another program").await;
    assert_has!(content(&other.complete(&request, Some("k")).await), "once");
}

#[tokio::test]
async fn a_question_ends_its_request_and_the_next_one_answers_it() {
    let (world, device) = paired().await;
    world.owner().ask("/whoami").await;
    let ask = async |fields: Value| {
        world.model.script([Reply::call("shell", json!({"command": "echo granted", "network": true}))]);
        let question = device.ask("fetch", fields).await;
        assert_has!(question, "May I do this?");
        question
    };
    ask(json!({ "user": "ann" })).await;
    assert_has!(device.ask("/approve", json!({ "user": "ann" })).await, "granted");

    let question = ask(json!({})).await;
    let messages = json!([{ "role": "assistant", "content": question }, { "role": "user", "content": "/deny" }]);
    assert_has!(device.ask("", json!({ "messages": messages })).await, "denied this call");

    // Approved elsewhere, its answer has no request to go to.
    ask(json!({})).await;
    world.owner().exchange("/approve 3", "Approved").await;
    assert_has!(world.owner().expect("granted").await.text, "From the API");
    assert_eq!(world.json(&["audit"]).await.as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn a_reminder_that_is_set_through_the_api_comes_to_the_owners_chat() {
    let (world, device) = paired().await;
    world.owner().ask("/whoami").await;
    world.model.script([Reply::call("schedule", json!({"at": "3s", "text": "Tea is ready"}))]);
    device.ask("remind me", json!({})).await;
    world.owner().expect("Tea is ready").await;
}

#[tokio::test]
async fn what_is_forgotten_leaves_the_answers_that_are_kept() {
    let (world, device) = paired().await;
    let fact = world.json(&["memory", "add", "The safe opens with marzipan"]).await;
    world.model.script([Reply::text("The safe opens with marzipan.")]);
    let request = saying("How does the safe open?", json!({}));
    assert_has!(content(&device.complete(&request, Some("k")).await), "marzipan");
    world.cli(&["memory", "forget", fact["id"].as_str().unwrap()]).await;
    assert!(!content(&device.complete(&request, Some("k")).await).contains("marzipan"));
}

#[tokio::test]
async fn a_model_names_an_agent() {
    let world = World::new();
    world.set("agents.coach.model", "'fake/small'");
    let world = world.running().await;
    let device = world.pair("program").await;
    let list = device.get("/v1/models").await;
    spec::check("ListModelsResponse", &list);
    assert_eq!(list["data"][1], device.get("/v1/models/steadyclaw/coach").await);
    for (model, used) in [("steadyclaw/coach", "small"), ("gpt-4o", "big")] {
        device.ask("hello", json!({ "model": model })).await;
        assert_eq!(world.model.requests().pop().unwrap().model, used);
    }
    assert_eq!(device.refused(&saying("hello", json!({ "model": "steadyclaw/couch" })), None).await.0, 404);
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused_by_name() {
    let (world, device) = paired().await;
    let with = |part: Value| json!({ "messages": [{ "role": "user", "content": [part] }] });
    let tools = json!([{ "type": "function", "function": { "name": "f" } }]);
    for (fields, param) in [
        (json!({ "tools": tools }), "tools"),
        (json!({ "n": 2 }), "n"),
        (json!({ "logprobs": true }), "logprobs"),
        (json!({ "response_format": { "type": "json_object" } }), "response_format"),
        (json!({ "stream": "yes" }), "stream"),
        (json!({ "user": 7 }), "user"),
        (json!({ "messages": [] }), "messages"),
        (json!({ "messages": [{ "role": "assistant", "content": "Well," }] }), "messages"),
        (json!({ "messages": [{ "role": "tool", "content": "7" }] }), "messages[0]"),
        (json!({ "messages": [7] }), "messages[0].role"),
        (
            json!({ "messages": [{ "role": "system", "content": "a".repeat(50_000) }, { "role": "user", "content": "a" }] }),
            "messages",
        ),
        (with(picture(b"no picture")), "messages[0].content[0]"),
        (
            with(json!({ "type": "image_url", "image_url": { "url": world.model.base_url() } })),
            "messages[0].content[0]",
        ),
        (with(json!({ "type": "input_audio" })), "messages[0].content[0]"),
    ] {
        let (status, error) = device.refused(&saying("hello", fields), None).await;
        assert_eq!((status, error["param"].as_str()), (400, Some(param)), "{error}");
    }
    assert!(world.model.requests().is_empty());
    let harmless =
        json!({ "tools": tools, "tool_choice": "none", "n": 1, "temperature": 0.2, "user": null, "stop": null });
    assert_has!(device.ask("hello", harmless).await, "hello");
}

#[tokio::test]
async fn a_memory_command_beside_a_running_turn_gets_its_own_answer() {
    let ((world, device), gate) = (paired().await, Gate::default());
    let ann = || json!({ "user": "ann" });
    device.ask("/memory add The fern is called Gustav", ann()).await;
    world.model.script([Reply::text("the turn's answer").held(&gate)]);
    let commands = async {
        world.model.request(1).await;
        assert_has!(device.ask("/memory fern", ann()).await, "Gustav");
        assert_has!(device.ask("/memory forget nothing-known", ann()).await, "Not forgotten");
        gate.open();
    };
    assert_eq!(tokio::join!(device.ask("think", ann()), commands).0, "the turn's answer");
}

#[tokio::test]
async fn a_picture_is_scaled_and_a_damaged_one_is_refused() {
    let (world, device) = paired().await;
    let showing = |content: &[u8]| json!({ "messages": [{ "role": "user", "content": [picture(content)] }] });
    let large = png(1600, 800, &" ".repeat(4_000_000));
    device.ask("", showing(&large)).await;
    device.ask("", showing(include_bytes!("../../fixtures/mirrored.heic"))).await;
    let sizes = Vec::from_iter(world.model.requests().iter().map(|asked| asked.pictures[0].size));
    assert_eq!(sizes, [(1568, 784), (64, 96)]);
    let refused =
        device.request(reqwest::Method::POST, "/v1/chat/completions").json(&saying("", showing(&large[..99])));
    let refused = refused.send().await.unwrap();
    assert_eq!(refused.status(), 400);
    assert_has!(refused.text().await.unwrap(), "the picture is damaged");
}
