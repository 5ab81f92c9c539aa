//! `secrets.toml`: the secrets that the owner has sent in a chat. The config names them like variables.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use providers::Preset;
use secrecy::{ExposeSecret, SecretString};

use super::secrets::names_secret;
use super::source::{Source, process_environment};
use super::{Config, ConfigError};
use crate::home::Home;

const HEADING: &str = "# Secrets that were sent in a chat. config.toml can name each as ${NAME}.\n";
const MAX_NAME_BYTES: usize = 64;
/// With these two limits the file stays below the size that can be read, even if every character is escaped.
const MAX_VALUE_BYTES: usize = 8 << 10;
const MAX_TOTAL_BYTES: usize = 128 << 10;

#[derive(Clone, Debug, Default)]
pub struct SavedSecrets(Arc<BTreeMap<String, SecretString>>);

impl SavedSecrets {
    pub fn read(home: &Home) -> Result<Self, ConfigError> {
        let Some(Source { file, text }) = Source::read(&home.secrets_file())? else { return Ok(Self::default()) };
        // The parser's message would quote a secret.
        let secrets: Option<BTreeMap<String, SecretString>> = toml_edit::de::from_str(&text).ok();
        let secrets = secrets.filter(|secrets| secrets.keys().all(|name| is_name(name)));
        let malformed = || ConfigError::about_file(&file, "it must have lines of NAME_IN_CAPITALS = \"value\"");
        secrets.map(|secrets| Self(secrets.into())).ok_or_else(malformed)
    }

    /// Reads a secret's name in any letter case. The error says what a name looks like.
    pub fn parse_name(typed: &str) -> Result<String, String> {
        let name = typed.trim().trim_start_matches(['$', '{']).trim_end_matches('}').to_ascii_uppercase();
        if !is_name(&name) {
            return Err(format!(
                "A secret's name has up to {MAX_NAME_BYTES} letters, digits and _, as in MAIL_PASSWORD."
            ));
        }
        // A secret takes the place of the variable of its name, which must not be one like PATH or HOME.
        if process_environment(&name).is_some() && !names_secret(&name.to_lowercase()) {
            return Err(format!("{name} is an environment variable, so choose another name, such as {name}_SECRET."));
        }
        Ok(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Hides even those that are too short to be masked everywhere, in a text that may well be one of them.
    pub fn hide_in(&self, text: &str) -> String {
        let values = self.0.values().map(ExposeSecret::expose_secret).filter(|value| !value.is_empty());
        let mut values: Vec<&str> = values.collect();
        // The longest first, or a PIN that is a part of a password would leave the rest of that showing.
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        values.into_iter().fold(text.to_owned(), |text, value| text.replace(value, "[secret]"))
    }

    pub(super) fn values(&self) -> impl Iterator<Item = SecretString> {
        self.0.values().cloned()
    }

    pub(super) fn value(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(ExposeSecret::expose_secret)
    }

    /// What `${NAME}` stands for. A secret comes first, since it may have been sent to replace a variable's stale key.
    pub(super) fn variable(&self, name: &str) -> Option<String> {
        self.value(name).map(str::to_owned).or_else(|| process_environment(name))
    }

    /// The names of the secrets that only one of the two has, or has with another value.
    pub(super) fn differences(&self, other: &Self) -> Vec<String> {
        let names = self.names().chain(other.names());
        names.filter(|name| self.value(name) != other.value(name)).map(str::to_owned).collect()
    }

    /// Saves a secret, or with `None` deletes it, unless that would break a config that works.
    pub fn change(home: &Home, name: &str, value: Option<&str>) -> Result<()> {
        let is_usable = |value: &str| value.len() <= MAX_VALUE_BYTES && !value.contains('\0');
        ensure!(value.is_none_or(is_usable), "a secret is text of at most {} KiB", MAX_VALUE_BYTES >> 10);
        let _lock = home.lock("secrets")?;
        let former = Self::read(home)?;
        let mut secrets = BTreeMap::from_iter(former.0.iter().map(|(name, it)| (name.as_str(), it.expose_secret())));
        let was_there = secrets.remove(name).is_some();
        ensure!(was_there || value.is_some(), "there is no saved secret {name}");
        secrets.extend(value.map(|value| (name, value)));
        let bytes: usize = secrets.iter().map(|(name, value)| name.len() + value.len()).sum();
        ensure!(
            bytes <= MAX_TOTAL_BYTES || value.is_none(),
            "the secrets may have {} KiB in all",
            MAX_TOTAL_BYTES >> 10
        );

        let changed = secrets.iter().map(|(name, value)| ((*name).to_owned(), SecretString::from(*value)));
        if let Err(error) = Config::load_with(home, &Self(Arc::new(changed.collect())))
            && Config::load_with(home, &former).is_ok()
        {
            let why = super::secrets::without_traces(error.to_string(), value);
            anyhow::bail!("the config uses {name}, and would no longer load: {why}");
        }
        let (file, text) = (home.secrets_file(), format!("{HEADING}{}", toml_edit::ser::to_string(&secrets)?));
        // A link to a file that a cluster shares stays a link.
        let file = file.canonicalize().unwrap_or(file);
        tools::write_atomically(&file, |new| new.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", file.display()))
    }
}

impl Config {
    /// Gives the secrets to commands, and to the providers that look for their key in a variable of the same name.
    pub(super) fn with_secrets(mut self, secrets: &SavedSecrets) -> Self {
        for (name, value) in secrets.0.iter() {
            self.shell.secrets.entry(name.clone()).or_insert_with(|| value.clone());
        }
        for (name, provider) in self.providers.iter_mut().filter(|(_, provider)| provider.api_key.0.is_empty()) {
            let preset = Preset::named(provider.kind.as_deref().unwrap_or(name));
            let key = preset.iter().flat_map(|preset| preset.key_variables).find_map(|name| secrets.0.get(*name));
            provider.api_key.0.extend(key.cloned());
        }
        Self { saved_secrets: secrets.clone(), ..self }
    }
}

fn is_name(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
}
