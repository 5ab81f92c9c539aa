//! One test's world: a home folder, the fakes that its config points at, and the real executable.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use toml_edit::DocumentMut;

use crate::fakes::model::{FakeModel, KEYS};
use crate::fakes::telegram::{Chat, TOKEN, Telegram};
use crate::{database, wait};

pub const OWNER: i64 = 100_001;
pub const MEMBER: i64 = 100_002;
pub const STRANGER: i64 = 100_003;
/// The allowed group. Everyone who writes in it counts as a member.
pub const GROUP: i64 = -1_001_000_000_001;

pub struct World {
    pub telegram: Arc<Telegram>,
    pub model: Arc<FakeModel>,
    /// The executable gets these variables and no others.
    pub env: BTreeMap<&'static str, String>,
    folder: TempDir,
    daemon: Option<Child>,
    log: Arc<Mutex<String>>,
}

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub async fn of(command: Command) -> Self {
        let output = tokio::process::Command::from(command).kill_on_drop(true).output();
        let output = tokio::time::timeout(wait::PATIENCE, output).await.expect("the command never ended").unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl World {
    /// A configured home, with no daemon yet. `STEADYCLAW_TEST_STORE=postgres` puts it on that database.
    pub fn new() -> Self {
        database::store_url().map_or_else(Self::on_sqlite, |url| Self::on(&url))
    }

    pub fn on_sqlite() -> Self {
        let world = Self::without_config();
        world.write("config.toml", &world.default_config());
        world
    }

    pub fn on(database_url: &str) -> Self {
        let world = Self::on_sqlite();
        world.write("config.toml", &format!("{}\n[store]\nurl = {database_url:?}\n", world.default_config()));
        world
    }

    /// Another machine: a home of its own, with the same config, the same fakes and a shared workspace.
    pub fn peer(&self) -> Self {
        let peer = Self::with_fakes(self.telegram.clone(), self.model.clone());
        peer.write("config.toml", &self.read("config.toml"));
        for shared in ["workspace", "scopes"] {
            fs::create_dir_all(self.home().join(shared)).unwrap();
            std::os::unix::fs::symlink(self.home().join(shared), peer.home().join(shared)).unwrap();
        }
        peer
    }

    pub async fn started() -> Self {
        Self::new().running().await
    }

    pub async fn running(mut self) -> Self {
        self.start().await;
        self
    }

    /// A world in which the home folder does not exist yet.
    pub fn without_config() -> Self {
        Self::with_fakes(Telegram::start().into(), FakeModel::start().into())
    }

    fn with_fakes(telegram: Arc<Telegram>, model: Arc<FakeModel>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let env = BTreeMap::from([
            ("PATH", std::env::var("PATH").unwrap()),
            ("HOME", folder.path().display().to_string()),
            ("TZ", "UTC".into()),
            ("TELEGRAM_BOT_TOKEN", TOKEN.into()),
            ("MODEL_KEY", KEYS[0].into()),
        ]);
        Self { telegram, model, env, folder, daemon: None, log: Arc::default() }
    }

    fn default_config(&self) -> String {
        let provider = self.model.config("fake").replace(KEYS[0], "${MODEL_KEY}");
        let api_url = self.telegram.server.url();
        format!(
            r#"[agent]
model = "fake/big"

[gateway]
listen = "127.0.0.1:0"

{provider}
[channels.telegram]
token = "${{TELEGRAM_BOT_TOKEN}}"
api_url = "{api_url}"
owners = [{OWNER}]
allow_from = [{MEMBER}]
groups = [{GROUP}]
join_bursts = false
pacing = false
"#
        )
    }

    /// Sets a dotted key of the config to a TOML value.
    pub fn set(&self, key: &str, value: &str) {
        let mut config: DocumentMut = self.read("config.toml").parse().unwrap();
        let slot = key.split('.').fold(config.as_item_mut(), |table, name| &mut table[name]);
        *slot = value.parse().unwrap();
        self.write("config.toml", &config.to_string());
    }

    pub fn owner(&self) -> Chat {
        self.telegram.private(OWNER)
    }

    pub fn member(&self) -> Chat {
        self.telegram.private(MEMBER)
    }

    /// The allowed group, as this person uses it.
    pub fn group(&self, person: i64) -> Chat {
        self.telegram.group(GROUP, person)
    }

    /// Sets the clock of the processes that start from now on to a time such as `2031-03-04T12:00:00Z`.
    pub fn set_clock(&mut self, time: &str) {
        let shift = time.parse::<jiff::Timestamp>().unwrap().duration_since(jiff::Timestamp::now());
        self.env.insert("STEADYCLAW_CLOCK_SHIFT_MS", shift.as_millis().to_string());
    }

    /// Empties the `PATH`, so that `init` does not find this machine's service manager and offer to use it.
    pub fn hide_programs(&mut self) {
        self.env.insert("PATH", self.folder.path().join("bin").display().to_string());
    }

    pub fn home(&self) -> PathBuf {
        self.folder.path().join(".steadyclaw")
    }

    /// Writes a file of the home folder.
    pub fn write(&self, path: &str, text: &str) {
        let path = self.home().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.home().join(path)).unwrap()
    }

    /// The executable, ready to run in this world. Waiting for it without `await` would stall the fake model.
    pub fn command(&self, arguments: &[&str]) -> Command {
        // The benchmark and the campaign use this variable to run a release build.
        let program = std::env::var("STEADYCLAW_BINARY").unwrap_or(env!("CARGO_BIN_EXE_steadyclaw").into());
        let mut command = Command::new(std::path::absolute(program).unwrap());
        command.args(arguments).env_clear().envs(&self.env).current_dir(self.folder.path()).stdin(Stdio::null());
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(self.command(arguments)).await
    }

    /// The output of a command that must succeed.
    pub async fn cli(&self, arguments: &[&str]) -> String {
        let outcome = self.run(arguments).await;
        assert_eq!(outcome.code, Some(0), "{arguments:?}: {outcome:#?}");
        outcome.stdout
    }

    pub async fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.cli(&[arguments, &["--json"]].concat()).await).unwrap()
    }

    /// The first `status --json` of which `holds` is true.
    pub async fn wait_for_status(&self, holds: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + wait::PATIENCE;
        loop {
            let status = self.json(&["status"]).await;
            if holds(&status) {
                return status;
            }
            assert!(Instant::now() < deadline, "gave up waiting at {status:#}");
        }
    }

    /// Waits until `count` nodes are running, each with its share of the shards.
    pub async fn wait_for_nodes(&self, count: usize) -> Value {
        let has_share = |node: &Value| node["shards"].as_u64() >= Some(64 / count as u64);
        let are_ready = |nodes: &Vec<Value>| nodes.len() == count && nodes.iter().all(has_share);
        self.wait_for_status(|status| status["nodes"].as_array().is_some_and(are_ready)).await
    }

    /// Starts the daemon, and waits until it polls Telegram.
    pub async fn start(&mut self) {
        let polls = self.telegram.polls();
        self.launch(&[]);
        wait::until("the daemon's second poll", || {
            assert_eq!(self.exit_status(), None, "the daemon ended");
            self.telegram.polls() >= polls + 2
        })
        .await;
    }

    /// Starts the daemon with these further variables, and waits for nothing.
    pub fn launch(&mut self, env: &[(&str, &str)]) {
        assert!(self.daemon.is_none(), "the daemon is already running");
        let (reader, writer) = std::io::pipe().unwrap();
        let mut command = self.command(&["run"]);
        command.envs(env.iter().copied()).stdout(writer.try_clone().unwrap()).stderr(writer);
        self.daemon = Some(command.spawn().unwrap());
        let log = self.log.clone();
        std::thread::spawn(move || {
            BufReader::new(reader).lines().for_each(|line| *log.lock().unwrap() += &(line.unwrap() + "\n"));
        });
    }

    /// Kills the daemon with SIGKILL.
    pub fn kill(&mut self) {
        let mut daemon = self.daemon.take().expect("a running daemon");
        daemon.kill().unwrap();
        daemon.wait().unwrap();
    }

    /// Kills the daemon and starts another.
    pub async fn restart(&mut self) {
        self.kill();
        self.start().await;
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.daemon.as_ref().expect("a running daemon"))
    }

    pub fn send_sigterm(&self) {
        kill_process(self.pid(), Signal::TERM).unwrap();
    }

    /// Stops the daemon with SIGTERM, and expects a clean exit.
    pub async fn stop(&mut self) {
        self.send_sigterm();
        assert_eq!(self.ended().await, Some(0));
    }

    /// Waits for the daemon to end by itself, and returns its exit code.
    pub async fn ended(&mut self) -> Option<i32> {
        let status = wait::find("the daemon to end", || self.exit_status()).await;
        self.daemon = None;
        status.code()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.daemon.as_mut().expect("a daemon").try_wait().unwrap()
    }

    /// All that this world's daemons have printed.
    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    pub async fn wait_for_log(&self, words: &str) {
        wait::until(&format!("{words:?} in the log"), || self.log().contains(words)).await;
    }
}

/// The text of every file at or below `path`, joined.
pub fn contents(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) if path.is_file() => String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned(),
        Err(_) => String::new(),
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if self.daemon.is_some() {
            self.kill();
        }
        let breaches = self.telegram.breaches();
        if std::thread::panicking() {
            eprintln!("--- the daemon's log\n{}--- the bot's messages", self.log());
            for sent in self.telegram.sent() {
                eprintln!("{} {:?}: {:.300}", sent.chat, sent.topic, sent.text);
            }
            eprintln!("--- refused by Telegram: {breaches:?}");
        } else {
            assert!(breaches.is_empty(), "Telegram would have refused: {breaches:#?}");
        }
    }
}
