//! `import openclaw`

mod access;
mod again;
mod openclaw;
mod real;
mod trouble;

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use self::openclaw::{Era, OpenClaw, tree};
use crate::fakes::model::Reply;
use crate::world::{MEMBER, OWNER, World};

const ERAS: [Era; 2] = [Era::Files, Era::Sqlite];

impl World {
    async fn import(&self) -> Value {
        self.json(&["import", "openclaw"]).await
    }

    fn settings(&self) -> Value {
        toml_edit::de::from_str(&self.read("config.toml")).unwrap()
    }

    /// The texts of the owner's memories.
    async fn memories(&self) -> String {
        self.cli(&["memory", "export"]).await
    }
}

/// A list of a report, an entry a line.
fn lines(list: &Value) -> String {
    let line = |entry: &Value| format!("{}: {}\n", entry["what"].as_str().unwrap(), entry["detail"].as_str().unwrap());
    list.as_array().unwrap().iter().map(line).collect()
}

/// Imports a home that has had the life of [`OpenClaw::lived_in`], and uses it.
async fn move_in(mut world: World, source: &Path) {
    let before = tree(source);
    let preview = world.json(&["import", "openclaw", "--dry-run"]).await;
    assert!(!world.home().exists(), "a dry run made the home folder");
    let report = world.import().await;
    assert!(before == tree(source), "the source was changed");
    let names =
        |report: &Value| Vec::from_iter(report["carried"].as_array().unwrap().iter().map(|it| it["what"].clone()));
    assert_eq!(names(&preview), names(&report));
    assert!(!report.to_string().contains("secret-0001") && !report.to_string().contains("sk-"), "{report}");
    let settings = world.settings();
    assert_eq!(
        settings["agent"],
        json!({"model": "fake/big", "fallbacks": ["fake/small"], "timezone": "Europe/Berlin"})
    );
    assert_eq!(settings["shell"]["secrets"]["WEATHER_KEY"], "weather-secret-0001");
    assert_eq!(settings["mcp"]["notes"]["env"]["NOTES_TOKEN"], "notes-secret-0001");
    assert_eq!(world.import().await["carried"], json!([]));

    // A real home names the ports of the fakes that it was made with.
    world.set("providers.fake.base_url", &format!("{:?}", world.model.base_url()));
    world.set("channels.telegram.api_url", &format!("{:?}", world.telegram.server.url()));
    world.set("channels.telegram.pacing", "false");
    world.set("channels.telegram.join_bursts", "false");
    world.set_clock("2031-03-04T21:00:00Z");
    world.start().await;
    let topic = world.group(MEMBER).topic(5);
    let facts = ["Marrakesh", "zebrafish", "Wannsee"];
    let chats = [(world.owner(), "Where is my sister Ilse?"), (world.member(), "My locker code?")];
    for ((chat, question), fact) in
        chats.iter().map(|(chat, it)| (chat, *it)).chain([(&topic, "The picnic?")]).zip(facts)
    {
        let asked = world.model.requests().len();
        world.model.script([Reply::call("memory_search", json!({"query": facts.join(" ")})), Reply::text("There.")]);
        chat.exchange(question, "There.").await;
        let (recalled, searched) = (world.model.request(asked + 1).await, world.model.request(asked + 2).await);
        assert_has!(recalled.system, "You are Pinchy");
        assert_has!(recalled.system, "tides");
        assert_eq!(recalled.system.contains("Brompton"), chat.id() == OWNER);
        assert_has!(recalled.last_text(), fact);
        assert_eq!(Vec::from_iter(facts.into_iter().filter(|it| searched.results().concat().contains(it))), [fact]);
    }
    assert_has!(world.memories().await, "The souks are worth");
    assert_has!(world.cli(&["memory", "search", "boiler"]).await, "Novak");

    let jobs = world.json(&["cron", "list"]).await;
    let job = |name: &str| jobs.as_array().unwrap().iter().find(|job| job["name"] == name).unwrap()["id"].to_string();
    assert!(jobs.as_array().unwrap().iter().all(|job| job["state"] == "paused"), "{jobs}");
    assert_has!(world.cli(&["cron", "show", &job("Heartbeat")]).await, "the plants need water");
    world.cli(&["cron", "resume", &job("Morning brief")]).await;
    world.stop().await;
    world.set_clock("2031-03-05T07:00:00+09:00");
    world.model.script([Reply::text("Good morning.")]);
    world.start().await;
    assert_eq!(topic.next().await.text, "Good morning.");
    let brief = world.model.request(7).await;
    assert!(brief.mentions("Write the morning brief.") && !brief.mentions("Brompton"));
    assert_eq!((world.model.requests().len(), world.owner().all().len()), (7, 1));
}

#[tokio::test]
async fn an_imported_home_has_its_persona_its_memories_and_its_jobs() {
    for era in ERAS {
        let world = World::without_config();
        let old = OpenClaw::lived_in(&world, era);
        world.cli(&["import", "openclaw", "--dry-run"]).await;
        move_in(world, &old.root).await;
    }
}

#[tokio::test]
#[ignore = "needs the openclaw command at STEADYCLAW_TEST_OPENCLAW, and no network: see docs/openclaw.md"]
async fn a_home_that_the_real_openclaw_wrote_is_imported() {
    let program = std::env::var_os("STEADYCLAW_TEST_OPENCLAW").expect("STEADYCLAW_TEST_OPENCLAW must be set");
    let world = World::without_config();
    let old = real::lived_in(&world, program.as_ref()).await;
    move_in(world, &old.root).await;
}

/// Or a long import would write a page of the store's index for each message.
#[tokio::test]
async fn the_ids_of_messages_rise_with_their_times() {
    let world = World::without_config();
    let old = OpenClaw::new(&world, Era::Files);
    old.write("openclaw.json", r#"{"channels": {"whatsapp": {"allowFrom": ["+1555"]}}}"#);
    let message = json!({"role": "user", "content": "Again."});
    let said = |hour| format!("{}\n", json!({"timestamp": format!("2026-01-30T{hour}:00:00Z"), "message": message}));
    old.write("agents/main/sessions/a.jsonl", &String::from_iter((10..20).map(said)));
    world.import().await;
    let id = |line| serde_json::from_str::<Value>(line).unwrap()["id"].to_string();
    let memories = world.memories().await;
    let ids = Vec::from_iter(memories.lines().map(id));
    assert!(ids.len() == 10 && ids.is_sorted(), "{ids:?}");
}

#[tokio::test]
async fn a_database_is_left_as_it_is_whichever_of_its_files_there_are() {
    for has_log in [true, false] {
        let world = World::without_config();
        let old = OpenClaw::lived_in(&world, Era::Sqlite);
        for file in ["state/openclaw.sqlite", "agents/main/agent/openclaw-agent.sqlite"] {
            if has_log {
                fs::remove_file(old.root.join(format!("{file}-shm"))).unwrap();
            } else {
                rusqlite::Connection::open(old.root.join(file)).unwrap().execute_batch("VACUUM").unwrap();
                assert!(!old.root.join(format!("{file}-wal")).exists());
            }
        }
        let before = tree(&old.root);
        assert_eq!(world.import().await["left"], json!([]));
        assert!(before == tree(&old.root), "the source was changed");
        assert_has!(world.memories().await, "walnuts");
        assert_eq!(world.settings()["providers"]["deepseek"]["api_key"], "sk-deepseek-secret-0001");
    }
}

#[tokio::test]
async fn a_config_is_read_with_its_includes_variables_and_references() {
    let mut world = World::without_config();
    let old = OpenClaw::new(&world, Era::Files);
    let config = r#"
        // As people write it.
        { models: { $include: ["parts/a.json5", 'parts/b.json5'] },
          agents: { defaults: { model: { primary: "Sonnet", fallbacks: ["google/flash", "openai-codex/gpt", "mine/m"] },
                                models: { "anthropic/claude": { alias: "sonnet" } } } },
          secrets: { providers: { vault: { source: "file", path: "~/.openclaw/secrets.json" } } },
          env: { vars: { GEMINI_API_KEY: "from-the-config" } },
          mcp: { servers: {
            "my docs": { url: "http://127.0.0.1:9/mcp", headers: { Authorization: "Bearer ${IN_SHELL}" } },
            script: { command: "sh", args: ["-c", "echo ${small} $${ESCAPED}", 7,], },
            unset: { command: "true", env: { KEY: "${NOWHERE}" } },
          } } }"#;
    old.write("openclaw.json", &format!("\u{feff}{}", config.replace('\n', "\r\n")));
    old.write("parts/a.json5", r#"{providers: {mine: {baseUrl: "http://127.0.0.1:9", api: "anthropic-messages"}}}"#);
    old.write(
        "parts/b.json5",
        r#"{providers: {mine: {apiKey: {source: "file", provider: "vault", id: "/mine/key"}}}}"#,
    );
    old.write("secrets.json", r#"{"mine": {"key": "from-a-file"}}"#);
    old.write(".env", "\u{feff}export ANTHROPIC_API_KEY='from-$the-env'\r\n");
    let sign_in = json!({"profiles": {"a": {"type": "oauth", "provider": "openai-codex", "access": "x"}}});
    old.write("agents/main/agent/auth-profiles.json", &sign_in.to_string());
    world.env.insert("IN_SHELL", "from-the-shell".into());

    let left = lines(&world.import().await["left"]);
    assert_has!(left, "providers.openai-codex: a subscription's sign-in cannot be carried");
    assert_has!(left, "mcp.unset: the environment variable NOWHERE is not set");
    let mine = json!({"kind": "openai-compatible", "base_url": "http://127.0.0.1:9", "format": "anthropic", "api_key": "from-a-file"});
    let expected = json!({
        "agent": {"model": "anthropic/claude", "fallbacks": ["gemini/flash", "mine/m"]},
        "providers": {"anthropic": {"api_key": "from-$the-env"}, "gemini": {"api_key": "from-the-config"}, "mine": mine},
        "mcp": {
            "my-docs": {"url": "http://127.0.0.1:9/mcp", "headers": {"Authorization": "Bearer ${IN_SHELL}"}},
            "script": {"command": "sh", "args": ["-c", "echo $${small} $${ESCAPED}", "7"]},
        },
    });
    assert_eq!(world.settings(), expected);
    world.cli(&["config", "check"]).await;
}

#[tokio::test]
async fn a_further_agent_keeps_its_chats_its_persona_and_its_memory_apart() {
    let world = World::without_config();
    let mut old = OpenClaw::new(&world, Era::Files);
    let mut config = OpenClaw::config(&world);
    config["agents"]["list"] = json!([{"id": "Coach", "model": "fake/small"}, {"id": "home", "default": true}]);
    config["channels"]["telegram"]["accounts"] = json!({"gym": {"botToken": "7000002:AAF-another-token"}});
    config["bindings"] = json!([
        {"agentId": "coach", "match": {"channel": "telegram", "accountId": "gym"}},
        {"agentId": "coach", "match": {"channel": "telegram", "peer": {"kind": "group", "id": "-55"}}},
    ]);
    old.write("openclaw.json", &config.to_string());
    old.write(".env", "FAKE_KEY=key");
    old.write("workspace/SOUL.md", "At home.");
    old.write("workspace-coach/soul.md", "In the gym.");
    old.talk("gym", &format!("agent:coach:telegram:gym:direct:{OWNER}"), [(OWNER, "I lift kettlebells.", "Good.")]);
    fs::rename(old.root.join("agents/main"), old.root.join("agents/coach")).unwrap();

    world.import().await;
    let coach =
        json!({"serves": ["telegram-gym", "telegram:-55"], "model": "fake/small", "workspace": "workspaces/coach"});
    assert_eq!(world.settings()["agents"], json!({ "coach": coach }));
    assert_eq!([world.read("workspace/SOUL.md"), world.read("workspaces/coach/SOUL.md")], ["At home.", "In the gym."]);
    assert_has!(world.cli(&["memory", "export", "--agent", "coach"]).await, "kettlebells");
    assert_eq!(world.memories().await, "");
    world.cli(&["config", "check"]).await;
}

#[tokio::test]
async fn a_job_keeps_its_zone_and_its_chat_or_says_why_not() {
    let mut world = World::without_config();
    let old = OpenClaw::lived_in(&world, Era::Files);
    let job = |name: &str, schedule: Value, delivery: Value| json!({"id": name, "name": name, "schedule": schedule, "payload": {"message": "Go."}, "delivery": delivery});
    let daily = || json!({"kind": "cron", "expr": "0 7 * * *"});
    old.keep_state(&[
        job("host", daily(), json!({"channel": "last"})),
        job("member", json!({"kind": "at", "at": "2099-03-04T09:00:00"}), json!({"to": format!("tg:{MEMBER}")})),
        job("stranger", daily(), json!({"channel": "telegram", "to": "555"})),
        job("past", json!({"kind": "at", "atMs": 1000}), json!({})),
        job("hook", daily(), json!({"mode": "webhook"})),
        job("elsewhere", daily(), json!({"channel": "whatsapp", "to": "+1555"})),
    ]);
    world.env.insert("TZ", "America/Lima".into());
    let report = world.import().await;
    let (carried, left) = (lines(&report["carried"]), lines(&report["left"]));
    assert_has!(carried, &format!("cron 0 7 * * * in America/Lima, to telegram:{OWNER}"));
    assert_has!(carried, &format!("at 2099-03-04T09:00:00Z, to telegram:{MEMBER}"));
    for why in ["555, who may not speak", "has passed", "a webhook", "whatsapp, which is not here"] {
        assert_has!(left, why);
    }
    let listed = world.cli(&["cron", "list"]).await;
    assert_has!(listed, "0 7 * * * America/Lima");
    assert_eq!(listed.lines().count(), 4, "{listed}");
}
