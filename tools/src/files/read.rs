//! `read_file` returns one page of a file. It reads UTF-8 text itself, and hands any other file to the [`reader`]. The
//! daemon's memory use does not depend on the file's size.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use cap_std::fs::OpenOptions;
use serde::Deserialize;
use serde_json::json;

use super::scoped_path::{ScopedPath, open_regular};
use super::untrusted::read_is_untrusted;
use super::{BOM, blocking, file_tool, read_only_intent};
use crate::reader::{self, Part, Request, page_break};
use crate::{Action, Caller, Output, Tool, parse_arguments};

pub(super) const PAGE_BYTES: usize = 15_000;

/// A line number is looked for within this many bytes. An offset has no such limit.
const MAX_SKIPPED_BYTES: u64 = 1 << 30;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    path: String,
    line: Option<u64>,
    offset: Option<u64>,
    page: Option<usize>,
    look: Option<usize>,
}

pub(super) fn tool() -> Arc<dyn Tool> {
    let description = "Read a text file, document or picture, from a line, byte offset or page if given. Paths start in this chat's folder. \
        The owner's private chat also reaches ../SOUL.md, ../IDENTITY.md, ../AGENTS.md, ../USER.md and ../MEMORY.md.";
    let number = json!({"type": "integer"});
    let properties =
        json!({"path": {"type": "string"}, "line": number, "offset": number, "page": number, "look": number});
    let parameters = json!({"type": "object", "properties": properties, "required": ["path"]});
    file_tool("read_file", description, parameters, prepare)
}

fn prepare(arguments: &str, caller: &Caller) -> Result<Action, String> {
    let Arguments { path, line, offset, page, look } = parse_arguments(arguments)?;
    let target = ScopedPath::find(&path, caller)?;
    let (name, workspace_file) = (target.name(), target.same_name_in_workspace(caller));
    // Some models fill every argument that they do not need with 0.
    let (caller, part) = (caller.clone(), Part { line, offset, page, look: look.filter(|number| *number > 0) });
    let intent = read_only_intent(format!("Read {name}"));
    let run = async move {
        let failed = |why: String| Output::failed(format!("Could not read {name}: {why}"));
        let location = target.location();
        let output = match blocking(move || open(&target, part)).await {
            Ok(Opened::Text(text)) => Output::done(text),
            Ok(Opened::Other(file)) => {
                // The type keeps the markup of an HTML file, which the model may want to edit.
                let (content_type, max_bytes) = ("text/plain".into(), Some(PAGE_BYTES));
                let request =
                    Request { content_type, part, max_bytes, scope: Some(caller.files.clone()), ..Request::default() };
                reader::read_file(file.into(), request).await.map_or_else(&failed, Output::from)
            }
            Err(error) => {
                return failed(match workspace_file.filter(|_| error.kind() == io::ErrorKind::NotFound) {
                    Some(workspace_file) => format!("there is no such file, but there is {workspace_file}."),
                    None => format!("{error}."),
                });
            }
        };
        // The reader's errors may quote the file, so they are as untrusted as its text.
        let is_untrusted = blocking(move || Ok(read_is_untrusted(&caller, |marks| marks.covers(&location))));
        is_untrusted.await.map_or_else(|error| failed(format!("{error}.")), |untrusted| Output { untrusted, ..output })
    };
    Ok(Action { intent, run: Box::pin(run) })
}

enum Opened {
    Text(String),
    Other(File),
}

fn open(target: &ScopedPath, part: Part) -> io::Result<Opened> {
    let mut file = open_regular(&target.open_root()?, &target.relative, OpenOptions::new().read(true))?.into_std();
    let is_text = file.metadata()?.len() > reader::MAX_FILE_BYTES || is_plain_utf8(&mut file)?;
    file.rewind()?;
    if !is_text {
        Ok(Opened::Other(file))
    } else if part.page > Some(1) {
        Err(io::Error::other("only a PDF or a workbook has pages. Give a `line` or an `offset`"))
    } else {
        read_page(file, part.line, part.offset).map(Opened::Text)
    }
}

/// The whole file is checked, so that all its pages are read in the same way and their offsets agree.
fn is_plain_utf8(file: &mut File) -> io::Result<bool> {
    const CHUNK_BYTES: usize = 64 << 10;
    let (mut chunk, mut is_first) = (Vec::with_capacity(CHUNK_BYTES + 4), true);
    while Read::take(&mut *file, CHUNK_BYTES as u64).read_to_end(&mut chunk)? > 0 {
        if std::mem::take(&mut is_first) && (reader::is_document(&chunk) || chunk.contains(&0)) {
            return Ok(false);
        }
        match str::from_utf8(&chunk) {
            Ok(_) => chunk.clear(),
            // The rest of the last character is in the next chunk.
            Err(error) if error.error_len().is_none() => drop(chunk.drain(..error.valid_up_to())),
            Err(_) => return Ok(false),
        }
    }
    Ok(chunk.is_empty())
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
    if page.contains(&0) {
        let limit = reader::MAX_FILE_BYTES >> 20;
        return Err(io::Error::other(format!("it is a binary file, or a document over the limit of {limit} MiB")));
    }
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
