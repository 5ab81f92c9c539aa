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
    /// The same for every request of one conversation.
    pub cache_key: &'a str,
    /// `None` leaves it to the model.
    pub thinking: Option<Thinking>,
}

/// How hard a model should think. One that cannot follow the level answers without it.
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
    /// The text so far is void.
    Restart,
    /// An attempt failed or was dropped after its model had set to work. Providers bill that, so here is its estimate.
    Unfinished(&'a Completion),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Completion {
    pub reply: Reply,
    pub usage: Usage,
    /// The model ran into its output limit.
    pub cut_off: bool,
    /// In millionths of a dollar; `None` if the price is unknown.
    pub cost: Option<u64>,
    /// Why the first model did not answer, if another did.
    pub fallback: Option<String>,
}

/// In tokens; estimated where the provider does not count.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// Cached tokens included.
    pub input: u64,
    /// Read from the provider's cache.
    pub cached: u64,
    /// Written to the cache, where that has a price of its own.
    pub cache_written: u64,
    /// Thinking included.
    pub output: u64,
}

/// Why no model answered, by what the caller should do. The texts are for the chat, and hold no secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// Waiting may mend it.
    #[error("{why}")]
    Unavailable { why: String, retry_after: Option<Duration> },
    /// The provider has all the requests that it may have. [`crate::Router::vacancy`] tells when to ask again.
    #[error("{provider} is busy with other requests")]
    Busy { provider: String },
    /// The prompt must be shorter.
    #[error("{0}")]
    Overflow(String),
    /// Waiting will not mend it; the text says what will.
    #[error("{0}")]
    Permanent(String),
}
