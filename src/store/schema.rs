//! Brings a store up to this version's schema, and leaves a newer one alone.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::{SHARDS, Store, Tx};
use crate::config::StoreConfig;
use crate::control::Admin;
use crate::home::Home;

/// A store at version N has had the first N. A released one is never edited.
pub(super) const MIGRATIONS: &[&str] = &[
    include_str!("schema.sql"),
    include_str!("migrations/clock.sql"),
    include_str!("migrations/owners.sql"),
    include_str!("migrations/forgetting.sql"),
    include_str!("migrations/references.sql"),
    include_str!("migrations/parking.sql"),
    include_str!("migrations/shares.sql"),
];
/// How the name begins of the copy that a migration takes.
pub const MIGRATION_COPY: &str = "before-migration-";

const LEDGER: &str = "CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY, at INTEGER NOT NULL)";

impl Store {
    pub(super) async fn upgrade(&self, home: &Home, config: &StoreConfig, steps: &'static [&str]) -> Result<()> {
        let begin = move |tx: &mut Tx| {
            tx.db.define(LEDGER)?;
            if tx.version(steps)? == 0 {
                tx.migrate(steps)?;
            }
            tx.version(steps)
        };
        if self.transact(begin).await? == steps.len() {
            return Ok(());
        }
        let _lock = home.try_lock("migration")?.context("another process is migrating it; try again shortly")?;
        let (version, is_leased) = self.transact(move |tx| Ok((tx.version(steps)?, tx.is_leased()?))).await?;
        if version == steps.len() {
            return Ok(());
        }
        let is_in_use = if self.is_shared() { is_leased } else { Admin::is_serving(home).await? };
        ensure!(!is_in_use, "an older steadyclaw is running on it; stop it, and this one will migrate the store");
        let copy = home.root().join(format!("{MIGRATION_COPY}{version}.db"));
        let partial = tempfile::Builder::new().prefix(MIGRATION_COPY).tempdir_in(home.root())?;
        Self::snapshot(home, config, partial.path().join("copy")).await?;
        fs::rename(partial.path().join("copy"), &copy)?;
        tracing::info!("migrating the store; {} is a copy of it as it was", copy.display());
        self.transact(move |tx| tx.migrate(steps)).await.context("could not migrate it, so it is as it was")
    }
}

/// What one database runs of a migration. A line `-- Only SQLite:` or `-- Only PostgreSQL:` begins a part that the other
/// one skips, and a line `-- Both:` ends it.
pub(super) fn statements_for(database: &str, migration: &str) -> String {
    let mut applies = true;
    let is_ours = |line: &&str| {
        let only = line.trim_end().strip_prefix("-- Only ").and_then(|rest| rest.strip_suffix(':'));
        applies = only.map_or(applies || line.trim_end() == "-- Both:", |only| only == database);
        applies
    };
    migration.split_inclusive('\n').filter(is_ours).collect()
}

impl Tx<'_> {
    /// How many of `steps` the store has had. It is an error if it has had more.
    pub(super) fn version(&mut self, steps: &[&str]) -> Result<usize> {
        let applied: usize = self.one("SELECT COALESCE(MAX(version), 0) FROM migrations", &[])?;
        ensure!(applied <= steps.len(), "a newer steadyclaw wrote it (schema {applied}); upgrade to open it");
        Ok(applied)
    }

    pub(super) fn migrate(&mut self, steps: &[&str]) -> Result<()> {
        self.db.define(LEDGER)?;
        let applied = self.version(steps)?;
        for (version, migration) in (1_usize..).zip(steps).skip(applied) {
            self.db.define(migration)?;
            self.execute("INSERT INTO migrations (version, at) VALUES (?1, ?2)", &[&version, &{ self.now }])?;
        }
        if applied == 0 {
            for shard in 0..SHARDS {
                self.execute("INSERT INTO shards (id) VALUES (?1)", &[&shard])?;
            }
        }
        Ok(())
    }
}
