//! `chat`

use std::fs::File;

use serde_json::json;

use crate::cli::{Console, assert_fails};
use crate::fakes::model::{Gate, Reply, png};
use crate::world::World;

#[tokio::test]
async fn one_conversation_goes_on_with_and_without_a_daemon() {
    let mut world = World::new();
    let working = Reply::text("Let me look.").and_call("search_files", json!({ "pattern": "x" }));
    world.model.script([working, Reply::text("one\x1b[2J"), Reply::text("two")]);
    let outcome = world.run(&["chat", "-m", "first"]).await;
    assert_eq!((outcome.code, &*outcome.stdout, &*outcome.stderr), (Some(0), "one[2J\n", "Let me look.\n"));
    assert_eq!(world.telegram.polls(), 0);

    world.start().await;
    assert_eq!(world.json(&["chat", "-m", "second"]).await, json!({ "kind": "answer", "text": "two" }));
    assert!(world.model.request(3).await.mentions("first"));
}

#[tokio::test]
async fn the_exit_code_tells_an_answer_from_a_failure_and_a_question() {
    let world = World::new();
    world.set("policy", "{ owner = { write_file = 'approve' } }");
    assert_fails(&world.run(&["chat", "-m", " "]).await, 1, "empty");
    let write = Reply::call("write_file", json!({ "path": "a.txt", "content": "a" }));
    world.model.script([Reply::fail(401, "Incorrect API key"), write, Reply::text("written")]);
    assert_fails(&world.run(&["chat", "-m", "write"]).await, 1, "/retry");
    assert_fails(&world.run(&["chat", "-m", "/retry"]).await, 3, "/approve");
    assert_eq!(world.cli(&["chat", "-m", "/approve"]).await, "written\n");
    assert_eq!(world.read("workspace/files/a.txt"), "a");
}

#[tokio::test]
async fn memory_is_searched_and_forgotten_without_a_daemon() {
    let world = World::new();
    let saved = world.cli(&["chat", "-m", "/memory add The fern is called Gustav"]).await;
    assert_has!(world.cli(&["chat", "-m", "/memory fern"]).await, "Gustav");
    world.cli(&["chat", "-m", &format!("/memory forget {}", saved.split('`').nth(1).unwrap())]).await;
    assert_has!(world.cli(&["chat", "-m", "/memory fern"]).await, "Nothing was found");
}

#[tokio::test]
async fn stdin_is_a_message_a_line_or_one_message() {
    let world = World::new();
    world.write("input", "\u{feff}alpha\r\n\r\nbeta");
    world.model.answer_by(|asked| Reply::text(asked.last_text().contains("alpha").to_string()));
    for (arguments, answers) in [(&["chat"][..], "true\nfalse\n"), (&["chat", "-m", "-"], "true\n")] {
        let mut command = tokio::process::Command::from(world.command(arguments));
        let output = command.stdin(File::open(world.home().join("input")).unwrap()).output().await.unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), answers);
    }
    assert!(world.model.request(3).await.last_text().ends_with("alpha\r\n\r\nbeta"));
}

#[tokio::test]
async fn a_terminal_streams_edits_and_stops() {
    let (world, gate) = (World::new(), Gate::default());
    world.model.script([Reply::text("streamed").unfinished_until(&gate), Reply::text("endless").then_stalling()]);
    let mut console = Console::open(&world, &["chat"]);
    console.at("> ", "orld\x01w\r").await;
    console.see("streamed").await;
    assert!(world.model.request(1).await.last_text().ends_with("world"));
    gate.open();

    console.at("> ", "\x1b[A again\r").await;
    console.see("endless").await;
    assert!(world.model.request(2).await.last_text().ends_with("world again"));
    console.interrupt();
    console.see("Stopped.").await;
    console.at("> ", "/ex\t\r").await;
    assert_eq!(console.ended().await, Some(0));
    assert_eq!(console.screen().matches("streamed").count(), 1);
}

#[tokio::test]
async fn an_open_chat_outlives_the_daemons_around_it() {
    let mut world = World::new();
    let mut console = Console::open(&world, &["chat"]);
    console.see("> ").await;
    world.start().await;
    let gate = Gate::default();
    world.model.script([Reply::text("lost").held(&gate), Reply::text("recovered")]);
    console.at("", "hello\r").await;
    world.model.request(1).await;
    world.kill();
    console.see("recovered").await;
}

#[tokio::test]
async fn an_answer_that_could_not_be_printed_comes_the_next_time() {
    let world = World::new();
    world.model.script([Reply::text("unread"), Reply::text("next")]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    tokio::process::Command::from(world.command(&["chat", "-m", "one"])).stdout(writer).status().await.unwrap();
    let outcome = world.run(&["chat", "-m", "two"]).await;
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("next\n", "unread\n"));
}

#[tokio::test]
async fn a_terminal_shows_each_call_and_styles_the_answer() {
    let world = World::new();
    world.model.script([Reply::call("shell", json!({"command": "true"})), Reply::text("It **worked**.")]);
    let mut console = Console::open(&world, &["chat"]);
    console.at("> ", "try\r").await;
    console.see("→ Run: true").await;
    console.see("\x1b[1mworked\x1b[0m").await;
}

#[tokio::test]
async fn files_go_with_a_message() {
    let world = World::new();
    let path = world.home().join("my cat.png");
    std::fs::write(&path, png(1600, 800, "")).unwrap();
    assert_has!(world.cli(&["chat", "-m", "look", "--file", path.to_str().unwrap()]).await, "my cat.png");
    assert_eq!(world.model.request(1).await.pictures[0].size, (1568, 784));
    assert_fails(&world.run(&["chat", "-m", "look", "--file", "missing.png"]).await, 1, "cannot attach missing.png");

    world.write("lines", &format!("/attach {}\nand this\nand no more\n", path.to_str().unwrap().replace(' ', "\\ ")));
    let mut chat = world.command(&["chat"]);
    chat.stdin(File::open(world.home().join("lines")).unwrap());
    assert_eq!(crate::world::Outcome::of(chat).await.code, Some(0));
    assert_eq!(world.model.request(3).await.images(), 2);
}
