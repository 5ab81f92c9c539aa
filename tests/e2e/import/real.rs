//! Has the real OpenClaw write a state folder.

use std::fs;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::{Value, json};

use super::openclaw::{Era, Exchange, OpenClaw};
use crate::fakes::model::Reply;
use crate::fakes::telegram::Chat;
use crate::wait;
use crate::world::{GROUP, World};

/// On a busy machine it takes minutes to start.
const PATIENCE: Duration = Duration::from_secs(300);

/// The life of [`OpenClaw::lived_in`], with `program` as the `openclaw` command.
pub async fn lived_in(world: &World, program: &Path) -> OpenClaw {
    let is_cut_off = fs::read_to_string("/proc/net/route").is_ok_and(|routes| routes.lines().skip(1).count() == 0);
    assert!(is_cut_off, "OpenClaw may call outside hosts; run this in a network namespace, as docs/openclaw.md shows");
    // With fakes of its own, so that those of `world` hear only steadyclaw.
    let (old, past) = (OpenClaw::new(world, Era::Files), World::without_config());
    old.furnish(&config(&past));
    let openclaw = |arguments: &[&str]| {
        let mut command = Command::new(program);
        command.args(arguments).env_clear().env("PATH", &world.env["PATH"]).stdin(Stdio::null());
        command.current_dir(&world.env["HOME"]);
        command.envs(["HOME", "TMPDIR"].map(|name| (name, &world.env["HOME"])));
        command.envs(["OPENCLAW_DISABLE_BONJOUR", "OPENCLAW_NO_RESPAWN"].map(|name| (name, "1")));
        Process(command.process_group(0).spawn().expect("STEADYCLAW_TEST_OPENCLAW to name a program"))
    };
    let mut gateway = openclaw(&["gateway", "run"]);
    gateway.wait_until("OpenClaw to poll", || past.telegram.polls() > 0).await;

    let invitation = gateway.ask(&past.member(), "Hello.").await;
    let code = invitation.split_whitespace().last().unwrap();
    openclaw(&["pairing", "approve", "telegram", code]).succeed().await;

    for Exchange { sender, is_in_topic, words, answer } in OpenClaw::exchanges() {
        let chat = if is_in_topic { past.group(sender).topic(5) } else { past.telegram.private(sender) };
        let reply = answer.clone();
        past.model.answer_by(move |_| Reply::text(&reply));
        assert_eq!(gateway.ask(&chat, words).await, answer.trim());
    }

    let job = ["cron", "add", "--name", "Morning brief", "--message", "Write the morning brief."];
    let schedule = ["--cron", "0 7 * * *", "--tz", "Asia/Tokyo", "--session", "isolated"];
    let delivery = ["--announce", "--channel", "telegram", "--to", &format!("{GROUP}:topic:5")];
    openclaw(&[&job[..], &schedule, &delivery].concat()).succeed().await;

    kill_process(Pid::from_child(&gateway.0), Signal::TERM).unwrap();
    gateway.succeed().await;
    old
}

/// [`OpenClaw::config`], and what it takes to run on it.
fn config(world: &World) -> Value {
    let mut config = OpenClaw::config(world);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let auth = json!({"mode": "token", "token": "gateway-secret-0001-gateway-secret"});
    config["gateway"] = json!({"mode": "local", "bind": "loopback", "port": port, "auth": auth});
    config["logging"] = json!({"file": world.home().with_file_name("openclaw.log")});
    config["update"] = json!({"checkOnStart": false});
    // Each answer is then one message, in a group too.
    config["channels"]["telegram"]["streaming"] = json!({"mode": "off"});
    config["messages"] = json!({"groupChat": {"visibleReplies": "automatic"}});
    // The fake model refuses fields that steadyclaw has no use for, such as `store` and `tool_choice`.
    config["tools"] = json!({"deny": ["*"]});
    for model in config["models"]["providers"]["fake"]["models"].as_array_mut().unwrap() {
        model["compat"] = json!({"supportsStore": false, "maxTokensField": "max_tokens"});
    }
    config
}

/// It leads a process group, which ends with it.
struct Process(Child);

impl Process {
    async fn wait_until(&mut self, what: &str, holds: impl Fn() -> bool) {
        let probe = || {
            assert_eq!(self.0.try_wait().unwrap(), None, "OpenClaw ended");
            holds().then_some(())
        };
        wait::find_within(PATIENCE, what, probe).await;
    }

    async fn ask(&mut self, chat: &Chat, words: &str) -> String {
        let before = chat.all().len();
        chat.say(words);
        self.wait_until(&format!("OpenClaw's answer to {words:?}"), || chat.all().len() > before).await;
        chat.texts().remove(before)
    }

    async fn succeed(mut self) {
        let status = wait::find_within(PATIENCE, "OpenClaw to end", || self.0.try_wait().unwrap()).await;
        assert!(status.success(), "OpenClaw ended with {status}");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let killed = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        assert!(matches!(killed, Ok(()) | Err(rustix::io::Errno::SRCH)), "{killed:?}");
        self.0.wait().unwrap();
    }
}
