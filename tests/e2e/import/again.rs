//! Into a home that is in use, and a second time.

use std::fs;

use serde_json::json;

use super::openclaw::OpenClaw;
use super::{ERAS, Era, lines};
use crate::world::{MEMBER, OWNER, World};

#[tokio::test]
async fn a_second_run_brings_what_is_new_and_undoes_nothing() {
    for era in ERAS {
        let world = World::without_config();
        let mut old = OpenClaw::lived_in(&world, era);
        world.import().await;
        world.write("workspace/SOUL.md", "My own words.");
        fs::remove_dir_all(world.home().join("workspace/skills/tides")).unwrap();
        world.set("channels.telegram.allow_from", "[]");
        world.set("channels.telegram.token", "'7000009:a-new-token'");
        world.set("mcp", "{}");
        world.cli(&["cron", "rm", "1"]).await;
        let found = world.json(&["memory", "search", "walnuts"]).await;
        world.cli(&["memory", "forget", found[0]["id"].as_str().unwrap()]).await;
        let (config, memories) = (world.read("config.toml"), world.memories().await);

        old.write("workspace/SOUL.md", "Changed there too.");
        old.write("workspace/MEMORY.md", "- A newer note.");
        old.talk("main", "agent:main:main", [(OWNER, "One last thing.", "Farewell.")]);
        let report = world.import().await;
        assert_eq!(lines(&report["carried"]), "workspace/MEMORY.md: notes\nconversations of owner: 2 messages\n");
        assert_eq!([world.read("config.toml"), world.read("workspace/SOUL.md")], [config, "My own words.".into()]);
        let now = world.memories().await;
        assert!(now.starts_with(&memories) && now.contains("Farewell") && !now.contains("walnuts"), "{now}");
        assert_eq!(world.json(&["cron", "list"]).await.as_array().unwrap().len(), 1);
    }
}

#[tokio::test]
async fn an_import_only_adds_to_the_config_of_a_running_daemon() {
    let mut world = World::new();
    let written =
        world.read("config.toml").replace(&format!("[{MEMBER}]"), "[] # friends").replace("fake/big", "fake/small");
    world.write("config.toml", &format!("# My notes\n{written}"));
    world.write("workspace/soul.md", "Mine.");
    world.start().await;
    OpenClaw::lived_in(&world, Era::Sqlite);
    let kept = lines(&world.import().await["kept"]);
    for what in ["agent.model", "providers.fake", "channels.telegram", "workspace/soul.md"] {
        assert_has!(kept, what);
    }
    let config = world.read("config.toml");
    assert!(config.starts_with("# My notes\n") && config.contains(&format!("[\"{MEMBER}\"] # friends")), "{config}");
    assert_eq!(world.settings()["agent"], json!({"model": "fake/small", "timezone": "Europe/Berlin"}));
    assert_eq!(world.settings()["channels"]["telegram"]["owners"], json!([OWNER]));
    world.owner().ask("Where is my sister Ilse?").await;
    assert!(world.model.request(1).await.mentions("Marrakesh"));
}

#[tokio::test]
async fn another_bots_people_are_not_let_in_to_ours() {
    let world = World::new();
    world.set("channels.telegram.token", "'7000009:ours'");
    world.set("channels.telegram.allow_from", "[]");
    OpenClaw::lived_in(&world, Era::Files);
    world.import().await;
    let channels = &world.settings()["channels"];
    assert_eq!(channels["telegram"]["allow_from"], json!([]));
    assert_eq!(channels["telegram-2"]["allow_from"], json!([MEMBER.to_string()]));
    assert_has!(world.cli(&["cron", "list"]).await, "telegram-2:");
}

#[tokio::test]
async fn jobs_and_bindings_wait_for_a_bot_that_comes_in_a_later_run() {
    let mut world = World::without_config();
    let old = OpenClaw::lived_in(&world, Era::Files);
    let mut config = OpenClaw::config(&world);
    config["channels"]["telegram"]["botToken"] = json!("${LATER}");
    config["agents"]["defaults"]["heartbeat"] = json!({"target": "last"});
    config["agents"]["list"] = json!([{"id": "main"}, {"id": "coach"}]);
    config["bindings"] = json!([{"agentId": "coach", "match": {"channel": "telegram", "peer": {"id": "-55"}}}]);
    for unready in ["{".into(), config.to_string()] {
        old.write("openclaw.json", &unready);
        assert_has!(lines(&world.import().await["left"]), "job Heartbeat: the bot that it writes through");
    }
    world.env.insert("LATER", "7000009:later".into());
    assert_has!(lines(&world.import().await["carried"]), &format!("every 30m, to telegram:{OWNER}"));
    assert_eq!(world.settings()["agents"]["coach"]["serves"], json!(["telegram:-55"]));
    world.set("agents.coach.serves", "[]");
    assert_eq!(world.import().await["carried"], json!([]));
}

#[tokio::test]
async fn a_second_profile_replaces_no_file_of_the_first() {
    let world = World::without_config();
    OpenClaw::lived_in(&world, Era::Files);
    world.import().await;
    let mut other = OpenClaw::new(&world, Era::Files);
    other.root.set_file_name(".openclaw-work");
    other.write("openclaw.json", "{}");
    other.write("workspace/MEMORY.md", "- At work.");
    let report = world.json(&["import", "openclaw", ".openclaw-work"]).await;
    assert_has!(lines(&report["kept"]), "workspace/MEMORY.md");
    assert_has!(world.read("workspace/MEMORY.md"), "Brompton");
}
