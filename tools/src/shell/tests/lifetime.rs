//! However a command ends, nothing that it started is left.

use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;

use super::*;

/// This starts a child, a child in its own session, and a daemon that forked twice and ignores SIGTERM. All of them
/// hold the pipe `alive` open, so its end proves that they are gone.
const START_DESCENDANTS: &str = "exec 3> alive; sleep 60 & setsid sleep 60 &
    (setsid bash -c 'trap \"\" TERM HUP; (sleep 60 & echo started >&3; touch ready; wait) &' > /dev/null 2>&1 &)
    until [ -e ready ]; do sleep 0.01; done";

struct Descendants(BufReader<pipe::Receiver>);

impl Descendants {
    fn new(fixture: &Fixture) -> Self {
        let path = fixture.home.path("workspace/files/alive");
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
        let fixture = Fixture::new();
        let mut descendants = Descendants::new(&fixture);
        assert!(!fixture.call(json!({"command": START_DESCENDANTS, "unsandboxed": unsandboxed})).await.failed);
        descendants.wait_for_start().await;
        descendants.wait_for_end().await;
    }
}

#[tokio::test]
async fn dropping_the_call_ends_what_it_started() {
    for unsandboxed in [false, true] {
        let fixture = Fixture::new();
        let mut descendants = Descendants::new(&fixture);
        tokio::select! {
            output = fixture.call(json!({"command": format!("{START_DESCENDANTS}; wait"), "unsandboxed": unsandboxed})) => panic!("{output:?}"),
            () = descendants.wait_for_start() => {}
        }
        descendants.wait_for_end().await;
    }
}

#[tokio::test]
async fn a_timeout_ends_what_it_started_and_keeps_the_output() {
    let fixture = Fixture::new();
    let mut descendants = Descendants::new(&fixture);
    let output = fixture.call(json!({"command": format!("echo early; {START_DESCENDANTS}; wait"), "timeout": 3})).await;
    assert!(output.failed && output.text.starts_with("early\n[The command was stopped at its timeout"), "{output:?}");
    descendants.wait_for_start().await;
    descendants.wait_for_end().await;
}
