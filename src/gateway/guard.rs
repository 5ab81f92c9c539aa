//! What stands before each route: its token, the size of its body, and the end of its answer on a revocation.

use std::io::Write;
use std::task::Poll;
use std::time::Duration;

use anyhow::Result;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use durable::{Signal, Store};
use futures_util::{FutureExt, StreamExt, stream};
use serde::Serialize;
use tokio::sync::broadcast::Receiver;
use tokio::time::{Instant, timeout_at};

use super::listener::PATIENCE;
use super::{Answer, Failure, rap};
use crate::api::DeviceId;
use crate::assistant::Node;
use crate::devices::DEVICE_REVOKED;
use crate::{clock, devices};

/// A body has [`PATIENCE`], and a second more for each so many bytes of it.
const SLOWEST_BYTES_A_SECOND: usize = 8 << 10;

#[derive(Clone, Copy, Serialize)]
pub struct Rules {
    pub access: Access,
    pub max_body: usize,
    /// The handler calls [`read_pieces`], so that large bodies do not wait in memory.
    #[serde(skip)]
    pub reads_pieces: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// It tells nothing of the owner's.
    Open,
    /// A paired device's.
    Token,
    /// The path names a call to a RAP server.
    Callback,
    /// The handler checks a credential of the route's own, such as a signature.
    OwnCredential,
}

pub async fn admit(State((node, rules)): State<(Node, Rules)>, mut request: Request, next: Next) -> Answer {
    if rules.access == Access::Callback {
        let invoked = rap::addressee(&node, request.uri().path()).await?;
        request.extensions_mut().insert(invoked);
    }
    if rules.access != Access::Token {
        return Ok(next.run(read_body(request, rules).await?).await);
    }
    let store = node.store.clone();
    let Some(token) = bearer(request.headers()).map(str::to_owned) else { return Ok(unpaired()) };
    // Before the look-up, so that no revocation falls between the two.
    let signals = store.signals();
    let Some(device) = store.transact(move |tx| devices::device_with(tx, &token)).await? else { return Ok(unpaired()) };
    let id = device.id;
    // A full disk must not keep the owner from seeing what is wrong.
    if device.was_away(clock::now())
        && let Err(error) = store.transact(move |tx| devices::note_visit(tx, id)).await
    {
        tracing::debug!("could not note a device's visit: {error:#}");
    }
    let mut revoked = Box::pin(revocation(store, id, signals));
    request.extensions_mut().insert(device);
    let response = tokio::select! {
        response = async { Answer::Ok(next.run(read_body(request, rules).await?).await) } => response?,
        () = &mut revoked => return Ok(unpaired()),
    };
    let is_whole = response.body().size_hint().exact().is_some();
    Ok(if is_whole { response } else { response.map(|body| cut_at(revoked, body)) })
}

/// With an error, so that the client does not take what it has for the whole.
fn cut_at(mut end: impl Future<Output = ()> + Send + Unpin + 'static, body: Body) -> Body {
    let mut pieces = body.into_data_stream();
    Body::from_stream(stream::poll_fn(move |context| match end.poll_unpin(context) {
        Poll::Ready(()) => Poll::Ready(Some(Err(axum::Error::new("its device was revoked")))),
        Poll::Pending => pieces.poll_next_unpin(context),
    }))
}

/// The token of `Authorization: Bearer TOKEN`.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

fn unpaired() -> Response {
    let advice = "this needs a paired device's token, as `Authorization: Bearer TOKEN`; see `steadyclaw devices pair`";
    ([(WWW_AUTHENTICATE, "Bearer")], Failure::new(StatusCode::UNAUTHORIZED, advice)).into_response()
}

/// Returns once the device is paired no more.
async fn revocation(store: Store, device: DeviceId, mut signals: Receiver<Signal>) {
    loop {
        durable::wait_for(&mut signals, &DEVICE_REVOKED).await;
        let is_paired = store.persist("look a device up", move |tx| devices::is_paired(tx, device)).await;
        if !is_paired.inspect_err(|error| tracing::error!("{error:#}")).unwrap_or(false) {
            return;
        }
    }
}

/// The request with all of its body at hand, unless its handler reads that itself.
async fn read_body(request: Request, rules: Rules) -> Answer<Request> {
    if rules.reads_pieces {
        return Ok(request);
    }
    let ((head, body), mut bytes) = (request.into_parts(), Vec::new());
    read_pieces(body, rules.max_body, |piece| Ok(bytes.write_all(piece)?)).await?;
    Ok(Request::from_parts(head, bytes.into()))
}

/// Hands over a body as it comes, and returns its length.
pub async fn read_pieces(body: Body, limit: usize, mut take: impl FnMut(&[u8]) -> Result<()>) -> Answer<usize> {
    let too_large = || Failure::new(StatusCode::PAYLOAD_TOO_LARGE, format!("this route takes at most {limit} bytes"));
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let (started, mut pieces, mut length) = (Instant::now(), body.into_data_stream(), 0);
    loop {
        let deadline = started + PATIENCE + Duration::from_secs((length / SLOWEST_BYTES_A_SECOND) as u64);
        match timeout_at(deadline, pieces.next()).await {
            Ok(None) => return Ok(length),
            Ok(Some(Ok(piece))) if length + piece.len() > limit => return Err(too_large()),
            Ok(Some(Ok(piece))) => {
                length += piece.len();
                take(&piece)?;
            }
            Ok(Some(Err(error))) => {
                return Err(Failure::new(StatusCode::BAD_REQUEST, format!("the body broke off: {error}")));
            }
            Err(_) => return Err(Failure::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")),
        }
    }
}
