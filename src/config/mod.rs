//! `config.toml`: what it may hold, and whether that makes sense. Each crate owns the shape of its own tables.

mod agents;
mod changes;
mod diff;
mod edit;
mod error;
mod gateway;
mod hooks;
mod memory;
mod merge;
mod quiet_hours;
mod reloads;
mod saved_secrets;
mod secrets;
mod source;
#[cfg(test)]
mod tests;
mod tool_names;
mod typed;
mod variables;

use std::collections::BTreeMap;

use channels::ChannelConfig;
use jiff::tz::TimeZone;
use providers::{PRESETS, ProviderConfig, Router};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use toml_edit::Table;
use tools::{McpConfig, PolicyConfig, RapConfig, ShellConfig, WebConfig, overlap};

pub use self::agents::{MAIN_AGENT, NamedAgent};
pub use self::changes::Changes;
use self::changes::Written;
pub use self::diff::ChangedKey;
pub use self::edit::Draft;
use self::error::Problem;
pub use self::error::{ConfigError, advice, nearest};
pub use self::gateway::Gateway;
pub use self::hooks::HookConfig;
pub use self::memory::{Backend, MemoryConfig};
pub use self::quiet_hours::QuietHours;
pub use self::reloads::Reloads;
pub use self::saved_secrets::SavedSecrets;
pub use self::source::saved_text;
use self::source::{Environment, Source, process_environment};
pub use self::tool_names::CANCEL_SUBSCRIPTION;
pub use self::typed::Edit;
use crate::chat_name::{TERMINAL, WORKERS, is_api};
use crate::home::Home;
use crate::http;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub agent: Agent,
    pub agents: BTreeMap<String, NamedAgent>,
    pub providers: BTreeMap<String, ProviderConfig>,
    pub channels: BTreeMap<String, ChannelConfig>,
    pub limits: Limits,
    pub memory: MemoryConfig,
    pub policy: PolicyConfig,
    pub shell: ShellConfig,
    pub web: WebConfig,
    pub mcp: BTreeMap<String, McpConfig>,
    pub rap: BTreeMap<String, RapConfig>,
    pub gateway: Gateway,
    pub hooks: BTreeMap<String, HookConfig>,
    pub store: StoreConfig,
    #[serde(skip)]
    pub saved_secrets: SavedSecrets,
    #[serde(skip)]
    written: Written,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    /// `provider/model`
    pub model: String,
    pub fallbacks: Vec<String>,
    /// For side work, such as summaries.
    pub cheap_model: Option<String>,
    /// For voice messages. Default: that of a configured provider which has one.
    pub transcription_model: Option<String>,
    pub timezone: Option<String>,
    pub quiet_hours: Option<QuietHours>,
}

/// A cap on tokens or dollars that is 0 is no cap.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub daily_tokens: u64,
    pub member_daily_tokens: u64,
    pub daily_dollars: f64,
    pub member_daily_dollars: f64,
    pub turn_steps: u32,
    pub turn_tokens: u64,
    pub max_slices: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            daily_tokens: 20_000_000,
            member_daily_tokens: 1_000_000,
            daily_dollars: 0.0,
            member_daily_dollars: 0.0,
            turn_steps: 100,
            turn_tokens: 5_000_000,
            max_slices: 512,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreConfig {
    pub url: Option<SecretString>,
}

impl Agent {
    /// In the order in which they are asked.
    pub fn models(&self) -> Vec<String> {
        [&self.model].into_iter().chain(&self.fallbacks).cloned().collect()
    }

    /// Loading has seen to it that a named zone exists.
    pub fn zone(&self) -> TimeZone {
        self.timezone.as_deref().and_then(|name| TimeZone::get(name).ok()).unwrap_or_else(TimeZone::system)
    }
}

impl StoreConfig {
    /// Reads `[store]` alone, so it needs neither a config nor the variables that the other tables name.
    pub fn load(home: &Home) -> Result<Self, ConfigError> {
        // A mistyped `[store]` is kept, and refused, or we would open the wrong database.
        Ok(Config::load_tables(home, |name| nearest(name, &["store"]).is_some())?.store)
    }
}

impl Config {
    /// Reads some of the tables, and leaves the others at their defaults.
    pub fn load_tables(home: &Home, is_wanted: impl Fn(&str) -> bool) -> Result<Self, ConfigError> {
        let Some(source) = Source::read(&home.config_file())? else { return Ok(Self::default()) };
        let secrets = SavedSecrets::read(home)?;
        let read = || {
            let mut root = source.parse()?;
            root.retain(|name, _| is_wanted(name));
            Self::read(&mut root, &secrets, &process_environment)
        };
        read().map_err(|problem| source.explain(problem))
    }

    pub fn load(home: &Home) -> Result<Self, ConfigError> {
        Self::load_with(home, &SavedSecrets::read(home)?)
    }

    fn load_with(home: &Home, secrets: &SavedSecrets) -> Result<Self, ConfigError> {
        let file = home.config_file();
        let missing = || ConfigError::about_file(&file, "there is no such file; `steadyclaw init` makes it");
        Self::from_source(&Source::read(&file)?.ok_or_else(missing)?, secrets, &process_environment)
    }

    /// What must appear in no log, transcript or chat. [`Router::secrets`] has the providers'.
    pub fn secrets(&self) -> Vec<SecretString> {
        let url = self.store.url.as_ref().and_then(|url| reqwest::Url::parse(url.expose_secret()).ok());
        // With its punctuation, because a database's password is often a plain word, such as "postgres".
        let password = url.as_ref().and_then(reqwest::Url::password).map(|word| format!(":{word}@").into());
        self.channels
            .values()
            .flat_map(ChannelConfig::secrets)
            .chain(self.shell.secrets().chain(self.web.secrets()).cloned())
            .chain(self.mcp.values().flat_map(McpConfig::secrets))
            .chain(self.hooks.values().flat_map(HookConfig::secrets))
            .chain(self.rap.values().flat_map(RapConfig::secrets))
            .chain(self.saved_secrets.values())
            .chain(password)
            .collect()
    }

    fn from_source(source: &Source, secrets: &SavedSecrets, environment: Environment) -> Result<Self, ConfigError> {
        let load = || {
            let mut root = source.parse()?;
            let config =
                Self { written: Written(source.text.as_str().into()), ..Self::read(&mut root, secrets, environment)? };
            config.problems(&root).into_iter().next().or_else(|| config.missing_key(&root)).map_or(Ok(config), Err)
        };
        load().map_err(|problem| source.explain(problem))
    }

    fn read(root: &mut Table, secrets: &SavedSecrets, environment: Environment) -> Result<Self, Problem> {
        let unset = source::expand(root, &|name| secrets.value(name).map(str::to_owned).or_else(|| environment(name)));
        let config = Self::shaped(root)?.with_secrets(secrets);
        unset.into_iter().next().map_or(Ok(config), Err)
    }

    /// A preset that a model names needs no table of its own.
    fn shaped(root: &Table) -> Result<Self, Problem> {
        let mut config: Self = source::deserialize(root.clone())?;
        for model in Vec::from_iter(config.models_by_key().into_iter().map(|(_, model)| model.clone())) {
            let provider = model.split('/').next().unwrap_or_default();
            let has_table = config.providers.keys().any(|name| name.eq_ignore_ascii_case(provider));
            if !has_table && PRESETS.iter().any(|preset| preset.name.eq_ignore_ascii_case(provider)) {
                config.providers.insert(provider.to_owned(), ProviderConfig::default());
            }
        }
        Ok(config)
    }

    /// What has the right shape and still cannot work. No service is called.
    fn problems(&self, root: &Table) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut report = |path: &[&str], why: Option<String>| {
            problems.extend(why.map(|why| Problem::new(source::locate(root, path), why)));
        };
        for (name, provider) in &self.providers {
            let alone = BTreeMap::from([(name.clone(), provider.clone())]);
            report(&["providers", name], Router::new(&alone, &http::client).err().map(|error| error.to_string()));
        }
        for (name, account) in &self.channels {
            let is_taken = name.starts_with(TERMINAL);
            report(&["channels", name], is_taken.then(|| format!("\"{TERMINAL}\" is the terminal's own name")));
            report(
                &["channels", name],
                (name == WORKERS).then(|| format!("\"{WORKERS}\" is the name of tasks' own sessions")),
            );
            report(
                &["channels", name],
                is_api(name).then(|| format!("\"{name}\" is the name of the API's own sessions")),
            );
            let open = |client| channels::open(name, account, client, &[]).map_err(|error| error.to_string());
            report(&["channels", name], http::clients(account.proxy.as_deref()).and_then(open).err());
        }
        for (name, hook) in &self.hooks {
            report(&["hooks", name], hook.problem(name));
        }
        for (name, server) in &self.mcp {
            report(&["mcp", name], server.problem(name));
        }
        for (name, server) in &self.rap {
            report(&["rap", name], server.problem(name));
            let ours = self.gateway.base_url(None);
            let advice = || format!("a server on another machine cannot post its results to {ours}; set gateway.url");
            report(&["rap", name], (self.gateway.url.is_none() && !server.can_reach(&ours)).then(advice));
        }
        let zone = self.agent.timezone.as_deref().filter(|name| TimeZone::get(name).is_err());
        report(&["agent", "timezone"], zone.map(unknown_zone));
        for (key, count) in [("turn_steps", self.limits.turn_steps as usize), ("max_slices", self.limits.max_slices)] {
            let is_wrong = !(1..=1_000_000).contains(&count);
            report(&["limits", key], is_wrong.then(|| "expected a number from 1 to 1000000".into()));
        }
        for (key, why) in self.gateway.problems() {
            report(&["gateway", key], why);
        }
        let Limits { daily_dollars, member_daily_dollars, .. } = self.limits;
        for (key, dollars) in [("daily_dollars", daily_dollars), ("member_daily_dollars", member_daily_dollars)] {
            let is_wrong = !(0.0..=1e9).contains(&dollars);
            report(&["limits", key], is_wrong.then(|| "expected an amount such as 2.50, or 0 for no cap".into()));
        }
        for (name, agent) in &self.agents {
            report(&["agents", name, "serves"], self.wrong_place(name, agent));
            let refusal = Home::locate().ok().and_then(|home| agent.workspace(&home).err());
            report(&["agents", name, "workspace"], refusal.map(|error| error.to_string()));
        }
        for (key, why) in self.memory_problems() {
            report(&["memory", key], why);
        }
        for (key, model) in self.models_by_key() {
            report(&key, self.unknown_model(model));
        }
        for (key, why) in self.unknown_tools() {
            report(&key, Some(why));
        }
        if let Some(name) = self.shell.misnamed_secret() {
            let message = format!("`{name}` is to be a variable's name, so it can have only letters, digits and _");
            problems.push(Problem::beside_secret(source::locate(root, &["shell", "secrets", name]), message));
        }
        problems
    }

    /// The keys that name no tool, each with advice. Tools that cannot be set up are reported when they are.
    fn unknown_tools(&self) -> Vec<([&str; 3], String)> {
        let mut named = Vec::from_iter(self.policy.named_tools().map(|(table, tool)| (["policy", table, tool], tool)));
        for (name, agent) in &self.agents {
            named.extend(agent.tools.iter().flatten().map(|tool| (["agents", name, "tools"], tool.as_str())));
        }
        if named.is_empty() {
            return Vec::new();
        }
        let Ok(names) = Home::locate().map(|home| self.tool_names(&home)) else { return Vec::new() };
        let names = Vec::from_iter(names.iter().map(String::as_str));
        named.retain(|(_, tool)| !names.iter().any(|name| overlap(tool, name)));
        named.into_iter().map(|(key, tool)| (key, format!("there is no such tool; {}", advice(tool, &names)))).collect()
    }

    pub fn models_by_key(&self) -> Vec<(Vec<&str>, &String)> {
        let mut models = vec![(vec!["agent", "model"], &self.agent.model)];
        models.extend(self.agent.fallbacks.iter().map(|model| (vec!["agent", "fallbacks"], model)));
        models.extend(self.agent.cheap_model.iter().map(|model| (vec!["agent", "cheap_model"], model)));
        models.extend(self.agent.transcription_model.iter().map(|it| (vec!["agent", "transcription_model"], it)));
        for (name, agent) in &self.agents {
            models.extend(agent.cheap_model.iter().map(|model| (vec!["agents", name, "cheap_model"], model)));
            models.extend(agent.model.iter().map(|model| (vec!["agents", name, "model"], model)));
            models.extend(agent.fallbacks.iter().map(|model| (vec!["agents", name, "fallbacks"], model)));
        }
        models.extend(self.memory.embeddings.iter().map(|model| (vec!["memory", "embeddings"], model)));
        models
    }

    fn unknown_model(&self, model: &str) -> Option<String> {
        if model.is_empty() {
            return Some("no model is chosen; run `steadyclaw init`, or set agent.model to \"provider/model\"".into());
        }
        let Some((provider, _)) = model.split_once('/').filter(|(_, name)| !name.trim().is_empty()) else {
            let provider = self.providers.keys().next().map_or("provider", String::as_str);
            return Some(format!("a model is named with its provider, as in \"{provider}/MODEL\""));
        };
        let names = self.providers.keys().map(String::as_str);
        let is_known = names.clone().any(|name| name.eq_ignore_ascii_case(provider.trim()));
        let names: Vec<&str> = names.chain(PRESETS.iter().map(|preset| preset.name)).collect();
        (!is_known).then(|| format!("there is no [providers.{provider}]; {}", advice(provider, &names)))
    }

    /// Apart from the problems, because a variable mends it as well as a change to the file.
    fn missing_key(&self, root: &Table) -> Option<Problem> {
        let router = Router::new(&self.providers, &http::client).ok()?;
        let (key, error) =
            self.models_by_key().into_iter().find_map(|(key, model)| Some((key, router.check(model).err()?)))?;
        Some(Problem::new(source::locate(root, &key), error.to_string()))
    }
}

/// A text of the config as the daemon would read it here.
pub fn filled_in(text: &str) -> Result<String, String> {
    source::substitute(text, &process_environment).map(|text| text.trim().to_owned())
}

pub fn unknown_zone(wrong: &str) -> String {
    let names: Vec<String> = jiff::tz::db().available().map(|name| name.to_string()).collect();
    match nearest(&wrong.replace(' ', "_"), &names.iter().map(String::as_str).collect::<Vec<_>>()) {
        Some(meant) => format!("unknown time zone; did you mean `{meant}`?"),
        None => "unknown time zone; use a name such as Europe/Berlin".into(),
    }
}
