//! A WebSocket that is opened through reqwest, so that it has the account's proxy and the one TLS stack.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use reqwest::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use reqwest::{Response, StatusCode, Upgraded};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::{client::generate_key, derive_accept_key};
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use crate::transport::{self, TIMEOUT};
use crate::{Clients, Error};

const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// The library's default buffer would be most of an idle account's memory.
const BUFFER_BYTES: usize = 4096;
/// The close code of a connection that ended without one.
pub const CUT: u16 = 1006;

pub enum Handshake {
    Open(Box<Socket>),
    /// The server answered, but not by upgrading.
    Refused(Box<Response>),
}

#[derive(Debug, PartialEq)]
pub enum Frame {
    Text(String),
    Binary(Bytes),
    /// The connection has ended, and no frame follows.
    Closed {
        code: u16,
        reason: String,
    },
}

/// Dropping it cuts the connection with no close frame.
pub struct Socket {
    platform: &'static str,
    stream: WebSocketStream<Upgraded>,
    /// After this much silence, a ping checks that the other side is still there.
    idle_timeout: Duration,
    deadline: Instant,
    has_pinged: bool,
}

/// Opens a `ws://` or `wss://` address. `idle_timeout` should be longer than any heartbeat of the platform.
pub async fn connect(
    platform: &'static str,
    http: &Clients,
    url: &str,
    idle_timeout: Duration,
) -> Result<Handshake, Error> {
    let Some((scheme @ ("ws" | "wss"), rest)) = url.split_once("://") else {
        return Err(Error::Unavailable(format!("{platform} gave an invalid WebSocket address")));
    };
    let key = generate_key();
    let request = http.sockets.get(format!("{}://{rest}", scheme.replace("ws", "http")));
    let request = request.header(CONNECTION, "Upgrade").header(UPGRADE, "websocket");
    let request = request.header(SEC_WEBSOCKET_VERSION, "13").header(SEC_WEBSOCKET_KEY, &key);
    let response = transport::begin(platform, request).await?;
    let accepted =
        response.headers().get(SEC_WEBSOCKET_ACCEPT).is_some_and(|it| *it == derive_accept_key(key.as_bytes()));
    if response.status() != StatusCode::SWITCHING_PROTOCOLS || !accepted {
        return Ok(Handshake::Refused(response.into()));
    }
    let upgraded = response.upgrade().await.map_err(|error| transport::network_error(platform, error))?;
    let config = WebSocketConfig::default().read_buffer_size(BUFFER_BYTES).write_buffer_size(0);
    let config = config.max_message_size(Some(MAX_MESSAGE_BYTES)).max_frame_size(Some(MAX_MESSAGE_BYTES));
    let stream = WebSocketStream::from_raw_socket(upgraded, Role::Client, Some(config)).await;
    let deadline = Instant::now() + idle_timeout;
    Ok(Handshake::Open(Socket { platform, stream, idle_timeout, deadline, has_pinged: false }.into()))
}

impl Handshake {
    pub(crate) fn opened(self, platform: &str) -> Result<Socket, Error> {
        match self {
            Self::Open(socket) => Ok(*socket),
            Self::Refused(response) => Err(Error::Unavailable(format!(
                "{platform} did not open a socket: HTTP {}",
                response.status().as_u16()
            ))),
        }
    }
}

impl Socket {
    /// Answers pings, and fails if the other side has gone silent. Safe to cancel.
    pub async fn next(&mut self) -> Result<Frame, Error> {
        loop {
            let Ok(message) = timeout_at(self.deadline, self.stream.next()).await else {
                if self.has_pinged {
                    return Err(self.lost("it has gone silent"));
                }
                (self.deadline, self.has_pinged) = (Instant::now() + TIMEOUT.min(self.idle_timeout), true);
                self.send(Message::Ping(Bytes::new())).await?;
                continue;
            };
            (self.deadline, self.has_pinged) = (Instant::now() + self.idle_timeout, false);
            return Ok(match message.transpose().map_err(|error| self.lost(error))? {
                Some(Message::Text(text)) => Frame::Text(text.as_str().to_owned()),
                Some(Message::Binary(bytes)) => Frame::Binary(bytes),
                Some(Message::Close(Some(close))) => {
                    Frame::Closed { code: close.code.into(), reason: close.reason.as_str().to_owned() }
                }
                Some(Message::Close(None)) | None => Frame::Closed { code: CUT, reason: String::new() },
                Some(Message::Ping(_) | Message::Pong(_) | Message::Frame(_)) => continue,
            });
        }
    }

    /// A `String` goes as text, and a `Vec<u8>` as a binary frame.
    pub async fn send(&mut self, message: impl Into<Message>) -> Result<(), Error> {
        let sent = timeout(TIMEOUT, self.stream.send(message.into())).await;
        sent.map_err(|_| self.lost("sending timed out"))?.map_err(|error| self.lost(error))
    }

    fn lost(&self, cause: impl Display) -> Error {
        Error::Unavailable(format!("lost the connection to {}: {cause}", self.platform))
    }
}
