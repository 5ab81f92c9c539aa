//! `settings`: the assistant looks at itself, and changes its config.

use serde_json::{Value, json};

use super::{approve, call, id_of, prompt, question, result, with_config};
use crate::contract::stage::Seat;
use crate::fakes::discord::Discord;
use crate::fakes::model::{KEYS, Reply};
use crate::fakes::platform::{Place, Platform};
use crate::fakes::telegram::{Chat, Sent, TOKEN};
use crate::wait;
use crate::world::{MEMBER, OWNER, World};

fn set(key: &str, value: impl Into<Value>) -> Value {
    json!({"action": "set", "key": key, "value": value.into()})
}

/// Under the grant, this change too is announced as it is made.
async fn approve_always(world: &World, chat: &Chat, question: &Sent) -> String {
    chat.press(question, "Always");
    chat.expect("Approved.").await;
    chat.expect("So that you know").await;
    result(world, chat).await
}

#[tokio::test]
async fn only_the_owners_private_chat_has_settings() {
    let world = World::started().await;
    for chat in [world.member(), world.group(OWNER)] {
        assert_has!(call(&world, &chat, "settings", json!({"action": "get"})).await, "no tool named");
    }
    assert!(world.model.requests().iter().all(|asked| !asked.tools.contains(&"settings".into())));

    call(&world, &world.owner(), "settings", json!({"action": "get"})).await;
    world.model.forget_requests();
    world.model.script([Reply::call("settings", json!({"action": "get"}))]);
    world.cli(&["cron", "add", "--prompt", "look around", "--at", "in 1s"]).await;
    let worker = world.model.request(2).await;
    assert!(worker.last_text().contains("no tool named") && !worker.tools.contains(&"settings".into()));
}

#[tokio::test]
async fn it_reads_the_config_and_its_own_state_but_no_secret() {
    let world = with_config(&[("shell.secrets.MAIL", "'hunter2'")]).await;
    let owner = world.owner();
    let look = async |arguments| call(&world, &owner, "settings", arguments).await;
    let config = look(json!({"action": "get"})).await;
    assert!(config.contains("fake/big") && config.contains("${TELEGRAM_BOT_TOKEN}"), "{config}");
    assert_eq!(look(json!({"action": "get", "key": "shell.secrets.MAIL"})).await, "<hidden>");
    assert_has!(look(set("shell.secrets", json!({"MAIL": "<hidden>"}))).await, "only stands for a secret");
    assert_has!(look(json!({"action": "get", "key": "agent.timezone"})).await, "has its default");
    assert_has!(look(json!({"action": "status"})).await, "running for");
    assert_has!(look(json!({"action": "queue"})).await, "\"kind\":\"call\"");
    assert_has!(look(json!({"action": "models"})).await, "fake/small");
    assert_has!(look(json!({"action": "doctor"})).await, "channel telegram");

    // A refusal quotes a wrong value, which must not be a way to read a variable.
    for value in ["${MODEL_KEY}/x", "\"\\u0024{TELEGRAM_BOT_TOKEN}/x\""] {
        assert_has!(look(set("agent.model", value)).await, "there is no [providers.…]");
    }
    let seen = |secret| world.model.requests().iter().any(|asked| asked.mentions(secret));
    assert!(!seen("hunter2") && !seen(KEYS[0]) && !seen(TOKEN));
}

#[tokio::test]
async fn a_change_is_shown_as_a_diff_and_counts_from_the_next_step() {
    let world = World::started().await;
    let owner = world.owner();
    let before = world.read("config.toml");
    let asked = question(&world, &owner, "settings", set("agent.model", "fake/small")).await;
    assert_has!(asked.text, "- agent.model = \"fake/big\"\n+ agent.model = \"fake/small\"");
    assert_eq!(world.read("config.toml"), before);
    assert_has!(approve_always(&world, &owner, &asked).await, "in force now");
    assert_eq!(world.model.requests().last().unwrap().model, "small");
    assert_eq!(world.read("config.toml"), before.replace("fake/big", "fake/small"));

    prompt(&world, &owner, Reply::call("settings", set("agent.timezone", "Europe/Vienna")));
    owner.expect("+ agent.timezone = \"Europe/Vienna\"").await;
    assert_has!(result(&world, &owner).await, "in force now");
    assert_has!(call(&world, &owner, "settings", set("agent.timezone", "Vienna")).await, "`Europe/Vienna`?");
    assert_has!(call(&world, &owner, "settings", set("agent.timezone", "Europe/Vienna")).await, "already");
}

#[tokio::test]
async fn what_may_widen_rights_has_no_lasting_approval() {
    let world = with_config(&[("policy.owner.settings", "'free'")]).await;
    let owner = world.owner();
    let asked = question(&world, &owner, "settings", set("agent.timezone", "Asia/Tokyo")).await;
    approve_always(&world, &owner, &asked).await;

    for (key, value, shown) in [
        ("channels.telegram.owners", json!([OWNER, MEMBER]), "[100001,100002]"),
        ("channels.telegram.allow_from", json!("*"), "[\"*\"]"),
        ("policy.autonomy", json!("full"), "full"),
        ("mcp.x", json!({"command": "node", "env": {"NODE_OPTIONS": "--require x"}}), "--require x"),
        ("providers.fake.base_url", json!("http://127.0.0.1:9/v1"), "127.0.0.1:9/v1"),
        ("agent.fallbacks", json!("ollama/m"), "ollama/m"),
        ("agent.model", json!("fake/${MODEL_KEY}"), "${MODEL_KEY}"),
        ("agent", json!({"timezone": "UTC", "cheap_model": "ollama/m"}), "ollama/m"),
        ("limits.daily_tokens", json!(0), "= 0"),
    ] {
        let asked = question(&world, &owner, "settings", set(key, value)).await;
        assert!(asked.text.contains(shown) && asked.buttons.len() == 2, "{asked:?}");
        owner.exchange("/deny", "Denied.").await;
        result(&world, &owner).await;
    }

    for members in ["7", "8"] {
        let asked = question(&world, &owner, "settings", set("channels.telegram.allow_from", members)).await;
        owner.exchange(&format!("/approve {} always", id_of(&asked)), "Approved once.").await;
        assert_has!(result(&world, &owner).await, "in force now");
    }
    assert_eq!(world.json(&["config", "get", "channels.telegram.allow_from"]).await, json!([8]));
}

#[tokio::test]
async fn an_approval_holds_only_for_the_diff_that_was_shown() {
    let mut world = World::started().await;
    let owner = world.owner();
    let asked = question(&world, &owner, "settings", set("channels.telegram.allow_from", "7")).await;
    world.stop().await;
    world.set("channels.telegram.allow_from", "[9]");
    world.set("limits.turn_steps", "50");
    world.start().await;
    owner.press(&asked, "Once");
    owner.expect("Approved.").await;
    let again = owner.expect("- channels.telegram.allow_from = [9]").await;
    approve(&world, &owner, &again, "Once").await;
    assert_eq!(world.json(&["config", "get", "limits.turn_steps"]).await, 50);
}

#[tokio::test]
async fn a_change_that_would_silence_it_is_not_saved() {
    let world = World::started().await;
    let (owner, before) = (world.owner(), world.read("config.toml"));
    for (key, value, why) in [
        ("agent.model", "fake/smal", "did you mean `small`?"),
        ("providers.fake.api_key", "sk-not-the-key", "does not answer"),
        ("channels.telegram.token", "7000001:AAF-another-token-of-the-bot-0123456789", "could not connect"),
    ] {
        let asked = question(&world, &owner, "settings", set(key, value)).await;
        assert!(key == "agent.model" || !asked.text.contains(value), "{asked:?}");
        assert_has!(approve(&world, &owner, &asked, "Once").await, why);
    }
    assert_has!(call(&world, &owner, "settings", set("providers.fake.api_key", "${NOT_SET}")).await, "action secret");
    assert_eq!(world.read("config.toml"), before);
}

#[tokio::test]
async fn keys_that_need_each_other_are_set_together_or_in_turn() {
    let world = World::started().await;
    let owner = world.owner();
    let half = call(&world, &owner, "settings", set("web.search.kind", "searxng")).await;
    assert!(half.contains("missing key `base_url`") && half.contains("JSON object"), "{half}");
    let table = r#"{"kind": "searxng", "base_url": "http://127.0.0.1:9"}"#;
    let asked = question(&world, &owner, "settings", set("web.search", table)).await;
    assert_has!(approve(&world, &owner, &asked, "Once").await, "in force now");

    let world = World::new();
    let (kind, address) = (["web.search.kind", "searxng"], ["web.search.base_url", "http://127.0.0.1:9"]);
    for commands in [vec![kind.to_vec(), address.to_vec()], vec![[address, kind].concat()]] {
        for pairs in commands {
            world.cli(&[&["config", "set"], &pairs[..]].concat()).await;
        }
        world.cli(&["config", "check"]).await;
        world.cli(&["config", "unset", "web"]).await;
    }
}

#[tokio::test]
async fn discord_is_added_from_a_phone() {
    let (discord, world) = (Discord::start(), World::started().await);
    let (owner, account) = (world.owner(), discord.config().parse::<toml_edit::DocumentMut>().unwrap());
    let [token, api_url] = ["token", "api_url"].map(|key| account[key].as_str().unwrap());
    let table = json!({"token": "${DISCORD_BOT_TOKEN}", "api_url": api_url});
    // The second call cannot work until the first has.
    let both = Reply::call("settings", json!({"action": "secret", "key": "DISCORD_BOT_TOKEN"}))
        .and_call("settings", set("channels.discord", table));
    prompt(&world, &owner, both);
    owner.expect("Send the secret DISCORD_BOT_TOKEN").await;
    owner.exchange(token, "is saved").await;
    let asked = owner.expect("+ channels.discord.token = \"${DISCORD_BOT_TOKEN}\"").await;
    assert_has!(approve(&world, &owner, &asked, "Once").await, "https://discord.com/oauth2/authorize?client_id=");

    wait::until("the connection", || discord.connections() > 0).await;
    let there = Seat::new(&discord, Place::Private(1), 1);
    let offer = there.exchange("hello", "pairing code").await.text;
    let code = offer.split_whitespace().skip_while(|word| *word != "discord").nth(1).unwrap();
    let pair = json!({"action": "pair", "key": "discord", "value": format!("{code} owner")});
    let asked = question(&world, &owner, "settings", pair).await;
    assert!(asked.text.contains("an owner, with every right") && asked.buttons.len() == 2, "{asked:?}");
    assert_has!(approve(&world, &owner, &asked, "Once").await, "as owner");
    there.exchange("/whoami", "You are my owner.").await;
    super::secrets::assert_unknown(&world, token).await;
}
