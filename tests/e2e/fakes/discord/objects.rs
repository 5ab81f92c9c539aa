//! Discord's ids and objects.

use serde_json::{Value, json};

use super::Gateway;
use crate::fakes::platform::{File, FileKind, Part, Place};
use crate::fakes::service::{Chats, Message, State};

pub const BOT: &str = "900000000000000000";
pub const BOT_ROLE: &str = "800000000000000001";
pub const APPLICATION: &str = "900000000000000001";
pub const GUILD: &str = "800000000000000000";
const EPOCH_MICROS: u64 = 1_420_070_400_000_000;

pub fn snowflake(id: u64) -> String {
    ((((id - EPOCH_MICROS) / 1000) << 22) + id % 1000).to_string()
}

pub fn from_snowflake(snowflake: &str) -> u64 {
    let snowflake: u64 = snowflake.parse().unwrap_or_default();
    (snowflake >> 22) * 1000 + (snowflake & 0x3f_ffff) + EPOCH_MICROS
}

pub fn user_id(person: u32) -> String {
    format!("9{person:017}")
}

pub fn channel_id(place: Place) -> String {
    match place {
        Place::Private(person) => format!("1{person:017}"),
        Place::Group(group) => format!("2{group:017}"),
        Place::Thread { group, thread } => format!("3{group:08}{thread:09}"),
    }
}

pub fn place(id: &str) -> Option<Place> {
    match id.split_at_checked(1).filter(|_| id.len() == 18)? {
        ("1", person) => Some(Place::Private(person.parse().ok()?)),
        ("2", group) => Some(Place::Group(group.parse().ok()?)),
        ("3", both) => Some(Place::Thread { group: both[..8].parse().ok()?, thread: both[8..].parse().ok()? }),
        _ => None,
    }
}

pub fn user(person: u32, is_bot: bool) -> Value {
    let (username, name) = match person {
        0 => ("steady".into(), None),
        _ => (format!("user{person}"), Some(format!("Person{person}"))),
    };
    let mut user =
        json!({"id": user_id(person), "username": username, "global_name": name, "discriminator": "0", "avatar": null});
    if is_bot || person == 0 {
        user["bot"] = true.into();
    }
    user
}

pub fn channel(chats: &Chats, place: Place) -> Value {
    let (id, last) = (channel_id(place), chats.within(place).next_back().map(|last| snowflake(last.id)));
    let (kind, parent) = match place {
        Place::Private(person) => {
            return json!({"id": id, "type": 1, "last_message_id": last, "recipients": [user(person, false)]});
        }
        // A server's channel has a category as its parent.
        Place::Group(_) => (0, "700000000000000000".into()),
        Place::Thread { group, .. } => (11, channel_id(Place::Group(group))),
    };
    let mut channel = json!({"id": id, "type": kind, "guild_id": GUILD, "name": "room", "parent_id": parent, "last_message_id": last});
    // The bot joins a thread by writing there, or by being mentioned.
    if let Some(first) = chats.within(place).find(|it| kind == 11 && (it.is_the_bots() || it.said.mentions_the_bot)) {
        channel["member"] = json!({"id": id, "user_id": BOT, "join_timestamp": timestamp(first.id), "flags": 0});
    }
    channel
}

fn timestamp(micros: u64) -> String {
    jiff::Timestamp::from_microsecond(micros as i64).unwrap().to_string().replace('Z', "+00:00")
}

pub fn roles() -> Value {
    let role = |id, tags| json!({"id": id, "name": "role", "permissions": "0", "tags": tags});
    json!([role(GUILD, json!({})), role(BOT_ROLE, json!({"bot_id": BOT}))])
}

pub fn ready(session: &str, url: &str) -> Value {
    json!({
        "v": 10, "user": user(0, true), "guilds": [{"id": GUILD, "unavailable": true}], "session_id": session,
        "resume_gateway_url": url.replace("http", "ws"), "application": {"id": APPLICATION, "flags": 0},
    })
}

pub fn guild(chats: &Chats) -> Value {
    let rooms = chats.places().into_iter().map(|place| channel(chats, place)).filter(|room| room["type"] != 1);
    let (threads, channels): (Vec<_>, Vec<_>) = rooms.partition(|room| room["type"] == 11);
    json!({"id": GUILD, "name": "Server", "unavailable": false, "channels": channels, "threads": threads, "roles": roles()})
}

/// A message as the history endpoint returns it. Its files' URLs expire at the next connection.
pub fn message(state: &State<Gateway>, message: &Message) -> Value {
    let (said, id) = (&message.said, snowflake(message.id));
    let content = if said.mentions_the_bot { format!("<@{BOT}> {}", said.text) } else { said.text.clone() };
    let attachment = |(index, file): (usize, &File)| {
        let url = format!("{}/attachments/{id}/{index}?ex={}", state.url, state.connections);
        // Discord keeps only plain characters in a file's name, and puts what it was in the title.
        let plain = file.name.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "");
        let title = (plain != file.name).then(|| file.name.rsplit_once('.').map_or(&*file.name, |(stem, _)| stem));
        json!({"id": (index + 1).to_string(), "filename": plain, "title": title, "size": file.content.len(), "url": url})
    };
    let parent = message.parent().and_then(|parent| state.chats.get(parent));
    let is_voice = said.files.iter().any(|file| file.kind == FileKind::Voice);
    let mut object = json!({
        "id": id, "channel_id": channel_id(message.place), "type": if parent.is_some() { 19 } else { 0 },
        "author": user(said.from, said.from_a_bot), "content": content, "flags": u32::from(is_voice) << 13,
        "mentions": said.mentions_the_bot.then(|| user(0, true)).as_slice(),
        "mention_roles": content.contains(BOT_ROLE).then_some(BOT_ROLE).as_slice(), "mention_everyone": false,
        "attachments": said.files.iter().enumerate().map(attachment).collect::<Vec<_>>(),
        "referenced_message": parent.map(|parent| self::message(state, parent)),
        "timestamp": timestamp(message.id), "edited_timestamp": message.edited_at.map(timestamp),
        "embeds": [], "components": [], "pinned": false, "tts": false,
    });
    match said.part {
        Some(Part::Sticker) => object["sticker_items"] = json!([{"id": "3", "name": "Wave", "format_type": 1}]),
        Some(Part::Poll) => {
            let answers = ["pizza", "soup"].map(|text| json!({"answer_id": 1, "poll_media": {"text": text}}));
            object["poll"] = json!({"question": {"text": "Lunch?"}, "answers": answers});
        }
        Some(_) => object["components"] = json!([{"type": 99, "depth": 3}]),
        None => {}
    }
    object
}

/// A message as a gateway event carries it.
pub fn event(state: &State<Gateway>, message: &Message) -> Value {
    let mut event = self::message(state, message);
    event["channel_type"] = channel(&state.chats, message.place)["type"].take();
    if !matches!(message.place, Place::Private(_)) {
        (event["guild_id"], event["member"]) = (GUILD.into(), json!({"nick": null, "roles": []}));
    }
    event
}

pub fn interaction(id: u64, place: Place, person: u32, mut more: Value) -> Value {
    (more["id"], more["token"], more["channel_id"]) = (snowflake(id).into(), "once".into(), channel_id(place).into());
    match place {
        Place::Private(_) => more["user"] = user(person, false),
        _ => (more["guild_id"], more["member"]) = (GUILD.into(), json!({"user": user(person, false), "nick": null})),
    }
    more
}
