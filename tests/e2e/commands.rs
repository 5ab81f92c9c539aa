//! The chat commands. `/approve` and `/deny` are in `approvals`.

use serde_json::json;

use crate::fakes::model::Reply;
use crate::wait;
use crate::world::{MEMBER, OWNER, World};

#[tokio::test]
async fn help_and_the_menu_list_the_same_commands() {
    let world = World::started().await;
    let help = world.owner().ask("/help").await;
    assert_eq!(world.owner().ask("/start").await, help);
    let menu = wait::find("the menu", || world.telegram.calls("setMyCommands").pop()).await;
    let menu: Vec<_> = menu["commands"].as_array().unwrap().iter().map(|it| it["command"].as_str().unwrap()).collect();
    for name in ["help", "new", "stop", "status", "whoami", "retry", "approve", "deny"] {
        assert!(menu.contains(&name), "{name} is not in {menu:?}");
    }
    menu.iter().for_each(|name| assert_has!(help, &format!("/{name} ")));
    assert!(world.model.requests().is_empty());
}

#[tokio::test]
async fn whoami_shows_the_role_and_the_id() {
    let world = World::started().await;
    assert_has!(world.owner().exchange("/whoami", "my owner").await.text, &OWNER.to_string());
    assert_has!(world.member().exchange("/WhoAmI ", "a member").await.text, &MEMBER.to_string());
}

#[tokio::test]
async fn a_mistyped_command_is_named_and_a_path_or_a_forward_is_a_message() {
    let world = World::started().await;
    world.owner().exchange("/stpo", "no command /stpo").await;
    world.owner().exchange("/etc/hosts", "echo").await;
    world.owner().post(json!({"text": "/new", "forward_origin": {"type": "hidden_user"}}));
    world.owner().expect("echo").await;
}

#[tokio::test]
async fn the_command_new_forgets_the_conversation() {
    let world = World::started().await;
    world.owner().exchange("one", "one").await;
    world.owner().exchange("/new", "fresh").await;
    world.owner().exchange("two", "two").await;
    world.owner().exchange("/new three", "fresh").await;
    world.owner().expect("three").await;
    assert!(world.model.requests().iter().all(|asked| asked.turns.len() == 1));
}

#[tokio::test]
async fn status_and_stop_do_not_wait_for_the_model() {
    let world = World::started().await;
    world.owner().exchange("/stop", "nothing to stop").await;
    world.model.script([Reply::text("Half an").then_stalling()]);
    world.owner().say("think");
    world.model.request(1).await;
    assert_has!(world.owner().exchange("/status", "Thinking").await.text, "fake/big");
    world.owner().exchange("/stop", "Stopped.").await;
    world.owner().exchange("/status", "Idle").await;
    world.owner().exchange("hello", "hello").await;
}

#[tokio::test]
async fn retry_takes_up_what_was_stopped_or_else_the_last_message() {
    let world = World::started().await;
    world.owner().exchange("/retry", "nothing to try again").await;
    world.model.script([Reply::text("Half an").then_stalling()]);
    world.owner().say("think");
    world.model.request(1).await;
    world.owner().exchange("/retry", "still waiting").await;
    world.owner().exchange("/stop", "Stopped.").await;
    for _ in 0..2 {
        world.owner().exchange("/retry", "Trying again").await;
        world.owner().expect("think").await;
    }
}
