//! SQLite leaves deleted bytes in its log, in free pages and in the gaps of pages that are in use. After a forget or a
//! delete the file is therefore written anew. `secure_delete` would cost every turn, and miss the gaps and all that was
//! deleted before it was set.

use anyhow::{Result, ensure};
use durable::{Store, Tx};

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

/// Tries again a wipe that has not ended.
pub async fn finish_wiping(store: &Store) -> Result<()> {
    if store.transact(|tx| needs_wipe(tx)).await? {
        store.transact(|tx| wipe_after_commit(tx)).await?;
        ensure!(
            !store.transact(|tx| needs_wipe(tx)).await?,
            "it is erased, but the store's file still has its old bytes. Wiping them needs free space of twice the \
             file's size, and no backup under way; the daemon tries again by itself"
        );
    }
    Ok(())
}
