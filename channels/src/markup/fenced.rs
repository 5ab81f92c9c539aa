//! What the dialects that fence their code with backticks have in common.

use super::{Escape, Mark, Spot};

/// Keeps a backtick in code from ending it, where inline code stands between pairs of them.
pub(crate) fn escape_in_code(spot: Spot) -> Escape {
    match (spot.c, spot.marks.last()) {
        ('`', Some(Mark::Code)) => Escape::Instead("\u{200b}`\u{200b}"),
        ('`', _) if spot.before.ends_with("``") => Escape::Before("\u{200b}"),
        _ => Escape::None,
    }
}

/// An address with none of the characters that would end a link.
pub(crate) fn enclosable(address: &str) -> String {
    let spell = |c: char| if "()<>|\\`".contains(c) { format!("%{:02X}", u32::from(c)) } else { c.into() };
    address.chars().map(spell).collect()
}
