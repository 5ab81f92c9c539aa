//! One call to a model: what goes in, and what comes out.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Message, Reply};

#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    /// The models to try, in order, each as `provider/model`.
    pub models: &'a [String],
    pub system: &'a str,
    pub tools: &'a [ToolSpec<'a>],
    pub messages: &'a [Message],
    /// A key for the provider's prompt cache, which is the same for every request of one conversation.
    pub cache_key: &'a str,
    /// `None` leaves the thinking level to the model.
    pub thinking: Option<Thinking>,
    /// A limit for the answer, thinking included. The config's holds if it is lower.
    pub max_output_tokens: Option<u64>,
}

/// How hard a model should think. A model that does not support the level answers without it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Thinking {
    Off,
    Low,
    Medium,
    High,
}

#[derive(Clone, Copy, Debug)]
pub struct ToolSpec<'a> {
    pub name: &'a str,
    pub description: &'a str,
    /// A JSON Schema.
    pub parameters: &'a Value,
}

/// The reply as it is written.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    Text(&'a str),
    /// Discard the text so far.
    Restart,
    /// An attempt failed or was dropped after the model had started. Providers bill for that, so this estimates it.
    Unfinished(&'a Completion),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Completion {
    pub reply: Reply,
    pub usage: Usage,
    /// The model ran into its output limit.
    pub cut_off: bool,
    /// The cost in millionths of a dollar, or `None` if the price is unknown.
    pub cost: Option<u64>,
    /// Why the first model did not answer, if another did.
    pub fallback: Option<String>,
}

/// Token counts, which are estimated if the provider does not report them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// The input tokens, including cached ones.
    pub input: u64,
    /// The input tokens that were read from the provider's cache.
    pub cached: u64,
    /// The input tokens that were written to the cache, if the provider prices those separately.
    pub cache_written: u64,
    /// The output tokens, including thinking.
    pub output: u64,
}

/// Why no model answered, classified by what the caller should do. The texts are for the chat, and contain no secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// A later retry may succeed.
    #[error("{why}")]
    Unavailable { why: String, retry_after: Option<Duration> },
    /// The provider is at its limit of concurrent requests. [`crate::Router::vacancy`] tells when to ask again.
    #[error("{provider} is busy with other requests")]
    Busy { provider: String },
    /// The prompt must be shorter.
    #[error("{0}")]
    Overflow(String),
    /// Retrying will not help, and the text says what will.
    #[error("{0}")]
    Permanent(String),
}
