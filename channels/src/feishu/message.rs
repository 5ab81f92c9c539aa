//! Converts messages to events. Live events and history give the same message in two different forms.

use serde::Deserialize;
use serde_json::Value;

use super::{Feishu, Me, PLATFORM, content, path_safe};
use crate::backfill::{Micros, TimedEvent, system_time};
use crate::cache::default_if_refused;
use crate::describe::labelled;
use crate::incoming::{Content, Parent};
use crate::{Address, Author, Chat, Error, Event, transport};

/// Without this parameter, Feishu returns a card as a note that asks the reader to upgrade.
pub(super) const WHOLE_CARDS: (&str, &str) = ("card_msg_content_type", "user_card_content");

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Message {
    pub message_id: String,
    /// The time is in milliseconds.
    pub create_time: String,
    pub thread_id: String,
    pub deleted: bool,
    #[serde(alias = "message_type")]
    pub msg_type: String,
    pub body: MessageBody,
    pub mentions: Vec<Mention>,
    chat_id: String,
    root_id: String,
    parent_id: String,
    sender: Sender,
    /// Whether it has been edited. Only history has this field.
    updated: bool,
    update_time: String,
    /// Only live events have the next two fields.
    chat_type: String,
    content: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct MessageBody {
    /// JSON, whose form depends on the message's type.
    pub content: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Mention {
    /// The placeholder for the mention in the text, such as `@_user_1`.
    pub key: String,
    pub name: String,
    pub id: Id,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sender {
    #[serde(alias = "sender_id")]
    id: Id,
    sender_type: String,
}

/// An open id. An event gives it among the person's other ids.
#[derive(Default, Deserialize)]
#[serde(from = "Value")]
pub(super) struct Id(pub String);

impl From<Value> for Id {
    fn from(id: Value) -> Self {
        Self(id.as_str().or(id["open_id"].as_str()).unwrap_or_default().to_owned())
    }
}

#[derive(Deserialize)]
pub(super) struct Received {
    sender: Sender,
    message: Message,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Listing<T> {
    pub items: Vec<T>,
    pub has_more: bool,
    pub page_token: String,
}

impl Received {
    pub fn into_parts(self) -> (Message, Chat) {
        let Self { sender, mut message } = self;
        (message.sender, message.body.content) = (sender, std::mem::take(&mut message.content));
        let chat = Chat { at: message.address(), in_group: message.chat_type != "p2p" };
        (message, chat)
    }
}

impl Message {
    /// A thread is identified by its first message, since the only way to post in it is to reply to that.
    pub fn address(&self) -> Address {
        let root = if self.root_id.is_empty() { &self.message_id } else { &self.root_id };
        Address {
            chat: self.chat_id.clone(),
            thread: if self.thread_id.is_empty() { String::new() } else { root.clone() },
        }
    }

    pub fn time(&self) -> Micros {
        micros(&self.create_time)
    }

    pub fn edited_at(&self) -> Option<Micros> {
        self.updated.then(|| micros(&self.update_time))
    }

    pub fn sender(&self) -> &str {
        &self.sender.id.0
    }

    /// Its content, or null if that is not JSON.
    pub fn json(&self) -> Value {
        transport::read(PLATFORM, self.body.content.as_bytes()).unwrap_or_default()
    }

    pub fn is_from_a_person(&self) -> bool {
        self.sender.sender_type == "user" && !self.deleted && self.msg_type != "system"
    }

    pub fn is_from(&self, ids: [&str; 2]) -> bool {
        ids.contains(&&*self.sender.id.0)
    }
}

fn micros(millis: &str) -> Micros {
    millis.parse::<Micros>().unwrap_or_default().saturating_mul(1000)
}

impl Feishu {
    /// Feishu refers to the bot by either of these ids.
    pub(super) fn own_ids<'a>(&'a self, me: &'a Me) -> [&'a str; 2] {
        [&me.open_id, &self.api.app_id]
    }

    pub(super) async fn convert(&self, message: &Message, in_group: bool, me: &Me) -> Result<TimedEvent, Error> {
        let (content, at, sender) = (self.read(message, me).await?, message.address(), &message.sender.id.0);
        let in_thread = !at.thread.is_empty();
        let parent = match &*message.parent_id {
            "" => Parent::default(),
            id if in_thread => {
                self.roots.get_or_fetch(id, async { Ok(self.parent(id, me).await?.into_root()) }).await?
            }
            id => default_if_refused(self.parent(id, me).await)?,
        };
        let event = Event {
            // A repeat may have another event id.
            key: format!("feishu:{}:{}", self.api.app_id, message.message_id),
            at,
            in_group,
            addressed: !in_group || content.mentions.us || parent.addresses_bot(in_thread, content.mentions),
            author: Author { id: sender.clone(), name: self.name(sender).await, is_bot: false },
            message_id: Some(message.message_id.clone()),
            sent_at: None,
            edit: None,
            album: None,
            body: content.into_body(parent.quote(in_thread, sender), &me.handle()),
        };
        Ok(TimedEvent { time: message.time(), event: event.edited(message.edited_at().map(system_time)) })
    }

    async fn read(&self, message: &Message, me: &Me) -> Result<Content, Error> {
        Ok(match &*message.msg_type {
            "merge_forward" => self.read_history(message, me).await?,
            "share_user" => {
                let name = self.name(message.json()["user_id"].as_str().unwrap_or_default()).await;
                Content { text: labelled("Contact", [&*name]), ..Content::default() }
            }
            _ => content::read(message, self.own_ids(me)),
        })
    }

    pub(super) async fn message(&self, id: &str) -> Result<Message, Error> {
        Ok(self.with_forwarded(id).await?.into_iter().find(|message| message.message_id == id).unwrap_or_default())
    }

    /// Fetches a message, along with those that it forwards.
    pub(super) async fn with_forwarded(&self, id: &str) -> Result<Vec<Message>, Error> {
        let path = format!("/im/v1/messages/{}", path_safe(id)?);
        Ok(self.api.get::<Listing<Message>>(&path, &[WHOLE_CARDS]).await?.items)
    }

    async fn parent(&self, id: &str, me: &Me) -> Result<Parent, Error> {
        let parent = self.message(id).await?;
        let content = if parent.deleted { Content::default() } else { self.read(&parent, me).await? };
        Ok(Parent::new(content, parent.sender(), parent.is_from(self.own_ids(me))))
    }

    pub(super) async fn name(&self, person: &str) -> String {
        let fetch = async {
            let info: Value = self.api.get(&format!("/contact/v3/users/{}", path_safe(person)?), &[]).await?;
            Ok(info["user"]["name"].as_str().unwrap_or_default().to_owned())
        };
        self.user_names.name_or_id(person, fetch).await
    }

    /// A guess could give a group someone's private memory, so a refusal is an error.
    pub(super) async fn is_group(&self, chat: &str) -> Result<bool, Error> {
        if let Some(known) = self.is_group_by_chat.get(chat) {
            return Ok(known);
        }
        let info: Value = self.api.get(&format!("/im/v1/chats/{}", path_safe(chat)?), &[]).await?;
        let is_group = info["chat_mode"] != "p2p";
        self.is_group_by_chat.put(chat, is_group);
        Ok(is_group)
    }
}
