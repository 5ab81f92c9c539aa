//! Moves marks to where a dialect of Markdown can write them.

use unicode_width::UnicodeWidthChar;

use super::{Document, Mark, Run};

pub(super) fn delimit(document: &Document, max_link_bytes: usize) -> Document {
    let mut delimited = Document::default();
    let is_block = |run: Option<&Run>| run.is_some_and(|run| matches!(run.marks.last(), Some(Mark::Block(_))));
    for (index, Run { span, marks }) in document.runs.iter().enumerate() {
        let text = &document.text[span.clone()];
        if let Some(block @ Mark::Block(_)) = marks.last() {
            delimited.push(text, std::slice::from_ref(block));
            continue;
        }
        // The line breaks around a code block leave the quote with it.
        let rest = if is_block(document.runs[..index].last()) { text.trim_start_matches('\n') } else { text };
        let lines = if is_block(document.runs.get(index + 1)) { rest.trim_end_matches('\n') } else { rest };
        delimited.push(&text[..text.len() - rest.len()], &[]);
        push_lines(&mut delimited, lines, marks, max_link_bytes);
        delimited.push(&rest[lines.len()..], &[]);
    }
    delimited
}

fn push_lines(document: &mut Document, lines: &str, marks: &[Mark], max_link_bytes: usize) {
    let quote: Vec<_> = marks.iter().filter(|mark| **mark == Mark::Quote).cloned().collect();
    // A quote in a list begins after the bullet, where its sign would be text.
    let is_quoting = document.runs.last().is_none_or(|run| run.marks.contains(&Mark::Quote));
    if !quote.is_empty() && !lines.is_empty() && !is_quoting && !document.text.ends_with('\n') {
        document.push("\n", &[]);
    }
    for line in lines.split_inclusive('\n') {
        let (indent, rest) = line.split_at(line.len() - line.trim_start().len());
        let (words, end) = rest.split_at(rest.trim_end().len());
        document.push(indent, &quote);
        push_words(document, words, marks, max_link_bytes);
        document.push(end, &quote);
    }
}

fn push_words(document: &mut Document, mut words: &str, marks: &[Mark], max_link_bytes: usize) {
    let may_link = !marks.iter().any(|mark| matches!(mark, Mark::Code | Mark::Link(_)));
    while may_link && let Some((before, address, after)) = find_address(words) {
        document.push(before, marks);
        let mark = Mark::Address((address.len() <= max_link_bytes).then(|| address.into()));
        document.push(address, &[marks, &[mark]].concat());
        words = after;
    }
    document.push(words, marks);
}

fn find_address(words: &str) -> Option<(&str, &str, &str)> {
    let is_scheme = |at: &usize| ["http://", "https://"].iter().any(|scheme| words[*at..].starts_with(scheme));
    let (before, rest) = words.split_at(words.match_indices("http").map(|(at, _)| at).find(is_scheme)?);
    // Chinese and Japanese go on after an address with no space, so their wide letters end it.
    let mut brackets = 0;
    let is_end = |c: char| {
        brackets += i32::from(c == '(') - i32::from(c == ')');
        brackets < 0 || !(c.is_alphanumeric() && c.width() == Some(1) || "-._~:/?#&=%+@,;!$()".contains(c))
    };
    let length = rest.find(is_end).unwrap_or(rest.len());
    let (address, after) = rest.split_at(rest[..length].trim_end_matches(['.', ':', '?', ',', ';', '!', '(']).len());
    Some((before, address, after))
}
