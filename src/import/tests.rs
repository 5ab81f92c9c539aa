//! Damaged copies of OpenClaw's files, each put through a whole dry run.

use std::fs;

use serde_json::{Value, json};

use super::from_openclaw;
use crate::home::Home;

const SECRET: &str = "Zq8xWv3kLm9pRt5y";
const TRANSCRIPT: &str = "agents/main/sessions/a.jsonl";

fn config() -> Value {
    json!({
        "models": {"providers": {"own": {"baseUrl": "http://127.0.0.1:9", "apiKey": SECRET, "models": [{"id": "m", "maxTokens": 9}]}}},
        "agents": {
            "defaults": {
                "model": {"primary": "own/m", "fallbacks": ["m"]}, "userTimezone": "Asia/Tokyo",
                "heartbeat": {"every": "2h", "activeHours": {"start": "08:00", "end": "22:00"}},
            },
            "list": [{"id": "main"}, {"id": "coach", "workspace": "gym"}],
        },
        "bindings": [{"agentId": "coach", "match": {"channel": "telegram", "peer": {"kind": "group", "id": "-55"}}}],
        "commands": {"ownerAllowFrom": ["telegram:7171717"]},
        "mcp": {"servers": {"notes": {"command": "true", "args": ["${A}"], "env": {"TOKEN": SECRET}}}},
        "env": {"vars": {"A": "a"}},
        "channels": {"telegram": {
            "botToken": format!("1:{SECRET}"), "allowFrom": [7_171_717, "tg:42"],
            "groups": {"-55": {"groupPolicy": "open", "topics": {"2": {}}}}, "accounts": {"b": {"botToken": "2:b"}},
        }},
    })
}

/// The report on a home that has a bot with an owner and a member, and then this file. No file may stop the import.
fn report_with(path: &str, content: &[u8]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let (source, home) = (folder.path().join("old"), Home::at(&folder.path().join("new")).unwrap());
    fs::create_dir_all(source.join(path).parent().unwrap()).unwrap();
    let bot = json!({"botToken": "1:a", "allowFrom": [7_171_717, 42]});
    let least = json!({"channels": {"telegram": bot}, "commands": config()["commands"]});
    fs::write(source.join("openclaw.json"), least.to_string()).unwrap();
    fs::write(source.join(path), content).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    serde_json::to_string(&runtime.block_on(from_openclaw(Some(source), &home, true)).unwrap()).unwrap()
}

#[test]
fn fuzzed_configs_show_no_secret() {
    fuzzer::json(&[config()], |config| {
        let report = report_with("openclaw.json", config.to_string().as_bytes());
        assert!(!report.contains(SECRET));
        report.contains("serves telegram:-55")
    });
    let json5 = "// Mine\n{env: {A: 'é${B}$${C}'}, /* [ */ mcp: {$include: ['a', \"openclaw.json\"]}, \
        n: [0x1f, +.5,], channels: {telegram: {botToken: '1:a'}},}";
    fuzzer::bytes(&[json5.as_bytes()], |config| report_with("openclaw.json", config).contains("telegram"));
}

#[test]
fn fuzzed_jobs_are_carried_or_listed() {
    let jobs = [
        json!({"schedule": {"expr": "0 7 * * 1-5", "tz": "Asia/Tokyo"}, "payload": {"message": "Go."}, "delivery": {"to": "-55:topic:5"}}),
        json!({"schedule": {"everyMs": 60_000, "anchorMs": 1000}, "payload": {"kind": "command", "argv": ["df"], "cwd": "/"}}),
        json!({"schedule": {"at": "2099-03-04T09:00:00"}, "payload": {"text": "Go."}, "sessionKey": "agent:main:dm:42"}),
    ];
    let report_on = |job: &Value| report_with("cron/jobs.json", json!({ "jobs": [job] }).to_string().as_bytes());
    assert!(jobs.iter().all(|job| report_on(job).contains(r#""left":[]"#)));
    fuzzer::json(&jobs, |job| assert!(report_on(job).contains("job with no name")));
}

#[test]
fn no_fuzzed_transcript_of_a_member_becomes_the_owners() {
    let about = "Conversation info (untrusted metadata):\n```json\n{\"chat_id\": \"telegram:42\"}\n```\n";
    let said =
        |role, text: &str| json!({"timestamp": "2026-01-30T09:00:00Z", "message": {"role": role, "content": text}});
    let recorded = json!({"senderId": "42", "transport": {"channel": "telegram"}});
    let events = json!([
        said("user", "[Telegram Ann id:42 2026-01-30 09:00 UTC] Hello."),
        said("user", &format!("{about}Hello.")),
        said("user", "Hello."),
        {"customType": "openclaw.runtime-context", "content": about},
        {"message": {"role": "user", "timestamp": 5, "content": [{"type": "text", "text": "Hi."}], "__openclaw": recorded}},
        said("assistant", "Welcome."),
    ]);
    let lines = |events: &Value| String::from_iter(super::files::items(events).iter().map(|it| format!("{it}\n")));
    let check = |transcript: &[u8]| assert!(!report_with(TRANSCRIPT, transcript).contains("conversations of owner"));
    assert!(report_with(TRANSCRIPT, lines(&events).as_bytes()).contains(r#"telegram:42","detail":"5 messages"#));
    fuzzer::bytes(&[lines(&events).as_bytes()], check);
    fuzzer::json(&[events], |events| check(lines(events).as_bytes()));
}
