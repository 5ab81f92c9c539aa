//! The file tools as a model uses them, and the scopes that confine them.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::fakes::model::Reply;
use crate::fakes::telegram::Chat;
use crate::world::{MEMBER, OWNER, World};

/// Has the model make a call on this chat's behalf, and returns the result that it was given.
async fn call(world: &World, chat: &Chat, tool: &str, arguments: Value) -> String {
    world.model.script([Reply::call(tool, arguments), Reply::text("Done.")]);
    chat.exchange("@steady_test_bot go", "Done.").await;
    world.model.requests().pop().unwrap().last_text().to_owned()
}

#[tokio::test]
async fn the_calls_of_one_reply_run_in_order() {
    let world = World::started().await;
    let calls = Reply::text("On it.")
        .and_call("write_file", json!({"path": "lists/shop.md", "content": "milk\n"}))
        .and_call("edit_file", json!({"path": "lists/shop.md", "old": "milk", "new": "tea"}))
        .and_call("read_file", json!({"path": "lists/shop.md"}))
        .and_call("search_files", json!({"pattern": "tea"}));
    world.model.script([calls, Reply::text("Done.")]);
    world.owner().exchange("make a list", "On it.").await;
    world.owner().expect("Done.").await;
    assert_eq!(world.read("workspace/files/lists/shop.md"), "tea\n");
    let asked = world.model.request(2).await;
    assert_has!(asked.results()[2], "tea");
    assert_has!(asked.results()[3], "lists/shop.md");
}

#[tokio::test]
async fn a_bad_call_goes_back_to_the_model_with_what_was_wrong() {
    let world = World::started().await;
    for (tool, arguments, complaint) in [
        ("fly", json!({}), "read_file"),
        ("read_file", json!({}), "path"),
        ("read_file", json!("{\"path\": \"a"), "JSON"),
        ("read_file", json!({"path": "missing.txt"}), "missing.txt"),
    ] {
        assert_has!(call(&world, &world.owner(), tool, arguments).await, complaint);
    }
}

#[tokio::test]
async fn each_person_and_each_group_has_files_of_its_own() {
    let world = World::started().await;
    let scopes =
        [(world.owner(), "the owner's"), (world.member(), "the member's"), (world.group(OWNER), "the group's")];
    for (chat, content) in &scopes {
        call(&world, chat, "write_file", json!({"path": "note", "content": content})).await;
    }
    for (chat, content) in scopes.iter().chain([&(world.group(MEMBER).topic(2), "the group's")]) {
        assert_has!(call(&world, chat, "read_file", json!({"path": "note"})).await, content);
    }
}

#[tokio::test]
async fn a_member_cannot_reach_the_owners_files() {
    let world = World::started().await;
    world.write("workspace/USER.md", "private words");
    let absolute = world.home().join("workspace/USER.md");
    for chat in [world.member(), world.group(OWNER)] {
        for path in ["../../../workspace/USER.md", "../skills/../USER.md", absolute.to_str().unwrap()] {
            assert_has!(call(&world, &chat, "read_file", json!({"path": path})).await, "leads outside");
            assert_has!(call(&world, &chat, "write_file", json!({"path": path, "content": ""})).await, "leads outside");
        }
    }
    assert_eq!(world.read("workspace/USER.md"), "private words");
}

#[tokio::test]
async fn no_link_leads_out_of_a_scope() {
    let world = World::started().await;
    world.write("workspace/files/inside.txt", "public words");
    world.write("outside/secret.txt", "private words");
    let (files, outside) = (world.home().join("workspace/files"), world.home().join("outside"));
    symlink(&outside, files.join("folder")).unwrap();
    symlink(outside.join("secret.txt"), files.join("file")).unwrap();
    symlink(outside.join("new.txt"), files.join("dangling")).unwrap();

    let owner = world.owner();
    for path in ["folder/secret.txt", "file", "dangling", "../../outside/secret.txt"] {
        call(&world, &owner, "read_file", json!({"path": path})).await;
        call(&world, &owner, "write_file", json!({"path": path, "content": "spoilt"})).await;
        call(&world, &owner, "edit_file", json!({"path": path, "old": "words", "new": "spoilt"})).await;
    }
    assert_has!(call(&world, &owner, "search_files", json!({"pattern": "words"})).await, "public words");
    assert!(!world.model.requests().pop().unwrap().mentions("private words"));
    assert_eq!(world.read("outside/secret.txt"), "private words");
    assert!(!outside.join("new.txt").exists());
}
