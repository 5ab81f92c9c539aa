//! A message's key is stored with a checksum, by which its edits are told from repeats. A short secret could be guessed
//! from that, so it goes when something is forgotten or deleted.

use anyhow::Result;
use durable::{Tx, hash};

/// The notes that hold the checksums of this chat's messages start with this.
pub fn checksum_prefix(chat: &str) -> String {
    format!("{:08x}", hash::stable(chat) as u32)
}

/// Edits of the chat's earlier messages are refused from now on, so none can bring their words back either.
pub fn drop_checksums_in_chat(tx: &mut Tx, chat: &str) -> Result<()> {
    tx.drop_notes(&format!("{}%", checksum_prefix(chat)))
}

pub fn drop_checksums_in_scope(tx: &mut Tx, scope: &str) -> Result<()> {
    let chats: Vec<String> =
        tx.all("SELECT DISTINCT chat FROM sessions WHERE scope = ?1 AND kind = 'chat'", &[&scope])?;
    chats.iter().try_for_each(|chat| drop_checksums_in_chat(tx, chat))
}
