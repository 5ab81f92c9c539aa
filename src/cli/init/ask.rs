//! The questions of `init`. When nobody is asked, every answer is empty, which stands for the default.

use anyhow::{Result, bail};

use crate::cli::editor::{Aids, Editor, Typed, is_interactive};
use crate::cli::output::{note, table};

/// A longer list is cut, and found in by typing part of a name.
const MAX_CHOICES_SHOWN: usize = 25;

pub struct Asker {
    editor: Option<Editor>,
}

impl Asker {
    pub fn new(asks: bool) -> Result<Self> {
        Ok(Self { editor: asks.then(Editor::new).transpose()? })
    }

    pub fn asks(&self) -> bool {
        self.editor.is_some()
    }

    /// Shows a fault to someone who can try again. With nobody to ask, it ends the command.
    pub fn forgive(&self, fault: anyhow::Error) -> Result<()> {
        if !self.asks() || fault.is::<Cancelled>() {
            return Err(fault);
        }
        note(format_args!("That did not work: {fault:#}\n"));
        Ok(())
    }

    pub async fn text(&mut self, question: &str) -> Result<Option<String>> {
        self.ask(question, Aids::default()).await
    }

    pub async fn secret(&mut self, question: &str) -> Result<Option<String>> {
        self.ask(question, Aids { is_secret: true, ..Aids::default() }).await
    }

    /// The default is yes.
    pub async fn confirm(&mut self, question: &str) -> Result<bool> {
        loop {
            match self.text(&format!("{question} [Y/n]")).await?.map(|answer| answer.to_lowercase()).as_deref() {
                None | Some("y" | "yes") => return Ok(true),
                Some("n" | "no") => return Ok(false),
                Some(_) => note("Answer y or n."),
            }
        }
    }

    /// Takes a choice's number, its name, or a part of its name. Text that matches none is returned as it is.
    pub async fn choose(
        &mut self,
        question: &str,
        choices: &[Choice],
        default: Option<&str>,
    ) -> Result<Option<String>> {
        let question = default.map_or(question.to_owned(), |default| format!("{question} [{default}]"));
        let mut offered: Vec<&Choice> = choices.iter().collect();
        while self.asks() {
            show(&offered);
            let completions = choices.iter().map(|choice| choice.name.clone()).collect();
            let Some(answer) = self.ask(&question, Aids { completions, ..Aids::default() }).await? else { break };
            let by_number = answer.parse::<usize>().ok().and_then(|number| offered.get(number.checked_sub(1)?));
            let by_name = choices.iter().find(|choice| choice.name.eq_ignore_ascii_case(&answer));
            if let Some(choice) = by_name.or(by_number.copied()) {
                return Ok(Some(choice.name.clone()));
            }
            let part = answer.to_lowercase();
            offered = choices.iter().filter(|choice| choice.name.to_lowercase().contains(&part)).collect();
            match offered[..] {
                [] => return Ok(Some(answer)),
                [only] => return Ok(Some(only.name.clone())),
                _ => {}
            }
        }
        Ok(default.map(str::to_owned))
    }

    async fn ask(&mut self, question: &str, aids: Aids) -> Result<Option<String>> {
        let Some(editor) = &mut self.editor else { return Ok(None) };
        match editor.read(&format!("{question}: "), aids).await? {
            Typed::Line(line) => Ok(Some(line.trim().to_owned()).filter(|answer| !answer.is_empty())),
            Typed::End if !is_interactive() => {
                self.editor = None;
                Ok(None)
            }
            Typed::End | Typed::Interrupt => bail!(Cancelled),
        }
    }
}

pub struct Choice {
    pub name: String,
    pub remark: String,
}

fn show(choices: &[&Choice]) {
    let rows = choices.iter().zip(1..=MAX_CHOICES_SHOWN);
    let rows: Vec<_> =
        rows.map(|(choice, number)| [format!("{number:>3}"), choice.name.clone(), choice.remark.clone()]).collect();
    if !rows.is_empty() {
        note(table(&rows));
    }
    if choices.len() > rows.len() {
        note(format_args!("     and {} more; type part of a name to find one", choices.len() - rows.len()));
    }
}

#[derive(Debug)]
struct Cancelled;

impl std::fmt::Display for Cancelled {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("set-up was cancelled; `steadyclaw init` takes it up again")
    }
}
