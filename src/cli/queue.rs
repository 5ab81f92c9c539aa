//! `queue list|retry|discard`

use anyhow::Result;
use durable::Tx;
use serde_json::json;

use super::output::{Output, listing, note, span};
use crate::control::Admin;
use crate::home::Home;
use crate::queue::QueueId;
use crate::{clock, queue};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what is stuck, and then what is waiting
    List {
        /// How many to show
        #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        limit: u32,
    },
    /// Try items again now. A call whose outcome is unknown runs a second time
    Retry(Items),
    /// Drop items for good
    Discard(Items),
}

#[derive(clap::Args)]
pub struct Items {
    /// As `queue list` shows them, such as m12
    #[arg(required = true, value_name = "ID")]
    ids: Vec<QueueId>,
}

pub async fn run(command: Command, home: &Home, out: Output) -> Result<()> {
    let admin = Admin::visit(home).await?;
    match command {
        Command::List { limit } => list(&admin, limit as usize, out).await,
        Command::Retry(items) => {
            let (ids, _) = change(&admin, items, queue::retry_item).await?;
            let when = if admin.is_shared() || admin.is_served().await? { "now" } else { "at the next start" };
            out.result(&json!({ "retried": ids }), format_args!("Trying {} again {when}.", ids.join(", ")))
        }
        Command::Discard(items) => {
            let (ids, being_sent) = change(&admin, items, queue::discard_item).await?;
            if being_sent.contains(&true) {
                note("A part that is being sent at this moment may still arrive.");
            }
            out.result(&json!({ "discarded": ids }), format_args!("Discarded {}.", ids.join(", ")))
        }
    }
}

async fn list(admin: &Admin, limit: usize, out: Output) -> Result<()> {
    let mut items = admin.transact(move |tx| queue::queue_items(tx, limit + 1)).await?;
    if items.len() > limit {
        items.truncate(limit);
        note(format_args!("These are the first {limit}; --limit shows more."));
    }
    let now = clock::now();
    let rows = items.iter().map(|item| {
        let (id, age, cause) = (item.id.to_string(), span(now - item.since), item.cause.clone().unwrap_or_default());
        [id, item.kind.clone(), item.state.clone(), item.channel.clone(), item.chat.clone(), age, cause]
    });
    let text = listing(["ID", "KIND", "STATE", "CHANNEL", "CHAT", "AGE", "DETAIL"], rows);
    out.result(&items, text.as_deref().unwrap_or("Nothing is waiting or stuck."))
}

/// Acts on all of the items, or on none. Returns their names, and what came of each.
async fn change<T: Send + 'static>(
    admin: &Admin,
    Items { ids }: Items,
    act: fn(&mut Tx, QueueId) -> Result<T>,
) -> Result<(Vec<String>, Vec<T>)> {
    let names = ids.iter().map(QueueId::to_string).collect();
    Ok((names, admin.transact(move |tx| ids.iter().map(|&id| act(tx, id)).collect()).await?))
}
