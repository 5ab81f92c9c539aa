//! Overwrites deleted text in a SQLite file.

use anyhow::{Context, Result, ensure};

use crate::Tx;

impl Tx<'_> {
    /// On SQLite the wipe ends before anyone hears of the commit. Its row stays if it fails, or if the process dies.
    pub fn wipe_after_commit(&mut self) -> Result<()> {
        // A row that came from SQLite with `store migrate` means nothing on PostgreSQL.
        match self.db.wipe_after_commit() {
            true => self.execute("INSERT INTO wipes (id) VALUES (0) ON CONFLICT DO NOTHING", &[]).map(drop),
            false => self.execute("DELETE FROM wipes", &[]).map(drop),
        }
    }

    pub fn needs_wipe(&mut self) -> Result<bool> {
        self.one("SELECT EXISTS (SELECT 1 FROM wipes)", &[])
    }
}

/// Outside a transaction.
pub(in crate::store) fn wipe(db: &rusqlite::Connection) -> Result<()> {
    let folder = db.path().map(std::path::Path::new).and_then(|file| file.parent()).context("it has no folder")?;
    // The working copy is as large as the store, so it goes beside that and not into memory. SQLite unlinks it at once.
    db.pragma_update(None, "temp_store_directory", folder.to_str())?;
    let rewritten = db.execute_batch("PRAGMA temp_store = FILE; VACUUM");
    db.execute_batch("PRAGMA temp_store = MEMORY")?;
    rewritten?;
    let is_busy: bool = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
    ensure!(!is_busy, "another process is reading it");
    Ok(db.execute_batch("DELETE FROM wipes")?)
}
