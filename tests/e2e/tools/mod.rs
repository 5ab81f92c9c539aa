//! Tools, as the person in the chat and the model see them. Whatever a command reaches, the test made.

mod approvals;
mod documents;
mod errands;
mod explaining;
mod manual;
mod mcp;
mod own_program;
mod policy;
mod rap;
#[cfg(target_os = "linux")]
mod runaways;
mod secrets;
mod send_message;
mod settings;
mod shell;
mod skills;
mod web;

use serde_json::{Value, json};

use crate::fakes::model::Reply;
use crate::fakes::telegram::{Chat, Sent, USERNAME};
use crate::world::World;

const QUESTION: &str = "May I do this?";

async fn with_config(settings: &[(&str, &str)]) -> World {
    let mut world = World::new();
    settings.iter().for_each(|(key, value)| world.set(key, value));
    world.start().await;
    world
}

/// Writes to the bot, and has the model answer with `reply`. The model's next answer echoes the last result.
fn prompt(world: &World, chat: &Chat, reply: Reply) {
    world.model.script([reply]);
    chat.say(&format!("@{USERNAME} please"));
}

/// Has the model make a call that must not ask, and returns its result.
async fn call(world: &World, chat: &Chat, tool: &str, arguments: Value) -> String {
    prompt(world, chat, Reply::call(tool, arguments));
    result(world, chat).await
}

/// Has the model make a call that must ask, and returns the question.
async fn question(world: &World, chat: &Chat, tool: &str, arguments: Value) -> Sent {
    prompt(world, chat, Reply::call(tool, arguments));
    let question = chat.next().await;
    assert!(question.text.starts_with(QUESTION), "{question:?}");
    question
}

/// Presses a button that approves, and returns the call's result.
async fn approve(world: &World, chat: &Chat, question: &Sent, button: &str) -> String {
    chat.press(question, button);
    assert_eq!(chat.next().await.text, "Approved.");
    result(world, chat).await
}

/// The chat's next message must be the model's echo. Returns what the model was told, as it was told.
async fn result(world: &World, chat: &Chat) -> String {
    let answer = chat.next().await;
    assert!(answer.text.starts_with("echo: "), "{answer:?}");
    world.model.requests().last().unwrap().last_text().to_owned()
}

/// Puts outside content in the chat's context.
async fn forward(chat: &Chat, text: &str) {
    let origin = json!({"type": "hidden_user", "date": 1, "sender_user_name": "Somebody"});
    chat.post(json!({"text": text, "forward_origin": origin}));
    assert!(chat.next().await.text.starts_with("echo: "));
}

/// The id of the call that a question is about.
fn id_of(question: &Sent) -> &str {
    question.buttons[0].1.split(' ').nth(1).unwrap()
}

fn with_network(command: &str) -> Value {
    json!({"command": command, "network": true})
}
