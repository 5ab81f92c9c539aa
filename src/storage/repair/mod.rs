//! Makes a sound store of what is left of a damaged one, or of one that has lost its latest changes.

pub(super) mod mend;
pub(super) mod pages;
pub(super) mod salvage;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use durable::Tx;
use durable::sql::Connection;
use serde::Serialize;

use self::pages::{PAGE_SIZE, Pages};
use super::progress::{Progress, Record, StoreLost, length, log_of};
use super::schema::MIGRATIONS;
use super::{SQLITE_FILE, opening, progress, restoring, schema, snapshot};
use crate::config::StoreConfig;
use crate::features::FEATURES;
use crate::home::Home;
use crate::nodes;
use crate::storage::{migrating, sqlite_file};

/// What has been done does not hang on these, so waiting work can go on though they have lost rows.
const HISTORY: &[&str] =
    &["transcript", "memories", "prompt_facts", "recalls", "removals", "mirrors", "blobs", "posts", "usage"];

#[derive(Default, Serialize)]
pub struct Losses {
    /// The store had got further, or may have.
    pub latest_changes: bool,
    /// Those of which some rows could not be read.
    pub tables: BTreeSet<String>,
    /// The chats whose context now starts after a lost entry.
    pub chats: Vec<String>,
}

impl Losses {
    /// Whether work that seems to be waiting may have been done.
    pub fn hide_what_was_done(&self) -> bool {
        self.latest_changes || self.tables.iter().any(|table| !HISTORY.contains(&&**table))
    }
}

/// Builds a fresh SQLite file in `scratch`, has `settle` deal with its losses, and only then puts it in the place
/// of the home folder's, which moves to `kept`.
pub fn repair_sqlite<T>(
    home: &Home,
    scratch: &Path,
    kept: &Path,
    settle: impl FnOnce(&mut Tx, Losses) -> Result<T>,
) -> Result<T> {
    let (file, fresh) = (home.root().join(SQLITE_FILE), scratch.join("fresh.db"));
    let mut pages = read_with_log(&file, &scratch.join("damaged.db")).context("could not copy the damaged file")?;
    let latest_changes = match progress::check_file(home) {
        Err(error) if !error.is::<StoreLost>() => return Err(error),
        checked => checked.is_err(),
    };
    let record = Record::of_sqlite(home);
    let mut db = sqlite_file::open(&fresh)?;
    db.define("PRAGMA foreign_keys = OFF")?;
    let losses = db.commit(&sqlite_file::Counter, |db| {
        // So that a copy from before the repair is known as an older one.
        sqlite_file::set_commits(db, record.read()?.unwrap_or_default().commits())?;
        let tx = &mut Tx::over(db, FEATURES);
        let mut tables = salvage::salvage(tx, &mut pages)?;
        migrating::migrate(tx, MIGRATIONS)?;
        tables.extend(mend::drop_orphans(tx)?);
        Ok(Losses { latest_changes, tables, chats: mend::mend_conversations(tx)? })
    })?;
    drop(db);
    let settled = snapshot::amend(&fresh, |tx| {
        if losses.hide_what_was_done() {
            restoring::skip_ids_on_sqlite(tx)?;
        }
        settle(tx, losses)
    })?;

    // From here on the old file is refused, so a repair that is killed half-way is not taken for a whole one.
    let commits = sqlite_file::commits(&sqlite_file::open(&fresh)?)?;
    record.open()?.write(Progress::of_commits(commits))?;
    for name in ["-shm", "-wal", ""].map(|ending| format!("{SQLITE_FILE}{ending}")) {
        if home.root().join(&name).try_exists()? {
            fs::rename(home.root().join(&name), kept.join(&name))?;
        }
    }
    fs::rename(fresh, file)?;
    File::open(home.root())?.sync_all()?;
    Ok(settled)
}

/// PostgreSQL looks after its own pages, so this only accepts the database as it is.
pub async fn repair_postgres<T: Send + 'static>(
    home: &Home,
    config: &StoreConfig,
    settle: impl Fn(&mut Tx, Losses) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (store, record) = (opening::connect(home, config)?, Record::of_postgres(home));
    let latest_changes = progress::loss_on_postgres(&store, &record).await?.is_some();
    schema::upgrade(&store, home, config, MIGRATIONS).await?;
    let repair = move |tx: &mut Tx| {
        ensure!(!nodes::is_leased(tx)?, "a node is running on the database; stop it first");
        if latest_changes {
            restoring::skip_ids_on_postgres(tx)?;
        }
        let chats = mend::mend_conversations(tx)?;
        settle(tx, Losses { latest_changes, chats, ..Losses::default() })
    };
    let settled = store.transact(repair).await?;
    progress::record_progress(&store, &record.open()?).await.map(|()| settled)
}

/// Copies a file, and has SQLite write into the copy as much of its log as is sound.
fn read_with_log(file: &Path, copy: &Path) -> Result<Pages> {
    if length(file)? >= Some(PAGE_SIZE as u64) {
        fs::copy(file, copy)?;
    } else {
        // SQLite would delete the log of an empty file.
        drop(sqlite_file::open(copy)?);
    }
    if length(&log_of(file))?.is_some() {
        fs::copy(log_of(file), log_of(copy))?;
        // The first setting makes it put up with a damaged schema, and with a file that is cut short.
        let fold = "PRAGMA writable_schema = ON; PRAGMA wal_checkpoint(TRUNCATE)";
        if let Err(error) = rusqlite::Connection::open(copy)?.execute_batch(fold) {
            ensure!(progress::explain_damage(error.into()).is::<StoreLost>(), "could not read its log");
        }
    }
    Pages::new(File::open(copy)?)
}
