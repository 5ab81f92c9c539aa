//! Forgetting: an entry goes, and so does what surely repeats it, anywhere in its scope and under any agent.
//!
//! `eraser` says what of a text is sure and what is doubtful, `sweep` takes it through the store, and `report` tells the
//! person. `session` deletes a conversation, and `files` deals with what lies outside the store.

mod eraser;
pub(super) mod erasing;
mod files;
mod gist;
mod label;
mod report;
pub(super) mod rewriting;
mod session;
mod stretches;
mod sweep;
#[cfg(test)]
mod tests;
mod values;
pub(super) mod wiping;

use anyhow::Result;
use durable::{SessionId, Tx};

use self::eraser::PART;
pub use self::report::Report;
use self::report::{TASK, mark};
use self::sweep::Sweep;
use super::catalogue::{MemoryEntry, MemoryKind, StoredEntry};
use super::{Scoped, new_entry, text};
use crate::conversations::drop_checksums_in_scope;

const PAGE: usize = 200;

/// What an id names.
struct Target {
    /// For one sentence, an entry that has only that as its text.
    entry: MemoryEntry,
    window: Window,
}

enum Window {
    Whole,
    /// One sentence of this entry.
    SentenceOf(MemoryEntry),
    /// One sentence of the task with this id.
    InTask(i64),
}

impl Scoped {
    /// Forgets all that `ids` name, or nothing: the inner error is for whoever named them. `asked_in` is the
    /// transcript's entry, as (session, seq), in whose turn this was asked for. It reaches a line that someone
    /// has added to a file only if [`Scoped::refresh`] has run since. Files follow at the next flush.
    pub fn forget(
        &self,
        tx: &mut Tx,
        ids: &[String],
        asked_in: Option<(SessionId, i64)>,
    ) -> Result<Result<Report, String>> {
        for id in ids {
            if let Err(why) = self.target(tx, id)? {
                return Ok(Err(why));
            }
        }
        let mut report = Report { forgotten: ids.to_vec(), ..Report::default() };
        for id in ids {
            // It may have gone with an earlier one.
            if let Ok(target) = self.target(tx, id)? {
                Sweep::run(self, tx, &target, asked_in, &mut report)?;
                tx.execute("INSERT INTO forgotten (scope, key) VALUES (?1, ?2)", &[&self.scope(), id])?;
            }
        }
        for doubt in std::mem::take(&mut report.doubtful) {
            if self.target(tx, &doubt.id)?.is_ok_and(|it| !it.entry.text.contains(eraser::STRUCK)) || ids.len() == 1 {
                report.doubtful.push_back(doubt);
            }
        }
        drop_checksums_in_scope(tx, self.scope())?;
        files::erase_copies_later(tx, self.scope())?;
        Ok(Ok(report))
    }

    /// The texts that these ids name, if they all exist and the scope has a pinned fact. Forgetting also takes what
    /// derives from an entry or repeats its values, so any id may reach that fact.
    pub(super) fn texts_if_pins_at_risk(&self, tx: &mut Tx, ids: &[String]) -> Result<Option<Vec<String>>> {
        let mut has_pins = false;
        for memory in self.under_each_agent(tx)? {
            has_pins |= !memory.pinned(tx, 1)?.is_empty();
        }
        if !has_pins {
            return Ok(None);
        }
        ids.iter().map(|id| self.target(tx, id).map(|found| found.ok().map(|it| it.entry.text))).collect()
    }

    /// Whether this very entry has been forgotten, so that nothing but a person's wish may save it again.
    pub fn is_forgotten(&self, tx: &mut Tx, entry: &MemoryEntry) -> Result<bool> {
        let find = "SELECT EXISTS (SELECT 1 FROM forgotten WHERE scope = ?1 AND key = ?2)";
        Ok(entry.text.trim() == eraser::STRUCK || tx.one(find, &[&self.scope(), &entry.key])?)
    }

    /// The ids in what someone has typed. An imported entry's may have spaces of its own.
    pub fn ids_in(&self, tx: &mut Tx, typed: &str) -> Result<Vec<String>> {
        let ids = Vec::from_iter(typed.split([' ', ',', '\n', '`']).filter(|id| !id.is_empty()).map(String::from));
        let are_several = self.target(tx, typed)?.is_err() && !ids.is_empty() && self.target(tx, &ids[0])?.is_ok();
        Ok(if are_several { ids } else { vec![typed.to_owned()] })
    }

    fn target(&self, tx: &mut Tx, id: &str) -> Result<Result<Target, String>> {
        let unknown = || format!("there is no memory with the id {id}");
        if let Some(entry) = self.get_near(tx, id)? {
            return Ok(match entry.kind {
                MemoryKind::Note => {
                    Err(format!("{id} is a passage of {}; delete it from that file", entry.conversation))
                }
                _ => Ok(Target { entry, window: Window::Whole }),
            });
        }
        let Some((key, wanted)) = id.rsplit_once(PART) else { return Ok(Err(unknown())) };
        let find = |text: &str| text::sentences(text).find(|it| mark(it) == wanted).map(|it| it.trim().to_owned());
        let target = if let Some(task) = key.strip_prefix(TASK).and_then(|task| task.parse().ok()) {
            let sentence = rewriting::texts_of_task(tx, self.scope(), task)?.iter().find_map(|text| find(text));
            sentence.map(|text| (new_entry(MemoryKind::Turn, text, String::new(), tx.now), Window::InTask(task)))
        } else {
            let whole = self.get_near(tx, key)?.filter(|whole| whole.kind != MemoryKind::Note);
            whole.and_then(|whole| {
                Some((MemoryEntry { text: find(&whole.text)?, ..whole.clone() }, Window::SentenceOf(whole)))
            })
        };
        Ok(target
            .map(|(entry, window)| Target { entry: MemoryEntry { key: id.to_owned(), ..entry }, window })
            .ok_or_else(unknown))
    }

    /// A report lists places under other agents too, so their ids hold here.
    fn get_near(&self, tx: &mut Tx, key: &str) -> Result<Option<MemoryEntry>> {
        for memory in self.under_each_agent(tx)? {
            if let Some(entry) = memory.get(tx, key)? {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    /// The oldest first. What `visit` adds or changes is not visited.
    fn for_each(
        &self,
        tx: &mut Tx,
        kind: MemoryKind,
        mut visit: impl FnMut(&mut Tx, MemoryEntry) -> Result<()>,
    ) -> Result<()> {
        let (mut after, end) = (0, self.space(tx)?.map_or(0, |space| space.revision));
        while after < end {
            let page = self.after(tx, kind, after, PAGE)?;
            after = page.last().map_or(end, |last| last.seq);
            page.into_iter()
                .filter(|filed| filed.seq <= end)
                .try_for_each(|StoredEntry { entry, .. }| visit(tx, entry))?;
        }
        Ok(())
    }
}
