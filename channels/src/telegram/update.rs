//! Converts Telegram's updates to events.
//!
//! The types here name only the fields that we read. teloxide's `Message` is a closed list of kinds, so one entity or
//! attachment newer than the crate would cost us the words that came with it.

#[cfg(test)]
mod tests;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use teloxide_core::types::{CallbackQueryId, User};
use tracing::warn;

use super::words::{self, Addressee, Entity};
use super::{Me, media};
use crate::transport::replace_lone_surrogates;
use crate::{Address, Attachment, Author, Body, Event, Quote};

/// Each row has a field that a message can hold besides text, and its name in the singular and plural. The order
/// matters, because an animation is also sent as a document, and a venue as a location.
const KINDS: [(&str, &str, &str); 17] = [
    ("animation", "an animation", "animations"),
    ("audio", "an audio file", "audio files"),
    ("checklist", "a checklist", "checklists"),
    ("contact", "a contact", "contacts"),
    ("dice", "a throw of the dice", "dice"),
    ("document", "a file", "files"),
    ("game", "a game", "games"),
    ("venue", "a place", "places"),
    ("location", "a location", "locations"),
    ("paid_media", "paid media", "paid media"),
    ("photo", "a photo", "photos"),
    ("poll", "a poll", "polls"),
    ("sticker", "a sticker", "stickers"),
    ("story", "a story", "stories"),
    ("video", "a video", "videos"),
    ("video_note", "a video message", "video messages"),
    ("voice", "a voice message", "voice messages"),
];
const UNKNOWN_KIND: &str = "messages of this kind";

/// A field with one of these prefixes marks a service message from Telegram, which needs no answer.
#[rustfmt::skip]
const SERVICE_FIELDS: [&str; 30] = [
    "boost_added", "channel_chat_", "chat_", "checklist_tasks_", "connected_website", "delete_chat_",
    "direct_message_price_", "forum_topic_", "general_forum_topic_", "gift", "giveaway_", "group_chat_", "left_chat_",
    "managed_bot_", "message_auto_delete_", "migrate_from_", "new_chat_", "paid_message_price_", "pinned_message",
    "poll_option_", "proximity_alert_", "refunded_payment", "successful_payment", "suggested_post_", "supergroup_chat_",
    "unique_gift", "user_shared", "users_shared", "video_chat_", "write_access_",
];

#[derive(Deserialize)]
struct Update<M> {
    message: Option<M>,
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
    date: i64,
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
}

#[derive(Deserialize)]
struct Message {
    #[serde(flatten)]
    envelope: Envelope,
    #[serde(alias = "caption")]
    text: Option<String>,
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
    /// The id of the album that the event is an item of.
    pub album: Option<String>,
}

pub(super) fn read(json: &str, me: &Me) -> ParsedUpdate {
    let json = &replace_lone_surrogates(json.as_bytes());
    match serde_json::from_slice::<Update<Message>>(json) {
        Ok(Update { callback_query: Some(press), .. }) => {
            ParsedUpdate { event: press.event(me), press: Some(press.id), album: None }
        }
        Ok(Update { message: None, .. }) => ParsedUpdate::default(),
        Ok(Update { message: Some(message), .. }) => {
            let album = message.others.get("media_group_id").and_then(Value::as_str).map(str::to_owned);
            ParsedUpdate { event: message.event(me), press: None, album }
        }
        Err(error) => {
            // The error's own text may quote the message.
            warn!(column = error.column(), "cannot parse an update");
            let envelope = serde_json::from_slice::<Update<Envelope>>(json).map_or(None, |update| update.message);
            let event = envelope.and_then(|envelope| envelope.event(me, Body::Unsupported(UNKNOWN_KIND.into())));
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
            body,
        })
    }
}

impl Message {
    fn event(&self, me: &Me) -> Option<Event> {
        if let Some(chat) = self.migrate_to_chat_id {
            let moved = self.envelope.event(me, Body::Moved { chat: chat.to_string() })?;
            return Some(Event { addressed: true, ..moved });
        }
        let mut attachments = Vec::from_iter(media::attachment(&self.others));
        let text = self.text.as_deref().or((!attachments.is_empty()).then_some(""));
        let (body, addressee) = match (text, self.kind().filter(|_| attachments.is_empty())) {
            (Some(text), unreadable) => {
                let (mut text, addressee) = words::read(text, &self.entities, me);
                if let Some((one, _)) = unreadable {
                    text.push_str(&format!("\n\n[This came with {one}, which cannot be read here and was left out.]"));
                }
                // Replying to a file is how one asks about it in a group, where the bot did not take it in.
                let earlier =
                    self.replied_to().filter(|earlier| self.envelope.in_group() && !earlier.envelope.is_from(me));
                let file = earlier.and_then(|earlier| media::attachment(&earlier.others));
                attachments.extend(file.map(|file| Attachment { is_voice: false, ..file }));
                let forwarded = self.is_forwarded();
                // A mention in someone else's words is not the sender's.
                let addressee = if forwarded { Addressee::Anyone } else { addressee };
                (Body::Text { text, forwarded, quoted: self.quoted(me), attachments }, addressee)
            }
            (None, Some((_, several))) => (Body::Unsupported(several.into()), Addressee::Anyone),
            (None, None) if self.is_service() => return None,
            (None, None) => (Body::Unsupported(UNKNOWN_KIND.into()), Addressee::Anyone),
        };
        let mut event = self.envelope.event(me, body)?;
        event.addressed |= match addressee {
            Addressee::Us => true,
            // Not even a group that needs no mention wants two bots to answer one command.
            Addressee::AnotherBot if event.in_group => return None,
            Addressee::AnotherBot => false,
            Addressee::Anyone => self.replied_to().is_some_and(|earlier| earlier.envelope.is_from(me)),
        };
        Some(event)
    }

    fn kind(&self) -> Option<(&'static str, &'static str)> {
        KINDS.iter().find(|(field, ..)| self.others.contains_key(*field)).map(|&(_, one, several)| (one, several))
    }

    fn is_service(&self) -> bool {
        self.others.keys().any(|field| SERVICE_FIELDS.iter().any(|start| field.starts_with(start)))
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
        let text = match (&self.quote, earlier) {
            (Some(Excerpt { text }), _) | (None, Some(Message { text: Some(text), .. })) => text.clone(),
            (None, earlier) => format!("[{}]", earlier?.kind()?.0),
        };
        let id = |message: &Message| message.envelope.author().map(|author| author.id);
        let is_ours =
            |earlier: &Message| !earlier.is_forwarded() && (earlier.envelope.is_from(me) || id(earlier) == id(self));
        Some(Quote { text, foreign: !earlier.is_some_and(is_ours) })
    }
}

fn person(user: &User) -> Author {
    Author { id: user.id.to_string(), name: user.full_name(), is_bot: user.is_bot }
}
