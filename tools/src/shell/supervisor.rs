//! The supervisor is the process between the daemon and a command. It makes sure that no process is left behind.
//!
//! It reads the [`Plan`] as one line of standard input. That pipe then stays open as a lifeline: when it closes, after
//! `/stop`, a crash or `kill -9`, the command is killed. The supervisor's standard error is the command's output, and
//! it exits with the command's code.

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
use super::limits::{self, Limits};
use super::processes::Process;
use super::sandbox::Confinement;
use crate::disk::ignore_full_disk;

pub const NAME: &str = "shell";

// These exit codes match those of `timeout` and the shells.
const TIMED_OUT: i32 = 124;
const COULD_NOT_RUN: i32 = 125;
const SIGNALLED: i32 = 128;
pub const KILLED: i32 = SIGNALLED + Signal::KILL.as_raw();

/// A plan contains secrets, so it is not passed as arguments, which other users could see.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub command: String,
    pub folder: PathBuf,
    pub variables: Variables,
    pub timeout_seconds: u32,
    pub confinement: Option<Confinement>,
    /// The command may not fill the disks that hold these folders.
    pub guarded: Vec<PathBuf>,
}

pub fn main(_: Vec<OsString>) -> i32 {
    let supervised = || {
        let mut line = String::new();
        io::stdin().read_line(&mut line)?;
        let mut plan: Plan = serde_json::from_str(&line)?;
        let scratch = plan.confinement.as_mut().map(make_scratch).transpose()?.flatten();
        let code = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(supervise(&plan));
        scratch.map(|scratch| remove_scratch(&scratch)).transpose()?;
        code
    };
    supervised().unwrap_or_else(|error: io::Error| {
        print_note(&format!("The command could not be run to completion: {}.", limits::describe_error(&error)));
        COULD_NOT_RUN
    })
}

/// Adds a line to the command's output.
pub fn print_note(note: &str) {
    // `eprintln!` would panic during clean-up if the daemon has already closed the pipe.
    if let Err(error) = rustix::io::write(io::stderr(), format!("[{note}]\n").as_bytes()) {
        debug_assert_eq!(error, Errno::PIPE);
    }
}

async fn supervise(plan: &Plan) -> io::Result<i32> {
    // A new session keeps the daemon's terminal, and signals to its process group, away from the command.
    setsid()?;
    // Orphans become our children, not init's, however often they fork or start a session.
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(getpid()))?;
    let mut lifeline = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    let (mut exits, mut terminate) = (signal(SignalKind::child())?, signal(SignalKind::terminate())?);

    let mut limits = Limits::new(&plan.guarded);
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
    let (code, note): (io::Result<_>, _) = tokio::select! {
        code = finished => (code, None),
        () = tokio::time::sleep(Duration::from_secs(plan.timeout_seconds.into())) => {
            (Ok(TIMED_OUT), Some(format!("The command was stopped at its timeout, after {} s.", plan.timeout_seconds)))
        }
        note = limits.exceeded(bash) => (Ok(KILLED), Some(note)),
        _ = lifeline.read_u8() => (Ok(KILLED), None),
        _ = terminate.recv() => (Ok(KILLED), None),
    };
    kill_all_descendants(bash)?;
    if let Some(note) = note.or_else(|| limits.explain_exit(*code.as_ref().ok()?)) {
        print_note(&note);
    }
    code
}

fn start(plan: &Plan) -> io::Result<Pid> {
    let output = || io::stderr().as_fd().try_clone_to_owned();
    let mut command = plan.confinement.as_ref().map_or_else(|| Command::new("bash"), Confinement::bash);
    command.args(["-c", "--", &plan.command]).current_dir(&plan.folder).env_clear().envs(plan.variables.clone());
    command.stdin(Stdio::null()).stdout(output()?).process_group(0);
    #[cfg(target_os = "linux")]
    limits::prefer_for_oom_kill(&mut command);
    let child = match &plan.confinement {
        Some(confinement) => confinement.spawn(command),
        None => command.spawn(),
    };
    Ok(Pid::from_child(&child.map_err(|error| io::Error::new(error.kind(), format!("starting bash: {error}")))?))
}

/// Kills our children until none is left; as each one dies, we adopt its children. Only we reap them, so their process
/// ids cannot have been reused by unrelated processes.
fn kill_all_descendants(bash: Pid) -> io::Result<()> {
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
            // Killing the whole group is atomic, so a process that keeps forking cannot escape it.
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

/// Returns false if the process is gone, or if an unsandboxed command started it as another user.
fn was_killed(result: Result<(), Errno>) -> io::Result<bool> {
    match result {
        Err(Errno::SRCH | Errno::PERM) => Ok(false),
        result => Ok(result.map(|()| true)?),
    }
}

/// Creates the command's `$TMPDIR`. If the disk is full, the command runs without one.
fn make_scratch(confinement: &mut Confinement) -> io::Result<Option<PathBuf>> {
    let scratch = ignore_full_disk(fs::create_dir_all(&confinement.scratch))?.then(|| confinement.scratch.clone());
    confinement.writable.extend(scratch.clone());
    Ok(scratch)
}

fn remove_scratch(scratch: &Path) -> io::Result<()> {
    fs::remove_dir_all(scratch).or_else(|_| {
        // Archives and Go's module cache leave folders that their owner may not change.
        Command::new("/bin/chmod").args(["-R", "u+rwx"]).arg(scratch).output()?;
        fs::remove_dir_all(scratch)
    })
}
