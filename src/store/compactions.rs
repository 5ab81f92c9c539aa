//! Summarising a session's older entries: a queue like the others, with at most one row for each session.
//!
//! A session's `digest` tells of everything before `summarized`. A compaction moves that point towards its `target`, a
//! stretch at a time, and then moves the context's start there. Slices go on meanwhile, for they only append.
//!
//! After a forget, a compaction first writes the digest anew, as `new_digest`. The former one, with the forgotten
//! struck from it, stands until the new one reaches as far, so a model that is down costs nothing that is unrelated.

use anyhow::Result;
use channels::Purpose;
use providers::Message;
use tools::Role;

use super::sql::{Json, row};
use super::{
    Claim, Claimed, Culprit, Delivery, EntryKind, Epoch, Exit, Lane, Line, Listing, OWNER, Room, Session, Signal,
    Source, Spent, Tx, conversation_of,
};
use crate::clock::{self, Millis, SECOND};

/// After this many failures in a row a session is left alone for a while.
const MAX_FAILURES: u32 = 3;
const REST: Millis = 600 * SECOND;
/// How long a turn that overflowed waits for its summary.
const WORTH_WAITING: Millis = 30 * SECOND;

/// A summary is written anew from at most this much of the transcript, so that a forget costs a bounded number of calls.
const MAX_BYTES_ANEW: usize = 1 << 20;
/// The turn that asked to forget goes first, and what it forgets next joins the same summary.
const BEFORE_WRITING_ANEW: Millis = 2 * SECOND;

/// One stretch to summarise.
pub struct Compaction {
    pub id: i64,
    pub session: Session,
    /// The summary so far, and whether that is outside content.
    pub digest: Option<(String, bool)>,
    pub lines: Vec<Line>,
    /// Who is charged.
    pub person: String,
    /// What they have spent today, unless they are the owner.
    pub spent_by_member: Option<Spent>,
    pub spent_by_all: Spent,
}

pub struct Episode {
    space: i64,
    pub key: String,
    /// The last entry that it tells of.
    pub last: i64,
}

row! {
    struct Progress {
        session: i64,
        target: i64,
        asked: bool,
        failures: u32,
    }
}

impl Tx<'_> {
    /// Starts a compaction if the context has filled two thirds of `budget`, or has jumped over entries.
    pub fn compact_if_filling(&mut self, session: i64, budget: usize) -> Result<()> {
        let extent = self.extent(session)?;
        let is_filling = extent.bytes > budget * 2 / 3;
        let is_behind =
            extent.summarized < extent.start || (extent.digest.is_some() && self.new_digest(session)?.is_some());
        if (is_filling || is_behind) && !self.is_resting(session)? {
            let target = if is_filling { self.compaction_target(session, budget / 4)? } else { extent.start };
            self.queue_compaction(session, target)?;
        }
        Ok(())
    }

    /// For `/compact`. Says whether there is anything to do.
    pub fn compact_now(&mut self, session: i64) -> Result<bool> {
        let target = self.compaction_target(session, 0)?;
        let has_work = self.queue_compaction(session, target)?;
        let ask = "UPDATE compactions SET asked = 1, target = ?2 WHERE session = ?1";
        self.execute(ask, &[&session, &target]).map(|_| has_work)
    }

    /// After an overflow: the context jumps at once, and the turn waits a little for the summary of what it left.
    pub(super) fn shrink(&mut self, session: i64, keep: usize) -> Result<()> {
        self.jump(session, keep)?;
        let start = self.extent(session)?.start;
        if self.is_resting(session)? || !self.queue_compaction(session, start)? {
            return self.reschedule(session);
        }
        self.execute("UPDATE compactions SET target = ?2 WHERE session = ?1 AND target < ?2", &[&session, &start])?;
        self.signal(Signal::Slices);
        self.execute("UPDATE sessions SET due_at = ?2 WHERE id = ?1", &[&session, &(self.now + WORTH_WAITING)])
            .map(drop)
    }

    fn is_resting(&mut self, session: i64) -> Result<bool> {
        self.one("SELECT compact_after > ?2 FROM sessions WHERE id = ?1", &[&session, &{ self.now }])
    }

    /// Leaves about `keep` bytes, and never parts a call from its result, be that still to come.
    fn compaction_target(&mut self, session: i64, keep: usize) -> Result<i64> {
        let extent = self.extent(session)?;
        if let Some(cut) = self.cut(session, &extent, keep)? {
            return Ok(cut);
        }
        let last = "SELECT seq FROM transcript WHERE session = ?1 AND seq >= ?2 AND kind <> 'result' ORDER BY seq DESC LIMIT 1";
        let Some(last) = self.maybe(last, &[&session, &extent.start])? else { return Ok(extent.start) };
        let is_final = |line: &Line| matches!(line.message(), Ok(Message::Assistant(reply)) if reply.calls.is_empty());
        Ok(if self.lines(session, last, last + 1)?.iter().all(is_final) { extent.next_seq } else { last })
    }

    /// One that is under way keeps its target. False if the summary reaches that far already.
    fn queue_compaction(&mut self, session: i64, target: i64) -> Result<bool> {
        if self.extent(session)?.summarized >= target && self.new_digest(session)?.is_none() {
            return Ok(false);
        }
        let queue = "INSERT INTO compactions (session, target, due_at, person)
                     VALUES (?1, ?2, ?3, (SELECT person FROM sessions WHERE id = ?1)) ON CONFLICT DO NOTHING";
        if self.execute(queue, &[&session, &target, &{ self.now }])? == 1 {
            self.signal(Signal::Compactions);
        }
        Ok(true)
    }

    /// Has the summary written anew, if it tells of the entry `changed` or of later ones. Says whether it does.
    pub fn summarise_anew(&mut self, session: i64, changed: i64) -> Result<bool> {
        let extent = self.extent(session)?;
        let fresh_from: i64 = self.one("SELECT fresh_from FROM sessions WHERE id = ?1", &[&session])?;
        if extent.digest.is_none() || changed >= extent.summarized || fresh_from >= extent.summarized {
            return Ok(false);
        }
        // It goes on from the last episode that knows nothing of the change.
        let changed = self.new_digest(session)?.map_or(changed, |(_, reached)| reached.min(changed));
        let episodes = self.episodes_of(session)?.into_iter().filter(|it| (fresh_from..changed).contains(&it.last));
        let (mut digest, mut from) = (None, fresh_from);
        if let Some(Episode { space, key, last }) = episodes.max_by_key(|episode| episode.last) {
            (digest, from) = (self.memo(space, &key)?.map(|filed| filed.memo.text), last + 1);
        }
        let span = "SELECT COALESCE(MAX(start) - MIN(start), 0) FROM transcript WHERE session = ?1 AND seq IN (?2, ?3)";
        if self.one::<usize>(span, &[&session, &from, &(extent.summarized - 1)])? > MAX_BYTES_ANEW {
            (digest, from) = (extent.digest, extent.summarized - 1);
        }
        self.execute(
            "UPDATE sessions SET new_digest = ?2, new_summarized = ?3, compact_after = 0 WHERE id = ?1",
            &[&session, &digest, &from],
        )?;
        self.queue_compaction(session, extent.start)?;
        self.execute(
            "UPDATE compactions SET due_at = ?2 WHERE session = ?1 AND epoch IS NULL",
            &[&session, &(self.now + BEFORE_WRITING_ANEW)],
        )
        .map(|_| true)
    }

    /// The digest that is being written anew, and the first entry that it lacks. `/new` voids it.
    fn new_digest(&mut self, session: i64) -> Result<Option<(Option<String>, i64)>> {
        self.maybe(
            "SELECT new_digest, new_summarized FROM sessions WHERE id = ?1 AND new_summarized >= fresh_from",
            &[&session],
        )
    }

    /// Those of its present scope.
    pub fn episodes_of(&mut self, session: i64) -> Result<Vec<Episode>> {
        let episodes = self.all(
            "SELECT space, key, source FROM memories WHERE kind = 'episode' AND conversation = ?2 AND source IS NOT NULL
                AND space = (SELECT p.id FROM spaces p JOIN sessions s ON s.agent = p.agent AND s.scope = p.scope
                             WHERE s.id = ?1)",
            &[&session, &conversation_of(session)],
        )?;
        let episode = |(space, key, Json(source))| match source {
            Source::Transcript { last, .. } => Some(Episode { space, key, last }),
            Source::Episodes(_) => None,
        };
        Ok(episodes.into_iter().filter_map(episode).collect())
    }

    /// Under a new id, which voids a summary that is being written.
    pub(super) fn restart_compaction(&mut self, session: i64) -> Result<()> {
        let end = "DELETE FROM compactions WHERE session = ?1 RETURNING target, asked";
        let Some::<(i64, bool)>((target, asked)) = self.maybe(end, &[&session])? else { return Ok(()) };
        self.queue_compaction(session, target)?;
        self.execute("UPDATE compactions SET asked = ?2 WHERE session = ?1", &[&session, &asked]).map(drop)
    }

    /// `budget` gives the bytes of transcript that one request may hold.
    pub fn claim_compactions(
        &mut self,
        epoch: Epoch,
        room: Room,
        day: &str,
        budget: impl Fn(&Session) -> usize,
    ) -> Result<Claimed<Compaction>> {
        let mut claimed = Claimed::new(room);
        if self.is_member(epoch)? {
            let rows = "compactions c WHERE
                (SELECT owner FROM shards WHERE id = (SELECT shard FROM sessions WHERE id = c.session)) = ?1";
            let listing = Listing { lane: Lane::People, epoch, rows, params: &[&epoch], culprit: Culprit::Compaction };
            claimed.take(self, &listing, |tx, due| {
                // Nothing is reserved for a summary, so a member's are written one at a time, each after a look at the cap.
                let is_busy = "SELECT EXISTS (SELECT 1 FROM compactions WHERE person = ?1 AND epoch IS NOT NULL)";
                if !["", OWNER].contains(&due.person.as_str()) && tx.one(is_busy, &[&due.person])? {
                    return Ok(Claim::PersonWaits);
                }
                tx.claim_compaction(due.id, epoch, day, &budget)
            })?;
        }
        Ok(claimed)
    }

    fn claim_compaction(
        &mut self,
        id: i64,
        epoch: Epoch,
        day: &str,
        budget: impl Fn(&Session) -> usize,
    ) -> Result<Claim<Compaction>> {
        let claim = "UPDATE compactions SET due_at = NULL, epoch = ?2
                     WHERE id = (SELECT id FROM compactions WHERE id = ?1 AND due_at <= ?3 /* FOR UPDATE SKIP LOCKED */)
                     RETURNING session, target, asked, failures";
        let Some(Progress { session, target, failures, .. }) = self.maybe(claim, &[&id, &epoch, &{ self.now }])? else {
            return Ok(Claim::Missed);
        };
        let (extent, session) = (self.extent(session)?, self.session(session)?);
        let (digest, from, target) = match self.new_digest(session.id)? {
            Some((digest, from)) => (digest, from, extent.summarized),
            None => (extent.digest, extent.summarized, target),
        };
        // Less after each failure, in case its size was the cause.
        let bytes = budget(&session) >> failures;
        let end: Option<i64> = self.maybe(
            "SELECT seq - 1 FROM transcript WHERE session = ?1 AND seq > ?2 AND seq <= ?3
                AND start > ?4 + (SELECT start FROM transcript WHERE session = ?1 AND seq = ?2) ORDER BY seq LIMIT 1",
            &[&session.id, &from, &target, &bytes],
        )?;
        let lines = self.lines(session.id, from, end.unwrap_or(target).max(from + 1))?;
        let digest = digest.map(|digest| (digest, extent.summary_outside));
        let person = lines.last().map(|line| line.person.clone()).unwrap_or_default();
        let is_member = self.role_of_person(&person)? == Role::Member;
        let spent_by_member = is_member.then(|| self.spent(day, Some(&person))).transpose()?;
        let spent_by_all = self.spent(day, None)?;
        let work = Compaction { id, session, digest, lines, person, spent_by_member, spent_by_all };
        Ok(Claim::Taken { session: work.session.id, version: work.session.version, bytes, work })
    }

    fn progress(&mut self, id: i64, session: i64, epoch: Epoch) -> Result<Option<Progress>> {
        // A worker's session may be gone.
        self.maybe::<i64>("SELECT id FROM sessions WHERE id = ?1 /* FOR UPDATE */", &[&session])?;
        self.maybe(
            "SELECT session, target, asked, failures FROM compactions WHERE id = ?1 AND epoch = ?2",
            &[&id, &epoch],
        )
    }

    /// Stores the summary of everything before `end`. False if the compaction has been voided.
    pub fn commit_compaction(
        &mut self,
        (id, session): (i64, i64),
        epoch: Epoch,
        end: i64,
        (digest, outside): (&str, bool),
    ) -> Result<bool> {
        let Some(Progress { target, asked, .. }) = self.progress(id, session, epoch)? else { return Ok(false) };
        if self.new_digest(session)?.is_some() && end < self.extent(session)?.summarized {
            let go_on = "UPDATE sessions SET new_digest = ?2, new_summarized = ?3 WHERE id = ?1";
            self.execute(go_on, &[&session, &digest, &end])?;
            return self.retry_compaction(id, 0, 0).map(|()| true);
        }
        self.execute(
            "UPDATE sessions SET digest = ?2, summary_outside = ?3, summarized = ?4, compact_after = 0,
                new_digest = NULL, new_summarized = NULL WHERE id = ?1",
            &[&session, &digest, &outside, &end],
        )?;
        let start = self.extent(session)?.start;
        if end < target {
            self.move_start(session, start)?;
            return self.retry_compaction(id, 0, 0).map(|()| true);
        }
        self.move_start(session, start.max(target))?;
        let done = "Compacted. I now go by a summary, and can still search all that was said.";
        self.end_compaction(session, asked.then(|| Delivery::new(Purpose::Answer, done))).map(|()| true)
    }

    /// What has been summarised so far is kept. A turn that was waiting goes on without the rest.
    pub fn fail_compaction(&mut self, (id, session): (i64, i64), epoch: Epoch, why: &str) -> Result<()> {
        let Some(Progress { asked, failures, .. }) = self.progress(id, session, epoch)? else { return Ok(()) };
        if failures + 1 < MAX_FAILURES {
            self.retry_compaction(id, failures + 1, clock::backoff(failures))?;
            return self.release_waiting_turn(session);
        }
        tracing::warn!(session, "could not summarise a conversation: {why}");
        self.execute("UPDATE sessions SET compact_after = ?2 WHERE id = ?1", &[&session, &(self.now + REST)])?;
        let text = format!("I could not compact this conversation. Nothing is lost. {why}");
        self.end_compaction(session, asked.then(|| Delivery::new(Purpose::Failure, text)))
    }

    /// For one that fails in the store. Returns its session, which rests from compactions for a while.
    pub(super) fn abandon_compaction(&mut self, id: i64) -> Result<Option<i64>> {
        let found = self.maybe("SELECT session, asked FROM compactions WHERE id = ?1", &[&id])?;
        let Some::<(i64, bool)>((session, asked)) = found else { return Ok(None) };
        self.execute("UPDATE sessions SET compact_after = ?2 WHERE id = ?1", &[&session, &(self.now + REST)])?;
        let text = "I could not compact this conversation, because I could not read or write my record of it.";
        self.end_compaction(session, asked.then(|| Delivery::new(Purpose::Failure, text))).map(|()| Some(session))
    }

    fn retry_compaction(&mut self, id: i64, failures: u32, delay: Millis) -> Result<()> {
        self.signal(Signal::Compactions);
        let retry = "UPDATE compactions SET epoch = NULL, failures = ?2, due_at = ?3 WHERE id = ?1";
        self.execute(retry, &[&id, &failures, &(self.now + delay)]).map(drop)
    }

    fn end_compaction(&mut self, session: i64, notice: Option<Delivery>) -> Result<()> {
        self.execute("DELETE FROM compactions WHERE session = ?1", &[&session])?;
        notice.iter().try_for_each(|notice| self.deliver(session, notice))?;
        self.release_waiting_turn(session)
    }

    /// One that waits for the model to come back keeps its backoff.
    fn release_waiting_turn(&mut self, session: i64) -> Result<()> {
        let is_waiting = "SELECT due_at IS NOT NULL AND failures = 0 FROM sessions WHERE id = ?1";
        if self.one(is_waiting, &[&session])? { self.reschedule(session) } else { Ok(()) }
    }

    pub(super) fn recover_compactions(&mut self, epoch: Epoch, exit: Exit) -> Result<()> {
        let claimed = "SELECT id, session, failures FROM compactions WHERE epoch = ?1";
        for (id, session, failures) in self.all(claimed, &[&epoch])? {
            let recover = |tx: &mut Tx| match exit {
                Exit::Orderly => tx.retry_compaction(id, failures, 0),
                Exit::Crash => tx.fail_compaction((id, session), epoch, "steadyclaw crashed while it did so."),
            };
            self.blaming(|| Culprit::Compaction(id), recover)?;
        }
        Ok(())
    }

    /// Where a session's context starts.
    pub fn context_start(&mut self, session: i64) -> Result<i64> {
        Ok(self.extent(session)?.start)
    }
}

impl Line {
    /// Who or what it comes from, for a reader.
    pub fn speaker(&self) -> &'static str {
        match self.kind {
            EntryKind::Said => "Person",
            EntryKind::Reply => "Assistant",
            EntryKind::Result | EntryKind::Event => "Tool",
        }
    }
}
