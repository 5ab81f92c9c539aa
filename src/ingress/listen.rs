//! Keeps a channel account connected, on one node at a time.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use channels::{Channel, Error};

use super::Ingress;
use crate::clock;

/// A connection that lasted this long was sound, so the next failure starts the backoff anew.
const SOUND_AFTER: Duration = Duration::from_secs(30);

/// Waits for the account to be free, and then listens and sends until the node has drained.
pub async fn serve_account(ingress: Ingress, channel: Arc<dyn Channel>) -> Result<()> {
    let Ingress { node, account, .. } = &ingress;
    node.engine().attach(account, Some(channel.clone()));
    if node.drained.run_until_cancelled(node.hold(account, None)).await.is_none() {
        return Ok(());
    }
    let held = ingress.clone();
    node.store.persist("check who still has rights", move |tx| held.withdraw_rights(tx)).await;
    tokio::select! {
        never = listen(&ingress, &*channel) => match never {},
        sent = node.send(account, channel.clone(), &node.drained) => sent,
    }
}

async fn listen(ingress: &Ingress, channel: &dyn Channel) -> Infallible {
    let (mut failures, mut last_trouble) = (0, String::new());
    loop {
        let account = ingress.account.clone();
        let cursor = ingress.node.store.persist("read an account's cursor", move |tx| tx.cursor(&account)).await;
        let started = Instant::now();
        let Err(error) = channel.listen(cursor, ingress).await;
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
