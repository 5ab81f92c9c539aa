//! Pinned facts: those that are in every prompt of their scope, however many others there are.

use anyhow::Result;
use durable::Tx;

use super::Scoped;
use super::catalogue::{MemoryEntry, MemoryKind};

impl Scoped {
    /// Pins or unpins a fact on a person's word. Whoever pins one vouches for it, so it is no longer untrusted.
    /// The inner error is for whoever named it.
    pub fn set_pinned(&self, tx: &mut Tx, key: &str, pinned: bool) -> Result<Result<MemoryEntry, String>> {
        self.lock(tx)?;
        let Some(fact) = self.get(tx, key)?.filter(|entry| entry.kind == MemoryKind::Fact) else {
            return Ok(Err(format!("there is no fact with the id {key}")));
        };
        if fact.pinned == pinned {
            return Ok(Ok(fact));
        }
        let fact = MemoryEntry { pinned, untrusted: fact.untrusted && !pinned, ..fact };
        self.put(tx, std::slice::from_ref(&fact)).map(|()| Ok(fact))
    }
}
