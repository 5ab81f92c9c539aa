//! Sends messages and drafts. A draft is a message that gets edited. Slack's own streams only append, so they could
//! neither take back a failed attempt nor replace a line of progress.

use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::json;
use slack_morphism::api::{SlackApiChatDeleteRequest, SlackApiChatPostMessageRequest, SlackApiChatUpdateRequest};
use slack_morphism::{SlackMessageContent, SlackMessageMetadata, SlackTs};

use super::Slack;
use super::message::Message;
use crate::{Address, Button, Chunk, DraftStyle, Drafts, Error, Outgoing, Pace};

#[derive(Deserialize)]
struct Posted {
    ts: String,
}

pub(super) fn thread_of(to: &Address) -> Option<SlackTs> {
    (!to.thread.is_empty()).then(|| to.thread.as_str().into())
}

/// With any other parse mode, Slack would turn `@here` into a ping.
const NO_PARSE: &str = "none";

fn blocks(text: &str, buttons: &[Button]) -> serde_json::Value {
    let button = |(index, Button { label, command }): (usize, &Button)| {
        let label = json!({"type": "plain_text", "text": format!("{label:.75}")});
        json!({"type": "button", "action_id": index.to_string(), "text": label, "value": command})
    };
    json!([
        {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": true}},
        {"type": "actions", "elements": buttons.iter().enumerate().map(button).collect::<Vec<_>>()},
    ])
}

#[async_trait]
impl Drafts for Slack {
    /// Slack allows fifty edits a minute in a workspace.
    fn style(&self, _to: &Address) -> DraftStyle {
        let within_account = Duration::from_millis(if self.pacing { 1400 } else { 0 });
        let pace = Pace { within_chat: within_account.max(Duration::from_millis(500)), within_account };
        DraftStyle { pace, placeholder: true }
    }

    /// Slack may reject blocks but never markup, so the plain form is the same text without buttons.
    async fn post(&self, message: &Outgoing<'_>) -> Result<String, Error> {
        let Outgoing { to, chunk, attempt, buttons, .. } = *message;
        // Where Slack has dropped the metadata, it is enough that the message follows our last.
        let matches = |ours: &Message| {
            ours.files.is_empty() && ours.metadata["event_payload"]["key"].as_str().is_none_or(|key| key == attempt.key)
        };
        if let Some(found) = self.earlier_attempt(to, &attempt, &matches).await? {
            return Ok(found.ts);
        }
        let event_payload = Some([("key".to_owned(), attempt.key.to_owned())].into());
        let metadata = SlackMessageMetadata { event_type: "steadyclaw_message".into(), event_payload };
        let content = SlackMessageContent::new().with_text(chunk.markup.clone()).with_metadata(metadata);
        let request =
            SlackApiChatPostMessageRequest::new(to.chat.as_str().into(), content).opt_thread_ts(thread_of(to));
        let mut request = json!(request.with_parse(NO_PARSE.into()).with_unfurl_links(false).with_unfurl_media(false));
        if !buttons.is_empty() && !message.plain {
            request["blocks"] = blocks(&chunk.markup, buttons);
        }
        Ok(self.api.call::<Posted>("chat.postMessage", request).await?.ts)
    }

    async fn edit(&self, to: &Address, id: &str, chunk: &Chunk) -> Result<(), Error> {
        let content = SlackMessageContent::new().with_text(chunk.markup.clone());
        let request = SlackApiChatUpdateRequest::new(to.chat.as_str().into(), content, id.into());
        self.api.exchange("chat.update", json!(request.with_parse(NO_PARSE.into()))).await.map(drop)
    }

    async fn finish(&self, id: &str, message: &Outgoing<'_>) -> Result<(), Error> {
        self.edit(message.to, id, message.chunk).await?;
        self.clear_status(message.to).await;
        Ok(())
    }

    async fn remove(&self, to: &Address, id: &str) -> Result<(), Error> {
        self.clear_status(to).await;
        let request = SlackApiChatDeleteRequest::new(to.chat.as_str().into(), id.into());
        self.api.exchange("chat.delete", json!(request)).await.map(drop)
    }
}
