//! The long connection. An event is acknowledged once it is stored.

use std::convert::Infallible;
use std::time::Duration;

use prost::Message as _;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::frame::{Frame, Parts};
use super::message::Received;
use super::{Feishu, Me, PLATFORM};
use crate::backfill::{Backfill, TimedEvent};
use crate::cache::default_if_refused;
use crate::socket::{self, Handshake, Socket};
use crate::{Address, Author, Body, Error, Event, Sink, transport};

const DEFAULT_PING_SECONDS: u32 = 120;
const TOO_MANY_CONNECTIONS: &str = "1000040350";

#[derive(Deserialize)]
struct Endpoint {
    #[serde(rename = "URL")]
    url: String,
    #[serde(rename = "ClientConfig", default)]
    settings: Settings,
}

/// The connection's settings, which also come with each pong.
#[derive(Default, Deserialize)]
struct Settings {
    #[serde(rename = "PingInterval")]
    ping_seconds: Option<u32>,
}

impl Settings {
    fn ping_interval(&self) -> Duration {
        Duration::from_secs(self.ping_seconds.filter(|seconds| *seconds > 0).unwrap_or(DEFAULT_PING_SECONDS).into())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    header: EventHeader,
    event: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EventHeader {
    event_id: String,
    event_type: String,
}

impl Feishu {
    pub(super) async fn receive(&self, me: &Me, cursor: Option<String>, sink: &dyn Sink) -> Result<Infallible, Error> {
        let Endpoint { url, mut settings } = self.api.endpoint().await?;
        let (mut socket, service) = (self.open(&url, 2 * settings.ping_interval()).await?, service_in(&url));
        let mut backfill = Backfill::new(self, sink, &self.api.app_id, cursor);
        backfill.begin().await?;
        sink.connected(&me.handle()).await;
        let (mut parts, mut next_ping) = (Parts::default(), Instant::now());
        loop {
            let frame = tokio::select! {
                biased;
                () = sleep_until(next_ping) => {
                    next_ping = Instant::now() + settings.ping_interval();
                    socket.send(Frame::ping(service)).await?;
                    continue;
                }
                frame = socket.next() => frame?,
                () = backfill.due() => { backfill.step().await?; continue }
            };
            let Some(mut frame) = decode(frame)? else { continue };
            if frame.header("type") == "pong" {
                settings = serde_json::from_slice(&frame.payload).unwrap_or(settings);
            } else if ["event", "card"].contains(&frame.header("type"))
                && let Some(payload) = parts.add(&mut frame)
                && self.handle_event(&payload, me, &mut backfill).await?
            {
                socket.send(frame.acknowledgement()).await?;
            }
        }
    }

    async fn open(&self, url: &str, idle_timeout: Duration) -> Result<Socket, Error> {
        let handshake = socket::connect(PLATFORM, &self.api.http, url, idle_timeout).await?;
        if let Handshake::Refused(response) = &handshake {
            let (table, says) =
                (&self.api.table, |name, value| response.headers().get(name).is_some_and(|it| it == value));
            if says("handshake-autherrcode", TOO_MANY_CONNECTIONS) {
                return Err(Error::Account(format!(
                    "the app has too many connections; stop whatever else uses {table}.app_id"
                )));
            }
            if says("handshake-status", "403") {
                return Err(Error::Account(format!(
                    "Feishu forbids a long connection; check that {table}.app_id is an enabled custom app"
                )));
            }
        }
        handshake.opened(PLATFORM)
    }

    /// Returns whether the event may be acknowledged.
    async fn handle_event(&self, payload: &[u8], me: &Me, backfill: &mut Backfill<'_, Self>) -> Result<bool, Error> {
        let Envelope { header, event } = transport::read(PLATFORM, payload).unwrap_or_else(|error| {
            warn!("skipping an event: {error}");
            Envelope::default()
        });
        match &*header.event_type {
            "im.message.receive_v1" => match Received::deserialize(event).map(Received::into_parts) {
                Ok((message, chat)) if message.is_from_a_person() => {
                    self.is_group_by_chat.put(&chat.at.chat, chat.in_group);
                    match self.convert(&message, chat.in_group, me).await {
                        Ok(event) => backfill.store_live(event).await?,
                        Err(error) => return backfill.defer(chat, message.time(), error).map(|()| false),
                    }
                }
                Ok(_) => {}
                Err(error) => warn!("skipping a message: {error}"),
            },
            "im.message.updated_v1" => match default_if_refused(self.edit(&event["message"], me).await) {
                Ok(Some(edit)) => backfill.store_live(edit.at_its_edit()).await?,
                Ok(None) => {}
                Err(error) => {
                    warn!("cannot read an edit just now, so Feishu has to send it again: {error}");
                    return Ok(false);
                }
            },
            "card.action.trigger" => match self.press(&header.event_id, &event).await {
                Ok(event) => backfill.store_live(TimedEvent { time: 0, event }).await?,
                Err(error) => {
                    // Without an acknowledgement, Feishu shows the press as failed.
                    warn!("cannot handle a button press: {error}");
                    return Ok(false);
                }
            },
            _ => {}
        }
        Ok(true)
    }

    /// The event does not always hold the new text, so the message is fetched.
    async fn edit(&self, named: &Value, me: &Me) -> Result<Option<TimedEvent>, Error> {
        let message = self.message(named["message_id"].as_str().unwrap_or_default()).await?;
        if !message.is_from_a_person() || message.edited_at().is_none() {
            return Ok(None);
        }
        self.roots.remove(&message.message_id);
        self.convert(&message, self.is_group(&message.address().chat).await?, me).await.map(Some)
    }

    async fn press(&self, id: &str, press: &Value) -> Result<Event, Error> {
        let text = |path| press.pointer(path).and_then(Value::as_str).unwrap_or_default().to_owned();
        let (chat, person) = (text("/context/open_chat_id"), text("/operator/open_id"));
        Ok(Event {
            key: format!("feishu:{}:{id}", self.api.app_id),
            in_group: self.is_group(&chat).await?,
            at: Address { chat, thread: text("/action/value/thread") },
            addressed: true,
            author: Author { name: self.name(&person).await, id: person, is_bot: false },
            message_id: Some(text("/context/open_message_id")),
            sent_at: None,
            edit: None,
            album: None,
            body: Body::text(text("/action/value/command")),
        })
    }
}

fn service_in(url: &str) -> i32 {
    let service = url.split(['?', '&']).find_map(|field| field.strip_prefix("service_id="));
    service.unwrap_or_default().parse().unwrap_or_default()
}

fn decode(frame: socket::Frame) -> Result<Option<Frame>, Error> {
    let lost = |why| Error::Unavailable(format!("lost the connection to Feishu: {why}"));
    match frame {
        socket::Frame::Binary(bytes) => Frame::decode(bytes).map(Some).map_err(|error| lost(error.to_string())),
        socket::Frame::Text(_) => Ok(None),
        socket::Frame::Closed { code, reason } => Err(lost(format!("{reason} ({code})"))),
    }
}

#[test]
fn fuzz_an_envelope_is_private_only_if_it_says_so_and_a_pong_sets_a_sane_interval() {
    use serde_json::json;
    let message = json!({
        "message_id": "om_2", "root_id": "om_1", "thread_id": "omt_1", "chat_id": "oc_1", "chat_type": "p2p",
        "create_time": "1700000000000", "message_type": "text", "content": "{\"text\": \"密\"}",
    });
    let event = json!({"sender": {"sender_id": {"open_id": "ou_1"}, "sender_type": "user"}, "message": message});
    let header = json!({"event_id": "e1", "event_type": "im.message.receive_v1"});
    let samples = [json!({"schema": "2.0", "header": header, "event": event}), json!({"PingInterval": 90})];
    let check = |payload: &[u8]| {
        let settings = serde_json::from_slice::<Settings>(payload).unwrap_or_default();
        let (interval, is_pong) = (settings.ping_interval(), settings.ping_seconds.is_some());
        assert!(!interval.is_zero() && Instant::now().checked_add(2 * interval).is_some());
        let Ok(Envelope { event, .. }) = transport::read(PLATFORM, payload) else { return is_pong };
        let Ok((_, chat)) = Received::deserialize(&event).map(Received::into_parts) else { return is_pong };
        assert!(chat.in_group || event["message"]["chat_type"] == "p2p");
        true
    };
    fuzzer::json(&samples, |json| check(json.to_string().as_bytes()));
    fuzzer::bytes(&samples.map(|it| it.to_string()).each_ref().map(String::as_bytes), check);
}
