//! What went wrong with one attempt, classified by what should happen next.

use std::error::Error;
use std::fmt;
use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;
use serde_json::Value;

/// A longer Retry-After is cut to this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fault {
    pub kind: Kind,
    /// The server's or the network's own message. It may contain secrets, so show it through `Provider::describe`.
    pub detail: String,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Unreachable,
    /// The connection closed before any response, as one that has sat in the pool may.
    Dropped,
    Overloaded,
    Stalled,
    Broken,
    RateLimited,
    OutOfQuota,
    BadKey,
    /// The model does not exist, or the API is not at that address.
    NotFound,
    Overflow,
    /// This request is at fault; others may be fine.
    Rejected,
    /// The server could not parse its own model's tool call.
    BadToolCall,
    Refused,
    TooLong,
}

impl Kind {
    pub fn is_transient(self) -> bool {
        use Kind::*;
        matches!(self, Unreachable | Dropped | Overloaded | Stalled | Broken | RateLimited)
    }

    pub fn is_about_the_key(self) -> bool {
        matches!(self, Self::RateLimited | Self::OutOfQuota | Self::BadKey)
    }
}

/// Lower-case phrases that identify an error better than its status does. The first match wins.
#[rustfmt::skip]
const WORDINGS: &[(Kind, &[&str])] = &[
    (Kind::BadKey, &["api_key_invalid", "invalid_api_key", "api key not valid", "incorrect api key", "authentication_error"]),
    (Kind::OutOfQuota, &[
        "insufficient_quota", "exceeded_current_quota", "billing_error", "spend_limit", "perday", "credit balance",
        "insufficient balance", "api usage limits", "used all available credits", "arrearage", "余额不足",
    ]),
    (Kind::Overflow, &[
        "context_length_exceeded", "maximum context length", "prompt is too long", "exceeds the maximum number of tokens",
        "available context size", "exceed_context_size", "context window", "context length", "context limit",
        "maximum prompt length", "maximum model length", "range of input length", "model token limit",
        "prompt exceeds max length", "reduce the length of the messages",
    ]),
    (Kind::BadToolCall, &["tool_use_failed", "error parsing tool call", "failed to parse tool call"]),
    (Kind::NotFound, &[
        "model_not_found", "model not exist", "invalid_model", "not a valid model", "unknown model", "model_decommissioned",
    ]),
    (Kind::Refused, &[
        "content_filter", "content_policy", "data_inspection_failed", "content exists risk", "input was flagged",
        "violates usage guidelines",
    ]),
    // llama.cpp answers 500 to requests that it will never take.
    (Kind::Rejected, &["jinja", "image input is not supported"]),
];

/// The statuses that errors inside a stream stand for.
const STREAM_ERRORS: &[(&str, u16)] = &[("rate_limit", 429), ("invalid_request", 400), ("invalid_prompt", 400)];

impl Fault {
    pub fn new(kind: Kind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into(), retry_after: None }
    }

    pub fn from_response(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let mut fault = Self::classify(Some(status), body);
        fault.retry_after = retry_after(headers).or(fault.retry_after);
        if fault.kind == Kind::Rejected && headers.get("x-should-retry").is_some_and(|value| value == "true") {
            fault.kind = Kind::Overloaded;
        }
        fault
    }

    /// Classifies an error that came inside a response with status 200.
    pub fn from_event(data: &str) -> Self {
        Self::classify(None, data)
    }

    pub fn from_network(error: reqwest::Error, otherwise: Kind) -> Self {
        let kind = if error.is_connect() { Kind::Unreachable } else { otherwise };
        let error = error.without_url();
        let root = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
        Self::new(kind, root.map(ToString::to_string).unwrap_or_default())
    }

    fn classify(status: Option<u16>, body: &str) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let json = json.get(0).unwrap_or(&json);
        let error = json.get("response").unwrap_or(json).get("error").filter(|error| !error.is_null()).unwrap_or(json);
        let words = if error.is_null() { body.to_lowercase() } else { wording(error) };
        let implied = || {
            let code = [&error["status_code"], &error["code"]].into_iter().find_map(Value::as_u64);
            let named = || STREAM_ERRORS.iter().find(|(name, _)| words.contains(name)).map(|&(_, status)| status);
            code.filter(|code| (400..600).contains(code)).map(|code| code as u16).or_else(named)
        };
        let by_status = match status.or_else(implied) {
            None => Kind::Broken,
            Some(401 | 403) => Kind::BadKey,
            Some(402) => Kind::OutOfQuota,
            Some(300..=399 | 404 | 405) => Kind::NotFound,
            Some(413) => Kind::Overflow,
            // One request that is over a whole minute's allowance never passes, however long we wait.
            Some(429) if words.contains("request too large for") => Kind::Overflow,
            Some(429) => Kind::RateLimited,
            Some(408 | 409 | 425 | 498..) => Kind::Overloaded,
            Some(_) => Kind::Rejected,
        };
        let by_words = WORDINGS.iter().find(|(_, phrases)| phrases.iter().any(|phrase| words.contains(phrase)));
        let kind = match (by_status, by_words) {
            // A rate limit may well advise a shorter prompt.
            (Kind::RateLimited, Some((Kind::Overflow, _))) | (_, None) => by_status,
            (_, Some(&(kind, _))) => kind,
        };
        let message = [&error["metadata"]["raw"], &error["message"], &error["detail"], error];
        let message = message.into_iter().find_map(Value::as_str).unwrap_or(body).trim();
        let detail = match status {
            Some(status) if message.is_empty() || message.starts_with('<') => format!("HTTP {status}"),
            Some(status) => format!("HTTP {status}: {message}"),
            None => message.to_owned(),
        };
        let mut delays = error["details"].as_array().into_iter().flatten().filter_map(|it| it["retryDelay"].as_str());
        Self { kind, detail, retry_after: delays.find_map(|delay| seconds(delay.trim_end_matches('s'), 1.0)) }
    }

    pub fn mentions(&self, words: &[&str]) -> bool {
        let detail = self.detail.to_lowercase();
        words.iter().any(|word| detail.contains(word))
    }

    /// Returns the context window that an overflow error mentions.
    pub fn window(&self) -> Option<u64> {
        const BEFORE_THE_NUMBER: &[&str] = &[
            "maximum context length is",
            "maximum prompt length is",
            "maximum model length of",
            "available context size",
            "context length of only",
            "tokens allowed",
            "model token limit",
            "should be [1,",
            "model with",
            "limit of",
            "(TPM): Limit",
            ">",
        ];
        BEFORE_THE_NUMBER.iter().find_map(|phrase| {
            let rest = self.detail.split_once(phrase)?.1.trim_start_matches([' ', '(', ':']);
            let digits = rest.chars().take_while(|c| c.is_ascii_digit() || *c == ',').filter(char::is_ascii_digit);
            digits.collect::<String>().parse().ok().filter(|&window| window >= 256)
        })
    }
}

/// Returns an error's text in lower case, without what it quotes of the user or the model, which could say anything.
fn wording(error: &Value) -> String {
    const QUOTATIONS: [&str; 3] = ["failed_generation", "flagged_input", "input"];
    match error {
        Value::Object(fields) => {
            let own = fields.iter().filter(|(name, _)| !QUOTATIONS.contains(&name.as_str()));
            own.map(|(_, value)| wording(value)).collect()
        }
        Value::Array(items) => items.iter().map(wording).collect(),
        plain => plain.to_string().to_lowercase(),
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    header("retry-after-ms").and_then(|value| seconds(value, 0.001)).or_else(|| {
        let value = header("retry-after")?;
        let until_date = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
        seconds(value, 1.0).or_else(|| until_date().map(|wait| wait.min(MAX_RETRY_AFTER)))
    })
}

fn seconds(number: &str, unit: f64) -> Option<Duration> {
    let seconds = number.trim().parse::<f64>().ok().filter(|number| *number > 0.0)? * unit;
    Some(Duration::from_secs_f64(seconds.min(MAX_RETRY_AFTER.as_secs_f64())))
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::new(Kind::Broken, format!("unreadable JSON: {error}"))
    }
}

/// The text follows the model's name in a sentence.
impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Unreachable | Self::Dropped => "cannot be reached",
            Self::Overloaded => "is overloaded or down",
            Self::Stalled => "stopped responding",
            Self::Broken => "broke off its answer",
            Self::RateLimited => "is rate limited",
            Self::OutOfQuota => "has no credit or quota left",
            Self::BadKey => "refused the API key",
            Self::NotFound => "was not found",
            Self::Overflow => "cannot take a prompt this long",
            Self::Rejected => "rejected the request",
            Self::BadToolCall => "wrote a malformed tool call",
            Self::Refused => "declined to answer",
            Self::TooLong => "sent an answer that is too long",
        })
    }
}
