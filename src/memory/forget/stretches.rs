//! Taking a stretch of a transcript out of memory: an exchange that is undone, or the copy of a deleted conversation.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use durable::{SessionId, Tx};

use super::eraser::Eraser;
use super::rewriting;
use crate::context;
use crate::conversations::{self, Copied, Digest};
use crate::memory::catalogue::{self, MemoryEntry, MemoryKind, Source};
use crate::memory::{Memories, Scoped, episodes, recalls};

impl Scoped {
    /// Before a session's entries from `first` on are taken back: takes them out of search, with the summaries that tell
    /// of them. Facts stay. Returns the latest summary of the entries since `fresh_from` that is left.
    pub fn take_back(&self, tx: &mut Tx, session: SessionId, fresh_from: i64, first: i64) -> Result<Option<Digest>> {
        self.drop_made_from(tx, session, first..i64::MAX, i64::MAX)?;
        tx.execute("DELETE FROM recalls WHERE session = ?1 AND seq >= ?2", &[&session, &first])?;
        // The numbers are used again, so a fact must not point at them.
        self.for_each(tx, MemoryKind::Fact, |tx, fact| match fact.source {
            Some(Source::Transcript { session: told_in, last, .. }) if told_in == session && last >= first => {
                self.put(tx, &[MemoryEntry { source: None, ..fact }])
            }
            _ => Ok(()),
        })?;
        let left = episodes::episodes_of(tx, session)?.into_iter().filter(|episode| episode.last >= fresh_from);
        let Some(latest) = left.max_by_key(|episode| episode.last) else { return Ok(None) };
        Ok(self.get(tx, &latest.key)?.map(|it| Digest { text: it.text, untrusted: it.untrusted, end: latest.last + 1 }))
    }

    /// Each summary is written from the one before, so all go that follow `seqs` in the conversation, which ends at `end`.
    fn drop_made_from(&self, tx: &mut Tx, session: SessionId, seqs: Range<i64>, end: i64) -> Result<()> {
        let Some(space) = self.space(tx)? else { return Ok(()) };
        let mut gone = BTreeSet::new();
        for line in conversations::read_entries(tx, session, seqs.start, seqs.end)? {
            let Some(turn) = line.to_memory(session) else { continue };
            catalogue::remove_entry(tx, space.id, &turn.key)?;
            gone.insert(turn.key);
        }
        for episode in episodes::episodes_of(tx, session)? {
            if (seqs.start..end).contains(&episode.last) {
                self.remove(tx, &episode.key)?;
                gone.insert(episode.key);
            }
        }
        self.for_each(tx, MemoryKind::Reflection, |tx, reflection| {
            if matches!(&reflection.source, Some(Source::Episodes(cited)) if cited.iter().any(|key| gone.contains(key)))
            {
                self.remove(tx, &reflection.key)?;
                gone.insert(reflection.key);
            }
            Ok(())
        })?;
        let mut shown = Vec::new();
        for key in gone {
            if !recalls::shown_in(tx, space.id, &key)?.is_empty() {
                shown.push(format!("{key}, "));
            }
        }
        if shown.is_empty() { Ok(()) } else { Eraser::of_lines(&shown).sweep_lines(tx, self.scope()) }
    }
}

impl Memories {
    /// Deletes the copies that `/resume` has made of a session's entries, and the copies of those. What was said after
    /// them stays.
    pub(super) fn erase_resumed_copies(&self, tx: &mut Tx, session: SessionId) -> Result<()> {
        // Each is a session, the entries of it that go, and the end of the conversation that they begin.
        let (mut erased, mut seen) = (vec![(session, 0..i64::MAX, i64::MAX)], BTreeSet::new());
        while let Some((source, seqs, end)) = erased.pop() {
            for copy in conversations::copies_from(tx, source, seqs.start..end)? {
                if !seen.insert(copy.id) {
                    continue;
                }
                let copied = copy.first..copy.seq_here(seqs.end);
                let end = self.erase_copied(tx, &copy, copied.clone())?;
                erased.push((copy.session, copied, end));
            }
        }
        Ok(())
    }

    /// Returns the end of the conversation that `seqs` began.
    fn erase_copied(&self, tx: &mut Tx, copy: &Copied, seqs: Range<i64>) -> Result<i64> {
        let session = copy.session;
        tx.lock_session(session)?;
        let ended_at = conversations::end_of_conversation(tx, session, seqs.start)?;
        let end = ended_at.unwrap_or(i64::MAX);
        self.of(&tx.session(session)?).drop_made_from(tx, session, seqs.clone(), end)?;
        tx.delete_entries(session, seqs.clone())?;
        copy.cut(tx, seqs.end)?;
        if ended_at.is_some() {
            conversations::cut_ended(tx, session, seqs.start, seqs.end)?;
        } else {
            tx.change_window(session, |window| window.fresh_from = seqs.end)?;
            context::reopen(tx, session, None)?;
            rewriting::restart_work(tx, session)?;
        }
        Ok(end)
    }
}
