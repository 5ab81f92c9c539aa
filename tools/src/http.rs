//! HTTP helpers that several tools share.

use std::error::Error;

use reqwest::{ClientBuilder, Response};

/// Starts a client with the product's TLS and proxy settings.
pub type HttpBuilder = fn() -> ClientBuilder;

/// Describes a failed request without its URL, which may contain a key.
pub(crate) fn cause_of(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut cause: &dyn Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    format!("{}: {cause}", if error.is_connect() { "could not connect" } else { "the request failed" })
}

/// Reads a whole body, and fails if it is longer than `max_bytes`.
pub(crate) async fn read_body(mut response: Response, max_bytes: usize) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(cause_of)? {
        if body.len() + chunk.len() > max_bytes {
            return Err(format!("the answer is over the limit of {} MiB", max_bytes >> 20));
        }
        body.extend(chunk);
    }
    Ok(body)
}
