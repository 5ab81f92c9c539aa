//! Messages out, and drafts, which are cards that stream.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::Failure;
use super::message::Message;
use super::{Feishu, card, checked};
use crate::backfill::{Micros, micros};
use crate::{Address, Attempt, Channel, Chunk, DraftStyle, Drafts, Error, Outgoing, Pace};

/// The message that we would reply to is recalled, hidden or gone.
const CANNOT_REPLY: [i64; 5] = [230011, 230019, 230050, 230054, 230110];
const BAD_CARD: [i64; 2] = [230099, 230025];
const STREAM_CLOSED: [i64; 2] = [200850, 300309];

/// A message of ours, as the contract's ids stand for it.
#[derive(Default)]
pub(super) struct Sent {
    pub message: String,
    pub time: Micros,
    /// Empty unless it is a draft whose card we know.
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
struct Made {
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
        Ok(self.deliver(to, reply_to, &attempt, kind, &content).await?.to_string())
    }

    pub(super) async fn deliver(
        &self,
        to: &Address,
        reply_to: Option<&str>,
        attempt: &Attempt<'_>,
        kind: &str,
        content: &Value,
    ) -> Result<Sent, Error> {
        let with = |name: &str, value: Value| json!({"msg_type": kind, "content": content.to_string(), "uuid": attempt.key, name: value});
        let sort = |outcome: Result<Message, Failure>| match outcome {
            Ok(message) => Ok(Sent::from(&message)),
            Err(Failure { code, error }) if BAD_CARD.contains(&code) => Err(Error::BadMarkup(error.to_string())),
            Err(failure) => Err(failure.of_the_account()),
        };
        // In a private chat it is plain what is being answered.
        let question = reply_to.filter(|_| self.groups.get(&to.chat) == Some(true));
        let in_thread = !to.thread.is_empty();
        if let Some(parent) = if in_thread { Some(&*to.thread) } else { question } {
            let path = format!("/im/v1/messages/{}/reply", checked(parent)?);
            match self.api.post(&path, &with("reply_in_thread", in_thread.into())).await {
                Err(Failure { code, .. }) if CANNOT_REPLY.contains(&code) => {}
                outcome => return sort(outcome),
            }
        }
        sort(self.api.post("/im/v1/messages?receive_id_type=chat_id", &with("receive_id", json!(to.chat))).await)
    }

    /// Each change needs a higher number than the last, in whichever process, and the card's age is one.
    async fn change(&self, draft: &Sent, method: Method, part: &str, name: &str, value: Value) -> Result<(), Failure> {
        let path = format!("/cardkit/v1/cards/{}{part}", checked(&draft.card)?);
        self.last_change.fetch_max(now(), Relaxed);
        let sequence = self.last_change.fetch_add(1, Relaxed).saturating_sub(draft.card_made) + 1;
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
    /// The card types each piece out by itself, so one a second is smooth.
    fn style(&self, to: &Address) -> DraftStyle {
        let within_chat = Duration::from_millis(if self.pacing { 1000 } else { 500 });
        let pace = Pace { within_chat, within_account: 2 * self.pace(to).within_account };
        DraftStyle { pace, placeholder: true, fleeting: false }
    }

    async fn post(&self, message: &Outgoing<'_>) -> Result<String, Error> {
        // The uuid may bring back an earlier attempt with another card in it. Such a draft can only be removed.
        if message.attempt.maybe_sent {
            return self.send_whole(message).await;
        }
        let card_made = now();
        let Made { card_id } = self.api.post("/cardkit/v1/cards", &entity(&card::streaming(message.chunk))).await?;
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
        let path = format!("/im/v1/messages/{}", checked(&Sent::from(id).message)?);
        Ok(self.api.exchange(Method::DELETE, &path, &|request| request).await.map(drop)?)
    }
}
