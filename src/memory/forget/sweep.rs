//! Takes one entry out of everything that its scope has stored.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::Result;
use durable::{EntryKind, SessionId, Tx};

use super::eraser::{Bond, Eraser, STRUCK, struck};
use super::report::Report;
use super::{PAGE, Target, Window, rewriting};
use crate::conversations;
use crate::conversations::{TranscriptEntry, as_written};
use crate::memory::catalogue::{MemoryEntry, MemoryKind, Source};
use crate::memory::{KEPT, Scoped, recalls, text, transcripts};

/// An entry of a transcript, as (session, seq).
type Place = (SessionId, i64);

pub struct Sweep<'a> {
    /// The scope's memory under each agent.
    memories: Vec<Scoped>,
    scope: &'a str,
    target: &'a Target,
    eraser: Eraser,
    report: &'a mut Report,
    /// The entries of the turns in which it was told, shown or asked about.
    bound: HashSet<Place>,
    /// The message that a fact was made from.
    source: Option<Place>,
    /// For each session, the first entry that held it. Later summaries may tell of it.
    first_seen: BTreeMap<SessionId, i64>,
}

impl<'a> Sweep<'a> {
    pub fn run(
        memory: &'a Scoped,
        tx: &mut Tx,
        target: &'a Target,
        asked_in: Option<Place>,
        report: &'a mut Report,
    ) -> Result<()> {
        let (scope, memories) = (memory.scope(), memory.under_each_agent(tx)?);
        let (sessions, mut kept) = (rewriting::lock_sessions_of(tx, scope)?, Vec::new());
        for memory in &memories {
            // Only what is filed has an id, by which the person can pick it.
            while memory.file_transcripts(tx)? {}
            memory.for_each(tx, MemoryKind::Fact, |_, fact| {
                kept.extend((fact.key != target.key()).then_some(fact.text));
                Ok(())
            })?;
        }
        let mut eraser = Eraser::new(&target.entry, &Vec::from_iter(kept.iter().map(String::as_str)));
        eraser.add_lines_of(target.key());
        let (bound, first_seen) = Default::default();
        let mut sweep = Self { memories, scope, target, eraser, report, bound, source: None, first_seen };
        sweep.find_turns(tx, asked_in)?;
        sweep.remove_target(tx)?;
        if target.is_summary() {
            // What it was written from stays, so only its own copies go.
            Eraser::of_lines(&[format!("{}, ", target.entry.key), format!("{}, ", target.key())])
                .sweep_lines(tx, scope)?;
        } else {
            sessions.iter().try_for_each(|session| sweep.erase_in_transcript(tx, *session))?;
            sweep.erase_in_former_sessions(tx)?;
        }
        sweep.follow_resumed(tx)?;
        sweep.erase_in_entries(tx)?;
        sessions.iter().try_for_each(|session| sweep.erase_in_summary(tx, *session))?;
        if target.is_summary() { Ok(()) } else { sweep.erase_in_records(tx) }
    }

    fn find_turns(&mut self, tx: &mut Tx, asked_in: Option<Place>) -> Result<()> {
        let told_in = self.target.told_in();
        let mut places = BTreeSet::from_iter(told_in.into_iter().chain(asked_in));
        for memory in &self.memories {
            let space = memory.lock(tx)?.id;
            places.extend(recalls::shown_in(tx, space, self.target.key())?);
        }
        for place @ (session, seq) in places {
            let turn = transcripts::turn_around(tx, session, seq)?;
            let is_its_own = Some(place) == told_in || Some(place) == asked_in;
            let is_said = |line: &&TranscriptEntry| line.kind == EntryKind::Said;
            if Some(place) == told_in && self.target.entry.kind == MemoryKind::Fact {
                self.source = turn.iter().find(is_said).map(|said| (session, said.seq));
            }
            // A message may have brought up the entry by naming the same year or word for a reason of its own.
            let has_own_reason = turn.iter().filter(is_said).any(|said| self.eraser.holds_common(&written(said)));
            let bound = turn.iter().filter(|line| is_its_own || (!has_own_reason && !is_said(line)));
            self.bound.extend(bound.map(|line| (session, line.seq)));
            turn.first().into_iter().for_each(|first| self.note_seen((session, first.seq)));
        }
        Ok(())
    }

    /// An entry's copies change with it, so what was summarised from them may tell of it too.
    fn follow_resumed(&mut self, tx: &mut Tx) -> Result<()> {
        for copy in conversations::copies_in_scope(tx, self.scope)? {
            if let Some(&seq) = self.first_seen.get(&copy.source).filter(|seq| **seq < copy.source_end) {
                self.note_seen((copy.session, copy.seq_here(seq)));
            }
        }
        conversations::drop_ended_digests(tx, self.scope)
    }

    fn note_seen(&mut self, (session, seq): Place) {
        self.first_seen.entry(session).and_modify(|first| *first = seq.min(*first)).or_insert(seq);
    }

    fn remove_target(&mut self, tx: &mut Tx) -> Result<()> {
        let Target { entry, window } = self.target;
        let strike = |text: &str| match window {
            Window::Whole => STRUCK.to_owned(),
            _ if text::sentences(text).any(|sentence| sentence.trim() == entry.text) => text::sentences(text)
                .map(|sentence| if sentence.trim() == entry.text { struck(sentence) } else { sentence.to_owned() })
                .collect(),
            // It follows the time of its message.
            _ => text.replace(&entry.text, STRUCK),
        };
        if let Window::InTask(task) = window {
            let mut strike = |_, text: &str, is_shown| if is_shown { strike(text) } else { text.to_owned() };
            self.report
                .changed
                .tasks
                .extend(rewriting::rewrite_tasks(tx, self.scope, Some(*task), &mut strike)?.changed);
            return Ok(());
        }
        for memory in &self.memories {
            let Some(held) = memory.get(tx, self.target.key())? else { continue };
            match window {
                Window::SentenceOf(_) if held.kind != MemoryKind::Turn => {
                    memory.put(tx, &[MemoryEntry { text: strike(&held.text), ..held }])?;
                }
                Window::SentenceOf(_) => {}
                _ => memory.remove(tx, &held.key)?,
            }
        }
        if let (MemoryKind::Turn, Some((session, seq))) = (entry.kind, self.target.told_in()) {
            for line in conversations::read_entries(tx, session, seq, seq + 1)? {
                rewriting::rewrite_line(tx, self.scope, session, &line, &strike)?;
            }
        }
        Ok(())
    }

    fn erase_in_transcript(&mut self, tx: &mut Tx, session: SessionId) -> Result<()> {
        let (mut after, mut is_repeating) = (-1, false);
        loop {
            let lines = conversations::entries_after(tx, session, after, PAGE)?;
            let Some(last) = lines.last() else { return Ok(()) };
            after = last.seq;
            for line in lines {
                if line.kind == EntryKind::Said {
                    is_repeating = (is_repeating || line.may_hold(|text| self.eraser.may_concern(text)))
                        && self.eraser.invites_repeat(&written(&line), self.bond_of(session, &line), is_repeating);
                }
                self.erase_in_line(tx, session, &line, is_repeating)?;
            }
        }
    }

    fn bond_of(&self, session: SessionId, line: &TranscriptEntry) -> Bond {
        match (session, line.seq) {
            place if self.source == Some(place) => Bond::Source,
            place if self.bound.contains(&place) => Bond::Turn,
            _ => Bond::None,
        }
    }

    /// `is_repeating`: the message that began the line's turn told the entry, or asked for it.
    fn erase_in_line(
        &mut self,
        tx: &mut Tx,
        session: SessionId,
        line: &TranscriptEntry,
        is_repeating: bool,
    ) -> Result<()> {
        if !self.bound.contains(&(session, line.seq)) && !line.may_hold(|text| self.eraser.may_concern(text)) {
            return Ok(());
        }
        // It may be a resumed copy, and have changed with its original since its page was read.
        let Some(line) = &conversations::read_entries(tx, session, line.seq, line.seq + 1)?.pop() else {
            return Ok(());
        };
        let (place, eraser, words) = ((session, line.seq), &self.eraser, written(line));
        // The model may have had it from its context, where no recall was needed.
        let answers_with_it = is_repeating && line.kind == EntryKind::Reply && eraser.holds_common(&words);
        let bond = if answers_with_it { Bond::Repeat } else { self.bond_of(session, line) };
        let (is_source, erase) = (bond == Bond::Source, |text: &str| eraser.erase(text, bond));
        let rewritten = match bond != Bond::None || line.would_change(&erase) {
            true => rewriting::rewrite_line(tx, self.scope, session, line, &erase)?,
            false => None,
        };
        if let Some(entry) = rewritten.as_ref().unwrap_or(line).to_memory(session) {
            // It may have told the fact in other words, or in another language.
            let is_unexplained = is_source && !entry.text.contains(STRUCK);
            let doubts =
                if is_unexplained { text::sentences(&entry.text).collect() } else { eraser.doubts(&entry.text) };
            // What a chat said under another scope is not this one's to see.
            if !doubts.is_empty() && self.memories[0].get_near(tx, &entry.key)?.is_some() {
                self.report.doubt_entry(eraser, &entry, &doubts);
            }
        }
        if let Some(rewritten) = rewritten {
            self.report.changed.messages += 1;
            // Losing only a recall changes no summary, for those are written without them.
            if written(&rewritten) != words || line.kind != EntryKind::Said {
                self.note_seen(place);
            }
        }
        Ok(())
    }

    /// What was said in this scope, in chats that have another by now.
    fn erase_in_former_sessions(&mut self, tx: &mut Tx) -> Result<()> {
        for source in rewriting::filed_from_former_sessions(tx, self.scope)? {
            let Source::Transcript { session, first, .. } = source else { continue };
            conversations::read_entries(tx, session, first, first + 1)?
                .iter()
                .try_for_each(|line| self.erase_in_line(tx, session, line, false))?;
        }
        Ok(())
    }

    fn erase_in_entries(&mut self, tx: &mut Tx) -> Result<()> {
        let mut derived = HashSet::new();
        for memory in self.memories.clone() {
            for kind in KEPT.into_iter().chain([MemoryKind::Note]) {
                let is_a_summary = matches!(kind, MemoryKind::Episode | MemoryKind::Reflection);
                if self.target.is_summary() && !is_a_summary {
                    continue;
                }
                let mut rewritten = Vec::new();
                memory.for_each(tx, kind, |tx, entry| {
                    // Each episode is written from the one before, so all that come after the turn may tell of it.
                    let is_derived = match &entry.source {
                        _ if !is_a_summary => false,
                        Some(Source::Transcript { session, last, .. }) => self.was_seen_before(*session, last + 1),
                        Some(Source::Episodes(keys)) => keys.iter().any(|key| derived.contains(key)),
                        None => false,
                    };
                    derived.extend(is_derived.then(|| entry.key.clone()));
                    let bond = if is_derived || self.target.is_summary() { Bond::Summary } else { Bond::None };
                    rewritten.extend(self.erase_in_entry(tx, &memory, entry, bond)?);
                    Ok(())
                })?;
                if !rewritten.is_empty() {
                    memory.put(tx, &rewritten)?;
                }
            }
        }
        Ok(())
    }

    /// Returns what is to take the entry's place.
    fn erase_in_entry(
        &mut self,
        tx: &mut Tx,
        memory: &Scoped,
        entry: MemoryEntry,
        bond: Bond,
    ) -> Result<Option<MemoryEntry>> {
        let text = self.eraser.erase(&entry.text, bond);
        let (has_changed, changed) = (text != entry.text, &mut self.report.changed);
        match entry.kind {
            MemoryKind::Note if has_changed => {
                let file = entry.conversation;
                self.report.remark(format!("Your own file {file} still has it, and is searched: delete it there."));
                return Ok(None);
            }
            MemoryKind::Fact if self.eraser.is_all_of(&entry.text) => {
                changed.memories += 1;
                self.take_out_of_recalls(tx, memory, &entry.key)?;
                return memory.remove(tx, &entry.key).map(|()| None);
            }
            MemoryKind::Episode | MemoryKind::Reflection => changed.summaries += usize::from(has_changed),
            _ => changed.memories += usize::from(has_changed),
        }
        let entry = MemoryEntry { text, ..entry };
        if !self.target.is_summary() {
            self.report.doubt_entry(&self.eraser, &entry, &self.eraser.doubts(&entry.text));
        }
        if has_changed {
            self.take_out_of_recalls(tx, memory, &entry.key)?;
        }
        Ok(has_changed.then_some(entry))
    }

    /// For another entry that went or changed: where it was recalled, it stands as it was.
    fn take_out_of_recalls(&mut self, tx: &mut Tx, memory: &Scoped, key: &str) -> Result<()> {
        let (space, lines) = (memory.lock(tx)?.id, Eraser::of_lines(&[format!("{key}, ")]));
        for (session, seq) in recalls::shown_in(tx, space, key)? {
            for line in transcripts::turn_around(tx, session, seq)? {
                rewriting::rewrite_line(tx, self.scope, session, &line, &|text| lines.erase(text, Bond::None))?;
            }
        }
        Ok(())
    }

    fn was_seen_before(&self, session: SessionId, end: i64) -> bool {
        self.first_seen.get(&session).is_some_and(|first| *first < end)
    }

    fn erase_in_summary(&mut self, tx: &mut Tx, session: SessionId) -> Result<()> {
        let (seen_at, start) = (self.first_seen.get(&session).copied(), tx.window(session)?.start);
        let is_derived = self.was_seen_before(session, start) || self.target.is_summary();
        let bond = if is_derived { Bond::Summary } else { Bond::None };
        let has_changed = rewriting::rewrite_summary(tx, session, &|text| self.eraser.erase(text, bond))?;
        rewriting::restart_work(tx, session)?;
        // A summary that was itself forgotten would only come back.
        if !self.target.is_summary()
            && let Some(from) = seen_at.or(has_changed.then_some(0))
            && crate::memory::episodes::summarise_without(tx, session, from)?
        {
            self.report.remark("The conversation's summary is being written anew.".into());
        }
        Ok(())
    }

    fn erase_in_records(&mut self, tx: &mut Tx) -> Result<()> {
        let (eraser, report) = (&self.eraser, &mut *self.report);
        report.changed.records += rewriting::rewrite_records(tx, self.scope, &|text| eraser.erase(text, Bond::None))?;
        let tasks = rewriting::rewrite_tasks(tx, self.scope, None, &mut |task, text, is_shown| {
            let text = eraser.erase(text, Bond::None);
            if is_shown {
                eraser.doubts(&text).into_iter().for_each(|sentence| report.doubt_task(eraser, task, sentence));
            }
            text
        })?;
        report.changed.tasks.extend(tasks.changed);
        for id in tasks.paused {
            report.remark(format!("Job {id} is paused, because its command had it."));
        }
        Ok(())
    }
}

impl Target {
    /// The id of the entry that it is, or is a sentence of.
    fn key(&self) -> &str {
        if let Window::SentenceOf(whole) = &self.window { &whole.key } else { &self.entry.key }
    }

    fn is_summary(&self) -> bool {
        matches!(self.entry.kind, MemoryKind::Episode | MemoryKind::Reflection)
    }

    fn told_in(&self) -> Option<Place> {
        match self.entry.source {
            Some(Source::Transcript { session, last, .. }) if !self.is_summary() => Some((session, last)),
            _ => None,
        }
    }
}

/// Without the time before it and the recall after it. One that is damaged says nothing.
fn written(line: &TranscriptEntry) -> String {
    line.message().map(|message| as_written(message.text()).to_owned()).unwrap_or_default()
}

impl Eraser {
    /// For one that only takes out lines: does so in every transcript and record of a scope.
    pub fn sweep_lines(&self, tx: &mut Tx, scope: &str) -> Result<()> {
        let erase = |text: &str| self.erase(text, Bond::None);
        for session in rewriting::lock_sessions_of(tx, scope)? {
            for seq in recalls::seqs_that_show_entries(tx, session)? {
                for line in conversations::read_entries(tx, session, seq, seq + 1)?
                    .iter()
                    .filter(|line| line.would_change(&erase))
                {
                    rewriting::rewrite_line(tx, scope, session, line, &erase)?;
                    rewriting::restart_work(tx, session)?;
                }
            }
        }
        rewriting::rewrite_records(tx, scope, &erase).map(drop)
    }
}
