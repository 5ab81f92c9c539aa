//! A background agent, or for root a daemon. An agent of the login session would end with it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;

use super::manager::{Job, Manager, STOP_SECONDS, State, output};
use crate::clock;
use crate::home::Home;

const LOG: &str = "service.log";
const MAX_LOG_BYTES: u64 = 8 << 20;

pub struct Launchd(pub Job);

impl Launchd {
    fn domain(&self) -> String {
        self.0.user.map_or("system".into(), |user| format!("user/{user}"))
    }

    fn target(&self) -> String {
        format!("{}/{}", self.domain(), self.0.name)
    }

    /// `None` if the job is not loaded.
    async fn description(&self) -> Option<String> {
        launchctl(&["print", &self.target()]).await.ok()
    }
}

#[async_trait]
impl Manager for Launchd {
    fn name(&self) -> &'static str {
        "launchd"
    }

    fn file(&self) -> PathBuf {
        let folder =
            self.0.user.map_or("/Library/LaunchDaemons".into(), |_| self.0.user_home.join("Library/LaunchAgents"));
        folder.join(format!("{}.plist", self.0.name))
    }

    fn definition(&self, program: &str, home: &str) -> Result<String> {
        let [program, home] =
            [program, home].map(|it| it.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"));
        let (label, session) = (&self.0.name, if self.0.user.is_some() { "Background" } else { "System" });
        Ok(format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
  <key>Label</key><string>{label}</string>
  <key>ProgramArguments</key>
  <array><string>{program}</string><string>service</string><string>run</string><string>--launchd</string></array>
  <key>EnvironmentVariables</key><dict><key>STEADYCLAW_HOME</key><string>{home}</string></dict>
  <key>LimitLoadToSessionType</key><string>{session}</string>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>ExitTimeOut</key><integer>{STOP_SECONDS}</integer>
  <key>StandardErrorPath</key><string>{home}/{LOG}</string>
</dict>
</plist>
"#
        ))
    }

    async fn state(&self) -> Result<State> {
        let Some(description) = self.description().await else {
            return launchctl(&["print", &self.domain()]).await.map(|_| State::Stopped);
        };
        Ok(match description.lines().find_map(|line| line.trim().strip_prefix("state = ")) {
            Some("running") => State::Running,
            Some("not running") => State::Stopped,
            _ => State::Starting,
        })
    }

    async fn start(&self) -> Result<()> {
        self.stop().await?;
        launchctl(&["enable", &self.target()]).await?;
        launchctl(&["bootstrap", &self.domain(), &self.file().to_string_lossy()]).await.map(drop)
    }

    async fn stop(&self) -> Result<()> {
        if self.description().await.is_none() {
            return Ok(());
        }
        launchctl(&["bootout", &self.target()]).await?;
        // `bootout` returns before the job has gone, and until then `bootstrap` fails.
        for _ in 0..(STOP_SECONDS + 5) * 10 {
            if self.description().await.is_none() {
                return Ok(());
            }
            clock::sleep(100).await;
        }
        bail!("launchd has not ended the service; see `launchctl print {}`", self.target())
    }

    fn logs(&self, lines: u32, follow: bool) -> Command {
        let mut command = Command::new("tail");
        command.args(["-n", &lines.to_string()]).args(follow.then_some("-F")).arg(self.0.home.root().join(LOG));
        command
    }
}

async fn launchctl(arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("launchctl");
    command.args(arguments);
    output(command).await
}

/// launchd rotates nothing. It has the file open for appending, so that is copied and emptied, not renamed.
pub fn cap_log(home: &Home) -> Result<()> {
    let log = home.root().join(LOG);
    if log.metadata().is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
        let rotated = fs::copy(&log, log.with_extension("log.old")).and_then(|_| File::create(&log));
        rotated.with_context(|| format!("cannot rotate {}", log.display()))?;
    }
    Ok(())
}
