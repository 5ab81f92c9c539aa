//! The chat platforms. An adapter translates and transports; retry, de-duplication, access and pacing are its caller's.

mod config;
mod contract;
mod markup;
mod telegram;

use std::sync::Arc;

pub use config::ChannelConfig;
pub use contract::*;

/// Makes the adapter for the account in `[channels.NAME]`, without any I/O. `http` must have no overall timeout.
pub fn open(
    name: &str,
    config: &ChannelConfig,
    http: reqwest::Client,
    commands: &'static [Command],
) -> Result<Arc<dyn Channel>, Error> {
    match config.kind.as_deref().unwrap_or(name).trim().to_ascii_lowercase().as_str() {
        "telegram" => Ok(Arc::new(telegram::Telegram::new(name, config, http, commands)?)),
        kind => Err(Error::Account(format!(
            "there is no channel of the kind {kind:?}; set channels.{name}.kind to \"telegram\""
        ))),
    }
}
