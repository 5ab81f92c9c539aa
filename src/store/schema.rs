//! Brings a store up to this version's schema.

use anyhow::{Result, ensure};

use super::{SHARDS, Tx};

/// A store at version N has had the first N. A released one is never edited.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql")];

impl Tx<'_> {
    pub(super) fn migrate(&mut self) -> Result<()> {
        self.db.define("CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY, at INTEGER NOT NULL)")?;
        let applied: usize = self.one("SELECT COALESCE(MAX(version), 0) FROM migrations", &[])?;
        ensure!(applied <= MIGRATIONS.len(), "a newer steadyclaw wrote it (schema {applied}); upgrade to open it");
        for (version, migration) in (1_usize..).zip(MIGRATIONS).skip(applied) {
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
