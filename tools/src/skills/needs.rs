//! What a skill needs of the machine and the config, as OpenClaw's and Hermes' front matter say it.

use std::io;

use serde::Serialize;

use super::front_matter::FrontMatter;
use crate::text::one_line;

const MAX_HELP_BYTES: usize = 300;
/// Hermes' lists of variables, whose items are a name or a table.
const HERMES_VARIABLES: [&str; 2] = ["required_environment_variables", "setup.collect_secrets"];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Needs {
    /// Each entry lists alternatives, of which one is enough.
    pub programs: Vec<Vec<String>>,
    /// The variables that its commands use.
    pub secrets: Vec<String>,
    /// Those of them that it can do without.
    pub optional_secrets: Vec<String>,
    /// The operating systems that it runs on. With none it runs on all.
    pub systems: Vec<String>,
    /// Variables, each with where to get its value.
    #[serde(skip)]
    help: Vec<(String, String)>,
}

impl Needs {
    pub(super) fn read(front: &FrontMatter) -> io::Result<Self> {
        let hermes =
            |key| ["", "metadata.hermes."].map(|at| front.values(&format!("{at}prerequisites.{key}"))).concat();
        let programs = [front.openclaw("requires.bins"), hermes("commands")].concat();
        let mut programs: Vec<_> = programs.iter().map(|program| vec![one_line(program, MAX_HELP_BYTES)]).collect();
        programs.extend(Some(front.openclaw("requires.anybins")).filter(|any| !any.is_empty()));
        let mut secrets = [front.openclaw("requires.env"), front.openclaw("primaryenv"), hermes("env_vars")].concat();
        let (mut optional_secrets, mut help) = (Vec::new(), Vec::new());
        for list in HERMES_VARIABLES {
            secrets.extend(front.values(list));
            for item in front.tables(list) {
                let first_of = |keys: &[&str]| keys.iter().find_map(|key| item.get(key).copied());
                let Some(name) = first_of(&["name", "env_var"]) else { continue };
                secrets.push(name.to_owned());
                // One that is "required for" some uses is not required for the others.
                let is_optional = first_of(&["optional"]).is_some_and(|it| it.eq_ignore_ascii_case("true"));
                optional_secrets.extend((is_optional || item.contains_key("required_for")).then(|| name.to_owned()));
                let source = first_of(&["help", "provider_url", "url", "prompt"]);
                help.extend(source.map(|text| (name.to_owned(), one_line(text, MAX_HELP_BYTES))));
            }
        }
        // Such a name ends up in a command that the owner is told to run.
        if let Some(odd) = secrets.iter().find(|name| !name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_'))
        {
            return Err(io::Error::other(format!("it requires {odd:?}, which is not the name of a variable")));
        }
        secrets.sort();
        secrets.dedup();
        let system = |name: &String| one_line(name, MAX_HELP_BYTES).to_lowercase().replace("darwin", "macos");
        let mut systems = Vec::from_iter([front.values("platforms"), front.openclaw("os")].concat().iter().map(system));
        // Other authors use `platforms` for the chat services that a skill is meant for.
        systems.retain(|system| ["linux", "macos", "windows", "win32"].contains(&system.as_str()));
        Ok(Self { programs, secrets, optional_secrets, systems, help })
    }

    /// Lists the required programs that are not on `PATH`.
    pub fn missing_programs(&self) -> Vec<String> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let is_installed = |program: &String| std::env::split_paths(&path).any(|bin| bin.join(program).is_file());
        self.programs.iter().filter(|any| !any.iter().any(is_installed)).map(|any| any.join(" or ")).collect()
    }

    /// Lists the required secrets that are not among the `configured` ones.
    pub fn missing_secrets(&self, configured: &[String]) -> Vec<String> {
        let is_missing = |name: &&String| !configured.contains(name) && !self.optional_secrets.contains(name);
        self.secrets.iter().filter(is_missing).cloned().collect()
    }

    /// The systems that it is for, if this is none of them.
    pub fn other_system(&self) -> Option<String> {
        let fits = self.systems.is_empty() || self.systems.iter().any(|system| system == std::env::consts::OS);
        (!fits).then(|| self.systems.join(" or "))
    }

    /// Names all that is missing.
    pub fn lacks(&self, configured: &[String]) -> Vec<String> {
        [Vec::from_iter(self.other_system()), self.missing_programs(), self.missing_secrets(configured)].concat()
    }

    /// Tells the model what is missing, in sentences that each begin with a space.
    pub fn advice(&self, configured: &[String]) -> String {
        let mut advice = String::from_iter(self.other_system().map(|system| format!(" It runs only on {system}.")));
        advice.extend(self.missing_programs().iter().map(|program| format!(" {program} is not on PATH.")));
        for name in self.secrets.iter().filter(|name| !configured.contains(name)) {
            let optional = if self.optional_secrets.contains(name) { ", which is optional," } else { "" };
            advice += &format!(
                " {name}{optional} is not set: the owner can send it with /secret {name}, or set shell.secrets.{name}."
            );
            let help = self.help.iter().find(|(variable, _)| variable == name);
            advice.extend(help.map(|(_, help)| format!(" ({help})")));
        }
        advice
    }
}
