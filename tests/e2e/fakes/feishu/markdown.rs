//! A card's Markdown, which is CommonMark with tags for mentions.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

/// The text that a reader would see.
pub fn read(markup: &str) -> Result<String, String> {
    let mut text = String::new();
    for event in Parser::new_ext(markup, Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TABLES) {
        match event {
            Event::Text(words) | Event::Code(words) => text += &words,
            Event::SoftBreak | Event::HardBreak => text += "\n",
            Event::End(TagEnd::Paragraph) => text += "\n\n",
            Event::Start(Tag::Paragraph | Tag::Strong | Tag::Emphasis | Tag::Strikethrough | Tag::Link { .. })
            | Event::Start(Tag::BlockQuote(_) | Tag::CodeBlock(_))
            | Event::End(_) => {}
            // The rest is refused: a tag may ping someone, a picture needs an upload key, and a card holds few tables.
            unmeant => return Err(format!("{unmeant:?}")),
        }
    }
    Ok(text.replace('\u{200b}', "").replace('\u{a0}', " ").trim_end().to_owned())
}
