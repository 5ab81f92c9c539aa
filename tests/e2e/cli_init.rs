//! `init`, and the first start. `OPENAI_BASE_URL` or a flag always names the fake, so no other server is looked for.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::cli::{Console, assert_fails};
use crate::fakes::model::{FakeModel, KEYS};
use crate::fakes::telegram::{TOKEN, USERNAME};
use crate::world::{OWNER, World};

fn new_machine() -> World {
    let mut world = World::without_config();
    world.hide_programs();
    world.env.insert("OPENAI_BASE_URL", world.model.base_url());
    world.env.insert("TELEGRAM_API_URL", world.telegram.server.url());
    world
}

#[tokio::test]
async fn questions_lead_past_mistakes_to_a_paired_owner() {
    let mut world = new_machine();
    world.env.remove("TELEGRAM_BOT_TOKEN");
    let mut console = Console::open(&world, &["init"]);
    console.at("Provider [openai]: ", "custom\r").await;
    console.at("/v1: ", "localhost:8080\r").await;
    console.see("Begin it with http://").await;
    console.at("/v1: ", "\r").await;
    console.at("Provider [openai]: ", "\r").await;
    console.at("API key: ", "sk-mistyped\r").await;
    console.at("try anyway: ", "\r").await;
    console.at("Provider [openai]: ", "1\r").await;
    console.at("API key: ", &format!(" {} \r", KEYS[0])).await;
    console.at("Model: ", "sma\r").await;
    console.at("to skip: ", "1:mistyped\r").await;
    console.see("did not work").await;
    console.at("to skip: ", &format!("{TOKEN}\r")).await;
    console.at("pair later: ", "AAAAAAAA\r").await;
    console.see("did not work").await;
    let owner = world.owner();
    console.at("pair later: ", &format!("{} --owner\r", owner.ask("/start").await.lines().last().unwrap())).await;
    assert_eq!(console.ended().await, Some(0));
    assert!(owner.next().await.text.contains("paired"));
    assert!([KEYS[0], TOKEN, "mistyped"].iter().all(|secret| !console.screen().contains(secret)));
    assert_eq!(world.home().join("config.toml").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    world.start().await;
    assert!(owner.ask("/whoami").await.contains("owner"));
    owner.ask("hi").await;
    assert_eq!(world.model.request(2).await.model, "small");
}

#[tokio::test]
async fn flags_do_the_same_and_a_failed_trial_writes_nothing() {
    let mut world = new_machine();
    let (url, owner) = (world.model.base_url(), OWNER.to_string());
    let flags = |model, key, token| {
        ["init", "--base-url", &url, "--model", model, "--api-key", key, "--telegram-token", token, "--owner", &owner]
    };
    assert_fails(&world.run(&flags("big", "sk-wrong", TOKEN)).await, 1, "key");
    assert_fails(&world.run(&flags("huge", KEYS[0], TOKEN)).await, 1, "huge");
    assert_fails(&world.run(&flags("big", KEYS[0], "1:wrong")).await, 1, "token");
    assert_fails(&world.run(&["init", "--base-url", &url, "--api-key", KEYS[0]]).await, 1, "lists big, small");
    assert!(!world.home().join("config.toml").exists());

    let result = world.json(&flags("lab/big", "${MODEL_KEY}", "${TELEGRAM_BOT_TOKEN}")).await;
    assert_eq!((&result["model"], &result["bot"]), (&json!("lab/big"), &json!(format!("@{USERNAME}"))));
    let config = world.read("config.toml");
    assert!(!config.contains(KEYS[0]) && !config.contains(TOKEN), "{config}");
    world.start().await;
    assert!(world.owner().ask("/whoami").await.contains("owner"));
}

#[tokio::test]
async fn a_second_run_keeps_the_rest_and_shows_no_old_key_to_a_new_address() {
    let world = World::new();
    world.write("config.toml", &format!("# Mine\n{}", world.read("config.toml")));
    let before = world.read("config.toml");
    world.cli(&["init", "--model", "small"]).await;
    assert_eq!(world.read("config.toml"), before.replace("fake/big", "fake/small"));
    world.cli(&["init", "--api-key", KEYS[1]]).await;
    assert_eq!(world.read("config.toml"), before.replace("fake/big", "fake/small").replace("${MODEL_KEY}", KEYS[1]));

    let other = FakeModel::start();
    assert_fails(&world.run(&["init", "--model", "fake/big", "--base-url", &other.base_url()]).await, 1, "key");
    assert!(other.requests().is_empty());
}

#[tokio::test]
async fn a_local_server_is_found_where_its_variable_says() {
    let mut world = World::without_config();
    world.env.insert("VLLM_BASE_URL", world.model.base_url());
    world.env.insert("VLLM_API_KEY", KEYS[0].into());
    assert_eq!(world.json(&["init", "--model", "big"]).await["model"], "vllm/big");
    assert!(!world.read("config.toml").contains("telegram"), "nobody asked for the bot in the environment");
}

#[tokio::test]
async fn with_no_arguments_the_program_sets_itself_up_and_chats() {
    let mut world = new_machine();
    world.env.insert("OPENAI_API_KEY", KEYS[0].into());
    let mut console = Console::open(&world, &[]);
    console.see("key found in OPENAI_API_KEY").await;
    console.at("Provider [openai]: ", "\r").await;
    console.at("OPENAI_API_KEY: ", "\r").await;
    console.at("Model: ", "1\r").await;
    console.at("> ", "hello\r").await;
    console.see("echo: ").await;
    console.at("> ", "\x04").await;
    assert_eq!(console.ended().await, Some(0));
    assert!(world.read("config.toml").contains("${OPENAI_API_KEY}"));
}

#[tokio::test]
async fn what_is_saved_while_init_waits_for_an_answer_is_kept() {
    let mut world = new_machine();
    world.env.remove("TELEGRAM_BOT_TOKEN");
    let mut console = Console::open(&world, &["init"]);
    console.at("Provider [openai]: ", "\r").await;
    world.cli(&["config", "set", "agent.timezone", "Europe/Vienna"]).await;
    console.at("API key: ", &format!("{}\r", KEYS[0])).await;
    console.at("Model: ", "big\r").await;
    crate::wait::until("the model to be saved", || world.read("config.toml").contains("openai/big")).await;
    world.write("config.toml", &format!("# From an editor.\n{}", world.read("config.toml").replace("Vienna", "Oslo")));
    console.at("to skip: ", &format!("{TOKEN}\r")).await;
    console.at("pair later: ", "\r").await;
    assert_eq!(console.ended().await, Some(0));
    for kept in ["# From an editor.", "Europe/Oslo", "openai/big", TOKEN] {
        assert_has!(world.read("config.toml"), kept);
    }
}

#[tokio::test]
async fn config_set_many_times_at_once_loses_no_change() {
    let world = World::new();
    let keys = Vec::from_iter((0..16).map(|number| format!("shell.secrets.KEY_{number}_")));
    let set = async |key: &String| world.cli(&["config", "set", key, "a-long-secret"]).await;
    futures_util::future::join_all(keys.iter().map(set)).await;
    assert_eq!(world.read("config.toml").matches("a-long-secret").count(), keys.len());
}
