//! The process between the daemon and a command, which sees to it that nothing of the command is left.
//!
//! Its standard input brings one line, the [`Plan`], and then stays open as a lifeline. The kernel closes that however
//! the daemon lets go: `/stop`, a crash, `kill -9`. Its standard error is the command's output, and it exits with the
//! command's code.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, setsid, wait};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};

use super::environment::Variables;
use super::processes::Process;
use super::sandbox::Confinement;

pub const NAME: &str = "shell";

// As `timeout` and the shells have them.
const TIMED_OUT: i32 = 124;
const COULD_NOT_RUN: i32 = 125;
const SIGNALLED: i32 = 128;

/// It holds secrets, which is why it is not passed as arguments.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub command: String,
    pub folder: PathBuf,
    pub variables: Variables,
    pub timeout_seconds: u32,
    pub confinement: Option<Confinement>,
}

pub fn main(_: Vec<OsString>) -> i32 {
    let supervised = || {
        let mut line = String::new();
        io::stdin().read_line(&mut line)?;
        let plan: Plan = serde_json::from_str(&line)?;
        let scratch = plan.confinement.as_ref().map(|confinement| &confinement.scratch);
        scratch.map(fs::create_dir).transpose()?;
        let code = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(supervise(&plan));
        scratch.map(|scratch| remove_scratch(scratch)).transpose()?;
        code
    };
    supervised().unwrap_or_else(|error: io::Error| {
        say(&format!("The command could not be run to its end: {error}."));
        COULD_NOT_RUN
    })
}

/// Adds a line to the command's output.
pub fn say(note: &str) {
    // Not `eprintln!`, which would panic in the middle of cleaning up after a daemon that no longer listens.
    if let Err(error) = rustix::io::write(io::stderr(), format!("[{note}]\n").as_bytes()) {
        debug_assert_eq!(error, Errno::PIPE);
    }
}

async fn supervise(plan: &Plan) -> io::Result<i32> {
    // Out of reach of the daemon's terminal, and of signals to its group.
    setsid()?;
    // Orphans become our children, not init's, however often they fork or start a session.
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(getpid()))?;
    let mut lifeline = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    let (mut exits, mut terminate) = (signal(SignalKind::child())?, signal(SignalKind::terminate())?);

    let bash = start(plan)?;
    let finished = async {
        loop {
            exits.recv().await;
            while let Some((child, status)) = wait(WaitOptions::NOHANG)? {
                if child == bash {
                    return Ok(status.exit_status().unwrap_or(SIGNALLED + status.terminating_signal().unwrap_or(0)));
                }
            }
        }
    };
    let stopped = Ok(SIGNALLED + Signal::KILL.as_raw());
    let (code, timed_out) = tokio::select! {
        code = finished => (code, false),
        () = tokio::time::sleep(Duration::from_secs(plan.timeout_seconds.into())) => (Ok(TIMED_OUT), true),
        _ = lifeline.read_u8() => (stopped, false),
        _ = terminate.recv() => (stopped, false),
    };
    end_everything(bash)?;
    if timed_out {
        say(&format!("The command was stopped at its timeout, after {} s.", plan.timeout_seconds));
    }
    code
}

fn start(plan: &Plan) -> io::Result<Pid> {
    let output = || io::stderr().as_fd().try_clone_to_owned();
    let mut command = plan.confinement.as_ref().map_or_else(|| Command::new("bash"), Confinement::bash);
    command.args(["-c", "--", &plan.command]).current_dir(&plan.folder).env_clear().envs(plan.variables.clone());
    command.stdin(Stdio::null()).stdout(output()?).process_group(0);
    let child = match &plan.confinement {
        Some(confinement) => confinement.spawn(command),
        None => command.spawn(),
    };
    Ok(Pid::from_child(&child.map_err(|error| io::Error::other(format!("starting bash: {error}")))?))
}

/// Kills our children until there are none: as each dies, its own become ours. Only we reap them, so none of their
/// numbers can have passed to a stranger.
fn end_everything(bash: Pid) -> io::Result<()> {
    // Where orphans are not adopted, bash's group is all that can be found.
    if cfg!(not(target_os = "linux")) {
        was_killed(kill_process_group(bash, Signal::KILL))?;
    }
    let us = getpid();
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => continue,
            Ok(None) => {}
            Err(Errno::CHILD) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
        let mut is_dying = false;
        for child in Process::all().filter(|process| process.parent == us) {
            // A group dies at one stroke, which a process that keeps forking cannot outrun.
            if child.group != us {
                was_killed(kill_process_group(child.group, Signal::KILL))?;
            }
            is_dying |= was_killed(kill_process(child.id, Signal::KILL))?;
        }
        if !is_dying {
            return Ok(());
        }
        rustix::io::retry_on_intr(|| wait(WaitOptions::empty()))?;
    }
}

/// Not if it is gone, or if an unsandboxed command made it another user's.
fn was_killed(result: Result<(), Errno>) -> io::Result<bool> {
    match result {
        Err(Errno::SRCH | Errno::PERM) => Ok(false),
        result => Ok(result.map(|()| true)?),
    }
}

fn remove_scratch(scratch: &Path) -> io::Result<()> {
    fs::remove_dir_all(scratch).or_else(|_| {
        // Archives and Go's module cache leave folders that their owner may not change.
        Command::new("/bin/chmod").args(["-R", "u+rwx"]).arg(scratch).output()?;
        fs::remove_dir_all(scratch)
    })
}
