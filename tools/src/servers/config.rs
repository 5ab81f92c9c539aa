//! Checks the settings that MCP and RAP servers share.

use std::collections::BTreeMap;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

const MAX_NAME_BYTES: usize = 24;
/// Variables also hold paths and switches, which must not be masked, so a secret is recognized by its name.
const SECRET_WORDS: [&str; 7] = ["key", "token", "secret", "pass", "auth", "cookie", "credential"];

pub fn check_name(name: &str) -> Result<(), String> {
    // `__` ends the server's part of a tool's name, so no server's tools can pass for another's.
    if is_portable(name) && !format!("{name}_").contains("__") && name.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    Err(format!("a server's name is up to {MAX_NAME_BYTES} letters and digits, with - or a single _ between"))
}

pub fn web_address(url: &SecretString) -> Result<Url, String> {
    let url = Url::parse(url.expose_secret()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| "`url` must start with https:// or http://".into())
}

pub fn header_map(headers: &BTreeMap<String, SecretString>) -> Result<HeaderMap, String> {
    let header = |(name, value): (&String, &SecretString)| {
        let parsed = name.parse::<HeaderName>().ok().zip(value.expose_secret().trim().parse::<HeaderValue>().ok());
        parsed.ok_or_else(|| format!("the header {name:?} has a character that HTTP does not allow"))
    };
    headers.iter().map(header).collect()
}

/// Returns the part of a variable or a header that must be masked, if any.
pub fn secret_in((name, value): (&String, &SecretString)) -> Option<SecretString> {
    let value = value.expose_secret().trim();
    let is_secret = SECRET_WORDS.iter().any(|word| name.to_lowercase().contains(word));
    let in_address = || Some(Url::parse(value).ok()?.password()?.into());
    is_secret.then(|| value.trim_start_matches("Bearer ").into()).or_else(in_address)
}

/// Whether every provider takes these characters in a tool's name.
pub fn is_portable(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}
