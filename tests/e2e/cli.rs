//! `config`, `status`, `pairing` and `queue`, and a way to hold a dialogue with a command.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::process::Child;
use std::sync::{Arc, Mutex};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use serde_json::json;

use crate::fakes::model::{KEYS, Reply};
use crate::fakes::telegram::{TOKEN, USERNAME};
use crate::wait;
use crate::world::{MEMBER, Outcome, STRANGER, World};

/// Our end, and the command's.
pub fn pseudo_terminal() -> (OwnedFd, OwnedFd) {
    let ours = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    rustix::io::fcntl_setfd(&ours, rustix::io::FdFlags::CLOEXEC).unwrap();
    grantpt(&ours).and_then(|()| unlockpt(&ours)).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let theirs = rustix::fs::open(ptsname(&ours, []).unwrap(), flags, Mode::empty()).unwrap();
    (ours, theirs)
}

/// A command at a pseudo-terminal.
pub struct Console {
    child: Child,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    /// How much of the screen has been waited for.
    seen: usize,
}

impl Console {
    pub fn open(world: &World, arguments: &[&str]) -> Self {
        Self::of(world.command(arguments))
    }

    pub fn of(mut command: std::process::Command) -> Self {
        let (ours, theirs) = pseudo_terminal();
        let end = || theirs.try_clone().unwrap();
        let child = command.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end()).spawn();
        let (keyboard, screen) = (File::from(ours), Arc::<Mutex<Vec<u8>>>::default());
        let (mut output, written) = (keyboard.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                written.lock().unwrap().extend(&bytes[..length]);
            }
        });
        Self { child: child.unwrap(), keyboard, screen, seen: 0 }
    }

    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned()
    }

    /// Waits for `words` to appear after what was last waited for.
    pub async fn see(&mut self, words: &str) {
        self.seen += words.len() + wait::find(words, || self.screen().get(self.seen..)?.find(words)).await;
    }

    /// Types `keys` once `prompt` has appeared.
    pub async fn at(&mut self, prompt: &str, keys: &str) {
        self.see(prompt).await;
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub fn interrupt(&self) {
        kill_process(Pid::from_child(&self.child), Signal::INT).unwrap();
    }

    pub async fn ended(&mut self) -> Option<i32> {
        wait::find("the command to end", || self.child.try_wait().unwrap()).await.code()
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
        if std::thread::panicking() {
            eprintln!("--- the screen\n{}", self.screen().replace('\x1b', "^["));
        }
    }
}

#[track_caller]
pub fn assert_fails(outcome: &Outcome, code: i32, words: &str) {
    assert!(outcome.code == Some(code) && outcome.stderr.contains(words) && outcome.stdout.is_empty(), "{outcome:#?}");
}

pub fn code_in(text: &str) -> &str {
    text.split_whitespace().last().unwrap()
}

#[tokio::test]
async fn a_bad_config_stops_what_needs_it_and_nothing_else() {
    let world = World::new();
    world.write("config.toml", "\u{feff}[agent]\r\nmodle = 'ollama/m'\r\n");
    for command in [&["run"][..], &["config", "check"], &["chat", "-m", "hi"]] {
        assert_fails(&world.run(command).await, 78, "line 2: unknown key `modle`; did you mean `model`?");
    }
    assert!(world.json(&["status"]).await["config_error"].as_str().unwrap().contains("line 2"));
    assert_eq!(world.json(&["queue", "list"]).await, json!([]));
}

#[tokio::test]
async fn commands_that_need_no_model_need_no_config() {
    let world = World::without_config();
    assert_eq!(world.json(&["pairing", "list"]).await, json!({ "requests": [], "people": [] }));
    assert_eq!(world.json(&["status"]).await["running"], false);
    assert_fails(&world.run(&["run"]).await, 78, "steadyclaw init");
}

#[tokio::test]
async fn a_preset_takes_its_key_from_the_usual_variable() {
    let mut world = World::without_config();
    let config = "[agent]\nmodel = 'deepseek/m'\n[providers.deepseek]\n[gateway]\nlisten = '127.0.0.1:7878'\n";
    world.write("config.toml", config);
    assert_fails(&world.run(&["config", "check"]).await, 78, "set DEEPSEEK_API_KEY");
    world.env.insert("DEEPSEEK_API_KEY", "sk-1".into());
    assert_eq!(world.json(&["config", "check"]).await["valid"], true);
}

#[tokio::test]
async fn config_set_changes_one_key_and_get_shows_no_secret() {
    let mut world = World::new();
    let before = world.read("config.toml");
    world.env.remove("MODEL_KEY");
    world.cli(&["config", "set", "channels.telegram.token", TOKEN]).await;
    assert_eq!(world.read("config.toml"), before.replace("${TELEGRAM_BOT_TOKEN}", TOKEN));

    let shown = world.cli(&["config", "get"]).await;
    assert!(shown.contains("${MODEL_KEY}") && !shown.contains(TOKEN), "{shown}");
    assert_eq!(world.cli(&["config", "get", "agent.model"]).await, "fake/big\n");
    assert_eq!(world.json(&["config", "get", "limits.turn_steps"]).await, 100);
    assert_fails(&world.run(&["config", "set", "limits.daily_token", "5"]).await, 78, "did you mean `daily_tokens`");
}

#[tokio::test]
async fn status_tells_a_running_daemon_from_a_killed_one() {
    // On PostgreSQL that takes as long as its lease.
    let mut world = World::on_sqlite().running().await;
    world.owner().ask("hi").await;
    let status = world.json(&["status"]).await;
    assert_eq!((&status["running"], &status["nodes"][0]["shards"]), (&json!(true), &json!(64)));
    assert_eq!(status["channels"][0]["identity"], format!("@{USERNAME}"));
    assert!(status["tokens_today"].as_u64().unwrap() > 0);

    world.kill();
    let status = world.json(&["status"]).await;
    assert_eq!((&status["running"], &status["nodes"]), (&json!(false), &json!([])));
    assert!(world.cli(&["status"]).await.contains("not connected"));
}

#[tokio::test]
async fn pairing_takes_effect_at_once() {
    let world = World::started().await;
    let (stranger, id) = (world.telegram.private(STRANGER), STRANGER.to_string());
    let offer = stranger.ask("hello").await;
    assert!(world.cli(&["pairing", "list"]).await.contains(code_in(&offer)));
    assert_fails(&world.run(&["pairing", "approve", "telegram", "AAAAAAAA"]).await, 1, "pairing list");

    let person = world.json(&["pairing", "approve", "Telegram", &code_in(&offer).to_lowercase()]).await;
    assert_eq!((&person["id"], &person["role"]), (&json!(id), &json!("member")));
    assert!(stranger.next().await.text.contains("paired"));
    assert!(stranger.ask("again").await.ends_with("again"));

    world.cli(&["pairing", "revoke", "telegram", &id]).await;
    assert!(stranger.ask("and now?").await.contains("pairing code"));
    assert_eq!(world.model.requests().len(), 1);
    let listed = world.run(&["pairing", "revoke", "telegram", &MEMBER.to_string()]).await;
    assert_fails(&listed, 1, "channels.telegram.allow_from");
}

#[tokio::test]
async fn a_parked_message_is_listed_and_can_be_retried_or_discarded() {
    let world = World::started().await;
    world.model.answer_by(|_| Reply::fail(401, &format!("Incorrect API key provided: {}", KEYS[0])));
    let (owner, member) = (world.owner(), world.member());
    owner.ask("first").await;
    member.ask("second").await;
    let listed = world.cli(&["queue", "list"]).await;
    assert!(listed.contains("parked") && !listed.contains(KEYS[0]), "{listed}");
    let items = world.json(&["queue", "list"]).await;
    let parked = items.as_array().unwrap().iter().filter(|item| item["state"] == "parked");
    let ids: Vec<&str> = parked.map(|item| item["id"].as_str().unwrap()).collect();

    assert_fails(&world.run(&["queue", "discard", ids[0], "m999"]).await, 1, "m999 is not in the queue");
    world.model.answer_by(|_| Reply::text("mended"));
    world.cli(&["queue", "retry", ids[0]]).await;
    assert_eq!(owner.next().await.text, "mended");
    assert_eq!(world.json(&["queue", "discard", ids[1]]).await, json!({ "discarded": [ids[1]] }));
    assert_eq!(world.json(&["status"]).await["queue"]["parked_messages"], 0);
}

#[tokio::test]
async fn only_a_command_that_adds_something_makes_the_home_folder() {
    let world = World::without_config();
    let listings = ["queue", "pairing", "devices", "sessions", "memory", "cron", "missions", "approvals", "grants"];
    let others = [&["status"][..], &["usage"], &["audit"], &["memory", "search", "dog"], &["memory", "export"]];
    for command in listings.map(|name| vec![name, "list"]).into_iter().chain(others.map(Vec::from)) {
        world.cli(&command).await;
        assert!(!world.home().exists(), "{command:?}");
    }
    world.cli(&["memory", "add", "Rex is the dog"]).await;
    assert_eq!(world.home().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert_has!(world.cli(&["memory", "search", "dog"]).await, "Rex");
}
