//! Asynchronous tools: a call's result, and the events of a subscription.

mod subscriptions;

use axum::http::StatusCode;

use super::*;
use crate::cli::assert_fails;
use crate::crash::UNKNOWN;
use crate::fakes::model::{Gate, Turn};
use crate::fakes::rap::{FakeRap, Invocation, KEY};
use crate::wait;
use crate::world::contents;

const FREE: (&str, &str) = ("policy.owner", "{ 'rap__ci__*' = 'free' }");

/// A world with the server `ci`.
async fn with_server(settings: &[(&str, &str)]) -> (World, FakeRap) {
    let (world, rap) = (World::new(), FakeRap::start());
    rap.serve(&world, "ci");
    settings.iter().for_each(|(key, value)| world.set(key, value));
    (world.running().await, rap)
}

/// Has the model call an operation, and returns what the server got.
async fn invoke(world: &World, rap: &FakeRap, chat: &Chat, operation: &str) -> Invocation {
    let number = rap.heard().invocations.len() + 1;
    prompt(world, chat, Reply::call(&format!("rap__ci__{operation}"), json!({"what": number.to_string()})));
    rap.invocation(number).await
}

/// The same, and waits until the server's acknowledgement is on disk.
async fn leave_waiting(world: &World, rap: &FakeRap, chat: &Chat, operation: &str) -> Invocation {
    let before = world.log().matches(LEFT).count();
    let call = invoke(world, rap, chat, operation).await;
    wait::until("the acknowledgement", || world.log().matches(LEFT).count() > before).await;
    call
}
const LEFT: &str = "waiting for a RAP server";

/// Nothing else is on its way to the chat, or the model would have got it first.
async fn assert_quiet(chat: &Chat) {
    let answer = chat.ask("anything else?").await;
    assert!(answer.starts_with("echo: ") && answer.ends_with("anything else?"), "{answer}");
}

fn times_told(world: &World, words: &str) -> usize {
    let is_told = |turn: &&Turn| !matches!(turn, Turn::Assistant { .. }) && turn.text().contains(words);
    world.model.requests().last().unwrap().turns.iter().filter(is_told).count()
}

#[tokio::test]
async fn a_result_that_arrives_twice_after_two_restarts_continues_the_conversation_once() {
    let (mut world, rap) = with_server(&[]).await;
    let owner = world.owner();
    let call = leave_waiting(&world, &rap, &owner, "build").await;
    world.restart().await;
    world.stop().await;
    assert_eq!(call.result("green").await, None);
    world.start().await;

    assert_eq!(tokio::join!(call.result("green"), call.result("green")), (Some(200), Some(200)));
    owner.expect("green").await;
    world.stop().await;
    world.start().await;
    assert_eq!(call.result("green").await, Some(200));
    assert_quiet(&owner).await;
    assert_eq!((times_told(&world, "green"), world.model.request_count(), rap.heard().invocations.len()), (1, 3, 1));
}

#[tokio::test]
async fn a_result_that_was_answered_survives_a_kill_and_may_overtake_the_acknowledgement() {
    let (mut world, rap) = with_server(&[]).await;
    rap.heard().gate = Some(Gate::default());
    let call = invoke(&world, &rap, &world.owner(), "build").await;
    world.model.script([Reply::text("").then_stalling()]);
    assert_eq!(call.result("green").await, Some(200));
    world.model.request(2).await;
    world.restart().await;
    assert_eq!(result(&world, &world.owner()).await, "green");
    assert_eq!(world.json(&["status"]).await["queue"]["unknown_calls"], 0);
}

#[tokio::test]
async fn a_crash_before_the_acknowledgement_repeats_nothing_and_loses_no_result() {
    let (mut world, rap) = with_server(&[FREE]).await;
    let owner = world.owner();
    // Once its tools are known, `look` is known to change nothing.
    call(&world, &owner, "rap_search", json!({})).await;
    rap.heard().gate = Some(Gate::default());
    let call = invoke(&world, &rap, &owner, "look").await;
    world.restart().await;
    owner.expect(UNKNOWN).await;
    assert_has!(result(&world, &owner).await, "Outcome unknown");
    assert_has!(question(&world, &owner, "rap__ci__look", json!({"what": "1"})).await.text, "may have taken effect");
    owner.exchange("/deny", "Denied").await;
    result(&world, &owner).await;
    call.result("green").await;
    owner.expect("green").await;
    assert_eq!(rap.heard().invocations.len(), 1);
}

#[tokio::test]
async fn after_a_restore_a_call_is_not_sent_again_and_no_id_is_used_twice() {
    let (mut world, rap) = with_server(&[FREE]).await;
    let owner = world.owner();
    let first = leave_waiting(&world, &rap, &owner, "build").await;
    let file = world.back_up().await;
    first.result("green").await;
    owner.expect("green").await;
    let second = leave_waiting(&world, &rap, &owner, "build").await;
    world.stop().await;
    world.cli(&["restore", &file, "--sqlite"]).await;
    world.start().await;
    wait::until("the notice", || owner.texts().concat().contains("restored from a backup")).await;
    let third = invoke(&world, &rap, &owner, "build").await;
    assert_eq!(third.arguments["what"], "3");
    assert_ne!(third.id, second.id);
}

#[tokio::test]
async fn an_overdue_call_is_unknown_until_its_result_comes_after_all() {
    let (world, rap) = with_server(&[("rap.ci.timeout_seconds", "1")]).await;
    let owner = world.owner();
    let call = invoke(&world, &rap, &owner, "build").await;
    assert_has!(owner.expect(UNKNOWN).await.text, "no result in time");
    assert_has!(result(&world, &owner).await, "Outcome unknown");
    assert_eq!(world.json(&["status"]).await["queue"]["unknown_calls"], 1);

    assert_eq!((call.result("green").await, call.result("green").await), (Some(200), Some(200)));
    assert_has!(result(&world, &owner).await, "has ended after all. This is its output, not a person's words.]\ngreen");
    assert_eq!(world.json(&["status"]).await["queue"]["unknown_calls"], 0);
    assert_quiet(&owner).await;
    assert_eq!(times_told(&world, "green"), 1);
}

#[tokio::test]
async fn a_deadline_keeps_its_length_when_the_clock_is_set_back() {
    let (mut world, rap) = with_server(&[("rap.ci.timeout_seconds", "3600")]).await;
    leave_waiting(&world, &rap, &world.owner(), "build").await;
    for time in ["2020-01-01T12:00:00Z", "2020-01-01T13:01:00Z"] {
        assert_eq!(world.json(&["status"]).await["queue"]["unknown_calls"], 0);
        world.stop().await;
        world.set_clock(time);
        world.start().await;
    }
    wait::until("the notice", || world.owner().texts().concat().contains("no result in time")).await;
}

#[tokio::test]
async fn a_jobs_result_that_comes_after_its_run_goes_to_its_chat() {
    let (world, rap) = with_server(&[("rap.ci.timeout_seconds", "1")]).await;
    let owner = world.owner();
    owner.ask("/whoami").await;
    let search = Reply::call("rap_search", json!({}));
    world.model.script([search, Reply::call("rap__ci__build", json!({})), Reply::text("No word yet.")]);
    world.cli(&["cron", "add", "--every", "7d", "--prompt", "build", "--allow", "rap:ci"]).await;
    world.cli(&["cron", "run", "1"]).await;
    owner.expect(UNKNOWN).await;
    owner.expect("No word yet.").await;

    let call = rap.invocation(1).await;
    assert_eq!(call.result("green").await, Some(200));
    owner.expect("green").await;
    let asked = question(&world, &owner, "rap__ci__build", json!({})).await;
    owner.press(&asked, "Once");
    assert_ne!(rap.invocation(2).await.group_id, call.group_id);
}

#[tokio::test]
async fn a_server_that_is_down_or_in_doubt_is_not_asked_again() {
    let (world, rap) = with_server(&[FREE]).await;
    let owner = world.owner();
    rap.server.go_down();
    assert_has!(call(&world, &owner, "rap__ci__build", json!({})).await, "has not taken effect");
    rap.server.come_up();
    rap.heard().status = Some(StatusCode::GATEWAY_TIMEOUT);
    let call = invoke(&world, &rap, &owner, "build").await;
    assert_has!(owner.expect(UNKNOWN).await.text, "504");
    result(&world, &owner).await;
    call.result("green").await;
    owner.expect("green").await;
    assert_eq!(rap.heard().invocations.len(), 1);
}

#[tokio::test]
async fn the_chat_goes_on_while_a_call_waits() {
    let (world, rap) = with_server(&[]).await;
    let owner = world.owner();
    let call = leave_waiting(&world, &rap, &owner, "build").await;
    assert_quiet(&owner).await;
    assert_eq!(times_told(&world, "Call 1 is still running"), 1);
    call.result("Error: red").await;
    assert_has!(result(&world, &owner).await, "[Call 1 to rap__ci__build has failed.");
}

#[tokio::test]
async fn stop_cancels_at_the_server_and_new_closes_the_thread() {
    let (world, rap) = with_server(&[FREE]).await;
    let owner = world.owner();
    let waiting = leave_waiting(&world, &rap, &owner, "build").await;
    owner.exchange("/stop", "Stopped").await;
    rap.expect_cancellation(&waiting).await;
    assert_eq!(waiting.result("too late").await, Some(200));
    assert_quiet(&owner).await;
    assert_eq!(times_told(&world, "too late"), 0);

    rap.heard().gate = Some(Gate::default());
    let being_sent = invoke(&world, &rap, &owner, "build").await;
    owner.exchange("/new", "fresh").await;
    rap.expect_cancellation(&being_sent).await;
    rap.expect("close_thread", json!({"thread_id": waiting.group_id})).await;
    assert_eq!(being_sent.result("too late").await, Some(404));
    assert_ne!(invoke(&world, &rap, &owner, "build").await.group_id, waiting.group_id);
}

#[tokio::test]
async fn tools_are_found_then_offered_and_ask_once_and_only_for_the_owner() {
    let (world, rap) = with_server(&[]).await;
    let owner = world.owner();
    assert_eq!(rap.heard().discoveries, 0);
    assert_has!(call(&world, &owner, "rap_search", json!({"query": "build"})).await, "rap__ci__build");
    let (before, after) = (world.model.request(1).await.tools, world.model.request(2).await.tools);
    assert!(before.ends_with(&["cancel_subscription", "rap_search", "rap_call"].map(String::from)), "{before:?}");
    assert!(after.contains(&"rap__ci__watch".into()));

    let asked =
        question(&world, &owner, "rap_call", json!({"tool": "rap__ci__build", "arguments": {"what": "a"}})).await;
    assert_has!(asked.text, "use the RAP server ci");
    assert!(rap.heard().invocations.is_empty());
    owner.press(&asked, "In this chat");
    owner.expect("Approved").await;
    let first = rap.invocation(1).await;
    assert_eq!(
        (&*first.operation, &first.arguments["what"], first.user_id.as_deref()),
        ("build", &json!("a"), Some("owner"))
    );
    first.result("one").await;
    result(&world, &owner).await;
    assert_eq!(invoke(&world, &rap, &owner, "build").await.group_id, first.group_id);

    assert_has!(call(&world, &world.member(), "rap__ci__look", json!({})).await, "There is no tool");
    let offered = world.model.requests().pop().unwrap().tools;
    assert!(!offered.iter().any(|tool| tool.starts_with("rap") || tool == "cancel_subscription"));
}

#[tokio::test]
async fn a_callback_needs_its_own_address_which_is_kept_nowhere() {
    let (world, rap) = with_server(&[]).await;
    let owner = world.owner();
    let call = leave_waiting(&world, &rap, &owner, "build").await;
    let token = call.callback_url.rsplit('/').next().unwrap();
    let amended = |amend: &dyn Fn(&mut Invocation)| {
        let mut call = call.clone();
        amend(&mut call);
        call
    };
    assert_eq!(amended(&|call| call.callback_url.push('x')).result("forged").await, Some(404));
    assert_eq!(amended(&|call| call.id.push('0')).result("forged").await, Some(400));
    assert_eq!(amended(&|call| call.group_id.push('0')).result("forged").await, Some(400));
    assert_eq!(call.post(json!({"type": "view_update", "view_type": "diff", "content": {}}), None).await, Some(200));

    world.model.script([Reply::call("rap__ci__build", json!({}))]);
    call.result(&format!("{KEY} {token} {}", "long ".repeat(1 << 20))).await;
    let told = world.model.request(2).await.last_text().to_owned();
    assert!(told.starts_with("[secret] [secret] long") && told.contains("read_more"), "{told:.100}");
    assert!(!contents(&world.home()).contains(token) && !world.log().contains(token));
    owner.expect("outside content").await;
}

#[tokio::test]
async fn a_servers_questions_reach_the_person_and_the_call_waits_on() {
    let (world, rap) = with_server(&[]).await;
    let owner = world.owner();
    let call = leave_waiting(&world, &rap, &owner, "build").await;
    call.post(json!({"type": "oauth", "auth_url": "https://login.example/?a=1&b_c=2"}), None).await;
    owner.expect("https://login.example/?a=1&b_c=2").await;

    let choice = |response_url: String| {
        let choices = ["Staging", "Production"];
        json!({"type": "user_choice", "prompt": "Where?", "choices": choices, "default": 0, "response_url": response_url})
    };
    assert_eq!(call.post(choice(world.model.base_url()), None).await, Some(400));
    assert_eq!(call.post(choice(rap.server.url() + "/chosen"), None).await, Some(200));
    let asked = owner.expect("Where?").await;
    world.member().exchange("/choose 1 1", "not waiting").await;
    owner.exchange("/choose 1 3", "from 1 to 2").await;
    owner.press(&asked, "Production");
    owner.expect("Chosen").await;
    rap.expect("chosen", json!({"id": call.id, "selected": 1})).await;
    owner.exchange("/choose 1 1", "not waiting").await;
    call.result("deployed").await;
    owner.expect("deployed").await;
}

#[tokio::test]
async fn without_a_gateway_no_call_is_sent_and_a_wrong_table_stops_the_start() {
    let (world, rap) = (World::new(), FakeRap::start());
    world.set("rap.ci.url", "'localhost:3001'");
    assert_fails(&world.run(&["config", "check"]).await, 78, "must start with https://");
    world.set("rap.ci.url", "'https://tools.example'");
    assert_fails(&world.run(&["config", "check"]).await, 78, "set gateway.url");
    rap.serve(&world, "ci");
    world.model.script([Reply::call("rap__ci__build", json!({}))]);
    assert_has!(world.cli(&["chat", "-m", "build it"]).await, "Not run");
    assert!(rap.heard().invocations.is_empty());
    assert_has!(world.run(&["doctor"]).await.stdout, "it offers 3 tools");
}
