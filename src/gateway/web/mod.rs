//! The web app: its files, which are in `app/`, and the routes that they call. Every device acts as the owner.

pub mod assets;
pub mod channel;
pub mod chat;
pub mod files;
mod markdown;
pub mod memory;
pub mod overview;
pub mod people;
pub mod queue;
pub mod sessions;
pub mod tasks;
pub mod usage;

use std::time::Duration;

use anyhow::Result;
use axum::Json;
use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use durable::Tx;
use futures_util::{Stream, StreamExt};
use serde::Serialize;
use serde_json::Value;

use super::{Answer, Failure};
use crate::assistant::Node;

/// The most rows in one answer.
const PAGE: usize = 50;
/// Queues are counted this far. `shell.js` knows it too.
const COUNTED: i64 = 1000;
/// Proxies close a stream that is silent for a minute, and the page takes one for dead sooner.
const HEARTBEAT: Duration = Duration::from_secs(15);

type Reply = Answer<Json<Value>>;

/// Cuts rows, of which one more than a page was asked for, and says whether there are more.
fn cut_to_page<T>(rows: &mut Vec<T>) -> bool {
    rows.drain(PAGE.min(rows.len())..).count() > 0
}

/// Runs an operation of the command line's, whose errors are written for the owner.
async fn act<T: Send + 'static>(node: &Node, work: impl Fn(&mut Tx) -> Result<T> + Send + 'static) -> Answer<T> {
    node.store.transact(work).await.map_err(|error| Failure::new(StatusCode::CONFLICT, format!("{error:#}")))
}

/// Server-sent events, until the node has drained or the store fails. The page then connects again.
fn live<T: Serialize>(node: &Node, updates: impl Stream<Item = Result<T>> + Send + 'static) -> Response {
    let events = updates.map(|update| anyhow::Ok(Event::default().json_data(update?)?));
    let events = Sse::new(events.take_until(node.drained.clone().cancelled_owned()));
    // Or nginx would hold them back.
    ([("x-accel-buffering", "no")], events.keep_alive(KeepAlive::new().interval(HEARTBEAT))).into_response()
}
