//! `POST /rap/{token}`: a RAP server's callback. The token names one invocation, and is all the credential there is.

use axum::Extension;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;

use super::{Answer, Failure};
use crate::clock::SECOND;
use crate::engine::{CALLBACK_PATH, Node};
use crate::store::{CALLBACK_INTERVAL, Invoked, Receipt};

/// The invocation that a request's path names.
pub async fn addressee(node: &Node, path: &str) -> Answer<Invoked> {
    let invoked = node.engine().invoked(path.trim_start_matches(CALLBACK_PATH)).await?;
    invoked.ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, "no call has this address, or it has expired"))
}

/// A server tries again after 5xx and never after 4xx, which is why "too many" is 503 here.
pub async fn receive(
    State(node): State<Node>,
    Extension(invoked): Extension<Invoked>,
    Path(token): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Answer {
    let callback = node.engine().read_callback(&invoked, &token, &body);
    let callback = callback.map_err(|why| Failure::new(StatusCode::BAD_REQUEST, why))?;
    let key = headers.get("idempotency-key").filter(|key| !key.is_empty());
    let key = key.map(|key| key.as_bytes().escape_ascii().to_string());
    match node.store.transact(move |tx| tx.take_callback(invoked.id, &callback, key.as_deref())).await? {
        Receipt::Taken => Ok(StatusCode::OK.into_response()),
        Receipt::Gone => Err(Failure::new(StatusCode::GONE, "this call has ended, and has no subscription")),
        Receipt::Busy => {
            let busy = Failure::new(StatusCode::SERVICE_UNAVAILABLE, "too many events; send this one again later");
            Ok(([(RETRY_AFTER, CALLBACK_INTERVAL / SECOND)], busy).into_response())
        }
    }
}
