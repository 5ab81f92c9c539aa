//! The WebSocket that the adapters share.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use channels::Clients;
use channels::socket::{Frame, Handshake, connect};
use futures_util::{SinkExt, StreamExt};

use crate::fakes::Server;
use crate::fakes::socket::{Socket, accept};

/// Reading is what answers pings.
async fn speak_after_two_pings(mut socket: Socket) {
    assert!(socket.by_ref().take(2).all(async |message| message.unwrap().is_ping()).await);
    socket.send("still here".into()).await.unwrap();
    std::future::pending().await
}

#[tokio::test]
async fn a_quiet_peer_is_pinged_and_a_dead_one_is_given_up() {
    let server = Server::start(Router::new().route("/", get(async |request| accept(request, speak_after_two_pings))));
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let (http, url) = (Clients { calls: client.clone(), sockets: client }, server.url().replace("http", "ws"));
    let open = async |path| connect("Chat", &http, &format!("{url}{path}"), Duration::from_secs(1)).await.unwrap();

    assert!(matches!(open("/elsewhere").await, Handshake::Refused(response) if response.status() == 404));
    let Handshake::Open(mut socket) = open("/").await else { panic!("no upgrade") };
    assert_eq!(socket.next().await, Ok(Frame::Text("still here".into())));
    assert_has!(socket.next().await.unwrap_err().to_string(), "gone silent");
}
