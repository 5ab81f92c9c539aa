//! Keeps each channel account connected, on one node at a time.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use channels::{Channel, ChannelConfig, Error};
use durable::Tx;
use futures_util::future::{join3, try_join};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::receipts::show_receipts;
use super::retried::admit_retried;
use super::{COMMANDS, Ingress};
use crate::assistant::{Engine, Node};
use crate::{access, clock, http, nodes};

/// A connection that lasted this long was sound, so the next failure starts the backoff anew.
const SOUND_AFTER: Duration = Duration::from_secs(30);

/// Serves the accounts that the config names, whatever it comes to name, until the node has drained.
pub async fn serve_accounts(node: &Node) -> Result<()> {
    tokio::select! {
        served = follow_config(node) => served,
        never = admit_retried(node) => match never {},
    }
}

async fn follow_config(node: &Node) -> Result<()> {
    let (mut names, mut served) = (BTreeSet::new(), FuturesUnordered::new());
    while !node.drained.is_cancelled() {
        let engine = node.engine();
        for (name, config) in engine.config.channels.iter().filter(|(name, _)| names.insert((*name).clone())) {
            served.push(serve_account(Ingress::new(node.clone(), name, config.clone())));
        }
        tokio::select! {
            Some(ended) = served.next() => drop(names.remove(&*ended?)),
            () = node.outlives(&engine) => {}
            () = node.drained.cancelled() => {}
        }
    }
    while served.next().await.transpose()?.is_some() {}
    Ok(())
}

/// Waits for the account to be free, and then listens and sends until the node has drained or the config wants another
/// connection. Returns the account's name.
async fn serve_account(ingress: Ingress) -> Result<Arc<str>> {
    let (Ingress { node, account, .. }, opened_with) = (&ingress, ingress.access());
    let http = http::clients(opened_with.proxy.as_deref()).map_err(anyhow::Error::msg)?;
    let channel = channels::open(account, &opened_with, http, COMMANDS)?;
    node.engine().attach(account, Some(channel.clone()));
    let closing = node.drained.child_token();
    let serve = async {
        if closing.run_until_cancelled(node.hold(account, None)).await.is_none() {
            return Ok(());
        }
        let engine = ingress.apply_access().await;
        let hear =
            join3(listen(&ingress, &*channel), ingress.follow_access(engine), show_receipts(&ingress, &*channel));
        let hear = closing.run_until_cancelled(hear);
        try_join(hear.map(Ok), node.send(account, channel.clone(), &closing)).await.map(drop)
    };
    let close_if_changed = async {
        let is_wanted = |wanted: &ChannelConfig| wanted.connects_like(&opened_with);
        node.until(|engine| !engine.config.channels.get(&**account).is_some_and(is_wanted)).await;
        closing.cancel();
        pending().await
    };
    tokio::select! {
        served = serve => served?,
        () = close_if_changed => {}
    }
    if !node.drained.is_cancelled() {
        tracing::info!("{account} is disconnected, because its table has changed");
        let (name, epoch) = (account.clone(), node.epoch);
        // Its deliveries are due as soon as there is another connection.
        let close = move |tx: &mut durable::Tx| {
            tx.release_deliveries(&name, epoch).and_then(|()| tx.release_account(&name, epoch))
        };
        node.store.persist_or_log("let go of an account", close).await;
        node.engine().attach(account, None);
    }
    Ok(account.clone())
}

impl Ingress {
    /// Applies the current config's lists of who may speak, and stops the work of those who are no longer on them.
    /// Returns the engine whose config that is.
    async fn apply_access(&self) -> Arc<Engine> {
        let engine = self.node.engine();
        if let Some(access) = engine.config.channels.get(&*self.account) {
            self.access.send_replace(access.clone().into());
        }
        let (account, config) = (self.account.clone(), self.access());
        let review = move |tx: &mut Tx| access::review_access(tx, &account, &config);
        self.node.store.persist_or_log("check who still has rights", review).await;
        engine
    }

    async fn follow_access(&self, mut engine: Arc<Engine>) -> Infallible {
        loop {
            self.node.outlives(&engine).await;
            engine = self.apply_access().await;
        }
    }
}

async fn listen(ingress: &Ingress, channel: &dyn Channel) -> Infallible {
    let (mut failures, mut last_trouble) = (0, String::new());
    loop {
        let account = ingress.account.clone();
        let cursor =
            ingress.node.store.persist("read an account's cursor", move |tx| nodes::cursor(tx, &account)).await;
        let started = Instant::now();
        ingress.node.store.report("read an account's cursor", &cursor);
        let Err(error) = match cursor {
            Ok(cursor) => channel.listen(cursor, ingress).await,
            Err(error) => Err(Error::Unavailable(format!("{error:#}"))),
        };
        if started.elapsed() > SOUND_AFTER {
            failures = 0;
        }
        // Before the log, so that `status` is never behind it.
        ingress.report(Err(error.to_string())).await;
        if failures == 0 || error.to_string() != last_trouble {
            last_trouble = error.to_string();
            tracing::warn!("{} is not connected, and will keep trying: {error}", ingress.account);
        }
        let asked = match error {
            Error::RateLimited(pause) => clock::millis(pause),
            Error::Account(_) => clock::long_backoff(failures),
            _ => 0,
        };
        clock::sleep(clock::backoff(failures).max(asked)).await;
        failures += 1;
    }
}
