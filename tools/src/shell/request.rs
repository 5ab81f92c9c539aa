//! Runs an allowed shell call and builds its output.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use secrecy::{ExposeSecret, SecretString};
use tokio::process::Command;

use super::environment::Environment;
use super::hints::Ended;
use super::sandbox::{Confinement, Sandbox};
use super::supervisor::Plan;
use super::{capture, limits, readable};
use crate::disk::ignore_full_disk;
use crate::files::untrusted::TrackedCommand;
use crate::paths::real_path;
use crate::terminal_codes::{without_redrawn_lines, without_terminal_codes};
use crate::{Caller, Capability, Output};

/// A parsed and checked call. The command gets exactly the capabilities in `needs`.
pub struct Request {
    pub command: String,
    pub timeout_seconds: u32,
    pub needs: Vec<Capability>,
    pub secrets: BTreeMap<String, SecretString>,
    pub sandbox: Option<Sandbox>,
    /// steadyclaw's home folder.
    pub home: PathBuf,
    /// The assistant's own folders.
    pub private: Vec<PathBuf>,
    pub caller: Caller,
    pub environment: Arc<Environment>,
}

impl Request {
    /// The permissions come first, where the command's own text cannot imitate them or push them out of sight.
    pub fn summary(&self) -> String {
        let permissions: Vec<_> = self.needs.iter().map(Capability::to_string).collect();
        match permissions.as_slice() {
            [] => format!("Run: {}", self.command),
            permissions => format!("Run, with permission to {}: {}", permissions.join(" and "), self.command),
        }
    }

    fn has_network(&self) -> bool {
        self.needs.iter().any(|need| need.covers(&Capability::Network))
    }

    pub async fn run(self, supervisor: fn() -> io::Result<Command>) -> Output {
        let (has_network, is_sandboxed) = (self.has_network(), self.sandbox.is_some());
        let (caller, needs) = (self.caller.clone(), self.needs.clone());
        let (command, environment) = (self.command.clone(), self.environment.clone());
        let real_home = environment.path("HOME").filter(|_| caller.is_owner_in_private);
        let finished = async {
            let plan = tokio::task::spawn_blocking(|| self.into_plan()).await??;
            let tracked = TrackedCommand::begin(caller, needs).await?;
            let (text, status) = capture::run(supervisor()?, &plan).await?;
            let text = without_redrawn_lines(without_terminal_codes(text));
            io::Result::Ok((tracked.end(text).await?, status))
        };
        let ((mut text, has_read_untrusted), status) = match finished.await {
            Ok(finished) => finished,
            Err(error) => {
                return Output::failed(format!("Could not run the command: {}.", limits::describe_error(&error)));
            }
        };
        let failed = !status.success();
        let has_failed = failed && !limits::is_reported_in(&text);
        let ended = Ended { command: &command, output: &text, has_failed, has_network, real_home };
        let hint = is_sandboxed.then(|| ended.hint()).flatten();
        if failed {
            capture::add_line(&mut text, &format!("[{status}]"));
        } else if text.is_empty() {
            text.push_str(super::NO_OUTPUT);
        }
        if let Some(hint) = hint {
            capture::add_line(&mut text, &hint);
        }
        text.shrink_to_fit();
        Output { failed, untrusted: has_network || has_read_untrusted, ..Output::done(text) }
    }

    fn into_plan(self) -> io::Result<Plan> {
        let folder = create_folder(&self.caller.files)?;
        let (confinement, mut variables) = match self.sandbox {
            Some(sandbox) => {
                let (confinement, home) = self.confine(sandbox, &folder)?;
                let variables = self.environment.sandboxed(&home, &confinement.scratch, confinement.network);
                (Some(confinement), variables)
            }
            None => (None, self.environment.unsandboxed(&self.home)),
        };
        variables.extend(self.secrets.iter().map(|(name, value)| (name.into(), value.expose_secret().into())));
        let guarded = self.private.into_iter().chain([folder.clone()]).collect();
        Ok(Plan {
            command: self.command,
            folder,
            variables,
            timeout_seconds: self.timeout_seconds,
            confinement,
            guarded,
        })
    }

    /// Returns what the command may touch, and its private home folder.
    fn confine(&self, sandbox: Sandbox, folder: &Path) -> io::Result<(Confinement, PathBuf)> {
        let home = create_folder(&self.caller.state.join("home"))?;
        let mut writable = vec![folder.to_owned()];
        if home.exists() {
            ignore_full_disk(self.environment.write_git_identity(&home, self.caller.owns_workspace))?;
            writable.push(home.clone());
        }
        let scratch = create_folder(&self.caller.state.join("tmp"))?.join(format!("{:x}", fastrand::u64(..)));
        let network = self.has_network();
        let mut readable = readable::programs(&self.environment, network, &self.private);
        readable.extend(real_path(&self.caller.workspace.join("skills")).filter(|skills| skills.exists()));
        for need in &self.needs {
            match need {
                Capability::Read(path) => readable.push(path.clone()),
                Capability::Write(path) => writable.push(path.clone()),
                _ => {}
            }
        }
        Ok((Confinement { sandbox, readable, writable, scratch, network }, home))
    }
}

/// Creates a folder and returns its real path. If the disk is full, the folder may still be missing.
fn create_folder(path: &Path) -> io::Result<PathBuf> {
    ignore_full_disk(fs::create_dir_all(path))
        .and_then(|_| real_path(path).ok_or(io::ErrorKind::InvalidFilename.into()))
        .map_err(|error| io::Error::other(format!("making {}: {error}", path.display())))
}
