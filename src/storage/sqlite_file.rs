//! Opens a SQLite file, and counts its commits in its header, so that an older copy is known as one.

use std::fs::{File, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use durable::sql::Connection;
use durable::{FileKeeper, Sqlite, Tx};
use rusqlite::OpenFlags;
use rusqlite::config::DbConfig;

use super::migrating::schema_version;
use super::schema::MIGRATIONS;
use crate::memory;

/// Keeps a file that no daemon is serving.
pub struct Counter;

impl FileKeeper for Counter {
    fn commit(&self, db: &mut Sqlite) -> Result<()> {
        commit_and_count(db).map(drop)
    }

    fn wipe(&self, db: &Sqlite) {
        memory::wipe_file(&db.connection)
            .unwrap_or_else(|error| tracing::error!("could not wipe deleted text from the store: {error:#}"));
    }
}

pub fn open(path: &Path) -> Result<Sqlite> {
    // SQLite gives its other files this one's permissions.
    if let Err(error) = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
        && error.kind() != ErrorKind::AlreadyExists
    {
        return Err(error.into());
    }
    // Two processes that switch a new file to WAL at once get an error, not a wait.
    let turnstile = File::open(path.parent().context("the path has no folder")?)?;
    turnstile.lock()?;
    let mut db = Sqlite::from(rusqlite::Connection::open(path)?);
    db.connection.busy_timeout(Duration::from_secs(10))?;
    // A newer store is refused before anything writes to its file, which closing it would too.
    let tx = &mut Tx::over(&mut db, &[]);
    if tx.one("SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = 'migrations')", &[])?
        && let Err(refusal) = schema_version(tx, MIGRATIONS)
    {
        db.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        return Err(refusal);
    }
    db.for_writing()
}

pub fn open_to_read(path: &Path) -> Result<Sqlite> {
    let db = rusqlite::Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY);
    db.map(Sqlite::from).with_context(|| format!("could not open {}", path.display()))
}

/// Returns the new count.
pub fn commit_and_count(db: &mut Sqlite) -> Result<i32> {
    let commits = commits(db)?.saturating_add(1);
    set_commits(db, commits)?;
    db.execute("COMMIT", &[])?;
    // Or a young store's file would have no tables, and a copy of it would pass for a new store.
    if commits == 1 {
        db.fold_in_the_log();
    }
    Ok(commits)
}

/// How many have changed the store.
pub fn commits(db: &Sqlite) -> Result<i32> {
    Ok(db.connection.prepare_cached("PRAGMA user_version")?.query_row([], |row| row.get(0))?)
}

pub fn set_commits(db: &Sqlite, commits: i32) -> Result<()> {
    Ok(db.connection.execute_batch(&format!("PRAGMA user_version = {commits}"))?)
}
