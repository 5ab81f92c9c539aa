//! SQLite: one thread runs all transactions, and folds those that wait into one commit and one fsync.

use std::thread::JoinHandle;

use anyhow::{Context, Result, bail};
use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{ErrorCode, params_from_iter};
use tokio::sync::mpsc;

use super::standby::Standbys;
use super::transactions::{Job, commit_alone};
use crate::sql::{Connection, Take, Value, statements_for};

/// The most transactions in one commit, so that the first of them does not wait long.
const MAX_BATCH: usize = 64;

type JobQueue = mpsc::Receiver<Box<dyn Job>>;

pub struct Sqlite {
    pub connection: rusqlite::Connection,
    /// Whether its file is to be wiped after the open transaction.
    needs_wipe: bool,
}

impl From<rusqlite::Connection> for Sqlite {
    fn from(connection: rusqlite::Connection) -> Self {
        Self { connection, needs_wipe: false }
    }
}

impl Sqlite {
    /// Sets a connection up for writing: a commit returns only once it is on disk.
    pub fn for_writing(self) -> Result<Self> {
        // Or a statement with a parameter in its LIMIT is parsed and planned again at each use.
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        self.connection.set_prepared_statement_cache_capacity(160);
        // The system caches the file too, and can take that memory back. So SQLite keeps 512 KiB, not 2 MB.
        self.connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON;
             PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -512",
        )?;
        Ok(self)
    }

    /// Adds to `batch` the transactions that arrive while it runs, and then those that stood by for its signals.
    fn run_batch(&mut self, batch: &mut Vec<Box<dyn Job>>, queue: &mut JobQueue, standbys: &Standbys) -> Result<()> {
        let (mut signals, mut ran) = (Vec::new(), 0);
        while let Some(job) = batch.get_mut(ran) {
            signals.extend_from_slice(job.run(self)?);
            ran += 1;
            if ran == batch.len() && ran < MAX_BATCH {
                batch.extend(queue.try_recv());
            }
        }
        batch.extend(standbys.woken_by(&signals));
        batch[ran..].iter_mut().try_for_each(|job| job.run(self).map(drop))
    }

    pub fn commit<T>(&mut self, keeper: &dyn FileKeeper, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.execute("BEGIN IMMEDIATE", &[])?;
        let changes = self.connection.total_changes();
        let outcome = work(self).and_then(|value| match self.connection.total_changes() == changes {
            true => self.execute("COMMIT", &[]).map(|_| value),
            false => keeper.commit(self).map(|()| value),
        });
        // Some errors, such as a full disk, roll back by themselves.
        if !self.connection.is_autocommit() {
            self.execute("ROLLBACK", &[])?;
        }
        if std::mem::take(&mut self.needs_wipe) && outcome.is_ok() {
            keeper.wipe(self);
        }
        outcome
    }

    /// If this fails, the log still has everything.
    pub fn fold_in_the_log(&self) {
        if let Err(error) = self.connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)") {
            tracing::error!("could not write the store's log into its file, so copy them only together: {error}");
        }
    }
}

impl Connection for Sqlite {
    fn scan(&mut self, sql: &str, params: &[Value], take: &mut Take) -> Result<()> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let columns = statement.column_count();
        let mut rows = statement.query(params_from_iter(params))?;
        while let Some(row) = rows.next()? {
            for column in 0..columns {
                take(match row.get_ref(column)? {
                    ValueRef::Null => Value::Null,
                    ValueRef::Integer(number) => Value::Int(number),
                    // A damaged byte must not fail the query, which would hide the row that is to blame.
                    ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into_owned().into()),
                    other => bail!("the store holds a value of type {}", other.data_type()),
                })?;
            }
        }
        Ok(())
    }

    fn execute(&mut self, sql: &str, params: &[Value]) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(params_from_iter(params))?)
    }

    fn define(&mut self, schema: &str) -> Result<()> {
        Ok(self.connection.execute_batch(&statements_for("SQLite", schema))?)
    }

    fn wipe_after_commit(&mut self) -> bool {
        self.needs_wipe = true;
        true
    }

    fn clock(&self) -> &'static str {
        "SELECT CAST(unixepoch('subsec') * 1000 AS INTEGER)"
    }
}

impl rusqlite::ToSql for Value<'_> {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match self {
            Value::Null => parameter.assign_null(),
            Value::Int(number) => parameter.assign_int(*number),
            Value::Text(text) => ValueRef::Text(text.as_bytes()).to_sql(parameter),
        }
    }
}

/// Looks after the file for the program.
pub trait FileKeeper: Send {
    /// A commit has failed. Says whether it has made room on the disk, so that another try may succeed.
    fn make_room(&self, _failure: &anyhow::Error) -> bool {
        false
    }

    /// Overwrites deleted text, after a commit that asked for that and before anyone hears of it.
    fn wipe(&self, _db: &Sqlite) {}

    /// Commits a transaction that has changed something.
    fn commit(&self, db: &mut Sqlite) -> Result<()> {
        db.execute("COMMIT", &[]).map(drop)
    }
}

/// Serves `queue` until it closes. The thread then writes the log into the file.
pub(crate) fn start(
    mut db: Sqlite,
    keeper: Box<dyn FileKeeper>,
    mut queue: JobQueue,
    standbys: Standbys,
) -> Result<JoinHandle<()>> {
    let serve = move || {
        let mut batch = Vec::new();
        while queue.blocking_recv_many(&mut batch, MAX_BATCH) > 0 {
            if db.commit(&*keeper, |db| db.run_batch(&mut batch, &mut queue, &standbys)).is_ok() {
                batch.drain(..).for_each(|job| job.finish(Ok(())));
            }
            // If a batch failed, each of its jobs runs alone, so that an error reaches only the one it belongs to.
            for job in batch.drain(..) {
                commit_alone(job, |job| {
                    loop {
                        match db.commit(&*keeper, |db| job.run(db).map(drop)) {
                            Err(failure) if keeper.make_room(&failure) => {}
                            outcome => return outcome,
                        }
                    }
                });
            }
        }
        // Closing does the same, but only if no other process has the file open.
        if db.connection.total_changes() > 0 {
            db.fold_in_the_log();
        }
    };
    std::thread::Builder::new().name("store".into()).spawn(serve).context("could not start the store's thread")
}

/// A damaged page is no outage, because it fails only the transactions that read it.
pub fn is_outage(error: &rusqlite::Error) -> bool {
    use ErrorCode::{ConstraintViolation, DatabaseCorrupt, TooBig, TypeMismatch, Unknown};
    let is_of_a_row = |code| matches!(code, ConstraintViolation | DatabaseCorrupt | TooBig | TypeMismatch | Unknown);
    error.sqlite_error_code().is_some_and(|code| !is_of_a_row(code))
}

/// Of the first error in the chain that is SQLite's.
pub fn code_of(error: &anyhow::Error) -> Option<ErrorCode> {
    error.chain().find_map(|cause| cause.downcast_ref::<rusqlite::Error>()?.sqlite_error_code())
}
