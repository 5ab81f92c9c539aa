//! `/stop`, `/new`, `/retry` and revocation reach the right work, and no one else's.

use serde_json::json;

use crate::contract::files::document;
use crate::contract::stage::{self, Stage};
use crate::fakes::model::{Gate, Reply};
use crate::fakes::platform::Place;
use crate::fakes::telegram::Telegram;
use crate::world::{MEMBER, OWNER, STRANGER, World};

const BOT: &str = "@steady_test_bot";

/// A turn that has made a call, and whose second step waits for `gate`.
fn two_steps(gate: &Gate) -> [Reply; 2] {
    [Reply::call("write_file", json!({"path": "log", "content": "x", "append": true})), Reply::text("Done.").held(gate)]
}

async fn pair(world: &World, flags: &[&str]) {
    world.telegram.private(STRANGER).exchange("hello", "pairing code").await;
    let requests = world.json(&["pairing", "list"]).await;
    let approve = ["pairing", "approve", "telegram", requests["requests"][0]["code"].as_str().unwrap()];
    world.cli(&[&approve, flags].concat()).await;
}

#[tokio::test]
async fn a_member_cannot_end_the_owners_turn() {
    let (world, gate) = (World::started().await, Gate::default());
    pair(&world, &[]).await;
    world.model.script(two_steps(&gate));
    world.group(OWNER).say(&format!("{BOT} go"));
    world.model.request(2).await;

    let member = world.group(MEMBER);
    member.exchange("/stop", "nothing to stop").await;
    member.exchange("/new", "someone else's request").await;
    world.group(STRANGER).say(&format!("{BOT} me too"));
    world.telegram.wait_until_acknowledged().await;
    world.cli(&["pairing", "revoke", "telegram", &STRANGER.to_string()]).await;
    member.expect("access was taken away").await;
    gate.open();
    member.expect("Done.").await;
    assert_eq!(world.model.requests().len(), 2);
}

#[tokio::test]
async fn a_revoked_owner_leaves_no_work_with_an_owners_rights() {
    let world = World::started().await;
    pair(&world, &["--owner"]).await;
    world.model.script([Reply::default(), Reply::text("").then_stalling()]);
    world.telegram.private(STRANGER).say("this is parked");
    world.wait_for_status(|status| status["queue"]["parked_messages"] == 1).await;
    world.group(STRANGER).say(&format!("{BOT} this is running"));
    world.model.request(2).await;

    world.cli(&["pairing", "revoke", "telegram", &STRANGER.to_string()]).await;
    world.group(STRANGER).expect("access was taken away").await;
    let queue = world.json(&["status"]).await["queue"].clone();
    assert_eq!([&queue["parked_messages"], &queue["waiting_messages"]], [0, 0]);
}

#[tokio::test]
async fn retry_in_the_middle_of_a_turn_repeats_nothing() {
    let (world, gate) = (World::started().await, Gate::default());
    world.model.script(two_steps(&gate));
    world.owner().say("go");
    world.model.request(2).await;
    world.owner().exchange("/retry", "still waiting").await;
    gate.open();
    world.owner().expect("Done.").await;
    world.owner().exchange("/status", "Idle").await;
}

#[tokio::test]
async fn retry_takes_a_parked_message_before_an_answered_one() {
    let world = World::started().await;
    world.model.script([Reply::default()]);
    world.owner().exchange("first", "empty reply").await;
    world.owner().exchange("second", "second").await;
    world.owner().exchange("/retry", "set aside").await;
    world.owner().expect("first").await;
}

#[tokio::test]
async fn the_command_new_says_what_it_drops_and_a_stopped_call_is_paid_for() {
    let world = World::started().await;
    world.model.script([Reply::text("").then_stalling()]);
    world.owner().say("unanswered");
    world.model.request(1).await;
    world.owner().exchange("/new", "/retry brings it back").await;
    world.wait_for_status(|status| status["tokens_today"].as_u64() > Some(100)).await;
    world.owner().exchange("/retry", "Trying again").await;
    world.owner().expect("unanswered").await;
}

#[tokio::test]
async fn what_was_stopped_comes_with_its_senders_next_message_and_its_file() {
    let stage = Stage::<Telegram>::started().await;
    let [asker, other] = [stage::MEMBER, stage::OWNER].map(|person| stage.at(Place::Group(stage::GROUP), person));
    stage.world.model.script([Reply::text("").then_stalling(), Reply::text("Hello."), Reply::text("It is 42.")]);
    asker.send("explain this bill", vec![document("bill.txt", "water 40, fees 2")]);
    stage.world.model.request(1).await;
    asker.exchange("/stop", "Stopped.").await;
    other.exchange("hello", "Hello.").await;
    assert!(!stage.world.model.request(2).await.mentions("bill"));
    asker.exchange("just the total, please", "It is 42.").await;
    let asked = stage.world.model.request(3).await;
    for words in ["explain this bill", "water 40, fees 2", "stopped you", "just the total"] {
        assert_has!(asked.last_text(), words);
    }
    assert_eq!(stage.world.model.requests().len(), 3);
}

#[tokio::test]
async fn what_was_stopped_does_not_enter_a_fresh_conversation() {
    let world = World::started().await;
    world.model.script([Reply::text("").then_stalling()]);
    world.owner().say("unanswered");
    world.model.request(1).await;
    world.owner().exchange("/stop", "Stopped.").await;
    world.owner().exchange("/reset", "fresh conversation").await;
    assert!(!world.owner().ask("hello").await.contains("unanswered"));
}

#[tokio::test]
async fn undo_after_a_stop_quotes_only_the_persons_words() {
    let world = World::started().await;
    world.model.script([Reply::text("").then_stalling(), Reply::text("It is 42.")]);
    world.owner().say("explain this bill");
    world.model.request(1).await;
    world.owner().exchange("/stop", "Stopped.").await;
    world.owner().exchange("just the total", "It is 42.").await;
    world.owner().exchange("/undo", "explain this bill just the total").await;
}
