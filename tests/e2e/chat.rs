//! A private conversation: history, persona, and what the model is shown.

use std::fs;

use serde_json::json;

use crate::fakes::model::{Gate, Reply, Turn};
use crate::wait;
use crate::world::{OWNER, World};

#[tokio::test]
async fn a_conversation_is_remembered_across_a_restart_and_kept_from_others() {
    let mut world = World::started().await;
    world.model.script([Reply::text("Noted.")]);
    world.owner().exchange("my pin is 4711", "Noted.").await;
    world.stop().await;
    world.start().await;

    world.owner().exchange("what is it?", "what is it?").await;
    let turns = world.model.request(2).await.turns;
    assert!(turns.len() == 3 && turns[0].text().ends_with("my pin is 4711") && turns[1].text() == "Noted.");
    world.member().exchange("hello", "hello").await;
    assert!(!world.model.request(3).await.mentions("4711"));
}

#[tokio::test]
async fn a_slow_answer_shows_typing_and_holds_up_nobody_else() {
    let (world, gate) = (World::started().await, Gate::default());
    world.model.script([Reply::text("At last.").held(&gate)]);
    world.owner().say("think hard");
    wait::until("typing", || !world.telegram.calls("sendChatAction").is_empty()).await;
    world.member().exchange("hello", "hello").await;
    gate.open();
    world.owner().expect("At last.").await;
}

#[tokio::test]
async fn messages_sent_during_a_model_call_join_the_next_one_in_order() {
    let (world, gate) = (World::started().await, Gate::default());
    world.model.script([Reply::text("First.").held(&gate), Reply::text("Second.")]);
    world.owner().say("one");
    world.model.request(1).await;
    world.owner().say("two");
    world.owner().say("three");
    world.telegram.wait_until_acknowledged().await;
    gate.open();
    world.owner().expect("First.").await;
    world.owner().expect("Second.").await;
    let turns = world.model.request(2).await.turns;
    let said = turns[2..].iter().map(Turn::text).collect::<String>();
    assert!(said.find("two").unwrap() < said.find("three").unwrap(), "{said}");
}

#[tokio::test]
async fn persona_files_shape_the_prompt_and_the_owners_notes_are_private() {
    let world = World::started().await;
    let (public, private) = (["SOUL.md", "IDENTITY.md", "AGENTS.md"], ["USER.md", "MEMORY.md"]);
    for name in public.iter().chain(&private) {
        world.write(&format!("workspace/{name}"), &format!("\u{feff}words of {name}\r\n"));
    }
    for (number, chat) in [world.owner(), world.member(), world.group(OWNER)].iter().enumerate() {
        chat.exchange("@steady_test_bot hello", "hello").await;
        let asked = world.model.request(number + 1).await;
        let has = |name| asked.system.contains(&format!("\nwords of {name}"));
        assert_eq!((public.map(has), private.map(has)), ([true; 3], [number == 0; 2]), "{}", asked.system);
    }
}

#[tokio::test]
async fn a_persona_file_that_cannot_be_read_is_named_once() {
    let world = World::started().await;
    world.write("workspace/SOUL.md", "");
    fs::write(world.home().join("workspace/SOUL.md"), b"\xff\xfeh\0i\0").unwrap();
    world.owner().exchange("one", "save it as UTF-8").await;
    world.owner().expect("one").await;
    world.owner().exchange("two", "two").await;
}

#[tokio::test]
async fn the_prompt_only_grows_even_over_midnight() {
    let mut world = World::new();
    world.set("agent.timezone", "'Europe/Berlin'");
    for (time, shown) in [("2031-03-04T22:59:00Z", "2031-03-04 23:59"), ("2031-03-04T23:01:00Z", "2031-03-05 00:01")] {
        world.set_clock(time);
        world.start().await;
        world.owner().exchange("what time is it?", shown).await;
        world.stop().await;
    }
    let (before, mut after) = (world.model.request(1).await.body, world.model.request(2).await.body);
    after["messages"].as_array_mut().unwrap().truncate(2);
    assert_eq!(after.to_string(), before.to_string());
}

#[tokio::test]
async fn long_text_is_cut_between_characters_and_the_prompt_fits_the_window() {
    let mut world = World::new();
    world.set("providers.fake.window", "4000");
    world.model.set_window(4000);
    // By a rule, since the summaries that so small a window needs would take their turn in a script.
    world.model.answer_by(|asked| match asked.turns.last() {
        Some(Turn::User { .. }) if !asked.tools.is_empty() => Reply::call("read_file", json!({"path": "long.txt"})),
        _ => Reply::text("Read."),
    });
    world.start().await;
    for offset in 0..8 {
        let padding = "x".repeat(offset);
        let text = format!("{padding}{}{padding}", "你的WiFi密码🔑".repeat(400));
        world.write("workspace/files/long.txt", &text.repeat(5));
        world.owner().exchange(&text, "Read.").await;
    }
    let requests = world.model.requests();
    assert!(
        requests.iter().all(|asked| !asked.mentions("\u{fffd}") && (asked.mentions("密码") || asked.tools.is_empty()))
    );
}

#[tokio::test]
async fn each_flood_is_refused_with_one_notice_and_blocks_nobody() {
    let world = World::started().await;
    for _ in 0..2 {
        let asked = world.model.requests().len();
        world.model.script([Reply::text("Busy").then_stalling()]);
        world.member().say("first");
        world.model.request(asked + 1).await;
        for number in 0..210 {
            world.member().say(&format!("flood {number}"));
        }
        world.owner().exchange("hello", "hello").await;
        world.member().expect("Too many of your messages").await;
        world.member().exchange("/stop", "Stopped.").await;
    }
    world.member().exchange("calm now", "calm now").await;
}
