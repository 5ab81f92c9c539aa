//! Builds OpenClaw state folders, in the shapes that versions 2026.5.7 and 2026.9.6 write.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};

use crate::fakes::model::KEYS;
use crate::fakes::telegram::TOKEN;
use crate::world::{GROUP, MEMBER, OWNER, World};

const STATE: &str = "CREATE TABLE cron_jobs (job_id TEXT, job_json TEXT);
    CREATE TABLE channel_pairing_allow_entries (channel_key TEXT, account_id TEXT, entry TEXT, sort_order INTEGER);
    CREATE TABLE config_machine_state (state_key TEXT, value_json TEXT);";
const AGENT: &str = "CREATE TABLE session_windows
        (session_id TEXT PRIMARY KEY, session_key TEXT, channel TEXT, account_id TEXT, created_at INTEGER);
    CREATE TABLE transcript_events
        (session_id TEXT, seq INTEGER, event_json TEXT, event_zstd BLOB, PRIMARY KEY (session_id, seq));";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Era {
    Files,
    Sqlite,
}

pub struct OpenClaw {
    pub root: PathBuf,
    era: Era,
    /// Of the latest event, in seconds.
    time: i64,
}

pub struct Exchange {
    pub sender: i64,
    /// Topic 5 of the group, and not the sender's private chat.
    pub is_in_topic: bool,
    pub words: &'static str,
    pub answer: String,
}

impl OpenClaw {
    /// An empty `~/.openclaw`.
    pub fn new(world: &World, era: Era) -> Self {
        Self { root: world.home().with_file_name(".openclaw"), era, time: 1_770_000_000 }
    }

    /// One owner, one paired member and one open group, who have all talked, and a job.
    pub fn lived_in(world: &World, era: Era) -> Self {
        let mut old = Self::new(world, era);
        old.furnish(&Self::config(world));
        for Exchange { sender, is_in_topic, words, answer } in Self::exchanges() {
            let topic = format!("agent:main:telegram:group:{GROUP}:topic:5");
            let (id, key) = if is_in_topic { ("group", topic.as_str()) } else { ("main", "agent:main:main") };
            old.talk(id, key, [(sender, words, answer.as_str())]);
        }
        old.keep_state(&[json!({
            "id": "brief", "name": "Morning brief", "enabled": true, "sessionTarget": "isolated",
            "schedule": {"kind": "cron", "expr": "0 7 * * *", "tz": "Asia/Tokyo"},
            "payload": {"kind": "agentTurn", "message": "Write the morning brief."},
            "delivery": {"mode": "announce", "channel": "telegram", "to": format!("{GROUP}:topic:5")},
        })]);
        old
    }

    /// Writes the files that a person would.
    pub fn furnish(&self, config: &Value) {
        self.write("openclaw.json", &config.to_string());
        self.write(".env", &format!("FAKE_KEY={}\n", KEYS[0]));
        self.write("workspace/SOUL.md", "You are Pinchy, a lobster of few words.\n");
        self.write("workspace/MEMORY.md", "- The owner's bicycle is a green Brompton.\n");
        self.write("workspace/HEARTBEAT.md", "- Check whether the plants need water.\n");
        self.write("workspace/memory/2026-03-04.md", "- The boiler was serviced by Novak.\n");
        let needs = r#"metadata: {"openclaw": {"primaryEnv": "WEATHER_KEY"}}"#;
        self.write("workspace/skills/weather/SKILL.md", &format!("---\ndescription: Forecasts.\n{needs}\n---\nAsk.\n"));
        self.write("skills/tides/SKILL.md", "---\ndescription: Tides.\n---\nLook.\n");
    }

    pub fn exchanges() -> [Exchange; 4] {
        let souks = format!("Noted. {}", "The souks are worth a whole day. ".repeat(100));
        let noted = |sender, words| Exchange { sender, is_in_topic: false, words, answer: "Noted.".into() };
        [
            Exchange { answer: souks, ..noted(OWNER, "My sister Ilse lives in Marrakesh.") },
            noted(MEMBER, "My locker code is zebrafish."),
            noted(OWNER, "I am allergic to walnuts."),
            Exchange { is_in_topic: true, ..noted(MEMBER, "The picnic is at Wannsee.") },
        ]
    }

    pub fn config(world: &World) -> Value {
        json!({
            "models": {"providers": {"fake": {
                "baseUrl": world.model.base_url(), "apiKey": "${FAKE_KEY}", "api": "openai-completions",
                "models": [{"id": "big", "name": "Big", "contextWindow": 200_000}, {"id": "small", "name": "Small"}],
            }}},
            "agents": {"defaults": {
                "model": {"primary": "fake/big", "fallbacks": ["fake/small"]},
                "userTimezone": "Europe/Berlin",
                "heartbeat": {"every": "2h", "target": "telegram", "to": OWNER.to_string()},
            }},
            "commands": {"ownerAllowFrom": [format!("telegram:{OWNER}")]},
            "mcp": {"servers": {"notes": {"command": "true", "env": {"NOTES_TOKEN": "notes-secret-0001"}}}},
            "skills": {"entries": {"weather": {"apiKey": "weather-secret-0001"}}},
            "channels": {"telegram": {
                "botToken": TOKEN, "apiRoot": world.telegram.server.url(), "dmPolicy": "pairing", "allowFrom": [OWNER],
                "groups": {GROUP.to_string(): {"groupPolicy": "open", "requireMention": false}},
            }},
        })
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap_or_default()
    }

    /// The jobs, the member's pairing, and a key for another provider.
    pub fn keep_state(&self, jobs: &[Value]) {
        let profile = json!({"type": "api_key", "provider": "deepseek", "key": "sk-deepseek-secret-0001"});
        let profiles = json!({"profiles": {"deepseek:manual": profile}}).to_string();
        if self.era == Era::Files {
            self.write("cron/jobs.json", &json!({"version": 1, "jobs": jobs}).to_string());
            self.write("credentials/telegram-default-allowFrom.json", &format!(r#"{{"allowFrom": ["{MEMBER}"]}}"#));
            return self.write("agents/main/agent/auth-profiles.json", &profiles);
        }
        self.change("state/openclaw.sqlite", STATE, |db| {
            for job in jobs {
                db.execute("INSERT INTO cron_jobs VALUES (?1, ?2)", (job["id"].as_str(), job.to_string())).unwrap();
            }
            let pair = "INSERT INTO channel_pairing_allow_entries VALUES ('telegram', 'default', ?1, 0)";
            db.execute(pair, [MEMBER.to_string()]).unwrap();
            db.execute("INSERT INTO config_machine_state VALUES ('authProfiles.store', ?1)", [&profiles]).unwrap();
        });
    }

    /// Adds to a session. Each exchange is a sender, their words and the answer.
    pub fn talk<'a>(&mut self, id: &str, key: &str, exchanges: impl IntoIterator<Item = (i64, &'a str, &'a str)>) {
        let mut events = Vec::new();
        for (sender, words, answer) in exchanges {
            let mut message = json!({"role": "user", "content": words});
            if self.era == Era::Sqlite {
                message["__openclaw"] = json!({"senderId": sender.to_string(), "transport": {"channel": "telegram"}});
            }
            events.push(json!({"type": "message", "message": message}));
            if self.era == Era::Files {
                let about = json!({"chat_id": format!("telegram:{sender}"), "sender_id": sender.to_string()});
                let content = format!("Conversation info (untrusted metadata):\n```json\n{about:#}\n```");
                events.push(
                    json!({"type": "custom_message", "customType": "openclaw.runtime-context", "content": content}),
                );
            }
            let content = json!([{"type": "text", "text": answer}]);
            events.push(
                json!({"type": "message", "message": {"role": "assistant", "content": content, "stopReason": "stop"}}),
            );
        }
        self.record(id, key, events);
    }

    pub fn record(&mut self, id: &str, key: &str, events: Vec<Value>) {
        let first = self.time;
        let lines = Vec::from_iter(events.into_iter().map(|mut event| {
            self.time += 1;
            event["timestamp"] = json!(jiff::Timestamp::from_second(self.time).unwrap());
            event.to_string()
        }));
        if self.era == Era::Files {
            let (index, file) = ("agents/main/sessions/sessions.json", format!("agents/main/sessions/{id}.jsonl"));
            let mut sessions: Value = serde_json::from_str(&self.read(index)).unwrap_or_default();
            sessions[key] = json!({"sessionId": id, "lastChannel": "telegram", "lastAccountId": "default"});
            self.write(index, &sessions.to_string());
            return self.write(&file, &(self.read(&file) + &lines.join("\n") + "\n"));
        }
        self.change("agents/main/agent/openclaw-agent.sqlite", AGENT, |db| {
            let begin = "INSERT OR IGNORE INTO session_windows VALUES (?1, ?2, 'telegram', 'default', ?3)";
            db.execute(begin, (id, key, first)).unwrap();
            for (seq, line) in (first..).zip(&lines) {
                let packed = (line.len() > 1024).then(|| compress_to_vec(line.as_bytes(), CompressionLevel::Fastest));
                let row = (id, seq, Some(line).filter(|_| packed.is_none()), packed);
                db.prepare_cached("INSERT INTO transcript_events VALUES (?1, ?2, ?3, ?4)")
                    .unwrap()
                    .execute(row)
                    .unwrap();
            }
        });
    }

    /// Leaves the change in the write-ahead log, as a killed OpenClaw does.
    fn change(&self, path: &str, schema: &str, write: impl FnOnce(&Connection)) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let (is_new, db) = (!path.exists(), Connection::open(path).unwrap());
        db.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
        let schema = if is_new { schema } else { "" };
        db.execute_batch(&format!("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; {schema} BEGIN")).unwrap();
        write(&db);
        db.execute_batch("COMMIT").unwrap();
    }
}

/// Every file below a folder, with its bytes.
pub fn tree(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { tree(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() })
        .collect()
}
