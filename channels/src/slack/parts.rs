//! Reads what a message holds besides its `text`: files, pasted tables, forwarded messages, and what apps post.

use serde::Deserialize;
use serde_json::Value;

use super::message::{File, Message};
use crate::Attachment;
use crate::describe::{self, items, labelled, text};
use crate::incoming::Content;

/// An attachment with one of these fields previews a link. A stranger wrote it, and the link is in the text.
const PREVIEW_FIELDS: [&str; 5] = ["from_url", "original_url", "app_unfurl_url", "is_app_unfurl", "is_msg_unfurl"];

pub(super) struct Reader<'a> {
    pub content: Content,
    /// Turns mrkdwn into plain text.
    pub plain: &'a dyn Fn(&str) -> String,
}

impl Reader<'_> {
    pub fn read(mut self, message: &Message) -> Content {
        self.content.attachments.extend(message.files.iter().map(attach));
        self.blocks(&message.blocks, &message.text);
        self.attachments(&message.attachments);
        self.content
    }

    /// A forward may hold another. The JSON parser's limit on depth bounds the recursion.
    fn attachments(&mut self, attachments: &[Value]) {
        for attachment in attachments {
            if attachment["is_share"] == true {
                self.forward(attachment);
            } else if PREVIEW_FIELDS.iter().all(|field| attachment[field].is_null()) {
                self.attachment(attachment);
            }
        }
    }

    fn forward(&mut self, forward: &Value) {
        self.content.forwarded = true;
        let (author, words) = (text(&forward["author_name"]), (self.plain)(text(&forward["text"])));
        self.content.add_line(&if author.is_empty() { words } else { format!("{author}: {words}") });
        let originals = items(&forward["message_blocks"]).iter().map(|it| &it["message"]);
        for message in originals.chain([forward]) {
            self.blocks(items(&message["blocks"]), text(&forward["text"]));
            self.attachments(items(&message["attachments"]));
        }
        for file in items(&forward["files"]) {
            match File::deserialize(file) {
                Ok(file) => self.content.attachments.push(Attachment { is_voice: false, ..attach(&file) }),
                Err(_) => self.content.unreadable.push("a forwarded file".into()),
            }
        }
    }

    /// A person's attachment holds a pasted table. Only apps fill in its other fields.
    fn attachment(&mut self, attachment: &Value) {
        let fields =
            items(&attachment["fields"]).iter().map(|it| format!("{}: {}", text(&it["title"]), text(&it["value"])));
        let lines =
            ["pretext", "title", "title_link", "text", "image_url"].map(|name| text(&attachment[name]).to_owned());
        for line in lines.into_iter().chain(fields).filter(|line| !line.is_empty()) {
            self.content.forwarded = true;
            self.content.add_line(&(self.plain)(&line));
        }
        self.blocks(items(&attachment["blocks"]), "");
    }

    /// `summary` is the text beside the blocks, which repeats a person's rich text, and some or all of an app's.
    fn blocks(&mut self, blocks: &[Value], summary: &str) {
        let shown = (self.plain)(summary);
        for block in blocks {
            let words = match text(&block["type"]) {
                "rich_text" if !summary.is_empty() => continue,
                "divider" | "actions" => continue,
                "table" => {
                    let row = |row: &Value| items(row).iter().map(|cell| self.words(cell)).collect();
                    describe::table(items(&block["rows"]).iter().map(row))
                }
                "image" => labelled("Picture", [text(&block["alt_text"]), text(&block["image_url"])]),
                kind => {
                    let words = self.words(block);
                    if words.trim().is_empty() && kind != "rich_text" {
                        self.content.unreadable.push(describe::unknown(kind));
                    }
                    words
                }
            };
            if !shown.contains(words.trim()) {
                self.content.add_line(words.trim());
            }
        }
    }

    /// The text in a block, a cell or an element of either. The JSON parser's limit on depth bounds the recursion.
    fn words(&self, part: &Value) -> String {
        let get = |name: &str| text(&part[name]);
        let children = |gap| {
            let all = [&part["text"]].into_iter().chain(items(&part["elements"])).chain(items(&part["fields"]));
            Vec::from_iter(all.filter(|it| it.is_object()).map(|it| self.words(it))).join(gap)
        };
        match get("type") {
            "mrkdwn" => (self.plain)(get("text")),
            "user" => (self.plain)(&format!("<@{}>", get("user_id"))),
            "channel" => format!("#{}", get("channel_id")),
            "emoji" => format!(":{}:", get("name")),
            "date" => get("fallback").into(),
            "link" if ["", get("url")].contains(&get("text")) => get("url").into(),
            "link" => format!("{} ({})", get("text"), get("url")),
            _ if part["text"].is_string() => get("text").into(),
            "raw_number" => part["value"].to_string(),
            "rich_text_section" | "rich_text_quote" | "rich_text_preformatted" => children(""),
            _ => children("\n"),
        }
    }
}

fn attach(file: &File) -> Attachment {
    Attachment {
        reference: file.id.clone(),
        name: file.name.clone().unwrap_or_else(|| "file".into()),
        size: file.size,
        is_voice: file.subtype == "slack_audio",
    }
}
