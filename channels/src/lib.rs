//! The chat platforms. An adapter translates and transports; retry, de-duplication, access and pacing are its caller's.

mod config;
mod contract;
pub mod markup;
pub mod socket;
mod telegram;
pub mod transport;

use std::sync::Arc;

pub use config::ChannelConfig;
pub use contract::*;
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
        kind => Err(Error::Account(format!(
            "there is no channel of the kind {kind:?}; set channels.{name}.kind to \"telegram\""
        ))),
    }
}
