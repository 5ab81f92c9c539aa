//! Room that SQLite keeps back in a file, so that chats go on when something else has filled the disk.
//!
//! It is given up a piece at a time, since whatever filled the disk may take all that it finds.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use channels::Purpose;
use durable::{Delivery, Store};
use rustix::fs::{FallocateFlags, fallocate};
use tools::{Disk, Supply};

use crate::clock::Millis;
use crate::home::Home;
use crate::{clock, conversations};

pub const RESERVE_FILE: &str = "disk-reserve";

/// And at most a sixteenth of the disk. The write-ahead log needs 4 MB, and a turn adds a few KB to the tables.
const MAX_BYTES: u64 = 16 << 20;
const PIECE_BYTES: u64 = 256 << 10;
/// The file begins with the time at which it was filled, and that is never given up.
const STAMP_BYTES: usize = size_of::<Millis>();
const LOOK_AT_MOST_EVERY: Duration = Duration::from_secs(1);

const DISK_IS_FULL: &str = "My disk is full. I am running on a small reserve, and will stop answering when that is \
    used up. Ask me to find and delete large files, or make room on the machine yourself.";

pub struct Reserve {
    folder: PathBuf,
}

impl Reserve {
    pub fn beside(store_file: &Path) -> Self {
        Self { folder: store_file.with_file_name("") }
    }

    /// Runs `write`, and again with more of the reserve for as long as it fails on a full disk.
    pub fn cover<T>(&self, mut write: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            let outcome = write();
            if !outcome.as_ref().is_err_and(|failure| self.make_room(failure)) {
                return outcome;
            }
        }
    }

    /// Gives up a piece if `failure` is that of a full disk. Says whether it has.
    pub fn make_room(&self, failure: &anyhow::Error) -> bool {
        let log = |error: &io::Error| tracing::error!("could not draw on {}: {error}", self.path().display());
        self.give_up_a_piece(failure).inspect_err(log).unwrap_or(false)
    }

    /// False if the disk has room, or the reserve is used up.
    fn give_up_a_piece(&self, failure: &anyhow::Error) -> io::Result<bool> {
        let Some(file) = self.open()? else { return Ok(false) };
        let length = file.metadata()?.len();
        // Some file systems refuse a write while they still show room, and SQLite does not name every full disk as one.
        let mut codes =
            failure.chain().filter_map(|cause| cause.downcast_ref::<rusqlite::Error>()?.sqlite_error_code());
        let is_full = codes.any(|code| code == rusqlite::ErrorCode::DiskFull) || self.disk()?.free < PIECE_BYTES;
        let is_needed = is_full && length > STAMP_BYTES as u64;
        if is_needed {
            file.set_len(length.saturating_sub(PIECE_BYTES).max(STAMP_BYTES as u64))?;
        }
        Ok(is_needed)
    }

    /// Fills it if there is room. If the disk is full, returns when it was last filled, which names this shortage.
    fn refill(&self) -> io::Result<Option<Millis>> {
        let (disk, mut stamp, mut length) = (self.disk()?, [0; STAMP_BYTES], 0);
        let wanted = (disk.total / 16).min(MAX_BYTES);
        if let Some(file) = self.open()? {
            file.read_at(&mut stamp, 0)?;
            length = file.metadata()?.len();
        }
        // Some file systems give a total that varies, so a file that is a little short is whole.
        let is_short = length + PIECE_BYTES / 2 < wanted;
        if is_short && disk.free >= 2 * wanted {
            let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(self.path())?;
            file.write_all_at(&clock::now().to_le_bytes(), 0)?;
            fallocate(&file, FallocateFlags::empty(), 0, wanted)?;
            return Ok(None);
        }
        let is_full = disk.total > 0 && disk.free < PIECE_BYTES;
        Ok((is_full || is_short && length > 0).then(|| Millis::from_le_bytes(stamp)))
    }

    fn open(&self) -> io::Result<Option<File>> {
        match File::options().read(true).write(true).open(self.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            file => file.map(Some),
        }
    }

    fn disk(&self) -> io::Result<Supply> {
        Ok(Disk::of(File::open(&self.folder)?)?.bytes)
    }

    fn path(&self) -> PathBuf {
        self.folder.join(RESERVE_FILE)
    }
}

/// Keeps the reserve filled, and tells the owner once of each full disk. At rest it sleeps until the next commit.
pub async fn keep(home: &Home, store: &Store) -> Infallible {
    if store.is_shared() {
        return std::future::pending().await;
    }
    let (reserve, mut told_of) = (Reserve { folder: home.root().to_owned() }, None);
    loop {
        let mut signals = store.signals();
        match reserve.refill().with_context(|| format!("at {}", reserve.path().display())) {
            Ok(shortage) if shortage == told_of => {}
            Ok(None) => told_of = None,
            Ok(Some(since)) => match tell_of_full_disk(store, since).await {
                Ok(is_told) => told_of = is_told.then_some(since),
                Err(error) => store.report_failure("tell the owner that the disk has no room", &error),
            },
            Err(error) => tracing::warn!("could not keep room on the disk in reserve: {error:#}"),
        }
        tokio::time::sleep(LOOK_AT_MOST_EVERY).await;
        // An error says that signals were missed, which is work too.
        drop(signals.recv().await);
    }
}

/// False if the owner has no chat yet.
async fn tell_of_full_disk(store: &Store, since: Millis) -> Result<bool> {
    tracing::warn!("the disk has no room left, so the store is running on its reserve");
    let notice = Delivery::new(Purpose::Notice, DISK_IS_FULL).once(format!("disk:{since}"));
    store
        .transact(move |tx| {
            conversations::tell_owner(tx, notice.clone()).and_then(|()| Ok(conversations::owners_chat(tx)?.is_some()))
        })
        .await
}
