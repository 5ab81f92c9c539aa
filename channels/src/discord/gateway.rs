//! Discord's gateway. It has no acknowledgements, so a session is resumed from the last stored event, by this process
//! or the next. If the session has expired, the missed messages are backfilled.

use std::convert::Infallible;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use serenity::all::GatewayIntents;
use serenity::constants::{GATEWAY_VERSION, Opcode, close_codes};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, warn};

use super::message::{Message, User};
use super::{Discord, PLATFORM, history};
use crate::backfill::{Backfill, Micros, is_forgotten};
use crate::socket::{self, Frame, Socket};
use crate::transport::{self, TIMEOUT};
use crate::{Address, Chat, Error, Sink};

const INTENTS: GatewayIntents = GatewayIntents::GUILDS
    .union(GatewayIntents::GUILD_MESSAGES)
    .union(GatewayIntents::DIRECT_MESSAGES)
    .union(GatewayIntents::MESSAGE_CONTENT);
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const BETWEEN_CONNECTIONS: Duration = Duration::from_secs(1);
const BETWEEN_IDENTIFIES: Duration = Duration::from_secs(5);
/// This many of the day's logins are never used, because Discord resets the token of a bot that uses them all.
const RESERVED_IDENTIFIES: u32 = 10;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Session {
    id: String,
    url: String,
    sequence: u64,
}

#[derive(Deserialize)]
struct Payload<'a> {
    op: Opcode,
    s: Option<u64>,
    t: Option<&'a str>,
    #[serde(borrow)]
    d: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Hello {
    heartbeat_interval: u32,
}

#[derive(Deserialize)]
struct Ready {
    session_id: String,
    resume_gateway_url: String,
    guilds: Vec<Guild>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Guild {
    id: String,
    channels: Vec<GuildChannel>,
    threads: Vec<GuildChannel>,
}

#[derive(Deserialize)]
struct GuildChannel {
    id: String,
    #[serde(rename = "type")]
    kind: u8,
    parent_id: Option<String>,
    last_message_id: Option<String>,
}

#[derive(Deserialize)]
struct GatewayInfo {
    url: String,
    session_start_limit: LoginLimit,
}

#[derive(Deserialize)]
struct LoginLimit {
    total: u32,
    remaining: u32,
    /// The time is in milliseconds.
    reset_after: u32,
}

struct Connection<'a, 'b> {
    discord: &'a Discord,
    me: &'a User,
    sink: &'a dyn Sink,
    backfill: &'b mut Backfill<'a, Discord>,
    socket: Socket,
    /// The interval is unknown until Discord has sent Hello.
    interval: Option<Duration>,
    next_beat: Instant,
    awaits_ack: bool,
}

pub(super) async fn receive(
    discord: &Discord,
    me: &User,
    cursor: Option<String>,
    sink: &dyn Sink,
) -> Result<Infallible, Error> {
    let mut backfill = Backfill::new(discord, sink, &me.id, cursor);
    loop {
        let (started, socket) = (Instant::now(), discord.connect(backfill.session.as_ref()).await?);
        let (backfill, next_beat) = (&mut backfill, Instant::now() + TIMEOUT);
        Connection { discord, me, sink, backfill, socket, interval: None, next_beat, awaits_ack: true }.run().await?;
        sleep_until(started + BETWEEN_CONNECTIONS).await;
    }
}

impl Discord {
    async fn connect(&self, session: Option<&Session>) -> Result<Socket, Error> {
        if let Some(session) = session {
            match self.open(&session.url).await {
                Err(error) => debug!("trying the main gateway, since the session's gateway failed: {error}"),
                socket => return socket,
            }
        }
        let GatewayInfo { url, session_start_limit } = self.api.get("/gateway/bot").await?;
        if session.is_none() {
            session_start_limit.throttle(&self.api.table).await?;
            sleep_until(*self.next_identify.lock().await).await;
        }
        self.open(&url).await
    }

    async fn open(&self, url: &str) -> Result<Socket, Error> {
        let url = format!("{}/?v={GATEWAY_VERSION}&encoding=json", url.trim_end_matches('/'));
        socket::connect(PLATFORM, &self.api.http, &url, IDLE_TIMEOUT).await?.opened(PLATFORM)
    }
}

impl Guild {
    /// Returns the channels that have had a message since then, whether or not the bot has spoken there.
    fn active_since(self, since: Micros) -> Vec<Chat> {
        const FORUMS: [u8; 2] = [15, 16];
        let is_active = |it: &GuildChannel| {
            it.last_message_id.as_ref().is_some_and(|id| history::time_of(id) >= since) && !FORUMS.contains(&it.kind)
        };
        let chat = |GuildChannel { id, parent_id, .. }| {
            let at = match parent_id {
                Some(chat) => Address { chat, thread: id },
                None => Address { chat: id, thread: String::new() },
            };
            Chat { at, in_group: true }
        };
        let channels = self.channels.into_iter().map(|channel| GuildChannel { parent_id: None, ..channel });
        channels.chain(self.threads).filter(is_active).map(chat).collect()
    }
}

impl Hello {
    fn interval(&self) -> Duration {
        Duration::from_millis(self.heartbeat_interval.max(1000).into())
    }
}

impl<'a> Payload<'a> {
    fn read(text: &'a str) -> Result<Self, Error> {
        serde_json::from_str(text)
            .map_err(|error| Error::Unavailable(format!("cannot read what Discord's gateway sent: {error}")))
    }
}

impl LoginLimit {
    /// Once half the logins are gone, something is looping, so the rest are spread over the time until the reset.
    async fn throttle(&self, table: &str) -> Result<(), Error> {
        let Self { total, remaining, reset_after } = *self;
        let left = format!("only {remaining} of Discord's {total} daily log-ins are left");
        if remaining <= RESERVED_IDENTIFIES {
            let minutes = reset_after.div_ceil(60_000);
            return Err(Error::Account(format!(
                "{left}, so the next waits {minutes} minutes; stop whatever else uses {table}.token"
            )));
        }
        if remaining < total / 2 {
            let pause = Duration::from_millis((reset_after / remaining).into());
            warn!("{left}, so this one waits {} s", pause.as_secs());
            sleep(pause).await;
        }
        Ok(())
    }
}

impl Connection<'_, '_> {
    /// Runs until Discord asks for a new connection. The socket is dropped, since closing it would end the session.
    async fn run(mut self) -> Result<(), Error> {
        loop {
            let frame = tokio::select! {
                biased;
                () = sleep_until(self.next_beat) => { self.beat().await?; continue }
                frame = self.socket.next() => frame?,
                () = self.backfill.due() => { self.backfill.step().await?; continue }
            };
            match frame {
                Frame::Text(text) if self.handle_payload(&text).await?.is_break() => return Ok(()),
                Frame::Closed { code, reason } => return self.closed(code, &reason),
                _ => {}
            }
        }
    }

    async fn handle_payload(&mut self, text: &str) -> Result<ControlFlow<()>, Error> {
        let Payload { op, s, t, d } = Payload::read(text)?;
        let data = d.map_or("null", RawValue::get).as_bytes();
        match op {
            Opcode::Hello => self.log_in(transport::read(PLATFORM, data)?).await?,
            Opcode::Heartbeat => self.send_heartbeat().await?,
            Opcode::HeartbeatAck => self.awaits_ack = false,
            Opcode::Dispatch => self.dispatch(t.unwrap_or_default(), s.unwrap_or_default(), data).await?,
            Opcode::InvalidSession if data != b"true" => {
                self.backfill.session = None;
                return Ok(Break(()));
            }
            Opcode::InvalidSession | Opcode::Reconnect => return Ok(Break(())),
            _ => {}
        }
        Ok(Continue(()))
    }

    async fn log_in(&mut self, hello: Hello) -> Result<(), Error> {
        let interval = hello.interval();
        (self.interval, self.awaits_ack) = (Some(interval), false);
        self.next_beat = Instant::now() + interval.mul_f64(fastrand::f64());
        let token = self.discord.api.token.expose_secret();
        if let Some(Session { id, sequence, .. }) = &self.backfill.session {
            return self.send(Opcode::Resume, json!({"token": token, "session_id": id, "seq": sequence})).await;
        }
        *self.discord.next_identify.lock().await = Instant::now() + BETWEEN_IDENTIFIES;
        let properties = json!({"os": std::env::consts::OS, "browser": "steadyclaw", "device": "steadyclaw"});
        self.send(Opcode::Identify, json!({"token": token, "intents": INTENTS.bits(), "properties": properties})).await
    }

    /// A failure ends the connection, and the next resumes from before this event.
    async fn dispatch(&mut self, name: &str, sequence: u64, data: &[u8]) -> Result<(), Error> {
        if let Some(session) = &mut self.backfill.session {
            session.sequence = session.sequence.max(sequence);
        }
        let (discord, me) = (self.discord, self.me);
        match name {
            "READY" => {
                let Ready { session_id, resume_gateway_url, guilds } = transport::read(PLATFORM, data)?;
                self.backfill.session = Some(Session { id: session_id, url: resume_gateway_url, sequence });
                self.backfill.begin_awaiting(guilds.into_iter().map(|guild| guild.id).collect()).await?;
                self.sink.connected(&me.handle()).await;
            }
            "RESUMED" => self.sink.connected(&me.handle()).await,
            // This event can be megabytes long, so it is not parsed into a `Value`. A server that is down is "deleted".
            "GUILD_CREATE" | "GUILD_DELETE" => match serde_json::from_slice::<Guild>(data) {
                Ok(it) => self.backfill.add_server(&it.id.clone(), it.active_since(self.backfill.since())).await?,
                Err(error) => warn!("cannot read a server's list of channels: {error}"),
            },
            "MESSAGE_CREATE" => match transport::read::<Message>(PLATFORM, data) {
                Ok(message) if message.is_from_a_person() => self.handle_message(message).await?,
                Ok(_) => {}
                Err(error) => warn!("skipping a message: {error}"),
            },
            "MESSAGE_UPDATE" => match transport::read::<Message>(PLATFORM, data) {
                Ok(message)
                    if message.is_from_a_person() && message.edited_at().is_some_and(|it| !is_forgotten(it)) =>
                {
                    discord.roots.remove(&message.id);
                    self.handle_message(message).await?;
                }
                Ok(_) => {}
                Err(error) => warn!("skipping an edit: {error}"),
            },
            // The bot has been added to a thread or removed from it, so the thread is looked up again.
            "THREAD_MEMBERS_UPDATE" => match transport::read::<Value>(PLATFORM, data) {
                Ok(thread) => discord.channels.remove(thread["id"].as_str().unwrap_or_default()),
                Err(error) => warn!("skipping a change of a thread's members: {error}"),
            },
            "INTERACTION_CREATE" => match transport::read(PLATFORM, data) {
                Ok(interaction) => discord.interact(interaction, me, self.backfill).await?,
                Err(error) => warn!("skipping an interaction: {error}"),
            },
            _ => {}
        }
        Ok(())
    }

    async fn handle_message(&mut self, message: Message) -> Result<(), Error> {
        let (channel, in_group) = (message.channel_id.clone(), message.guild_id.is_some());
        match self.discord.convert(&message, in_group, self.me).await {
            Ok(event) => self.backfill.store_live(event.at_its_edit()).await,
            Err(error) => {
                // A thread whose parent is unknown can still be backfilled by its own id.
                let at = self.discord.channels.get(&channel).unwrap_or_default().address(&channel);
                let time = message.changed_at();
                self.discord.defer_message(message).await;
                self.backfill.defer(Chat { at, in_group }, time, error)
            }
        }
    }

    async fn beat(&mut self) -> Result<(), Error> {
        let Some(interval) = self.interval.filter(|_| !self.awaits_ack) else {
            return Err(Error::Unavailable("Discord's gateway has stopped answering".into()));
        };
        (self.next_beat, self.awaits_ack) = (Instant::now() + interval, true);
        self.send_heartbeat().await
    }

    async fn send_heartbeat(&mut self) -> Result<(), Error> {
        self.send(Opcode::Heartbeat, json!(self.backfill.session.as_ref().map(|session| session.sequence))).await
    }

    async fn send(&mut self, op: Opcode, data: Value) -> Result<(), Error> {
        self.socket.send(json!({"op": op, "d": data}).to_string()).await
    }

    fn closed(self, code: u16, reason: &str) -> Result<(), Error> {
        let api = &self.discord.api;
        match code {
            close_codes::AUTHENTICATION_FAILED => Err(api.unknown_token()),
            close_codes::DISALLOWED_GATEWAY_INTENTS => Err(Error::Account(format!(
                "turn on Message Content Intent for the bot in {}, on the Bot page of Discord's developer portal",
                api.table
            ))),
            close_codes::INVALID_SHARD..=close_codes::INVALID_GATEWAY_INTENTS => {
                Err(Error::Account(format!("Discord rejected the bot in {}: {reason} ({code})", api.table)))
            }
            close_codes::INVALID_SEQUENCE | close_codes::SESSION_TIMEOUT | close_codes::NOT_AUTHENTICATED => {
                self.backfill.session = None;
                Ok(())
            }
            _ => Err(Error::Unavailable(format!("Discord closed the connection: {reason} ({code})"))),
        }
    }
}

#[test]
fn fuzz_a_payload_sets_a_sane_heartbeat_and_lists_only_its_own_channels() {
    let listed = |id, kind| json!({"id": id, "type": kind, "parent_id": "5", "last_message_id": "175928847299117063"});
    let guild = json!({"id": "1", "channels": [listed("5", 0), listed("6", 15)], "threads": [listed("7", 11)]});
    let ready = json!({"session_id": "a", "resume_gateway_url": "wss://a", "guilds": [{"id": "1"}]});
    let samples = [
        json!({"op": 10, "d": {"heartbeat_interval": 41250}}),
        json!({"op": 0, "s": 1, "t": "READY", "d": ready}),
        json!({"op": 0, "s": 2, "t": "GUILD_CREATE", "d": guild}),
    ];
    assert!(Payload::read(r#"{"op": 9, "s": null, "t": null, "d": true}"#).is_ok());
    let check = |text: &str| {
        let Ok(Payload { d: Some(data), .. }) = Payload::read(text) else { return false };
        let data = data.get().as_bytes();
        let hello = transport::read::<Hello>(PLATFORM, data);
        if let Ok(hello) = &hello {
            let interval = hello.interval();
            assert!(interval >= Duration::from_secs(1) && Instant::now().checked_add(interval).is_some());
        }
        let guilds = transport::read::<Ready>(PLATFORM, data).map(|ready| ready.guilds).unwrap_or_default();
        let guilds = Vec::from_iter(guilds.into_iter().chain(serde_json::from_slice(data)));
        let is_read = hello.is_ok() || guilds.iter().any(|guild| !guild.id.is_empty());
        for guild in guilds {
            let ids = Vec::from_iter(guild.channels.iter().chain(&guild.threads).map(|listed| listed.id.clone()));
            let is_listed = |Chat { at, in_group }| in_group && (ids.contains(&at.thread) || ids.contains(&at.chat));
            assert!(guild.active_since(1).into_iter().all(is_listed));
        }
        is_read
    };
    fuzzer::json(&samples, |json| check(&json.to_string()));
    fuzzer::text(&samples.map(|it| it.to_string()).each_ref().map(String::as_str), check);
}
