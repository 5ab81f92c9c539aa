//! The chat platforms. An adapter translates and transports; retry, de-duplication, access and pacing are its caller's.

mod backfill;
mod config;
mod contract;
mod discord;
mod feishu;
mod incoming;
mod markup;
mod memo;
mod platform;
mod slack;
pub mod socket;
mod telegram;
mod transport;

use std::sync::Arc;

pub use config::ChannelConfig;
pub use contract::*;
pub use feishu::SCOPES as FEISHU_SCOPES;
pub use platform::{Credential, DefaultPlatform, Platform};
pub use slack::manifest as slack_manifest;
pub use telegram::setup::DEFAULT;
pub use transport::Clients;

/// Every platform that there is an adapter for. The default one comes first.
pub const PLATFORMS: &[&Platform] = &[
    &telegram::setup::TELEGRAM,
    &discord::setup::DISCORD,
    &slack::setup::SLACK,
    &feishu::setup::FEISHU,
    &feishu::setup::LARK,
];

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
    (platform.open)(platform::Account { name, config, http, commands })
}
