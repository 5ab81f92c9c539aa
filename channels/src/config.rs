//! One `[channels.NAME]` table.

use std::fmt;

use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};

const EVERYONE: &str = "*";

/// All platforms share this struct, because with `#[serde(flatten)]` errors would lose their line numbers.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ChannelConfig {
    /// The platform's name, which defaults to the table's name.
    pub kind: Option<String>,
    /// The next four keys hold credentials. Each platform picks the ones it needs in its [`crate::Platform`].
    pub token: Option<SecretString>,
    pub app_token: Option<SecretString>,
    pub app_id: Option<String>,
    pub app_secret: Option<SecretString>,
    pub api_url: Option<String>,
    pub proxy: Option<String>,
    #[serde(deserialize_with = "named_ids")]
    pub owners: Vec<String>,
    /// The owners' ids that belong to one person. Being listed here grants nothing.
    #[serde(deserialize_with = "named_ids")]
    pub same_person: Vec<String>,
    /// The members' ids, where `"*"` means everyone.
    #[serde(deserialize_with = "ids")]
    pub allow_from: Vec<String>,
    /// The groups in which everyone is a member.
    #[serde(deserialize_with = "ids")]
    pub groups: Vec<String>,
    /// Whether a group's message is answered only when it is addressed to the bot.
    pub require_mention: bool,
    /// Whether a message that follows another at once joins its turn, at the cost of the model call that has begun.
    pub join_bursts: bool,
    /// Whether to keep the gaps between sends that the platform asks for.
    pub pacing: bool,
}

impl Default for ChannelConfig {
    fn default() -> Self {
        Self {
            kind: None,
            token: None,
            app_token: None,
            app_id: None,
            app_secret: None,
            api_url: None,
            proxy: None,
            owners: Vec::new(),
            same_person: Vec::new(),
            allow_from: Vec::new(),
            groups: Vec::new(),
            require_mention: true,
            join_bursts: true,
            pacing: true,
        }
    }
}

impl ChannelConfig {
    /// Returns the name of the list that lets this person speak, if any does.
    pub fn list_admitting(&self, id: &str) -> Option<&'static str> {
        if self.owners.iter().any(|owner| owner == id) {
            return Some("owners");
        }
        self.allow_from.iter().any(|member| member == id || member == EVERYONE).then_some("allow_from")
    }

    /// Returns the values that must be masked in logs, transcripts and chats.
    pub fn secrets(&self) -> Vec<SecretString> {
        let proxy = self.proxy.as_deref().and_then(|proxy| Url::parse(proxy).ok());
        let password = proxy.as_ref().and_then(Url::password);
        let own = [&self.token, &self.app_token, &self.app_secret];
        own.into_iter().filter_map(trimmed).chain(password).map(SecretString::from).collect()
    }

    /// Whether an adapter that was opened with one config can serve the other. Their access lists may differ.
    pub fn connects_like(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|it| {
            let secrets = [&it.token, &it.app_token, &it.app_secret].map(trimmed);
            (secrets, [&it.kind, &it.app_id, &it.api_url, &it.proxy], it.pacing)
        });
        ours == theirs
    }
}

/// Returns a secret without the spaces that come with pasting it, or `None` if it is blank.
pub(crate) fn trimmed(secret: &Option<SecretString>) -> Option<&str> {
    Some(secret.as_ref()?.expose_secret().trim()).filter(|secret| !secret.is_empty())
}

/// Returns the secret if it is safe to put in an HTTP header.
pub(crate) fn header_safe(secret: &str) -> Option<SecretString> {
    secret.chars().all(|c| c.is_ascii_graphic()).then(|| secret.into())
}

fn ids<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(Vec::<Id>::deserialize(deserializer)?.into_iter().map(|id| id.0).collect())
}

/// An owner must be named, so `"*"` is dropped from these lists.
fn named_ids<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(ids(deserializer)?.into_iter().filter(|id| id != EVERYONE).collect())
}

struct Id(String);

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(IdVisitor)
    }
}

struct IdVisitor;

impl Visitor<'_> for IdVisitor {
    type Value = Id;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an id, as a number or a string")
    }

    fn visit_i64<E>(self, id: i64) -> Result<Id, E> {
        Ok(Id(id.to_string()))
    }

    fn visit_u64<E>(self, id: u64) -> Result<Id, E> {
        Ok(Id(id.to_string()))
    }

    fn visit_str<E: de::Error>(self, id: &str) -> Result<Id, E> {
        match id.trim() {
            "" => Err(E::custom("an id cannot be empty")),
            name if name.starts_with('@') => Err(E::custom(format!(
                "{name} is a username, which can change hands; use the numeric id, which /whoami shows"
            ))),
            // Such an id would look right and match nobody.
            id if id.contains(|c: char| !c.is_ascii_graphic() || c == ',') => Err(E::custom(
                "an id contains a space, a comma, or a letter, digit or invisible mark outside ASCII; type it again, \
                 with each id in its own quotes",
            )),
            id => Ok(Id(id.to_owned())),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn ids_are_numbers_or_trimmed_strings() {
        let config: ChannelConfig = from_value(json!({"owners": [7, " 8 "], "groups": [-100]})).unwrap();
        assert_eq!(config.owners, ["7", "8"]);
        assert_eq!(config.groups, ["-100"]);
        assert!(config.require_mention && config.pacing);
    }

    #[test]
    fn a_username_is_refused_with_advice() {
        let error = from_value::<ChannelConfig>(json!({"allow_from": ["@ann"]})).unwrap_err();
        assert!(error.to_string().contains("use the numeric id"), "{error}");
    }

    #[test]
    fn the_token_and_the_proxy_password_are_secrets() {
        let config: ChannelConfig = from_value(json!({"token": " 1:a\n", "proxy": "socks5://me:pw@host"})).unwrap();
        assert_eq!(config.secrets().iter().map(ExposeSecret::expose_secret).collect::<Vec<_>>(), ["1:a", "pw"]);
    }
}
