//! The chat platforms. An adapter translates and transports. Its caller retries, deduplicates, checks access and paces.

mod backfill;
mod cache;
mod config;
mod contract;
mod describe;
mod discord;
mod feishu;
mod incoming;
mod markup;
mod platform;
mod slack;
pub mod socket;
mod telegram;
mod transport;

use std::sync::Arc;

pub use config::ChannelConfig;
pub use contract::{
    Address, Attachment, Attempt, Author, Body, Button, Channel, Chat, Chunk, Command, Download, Draft, DraftStyle,
    Drafts, Edit, Error, Event, FileLimits, Files, MAX_BACKFILL, MAX_KNOWN_CHATS, MissingPermission, Outgoing, Pace,
    Purpose, Quote, Reactions, Sink, Upload, image_type,
};
pub use feishu::SCOPES as FEISHU_SCOPES;
pub use markup::mend as mend_markdown;
use platform::Account;
pub use platform::{Credential, DefaultPlatform, Platform};
pub use slack::manifest as slack_manifest;
pub use telegram::DEFAULT;
pub use transport::Clients;

/// Every platform that has an adapter. The default one comes first.
pub const PLATFORMS: &[&Platform] =
    &[&telegram::TELEGRAM, &discord::DISCORD, &slack::SLACK, &feishu::FEISHU, &feishu::LARK];

/// Makes the adapter for the account in `[channels.NAME]`, without any I/O.
pub fn open(
    name: &str,
    config: &ChannelConfig,
    http: Clients,
    commands: &'static [Command],
) -> Result<Arc<dyn Channel>, Error> {
    let kind = config.kind.as_deref().unwrap_or(name).trim().to_ascii_lowercase();
    let platform = Platform::named(&kind).ok_or_else(|| {
        let known = platform::one_of(PLATFORMS);
        Error::Account(format!("there is no channel of the kind {kind:?}; set channels.{name}.kind to {known}"))
    })?;
    (platform.open)(&Account { name, config, http, commands })
}
