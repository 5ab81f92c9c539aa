//! Connections: how many there may be, and how long a slow one is waited for.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::assistant::Node;
use crate::clock;
use crate::clock::SECOND;

/// One more is closed at once.
const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a request's head, counted from the last answer, and for the other side to take what we send.
pub const PATIENCE: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_secs(2);
/// For the answers that are under way when the node has drained.
const FINISH_WITHIN: Duration = Duration::from_secs(1);

pub async fn accept(
    node: &Node,
    make_router: impl Fn() -> Router,
    socket: TcpListener,
    connections: &mut JoinSet<()>,
) -> Infallible {
    // A daemon that nobody visits never pays for it.
    let mut router = None;
    loop {
        tokio::select! {
            biased;
            Some(_) = connections.join_next() => {}
            accepted = socket.accept() => match accepted {
                Ok(_) if connections.len() >= MAX_CONNECTIONS => tracing::debug!("the gateway is full"),
                Ok((stream, _)) => {
                    let router = router.get_or_insert_with(&make_router).clone();
                    connections.spawn(converse(stream, router, node.drained.clone()));
                }
                Err(error) => {
                    tracing::warn!("the gateway could not accept a connection: {error}");
                    clock::sleep(SECOND).await;
                }
            },
        }
    }
}

pub async fn finish(mut connections: JoinSet<()>) {
    let finish = async { while connections.join_next().await.is_some() {} };
    if timeout(FINISH_WITHIN, finish).await.is_err() {
        tracing::debug!("the gateway cut the connections that were still open");
    }
}

async fn converse(mut stream: TcpStream, router: Router, closing: CancellationToken) {
    let talk = async {
        stream.set_nodelay(true)?;
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(PATIENCE))?;
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEAD_BYTES);
        let mut connection =
            Box::pin(http.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router)));
        let Some(ended) = closing.run_until_cancelled(connection.as_mut()).await else {
            connection.as_mut().graceful_shutdown();
            return anyhow::Ok(connection.await?);
        };
        drop(connection);
        ended?;
        // Closing on a body that is still coming would reset the connection, and its sender would not learn why.
        timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await??;
        Ok(())
    };
    if let Err(error) = talk.await {
        tracing::debug!("a connection to the gateway ended: {error:#}");
    }
}
