//! Reads an RTF file's page headers and footers, which anydoc skips. Each is given to it as a document of its own.

use anydoc::Format;
use regex::bytes::Regex;

use super::markdown;

const FONT_TABLE: &[u8] = br"{\fonttbl";

/// Returns their text, to follow the document's own.
pub fn margins(bytes: &[u8]) -> String {
    // What comes up to the end of the fonts says how the letters are encoded.
    let fonts = bytes.windows(FONT_TABLE.len()).position(|it| it == FONT_TABLE);
    let preamble =
        fonts.map_or(br"{\rtf1\ansi".as_slice(), |at| &bytes[..at + 1 + rest_of_group(&bytes[at + 1..]).len()]);
    let pattern = Regex::new(r"(?-u)\{\s*\\(header|footer)[lrf]?\b").expect("the pattern is valid");
    let (mut sections, mut rest) = (Vec::new(), bytes);
    while let Some(start) = pattern.find(rest) {
        let label = if start.as_bytes().windows(6).any(|it| it == b"header") { "Page header" } else { "Page footer" };
        let group = rest_of_group(&rest[start.end()..]);
        rest = &rest[start.end() + group.len()..];
        let alone = [preamble, b"{".as_slice(), group, br"\par}".as_slice()].concat();
        let words = match anydoc::to_document(alone.as_slice(), Format::Rtf) {
            Ok(document) => markdown::of(&document).0,
            Err(error) => format!("This part could not be read: {error}."),
        };
        sections.extend((!words.trim().is_empty()).then(|| format!("\n\n[{label}]\n{}", words.trim())));
    }
    // The first page, odd pages and even pages often have the same header.
    sections.sort();
    sections.dedup();
    sections.concat()
}

/// From inside a group up to and with its closing brace, or else to the end.
fn rest_of_group(bytes: &[u8]) -> &[u8] {
    let (mut depth, mut is_escaped) = (1_usize, false);
    for (at, byte) in bytes.iter().enumerate() {
        match *byte {
            b'{' if !is_escaped => depth += 1,
            b'}' if !is_escaped => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            return &bytes[..=at];
        }
        is_escaped = !is_escaped && *byte == b'\\';
    }
    bytes
}
