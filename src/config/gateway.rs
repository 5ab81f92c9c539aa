//! `[gateway]`: where it listens, and the address by which others reach it.

use std::net::{Ipv4Addr, SocketAddr};

use reqwest::Url;
use serde::Deserialize;

use super::source::process_environment;

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Gateway {
    pub listen: String,
    /// The address of a proxy in front of it, or a name of this machine.
    pub url: Option<String>,
}

impl Default for Gateway {
    fn default() -> Self {
        // A container's own loopback is out of its host's reach, and that is no matter for the config.
        let listen = process_environment("STEADYCLAW_LISTEN").filter(|address| !address.is_empty());
        Self { listen: listen.unwrap_or_else(|| "127.0.0.1:7878".into()), url: None }
    }
}

impl Gateway {
    /// Loading has seen to it that a `url` is one.
    pub fn public_url(&self) -> Option<Url> {
        let url = Url::parse(self.url.as_deref()?).ok()?;
        let is_bare = url.as_str() == format!("{}/", url.origin().ascii_serialization());
        (is_bare && matches!(url.scheme(), "http" | "https")).then_some(url)
    }

    /// What links and callbacks start with; it has no final slash. `bound` is where the gateway listens, if it does.
    pub fn base_url(&self, bound: Option<SocketAddr>) -> String {
        match (self.public_url(), bound.or_else(|| self.listen.parse().ok())) {
            (Some(url), _) => url.origin().ascii_serialization(),
            (None, Some(any)) if any.ip().is_unspecified() => format!("http://{}:{}", Ipv4Addr::LOCALHOST, any.port()),
            (None, Some(address)) => format!("http://{address}"),
            (None, None) => format!("http://{}", self.listen),
        }
    }

    pub(super) fn problems(&self) -> [(&'static str, Option<String>); 2] {
        let has_port = self.listen.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let is_wrong = self.url.is_some() && self.public_url().is_none();
        [
            ("listen", (!has_port).then(|| "expected an address such as 127.0.0.1:7878".into())),
            ("url", is_wrong.then(|| "expected an address with no path, such as https://claw.example.com".into())),
        ]
    }
}
