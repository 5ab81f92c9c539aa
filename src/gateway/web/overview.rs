//! What the app's navigation shows, kept up to date: the latest chats, and what waits for the owner.

use std::time::Duration;

use anyhow::Result;
use axum::extract::State;
use axum::response::Response;
use durable::{Signal, Store};
use futures_util::stream;
use serde_json::{Value, json};
use tokio::sync::broadcast::Receiver;

use super::{COUNTED, live};
use crate::assistant::Node;
use crate::ingress::COMMANDS;
use crate::{access, queue, web_chat};

const CHATS: usize = 12;
/// The least time between two looks, since each counts the queues.
const GAP: Duration = Duration::from_secs(1);

pub async fn follow(State(node): State<Node>) -> Response {
    let watcher =
        Watcher { store: node.store.clone(), signals: node.store.signals(), sent: Value::Null, is_moving: false };
    live(&node, stream::try_unfold(watcher, async |mut watcher| Ok(Some((watcher.next().await?, watcher)))))
}

struct Watcher {
    store: Store,
    signals: Receiver<Signal>,
    sent: Value,
    is_moving: bool,
}

impl Watcher {
    async fn next(&mut self) -> Result<Value> {
        loop {
            if !self.sent.is_null() {
                tokio::time::sleep(GAP).await;
                tokio::select! {
                    _ = self.signals.recv() => {}
                    // Work that ends sends no signal.
                    () = tokio::time::sleep(GAP), if self.is_moving => {}
                }
                self.signals = self.store.signals();
            }
            let overview = self.store.transact(|tx| {
                let (chats, queue, asking) = (
                    web_chat::browser_chats(tx, CHATS)?,
                    queue::queue_counts_up_to(tx, COUNTED)?,
                    access::pairing_requests(tx)?.len(),
                );
                let commands = Value::from_iter(COMMANDS.iter().map(|it| json!([it.name, it.description])));
                let is_moving = queue.waiting_messages + queue.waiting_deliveries > 0;
                Ok((
                    json!({ "chats": chats, "queue": queue, "pairing_requests": asking, "commands": commands }),
                    is_moving,
                ))
            });
            let (overview, is_moving) = overview.await?;
            self.is_moving = is_moving;
            if overview != self.sent {
                self.sent = overview;
                return Ok(self.sent.clone());
            }
        }
    }
}
