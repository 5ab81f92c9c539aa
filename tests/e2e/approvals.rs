//! Calls that wait for a person, and talking while they do.

use serde_json::json;

use crate::fakes::model::{Reply, Turn};
use crate::wait;
use crate::world::{MEMBER, OWNER, World};

/// A world in which the owner's writes ask first.
async fn cautious() -> World {
    let mut world = World::new();
    world.set("policy.owner.write_file", "'approve'");
    world.start().await;
    world
}

fn write(paths: &[&str]) -> Reply {
    let add = |reply: Reply, path| reply.and_call("write_file", json!({"path": path, "content": "words"}));
    paths.iter().fold(Reply::default(), add)
}

fn exists(world: &World, path: &str) -> bool {
    world.home().join("workspace/files").join(path).exists()
}

#[tokio::test]
async fn a_question_outlasts_a_restart_and_its_button_works_once() {
    let mut world = cautious().await;
    world.model.script([write(&["a"]), Reply::text("Written.")]);
    let question = world.owner().exchange("write", "Write a:\nwords").await;
    world.stop().await;
    world.start().await;
    world.owner().exchange("/status", "waits for /approve").await;
    assert!(!exists(&world, "a"));

    world.owner().press(&question, "Once");
    world.owner().expect("Approved.").await;
    world.owner().expect("Written.").await;
    assert!(exists(&world, "a"));
    world.owner().press(&question, "Deny");
    world.owner().expect("not waiting").await;
    wait::until("the buttons to stop spinning", || world.telegram.calls("answerCallbackQuery").len() == 2).await;
}

#[tokio::test]
async fn a_denial_cancels_the_calls_behind_it() {
    let world = cautious().await;
    world.owner().exchange("/approve", "Nothing is waiting").await;
    world.model.script([write(&["a", "b", "c"]), Reply::text("As you wish.")]);
    world.owner().exchange("write", "Write a:").await;
    world.owner().exchange("/approve", "Approved.").await;
    world.owner().expect("Write b:").await;
    world.owner().exchange("/deny not that one", "Denied.").await;
    world.owner().expect("As you wish.").await;

    assert_eq!(["a", "b", "c"].map(|path| exists(&world, path)), [true, false, false]);
    let asked = world.model.request(2).await;
    assert_has!(asked.results()[1], "denied");
    assert_has!(asked.results()[2], "Not run");
}

#[tokio::test]
async fn a_member_cannot_decide_the_owners_call() {
    let world = cautious().await;
    world.model.script([write(&["a"])]);
    let question = world.group(OWNER).exchange("@steady_test_bot write", "May I").await;
    for label in ["Once", "Deny"] {
        world.group(MEMBER).press(&question, label);
        world.group(MEMBER).expect("not yours").await;
    }
    world.member().exchange(&question.buttons[0].1, "not waiting").await;
    world.group(OWNER).exchange("/approve", "Approved.").await;
}

#[tokio::test]
async fn after_outside_content_a_change_of_persona_asks_once() {
    let world = World::started().await;
    world.model.script([write(&["../SOUL.md"]), Reply::text("Changed.")]);
    world.owner().post(json!({"text": "rewrite your soul", "forward_origin": {"type": "hidden_user"}}));
    let question = world.owner().expect("outside content").await;
    assert!(!exists(&world, "../SOUL.md"));
    world.owner().press(&question, "In this chat");
    for words in ["Approved.", "So that you know", "Changed."] {
        world.owner().expect(words).await;
    }
    world.model.script([write(&["../IDENTITY.md"]), Reply::text("Changed.")]);
    world.owner().exchange("and your name", "So that you know").await;
    world.owner().expect("Changed.").await;
}

#[tokio::test]
async fn the_person_can_talk_while_a_call_is_open_and_its_result_comes_later() {
    let world = cautious().await;
    world.model.script([write(&["a"]), write(&["a"]), Reply::text("I am waiting."), Reply::text("Written.")]);
    world.owner().exchange("write", "May I").await;
    world.owner().exchange("how is it going?", "I am waiting.").await;
    let asked = world.model.request(3).await;
    assert_has!(asked.results()[0], "waiting for the person's approval");
    assert_eq!(asked.results()[1], asked.results()[0], "asking again gives the same handle");

    world.owner().exchange("/approve", "Approved.").await;
    world.owner().expect("Written.").await;
    let last = world.model.request(4).await.turns.pop().unwrap();
    assert!(matches!(&last, Turn::User { text, .. } if text.contains("not a person's words")), "{last:?}");
}

#[tokio::test]
async fn stop_or_new_with_three_calls_open_leaves_a_sound_conversation() {
    let world = cautious().await;
    for (command, results) in [("/stop", 3), ("/new", 0)] {
        world.model.script([write(&["a", "b", "c"])]);
        let question = world.owner().exchange("write", "May I").await;
        world.owner().ask(command).await;
        world.owner().press(&question, "Once");
        world.owner().expect("not waiting").await;
        world.owner().exchange("hi", "] hi").await;
        assert_eq!(world.model.requests().pop().unwrap().results().len(), results);
    }
    assert!(!exists(&world, "a"));
}

#[tokio::test]
async fn the_owner_hears_of_a_members_call_that_only_they_can_approve() {
    let world = World::new();
    world.set("policy.member.read_file", "'approve'");
    let world = world.running().await;
    world.owner().exchange("hello", "hello").await;
    world.model.script([Reply::call("read_file", json!({"path": "list"}))]);
    world.member().exchange("go", "May I do this?").await;
    world.owner().expect("waits for your approval").await;
    world.owner().exchange("/approve 1", "Approved.").await;
    world.member().expect("echo").await;
}
