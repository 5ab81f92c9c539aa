//! A draft is a message that gets edited. Telegram's own drafts lock the send button on Android, so nobody could `/stop`.

use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use teloxide_core::payloads::{DeleteMessage, EditMessageText};
use teloxide_core::types::{MessageId, ParseMode};

use super::api::Failure;
use super::{NO_PREVIEW, Telegram, as_markup_error, chat_and_topic, number, payload};
use crate::{Address, Channel, Chunk, DraftStyle, Drafts, Error, Outgoing, Pace};

/// A cursor ends a draft, which would otherwise look like a whole answer. It fits in the room kept for a repeat's mark.
const UNFINISHED: &str = " ▍";

#[derive(Deserialize)]
struct Posted {
    message_id: i64,
}

#[async_trait]
impl Drafts for Telegram {
    /// Edits count as messages, so drafts take half the account's rate at most.
    fn style(&self, to: &Address) -> DraftStyle {
        let Pace { within_chat, within_account } = self.pace(to);
        let pace =
            Pace { within_chat: within_chat.max(Duration::from_millis(500)), within_account: 2 * within_account };
        DraftStyle { pace, placeholder: false }
    }

    async fn post(&self, message: &Outgoing<'_>) -> Result<String, Error> {
        let mut draft = payload(message)?;
        draft.text += if message.attempt.maybe_sent { "" } else { UNFINISHED };
        let Posted { message_id } = self.api.call(&draft).await?;
        Ok(message_id.to_string())
    }

    async fn edit(&self, to: &Address, id: &str, chunk: &Chunk) -> Result<(), Error> {
        Ok(self.rewrite(to, id, &format!("{}{UNFINISHED}", chunk.markup), Some(ParseMode::Html)).await?)
    }

    async fn finish(&self, id: &str, message: &Outgoing<'_>) -> Result<(), Error> {
        let Chunk { markup, plain } = message.chunk;
        let (text, parse_mode) = if message.plain { (plain, None) } else { (markup, Some(ParseMode::Html)) };
        self.rewrite(message.to, id, text, parse_mode).await.map_err(|failure| as_markup_error(failure, message))
    }

    async fn remove(&self, to: &Address, id: &str) -> Result<(), Error> {
        Ok(self.api.run(&DeleteMessage::new(chat_and_topic(to)?.0, MessageId(number(id)?))).await?)
    }
}

impl Telegram {
    async fn rewrite(&self, to: &Address, id: &str, text: &str, parse_mode: Option<ParseMode>) -> Result<(), Failure> {
        let edit = EditMessageText::new(chat_and_topic(to)?.0, MessageId(number(id)?), text);
        match self.api.run(&EditMessageText { parse_mode, link_preview_options: Some(NO_PREVIEW), ..edit }).await {
            Err(Failure { error: Error::Refused(why), .. }) if why.contains("message is not modified") => Ok(()),
            outcome => outcome,
        }
    }
}
