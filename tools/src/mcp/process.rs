//! A server that is a program of ours to start. The owner chose it, so it runs outside the sandbox, but of our
//! variables it gets only those that the shell passes on.

use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use std::{env, fs, io};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};
use secrecy::ExposeSecret;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::watch;
use tokio::time::timeout;

use super::McpConfig;
use crate::shell::environment::Environment;

/// How long it has to end by itself: once its input is closed, and again after SIGTERM.
pub(super) const GRACE: Duration = Duration::from_secs(1);
const LAST_WORDS_BYTES: usize = 1500;

/// Dropping it ends the program and its process group.
pub(super) struct Process {
    /// How it ended, once it has.
    ending: watch::Receiver<Option<String>>,
}

impl Process {
    pub fn start(config: &McpConfig, folder: &Path) -> Result<(Self, (ChildStdout, ChildStdin)), String> {
        let environment = Environment::new(env::vars_os());
        let program = environment.expand_home(config.command.as_deref().unwrap_or_default().trim());
        let cwd = folder.join(environment.expand_home(config.cwd.as_deref().unwrap_or_default()));
        let mut command = Command::new(&program);
        command.args(config.args.iter().map(|argument| match argument.starts_with("~/") {
            true => environment.expand_home(argument),
            false => argument.into(),
        }));
        command.env_clear().envs(environment.outside());
        command.envs(config.env.iter().map(|(name, value)| (name, value.expose_secret())));
        command.current_dir(&cwd).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let started = fs::create_dir_all(folder).and_then(|()| command.spawn());
        let mut child =
            started.map_err(|error| format!("running {} in {}: {error}.", program.display(), cwd.display()))?;
        let pipes = child.stdout.take().zip(child.stdin.take()).zip(child.stderr.take());
        let (pipes, errors) = pipes.ok_or("it has no pipes.")?;
        let (report, ending) = watch::channel(None);
        tokio::spawn(watch_over(child, errors, report));
        Ok((Self { ending }, pipes))
    }

    /// How it ended and what it last printed, if it ends in a moment.
    pub async fn last_words(&self) -> Option<String> {
        timeout(GRACE, self.ending.clone().wait_for(Option::is_some)).await.ok()?.ok()?.clone()
    }
}

async fn watch_over(child: Child, errors: ChildStderr, report: watch::Sender<Option<String>>) {
    let mut tail = Vec::new();
    let ended = {
        let (mut ending, mut reading) = (Box::pin(end(child, &report)), Box::pin(keep_tail(errors, &mut tail)));
        tokio::select! {
            () = &mut reading => ending.await,
            // What it printed last may still be in the pipe, which something that it started may hold open.
            ended = &mut ending => tokio::select! {
                () = reading => ended,
                () = tokio::time::sleep(GRACE / 4) => ended,
            },
        }
    };
    let how = ended.map_or_else(|error| error.to_string(), |status| status.to_string());
    report.send_replace(Some(format!("it ended ({how}).\n{}", String::from_utf8_lossy(&tail)).trim_end().into()));
}

/// Waits until it ends or is no longer wanted, and then leaves nothing of it.
async fn end(mut child: Child, wanted: &watch::Sender<Option<String>>) -> io::Result<ExitStatus> {
    let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    let signal = |signal| match group.map(|group| kill_process_group(group, signal)) {
        None | Some(Ok(()) | Err(Errno::SRCH | Errno::PERM)) => Ok(()),
        Some(Err(error)) => Err(io::Error::from(error)),
    };
    let escalate = async {
        wanted.closed().await;
        tokio::time::sleep(GRACE).await;
        signal(Signal::TERM)?;
        tokio::time::sleep(GRACE).await;
        io::Result::Ok(())
    };
    tokio::select! {
        exited = child.wait() => exited.map(drop)?,
        escalated = escalate => escalated?,
    }
    signal(Signal::KILL)?;
    child.wait().await
}

/// A server that logs would block on a pipe that nobody reads.
async fn keep_tail(mut errors: ChildStderr, tail: &mut Vec<u8>) {
    tail.reserve(4 * LAST_WORDS_BYTES);
    while errors.read_buf(tail).await.is_ok_and(|bytes| bytes > 0) {
        tail.drain(..tail.len().saturating_sub(LAST_WORDS_BYTES));
    }
}
