//! Cuts marked text into messages. Marks that are open at a cut are closed before it and opened again after it.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

use super::{CharContext, Dialect, Document, Escape, Mark, is_blank};
use crate::Chunk;

/// A message's last character may need an escape that it would not before more text.
const LAST_ESCAPE_SIZE: usize = 8;

pub(super) fn split(document: &Document, dialect: &Dialect) -> Vec<Chunk> {
    let mut chunks = Vec::new();
    let mut start = beginning(document, 0);
    while start < document.text.len() {
        let end = cut(document, start, dialect);
        let text = &document.text[start..end];
        if !is_blank(text) {
            chunks.push(write(document, start..start + text.trim_end().len(), dialect));
        }
        start = beginning(document, end);
    }
    chunks
}

/// Where the message after a cut begins. Spaces stay if they may be indentation.
fn beginning(document: &Document, cut: usize) -> usize {
    let (before, rest) = document.text.split_at(cut);
    let is_within_line = !before.is_empty() && !before.ends_with('\n') && !rest.starts_with('\n');
    let in_block = document.runs(cut..cut + 1).any(|(_, marks)| matches!(marks.last(), Some(Mark::Block(_))));
    let kept = if is_within_line && !in_block { rest.trim_start() } else { rest.trim_start_matches('\n') };
    document.text.len() - kept.len()
}

/// Places to cut, worst first.
#[derive(Clone, Copy)]
enum Place {
    Word,
    Sentence,
    CodeLine,
    Line,
    Paragraph,
}

/// Where the message that begins at `start` ends.
fn cut(document: &Document, start: usize, dialect: &Dialect) -> usize {
    let text = &document.text;
    let (mut units, mut size, mut marks_opened) = (0, LAST_ESCAPE_SIZE, 0);
    let mut latest = [start; Place::Paragraph as usize + 1];
    let mut open: &[Mark] = &[];
    for (span, marks) in document.runs(start..text.len()) {
        for mark in &marks[shared(open, marks)..] {
            let (opening, closing) = (dialect.tags)(mark);
            marks_opened += 1;
            size += dialect.size_of(&opening) + dialect.size_of(&closing);
            units += plain_suffix(mark).encode_utf16().count();
        }
        open = marks;
        let in_block = matches!(marks.last(), Some(Mark::Block(_)));
        for (offset, c) in text[span.clone()].char_indices() {
            let at = span.start + offset;
            if let Some(place) = place(&text[..at], &text[at..], in_block) {
                latest[place as usize] = at;
            }
            units += c.len_utf16();
            let (escape, kept) = dialect.escape_char(document, start..text.len(), at, c, marks);
            size += dialect.size_of(escape) + kept.map_or(0, dialect.size);
            let full = units > dialect.max_units || size > dialect.max_size || marks_opened > dialect.max_marks;
            if !full || at == start {
                continue;
            }
            if in_block && span.start > start {
                return span.start;
            }
            let character =
                text[start..at + c.len_utf8()].grapheme_indices(true).next_back().map(|last| start + last.0);
            // Only the second half counts, so that messages are not short and no text is scanned often.
            return latest.into_iter().rev().chain(character).find(|place| *place > start.midpoint(at)).unwrap_or(at);
        }
    }
    text.len()
}

/// Rates a cut between these two texts. Returns `None` within a word.
fn place(before: &str, after: &str, in_block: bool) -> Option<Place> {
    Some(match before.chars().next_back()? {
        _ if in_block && after.starts_with('\n') => Place::CodeLine,
        _ if after.starts_with("\n\n") => Place::Paragraph,
        _ if after.starts_with('\n') => Place::Line,
        '。' | '！' | '？' => Place::Sentence,
        ' ' if before[..before.len() - 1].ends_with(['.', '!', '?']) => Place::Sentence,
        ' ' => Place::Word,
        _ => return None,
    })
}

fn write(document: &Document, message: Range<usize>, dialect: &Dialect) -> Chunk {
    let mut chunk = Chunk { markup: String::with_capacity(message.len()), plain: String::with_capacity(message.len()) };
    let mut open: &[Mark] = &[];
    let mut endings: Vec<(String, String)> = Vec::new();
    // The empty run at the end closes what is still open.
    for (span, marks) in document.runs(message.clone()).chain([(0..0, &[][..])]) {
        let text = &document.text[span.clone()];
        let kept = shared(open, marks);
        for (closing, suffix) in endings.drain(kept..).rev() {
            chunk.markup.push_str(&closing);
            chunk.plain.push_str(&suffix);
        }
        for mark in &marks[kept..] {
            let (opening, closing) = (dialect.tags)(mark);
            chunk.markup.push_str(&opening);
            endings.push((closing, plain_suffix(mark)));
        }
        open = marks;
        for (offset, c) in text.char_indices() {
            let (escape, kept) = dialect.escape_char(document, message.clone(), span.start + offset, c, marks);
            chunk.markup.extend(escape.chars().chain(kept));
        }
        chunk.plain.push_str(text);
    }
    chunk
}

impl Dialect {
    fn size_of(&self, markup: &str) -> usize {
        markup.chars().map(self.size).sum()
    }

    /// Returns what to write for the character `c` of a `message`: an escape, and then perhaps the character itself.
    fn escape_char(
        &self,
        document: &Document,
        message: Range<usize>,
        at: usize,
        c: char,
        marks: &[Mark],
    ) -> (&'static str, Option<char>) {
        let (before, after) = (&document.text[message.start..at], &document.text[at + c.len_utf8()..message.end]);
        let is_beside_a_tag = c.is_ascii_punctuation() && [at, at + 1].into_iter().any(|at| document.has_border_at(at));
        match (self.escape)(CharContext { c, before, after, marks, is_beside_a_tag }) {
            Escape::None => ("", Some(c)),
            Escape::Before(escape) => (escape, Some(c)),
            Escape::Instead(escape) => (escape, None),
        }
    }
}

/// How many marks stay open from one run to the next.
fn shared(before: &[Mark], after: &[Mark]) -> usize {
    before.iter().zip(after).take_while(|(a, b)| a == b).count()
}

/// What the plain form adds after marked text: a link's address.
fn plain_suffix(mark: &Mark) -> String {
    match mark {
        Mark::Link(address) => format!(" ({address})"),
        _ => String::new(),
    }
}
