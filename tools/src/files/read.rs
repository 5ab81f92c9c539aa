//! `read_file` returns one page of a text file. Its memory use does not depend on the file's size.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use cap_std::fs::{File, OpenOptions};
use serde::Deserialize;
use serde_json::json;

use super::scoped_path::{ScopedPath, open_regular};
use super::untrusted::read_is_untrusted;
use super::{BOM, ensure_text, file_action, file_tool, read_only_intent};
use crate::{Action, Caller, Output, Tool, parse_arguments, reader};

pub(super) const PAGE_BYTES: usize = 15_000;

/// A line number is looked for within this many bytes. An offset has no such limit.
const MAX_SKIPPED_BYTES: u64 = 1 << 30;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    path: String,
    line: Option<u64>,
    offset: Option<u64>,
}

pub(super) fn tool() -> Arc<dyn Tool> {
    let description = "Look at a picture, or read a text file, from a line or byte offset if given. Paths start in this chat's folder. \
        The owner's private chat also reaches ../SOUL.md, ../IDENTITY.md, ../AGENTS.md, ../USER.md and ../MEMORY.md.";
    let properties = json!({"path": {"type": "string"}, "line": {"type": "integer"}, "offset": {"type": "integer"}});
    let parameters = json!({"type": "object", "properties": properties, "required": ["path"]});
    file_tool("read_file", description, parameters, prepare)
}

fn prepare(arguments: &str, caller: &Caller) -> Result<Action, String> {
    let Arguments { path, line, offset } = parse_arguments(arguments)?;
    let target = ScopedPath::find(&path, caller)?;
    let (name, workspace_file) = (target.name(), target.same_name_in_workspace(caller));
    let caller = caller.clone();
    Ok(file_action(read_only_intent(format!("Read {name}")), format!("read {name}"), move || {
        let output = read(&target, line, offset).map_err(|error| match workspace_file {
            Some(workspace_file) if error.kind() == io::ErrorKind::NotFound => {
                io::Error::other(format!("there is no such file, but there is {workspace_file}"))
            }
            _ => error,
        })?;
        let untrusted = read_is_untrusted(&caller, |marks| marks.covers(&target.location()));
        Ok(Output { untrusted, ..output })
    }))
}

fn read(target: &ScopedPath, line: Option<u64>, offset: Option<u64>) -> io::Result<Output> {
    let mut file = open_regular(&target.open_root()?, &target.relative, OpenOptions::new().read(true))?;
    let is_picture = reader::is_picture(BufReader::new(&mut file).fill_buf()?);
    file.rewind()?;
    if !is_picture {
        return read_page(file, line, offset).map(Output::done);
    }
    let reading = reader::read_file(file.into_std().into(), reader::Request::default());
    let reading = tokio::runtime::Handle::current().block_on(reading);
    reading.map(Output::from).map_err(|why| io::Error::other(why.trim_end_matches('.')))
}

fn read_page(file: File, line: Option<u64>, offset: Option<u64>) -> io::Result<String> {
    let size = file.metadata()?.len();
    let mut reader = BufReader::new(file);
    let start = match offset.filter(|offset| *offset > 0) {
        Some(offset) => reader.seek(SeekFrom::Start(offset.min(size)))?,
        None => skip_to_line(&mut reader, line.unwrap_or(1))?,
    };
    let mut page = Vec::new();
    reader.take(PAGE_BYTES as u64).read_to_end(&mut page)?;
    ensure_text(&page)?;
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

/// Finds where to end a full page: after its last whole line or, in one long line, before its last character.
fn page_break(page: &[u8]) -> usize {
    let after_line = page.iter().rposition(|byte| *byte == b'\n').map(|newline| newline + 1);
    let before_character = || page.iter().rposition(|byte| byte & 0xc0 != 0x80).filter(|start| *start > 0);
    after_line.or_else(before_character).unwrap_or(page.len())
}
