//! HTTP for every adapter: responses have a size limit, and errors say whether the request may have arrived.

use std::borrow::Cow;
use std::error::Error as _;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::try_unfold;
use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Download, Error};

/// How long a call may take, and how long a download may stall.
pub const TIMEOUT: Duration = Duration::from_secs(30);
pub const UPLOAD_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// This is several times the size of a hundred of the largest messages.
const MAX_RESPONSE_BYTES: usize = 32 << 20;
/// The pause after a 429 that does not say how long to wait.
const DEFAULT_PAUSE: Duration = Duration::from_secs(5);
const MAX_PAUSE: Duration = Duration::from_secs(24 * 60 * 60);

/// An account's clients, with its proxy and no overall timeout.
#[derive(Clone)]
pub struct Clients {
    pub calls: Client,
    /// This client offers only HTTP/1.1, because later versions cannot upgrade to a WebSocket.
    pub sockets: Client,
}

pub struct HttpResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// Why a call failed, for an adapter that acts on the platform's error codes.
pub(crate) struct Failure<Code> {
    pub code: Code,
    pub error: Error,
}

impl<Code> From<Failure<Code>> for Error {
    fn from(failure: Failure<Code>) -> Self {
        failure.error
    }
}

impl<Code: Default> From<Error> for Failure<Code> {
    fn from(error: Error) -> Self {
        Self { code: Code::default(), error }
    }
}

/// Sends a request and reads the response, whatever its status. `platform` is the name to use in errors.
pub async fn exchange(platform: &str, request: RequestBuilder, timeout: Duration) -> Result<HttpResponse, Error> {
    finish(platform, request.timeout(timeout).send().await.map_err(|error| network_error(platform, error))?).await
}

/// Reads the body of a response from [`begin`].
pub async fn finish(platform: &str, mut response: Response) -> Result<HttpResponse, Error> {
    let mut body = Vec::new();
    while let Some(bytes) = with_timeout(platform, response.chunk()).await? {
        if body.len() + bytes.len() > MAX_RESPONSE_BYTES {
            return Err(Error::Uncertain(format!("{platform} sent more than {MAX_RESPONSE_BYTES} bytes")));
        }
        body.extend_from_slice(&bytes);
    }
    Ok(HttpResponse { status: response.status().as_u16(), headers: std::mem::take(response.headers_mut()), body })
}

/// Sends a request, and returns as soon as the response's headers have arrived.
pub async fn begin(platform: &str, request: RequestBuilder) -> Result<Response, Error> {
    with_timeout(platform, request.send()).await
}

/// Streams the file in a response from [`begin`].
pub fn download(platform: &'static str, response: Response) -> Result<Download, Error> {
    match response.status().as_u16() {
        200 => {}
        code @ (408 | 429 | 500..) => {
            return Err(Error::Unavailable(format!("{platform} is unavailable: HTTP {code}")));
        }
        code => return Err(Error::Refused(format!("{platform} refused the download: HTTP {code}"))),
    }
    let next = move |mut response: Response| async move {
        Ok(with_timeout(platform, response.chunk()).await?.map(|bytes| (bytes, response)))
    };
    Ok(try_unfold(response, next).boxed())
}

/// Makes the error for a 429. A missing or absurd number of seconds is replaced.
pub fn rate_limited(seconds: Option<f64>) -> Error {
    let pause = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    Error::RateLimited(pause.unwrap_or(DEFAULT_PAUSE).min(MAX_PAUSE))
}

/// Parses JSON, and treats a null as a missing field.
pub(crate) fn read<T: DeserializeOwned>(platform: &str, json: &[u8]) -> Result<T, Error> {
    let unreadable = |error| Error::Uncertain(format!("cannot read what {platform} sent: {error}"));
    let mut value = serde_json::from_slice(&replace_lone_surrogates(json)).map_err(unreadable)?;
    drop_nulls(&mut value);
    serde_json::from_value(value).map_err(unreadable)
}

/// Text that was cut by UTF-16 units may end in half an emoji. JSON allows that, and a `String` does not.
pub(crate) fn replace_lone_surrogates(json: &[u8]) -> Cow<'_, [u8]> {
    let unit_at = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(br"\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut replaced, mut at) = (Cow::Borrowed(json), 0);
    while let Some(byte) = json.get(at) {
        at += match unit_at(at) {
            Some(0xd800..=0xdbff) if matches!(unit_at(at + 6), Some(0xdc00..=0xdfff)) => 12,
            Some(0xd800..=0xdfff) => {
                replaced.to_mut()[at..at + 6].copy_from_slice(br"\ufffd");
                6
            }
            _ if *byte == b'\\' => 2,
            _ => 1,
        };
    }
    replaced
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

impl HttpResponse {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(crate) fn seconds(&self, header: &str) -> Option<f64> {
        self.header(header)?.trim().parse().ok()
    }

    /// Classifies a response that has no error code of the platform's own.
    pub(crate) fn failure(&self, platform: &str, table: &str) -> Error {
        match self.status {
            429 => rate_limited(self.seconds("retry-after")),
            status @ (408 | 500..) => Error::Uncertain(format!("{platform} is unavailable: HTTP {status}")),
            status => Error::Uncertain(format!(
                "the response did not come from {platform}: HTTP {status}; check {table}.api_url and any proxy"
            )),
        }
    }
}

async fn with_timeout<T>(platform: &str, step: impl Future<Output = reqwest::Result<T>>) -> Result<T, Error> {
    let outcome = tokio::time::timeout(TIMEOUT, step).await;
    let outcome = outcome.map_err(|_| Error::Uncertain(format!("{platform} did not answer in time")))?;
    outcome.map_err(|error| network_error(platform, error))
}

/// Classifies a network error. The URL is left out, since it may hold a token.
pub(crate) fn network_error(platform: &str, error: reqwest::Error) -> Error {
    let error = error.without_url();
    let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last().unwrap_or(&error);
    if error.is_connect() || error.is_builder() {
        Error::Unavailable(format!("cannot reach {platform}: {cause}"))
    } else {
        Error::Uncertain(format!("{platform} did not answer: {cause}"))
    }
}

#[test]
fn half_a_character_does_not_spoil_the_rest() {
    let json = br#""\ud83d\ud83d\ude00 \ude00 \\ud83d \ud83d""#;
    assert_eq!(read::<String>("Slack", json).unwrap(), "\u{fffd}😀 \u{fffd} \\ud83d \u{fffd}");
}

#[test]
fn fuzz_mending_changes_no_text_that_was_whole() {
    fuzzer::bytes(&[br#""a \ud83d\ude00 \\ud83d \"\u00e9""#, br#"["\ud83d", "\ude00\\"]"#], |json| {
        let replaced = replace_lone_surrogates(json);
        assert_eq!(replaced.len(), json.len());
        if serde_json::from_slice::<Value>(json).is_ok() {
            assert_eq!(replaced, json);
        } else if str::from_utf8(json).is_ok() && serde_json::from_slice::<serde::de::IgnoredAny>(json).is_ok() {
            let error = serde_json::from_slice::<Value>(&replaced).err().map(|error| error.to_string());
            assert!(error.is_none_or(|error| error.contains("number") || error.contains("recursion")));
        }
    });
}
