//! Socket Mode. An envelope is acknowledged once what it holds is stored.

use std::convert::Infallible;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::warn;

use self::Payload::{Commanded, Pressed, Said};
use super::api::Failure;
use super::app::Me;
use super::history::time_of;
use super::message::Message;
use super::{PLATFORM, Slack, is_group};
use crate::backfill::{Backfill, TimedEvent, is_forgotten};
use crate::cache::default_if_refused;
use crate::socket::{self, Frame, Socket};
use crate::{Address, Author, Body, Chat, Error, Event, Sink, transport};

/// Slack pings several times a minute.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const BETWEEN_CONNECTIONS: Duration = Duration::from_secs(1);
/// A socket that is being replaced is read until it has been quiet for this long.
const DRAINED_AFTER: Duration = Duration::from_millis(200);
const NOT_IN_CHAT: &str = "I am not in this conversation, so I have done nothing. Use the command in a direct message \
                           with me, or in a channel to which I have been invited.";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    #[serde(rename = "type")]
    kind: String,
    envelope_id: Option<String>,
    reason: String,
}

/// What to tell Slack about an envelope.
enum Receipt {
    /// Nothing, so that Slack sends it again.
    Withheld,
    Taken,
    /// A command has been turned down, with these words, which only its sender sees.
    Declined(&'static str),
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
            let Envelope { kind, reason, .. } = transport::read(PLATFORM, text.as_bytes())?;
            if kind == "disconnect" {
                self.check_reason(&reason)?;
                sleep_until(opened + BETWEEN_CONNECTIONS).await;
                opened = Instant::now();
                let old = std::mem::replace(&mut socket, self.open().await?);
                // After a warning the old socket outlives this, so no message falls between the two.
                if reason != "warning" {
                    backfill.begin().await?;
                }
                self.drain(old, me, &mut backfill).await?;
            } else if let Some(receipt) = self.receipt_for(&text, me, &mut backfill).await? {
                socket.send(receipt).await?;
            }
        }
    }

    /// Takes what has reached a socket that is being replaced. Slack would repeat an event, but no command or press.
    async fn drain(&self, mut socket: Socket, me: &Me, backfill: &mut Backfill<'_, Self>) -> Result<(), Error> {
        while let Ok(Ok(Frame::Text(text))) = timeout(DRAINED_AFTER, socket.next()).await {
            if let Some(receipt) = self.receipt_for(&text, me, backfill).await?
                && let Err(error) = socket.send(receipt).await
            {
                tracing::debug!("cannot acknowledge an envelope on the old socket: {error}");
            }
        }
        Ok(())
    }

    /// Handles an envelope, and returns its acknowledgement if it may have one.
    async fn receipt_for(
        &self,
        json: &str,
        me: &Me,
        backfill: &mut Backfill<'_, Self>,
    ) -> Result<Option<String>, Error> {
        let Envelope { kind, envelope_id, .. } = transport::read(PLATFORM, json.as_bytes())?;
        Ok(match (self.handle_envelope(&kind, json.as_bytes(), me, backfill).await?, envelope_id) {
            (Receipt::Withheld, _) | (_, None) => None,
            (Receipt::Taken, Some(id)) => Some(json!({"envelope_id": id}).to_string()),
            (Receipt::Declined(text), Some(id)) => {
                Some(json!({"envelope_id": id, "payload": {"text": text}}).to_string())
            }
        })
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

    async fn handle_envelope(
        &self,
        kind: &str,
        json: &[u8],
        me: &Me,
        backfill: &mut Backfill<'_, Self>,
    ) -> Result<Receipt, Error> {
        let Some(read) = Payload::read(kind, json) else { return Ok(Receipt::Taken) };
        let (trigger, user, at, command) = match read {
            Ok(Said(message)) => return self.handle_message(message, me, backfill).await,
            Ok(Commanded(SlashCommand { trigger_id, channel_id, user_id, text })) => {
                if let Some(why) = self.why_not_here(&channel_id, &user_id).await {
                    return Ok(Receipt::Declined(why));
                }
                self.learn_names(&text, me).await;
                let words = self.plain_text(&text, me).0;
                let name = Some(words.trim().trim_start_matches('/')).filter(|name| !name.is_empty()).unwrap_or("help");
                (trigger_id, user_id, Address { chat: channel_id, thread: String::new() }, format!("/{name}"))
            }
            Ok(Pressed(Press { trigger_id, channel, user, message, actions })) => {
                let Some(command) = actions.into_iter().find_map(|action| action.value) else {
                    return Ok(Receipt::Taken);
                };
                let thread = message.thread().unwrap_or_default().to_owned();
                (trigger_id, user.id, Address { chat: channel.id, thread }, command)
            }
            Err(error) => {
                warn!("skipping an envelope: {error}");
                return Ok(Receipt::Taken);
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
            edit: None,
            album: None,
            body: Body::text(command),
        };
        backfill.store_live(TimedEvent { time: 0, event }).await.map(|()| Receipt::Taken)
    }

    /// A slash command works in every conversation, also between two other people, where the bot can say nothing.
    async fn why_not_here(&self, channel: &str, user: &str) -> Option<&'static str> {
        if self.last_heard.get(channel).is_some() {
            return None;
        }
        match self.api.attempt("conversations.info", json!({"channel": channel})).await {
            Ok(response) => {
                let info =
                    &transport::read::<serde_json::Value>(PLATFORM, &response.body).unwrap_or_default()["channel"];
                let is_here = if is_group(channel) { info["is_member"] != false } else { info["user"] == user };
                (!is_here).then_some(NOT_IN_CHAT)
            }
            Err(Failure { code, .. }) if code == "channel_not_found" => Some(NOT_IN_CHAT),
            // Without the scope to ask, commands still have to work.
            Err(Failure { error: Error::Refused(_), .. }) => None,
            Err(Failure { error, .. }) => {
                warn!("cannot find out where a command was given: {error}");
                Some("Slack did not tell me which conversation this is. Please try again.")
            }
        }
    }

    async fn handle_message(
        &self,
        mut message: Message,
        me: &Me,
        backfill: &mut Backfill<'_, Self>,
    ) -> Result<Receipt, Error> {
        // The socket has its own token and would stay open, so the bot's token is checked here.
        if message.kind == "tokens_revoked" {
            return Me::fetch(&self.api).await.map(|_| Receipt::Taken);
        }
        if message.subtype == "message_changed" {
            let edit = message.message.filter(|it| it.edited_at().is_some_and(|time| !is_forgotten(time)));
            let Some(edit) = edit else { return Ok(Receipt::Taken) };
            self.roots.remove(&format!("{} {}", message.channel, edit.ts));
            let channel = message.channel;
            message = *edit;
            message.channel = channel;
        }
        if !message.is_from_a_person(me) {
            return Ok(Receipt::Taken);
        }
        match self.convert_live(&message, me).await {
            Ok(event) => {
                backfill.store_live(event.at_its_edit()).await?;
                self.last_heard.put(&message.channel, message.ts);
                Ok(Receipt::Taken)
            }
            Err(error) => {
                let (at, time) = (message.address(), message.edited_at().unwrap_or(time_of(&message.ts)));
                backfill.defer(Chat { in_group: is_group(&at.chat), at }, time, error).map(|()| Receipt::Withheld)
            }
        }
    }

    /// An `app_mention` may lack the files that its `message` twin has, so if it comes first, the message is fetched.
    async fn convert_live(&self, message: &Message, me: &Me) -> Result<TimedEvent, Error> {
        let is_first = self.last_heard.get(&message.channel).is_none_or(|last| last != message.ts);
        let whole = match message.kind == "app_mention" && message.files.is_empty() && is_first {
            true => default_if_refused(self.find_recent(&message.address(), &message.ts).await)?,
            false => None,
        };
        self.convert(whole.as_ref().unwrap_or(message), &message.channel, me).await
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
