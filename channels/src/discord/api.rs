//! REST calls, kept within the rate limits that Discord's responses announce.

use std::time::Duration;

use reqwest::header::{AUTHORIZATION, USER_AGENT};
use reqwest::multipart::Form;
use reqwest::{Method, RequestBuilder};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::PLATFORM;
use crate::cache::Cache;
use crate::config::{header_safe, trimmed};
use crate::transport::{self, HttpResponse, TIMEOUT, UPLOAD_TIMEOUT};
use crate::{Account, Clients, Error};

const DEFAULT_URL: &str = "https://discord.com/api/v10";
/// Discord blocks a user agent of any other form.
const BOT_USER_AGENT: &str = concat!("DiscordBot (steadyclaw, ", env!("CARGO_PKG_VERSION"), ")");
/// A longer wait for a rate-limit bucket is left to the caller.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// The bucket that all calls share.
const GLOBAL: &str = "";

pub(super) struct Api {
    pub http: Clients,
    pub url: String,
    pub token: SecretString,
    pub table: String,
    /// Maps a route to its rate-limit bucket, which several routes may share.
    buckets: Cache<String>,
    /// Maps a bucket and channel to the time when calls are allowed again.
    paused_until: Cache<Instant>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ErrorBody {
    code: Option<u32>,
    message: String,
    retry_after: Option<f64>,
    global: bool,
}

impl Api {
    pub fn new(account: &Account) -> Result<Self, Error> {
        let (table, config, http) = (account.table(), account.config, account.http.clone());
        let hint = format!("set {table}.token to the token on the Bot page of Discord's developer portal");
        let token = trimmed(&config.token).and_then(|token| header_safe(token.trim_start_matches("Bot ")));
        let token = token.ok_or(Error::Account(hint))?;
        let url = account.api_url(DEFAULT_URL)?;
        Ok(Self { http, url, token, table, buckets: Cache::default(), paused_until: Cache::default() })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.call(Method::GET, path, None).await
    }

    pub async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: Option<Value>) -> Result<T, Error> {
        transport::read(PLATFORM, &self.exchange(method, path, body, None).await?)
    }

    /// Makes a call and ignores its result.
    pub async fn run(&self, method: Method, path: &str, body: Option<Value>) -> Result<(), Error> {
        self.exchange(method, path, body, None).await.map(drop)
    }

    pub async fn upload<T: DeserializeOwned>(&self, path: &str, form: Form) -> Result<T, Error> {
        transport::read(PLATFORM, &self.exchange(Method::POST, path, None, Some(form)).await?)
    }

    /// Builds a request that does not carry the bot's token.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.calls.request(method, format!("{}{path}", self.url)).header(USER_AGENT, BOT_USER_AGENT)
    }

    pub fn unknown_token(&self) -> Error {
        let table = &self.table;
        Error::Account(format!(
            "Discord does not know this token; reset it on the developer portal's Bot page, and set {table}.token"
        ))
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
        form: Option<Form>,
    ) -> Result<Vec<u8>, Error> {
        let (route, channel) = route(&method, path);
        self.wait_for(&self.bucket(&route, channel)).await?;
        let is_post = method == Method::POST;
        let request = self.request(method, path).header(AUTHORIZATION, format!("Bot {}", self.token.expose_secret()));
        let (request, timeout) = match (body, form) {
            (_, Some(form)) => (request.multipart(form), UPLOAD_TIMEOUT),
            (Some(body), _) => (request.json(&body), TIMEOUT),
            // A POST must state its length.
            _ if is_post => (request.header("content-length", 0), TIMEOUT),
            _ => (request, TIMEOUT),
        };
        let response = transport::exchange(PLATFORM, request, timeout).await?;
        response.header("x-ratelimit-bucket").inspect(|bucket| self.buckets.put(&route, (*bucket).to_owned()));
        let bucket = self.bucket(&route, channel);
        if response.header("x-ratelimit-remaining") == Some("0") {
            self.pause_bucket(&bucket, response.seconds("x-ratelimit-reset-after"));
        }
        if (200..300).contains(&response.status) { Ok(response.body) } else { Err(self.classify(&response, &bucket)) }
    }

    fn bucket(&self, route: &str, channel: &str) -> String {
        format!("{} {channel}", self.buckets.get(route).as_deref().unwrap_or(route))
    }

    /// Discord bans an address that earns too many 429s.
    async fn wait_for(&self, bucket: &str) -> Result<(), Error> {
        let until = self.paused_until.get(bucket).max(self.paused_until.get(GLOBAL));
        match until.and_then(|until| until.checked_duration_since(Instant::now())) {
            Some(wait) if wait > MAX_WAIT => return Err(Error::RateLimited(wait)),
            Some(wait) => sleep(wait).await,
            None => {}
        }
        Ok(())
    }

    fn pause_bucket(&self, bucket: &str, seconds: Option<f64>) -> Error {
        let error = transport::rate_limited(seconds);
        if let Error::RateLimited(pause) = error {
            self.paused_until.put(bucket, Instant::now() + pause);
        }
        error
    }

    fn classify(&self, response: &HttpResponse, bucket: &str) -> Error {
        let ErrorBody { code, message, retry_after, global } =
            serde_json::from_slice(&response.body).unwrap_or_default();
        let said = format!("Discord refused: {message:.300} ({})", code.unwrap_or_default());
        match (response.status, code) {
            (429, _) => {
                let bucket = if global || retry_after.is_none() { GLOBAL } else { bucket };
                self.pause_bucket(bucket, retry_after.or(response.seconds("retry-after")))
            }
            (401, Some(_)) => self.unknown_token(),
            (413, _) => Error::Refused("Discord refused: the file is too large for this server".into()),
            (500.., _) | (_, None) | (404, Some(0)) => response.failure(PLATFORM, &self.table),
            // A reply needs the Read Message History permission. The plain form is not sent as a reply.
            (_, Some(160002)) => Error::BadMarkup(said),
            (_, Some(50001 | 50013)) => Error::Refused(format!(
                "{said}; there the bot needs View Channels, Send Messages, Send Messages in Threads, Read Message \
                 History and Attach Files"
            )),
            (_, Some(50007)) => Error::Refused(format!("{said}; they must share a server with the bot, and allow DMs")),
            _ => Error::Refused(said),
        }
    }
}

/// Returns the call's path without its ids, and the first id, because each channel has buckets of its own.
fn route<'a>(method: &Method, path: &'a str) -> (String, &'a str) {
    let segments = path.split('?').next().unwrap_or_default().split('/');
    let (ids, names): (Vec<_>, Vec<_>) = segments.partition(|it| it.starts_with(|c: char| c.is_ascii_digit()));
    (format!("{method} {} {}", names.join("/"), ids.len()), ids.first().copied().unwrap_or_default())
}
