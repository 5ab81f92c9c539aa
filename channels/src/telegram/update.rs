//! Converts Telegram's updates to events.
//!
//! The types here name only the fields that we read. teloxide's `Message` is a closed list of kinds, so one entity or
//! attachment newer than the crate would cost us the words that came with it.

#[cfg(test)]
mod tests;

use std::time::{Duration, UNIX_EPOCH};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use teloxide_core::types::{CallbackQueryId, User};
use tracing::warn;

use super::words::{self, Addressee, Entity};
use super::{Me, parts};
use crate::describe::UNKNOWN_KIND;
use crate::incoming::{Content, Parent};
use crate::transport::replace_lone_surrogates;
use crate::{Address, Author, Body, Event, Quote};

/// People can edit a message for this many seconds. Telegram reports later changes too, such as reactions.
const EDITABLE_FOR: u64 = 48 * 60 * 60;

#[derive(Deserialize)]
struct Update<M> {
    message: Option<M>,
    edited_message: Option<M>,
    callback_query: Option<Press>,
}

#[derive(Deserialize)]
struct Press {
    id: CallbackQueryId,
    from: User,
    message: Option<Envelope>,
    data: Option<String>,
}

/// The sender and chat of a message, which is enough to tell them that we could not read the rest.
#[derive(Deserialize)]
struct Envelope {
    message_id: i64,
    #[serde(default)]
    date: u64,
    edit_date: Option<u32>,
    chat: Chat,
    from: Option<User>,
    /// Set when someone writes in a chat's name; `from` is then a placeholder bot.
    sender_chat: Option<Chat>,
    message_thread_id: Option<i64>,
    #[serde(default)]
    is_topic_message: bool,
    #[serde(default)]
    is_automatic_forward: bool,
}

#[derive(Deserialize)]
struct Chat {
    id: i64,
    title: Option<String>,
    #[serde(default)]
    is_forum: bool,
}

#[derive(Deserialize)]
struct Message {
    #[serde(flatten)]
    envelope: Envelope,
    text: Option<String>,
    caption: Option<String>,
    #[serde(default, alias = "caption_entities", deserialize_with = "or_default")]
    entities: Vec<Entity>,
    #[serde(default, deserialize_with = "or_default")]
    reply_to_message: Option<Box<Message>>,
    /// The part of the replied-to message that the sender picked out.
    #[serde(default, deserialize_with = "or_default")]
    quote: Option<Excerpt>,
    migrate_to_chat_id: Option<i64>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
struct Excerpt {
    text: String,
}

/// Uses the default for a field that does not parse, so that the message's text is not lost with it.
fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(field: D) -> Result<T, D::Error> {
    Ok(T::deserialize(Value::deserialize(field)?).unwrap_or_default())
}

#[derive(Default)]
pub(super) struct ParsedUpdate {
    pub event: Option<Event>,
    /// A button press that Telegram wants answered.
    pub press: Option<CallbackQueryId>,
    /// The id of the chat, if it is a forum.
    pub forum: Option<String>,
}

pub(super) fn read(json: &str, me: &Me) -> ParsedUpdate {
    let json = &replace_lone_surrogates(json.as_bytes());
    match serde_json::from_slice::<Update<Message>>(json) {
        Ok(Update { callback_query: Some(press), .. }) => {
            ParsedUpdate { event: press.event(me), press: Some(press.id), ..ParsedUpdate::default() }
        }
        Ok(Update { message: Some(message), .. }) => message.parsed(message.event(me)),
        Ok(Update { edited_message: Some(message), .. }) if !parts::changes_by_itself(&message.others) => {
            message.parsed(message.event(me).and_then(|event| message.envelope.edit(event)))
        }
        Ok(_) => ParsedUpdate::default(),
        Err(error) => {
            // The error's own text may quote the message.
            warn!(column = error.column(), "cannot parse an update");
            let envelope = serde_json::from_slice::<Update<Envelope>>(json).map_or(None, |update| update.message);
            let event = envelope.and_then(|envelope| envelope.event(me, Body::unreadable(UNKNOWN_KIND)));
            ParsedUpdate { event, ..ParsedUpdate::default() }
        }
    }
}

impl Press {
    fn event(&self, me: &Me) -> Option<Event> {
        let under = self.message.as_ref()?;
        Some(Event {
            key: format!("{}:press:{}", me.id, self.id),
            at: under.address(),
            in_group: under.in_group(),
            addressed: true,
            author: person(&self.from),
            message_id: None,
            sent_at: None,
            edit: None,
            album: None,
            body: Body::text(self.data.as_deref()?),
        })
    }
}

impl Envelope {
    fn in_group(&self) -> bool {
        self.chat.id < 0
    }

    /// Outside a topic, `message_thread_id` names a chain of replies, which is no conversation of its own.
    fn topic(&self) -> Option<i64> {
        self.message_thread_id.filter(|_| self.is_topic_message)
    }

    fn address(&self) -> Address {
        Address { chat: self.chat.id.to_string(), thread: self.topic().map(|id| id.to_string()).unwrap_or_default() }
    }

    fn author(&self) -> Option<Author> {
        let Some(chat) = &self.sender_chat else { return self.from.as_ref().map(person) };
        let name = chat.title.clone().unwrap_or_default();
        // A linked channel's posts are copied into its group by Telegram, not by a person.
        Some(Author { id: chat.id.to_string(), name, is_bot: self.is_automatic_forward })
    }

    fn is_from(&self, me: &Me) -> bool {
        self.from.as_ref().is_some_and(|user| user.id.0 == me.id)
    }

    fn event(&self, me: &Me, body: Body) -> Option<Event> {
        Some(Event {
            // Not the update's id, which Telegram may use again.
            key: format!("{}:{}:{}:{}", me.id, self.chat.id, self.message_id, self.date),
            at: self.address(),
            in_group: self.in_group(),
            addressed: !self.in_group(),
            author: self.author()?,
            message_id: Some(self.message_id.to_string()),
            sent_at: None,
            edit: None,
            album: None,
            body,
        })
    }

    fn edit(&self, event: Event) -> Option<Event> {
        let edited = self.edit_date.map(u64::from).filter(|edited| edited.saturating_sub(self.date) <= EDITABLE_FOR)?;
        Some(event.edited(Some(UNIX_EPOCH + Duration::from_secs(edited))))
    }
}

impl Message {
    fn parsed(&self, event: Option<Event>) -> ParsedUpdate {
        let album = self.others.get("media_group_id").and_then(Value::as_str).map(str::to_owned);
        let forum = self.envelope.chat.is_forum.then(|| self.envelope.chat.id.to_string());
        ParsedUpdate { event: event.map(|event| Event { album, ..event }), press: None, forum }
    }

    fn event(&self, me: &Me) -> Option<Event> {
        if let Some(chat) = self.migrate_to_chat_id {
            let moved = self.envelope.event(me, Body::Moved { chat: chat.to_string() })?;
            return Some(Event { addressed: true, ..moved });
        }
        let (content, addressee) = self.content(me);
        if content.is_empty() && parts::is_service(&self.others) {
            return None;
        }
        let mut event = self.envelope.event(me, content.into_body(self.quoted(me), &me.handle))?;
        event.addressed |= match addressee {
            Addressee::Us => true,
            // Not even a group that needs no mention wants two bots to answer one command.
            Addressee::AnotherBot if event.in_group => return None,
            Addressee::AnotherBot => false,
            Addressee::Anyone => self.replied_to().is_some_and(|earlier| earlier.envelope.is_from(me)),
        };
        Some(event)
    }

    fn content(&self, me: &Me) -> (Content, Addressee) {
        let mut content = parts::read(&self.others, self.text.is_some());
        let written = match self.text.as_ref().or(self.caption.as_ref()) {
            _ if self.others.contains_key("rich_message") && !content.text.is_empty() => {
                std::mem::take(&mut content.text)
            }
            written => written.cloned().unwrap_or_default(),
        };
        let (words, addressee) = words::read(&written, &self.entities, me);
        let described = std::mem::replace(&mut content.text, words);
        content.add_line(&described);
        content.forwarded = self.is_forwarded();
        // A mention in someone else's words is not the sender's.
        (content, if self.is_forwarded() { Addressee::Anyone } else { addressee })
    }

    fn is_forwarded(&self) -> bool {
        self.others.contains_key("forward_origin") || self.others.contains_key("via_bot")
    }

    /// Telegram presents every message in a topic as a reply to the one that opened the topic.
    fn replied_to(&self) -> Option<&Message> {
        self.reply_to_message.as_deref().filter(|earlier| Some(earlier.envelope.message_id) != self.envelope.topic())
    }

    fn quoted(&self, me: &Me) -> Option<Quote> {
        let earlier = self.replied_to();
        // A message from another chat comes without its text.
        let elsewhere = self.others.get("external_reply").and_then(Value::as_object);
        let mut content = match (earlier, elsewhere) {
            (Some(earlier), _) => earlier.content(me).0,
            (None, Some(fields)) => parts::read(fields, true),
            (None, None) if self.others.contains_key("reply_to_story") => {
                Content { unreadable: vec!["a story".into()], ..Content::default() }
            }
            (None, None) => Content::default(),
        };
        let kind = earlier.map(|earlier| &earlier.others).or(elsewhere).and_then(parts::kind);
        match (&self.quote, kind) {
            (Some(Excerpt { text }), _) => content.text.clone_from(text),
            (None, Some((_, name))) if content.text.is_empty() && content.unreadable.is_empty() => {
                content.text = format!("[{name}]");
            }
            _ => {}
        }
        let id = |message: &Message| message.envelope.author().map(|author| author.id);
        let is_ours = earlier.is_some_and(|earlier| !earlier.is_forwarded() && earlier.envelope.is_from(me));
        Parent::new(content, &earlier.and_then(id).unwrap_or_default(), is_ours).quote(false, &id(self)?)
    }
}

fn person(user: &User) -> Author {
    Author { id: user.id.to_string(), name: user.full_name(), is_bot: user.is_bot }
}
