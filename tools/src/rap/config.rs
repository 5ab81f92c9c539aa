//! A `[rap.NAME]` table.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use secrecy::SecretString;
use serde::Deserialize;
use url::{Host, Url};

use crate::servers::config::{check_name, header_map, secret_in, web_address};

const HOUR: u32 = 60 * 60;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RapConfig {
    pub(super) url: SecretString,
    #[serde(default)]
    pub(super) headers: BTreeMap<String, SecretString>,
    pub(super) description: Option<String>,
    timeout_seconds: Option<NonZeroU32>,
}

impl RapConfig {
    /// Describes a mistake that parsing the table does not catch.
    pub fn problem(&self, name: &str) -> Option<String> {
        check_name(name).and(web_address(&self.url)).and(header_map(&self.headers)).err()
    }

    /// Whether the server could post to `address`. A remote server cannot reach a loopback address.
    pub fn can_reach(&self, address: &str) -> bool {
        !Url::parse(address).is_ok_and(|url| is_loopback(&url))
            || web_address(&self.url).is_ok_and(|url| is_loopback(&url))
    }

    /// The values to mask in every output.
    pub fn secrets(&self) -> impl Iterator<Item = SecretString> {
        self.headers.iter().filter_map(secret_in)
    }

    /// Returns how long to wait for a call's result.
    pub(super) fn result_timeout(&self, is_long_running: bool) -> Duration {
        let usual = if is_long_running { 24 * HOUR } else { HOUR };
        Duration::from_secs(self.timeout_seconds.map_or(usual, NonZeroU32::get).into())
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    }
}
