//! `read_file`: a page of a text file, in the same memory whatever the file's size.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use cap_std::fs::OpenOptions;
use serde::Deserialize;
use serde_json::json;

use super::place::{Place, open_regular};
use super::untrusted::has_read;
use super::{BOM, blocking, expect_text, file_tool, looking};
use crate::{Action, Caller, Output, Tool, parse_arguments};

pub(super) const PAGE_BYTES: usize = 15_000;

/// How far a line number is looked for. An offset reaches anywhere.
const MAX_SKIPPED_BYTES: u64 = 1 << 30;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    path: String,
    line: Option<u64>,
    offset: Option<u64>,
}

pub(super) fn tool() -> Arc<dyn Tool> {
    let description = "Read a text file, from a line or byte offset if given. Paths start in this chat's folder. \
        The owner's private chat also reaches ../SOUL.md, ../IDENTITY.md, ../AGENTS.md, ../USER.md and ../MEMORY.md.";
    let properties = json!({"path": {"type": "string"}, "line": {"type": "integer"}, "offset": {"type": "integer"}});
    let parameters = json!({"type": "object", "properties": properties, "required": ["path"]});
    file_tool("read_file", description, parameters, prepare)
}

fn prepare(arguments: &str, caller: &Caller) -> Result<Action, String> {
    let Arguments { path, line, offset } = parse_arguments(arguments)?;
    let place = Place::find(&path, caller)?;
    let (name, twin) = (place.name(), place.workspace_twin(caller));
    let caller = caller.clone();
    Ok(blocking(looking(format!("Read {name}")), format!("read {name}"), move || {
        let text = read_page(&place, line, offset).map_err(|error| match twin {
            Some(twin) if error.kind() == io::ErrorKind::NotFound => {
                io::Error::other(format!("there is no such file, but there is {twin}"))
            }
            _ => error,
        })?;
        let outside = has_read(&caller, |marks| marks.covers(&place.location()));
        Ok(Output { outside, ..Output::done(text) })
    }))
}

fn read_page(place: &Place, line: Option<u64>, offset: Option<u64>) -> io::Result<String> {
    let file = open_regular(&place.open_root()?, &place.relative, OpenOptions::new().read(true))?;
    let size = file.metadata()?.len();
    let mut reader = BufReader::new(file);
    let start = match offset.filter(|offset| *offset > 0) {
        Some(offset) => reader.seek(SeekFrom::Start(offset.min(size)))?,
        None => skip_to_line(&mut reader, line.unwrap_or(1))?,
    };
    let mut page = Vec::new();
    reader.take(PAGE_BYTES as u64).read_to_end(&mut page)?;
    expect_text(&page)?;
    if page.is_empty() {
        return Ok(if size == 0 { "[The file is empty.]".into() } else { format!("[The file ends at byte {size}.]") });
    }
    if start + (page.len() as u64) < size {
        page.truncate(page_break(&page));
    }
    let end = start + page.len() as u64;
    let decoded = String::from_utf8_lossy(&page);
    let mut text = decoded.strip_prefix(BOM).unwrap_or(&decoded).to_owned();
    if matches!(decoded, Cow::Owned(_)) {
        text.push_str("\n[Some bytes are not UTF-8, and are shown as \u{fffd}.]");
    }
    if end < size {
        text.push_str(&format!("\n[Bytes {start} to {end} of {size}. Continue with offset {end}.]"));
    }
    Ok(text)
}

/// Returns the offset that it reached.
fn skip_to_line(reader: impl BufRead, line: u64) -> io::Result<u64> {
    let mut reader = reader.take(MAX_SKIPPED_BYTES);
    for _ in 1..line {
        if reader.skip_until(b'\n')? == 0 {
            break;
        }
    }
    match reader.limit() {
        0 => Err(io::Error::other("that line is not in the first GiB, so give an offset")),
        left => Ok(MAX_SKIPPED_BYTES - left),
    }
}

/// Where a full page ends: after its last whole line, or in one long line before its last character.
fn page_break(page: &[u8]) -> usize {
    let after_line = page.iter().rposition(|byte| *byte == b'\n').map(|newline| newline + 1);
    let before_character = || page.iter().rposition(|byte| byte & 0xc0 != 0x80).filter(|start| *start > 0);
    after_line.or_else(before_character).unwrap_or(page.len())
}
