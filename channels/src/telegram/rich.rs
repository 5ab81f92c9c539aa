//! Turns a rich message, which is how pasted formatted text arrives, into Markdown.
//!
//! The recursion here is bounded by the JSON parser's limit on depth.

use serde_json::Value;

use super::media;
use crate::Attachment;
use crate::describe::{self, coordinates, items, labelled, text};
use crate::incoming::Content;

pub(super) fn read(message: &Value, content: &mut Content) {
    let markdown = blocks(message, content);
    content.add_line(&markdown);
}

/// Converts the blocks in `parent`, and adds their files and their unreadable parts to `content`.
fn blocks(parent: &Value, content: &mut Content) -> String {
    paragraphs(items(&parent["blocks"]).iter().map(|it| block(it, content)))
}

fn block(block: &Value, content: &mut Content) -> String {
    let (kind, words) = (text(&block["type"]), inline(&block["text"]));
    let file = block.as_object().and_then(media::attachment).map(|file| Attachment { is_voice: false, ..file });
    let body = match kind {
        "heading" => format!("{} {words}", "#".repeat(block["size"].as_u64().unwrap_or(1).clamp(1, 6) as usize)),
        "pre" => format!("```{}\n{words}\n```", text(&block["language"])),
        "divider" => "---".into(),
        "anchor" => String::new(),
        "mathematical_expression" => format!("$${}$$", text(&block["expression"])),
        "list" => Vec::from_iter(items(&block["items"]).iter().map(|item| list_item(item, content))).join("\n"),
        "blockquote" | "pullquote" => {
            format!("> {}", paragraphs([words, blocks(block, content)]).replace('\n', "\n> "))
        }
        "table" => describe::table(rows(items(&block["cells"]))),
        "map" => labelled("Location", [&*coordinates(&block["location"])]),
        // A kind that is newer than this code is read if it has the usual fields.
        _ => {
            let body = paragraphs([inline(&block["summary"]), words, blocks(block, content)]);
            let may_be_empty = ["paragraph", "footer", "collage", "slideshow", "details"].contains(&kind);
            if body.is_empty() && file.is_none() && !may_be_empty {
                content.unreadable.push(describe::unknown(kind));
            }
            body
        }
    };
    content.attachments.extend(file);
    paragraphs([body, inline(&block["caption"]), inline(&block["caption"]["credit"]), inline(&block["credit"])])
}

fn list_item(item: &Value, content: &mut Content) -> String {
    let label = if item["value"].is_null() { "-" } else { text(&item["label"]) };
    let checkbox = match (item["has_checkbox"] == true, item["is_checked"] == true) {
        (false, _) => "",
        (true, false) => "[ ] ",
        (true, true) => "[x] ",
    };
    format!("{label} {checkbox}{}", blocks(item, content).replace('\n', "\n  "))
}

/// The places that a cell spans besides its first become empty cells, so that the others stay under their headings.
fn rows(table: &[Value]) -> Vec<Vec<String>> {
    /// Telegram allows no more columns.
    const MAX_SPAN: u64 = 20;
    // For each column, the first row that no cell from above reaches.
    let mut free_from: Vec<u64> = Vec::new();
    let mut rows = Vec::new();
    for (number, cells) in (0_u64..).zip(table) {
        let mut row: Vec<String> = Vec::new();
        for cell in items(cells) {
            while free_from.get(row.len()).is_some_and(|free| *free > number) {
                row.push(String::new());
            }
            let start = row.len();
            let end = start + cell["colspan"].as_u64().unwrap_or(1).clamp(1, MAX_SPAN) as usize;
            row.push(inline(&cell["text"]));
            row.resize(end, String::new());
            free_from.resize(end.max(free_from.len()), 0);
            free_from[start..end].fill(number.saturating_add(cell["rowspan"].as_u64().unwrap_or(1)));
        }
        rows.push(row);
    }
    rows
}

fn inline(rich: &Value) -> String {
    let words = match rich {
        Value::String(words) => return words.clone(),
        Value::Array(parts) => return parts.iter().map(inline).collect(),
        Value::Object(_) => inline(&rich["text"]),
        _ => return String::new(),
    };
    match text(&rich["type"]) {
        "bold" => format!("**{words}**"),
        "italic" => format!("*{words}*"),
        "strikethrough" => format!("~~{words}~~"),
        "code" => format!("`{words}`"),
        "superscript" => format!("^({words})"),
        "subscript" => format!("_({words})"),
        "url" if rich["url"] != words => format!("{words} ({})", text(&rich["url"])),
        "email_address" if rich["email_address"] != words => format!("{words} ({})", text(&rich["email_address"])),
        "phone_number" if rich["phone_number"] != words => format!("{words} ({})", text(&rich["phone_number"])),
        "custom_emoji" => text(&rich["alternative_text"]).into(),
        "mathematical_expression" => format!("${}$", text(&rich["expression"])),
        _ => words,
    }
}

fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n\n")
}
