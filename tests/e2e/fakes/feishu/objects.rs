//! Feishu's ids and objects.

use serde_json::{Value, json};

use super::{APP_ID, Tenant};
use crate::fakes::platform::{FileKind, Part, Place};
use crate::fakes::service::{Message, State, text};

pub const BOT: &str = "ou_person0";

pub fn open_id(person: u32) -> String {
    format!("ou_person{person}")
}

pub fn message_id(id: u64) -> String {
    format!("om_{id}")
}

pub fn chat_id(place: Place) -> String {
    match place {
        Place::Private(person) => format!("oc_private{person}"),
        Place::Group(group) | Place::Thread { group, .. } => format!("oc_group{group}"),
    }
}

/// The number in an id.
pub fn number<T: std::str::FromStr>(id: &str, prefix: &str) -> Option<T> {
    id.strip_prefix(prefix)?.parse().ok()
}

pub fn place(id: &str) -> Option<Place> {
    number(id, "oc_private").map(Place::Private).or(number(id, "oc_group").map(Place::Group))
}

/// Returns the message's type and its content.
fn content(message: &Message) -> (&str, String) {
    let (said, request) = (&message.said, &message.request);
    let words = if said.mentions_the_bot { format!("@_user_1 {}", said.text) } else { said.text.clone() };
    let (kind, content) = match &said.files[..] {
        _ if !request.is_null() => return (text(&request["msg_type"]), text(&request["content"]).into()),
        _ if let Some(part) = said.part => match part {
            Part::Location => ("location", json!({"name": "Square", "latitude": "52.52", "longitude": "13.405"})),
            Part::Contact => ("share_user", json!({"user_id": open_id(7)})),
            Part::Sticker => ("sticker", json!({"file_key": "s"})),
            Part::Poll => ("vote", json!({"topic": "Lunch?", "options": ["pizza", "soup"]})),
            Part::Unknown if words.is_empty() => ("hologram", json!({"depth": 3})),
            Part::Unknown => ("post", json!({"content": [[{"tag": "text", "text": words}, {"tag": "hologram"}]]})),
        },
        [] if message.edited_at.is_some() => ("text", json!({"text": format!("<p>{words}</p>")})),
        [] => ("text", json!({"text": words})),
        [file] if file.kind == FileKind::Voice => ("audio", json!({"file_key": "key_0", "duration": 2000})),
        [file] if file.kind == FileKind::Document => ("file", json!({"file_key": "key_0", "file_name": file.name})),
        [_] if words.is_empty() => ("image", json!({"image_key": "key_0"})),
        pictures => {
            let mention = said.mentions_the_bot.then(|| json!({"tag": "at", "user_id": "@_user_1"}));
            let line = mention.into_iter().chain([json!({"tag": "text", "text": said.text})]).collect();
            let pictures =
                (0..pictures.len()).map(|index| json!([{"tag": "img", "image_key": format!("key_{index}")}]));
            let lines: Value = [line].into_iter().chain(pictures).collect();
            ("post", json!({"title": "", "content": lines}))
        }
    };
    (kind, content.to_string())
}

/// The fields that a message has both in an event and in the history.
fn common_fields(state: &State<Tenant>, message: &Message) -> Value {
    let has_thread = state.chats.listed(message.place, Some(message.id)).next().is_some();
    let (thread, parent) = (message.root.or(has_thread.then_some(message.id)), message.root.or(message.parent()));
    let mut common_fields = json!({
        "message_id": message_id(message.id), "chat_id": chat_id(message.place),
        "create_time": (message.id / 1000).to_string(),
    });
    if let Some(parent) = parent {
        (common_fields["root_id"], common_fields["parent_id"]) = (message_id(parent).into(), message_id(parent).into());
    }
    if let Some(thread) = thread {
        common_fields["thread_id"] = format!("omt_{thread}").into();
    }
    common_fields
}

fn mentions(message: &Message, id: Value) -> Value {
    message.said.mentions_the_bot.then(|| json!({"key": "@_user_1", "id": id, "name": "steady"})).into_iter().collect()
}

/// A message as the history endpoint returns it. A card's own JSON is included only if `shows_cards`.
pub fn message(state: &State<Tenant>, message: &Message, shows_cards: bool) -> Value {
    let (mut object, (kind, mut content), from) = (common_fields(state, message), content(message), message.said.from);
    if kind == "interactive" && !shows_cards {
        content = json!({"elements": [[{"tag": "text", "text": "Please upgrade your client"}]]}).to_string();
    }
    object["sender"] = match from {
        0 => json!({"id": APP_ID, "id_type": "app_id", "sender_type": "app"}),
        _ if message.said.from_a_bot => json!({"id": "cli_other", "id_type": "app_id", "sender_type": "app"}),
        _ => json!({"id": open_id(from), "id_type": "open_id", "sender_type": "user"}),
    };
    (object["msg_type"], object["body"]) = (kind.into(), json!({"content": content}));
    object["updated"] = message.edited_at.is_some().into();
    object["update_time"] = (message.edited_at.unwrap_or(message.id) / 1000).to_string().into();
    (object["deleted"], object["mentions"]) = (message.is_deleted.into(), mentions(message, BOT.into()));
    object
}

pub fn event(state: &State<Tenant>, message: &Message) -> Value {
    let (mut object, (kind, content), said) = (common_fields(state, message), content(message), &message.said);
    (object["message_type"], object["content"]) = (kind.into(), content.into());
    object["chat_type"] = if matches!(message.place, Place::Private(_)) { "p2p" } else { "group" }.into();
    object["mentions"] = mentions(message, json!({"open_id": BOT, "user_id": null}));
    let ids = json!({"open_id": open_id(said.from), "user_id": null, "union_id": "on_1"});
    json!({"sender": {"sender_id": ids, "sender_type": if said.from_a_bot { "bot" } else { "user" }}, "message": object})
}
