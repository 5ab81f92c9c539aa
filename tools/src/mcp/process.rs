//! Runs an MCP server as a child process. The owner chose it, so it runs outside the sandbox, but it inherits only the
//! variables that an unsandboxed command gets.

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

/// The process gets this long to exit after its input is closed, and as long again after SIGTERM.
pub(super) const GRACE: Duration = Duration::from_secs(1);
const STDERR_TAIL_BYTES: usize = 1500;

/// Dropping it ends the program and its process group.
pub(super) struct Process {
    /// Holds the exit report once the process has exited.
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
        command.env_clear().envs(environment.inherited());
        command.envs(config.env.iter().map(|(name, value)| (name, value.expose_secret())));
        command.current_dir(&cwd).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let started = fs::create_dir_all(folder).and_then(|()| command.spawn());
        let mut child =
            started.map_err(|error| format!("running {} in {}: {error}.", program.display(), cwd.display()))?;
        let pipes = child.stdout.take().zip(child.stdin.take()).zip(child.stderr.take());
        let (pipes, errors) = pipes.ok_or("it has no pipes.")?;
        let (report, ending) = watch::channel(None);
        tokio::spawn(supervise(child, errors, report));
        Ok((Self { ending }, pipes))
    }

    /// Returns the exit status and the end of standard error, if the process exits within a moment.
    pub async fn exit_report(&self) -> Option<String> {
        timeout(GRACE, self.ending.clone().wait_for(Option::is_some)).await.ok()?.ok()?.clone()
    }
}

async fn supervise(child: Child, errors: ChildStderr, report: watch::Sender<Option<String>>) {
    let mut tail = Vec::new();
    let ended = {
        let (mut ending, mut reading) = (Box::pin(end(child, &report)), Box::pin(keep_tail(errors, &mut tail)));
        tokio::select! {
            () = &mut reading => ending.await,
            // Its last output may still be in the pipe, but one of its children may hold that pipe open for ever.
            ended = &mut ending => tokio::select! {
                () = reading => ended,
                () = tokio::time::sleep(GRACE / 4) => ended,
            },
        }
    };
    let how = ended.map_or_else(|error| error.to_string(), |status| status.to_string());
    report.send_replace(Some(format!("it ended ({how}).\n{}", String::from_utf8_lossy(&tail)).trim_end().into()));
}

/// Waits until the process exits or is dropped, and then kills its whole process group.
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

/// Drains standard error and keeps its end. A server that logs would block if nobody read the pipe.
async fn keep_tail(mut errors: ChildStderr, tail: &mut Vec<u8>) {
    tail.reserve(4 * STDERR_TAIL_BYTES);
    while errors.read_buf(tail).await.is_ok_and(|bytes| bytes > 0) {
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES));
    }
}
