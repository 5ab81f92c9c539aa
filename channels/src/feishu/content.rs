//! Reads the content of each type of message. Rich text becomes Markdown.

use serde_json::Value;

use super::PLATFORM;
use super::message::Message;
use crate::incoming::Content;
use crate::{Attachment, transport};

const PLACEHOLDER: &str = "@_user_";

struct Reader<'a> {
    message: &'a Message,
    own_ids: [&'a str; 2],
    content: Content,
}

pub(super) fn read(message: &Message, own_ids: [&str; 2]) -> Content {
    let mut reader = Reader { message, own_ids, content: Content::default() };
    let json: Value = transport::read(PLATFORM, message.body.content.as_bytes()).unwrap_or_default();
    match &*message.msg_type {
        "text" => reader.words(text(&json["text"])),
        "post" => reader.rich_text(&json),
        "interactive" => {
            // People cannot write cards, only pass them on.
            reader.content.forwarded = true;
            reader.card(&json);
        }
        "image" => reader.attach("image", &json["image_key"], "photo.jpg"),
        "audio" => reader.attach("file", &json["file_key"], "voice.ogg"),
        "file" | "media" => reader.attach("file", &json["file_key"], json["file_name"].as_str().unwrap_or("file")),
        "sticker" => reader.content.unsupported = Some("stickers"),
        "folder" => reader.content.unsupported = Some("folders"),
        "merge_forward" => reader.content.unsupported = Some("forwarded chat histories"),
        _ => reader.content.unsupported = Some("such messages"),
    }
    reader.content
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Reader<'_> {
    /// Removes the bot's mention, and spells out other people's names.
    fn words(&mut self, words: &str) {
        let mut pieces = words.split(PLACEHOLDER);
        self.content.text += pieces.next().unwrap_or_default();
        for piece in pieces {
            let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
            let key = format!("{PLACEHOLDER}{}", &piece[..piece.len() - rest.len()]);
            match self.message.mentions.iter().find(|mention| mention.key == key) {
                Some(mention) if self.own_ids.contains(&&*mention.id.0) => self.content.mentions.us = true,
                Some(mention) => {
                    self.content.mentions.others = true;
                    self.content.text.extend(["@", &mention.name]);
                }
                None => self.content.text += &key,
            }
            self.content.text += rest;
        }
    }

    fn rich_text(&mut self, post: &Value) {
        // The post may be nested under a language code, such as `zh_cn`.
        let in_a_language = || post.as_object()?.values().find(|post| post["content"].is_array());
        let post = in_a_language().unwrap_or(post);
        self.content.text += text(&post["title"]);
        for line in items(&post["content"]) {
            self.content.text.push('\n');
            items(line).iter().for_each(|element| self.element(element));
        }
    }

    fn element(&mut self, element: &Value) {
        let field = |name: &str| text(&element[name]);
        let words = match field("tag") {
            "at" => return self.words(field("user_id")),
            "img" => return self.attach("image", &element["image_key"], "photo.jpg"),
            "media" => return self.attach("file", &element["file_key"], "video.mp4"),
            "a" if field("text") != field("href") => format!("{} ({})", field("text"), field("href")),
            "code_block" => format!("```{}\n{}\n```", field("language").to_lowercase(), field("text").trim_end()),
            "emotion" => format!("[{}]", field("emoji_type")),
            "hr" => "---".into(),
            _ => field("text").into(),
        };
        self.content.text += &words;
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

    fn attach(&mut self, kind: &str, key: &Value, name: &str) {
        self.content.attachments.push(Attachment {
            reference: format!("{}/{}/{kind}", self.message.message_id, text(key)),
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
    ];
    let samples = samples.map(|(kind, content)| json!({"msg_type": kind, "mentions": mentions, "inner": content}));
    fuzzer::json(&samples, |json| {
        let Ok(mut message) = transport::read::<Message>(PLATFORM, json.to_string().as_bytes()) else { return false };
        message.body.content = json["inner"].to_string();
        let content = read(&message, ["ou_bot", "cli_1"]);
        assert!(!content.mentions.us || message.mentions.iter().any(|mention| mention.id.0 == "ou_bot"));
        content.assert_it_makes_a_body();
        true
    });
}
