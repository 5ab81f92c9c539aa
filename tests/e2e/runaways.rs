//! One answer, one person or one burst of jobs cannot take a chat, the slots or the daily cap.

use serde_json::{Value, json};

use crate::fakes::model::{Gate, Reply};
use crate::fakes::telegram::{Mishap, USERNAME};
use crate::wait;
use crate::world::{MEMBER, World};

fn paragraphs(count: usize) -> String {
    Vec::from_iter((0..count).map(|number| format!("part{number}:{}", "x".repeat(3900)))).join("\n\n")
}

async fn paced() -> World {
    let world = World::new();
    world.set("channels.telegram.pacing", "true");
    world.running().await
}

fn parts_sent(world: &World) -> usize {
    world.owner().texts().iter().filter(|text| text.starts_with("part")).count()
}

async fn first_in_queue(world: &World) -> String {
    world.json(&["queue", "list"]).await[0]["id"].as_str().unwrap().to_owned()
}

fn is_idle(status: &Value) -> bool {
    status["queue"].as_object().unwrap().values().all(|count| count == 0)
}

#[tokio::test]
async fn a_very_long_answer_comes_as_its_start_and_a_file() {
    let (world, answer) = (World::started().await, paragraphs(66));
    world.model.script([Reply::text(&answer)]);
    assert_has!(world.owner().exchange("go", "All of it follows as a file").await.text, "part0:");
    assert_eq!(world.owner().next().await.file, Some(("answer.md".into(), answer.into_bytes())));
    world.owner().exchange("/status", "Idle").await;
}

#[tokio::test]
async fn a_very_long_answer_comes_in_parts_where_files_are_refused() {
    let world = World::started().await;
    world.telegram.fail_next("sendDocument", Mishap::Refusal(400, "Bad Request: not enough rights to send documents"));
    world.model.script([Reply::text(paragraphs(17))]);
    world.owner().exchange("go", "only the start").await;
    for number in 0..17 {
        world.owner().expect(&format!("part{number}:")).await;
    }
}

#[tokio::test]
async fn stop_ends_an_answer_that_is_being_sent() {
    let world = paced().await;
    world.model.script([Reply::text(paragraphs(8))]);
    // The platform's pause holds the second part back, so the test is in no race with it.
    world.owner().exchange("go", "part0:").await;
    world.telegram.fail_next("sendMessage", Mishap::RateLimit(3));
    world.owner().say("/stop");
    let has_stopped = || world.owner().texts().iter().any(|text| text.contains("will not send the rest"));
    wait::until("the answer to /stop", has_stopped).await;
    world.wait_for_status(is_idle).await;
    assert!(parts_sent(&world) < 8 && world.owner().texts().last().unwrap().starts_with("Stopped."));
}

#[tokio::test]
async fn a_delivery_can_be_discarded_while_a_part_of_it_is_on_its_way() {
    let mut world = World::started().await;
    world.telegram.fail_next("sendMessage", Mishap::Silence);
    world.model.script([Reply::text(paragraphs(8))]);
    world.owner().exchange("go", "part0:").await;
    let discarded = world.run(&["queue", "discard", &first_in_queue(&world).await]).await;
    assert_eq!(discarded.code, Some(0), "{discarded:?}");
    assert_has!(discarded.stderr, "may still arrive");
    world.restart().await;
    world.owner().exchange("next", "next").await;
    assert_eq!(parts_sent(&world), 1);
}

#[tokio::test]
async fn a_members_stop_leaves_the_answers_for_others() {
    let world = World::started().await;
    world.telegram.fail_next("sendMessage", Mishap::RateLimit(2));
    world.model.script([Reply::text("For the owner.")]);
    world.group(crate::world::OWNER).say(&format!("@{USERNAME} go"));
    world.wait_for_status(|status| status["queue"]["waiting_deliveries"] == 1).await;
    world.group(MEMBER).exchange("/stop", "For the owner.").await;
    world.group(MEMBER).expect("nothing to stop").await;
}

#[tokio::test]
async fn a_message_that_is_discarded_while_it_is_being_answered_does_nothing() {
    let (world, gate) = (World::started().await, Gate::default());
    world.model.script([Reply::call("write_file", json!({"path": "done", "content": "x"})).held(&gate)]);
    world.owner().say("discard me");
    world.model.request(1).await;
    world.cli(&["queue", "discard", &first_in_queue(&world).await]).await;
    gate.open();
    world.owner().expect("discarded").await;
    world.owner().exchange("next", "next").await;
    assert!(!world.model.request(2).await.mentions("discard me"));
    assert_eq!(world.json(&["audit"]).await, json!([]));
}

#[tokio::test]
async fn calls_that_begin_together_keep_to_a_daily_cap() {
    const CALL: u64 = 30_000;
    for (key, cap) in [("limits.member_daily_tokens", 5 * CALL), ("limits.daily_tokens", 5 * CALL)] {
        let mut world = World::new();
        world.set(key, &cap.to_string());
        world.set_clock("2031-03-04T12:00:00Z");
        world.model.answer_by(|_| Reply::text("Costly.").using(CALL as usize - 100, 100));
        (1..=40).for_each(|topic| drop(world.group(MEMBER).topic(topic).say(&format!("@{USERNAME} go"))));
        world.start().await;
        wait::until("an answer or a notice in each topic", || world.telegram.sent().len() == 40).await;
        assert_eq!(world.json(&["status"]).await["tokens_today"], cap, "{key}");
    }
}

#[tokio::test]
async fn jobs_that_are_due_together_keep_to_a_members_cap() {
    let mut world = World::new();
    world.set("limits.member_daily_tokens", "100000");
    world.set_clock("2031-03-04T12:00:00Z");
    world.start().await;
    let add = |reply: Reply, number| {
        let job = json!({"action": "add", "prompt": format!("job {number}"), "at": "13:00", "context": true});
        reply.and_call("schedule", job)
    };
    world.model.script([(0..20).fold(Reply::default(), add).using(1, 1), Reply::text("All set.").using(1, 1)]);
    world.member().say("schedule them");
    wait::until("the jobs", || world.member().texts().iter().any(|text| text == "All set.")).await;
    world.stop().await;

    world.model.answer_by(|_| Reply::text("Ran.").using(24_900, 100));
    world.set_clock("2031-03-04T13:00:00Z");
    world.start().await;
    let count = |words| world.member().texts().iter().filter(|text| text.contains(words)).count();
    wait::until("each job to run or wait", || count("Ran.") + count("waits until midnight") == 20).await;
    assert_eq!(count("Ran."), 4);
}

#[tokio::test]
async fn one_member_in_many_topics_leaves_slots_for_others() {
    let (mut world, gate) = (World::new(), Gate::default());
    world.set("limits.max_slices", "8");
    let held = gate.clone();
    world.model.answer_by(move |asked| match asked.mentions("greedy") {
        true => Reply::text("At last.").held(&held),
        false => Reply::text("At once."),
    });
    (1..=80).for_each(|topic| drop(world.group(MEMBER).topic(topic).say(&format!("@{USERNAME} greedy"))));
    world.start().await;
    world.model.request(4).await;
    world.owner().exchange("hello", "At once.").await;
    assert_eq!(world.model.request_count(), 5);
    gate.open();
    wait::until("every topic's answer", || world.telegram.sent().len() == 81).await;
}
