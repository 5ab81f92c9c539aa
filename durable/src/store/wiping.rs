//! Overwrites deleted text in a SQLite file.

use anyhow::{Context, Result, ensure};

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
