//! Secrets that are given in a chat.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{approve, call, prompt, question, result};
use crate::cli::Console;
use crate::contract::stage::{self, Stage};
use crate::fakes::model::{KEYS, Reply};
use crate::fakes::platform::Platform;
use crate::fakes::telegram::{Chat, Mishap, Sent};
use crate::fakes::{discord::Discord, feishu::Feishu, slack::Slack};
use crate::wait;
use crate::world::{OWNER, World, contents};

const SECRET: &str = "mZ7-q0ssw0rd&Xk29";

fn request() -> Reply {
    Reply::call("settings", json!({"action": "secret", "key": "MAIL_PASSWORD"}))
}

async fn ask(world: &World, chat: &Chat) -> Sent {
    prompt(world, chat, request());
    chat.expect("Send the secret MAIL_PASSWORD").await
}

/// It is in no request, log, message or file, but for the file of secrets.
pub async fn assert_unknown(world: &World, secret: &str) {
    assert!(world.model.requests().iter().all(|asked| !asked.body.to_string().contains(secret)), "the model saw it");
    assert!(!world.log().contains(secret) && world.telegram.sent().iter().all(|sent| !sent.text.contains(secret)));
    // A backup has the store's content on either database.
    let folder = tempfile::tempdir().unwrap();
    let backup = folder.path().join("backup.tar.gz");
    world.cli(&["backup", backup.to_str().unwrap()]).await;
    tar::Archive::new(flate2::read::GzDecoder::new(fs::File::open(backup).unwrap())).unpack(folder.path()).unwrap();
    for entry in [world.home(), folder.path().into()].iter().flat_map(|root| root.read_dir().unwrap()) {
        let path = entry.unwrap().path();
        let may_hold_it = path.ends_with("secrets.toml") || path.ends_with("backup.tar.gz");
        assert!(may_hold_it || !contents(&path).contains(secret), "it is in {}", path.display());
    }
}

#[tokio::test]
async fn a_secret_reaches_only_its_file_and_the_commands_that_name_it() {
    let mut world = World::new();
    world.env.insert("STEADYCLAW_LOG", "debug".into());
    let world = world.running().await;
    let owner = world.owner();
    ask(&world, &owner).await;
    let update = owner.say(SECRET);
    assert_has!(owner.expect("is saved").await.text, "I have deleted your message.");
    assert_has!(result(&world, &owner).await, "${MAIL_PASSWORD}");
    assert!(!owner.shows(SECRET));
    assert_has!(world.read("secrets.toml"), SECRET);
    assert_eq!(fs::metadata(world.home().join("secrets.toml")).unwrap().permissions().mode() & 0o777, 0o600);

    world.telegram.push(update);
    let command = json!({"command": "echo $MAIL_PASSWORD ${#MAIL_PASSWORD}", "secrets": ["MAIL_PASSWORD"]});
    let asked = question(&world, &owner, "shell", command).await;
    assert_eq!(approve(&world, &owner, &asked, "Once").await.trim(), format!("[secret] {}", SECRET.len()));
    assert_has!(call(&world, &owner, "settings", json!({"action": "get"})).await, "Saved secrets: MAIL_PASSWORD.");
    assert_unknown(&world, SECRET).await;

    let asked = question(&world, &owner, "settings", json!({"action": "unset", "key": "secrets.MAIL_PASSWORD"})).await;
    approve(&world, &owner, &asked, "Once").await;
    assert!(!world.read("secrets.toml").contains(SECRET));
}

#[tokio::test]
async fn a_kill_at_any_point_neither_loses_nor_leaks_it() {
    for point in ["accept.received", "secret.saved", "accept.committed", "delivery.claimed"] {
        let mut world = World::started().await;
        let owner = world.owner();
        ask(&world, &owner).await;
        world.wait_for_status(|status| status["queue"]["waiting_deliveries"] == 0).await;
        world.kill();
        owner.say(SECRET);
        world.launch(&[("STEADYCLAW_CRASH_AT", point)]);
        assert_eq!(world.ended().await, Some(137), "{point}");
        world.start().await;
        owner.expect("is saved").await;
        owner.expect("echo: The person has sent it").await;
        assert!(world.read("secrets.toml").contains(SECRET) && !owner.shows(SECRET), "{point}");
        assert_unknown(&world, SECRET).await;
    }
}

#[tokio::test]
async fn deleting_is_tried_again_and_a_refusal_is_told() {
    let world = World::started().await;
    let owner = world.owner();
    for (mishap, words) in [
        (Mishap::LostAnswer, "I have deleted"),
        (Mishap::Refusal(400, "Bad Request: message can't be deleted"), "please delete it yourself"),
    ] {
        owner.exchange("/secret PIN", "Send the secret PIN").await;
        world.telegram.fail_next("deleteMessage", mishap);
        assert_has!(owner.exchange("4711", words).await.text, "too short to be masked");
    }
    let pin = owner.write(json!({"text": "4711"}));
    owner.post(json!({"text": "that one", "reply_to_message": pin}));
    owner.expect("[secret]").await;

    owner.exchange("/secret SAFE", "Send the secret SAFE").await;
    owner.exchange("4711-open-sesame", "is saved").await;
    let password = owner.write(json!({"text": "4711-open-sesame"}));
    owner.post(json!({"text": "and that one", "reply_to_message": password}));
    assert!(!owner.expect("[secret]").await.text.contains("sesame"));
}

#[tokio::test]
async fn what_is_not_the_secret_gets_a_word_and_the_wait_goes_on() {
    let world = World::started().await;
    let owner = world.owner();
    ask(&world, &owner).await;
    owner.exchange("/whoami", "You are my owner").await;
    owner.exchange("thanks", "neither saved nor read").await;
    let wrapped = format!("here it is: {SECRET}");
    owner.exchange(&wrapped, "neither saved nor read").await;
    assert!(owner.shows("thanks") && !owner.shows(&wrapped));
    owner.exchange("Where do I find it?", "still waiting").await;
    owner.expect("Where do I find it?").await;
    world.group(OWNER).exchange("/secret MAIL_PASSWORD", "in a private chat").await;
    world.member().exchange("a-members-w0rds", "a-members-w0rds").await;
    world.member().exchange("/secret MAIL_PASSWORD", "only from my first owner").await;
    assert!(!world.home().join("secrets.toml").exists());

    owner.exchange("\"correct horse battery\"", "is saved").await;
    owner.expect("The person has sent it").await;
    assert_has!(world.read("secrets.toml"), "MAIL_PASSWORD = \"correct horse battery\"");
    owner.exchange(&format!("/secret OTHER {SECRET}"), "I have not kept what came with the command").await;
    owner.exchange("/secret cancel", "no longer waiting").await;
    owner.exchange(&format!("/secrets OTHER {SECRET}"), "I have not kept what came with the command").await;
    assert_unknown(&world, SECRET).await;
}

#[tokio::test]
async fn a_request_can_be_cancelled_in_every_way() {
    let world = World::started().await;
    let owner = world.owner();
    for (way, replies) in [("/secret cancel", 2), ("never mind", 2), ("/deny", 3), ("/stop", 2), ("/new", 2)] {
        ask(&world, &owner).await;
        owner.exchange(way, "no longer waiting").await;
        for _ in 1..replies {
            owner.next().await;
        }
        owner.exchange("an-0rdinary-word", "an-0rdinary-word").await;
    }
    assert!(!world.home().join("secrets.toml").exists());
}

#[tokio::test]
async fn a_request_expires_and_a_late_secret_is_still_kept_from_the_model() {
    let mut world = World::started().await;
    let owner = world.owner();
    ask(&world, &owner).await;
    world.stop().await;
    world.env.insert("STEADYCLAW_CLOCK_SHIFT_MS", "1900000".into());
    world.start().await;
    owner.expect("no longer waiting").await;
    owner.expect("did not send it in time").await;
    owner.exchange(SECRET, "I had stopped waiting").await;
    owner.exchange("an-0rdinary-word", "an-0rdinary-word").await;
    assert!(!world.home().join("secrets.toml").exists() && !owner.shows(SECRET));
    assert_unknown(&world, SECRET).await;
}

#[tokio::test]
async fn the_models_own_key_is_replaced_without_the_model() {
    let mut world = World::new();
    world.env.insert("MODEL_KEY", "sk-revoked-key".into());
    let world = world.running().await;
    let owner = world.owner();
    owner.exchange("hello", "/retry").await;
    owner.exchange("/secret MODEL_KEY", "Send the secret").await;
    owner.exchange("sk-schlüssel-1", "would no longer load").await;
    owner.exchange(KEYS[1], "is saved").await;
    owner.exchange("/retry", "Trying again").await;
    owner.expect("] hello").await;
    owner.exchange("/secret PATH", "choose another name").await;
}

/// Where a message stays in the chat, it comes again as a retry and in the history.
async fn stays_private<P: Platform>() {
    let mut stage = Stage::<P>::started().await;
    stage.world.model.script([request()]);
    let owner = stage.private(stage::OWNER);
    let errand = owner.say("set up my mail");
    owner.sees("Send the secret").await;
    stage.platform.edit(&errand, &format!("set up my mail with {SECRET}"));
    owner.sees("I have left out your edit").await;
    let id = owner.say(SECRET);
    owner.sees("please delete it yourself").await;
    owner.sees("echo: The person has sent it").await;
    owner.exchange("/secret OTHER", "Send the secret OTHER").await;
    stage.platform.redeliver(&id);
    stage.platform.edit(&id, &format!("{SECRET}2"));
    let refused_edits = || owner.texts().iter().filter(|text| text.contains("I have left out your edit")).count();
    wait::until("the second edit's refusal", || refused_edits() == 2).await;
    stage.world.kill();
    stage.platform.let_hours_pass();
    stage.start().await;
    stage.private(stage::OWNER).exchange("another-s3cret", "The secret OTHER is saved").await;
    assert_has!(stage.world.read("secrets.toml"), &format!("MAIL_PASSWORD = {SECRET:?}\nOTHER = \"another-s3cret\""));
    assert_unknown(&stage.world, SECRET).await;
}

#[tokio::test]
async fn a_message_that_no_bot_can_delete_is_not_read_again() {
    tokio::join!(stays_private::<Discord>(), stays_private::<Slack>(), stays_private::<Feishu>());
}

#[tokio::test]
async fn a_terminal_neither_shows_nor_remembers_it() {
    let world = World::new();
    world.model.script([request(), Reply::text("all set")]);
    let mut console = Console::open(&world, &["chat"]);
    console.at("> ", "set up my mail\r").await;
    console.at("secret> ", &format!("{SECRET}\r")).await;
    console.see("all set").await;
    console.at("> ", "\x1b[A\r").await;
    assert!(world.model.request(3).await.last_text().ends_with("set up my mail"));
    assert!(!console.screen().contains(SECRET) && world.read("secrets.toml").contains(SECRET));
    assert_unknown(&world, SECRET).await;
}

#[tokio::test]
async fn the_web_app_does_not_post_it() {
    let world = World::started().await;
    let phone = world.pair("phone").await;
    world.model.script([request()]);
    phone.say("1", "set up my mail").await;
    phone.hear("Send the secret").await;
    phone.say("2", SECRET).await;
    phone.say("2", SECRET).await;
    phone.hear("The person has sent it").await;
    assert_has!(world.read("secrets.toml"), SECRET);
    assert_unknown(&world, SECRET).await;
}

#[tokio::test]
async fn a_passphrase_a_file_and_an_edit_that_may_hold_it_are_deleted() {
    let world = World::started().await;
    let owner = world.owner();
    let mut earlier = owner.say("set up my mail")["message"].clone();
    owner.expect("set up my mail").await;
    owner.exchange("/secret MAIL_PASSWORD", "Send the secret").await;
    owner.exchange("correct horse battery staple", "I have deleted your message.").await;
    assert!(!owner.shows("correct horse battery staple"));

    owner.post(json!({"document": {"file_id": "key", "file_unique_id": "key", "file_name": "key.pem"}}));
    assert_has!(owner.expect("only as text").await.text, "I have deleted your message.");

    earlier["edit_date"] = earlier["date"].clone();
    earlier["text"] = format!("set up my mail with {SECRET}").into();
    world.telegram.push(json!({"edited_message": earlier}));
    assert_has!(owner.expect("I have left out your edit").await.text, "I have deleted your message.");
    assert_eq!(world.telegram.calls("deleteMessage").len(), 3);
    assert_unknown(&world, SECRET).await;
}

#[tokio::test]
async fn the_question_says_when_a_saved_secret_would_be_replaced() {
    let world = World::started().await;
    let owner = world.owner();
    assert!(!owner.exchange("/secret MAIL_PASSWORD", "Send the secret").await.text.contains("replaces"));
    owner.exchange(SECRET, "is saved").await;
    owner.exchange("/secret MAIL_PASSWORD", "It replaces the one that is saved").await;
    owner.exchange("/secret cancel", "no longer waiting").await;
    assert_has!(ask(&world, &owner).await.text, "It replaces the one that is saved");
}
