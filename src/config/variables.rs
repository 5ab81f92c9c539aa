//! Which environment variables the config depends on.

use std::cell::RefCell;
use std::collections::BTreeSet;

use providers::Preset;
use secrecy::SecretString;

use super::secrets::names_secret;
use super::source::{Source, process_environment};
use super::{Config, ConfigError, source};
use crate::home::Home;

impl Config {
    /// Those that the file names, and those in which a provider with no `api_key` looks for one. None need be set.
    pub fn variables(home: &Home) -> Result<BTreeSet<String>, ConfigError> {
        let Some(source) = Source::read(&home.config_file())? else { return Ok(BTreeSet::new()) };
        let names = RefCell::new(BTreeSet::new());
        // A text is read no further than its first variable that is not set.
        let record = |name: &str| {
            names.borrow_mut().insert(name.to_owned());
            Some(process_environment(name).unwrap_or_default())
        };
        let shaped = source.parse().and_then(|mut root| {
            source::expand(&mut root, &record);
            Self::shaped(&root)
        });
        let mut names = names.into_inner();
        // A file of the wrong shape is refused when it is loaded, and until then its variables are of use.
        for (name, provider) in shaped.iter().flat_map(|config| &config.providers) {
            let preset = Preset::named(provider.kind.as_deref().unwrap_or(name));
            let preset = preset.filter(|_| provider.api_key.0.is_empty());
            names.extend(preset.iter().flat_map(|preset| preset.key_variables).map(|name| (*name).to_owned()));
        }
        Ok(names)
    }

    /// The values of those whose names say that they are secret, wherever the file uses them.
    pub fn secret_variables(home: &Home) -> impl Iterator<Item = SecretString> {
        let names = Self::variables(home).into_iter().flatten().filter(|name| names_secret(&name.to_lowercase()));
        names.filter_map(|name| Some(process_environment(&name)?.trim().into()))
    }
}
