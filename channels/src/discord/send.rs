//! Sends messages and drafts. A draft is a message that gets edited.

use std::time::Duration;

use async_trait::async_trait;
use reqwest::Method;
use serde_json::json;
use serenity::all::{
    ButtonStyle, CreateActionRow, CreateAllowedMentions, CreateButton, CreateMessage, EditMessage, MessageFlags,
    MessageId, MessageReference, Nonce,
};

use super::message::Message;
use super::{Discord, channel_id_of, history, snowflake};
use crate::{Address, Attempt, Button, Channel, Chunk, DraftStyle, Drafts, Error, Outgoing, Pace};

const BUTTONS_IN_A_ROW: usize = 5;

/// A message that pings nobody, previews no link, and arrives once.
pub(super) fn quiet_message(attempt: &Attempt) -> CreateMessage {
    let message = CreateMessage::new().allowed_mentions(nobody()).flags(MessageFlags::SUPPRESS_EMBEDS);
    message.nonce(Nonce::String(attempt.key.to_owned())).enforce_nonce(true)
}

fn nobody() -> CreateAllowedMentions {
    CreateAllowedMentions::new().replied_user(false)
}

fn row(buttons: &[Button]) -> CreateActionRow {
    let button = |Button { label, command }: &Button| {
        CreateButton::new(command).label(format!("{label:.80}")).style(ButtonStyle::Secondary)
    };
    CreateActionRow::Buttons(buttons.iter().map(button).collect())
}

fn path(to: &Address, id: &str) -> Result<String, Error> {
    Ok(format!("/channels/{}/messages/{}", channel_id_of(to)?, snowflake(id)?))
}

#[async_trait]
impl Drafts for Discord {
    /// Discord allows five edits in five seconds.
    fn style(&self, to: &Address) -> DraftStyle {
        let pace = Pace { within_chat: Duration::from_secs(1), within_account: 2 * self.pace(to).within_account };
        DraftStyle { pace, ..DraftStyle::default() }
    }

    /// Discord never rejects markup, so the markup is sent even when the plain form is asked for.
    async fn post(&self, message: &Outgoing<'_>) -> Result<String, Error> {
        let channel = channel_id_of(message.to)?;
        if let Some(id) = self.earlier_attempt(channel, &message.attempt).await? {
            return Ok(id);
        }
        let rows = message.buttons.chunks(BUTTONS_IN_A_ROW).map(row).collect();
        let mut request = quiet_message(&message.attempt).content(&message.chunk.markup).components(rows);
        // Only a server's channels are cached. A private chat needs no reply marker.
        let is_reply = !message.plain && self.channels.get(&channel.to_string()).is_some();
        if let Some(question) = message.reply_to.filter(|_| is_reply) {
            let reference = MessageReference::from((channel, MessageId::from(snowflake(question)?)));
            request = request.reference_message(reference.fail_if_not_exists(false));
        }
        let path = format!("/channels/{channel}/messages");
        let Message { id, .. } = self.api.call(Method::POST, &path, Some(json!(request))).await?;
        self.note_joined(&message.to.thread, history::time_of(&id));
        Ok(id)
    }

    async fn edit(&self, to: &Address, id: &str, chunk: &Chunk) -> Result<(), Error> {
        let edit = EditMessage::new().content(&chunk.markup).allowed_mentions(nobody()).suppress_embeds(true);
        self.api.run(Method::PATCH, &path(to, id)?, Some(json!(edit))).await
    }

    async fn remove(&self, to: &Address, id: &str) -> Result<(), Error> {
        self.api.run(Method::DELETE, &path(to, id)?, None).await
    }
}
