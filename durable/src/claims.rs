//! What the queues (steps, calls, deliveries, and a feature's own) share: how much may be claimed, and how.

use std::collections::HashMap;

use anyhow::Result;

use crate::clock::{Millis, SECOND};
use crate::sql::{Params, ToSql};
use crate::{Culprit, Epoch, OWNER, SessionId, Tx, clock, hash};

/// The most rows of a lane that one claim looks at, so that the first of them starts soon.
const CLAIM_BATCH: usize = 32;
/// The most people whose rows one claim passes over.
const MAX_PASSED_OVER: usize = 64;
/// The owner may hold this many slots for each one that is free, and so leaves an eighth. Anyone else leaves half.
const OWNERS_SHARE: usize = 7;

const AFTER_A_LOCK: Millis = 10;

/// Work that was running at this many crashes is a suspect.
pub const SUSPECT_AFTER: u32 = 3;
/// Work that the daemon has died on this often is parked.
pub const MAX_CRASHES: u32 = 6;

/// The cause that parked work is given when the process has died on it too often.
pub const CRASHED: &str = "the process crashed each time that it worked on this";

/// Queued work is kept in lanes, each with its own share of the slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    /// Someone is waiting for it. It may use every slot.
    People,
    /// It gets a quarter of the slots, and no more.
    Background,
    /// It was running at several crashes. One runs at a time, so that the next crash has one suspect.
    Suspects,
}

/// What a claimed row takes up while it runs.
#[derive(Clone, Debug)]
pub struct Permit {
    pub row: Culprit,
    epoch: Epoch,
    pub session: SessionId,
    /// The session's version at the claim.
    pub version: i64,
    lane: Lane,
    /// The hash of the person whom it is for.
    person: u64,
    bytes: usize,
}

/// A queue's caps, and what is running under them.
#[derive(Clone, Debug)]
pub struct Capacity {
    max_slots: usize,
    max_bytes: usize,
    running: [usize; 3],
    /// How many rows each person has running in each lane.
    held: HashMap<(u64, Lane), usize>,
    bytes: usize,
}

impl Capacity {
    pub fn new(max_slots: usize, max_bytes: usize) -> Self {
        Self { max_slots, max_bytes, running: [0; 3], held: HashMap::new(), bytes: 0 }
    }

    pub(crate) fn set_slots(&mut self, max_slots: usize) {
        self.max_slots = max_slots;
    }

    fn free_slots(&self, lane: Lane) -> usize {
        let share = match lane {
            Lane::People => self.max_slots,
            Lane::Background => self.max_slots.div_ceil(4),
            Lane::Suspects => 1,
        };
        let in_all = if self.is_full() { 0 } else { self.max_slots - self.running.iter().sum::<usize>() };
        share.saturating_sub(self.running[lane as usize]).min(in_all)
    }

    /// A person's share shrinks as the slots fill, so that there is always one left for the next person.
    fn is_within_share(&self, lane: Lane, person: &str) -> bool {
        let held = self.held.get(&(hash::stable(person), lane)).copied().unwrap_or(0);
        match (person, lane) {
            ("", _) | (OWNER, Lane::Background) => true,
            (OWNER, _) => held < OWNERS_SHARE * self.free_slots(lane),
            _ => held < self.free_slots(lane),
        }
    }

    pub fn is_full(&self) -> bool {
        self.running.iter().sum::<usize>() >= self.max_slots || self.bytes >= self.max_bytes
    }

    pub fn enter(&mut self, permit: &Permit) {
        self.running[permit.lane as usize] += 1;
        *self.held.entry((permit.person, permit.lane)).or_default() += 1;
        self.bytes += permit.bytes;
    }

    pub fn leave(&mut self, permit: &Permit) {
        self.running[permit.lane as usize] -= 1;
        let key = (permit.person, permit.lane);
        if let Some(held @ 2..) = self.held.remove(&key) {
            self.held.insert(key, held - 1);
        }
        self.bytes -= permit.bytes;
    }
}

/// The outcome of one claim.
pub struct Claimed<T> {
    pub work: Vec<(Permit, T)>,
    /// Work that is due was left behind.
    pub left_due: bool,
    /// When the first row that is not yet due will be.
    pub next_due: Option<Millis>,
    capacity: Capacity,
}

/// The rows of a queue that one node may claim.
pub struct Listing<'a> {
    /// In the order in which they are served.
    pub lanes: &'a [Lane],
    pub epoch: Epoch,
    /// A table with the columns `id`, `due_at` and `person`, and a `WHERE` clause that uses all of `params`.
    /// If there are several lanes, it has the column `lane` too.
    pub rows: &'a str,
    pub params: Params<'a>,
    pub culprit: fn(i64) -> Culprit,
}

pub struct Due {
    pub id: i64,
    due_at: Millis,
    pub person: String,
    pub lane: Lane,
}

type ClaimRow<'a, T> = dyn Fn(&mut Tx, &Due) -> Result<Claim<T>> + 'a;

/// What came of trying to claim one row. It is missed if it has changed since it was listed, or is locked: a claim holds
/// many locks, so it waits for none.
pub enum Claim<T> {
    Taken { session: SessionId, version: i64, bytes: usize, work: T },
    Missed,
    Wait(Wait),
}

impl Listing<'_> {
    fn first_rows(&self, tx: &mut Tx, lane: Lane, passed_over: &[String]) -> Result<Vec<Due>> {
        let numbers = (self.params.len() + 1..).take(passed_over.len());
        let mut rows = format!("{} AND due_at IS NOT NULL", self.rows);
        rows.extend((self.lanes.len() > 1).then(|| format!(" AND lane = {}", lane as u32)));
        rows.extend(numbers.map(|number| format!(" AND person <> ?{number}")));
        let mut params = self.params.to_vec();
        params.extend(passed_over.iter().map(|person| person as &dyn ToSql));
        let first = format!("SELECT id, due_at, person FROM {rows} ORDER BY due_at LIMIT {CLAIM_BATCH}");
        Ok(tx.all(&first, &params)?.into_iter().map(|(id, due_at, person)| Due { id, due_at, person, lane }).collect())
    }

    /// Claims what is due and fits in `capacity`, with `claim` for each row. A node that was taken for dead gets nothing.
    pub fn claim<T>(&self, tx: &mut Tx, capacity: Capacity, claim: &ClaimRow<T>) -> Result<Claimed<T>> {
        let mut claimed = Claimed::new(capacity);
        if tx.node_is_alive(self.epoch)? {
            self.lanes.iter().try_for_each(|lane| claimed.take(tx, self, *lane, claim))?;
        }
        Ok(claimed)
    }
}

impl<T> Claimed<T> {
    fn new(capacity: Capacity) -> Self {
        Self { work: Vec::new(), left_due: false, next_due: None, capacity }
    }

    /// Nothing now, and another look at `next_due`.
    pub(crate) fn none_until(next_due: Millis) -> Self {
        Self { next_due: Some(next_due), ..Self::new(Capacity::new(0, 0)) }
    }

    /// Claims a lane's first rows while they are due and there is room. It passes over those of a person who must wait.
    fn take(&mut self, tx: &mut Tx, listing: &Listing, lane: Lane, claim: &ClaimRow<T>) -> Result<()> {
        let mut passed_over = Vec::new();
        loop {
            let (rows, known) = (listing.first_rows(tx, lane, &passed_over)?, passed_over.len());
            for due in &rows {
                if !passed_over.contains(&due.person) && !self.take_row(tx, listing, due, &mut passed_over, claim)? {
                    return Ok(());
                }
            }
            let has_more = rows.len() == CLAIM_BATCH;
            self.left_due |= has_more;
            if !has_more || passed_over.len() == known || passed_over.len() >= MAX_PASSED_OVER {
                return Ok(());
            }
        }
    }

    /// Says whether the rows behind this one are worth a look.
    fn take_row(
        &mut self,
        tx: &mut Tx,
        &Listing { epoch, culprit, .. }: &Listing,
        due @ &Due { lane, .. }: &Due,
        passed_over: &mut Vec<String>,
        claim: &ClaimRow<T>,
    ) -> Result<bool> {
        if due.due_at > tx.now {
            self.look_again(due.due_at);
            return Ok(false);
        }
        if self.capacity.free_slots(lane) == 0 {
            self.left_due = true;
            return Ok(false);
        }
        if !self.capacity.is_within_share(lane, &due.person) {
            self.left_due = true;
            passed_over.push(due.person.clone());
            return Ok(true);
        }
        match tx.blaming(|| culprit(due.id), |tx| claim(tx, due))? {
            Claim::Taken { session, version, bytes, work } => {
                let (row, person) = (culprit(due.id), hash::stable(&due.person));
                let permit = Permit { row, epoch, session, version, lane, person, bytes };
                self.capacity.enter(&permit);
                self.work.push((permit, work));
            }
            Claim::Missed => self.look_again(tx.now + AFTER_A_LOCK),
            Claim::Wait(who) => {
                // The work that it waits for may run on another node, whose ending this one does not hear of.
                self.look_again(tx.now + SECOND);
                self.left_due = true;
                passed_over.push(due.person.clone());
                return Ok(who == Wait::Person);
            }
        }
        Ok(true)
    }

    fn look_again(&mut self, at: Millis) {
        self.next_due = Some(self.next_due.map_or(at, |next| next.min(at)));
    }
}

/// Whose rows wait until running work has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    Person,
    Everyone,
}

impl Tx<'_> {
    /// Whether the row is still claimed as it was when the permit was made.
    pub(crate) fn is_claimed(&mut self, Permit { row, epoch, session, version, .. }: &Permit) -> Result<bool> {
        let (table, id) = match *row {
            Culprit::Call(id) => ("effects", id.0),
            Culprit::Delivery(id) => ("deliveries", id.0),
            Culprit::Row { table, id } => (table, id),
            _ => {
                let current = "SELECT EXISTS (SELECT 1 FROM sessions WHERE id = ?1 AND epoch = ?2 AND version = ?3)";
                return self.one(current, &[session, epoch, version]);
            }
        };
        self.one(&format!("SELECT EXISTS (SELECT 1 FROM {table} WHERE id = ?1 AND epoch = ?2)"), &[&id, epoch])
    }

    /// After a crash, the suspects that were not running begin their pause again. So a quick run of crashes with
    /// another cause is not counted against them.
    pub(crate) fn hold_suspects_back(&mut self) -> Result<()> {
        for queue in ["sessions", "effects", "deliveries"] {
            let suspects =
                format!("SELECT id, claims FROM {queue} WHERE due_at IS NOT NULL AND claims BETWEEN ?1 AND ?2");
            let hold = format!("UPDATE {queue} SET due_at = ?2 WHERE id = ?1 AND due_at < ?2");
            for (id, crashes) in self.all::<(i64, u32)>(&suspects, &[&SUSPECT_AFTER, &MAX_CRASHES])? {
                self.execute(&hold, &[&id, &(self.now + clock::delay_after_crashes(crashes))])?;
            }
        }
        Ok(())
    }
}
