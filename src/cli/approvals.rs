//! `approvals`: the calls that wait for a yes or a no.

use anyhow::{Error, Result};
use clap::{Subcommand, ValueEnum};
use durable::{CallId, Sender};
use serde_json::json;

use super::output::Output;
use crate::approvals::{Approval, Verdict};
use crate::control::Admin;
use crate::home::Home;
use crate::quoting::visible;
use crate::{approvals, queue};

#[derive(Subcommand)]
pub enum Command {
    /// Show what is waiting, the oldest first
    List {
        /// How many to show
        #[arg(long, default_value_t = DEFAULT_LIMIT)]
        limit: u32,
    },
    /// Let a call run
    Approve {
        /// As `approvals list` shows it
        id: CallId,
        /// How far the approval reaches
        #[arg(value_enum, ignore_case = true, default_value_t = Window::Once)]
        window: Window,
    },
    /// Refuse a call
    Deny {
        /// As `approvals list` shows it
        id: CallId,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Window {
    /// Exactly the action that is shown
    Once,
    /// Also grant what it needs in its conversation, until /new
    Chat,
    /// Also grant that to its skill
    Skill,
    /// Also grant that for good
    Always,
}

const DEFAULT_LIMIT: u32 = 50;

pub async fn run(command: Option<Command>, home: &Home, out: Output) -> Result<()> {
    let admin = Admin::visit(home).await?;
    let (id, verdict) = match command.unwrap_or(Command::List { limit: DEFAULT_LIMIT }) {
        Command::List { limit } => return list(&admin, limit, out).await,
        Command::Approve { id, window: Window::Once } => (id, Verdict::Once),
        Command::Approve { id, window: Window::Chat } => (id, Verdict::Chat),
        Command::Approve { id, window: Window::Skill } => (id, Verdict::Skill),
        Command::Approve { id, window: Window::Always } => (id, Verdict::Always),
        Command::Deny { id } => (id, Verdict::Deny),
    };
    let done = admin
        .transact(move |tx| approvals::resolve_approval(tx, id, verdict, &Sender::owner(), None)?.map_err(Error::msg))
        .await?;
    let waits = verdict != Verdict::Deny && !admin.is_shared() && !admin.is_served().await?;
    let text = format!("{done}{}", if waits { " It runs when steadyclaw next does." } else { "" });
    out.result(&json!({"id": id, "approved": verdict != Verdict::Deny}), text)
}

async fn list(admin: &Admin, limit: u32, out: Output) -> Result<()> {
    let (waiting, counts) =
        admin.transact(move |tx| Ok((approvals::list_approvals(tx, limit)?, queue::queue_counts(tx)?))).await?;
    let footer = match counts.awaiting_approval {
        0 => "Nothing is waiting for approval.".into(),
        all if all > waiting.len() => format!("{} more are waiting; --limit shows them.", all - waiting.len()),
        _ => "Answer with `steadyclaw approvals approve ID [chat|skill|always]` or `approvals deny ID`.".into(),
    };
    out.result(&waiting, waiting.iter().map(describe).chain([footer]).collect::<String>())
}

/// All of the action, indented so that none of it can pass for our own lines.
fn describe(Approval { id, chat, person, action, question, .. }: &Approval) -> String {
    let indented = |text: &str| visible(text).replace('\n', "\n    ");
    let grant = question.offer().map(|offer| format!("  A lasting approval grants:\n    {}\n", indented(&offer)));
    format!("Call {id}, for {person} in {chat}:\n    {}\n{}\n", indented(action), grant.unwrap_or_default())
}
