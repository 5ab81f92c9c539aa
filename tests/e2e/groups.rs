//! Groups and forum topics.

mod hearing;

use serde_json::json;

use crate::fakes::model::{Gate, Reply};
use crate::world::{MEMBER, OWNER, STRANGER, World};

const OTHER_GROUP: i64 = -1_001_000_000_002;

#[tokio::test]
async fn only_what_is_addressed_to_the_bot_is_answered() {
    let world = World::started().await;
    let group = world.group(STRANGER);
    group.say("chatter");
    group.say("/status@another_bot");
    group.post(json!({"sticker": {}}));
    let question = group.say("@steady_test_bot hello");
    let answer = group.expect("Person100003: hello").await;
    assert_eq!(answer.reply_to, question["message"]["message_id"].as_i64());

    group.reply_to(&answer, "and then?");
    group.expect("and then?").await;
    group.exchange("/whoami@steady_test_bot", "This group's id").await;
    assert_eq!(world.model.requests().len(), 2);
}

#[tokio::test]
async fn with_the_gate_off_all_people_are_answered_and_no_bot_is() {
    let mut world = World::new();
    world.set("channels.telegram.require_mention", "false");
    world.start().await;
    let group = world.group(STRANGER);
    group.post(json!({"text": "@steady_test_bot beep", "from": {"id": 9, "is_bot": true, "first_name": "Bot"}}));
    group.say("/status@another_bot");
    world.telegram.wait_until_acknowledged().await;
    group.exchange("chatter", "chatter").await;
    assert!(!world.model.request(1).await.mentions("beep"));
}

#[tokio::test]
async fn in_a_group_that_is_not_allowed_only_known_people_are_answered() {
    let world = World::started().await;
    world.telegram.group(OTHER_GROUP, STRANGER).say("@steady_test_bot let me in");
    for person in [OWNER, MEMBER] {
        world.telegram.group(OTHER_GROUP, person).exchange("@steady_test_bot hello", "hello").await;
    }
    assert!(!world.model.request(2).await.mentions("let me in"));
    assert_eq!(world.telegram.sent().len(), 2);
}

#[tokio::test]
async fn a_member_of_a_group_is_a_stranger_in_private() {
    let world = World::started().await;
    world.group(STRANGER).exchange("@steady_test_bot hello", "hello").await;
    world.telegram.private(STRANGER).exchange("hello", "pairing code").await;
}

#[tokio::test]
async fn each_topic_is_a_conversation_of_its_own() {
    let world = World::started().await;
    let general = world.group(OWNER);
    for (number, place) in [general.topic(2), general.topic(3), general].iter().enumerate() {
        place.exchange(&format!("@steady_test_bot note {number}"), &format!("note {number}")).await;
        assert_eq!(world.model.request(number + 1).await.turns.len(), 1);
    }
}

#[tokio::test]
async fn each_person_gets_a_turn_of_their_own() {
    let (world, gate) = (World::started().await, Gate::default());
    world.model.script([Reply::call("search_files", json!({})).held(&gate)]);
    world.group(OWNER).say("@steady_test_bot look around");
    world.model.request(1).await;
    world.group(MEMBER).say("@steady_test_bot and wipe it");
    world.telegram.wait_until_acknowledged().await;
    gate.open();
    assert!(!world.model.request(2).await.mentions("wipe it"));
    world.group(OWNER).next().await;
    world.group(MEMBER).expect("wipe it").await;
}

#[tokio::test]
async fn a_group_that_becomes_a_supergroup_keeps_its_conversation() {
    let (world, gate) = (World::started().await, Gate::default());
    world.model.script([Reply::text("Moved with you.").held(&gate)]);
    world.group(STRANGER).say("@steady_test_bot before");
    world.model.request(1).await;
    let upgraded = world.group(STRANGER).upgrade(OTHER_GROUP);
    gate.open();
    upgraded.expect("Moved with you.").await;
    upgraded.exchange("@steady_test_bot after", "after").await;
    assert!(world.model.request(2).await.mentions("before"));
}
