//! Which part of a long file is wanted, and cutting a text down to that part.

use serde::{Deserialize, Serialize};

use super::{Reading, Request};

/// These are the arguments that `read_file` and `web_fetch` pass on. Numbers count from 1, and offsets from 0.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Part {
    /// The page of a PDF, or the sheet of a workbook, to start at.
    pub page: Option<usize>,
    /// Where to start in the text that the file is converted to.
    pub line: Option<u64>,
    pub offset: Option<u64>,
    /// The page of a PDF, or the picture in another document, to show as a picture.
    pub look: Option<usize>,
}

/// Keeps the part of the text that was asked for, and notes how to get the rest.
pub(super) fn cut(mut reading: Reading, request: &Request) -> Reading {
    let (text, Part { page, line, offset, .. }) = (&reading.text, request.part);
    let start = match offset.filter(|offset| *offset > 0) {
        Some(offset) => text.floor_char_boundary(offset as usize),
        None => text.split_inclusive('\n').take(line.unwrap_or(1).saturating_sub(1) as usize).map(str::len).sum(),
    };
    let (size, rest) = (text.len(), &text.as_bytes()[start..]);
    let end =
        start + if rest.len() > request.max_bytes() { page_break(&rest[..request.max_bytes()]) } else { rest.len() };
    if end < size {
        let page = page.filter(|page| *page > 1).map(|page| format!(" and page {page}")).unwrap_or_default();
        let how = request.call_with("offset", end);
        reading.notes.push(format!("Bytes {start} to {end} of {size}. To continue, {how}{page}."));
    } else if start == size && start > 0 {
        reading.notes.push(format!("The text ends at byte {size}."));
    }
    Reading { text: reading.text[start..end].to_owned(), ..reading }
}

/// Finds where to end a full page: after its last whole line or, in one long line, before its last character.
pub fn page_break(page: &[u8]) -> usize {
    let after_line = page.iter().rposition(|byte| *byte == b'\n').map(|newline| newline + 1);
    let before_character = || page.iter().rposition(|byte| byte & 0xc0 != 0x80).filter(|start| *start > 0);
    after_line.or_else(before_character).unwrap_or(page.len())
}
