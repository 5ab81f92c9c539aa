//! A private chat has Telegram's own drafts, which fade by themselves. A group gets a message that is edited.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use teloxide_core::payloads::{DeleteMessage, EditMessageText};
use teloxide_core::requests::Payload;
use teloxide_core::types::{ChatId, MessageId, ParseMode, ThreadId, True};

use super::api::Failure;
use super::{NO_PREVIEW, Telegram, as_markup_error, chat_and_topic, is_group, number, payload};
use crate::{Address, Channel, Chunk, DraftStyle, Drafts, Error, Outgoing, Pace};

/// teloxide does not have this method yet.
#[derive(Serialize)]
struct SendMessageDraft<'a> {
    chat_id: ChatId,
    #[serde(skip_serializing_if = "Option::is_none")]
    message_thread_id: Option<ThreadId>,
    /// Changes under one id are animated.
    draft_id: u32,
    text: &'a str,
    parse_mode: ParseMode,
}

impl Payload for SendMessageDraft<'_> {
    type Output = True;
    const NAME: &'static str = "SendMessageDraft";
}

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
        DraftStyle { pace, placeholder: false, fleeting: !is_group(to) }
    }

    async fn post(&self, message: &Outgoing<'_>) -> Result<String, Error> {
        let Posted { message_id } = self.api.call(&payload(message)?).await?;
        Ok(message_id.to_string())
    }

    async fn edit(&self, to: &Address, id: &str, chunk: &Chunk) -> Result<(), Error> {
        if is_group(to) {
            return Ok(self.rewrite(to, id, &chunk.markup, Some(ParseMode::Html)).await?);
        }
        let ((chat_id, message_thread_id), text) = (chat_and_topic(to)?, &chunk.markup);
        let draft = SendMessageDraft { chat_id, message_thread_id, draft_id: 1, text, parse_mode: ParseMode::Html };
        Ok(self.api.run(&draft).await?)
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
