//! What the dialects that fence their code with backticks have in common.

use super::{CharContext, Escape, Mark};

/// Keeps a backtick in code from ending it, where inline code stands between pairs of them.
pub(crate) fn escape_in_code(context: CharContext) -> Escape {
    match (context.c, context.marks.last()) {
        ('`', Some(Mark::Code)) => Escape::Instead("\u{200b}`\u{200b}"),
        ('`', _) if context.before.ends_with("``") => Escape::Before("\u{200b}"),
        _ => Escape::None,
    }
}

/// Percent-encodes the characters that would end a link.
pub(crate) fn escape_url(address: &str) -> String {
    let escape_char = |c: char| if "()<>|\\`".contains(c) { format!("%{:02X}", u32::from(c)) } else { c.into() };
    address.chars().map(escape_char).collect()
}
