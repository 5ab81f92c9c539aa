//! Socket Mode. An envelope is acknowledged once what it holds is stored.

use std::convert::Infallible;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use self::Payload::{Commanded, Pressed, Said};
use super::app::Me;
use super::history::time_of;
use super::message::Message;
use super::{PLATFORM, Slack, is_group};
use crate::backfill::{Backfill, TimedEvent};
use crate::socket::{self, Frame, Socket};
use crate::{Address, Author, Body, Chat, Error, Event, Sink, transport};

/// Slack pings several times a minute.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const BETWEEN_CONNECTIONS: Duration = Duration::from_secs(1);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    #[serde(rename = "type")]
    kind: String,
    envelope_id: Option<String>,
    reason: String,
}

enum Payload {
    Said(Message),
    Commanded(SlashCommand),
    Pressed(Press),
}

#[derive(Deserialize)]
struct Wrapper<T> {
    payload: T,
}

#[derive(Deserialize)]
struct Callback {
    event: Message,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SlashCommand {
    trigger_id: String,
    channel_id: String,
    user_id: String,
    text: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Press {
    trigger_id: String,
    channel: WithId,
    user: WithId,
    message: Message,
    actions: Vec<Action>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WithId {
    pub id: String,
}

#[derive(Deserialize)]
struct Action {
    value: Option<String>,
}

impl Payload {
    /// Returns `None` for a kind of envelope that we do not use.
    fn read(kind: &str, json: &[u8]) -> Option<Result<Self, Error>> {
        Some(match kind {
            "events_api" => transport::read(PLATFORM, json).map(|Wrapper { payload: Callback { event } }| Said(event)),
            "slash_commands" => transport::read(PLATFORM, json).map(|Wrapper { payload }| Commanded(payload)),
            "interactive" => transport::read(PLATFORM, json).map(|Wrapper { payload }| Pressed(payload)),
            _ => return None,
        })
    }
}

impl Slack {
    pub(super) async fn receive(&self, me: &Me, cursor: Option<String>, sink: &dyn Sink) -> Result<Infallible, Error> {
        let mut backfill = Backfill::new(self, sink, &me.user_id, cursor);
        let (mut opened, mut socket) = (Instant::now(), self.open().await?);
        backfill.begin().await?;
        sink.connected(&me.handle()).await;
        loop {
            let frame = tokio::select! {
                biased;
                frame = socket.next() => frame?,
                () = backfill.due() => { backfill.step().await?; continue }
            };
            let Some(text) = text_of(frame)? else { continue };
            let Envelope { kind, envelope_id, reason } = transport::read(PLATFORM, text.as_bytes())?;
            if kind == "disconnect" {
                self.check_reason(&reason)?;
                sleep_until(opened + BETWEEN_CONNECTIONS).await;
                (opened, socket) = (Instant::now(), self.open().await?);
                // After a warning the old socket outlives this, and Slack repeats what it left unacknowledged.
                if reason != "warning" {
                    backfill.begin().await?;
                }
            } else if self.handle_envelope(&kind, text.as_bytes(), me, &mut backfill).await?
                && let Some(id) = envelope_id
            {
                socket.send(json!({"envelope_id": id}).to_string()).await?;
            }
        }
    }

    /// Returns once Slack has said hello.
    async fn open(&self) -> Result<Socket, Error> {
        let url = self.api.socket_url().await?;
        let mut socket = socket::connect(PLATFORM, &self.api.http, &url, IDLE_TIMEOUT).await?.opened(PLATFORM)?;
        let first = text_of(socket.next().await?)?.unwrap_or_default();
        let Envelope { kind, reason, .. } = transport::read(PLATFORM, first.as_bytes())?;
        self.check_reason(&reason)?;
        if kind == "hello" { Ok(socket) } else { Err(Error::Unavailable(format!("Slack did not say hello: {reason}"))) }
    }

    fn check_reason(&self, reason: &str) -> Result<(), Error> {
        match reason {
            "link_disabled" => {
                Err(Error::Account(format!("turn Socket Mode on for the Slack app in {}", self.api.table)))
            }
            _ => Ok(()),
        }
    }

    /// Returns whether the envelope may be acknowledged.
    async fn handle_envelope(
        &self,
        kind: &str,
        json: &[u8],
        me: &Me,
        backfill: &mut Backfill<'_, Self>,
    ) -> Result<bool, Error> {
        let Some(read) = Payload::read(kind, json) else { return Ok(true) };
        let (trigger, user, at, command) = match read {
            Ok(Said(message)) => return self.handle_message(message, me, backfill).await,
            Ok(Commanded(SlashCommand { trigger_id, channel_id, user_id, text })) => {
                self.learn_names(&text, me).await;
                let words = self.plain_text(&text, me).0;
                let name = Some(words.trim().trim_start_matches('/')).filter(|name| !name.is_empty()).unwrap_or("help");
                (trigger_id, user_id, Address { chat: channel_id, thread: String::new() }, format!("/{name}"))
            }
            Ok(Pressed(Press { trigger_id, channel, user, message, actions })) => {
                let Some(command) = actions.into_iter().find_map(|action| action.value) else { return Ok(true) };
                let thread = message.thread().unwrap_or_default().to_owned();
                (trigger_id, user.id, Address { chat: channel.id, thread }, command)
            }
            Err(error) => {
                warn!("skipping an envelope: {error}");
                return Ok(true);
            }
        };
        let event = Event {
            key: format!("slack:{}:{trigger}", me.user_id),
            in_group: is_group(&at.chat),
            at,
            addressed: true,
            author: Author { name: self.name(&user).await, id: user, is_bot: false },
            message_id: Some(trigger),
            sent_at: None,
            body: Body::text(command),
        };
        backfill.store_live(TimedEvent { time: 0, event }).await.map(|()| true)
    }

    async fn handle_message(
        &self,
        message: Message,
        me: &Me,
        backfill: &mut Backfill<'_, Self>,
    ) -> Result<bool, Error> {
        // The socket has its own token and would stay open, so the bot's token is checked here.
        if message.kind == "tokens_revoked" {
            return Me::fetch(&self.api).await.map(|_| true);
        }
        if !message.is_from_a_person(me) {
            return Ok(true);
        }
        match self.convert(&message, &message.channel, me).await {
            Ok(event) => backfill.store_live(event).await.map(|()| true),
            Err(error) => {
                let at = Address { chat: message.channel.clone(), thread: message.thread().unwrap_or_default().into() };
                backfill.defer(Chat { in_group: is_group(&at.chat), at }, time_of(&message.ts), error).map(|()| false)
            }
        }
    }
}

fn text_of(frame: Frame) -> Result<Option<String>, Error> {
    match frame {
        Frame::Text(text) => Ok(Some(text)),
        Frame::Binary(_) => Ok(None),
        Frame::Closed { code, reason } => {
            Err(Error::Unavailable(format!("Slack closed the connection: {reason} ({code})")))
        }
    }
}

#[test]
fn fuzz_an_envelope_can_be_acknowledged_whatever_its_payload() {
    let message =
        json!({"type": "message", "channel": "C1", "user": "U1", "text": "hi", "ts": "2.0", "thread_ts": "1.0"});
    let press =
        json!({"channel": {"id": "C1"}, "user": {"id": "U1"}, "message": message, "actions": [{"value": "/deny"}]});
    let samples = [
        ("events_api", json!({"event": message})),
        ("slash_commands", json!({"trigger_id": "1.2", "channel_id": "D1", "user_id": "U1", "text": "new 密"})),
        ("interactive", press),
    ];
    let samples = samples.map(|(kind, payload)| json!({"type": kind, "envelope_id": "e1", "payload": payload}));
    let read = |json: &[u8]| {
        let Ok(Envelope { kind, envelope_id, .. }) = transport::read(PLATFORM, json) else { return (None, false) };
        let payload = Payload::read(&kind, json);
        if let Some(Ok(Said(message) | Pressed(Press { message, .. }))) = &payload {
            assert_ne!(message.thread(), Some(&*message.ts));
        }
        (envelope_id, matches!(payload, Some(Ok(_))))
    };
    fuzzer::json(&samples, |json| {
        let (id, has_payload) = read(json.to_string().as_bytes());
        assert!(!json["type"].is_string() || id.as_deref() == json["envelope_id"].as_str());
        has_payload
    });
    fuzzer::bytes(&samples.map(|it| it.to_string()).each_ref().map(String::as_bytes), |bytes| read(bytes).1);
}
