//! Slack, in Socket Mode. The requests are slack-morphism's and the transport is ours, because slack-morphism's
//! acknowledges what has not been stored.

mod api;
mod app;
mod files;
mod history;
mod listen;
mod message;
mod mrkdwn;
mod send;
pub(crate) mod setup;

use std::convert::Infallible;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use self::api::Api;
use self::app::Me;
pub use self::app::manifest;
use crate::incoming::Parent;
use crate::memo::Memo;
use crate::{
    Address, Channel, ChannelConfig, Chunk, Clients, Command, Drafts, Error, Files, MissingPermission, Outgoing, Pace,
    Sink,
};

const PLATFORM: &str = "Slack";

pub(crate) struct Slack {
    api: Api,
    commands: &'static [Command],
    pacing: bool,
    me: OnceCell<Me>,
    /// By user.
    names: Memo<String>,
    /// By channel and thread.
    roots: Memo<Parent>,
}

impl Slack {
    pub fn new(name: &str, config: &ChannelConfig, http: Clients, commands: &'static [Command]) -> Result<Self, Error> {
        let (api, pacing) = (Api::new(name, config, http)?, config.pacing);
        Ok(Self { api, commands, pacing, me: OnceCell::new(), names: Memo::default(), roots: Memo::default() })
    }

    async fn me(&self) -> Result<&Me, Error> {
        self.me.get_or_try_init(|| Me::ask(&self.api)).await
    }
}

#[async_trait]
impl Channel for Slack {
    async fn listen(&self, cursor: Option<String>, sink: &dyn Sink) -> Result<Infallible, Error> {
        // Asked each time, because the socket has a token of its own and opens without the bot's.
        self.follow(&Me::ask(&self.api).await?, cursor, sink).await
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

    fn drafts(&self) -> Option<&dyn Drafts> {
        Some(self)
    }

    fn files(&self) -> Option<&dyn Files> {
        Some(self)
    }

    /// One message a second in a channel, and several hundred a minute in all.
    fn pace(&self, _to: &Address) -> Pace {
        let pace = Pace { within_chat: Duration::from_secs(1), within_account: Duration::from_millis(200) };
        if self.pacing { pace } else { Pace::default() }
    }
}

/// A direct message among several people is a group too.
fn is_group(channel: &str) -> bool {
    !channel.starts_with('D')
}
