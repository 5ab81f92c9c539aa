//! Entries as Markdown. Each list item or paragraph is one; a comment at its end holds what its words do not.
//!
//! ```markdown
//! - Rex is the dog. <!-- {"id":"m3f0c1a2b4d5e","at":"2026-03-04T09:00:00Z"} -->
//! - A line that someone added, which needs no comment.
//! ```

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::catalogue::{MemoryEntry, MemoryKind, Source};
use super::scoped::key_for;

const COMMENT: (&str, &str) = (" <!-- ", " -->");
/// A longer passage of a note goes on as a new entry at its next line.
const PASSAGE_BYTES: usize = 2000;

pub struct Item {
    pub entry: MemoryEntry,
    /// Whether its time is its own.
    pub is_dated: bool,
    place: Range<usize>,
}

#[derive(Serialize, Deserialize)]
struct Comment {
    id: String,
    at: Timestamp,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    conversation: String,
    #[serde(rename = "outside", default, skip_serializing_if = "std::ops::Not::not")]
    untrusted: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    source: Option<Source>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pinned: bool,
}

/// No two have the same key.
pub fn parse(text: &str, kind: MemoryKind, conversation: &str) -> Vec<Item> {
    let (mut items, mut keys) = (with_copies(text, kind, conversation), HashSet::new());
    items.retain(|item| keys.insert(item.entry.key.clone()));
    items
}

/// An item that stands there twice has the same key each time.
fn with_copies(text: &str, kind: MemoryKind, conversation: &str) -> Vec<Item> {
    let (mut items, mut words_of) = (Vec::new(), HashMap::<String, String>::new());
    for place in places(text, if kind == MemoryKind::Note { PASSAGE_BYTES } else { usize::MAX }) {
        let block = &text[place.clone()];
        let block = without_bullet(block).map_or_else(|| block.to_owned(), |item| item.replace("\n  ", "\n"));
        let (words, comment) = split_comment(block.trim());
        // A line that was copied and then changed still has its original's comment.
        let is_dated = comment.as_ref().is_some_and(|comment| words_of.get(&comment.id).is_none_or(|it| it == words));
        let untrusted = comment.as_ref().is_some_and(|comment| comment.untrusted);
        let plain = || Comment {
            id: key_for(&[conversation, words]),
            at: Timestamp::UNIX_EPOCH,
            conversation: conversation.to_owned(),
            untrusted,
            source: None,
            pinned: false,
        };
        let Comment { id: key, at, conversation, untrusted, source, pinned } =
            comment.filter(|_| is_dated).unwrap_or_else(plain);
        if !words.is_empty() {
            words_of.entry(key.clone()).or_insert_with(|| words.to_owned());
            let entry = MemoryEntry {
                key,
                kind,
                text: words.to_owned(),
                conversation,
                at: at.as_millisecond(),
                untrusted,
                source,
                pinned,
            };
            items.push(Item { entry, is_dated, place });
        }
    }
    items
}

fn places(text: &str, longest: usize) -> Vec<Range<usize>> {
    let (mut places, mut at) = (Vec::<Range<usize>>::new(), 0);
    let (mut in_item, mut in_paragraph) = (false, false);
    for line in text.split_inclusive('\n') {
        let (start, is_blank) = (at, line.trim().is_empty());
        at += line.len();
        let is_heading = line.starts_with('#') && line.trim_start_matches('#').starts_with(' ');
        if is_blank || is_heading || line.trim_end() == "---" {
            (in_item, in_paragraph) = (in_item && is_blank, false);
            continue;
        }
        let is_bullet = without_bullet(line).is_some();
        let goes_on = !is_bullet && (in_paragraph || (in_item && line.starts_with([' ', '\t'])));
        match places.last_mut() {
            Some(place) if goes_on && place.len() < longest => place.end = at,
            _ => places.push(start..at),
        }
        in_item = is_bullet || (in_item && goes_on);
        in_paragraph = !in_item;
    }
    places
}

fn without_bullet(line: &str) -> Option<&str> {
    line.strip_prefix(['-', '*', '+'])?.strip_prefix([' ', '\t', '\u{a0}'])
}

fn split_comment(block: &str) -> (&str, Option<Comment>) {
    let split = || {
        let (words, comment) = block.strip_suffix(COMMENT.1)?.rsplit_once(COMMENT.0)?;
        Some((words.trim_end(), Some(serde_json::from_str(comment).ok()?)))
    };
    split().unwrap_or((block, None))
}

/// `text` without the entries of these keys, and with `added` at its end. All else stays as the person left it.
pub fn edit<'a>(
    text: &str,
    kind: MemoryKind,
    removed: &HashSet<&str>,
    added: impl IntoIterator<Item = &'a MemoryEntry>,
) -> String {
    let (mut edited, mut copied) = (String::new(), 0);
    for Item { place, .. } in with_copies(text, kind, "").into_iter().filter(|item| removed.contains(&*item.entry.key))
    {
        push_apart(&mut edited, &text[copied..place.start]);
        copied = place.end;
    }
    push_apart(&mut edited, &text[copied..]);
    for entry in added {
        edited += if edited.is_empty() || edited.ends_with('\n') { "" } else { "\n" };
        edited += &render(entry);
    }
    edited
}

/// Adds what followed an item that is gone, so that it does not become a part of the one before.
fn push_apart(edited: &mut String, rest: &str) {
    if let Some(next) = rest.lines().find(|line| !line.trim().is_empty()).filter(|_| !edited.is_empty()) {
        let touches = rest.starts_with(next) && !edited.ends_with("\n\n") && without_bullet(next).is_none();
        if next.starts_with([' ', '\t']) {
            *edited += "\n---\n";
        } else if touches {
            *edited += "\n";
        }
    }
    *edited += rest;
}

fn render(entry: &MemoryEntry) -> String {
    let MemoryEntry { key: id, text, conversation, at, untrusted, source, pinned, .. } = entry.clone();
    let at = Timestamp::from_millisecond(at).unwrap_or_default();
    let comment = serde_json::json!(Comment { id, at, conversation, untrusted, source, pinned }).to_string();
    let comment = comment.replace('<', "\\u003c").replace('>', "\\u003e");
    format!("- {}{}{comment}{}\n", text.replace('\n', "\n  "), COMMENT.0, COMMENT.1)
}
