//! `search_files`: lists files, or finds names and lines. It follows no link.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::Dir;
use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::json;

use super::read::PAGE_BYTES;
use super::scoped_path::{ScopedPath, read_whole};
use super::untrusted::read_is_untrusted;
use super::{ensure_text, file_action, file_tool, read_only_intent};
use crate::{Action, Caller, Output, Tool, parse_arguments};

const MAX_ENTRIES: usize = 100_000;
const MAX_SEARCHED_BYTES: usize = 256 << 20;
const MAX_PATTERN_BYTES: usize = 1000;
const EXCERPT_BYTES: usize = 240;

/// Generated folders would drown the results, so they are searched only when the path names them.
const GENERATED: [&str; 4] = [".git", ".venv", "__pycache__", "node_modules"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    #[serde(alias = "query")]
    pattern: Option<String>,
    path: Option<String>,
}

pub(super) fn tool() -> Arc<dyn Tool> {
    let description = "Find file names and lines by regex, ignoring case. With no pattern, list the files.";
    let parameters =
        json!({"type": "object", "properties": {"pattern": {"type": "string"}, "path": {"type": "string"}}});
    file_tool("search_files", description, parameters, prepare)
}

fn prepare(arguments: &str, caller: &Caller) -> Result<Action, String> {
    let Arguments { pattern, path } = parse_arguments(arguments)?;
    let target = ScopedPath::find(&path.unwrap_or_default(), caller)?;
    let (name, pattern) = (target.name(), pattern.filter(|pattern| !pattern.is_empty()));
    let summary = match &pattern {
        Some(long) if long.len() > MAX_PATTERN_BYTES => {
            return Err(format!("The limit for a pattern is {MAX_PATTERN_BYTES} bytes."));
        }
        Some(pattern) => format!("Search {name} for {pattern}"),
        None => format!("List {name}"),
    };
    let caller = caller.clone();
    Ok(file_action(read_only_intent(summary), format!("search {name}"), move || {
        let compile = |pattern: String| RegexBuilder::new(&pattern).case_insensitive(true).build();
        let pattern = pattern.map(compile).transpose().map_err(io::Error::other)?;
        let root = target.open_root()?;
        let (found, quoted) = (String::new(), Vec::new());
        let mut search =
            Search { root, target: &target, pattern, found, quoted, entries: 0, searched_bytes: 0, skipped: 0 };
        search.run()?;
        let Search { found, quoted, .. } = search;
        let untrusted =
            read_is_untrusted(&caller, |marks| marks.are_named_in(&found) || quoted.iter().any(|it| marks.covers(it)));
        Ok(Output { untrusted, ..Output::done(found) })
    }))
}

struct Search<'a> {
    root: Dir,
    target: &'a ScopedPath,
    pattern: Option<Regex>,
    found: String,
    /// The files that `found` quotes a line from.
    quoted: Vec<PathBuf>,
    entries: usize,
    searched_bytes: usize,
    /// How many files and folders could not be read as text.
    skipped: usize,
}

impl Search<'_> {
    fn run(&mut self) -> io::Result<()> {
        let start = &self.target.relative;
        if self.root.metadata(Path::new(".").join(start))?.is_dir() {
            self.walk(start);
        } else {
            self.visit_file(start)?;
        }
        if self.found.is_empty() {
            self.found.push_str("Nothing was found.\n");
        }
        if self.is_at_limit() {
            self.found.push_str("[The search stopped at its limit. Narrow the path or the pattern.]\n");
        }
        if self.skipped > 0 {
            self.found += &format!("[Files skipped as binary, too large or unreadable: {}.]\n", self.skipped);
        }
        Ok(())
    }

    fn is_at_limit(&self) -> bool {
        self.found.len() > PAGE_BYTES || self.entries > MAX_ENTRIES || self.searched_bytes > MAX_SEARCHED_BYTES
    }

    /// The walk is breadth first, so that reaching a limit leaves out the deepest files.
    fn walk(&mut self, start: &Path) {
        let mut folders = VecDeque::from([start.to_owned()]);
        while let Some(folder) = folders.pop_front().filter(|_| !self.is_at_limit()) {
            let Ok(entries) = self.list(&folder) else {
                self.skipped += 1;
                continue;
            };
            let count = entries.len();
            for (name, is_folder) in entries {
                let path = folder.join(&name);
                if self.is_at_limit() {
                    return;
                } else if !is_folder {
                    self.skipped += usize::from(self.visit_file(&path).is_err());
                } else if GENERATED.iter().any(|generated| name == *generated) {
                    self.report_name(&path, "/ (not searched)");
                } else {
                    folders.push_back(path);
                }
            }
            if count == 0 && folder != start {
                self.report_name(&folder, "/");
            }
            self.entries += count;
        }
    }

    /// Lists a folder's entries in order, each with whether it is a folder.
    fn list(&self, folder: &Path) -> io::Result<Vec<(std::ffi::OsString, bool)>> {
        let mut entries = Vec::new();
        for entry in self.root.read_dir(Path::new(".").join(folder))?.take(MAX_ENTRIES + 1) {
            let entry = entry?;
            let kind = entry.file_type()?;
            if kind.is_dir() || kind.is_file() {
                entries.push((entry.file_name(), kind.is_dir()));
            }
        }
        entries.sort();
        Ok(entries)
    }

    fn report_name(&mut self, path: &Path, suffix: &str) {
        let name = self.target.name_of(path);
        if self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(&name)) {
            self.found += &format!("{name}{suffix}\n");
        }
    }

    fn visit_file(&mut self, path: &Path) -> io::Result<()> {
        self.report_name(path, "");
        let Some(pattern) = &self.pattern else { return Ok(()) };
        let bytes = read_whole(&self.root, path)?;
        self.searched_bytes += bytes.len();
        ensure_text(&bytes)?;
        let (name, text) = (self.target.name_of(path), crate::encoding::decode(&bytes).0);
        let found_before = self.found.len();
        for (line, number) in text.lines().zip(1..) {
            if let Some(hit) = pattern.find(line) {
                self.found += &format!("{name}:{number}: {}\n", excerpt(line, hit.start()));
                if self.found.len() > PAGE_BYTES {
                    break;
                }
            }
        }
        self.quoted.extend((self.found.len() > found_before).then(|| self.target.root.join(path)));
        Ok(())
    }
}

/// Returns the line or, if it is long, the part around `hit`.
fn excerpt(line: &str, hit: usize) -> String {
    let start = hit.saturating_sub(EXCERPT_BYTES / 3).min(line.len().saturating_sub(EXCERPT_BYTES));
    let (start, end) = (line.floor_char_boundary(start), line.ceil_char_boundary(start + EXCERPT_BYTES));
    let mark = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", mark(start > 0), &line[start..end], mark(end < line.len()))
}
