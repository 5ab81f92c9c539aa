//! Slack's mrkdwn. It has no escapes but for `&<>`, so invisible characters decide what is markup: a zero-width space
//! lets a delimiter work within a word, and soft hyphens keep one from working.

use crate::Chunk;
use crate::markup::fenced::escape_url;
use crate::markup::{self, CharContext, Dialect, Escape, Mark};

const BOUNDARY: char = '\u{200b}';

const MRKDWN: Dialect = Dialect {
    // A block that has buttons under it holds 3,000 characters, and an edit 4,000 bytes. This keeps within both.
    max_units: 3000,
    max_size: 3000,
    size: char::len_utf8,
    max_marks: 500,
    max_link_bytes: 560,
    is_delimited: true,
    tags,
    escape,
};

pub(super) fn render(markdown: &str) -> Vec<Chunk> {
    let tidy = |chunk: Chunk| Chunk { markup: without_needless_boundaries(&chunk.markup), ..chunk };
    markup::render(markdown, &MRKDWN).into_iter().map(tidy).collect()
}

fn tags(mark: &Mark) -> (String, String) {
    let around = |delimiter| (format!("{BOUNDARY}{delimiter}"), format!("{delimiter}{BOUNDARY}"));
    match mark {
        Mark::Bold => around('*'),
        Mark::Italic => around('_'),
        Mark::Strike => around('~'),
        Mark::Code => around('`'),
        Mark::Quote => ("> ".into(), String::new()),
        Mark::Address(_) => ("<".into(), ">".into()),
        Mark::Block(_) => ("```\n".into(), "\n```".into()),
        Mark::Link(address) => (format!("<{}|", escape_url(address).replace('&', "&amp;")), ">".into()),
    }
}

fn escape(context: CharContext) -> Escape {
    let is_between = |holds: fn(char) -> bool| context.before.ends_with(holds) && context.after.starts_with(holds);
    let is_harmless = || {
        context.marks.is_empty()
            && !context.is_beside_a_tag
            && (is_between(|c| c.is_ascii_alphanumeric()) || is_between(|c| c == ' '))
    };
    match context.c {
        '&' => Escape::Instead("&amp;"),
        '<' => Escape::Instead("&lt;"),
        '>' if context.starts_line() && !context.is_code() => Escape::Instead("\u{ad}&gt;"),
        '>' => Escape::Instead("&gt;"),
        // Nothing keeps a backtick from ending inline code, so it becomes its look-alike.
        '`' if !matches!(context.marks.last(), Some(Mark::Block(_))) && context.is_code() => Escape::Instead("\u{2cb}"),
        '`' if context.is_code() && context.before.ends_with("``") => Escape::Before("\u{ad}"),
        _ if context.is_code() || context.is_address() => Escape::None,
        '\n' if context.marks.contains(&Mark::Quote) => Escape::Instead("\n> "),
        '`' => Escape::Instead("\u{ad}`\u{ad}"),
        '*' | '_' | '~' if is_harmless() => Escape::None,
        '*' => Escape::Instead("\u{ad}*\u{ad}"),
        '_' => Escape::Instead("\u{ad}_\u{ad}"),
        '~' => Escape::Instead("\u{ad}~\u{ad}"),
        _ => Escape::None,
    }
}

/// Drops zero-width spaces next to spaces and punctuation, where they are not needed, so that copied text is clean.
fn without_needless_boundaries(markup: &str) -> String {
    let is_break = |c: char| c.is_whitespace() || ".,:;!?()".contains(c);
    let is_delimiter = |c: char| "*_~`".contains(c);
    let mut pieces = markup.split(BOUNDARY).peekable();
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    while let Some(piece) = pieces.next() {
        let is_at_an_end = kept.is_empty() || piece.is_empty() && pieces.peek().is_none();
        let is_nested = kept.ends_with(is_delimiter) && piece.starts_with(is_delimiter);
        if !(is_at_an_end || is_nested || kept.ends_with(is_break) || piece.starts_with(is_break)) {
            kept.push(BOUNDARY);
        }
        kept.push_str(piece);
    }
    kept
}

#[cfg(test)]
#[path = "../../../tests/e2e/fakes/slack/mrkdwn.rs"]
mod strict;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_markdown_fits_slack() {
        markup::properties::hold_for(&MRKDWN, |markup| strict::read(&without_needless_boundaries(markup)));
    }

    #[test]
    fn fuzz_damaged_markdown_fits_slack() {
        markup::properties::fuzz(&MRKDWN, |markup| strict::read(&without_needless_boundaries(markup)));
    }

    #[test]
    fn a_sign_that_a_cut_leaves_at_the_end_is_escaped() {
        let chunks = markup::render("abc ~ def", &Dialect { max_units: 6, ..MRKDWN });
        assert_eq!(chunks[0].markup, "abc \u{ad}~\u{ad}");
    }

    #[test]
    fn marks_are_kept_and_text_stays_text() {
        for (markdown, markup) in [
            ("**a *b***, ~~c~~ `d`", "*a* *_b_*, ~c~ `d`"),
            ("[a](https://a.example/?b&c|d) <!here>", "<https://a.example/?b&amp;c%7Cd|a> &lt;!here&gt;"),
            ("请**注意**安全", "请\u{200b}*注意*\u{200b}安全"),
            ("2*3*4 a_b \\*c", "2*3*4 a_b \u{ad}*\u{ad}c"),
            ("```rust\na<b\n```", "```\na&lt;b\n```"),
        ] {
            assert_eq!(render(markdown)[0].markup, markup);
        }
    }
}
