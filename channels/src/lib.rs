//! The chat platforms. An adapter translates and transports; retry, de-duplication, access and pacing are its caller's.

mod backfill;
mod config;
mod contract;
mod discord;
mod feishu;
mod incoming;
mod markup;
mod memo;
mod slack;
pub mod socket;
mod telegram;
mod transport;

use std::sync::Arc;

pub use config::ChannelConfig;
pub use contract::*;
pub use discord::PERMISSIONS as DISCORD_PERMISSIONS;
pub use feishu::SCOPES as FEISHU_SCOPES;
pub use slack::manifest as slack_manifest;
pub use transport::Clients;

/// Makes the adapter for the account in `[channels.NAME]`, without any I/O.
pub fn open(
    name: &str,
    config: &ChannelConfig,
    http: Clients,
    commands: &'static [Command],
) -> Result<Arc<dyn Channel>, Error> {
    match config.kind.as_deref().unwrap_or(name).trim().to_ascii_lowercase().as_str() {
        "telegram" => Ok(Arc::new(telegram::Telegram::new(name, config, http.calls, commands)?)),
        "discord" => Ok(Arc::new(discord::Discord::new(name, config, http, commands)?)),
        "slack" => Ok(Arc::new(slack::Slack::new(name, config, http, commands)?)),
        "feishu" => Ok(Arc::new(feishu::Feishu::new(name, config, http, feishu::FEISHU_URL)?)),
        "lark" => Ok(Arc::new(feishu::Feishu::new(name, config, http, feishu::LARK_URL)?)),
        kind => Err(Error::Account(format!(
            "there is no channel of the kind {kind:?}; set channels.{name}.kind to telegram, discord, slack, \
             feishu or lark"
        ))),
    }
}
