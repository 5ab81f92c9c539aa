//! Cards, and the CommonMark in them. Tables have already become text, so a card's limit on tables never applies.

use serde_json::{Value, json};

use crate::markup::fenced::{escape_in_code, escape_url};
use crate::markup::{CharContext, Dialect, Escape, Mark};
use crate::{Button, Chunk};

/// The id of the element that holds the text.
pub(super) const TEXT: &str = "text";

#[rustfmt::skip]
const ENTITIES: [(char, &str); 20] = [
    ('\\', "&#92;"), ('*', "&#42;"), ('_', "&#95;"), ('~', "&#126;"), ('`', "&#96;"), ('[', "&#91;"), (']', "&#93;"),
    ('<', "&#60;"), ('>', "&#62;"), ('#', "&#35;"), ('|', "&#124;"), ('!', "&#33;"), ('-', "&#45;"), ('+', "&#43;"),
    ('=', "&#61;"), ('.', "&#46;"), (')', "&#41;"), (' ', "&nbsp;"), ('\t', "&emsp;"), ('&', "&#38;"),
];

pub(super) const MARKDOWN: Dialect = Dialect {
    max_units: 8000,
    // A request may have 30 KB.
    max_size: 24_000,
    size: twice_escaped_bytes,
    max_marks: 1000,
    max_link_bytes: 2048,
    is_delimited: true,
    tags,
    escape,
};

pub(super) fn finished(chunk: &Chunk, buttons: &[Button], thread: &str) -> Value {
    // A press names its chat, but not its thread.
    let button = |Button { label, command }: &Button| {
        let callback = json!({"type": "callback", "value": {"command": command, "thread": thread}});
        json!({"tag": "button", "text": {"tag": "plain_text", "content": label}, "behaviors": [callback]})
    };
    let text = json!({"tag": "markdown", "element_id": TEXT, "content": chunk.markup});
    let elements: Vec<_> = [text].into_iter().chain(buttons.iter().map(button)).collect();
    // The summary is what the list of chats and a notification show.
    let summary = json!({"content": without_mentions(&format!("{:.80}", chunk.plain))});
    let config = json!({"update_multi": true, "enable_forward": buttons.is_empty(), "summary": summary});
    json!({"schema": "2.0", "config": config, "body": {"elements": elements}})
}

pub(super) fn streaming(chunk: &Chunk) -> Value {
    let mut card = finished(chunk, &[], "");
    card["config"] = json!({"update_multi": true, "streaming_mode": true});
    card
}

/// The content of a text message.
pub(super) fn plain(chunk: &Chunk) -> Value {
    json!({"text": without_mentions(&chunk.plain)})
}

fn without_mentions(text: &str) -> String {
    text.replace("<at ", "<\u{200b}at ")
}

/// Undoes our escaping, for when someone quotes one of our cards.
pub(super) fn unescape(markup: &str) -> String {
    ENTITIES.iter().fold(markup.replace('\u{200b}', ""), |text, (c, entity)| text.replace(entity, &c.to_string()))
}

/// A card is sent as JSON within JSON.
fn twice_escaped_bytes(c: char) -> usize {
    match c {
        ..' ' => 7,
        '"' | '\\' => 4,
        _ => c.len_utf8(),
    }
}

fn tags(mark: &Mark) -> (String, String) {
    // Without the zero-width space, emphasis that ends in punctuation needs a space after it, and Chinese has none.
    let around = |delimiter| (format!("{delimiter}\u{200b}"), format!("\u{200b}{delimiter}"));
    match mark {
        Mark::Bold => around("**"),
        Mark::Italic => around("*"),
        Mark::Strike => around("~~"),
        Mark::Code => ("``".into(), "``".into()),
        Mark::Quote => ("> ".into(), String::new()),
        Mark::Address(None) => Default::default(),
        Mark::Block(language) => (format!("```{language}\n"), "\n```".into()),
        // Feishu would end a bare address at its first escape.
        Mark::Link(address) | Mark::Address(Some(address)) => ("[".into(), format!("]({})", escape_url(address))),
    }
}

fn escape(context: CharContext) -> Escape {
    let CharContext { c, before, after, .. } = context;
    let is_markup = match c {
        '<' if context.is_code() && after.starts_with("at ") => return Escape::Instead("<\u{200b}"),
        _ if context.is_code() => return escape_in_code(context),
        '\n' if context.marks.contains(&Mark::Quote) => return Escape::Instead("\n> "),
        ' ' | '\t' => before.is_empty() || before.ends_with(['\n', ' ', '\t']),
        '#' | '-' | '+' | '=' => before.is_empty() || before.ends_with(char::is_whitespace),
        '.' | ')' => before.ends_with(|c: char| c.is_ascii_digit()) && !after.starts_with(char::is_alphanumeric),
        '_' => !(before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric)),
        _ => true,
    };
    let entity = ENTITIES.iter().find(|(special, _)| is_markup && *special == c);
    entity.map_or(Escape::None, |(_, entity)| Escape::Instead(entity))
}

#[cfg(test)]
#[path = "../../../tests/e2e/fakes/feishu/markdown.rs"]
mod strict;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::markup::{properties, render};

    #[test]
    fn any_markdown_fits_a_card() {
        properties::hold_for(&MARKDOWN, strict::read);
    }

    #[test]
    fn fuzz_damaged_markdown_fits_a_card() {
        properties::fuzz(&MARKDOWN, strict::read);
    }

    #[test]
    fn marks_are_kept_and_text_stays_text() {
        for (markdown, shown) in [
            ("**注意：**请 [a](https://a.example/) `b`", "注意：请 a b"),
            ("2*3*4 <at id=all></at> a_b &amp;lt;", "2*3*4 <at id=all></at> a_b &lt;"),
            ("3. a\n4. b", "3. a\n4. b"),
        ] {
            assert_eq!(strict::read(&render(markdown, &MARKDOWN)[0].markup).unwrap().trim(), shown);
        }
        let address = "https://a.example/_b_?c=1&d=2";
        assert!(render(address, &MARKDOWN)[0].markup.ends_with(&format!("]({address})")));
        assert_eq!(unescape(&render("1 < 2 & *a*!", &MARKDOWN)[0].markup), "1 < 2 & *a*!");
    }
}
