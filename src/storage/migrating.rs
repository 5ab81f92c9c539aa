//! Runs migrations, and keeps count of those that a store has had.

use anyhow::{Result, ensure};
use durable::Tx;

const LEDGER: &str = "CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY, at INTEGER NOT NULL)";

/// How many of `migrations` the store has had.
pub fn schema_version(tx: &mut Tx, migrations: &[&str]) -> Result<usize> {
    let applied: usize = tx.one("SELECT COALESCE(MAX(version), 0) FROM migrations", &[])?;
    ensure!(applied <= migrations.len(), "a newer steadyclaw wrote it (schema {applied}); upgrade to open it");
    Ok(applied)
}

/// Gives a new store all of `migrations`, and leaves any other as it is. Returns its version.
pub fn create_if_new(tx: &mut Tx, migrations: &[&str]) -> Result<usize> {
    tx.db.define(LEDGER)?;
    if schema_version(tx, migrations)? == 0 {
        migrate(tx, migrations)?;
    }
    schema_version(tx, migrations)
}

/// Runs those of `migrations` that the store has not had.
pub fn migrate(tx: &mut Tx, migrations: &[&str]) -> Result<()> {
    tx.db.define(LEDGER)?;
    let applied = schema_version(tx, migrations)?;
    for (version, migration) in (1_usize..).zip(migrations).skip(applied) {
        tx.db.define(migration)?;
        tx.execute("INSERT INTO migrations (version, at) VALUES (?1, ?2)", &[&version, &{ tx.now }])?;
    }
    if applied == 0 { tx.create_shards() } else { Ok(()) }
}
