//! Bot API calls. The payloads are teloxide's and the transport is ours, because teloxide's sleeps for ten seconds on
//! every 5xx, drops the status, and puts the token in its errors.

use std::time::Duration;

use reqwest::RequestBuilder;
use reqwest::multipart::Form;
use secrecy::{ExposeSecret, SecretString};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use teloxide_core::requests::Payload;

use crate::config::trimmed;
use crate::transport::{self, HttpResponse, TIMEOUT, UPLOAD_TIMEOUT};
use crate::{Account, Download, Error};

const PLATFORM: &str = super::TELEGRAM.title;
const DEFAULT_URL: &str = "https://api.telegram.org";

#[derive(Clone)]
pub(super) struct Api {
    http: reqwest::Client,
    url: String,
    token: SecretString,
    pub table: String,
}

/// The code is Telegram's `error_code`, or `None` if the response did not come from Telegram.
pub(super) type Failure = transport::Failure<Option<u16>>;

#[derive(Deserialize)]
struct Success<T> {
    result: T,
}

#[derive(Default, Deserialize)]
struct ErrorBody {
    error_code: Option<u16>,
    description: Option<String>,
    #[serde(default)]
    parameters: Parameters,
}

#[derive(Default, Deserialize)]
struct Parameters {
    retry_after: Option<f64>,
    migrate_to_chat_id: Option<i64>,
}

impl Api {
    pub fn new(account: &Account) -> Result<Self, Error> {
        let (table, config, http) = (account.table(), account.config, account.http.calls.clone());
        let is_token = |token: &&str| token.chars().all(|c| c.is_ascii_alphanumeric() || ":_-".contains(c));
        let token = trimmed(&config.token).filter(is_token).ok_or_else(|| {
            Error::Account(format!("set {table}.token to the token that @BotFather gave you, such as 123456:ABC-def"))
        })?;
        Ok(Self { http, url: account.api_url(DEFAULT_URL)?, token: token.into(), table })
    }

    /// Makes a call and ignores its result.
    pub async fn run<P: Payload + Serialize>(&self, payload: &P) -> Result<(), Failure> {
        self.call(payload).await.map(|IgnoredAny| ())
    }

    pub async fn call<P: Payload + Serialize, T: DeserializeOwned>(&self, payload: &P) -> Result<T, Failure> {
        // Telegram ignores the case of a method's name, but proxies expect the documented one, which starts lower-case.
        let (initial, rest) = P::NAME.split_at(1);
        let request = self.post(&format!("{}{rest}", initial.to_ascii_lowercase()));
        self.result(request.json(payload), TIMEOUT + payload.timeout_hint().unwrap_or_default()).await
    }

    /// Makes a call that carries a file.
    pub async fn upload(&self, method: &str, form: Form) -> Result<(), Failure> {
        self.result(self.post(method).multipart(form), UPLOAD_TIMEOUT).await.map(|IgnoredAny| ())
    }

    /// `path` is the `file_path` that `getFile` returned.
    pub async fn download(&self, path: &str) -> Result<Download, Error> {
        let request = self.http.get(format!("{}/file/bot{}/{path}", self.url, self.token.expose_secret()));
        transport::download(PLATFORM, transport::begin(PLATFORM, request).await?)
    }

    fn post(&self, method: &str) -> RequestBuilder {
        self.http.post(format!("{}/bot{}/{method}", self.url, self.token.expose_secret()))
    }

    async fn result<T: DeserializeOwned>(&self, request: RequestBuilder, timeout: Duration) -> Result<T, Failure> {
        let HttpResponse { status, body, .. } = transport::exchange(PLATFORM, request, timeout).await?;
        let body = String::from_utf8_lossy(&body);
        match serde_json::from_str(&body) {
            Ok(Success { result }) if status == 200 => Ok(result),
            _ => {
                let body: ErrorBody = serde_json::from_str(&body).unwrap_or_default();
                Err(Failure { code: body.error_code, error: self.classify(status, body) })
            }
        }
    }

    fn classify(&self, status: u16, body: ErrorBody) -> Error {
        let ErrorBody { error_code, description, parameters } = body;
        let code = error_code.unwrap_or(status);
        let said =
            description.map_or_else(|| format!("HTTP {code}"), |text| format!("{} ({code})", self.redact(&text)));
        let table = &self.table;
        if let Some(chat) = parameters.migrate_to_chat_id {
            return Error::Moved { chat: chat.to_string() };
        }
        match code {
            429 => transport::rate_limited(parameters.retry_after),
            401 | 404 => Error::Account(format!(
                "Telegram does not know this bot: {said}; check {table}.token against @BotFather, and api_url if it is set"
            )),
            500 => Error::Uncertain(format!("Telegram failed while it was at work: {said}")),
            // A gateway gave up waiting, but Telegram may have gone on.
            504 => Error::Uncertain(format!("Telegram did not answer in time: {said}")),
            408 | 409 | 501.. => Error::Unavailable(format!("Telegram is unavailable: {said}")),
            _ if error_code.is_some() => Error::Refused(format!("Telegram refused: {said}")),
            _ => Error::Unavailable(format!(
                "the response did not come from Telegram: {said}; check {table}.api_url and any proxy"
            )),
        }
    }

    /// A proxy's error may quote the path, which holds the token.
    fn redact(&self, text: &str) -> String {
        text.replace(self.token.expose_secret(), "[token]").chars().take(300).collect()
    }
}
