//! A store as one SQLite file, whichever database it is on: for a backup, and before a migration.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use durable::sql::{Connection, Value};
use durable::{PostgresAddress, PostgresClient, Tx};

use super::progress::{StoreLost, explain_damage};
use super::schema::MIGRATIONS;
use super::{SQLITE_FILE, migrating, sqlite_file, transfer};
use crate::config::StoreConfig;
use crate::features::FEATURES;
use crate::home::Home;

/// Writing the copy may leave the transaction idle for a moment, and it holds up nobody.
const READ_ONE_MOMENT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL enable_seqscan = on";

/// Writes the store as it is at one moment to the new file `to`. No writer waits for it.
pub async fn snapshot(home: &Home, config: &StoreConfig, to: PathBuf) -> Result<()> {
    let (postgres, file) = (super::opening::postgres_address(config)?, home.root().join(SQLITE_FILE));
    let copy = move || {
        File::options().write(true).create_new(true).mode(0o600).open(&to)?;
        match &postgres {
            Some(address) => copy_postgres(address, &to)?,
            None => {
                let name = to.to_str().context("its path is not UTF-8")?;
                sqlite_file::open_to_read(&file)?.execute("VACUUM INTO ?1", &[Value::Text(name.into())])?;
            }
        }
        anyhow::Ok(File::open(&to)?.sync_all()?)
    };
    tokio::task::spawn_blocking(copy).await?.map_err(explain_damage).context("could not copy the store")
}

/// Fails if it is damaged, as the copy of a damaged store can be. Returns whether anyone has used it.
pub fn verify_snapshot(snapshot: &Path) -> Result<bool> {
    let mut db = sqlite_file::open_to_read(snapshot)?;
    let tx = &mut Tx::over(&mut db, FEATURES);
    verify(tx, "integrity_check")?;
    transfer::is_used(tx)
}

/// Brings a snapshot to this version's schema, and runs one transaction on it. It is a single file again afterwards.
pub fn amend<T>(snapshot: &Path, work: impl FnOnce(&mut Tx) -> Result<T>) -> Result<T> {
    fs::metadata(snapshot).context("there is no store in it")?;
    sqlite_file::open(snapshot)?.commit(&sqlite_file::Counter, |db| {
        let tx = &mut Tx::over(db, FEATURES);
        migrating::migrate(tx, MIGRATIONS)?;
        work(tx)
    })
}

/// By one of SQLite's two checks.
pub fn verify(tx: &mut Tx, check: &str) -> Result<()> {
    let verdict: String = tx.one(&format!("PRAGMA {check}(1)"), &[]).map_err(explain_damage)?;
    ensure!(verdict == "ok", StoreLost(format!("the store is malformed: {}", verdict.replace('\n', " "))));
    Ok(())
}

fn copy_postgres(address: &PostgresAddress, to: &Path) -> Result<()> {
    let mut source = PostgresClient::connect(address)?;
    source.batch(READ_ONE_MOMENT)?;
    let version = migrating::schema_version(&mut Tx::over(&mut source, FEATURES), MIGRATIONS)?;
    sqlite_file::open(to)?.commit(&sqlite_file::Counter, |db| {
        let mut copy = Tx::over(db, FEATURES);
        migrating::migrate(&mut copy, &MIGRATIONS[..version])?;
        transfer::copy_from_postgres(&mut copy, &mut source)
    })
}
