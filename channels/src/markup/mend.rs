//! Rewrites what models write and CommonMark misreads: backslashes in paths, `<br>` in tables, and LaTeX.

use std::borrow::Cow;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::latex;

/// How far back the start of a path is looked for. Without a bound, a long line takes quadratic time.
const MAX_PATH_BYTES: usize = 260;

/// Returns Markdown that shows what `markdown` meant. Code, links and other HTML stay as they are.
pub fn mend(markdown: &str) -> Cow<'_, str> {
    if !markdown.contains(['\\', '$', '<']) {
        return markdown.into();
    }
    let (mut mended, mut done, mut in_table) = (String::with_capacity(markdown.len()), 0, false);
    for (event, span) in Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter() {
        let kept = match event {
            Event::Start(Tag::Table(_)) | Event::End(TagEnd::Table) => {
                in_table = !in_table;
                continue;
            }
            _ if span.start < done => continue,
            // A real line break would end the row.
            Event::InlineHtml(tag) if in_table && is_line_break(&tag) => "&#10;",
            Event::Code(_)
            | Event::InlineHtml(_)
            | Event::Start(Tag::CodeBlock(_) | Tag::HtmlBlock | Tag::Link { .. } | Tag::Image { .. }) => {
                &markdown[span.clone()]
            }
            _ => continue,
        };
        mend_text(&markdown[done..span.start], &mut mended);
        mended += kept;
        done = span.end;
    }
    mend_text(&markdown[done..], &mut mended);
    mended.into()
}

fn is_line_break(tag: &str) -> bool {
    tag.trim_end_matches(['>', '/', ' ']).eq_ignore_ascii_case("<br")
}

fn mend_text(text: &str, mended: &mut String) {
    let mut done = 0;
    while let Some(found) = text[done..].find(['\\', '$']) {
        let (before, rest) = text.split_at(done + found);
        *mended += &before[done..];
        let (written, length) = if rest.strip_prefix('\\').is_some_and(|after| is_meant(before, after)) {
            (r"\\".into(), 1)
        } else if let Some((formula, length)) = latex::formula_at(before, rest) {
            (formula.into(), length)
        } else {
            let length = if rest.starts_with(r"\\") || rest.starts_with(r"\$") { 2 } else { 1 };
            (Cow::Borrowed(&rest[..length]), length)
        };
        *mended += &written;
        done = before.len() + length;
    }
    *mended += &text[done..];
}

/// Whether the backslash between these texts belongs to a path or a pattern, though Markdown takes it for an escape.
fn is_meant(before: &str, after: &str) -> bool {
    let near = &before[before.ceil_char_boundary(before.len().saturating_sub(MAX_PATH_BYTES))..];
    let line = near.rsplit('\n').next().unwrap_or_default();
    let word = line.rsplit(char::is_whitespace).next().unwrap_or_default();
    if let Some(host) = after.strip_prefix('\\') {
        // `\\server\share`
        let share = host.trim_start_matches(|c: char| c.is_alphanumeric() || ".-".contains(c));
        let is_share = share.len() < host.len() && share.starts_with('\\') && !share.starts_with(r"\\");
        return is_share && word.chars().all(|c| "(\"'*".contains(c));
    }
    if !after.starts_with(|c| "._$#@*[{(-+~%!".contains(c)) || word.is_empty() {
        return false;
    }
    let is_in_path = has_bare_backslash(word) || line.split_once(":\\").is_some() && has_bare_backslash(line);
    let is_after_root = word.ends_with(['%', '~']) || word.strip_suffix(':').is_some_and(ends_in_drive_letter);
    let is_hidden_file = after.strip_prefix('.').is_some_and(|name| name.starts_with(char::is_alphabetic));
    is_in_path || is_after_root || is_hidden_file
}

/// Whoever writes a lone backslash before a letter is not writing escapes.
fn has_bare_backslash(text: &str) -> bool {
    text.split(r"\\").any(|piece| piece.split('\\').skip(1).any(|name| name.starts_with(char::is_alphanumeric)))
}

fn ends_in_drive_letter(text: &str) -> bool {
    text.strip_suffix(|c: char| c.is_ascii_alphabetic())
        .is_some_and(|rest| !rest.ends_with(|c: char| c.is_ascii_alphanumeric()))
}
