//! `sessions list|show|export|delete`

use anyhow::Result;
use durable::SessionId;
use jiff::Timestamp;
use providers::Message;
use serde_json::{Value, json};

use super::output::{Output, listing, note, print, span};
use crate::config::Config;
use crate::control::Admin;
use crate::conversations::{SessionInfo, TranscriptEntry};
use crate::home::Home;
use crate::memory::{Indexing, Memories};
use crate::{clock, conversations};

const EXPORT_PAGE: i64 = 200;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show conversations, the newest first
    List {
        /// Show those in which jobs, sub-agents and missions work instead
        #[arg(long)]
        tasks: bool,
        #[command(flatten)]
        page: Page,
    },
    /// Show the end of one
    Show {
        /// As `sessions list` shows it
        id: SessionId,
        #[command(flatten)]
        page: Page,
    },
    /// Print all of one, as lines of JSON
    Export {
        /// As `sessions list` shows it
        id: SessionId,
    },
    /// Delete what was said in one, with its summaries, received files and copies in tasks. Facts that were saved stay
    Delete {
        /// As `sessions list` shows it
        id: SessionId,
    },
}

#[derive(clap::Args)]
pub struct Page {
    /// How many to show
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(i64).range(1..=10_000))]
    limit: i64,
    /// Go on from this number
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    before: Option<i64>,
}

pub async fn run(command: Command, home: &Home, out: Output) -> Result<()> {
    let admin = Admin::visit(home).await?;
    match command {
        Command::List { tasks, page } => list(&admin, tasks, page, out).await,
        Command::Show { id, page } => show(&admin, id, page, out).await,
        Command::Export { id } => export(&admin, id).await,
        Command::Delete { id } => {
            let memories = Memories::new(home, &Config::load_for_memory(home)?, admin.store().clone(), Indexing::Here)?;
            let (eraser, remarks) = (memories.clone(), memories.remarks_on_copies()?);
            admin.transact(move |tx| eraser.erase_session(tx, id)).await?;
            memories.finish_erasing().await?;
            remarks.iter().for_each(note);
            out.result(&json!({ "deleted": id }), format_args!("Deleted session {id}."))
        }
    }
}

async fn list(admin: &Admin, of_tasks: bool, Page { limit, before }: Page, out: Output) -> Result<()> {
    let limit = limit as usize;
    let mut sessions = admin
        .transact(move |tx| conversations::sessions_before(tx, before.unwrap_or(i64::MAX), limit + 1, of_tasks))
        .await?;
    if sessions.len() > limit {
        sessions.truncate(limit);
        note(format_args!("There are more: add --before {}", sessions[limit - 1].id));
    }
    let rows =
        sessions.iter().map(|SessionInfo { id, agent, channel, chat, thread, scope, active_at, entries, .. }| {
            let chat = if thread.is_empty() { chat.clone() } else { format!("{chat}/{thread}") };
            let idle = span(clock::now() - active_at);
            [id.to_string(), agent.clone(), channel.clone(), chat, scope.clone(), entries.to_string(), idle]
        });
    let text = listing(["ID", "AGENT", "CHANNEL", "CHAT", "SCOPE", "ENTRIES", "IDLE"], rows);
    out.result(&sessions, text.as_deref().unwrap_or("There are no conversations yet."))
}

async fn show(admin: &Admin, id: SessionId, Page { limit, before }: Page, out: Output) -> Result<()> {
    let (info, lines) = admin.transact(move |tx| conversations::session_page(tx, id, before, limit)).await?;
    if let Some(first) = lines.first().filter(|first| info.has_entries_before(first.seq)) {
        note(format_args!("There is more: add --before {}", first.seq));
    }
    let mut text = info.summary.as_ref().map_or_else(String::new, |summary| format!("Summary: {summary}\n\n"));
    for line in &lines {
        let message = line.message()?;
        let calls = if let Message::Assistant(reply) = &message { reply.calls.as_slice() } else { &[] };
        let calls: String = calls.iter().map(|call| format!("\n→ {} {}", call.name, call.arguments)).collect();
        // Indented, so that no message can pass for the start of another.
        let body = format!("{}{calls}", message.text()).trim().replace('\n', "\n    ");
        text += &format!("{} {}: {body}\n", line.seq, line.speaker());
    }
    let entries = lines.iter().map(record).collect::<Result<Vec<_>>>()?;
    out.result(&json!({"session": info, "entries": entries}), if text.is_empty() { "Nothing was said." } else { &text })
}

async fn export(admin: &Admin, id: SessionId) -> Result<()> {
    let SessionInfo { entries, end, .. } = admin.transact(move |tx| conversations::session_info(tx, id)).await?;
    for first in (end - entries..end).step_by(EXPORT_PAGE as usize) {
        let lines = admin.transact(move |tx| conversations::read_entries(tx, id, first, first + EXPORT_PAGE)).await?;
        print(&lines.iter().map(|line| Ok(format!("{}\n", record(line)?))).collect::<Result<String>>()?)?;
    }
    Ok(())
}

fn record(line: &TranscriptEntry) -> Result<Value> {
    let TranscriptEntry { seq, kind, person, untrusted, at, .. } = line;
    let (at, message) = (Timestamp::from_millisecond(*at)?, line.message()?);
    let text = message.text();
    Ok(
        json!({"seq": seq, "kind": kind, "person": person, "outside": untrusted, "at": at, "text": text, "message": message}),
    )
}
