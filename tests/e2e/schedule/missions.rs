use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::{brief, world_at};
use crate::fakes::model::{Asked, Gate, Reply};
use crate::wait;
use crate::world::World;

const NOON: &str = "2031-03-04T12:00:00Z";

fn update(mut notes: Value) -> Reply {
    notes["action"] = json!("update");
    Reply::call("mission", notes)
}

/// Which run of a mission a request belongs to.
fn run_of(asked: &Asked) -> Option<usize> {
    brief(asked).split_once(", run ")?.1.split_once(" of a mission")?.0.parse().ok()
}

/// One run of 24 commands, in four steps. After an unknown outcome it looks, and then carelessly tries again.
fn work(run: usize, asked: &Asked) -> Reply {
    let results = asked.results();
    let command = |line: usize| json!({"command": format!("echo {run}.{line} >> lines")});
    let mut calls = asked.turns.iter().flat_map(|turn| match turn {
        crate::fakes::model::Turn::Assistant { calls, .. } => calls.clone(),
        _ => Vec::new(),
    });
    let outcomes: Vec<_> = results.iter().map(|result| (calls.next().unwrap(), result)).collect();
    let tries = |line| {
        let arguments = command(line).to_string();
        outcomes.iter().filter(move |(call, _)| call.arguments == arguments)
    };
    let is_open =
        |line: &usize| tries(*line).all(|(_, it)| it.starts_with("Not run") || it.starts_with("Outcome unknown"));
    match Vec::from_iter((0..24).filter(is_open).take(6)) {
        _ if outcomes.iter().any(|(call, it)| call.name == "mission" && it.starts_with("Noted")) => {
            Reply::text("Run over.")
        }
        lines if lines.is_empty() => update(
            json!({"learnings": format!("Run {run:02} is done."), "next": if run == 25 { "done" } else { "now" }}),
        ),
        lines => {
            let check = || Reply::call("shell", json!({"command": format!("tail -n {} lines", results.len())}));
            let first = if asked.mentions("Outcome unknown") { check() } else { Reply::default() };
            lines.into_iter().fold(first, |reply, line| reply.and_call("shell", command(line)))
        }
    }
}

#[tokio::test]
async fn a_long_mission_survives_kills_and_rate_limits_and_repeats_nothing() {
    let mut world = world_at(NOON).await;
    let (reached, mut requests) = (Arc::new(AtomicUsize::new(0)), 0);
    let progress = reached.clone();
    world.model.answer_by(move |asked| {
        let Some(run) = run_of(asked) else { return Reply::text(format!("echo: {}", asked.last_text())) };
        progress.store(run, Ordering::Relaxed);
        requests += 1;
        if requests % 40 == 0 { Reply::fail(429, "slow down").retry_after(1) } else { work(run, asked) }
    });
    world.cli(&["missions", "start", "Write 600 lines"]).await;
    let has_heard = |world: &World, words: &str| world.owner().texts().iter().any(|text| text.contains(words));
    let lines = |world: &World| std::fs::read_to_string(world.home().join("workspace/files/lines")).unwrap_or_default();
    for kill in 1..=20 {
        world.owner().say(&format!("ping {kill}."));
        wait::until("more lines", || lines(&world).lines().count() >= kill * 27).await;
        world.kill();
        world.launch(&[]);
        wait::until("the chat's answer", || has_heard(&world, &format!("ping {kill}."))).await;
    }
    wait::until("the last run", || reached.load(Ordering::Relaxed) == 25).await;
    wait::until("the report", || has_heard(&world, "is done.\n\nRun over.")).await;

    let (lines, requests) = (lines(&world), world.model.requests());
    let written: HashSet<_> = lines.lines().collect();
    assert_eq!(written.len(), lines.lines().count(), "an action was repeated");
    let audit = world.json(&["audit", "--limit", "5000"]).await;
    let unknown = audit.as_array().unwrap().iter().filter(|call| call["state"] == "unknown").count();
    assert!(unknown > 0 && written.len() + unknown >= 600, "{} written, {unknown} unknown", written.len());
    let first_prompt = |run| requests.iter().find(|asked| run_of(asked) == Some(run)).unwrap().tokens();
    assert!(first_prompt(25) <= first_prompt(2) + 2);
    assert_eq!(world.json(&["missions", "report", "1"]).await["run_count"], 25);
}

#[tokio::test]
async fn a_mission_asks_once_and_then_waits_for_a_time_or_an_event_at_no_cost() {
    let mut world = world_at(NOON).await;
    world.model.answer_by(|asked| match (run_of(asked), asked.results().len()) {
        (None, 0) => Reply::call("mission", json!({"action": "start", "text": "Find a flat", "rights": ["network"]})),
        (None, _) => Reply::text("Started."),
        (Some(1), 0) => update(json!({"strategy": "Ask agents", "next": "2h"}))
            .and_call("shell", json!({"command": "echo online", "network": true})),
        (Some(2), 0) => update(json!({"learnings": "Ann has one", "next": "event"}))
            .and_call("send_message", json!({"text": "Ann has a flat."})),
        (Some(3), 0) => update(json!({"next": "done"})),
        (Some(run), _) => Reply::text(format!("End of run {run}.")),
    });
    let question =
        world.owner().exchange("find me a flat", "spend up to 5000000 tokens on its own and use the network").await;
    world.owner().press(&question, "Once");
    world.owner().expect("Approved.").await;
    world.owner().expect("Started.").await;
    world
        .wait_for_json(&["missions", "report", "1"], |it| it["next"].as_str().is_some_and(|at| at.contains("T14:0")))
        .await;
    assert!(world.model.requests().iter().any(|asked| asked.results().contains(&"online\n")));

    world.wake_at("2031-03-04T14:05:00Z").await;
    world.owner().expect("Ann has a flat.").await;
    world.wait_for_json(&["missions", "report", "1"], |mission| mission["state"] == "active").await;
    world.wake_at("2031-03-20T12:00:00Z").await;
    world.owner().exchange("/tasks", "waiting to be told something, 2 runs").await;
    world.owner().exchange("/tasks pause 1", "is paused").await;
    world.owner().exchange("/tasks tell 1 Take it!", "when it is resumed").await;
    world.cli(&["missions", "resume", "1"]).await;
    world.owner().expect("is done.\n\nEnd of run 3.").await;
    let last = world.model.requests().pop().unwrap();
    for words in ["Find a flat", "Ask agents", "Ann has one", "End of run 2.", "Take it!"] {
        assert_has!(brief(&last), words);
    }
}

#[tokio::test]
async fn a_mission_stops_when_its_budget_is_spent_and_takes_stock_when_it_gets_more() {
    let world = world_at(NOON).await;
    world.model.answer_by(|asked| match asked.last_text() {
        text if text.contains("was cut off") => update(json!({"learnings": "Read three", "next": "event"})),
        text if text.starts_with("Noted") => Reply::text("Noted down."),
        _ => Reply::call("read_file", json!({"path": asked.turns.len().to_string()})).using(4000, 0),
    });
    world.cli(&["missions", "start", "Read", "--tokens", "10000"]).await;
    world.owner().expect("has used up its 10000 tokens").await;
    assert_eq!(world.model.requests().len(), 3);
    world.owner().exchange("/tasks resume 1", "goes on").await;
    world.wait_for_json(&["missions", "report", "1"], |mission| mission["learnings"] == "Read three").await;
    assert_eq!(world.model.request(4).await.results().len(), 3, "it sees what it had done");
}

#[tokio::test]
async fn a_mission_that_gets_nowhere_is_stuck_until_it_is_given_advice() {
    let world = world_at(NOON).await;
    world.model.answer_by(|asked| match asked.last_text() {
        text if text.contains("Try the door") => update(json!({"next": "done"})),
        _ => Reply::text("Hm."),
    });
    world.cli(&["missions", "start", "Get in"]).await;
    world.owner().expect("last 3 runs got nowhere").await;
    assert_eq!(world.model.requests().len(), 3);
    world.cli(&["missions", "tell", "1", "Try the door"]).await;
    world.owner().expect("is done").await;
}

#[tokio::test]
async fn after_an_unknown_outcome_a_mission_must_check_before_it_repeats_the_call() {
    let mut world = world_at(NOON).await;
    let write = || Reply::call("shell", json!({"command": "echo x >> lines"}));
    world.model.script([write(), write(), update(json!({"checked": true})), write()]);
    world.model.script([update(json!({"next": "done"})), Reply::text("Written.")]);
    world.stop().await;
    world.cli(&["missions", "start", "Write a line"]).await;
    world.launch(&[("STEADYCLAW_CRASH_AT", "effect.started")]);
    world.ended().await;
    world.start().await;
    world.owner().expect("outcome is unknown").await;
    world.owner().expect("Written.").await;
    assert_has!(world.model.request(3).await.last_text(), "Denied");
    assert_eq!(world.read("workspace/files/lines"), "x\n");
}

#[tokio::test]
async fn cancelling_a_mission_ends_its_running_command() {
    let world = world_at(NOON).await;
    world.model.script([Reply::call("shell", json!({"command": "touch begun; sleep 600"}))]);
    world.cli(&["missions", "start", "Sleep"]).await;
    wait::until("the command", || world.home().join("workspace/files/begun").exists()).await;
    world.owner().exchange("/tasks cancel 1", "is cancelled").await;
    world.wait_for_status(|status| status["queue"]["open_calls"] == 0).await;
    assert_eq!(world.json(&["missions", "runs", "1"]).await[0]["outcome"], "cancelled");
    assert_eq!(world.model.requests().len(), 1);
}

#[tokio::test]
async fn what_a_mission_was_told_outlasts_a_run_that_was_paid_for_and_failed() {
    let mut world = world_at(NOON).await;
    world.stop().await;
    world.cli(&["missions", "start", "Get in"]).await;
    world.cli(&["missions", "tell", "1", "The key is under the mat"]).await;
    let failing = [Reply::text("Let me").then_breaking(), Reply::fail(400, "no such thing")];
    world.model.script(failing.into_iter().chain([update(json!({"next": "done"}))]));
    world.start().await;
    world.owner().expect("is done").await;
    let asked = world.model.request(3).await;
    assert!(run_of(&asked) == Some(2) && asked.mentions("under the mat"), "{}", brief(&asked));
}

#[tokio::test]
async fn a_mission_reads_what_it_was_told_during_its_last_run_before_it_ends() {
    let (world, gate) = (world_at(NOON).await, Gate::default());
    let done = || update(json!({"next": "done"}));
    world.model.script([done().held(&gate), Reply::text("Found a flat."), done(), Reply::text("With a balcony.")]);
    world.cli(&["missions", "start", "Find a flat"]).await;
    world.model.request(1).await;
    world.owner().exchange("/tasks tell 1 It needs a balcony", "has been told").await;
    gate.open();
    assert_has!(world.owner().expect("is done").await.text, "With a balcony.");
    assert_has!(brief(&world.model.request(3).await), "It needs a balcony");
}

#[tokio::test]
async fn what_a_mission_has_overspent_stays_spent_when_it_is_resumed() {
    let world = world_at(NOON).await;
    let gate = Gate::default();
    let costly = || Reply::call("read_file", json!({"path": "x"})).using(90_000, 0);
    world.model.script([costly(), costly().held(&gate), costly().held(&Gate::default())]);
    world.cli(&["missions", "start", "Read", "--tokens", "50000"]).await;
    world.owner().expect("has used up").await;
    world.owner().exchange("/tasks resume 1", "goes on, with 10000 of 100000 tokens left").await;
    assert_eq!(world.json(&["missions", "report", "1"]).await["tokens_used"], 90_000);

    gate.open();
    world.owner().expect("has used up").await;
    assert_has!(world.cli(&["missions", "resume", "1", "--tokens", "1000"]).await, "1000 of 181000 tokens left");
}
