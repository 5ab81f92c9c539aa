//! `POST /hooks/NAME`: proves the sender, and answers once the event is on disk.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use durable::crash_points::crash_point;
use percent_encoding::percent_decode_str;
use ring::hmac;
use secrecy::ExposeSecret;
use serde_json::json;
use subtle::ConstantTimeEq;

use super::guard::{bearer, read_pieces};
use super::spool::Spool;
use super::{Answer, Failure, hex};
use crate::assistant::Node;
use crate::config::HookConfig;
use crate::ingress::{HookEvent, Reception};

/// GitHub sends no more.
pub const MAX_BYTES: usize = 25 << 20;
/// The rest of a body is checked as it passes, and never held.
const KEPT_BYTES: usize = 1 << 20;
const MAX_ID_BYTES: usize = 255;
/// Where senders put an id that stays the same when they deliver an event again.
const IDS: [&str; 9] = [
    "idempotency-key",
    "x-github-delivery",
    "x-gitea-delivery",
    "x-gitlab-event-uuid",
    "webhook-id",
    "svix-id",
    "linear-delivery",
    "x-shopify-webhook-id",
    "x-atlassian-webhook-identifier",
];
/// Where they name the kind of event, which their bodies leave out.
const KINDS: [&str; 5] = ["x-github-event", "x-gitea-event", "x-gitlab-event", "x-event-key", "x-shopify-topic"];

pub async fn receive(State(node): State<Node>, Path(hook): Path<String>, headers: HeaderMap, body: Body) -> Answer {
    let engine = node.engine();
    let config = engine.config.hooks.get(&hook).ok_or_else(unproven)?.clone();
    let (kept, bytes) = read_proven(&config, &headers, body, Spool::new(&engine.home)).await?;
    let id = first_of(&headers, &IDS).map(str::to_owned);
    if id.as_ref().is_some_and(|id| id.len() > MAX_ID_BYTES) {
        return Err(Failure::new(StatusCode::BAD_REQUEST, format!("a delivery's id can have {MAX_ID_BYTES} bytes")));
    }
    let event = HookEvent { hook, id, text: engine.mask(describe(&headers, &kept, bytes)) };
    let reception = node.store.transact(move |tx| event.accept(tx, &engine, &config)).await?;
    crash_point("hook.committed");
    let accepted = |is_repeat| (StatusCode::ACCEPTED, Json(json!({ "accepted": true, "repeat": is_repeat })));
    Ok(match reception {
        Reception::Accepted => accepted(false).into_response(),
        Reception::Repeat => accepted(true).into_response(),
        Reception::Flooded(why) => {
            ([(RETRY_AFTER, "60")], Failure::new(StatusCode::TOO_MANY_REQUESTS, why)).into_response()
        }
        Reception::NoTarget(why) => Failure::new(StatusCode::CONFLICT, why).into_response(),
    })
}

/// The start of the body and its whole length, if its sender knows the hook's token or secret.
async fn read_proven(
    config: &HookConfig,
    headers: &HeaderMap,
    body: Body,
    mut kept: Spool,
) -> Answer<(Vec<u8>, usize)> {
    let secret = config.secrets().next().ok_or_else(unproven)?;
    let secret = secret.expose_secret();
    let mut signed = match config.secret {
        Some(_) => {
            let signer = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()));
            Some((signer, first_of(headers, &["x-hub-signature-256"]).ok_or_else(unproven)?))
        }
        None => {
            prove(bearer(headers).or(first_of(headers, &["x-gitlab-token"])).unwrap_or_default(), secret)?;
            None
        }
    };
    let take = |piece: &[u8]| {
        signed.iter_mut().for_each(|(signer, _)| signer.update(piece));
        kept.add(&piece[..piece.len().min(KEPT_BYTES - kept.bytes())])
    };
    let bytes = read_pieces(body, MAX_BYTES, take).await?;
    if let Some((signer, signature)) = signed {
        prove(&signature.to_ascii_lowercase(), &format!("sha256={}", hex(signer.sign().as_ref())))?;
    }
    Ok((kept.into_body()?, bytes))
}

/// In a time that does not tell how much of a guess was right.
fn prove(given: &str, expected: &str) -> Answer<()> {
    if given.as_bytes().ct_eq(expected.as_bytes()).into() { Ok(()) } else { Err(unproven()) }
}

/// The same for a hook that does not exist.
fn unproven() -> Failure {
    let why = "there is no such hook, or its token (Authorization: Bearer) or signature (X-Hub-Signature-256) is wrong";
    Failure::new(StatusCode::UNAUTHORIZED, why)
}

fn first_of<'a>(headers: &'a HeaderMap, names: &[&str]) -> Option<&'a str> {
    names.iter().filter_map(|name| str::from_utf8(headers.get(*name)?.as_bytes()).ok()).find(|value| !value.is_empty())
}

/// The event as the model reads it.
fn describe(headers: &HeaderMap, kept: &[u8], bytes: usize) -> String {
    let mut text = first_of(headers, &KINDS).map(|kind| format!("Event: {kind:.100}\n")).unwrap_or_default();
    if bytes > kept.len() {
        text += &format!("Its body has {bytes} bytes, of which the first {} are kept.\n", kept.len());
    }
    let body = String::from_utf8_lossy(kept);
    // What GitHub sends unless it is told otherwise. Other bodies under that type are often curl's, and plain.
    let is_form = first_of(headers, &["content-type"]).is_some_and(|kind| kind.contains("x-www-form-urlencoded"));
    match body.strip_prefix("payload=").filter(|_| is_form) {
        Some(encoded) => text + &percent_decode_str(&encoded.replace('+', " ")).decode_utf8_lossy(),
        None if body.is_empty() => text + "(no body)",
        None => text + &body,
    }
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderValue;

    use super::*;

    #[test]
    fn fuzzed_events_are_described_within_bounds() {
        let samples: [&[u8]; 2] = [b"payload=%7B%22ref%22%3A+%22m%C3%A4in%22%7D", "{\"ref\": \"密\"}".as_bytes()];
        fuzzer::bytes(&samples, |body| {
            let mut headers = HeaderMap::new();
            headers.insert("content-type", HeaderValue::from_static("application/x-www-form-urlencoded"));
            if let Ok(kind) = HeaderValue::from_bytes(body) {
                headers.insert("x-github-event", kind);
            }
            let text = describe(&headers, body, body.len() + 1);
            assert!(text.contains("are kept") && text.len() <= 3 * body.len() + 500);
        });
    }
}
