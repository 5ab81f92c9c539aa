//! `write_file` and `edit_file`. A change is on disk before it is reported, and a crash never leaves half a rewrite.

use std::borrow::Cow;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use cap_std::fs::{Dir, OpenOptions};
use cap_tempfile::TempFile;
use encoding_rs::{Encoding, UTF_8};
use serde::Deserialize;
use serde_json::json;

use super::scoped_path::{ScopedPath, ensure_regular, open_regular, read_whole};
use super::untrusted::{self, WriteKind};
use super::{MAX_FILE_BYTES, ensure_text, file_action, file_tool, too_large};
use crate::encoding::{self, encoding_of};
use crate::{Action, Caller, Disk, Intent, Output, Tool, parse_arguments};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WriteArguments {
    path: String,
    content: String,
    append: Option<bool>,
}

/// The aliases are the names that models know from other assistants.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EditArguments {
    path: String,
    #[serde(alias = "old_string", alias = "old_text")]
    old: String,
    #[serde(alias = "new_string", alias = "new_text")]
    new: String,
    #[serde(alias = "replace_all")]
    all: Option<bool>,
}

pub(super) fn write_tool() -> Arc<dyn Tool> {
    let properties = json!({"path": {"type": "string"}, "content": {"type": "string"}, "append": {"type": "boolean"}});
    let parameters = json!({"type": "object", "properties": properties, "required": ["path", "content"]});
    file_tool("write_file", "Create or replace a file, or append to it.", parameters, prepare_write)
}

pub(super) fn edit_tool() -> Arc<dyn Tool> {
    let text = json!({"type": "string"});
    let properties = json!({"path": text, "old": text, "new": text, "all": {"type": "boolean"}});
    let parameters = json!({"type": "object", "properties": properties, "required": ["path", "old", "new"]});
    let description = "Replace exact text in a file. It must be unique unless all is set.";
    file_tool("edit_file", description, parameters, prepare_edit)
}

fn prepare_write(arguments: &str, caller: &Caller) -> Result<Action, String> {
    let WriteArguments { path, content, append } = parse_arguments(arguments)?;
    let target = ScopedPath::find(&path, caller)?;
    let (name, append) = (target.name(), append.unwrap_or(false));
    let (verb, done) = if append { ("Append to", "Appended") } else { ("Write", "Wrote") };
    let intent = Intent {
        summary: format!("{verb} {name}:\n{content}"),
        repeatable: !append,
        needs: target.capabilities_to_write()?,
        ..Intent::default()
    };
    let mut report = format!("{done} {} bytes to {name}.", content.len());
    if let Some(workspace_file) = target.same_name_in_workspace(caller) {
        report.push_str(&format!(" The workspace's own {workspace_file} is another file, and is unchanged."));
    }
    let (caller, kind) = (caller.clone(), if append { WriteKind::Part } else { WriteKind::Whole });
    Ok(file_action(intent, format!("write {name}"), move || {
        let content = encode(&content, if append { present_encoding(&target, &content)? } else { UTF_8 })?;
        let write = || save(&target, &content, if append { append_to } else { replace });
        untrusted::write_and_mark(&caller, &target.location(), kind, write)?;
        Ok(Output::done(report))
    }))
}

fn prepare_edit(arguments: &str, caller: &Caller) -> Result<Action, String> {
    let EditArguments { path, old, new, all } = parse_arguments(arguments)?;
    if old.is_empty() {
        return Err("`old` is empty. To create a file or to append to one, use write_file.".into());
    }
    let target = ScopedPath::find(&path, caller)?;
    let (name, all) = (target.name(), all.unwrap_or(false));
    let summary = format!("In {name}, replace{}:\n{old}\nwith:\n{new}", if all { " every" } else { "" });
    let intent = Intent { summary, needs: target.capabilities_to_write()?, ..Intent::default() };
    let caller = caller.clone();
    Ok(file_action(intent, format!("edit {name}"), move || {
        let bytes = read_whole(&target.open_root()?, &target.relative)?;
        ensure_text(&bytes)?;
        let encoding = encoding_to_write(&bytes, old.is_ascii() && new.is_ascii())?;
        let (text, _) = encoding.decode_without_bom_handling(&bytes);
        if !encoding::encode(&text, encoding).is_ok_and(|again| *again == *bytes) {
            let name = encoding.name();
            return Err(io::Error::other(format!(
                "some of its bytes are not {name} text, and an edit would change them"
            )));
        }
        let (edited, count) = substitute(&text, &old, &new, all)?;
        let edited = encode(&edited, encoding)?;
        let write = || save(&target, &edited, replace);
        let untrusted = untrusted::write_and_mark(&caller, &target.location(), WriteKind::Part, write)?;
        let noun = if count == 1 { "occurrence" } else { "occurrences" };
        Ok(Output { untrusted, ..Output::done(format!("Replaced {count} {noun} in {name}.")) })
    }))
}

/// Tells a file's encoding from its start, so that what is appended matches the rest.
fn present_encoding(target: &ScopedPath, appended: &str) -> io::Result<&'static Encoding> {
    const SNIFFED_BYTES: usize = 1 << 20;
    let mut start = Vec::new();
    match open_regular(&target.open_root()?, &target.relative, OpenOptions::new().read(true)) {
        Ok(file) => file.take(SNIFFED_BYTES as u64).read_to_end(&mut start)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(UTF_8),
        Err(error) => return Err(error),
    };
    let whole_characters = if start.len() == SNIFFED_BYTES { crate::reader::page_break(&start) } else { start.len() };
    encoding_to_write(&start[..whole_characters], appended.is_ascii())
}

/// Refuses a change that a wrong guess would turn into damage. ASCII is the same in whatever may be guessed.
fn encoding_to_write(present: &[u8], is_change_ascii: bool) -> io::Result<&'static Encoding> {
    let encoding = encoding_of(present);
    let is_guessed = encoding != UTF_8 && Encoding::for_bom(present).is_none();
    if is_guessed && !is_change_ascii && encoding::may_be_damaged_utf8(present) {
        let name = encoding.name();
        return Err(io::Error::other(format!(
            "it reads as {name}, but may be UTF-8 with damaged bytes, so only ASCII text can be changed or added. \
             Mend those bytes first, or write to a new file"
        )));
    }
    Ok(encoding)
}

fn encode<'a>(text: &'a str, encoding: &'static Encoding) -> io::Result<Cow<'a, [u8]>> {
    encoding::encode(text, encoding).map_err(|missing| {
        let name = encoding.name();
        io::Error::other(format!(
            "its encoding is {name}, which has no {missing:?}. Leave that out, or write the whole file again, as UTF-8"
        ))
    })
}

/// Replaces `old`, and counts the replacements. Models write LF whatever they read, so LF also matches CRLF. The new
/// text gets the line ending of the line that it goes into, and all other bytes stay the same.
fn substitute(text: &str, old: &str, new: &str, all: bool) -> io::Result<(String, usize)> {
    let [plain, old, new] = [text, old, new].map(|text| text.replace("\r\n", "\n"));
    let count = plain.matches(&old).count();
    if count == 0 {
        return Err(io::Error::other("`old` is not in the file. Read it, and copy the text exactly"));
    } else if count > 1 && !all {
        return Err(io::Error::other(format!("`old` occurs {count} times. Add the text around it, or set `all`")));
    }
    let new_crlf = new.replace('\n', "\r\n");
    let (mut edited, mut rest, mut passed) = (String::new(), text, 0);
    let (mut line_end, mut is_crlf) = (0, text.contains("\r\n"));
    for (start, _) in plain.match_indices(&old) {
        let (before, found) = split_as_plain(rest, start - passed);
        if start >= line_end {
            let newline = found.find('\n');
            is_crlf = newline.map_or(is_crlf, |newline| found[..newline].ends_with('\r'));
            line_end = newline.map_or(usize::MAX, |newline| start + newline);
        }
        edited.extend([before, if is_crlf { &new_crlf } else { &new }]);
        if edited.len() > MAX_FILE_BYTES {
            return Err(too_large());
        }
        (rest, passed) = (split_as_plain(found, old.len()).1, start + old.len());
    }
    Ok((edited + rest, count))
}

/// Splits after `length` bytes, counting CRLF as one.
fn split_as_plain(text: &str, length: usize) -> (&str, &str) {
    text.split_at((0..length).fold(0, |at, _| at + 1 + usize::from(text.as_bytes()[at..].starts_with(b"\r\n"))))
}

fn save(target: &ScopedPath, content: &[u8], write: fn(&Dir, &Path, &[u8]) -> io::Result<()>) -> io::Result<()> {
    if content.len() > MAX_FILE_BYTES {
        return Err(too_large());
    }
    let (Some(parent), Some(name)) = (target.relative.parent(), target.relative.file_name()) else {
        return Err(io::Error::other("it is a folder"));
    };
    let root = target.open_root()?;
    root.create_dir_all(parent)?;
    let folder = root.open_dir(Path::new(".").join(parent))?;
    write(&folder, name.as_ref(), content)?;
    folder.open(".")?.sync_all()
}

fn append_to(folder: &Dir, name: &Path, content: &[u8]) -> io::Result<()> {
    Disk::of(folder)?.expect_room(content.len() as u64)?;
    let mut file = open_regular(folder, name, OpenOptions::new().append(true).create(true))?;
    file.write_all(content)?;
    file.sync_all()
}

fn replace(folder: &Dir, name: &Path, content: &[u8]) -> io::Result<()> {
    let existing = match folder.symlink_metadata(name) {
        Ok(existing) => ensure_regular(&existing).map(|()| Some(existing))?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    // Shrinking a file is always allowed, because someone without the shell has no other way to free space.
    if existing.as_ref().is_none_or(|existing| existing.len() < content.len() as u64) {
        Disk::of(folder)?.expect_room(content.len() as u64)?;
    }
    let mut temporary = TempFile::new(folder)?;
    if let Some(existing) = existing {
        temporary.as_file().set_permissions(existing.permissions())?;
    }
    temporary.write_all(content)?;
    temporary.as_file().sync_all()?;
    temporary.replace(name)
}

#[test]
fn fuzz_an_edit_changes_only_what_it_names() {
    fuzzer::text(&["one\r\ntwo é\r\n|e\r\nt|E\nT", "a\nb\r\r\na\n|a|密", "aaa|aa|"], |input| {
        let mut parts = input.splitn(3, '|');
        let [text, old, new] = [(); 3].map(|()| parts.next().unwrap_or_default());
        let Some(Ok((edited, _))) = (!old.is_empty()).then(|| substitute(text, old, new, true)) else { return false };
        let [plain, old, new] = [text, old, new].map(|text| text.replace("\r\n", "\n"));
        assert_eq!(edited.replace('\r', ""), plain.replace(&old, &new).replace('\r', ""));
        true
    });
}
