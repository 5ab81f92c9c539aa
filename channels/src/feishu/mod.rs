//! Feishu and Lark, which are one product at two addresses, through the long connection.

mod api;
mod audit;
mod card;
mod content;
mod files;
mod forwards;
mod frame;
mod history;
mod listen;
mod message;
mod permissions;
mod reactions;
mod send;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::Method;
use serde::Deserialize;
use tokio::sync::OnceCell;

use self::api::{Api, Failure};
use crate::cache::Cache;
use crate::incoming::Parent;
use crate::{
    Account, Address, Channel, ChannelConfig, Chunk, Credential, Drafts, Error, Files, MissingPermission, Outgoing,
    Pace, Platform, Reactions, Sink, markup, transport,
};

const PLATFORM: &str = FEISHU.title;
/// The scopes that the app must be granted.
pub const SCOPES: [&str; 11] = [
    "cardkit:card:write",
    "contact:contact.base:readonly",
    "contact:user.base:readonly",
    "im:chat:readonly",
    "im:message.group_at_msg:readonly",
    "im:message.group_msg",
    "im:message.p2p_msg:readonly",
    "im:message.reactions:write_only",
    "im:message:readonly",
    "im:message:send_as_bot",
    "im:resource",
];

const FEISHU_URL: &str = "https://open.feishu.cn";
const LARK_URL: &str = "https://open.larksuite.com";

pub const FEISHU: Platform = Platform {
    name: "feishu",
    title: "Feishu",
    credentials: &[
        Credential { key: "app_id", variable: "APP_ID", label: "App ID" },
        Credential { key: "app_secret", variable: "APP_SECRET", label: "App Secret" },
    ],
    guide: || guide(FEISHU_URL),
    first_chat,
    is_user_id: |id| id.starts_with("ou_"),
    open: |account| Ok(Arc::new(Feishu::new(account, FEISHU_URL)?)),
};

pub const LARK: Platform = Platform {
    name: "lark",
    title: "Lark",
    guide: || guide(LARK_URL),
    open: |account| Ok(Arc::new(Feishu::new(account, LARK_URL)?)),
    ..FEISHU
};

pub(crate) struct Feishu {
    api: Api,
    pacing: bool,
    me: OnceCell<Me>,
    last_card_change_ms: AtomicU64,
    user_names: Cache<String>,
    is_group_by_chat: Cache<bool>,
    /// Each thread's first message.
    roots: Cache<Parent>,
}

/// The bot's own user.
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
    pub fn new(account: &Account, default_url: &str) -> Result<Self, Error> {
        Ok(Self {
            api: Api::new(account, default_url)?,
            pacing: account.config.pacing,
            me: OnceCell::new(),
            last_card_change_ms: AtomicU64::default(),
            user_names: Cache::default(),
            is_group_by_chat: Cache::default(),
            roots: Cache::default(),
        })
    }

    async fn me(&self) -> Result<&Me, Error> {
        let fetch = || async {
            let response = match self.api.exchange(Method::GET, "/bot/v3/info", &|request| request).await {
                Err(Failure { error: Error::Refused(why), .. }) => return Err(self.api.missing_bot_feature(&why)),
                response => response?,
            };
            Ok(transport::read::<Info>(PLATFORM, &response)?.bot)
        };
        self.me.get_or_try_init(fetch).await
    }
}

#[async_trait]
impl Channel for Feishu {
    async fn listen(&self, cursor: Option<String>, sink: &dyn Sink) -> Result<Infallible, Error> {
        self.receive(self.me().await?, cursor, sink).await
    }

    async fn identify(&self) -> Result<String, Error> {
        Ok(self.me().await?.handle())
    }

    async fn missing_permissions(&self, _groups: &[String]) -> Result<Vec<MissingPermission>, Error> {
        permissions::missing_permissions(&self.api).await
    }

    fn render(&self, markdown: &str) -> Vec<Chunk> {
        markup::render(markdown, &card::MARKDOWN)
    }

    async fn send(&self, message: &Outgoing<'_>) -> Result<Option<String>, Error> {
        self.send_whole(message).await.map(Some)
    }

    fn reactions(&self) -> Option<&dyn Reactions> {
        Some(self)
    }

    fn drafts(&self) -> Option<&dyn Drafts> {
        Some(self)
    }

    fn files(&self) -> Option<&dyn Files> {
        Some(self)
    }

    /// Feishu allows five messages a second in a chat, and a thousand a minute in all.
    fn pace(&self, _to: &Address) -> Pace {
        let pace = Pace { within_chat: Duration::from_millis(250), within_account: Duration::from_millis(60) };
        if self.pacing { pace } else { Pace::default() }
    }
}

/// Checks that an id or a key is safe to put in a URL's path.
fn path_safe(id: &str) -> Result<&str, Error> {
    let is_id = !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_id { Ok(id) } else { Err(Error::Refused(format!("{id:?} is not a Feishu id"))) }
}

fn guide(site: &str) -> String {
    format!(
        "1. At {site}/app, create a custom app, and add the Bot feature.\n\
         2. Under Permissions & Scopes, import this:\n\n{:#}\n\n\
         3. Publish a version, and copy the App ID and App Secret from Credentials & Basic Info.",
        serde_json::json!({"scopes": {"tenant": SCOPES, "user": []}})
    )
}

fn first_chat(bot: &str, _: &ChannelConfig) -> String {
    format!(
        "While steadyclaw is connected, choose the long connection under Events & Callbacks, add the events\n\
         im.message.receive_v1 and im.message.updated_v1 and the callback card.action.trigger, and publish again.\n\
         Then open a chat with {bot}"
    )
}
