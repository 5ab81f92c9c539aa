//! An OpenClaw on disk: where it is, its config, its secrets, and whether it is running.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Pid, getuid, test_kill_process};
use serde_json::Value;

use super::database::{Database, Query};
use super::files::{fields, items, word};
use super::{Report, database as openclaw, files};
use crate::config::filled_in;

/// What it has been called, the latest first.
const NAMES: [&str; 3] = ["openclaw", "clawdbot", "moltbot"];
const STATE: &str = "state/openclaw.sqlite";
const MAX_INCLUDE_DEPTH: usize = 10;
const MAX_INCLUDES: usize = 500;

pub struct Install {
    pub root: PathBuf,
    /// With its includes in place. What could not be read is `false`, which as a list or a switch admits nobody.
    pub config: Value,
    /// Whether all of the config could be read.
    pub is_whole: bool,
    config_file: PathBuf,
    /// Those of its own files. This process's are not among them.
    variables: HashMap<String, String>,
    state: Option<Database>,
}

impl Install {
    pub fn open(folder: Option<PathBuf>, report: &mut Report) -> Result<Self> {
        let (root, config_file) = locate(folder)?;
        let (mut includes, problems) = (MAX_INCLUDES, report.left.len());
        let config = read_config(&config_file, 0, &mut includes, report);
        let is_whole = report.left.len() == problems;
        let mut install = Self { root, config, is_whole, config_file, variables: HashMap::new(), state: None };
        install.state = install.database(&install.root.join(STATE), report);
        let env = &install.config["env"];
        let written = fields(env).chain(fields(&env["vars"]));
        install.variables.extend(written.filter_map(|(name, value)| Some((name.clone(), word(value)?))));
        for name in ["gateway.systemd.env", ".env"] {
            let text = report.attempt(name, files::text(&install.root.join(name))).flatten().unwrap_or_default();
            install.variables.extend(files::variables(&text).filter(|(_, value)| !value.is_empty()));
        }
        Ok(install)
    }

    /// How the report names a file.
    pub fn shown(&self, path: &Path) -> String {
        path.strip_prefix(&self.root).unwrap_or(path).display().to_string()
    }

    /// Null if the file is missing or damaged.
    pub fn json(&self, path: &Path, report: &mut Report) -> Value {
        report.attempt(self.shown(path), files::json(path)).unwrap_or_default()
    }

    pub fn listing(&self, folder: &Path, report: &mut Report) -> Vec<(String, PathBuf)> {
        report.attempt(self.shown(folder), files::listing(folder)).unwrap_or_default()
    }

    pub fn database(&self, file: &Path, report: &mut Report) -> Option<Database> {
        report.attempt(self.shown(file), file.is_file().then(|| Database::open(file)).transpose()).flatten()
    }

    /// From the database that all agents share. The older layout has none.
    pub fn list<const N: usize>(&self, query: Query<N>, report: &mut Report) -> Vec<[String; N]> {
        let rows = self.state.as_ref().map(|state| state.list(query)).transpose();
        report.attempt(STATE, rows).flatten().unwrap_or_default()
    }

    pub fn is_state_damaged(&self) -> bool {
        self.state.as_ref().map_or(self.root.join(STATE).exists(), |state| state.list(openclaw::PAIRED).is_err())
    }

    /// A text or a number of the config, with its variables filled in. `None` if one of them is not set.
    pub fn text(&self, value: &Value) -> Option<String> {
        filled_in(&self.rewritten(&word(value)?)).ok()
    }

    pub fn texts(&self, list: &Value) -> Vec<String> {
        items(list).iter().filter_map(|item| self.text(item).or_else(|| word(item))).collect()
    }

    /// A path into the folder where the install once was leads into the one where it is now.
    pub fn path(&self, value: &Value) -> Option<PathBuf> {
        let path = PathBuf::from(self.text(value)?);
        let is_root = |folder: &&Path| NAMES.iter().any(|name| folder.ends_with(format!(".{name}")));
        let moved = path.ancestors().find(is_root).and_then(|old| Some(self.root.join(path.strip_prefix(old).ok()?)));
        Some(moved.filter(|path| path.exists()).unwrap_or_else(|| self.root.join(without_tilde(&path))))
    }

    /// A variable as config.toml can have it: its value if OpenClaw's files hold that, or else a reference.
    pub fn variable(&self, name: &str) -> Option<String> {
        let reference = || std::env::var(name).is_ok_and(|it| !it.trim().is_empty()).then(|| format!("${{{name}}}"));
        self.variables.get(name).map(|value| literal(value)).or_else(reference)
    }

    /// A text, or a reference to a secret, as config.toml can have it.
    pub fn secret(&self, value: &Value) -> Result<Option<String>> {
        let id = word(&value["id"]).unwrap_or_default();
        let text = match (value["source"].as_str(), word(value)) {
            (Some("env"), _) => self.rewritten(&format!("${{{id}}}")),
            (Some("file"), _) => literal(&self.secret_in_file(&word(&value["provider"]).unwrap_or_default(), &id)?),
            (Some("store"), _) => {
                let stored = self.state.as_ref().map(|state| state.list(openclaw::SECRETS)).transpose()?;
                let stored = stored.into_iter().flatten().find(|[name, _]| *name == id);
                literal(&stored.with_context(|| format!("OpenClaw's secret store has no {id}"))?[1])
            }
            (Some(_), _) => bail!("a program supplies its secret, and none is run; set it up with `steadyclaw init`"),
            (None, Some(text)) => match text.strip_prefix('$').filter(|name| is_variable(name)) {
                Some(name) => self.rewritten(&format!("${{{name}}}")),
                None => self.rewritten(&text),
            },
            (None, None) => return Ok(value.as_bool().map(|switch| switch.to_string())),
        };
        filled_in(&text).map_err(|why| anyhow!("{why}; set it, and import again"))?;
        Ok(Some(text))
    }

    /// Whatever its config and its variables hold under a secret's name, whether or not that is carried.
    pub fn named_secrets(&self) -> Vec<String> {
        const ENDINGS: [&str; 5] = ["token", "key", "secret", "password", "authorization"];
        let is_secret = |name: &str| ENDINGS.iter().any(|ending| name.to_lowercase().ends_with(ending));
        let variables = self.variables.iter().filter(|(name, _)| is_secret(name));
        let (mut secrets, mut tables) = (Vec::from_iter(variables.map(|(_, it)| literal(it))), vec![&self.config]);
        while let Some(table) = tables.pop() {
            let named = fields(table).filter(|(name, _)| is_secret(name));
            secrets.extend(named.flat_map(|(_, value)| self.secret(value)).flatten());
            tables.extend(fields(table).map(|(_, value)| value).chain(table.as_array().into_iter().flatten()));
        }
        secrets
    }

    fn secret_in_file(&self, provider: &str, id: &str) -> Result<String> {
        let provider = &self.config["secrets"]["providers"][provider];
        let path = self.path(&provider["path"]).context("secrets.providers names no file for its secret")?;
        let found = match id {
            "value" => files::text(&path),
            pointer => files::json(&path).map(|secrets| secrets.pointer(pointer).and_then(word)),
        };
        let found = found.and_then(|secret| secret.with_context(|| format!("it lacks the secret {id}")));
        found.with_context(|| self.shown(&path))
    }

    /// From OpenClaw's notation to ours, in which a `${name}` in small letters would be a variable too.
    fn rewritten(&self, mut text: &str) -> String {
        let mut result = String::new();
        while let Some((before, after)) = text.split_once("${") {
            let variable = after.split_once('}').filter(|(name, _)| is_variable(name) && !before.ends_with('$'));
            result += before.strip_suffix('$').unwrap_or(before);
            result += &match variable {
                Some((name, _)) => self.variable(name).unwrap_or_else(|| format!("${{{name}}}")),
                None => literal("${"),
            };
            text = variable.map_or(after, |(_, rest)| rest);
        }
        result + text
    }

    /// Its gateway keeps a lock file: in its own folder, or in older versions among everyone's temporary files.
    pub fn running_process(&self) -> Option<i32> {
        let name = format!("openclaw-{}", getuid().as_raw());
        let own = files::listing(&self.root.join("tmp")).into_iter().flatten().map(|(_, folder)| (folder, true));
        own.chain([(std::env::temp_dir().join(name), false)]).find_map(|(folder, is_own)| {
            let locks = files::listing(&folder).into_iter().flatten();
            let locks = locks.filter(|(name, _)| name.starts_with("gateway.") && name.ends_with(".lock"));
            let is_its = |lock: &Value| {
                let config = lock["configPath"].as_str().and_then(|path| Path::new(path).canonicalize().ok());
                is_own || config.is_some_and(|path| self.config_file.canonicalize().is_ok_and(|own| own == path))
            };
            locks.flat_map(|(_, file)| files::json(&file)).filter(is_its).find_map(|lock| holder(&lock))
        })
    }
}

/// A lock outlasts a crash, and its id may have passed to another process. Linux tells them apart by their start.
fn holder(lock: &Value) -> Option<i32> {
    let id = i32::try_from(lock["pid"].as_u64()?).ok()?;
    let is_alive = test_kill_process(Pid::from_raw(id)?) != Err(rustix::io::Errno::SRCH);
    let status = std::fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
    let started = status.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(19));
    (is_alive && started.zip(word(&lock["startTime"])).is_none_or(|(now, then)| now == then)).then_some(id)
}

pub fn literal(text: &str) -> String {
    text.trim().replace("${", "$${")
}

pub fn is_variable(name: &str) -> bool {
    let is_capital = |c: char| c.is_ascii_uppercase() || c == '_';
    name.starts_with(is_capital) && name.chars().all(|c| is_capital(c) || c.is_ascii_digit())
}

pub fn without_tilde(path: &Path) -> PathBuf {
    path.strip_prefix("~").ok().zip(std::env::home_dir()).map_or(path.to_owned(), |(rest, home)| home.join(rest))
}

/// The state folder, and the config file.
fn locate(folder: Option<PathBuf>) -> Result<(PathBuf, PathBuf)> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    let mut config = variable("OPENCLAW_CONFIG_PATH").filter(|_| folder.is_none()).map(PathBuf::from);
    let profile = variable("OPENCLAW_PROFILE").filter(|name| name != "default").map(|it| format!("~/.openclaw-{it}"));
    let usual = || NAMES.iter().map(|name| format!("~/.{name}").into()).find(|it: &PathBuf| without_tilde(it).is_dir());
    let named = folder.or(variable("OPENCLAW_STATE_DIR").or(profile).map(PathBuf::from)).or_else(usual);
    let advice = "name its state folder, as in `steadyclaw import openclaw ~/.openclaw-work`";
    let named = without_tilde(&named.with_context(|| format!("there is no ~/.openclaw; {advice}"))?);
    let mut root = named.canonicalize().with_context(|| format!("cannot open {}", named.display()))?;
    if root.is_file() {
        config = Some(root.clone());
        root.pop();
    }
    let usual = || NAMES.iter().map(|name| root.join(format!("{name}.json"))).find(|file| file.exists());
    let config = config.map(|file| without_tilde(&file)).or_else(usual);
    let is_install = config.is_some() || root.join("agents").is_dir();
    ensure!(is_install, "{} holds no openclaw.json; {advice}", root.display());
    let config = config.unwrap_or_else(|| root.join("openclaw.json"));
    Ok((root, config))
}

/// `budget`: how many more files may be included.
fn read_config(file: &Path, depth: usize, budget: &mut usize, report: &mut Report) -> Value {
    let mut read = || {
        ensure!(depth <= MAX_INCLUDE_DEPTH && *budget > 0, "its includes go in a circle, or are too many");
        *budget -= 1;
        let config = files::json(file)?;
        ensure!(!config.is_null(), "there is no such file");
        ensure!(depth > 0 || config.is_object(), "it is not a table in braces");
        Ok(config)
    };
    let mut config = report.attempt(file.display(), read()).unwrap_or(false.into());
    fill_includes(&mut config, &mut |name| read_config(&file.with_file_name(name), depth + 1, budget, report));
    config
}

fn fill_includes(value: &mut Value, read: &mut dyn FnMut(&str) -> Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| fill_includes(item, read)),
        Value::Object(fields) => {
            let names = fields.remove("$include");
            fields.values_mut().for_each(|field| fill_includes(field, read));
            let Some(names) = names else { return };
            let own = (!fields.is_empty()).then(|| value.take());
            let parts = Vec::from_iter(items(&names).iter().filter_map(word).map(|name| read(&name)).chain(own));
            // A part that is missing may have been the one that shut people out.
            let is_whole = parts.iter().all(|part| *part != false);
            *value = parts.into_iter().reduce(merge).filter(|_| is_whole).unwrap_or(false.into());
        }
        _ => {}
    }
}

fn merge(under: Value, over: Value) -> Value {
    match (under, over) {
        (Value::Array(under), Value::Array(over)) => [under, over].concat().into(),
        (Value::Object(mut under), Value::Object(over)) => {
            for (key, value) in over {
                let below = under.remove(&key).unwrap_or_default();
                under.insert(key, merge(below, value));
            }
            under.into()
        }
        (_, over) => over,
    }
}
