//! Web API calls.

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::PLATFORM;
use crate::config::{pasted, token};
use crate::transport::{self, Answer, TIMEOUT};
use crate::{ChannelConfig, Clients, Error};

const DEFAULT_URL: &str = "https://slack.com/api";
/// The one method that takes the app's token.
const OPEN_SOCKET: &str = "apps.connections.open";

pub(super) struct Api {
    pub http: Clients,
    pub url: String,
    pub token: SecretString,
    app_token: SecretString,
    /// The config table, for errors to name.
    pub table: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Verdict {
    ok: bool,
    error: String,
    /// The missing scope.
    needed: String,
}

#[derive(Deserialize)]
struct Opened {
    url: String,
}

impl Api {
    pub fn new(name: &str, config: &ChannelConfig, http: Clients) -> Result<Self, Error> {
        let table = format!("channels.{name}");
        let secret = |key, value, prefix, what| {
            let wrong = || Error::Account(format!("set {table}.{key} to {what}, which begins with {prefix}"));
            pasted(value).filter(|secret| secret.starts_with(prefix)).and_then(token).ok_or_else(wrong)
        };
        Ok(Self {
            token: secret("token", &config.token, "xoxb-", "the Bot User OAuth Token")?,
            app_token: secret("app_token", &config.app_token, "xapp-", "an app-level token with connections:write")?,
            url: config.url(name, DEFAULT_URL)?,
            http,
            table,
        })
    }

    pub async fn socket_url(&self) -> Result<String, Error> {
        Ok(self.call::<Opened>(OPEN_SOCKET, json!({})).await?.url)
    }

    pub async fn call<T: DeserializeOwned>(&self, method: &str, arguments: Value) -> Result<T, Error> {
        transport::read(PLATFORM, &self.exchange(method, arguments).await?.body)
    }

    /// The arguments go as a form, which every method takes. Null ones are left out.
    pub async fn exchange(&self, method: &str, arguments: Value) -> Result<Answer, Error> {
        let given = arguments.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let form: Vec<_> = given
            .map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
            .collect();
        let token = if method == OPEN_SOCKET { &self.app_token } else { &self.token };
        let request = self.http.calls.post(format!("{}/{method}", self.url)).bearer_auth(token.expose_secret());
        let answer = transport::exchange(PLATFORM, request.form(&form), TIMEOUT).await?;
        match serde_json::from_slice(&answer.body).unwrap_or_default() {
            Verdict { ok: true, .. } => Ok(answer),
            verdict => Err(self.classify(method, &answer, &verdict)),
        }
    }

    pub fn lacks(&self, scope: &str) -> String {
        let table = &self.table;
        format!("the Slack app of {table} lacks the scope {scope}; add it under OAuth & Permissions, and reinstall")
    }

    fn classify(&self, method: &str, answer: &Answer, verdict: &Verdict) -> Error {
        let (Verdict { error, needed, .. }, table) = (verdict, &self.table);
        let said = format!("Slack refused: {error:.100}");
        match error.as_str() {
            "" => answer.failure(PLATFORM, table),
            "ratelimited" | "rate_limited" => transport::rate_limited(answer.seconds("retry-after")),
            "fatal_error"
            | "internal_error"
            | "service_unavailable"
            | "request_timeout"
            | "team_added_to_org"
            | "org_login_required" => Error::Uncertain(format!("Slack is unavailable: {error}")),
            _ if method == OPEN_SOCKET => Error::Account(format!(
                "{said}; turn Socket Mode on, and set {table}.app_token to an app-level token with connections:write"
            )),
            "invalid_auth"
            | "not_authed"
            | "account_inactive"
            | "token_revoked"
            | "token_expired"
            | "not_allowed_token_type" => Error::Account(format!(
                "{said}; install the app again, and set {table}.token to its Bot User OAuth Token"
            )),
            "missing_scope" if method.starts_with("chat.") => Error::Account(self.lacks(needed)),
            "missing_scope" => Error::Refused(self.lacks(needed)),
            "invalid_blocks" | "msg_blocks_too_long" => Error::BadMarkup(said),
            "not_in_channel" | "channel_not_found" => Error::Refused(format!("{said}; invite the bot to the channel")),
            _ => Error::Refused(said),
        }
    }
}
