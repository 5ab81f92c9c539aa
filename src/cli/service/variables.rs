//! The service's environment, in a private file. Any user can read a unit, or ask the manager for its variables.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};

use super::Service;
use crate::cli::output::note;
use crate::cli::{EXIT_BAD_CONFIG, Exit};
use crate::config::Config;
use crate::home::Home;

const HEADING: &str = "# The service's environment. `steadyclaw service install` writes this from your shell's.\n";

pub struct Variables(BTreeMap<String, String>);

pub fn file(home: &Home) -> PathBuf {
    home.root().join("service-variables.toml")
}

impl Variables {
    /// What the config needs, from this shell or else from the last installation, and what commands inherit.
    pub fn gather(home: &Home) -> Result<Self> {
        let (Self(mut earlier), needed) = (Self::read(home)?, Config::variables(home)?);
        earlier.retain(|name, _| needed.contains(name));
        let names = needed
            .into_iter()
            .chain(tools::lasting_variables().chain(["STEADYCLAW_LOG", "STEADYCLAW_LISTEN"]).map(str::to_owned));
        earlier.extend(names.filter_map(|name| env::var(&name).ok().map(|value| (name, value))));
        // The definition has it, whole. This shell's may be relative.
        earlier.remove("STEADYCLAW_HOME");
        Ok(Self(earlier))
    }

    pub fn read(home: &Home) -> Result<Self> {
        let file = file(home);
        let text = match fs::read_to_string(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text.with_context(|| format!("cannot read {}", file.display()))?,
        };
        // The parser's message would quote a secret.
        let variables: Option<BTreeMap<String, String>> = toml_edit::de::from_str(&text).ok();
        let is_name = |name: &String| !name.is_empty() && !name.contains(['=', '\0']);
        variables.filter(|variables| variables.keys().all(is_name)).map(Self).with_context(|| {
            let fix = "mend it, or remove it and run `steadyclaw service install`";
            format!("{} must have lines of NAME = \"value\"; {fix}", file.display())
        })
    }

    pub fn save(&self, home: &Home) -> Result<()> {
        super::replace(&file(home), &format!("{HEADING}{}", toml_edit::ser::to_string(&self.0)?), 0o600)
    }

    /// Loads the config as the service would, with these variables and no other.
    pub async fn check_config(&self, home: &Home) -> Result<()> {
        let mut command = tokio::process::Command::new(env::current_exe()?);
        command.args(["config", "check"]).env_clear().envs(&self.0).env("STEADYCLAW_HOME", home.root());
        let output = command.output().await.context("cannot check the config")?;
        if !output.status.success() {
            note(String::from_utf8_lossy(&output.stderr).trim_end());
        }
        ensure!(output.status.success(), Exit(EXIT_BAD_CONFIG));
        Ok(())
    }

    /// Of those that the config needs and this shell has.
    pub fn lacking(&self, home: &Home) -> Vec<String> {
        let is_lacking = |name: &String| !self.0.contains_key(name) && name != "STEADYCLAW_HOME";
        needed(home).filter(|name| is_lacking(name) && env::var(name).is_ok()).collect()
    }

    /// Starts this command anew with them, unless it has them: to set a variable in place is unsafe.
    fn adopt(&self) -> Result<()> {
        if self.0.iter().all(|(name, value)| env::var(name).as_ref() == Ok(value)) {
            return Ok(());
        }
        let error = Command::new(env::current_exe()?).args(env::args_os().skip(1)).envs(&self.0).exec();
        Err(anyhow!(error).context("cannot take on the service's variables"))
    }
}

/// None, if the config cannot be read. Whoever loads it says why.
fn needed(home: &Home) -> impl Iterator<Item = String> {
    Config::variables(home).into_iter().flatten()
}

pub(super) fn adopt(home: &Home) -> Result<()> {
    Variables::read(home)?.adopt()
}

/// For a command that looks after the daemon: if that is a service, it is to see the config as that does.
pub fn see_as_the_service(home: &Home) -> Result<()> {
    // A file that cannot be read is reported with the service.
    let Some(Ok(variables)) = Service::installed(home).map(|_| Variables::read(home)) else { return Ok(()) };
    let differs =
        |name: &String| variables.0.get(name).zip(env::var(name).ok()).is_some_and(|(its, ours)| *its != ours);
    for name in needed(home).filter(differs) {
        note(format_args!("This uses the service's {name}. `steadyclaw service install` gives it this shell's."));
    }
    variables.adopt()
}
