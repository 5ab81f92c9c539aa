//! Open API calls, with a token that is renewed when it is needed.

use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::PLATFORM;
use crate::config::trimmed;
use crate::transport::{self, HttpResponse, TIMEOUT, UPLOAD_TIMEOUT};
use crate::{Account, Clients, Download, Error};

/// A token can be renewed in its last half hour.
const RENEW_BEFORE: Duration = Duration::from_secs(15 * 60);
const STALE_TOKEN: i64 = 99991663;
const MISSING_SCOPE: i64 = 99991672;

/// Adds a query or a body. It runs again if the token has to be renewed.
type AddContent<'a> = &'a (dyn Fn(RequestBuilder) -> RequestBuilder + Sync);

pub(super) struct Api {
    pub http: Clients,
    pub app_id: String,
    pub table: String,
    url: String,
    app_secret: SecretString,
    /// The access token, and the time at which to renew it.
    token: Mutex<Option<(SecretString, Instant)>>,
}

/// The code is Feishu's error code, or 0 if the response did not come from Feishu.
pub(super) type Failure = transport::Failure<i64>;

#[derive(Deserialize)]
struct ApiStatus {
    code: i64,
    #[serde(default)]
    msg: String,
}

#[derive(Deserialize)]
struct Success<T> {
    data: T,
}

#[derive(Deserialize)]
struct AccessToken {
    tenant_access_token: String,
    expire: u32,
}

impl Api {
    pub fn new(account: &Account, default_url: &str) -> Result<Self, Error> {
        let (table, config, http) = (account.table(), account.config, account.http.clone());
        let app_id = config.app_id.as_deref().map(str::trim).filter(|id| !id.is_empty());
        let (Some(app_id), Some(app_secret)) = (app_id, trimmed(&config.app_secret)) else {
            return Err(Error::Account(format!(
                "set {table}.app_id and {table}.app_secret, from the app's Credentials & Basic Info page"
            )));
        };
        let url = account.api_url(default_url)?.trim_end_matches("/open-apis").to_owned();
        Ok(Self { http, app_id: app_id.into(), table, url, app_secret: app_secret.into(), token: Mutex::default() })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> Result<T, Error> {
        data(&self.exchange(Method::GET, path, &|request| request.query(query)).await?)
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T, Failure> {
        Ok(data(&self.run(Method::POST, path, body).await?)?)
    }

    pub async fn run(&self, method: Method, path: &str, body: &Value) -> Result<Vec<u8>, Failure> {
        self.exchange(method, path, &|request| with_json(request, body)).await
    }

    pub async fn upload(&self, path: &str, form: AddContent<'_>) -> Result<Value, Error> {
        data(&self.authorised(Method::POST, path, |request| self.send(form(request), UPLOAD_TIMEOUT)).await?)
    }

    pub async fn exchange(&self, method: Method, path: &str, fill: AddContent<'_>) -> Result<Vec<u8>, Failure> {
        self.authorised(method, path, |request| self.send(fill(request), TIMEOUT)).await
    }

    pub async fn download(&self, path: &str) -> Result<Download, Error> {
        let response = self
            .authorised(Method::GET, path, |request| async {
                let response = transport::begin(PLATFORM, request).await?;
                if response.status().is_success() {
                    return Ok(response);
                }
                let response = transport::finish(PLATFORM, response).await?;
                self.check_status(&response)?;
                Err(response.failure(PLATFORM, &self.table).into())
            })
            .await?;
        transport::download(PLATFORM, response)
    }

    /// Fetches the long connection's address and settings.
    pub async fn endpoint<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let credentials = json!({"AppID": self.app_id, "AppSecret": self.app_secret.expose_secret()});
        data(&self.post_credentials("/callback/ws/endpoint", &credentials).await?)
    }

    pub fn missing_bot_feature(&self, why: &str) -> Error {
        Error::Account(format!("{why}; add the Bot feature to the app in {}, and publish a version", self.table))
    }

    /// Sends a request with the access token, and once more with a new token if Feishu says that ours is stale.
    async fn authorised<T, F>(
        &self,
        method: Method,
        path: &str,
        send: impl Fn(RequestBuilder) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let attempt = || async { send(self.request(method.clone(), path).await?).await };
        match attempt().await {
            Err(Failure { code: STALE_TOKEN, .. }) => *self.token.lock().await = None,
            outcome => return outcome,
        }
        attempt().await
    }

    async fn request(&self, method: Method, path: &str) -> Result<RequestBuilder, Error> {
        let mut held = self.token.lock().await;
        let token = match held.take().filter(|(_, renew_at)| *renew_at > Instant::now()) {
            Some(token) => held.insert(token),
            None => held.insert(self.new_token().await?),
        };
        let request = self.http.calls.request(method, format!("{}/open-apis{path}", self.url));
        Ok(request.bearer_auth(token.0.expose_secret()))
    }

    async fn new_token(&self) -> Result<(SecretString, Instant), Error> {
        let credentials = json!({"app_id": self.app_id, "app_secret": self.app_secret.expose_secret()});
        let response = self.post_credentials("/open-apis/auth/v3/tenant_access_token/internal", &credentials).await?;
        let AccessToken { tenant_access_token, expire } = transport::read(PLATFORM, &response)?;
        let lasts = Duration::from_secs(expire.into()).saturating_sub(RENEW_BEFORE);
        Ok((tenant_access_token.into(), Instant::now() + lasts))
    }

    async fn post_credentials(&self, path: &str, credentials: &Value) -> Result<Vec<u8>, Error> {
        let (request, table) = (self.http.calls.post(format!("{}{path}", self.url)), &self.table);
        self.send(with_json(request, credentials), TIMEOUT).await.map_err(|failure| match failure.error {
            Error::Refused(why) => Error::Account(format!(
                "{why}; check {table}.app_id and app_secret, and that kind is \"lark\" for Lark and \"feishu\" for Feishu"
            )),
            error => error,
        })
    }

    async fn send(&self, request: RequestBuilder, timeout: Duration) -> Result<Vec<u8>, Failure> {
        let response = transport::exchange(PLATFORM, request, timeout).await?;
        self.check_status(&response).map(|()| response.body)
    }

    fn check_status(&self, response: &HttpResponse) -> Result<(), Failure> {
        match serde_json::from_slice(&response.body) {
            Ok(ApiStatus { code: 0, .. }) => Ok(()),
            Ok(status) => Err(Failure { code: status.code, error: self.classify(response, &status) }),
            Err(_) => Err(response.failure(PLATFORM, &self.table).into()),
        }
    }

    fn classify(&self, response: &HttpResponse, ApiStatus { code, msg }: &ApiStatus) -> Error {
        let said = format!("Feishu refused: {msg:.300} ({code})");
        match (response.status, *code) {
            (429, _) | (_, 99991400) => transport::rate_limited(response.seconds("x-ogw-ratelimit-reset")),
            (_, 230020 | 11232) => transport::rate_limited(Some(1.0)),
            // Feishu is busy or down, is still sending the same uuid, or is handling a click on the card.
            (500.., _) | (_, 1 | 1000040343 | 230049 | 200810 | STALE_TOKEN) => Error::Uncertain(said),
            (_, 99991403) => Error::Account(format!("{said}; the app in {} has used up its monthly calls", self.table)),
            (_, 230006) => self.missing_bot_feature(&said),
            (_, MISSING_SCOPE) => {
                Error::Refused(format!("{said}; grant the scope to the app in {}, and publish a version", self.table))
            }
            _ => Error::Refused(said),
        }
    }
}

impl Failure {
    /// Makes a missing scope an account error, for a call without which no message can be answered.
    pub fn into_send_error(self) -> Error {
        match self {
            Self { code: MISSING_SCOPE, error } => Error::Account(error.to_string()),
            Self { error, .. } => error,
        }
    }
}

fn with_json(request: RequestBuilder, body: &Value) -> RequestBuilder {
    request.header(CONTENT_TYPE, "application/json; charset=utf-8").body(body.to_string())
}

fn data<T: DeserializeOwned>(response: &[u8]) -> Result<T, Error> {
    transport::read(PLATFORM, response).map(|Success { data }| data)
}
