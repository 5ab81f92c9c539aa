//! Hears the signals of other processes' commits, by LISTEN and NOTIFY.

use std::convert::Infallible;
use std::future::poll_fn;

use anyhow::{Context, Result};
use futures_util::future::try_join;
use tokio_postgres::AsyncMessage;

use super::address::Address;
use crate::clock::SECOND;
use crate::{Signal, clock};

/// The channel is named after the schema, so that two stores in one database do not hear each other.
const LISTEN: &str = "DO $$ BEGIN EXECUTE format('LISTEN %I', md5(current_schema())); END $$";

pub async fn listen(address: &Address, announce: impl Fn(Signal)) -> Infallible {
    loop {
        let Err(error) = follow(address, &announce).await;
        tracing::debug!("cannot hear the other nodes: {error:#}");
        clock::sleep(SECOND / 2).await;
    }
}

async fn follow(address: &Address, announce: &impl Fn(Signal)) -> Result<Infallible> {
    let (client, mut connection) = address.connect().await?;
    let subscribe = async {
        client.batch_execute(LISTEN).await?;
        // Nothing that was said before now has reached us.
        announce(Signal::Rescan);
        Ok(())
    };
    let hear = async {
        loop {
            let message = poll_fn(|context| connection.poll_message(context)).await.context("it hung up")??;
            let AsyncMessage::Notification(notification) = message else { continue };
            // A newer node may send signals that this one does not know.
            let (origin, signals) = serde_json::from_str(notification.payload()).unwrap_or((0, vec![Signal::Rescan]));
            if origin != address.origin {
                signals.into_iter().for_each(announce);
            }
        }
    };
    try_join(subscribe, hear).await.map(|((), never)| never)
}
