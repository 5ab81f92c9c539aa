//! A store as one SQLite file, whichever database it is on: for a backup, and before a migration.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use secrecy::ExposeSecret;

use super::postgres::{Address, Client};
use super::progress::{StoreLost, explain_damage};
use super::schema::MIGRATIONS;
use super::sql::{Connection, Value};
use super::sqlite::Sqlite;
use super::{SQLITE_FILE, Store, Tx};
use crate::config::StoreConfig;
use crate::home::Home;

/// Writing the copy may leave the transaction idle for a moment, and it holds up nobody.
const READ_ONE_MOMENT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL enable_seqscan = on";

impl Store {
    /// Writes the store as it is at one moment to the new file `to`. No writer waits for it.
    pub async fn snapshot(home: &Home, config: &StoreConfig, to: PathBuf) -> Result<()> {
        let (url, file) = (config.url.as_ref().map(ExposeSecret::expose_secret), home.root().join(SQLITE_FILE));
        let postgres = url.map(Address::parse).transpose()?;
        let copy = move || {
            File::options().write(true).create_new(true).mode(0o600).open(&to)?;
            match &postgres {
                Some(address) => copy_postgres(address, &to)?,
                None => {
                    let name = to.to_str().context("its path is not UTF-8")?;
                    Sqlite::open_to_read(&file)?.execute("VACUUM INTO ?1", &[Value::Text(name.into())])?;
                }
            }
            anyhow::Ok(File::open(&to)?.sync_all()?)
        };
        tokio::task::spawn_blocking(copy).await?.map_err(explain_damage).context("could not copy the store")
    }

    /// Fails if it is damaged, as the copy of a damaged store can be. Returns whether anyone has used it.
    pub fn verify_snapshot(snapshot: &Path) -> Result<bool> {
        let mut db = Sqlite::open_to_read(snapshot)?;
        let mut tx = Tx::over(&mut db);
        tx.verify("integrity_check")?;
        tx.is_used()
    }

    /// Brings a snapshot to this version's schema, and runs one transaction on it. It is a single file again afterwards.
    pub fn amend<T>(snapshot: &Path, work: impl FnOnce(&mut Tx) -> Result<T>) -> Result<T> {
        fs::metadata(snapshot).context("there is no store in it")?;
        Sqlite::open(snapshot)?.commit(|db| {
            let mut tx = Tx::over(db);
            tx.migrate(MIGRATIONS)?;
            work(&mut tx)
        })
    }
}

impl Tx<'_> {
    /// By one of SQLite's two checks.
    pub(super) fn verify(&mut self, check: &str) -> Result<()> {
        let verdict: String = self.one(&format!("PRAGMA {check}(1)"), &[]).map_err(explain_damage)?;
        ensure!(verdict == "ok", StoreLost(format!("the store is malformed: {}", verdict.replace('\n', " "))));
        Ok(())
    }
}

fn copy_postgres(address: &Address, to: &Path) -> Result<()> {
    let mut source = Client::connect(address)?;
    source.batch(READ_ONE_MOMENT)?;
    let version = Tx::over(&mut source).version(MIGRATIONS)?;
    Sqlite::open(to)?.commit(|db| {
        let mut copy = Tx::over(db);
        copy.migrate(&MIGRATIONS[..version])?;
        copy.copy_from_postgres(&mut source)
    })
}
