//! `store migrate|repair`

use anyhow::Result;
use serde_json::json;

use super::backup::what_was_set_aside;
use super::output::{Output, listing, span};
use crate::backup::Repaired;
use crate::config::StoreConfig;
use crate::home::Home;
use crate::{backup, clock, storage};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy this home folder's SQLite store to the empty PostgreSQL database of store.url
    Migrate,
    /// Go on with all that can still be read from a store that is damaged or has lost its latest changes
    Repair,
}

pub async fn run(command: Command, home: &Home, out: Output) -> Result<()> {
    match command {
        Command::Migrate => migrate(home, out).await,
        Command::Repair => {
            let repaired = backup::repair(home).await?;
            out.result(&repaired, report(&repaired))
        }
    }
}

fn report(Repaired { lost, last_activity, kept, queue, paused }: &Repaired) -> String {
    let mut parts = vec!["The store can be used again.".to_owned()];
    if lost.latest_changes {
        parts.push(format!(
            "Its latest changes may be lost: the last activity that it knows of was {} ago. Whatever was revoked or \
             forgotten after that is back.",
            span(clock::now().saturating_sub(*last_activity))
        ));
    }
    if !lost.tables.is_empty() {
        parts.push(format!("Rows of these tables may be lost: {}.", Vec::from_iter(lost.tables.clone()).join(", ")));
    }
    if !lost.chats.is_empty() {
        parts.push(format!("These conversations go on from after what they lost: {}.", lost.chats.join(", ")));
    }
    if parts.len() == 1 {
        parts.push("Nothing was lost.".into());
    }
    if lost.hide_what_was_done() {
        parts.extend(what_was_set_aside(queue, paused));
    }
    parts.extend(kept.iter().map(|kept| format!("The former files are in {}.", kept.display())));
    parts.join("\n\n")
}

async fn migrate(home: &Home, out: Output) -> Result<()> {
    let counts = storage::move_to_postgres(home, &StoreConfig::load(home)?).await?;
    let rows = counts.iter().map(|(table, rows)| [table.clone(), rows.to_string()]);
    let table = listing(["TABLE", "ROWS"], rows).unwrap_or_default();
    let text = format_args!("{table}\n\nEvery row arrived. The SQLite file is as it was, and is no longer used.");
    out.result(&json!({ "rows": counts }), text)
}
