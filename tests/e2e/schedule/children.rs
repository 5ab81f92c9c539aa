use serde_json::json;

use super::brief;
use crate::fakes::model::{Asked, Gate, Reply, Turn};
use crate::wait;
use crate::world::World;

fn is_child(asked: &Asked) -> bool {
    asked.mentions("You are a sub-agent")
}

fn follows_a_call(asked: &Asked) -> bool {
    matches!(asked.turns.last(), Some(Turn::Result { .. }))
}

/// The parent starts one child with these arguments, and repeats its report.
fn delegate(world: &World, arguments: serde_json::Value, child: Reply) {
    world.model.answer_by(move |asked| match asked.last_text() {
        _ if is_child(asked) => child.clone(),
        text if text.ends_with("delegate") => Reply::call("spawn", arguments.clone()),
        text => Reply::text(format!("Parent: {text}")),
    });
}

/// Until every sub-agent has ended and every report has been answered.
async fn wait_for_rest(world: &World) {
    let is_at_rest = |status: &serde_json::Value| status["queue"].as_object().unwrap().values().all(|count| count == 0);
    loop {
        let requests = world.model.requests().len();
        world.wait_for_status(is_at_rest).await;
        world.wait_for_status(is_at_rest).await;
        if world.model.requests().len() == requests {
            return;
        }
    }
}

#[tokio::test]
async fn a_child_outlasts_a_kill_while_its_parent_goes_on_chatting() {
    let (mut world, gate) = (World::started().await, Gate::default());
    delegate(&world, json!({"task": "Count the sheep"}), Reply::text("There are 12.").held(&gate));
    world.owner().exchange("my pin is 1234, delegate", "Sub-agent 1 is at work").await;
    world.owner().exchange("still there?", "still there?").await;
    world.owner().exchange("/tasks", "Sub-agent 1 (Count the sheep): running").await;
    world.wait_for_status(|status| status["queue"]["waiting_deliveries"] == 0).await;
    world.restart().await;
    gate.open();
    world.owner().expect("not a person's words.]\nThere are 12.").await;
    let requests = world.model.requests();
    assert!(requests.iter().filter(|asked| is_child(asked)).all(|asked| !asked.mentions("1234")));
}

#[tokio::test]
async fn a_child_can_inherit_the_context_and_be_another_agent() {
    let mut world = World::new();
    world.set("agents.scout.model", "'fake/small'");
    world.start().await;
    delegate(
        &world,
        json!({"task": "Go on", "context": true, "agent": "scout"}),
        Reply::text("Done.").held(&Gate::default()),
    );
    world.owner().exchange("my cat is Tom, delegate", "at work").await;
    let asked = wait::find("the child's request", || world.model.requests().into_iter().find(is_child)).await;
    assert!(brief(&asked).contains("my cat is Tom") && asked.model == "small");
    world.member().exchange("delegate", "Only the main agent").await;
}

#[tokio::test]
async fn stop_and_cancel_end_a_child_without_a_report() {
    let world = World::started().await;
    delegate(&world, json!({"task": "Count"}), Reply::text("12").held(&Gate::default()));
    world.owner().exchange("delegate", "Sub-agent 1").await;
    world.owner().exchange("/stop", "Stopped.").await;
    world.owner().exchange("delegate", "Sub-agent 2").await;
    wait::until("its request", || world.model.requests().iter().any(|asked| asked.mentions("[Task 2,"))).await;
    world.model.script([Reply::call("spawn", json!({"action": "cancel", "id": 2}))]);
    world.owner().exchange("never mind", "is cancelled").await;
    world.owner().exchange("/tasks", "Nothing is scheduled").await;
}

#[tokio::test]
async fn models_that_always_spawn_stop_at_the_caps_with_a_notice() {
    let world = World::started().await;
    world.model.answer_by(|asked| match follows_a_call(asked) {
        true => Reply::text("Passed on."),
        false => Reply::call("spawn", json!({"task": "one"})).and_call("spawn", json!({"task": "two"})),
    });
    world.owner().say("go");
    let has_heard = |words| world.owner().texts().iter().any(|text| text.contains(words));
    wait::until("both notices", || has_heard("at most 3 deep") && has_heard("24 times")).await;
    wait_for_rest(&world).await;
    let mut children: Vec<_> =
        world.model.requests().iter().filter(|it| is_child(it)).map(|it| brief(it).to_owned()).collect();
    children.sort();
    children.dedup();
    assert_eq!(children.len(), 24);
    assert_eq!(world.owner().texts().iter().filter(|text| text.contains("reached a limit")).count(), 2);
}

#[tokio::test]
async fn a_parent_and_a_child_that_always_answer_each_other_stop_with_a_notice() {
    let world = World::started().await;
    world.model.answer_by(|asked| match asked.last_text() {
        _ if is_child(asked) => Reply::text("Your turn."),
        text if text.ends_with("Your turn.") => Reply::call(
            "spawn",
            json!({"action": "tell", "id": 1, "task": format!("No, yours. {}", asked.turns.len())}),
        ),
        _ if follows_a_call(asked) => Reply::text("Waiting."),
        _ => Reply::call("spawn", json!({"task": "Argue"})),
    });
    world.owner().say("go");
    wait::until("the notice", || world.owner().texts().iter().any(|text| text.contains("24 times"))).await;
    wait_for_rest(&world).await;
    let requests = world.model.requests();
    let asked: Vec<_> = requests.iter().filter(|asked| is_child(asked)).collect();
    assert_eq!(asked.len(), 24);
    assert_eq!(asked[23].turns.len(), 47, "a child keeps its context");
}

#[tokio::test]
async fn a_tree_stops_when_its_tokens_are_spent() {
    let mut world = World::new();
    world.set("limits.turn_tokens", "50000");
    world.start().await;
    let reading = |path: usize| Reply::call("read_file", json!({"path": path.to_string()})).using(20_000, 0);
    world.model.answer_by(move |asked| match asked.last_text() {
        _ if is_child(asked) => reading(asked.turns.len()),
        text if text.ends_with("delegate") => Reply::call("spawn", json!({"task": "Read for ever"})),
        text => Reply::text(text),
    });
    world.owner().say("delegate");
    let has_heard = |words| world.owner().texts().iter().any(|text| text.contains(words));
    wait::until("the notice and the report", || has_heard("used up the tokens") && has_heard("stopped unfinished"))
        .await;
    assert_eq!(world.model.requests().iter().filter(|asked| is_child(asked)).count(), 3);
}

#[tokio::test]
async fn a_childs_session_is_not_listed_among_the_conversations() {
    let (world, gate) = (World::started().await, Gate::default());
    delegate(&world, json!({"task": "Count the sheep", "context": true}), Reply::text("There are 12.").held(&gate));
    world.owner().exchange("delegate", "Sub-agent 1 is at work").await;
    wait::until("the child", || world.model.requests().iter().any(is_child)).await;
    assert_eq!(world.json(&["sessions", "list"]).await.as_array().unwrap().len(), 1);
}
