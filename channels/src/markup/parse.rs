//! Turns Markdown into marked text. Chats have no headings, lists or tables, so those are drawn with simpler marks.

use std::collections::HashSet;
use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, LinkType, Options, Parser, Tag, TagEnd};
use unicode_width::UnicodeWidthStr;

use super::emphasis::{self, PADDING};
use super::{Document, Mark};

/// Deeper lists are indented no further.
const MAX_INDENT: usize = 6;
const MAX_LANGUAGE_BYTES: usize = 32;
/// A wider table would wrap on a phone, so its columns are not lined up.
const MAX_GRID_WIDTH: usize = 60;
const SAFE_SCHEMES: [&str; 3] = ["https://", "http://", "mailto:"];
const CELL_GAP: &str = " | ";

pub(super) fn parse(markdown: &str, max_link_bytes: usize) -> Document {
    let markdown = &emphasis::pad(markdown);
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let parser = Parser::new_ext(markdown, options);
    let definitions = parser.reference_definitions().iter();
    let mut definitions: Vec<_> = definitions.map(|(_, link)| (link.span.clone(), link.dest.to_string())).collect();
    definitions.sort_by_key(|(span, _)| span.start);

    let mut builder = Builder { source: markdown, max_link_bytes, ..Builder::default() };
    for (event, span) in parser.into_offset_iter() {
        builder.event(event, span);
    }
    // Markdown hides a definition that no link uses, but a line like `[1]: https://…` is meant to be read.
    builder.gap(2);
    for (span, address) in definitions {
        if !builder.linked.contains(&address) {
            builder.write(&markdown[span]);
            builder.gap(1);
        }
    }
    builder.document
}

#[derive(Default)]
struct Builder<'a> {
    source: &'a str,
    max_link_bytes: usize,
    document: Document,
    marks: Vec<Mark>,
    /// What to do at the end of each open element.
    open: Vec<Ending>,
    /// The next number of each open list; `None` for bullets.
    lists: Vec<Option<u64>>,
    /// The line breaks owed before the next text.
    breaks: usize,
    /// Whether those breaks lie within one quote.
    quoting: bool,
    /// Whether a list's bullet was the last thing written.
    after_bullet: bool,
    /// The rows of the open table, as the spans of their cells in the document.
    table: Vec<Vec<Range<usize>>>,
    /// Where the last table cell ended in the source.
    cell_end: usize,
    linked: HashSet<String>,
}

enum Ending {
    Nothing,
    Unmark,
    /// Show an address that cannot be a link.
    Address(String),
    /// Unmark, but first write this if nothing visible was written since this offset.
    UnmarkOrShow(String, usize),
    Write(String),
}

impl Builder<'_> {
    fn event(&mut self, event: Event, span: Range<usize>) {
        match event {
            Event::Start(tag) => {
                let ending = self.start(tag, span);
                self.open.push(ending);
            }
            Event::End(tag) => self.end(tag, span),
            Event::Code(code) => self.code(&code),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => self.write(&text),
            Event::SoftBreak | Event::HardBreak => self.write("\n"),
            Event::TaskListMarker(done) => self.write(if done { "☑ " } else { "☐ " }),
            Event::Rule => {
                self.block();
                self.write("———");
                self.block();
            }
            // These need options that are off.
            Event::InlineMath(_) | Event::DisplayMath(_) | Event::FootnoteReference(_) => {}
        }
    }

    fn start(&mut self, tag: Tag, span: Range<usize>) -> Ending {
        if is_block(tag.to_end()) {
            self.block();
        }
        match tag {
            Tag::Heading { .. } => return self.mark(Mark::Bold),
            Tag::Strong => return self.emphasise(Mark::Bold, span, 2),
            Tag::Emphasis => return self.emphasise(Mark::Italic, span, 1),
            Tag::Strikethrough => {
                let tildes = if self.source[span.clone()].starts_with("~~") { 2 } else { 1 };
                return self.emphasise(Mark::Strike, span, tildes);
            }
            Tag::BlockQuote(_) => return self.mark(Mark::Quote),
            Tag::CodeBlock(CodeBlockKind::Fenced(info)) => return self.code_block(&info),
            Tag::CodeBlock(CodeBlockKind::Indented) => return self.code_block(""),
            // Chats link a bare address by themselves.
            Tag::Link { link_type: LinkType::Autolink, .. } => {}
            Tag::Link { link_type: LinkType::Email, .. } => {
                self.write("<");
                return Ending::Write(">".into());
            }
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                return self.link(dest_url.replace(PADDING, ""));
            }
            Tag::List(first) => self.lists.push(first),
            Tag::Item => self.bullet(),
            Tag::TableHead => {
                self.table.push(Vec::new());
                return self.mark(Mark::Bold);
            }
            Tag::TableRow => self.table.push(Vec::new()),
            Tag::TableCell => self.cell(),
            _ => {}
        }
        Ending::Nothing
    }

    fn end(&mut self, tag: TagEnd, span: Range<usize>) {
        match self.open.pop() {
            None | Some(Ending::Nothing) => {}
            Some(Ending::Unmark) => drop(self.marks.pop()),
            Some(Ending::Address(address)) if self.document.text.ends_with(&address) => {}
            Some(Ending::Address(address)) => self.write(&format!(" ({address})")),
            Some(Ending::Write(text)) => self.write(&text),
            Some(Ending::UnmarkOrShow(text, since)) => {
                if !text.is_empty() && self.document.text.get(since..).is_none_or(super::is_blank) {
                    self.write(&text);
                }
                self.marks.pop();
            }
        }
        match tag {
            TagEnd::List(_) => drop(self.lists.pop()),
            TagEnd::Item => self.after_bullet = false,
            TagEnd::BlockQuote(_) => self.quoting &= self.marks.contains(&Mark::Quote),
            TagEnd::CodeBlock | TagEnd::HtmlBlock if self.document.text.ends_with('\n') => {
                self.document.truncate(self.document.text.len() - 1);
            }
            TagEnd::TableCell => {
                self.cell_end = span.end;
                self.close_cell();
            }
            TagEnd::TableHead | TagEnd::TableRow => self.close_row(span.end),
            TagEnd::Table => self.line_up_table(),
            _ => {}
        }
        if is_block(tag) {
            self.block();
        }
    }

    fn mark(&mut self, mark: Mark) -> Ending {
        if self.marks.contains(&mark) {
            return Ending::Nothing;
        }
        self.marks.push(mark);
        Ending::Unmark
    }

    /// `span` is the source of the emphasis, with `width` bytes of delimiter at each end.
    fn emphasise(&mut self, mark: Mark, span: Range<usize>, width: usize) -> Ending {
        let (before, whole) = (&self.source[..span.start], &self.source[span]);
        match whole.get(..width).zip(whole.get(width..whole.len().saturating_sub(width))) {
            Some((delimiter, inside)) if emphasis::is_literal(before, delimiter, inside) => {
                self.write(delimiter);
                Ending::Write(delimiter.into())
            }
            _ => self.mark(mark),
        }
    }

    /// Markdown hides what follows the opening fence, so what names no language is shown as the first line.
    fn code_block(&mut self, info: &str) -> Ending {
        // It starts a line of its own, even in a list.
        self.gap(1);
        let (language, since) = (language(info), self.document.text.len());
        self.marks.push(Mark::Block(language.into()));
        if language.is_empty() && !info.is_empty() {
            self.write(&format!("{info}\n"));
        }
        Ending::UnmarkOrShow(info.into(), since)
    }

    fn in_link(&self) -> bool {
        self.marks.iter().any(|mark| matches!(mark, Mark::Link(_)))
    }

    fn link(&mut self, address: String) -> Ending {
        self.linked.insert(address.clone());
        if address.len() > self.max_link_bytes || !is_safe(&address) || self.in_link() {
            return Ending::Address(address);
        }
        self.marks.push(Mark::Link(address.as_str().into()));
        Ending::UnmarkOrShow(address, self.document.text.len())
    }

    /// Code cannot be emphasised or be a link. Of the two, a link matters more than its typeface.
    fn code(&mut self, code: &str) {
        if self.in_link() {
            return self.write(code);
        }
        self.write_as(code, Mark::Code);
    }

    fn bullet(&mut self) {
        let indent = "    ".repeat(self.lists.len().saturating_sub(1).min(MAX_INDENT));
        let bullet = match self.lists.last_mut() {
            Some(Some(next)) => format!("{indent}{}. ", std::mem::replace(next, *next + 1)),
            _ => format!("{indent}• "),
        };
        self.gap(1);
        self.write(&bullet);
        self.after_bullet = true;
    }

    fn cell(&mut self) {
        self.write(if self.table.last().is_some_and(Vec::is_empty) { "" } else { CELL_GAP });
        let start = self.document.text.len();
        if let Some(row) = self.table.last_mut() {
            row.push(start..start);
        }
    }

    fn close_cell(&mut self) {
        if let Some(cell) = self.table.last_mut().and_then(|row| row.last_mut()) {
            cell.end = self.document.text.len();
        }
    }

    /// Markdown drops the cells beyond the header's, which a stray `|` makes. They join the last cell instead.
    fn close_row(&mut self, source_end: usize) {
        let excess = self.source.get(self.cell_end..source_end).unwrap_or_default();
        let excess = excess.trim_matches(|c: char| c == '|' || c.is_whitespace());
        if !excess.is_empty() {
            self.write(&format!("{CELL_GAP}{excess}"));
            self.close_cell();
        }
        self.gap(1);
    }

    /// Redraws the table as a monospaced grid, if it is narrow and that would cost it no link.
    fn line_up_table(&mut self) {
        let rows = std::mem::take(&mut self.table);
        let Some(start) = rows.first().and_then(|row| row.first()).map(|cell| cell.start) else { return };
        let text = &self.document.text;
        let mut widths = vec![0; rows[0].len()];
        for row in &rows {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = text[cell.clone()].lines().map(UnicodeWidthStr::width).fold(*width, usize::max);
            }
        }
        let mut marks = self.document.runs(start..text.len()).flat_map(|(_, marks)| marks);
        let has_link = marks.any(|mark| matches!(mark, Mark::Link(_)));
        drop(marks);
        if has_link || widths.iter().map(|width| width + CELL_GAP.len()).sum::<usize>() > MAX_GRID_WIDTH {
            return;
        }
        // A row takes as many lines as its longest cell has.
        let line = |row: &Vec<Range<usize>>| {
            let mut cells: Vec<_> = row.iter().map(|cell| text[cell.clone()].lines().peekable()).collect();
            let mut lines = Vec::new();
            while lines.is_empty() || cells.iter_mut().any(|cell| cell.peek().is_some()) {
                let parts = cells.iter_mut().map(|cell| cell.next().unwrap_or_default()).zip(&widths);
                let parts: Vec<_> =
                    parts.map(|(part, width)| part.to_owned() + &" ".repeat(width - part.width())).collect();
                lines.push(parts.join(CELL_GAP).trim_end().to_owned());
            }
            lines.join("\n")
        };
        let mut lines: Vec<_> = rows.iter().map(line).collect();
        lines.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect::<Vec<_>>().join("-+-"));
        self.document.truncate(start);
        self.breaks = 0;
        self.write_as(&lines.join("\n"), Mark::Block("".into()));
    }

    /// Keeps blocks apart: by an empty line, or within a list by a line break.
    fn block(&mut self) {
        if !self.after_bullet {
            self.gap(if self.lists.is_empty() { 2 } else { 1 });
        }
    }

    fn gap(&mut self, breaks: usize) {
        self.breaks = self.breaks.max(breaks);
    }

    fn write(&mut self, text: &str) {
        let quoted = self.marks.contains(&Mark::Quote);
        let breaks = std::mem::take(&mut self.breaks);
        if !self.document.text.is_empty() {
            self.document.push(&"\n\n"[..breaks], if quoted && self.quoting { &[Mark::Quote] } else { &[] });
        }
        text.split(PADDING).for_each(|piece| self.document.push(piece, &self.marks));
        self.quoting = quoted;
        self.after_bullet = false;
    }

    /// Writes with `mark` in place of any emphasis.
    fn write_as(&mut self, text: &str, mark: Mark) {
        let quote = self.marks.contains(&Mark::Quote).then_some(Mark::Quote);
        let outer = std::mem::replace(&mut self.marks, quote.into_iter().chain([mark]).collect());
        self.write(text);
        self.marks = outer;
    }
}

fn is_block(tag: TagEnd) -> bool {
    use TagEnd::*;
    matches!(tag, Paragraph | Heading(_) | BlockQuote(_) | CodeBlock | HtmlBlock | List(_) | Table)
}

fn is_safe(address: &str) -> bool {
    let has_scheme = |scheme: &&str| {
        address
            .split_at_checked(scheme.len())
            .is_some_and(|(head, rest)| head.eq_ignore_ascii_case(scheme) && !rest.is_empty())
    };
    SAFE_SCHEMES.iter().any(has_scheme) && !address.contains(|c: char| c.is_whitespace() || c.is_control())
}

/// The `rust` of `rust,ignore`.
fn language(info: &str) -> &str {
    let is_name =
        info.len() <= MAX_LANGUAGE_BYTES && info.chars().all(|c| c.is_ascii_alphanumeric() || "+#-_,".contains(c));
    info.split(',').next().filter(|_| is_name).unwrap_or_default()
}
