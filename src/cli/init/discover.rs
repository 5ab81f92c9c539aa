//! Finds the model services that this machine can already use: keys in the environment, and local servers.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use providers::{PRESETS, Preset, ProviderConfig, Router};
use reqwest::Url;

use crate::http;

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const OLLAMA_PORT: u16 = 11434;

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The variable that holds the preset's key.
pub fn key_variable(preset: &Preset) -> Option<&'static str> {
    preset.key_variables.iter().copied().find(|name| variable(name).is_some())
}

/// Where the environment says that the service is, as in `OPENAI_BASE_URL`. A key that goes with it belongs there only.
pub fn named_address(preset: &Preset) -> Option<String> {
    let ollama = || variable("OLLAMA_HOST").filter(|_| preset.name == "ollama").and_then(|host| ollama_url(&host));
    variable(&format!("{}_BASE_URL", preset.name.replace('.', "").to_uppercase())).or_else(ollama)
}

/// The presets that are ready for use, each with how we know.
pub async fn services() -> Vec<(&'static Preset, String)> {
    // Whoever has said where their server is has no need of a search.
    let searches = PRESETS.iter().all(|preset| named_address(preset).is_none());
    let sign = async |preset: &'static Preset| {
        let sign = match (named_address(preset), key_variable(preset)) {
            (address, _) if preset.local => {
                let may_probe = searches || address.is_some();
                (may_probe && answers(preset, address).await).then(|| "running".to_owned())?
            }
            (_, Some(variable)) => format!("key found in {variable}"),
            (address, None) => address.map(|_| "address found in the environment".to_owned())?,
        };
        Some((preset, sign))
    };
    join_all(PRESETS.iter().map(sign)).await.into_iter().flatten().collect()
}

async fn answers(preset: &Preset, base_url: Option<String>) -> bool {
    let table = BTreeMap::from([(preset.name.to_owned(), ProviderConfig { base_url, ..ProviderConfig::default() })]);
    let Ok(router) = Router::new(&table, &http::client) else { return false };
    matches!(tokio::time::timeout(PROBE_TIMEOUT, router.list_models(preset.name)).await, Ok(Ok(_)))
}

/// `OLLAMA_HOST` is a host, a port after a colon, both, or a whole address.
fn ollama_url(host: &str) -> Option<String> {
    if host.contains("://") {
        return Some(host.to_owned());
    }
    let mut url = Url::parse(&format!("http://{}{host}", if host.starts_with(':') { "127.0.0.1" } else { "" })).ok()?;
    if url.port().is_none() && !host.ends_with(":80") {
        url.set_port(Some(OLLAMA_PORT)).ok()?;
    }
    Some(url.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn ollama_host_is_read_in_each_of_its_forms() {
        for (host, url) in [
            ("box", "http://box:11434/"),
            (":9", "http://127.0.0.1:9/"),
            ("[::1]:80", "http://[::1]/"),
            ("https://box", "https://box"),
        ] {
            assert_eq!(super::ollama_url(host).unwrap(), url);
        }
    }
}
