//! A `[mcp.NAME]` table.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::num::NonZeroU32;
use std::time::Duration;

use reqwest::header::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::servers::config::{check_name, header_map, secret_in, web_address};

const DEFAULT_TIMEOUT_SECONDS: u32 = 120;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpConfig {
    pub(super) command: Option<String>,
    pub(super) args: Vec<String>,
    pub(super) env: BTreeMap<String, SecretString>,
    pub(super) cwd: Option<String>,
    pub(super) url: Option<SecretString>,
    headers: BTreeMap<String, SecretString>,
    pub(super) description: Option<String>,
    timeout_seconds: Option<NonZeroU32>,
}

impl McpConfig {
    /// Describes a mistake that parsing the table does not catch.
    pub fn problem(&self, name: &str) -> Option<String> {
        let problem = match (&self.command, &self.url) {
            _ if let Err(why) = check_name(name) => return Some(why),
            (None, None) | (Some(_), Some(_)) => "a server has either a `command` or a `url`",
            (Some(command), _) if command.trim().contains(' ') && !command.starts_with(['/', '~']) => {
                "`command` is the program alone; what follows it goes in `args`, as a list"
            }
            (Some(_), _) if !self.headers.is_empty() => "`headers` go with a `url`; a program takes `env`",
            (_, Some(url)) if let Err(why) = web_address(url) => return Some(why),
            (_, Some(_)) if !self.env.is_empty() || !self.args.is_empty() || self.cwd.is_some() => {
                "`args`, `env` and `cwd` go with a `command`; a `url` takes `headers`"
            }
            _ => return self.header_map().err(),
        };
        Some(problem.into())
    }

    /// The values to mask in every output.
    pub fn secrets(&self) -> impl Iterator<Item = SecretString> {
        self.env.iter().chain(&self.headers).filter_map(secret_in)
    }

    pub(super) fn header_map(&self) -> Result<HeaderMap, String> {
        header_map(&self.headers)
    }

    pub(super) fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.map_or(DEFAULT_TIMEOUT_SECONDS, NonZeroU32::get).into())
    }

    /// This value changes when the table starts to describe a different server.
    pub(super) fn identity(&self) -> impl Hash {
        (&self.command, &self.args, self.url.as_ref().map(ExposeSecret::expose_secret))
    }
}
