//! The shell inside the daemon. The tables of commands and escapes are in the `tools` crate.

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::*;
use crate::wait;
use crate::world::{GROUP, OWNER};

/// A named pipe in the owner's files. Its end is the proof that all who held it open are gone.
struct Lifeline(pipe::Receiver);

impl Lifeline {
    /// Starts a command that runs `first`, and then lasts, along with a child in a session of its own.
    async fn of_command(world: &World, first: &str) -> (Self, Value) {
        world.write("workspace/files/log", "");
        let path = world.home().join("workspace/files/alive");
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        let mut pipe = pipe::OpenOptions::new().open_receiver(path).unwrap();
        let command =
            format!("{first}; [ -e once ] && exit; touch once; exec 3> alive; set -m; sleep 600 & echo >&3; wait");
        let arguments = json!({"command": command});
        prompt(world, &world.owner(), Reply::call("shell", arguments.clone()));
        tokio::time::timeout(wait::PATIENCE, pipe.read_u8()).await.expect("the command never started").unwrap();
        (Self(pipe), arguments)
    }

    async fn wait_for_end(mut self) {
        tokio::time::timeout(wait::PATIENCE, self.0.read_to_end(&mut Vec::new())).await.expect("it lives").unwrap();
    }
}

#[tokio::test]
async fn the_owner_has_real_bash_unasked_and_a_member_has_none() {
    let world = World::started().await;
    let command = "ls /usr/bin 2>/dev/null | grep -x env; echo \"a;b\" | tr ';' -; cat <<END > note\nkept\nEND";
    assert_eq!(call(&world, &world.owner(), "shell", json!({"command": command})).await, "env\na-b\n");
    assert_eq!(world.read("workspace/files/note"), "kept\n");

    let refusal = call(&world, &world.member(), "shell", json!({"command": "true"})).await;
    assert!(refusal.contains("There is no tool named \"shell\""), "{refusal}");
    assert!(!world.model.requests().last().unwrap().tools.contains(&"shell".into()));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_daemon_and_its_home_are_out_of_a_commands_reach() {
    let world = World::on_sqlite().running().await;
    world.write("workspace/SOUL.md", "kind");
    let (home, daemon) = (world.home().display().to_string(), world.pid());
    let connect = format!("socket S, AF_UNIX, SOCK_STREAM, 0 and connect S, pack_sockaddr_un q({home}/control.sock)");
    for command in [
        format!("cat {home}/config.toml"),
        format!("ls {home}"),
        format!("perl -MSocket -e '{connect} or die $!'"),
        format!("cat /proc/{daemon}/environ"),
        format!("kill -0 {daemon}"),
        "echo cruel > ../SOUL.md".into(),
    ] {
        let blocked = call(&world, &world.owner(), "shell", json!({"command": command})).await;
        assert!(blocked.contains("ermission denied") || blocked.contains("not permitted"), "{command}: {blocked}");
        assert!(blocked.contains("call again with what it needs"), "{command}: {blocked}");
    }
    assert_eq!(world.read("workspace/SOUL.md"), "kind");
    let variables = call(&world, &world.owner(), "shell", json!({"command": "env"})).await;
    assert!(variables.contains("TMPDIR=") && !variables.contains("_KEY") && !variables.contains("_TOKEN"));
}

#[tokio::test]
async fn long_output_is_cut_for_the_prompt_and_can_be_paged() {
    let world = World::started().await;
    let output = call(&world, &world.owner(), "shell", json!({"command": "seq 100000"})).await;
    assert!(output.starts_with("1\n2\n") && output.ends_with("\n100000\n") && output.len() < 100_000);
    let name = output.split_once("read_more with name ").unwrap().1.split(',').next().unwrap();
    // The numbers below 50,000 take this many bytes.
    let page = json!({"name": name, "offset": 288_888});
    world.model.script([Reply::call("read_more", page), Reply::text("read")]);
    world.owner().say("more");
    while world.owner().next().await.text != "read" {}
    assert!(world.model.requests().last().unwrap().last_text().starts_with("50000\n50001\n"));
}

#[tokio::test]
async fn a_long_command_lets_the_chat_go_on_and_reports_back() {
    let (world, command) = (World::started().await, "touch started; until [ -e go ]; do sleep 0.02; done; echo built");
    prompt(&world, &world.owner(), Reply::call("shell", json!({"command": command})));
    wait::until("the command", || world.home().join("workspace/files/started").exists()).await;
    assert!(world.owner().ask("how is it going?").await.ends_with("how is it going?"));
    assert!(world.model.request(2).await.results()[0].contains("still running"));

    world.write("workspace/files/go", "");
    let event = result(&world, &world.owner()).await;
    assert!(event.contains("to shell has finished") && event.ends_with("\nbuilt\n"), "{event}");
}

#[tokio::test]
async fn stop_ends_all_that_a_command_started() {
    let world = World::started().await;
    let (lifeline, _) = Lifeline::of_command(&world, "true").await;
    assert_eq!(world.owner().ask("/stop").await, "Stopped.");
    lifeline.wait_for_end().await;
    assert!(world.owner().ask("hi").await.ends_with("hi"));
    assert_eq!(world.json(&["audit"]).await[0]["state"], "cancelled");
}

#[tokio::test]
async fn the_configured_timeout_is_the_most_that_a_command_gets() {
    let world = with_config(&[("shell.timeout_seconds", "1")]).await;
    let output = call(&world, &world.owner(), "shell", json!({"command": "sleep 600", "timeout": 600})).await;
    assert!(output.contains("stopped at its timeout, after 1 s"), "{output}");
}

#[tokio::test]
async fn a_command_dies_with_the_daemon_is_unknown_and_repeats_only_if_approved() {
    let mut world = World::started().await;
    let (lifeline, arguments) = Lifeline::of_command(&world, "echo paid >> log").await;
    world.kill();
    lifeline.wait_for_end().await;
    world.start().await;

    let owner = world.owner();
    let notice = owner.next().await.text;
    assert!(notice.contains("outcome is unknown") && notice.contains("echo paid"), "{notice}");
    assert!(result(&world, &owner).await.starts_with("Outcome unknown"));
    assert!(world.cli(&["queue", "list"]).await.contains("unknown"));

    let again = question(&world, &owner, "shell", arguments).await;
    assert_eq!(again.buttons.iter().map(|(label, _)| label).collect::<Vec<_>>(), ["Once", "Deny"]);
    assert_eq!(world.read("workspace/files/log"), "paid\n");
    approve(&world, &owner, &again, "Once").await;
    assert_eq!(world.read("workspace/files/log"), "paid\npaid\n");
}

#[tokio::test]
async fn a_groups_home_does_not_hold_the_owners_git_address() {
    let world = World::started().await;
    world.write("../.gitconfig", "[user]\nemail = z@example.com\n");
    let group = world.telegram.group(GROUP, OWNER);
    for (chat, address) in [(world.owner(), "z@example.com\n"), (group, "steadyclaw@localhost\n")] {
        assert_eq!(call(&world, &chat, "shell", json!({"command": "git config user.email"})).await, address);
    }
}
