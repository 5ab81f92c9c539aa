//! The queue of talk that has not been learnt from: when a stretch is due, and what reading it may cost.

use anyhow::Result;
use durable::{
    Capacity, Claim, Claimed, Culprit, Entry, EntryKind, Epoch, Lane, Listing, OWNER, Session, SessionId, SessionKind,
    Tx, Wait, row,
};
use tools::Role;

use super::talk::HARD_ERRAND_CALLS;
use super::{LessonId, STRETCH_DUE};
use crate::clock::{HOUR, MINUTE, Millis};
use crate::config::Limits;
use crate::conversations::as_written;
use crate::usage::{Charge, DailyCaps, Spent};
use crate::{access, usage};

/// Less than this of people's own words is a few lines of talk.
const MIN_MESSAGES: usize = 6;
const MIN_BYTES: usize = 300;
/// Reading a stretch may cost one token for so many that its steps were billed.
const BILLED_PER_TOKEN: u64 = 10;
/// The smallest call that is of any use, with its instructions and its answer.
const MIN_CALL_TOKENS: u64 = 800;
const QUIET: Millis = 30 * MINUTE;
/// A conversation that was compacted is still going on, so its lesson waits for a pause.
const PAUSE: Millis = MINUTE;
const LONGEST_WAIT: Millis = HOUR;
const MAX_ATTEMPTS: u32 = 12;
/// Stands for a table's name when all of a session's stretches are to blame.
pub(super) const OF_A_SESSION: &str = "stretches of a session";
const LAST_FORGET: &str = "(SELECT COALESCE(MAX(id), 0) FROM forgotten WHERE forgotten.scope = stretches.scope)";

row! {
    struct Totals {
        id: LessonId,
        messages: usize,
        bytes: usize,
        calls: usize,
        billed: u64,
        is_compacted: bool,
        due_at: Option<Millis>,
    }
}

/// One that this node has claimed.
#[derive(Clone)]
pub struct Stretch {
    pub(super) id: LessonId,
    epoch: Epoch,
    pub session: Session,
    /// Who is charged.
    pub person: String,
    pub(super) entries: std::ops::Range<i64>,
    /// The most that its next call may cost, in tokens of input and output.
    pub(super) budget: u64,
}

/// Adds the entries that a step has just appended, and what they cost, to the session's open stretch.
pub fn note_step(tx: &mut Tx, session: &Session, entries: &[Entry], charges: &[Charge]) -> Result<()> {
    // A damaged stretch must not cost the step its answer.
    let culprit = || Culprit::Row { table: OF_A_SESSION, id: session.id.0 };
    tx.blaming(culprit, |tx| add_step(tx, session, entries, charges))
}

fn add_step(tx: &mut Tx, session: &Session, entries: &[Entry], charges: &[Charge]) -> Result<()> {
    let is_attended = matches!(session.kind, SessionKind::Chat | SessionKind::Terminal | SessionKind::Hosted);
    let Some(last) = entries.last().filter(|_| is_attended) else { return Ok(()) };
    let count = |kind| entries.iter().filter(|entry| entry.kind == kind).count();
    let own = entries.iter().filter(|entry| entry.kind == EntryKind::Said && !entry.untrusted);
    let (messages, bytes) = (own.clone().count(), own.map(|it| as_written(it.message.text()).len()).sum::<usize>());
    // Only the owner has skills to gain from an errand.
    let calls = if session.scope == OWNER { count(EntryKind::Result) } else { 0 };
    let billed: u64 = charges.iter().map(|it| it.usage.input.saturating_add(it.usage.output).min(1 << 32)).sum();
    let add = format!(
        "UPDATE stretches SET person = ?3, since = ?4, messages = messages + ?5, bytes = bytes + ?6, billed = billed + ?7,
            calls = ?8 + CASE WHEN ?9 > 0 AND calls < {HARD_ERRAND_CALLS} THEN 0 ELSE calls END,
            end_seq = (SELECT next_seq FROM sessions WHERE id = ?1)
         WHERE session = ?1 AND scope = ?2 AND is_open = 1 AND last_forget = {LAST_FORGET}
            AND first_seq + ?10 <= (SELECT next_seq FROM sessions WHERE id = ?1)
         RETURNING id, messages, bytes, calls, billed, is_compacted, due_at"
    );
    let (Session { id, scope, .. }, said, now, added) = (session, count(EntryKind::Said), tx.now, entries.len());
    let add = |tx: &mut Tx| {
        tx.maybe::<Totals>(&add, &[id, scope, &last.person, &now, &messages, &bytes, &billed, &calls, &said, &added])
    };
    let totals = match add(tx)? {
        None => open(tx, session, added).and_then(|()| add(tx))?,
        totals => totals,
    };
    let Some(totals) = totals.filter(Totals::is_worth_reading) else { return Ok(()) };
    if totals.due_at.is_none() {
        tx.signal(STRETCH_DUE);
    }
    let due_at = now + if totals.is_compacted { PAUSE } else { QUIET };
    tx.execute("UPDATE stretches SET due_at = ?2 WHERE id = ?1", &[&totals.id, &due_at]).map(drop)
}

impl Totals {
    fn is_worth_reading(&self) -> bool {
        let is_long = self.messages >= MIN_MESSAGES && self.bytes >= MIN_BYTES;
        (is_long || self.calls >= HARD_ERRAND_CALLS) && self.billed / BILLED_PER_TOKEN >= MIN_CALL_TOKENS
    }
}

/// Begins a stretch with the session's last entries. One that is still open is void, or they would have joined it.
fn open(tx: &mut Tx, session: &Session, entries: usize) -> Result<()> {
    let first = tx.window(session.id)?.next_seq - entries as i64;
    tx.execute("DELETE FROM stretches WHERE session = ?1 AND is_open = 1", &[&session.id])?;
    // The numbers of entries that were taken back are given out again.
    tx.execute("UPDATE stretches SET end_seq = ?2 WHERE session = ?1 AND end_seq > ?2", &[&session.id, &first])?;
    tx.execute(
        "INSERT INTO stretches (session, scope, person, first_seq, end_seq, since, last_forget)
         VALUES (?1, ?2, '', ?3, ?3, ?4, (SELECT COALESCE(MAX(id), 0) FROM forgotten WHERE scope = ?2))",
        &[&session.id, &session.scope, &first, &{ tx.now }],
    )
    .map(drop)
}

pub fn note_compaction(tx: &mut Tx, session: SessionId) -> Result<()> {
    tx.signal(STRETCH_DUE);
    let hurry = "UPDATE stretches SET is_compacted = 1, due_at = ?2 WHERE session = ?1 AND is_open = 1 AND due_at > ?2";
    tx.execute(hurry, &[&session, &(tx.now + PAUSE)]).map(drop)
}

/// The conversation is over, so its stretch is read now or never.
pub(super) fn close(tx: &mut Tx, session: SessionId) -> Result<()> {
    tx.execute("DELETE FROM stretches WHERE session = ?1 AND is_open = 1 AND due_at IS NULL", &[&session])?;
    tx.execute(
        "UPDATE stretches SET end_seq = (SELECT next_seq FROM sessions WHERE id = ?1)
         WHERE session = ?1 AND end_seq > (SELECT next_seq FROM sessions WHERE id = ?1)",
        &[&session],
    )?;
    let close = "UPDATE stretches SET is_open = 0, due_at = ?2 WHERE session = ?1 AND is_open = 1";
    if tx.execute(close, &[&session, &{ tx.now }])? > 0 {
        tx.signal(STRETCH_DUE);
    }
    Ok(())
}

pub fn claim_stretches(tx: &mut Tx, epoch: Epoch, capacity: Capacity) -> Result<Claimed<Stretch>> {
    let rows = "stretches s WHERE
        (SELECT owner FROM shards WHERE id = (SELECT shard & 63 FROM sessions WHERE id = s.session)) = ?1";
    Listing { lanes: &[Lane::People], epoch, rows, params: &[&epoch], culprit }.claim(tx, capacity, &|tx, due| {
        // One at a time for each person, so that the next sees the facts and the cost of the last.
        if tx.one("SELECT EXISTS (SELECT 1 FROM stretches WHERE person = ?1 AND epoch IS NOT NULL)", &[&due.person])? {
            return Ok(Claim::Wait(Wait::Person));
        }
        let claim = "UPDATE stretches SET due_at = NULL, is_open = 0, epoch = ?2
                     WHERE id = (SELECT id FROM stretches WHERE id = ?1 AND due_at <= ?3 /* FOR UPDATE SKIP LOCKED */)
                     RETURNING session, first_seq, end_seq, billed, spent";
        let Some((session, first, end, billed, spent)) = tx.maybe(claim, &[&due.id, &epoch, &{ tx.now }])? else {
            return Ok(Claim::Missed);
        };
        let (session, person, budget) = (tx.session(session)?, due.person.clone(), budget(billed, spent));
        let work = Stretch { id: LessonId(due.id), epoch, session, person, entries: first..end, budget };
        Ok(Claim::Taken { session: work.session.id, version: work.session.version, bytes: 0, work })
    })
}

/// Where there is plenty, enough is held back for one more attempt.
fn budget(billed: u64, spent: u64) -> u64 {
    let left = (billed / BILLED_PER_TOKEN).saturating_sub(spent);
    if left >= 3 * MIN_CALL_TOKENS { left - MIN_CALL_TOKENS } else { left }
}

fn culprit(id: i64) -> Culprit {
    Culprit::Row { table: "stretches", id }
}

impl Stretch {
    /// Whether the claim holds, the chat has kept its scope, and nothing has been forgotten there since the stretch began.
    /// Forgetting goes by words, so earlier talk may still tell of it in others.
    pub(super) fn is_valid(&self, tx: &mut Tx) -> Result<bool> {
        let find = format!(
            "SELECT EXISTS (SELECT 1 FROM stretches WHERE id = ?1 AND epoch = ?2 AND last_forget = {LAST_FORGET}
                AND scope = (SELECT scope FROM sessions WHERE id = stretches.session))"
        );
        tx.one(&find, &[&self.id, &self.epoch])
    }

    /// Counts a call's `tokens` as spent before it is made, since a crash would leave no word of it. If it must not be
    /// made now, this releases the claim and returns false.
    pub fn reserve(&self, tx: &mut Tx, tokens: u64, day: &str, limits: &Limits, is_free: bool) -> Result<bool> {
        if !self.is_valid(tx)? {
            return self.end(tx).map(|()| false);
        }
        let with_it = |spent: Spent| Spent { tokens: spent.tokens + tokens, ..spent };
        let is_member = access::role_of_person(tx, &self.person)? == Role::Member;
        let by_member = is_member.then(|| usage::spent_on(tx, day, Some(&self.person))).transpose()?.map(with_it);
        let by_all = with_it(usage::spent_on(tx, day, None)?);
        if DailyCaps::of(limits).reached(by_all, by_member, || is_free).is_some() {
            return release(tx, self.id, self.epoch, LONGEST_WAIT).map(|()| false);
        }
        tx.execute("UPDATE stretches SET spent = spent + ?2 WHERE id = ?1", &[&self.id, &tokens]).map(|_| true)
    }

    /// After a call without an answer. `unused` is what was reserved for it and has surely not been billed.
    pub fn retry(&self, tx: &mut Tx, unused: u64) -> Result<()> {
        let refund = "UPDATE stretches SET spent = spent - ?3 WHERE id = ?1 AND epoch = ?2";
        tx.execute(refund, &[&self.id, &self.epoch, &unused])?;
        retry(tx, self.id, self.epoch, MINUTE)
    }

    pub fn end(&self, tx: &mut Tx) -> Result<()> {
        tx.execute("DELETE FROM stretches WHERE id = ?1 AND epoch = ?2", &[&self.id, &self.epoch]).map(drop)
    }
}

fn retry(tx: &mut Tx, id: LessonId, epoch: Epoch, first_delay: Millis) -> Result<()> {
    let count = "UPDATE stretches SET attempts = attempts + 1 WHERE id = ?1 AND epoch = ?2 RETURNING attempts";
    match tx.maybe::<u32>(count, &[&id, &epoch])? {
        None => Ok(()),
        Some(MAX_ATTEMPTS..) => delete(tx, id),
        Some(..=1) => release(tx, id, epoch, first_delay),
        Some(attempts) => release(tx, id, epoch, (MINUTE << attempts).min(LONGEST_WAIT)),
    }
}

fn release(tx: &mut Tx, id: LessonId, epoch: Epoch, delay: Millis) -> Result<()> {
    tx.signal(STRETCH_DUE);
    let release = "UPDATE stretches SET epoch = NULL, due_at = ?3 WHERE id = ?1 AND epoch = ?2";
    tx.execute(release, &[&id, &epoch, &(tx.now + delay)]).map(drop)
}

pub(super) fn recover(tx: &mut Tx, epoch: Epoch) -> Result<()> {
    for id in tx.all::<LessonId>("SELECT id FROM stretches WHERE epoch = ?1", &[&epoch])? {
        tx.blaming(|| culprit(id.0), |tx| retry(tx, id, epoch, 0))?;
    }
    Ok(())
}

pub(super) fn delete(tx: &mut Tx, id: LessonId) -> Result<()> {
    tx.execute("DELETE FROM stretches WHERE id = ?1", &[&id]).map(drop)
}

pub(super) fn delete_all(tx: &mut Tx, session: SessionId) -> Result<()> {
    tx.execute("DELETE FROM stretches WHERE session = ?1", &[&session]).map(drop)
}

/// A stretch that is due later than any wait was stamped while the clock was ahead.
pub(super) fn follow_clock(tx: &mut Tx) -> Result<()> {
    let hurry = "UPDATE stretches SET due_at = ?1 WHERE due_at > ?2";
    if tx.execute(hurry, &[&(tx.now + QUIET), &(tx.now + LONGEST_WAIT)])? > 0 {
        tx.signal(STRETCH_DUE);
    }
    Ok(())
}
