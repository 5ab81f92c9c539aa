//! Brings a store up to this version's schema, and leaves a newer one alone.

use std::fs;

use anyhow::{Context, Result, ensure};
use durable::Store;

use super::{migrating, snapshot};
use crate::config::StoreConfig;
use crate::home::{Home, MIGRATION_COPY};
use crate::nodes;

/// A store at version N has had the first N. A released one is never edited.
pub const MIGRATIONS: &[&str] = &[
    include_str!("schema.sql"),
    include_str!("migrations/clock.sql"),
    include_str!("migrations/owners.sql"),
    include_str!("migrations/forgetting.sql"),
    include_str!("migrations/references.sql"),
    include_str!("migrations/parking.sql"),
    include_str!("migrations/shares.sql"),
    include_str!("migrations/kinds.sql"),
    include_str!("migrations/wording.sql"),
    include_str!("migrations/memory.sql"),
    include_str!("migrations/pins.sql"),
    include_str!("migrations/prompt_facts.sql"),
    include_str!("migrations/reports.sql"),
    include_str!("migrations/edits.sql"),
    include_str!("migrations/erasures.sql"),
    include_str!("migrations/learning.sql"),
    include_str!("migrations/secrets.sql"),
    include_str!("migrations/model_commands.sql"),
    include_str!("migrations/resuming.sql"),
    include_str!("migrations/overheard.sql"),
    include_str!("migrations/received.sql"),
];

pub async fn upgrade(store: &Store, home: &Home, config: &StoreConfig, steps: &'static [&str]) -> Result<()> {
    if store.transact(move |tx| migrating::create_if_new(tx, steps)).await? == steps.len() {
        return Ok(());
    }
    let _lock = home.try_lock("migration")?.context("another process is migrating it; try again shortly")?;
    let (version, is_leased) =
        store.transact(move |tx| Ok((migrating::schema_version(tx, steps)?, nodes::is_leased(tx)?))).await?;
    if version == steps.len() {
        return Ok(());
    }
    let is_in_use = if store.is_shared() { is_leased } else { home.connect_to_daemon().await?.is_some() };
    ensure!(!is_in_use, "an older steadyclaw is running on it; stop it, and this one will migrate the store");
    let copy = home.root().join(format!("{MIGRATION_COPY}{version}.db"));
    let partial = tempfile::Builder::new().prefix(MIGRATION_COPY).tempdir_in(home.root())?;
    snapshot::snapshot(home, config, partial.path().join("copy")).await?;
    fs::rename(partial.path().join("copy"), &copy)?;
    tracing::info!("migrating the store; {} is a copy of it as it was", copy.display());
    store.transact(move |tx| migrating::migrate(tx, steps)).await.context("could not migrate it, so it is as it was")
}
