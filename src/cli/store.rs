//! `store migrate`

use anyhow::Result;
use serde_json::json;

use super::output::{Output, listing};
use crate::config::StoreConfig;
use crate::home::Home;
use crate::store::Store;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy this home folder's SQLite store to the empty PostgreSQL database of store.url
    Migrate,
}

pub async fn run(Command::Migrate: Command, home: &Home, out: Output) -> Result<()> {
    let counts = Store::move_to_postgres(home, &StoreConfig::load(home)?).await?;
    let rows = counts.iter().map(|(table, rows)| [table.clone(), rows.to_string()]);
    let table = listing(["TABLE", "ROWS"], rows).unwrap_or_default();
    let text = format_args!("{table}\n\nEvery row arrived. The SQLite file is as it was, and is no longer used.");
    out.result(&json!({ "rows": counts }), text)
}
