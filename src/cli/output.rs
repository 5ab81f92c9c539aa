//! What commands print. Results go to stdout and remarks to stderr, and neither can steer the terminal.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use serde::Serialize;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `value` for a program, or `text` for a person.
    pub fn result(self, value: &impl Serialize, text: impl Display) -> Result<()> {
        let text = if self.json { serde_json::to_string_pretty(value)? } else { text.to_string() };
        print(&format!("{}\n", inert(text.trim_end())))
    }
}

/// Nobody reads stdout any more.
#[derive(Debug)]
pub struct Closed;

impl Display for Closed {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("stdout is closed")
    }
}

/// Writes to stdout at once and as it is.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(error).context(Closed),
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
