//! A home folder's record of how far its store has got, by which it notices one that has lost its latest changes.
//!
//! The record is written only after the commit that it tells of is on disk. So whatever a kill or a power cut leaves of
//! it is never ahead of a whole store, and it needs no fsync of its own.

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use durable::{Signal, Store, Tx};
use rusqlite::ErrorCode;
use tokio::sync::broadcast::Receiver;

use super::reserve::Reserve;
use super::{SQLITE_FILE, sqlite_file};
use crate::clock;
use crate::clock::{Millis, SECOND};
use crate::config::StoreConfig;
use crate::features::FEATURES;
use crate::home::Home;

/// How the names of the records begin. A store's own files begin otherwise, so that they are not deleted together.
pub const PROGRESS: &str = "progress-";
/// Where a SQLite file's first page has `user_version`, in which we count commits.
const COMMITS_AT: usize = 60;
/// On PostgreSQL the record takes a transaction of its own.
const RECORD_AT_MOST_EVERY: Millis = 10 * SECOND;

/// The store cannot be trusted until a person has acted, so starting again is of no use.
#[derive(Debug)]
pub struct StoreLost(pub String);

impl std::error::Error for StoreLost {}

impl std::fmt::Display for StoreLost {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            formatter,
            "{}; bring back a backup with `steadyclaw restore`, or go on with what is left with `steadyclaw store repair`",
            self.0
        )
    }
}

/// It only ever grows, and is zero for a store that is still being made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Progress {
    /// On PostgreSQL. A restore on one node takes the store back for the others too, and rightly.
    restored_at: i64,
    count: i64,
}

impl Progress {
    pub fn of_commits(count: i32) -> Self {
        Self { restored_at: 0, count: count.into() }
    }

    pub fn commits(self) -> i32 {
        self.count.try_into().unwrap_or(i32::MAX)
    }

    pub fn has_begun(self) -> bool {
        self > Self::default()
    }
}

pub struct Record(PathBuf);

/// It follows its file, so a process that outlives a restore does not write to the restored home's.
pub struct OpenRecord {
    file: File,
    /// When it was opened.
    pub has_begun: bool,
}

impl Record {
    pub fn of_sqlite(home: &Home) -> Self {
        Self(home.root().join(format!("{PROGRESS}sqlite")))
    }

    pub fn of_postgres(home: &Home) -> Self {
        Self(home.root().join(format!("{PROGRESS}postgres")))
    }

    /// `None` if there is none. One that is caught half-written has two halves that differ, and counts as zero.
    pub fn read(&self) -> Result<Option<Progress>> {
        let text = match fs::read(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", self.0.display()))?,
        };
        let numbers: Vec<i64> = String::from_utf8_lossy(&text).split_whitespace().flat_map(str::parse).collect();
        Ok(Some(match numbers[..] {
            [restored_at, count, ref again @ ..] if again == [restored_at, count] => Progress { restored_at, count },
            _ => Progress::default(),
        }))
    }

    /// A new one is on disk when this returns, and has all the room that it will ever need.
    pub fn open(&self) -> Result<OpenRecord> {
        let has_begun = self.read()?.is_some_and(Progress::has_begun);
        let open = || {
            let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&self.0)?;
            let record = OpenRecord { file, has_begun };
            if record.file.metadata()?.len() == 0 {
                record.write(Progress::default())?;
                record.file.sync_all()?;
                self.0.parent().into_iter().try_for_each(|folder| File::open(folder)?.sync_all())?;
            }
            io::Result::Ok(record)
        };
        open().with_context(|| format!("cannot write {}", self.0.display()))
    }
}

impl OpenRecord {
    pub fn write(&self, Progress { restored_at, count }: Progress) -> io::Result<()> {
        self.file.write_all_at(format!("{restored_at:020} {count:020}\n").repeat(2).as_bytes(), 0)
    }
}

/// Makes an error that SQLite gave for a damaged file say what to do.
pub fn explain_damage(error: anyhow::Error) -> anyhow::Error {
    if matches!(durable::sqlite_error_code(&error), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)) {
        return StoreLost(format!("the store is damaged: {}", error.root_cause())).into();
    }
    error
}

/// Whether there is one, or should be.
pub fn exists(home: &Home, config: &StoreConfig) -> bool {
    let file = home.root().join(SQLITE_FILE);
    let traces = [log_of(&file), file, Record::of_sqlite(home).0, Record::of_postgres(home).0];
    config.url.is_some() || traces.iter().any(|path| path.exists())
}

/// Fails with [`StoreLost`] unless the SQLite store has all that it had. It changes neither the file nor its log.
pub fn check_file(home: &Home) -> Result<()> {
    let (file, record) = (home.root().join(SQLITE_FILE), Record::of_sqlite(home));
    // The record is read first, since both grow while a daemon runs.
    let recorded = record.read()?;
    if recorded.is_some_and(|recorded| !recorded.has_begun()) {
        return Ok(());
    }
    let loss = match length(&file)? {
        None if recorded.is_some() || length(&log_of(&file))? > Some(0) => "is gone",
        None => {
            let was_on_postgres = Record::of_postgres(home).read()?.is_some_and(Progress::has_begun);
            ensure!(!was_on_postgres, StoreLost("the store was on PostgreSQL, and store.url is no longer set".into()));
            return Ok(());
        }
        // SQLite would take it for a new one, and delete its log.
        Some(0) => "is empty",
        // Even a reader needs room on the disk, for the index of the log.
        Some(_) => match Reserve::beside(&file).cover(|| find_loss(&file, recorded)).map_err(explain_damage)? {
            Some(loss) => loss,
            None => return Ok(()),
        },
    };
    // Another process may have begun to make the store meanwhile.
    ensure!(recorded.is_none() && record.read()?.is_some(), StoreLost(format!("the store {} {loss}", file.display())));
    Ok(())
}

pub async fn loss_on_postgres(store: &Store, record: &Record) -> Result<Option<StoreLost>> {
    let recorded = record.read()?;
    // To define nothing makes the driver's own table, without which no transaction commits.
    let found = store.transact(|tx| tx.db.define("").and_then(|()| progress_on_postgres(tx))).await?;
    let loss = if found.has_begun() { "lacks its latest changes" } else { "is empty, though this home had a store" };
    Ok((recorded > Some(found)).then(|| StoreLost(format!("the database of store.url {loss}"))))
}

pub async fn record_progress(store: &Store, record: &OpenRecord) -> Result<()> {
    let progress = store.transact(progress_on_postgres).await?;
    record.write(progress).context("could not write to the home folder")
}

/// On PostgreSQL, whenever there has been work. A database that is emptied meanwhile does not take the record back.
pub async fn keep_recording(store: Store, mut signals: Receiver<Signal>, record: OpenRecord) {
    let mut recorded = Progress::default();
    loop {
        // An error says that signals were missed, which is work too.
        drop(signals.recv().await);
        signals = signals.resubscribe();
        let written = store.transact(progress_on_postgres).await.and_then(|found| {
            recorded = recorded.max(found);
            Ok(record.write(recorded)?)
        });
        written.unwrap_or_else(|error| tracing::warn!("could not record how far the store has got: {error:#}"));
        clock::sleep(RECORD_AT_MOST_EVERY).await;
    }
}

fn find_loss(file: &Path, recorded: Option<Progress>) -> Result<Option<&'static str>> {
    let mut db = sqlite_file::open_to_read(file)?;
    let commits = sqlite_file::commits(&db)?;
    // Version 0.1.0 kept no record, and all of a young store in the log.
    if recorded.is_none()
        && !Tx::over(&mut db, FEATURES).one::<bool>("SELECT EXISTS (SELECT 1 FROM sqlite_schema)", &[])?
    {
        return Ok(Some("holds nothing, so its log (-wal) is lost or damaged"));
    }
    if recorded > Some(Progress::of_commits(commits)) {
        return Ok(Some("lacks its latest changes, so its log (-wal) is lost or damaged, or it is an older copy"));
    }
    Ok(is_older_than_its_log(file, commits)?.then_some("is an older copy than the one that its log (-wal) belongs to"))
}

/// The log starts afresh only once the file has all of it, so its first commit follows on one that the file has.
fn is_older_than_its_log(file: &Path, commits: i32) -> Result<bool> {
    let first = match first_commit_in(&log_of(file)) {
        Ok(Some(first)) if (1..=commits).contains(&first) => first,
        Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) => Err(error)?,
        _ => return Ok(false),
    };
    // To close any descriptor of the file would release the locks that SQLite holds on it in this process.
    let (file, mut count) = (std::mem::ManuallyDrop::new(File::open(file)?), [0; 4]);
    file.read_exact_at(&mut count, COMMITS_AT as u64)?;
    Ok(i32::from_be_bytes(count) < first - 1)
}

/// The layout is in <https://sqlite.org/fileformat.html#the_write_ahead_log>.
fn first_commit_in(log: &Path) -> io::Result<Option<i32>> {
    let mut log = BufReader::new(File::open(log)?);
    let (mut header, mut frame) = ([0; 32], [0; 24 + COMMITS_AT + 4]);
    let number = |bytes: &[u8], at: usize| i32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]);
    log.read_exact(&mut header)?;
    loop {
        log.read_exact(&mut frame)?;
        let (page_size, is_current) = (i64::from(number(&header, 8)), frame[8..16] == header[16..24]);
        if !is_current || page_size < 512 {
            return Ok(None);
        }
        if number(&frame, 0) == 1 {
            return Ok(Some(number(&frame, 24 + COMMITS_AT)));
        }
        log.seek_relative(page_size - COMMITS_AT as i64 - 4)?;
    }
}

pub fn log_of(file: &Path) -> PathBuf {
    file.with_extension("db-wal")
}

pub fn length(file: &Path) -> Result<Option<u64>> {
    match fs::metadata(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => Ok(Some(found.with_context(|| format!("cannot open {}", file.display()))?.len())),
    }
}

/// Counts the ids that have been given out, since a counter of commits would make all nodes take turns.
fn progress_on_postgres(tx: &mut Tx) -> Result<Progress> {
    if !tx.one::<bool>("SELECT to_regclass('restored') IS NOT NULL", &[])? {
        return Ok(Progress::default());
    }
    // With an id of its own, this transaction's commit waits until all that it has seen is on disk.
    let (restored_at, count) = tx.one(
        "SELECT (SELECT COALESCE(MAX(at), 0) FROM restored), COALESCE(SUM(last_value), 0)::bigint
         FROM pg_sequences WHERE schemaname = current_schema() AND pg_current_xact_id() IS NOT NULL",
        &[],
    )?;
    Ok(Progress { restored_at, count })
}
