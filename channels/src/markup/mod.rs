//! Turns Markdown into platform messages. `parse` flattens it to marked text, and `split` cuts that and writes it in a
//! platform's [`Dialect`].

mod delimit;
mod emphasis;
pub(crate) mod fenced;
mod latex;
mod mend;
mod parse;
#[cfg(test)]
pub(crate) mod properties;
mod split;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::rc::Rc;

pub use self::mend::mend;
use crate::Chunk;

/// How a platform writes marked text, and how much of it fits in a message.
pub struct Dialect {
    /// The most UTF-16 units in the plain form, which is never shorter than what the markup shows.
    pub max_units: usize,
    /// The largest size of the markup, as `size` counts it.
    pub max_size: usize,
    /// Returns a character's size as the platform counts it, such as its bytes or its UTF-16 units.
    pub size: fn(char) -> usize,
    pub max_marks: usize,
    /// A longer address is shown as text, where it can be cut. Once escaped it must fit in a message with room to spare.
    pub max_link_bytes: usize,
    /// Whether marks are written as in Markdown, not as tags. Then no emphasis begins or ends with a space, no mark but
    /// a quote or a code block spans lines, no code block is in a quote, and bare addresses are [`Mark::Address`].
    pub is_delimited: bool,
    /// Returns the texts that open and close a mark.
    pub tags: fn(&Mark) -> (String, String),
    /// Keeps a character from being markup or a mention. It can also continue a quote after `'\n'`.
    pub escape: fn(CharContext) -> Escape,
}

/// A character and its surroundings, which decide how it is escaped.
#[derive(Clone, Copy)]
pub struct CharContext<'a> {
    pub c: char,
    /// The message's text so far, without markup.
    pub before: &'a str,
    /// The text that follows, to the message's end if that is known. Scanning far either way takes quadratic time.
    pub after: &'a str,
    /// The marks on the character, outermost first.
    pub marks: &'a [Mark],
    /// Whether it is ASCII punctuation with a mark beginning or ending beside it, which `before` and `after` do not show.
    pub is_beside_a_tag: bool,
}

impl CharContext<'_> {
    pub fn is_address(&self) -> bool {
        matches!(self.marks.last(), Some(Mark::Address(_)))
    }

    pub fn is_code(&self) -> bool {
        matches!(self.marks.last(), Some(Mark::Code | Mark::Block(_)))
    }

    /// Whether it is the first on its line, spaces aside.
    pub fn starts_line(&self) -> bool {
        self.c != ' ' && self.before.trim_end_matches(' ').chars().next_back().is_none_or(|c| c == '\n')
    }
}

#[derive(Clone, Copy)]
pub enum Escape {
    None,
    /// Write this first, such as a backslash or a zero-width space.
    Before(&'static str),
    Instead(&'static str),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Mark {
    Bold,
    Italic,
    Strike,
    Code,
    /// A code block, with its language if it has one.
    Block(Rc<str>),
    Link(Rc<str>),
    /// An address in running text, which an escape would break. It has no spaces, quotes, brackets other than round
    /// ones, or `*`. The mark holds the address, unless that is too long for a link.
    Address(Option<Rc<str>>),
    Quote,
}

/// Text, and the marks on each stretch of it.
#[derive(Default)]
struct Document {
    text: String,
    /// The runs are in order, and cover the whole text.
    runs: Vec<Run>,
}

struct Run {
    span: Range<usize>,
    /// The marks are outermost first. None appears twice, and code is inside nothing but a quote.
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

    fn has_border_at(&self, at: usize) -> bool {
        self.runs.binary_search_by_key(&at, |run| run.span.start).is_ok()
    }

    fn truncate(&mut self, length: usize) {
        self.text.truncate(length);
        self.runs.truncate(self.runs.partition_point(|run| run.span.start < length));
        if let Some(last) = self.runs.last_mut() {
            last.span.end = length;
        }
    }
}

/// Cuts Markdown into messages. No message is blank, and only blank Markdown gives no messages.
pub fn render(markdown: &str, dialect: &Dialect) -> Vec<Chunk> {
    let mut document = parse::parse(&mend(markdown), dialect.max_link_bytes);
    if is_blank(&document.text) && !markdown.trim().is_empty() {
        // It was all syntax, such as a lone `#`, or all invisible.
        document = Document::default();
        document.push(if is_blank(markdown) { "…" } else { markdown }, &[]);
    }
    if dialect.is_delimited {
        document = delimit::delimit(&document, dialect.max_link_bytes);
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
