//! Sources that are missing, damaged or still in use.

use std::fs;

use serde_json::json;

use super::lines;
use super::openclaw::{Era, OpenClaw};
use crate::world::World;

#[tokio::test]
async fn an_import_that_finds_nothing_says_where_it_looked() {
    let world = World::without_config();
    assert_has!(world.run(&["import", "openclaw"]).await.stderr, "there is no ~/.openclaw");
    assert_has!(world.run(&["import", "openclaw", "."]).await.stderr, "holds no openclaw.json");
    assert!(!world.home().exists());
}

#[tokio::test]
async fn a_damaged_file_costs_only_itself() {
    let everything = ["mcp.notes", "SOUL.md", "skills/tides", "job Morning brief", "of owner", "of group", "deepseek"];
    let cases: [(_, _, &[&str]); 8] = [
        (Era::Files, "cron/jobs.json", &["job Morning brief"]),
        (Era::Files, "skills/tides/SKILL.md", &["skills/tides"]),
        (Era::Files, "agents/main/sessions/group.jsonl", &["of group"]),
        (Era::Files, "agents/main/agent/auth-profiles.json", &["deepseek"]),
        (Era::Files, "credentials/telegram-default-allowFrom.json", &[]),
        (Era::Files, "openclaw.json", &["mcp.notes", "job Morning brief", "of owner", "of group"]),
        (Era::Sqlite, "state/openclaw.sqlite", &["job Morning brief", "deepseek"]),
        (Era::Sqlite, "agents/main/agent/openclaw-agent.sqlite", &["of owner", "of group"]),
    ];
    for (era, file, lost) in cases {
        let world = World::without_config();
        let old = OpenClaw::lived_in(&world, era);
        old.write(file, &"[".repeat(100_000));
        if era == Era::Sqlite {
            fs::remove_file(old.root.join(format!("{file}-wal"))).unwrap();
        }
        let report = world.import().await;
        assert_has!(lines(&report["left"]), file.trim_end_matches("/tides/SKILL.md"));
        let carried = lines(&report["carried"]);
        assert_eq!(Vec::from_iter(everything.into_iter().filter(|what| !carried.contains(what))), lost, "{file}");
    }
}

#[tokio::test]
async fn a_transcript_is_read_past_a_bom_crlf_and_a_torn_line() {
    let world = World::without_config();
    let old = OpenClaw::lived_in(&world, Era::Files);
    let saved = |file| old.write(file, &format!("\u{feff}{}", old.read(file).replace("}\n", "}\r\n\r\n")));
    let file = "agents/main/sessions/main.jsonl";
    old.write(file, &old.read(file).replace("zebrafish.\",", "zebra"));
    [file, "agents/main/sessions/sessions.json", "cron/jobs.json"].into_iter().for_each(saved);
    let report = world.import().await;
    assert_has!(lines(&report["left"]), "main.jsonl: 1 damaged line");
    for carried in ["conversations of owner: 4 messages", "conversations of group", "job Morning brief"] {
        assert_has!(lines(&report["carried"]), carried);
    }
}

#[tokio::test]
async fn an_openclaw_that_is_running_is_noticed() {
    let mut world = World::new();
    let old = OpenClaw::lived_in(&world, Era::Sqlite);
    let (lock, alive) = ("tmp/openclaw-1000/gateway.state.lock", std::process::id());
    let dry_run = ["import", "openclaw", "--dry-run"];
    old.write(lock, &json!({"pid": i32::MAX}).to_string());
    assert_eq!(world.json(&dry_run).await["running"], json!(null));
    old.write(lock, &json!({ "pid": alive }).to_string());
    assert_has!(world.cli(&dry_run).await, &format!("OpenClaw is running (process {alive})"));

    world.start().await;
    let config = world.read("config.toml");
    assert_has!(world.run(&["import", "openclaw"]).await.stderr, "holds its bots; stop it first");
    assert_eq!(world.read("config.toml"), config);
}

#[tokio::test]
async fn what_would_take_anothers_name_is_listed() {
    let world = World::without_config();
    let old = OpenClaw::lived_in(&world, Era::Files);
    let mut config = OpenClaw::config(&world);
    config["mcp"]["servers"] = json!({"my notes": {"command": "true"}, "my-notes": {"command": "false"}});
    config["skills"]["entries"]["tides"] = json!({"env": {"WEATHER_KEY": "tides-secret-0001"}});
    old.write("openclaw.json", &config.to_string());
    let left = lines(&world.import().await["left"]);
    assert_has!(left, "MCP server my-notes: another is mcp.my-notes");
    assert_has!(left, "skill tides's WEATHER_KEY: shell.secrets.WEATHER_KEY has another value");
}
