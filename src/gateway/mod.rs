//! The daemon's HTTP side. `routes` lists all that it answers, and `guard` says to whom.

mod error;
mod guard;
mod hooks;
mod listener;
mod metrics;
mod openai;
mod pairing;
mod rap;
mod routes;
mod site;
mod spool;
mod web;

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

pub use self::error::{Answer, Failure};
use crate::assistant::Node;
use crate::clock;
use crate::nodes::Listening;

/// Serves until the node has drained. Without its port the rest of the node goes on, and the port is tried again.
pub async fn serve(node: &Node) -> Result<()> {
    let drafts = web::channel::attach(node);
    let router = || routes::router(node, drafts.clone());
    let mut connections = JoinSet::new();
    // A new address leaves the connections to the former one open.
    let listen = async {
        loop {
            let wanted = node.engine().config.gateway.listen.clone();
            tokio::select! {
                never = async { listener::accept(node, router, bind(node, &wanted).await, &mut connections).await } => match never {},
                () = node.until(|engine| engine.config.gateway.listen != wanted) => {}
            }
        }
    };
    node.drained.run_until_cancelled(listen).await;
    listener::finish(connections).await;
    Ok(())
}

async fn bind(node: &Node, wanted: &str) -> TcpListener {
    let mut failures = 0;
    loop {
        match TcpListener::bind(wanted).await.and_then(|socket| Ok((socket.local_addr()?, socket))) {
            Ok((address, socket)) => {
                report(node, Listening::Address(address)).await;
                tracing::info!("the gateway listens on {address}");
                return socket;
            }
            Err(error) if failures == 0 => {
                let trouble = format!("cannot listen on {wanted}: {error}; free the port, or change gateway.listen");
                report(node, Listening::Trouble(trouble.clone())).await;
                tracing::warn!("the gateway {trouble}");
            }
            Err(error) => tracing::debug!("the gateway still cannot listen on {wanted}: {error}"),
        }
        clock::sleep(clock::long_backoff(failures)).await;
        failures += 1;
    }
}

async fn report(node: &Node, state: Listening) {
    let epoch = node.epoch;
    node.store.persist_or_log("record the gateway's state", move |tx| tx.report_gateway(epoch, &state)).await;
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
