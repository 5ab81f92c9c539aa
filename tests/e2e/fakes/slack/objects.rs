//! Slack's ids and objects.

use serde_json::{Value, json};

use super::Workspace;
use crate::fakes::platform::{FileKind, Part, Place};
use crate::fakes::service::{Message, State, text};

pub const BOT: &str = "U00000000";

pub fn ts(id: u64) -> String {
    format!("{}.{:06}", id / 1_000_000, id % 1_000_000)
}

pub fn from_ts(ts: &Value) -> Option<u64> {
    text(ts).split_once('.').filter(|(_, fraction)| fraction.len() == 6)?;
    text(ts).replace('.', "").parse().ok()
}

pub fn user_id(person: u32) -> String {
    format!("U{person:08}")
}

pub fn channel_id(place: Place) -> String {
    match place {
        Place::Private(person) => format!("D{person:08}"),
        Place::Group(group) | Place::Thread { group, .. } => format!("C{group:08}"),
    }
}

pub fn place(id: &Value) -> Option<Place> {
    match text(id).split_at_checked(1)? {
        ("D", person) => person.parse().ok().map(Place::Private),
        ("C", group) => group.parse().ok().map(Place::Group),
        _ => None,
    }
}

pub fn file(state: &State<Workspace>, message: &Message, index: usize) -> Value {
    let (file, made) = (&message.said.files[index], &message.request["file"]);
    let id = made.as_str().map_or_else(|| format!("F{}X{index}", message.id), str::to_owned);
    let url = format!("{}/files-pri/{id}", state.url);
    let subtype = (file.kind == FileKind::Voice).then_some("slack_audio");
    json!({"id": id, "name": file.name, "size": file.content.len(), "subtype": subtype, "url_private_download": url})
}

pub fn message(state: &State<Workspace>, message: &Message) -> Value {
    let said = &message.said;
    let words = said.text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let words = if said.mentions_the_bot { format!("<@{BOT}> {words}") } else { words };
    let mut object = json!({"type": "message", "ts": ts(message.id), "user": user_id(said.from), "text": words});
    let replies = state.chats.listed(message.place, Some(message.id)).count();
    if let Some(root) = message.root.or((replies > 0).then_some(message.id)) {
        (object["thread_ts"], object["reply_count"]) = (ts(root).into(), replies.into());
    }
    if said.from_a_bot || message.is_the_bots() {
        object["bot_id"] = format!("B{}", said.from).into();
    }
    if !said.files.is_empty() {
        object["files"] = (0..said.files.len()).map(|index| file(state, message, index)).collect();
        object["subtype"] = "file_share".into();
    }
    if said.part == Some(Part::Unknown) {
        object["blocks"] = json!([{"type": "hologram", "depth": 3}]);
    }
    if let Some(time) = message.edited_at {
        object["edited"] = json!({"user": user_id(said.from), "ts": ts(time - time % 1_000_000)});
    }
    object
}
