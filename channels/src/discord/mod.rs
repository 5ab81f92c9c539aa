//! Discord, through its gateway. The requests are serenity's and the transport is ours, because serenity's can neither
//! resume a session after a restart nor keep events in order.

mod api;
mod files;
mod gateway;
mod history;
mod interaction;
mod markdown;
mod message;
mod rights;
mod send;
pub(crate) mod setup;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::num::NonZeroU64;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::Method;
use serenity::all::{ChannelId, Permissions};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use self::api::Api;
use self::message::{Message, Room, User};
use crate::memo::Memo;
use crate::{
    Address, Channel, ChannelConfig, Chunk, Clients, Command, Drafts, Error, Files, MissingPermission, Outgoing, Pace,
    Sink, markup,
};

const PLATFORM: &str = "Discord";

/// What the bot needs in a server, as an invitation names it.
const PERMISSIONS: u64 = Permissions::VIEW_CHANNEL
    .union(Permissions::SEND_MESSAGES)
    .union(Permissions::SEND_MESSAGES_IN_THREADS)
    .union(Permissions::READ_MESSAGE_HISTORY)
    .union(Permissions::ATTACH_FILES)
    .bits();

pub(crate) struct Discord {
    api: Api,
    commands: &'static [Command],
    pacing: bool,
    me: OnceCell<User>,
    /// Set once Discord has the slash commands.
    menu: OnceCell<()>,
    next_identify: Mutex<Instant>,
    rooms: Memo<Room>,
    /// The role that Discord made for the bot, by server.
    roles: Memo<Option<String>>,
    /// Messages whose look-up failed. They are heard with their channel's history, which may not show them.
    in_hand: Mutex<VecDeque<Message>>,
}

impl Discord {
    pub fn new(name: &str, config: &ChannelConfig, http: Clients, commands: &'static [Command]) -> Result<Self, Error> {
        Ok(Self {
            api: Api::new(name, config, http)?,
            commands,
            pacing: config.pacing,
            me: OnceCell::new(),
            menu: OnceCell::new(),
            next_identify: Instant::now().into(),
            rooms: Memo::default(),
            roles: Memo::default(),
            in_hand: Mutex::default(),
        })
    }

    async fn me(&self) -> Result<&User, Error> {
        self.me.get_or_try_init(|| self.api.get("/users/@me")).await
    }
}

#[async_trait]
impl Channel for Discord {
    async fn listen(&self, cursor: Option<String>, sink: &dyn Sink) -> Result<Infallible, Error> {
        let me = self.me().await?;
        tokio::select! {
            ended = gateway::follow(self, me, cursor, sink) => ended,
            never = self.publish_menu() => match never {},
        }
    }

    async fn identify(&self) -> Result<String, Error> {
        Ok(self.me().await?.handle())
    }

    async fn missing_permissions(&self, groups: &[String]) -> Result<Vec<MissingPermission>, Error> {
        rights::missing_permissions(&self.api, groups).await
    }

    fn render(&self, markdown: &str) -> Vec<Chunk> {
        markup::render(markdown, &markdown::MARKDOWN)
    }

    async fn send(&self, message: &Outgoing<'_>) -> Result<Option<String>, Error> {
        self.post(message).await.map(Some)
    }

    async fn typing(&self, to: &Address) -> Result<(), Error> {
        self.api.run(Method::POST, &format!("/channels/{}/typing", locate(to)?), None).await
    }

    fn drafts(&self) -> Option<&dyn Drafts> {
        Some(self)
    }

    fn files(&self) -> Option<&dyn Files> {
        Some(self)
    }

    /// Half of the 50 calls a second, to leave room for the rest. A channel's own rate comes with each answer.
    fn pace(&self, _to: &Address) -> Pace {
        Pace { within_account: Duration::from_millis(if self.pacing { 40 } else { 0 }), ..Pace::default() }
    }
}

/// A thread is a channel of its own.
fn locate(address: &Address) -> Result<ChannelId, Error> {
    snowflake(if address.thread.is_empty() { &address.chat } else { &address.thread }).map(ChannelId::from)
}

fn snowflake(id: &str) -> Result<NonZeroU64, Error> {
    id.parse().map_err(|_| Error::Refused(format!("{id:?} is not a Discord id, which is a number")))
}
