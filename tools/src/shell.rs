//! The `shell` tool runs bash in the sandbox, and lets the model ask for more access.
//!
//! A call becomes a [`Request`], whose needs the policy checks. An allowed request becomes a [`supervisor::Plan`] for a
//! supervisor process, which starts bash and kills everything that bash started before it exits.

mod capture;
pub(crate) mod environment;
mod hints;
mod limits;
mod processes;
mod readable;
mod request;
mod sandbox;
pub(crate) mod supervisor;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use secrecy::SecretString;
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

use self::environment::Environment;
use self::request::Request;
use self::sandbox::Sandbox;
use crate::paths::real_path;
use crate::{Action, Caller, Capability, Intent, PolicyConfig, Role, Spec, Tool};
use crate::{helper_command, parse_arguments};

const NAME: &str = "shell";
/// The result of a command that succeeded and printed nothing.
pub const NO_OUTPUT: &str = "[Done, with no output.]";

/// Linux passes no argument longer than 128 KiB.
const MAX_COMMAND_BYTES: usize = 128_000;
const MAX_PATHS: usize = 32;

/// The `[shell]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ShellConfig {
    pub timeout_seconds: NonZeroU32,
    /// The secrets that a command may ask for as environment variables, by name.
    pub secrets: BTreeMap<String, SecretString>,
}

impl Default for ShellConfig {
    fn default() -> Self {
        Self { timeout_seconds: const { NonZeroU32::new(3600).expect("it is not zero") }, secrets: BTreeMap::new() }
    }
}

impl ShellConfig {
    /// The values to mask in every output.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretString> {
        self.secrets.values()
    }

    pub fn secret_names(&self) -> Vec<String> {
        self.secrets.keys().cloned().collect()
    }

    /// Finds a secret whose name is not a valid variable name.
    pub fn misnamed_secret(&self) -> Option<&str> {
        let is_variable = |name: &str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        self.secrets.keys().map(String::as_str).find(|name| !is_variable(name))
    }
}

/// The `shell` tool. `home` is steadyclaw's own folder, which no sandboxed command may see into.
pub fn shell_tool(config: &ShellConfig, policy: &PolicyConfig, home: &Path) -> Arc<dyn Tool> {
    Arc::new(Shell::new(config, policy, home))
}

/// Whether this machine can sandbox a command. If it cannot, every command needs approval.
pub fn has_sandbox() -> bool {
    Sandbox::detect().is_some()
}

struct Shell {
    spec: Spec,
    /// For those whose commands never run in a sandbox.
    unconfined_spec: Spec,
    config: ShellConfig,
    policy: PolicyConfig,
    home: PathBuf,
    environment: Arc<Environment>,
    sandbox: Option<Sandbox>,
    supervisor: fn() -> io::Result<Command>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    command: String,
    network: Option<bool>,
    read: Option<Vec<String>>,
    write: Option<Vec<String>>,
    secrets: Option<Vec<String>>,
    unsandboxed: Option<bool>,
    skill: Option<String>,
    timeout: Option<u32>,
}

impl Shell {
    fn new(config: &ShellConfig, policy: &PolicyConfig, home: &Path) -> Self {
        Self {
            spec: spec(config, true),
            unconfined_spec: spec(config, false),
            config: config.clone(),
            policy: policy.clone(),
            home: home.to_owned(),
            environment: Arc::new(Environment::new(std::env::vars_os())),
            sandbox: Sandbox::detect(),
            supervisor: || helper_command(supervisor::NAME),
        }
    }

    /// Lists the assistant's own folders, including the targets of any symbolic links in its home.
    fn private(&self, caller: &Caller) -> Vec<PathBuf> {
        let moved = readable::children(&self.home).filter(|entry| entry.is_symlink());
        moved.chain([self.home.clone(), caller.workspace.clone()]).filter_map(|path| real_path(&path)).collect()
    }

    /// Returns the capabilities for the paths and the network access that a sandboxed command asked for.
    fn needs_of(&self, arguments: &Arguments, caller: &Caller, private: &[PathBuf]) -> Result<Vec<Capability>, String> {
        let own =
            [(Capability::Write as fn(_) -> _, &caller.files), (Capability::Read, &caller.workspace.join("skills"))]
                .map(|(access, folder)| real_path(folder).map(access));
        let reads = arguments.read.iter().flatten().map(|path| (path, Capability::Read as fn(_) -> _));
        let writes = arguments.write.iter().flatten().map(|path| (path, Capability::Write as fn(_) -> _));
        let mut needs = Vec::from_iter(arguments.network.unwrap_or(false).then_some(Capability::Network));
        for (count, (asked, access)) in writes.chain(reads).enumerate() {
            if count == MAX_PATHS {
                return Err(format!("The limit is {MAX_PATHS} paths. Ask for a folder that holds them."));
            }
            let path = real_path(&caller.files.join(self.environment.expand_home(asked)))
                .ok_or_else(|| format!("{asked:?} is not a usable path."))?;
            let need = access(path.clone());
            if own.iter().flatten().chain(&needs).any(|held| held.covers(&need)) {
                continue;
            } else if private.iter().any(|private| private.starts_with(&path) || path.starts_with(private)) {
                return Err(format!(
                    "{asked:?} would expose the assistant's own config, data or persona, which the sandbox never \
                     allows. Ask for a narrower path, or use the file tools."
                ));
            } else if !path.exists() {
                return Err(format!("{asked:?} does not exist. To create it, ask to write the folder above it."));
            }
            needs.push(need);
        }
        Ok(needs)
    }

    fn secret(&self, name: &str) -> Result<(String, SecretString), String> {
        let unknown = || {
            let known = self.config.secret_names();
            format!(
                "There is no secret {name:?}, only {known:?}. The owner can send it with /secret {name}, or add it \
                 under [shell.secrets] in the config."
            )
        };
        Ok((name.into(), self.config.secrets.get(name).ok_or_else(unknown)?.clone()))
    }
}

impl Tool for Shell {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn spec_for(&self, caller: &Caller) -> &Spec {
        let is_confined = self.sandbox.is_some() && !self.policy.trusts_fully(caller.role);
        if is_confined { &self.spec } else { &self.unconfined_spec }
    }

    fn offered_to(&self, caller: &Caller) -> bool {
        caller.role == Role::Owner || self.policy.opens_to_members(NAME)
    }

    fn prepare(&self, arguments: &str, caller: &Caller) -> Result<Action, String> {
        let arguments: Arguments = parse_arguments(arguments)?;
        if arguments.command.len() > MAX_COMMAND_BYTES {
            return Err(format!("The limit for a command is {MAX_COMMAND_BYTES} bytes. Use write_file for long text."));
        }
        let skips_sandbox = arguments.unsandboxed.unwrap_or(false) || self.policy.trusts_fully(caller.role);
        let sandbox = self.sandbox.filter(|_| !skips_sandbox);
        let private = self.private(caller);
        let secrets: BTreeMap<_, _> =
            arguments.secrets.iter().flatten().map(|name| self.secret(name)).collect::<Result<_, _>>()?;
        let mut needs = match sandbox {
            Some(_) => self.needs_of(&arguments, caller, &private)?,
            None => vec![Capability::Unsandboxed],
        };
        needs.extend(secrets.keys().cloned().map(Capability::Secret));

        let longest = self.config.timeout_seconds.get();
        let request = Request {
            command: arguments.command,
            timeout_seconds: arguments.timeout.filter(|asked| (1..longest).contains(asked)).unwrap_or(longest),
            needs: needs.clone(),
            secrets,
            sandbox,
            home: self.home.clone(),
            private,
            caller: caller.clone(),
            environment: self.environment.clone(),
        };
        let skill = arguments.skill.filter(|skill| !skill.is_empty());
        let intent = Intent { tool: NAME.into(), summary: request.summary(), needs, skill, ..Intent::default() };
        Ok(Action { intent, run: Box::pin(request.run(self.supervisor)) })
    }
}

fn spec(config: &ShellConfig, is_confined: bool) -> Spec {
    let reach = if is_confined {
        "It is sandboxed: no network, and only that folder, a private $HOME and a throwaway $TMPDIR. For more, set \
         network, read/write (paths) or unsandboxed on each call that needs it; the owner may be asked."
    } else {
        "It has the network and all of the owner's files."
    };
    let mut description = format!(
        "Run bash in this chat's folder. {reach} Name the skill that you follow. Its processes and its cd end with it."
    );
    let (text, flag) = (json!({"type": "string"}), json!({"type": "boolean"}));
    let mut properties =
        json!({"command": text, "skill": text, "timeout": {"type": "integer", "description": "seconds"}});
    if is_confined {
        let list = json!({"type": "array", "items": text});
        for (name, kind) in [("network", &flag), ("read", &list), ("write", &list), ("unsandboxed", &flag)] {
            properties[name] = kind.clone();
        }
    }
    if !config.secrets.is_empty() {
        description.push_str(" `secrets` sets saved ones as variables.");
        let names = Vec::from_iter(config.secrets.keys());
        properties["secrets"] = json!({"type": "array", "items": {"type": "string", "enum": names}});
    }
    let parameters = json!({"type": "object", "properties": properties, "required": ["command"]});
    Spec { name: NAME.into(), description, parameters }
}
