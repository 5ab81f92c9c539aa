//! Reads the content of each type of message. Rich text becomes Markdown.

use jiff::Timestamp;
use serde_json::Value;

use super::message::{Mention, Message};
use crate::Attachment;
use crate::describe::{self, coordinates, items, labelled, text};
use crate::incoming::Content;

const PLACEHOLDER: &str = "@_user_";

struct Reader<'a> {
    message: &'a Message,
    /// The id of the message under which its files are fetched.
    holder: &'a str,
    own_ids: [&'a str; 2],
    content: Content,
}

pub(super) fn read(message: &Message, own_ids: [&str; 2]) -> Content {
    read_within(&message.message_id, message, own_ids)
}

/// `holder` is the message's own id, or that of the forwarded history which it is in.
pub(super) fn read_within(holder: &str, message: &Message, own_ids: [&str; 2]) -> Content {
    let (mut reader, json) = (Reader { message, holder, own_ids, content: Content::default() }, message.json());
    match &*message.msg_type {
        "text" if message.edited_at().is_some() => reader.words(&without_paragraphs(text(&json["text"]))),
        "text" => reader.words(text(&json["text"])),
        "post" => reader.rich_text(&json),
        "interactive" => {
            // People cannot write cards, only pass them on.
            reader.content.forwarded = true;
            reader.card(&json);
        }
        "image" => reader.attach("image", text(&json["image_key"]), "photo.jpg"),
        "audio" => reader.attach("file", text(&json["file_key"]), "voice.ogg"),
        "file" | "media" => reader.file(&json),
        "folder" => reader.folder(&json),
        "todo" => {
            reader.content.text = labelled("Task", [&*time("due", &json["due_time"])]) + "\n";
            reader.rich_text(&json["summary"]);
        }
        kind => match words_for(kind, &json) {
            Some(words) => reader.content.text = words,
            None => reader.content.unreadable.push(describe::unknown(kind)),
        },
    }
    reader.content
}

fn words_for(kind: &str, json: &Value) -> Option<String> {
    let (get, start, end) =
        (|name| text(&json[name]), time("from", &json["start_time"]), time("until", &json["end_time"]));
    Some(match kind {
        // Feishu tells neither what a sticker shows nor lets it be downloaded.
        "sticker" => labelled("Sticker", []),
        "location" => labelled("Location", [get("name"), &coordinates(json)]),
        "share_user" => labelled("Contact", [get("user_id")]),
        "share_chat" => labelled("Group", [get("chat_id")]),
        "vote" => describe::poll(get("topic"), items(&json["options"]).iter().map(text)),
        "calendar" | "general_calendar" | "share_calendar_event" => labelled("Event", [get("summary"), &start, &end]),
        "video_chat" => labelled("Video meeting", [get("topic"), get("meet_number"), &start]),
        "hongbao" => labelled("Red packet", [get("text")]),
        _ => return None,
    })
}

/// Writes out a time that is given in milliseconds. It is empty if there is none.
fn time(label: &str, millis: &Value) -> String {
    let millis = text(millis).parse().ok().filter(|millis| *millis > 0);
    millis
        .and_then(|millis| Timestamp::from_millisecond(millis).ok())
        .map_or_else(String::new, |time| format!("{label} {time}"))
}

/// Feishu's editor wraps each line of an edited text in `<p>`.
fn without_paragraphs(words: &str) -> String {
    let lines = words.strip_prefix("<p>").and_then(|rest| rest.strip_suffix("</p>"));
    lines.map_or_else(|| words.to_owned(), |lines| lines.replace("</p><p>", "\n"))
}

impl<'a> Reader<'a> {
    /// Removes the bot's mention, and spells out other people's names.
    fn words(&mut self, words: &str) {
        let mut pieces = words.split(PLACEHOLDER);
        self.content.text += pieces.next().unwrap_or_default();
        for piece in pieces {
            let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
            let key = format!("{PLACEHOLDER}{}", &piece[..piece.len() - rest.len()]);
            match self.message.mentions.iter().find(|mention| mention.key == key) {
                Some(mention) => self.mention(mention),
                None => self.content.text += &key,
            }
            self.content.text += rest;
        }
    }

    fn mention(&mut self, mention: &Mention) {
        if self.own_ids.contains(&&*mention.id.0) {
            self.content.mentions.us = true;
        } else {
            self.content.mentions.others = true;
            self.content.text.extend(["@", &mention.name]);
        }
    }

    /// Rich text names a person by their placeholder or by their open id.
    fn find_mention(&self, id: &str) -> Option<&'a Mention> {
        self.message.mentions.iter().find(|mention| mention.key == id || mention.id.0 == id)
    }

    fn rich_text(&mut self, json: &Value) {
        // The post may be nested under a language code, such as `zh_cn`.
        let in_a_language = json.as_object().and_then(|all| all.values().find(|post| post["content"].is_array()));
        let post = in_a_language.unwrap_or(json);
        self.content.text += text(&post["title"]);
        // The newer form keeps Markdown that the older one cannot hold.
        let lines = if items(&post["content_v2"]).is_empty() { &post["content"] } else { &post["content_v2"] };
        for line in items(lines) {
            self.content.text.push('\n');
            let elements = if line.is_array() { items(line) } else { std::slice::from_ref(line) };
            elements.iter().for_each(|element| self.element(element));
        }
        for file in items(&json["files"]).iter().chain(in_a_language.map_or(&[][..], |post| items(&post["files"]))) {
            if file["is_folder"] == true { self.folder(file) } else { self.file(file) }
        }
    }

    fn element(&mut self, element: &Value) {
        let field = |name: &str| text(&element[name]);
        let words = match field("tag") {
            "at" => match self.find_mention(field("user_id")) {
                Some(mention) => return self.mention(mention),
                None => format!("@{}", element["user_name"].as_str().unwrap_or(field("user_id"))),
            },
            "md" => return self.markdown(field("text")),
            "img" => return self.attach("image", field("image_key"), "photo.jpg"),
            "media" => return self.attach("file", field("file_key"), "video.mp4"),
            "a" if field("text") != field("href") => format!("{} ({})", field("text"), field("href")),
            "code_block" => format!("```{}\n{}\n```", field("language").to_lowercase(), field("text").trim_end()),
            "emotion" => format!("[{}]", field("emoji_type")),
            "hr" => "---".into(),
            _ if element["file_key"].is_string() => return self.file(element),
            tag if !element["text"].is_string() && tag != "text" => {
                return self.content.unreadable.push(describe::unknown(tag));
            }
            _ => field("text").into(),
        };
        self.content.text += &words;
    }

    /// A picture is `![name](img_…)`, and a mention `<at user_id="…">Name</at>`.
    fn markdown(&mut self, markdown: &str) {
        for key in markdown.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0)) {
            if key.starts_with("img_v") {
                self.attach("image", key, "photo.jpg");
            }
        }
        // The name between the tags is left out, since the placeholder stands for it.
        let with_placeholder = |piece: &str| {
            let (before, tag) = piece.rsplit_once("<at ")?;
            let id = tag.split_once('=')?.1.split(['>', ' ']).next()?.trim_matches('"');
            Some(format!("{before}{}", self.find_mention(id)?.key))
        };
        let rewrite = |piece: &str| with_placeholder(piece).unwrap_or_else(|| piece.to_owned());
        let words: String = markdown.split("</at>").map(rewrite).collect();
        self.words(&words);
    }

    fn file(&mut self, file: &Value) {
        self.attach("file", text(&file["file_key"]), file["file_name"].as_str().unwrap_or("file"));
    }

    /// Feishu lets no app download a folder.
    fn folder(&mut self, folder: &Value) {
        self.content.unreadable.push(describe::named("the folder", text(&folder["file_name"])));
    }

    /// Collects a card's texts, whatever its layout.
    fn card(&mut self, part: &Value) {
        match part {
            Value::Array(parts) => parts.iter().for_each(|part| self.card(part)),
            Value::Object(fields) => {
                for (name, field) in fields.iter().filter(|(name, _)| *name != "config") {
                    match field.as_str() {
                        Some(words) if ["title", "text", "content"].contains(&&**name) => {
                            self.content.text.extend([&*super::card::unescape(words), "\n"]);
                        }
                        _ => self.card(field),
                    }
                }
            }
            _ => {}
        }
    }

    fn attach(&mut self, kind: &str, key: &str, name: &str) {
        self.content.attachments.push(Attachment {
            reference: format!("{}/{key}/{kind}", self.holder),
            name: name.to_owned(),
            size: None,
            is_voice: self.message.msg_type == "audio",
        });
    }
}

#[test]
fn rich_text_keeps_its_links_code_names_and_pictures() {
    use serde_json::json;
    let post = json!({"title": "Plan", "content": [
        [{"tag": "at", "user_id": "@_user_1"}, {"tag": "text", "text": "ask "}, {"tag": "at", "user_id": "@_user_10"}],
        [{"tag": "a", "text": "this", "href": "https://a.example/"}, {"tag": "img", "image_key": "img_1"}],
        [{"tag": "code_block", "language": "GO", "text": "a := 1\n"}],
    ]});
    let mentions = json!([{"key": "@_user_1", "id": "ou_bot"}, {"key": "@_user_10", "id": "ou_1", "name": "Ann"}]);
    for post in [json!({"zh_cn": post}), post] {
        let body = json!({"content": post.to_string()});
        let message = json!({"message_id": "om_1", "msg_type": "post", "body": body, "mentions": mentions});
        let content = read(&serde_json::from_value(message).unwrap(), ["ou_bot", "cli_1"]);
        assert_eq!(content.text, "Plan\nask @Ann\nthis (https://a.example/)\n```go\na := 1\n```");
        assert!(content.mentions.us && content.mentions.others);
        assert_eq!(content.attachments[0].reference, "om_1/img_1/image");
    }
}

#[test]
fn each_form_of_a_post_and_each_kind_of_message_becomes_words() {
    use serde_json::json;
    let markdown = json!([[{"tag": "md", "text": "<at user_id=\"ou_bot\">Bot</at>| a |\n![](img_v3_1)"}]]);
    let event = json!({"summary": "Tea", "start_time": "1800000000000"});
    for (kind, json, words, files) in [
        ("post", json!({"content": [{"tag": "at", "user_id": "ou_bot"}, {"tag": "text", "text": "flat"}]}), "flat", 0),
        (
            "post",
            json!({"content": [[{"tag": "text", "text": "old"}]], "content_v2": markdown}),
            "| a |\n![](img_v3_1)",
            1,
        ),
        ("share_calendar_event", event, "[Event: Tea; from 2027-01-15T08:00:00Z]", 0),
        ("todo", json!({"summary": {"title": "Pay", "content": []}, "due_time": "0"}), "[Task]\nPay", 0),
    ] {
        let (body, mentions) = (json!({"content": json.to_string()}), json!([{"key": "@_user_1", "id": "ou_bot"}]));
        let message = serde_json::from_value(json!({"msg_type": kind, "body": body, "mentions": mentions})).unwrap();
        let content = read(&message, ["ou_bot", "cli_1"]);
        assert_eq!(
            (content.text.trim(), content.attachments.len(), content.mentions.us),
            (words, files, kind == "post")
        );
    }
}

#[test]
fn fuzz_a_message_calls_us_only_by_a_mention_that_feishu_lists() {
    use serde_json::json;
    let mentions =
        json!([{"key": "@_user_1", "id": {"open_id": "ou_bot"}}, {"key": "@_user_2", "id": "ou_1", "name": "Ann"}]);
    let line = json!([{"tag": "at", "user_id": "@_user_1"}, {"tag": "img", "image_key": "i"}, {"tag": "code_block", "text": "a"}]);
    let samples = [
        ("text", json!({"text": "@_user_1，问 @_user_2 @_user_3"})),
        ("post", json!({"zh_cn": {"title": "计划", "content": [line]}})),
        ("interactive", json!({"body": {"elements": [{"content": "1 &#60; 2"}]}, "title": "a"})),
        ("file", json!({"file_key": "f", "file_name": "a.txt"})),
        (
            "post",
            json!({"content_v2": [[{"tag": "md", "text": "<at id=ou_1>é</at> ![](img_v3)"}]], "files": [{"is_folder": true}]}),
        ),
        ("todo", json!({"summary": {"content": [line]}, "due_time": "1700000000000"})),
    ];
    let samples = samples.map(|(kind, content)| json!({"msg_type": kind, "mentions": mentions, "inner": content}));
    fuzzer::json(&samples, |json| {
        let Ok(mut message) = crate::transport::read::<Message>("Feishu", json.to_string().as_bytes()) else {
            return false;
        };
        message.body.content = json["inner"].to_string();
        let content = read(&message, ["ou_bot", "cli_1"]);
        assert!(!content.mentions.us || message.mentions.iter().any(|mention| mention.id.0 == "ou_bot"));
        content.assert_it_makes_a_body();
        true
    });
}
