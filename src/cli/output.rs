//! What commands print. Results go to stdout and remarks to stderr, and neither can steer the terminal.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::Exit;
use crate::clock::Millis;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `value` for a program, or `text` for a person.
    pub fn result(self, value: &impl Serialize, text: impl Display) -> Result<()> {
        let text = if self.json { serde_json::to_string(value)? } else { inert(text.to_string().trim_end()) };
        print(&format!("{text}\n"))
    }
}

/// Writes to stdout at once and as it is.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        // Whoever read our output has seen enough, as with `| head`.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(error).context(Exit(0)),
        result => result.context("cannot write to stdout"),
    }
}

/// A line on stderr.
pub fn note(text: impl Display) {
    if let Err(error) = writeln!(std::io::stderr(), "{}", inert(&text.to_string())) {
        tracing::debug!(%error, "cannot write to stderr");
    }
}

/// Without the characters that move the cursor, start an escape sequence or reverse the text after them.
pub fn inert(text: &str) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().filter(|&c| matches!(c, '\n' | '\t') || !steers(c)).collect()
}

/// Lines up the columns. A cell stays on its line, whoever wrote it.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let flatten = |cell: &String| inert(cell).replace(['\n', '\t'], " ");
    let rows: Vec<[String; N]> = rows.iter().map(|row| row.each_ref().map(flatten)).collect();
    let widths: [usize; N] = std::array::from_fn(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0));
    let pad = |(cell, width): (&String, usize)| format!("{cell}{}", " ".repeat(width - cell.width() + 2));
    let lines = rows.iter().map(|row| row.iter().zip(widths).map(pad).collect::<String>().trim_end().to_owned());
    lines.collect::<Vec<_>>().join("\n")
}

/// A table under its column names. `None` if it has no rows.
pub fn listing<const N: usize>(columns: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Option<String> {
    let rows: Vec<_> = [columns.map(str::to_owned)].into_iter().chain(rows).collect();
    (rows.len() > 1).then(|| table(&rows))
}

/// In its largest whole unit.
pub fn span(millis: Millis) -> String {
    match millis.max(0) / 1000 {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_can_neither_break_its_row_nor_steer_the_terminal() {
        let rows = [["李明", "1"], ["a\nb\x1b[2J\u{202e}", "2"]].map(|row| row.map(str::to_owned));
        assert_eq!(table(&rows), "李明    1\na b[2J  2");
    }
}
