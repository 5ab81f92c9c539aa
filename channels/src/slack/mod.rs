//! Slack, in Socket Mode. The requests are slack-morphism's and the transport is ours, because slack-morphism's
//! acknowledges what has not been stored.

mod api;
mod app;
mod files;
mod history;
mod listen;
mod message;
mod mrkdwn;
mod parts;
mod presence;
mod send;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use self::api::Api;
use self::app::Me;
pub use self::app::manifest;
use crate::cache::Cache;
use crate::incoming::Parent;
use crate::{
    Account, Address, Channel, Chunk, Command, Credential, Drafts, Error, Files, MissingPermission, Outgoing, Pace,
    Platform, Reactions, Sink,
};

const PLATFORM: &str = SLACK.title;

pub const SLACK: Platform = Platform {
    name: "slack",
    title: "Slack",
    credentials: &[
        Credential { key: "token", variable: "BOT_TOKEN", label: "Bot token" },
        Credential { key: "app_token", variable: "APP_TOKEN", label: "App-level token" },
    ],
    guide,
    first_chat: |bot, _| format!("Open a direct message with {bot} in Slack"),
    is_user_id: |id| id.starts_with(['U', 'W']) && id.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit()),
    open: |account| Ok(Arc::new(Slack::new(account)?)),
};

pub(crate) struct Slack {
    api: Api,
    commands: &'static [Command],
    pacing: bool,
    me: OnceCell<Me>,
    user_names: Cache<String>,
    /// Each thread's first message, keyed by channel and thread.
    roots: Cache<Parent>,
    /// The `ts` of the last live message that was stored, by channel. The bot is in each of these channels.
    last_heard: Cache<String>,
}

impl Slack {
    pub fn new(account: &Account) -> Result<Self, Error> {
        let (api, commands, pacing) = (Api::new(account)?, account.commands, account.config.pacing);
        Ok(Self {
            api,
            commands,
            pacing,
            me: OnceCell::new(),
            user_names: Cache::default(),
            roots: Cache::default(),
            last_heard: Cache::default(),
        })
    }

    async fn me(&self) -> Result<&Me, Error> {
        self.me.get_or_try_init(|| Me::fetch(&self.api)).await
    }
}

#[async_trait]
impl Channel for Slack {
    async fn listen(&self, cursor: Option<String>, sink: &dyn Sink) -> Result<Infallible, Error> {
        // The bot's token is checked each time, because the socket has its own token and would open without it.
        self.receive(&Me::fetch(&self.api).await?, cursor, sink).await
    }

    async fn identify(&self) -> Result<String, Error> {
        let handle = self.me().await?.handle();
        self.api.socket_url().await.map(|_| handle)
    }

    async fn missing_permissions(&self, _groups: &[String]) -> Result<Vec<MissingPermission>, Error> {
        app::missing_permissions(&self.api).await
    }

    fn render(&self, markdown: &str) -> Vec<Chunk> {
        mrkdwn::render(markdown)
    }

    async fn send(&self, message: &Outgoing<'_>) -> Result<Option<String>, Error> {
        self.post(message).await.map(Some)
    }

    async fn typing(&self, to: &Address) -> Result<(), Error> {
        self.set_status(to, "is working…").await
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

    /// Slack allows one message a second in a channel, and several hundred a minute in all.
    fn pace(&self, _to: &Address) -> Pace {
        let pace = Pace { within_chat: Duration::from_secs(1), within_account: Duration::from_millis(200) };
        if self.pacing { pace } else { Pace::default() }
    }
}

/// A direct message among several people is a group too.
fn is_group(channel: &str) -> bool {
    !channel.starts_with('D')
}

fn guide() -> String {
    format!(
        "1. At https://api.slack.com/apps, choose Create New App, From a manifest, and paste this:\n\n{}\n\n\
         2. Under Install App, install it and copy the Bot User OAuth Token (xoxb-).\n\
         3. Under Basic Information, make an App-Level Token with the scope connections:write (xapp-).",
        manifest()
    )
}
