//! `POST /rap/{token}`: a RAP server's callback. The token names one invocation, and is all the credential there is.

use std::sync::Arc;

use anyhow::Result;
use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use durable::Tx;
use tokio::sync::Semaphore;
use tools::Callback;

use super::guard::read_pieces;
use super::spool::Spool;
use super::{Answer, Failure};
use crate::assistant::{CALLBACK_PATH, Engine, Node};
use crate::clock::SECOND;
use crate::rap::{CALLBACK_INTERVAL, Invoked, Receipt};
use crate::{clock, rap, usage};

pub const MAX_BYTES: usize = 16 << 20;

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
    body: Body,
) -> Answer {
    let (engine, id) = (node.engine(), invoked.id);
    let mut spool = Spool::new(&engine.home);
    read_pieces(body, MAX_BYTES, |piece| spool.add(piece)).await?;
    let callback = read(engine.clone(), invoked, token, spool).await?;
    let callback = callback.map_err(|why| Failure::new(StatusCode::BAD_REQUEST, why))?;
    let key = headers.get("idempotency-key").filter(|key| !key.is_empty());
    let key = key.map(|key| key.as_bytes().escape_ascii().to_string());
    let take = move |tx: &mut Tx| {
        let short_of_tokens = usage::is_short_of_tokens(tx, &clock::day(tx.now, &engine.zone), &engine.config.limits)?;
        rap::take_callback(tx, id, &callback, key.as_deref(), short_of_tokens)
    };
    match node.store.transact(take).await? {
        Receipt::Taken => Ok(StatusCode::OK.into_response()),
        Receipt::Gone => Err(Failure::new(StatusCode::GONE, "this call has ended, and has no subscription")),
        Receipt::Busy => {
            let busy = Failure::new(StatusCode::SERVICE_UNAVAILABLE, "too many events; send this one again later");
            Ok(([(RETRY_AFTER, CALLBACK_INTERVAL / SECOND)], busy).into_response())
        }
    }
}

/// A large body is parsed on another thread.
async fn read(engine: Arc<Engine>, invoked: Invoked, token: String, spool: Spool) -> Result<Result<Callback, String>> {
    /// Parsed, a body takes several times its size.
    static ONE_AT_A_TIME: Semaphore = Semaphore::const_new(1);
    let turn = if spool.is_large() { Some(ONE_AT_A_TIME.acquire().await?) } else { None };
    let parse = move || Ok(engine.read_callback(&invoked, &token, &spool.into_body()?));
    match turn {
        Some(turn) => tokio::task::spawn_blocking(move || (parse(), turn).0).await?,
        None => parse(),
    }
}
