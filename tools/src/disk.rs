//! Measures free disk space, and reserves some of it for the store.

use std::io;
use std::os::fd::AsFd;

/// A disk is low when its free space is below both this and an eighth of its size.
const LOW_BYTES: u64 = 512 << 20;
const LOW_FILES: u64 = 16_384;

/// A reading of a resource that the daemon needs, such as disk space or memory.
#[derive(Clone, Copy, Debug)]
pub struct Supply {
    pub total: u64,
    pub free: u64,
    /// The resource counts as low when less than this is free.
    pub low: u64,
}

impl Supply {
    pub(crate) fn new(total: u64, free: u64, highest_low: u64) -> Self {
        Self { total, free, low: (total / 8).min(highest_low) }
    }

    /// This much is reserved for the daemon even when the resource is already low.
    pub(crate) fn reserved(&self) -> u64 {
        self.low / 4
    }

    /// A file system that does not count something has a total of zero, and never runs out.
    fn can_spare(&self, amount: u64) -> bool {
        self.total == 0 || self.free.saturating_sub(self.reserved()) >= amount
    }
}

pub struct Disk {
    pub bytes: Supply,
    /// Inodes, which many small files use up first.
    pub files: Supply,
}

impl Disk {
    /// Measures the disk that holds this file or folder.
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        let disk = rustix::fs::fstatvfs(file)?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        Ok(Self {
            bytes: Supply::new(bytes(disk.f_blocks), bytes(disk.f_bavail), LOW_BYTES),
            files: Supply::new(disk.f_files, disk.f_favail, LOW_FILES),
        })
    }

    /// Fails if a file of this size would use the space that is reserved for the store.
    pub fn expect_room(&self, bytes: u64) -> io::Result<()> {
        let why = if !self.bytes.can_spare(bytes) {
            format!("the disk has only {} free, which is too little", megabytes(self.bytes.free))
        } else if !self.files.can_spare(1) {
            "the disk holds nearly as many files as it can".to_owned()
        } else {
            return Ok(());
        };
        Err(io::Error::new(io::ErrorKind::StorageFull, format!("{why}; delete files that are not needed first")))
    }
}

pub(crate) fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

/// Turns a full disk into `Ok(false)`. Optional steps use this, so that a clean-up command can start on a full disk.
pub(crate) fn ignore_full_disk(result: io::Result<()>) -> io::Result<bool> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => Ok(false),
        result => result.map(|()| true),
    }
}
