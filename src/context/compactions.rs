//! Summarising a session's older entries: a queue like the others, with at most one row for each session.
//!
//! A session's `digest` tells of everything before `summarized`. A compaction moves that point towards its `target`, a
//! stretch at a time, and then moves the context's start there. Steps go on meanwhile, for they only append.
//!
//! After a forget, a compaction first writes the digest anew, as `new_digest`. The former one, with the forgotten
//! struck from it, stands until the new one reaches as far, so a model that is down costs nothing that is unrelated.

use anyhow::Result;
use channels::Purpose;
use durable::{
    Capacity, Claim, Claimed, Culprit, Delivery, EntryKind, Epoch, Exit, Lane, Listing, OWNER, Session, SessionId, Tx,
    row,
};
use providers::Message;
use tools::Role;

use super::{COMPACTION_DUE, window};
use crate::clock::{Millis, SECOND};
use crate::conversations::TranscriptEntry;
use crate::usage::Spent;
use crate::{clock, conversations, usage};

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
    /// The summary so far, and whether that is untrusted text.
    pub digest: Option<(String, bool)>,
    pub lines: Vec<TranscriptEntry>,
    /// Who is charged.
    pub person: String,
    /// What they have spent today, unless they are the owner.
    pub spent_by_member: Option<Spent>,
    pub spent_by_all: Spent,
}

row! {
    struct Progress {
        session: SessionId,
        target: i64,
        asked: bool,
        failures: u32,
    }
}

impl TranscriptEntry {
    /// Who or what it comes from, for a reader.
    pub fn speaker(&self) -> &'static str {
        match self.kind {
            EntryKind::Said => "Person",
            EntryKind::Reply => "Assistant",
            EntryKind::Result | EntryKind::Event => "Tool",
        }
    }
}

/// A summary that is known to be free of what has changed, and the first entry that it does not tell of.
pub type CleanSummary = Option<(Option<String>, i64)>;

/// Looks up the role of a person.
pub type RoleOf = fn(&mut Tx, &str) -> Result<Role>;

/// Starts a compaction if the context has filled two thirds of `budget`, or has jumped over entries.
pub fn compact_if_filling(tx: &mut Tx, session: SessionId, budget: usize) -> Result<()> {
    let window = tx.window(session)?;
    let is_filling = window.bytes > budget * 2 / 3;
    let is_behind = window.summarized < window.start || (window.digest.is_some() && new_digest(tx, session)?.is_some());
    if (is_filling || is_behind) && !is_resting(tx, session)? {
        let target = if is_filling { compaction_target(tx, session, budget / 4)? } else { window.start };
        queue_compaction(tx, session, target)?;
    }
    Ok(())
}

/// For `/compact`. Says whether there is anything to do.
pub fn compact_now(tx: &mut Tx, session: SessionId) -> Result<bool> {
    let target = compaction_target(tx, session, 0)?;
    let has_work = queue_compaction(tx, session, target)?;
    let ask = "UPDATE compactions SET asked = 1, target = ?2 WHERE session = ?1";
    tx.execute(ask, &[&session, &target]).map(|_| has_work)
}

/// After an overflow: the context jumps at once, and the turn waits a little for the summary of what it left.
pub fn shrink(tx: &mut Tx, session: SessionId, keep: usize) -> Result<()> {
    window::jump(tx, session, keep)?;
    let start = tx.window(session)?.start;
    if is_resting(tx, session)? || !queue_compaction(tx, session, start)? {
        return tx.reschedule(session);
    }
    tx.execute("UPDATE compactions SET target = ?2 WHERE session = ?1 AND target < ?2", &[&session, &start])?;
    tx.postpone_step(session, WORTH_WAITING)
}

fn is_resting(tx: &mut Tx, session: SessionId) -> Result<bool> {
    tx.one("SELECT compact_after > ?2 FROM sessions WHERE id = ?1", &[&session, &{ tx.now }])
}

/// Leaves about `keep` bytes, and never parts a call from its result, be that still to come.
fn compaction_target(tx: &mut Tx, session: SessionId, keep: usize) -> Result<i64> {
    let window = tx.window(session)?;
    if let Some(cut) = window::find_cut(tx, session, &window, keep)? {
        return Ok(cut);
    }
    let last =
        "SELECT seq FROM transcript WHERE session = ?1 AND seq >= ?2 AND kind <> 'result' ORDER BY seq DESC LIMIT 1";
    let Some(last) = tx.maybe(last, &[&session, &window.start])? else { return Ok(window.start) };
    let is_final =
        |line: &TranscriptEntry| matches!(line.message(), Ok(Message::Assistant(reply)) if reply.calls.is_empty());
    Ok(if conversations::read_entries(tx, session, last, last + 1)?.iter().all(is_final) {
        window.next_seq
    } else {
        last
    })
}

/// One that is under way keeps its target. False if the summary reaches that far already.
fn queue_compaction(tx: &mut Tx, session: SessionId, target: i64) -> Result<bool> {
    if tx.window(session)?.summarized >= target && new_digest(tx, session)?.is_none() {
        return Ok(false);
    }
    let queue = "INSERT INTO compactions (session, target, due_at, person)
                 VALUES (?1, ?2, ?3, (SELECT person FROM sessions WHERE id = ?1)) ON CONFLICT DO NOTHING";
    if tx.execute(queue, &[&session, &target, &{ tx.now }])? == 1 {
        tx.signal(COMPACTION_DUE);
    }
    Ok(true)
}

/// Has the summary written anew, if it tells of the entry `changed` or of later ones. Says whether it does. `last_clean`
/// finds the latest summary that ends within a range of entries.
pub fn summarise_anew(
    tx: &mut Tx,
    session: SessionId,
    changed: i64,
    last_clean: impl FnOnce(&mut Tx, std::ops::Range<i64>) -> Result<CleanSummary>,
) -> Result<bool> {
    let window = tx.window(session)?;
    if window.digest.is_none() || changed >= window.summarized || window.fresh_from >= window.summarized {
        return Ok(false);
    }
    let changed = new_digest(tx, session)?.map_or(changed, |(_, reached)| reached.min(changed));
    let (mut digest, mut from) = last_clean(tx, window.fresh_from..changed)?.unwrap_or((None, window.fresh_from));
    let span = "SELECT COALESCE(MAX(start) - MIN(start), 0) FROM transcript WHERE session = ?1 AND seq IN (?2, ?3)";
    if tx.one::<usize>(span, &[&session, &from, &(window.summarized - 1)])? > MAX_BYTES_ANEW {
        (digest, from) = (window.digest, window.summarized - 1);
    }
    tx.change_window(session, |it| (it.new_digest, it.new_summarized, it.compact_after) = (digest, Some(from), 0))?;
    queue_compaction(tx, session, window.start)?;
    tx.execute(
        "UPDATE compactions SET due_at = ?2 WHERE session = ?1 AND epoch IS NULL",
        &[&session, &(tx.now + BEFORE_WRITING_ANEW)],
    )
    .map(|_| true)
}

/// The digest that is being written anew, and the first entry that it lacks. `/new` voids it.
fn new_digest(tx: &mut Tx, session: SessionId) -> Result<Option<(Option<String>, i64)>> {
    tx.maybe(
        "SELECT new_digest, new_summarized FROM sessions WHERE id = ?1 AND new_summarized >= fresh_from",
        &[&session],
    )
}

/// Under a new id, which voids a summary that is being written.
pub fn restart_compaction(tx: &mut Tx, session: SessionId) -> Result<()> {
    let end = "DELETE FROM compactions WHERE session = ?1 RETURNING target, asked";
    let Some::<(i64, bool)>((target, asked)) = tx.maybe(end, &[&session])? else { return Ok(()) };
    queue_compaction(tx, session, target)?;
    tx.execute("UPDATE compactions SET asked = ?2 WHERE session = ?1", &[&session, &asked]).map(drop)
}

/// `budget` gives the bytes of transcript that one request may hold.
pub fn claim_compactions(
    tx: &mut Tx,
    epoch: Epoch,
    capacity: Capacity,
    day: &str,
    role_of: RoleOf,
    budget: impl Fn(&Session) -> usize,
) -> Result<Claimed<Compaction>> {
    let rows = "compactions c WHERE
        (SELECT owner FROM shards WHERE id = (SELECT shard & 63 FROM sessions WHERE id = c.session)) = ?1";
    let culprit = |id| Culprit::Row { table: "compactions", id };
    Listing { lanes: &[Lane::People], epoch, rows, params: &[&epoch], culprit }.claim(tx, capacity, &|tx, due| {
        // Nothing is reserved for a summary, so a member's are written one at a time, each after a look at the cap.
        let is_busy = "SELECT EXISTS (SELECT 1 FROM compactions WHERE person = ?1 AND epoch IS NOT NULL)";
        if !["", OWNER].contains(&due.person.as_str()) && tx.one(is_busy, &[&due.person])? {
            return Ok(Claim::Wait(durable::Wait::Person));
        }
        claim_compaction(tx, due.id, epoch, day, role_of, &budget)
    })
}

fn claim_compaction(
    tx: &mut Tx,
    id: i64,
    epoch: Epoch,
    day: &str,
    role_of: RoleOf,
    budget: impl Fn(&Session) -> usize,
) -> Result<Claim<Compaction>> {
    let claim = "UPDATE compactions SET due_at = NULL, epoch = ?2
                 WHERE id = (SELECT id FROM compactions WHERE id = ?1 AND due_at <= ?3 /* FOR UPDATE SKIP LOCKED */)
                 RETURNING session, target, asked, failures";
    let Some(Progress { session, target, failures, .. }) = tx.maybe(claim, &[&id, &epoch, &{ tx.now }])? else {
        return Ok(Claim::Missed);
    };
    let (window, session) = (tx.window(session)?, tx.session(session)?);
    let (digest, from, target) = match new_digest(tx, session.id)? {
        Some((digest, from)) => (digest, from, window.summarized),
        None => (window.digest, window.summarized, target),
    };
    // Less after each failure, in case its size was the cause.
    let bytes = budget(&session) >> failures;
    let end: Option<i64> = tx.maybe(
        "SELECT seq - 1 FROM transcript WHERE session = ?1 AND seq > ?2 AND seq <= ?3
            AND start > ?4 + (SELECT start FROM transcript WHERE session = ?1 AND seq = ?2) ORDER BY seq LIMIT 1",
        &[&session.id, &from, &target, &bytes],
    )?;
    let lines = conversations::read_entries(tx, session.id, from, end.unwrap_or(target).max(from + 1))?;
    let digest = digest.map(|digest| (digest, window.summary_untrusted));
    let person = lines.last().map(|line| line.person.clone()).unwrap_or_default();
    let is_member = role_of(tx, &person)? == Role::Member;
    let spent_by_member = is_member.then(|| usage::spent_on(tx, day, Some(&person))).transpose()?;
    let spent_by_all = usage::spent_on(tx, day, None)?;
    let work = Compaction { id, session, digest, lines, person, spent_by_member, spent_by_all };
    Ok(Claim::Taken { session: work.session.id, version: work.session.version, bytes, work })
}

fn load_progress(tx: &mut Tx, id: i64, session: SessionId, epoch: Epoch) -> Result<Option<Progress>> {
    // A worker's session may be gone.
    tx.maybe::<i64>("SELECT id FROM sessions WHERE id = ?1 /* FOR UPDATE */", &[&session])?;
    tx.maybe("SELECT session, target, asked, failures FROM compactions WHERE id = ?1 AND epoch = ?2", &[&id, &epoch])
}

/// Stores the summary of everything before `end`. False if the compaction has been voided.
pub fn commit_compaction(
    tx: &mut Tx,
    (id, session): (i64, SessionId),
    epoch: Epoch,
    end: i64,
    (digest, untrusted): (&str, bool),
) -> Result<bool> {
    let Some(Progress { target, asked, .. }) = load_progress(tx, id, session, epoch)? else { return Ok(false) };
    if new_digest(tx, session)?.is_some() && end < tx.window(session)?.summarized {
        tx.change_window(session, |it| (it.new_digest, it.new_summarized) = (Some(digest.into()), Some(end)))?;
        return retry_compaction(tx, id, 0, 0).map(|()| true);
    }
    tx.change_window(session, |it| {
        (it.digest, it.summary_untrusted, it.summarized) = (Some(digest.into()), untrusted, end);
        (it.new_digest, it.new_summarized, it.compact_after) = (None, None, 0);
    })?;
    let start = tx.window(session)?.start;
    if end < target {
        window::move_start(tx, session, start)?;
        return retry_compaction(tx, id, 0, 0).map(|()| true);
    }
    window::move_start(tx, session, start.max(target))?;
    let done = "Compacted. I now go by a summary, and can still search all that was said.";
    end_compaction(tx, session, asked.then(|| Delivery::new(Purpose::Answer, done))).map(|()| true)
}

/// What has been summarised so far is kept. A turn that was waiting goes on without the rest.
pub fn fail_compaction(tx: &mut Tx, (id, session): (i64, SessionId), epoch: Epoch, why: &str) -> Result<()> {
    let Some(Progress { asked, failures, .. }) = load_progress(tx, id, session, epoch)? else { return Ok(()) };
    if failures + 1 < MAX_FAILURES {
        retry_compaction(tx, id, failures + 1, clock::backoff(failures))?;
        return release_waiting_turn(tx, session);
    }
    tracing::warn!(%session, "could not summarise a conversation: {why}");
    pause_compacting(tx, session)?;
    let text = format!("I could not compact this conversation. Nothing is lost. {why}");
    end_compaction(tx, session, asked.then(|| Delivery::new(Purpose::Failure, text)))
}

/// For one that fails in the store. Returns its session, which rests from compactions for a while.
pub fn abandon_compaction(tx: &mut Tx, id: i64) -> Result<Option<SessionId>> {
    let found = tx.maybe("SELECT session, asked FROM compactions WHERE id = ?1", &[&id])?;
    let Some::<(SessionId, bool)>((session, asked)) = found else { return Ok(None) };
    pause_compacting(tx, session)?;
    let text = "I could not compact this conversation, because I could not read or write my record of it.";
    end_compaction(tx, session, asked.then(|| Delivery::new(Purpose::Failure, text))).map(|()| Some(session))
}

fn retry_compaction(tx: &mut Tx, id: i64, failures: u32, delay: Millis) -> Result<()> {
    tx.signal(COMPACTION_DUE);
    let retry = "UPDATE compactions SET epoch = NULL, failures = ?2, due_at = ?3 WHERE id = ?1";
    tx.execute(retry, &[&id, &failures, &(tx.now + delay)]).map(drop)
}

fn end_compaction(tx: &mut Tx, session: SessionId, notice: Option<Delivery>) -> Result<()> {
    tx.execute("DELETE FROM compactions WHERE session = ?1", &[&session])?;
    notice.iter().try_for_each(|notice| tx.deliver(session, notice))?;
    release_waiting_turn(tx, session)
}

/// One that waits for the model to come back keeps its backoff.
fn release_waiting_turn(tx: &mut Tx, session: SessionId) -> Result<()> {
    let is_waiting = "SELECT due_at IS NOT NULL AND failures = 0 FROM sessions WHERE id = ?1";
    if tx.one(is_waiting, &[&session])? { tx.reschedule(session) } else { Ok(()) }
}

pub fn recover_compactions(tx: &mut Tx, epoch: Epoch, exit: Exit) -> Result<()> {
    let claimed = "SELECT id, session, failures FROM compactions WHERE epoch = ?1";
    for (id, session, failures) in tx.all(claimed, &[&epoch])? {
        let recover = |tx: &mut Tx| match exit {
            Exit::Orderly => retry_compaction(tx, id, failures, 0),
            Exit::Crash => fail_compaction(tx, (id, session), epoch, "steadyclaw crashed while it did so."),
        };
        tx.blaming(|| Culprit::Row { table: "compactions", id }, recover)?;
    }
    Ok(())
}

/// A summary that is being written is then thrown away.
pub fn cancel_compaction(tx: &mut Tx, session: SessionId) -> Result<()> {
    tx.execute("DELETE FROM compactions WHERE session = ?1", &[&session]).map(drop)
}

/// Ends the rests that were begun while the clock was ahead of `horizon`.
pub fn end_rests_after(tx: &mut Tx, horizon: Millis) -> Result<()> {
    let resting = "SELECT id FROM sessions WHERE compact_after > ?1 AND compact_after < ?2";
    let resting: Vec<SessionId> = tx.all(resting, &[&horizon, &Millis::MAX])?;
    resting.into_iter().try_for_each(|session| tx.change_window(session, |window| window.compact_after = 0))
}

fn pause_compacting(tx: &mut Tx, session: SessionId) -> Result<()> {
    let until = tx.now + REST;
    tx.change_window(session, |window| window.compact_after = until)
}
