//! `audit`: the latest tool calls, and what the policy made of each.

use anyhow::Result;
use clap::Args;
use jiff::tz::TimeZone;
use serde::Serialize;
use serde_json::json;

use super::output::{Output, listing};
use crate::approvals::AuditEntry;
use crate::control::Admin;
use crate::home::Home;
use crate::quoting::visible;
use crate::{approvals, clock};

/// `--json` has more of an action.
const SHOWN_CHARS: usize = 60;

#[derive(Args)]
pub struct Command {
    /// Only this tool's calls
    #[arg(long)]
    tool: Option<String>,
    /// How many to show
    #[arg(long, default_value_t = 20)]
    limit: u32,
}

pub async fn run(Command { tool, limit }: Command, home: &Home, out: Output) -> Result<()> {
    let entries =
        Admin::visit(home).await?.transact(move |tx| approvals::audit_log(tx, tool.as_deref(), limit)).await?;
    let zone = TimeZone::system();
    let columns = ["ID", "TIME", "CHAT", "SENDER", "STATE", "DECISION", "CALL"];
    let text = listing(columns, entries.iter().map(|entry| row(entry, &zone)));
    out.result(&entries, text.as_deref().unwrap_or("No call is on record."))
}

fn row(entry: &AuditEntry, zone: &TimeZone) -> [String; 7] {
    let time = clock::zoned(entry.at, zone).strftime("%F %R").to_string();
    let mut decision = entry.rule.as_ref().map_or_else(String::new, |rule| format!("{}: {rule}", word(entry.level)));
    decision.extend(entry.approved_by.iter().map(|approver| format!(" (yes from {approver})")));
    let mut call = visible(&format!("{}: {}", entry.tool, entry.action));
    if let Some((cut, _)) = call.char_indices().nth(SHOWN_CHARS) {
        call.replace_range(cut.., "…");
    }
    [entry.id.to_string(), time, entry.chat.to_string(), entry.person.clone(), word(entry.state), decision, call]
}

/// As `--json` spells it.
fn word(variant: impl Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().to_owned()
}
