//! The record of the last restore from a backup.

use anyhow::Result;
use durable::{Tx, row};

use crate::clock::Millis;

row! {
    /// The latest restore.
    #[derive(Clone, Copy)]
    pub struct Restore {
        pub taken_at: Millis,
        pub at: Millis,
        /// When a daemon first ran on it. Until then the one that was backed up may have been running too.
        pub resumed_at: Option<Millis>,
    }
}

pub fn last_restore(tx: &mut Tx) -> Result<Option<Restore>> {
    tx.maybe("SELECT taken_at, at, resumed_at FROM restored", &[])
}

pub fn record_restore(tx: &mut Tx, taken_at: Millis) -> Result<()> {
    tx.execute("DELETE FROM restored", &[])?;
    tx.execute("INSERT INTO restored (id, taken_at, at) VALUES (1, ?1, ?2)", &[&taken_at, &{ tx.now }]).map(drop)
}

pub fn mark_restore_resumed(tx: &mut Tx) -> Result<()> {
    tx.execute("UPDATE restored SET resumed_at = ?1", &[&{ tx.now }]).map(drop)
}
