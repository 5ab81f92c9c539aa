//! The engine's side of asynchronous tools: sending an invocation, taking its callbacks, and telling servers what has
//! ended. Between those a call is rows; see `rap/invocations.rs`.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use durable::crash_points::crash_point;
use durable::{CallState, ClaimedCall, Tx, wait_for};
use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;
use tools::{Callback, Dispatch, Invocation, Notification, Output};

use super::runner::{STOPPED, settle};
use super::{Engine, Node};
use crate::rap::{Invoked, NOTIFICATION_DUE};
use crate::{clock, nodes, rap};

/// Below the gateway's address. A call's token follows it.
pub const CALLBACK_PATH: &str = "/rap/";
const NO_GATEWAY: &str = "Not run: its result would come through the gateway, which is not listening. \
                          That takes `steadyclaw run`, and `steadyclaw status` shows any trouble.";
const NOTIFIED_AT_ONCE: usize = 64;

/// Sends a call that has started, and lets go of it. `tool` is its name even if it was called through another.
pub async fn invoke(
    node: &Node,
    engine: &Engine,
    call: Arc<ClaimedCall>,
    tool: String,
    invocation: Invocation,
    stop: CancellationToken,
) -> Result<()> {
    let (store, epoch) = (&node.store, node.epoch);
    let (started, server) = (call.clone(), invocation.server().to_owned());
    let record = move |tx: &mut Tx| match nodes::gateway_of(tx, epoch)?.and_then(|gateway| gateway.address()) {
        Some(bound) => Ok(rap::invoke(tx, &started, epoch, &server, &tool)?.map(|invoked| (bound, invoked))),
        None => Ok(Err(NO_GATEWAY.into())),
    };
    let (bound, (name, token)) = match store.persist("record a RAP call", record).await? {
        Ok(recorded) => recorded,
        Err(why) => return settle(engine, epoch, call, CallState::Failed, Output::failed(why)).await,
    };
    let url = format!("{}{CALLBACK_PATH}{token}", engine.config.gateway.base_url(Some(bound)));
    let sent = stop.run_until_cancelled(invocation.send(&name, &call.context.turn.sender.person, &url)).await;
    crash_point("effect.acted");
    match sent {
        Some(Dispatch::Accepted(patience)) => {
            let leave = move |tx: &mut Tx| rap::leave_to_server(tx, &call, epoch, clock::millis(patience));
            store.persist("leave a call to its server", leave).await?;
            tracing::info!("waiting for a RAP server");
            Ok(())
        }
        Some(Dispatch::Unconfirmed(why)) => {
            store.persist("store a call's result", move |tx| rap::leave_in_doubt(tx, &call, epoch, &why)).await
        }
        Some(Dispatch::Refused(output)) => settle(engine, epoch, call, CallState::Failed, output).await,
        None => settle(engine, epoch, call, CallState::Cancelled, Output::failed(STOPPED)).await,
    }
}

impl Engine {
    /// The invocation whose callback address ends in `token`. A server that has left the config has none.
    pub async fn invoked(&self, token: &str) -> Result<Option<Invoked>> {
        let token = token.to_owned();
        let invoked = self.store.transact(move |tx| rap::find_invocation(tx, &token)).await?;
        Ok(invoked.filter(|invoked| self.toolbox.rap.named(&invoked.server).is_some()))
    }

    /// The error is for the server.
    pub fn read_callback(&self, invoked: &Invoked, token: &str, body: &[u8]) -> Result<Callback, String> {
        // A server may echo its invocation, and the address in that is as good as a key.
        let callback = Callback::read(body, &invoked.name(), |text| {
            self.mask(tools::without_terminal_codes(text)).replace(token, "[secret]")
        })?;
        if let (Callback::Choice { choice, .. }, Some(server)) = (&callback, self.toolbox.rap.named(&invoked.server)) {
            server.named_address(&choice.response_url)?;
        }
        Ok(callback)
    }

    /// Sends what commits have left for servers: each once, as the protocol demands, and none behind a slow one.
    pub(super) async fn notify_servers(&self) -> Infallible {
        if !self.toolbox.rap.is_empty() {
            let waiting = stream::repeat(()).then(|()| self.next_notifications()).flat_map(stream::iter);
            waiting.for_each_concurrent(NOTIFIED_AT_ONCE, |(server, it)| self.notify(server, it)).await;
        }
        std::future::pending().await
    }

    async fn next_notifications(&self) -> Vec<(String, Notification)> {
        let mut signals = self.store.signals();
        let taken = self.store.persist("take notifications", |tx| rap::take_notifications(tx, NOTIFIED_AT_ONCE)).await;
        let taken = taken.inspect_err(|error| tracing::error!("{error:#}")).unwrap_or_default();
        if taken.is_empty() {
            wait_for(&mut signals, &NOTIFICATION_DUE).await;
        }
        taken
    }

    async fn notify(&self, name: String, notification: Notification) {
        let Some(server) = self.toolbox.rap.named(&name) else { return };
        match (server.notify(&notification).await, notification) {
            (Ok(()), _) => {}
            (Err(cause), Notification::Chosen { .. }) => tracing::warn!(name, "a RAP server missed a choice: {cause}"),
            // A server need not have these endpoints.
            (Err(cause), _) => tracing::debug!(name, "a RAP server missed a notification: {cause}"),
        }
    }
}
