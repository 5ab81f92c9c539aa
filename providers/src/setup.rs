//! Works out a provider's preset, address, keys, headers and deadlines from its table in the config.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};

use crate::presets::COMPATIBLE;
use crate::stream::Deadlines;
use crate::{Format, PRESETS, Preset, ProviderConfig};

/// The seconds allowed before the first token, and between later ones. A self-hosted model may be slow to load and run.
const HOSTED_DEADLINES: (u32, u32) = (180, 60);
const SELF_HOSTED_DEADLINES: (u32, u32) = (900, 180);
/// A whole answer may take this long, or a multiple of the first-token deadline if that is longer.
const WHOLE_ANSWER: Duration = Duration::from_secs(3600);
const WHOLE_ANSWER_FACTOR: u32 = 20;

pub(crate) fn preset(name: &str, config: &ProviderConfig) -> Result<&'static Preset, String> {
    let kind = config.kind.as_deref().unwrap_or(name);
    let is_custom = config.kind.is_none() && config.base_url.is_some();
    Preset::named(kind).or(is_custom.then_some(&COMPATIBLE)).ok_or_else(|| {
        let names: Vec<_> = PRESETS.iter().map(|preset| preset.name).collect();
        format!("no preset is called \"{kind}\". Set kind to \"openai-compatible\" or one of: {}", names.join(", "))
    })
}

/// Takes the address as people copy it: with or without its version, and with or without an endpoint.
pub(crate) fn base_url(config: &ProviderConfig, preset: &Preset, format: Format) -> Result<Url, String> {
    let written = config.base_url.as_deref().unwrap_or(preset.base_url).trim();
    let url = Url::parse(written).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or("base_url must be the API's address, starting with http:// or https://")?;
    let path = url.path().trim_end_matches('/');
    let endpoints = ["/chat/completions", "/responses", "/messages"];
    let path = endpoints.iter().find_map(|endpoint| path.strip_suffix(endpoint)).unwrap_or(path);
    let path = match Url::parse(preset.base_url) {
        Ok(usual) if path.is_empty() => usual.path().to_owned(),
        _ if format == Format::Anthropic && !path.ends_with("/v1") => format!("{path}/v1"),
        _ => path.to_owned(),
    };
    url.set_path(&path);
    Ok(url)
}

pub(crate) fn is_self_hosted(preset: &Preset, base_url: &Url) -> bool {
    preset.local || (preset.name == COMPATIBLE.name && is_private(base_url))
}

fn is_private(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    match host.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_private() || address.is_unspecified(),
        Ok(IpAddr::V6(address)) => address.is_loopback() || address.is_unique_local(),
        Err(_) => !host.contains('.') || [".local", ".lan", ".internal"].iter().any(|end| host.ends_with(end)),
    }
}

pub(crate) fn keys(config: &ProviderConfig, preset: &Preset) -> Vec<SecretString> {
    let tidy = |key: &str| Some(key.trim()).filter(|key| !key.is_empty()).map(SecretString::from);
    if config.api_key.0.is_empty() {
        Vec::from_iter(preset.key_variables.iter().find_map(|variable| tidy(&std::env::var(variable).ok()?)))
    } else {
        config.api_key.0.iter().filter_map(|key| tidy(key.expose_secret())).collect()
    }
}

pub(crate) fn headers(
    config: &ProviderConfig,
    preset: &Preset,
    format: Format,
    key: Option<&SecretString>,
) -> Result<HeaderMap, String> {
    let sensitive = |setting: &str, text: &str| {
        let value = HeaderValue::from_str(text.trim()).ok().filter(|_| text.is_ascii());
        let mut value = value.ok_or_else(|| format!("{setting} contains a line break or a character outside ASCII"))?;
        value.set_sensitive(true);
        Ok::<_, String>(value)
    };
    let wire = format.wire();
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    for &(name, value) in wire.headers() {
        headers.insert(name, HeaderValue::from_static(value));
    }
    if let Some(key) = key.map(ExposeSecret::expose_secret) {
        match preset.quirks.key_header.or(wire.key_header()) {
            Some(name) => headers.insert(name, sensitive("the key", key)?),
            None => headers.insert(AUTHORIZATION, sensitive("the key", &format!("Bearer {key}"))?),
        };
    }
    for (name, value) in &config.headers {
        let header = HeaderName::try_from(name).map_err(|_| format!("\"{name}\" is not a valid header name"))?;
        headers.insert(header, sensitive(&format!("the header {name}"), value.expose_secret())?);
    }
    Ok(headers)
}

pub(crate) fn deadlines(config: &ProviderConfig, self_hosted: bool) -> Deadlines {
    let seconds = |set: Option<NonZeroU32>, default| Duration::from_secs(set.map_or(default, NonZeroU32::get).into());
    let (first_token, stall) = if self_hosted { SELF_HOSTED_DEADLINES } else { HOSTED_DEADLINES };
    let (first_token, stall) = (seconds(config.first_token_seconds, first_token), seconds(config.stall_seconds, stall));
    Deadlines { first_token, stall, whole: WHOLE_ANSWER.max(first_token * WHOLE_ANSWER_FACTOR) }
}
