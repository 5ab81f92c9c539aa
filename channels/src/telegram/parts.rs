//! Reads what a message holds besides its text: a file, rich text, or such things as a location, which become words.

use serde_json::{Map, Value};

use super::{media, rich};
use crate::describe::{self, coordinates, items, labelled, text};
use crate::incoming::Content;

/// Each row has a field that a message can hold besides text, and its name. The order matters, because an animation is
/// also sent as a document, a live photo as a photo, and a venue as a location.
const KINDS: [(&str, &str); 20] = [
    ("animation", "an animation"),
    ("audio", "an audio file"),
    ("checklist", "a checklist"),
    ("contact", "a contact"),
    ("dice", "a throw of the dice"),
    ("document", "a file"),
    ("game", "a game"),
    ("invoice", "an invoice"),
    ("venue", "a place"),
    ("location", "a location"),
    ("paid_media", "paid media"),
    ("live_photo", "a live photo"),
    ("photo", "a photo"),
    ("poll", "a poll"),
    ("rich_message", "formatted text"),
    ("sticker", "a sticker"),
    ("story", "a story"),
    ("video", "a video"),
    ("video_note", "a video message"),
    ("voice", "a voice message"),
];

/// A field with one of these prefixes marks a service message from Telegram, which needs no answer.
#[rustfmt::skip]
const SERVICE_FIELDS: [&str; 30] = [
    "boost_added", "channel_chat_", "chat_", "checklist_tasks_", "connected_website", "delete_chat_",
    "direct_message_price_", "forum_topic_", "general_forum_topic_", "gift", "giveaway_", "group_chat_", "left_chat_",
    "managed_bot_", "message_auto_delete_", "migrate_from_", "new_chat_", "paid_message_price_", "pinned_message",
    "poll_option_", "proximity_alert_", "refunded_payment", "successful_payment", "suggested_post_", "supergroup_chat_",
    "unique_gift", "user_shared", "users_shared", "video_chat_", "write_access_",
];

/// An object in a field with one of these prefixes describes the message, and is no part of it.
#[rustfmt::skip]
const DETAILS: [&str; 10] = [
    "direct_messages_", "external_reply", "forward_", "guest_", "link_preview_", "origin", "reply_", "sender_", "via_bot",
    "suggested_post_info",
];

/// `has_text` says that it is a text message, as opposed to one with a caption or with no words at all.
pub(super) fn read(fields: &Map<String, Value>, has_text: bool) -> Content {
    let mut content = Content { attachments: Vec::from_iter(media::attachment(fields)), ..Content::default() };
    if let Some((field, name)) = kind(fields) {
        let part = &fields[field];
        match words_for(field, part) {
            Some(words) => content.add_line(&words),
            None if field == "rich_message" => rich::read(part, &mut content),
            None => {}
        }
        let shown = [part].into_iter().chain(items(&part["options"])).filter_map(|it| it["media"].as_object());
        // The JSON parser's limit on depth bounds the recursion.
        for medium in shown.map(|medium| read(medium, false)) {
            content.add_line(&medium.text);
            content.attachments.extend(medium.attachments);
            content.unreadable.extend(medium.unreadable);
        }
        if content.is_empty() {
            content.unreadable.push(name.into());
        }
    }
    // Beside known content, a new field is more likely a detail than a part, unless it holds a file.
    let lacks_content = !has_text && content.is_empty();
    let is_known = |field: &str| {
        KINDS.iter().any(|(known, _)| *known == field)
            || DETAILS.iter().chain(&SERVICE_FIELDS).any(|start| field.starts_with(start))
    };
    for (field, part) in fields.iter().filter(|(field, _)| !is_known(field)) {
        if lacks_content && (part.is_object() || part.is_array()) || part["file_id"].is_string() {
            content.unreadable.push(describe::unknown(field));
        }
    }
    content
}

/// The field that holds the message's content, and its name.
pub(super) fn kind(fields: &Map<String, Value>) -> Option<(&'static str, &'static str)> {
    KINDS.into_iter().find(|(field, _)| fields.contains_key(*field))
}

pub(super) fn is_service(fields: &Map<String, Value>) -> bool {
    fields.keys().any(|field| SERVICE_FIELDS.iter().any(|start| field.starts_with(start)))
}

/// Whether Telegram reports it as edited when it moves, or when other people vote, play or tick it off.
pub(super) fn changes_by_itself(fields: &Map<String, Value>) -> bool {
    ["location", "poll", "checklist", "game"].iter().any(|field| fields.contains_key(*field))
}

fn words_for(field: &str, part: &Value) -> Option<String> {
    let get = |name: &str| text(&part[name]);
    Some(match field {
        "location" if part["live_period"].is_null() => labelled("Location", [&*coordinates(part)]),
        "location" => labelled("Live location, of which you get only this first position", [&*coordinates(part)]),
        "venue" => labelled("Place", [get("title"), get("address"), &coordinates(&part["location"])]),
        "contact" => {
            let name = format!("{} {}", get("first_name"), get("last_name"));
            // A card's picture is many lines of Base64.
            let is_useful = |line: &&str| {
                ["TEL", "EMAIL", "ADR", "ORG", "TITLE", "URL", "BDAY", "NOTE"].iter().any(|name| {
                    line.split([';', ':']).next().is_some_and(|property| property.ends_with(name)) && line.contains(':')
                })
            };
            labelled("Contact", [&name, get("phone_number")].into_iter().chain(get("vcard").lines().filter(is_useful)))
        }
        "sticker" => labelled("Sticker", [get("emoji")]),
        "dice" => labelled("Dice", [get("emoji"), &format!("it shows {}", part["value"])]),
        "game" => labelled("Game", [get("title"), get("description"), get("text")]),
        "invoice" => {
            let amount = format!("{} in the smallest unit of {}", part["total_amount"], get("currency"));
            labelled("Invoice", [get("title"), get("description"), &amount])
        }
        "poll" => {
            let question = format!("{} {}", get("question"), get("description"));
            describe::poll(&question, items(&part["options"]).iter().map(|option| text(&option["text"])))
        }
        "checklist" => items(&part["tasks"]).iter().fold(labelled("Checklist", [get("title")]), |list, task| {
            let is_done = task["completion_date"].as_i64().is_some_and(|date| date > 0);
            format!("{list}\n- [{}] {}", if is_done { 'x' } else { ' ' }, text(&task["text"]))
        }),
        _ => return None,
    })
}
