//! Deleting a conversation, with what came of it and its copies.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use durable::{SessionId, Tx};

use super::eraser::Eraser;
use super::{erasing, files};
use crate::conversations;
use crate::memory::catalogue::{self, MemoryEntry, MemoryKind, Source};
use crate::memory::transcripts::conversation_of;
use crate::memory::{Memories, Scoped};

impl Memories {
    /// Deletes a session's transcript and received files, the episodes and reflections that came of it, and its copies
    /// in tasks and in other conversations' recalls. Facts stay. The files go after the commit.
    pub fn erase_session(&self, tx: &mut Tx, id: SessionId) -> Result<()> {
        self.check_backend(tx)?;
        conversations::session_info(tx, id)?;
        let (session, received) = (tx.session(id)?, conversations::received_in(tx, id)?);
        erasing::erase_session(tx, id)?;
        self.erase_resumed_copies(tx, id)?;

        let (episodes, conversation) = (format!("e{id}."), conversation_of(id));
        let came_of_it = |entry: &MemoryEntry| match &entry.source {
            Some(Source::Episodes(cited)) => cited.iter().any(|key| key.starts_with(&episodes)),
            Some(Source::Transcript { .. }) => entry.conversation == conversation,
            None => false,
        };
        // By scope, how the ids begin of the entries that went.
        let mut gone = BTreeMap::<_, BTreeSet<_>>::from([(session.scope.clone(), Default::default())]);
        for (space, kind, key) in erasing::entries_from(tx, id)? {
            gone.entry(space.scope.clone()).or_default().extend([episodes.clone(), format!("t{id}.")]);
            if kind == MemoryKind::Episode {
                Scoped::new(self.clone(), &space.agent, &space.scope).remove(tx, &key)?;
            }
            catalogue::remove_entry(tx, space.id, &key)?;
        }
        for (scope, mut ids) in gone {
            let memory = Scoped::new(self.clone(), &session.agent, &scope);
            memory.for_each(tx, MemoryKind::Reflection, |tx, entry| {
                if came_of_it(&entry) {
                    ids.insert(format!("{}, ", entry.key));
                    memory.remove(tx, &entry.key)?;
                }
                Ok(())
            })?;
            files::erase_copies_later(tx, &scope)?;
            if !ids.is_empty() {
                Eraser::of_lines(&Vec::from_iter(ids)).sweep_lines(tx, &scope)?;
            }
        }
        // A worker's files are its parent's.
        if session.is_worker() {
            return Ok(());
        }
        // This comes last, because the copies that have just been erased showed the same files.
        let received = conversations::without_shown_elsewhere(tx, &session, received)?;
        self.erase_received_later(tx, &session, &received)
    }
}
