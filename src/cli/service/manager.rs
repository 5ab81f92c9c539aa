//! What is asked of systemd and of launchd.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde::Serialize;

use crate::home::Home;

/// Longer than the daemon takes to stop by itself.
pub const STOP_SECONDS: u32 = 15;

#[async_trait]
pub trait Manager: Send + Sync {
    fn name(&self) -> &'static str;

    /// Where the definition belongs.
    fn file(&self) -> PathBuf;

    /// It starts `program` again whenever that fails, unless the config is at fault.
    fn definition(&self, program: &str, home: &str) -> Result<String>;

    /// Fails if the manager does not answer.
    async fn state(&self) -> Result<State>;

    /// Starts it afresh from the file, now and from now on.
    async fn start(&self) -> Result<()>;

    async fn stop(&self) -> Result<()>;

    /// Follows the removal of the file.
    async fn forget(&self) -> Result<()> {
        Ok(())
    }

    async fn outlive_logout(&self) -> Result<()> {
        Ok(())
    }

    /// What an administrator must run, if [`Manager::outlive_logout`] has not taken effect.
    async fn to_outlive_logout(&self) -> Option<String> {
        None
    }

    fn logs(&self, lines: u32, follow: bool) -> Command;
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    NotInstalled,
    /// For the first time, or after a failure.
    Starting,
    Running,
    Stopped,
}

/// Whose service it is.
pub struct Job {
    pub name: String,
    pub home: Home,
    pub user_home: PathBuf,
    /// `None` for root, whose service is the system's.
    pub user: Option<u32>,
}

impl Job {
    /// Each home folder has its own.
    pub fn new(home: &Home) -> Option<Self> {
        let (user_home, user) = (env::home_dir()?, rustix::process::geteuid());
        let folder = home.root().canonicalize().unwrap_or_else(|_| home.root().to_owned());
        let usual = user_home.join(".steadyclaw");
        let is_usual = home.root() == usual || usual.canonicalize().is_ok_and(|usual| usual == folder);
        // FNV-1a, because the name must outlast an upgrade and the standard hash need not.
        let bytes = folder.as_os_str().as_bytes().iter();
        let hash = bytes.fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193));
        let name = if is_usual { "steadyclaw".into() } else { format!("steadyclaw-{hash:08x}") };
        Some(Self { name, home: home.clone(), user_home, user: (!user.is_root()).then_some(user.as_raw()) })
    }
}

pub fn is_on_path(program: &str) -> bool {
    env::var_os("PATH").is_some_and(|path| env::split_paths(&path).any(|folder| folder.join(program).is_file()))
}

/// What a command that must succeed prints.
pub async fn output(command: Command) -> Result<String> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = Vec::from_iter(words.map(|word| word.to_string_lossy())).join(" ");
    let output = tokio::process::Command::from(command).kill_on_drop(true).output().await;
    let output = output.with_context(|| format!("cannot run `{line}`"))?;
    ensure!(output.status.success(), "`{line}` failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
