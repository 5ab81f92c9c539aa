//! Markdown to platform messages: [`parse`] flattens it to marked text, and [`split`] cuts and writes that in a
//! platform's [`Dialect`].

mod emphasis;
mod parse;
mod split;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::rc::Rc;

use crate::Chunk;

/// How a platform writes marked text, and how much of it fits in a message.
pub(crate) struct Dialect {
    /// The most UTF-16 units in the plain form, which is never shorter than what the markup shows.
    pub max_units: usize,
    /// The most bytes of markup.
    pub max_bytes: usize,
    pub max_marks: usize,
    /// What opens a mark, and what closes it.
    pub tags: fn(&Mark) -> (String, &'static str),
    /// What stands for a character that would otherwise be markup.
    pub escape: fn(char) -> Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Mark {
    Bold,
    Italic,
    Strike,
    Code,
    /// A code block, with its language if it has one.
    Block(Rc<str>),
    Link(Rc<str>),
    Quote,
}

/// Text, and the marks on each stretch of it.
#[derive(Default)]
struct Document {
    text: String,
    /// In order, covering the whole text.
    runs: Vec<Run>,
}

struct Run {
    span: Range<usize>,
    /// Outermost first. None is there twice, and code is inside nothing but a quote.
    marks: Vec<Mark>,
}

impl Document {
    fn push(&mut self, text: &str, marks: &[Mark]) {
        let span = self.text.len()..self.text.len() + text.len();
        self.text.push_str(text);
        match self.runs.last_mut() {
            _ if span.is_empty() => {}
            Some(last) if last.marks == marks => last.span.end = span.end,
            _ => self.runs.push(Run { span, marks: marks.to_vec() }),
        }
    }

    /// The runs within `span`, clipped to it.
    fn runs(&self, span: Range<usize>) -> impl Iterator<Item = (Range<usize>, &[Mark])> {
        let first = self.runs.partition_point(|run| run.span.end <= span.start);
        let within = self.runs[first..].iter().take_while(move |run| run.span.start < span.end);
        within.map(move |run| (run.span.start.max(span.start)..run.span.end.min(span.end), run.marks.as_slice()))
    }

    fn truncate(&mut self, length: usize) {
        self.text.truncate(length);
        self.runs.truncate(self.runs.partition_point(|run| run.span.start < length));
        if let Some(last) = self.runs.last_mut() {
            last.span.end = length;
        }
    }
}

/// Cuts Markdown into messages. None is blank, and only blank Markdown gives none.
pub(crate) fn render(markdown: &str, dialect: &Dialect) -> Vec<Chunk> {
    let mut document = parse::parse(markdown);
    if is_blank(&document.text) && !markdown.trim().is_empty() {
        // It was all syntax, such as a lone `#`, or all invisible.
        document = Document::default();
        document.push(if is_blank(markdown) { "…" } else { markdown }, &[]);
    }
    split::split(&document, dialect)
}

/// Whether a platform would refuse it as an empty message.
fn is_blank(text: &str) -> bool {
    text.chars().all(|c| {
        c.is_whitespace()
            || c.is_control()
            || matches!(c, '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2800}' | '\u{feff}')
    })
}
