//! Shows that a message has arrived and is being worked on. A bot cannot show typing.

use async_trait::async_trait;
use serde_json::json;

use super::Slack;
use super::api::Failure;
use crate::{Address, Error, Reactions};

const REACTION: &str = "eyes";

#[async_trait]
impl Reactions for Slack {
    async fn add(&self, chat: &str, message: &str) -> Result<String, Error> {
        let arguments = json!({"channel": chat, "timestamp": message, "name": REACTION});
        match self.api.attempt("reactions.add", arguments).await {
            Err(Failure { code, error }) if code != "already_reacted" => Err(error),
            _ => Ok(REACTION.into()),
        }
    }

    async fn remove(&self, chat: &str, message: &str, reaction: &str) -> Result<(), Error> {
        let arguments = json!({"channel": chat, "timestamp": message, "name": reaction});
        self.api.exchange("reactions.remove", arguments).await.map(drop)
    }
}

impl Slack {
    /// Sets the line that a thread shows after the bot's name. Outside a thread there is none.
    pub(super) async fn set_status(&self, to: &Address, status: &str) -> Result<(), Error> {
        if to.thread.is_empty() {
            return Ok(());
        }
        let arguments = json!({"channel_id": to.chat, "thread_ts": to.thread, "status": status});
        self.api.exchange("assistant.threads.setStatus", arguments).await.map(drop)
    }

    /// A new message clears the status, but an edit or a deletion would leave it there for two minutes.
    pub(super) async fn clear_status(&self, to: &Address) {
        if let Err(error) = self.set_status(to, "").await {
            tracing::debug!("cannot clear a thread's status: {error}");
        }
    }
}
