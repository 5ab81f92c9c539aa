//! How a stranger becomes a member or an owner, and a stranger again.

use crate::fakes::model::{Gate, Reply};
use crate::fakes::telegram::Chat;
use crate::world::{STRANGER, World};

pub async fn ask_for_a_code(chat: &Chat) -> String {
    let text = chat.exchange("let me in", "steadyclaw pairing approve telegram ").await.text;
    let code = text.split_whitespace().last().unwrap();
    assert_eq!(code.len(), 8, "{text}");
    code.to_owned()
}

#[tokio::test]
async fn a_stranger_gets_one_code_and_nothing_else_until_approved() {
    let world = World::started().await;
    let stranger = world.telegram.private(STRANGER);
    let code = ask_for_a_code(&stranger).await;
    for text in ["please", "/status", "/approve 1", &code] {
        stranger.say(text);
    }
    world.telegram.wait_until_acknowledged().await;
    assert_has!(world.cli(&["pairing", "list"]).await, &code);

    world.cli(&["pairing", "approve", "telegram", &code.to_lowercase()]).await;
    stranger.expect("You are paired").await;
    stranger.exchange("/whoami", "a member").await;
    stranger.exchange("hello", "hello").await;
    assert_eq!(world.model.request(1).await.turns.len(), 1);
}

#[tokio::test]
async fn revoking_stops_the_work_and_takes_the_owners_conversation_away() {
    let (world, gate) = (World::started().await, Gate::default());
    let person = world.telegram.private(STRANGER);
    world.cli(&["pairing", "approve", "telegram", &ask_for_a_code(&person).await, "--owner"]).await;
    person.expect("You are paired").await;
    person.exchange("/whoami", "my owner").await;
    person.exchange("the pin is 4711", "4711").await;
    world.model.script([Reply::text("Too late.").held(&gate)]);
    person.say("think");
    world.model.request(2).await;

    world.cli(&["pairing", "revoke", "telegram", &STRANGER.to_string()]).await;
    person.expect("dropped what you had waiting").await;
    gate.open();
    world.cli(&["pairing", "approve", "telegram", &ask_for_a_code(&person).await]).await;
    person.expect("You are paired").await;
    person.exchange("hello", "hello").await;
    assert!(!world.model.request(3).await.mentions("4711"));
    person.exchange("/retry", "Trying again").await;
    assert!(!world.model.request(4).await.mentions("think"));
}

#[tokio::test]
async fn a_code_lasts_an_hour() {
    let mut world = World::new();
    let stranger = world.telegram.private(STRANGER);
    world.set_clock("2031-03-04T10:00:00Z");
    world.start().await;
    let code = ask_for_a_code(&stranger).await;
    world.stop().await;

    world.set_clock("2031-03-04T11:05:00Z");
    world.start().await;
    assert_has!(world.run(&["pairing", "approve", "telegram", &code]).await.stderr, "lasts an hour");
    assert_ne!(ask_for_a_code(&stranger).await, code);
}

#[tokio::test]
async fn a_star_lets_everyone_in_as_a_member() {
    let mut world = World::new();
    world.set("channels.telegram.allow_from", "['*']");
    world.start().await;
    world.telegram.private(STRANGER).exchange("/whoami", "a member").await;
}
