//! Turns what a message holds besides its text and its files into words.

use serde::Deserialize;
use serde_json::Value;

use crate::describe::{self, items, labelled, text};
use crate::incoming::Content;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Parts {
    embeds: Vec<Value>,
    sticker_items: Vec<Value>,
    poll: Option<Value>,
    components: Vec<Value>,
    activity: Option<Value>,
}

impl Parts {
    pub fn read(&self, with_embeds: bool, content: &mut Content) {
        for sticker in &self.sticker_items {
            content.add_line(&labelled("Sticker", [text(&sticker["name"])]));
        }
        if let Some(poll) = &self.poll {
            let answers = items(&poll["answers"]).iter().map(|answer| text(&answer["poll_media"]["text"]));
            content.add_line(&describe::poll(text(&poll["question"]["text"]), answers));
        }
        if self.activity.is_some() {
            content.add_line("[An invitation to a game or another activity]");
        }
        self.components.iter().for_each(|it| component(it, content));
        for it in self.embeds.iter().filter(|_| with_embeds) {
            // People cannot write embeds. They come from apps and websites.
            content.forwarded = true;
            embed(it, content);
        }
    }
}

fn embed(embed: &Value, content: &mut Content) {
    content.add_line(&labelled("Embed", [text(&embed["author"]["name"]), text(&embed["title"]), text(&embed["url"])]));
    content.add_line(text(&embed["description"]));
    for field in items(&embed["fields"]) {
        content.add_line(&format!("{}: {}", text(&field["name"]), text(&field["value"])));
    }
    for (kind, url) in [("Picture", &embed["image"]["url"]), ("Video", &embed["video"]["url"])] {
        url.as_str().into_iter().for_each(|url| content.add_line(&labelled(kind, [url])));
    }
    content.add_line(text(&embed["footer"]["text"]));
}

/// An app may lay out its whole message as components. The JSON parser's limit on depth bounds the recursion.
fn component(part: &Value, content: &mut Content) {
    match part["type"].as_u64() {
        // Rows, sections and containers.
        Some(1 | 9 | 17) => items(&part["components"]).iter().for_each(|it| component(it, content)),
        // Buttons, menus and separators say nothing.
        Some(2..=8 | 14) => {}
        Some(10) => content.add_line(text(&part["content"])),
        Some(12) => {
            let pictures = items(&part["items"]).iter().map(|it| text(&it["media"]["url"]));
            content.add_line(&labelled("Pictures", pictures));
        }
        Some(13) => content.add_line(&labelled("File", [text(&part["name"]), text(&part["file"]["url"])])),
        _ => content.unreadable.push(describe::unknown(&format!("component {}", part["type"]))),
    }
}
