//! Model providers: one neutral transcript, the wire formats that carry it, and the router that chooses among them.
//!
//! A request passes through `router` (which picks the model and key), `adapt` (which fits the transcript to that
//! model), `wire` (which writes its format) and `stream` (which reads the answer, under deadlines and limits). Whatever
//! goes wrong on the way becomes a `Fault`, whose kind decides what the router does next.

mod adapt;
mod call;
mod catalog;
mod config;
mod discovery;
mod embed;
mod fault;
mod message;
mod nesting;
mod partial_reply;
mod presets;
mod provider;
mod router;
mod setup;
mod stream;
#[cfg(test)]
mod tests;
mod tokens;
mod wire;

pub use call::{Completion, Failure, Progress, Request, Thinking, ToolSpec, Usage};
pub use catalog::Price;
pub use config::{ApiKeys, ModelConfig, ProviderConfig, SetupError};
pub use discovery::ModelInfo;
pub use embed::Embedder;
pub use message::{Image, Message, Origin, Picture, Reply, Seal, Thought, ToolCall, ToolResult, UserMessage};
pub use presets::{PRESETS, Preset};
pub use router::{Diagnosis, Router};
pub use tokens::estimate_tokens;
pub use wire::Format;
