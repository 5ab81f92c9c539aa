//! `[memory]`

use std::collections::BTreeMap;

use providers::Embedder;
use serde::Deserialize;

use super::error::{advice, nearest};
use super::source::{Source, process_environment};
use super::{Config, ConfigError, MAIN_AGENT, SavedSecrets};
use crate::home::Home;
use crate::http;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MemoryConfig {
    /// On unless it is set.
    learn: Option<bool>,
    pub backend: Backend,
    /// `provider/model`
    pub embeddings: Option<String>,
    /// By agent, the others whose memory of the same person or group it may read.
    pub reads: BTreeMap<String, Vec<String>>,
}

impl MemoryConfig {
    pub fn learns(&self) -> bool {
        self.learn != Some(false) && self.backend != Backend::None
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    #[default]
    Store,
    Markdown,
    None,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Store => "store",
            Self::Markdown => "markdown",
            Self::None => "none",
        }
    }
}

impl Config {
    /// Only what memory needs. There need be no config, and no variable that another table names.
    pub fn load_for_memory(home: &Home) -> Result<Self, ConfigError> {
        let Some(source) = Source::read(&home.config_file())? else { return Ok(Self::default()) };
        let secrets = SavedSecrets::read(home)?;
        let read = || {
            let mut root = source.parse()?;
            let model = root.get("memory").and_then(|memory| memory.get("embeddings")?.as_str()).unwrap_or_default();
            let provider = model.split('/').next().unwrap_or_default().trim().to_owned();
            root.retain(|name, _| nearest(name, &["store", "memory", "agents", "providers"]).is_some());
            if let Some(providers) = root.get_mut("providers").and_then(|providers| providers.as_table_like_mut()) {
                let names = Vec::from_iter(providers.iter().map(|(name, _)| name.to_owned()));
                names
                    .iter()
                    .filter(|name| !name.eq_ignore_ascii_case(&provider))
                    .for_each(|it| drop(providers.remove(it)));
            }
            Self::read(&mut root, &secrets, &process_environment)
        };
        read().map_err(|problem| source.explain(problem))
    }

    pub fn unknown_agent(&self, name: &str) -> Option<String> {
        let agents = Vec::from_iter(self.agents.keys().map(String::as_str).chain([MAIN_AGENT]));
        (!agents.contains(&name)).then(|| format!("there is no [agents.{name}]; {}", advice(name, &agents)))
    }

    /// Each with its key in `[memory]`.
    pub(super) fn memory_problems(&self) -> [(&'static str, Option<String>); 2] {
        let mut named = self.memory.reads.iter().flat_map(|(reader, read)| read.iter().chain([reader]));
        let model = self.memory.embeddings.as_ref().filter(|model| self.unknown_model(model).is_none());
        let unusable = model.and_then(|model| Embedder::new(model, &self.providers, &http::client).err());
        [("reads", named.find_map(|name| self.unknown_agent(name))), ("embeddings", unusable.map(|it| it.to_string()))]
    }
}
