//! Reads lines: with editing, history and completion from a terminal, and plainly from anything else.

use std::borrow::Cow;
use std::io::{BufRead, IsTerminal, Read};

use anyhow::{Context as _, Result, ensure};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::history::MemHistory;
use rustyline::validate::Validator;
use rustyline::{ColorMode, CompletionType, Config, Context, ExternalPrinter, Helper};

use super::output::note;
use crate::control::MAX_MESSAGE_BYTES;

pub enum Typed {
    Line(String),
    /// Ctrl-C.
    Interrupt,
    /// Ctrl-D, or the end of a pipe.
    End,
}

/// What the editor does for the person who types.
#[derive(Default)]
pub struct Aids {
    /// Shows stars, and keeps the line out of the history.
    pub is_secret: bool,
    /// What Tab completes to.
    pub completions: Vec<String>,
}

pub struct Editor {
    /// Away while a line is being read.
    terminal: Option<rustyline::Editor<Aids, MemHistory>>,
}

pub fn is_interactive() -> bool {
    std::io::stdin().is_terminal() && std::io::stdout().is_terminal()
}

impl Editor {
    pub fn new() -> Result<Self> {
        // The stars count as colour, so NO_COLOR must not switch them off.
        let config = Config::builder().color_mode(ColorMode::Forced).completion_type(CompletionType::List).build();
        let open = || rustyline::Editor::with_history(config, MemHistory::new());
        Ok(Self { terminal: is_interactive().then(open).transpose().context("cannot use this terminal")? })
    }

    pub fn plain() -> Self {
        Self { terminal: None }
    }

    /// Prints above a line that is being typed, if the terminal can.
    pub fn printer(&mut self) -> Option<Box<dyn ExternalPrinter + Send>> {
        Some(Box::new(self.terminal.as_mut()?.create_external_printer().ok()?))
    }

    /// Waits on another thread, so that a daemon in this process keeps working.
    pub async fn read(&mut self, prompt: &str, aids: Aids) -> Result<Typed> {
        let prompt = prompt.to_owned();
        let Some(mut terminal) = self.terminal.take() else {
            if !prompt.is_empty() {
                note(prompt.trim_end());
            }
            return tokio::task::spawn_blocking(read_plainly).await?;
        };
        let is_secret = aids.is_secret;
        terminal.set_helper(Some(aids));
        let (line, mut terminal) = tokio::task::spawn_blocking(move || (terminal.readline(&prompt), terminal)).await?;
        if let (Ok(line), false) = (&line, is_secret) {
            terminal.add_history_entry(line)?;
        }
        self.terminal = Some(terminal);
        match line {
            Ok(line) => Ok(Typed::Line(line)),
            Err(ReadlineError::Interrupted) => Ok(Typed::Interrupt),
            Err(ReadlineError::Eof) => Ok(Typed::End),
            Err(error) => Err(error).context("cannot read from the terminal"),
        }
    }
}

fn read_plainly() -> Result<Typed> {
    let mut line = String::new();
    let length =
        std::io::stdin().lock().take(MAX_MESSAGE_BYTES as u64 + 1).read_line(&mut line).context("cannot read stdin")?;
    ensure!(length <= MAX_MESSAGE_BYTES, "a line on stdin is longer than 1 MiB");
    Ok(if length == 0 { Typed::End } else { Typed::Line(line.trim_start_matches('\u{feff}').to_owned()) })
}

impl Completer for Aids {
    type Candidate = String;

    fn complete(&self, line: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<String>)> {
        Ok((0, self.completions.iter().filter(|word| word.starts_with(&line[..cursor])).cloned().collect()))
    }
}

impl Highlighter for Aids {
    fn highlight<'l>(&self, line: &'l str, _cursor: usize) -> Cow<'l, str> {
        if self.is_secret { "*".repeat(line.chars().count()).into() } else { line.into() }
    }

    fn highlight_char(&self, _line: &str, _cursor: usize, _kind: CmdKind) -> bool {
        self.is_secret
    }
}

impl Hinter for Aids {
    type Hint = String;
}

impl Validator for Aids {}

impl Helper for Aids {}
