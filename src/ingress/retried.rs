//! Takes in again the parked events that the owner has asked to retry.

use std::convert::Infallible;

use anyhow::Result;
use durable::{FailedEvent, Tx, wait_for};

use super::Ingress;
use crate::assistant::Node;
use crate::queue;
use crate::queue::EVENT_RETRIED;

pub async fn admit_retried(node: &Node) -> Infallible {
    let mut signals = node.store.signals();
    loop {
        match admit_next(node).await {
            Ok(true) => continue,
            Ok(false) => {}
            Err(error) => tracing::error!("{error:#}"),
        }
        wait_for(&mut signals, &EVENT_RETRIED).await;
    }
}

/// Says whether there was one. If it fails again, it is parked again.
async fn admit_next(node: &Node) -> Result<bool> {
    let next = node.store.persist("find a parked event to retry", |tx: &mut Tx| queue::next_retried_event(tx)).await?;
    let Some((id, FailedEvent { account, event })) = next else { return Ok(false) };
    let mut ingress = match node.engine().config.channels.get(&account) {
        Some(access) => Ingress::new(node.clone(), &account, access.clone()),
        None => Ingress::for_owner(node.clone(), &account),
    };
    ingress.names.read_personas(&node.engine());
    ingress.read_skills_for_event(&event);
    let admit = move |tx: &mut Tx| -> Result<()> {
        if queue::take_retried_event(tx, id)? { ingress.admit_or_blame(tx, &event) } else { Ok(()) }
    };
    node.store.persist("retry a parked event", admit).await.map(|()| true)
}
