//! Feishu and Lark, which are one product at two addresses, through the long connection.

mod api;
mod card;
mod content;
mod files;
mod frame;
mod history;
mod listen;
mod message;
mod rights;
mod send;
pub(crate) mod setup;

use std::convert::Infallible;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::Method;
use serde::Deserialize;
use tokio::sync::OnceCell;

use self::api::Api;
use crate::incoming::Parent;
use crate::memo::Memo;
use crate::{
    Address, Channel, ChannelConfig, Chunk, Clients, Drafts, Error, Files, MissingPermission, Outgoing, Pace, Sink,
    markup, transport,
};

const PLATFORM: &str = "Feishu";

/// What the app must be granted.
pub const SCOPES: [&str; 10] = [
    "cardkit:card:write",
    "contact:contact.base:readonly",
    "contact:user.base:readonly",
    "im:chat:readonly",
    "im:message.group_at_msg:readonly",
    "im:message.group_msg",
    "im:message.p2p_msg:readonly",
    "im:message:readonly",
    "im:message:send_as_bot",
    "im:resource",
];

pub(crate) struct Feishu {
    api: Api,
    pacing: bool,
    me: OnceCell<Me>,
    /// When a card was last changed, in milliseconds.
    last_change: AtomicU64,
    /// By person.
    names: Memo<String>,
    /// Whether a chat is a group.
    groups: Memo<bool>,
    /// Threads' first messages.
    roots: Memo<Parent>,
}

/// The bot itself.
#[derive(Deserialize)]
struct Me {
    open_id: String,
    app_name: String,
}

#[derive(Deserialize)]
struct Info {
    bot: Me,
}

impl Me {
    fn handle(&self) -> String {
        format!("@{}", self.app_name)
    }
}

impl Feishu {
    pub fn new(name: &str, config: &ChannelConfig, http: Clients, default_url: &str) -> Result<Self, Error> {
        Ok(Self {
            api: Api::new(name, config, http, default_url)?,
            pacing: config.pacing,
            me: OnceCell::new(),
            last_change: AtomicU64::default(),
            names: Memo::default(),
            groups: Memo::default(),
            roots: Memo::default(),
        })
    }

    async fn me(&self) -> Result<&Me, Error> {
        let ask = || async {
            let answer =
                match self.api.exchange(Method::GET, "/bot/v3/info", &|request| request).await.map_err(Error::from) {
                    Err(Error::Refused(why)) => return Err(self.api.no_bot(&why)),
                    answer => answer?,
                };
            Ok(transport::read::<Info>(PLATFORM, &answer)?.bot)
        };
        self.me.get_or_try_init(ask).await
    }
}

#[async_trait]
impl Channel for Feishu {
    async fn listen(&self, cursor: Option<String>, sink: &dyn Sink) -> Result<Infallible, Error> {
        self.follow(self.me().await?, cursor, sink).await
    }

    async fn identify(&self) -> Result<String, Error> {
        Ok(self.me().await?.handle())
    }

    async fn missing_permissions(&self, _groups: &[String]) -> Result<Vec<MissingPermission>, Error> {
        rights::missing_permissions(&self.api).await
    }

    fn render(&self, markdown: &str) -> Vec<Chunk> {
        markup::render(markdown, &card::MARKDOWN)
    }

    async fn send(&self, message: &Outgoing<'_>) -> Result<Option<String>, Error> {
        self.send_whole(message).await.map(Some)
    }

    fn drafts(&self) -> Option<&dyn Drafts> {
        Some(self)
    }

    fn files(&self) -> Option<&dyn Files> {
        Some(self)
    }

    /// Five messages a second in a chat, and a thousand a minute in all.
    fn pace(&self, _to: &Address) -> Pace {
        let pace = Pace { within_chat: Duration::from_millis(250), within_account: Duration::from_millis(60) };
        if self.pacing { pace } else { Pace::default() }
    }
}

/// An id or a key, fit to stand in a path.
fn checked(id: &str) -> Result<&str, Error> {
    let is_id = !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_id { Ok(id) } else { Err(Error::Refused(format!("{id:?} is not a Feishu id"))) }
}
