//! Conversations that outgrow the model's window.

use serde_json::json;

use crate::fakes::model::{Asked, DIALECTS, FakeModel, Gate, Reply, Turn};
use crate::fakes::telegram::Chat;
use crate::wait;
use crate::world::World;

fn is_side_work(asked: &Asked) -> bool {
    asked.tools.is_empty()
}

fn side_work(world: &World) -> Vec<Asked> {
    world.model.requests().into_iter().filter(is_side_work).collect()
}

fn last_turn(world: &World) -> Asked {
    world.model.requests().into_iter().rfind(|asked| !is_side_work(asked)).unwrap()
}

/// A small window, a cheap model that answers with `summary`, and a usual one that answers "Noted".
async fn world_with(mut summary: impl FnMut(&Asked) -> Reply + Send + 'static) -> World {
    let mut world = World::new();
    world.set("agent.cheap_model", "'fake/small'");
    world.model.set_window(8192);
    world.model.answer_by(move |asked| if is_side_work(asked) { summary(asked) } else { Reply::text("Noted") });
    world.start().await;
    world
}

/// `outcome` is in the message that follows the acknowledgement.
pub async fn compact(chat: &Chat, outcome: &str) {
    chat.exchange("/compact", "Summarising").await;
    chat.expect(outcome).await;
}

async fn talk_until(world: &World, done: impl Fn() -> bool) {
    while !done() {
        assert_eq!(world.owner().ask(&"word ".repeat(200)).await, "Noted");
    }
}

#[tokio::test]
async fn a_message_during_a_compaction_is_answered_and_there_is_one_compaction() {
    let gate = Gate::default();
    let held = gate.clone();
    let world = world_with(move |_| Reply::text("She is Ada.").held(&held)).await;
    world.owner().ask("My name is Ada").await;
    talk_until(&world, || !side_work(&world).is_empty()).await;
    assert_eq!(world.owner().ask("Meanwhile").await, "Noted");
    assert!(last_turn(&world).mentions("My name is Ada"));

    gate.open();
    while world.json(&["memory", "list"]).await == json!([]) {}
    world.owner().ask("Afterwards").await;
    let (asked, summaries) = (last_turn(&world), side_work(&world));
    assert!(asked.mentions("She is Ada.") && asked.mentions("Meanwhile") && !asked.mentions("My name is Ada"));
    assert!(summaries.len() == 1 && summaries[0].model == "small" && summaries[0].mentions("My name is Ada"));
    assert_eq!(world.json(&["usage"]).await["by_job"]["compaction"]["calls"], 1);
    world.owner().ask("/new").await;
    world.owner().ask("Hello").await;
    assert_eq!(last_turn(&world).turns.len(), 1);
}

#[tokio::test]
async fn while_the_summariser_fails_people_are_answered_and_nothing_is_lost() {
    let world = world_with(|_| Reply::text(" ")).await;
    world.owner().ask("My name is Ada").await;
    talk_until(&world, || last_turn(&world).mentions("no longer shown")).await;
    compact(&world.owner(), "could not compact").await;

    world.model.answer_by(|asked| Reply::text(if asked.mentions("Ada") { "She is Ada." } else { "Noted" }));
    compact(&world.owner(), "Compacted").await;
    assert_eq!(world.owner().ask("Who am I?").await, "She is Ada.");
    assert_eq!(last_turn(&world).turns.len(), 2);
    assert_eq!(world.owner().ask("/new").await, "This is a fresh conversation.");
    assert_eq!(world.owner().ask("/compact").await, "There is nothing to compact.");
}

#[tokio::test]
async fn an_overflow_is_summarised_before_the_turn_goes_on() {
    let world = world_with(|_| Reply::text("She is Ada.")).await;
    for text in [&format!("My name is Ada. {}", "word ".repeat(200)), "Hello"] {
        world.owner().ask(text).await;
    }
    world.model.script([Reply::fail(400, "The prompt is too long: context_length_exceeded")]);
    assert_eq!(world.owner().ask("Who am I?").await, "Noted");
    assert!(last_turn(&world).mentions("She is Ada.") && !last_turn(&world).mentions("My name"));
}

#[tokio::test]
async fn five_large_results_fit_a_small_window_and_the_history_is_kept() {
    let mut world = World::new();
    world.model.set_window(32_768);
    world.write(
        "workspace/files/big.txt",
        &"line of sixty bytes, more or less, to fill the file quickly\n".repeat(1000),
    );
    world.start().await;
    world.owner().ask("My name is Ada").await;
    let read = |offset: usize| json!({"path": "big.txt", "offset": offset});
    let calls =
        (2..=5).fold(Reply::call("read_file", read(1)), |reply, offset| reply.and_call("read_file", read(offset)));
    world.model.script([calls, Reply::text("Read")]);
    assert_eq!(world.owner().ask("Read it five times").await, "Read");
    assert!(last_turn(&world).results().len() == 5 && last_turn(&world).mentions("My name is Ada"));
}

#[tokio::test]
async fn a_compaction_outlives_a_crash_and_five_episodes_make_a_reflection() {
    let mut world = World::new();
    world.model.answer_by(|asked| match is_side_work(asked) {
        true if asked.system.contains("habits") => Reply::text("She rows each week."),
        true => Reply::text("She went rowing."),
        false => Reply::text("Noted"),
    });
    world.launch(&[("STEADYCLAW_CRASH_AT", "compaction.written")]);
    world.owner().ask("I went rowing").await;
    world.owner().say("/compact");
    assert_eq!(world.ended().await, Some(137));
    world.start().await;
    while !world.owner().next().await.text.contains("Compacted") {}
    for _ in 0..4 {
        assert_eq!(world.json(&["memory", "list", "--kind", "reflection"]).await, json!([]));
        world.owner().exchange("And again", "Noted").await;
        compact(&world.owner(), "Compacted").await;
    }
    wait::until("the reflection", || side_work(&world).len() == 7).await;
    while world.json(&["memory", "list", "--kind", "reflection"]).await[0]["text"] != "She rows each week." {}
}

#[tokio::test]
async fn a_member_over_their_cap_gets_no_summary() {
    let mut world = World::new();
    world.set("limits.member_daily_tokens", "1");
    world.model.answer_by(|_| Reply::text("Noted"));
    world.start().await;
    world.member().exchange("Hello", "Noted").await;
    compact(&world.member(), "daily cap is used up").await;
    assert_eq!(world.model.requests().len(), 1);
    world.owner().exchange("Hello", "Noted").await;
    compact(&world.owner(), "Compacted").await;
}

/// The calls of the last reply in a request, as JSON.
fn last_calls(asked: &Asked) -> Vec<&str> {
    let calls = asked.turns.iter().rev().find_map(|turn| match turn {
        Turn::Assistant { calls, .. } => Some(calls),
        _ => None,
    });
    calls.into_iter().flatten().map(|call| call.arguments.as_str()).collect()
}

#[tokio::test]
async fn a_step_that_is_larger_than_the_window_is_shown_shortened_and_not_made_again() {
    let command =
        |padding: usize| json!({"command": format!("echo ran >> log # {}\necho finished", "密x".repeat(padding / 4))});
    let read = |offset: usize| json!({"path": "big.txt", "offset": offset});
    let shell = || Reply::call("shell", command(0));
    let steps = [
        Reply::call("shell", command(13_000)),
        Reply::call("shell", command(60_000)).thinking("Briefly."),
        shell().thinking(&"Let me think. ".repeat(3000)),
        Reply::text("Here goes. ".repeat(3000)).and_call("shell", command(0)),
        (1..100).fold(shell(), |reply, offset| reply.and_call("read_file", read(offset))),
    ];
    for dialect in DIALECTS {
        let (mut world, model) = (World::new(), FakeModel::speaking(dialect));
        model.set_window(8192);
        world.write("config.toml", &format!("{}\n{}", world.read("config.toml"), model.config("strict")));
        world.set("agent.model", "'strict/big'");
        world.set("providers.strict.models.big.window", "8192");
        world.write("workspace/files/big.txt", &"a line of the file\n".repeat(1000));
        world.start().await;
        for step in steps.clone() {
            world.write("workspace/files/log", "");
            model.answer_by(move |asked| match last_calls(asked).first() {
                _ if is_side_work(asked) => Reply::text("A summary."),
                Some(call) if call.contains("echo ran") && asked.results()[0].contains("finished") => {
                    Reply::text("Seen")
                }
                _ => step.clone(),
            });
            world.owner().exchange("/new", "fresh").await;
            world.owner().say("run it");
            while world.owner().next().await.text != "Seen" {}
            assert_eq!(world.read("workspace/files/log"), "ran\n");
        }
    }
}

#[tokio::test]
async fn a_long_turn_knows_every_action_that_it_has_taken_whatever_the_summary_says() {
    for summary in ["Nothing of note.", " "] {
        let world = world_with(|_| Reply::text(" ")).await;
        world.model.answer_by(move |asked| {
            let prompt = asked.body.to_string();
            match (1..=8).find(|number| !prompt.contains(&format!("echo paid-{number}"))) {
                _ if is_side_work(asked) => Reply::text(summary),
                Some(number) => Reply::call(
                    "shell",
                    json!({"command": format!("echo paid-{number} >> log # {}", "x".repeat(5000))}),
                ),
                None => Reply::text("All paid"),
            }
        });
        assert_eq!(world.owner().ask("pay the eight bills").await, "All paid");
        assert_eq!(world.read("workspace/files/log"), String::from_iter((1..=8).map(|it| format!("paid-{it}\n"))));
        assert_has!(last_turn(&world).turns[0].text(), "shell, done: Run: echo paid-1");
    }
}
