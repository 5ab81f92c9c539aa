//! Styles Markdown as it streams: bold, italics, code and headings. Lists, tables and links read well as they are.
//!
//! Nothing that is printed is taken back, so a line is held from a mark that has not been closed yet.

use std::ops::Range;

use pulldown_cmark::{Event, Parser, Tag};

/// A line is parsed anew for each piece, so a longer one is left as it is.
const MAX_LINE_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum Look {
    Plain,
    Hidden,
    /// By its SGR code.
    Styled(u8),
}

const BOLD: Look = Look::Styled(1);
const DIM: Look = Look::Styled(2);
const ITALIC: Look = Look::Styled(3);
const CODE: Look = Look::Styled(36);

#[derive(Default)]
pub struct Styler {
    line: String,
    /// How many of the line's bytes have been given out.
    shown: usize,
    /// The backticks that opened the block of code which the line is in.
    fence: Option<usize>,
}

impl Styler {
    /// What can be shown now.
    pub fn push(&mut self, piece: &str) -> String {
        let mut output = String::new();
        for part in piece.split_inclusive('\n') {
            self.line += part.trim_end_matches('\n');
            output += &if part.ends_with('\n') { self.end_line() + "\n" } else { self.paint(false) };
        }
        output
    }

    /// What was still held.
    pub fn finish(mut self) -> String {
        self.end_line()
    }

    fn end_line(&mut self) -> String {
        let rest = self.paint(true);
        if let Some(backticks) = self.fence_here() {
            self.fence = self.fence.xor(Some(backticks));
        }
        (self.line, self.shown) = (String::new(), 0);
        rest
    }

    /// Its backticks, if the line opens or closes a block of code.
    fn fence_here(&self) -> Option<usize> {
        let (line, label) = (self.line.trim(), self.line.trim().trim_start_matches('`'));
        let backticks = line.len() - label.len();
        let is_one =
            self.fence.map_or(backticks >= 3 && !label.contains('`'), |open| backticks >= open && label.is_empty());
        is_one.then_some(backticks)
    }

    fn paint(&mut self, is_whole: bool) -> String {
        let line = &self.line;
        if line.len() > MAX_LINE_BYTES {
            return line[std::mem::replace(&mut self.shown, line.len())..].to_owned();
        }
        let looks = match (self.fence_here(), self.fence) {
            (Some(_), _) => vec![DIM; line.len()],
            (None, Some(_)) => vec![CODE; line.len()],
            (None, None) => inline_looks(line),
        };
        let end = if is_whole { line.len() } else { settled(line, &looks).max(self.shown) };
        let mut output = String::new();
        for run in looks[self.shown..end].chunk_by(|a, b| a == b) {
            let text = &line[self.shown..][..run.len()];
            self.shown += run.len();
            match run[0] {
                Look::Plain => output += text,
                Look::Hidden => {}
                Look::Styled(code) => output += &format!("\x1b[{code}m{text}\x1b[0m"),
            }
        }
        output
    }
}

/// One for each byte. Underscores stay, for they are more often part of a name.
fn inline_looks(line: &str) -> Vec<Look> {
    let (mut looks, mut start) = (vec![Look::Plain; line.len()], line.len() - line.trim_start().len());
    if let Some(title) = line.strip_prefix('#').and_then(|rest| rest.trim_start_matches('#').strip_prefix(' ')) {
        start = line.len() - title.len();
        looks[..start].fill(Look::Hidden);
        looks[start..].fill(BOLD);
    }
    for (event, Range { start: from, end: to }) in Parser::new(&line[start..]).into_offset_iter() {
        let text = &line[start..][from..to];
        let (look, mark) = match event {
            Event::Start(Tag::Strong) if text.starts_with('*') => (BOLD, 2),
            Event::Start(Tag::Emphasis) if text.starts_with('*') => (ITALIC, 1),
            Event::Code(_) => (CODE, text.len() - text.trim_start_matches('`').len()),
            _ => continue,
        };
        let span = &mut looks[start..][from..to];
        span.fill(Look::Hidden);
        span[mark..text.len() - mark].fill(look);
    }
    looks
}

/// How many bytes of an unfinished line will look the same, whatever follows.
fn settled(line: &str, looks: &[Look]) -> usize {
    if line.trim_start().starts_with("``") || line.chars().all(|c| matches!(c, '#' | '`' | ' ')) {
        return 0;
    }
    let may_open = |&(at, mark): &(usize, &str)| {
        !matches!(looks[at], Look::Hidden | CODE) && (mark == "`" || !line[at + 1..].starts_with(' '))
    };
    line.match_indices(['*', '`']).find(may_open).map_or(line.len(), |(at, _)| at)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn styled<'a>(pieces: impl IntoIterator<Item = &'a str>) -> String {
        let mut styler = Styler::default();
        pieces.into_iter().map(|piece| styler.push(piece)).collect::<String>() + &styler.finish()
    }

    fn bare(styled: &str) -> String {
        [0, 1, 2, 3, 36].iter().fold(styled.into(), |text: String, code| text.replace(&format!("\x1b[{code}m"), ""))
    }

    #[test]
    fn marks_become_styles_however_the_text_is_cut() {
        let text = "## Plan\n* **Run** `a*b`, *not* 2 * 3, __init__ or *.rs\n```sh\nls **/*x*\n```\n#tag";
        let shown = "\x1b[1mPlan\x1b[0m\n\
                     * \x1b[1mRun\x1b[0m \x1b[36ma*b\x1b[0m, \x1b[3mnot\x1b[0m 2 * 3, __init__ or *.rs\n\
                     \x1b[2m```sh\x1b[0m\n\x1b[36mls **/*x*\x1b[0m\n\x1b[2m```\x1b[0m\n#tag";
        assert_eq!(styled([text]), shown);
        assert_eq!(bare(&styled(text.split_inclusive(|_| true))), bare(shown));
    }

    #[test]
    fn words_flow_at_once_up_to_an_open_mark() {
        let mut styler = Styler::default();
        assert_eq!(["It is **ve", "ry** go", "od"].map(|piece| bare(&styler.push(piece))), ["It is ", "very go", "od"]);
    }

    #[test]
    fn fuzz_nothing_but_marks_is_lost() {
        let words = |text: &str| text.replace(['*', '`', '#', ' '], "");
        fuzzer::text(&["# A **b *c* d** `e` [f](g)\n> - ***h***\n```\ni\n```\n``j`k``"], |text| {
            let text = &crate::cli::output::inert(text);
            assert_eq!(words(&bare(&styled(text.split_inclusive(['*', 'e'])))), words(text));
        });
    }
}
