//! This program, when the model runs it as a shell command.

use std::env;

use anyhow::{Result, ensure};
use tools::{IN_SANDBOX, OUTSIDE_SANDBOX, RUN_BY_MODEL};

use super::output::note;
use crate::config::Config;
use crate::home::Home;

/// In the sandbox any home folder that can be reached is not the real one, so all that it said would be false.
pub fn refuse_in_sandbox() -> Result<()> {
    ensure!(
        env::var_os(RUN_BY_MODEL).is_none_or(|place| place != IN_SANDBOX),
        "nothing was read or changed: the sandbox hides steadyclaw's config, skills and data. Use your own tools for \
         settings, jobs, memory and skills. For anything else, call shell again with \"unsandboxed\": true, which asks the \
         owner, or give the owner the command to run"
    );
    Ok(())
}

/// Outside it the home folder is real, but the daemon's keys are missing, which would look like a broken config.
pub fn explain_missing_variables(home: &Home) {
    if env::var_os(RUN_BY_MODEL).is_some_and(|place| place == OUTSIDE_SANDBOX)
        && Config::load(home).is_err()
        && Config::variables(home).is_ok_and(|names| names.iter().any(|name| env::var_os(name).is_none()))
    {
        note(
            "note: commands do not get the daemon's keys. A variable that is reported as not set is missing only \
             here, so leave it in the config. If this fails for lack of one, give the owner the command to run.",
        );
    }
}
