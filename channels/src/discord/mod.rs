//! Discord, through its gateway. The requests are serenity's and the transport is ours, because serenity's can neither
//! resume a session after a restart nor keep events in order.

mod api;
mod files;
mod gateway;
mod history;
mod interaction;
mod markdown;
mod message;
mod parts;
mod permissions;
mod send;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use reqwest::Method;
use serenity::all::ChannelId;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use self::api::Api;
use self::message::{ChannelInfo, Message, Root, User};
use crate::cache::Cache;
use crate::config::trimmed;
use crate::{
    Account, Address, Channel, ChannelConfig, Chunk, Command, Credential, Drafts, Error, Files, MissingPermission,
    Outgoing, Pace, Platform, Sink, markup,
};

const PLATFORM: &str = DISCORD.title;

pub const DISCORD: Platform = Platform {
    name: "discord",
    title: "Discord",
    credentials: &[Credential { key: "token", variable: "BOT_TOKEN", label: "Bot token" }],
    guide: || GUIDE.into(),
    first_chat,
    is_user_id: |id| id.parse::<u64>().is_ok_and(|id| id > 0),
    open: |account| Ok(Arc::new(Discord::new(account)?)),
};

pub(crate) struct Discord {
    api: Api,
    commands: &'static [Command],
    pacing: bool,
    me: OnceCell<User>,
    menu_published: OnceCell<()>,
    next_identify: Mutex<Instant>,
    channels: Cache<ChannelInfo>,
    /// Each thread's first message.
    roots: Cache<Root>,
    /// The role that Discord made for the bot, by server.
    roles: Cache<Option<String>>,
    /// Messages whose look-ups failed. They are retried with their channel's backfill, whose history may lack them.
    deferred: Mutex<VecDeque<Message>>,
}

impl Discord {
    pub fn new(account: &Account) -> Result<Self, Error> {
        Ok(Self {
            api: Api::new(account)?,
            commands: account.commands,
            pacing: account.config.pacing,
            me: OnceCell::new(),
            menu_published: OnceCell::new(),
            next_identify: Instant::now().into(),
            channels: Cache::default(),
            roots: Cache::default(),
            roles: Cache::default(),
            deferred: Mutex::default(),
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
            ended = gateway::receive(self, me, cursor, sink) => ended,
            never = self.publish_menu() => match never {},
        }
    }

    async fn identify(&self) -> Result<String, Error> {
        Ok(self.me().await?.handle())
    }

    async fn missing_permissions(&self, groups: &[String]) -> Result<Vec<MissingPermission>, Error> {
        permissions::missing_permissions(&self.api, groups).await
    }

    fn render(&self, markdown: &str) -> Vec<Chunk> {
        markup::render(markdown, &markdown::MARKDOWN)
    }

    async fn send(&self, message: &Outgoing<'_>) -> Result<Option<String>, Error> {
        self.post(message).await.map(Some)
    }

    async fn typing(&self, to: &Address) -> Result<(), Error> {
        self.api.run(Method::POST, &format!("/channels/{}/typing", channel_id_of(to)?), None).await
    }

    fn drafts(&self) -> Option<&dyn Drafts> {
        Some(self)
    }

    fn files(&self) -> Option<&dyn Files> {
        Some(self)
    }

    /// Sends use half of the 50 calls allowed per second. Each channel's own limit comes with the responses.
    fn pace(&self, _to: &Address) -> Pace {
        Pace { within_account: Duration::from_millis(if self.pacing { 40 } else { 0 }), ..Pace::default() }
    }
}

/// A thread is a channel of its own.
fn channel_id_of(address: &Address) -> Result<ChannelId, Error> {
    snowflake(if address.thread.is_empty() { &address.chat } else { &address.thread }).map(ChannelId::from)
}

fn snowflake(id: &str) -> Result<NonZeroU64, Error> {
    id.parse().map_err(|_| Error::Refused(format!("{id:?} is not a Discord id, which is a number")))
}

const GUIDE: &str = "1. At https://discord.com/developers/applications, make a New Application.\n\
                     2. On its Bot page, turn on Message Content Intent, press Reset Token, and copy the token.";

fn first_chat(bot: &str, config: &ChannelConfig) -> String {
    let url = permissions::invite_url(bot_id(config).as_deref().unwrap_or("APPLICATION_ID"));
    format!("Add {bot} to a server of yours:\n  {url}\nThen open a direct message with it")
}

/// A token begins with its bot's id, which is public.
fn bot_id(config: &ChannelConfig) -> Option<String> {
    let encoded = trimmed(&config.token)?.trim_start_matches("Bot ").split('.').next()?;
    let id = BASE64_STANDARD_NO_PAD.decode(encoded).ok().filter(|id| id.iter().all(u8::is_ascii_digit))?;
    String::from_utf8(id).ok()
}
