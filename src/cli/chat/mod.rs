//! `chat`: a conversation at the terminal, or answers for a script.

mod attachments;
mod markdown;
mod screen;
mod terminal;

use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use channels::Purpose;
use serde_json::json;
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::attachments::{ATTACH, Attachments, path_to_attach};
use self::screen::{Screen, styled};
use self::terminal::{Heard, Terminal};
use super::Exit;
use super::editor::{Aids, Editor, Typed, is_interactive};
use super::output::{Output, note, print};
use crate::control::MAX_MESSAGE_BYTES;
use crate::home::Home;
use crate::ingress::COMMANDS;

const EXIT_NEEDS_APPROVAL: u8 = 3;
const EXIT_INTERRUPTED: u8 = 130;
/// After Ctrl-C, how long we wait to hear that the work has stopped.
const STOP_WITHIN: Duration = Duration::from_secs(3);
const WAYS_OUT: [&str; 2] = ["/exit", "/quit"];

#[derive(clap::Args, Default)]
pub struct Flags {
    /// Send this, print the answer and exit; - is all of stdin
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    message: Option<String>,
    /// Attach a file to the first message; may be repeated
    #[arg(short, long, value_name = "PATH")]
    file: Vec<PathBuf>,
}

pub async fn run(flags: Flags, home: &Home, out: Output) -> Result<()> {
    let message = flags.message.map(read_message).transpose()?;
    let mut attachments = Attachments::default();
    flags.file.iter().try_for_each(|path| attachments.add(path))?;
    let mut chat =
        Chat { terminal: Terminal::open(home).await?, interrupts: signal(SignalKind::interrupt())?, attachments };
    let outcome = match message {
        Some(message) => chat.answer(&message, out).await.and_then(exit_code),
        None if is_interactive() && !out.json => chat.converse().await,
        None => chat.answer_lines(out).await,
    };
    let closed = chat.terminal.close().await;
    outcome.and(closed)
}

fn read_message(mut message: String) -> Result<String> {
    if message == "-" {
        let mut bytes = Vec::new();
        std::io::stdin().take(MAX_MESSAGE_BYTES as u64 + 1).read_to_end(&mut bytes).context("cannot read stdin")?;
        ensure!(bytes.len() <= MAX_MESSAGE_BYTES, "stdin holds more than the 1 MiB that a message may have");
        message = String::from_utf8(bytes).context("stdin is not UTF-8 text")?.replace('\u{feff}', "");
    }
    ensure!(!message.trim().is_empty(), "the message is empty");
    Ok(message)
}

fn exit_code(ending: Purpose) -> Result<()> {
    match ending {
        Purpose::Failure => bail!(Exit(1)),
        Purpose::Question => bail!(Exit(EXIT_NEEDS_APPROVAL)),
        _ => Ok(()),
    }
}

struct Chat {
    terminal: Terminal,
    interrupts: Signal,
    attachments: Attachments,
}

impl Chat {
    /// Says `text`, and shows what comes until the last word on it. `None` if Ctrl-C stopped the work.
    async fn turn(&mut self, text: &str, mut show: impl FnMut(&Heard) -> Result<()>) -> Result<Option<Purpose>> {
        self.terminal.say(text, self.attachments.take()).await?;
        tokio::select! {
            ending = last_word(&mut self.terminal, &mut show) => return ending.map(Some),
            _ = self.interrupts.recv() => {}
        }
        self.terminal.say("/stop", Vec::new()).await?;
        let stopped = tokio::time::timeout(STOP_WITHIN, last_word(&mut self.terminal, &mut show)).await;
        stopped.context("the daemon did not confirm the stop")?.map(|_| None)
    }

    /// The answer alone goes to stdout.
    async fn answer(&mut self, text: &str, out: Output) -> Result<Purpose> {
        let show = |heard: &Heard| match heard {
            Heard::Message { text, purpose, ends_turn: true } if out.json || *purpose == Purpose::Answer => {
                out.result(&json!({ "kind": purpose, "text": text }), text)
            }
            Heard::Message { text, .. } => {
                note(text);
                Ok(())
            }
            Heard::Draft(_) | Heard::DraftCleared | Heard::Calling(_) | Heard::SecretWanted => Ok(()),
        };
        self.turn(text, show).await?.context(Exit(EXIT_INTERRUPTED))
    }

    /// Each line is a message. A failure ends the run, since later lines may build on it.
    async fn answer_lines(&mut self, out: Output) -> Result<()> {
        let (mut editor, mut ending) = (Editor::plain(), Purpose::Answer);
        while ending != Purpose::Failure {
            let typed = tokio::select! {
                typed = editor.read("", Aids::default()) => typed?,
                _ = self.interrupts.recv() => bail!(Exit(EXIT_INTERRUPTED)),
            };
            let Typed::Line(line) = typed else { break };
            match line.trim() {
                "" => {}
                line if WAYS_OUT.contains(&line) => break,
                line if let Some(path) = path_to_attach(line) => self.attachments.add(&path)?,
                line => ending = self.answer(line, out).await?,
            }
        }
        exit_code(ending)
    }

    async fn converse(&mut self) -> Result<()> {
        print(&format!("{}\n\n", styled("/help lists the commands. Ctrl-C stops an answer, Ctrl-D leaves.", None)))?;
        let (mut editor, mut was_interrupted) = (Editor::new()?, false);
        loop {
            let line = match self.prompt(&mut editor).await? {
                Typed::Line(line) => line,
                Typed::Interrupt if !was_interrupted => {
                    was_interrupted = true;
                    print(&format!("{}\n", styled("Ctrl-C again leaves.", None)))?;
                    continue;
                }
                Typed::Interrupt | Typed::End => return Ok(()),
            };
            was_interrupted = false;
            match line.trim() {
                "" => {}
                line if WAYS_OUT.contains(&line) => return Ok(()),
                line if let Some(path) = path_to_attach(line) => match self.attachments.add(&path) {
                    Ok(()) => note("It will go with your next message."),
                    Err(error) => note(format_args!("{error:#}")),
                },
                line if line.len() > MAX_MESSAGE_BYTES => note("A message may have 1 MiB; put the rest in a file."),
                line => {
                    let mut screen = Screen::default();
                    print(&screen.wait())?;
                    self.turn(line, |heard| print(&screen.show(heard))).await?;
                }
            }
        }
    }

    /// Reads a line. What arrives meanwhile, such as a late result, appears above it.
    async fn prompt(&mut self, editor: &mut Editor) -> Result<Typed> {
        let mut printer = editor.printer();
        let mut show = |text: String| match &mut printer {
            Some(printer) => Ok(printer.print(format!("{text}\n\n"))?),
            None => print(&format!("{text}\n\n")),
        };
        let commands = COMMANDS.iter().map(|command| format!("/{}", command.name));
        let completions = commands.chain([ATTACH, WAYS_OUT[0]].map(String::from)).collect();
        let is_secret = self.terminal.wants_secret;
        let mut typing =
            std::pin::pin!(editor.read(if is_secret { "secret> " } else { "> " }, Aids { is_secret, completions }));
        loop {
            let heard = tokio::select! {
                typed = &mut typing => return typed,
                heard = self.terminal.hear() => heard,
            };
            match heard {
                Ok(Heard::Message { text, purpose, .. }) => show(styled(text.trim(), Some(purpose)))?,
                Ok(Heard::Draft(_) | Heard::DraftCleared | Heard::Calling(_) | Heard::SecretWanted) => {}
                Err(error) => {
                    // Only the end of the line gives the terminal its usual mode back.
                    show(styled("The chat has ended. Press Enter.", Some(Purpose::Failure)))?;
                    return typing.await.and(Err(error));
                }
            }
        }
    }
}

async fn last_word(terminal: &mut Terminal, show: &mut impl FnMut(&Heard) -> Result<()>) -> Result<Purpose> {
    loop {
        let heard = terminal.hear().await?;
        show(&heard).inspect_err(|_| terminal.withhold_receipt())?;
        if let Heard::Message { purpose, ends_turn: true, .. } = heard {
            return Ok(purpose);
        }
    }
}
