//! The process: its lock, its signals, its secrets, and a disk with no room.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::cli::pseudo_terminal;
use crate::fakes::model::{Gate, KEYS, Reply};
use crate::fakes::telegram::{Mishap, TOKEN};
use crate::wait;
use crate::world::{World, contents};

#[tokio::test]
async fn a_second_daemon_is_refused_and_the_first_goes_on() {
    let world = World::started().await;
    let second = world.run(&["run"]).await;
    assert_eq!(second.code, Some(1));
    assert_has!(second.stderr, "already running");
    assert_eq!(world.telegram.calls("getMe").len(), 1);
    world.owner().exchange("hello", "hello").await;
}

#[tokio::test]
async fn sigterm_lets_an_answer_that_is_nearly_done_go_out() {
    let (mut world, gate) = (World::started().await, Gate::default());
    world.model.script([Reply::text("Just in time.").held(&gate)]);
    world.owner().say("hello");
    world.model.request(1).await;
    world.send_sigterm();
    world.wait_for_log("stopping").await;
    gate.open();
    assert_eq!(world.ended().await, Some(0));
    assert_eq!(world.owner().texts(), ["Just in time."]);
}

#[tokio::test]
async fn sigterm_leaves_a_slow_answer_for_the_next_start() {
    let mut world = World::started().await;
    world.model.script([Reply::text("Half an").then_stalling()]);
    world.owner().say("hello");
    world.model.request(1).await;
    world.stop().await;
    world.start().await;
    world.owner().expect("hello").await;
}

#[tokio::test]
async fn secrets_are_in_no_log_prompt_chat_or_file_and_words_in_no_log() {
    let mut world = World::new();
    world.env.insert("STEADYCLAW_LOG", "trace".into());
    world.start().await;
    let both = format!("{TOKEN} {}", KEYS[0]);
    world.write("workspace/files/keys", &both);
    world.write("workspace/SOUL.md", &both);
    world.model.script([Reply::call("read_file", json!({"path": "keys"})), Reply::text("confidential answer")]);
    world.owner().exchange(&format!("confidential question {both}"), "confidential answer").await;

    world.model.script([Reply::fail(400, &format!("Bad request with {}", KEYS[0]))]);
    let quoting_the_path = format!("Bad Gateway: /bot{TOKEN}/sendMessage").leak();
    world.telegram.fail_next("sendMessage", Mishap::Refusal(502, quoting_the_path));
    world.owner().exchange("again", "Bad request").await;
    world.telegram.server.go_down();
    world.wait_for_log("is not connected").await;
    world.kill();

    fs::remove_dir_all(world.home().join("workspace")).unwrap();
    let prompts = world.model.requests().iter().map(|asked| asked.body.to_string()).collect();
    let chat = world.owner().texts().concat();
    for (place, text) in [("log", world.log()), ("prompt", prompts), ("chat", chat), ("home", contents(&world.home()))]
    {
        assert!(!text.contains(TOKEN) && !text.contains(KEYS[0]), "a secret is in the {place}");
    }
    assert!(!world.log().contains("confidential"));
    assert_eq!(fs::metadata(world.home()).unwrap().permissions().mode() & 0o077, 0);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_daemon_raises_a_low_limit_on_open_files() {
    let world = World::new();
    let run = world.command(&["run"]);
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell.args(["-c", "ulimit -Sn 64 && ulimit -Hn 1000 && exec $0 run"]).arg(run.get_program());
    shell.env_clear().envs(&world.env).stderr(std::process::Stdio::null()).kill_on_drop(true);
    let daemon = shell.spawn().unwrap();
    world.owner().ask("/whoami").await;
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", daemon.id().unwrap())).unwrap();
    let open_files = limits.split_once("Max open files").unwrap().1;
    assert_eq!(open_files.split_whitespace().next(), Some("1000"));
}

/// A limit on the size of its files makes the daemon's writes fail as on a full disk, and needs no privilege.
#[cfg(target_os = "linux")]
mod full_disk {
    use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

    use super::*;

    fn set_full(world: &World, is_full: bool) {
        let usual = getrlimit(Resource::Fsize);
        let limit = if is_full { Rlimit { current: Some(0), ..usual } } else { usual };
        prlimit(Some(world.pid()), Resource::Fsize, limit).unwrap();
    }

    #[tokio::test]
    async fn a_full_disk_refuses_new_input_loses_nothing_and_needs_no_restart() {
        let (world, gate) = (World::on_sqlite().running().await, Gate::default());
        world.model.script([Reply::text("Paid for once.").held(&gate)]);
        world.owner().say("before");
        world.model.request(1).await;
        world.telegram.wait_until_acknowledged().await;

        set_full(&world, true);
        gate.open();
        world.member().say("during");
        world.wait_for_log("could not commit a slice").await;
        world.wait_for_log("could not store new input").await;
        assert_eq!((world.telegram.unacknowledged(), world.telegram.sent().len()), (1, 0));

        set_full(&world, false);
        world.owner().expect("Paid for once.").await;
        world.member().expect("during").await;
        assert_eq!(world.model.requests().len(), 2);
    }

    #[tokio::test]
    async fn a_kill_while_the_disk_is_full_loses_nothing() {
        let mut world = World::on_sqlite().running().await;
        world.owner().exchange("before", "before").await;
        set_full(&world, true);
        world.member().say("during");
        world.wait_for_log("could not store new input").await;
        world.restart().await;
        world.member().expect("during").await;
    }
}

#[tokio::test]
async fn a_hangup_ends_a_daemon_only_if_its_terminal_has_closed() {
    let (world, (ours, theirs)) = (World::new(), pseudo_terminal());
    let mut daemon =
        tokio::process::Command::from(world.command(&["run"])).stderr(theirs).kill_on_drop(true).spawn().unwrap();
    let pid = Pid::from_raw(daemon.id().unwrap() as i32).unwrap();
    world.owner().exchange("one", "one").await;
    kill_process(pid, Signal::HUP).unwrap();
    world.owner().exchange("two", "two").await;
    world.owner().exchange("three", "three").await;

    drop(ours);
    // A process that another test is starting may hold our end for a moment.
    let hang_up = || daemon.try_wait().unwrap().or_else(|| kill_process(pid, Signal::HUP).map(|()| None).unwrap());
    assert!(wait::find("the daemon to end", hang_up).await.success());
}
