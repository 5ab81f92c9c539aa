//! A user's unit, which lingering keeps past a logout, or for root the system's.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use async_trait::async_trait;

use super::manager::{Job, Manager, STOP_SECONDS, State, output};
use crate::cli::EXIT_BAD_CONFIG;

pub struct Systemd(pub Job);

impl Systemd {
    fn unit(&self) -> String {
        format!("{}.service", self.0.name)
    }

    async fn systemctl(&self, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new("systemctl");
        if let Some(user) = self.0.user {
            // `su` and `sudo -u` leave it unset.
            let runtime = env::var_os("XDG_RUNTIME_DIR").unwrap_or_else(|| format!("/run/user/{user}").into());
            command.arg("--user").env("XDG_RUNTIME_DIR", runtime);
        }
        command.args(arguments);
        output(command).await
    }
}

#[async_trait]
impl Manager for Systemd {
    fn name(&self) -> &'static str {
        "systemd"
    }

    /// The manager starts before any shell, so it does not share a shell's `XDG_CONFIG_HOME`.
    fn file(&self) -> PathBuf {
        let folder =
            self.0.user.map_or("/etc/systemd/system".into(), |_| self.0.user_home.join(".config/systemd/user"));
        folder.join(self.unit())
    }

    fn definition(&self, program: &str, home: &str) -> Result<String> {
        ensure!(
            !program.contains(['"', '\'', '\\']),
            "systemd starts no program with a quote or a backslash in its path; move {program} to /usr/local/bin"
        );
        let (program, home) = (quoted(program), quoted(&format!("STEADYCLAW_HOME={home}")));
        let target = if self.0.user.is_some() { "default" } else { "multi-user" };
        Ok(format!(
            "# `steadyclaw service install` writes this anew. Put changes of your own in a drop-in.
[Unit]
Description=steadyclaw, a personal assistant
StartLimitIntervalSec=0

[Service]
ExecStart={program} service run
ExecReload=/bin/sh -c \"kill -HUP ${{MAINPID}}\"
Environment={home}
Restart=always
RestartSec=5
RestartPreventExitStatus={EXIT_BAD_CONFIG}
# The daemon ends its own commands, and outlives one that runs out of memory.
KillMode=mixed
OOMPolicy=continue
TimeoutStopSec={STOP_SECONDS}

[Install]
WantedBy={target}.target
"
        ))
    }

    async fn state(&self) -> Result<State> {
        Ok(match self.systemctl(&["show", "--property=ActiveState", "--value", &self.unit()]).await?.trim() {
            "active" | "reloading" => State::Running,
            "activating" => State::Starting,
            _ => State::Stopped,
        })
    }

    async fn start(&self) -> Result<()> {
        self.systemctl(&["daemon-reload"]).await?;
        self.systemctl(&["enable", &self.unit()]).await?;
        self.systemctl(&["restart", &self.unit()]).await.map(drop)
    }

    async fn stop(&self) -> Result<()> {
        self.systemctl(&["disable", "--now", &self.unit()]).await.map(drop)
    }

    async fn forget(&self) -> Result<()> {
        self.systemctl(&["daemon-reload"]).await.map(drop)
    }

    async fn outlive_logout(&self) -> Result<()> {
        match self.0.user {
            Some(user) if self.to_outlive_logout().await.is_some() => {
                loginctl(&["enable-linger"], user).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    async fn to_outlive_logout(&self) -> Option<String> {
        let user = self.0.user?;
        // It fails for a user who neither lingers nor is logged in.
        let lingers = loginctl(&["show-user", "--property=Linger", "--value"], user).await;
        (!lingers.is_ok_and(|lingers| lingers.trim() == "yes")).then(|| format!("sudo loginctl enable-linger {user}"))
    }

    fn logs(&self, lines: u32, follow: bool) -> Command {
        let mut command = Command::new("journalctl");
        command.args([if self.0.user.is_some() { "--user-unit" } else { "--unit" }, &self.unit()]);
        command.args(["--output=cat", "--no-pager", &format!("--lines={lines}")]).args(follow.then_some("--follow"));
        command
    }
}

async fn loginctl(arguments: &[&str], user: u32) -> Result<String> {
    let mut command = Command::new("loginctl");
    command.args(arguments).arg(user.to_string());
    output(command).await
}

/// A `$` is plain text both in a program's path and in `Environment=`.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}
