//! SQLite leaves deleted bytes in its log, in free pages and in the gaps of pages that are in use. After a forget or a
//! delete the file is therefore written anew. `secure_delete` would cost every turn, and miss the gaps and all that was
//! deleted before it was set.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use durable::{Store, Tx};

const CHECKPOINT_WITHIN: Duration = Duration::from_secs(5);

/// Tries again a wipe that has not ended.
pub async fn finish_wiping(store: &Store) -> Result<()> {
    if store.transact(needs_wipe).await? {
        store.transact(wipe_after_commit).await?;
        ensure!(
            !store.transact(needs_wipe).await?,
            "it is erased, but the store's file still has its old bytes. Wiping them needs free space of twice the \
             file's size, and no backup under way; the daemon tries again by itself"
        );
    }
    Ok(())
}

/// On SQLite the wipe ends before anyone hears of the commit. Its row stays if it fails, or if the process dies.
pub fn wipe_after_commit(tx: &mut Tx) -> Result<()> {
    // A row that came from SQLite with `store migrate` means nothing on PostgreSQL.
    match tx.db.wipe_after_commit() {
        true => tx.execute("INSERT INTO wipes (id) VALUES (0) ON CONFLICT DO NOTHING", &[]).map(drop),
        false => tx.execute("DELETE FROM wipes", &[]).map(drop),
    }
}

fn needs_wipe(tx: &mut Tx) -> Result<bool> {
    tx.one("SELECT EXISTS (SELECT 1 FROM wipes)", &[])
}

/// Outside a transaction.
pub fn wipe_file(db: &rusqlite::Connection) -> Result<()> {
    let folder = db.path().map(std::path::Path::new).and_then(|file| file.parent()).context("it has no folder")?;
    // The working copy is as large as the store, so it goes beside that and not into memory. SQLite unlinks it at once.
    db.pragma_update(None, "temp_store_directory", folder.to_str())?;
    let rewritten = db.execute_batch("PRAGMA temp_store = FILE; VACUUM");
    db.execute_batch("PRAGMA temp_store = MEMORY")?;
    rewritten?;
    // SQLite waits for readers, but gives up at once while another process makes a checkpoint.
    let deadline = Instant::now() + CHECKPOINT_WITHIN;
    while db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))? {
        ensure!(Instant::now() < deadline, "another process is reading it");
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(db.execute_batch("DELETE FROM wipes")?)
}
