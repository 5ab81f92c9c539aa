//! Takes in again the parked events that the owner has asked to retry.

use std::convert::Infallible;

use anyhow::Result;
use durable::{FailedEvent, Tx, wait_for};

use super::Ingress;
use super::hearing::Names;
use crate::assistant::Node;
use crate::queue;
use crate::queue::EVENT_RETRIED;

pub async fn admit_retried(node: &Node) -> Infallible {
    let mut signals = node.store.signals();
    loop {
        let (shared, mut names) = (node.clone(), Names::default());
        names.read_personas(&node.engine());
        match node.store.persist("retry a parked event", move |tx| admit_next(tx, &shared, names.clone())).await {
            Ok(true) => continue,
            Ok(false) => {}
            Err(error) => tracing::error!("{error:#}"),
        }
        wait_for(&mut signals, &EVENT_RETRIED).await;
    }
}

/// Says whether there was one. If it fails again, it is parked again.
fn admit_next(tx: &mut Tx, node: &Node, names: Names) -> Result<bool> {
    let Some(FailedEvent { account, event }) = queue::take_retried_event(tx)? else { return Ok(false) };
    let ingress = match node.engine().config.channels.get(&account) {
        Some(access) => Ingress::new(node.clone(), &account, access.clone()),
        None => Ingress::for_owner(node.clone(), &account),
    };
    Ingress { names, ..ingress }.admit_or_blame(tx, &event).map(|()| true)
}
