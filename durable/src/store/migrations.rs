//! Brings a store's tables up to date.

use anyhow::{Result, ensure};

use super::Tx;

const LEDGER: &str = "CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY, at INTEGER NOT NULL)";

impl Tx<'_> {
    /// How many of `migrations` the store has had.
    pub fn schema_version(&mut self, migrations: &[&str]) -> Result<usize> {
        let applied: usize = self.one("SELECT COALESCE(MAX(version), 0) FROM migrations", &[])?;
        ensure!(applied <= migrations.len(), "a newer steadyclaw wrote it (schema {applied}); upgrade to open it");
        Ok(applied)
    }

    /// Gives a new store all of `migrations`, and leaves any other as it is. Returns its version.
    pub fn create_if_new(&mut self, migrations: &[&str]) -> Result<usize> {
        self.db.define(LEDGER)?;
        if self.schema_version(migrations)? == 0 {
            self.migrate(migrations)?;
        }
        self.schema_version(migrations)
    }

    /// Runs those of `migrations` that the store has not had.
    pub fn migrate(&mut self, migrations: &[&str]) -> Result<()> {
        self.db.define(LEDGER)?;
        let applied = self.schema_version(migrations)?;
        for (version, migration) in (1_usize..).zip(migrations).skip(applied) {
            self.db.define(migration)?;
            self.execute("INSERT INTO migrations (version, at) VALUES (?1, ?2)", &[&version, &{ self.now }])?;
        }
        if applied == 0 { self.create_shards() } else { Ok(()) }
    }
}

/// What one database runs of a migration. A line `-- Only SQLite:` or `-- Only PostgreSQL:` begins a part that the other
/// one skips, and a line `-- Both:` ends it.
pub fn statements_for(database: &str, migration: &str) -> String {
    let mut applies = true;
    let is_ours = |line: &&str| {
        let only = line.trim_end().strip_prefix("-- Only ").and_then(|rest| rest.strip_suffix(':'));
        applies = only.map_or(applies || line.trim_end() == "-- Both:", |only| only == database);
        applies
    };
    migration.split_inclusive('\n').filter(is_ours).collect()
}
