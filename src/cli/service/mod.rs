//! `service install|uninstall|status|logs`: the daemon under systemd or launchd.
//!
//! A definition holds two paths and no secret. It starts `service run`, which takes its [`variables`] from a private
//! file, so they are written and read in one way for both managers.

mod launchd;
mod manager;
mod systemd;
pub mod variables;

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use serde_json::json;

pub use self::manager::State;
use self::manager::{Job, Manager};
use self::variables::Variables;
use super::output::{Output, note};
use super::{EXIT_BAD_CONFIG, Exit};
use crate::config::Config;
use crate::home::Home;
use crate::{clock, control, daemon};

const START_WITHIN: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start it now and from now on. Run this again to restart it, with this shell's variables
    Install {
        /// Print the definition, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Stop it for good. The config and the data stay
    Uninstall,
    /// Say whether it runs; the exit code is 3 if not
    Status,
    /// Show its log
    Logs {
        /// Go on showing new lines
        #[arg(short, long)]
        follow: bool,
        /// How many to show
        #[arg(short = 'n', long, default_value_t = 100)]
        lines: u32,
    },
    /// What the service manager starts
    #[command(hide = true)]
    Run {
        #[arg(long)]
        launchd: bool,
    },
}

pub async fn run(command: Command, home: &Home, out: Output) -> Result<()> {
    let service = || Service::of(home).context("there is neither systemd nor launchd here; use `steadyclaw run`");
    match command {
        Command::Install { dry_run: true } => {
            let service = service()?;
            let (file, definition) = (service.manager.file(), service.definition()?);
            note(format_args!("This would be {}:", file.display()));
            out.result(&json!({ "file": file, "definition": definition }), definition.as_str())
        }
        Command::Install { .. } => {
            let report = service()?.install().await?;
            out.result(&report, report.text())
        }
        Command::Uninstall => {
            let was_installed = service()?.uninstall().await?;
            let kept = variables::file(home);
            let text = match was_installed {
                true => format!("The service is stopped and removed. Its variables stay in {}.", kept.display()),
                false => "No service is installed.".into(),
            };
            out.result(&json!({ "removed": was_installed }), text)
        }
        Command::Status => {
            let report = service()?.report().await?;
            out.result(&report, report.text())?;
            ensure!(report.state == State::Running, Exit(3));
            Ok(())
        }
        Command::Logs { follow, lines } => {
            let service = service()?;
            if !service.is_installed() {
                note("No service is installed, so there is at most an earlier one's log.");
            }
            Err(service.manager.logs(lines, follow).exec()).context("cannot show the service's log")
        }
        Command::Run { launchd } => serve(home, launchd).await,
    }
}

async fn serve(home: &Home, is_under_launchd: bool) -> Result<()> {
    match variables::adopt(home).and_then(|()| Ok(Config::load(home)?)) {
        Ok(config) => {
            if is_under_launchd {
                launchd::cap_log(home)?;
            }
            daemon::run(home, &config).await
        }
        Err(error) => {
            note(format_args!("error: {error:#}\nMend that, and `steadyclaw service install` starts it again."));
            // launchd starts a job again after any code but 0.
            Err(anyhow!(Exit(if is_under_launchd { 0 } else { EXIT_BAD_CONFIG })))
        }
    }
}

/// The service of one home folder, whether or not it is installed.
pub struct Service {
    home: Home,
    manager: Box<dyn Manager>,
}

#[derive(Serialize)]
pub struct Report {
    pub manager: &'static str,
    pub file: PathBuf,
    pub state: State,
    /// The command that keeps it from ending at logout, if it would.
    pub to_outlive_logout: Option<String>,
    /// What the config names and this shell has, and the service lacks.
    pub missing_variables: Vec<String>,
}

impl Service {
    /// `None` if this machine has no service manager.
    pub fn of(home: &Home) -> Option<Self> {
        let job = Job::new(home)?;
        let manager: Box<dyn Manager> = if manager::is_on_path("systemctl") {
            Box::new(systemd::Systemd(job))
        } else if manager::is_on_path("launchctl") {
            Box::new(launchd::Launchd(job))
        } else {
            return None;
        };
        Some(Self { home: home.clone(), manager })
    }

    /// It asks no manager.
    pub fn installed(home: &Home) -> Option<Self> {
        Self::of(home).filter(Self::is_installed)
    }

    fn is_installed(&self) -> bool {
        variables::file(&self.home).exists() && self.manager.file().exists()
    }

    /// A container may have the manager's programs, and no manager.
    pub async fn can_be_installed(&self) -> bool {
        !self.is_installed() && self.manager.state().await.is_ok()
    }

    fn definition(&self) -> Result<String> {
        let program = std::env::current_exe().context("cannot tell where this program is")?;
        self.manager.definition(one_line(&program)?, one_line(self.home.root())?)
    }

    pub async fn install(&self) -> Result<Report> {
        let Self { home, manager } = self;
        let definition = self.definition()?;
        Variables::gather(home)?.check_config(home).await?;
        let root = home.root().display();
        ensure!(
            fs::metadata(home.root())?.uid() == rustix::process::geteuid().as_raw(),
            "{root} is another user's; run this as that user, without sudo"
        );
        // First, because it is what starts a user's manager where no login has.
        if let Err(error) = manager.outlive_logout().await {
            note(format_args!("warning: {error:#}"));
        }
        let before = manager.state().await?;
        ensure!(
            before == State::Running || control::ask_to_hand_over(home).await?,
            "steadyclaw is already running on {root}; stop it first"
        );
        // They are gathered anew, since another shell may have saved its own meanwhile.
        home.lock("service").and_then(|_lock| Variables::gather(home)?.save(home))?;
        replace(&manager.file(), &definition, 0o644)?;
        manager.start().await?;
        let started = tokio::time::timeout(START_WITHIN, self.until_it_serves()).await;
        ensure!(
            started.unwrap_or(Ok(false))?,
            "the service is installed, but does not run; see `steadyclaw service logs`"
        );
        self.report().await
    }

    /// False if it has ended instead.
    async fn until_it_serves(&self) -> Result<bool> {
        loop {
            clock::sleep(100).await;
            match self.manager.state().await? {
                State::Running if self.home.connect_to_daemon().await?.is_some() => return Ok(true),
                State::Running | State::Starting => {}
                _ => return Ok(false),
            }
        }
    }

    /// Whether there was one.
    async fn uninstall(&self) -> Result<bool> {
        let file = self.manager.file();
        if !file.exists() {
            return Ok(false);
        }
        self.manager.stop().await?;
        fs::remove_file(&file).with_context(|| format!("cannot remove {}", file.display()))?;
        self.manager.forget().await.map(|()| true)
    }

    pub async fn report(&self) -> Result<Report> {
        let (manager, file) = (self.manager.name(), self.manager.file());
        let mut report = Report {
            manager,
            file,
            state: State::NotInstalled,
            to_outlive_logout: None,
            missing_variables: Vec::new(),
        };
        if report.file.exists() {
            report.state = self.manager.state().await?;
            report.to_outlive_logout = self.manager.to_outlive_logout().await;
            report.missing_variables = Variables::read(&self.home)?.lacking(&self.home);
        }
        Ok(report)
    }
}

impl Report {
    /// Each fault with its fix.
    pub fn faults(&self) -> Vec<(String, String)> {
        let state = match self.state {
            State::Running | State::NotInstalled => None,
            State::Starting => Some(("it is starting, or keeps failing to", "see `steadyclaw service logs`")),
            State::Stopped => Some((
                "it is installed, and has stopped",
                "`steadyclaw service logs` says why, and `steadyclaw service install` starts it again",
            )),
        };
        let mut faults = Vec::from_iter(state.map(|(what, fix)| (what.to_owned(), fix.to_owned())));
        faults.extend(
            self.to_outlive_logout.iter().map(|fix| ("it ends when you log out".into(), format!("run `{fix}`"))),
        );
        if !self.missing_variables.is_empty() {
            let what = format!("it lacks {}", self.missing_variables.join(" and "));
            faults.push((what, "`steadyclaw service install` gives it this shell's variables".into()));
        }
        faults
    }

    pub fn text(&self) -> String {
        let Self { manager, file, state, .. } = self;
        let first = match state {
            State::NotInstalled => "No service is installed; `steadyclaw service install` does that.".into(),
            State::Running => format!("The service is running under {manager}, from {}.", file.display()),
            _ => format!("The service of {} is not running.", file.display()),
        };
        self.faults().iter().fold(first, |text, (what, fix)| format!("{text}\n  {what}; {fix}"))
    }
}

/// Neither a unit nor XML can hold every name that a file can have.
fn one_line(path: &Path) -> Result<&str> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.with_context(|| format!("a service cannot name {path:?}, which is not one line of text; move it"))
}

/// Replaces the file atomically. Its permissions are never wider than `mode`, even while it is being written.
fn replace(file: &Path, text: &str, mode: u32) -> Result<()> {
    let write = |new: &mut fs::File| {
        new.write_all(text.as_bytes())?;
        new.set_permissions(Permissions::from_mode(mode))
    };
    tools::write_atomically(file, write).with_context(|| format!("cannot write {}", file.display()))
}
