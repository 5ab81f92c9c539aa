//! Tells the model, in the result of a file tool, whether the skill that it has just written works.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use super::{FILE, Skill, name_of};
use crate::paths::real_path;
use crate::{Action, Caller, Output, ShellConfig, Spec, Tool, parse_arguments};

/// Wraps a tool that has a `path`. Calls that only read pass through.
pub fn checking_skills(tool: Arc<dyn Tool>, shell: &ShellConfig) -> Arc<dyn Tool> {
    Arc::new(CheckingSkills { tool, configured_secrets: shell.secret_names().into() })
}

struct CheckingSkills {
    tool: Arc<dyn Tool>,
    configured_secrets: Arc<[String]>,
}

#[derive(Deserialize)]
struct Arguments {
    path: PathBuf,
}

impl Tool for CheckingSkills {
    fn spec(&self) -> &Spec {
        self.tool.spec()
    }

    fn offered_to(&self, caller: &Caller) -> bool {
        self.tool.offered_to(caller)
    }

    fn prepare(&self, arguments: &str, caller: &Caller) -> Result<Action, String> {
        let Action { intent, run } = self.tool.prepare(arguments, caller)?;
        if intent.read_only || !caller.owns_workspace {
            return Ok(Action { intent, run });
        }
        let Arguments { path } = parse_arguments(arguments)?;
        let (path, skills) = (caller.files.join(path), caller.workspace.join("skills"));
        let secrets = self.configured_secrets.clone();
        let run = async move {
            let output = run.await;
            if output.failed {
                return output;
            }
            match tokio::task::spawn_blocking(move || verdict(&path, &skills, &secrets)).await {
                Ok(Some(verdict)) => Output { text: format!("{} {verdict}", output.text), ..output },
                Ok(None) => output,
                Err(panic) => {
                    Output { text: format!("{} It was not checked as a skill: {panic}.", output.text), ..output }
                }
            }
        };
        Ok(Action { intent, run: Box::pin(run) })
    }
}

/// Returns `None` if the file has nothing to do with skills, or is a further file of one that works.
fn verdict(path: &Path, skills: &Path, configured_secrets: &[String]) -> Option<String> {
    let (path, skills) = (real_path(path)?, real_path(skills)?);
    let is_main_file = name_of(&path).eq_ignore_ascii_case(FILE);
    let misplaced = || format!("It is not in use as a skill: for that, write it to ../skills/NAME/{FILE}.");
    let Ok(within) = path.strip_prefix(&skills) else { return is_main_file.then(misplaced) };
    let parts = Vec::from_iter(within.iter());
    let folder = skills.join(parts.first()?);
    let name = name_of(&folder);
    if parts.len() == 1 || name.starts_with('.') {
        return Some(misplaced());
    }
    match Skill::at(&folder) {
        Ok(skill) if is_main_file && parts.len() == 2 => {
            Some(format!("The skill {name} is in use.{}", skill.needs.advice(configured_secrets)))
        }
        Ok(_) => None,
        Err(error) if error.kind() == io::ErrorKind::NotFound && is_main_file => Some(misplaced()),
        Err(error) => Some(format!("But the skill {name} is left out until you mend it: {error}.")),
    }
}
