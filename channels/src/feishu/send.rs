//! Sends messages and drafts. A draft is a card in streaming mode.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::Failure;
use super::audit::{FAILED_AUDIT, without_contacts};
use super::message::Message;
use super::{Feishu, card, path_safe};
use crate::backfill::{Micros, micros};
use crate::{Address, Attempt, Channel, Chunk, DraftStyle, Drafts, Error, Outgoing, Pace};

/// These codes mean that the message we are replying to was recalled, hidden or deleted.
const CANNOT_REPLY: [i64; 6] = [230011, 230019, 230050, 230054, 230110, 231003];
const BAD_CARD: [i64; 2] = [230099, 230025];
const STREAM_CLOSED: [i64; 2] = [200850, 300309];

/// A message that we sent. Its text form is the id that the `Channel` and `Drafts` methods return.
#[derive(Default)]
pub(super) struct Sent {
    pub message: String,
    pub time: Micros,
    /// The card's id, which is empty unless the message is a draft whose card we know.
    card: String,
    /// When the card was made, in milliseconds by our clock.
    card_made: u64,
}

impl fmt::Display for Sent {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {} {} {}", self.message, self.time, self.card, self.card_made)
    }
}

impl From<&str> for Sent {
    fn from(id: &str) -> Self {
        let [message, time, card, made] = id.split(' ').collect::<Vec<_>>()[..] else { return Self::default() };
        let (time, card_made) = (time.parse().unwrap_or_default(), made.parse().unwrap_or_default());
        Self { message: message.into(), time, card: card.into(), card_made }
    }
}

impl From<&Message> for Sent {
    fn from(message: &Message) -> Self {
        Self { message: message.message_id.clone(), time: message.time(), ..Self::default() }
    }
}

#[derive(Deserialize)]
struct CreatedCard {
    card_id: String,
}

impl Feishu {
    pub(super) async fn send_whole(&self, message: &Outgoing<'_>) -> Result<String, Error> {
        let Outgoing { to, chunk, reply_to, attempt, .. } = *message;
        if let Some(found) = self.earlier_attempt(to, &attempt).await? {
            return Ok(found.to_string());
        }
        let (kind, content) = match message.plain {
            true => ("text", card::plain(chunk)),
            false => ("interactive", card::finished(chunk, message.buttons, &to.thread)),
        };
        let mut outcome = self.deliver(to, reply_to, &attempt, kind, &content).await;
        // Nobody should approve a call of which a part is hidden.
        if matches!(outcome, Err(Failure { code: FAILED_AUDIT, .. }))
            && message.buttons.is_empty()
            && let Some(plain) = without_contacts(&chunk.plain)
        {
            let content = card::plain(&Chunk { plain, markup: String::new() });
            outcome = self.deliver(to, reply_to, &attempt, "text", &content).await;
        }
        Ok(outcome?.to_string())
    }

    pub(super) async fn deliver(
        &self,
        to: &Address,
        reply_to: Option<&str>,
        attempt: &Attempt<'_>,
        kind: &str,
        content: &Value,
    ) -> Result<Sent, Failure> {
        let with = |name: &str, value: Value| json!({"msg_type": kind, "content": content.to_string(), "uuid": attempt.key, name: value});
        let classify = |outcome: Result<Message, Failure>| match outcome {
            Ok(message) => Ok(Sent::from(&message)),
            Err(Failure { code, error }) if BAD_CARD.contains(&code) => {
                Err(Failure { code, error: Error::BadMarkup(error.to_string()) })
            }
            Err(failure) => Err(Failure { code: failure.code, error: failure.into_send_error() }),
        };
        // A private chat needs no reply marker, since only one person is asking.
        let question = reply_to.filter(|_| self.is_group_by_chat.get(&to.chat) == Some(true));
        let in_thread = !to.thread.is_empty();
        if let Some(parent) = if in_thread { Some(&*to.thread) } else { question } {
            let path = format!("/im/v1/messages/{}/reply", path_safe(parent)?);
            match self.api.post(&path, &with("reply_in_thread", in_thread.into())).await {
                Err(Failure { code, .. }) if CANNOT_REPLY.contains(&code) => {}
                outcome => return classify(outcome),
            }
        }
        classify(self.api.post("/im/v1/messages?receive_id_type=chat_id", &with("receive_id", json!(to.chat))).await)
    }

    /// Each change needs a higher sequence number than the last, even from another process, so we use the card's age.
    async fn change(&self, draft: &Sent, method: Method, part: &str, name: &str, value: Value) -> Result<(), Failure> {
        let path = format!("/cardkit/v1/cards/{}{part}", path_safe(&draft.card)?);
        self.last_card_change_ms.fetch_max(now(), Relaxed);
        let sequence = self.last_card_change_ms.fetch_add(1, Relaxed).saturating_sub(draft.card_made) + 1;
        self.api.run(method, &path, &json!({name: value, "sequence": sequence})).await.map(drop)
    }

    async fn replace(&self, draft: &Sent, chunk: &Chunk) -> Result<(), Failure> {
        self.change(draft, Method::PUT, "", "card", entity(&card::finished(chunk, &[], ""))).await
    }
}

fn now() -> u64 {
    micros(SystemTime::now()) / 1000
}

fn entity(card: &Value) -> Value {
    json!({"type": "card_json", "data": card.to_string()})
}

#[async_trait]
impl Drafts for Feishu {
    /// The card animates each piece as typing, so one edit a second looks smooth.
    fn style(&self, to: &Address) -> DraftStyle {
        let within_chat = Duration::from_millis(if self.pacing { 1000 } else { 500 });
        let pace = Pace { within_chat, within_account: 2 * self.pace(to).within_account };
        DraftStyle { pace, placeholder: true }
    }

    async fn post(&self, message: &Outgoing<'_>) -> Result<String, Error> {
        // The uuid may bring back an earlier attempt with another card in it. Such a draft can only be removed.
        if message.attempt.maybe_sent {
            return self.send_whole(message).await;
        }
        let card_made = now();
        let CreatedCard { card_id } =
            self.api.post("/cardkit/v1/cards", &entity(&card::streaming(message.chunk))).await?;
        let content = json!({"type": "card", "data": {"card_id": card_id}});
        let sent = self.deliver(message.to, message.reply_to, &message.attempt, "interactive", &content).await?;
        Ok(Sent { card: card_id, card_made, ..sent }.to_string())
    }

    async fn edit(&self, _to: &Address, id: &str, chunk: &Chunk) -> Result<(), Error> {
        let (draft, part) = (Sent::from(id), format!("/elements/{}/content", card::TEXT));
        Ok(match self.change(&draft, Method::PUT, &part, "content", json!(chunk.markup)).await {
            Err(Failure { code, .. }) if STREAM_CLOSED.contains(&code) => self.replace(&draft, chunk).await,
            outcome => outcome,
        }?)
    }

    async fn finish(&self, id: &str, message: &Outgoing<'_>) -> Result<(), Error> {
        let (draft, settings) = (Sent::from(id), json!({"config": {"streaming_mode": false}}));
        self.change(&draft, Method::PATCH, "/settings", "settings", settings.to_string().into()).await?;
        Ok(self.replace(&draft, message.chunk).await?)
    }

    async fn remove(&self, _to: &Address, id: &str) -> Result<(), Error> {
        let path = format!("/im/v1/messages/{}", path_safe(&Sent::from(id).message)?);
        Ok(self.api.exchange(Method::DELETE, &path, &|request| request).await.map(drop)?)
    }
}
