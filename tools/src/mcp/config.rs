//! A `[mcp.NAME]` table.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroU32;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

const MAX_NAME_BYTES: usize = 24;
const DEFAULT_TIMEOUT_SECONDS: u32 = 120;
/// Variables also hold paths and switches, which must not be masked. So a secret is told by its name.
const SECRET_WORDS: [&str; 7] = ["key", "token", "secret", "pass", "auth", "cookie", "credential"];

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
    /// What has the right shape and still cannot work.
    pub fn problem(&self, name: &str) -> Option<String> {
        // `__` ends the server's part of a tool's name, so no server's tools can pass for another's.
        let is_plain = is_portable(name) && !format!("{name}_").contains("__");
        let is_web =
            |url: &SecretString| Url::parse(url.expose_secret()).is_ok_and(|it| it.scheme().starts_with("http"));
        let problem = match (&self.command, &self.url) {
            _ if !is_plain || name.len() > MAX_NAME_BYTES => {
                &format!("a server's name is up to {MAX_NAME_BYTES} letters and digits, with - or a single _ between")
            }
            (None, None) | (Some(_), Some(_)) => "a server has either a `command` or a `url`",
            (Some(command), _) if command.trim().contains(' ') && !command.starts_with(['/', '~']) => {
                "`command` is the program alone; what follows it goes in `args`, as a list"
            }
            (Some(_), _) if !self.headers.is_empty() => "`headers` go with a `url`; a program takes `env`",
            (_, Some(url)) if !is_web(url) => "`url` must start with https:// or http://",
            (_, Some(_)) if !self.env.is_empty() || !self.args.is_empty() || self.cwd.is_some() => {
                "`args`, `env` and `cwd` go with a `command`; a `url` takes `headers`"
            }
            _ => return self.header_map().err(),
        };
        Some(problem.into())
    }

    /// The values to mask in every output.
    pub fn secrets(&self) -> impl Iterator<Item = SecretString> {
        self.env.iter().chain(&self.headers).filter_map(|(name, value)| {
            let value = value.expose_secret().trim();
            let is_secret = SECRET_WORDS.iter().any(|word| name.to_lowercase().contains(word));
            let in_address = || Some(Url::parse(value).ok()?.password()?.into());
            is_secret.then(|| value.trim_start_matches("Bearer ").into()).or_else(in_address)
        })
    }

    pub(super) fn header_map(&self) -> Result<HeaderMap, String> {
        let header = |(name, value): (&String, &SecretString)| {
            let parsed = name.parse::<HeaderName>().ok().zip(value.expose_secret().trim().parse::<HeaderValue>().ok());
            parsed.ok_or_else(|| format!("the header {name:?} has a character that HTTP does not allow"))
        };
        self.headers.iter().map(header).collect()
    }

    pub(super) fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.map_or(DEFAULT_TIMEOUT_SECONDS, NonZeroU32::get).into())
    }

    /// Changes when the table comes to mean another server.
    pub(super) fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.command, &self.args, self.url.as_ref().map(ExposeSecret::expose_secret)).hash(&mut hasher);
        hasher.finish()
    }
}

/// Whether every provider takes these characters in a tool's name.
pub(super) fn is_portable(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}
