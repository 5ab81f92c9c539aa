//! SQLite leaves deleted bytes in its log, in free pages and in the gaps of pages that are in use. After a forget or a
//! delete the file is therefore written anew. `secure_delete` would cost every turn, and miss the gaps and all that was
//! deleted before it was set.

use anyhow::{Result, ensure};
use durable::Store;

/// Tries again a wipe that has not ended.
pub async fn finish_wiping(store: &Store) -> Result<()> {
    if store.transact(|tx| tx.needs_wipe()).await? {
        store.transact(|tx| tx.wipe_after_commit()).await?;
        ensure!(
            !store.transact(|tx| tx.needs_wipe()).await?,
            "it is erased, but the store's file still has its old bytes. Wiping them needs free space of twice the \
             file's size, and no backup under way; the daemon tries again by itself"
        );
    }
    Ok(())
}
