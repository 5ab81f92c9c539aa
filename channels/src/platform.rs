//! What the product knows of a platform before an account on it is opened.

use std::sync::Arc;

use reqwest::Url;

use crate::{Channel, ChannelConfig, Clients, Command, Error, PLATFORMS};

/// Each adapter describes its platform in one of these, and [`PLATFORMS`] lists them.
pub struct Platform {
    /// The `kind` in the config, the argument of `init`, and the usual name of its table under `channels`.
    pub name: &'static str,
    /// The name as people write it.
    pub title: &'static str,
    /// The credentials that an account needs, in the order in which `init` asks for them.
    pub credentials: &'static [Credential],
    /// Tells a new user how to get the credentials.
    pub guide: fn() -> String,
    /// Tells a new user how to open a chat with their bot, given its name. `init` goes on: "and send any message".
    pub first_chat: fn(&str, &ChannelConfig) -> String,
    /// Whether the text has the form of a user's id, so that `init --owner` can reject a name.
    pub is_user_id: fn(&str) -> bool,
    /// Makes the adapter for an account, without any I/O.
    pub(crate) open: fn(&Account) -> Result<Arc<dyn Channel>, Error>,
}

pub struct Credential {
    /// Its key in the account's table.
    pub key: &'static str,
    /// The environment variable in which `init` looks for it, after the platform's prefix.
    pub variable: &'static str,
    /// What `init` calls it.
    pub label: &'static str,
}

/// The platform that `init` offers when none is named. It has flags of its own, for scripts.
pub struct DefaultPlatform {
    pub platform: &'static Platform,
    pub token_flag: &'static str,
    pub api_url_flag: &'static str,
    pub api_url_help: &'static str,
}

/// Everything that an adapter is made from.
pub(crate) struct Account<'a> {
    /// The `NAME` in `[channels.NAME]`.
    pub name: &'a str,
    pub config: &'a ChannelConfig,
    pub http: Clients,
    pub commands: &'static [Command],
}

impl Account<'_> {
    /// Returns the name of the account's table in the config, for error messages.
    pub fn table(&self) -> String {
        format!("channels.{}", self.name)
    }

    /// Returns the account's `api_url`, without a trailing slash.
    pub fn api_url(&self, default: &str) -> Result<String, Error> {
        let url = self.config.api_url.as_deref().unwrap_or(default).trim().trim_end_matches('/');
        if !Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            return Err(Error::Account(format!("set {}.api_url to an address such as {default}", self.table())));
        }
        Ok(url.to_owned())
    }
}

impl Platform {
    pub fn named(name: &str) -> Option<&'static Self> {
        PLATFORMS.iter().copied().find(|platform| platform.name == name)
    }

    /// The full name of an environment variable, such as `SLACK_APP_TOKEN` for `APP_TOKEN`.
    pub fn variable(&self, suffix: &str) -> String {
        format!("{}_{suffix}", self.name.to_uppercase())
    }
}

impl PartialEq for Platform {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// Lists the platforms as a sentence would: "a, b or c".
pub(crate) fn one_of(platforms: &[&Platform]) -> String {
    let names: Vec<_> = platforms.iter().map(|platform| platform.name).collect();
    match names.split_last() {
        Some((last, others @ [_, ..])) => format!("{} or {last}", others.join(", ")),
        _ => names.concat(),
    }
}
