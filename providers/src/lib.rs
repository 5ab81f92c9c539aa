//! Model providers: one neutral transcript, the wire formats that carry it, and the router that chooses among them.
//!
//! A request goes `router` (which model and key) → `adapt` (the transcript as that model must see it) → `wire` (its
//! format) → `stream` (the answer, under deadlines and limits). Whatever goes wrong on the way becomes a `fault`, whose
//! kind decides what the router does next.

mod adapt;
mod call;
mod catalog;
mod config;
mod draft;
mod embed;
mod fault;
mod message;
mod nesting;
mod presets;
mod provider;
mod router;
mod setup;
mod stream;
mod survey;
#[cfg(test)]
mod tests;
mod tokens;
mod wire;

pub use call::*;
pub use catalog::Price;
pub use config::{ApiKeys, ModelConfig, ProviderConfig, SetupError};
pub use embed::Embedder;
pub use message::*;
pub use presets::{PRESETS, Preset};
pub use router::{Diagnosis, Router};
pub use survey::ModelInfo;
pub use tokens::estimate_tokens;
pub use wire::Format;
