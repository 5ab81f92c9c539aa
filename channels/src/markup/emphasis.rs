//! Corrects the cases in which CommonMark's rules for emphasis misread what a model meant.

use unicode_width::UnicodeWidthChar;

/// A noncharacter, which Markdown takes for a letter. It is dropped from whatever is written.
pub(super) const PADDING: char = '\u{fdd0}';

/// This bounds a name such as `__init__`. Without a bound, nested underscores take quadratic time.
const MAX_NAME_BYTES: usize = 128;

/// Markdown wants a space beside `**` when punctuation is on its other side, but Chinese and Japanese have no spaces:
/// `**注意：**请`. Between two letters it needs none.
pub(super) fn pad(markdown: &str) -> String {
    let is_wide_letter = |c: char| c.is_alphanumeric() && c.width() == Some(2);
    let is_punctuation = |c: char| !c.is_alphanumeric() && !c.is_whitespace() && !"*\\".contains(c);
    let mut pieces = markdown.split("**");
    let mut padded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let is_stuck = padded.ends_with(is_wide_letter) && piece.starts_with(is_punctuation)
            || padded.ends_with(is_punctuation) && piece.starts_with(is_wide_letter);
        let padding = is_stuck.then_some(PADDING);
        padded.extend(padding.into_iter().chain(['*', '*']).chain(padding));
        padded.push_str(piece);
    }
    padded
}

/// Whether what Markdown reads as emphasis is a sum, a path, an address or a name, whose meaning would go with its signs:
/// `2*3*4`, `src/*/a/*/b`, `__init__`, `~/a ~/b~`.
pub(super) fn is_literal(before: &str, delimiter: &str, inside: &str) -> bool {
    match delimiter {
        "~" => true,
        "_" | "__" if is_in_address(before) => true,
        "__" => inside.len() <= MAX_NAME_BYTES && inside.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
        _ if before.ends_with('/') => inside.starts_with(['/', '.']),
        _ => {
            before.ends_with(|c: char| c.is_ascii_alphanumeric() || c == ')')
                && inside.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '(')
        }
    }
}

fn is_in_address(before: &str) -> bool {
    let near = &before[before.ceil_char_boundary(before.len().saturating_sub(MAX_NAME_BYTES))..];
    near.rsplit(char::is_whitespace).next().is_some_and(|word| word.contains("://"))
}
