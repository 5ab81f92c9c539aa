//! One `[providers.NAME]` table.

use std::collections::BTreeMap;
use std::fmt;
use std::num::{NonZeroU32, NonZeroU64};

use secrecy::SecretString;
use serde::de::{SeqAccess, Visitor, value::SeqAccessDeserializer};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::{Format, Price};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderConfig {
    /// A preset's name, or `openai-compatible`. Default: the table's name.
    pub kind: Option<String>,
    pub base_url: Option<String>,
    /// Default: the preset's variable.
    pub api_key: ApiKeys,
    /// Default: the preset's.
    pub format: Option<Format>,
    pub proxy: Option<String>,
    pub headers: BTreeMap<String, SecretString>,
    /// Extra top-level fields for every request. Each replaces our field of the same name.
    pub body: Map<String, Value>,
    pub max_concurrent_requests: Option<NonZeroU32>,
    pub first_token_seconds: Option<NonZeroU32>,
    pub stall_seconds: Option<NonZeroU32>,
    /// The next three settings apply to every model that does not have its own.
    pub window: Option<NonZeroU64>,
    pub max_output_tokens: Option<NonZeroU64>,
    pub price: Option<Price>,
    pub models: BTreeMap<String, ModelConfig>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelConfig {
    pub window: Option<NonZeroU64>,
    pub max_output_tokens: Option<NonZeroU64>,
    pub price: Option<Price>,
}

impl ProviderConfig {
    pub(crate) fn model(&self, name: &str) -> ModelConfig {
        let own = self.models.get(name).copied().unwrap_or_default();
        ModelConfig {
            window: own.window.or(self.window),
            max_output_tokens: own.max_output_tokens.or(self.max_output_tokens),
            price: own.price.or(self.price),
        }
    }
}

/// API keys, which the config gives as one key or as a list.
#[derive(Clone, Debug, Default)]
pub struct ApiKeys(pub Vec<SecretString>);

impl From<&str> for ApiKeys {
    fn from(key: &str) -> Self {
        Self(vec![key.into()])
    }
}

impl<'de> Deserialize<'de> for ApiKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany;

        impl<'de> Visitor<'de> for OneOrMany {
            type Value = ApiKeys;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a key in quotes, or a list of keys")
            }

            fn visit_str<E>(self, key: &str) -> Result<ApiKeys, E> {
                Ok(key.into())
            }

            fn visit_seq<A: SeqAccess<'de>>(self, keys: A) -> Result<ApiKeys, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(keys)).map(ApiKeys)
            }
        }

        deserializer.deserialize_any(OneOrMany)
    }
}

/// A mistake in the configuration. The text names the setting, and holds no secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub(crate) String);
