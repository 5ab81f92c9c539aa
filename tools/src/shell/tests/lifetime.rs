//! However a command ends, nothing that it started is left.

use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;

use super::*;

/// A child, one in a session of its own, and a daemon that forked twice and ignores polite signals. All hold the pipe
/// `alive` open, so its end is the proof that they are gone.
const BROOD: &str = "exec 3> alive; sleep 60 & setsid sleep 60 &
    (setsid bash -c 'trap \"\" TERM HUP; (sleep 60 & echo started >&3; touch ready; wait) &' > /dev/null 2>&1 &)
    until [ -e ready ]; do sleep 0.01; done";

struct Brood(BufReader<pipe::Receiver>);

impl Brood {
    fn new(bench: &Bench) -> Self {
        let path = bench.home.path("workspace/files/alive");
        rustix::fs::mkfifoat(rustix::fs::CWD, &path, 0o600.into()).unwrap();
        Self(BufReader::new(pipe::OpenOptions::new().open_receiver(path).unwrap()))
    }

    async fn wait_for_start(&mut self) {
        let mut line = String::new();
        self.0.read_line(&mut line).await.unwrap();
        assert_eq!(line, "started\n");
    }

    async fn wait_for_end(mut self) {
        let end = tokio::time::timeout(Duration::from_secs(30), self.0.read_to_end(&mut Vec::new())).await;
        assert_eq!(end.expect("a process is left").unwrap(), 0);
    }
}

#[tokio::test]
async fn the_end_of_a_command_ends_what_it_started() {
    for unsandboxed in [false, true] {
        let bench = Bench::new();
        let mut brood = Brood::new(&bench);
        assert!(!bench.call(json!({"command": BROOD, "unsandboxed": unsandboxed})).await.failed);
        brood.wait_for_start().await;
        brood.wait_for_end().await;
    }
}

#[tokio::test]
async fn dropping_the_call_ends_what_it_started() {
    for unsandboxed in [false, true] {
        let bench = Bench::new();
        let mut brood = Brood::new(&bench);
        tokio::select! {
            output = bench.call(json!({"command": format!("{BROOD}; wait"), "unsandboxed": unsandboxed})) => panic!("{output:?}"),
            () = brood.wait_for_start() => {}
        }
        brood.wait_for_end().await;
    }
}

#[tokio::test]
async fn a_timeout_ends_what_it_started_and_keeps_the_output() {
    let bench = Bench::new();
    let mut brood = Brood::new(&bench);
    let output = bench.call(json!({"command": format!("echo early; {BROOD}; wait"), "timeout": 3})).await;
    assert!(output.failed && output.text.starts_with("early\n[The command was stopped at its timeout"), "{output:?}");
    brood.wait_for_start().await;
    brood.wait_for_end().await;
}
