//! Messages out, and drafts, which are messages that are edited. Slack's own streams only append, so they could neither
//! take back a failed attempt nor replace a line of progress.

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

/// With anything else Slack would make a ping of `@here`.
fn no_parsing() -> String {
    "none".into()
}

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
    /// Fifty edits a minute in a workspace.
    fn style(&self, _to: &Address) -> DraftStyle {
        let within_account = Duration::from_millis(if self.pacing { 1400 } else { 0 });
        let pace = Pace { within_chat: within_account.max(Duration::from_millis(500)), within_account };
        DraftStyle { pace, placeholder: true, fleeting: false }
    }

    /// Slack refuses no markup, only blocks, so the plain form is the same text without buttons.
    async fn post(&self, message: &Outgoing<'_>) -> Result<String, Error> {
        let Outgoing { to, chunk, attempt, buttons, .. } = *message;
        // Where Slack has dropped the metadata, it is enough that the message follows our last.
        let is_it = |ours: &Message| {
            ours.files.is_empty() && ours.metadata["event_payload"]["key"].as_str().is_none_or(|key| key == attempt.key)
        };
        if let Some(found) = self.earlier_attempt(to, &attempt, &is_it).await? {
            return Ok(found.ts);
        }
        let event_payload = Some([("key".to_owned(), attempt.key.to_owned())].into());
        let metadata = SlackMessageMetadata { event_type: "steadyclaw_message".into(), event_payload };
        let content = SlackMessageContent::new().with_text(chunk.markup.clone()).with_metadata(metadata);
        let request =
            SlackApiChatPostMessageRequest::new(to.chat.as_str().into(), content).opt_thread_ts(thread_of(to));
        let mut request = json!(request.with_parse(no_parsing()).with_unfurl_links(false).with_unfurl_media(false));
        if !buttons.is_empty() && !message.plain {
            request["blocks"] = blocks(&chunk.markup, buttons);
        }
        Ok(self.api.call::<Posted>("chat.postMessage", request).await?.ts)
    }

    async fn edit(&self, to: &Address, id: &str, chunk: &Chunk) -> Result<(), Error> {
        let content = SlackMessageContent::new().with_text(chunk.markup.clone());
        let request = SlackApiChatUpdateRequest::new(to.chat.as_str().into(), content, id.into());
        self.api.exchange("chat.update", json!(request.with_parse(no_parsing()))).await.map(drop)
    }

    async fn finish(&self, id: &str, message: &Outgoing<'_>) -> Result<(), Error> {
        self.edit(message.to, id, message.chunk).await
    }

    async fn remove(&self, to: &Address, id: &str) -> Result<(), Error> {
        let request = SlackApiChatDeleteRequest::new(to.chat.as_str().into(), id.into());
        self.api.exchange("chat.delete", json!(request)).await.map(drop)
    }
}
