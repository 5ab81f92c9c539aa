//! Web API calls.

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::PLATFORM;
use crate::config::{header_safe, trimmed};
use crate::transport::{self, HttpResponse, TIMEOUT};
use crate::{Account, Clients, Error};

const DEFAULT_URL: &str = "https://slack.com/api";
/// The one method that takes the app's token.
const OPEN_SOCKET: &str = "apps.connections.open";

pub(super) struct Api {
    pub http: Clients,
    pub url: String,
    pub token: SecretString,
    app_token: SecretString,
    pub table: String,
}

/// The code is Slack's name for the error, and empty if the response did not come from Slack.
pub(super) type Failure = transport::Failure<String>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiStatus {
    ok: bool,
    error: String,
    /// The missing scope.
    needed: String,
}

#[derive(Deserialize)]
struct SocketUrl {
    url: String,
}

impl Api {
    pub fn new(account: &Account) -> Result<Self, Error> {
        let (table, config, http) = (account.table(), account.config, account.http.clone());
        let secret = |key, value, prefix, what| {
            let wrong = || Error::Account(format!("set {table}.{key} to {what}, which begins with {prefix}"));
            trimmed(value).filter(|secret| secret.starts_with(prefix)).and_then(header_safe).ok_or_else(wrong)
        };
        Ok(Self {
            token: secret("token", &config.token, "xoxb-", "the Bot User OAuth Token")?,
            app_token: secret("app_token", &config.app_token, "xapp-", "an app-level token with connections:write")?,
            url: account.api_url(DEFAULT_URL)?,
            http,
            table,
        })
    }

    pub async fn socket_url(&self) -> Result<String, Error> {
        Ok(self.call::<SocketUrl>(OPEN_SOCKET, json!({})).await?.url)
    }

    pub async fn call<T: DeserializeOwned>(&self, method: &str, arguments: Value) -> Result<T, Error> {
        transport::read(PLATFORM, &self.exchange(method, arguments).await?.body)
    }

    pub async fn exchange(&self, method: &str, arguments: Value) -> Result<HttpResponse, Error> {
        Ok(self.attempt(method, arguments).await?)
    }

    /// Sends the arguments as a form, which every method accepts. Null arguments are left out.
    pub async fn attempt(&self, method: &str, arguments: Value) -> Result<HttpResponse, Failure> {
        let given = arguments.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let form: Vec<_> = given
            .map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
            .collect();
        let token = if method == OPEN_SOCKET { &self.app_token } else { &self.token };
        let request = self.http.calls.post(format!("{}/{method}", self.url)).bearer_auth(token.expose_secret());
        let response = transport::exchange(PLATFORM, request.form(&form), TIMEOUT).await?;
        match serde_json::from_slice(&response.body).unwrap_or_default() {
            ApiStatus { ok: true, .. } => Ok(response),
            status => Err(Failure { error: self.classify(method, &response, &status), code: status.error }),
        }
    }

    pub fn missing_scope(&self, scope: &str) -> String {
        let table = &self.table;
        format!("the Slack app in {table} lacks the scope {scope}; add it under OAuth & Permissions, and reinstall")
    }

    fn classify(&self, method: &str, response: &HttpResponse, status: &ApiStatus) -> Error {
        let (ApiStatus { error, needed, .. }, table) = (status, &self.table);
        let said = format!("Slack refused: {error:.100}");
        match error.as_str() {
            "" => response.failure(PLATFORM, table),
            "ratelimited" | "rate_limited" => transport::rate_limited(response.seconds("retry-after")),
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
            "missing_scope" if method.starts_with("chat.") => Error::Account(self.missing_scope(needed)),
            "missing_scope" => Error::Refused(self.missing_scope(needed)),
            "invalid_blocks" | "msg_blocks_too_long" => Error::BadMarkup(said),
            "not_in_channel" | "channel_not_found" => Error::Refused(format!("{said}; invite the bot to the channel")),
            _ => Error::Refused(said),
        }
    }
}
