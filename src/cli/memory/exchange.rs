//! `memory import` and `memory export`: one JSON object a line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Owned, progress_bar};
use crate::cli::output::print;
use crate::clock::Millis;
use crate::config::saved_text;
use crate::memory::{KEPT, MAX_IMPORTED_BYTES, MemoryEntry, MemoryKind, Record};
use crate::{clock, memory};

/// One transaction takes up to this many entries, or this many bytes.
const BATCH: (usize, usize) = (2000, 1 << 20);
/// Room for the longest text, with every character escaped.
const MAX_LINE_BYTES: usize = 8 * MAX_IMPORTED_BYTES;
const MAX_NAME_BYTES: usize = 256;

/// A line as it is read. Other tools' files have further fields, and numbers for names.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    #[serde(alias = "Text", alias = "TEXT")]
    text: Option<String>,
    #[serde(alias = "Id", alias = "ID")]
    id: Value,
    #[serde(alias = "Conversation", alias = "CONVERSATION")]
    conversation: Value,
    #[serde(alias = "At", alias = "AT")]
    at: Value,
    #[serde(alias = "Kind", alias = "KIND")]
    kind: Value,
    #[serde(rename = "outside", alias = "Outside", alias = "OUTSIDE")]
    untrusted: Option<bool>,
    #[serde(alias = "Pinned", alias = "PINNED")]
    pinned: Value,
}

impl Line {
    fn into_entry(self, zone: &TimeZone, now: Millis) -> Result<MemoryEntry> {
        let text =
            memory::clean(&self.text.context("it has no \"text\"")?, MAX_IMPORTED_BYTES).map_err(anyhow::Error::msg)?;
        // Another tool's kinds mean nothing here.
        let kind = self.kind.as_str().and_then(|kind| MemoryKind::from_str(kind.trim(), true).ok());
        let kind = kind.filter(|kind| KEPT.contains(kind)).unwrap_or(MemoryKind::Imported);
        let (id, at) = (name(self.id, "id")?, time(&self.at, zone)?);
        // The key is made without our clock, so that importing a file again changes nothing.
        let entry = memory::new_entry(kind, text, name(self.conversation, "conversation")?, at.unwrap_or(0));
        Ok(MemoryEntry {
            key: if id.is_empty() { entry.key.clone() } else { id },
            at: at.unwrap_or(now),
            untrusted: self.untrusted.unwrap_or(false),
            pinned: self.pinned == true,
            ..entry
        })
    }
}

fn name(value: Value, field: &str) -> Result<String> {
    let name = match value {
        Value::Null => String::new(),
        Value::String(name) => name.trim().to_owned(),
        Value::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
            // Its last digits are lost by now, and it would take the place of another entry.
            Some(huge) if huge.abs() >= 9e15 => bail!("\"{field}\" is too long for a number; put it in quotes"),
            // A table with gaps exports 7 as 7.0, and this writes that as 7.
            Some(float) => float.to_string(),
            None => number.to_string(),
        },
        _ => bail!("\"{field}\" must be a text or a number"),
    };
    ensure!(name.len() <= MAX_NAME_BYTES, "\"{field}\" is longer than {MAX_NAME_BYTES} bytes");
    ensure!(!name.contains(char::is_control), "\"{field}\" holds a control character");
    Ok(name)
}

/// A time without an offset is local. A number counts seconds from 1970, or milliseconds if it is too large for that.
fn time(value: &Value, zone: &TimeZone) -> Result<Option<Millis>> {
    let counted = |number: f64| {
        Timestamp::from_millisecond(if number.abs() < 1e11 { number * 1000.0 } else { number } as i64).ok()
    };
    let time = match value {
        Value::Null => return Ok(None),
        Value::String(text) if text.trim().is_empty() => return Ok(None),
        Value::String(text) => {
            let local = || zone.to_timestamp(text.trim().parse::<DateTime>().ok()?).ok();
            // A short number in quotes is more likely a year.
            let quoted = || counted(text.trim().parse().ok().filter(|number| *number >= 1e8)?);
            text.trim().parse().ok().or_else(local).or_else(quoted)
        }
        _ => value.as_f64().and_then(counted),
    };
    let time = time.context("\"at\" must be a time such as 2026-03-04T09:00:00Z, or a day such as 2026-03-04")?;
    Ok(Some(time.as_millisecond()))
}

/// The file's entries, each with the bytes that have been read.
fn entries<'a>(
    mut file: &'a File,
    zone: &'a TimeZone,
) -> Result<impl Iterator<Item = Result<(MemoryEntry, u64)>> + 'a> {
    file.rewind()?;
    let (mut reader, mut line, mut number, mut read, now) = (BufReader::new(file), Vec::new(), 0, 0, clock::now());
    let mut next = move || loop {
        line.clear();
        number += 1;
        read += reader.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line)? as u64;
        if line.is_empty() {
            return Ok(None);
        }
        if let Some(entry) = parse(&line, zone, now).with_context(|| format!("line {number}"))? {
            return Ok(Some((entry, read)));
        }
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}

/// `None` for a blank line.
fn parse(line: &[u8], zone: &TimeZone, now: Millis) -> Result<Option<MemoryEntry>> {
    ensure!(line.len() <= MAX_LINE_BYTES, "it is longer than {} MiB", MAX_LINE_BYTES >> 20);
    let line = saved_text(line).map_err(anyhow::Error::msg)?.trim();
    if line.is_empty() {
        return Ok(None);
    }
    ensure!(!line.contains("}\r"), "lines end in a bare carriage return; save the file with LF or CRLF");
    ensure!(!line.starts_with('['), "this is a JSON array; `jq -c '.[]'` puts its objects on a line each");
    ensure!(line.starts_with('{'), r#"expected one JSON object on each line, such as {{"text": "..."}}"#);
    let line: Line =
        serde_json::from_str(line).map_err(|error| anyhow!("{}", error.to_string().replace(" line 1 ", " ")))?;
    line.into_entry(zone, now).map(Some)
}

/// What cannot be read twice, such as a pipe, is copied first.
fn open(path: &Path) -> Result<File> {
    let mut source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ if path.is_file() => return Ok(File::open(path)?),
        _ => Box::new(File::open(path)?),
    };
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut source, &mut copy)?;
    Ok(copy)
}

impl Owned {
    /// The whole file is checked before any of it is stored.
    pub(super) async fn import(&self, path: &Path) -> Result<()> {
        let file = open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let bar = progress_bar("Importing", file.metadata()?.len())?;
        let checked = entries(&file, &self.zone)?.try_for_each(|entry| entry.map(drop));
        checked.with_context(|| format!("nothing was imported from {}", path.display()))?;

        let (mut entries, mut imported, mut replaced) = (entries(&file, &self.zone)?.peekable(), 0, 0);
        while entries.peek().is_some() {
            let (mut batch, start) = (Vec::new(), bar.position());
            while batch.len() < BATCH.0
                && bar.position() - start < BATCH.1 as u64
                && let Some(entry) = entries.next()
            {
                let (entry, read) = entry?;
                batch.push(entry);
                bar.set_position(read);
            }
            imported += batch.len();
            let stored = self.transact(move |tx, memory| memory.import(tx, &batch)).await;
            replaced += stored.context("the import broke off; run it again, which repeats nothing")?;
        }
        bar.finish_and_clear();
        self.index().await?;
        let remark = if replaced > 0 {
            format!(" Of those, {replaced} took the place of one with the same id.")
        } else {
            String::new()
        };
        self.out.result(
            &json!({"imported": imported, "replaced": replaced}),
            format_args!("Entries imported: {imported}.{remark}"),
        )
    }

    pub(super) async fn export(&self) -> Result<()> {
        for kind in KEPT {
            let mut after = 0;
            loop {
                let page = self.transact(move |tx, memory| memory.after(tx, kind, after, 200)).await?;
                let Some(last) = page.last() else { break };
                after = last.seq;
                let lines = page.into_iter().map(|filed| Ok(serde_json::to_string(&Record::from(filed.entry))? + "\n"));
                print(&lines.collect::<Result<String>>()?)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_a_line_is_refused_or_its_export_imports_the_same() {
        let check = |line: &[u8]| {
            let Ok(Some(entry)) = parse(line, &TimeZone::UTC, 0) else { return false };
            let exported = serde_json::to_vec(&Record::from(entry.clone())).unwrap();
            assert_eq!(parse(&exported, &TimeZone::UTC, 0).unwrap(), Some(entry));
            true
        };
        let lines = [
            json!({"id": "D1:3", "conversation": 7.0, "at": "2023-05-08 13:56", "text": "Ann: hi\r\nthere"}),
            json!({"Text": "密", "kind": "Fact", "at": 1_700_000_000, "outside": true}),
            json!({"text": "a", "id": 3, "at": "9999-12-30T22:00:00Z"}),
        ];
        fuzzer::json(&lines, |line| check(line.to_string().as_bytes()));
        fuzzer::bytes(&lines.map(|line| line.to_string()).each_ref().map(String::as_bytes), check);
    }
}
