//! What the queues (slices, effects, deliveries, compactions) share: how much may be claimed, and how.

use anyhow::Result;

use super::Tx;
use crate::clock::{self, Millis};

/// The most rows of a lane that one claim looks at, so that the first of them starts soon.
pub(super) const CLAIM_BATCH: usize = 32;

const AFTER_A_LOCK: Millis = 10;

/// Work that was running at this many crashes is a suspect.
pub(super) const SUSPECT_AFTER: u32 = 3;
/// Work that the daemon has died on this often is parked.
pub const MAX_CRASHES: u32 = 6;

/// Queued work is kept in lanes, each with its own share of the slots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    /// Someone is waiting for it. It may fill every slot.
    People,
    /// It gets a quarter of the slots, and no more.
    Background,
    /// It was running at several crashes. One runs at a time, so that the next crash has one suspect.
    Suspects,
}

/// What a claimed row takes up while it runs.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub session: i64,
    /// The session's version at the claim.
    pub version: i64,
    pub lane: Lane,
    pub bytes: usize,
}

/// A queue's caps, and what is running under them.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    max_slots: usize,
    max_bytes: usize,
    running: [usize; 3],
    bytes: usize,
}

impl Room {
    pub fn new(max_slots: usize, max_bytes: usize) -> Self {
        Self { max_slots, max_bytes, running: [0; 3], bytes: 0 }
    }

    pub fn set_slots(&mut self, max_slots: usize) {
        self.max_slots = max_slots;
    }

    fn admits(&self, lane: Lane) -> bool {
        let share = match lane {
            Lane::People => self.max_slots,
            Lane::Background => self.max_slots.div_ceil(4),
            Lane::Suspects => 1,
        };
        self.running[lane as usize] < share && !self.is_full()
    }

    pub fn is_full(&self) -> bool {
        self.running.iter().sum::<usize>() >= self.max_slots || self.bytes >= self.max_bytes
    }

    pub fn enter(&mut self, ticket: Ticket) {
        self.running[ticket.lane as usize] += 1;
        self.bytes += ticket.bytes;
    }

    pub fn leave(&mut self, ticket: Ticket) {
        self.running[ticket.lane as usize] -= 1;
        self.bytes -= ticket.bytes;
    }
}

/// The outcome of one claim.
pub struct Claimed<T> {
    pub work: Vec<(Ticket, T)>,
    /// Work that is due was left behind.
    pub left_due: bool,
    /// When the first row that is not yet due will be.
    pub next_due: Option<Millis>,
    room: Room,
}

impl<T> Claimed<T> {
    pub(super) fn new(room: Room) -> Self {
        Self { work: Vec::new(), left_due: false, next_due: None, room }
    }

    /// Nothing now, and another look at `next_due`.
    pub fn none_until(room: Room, next_due: Millis) -> Self {
        Self { next_due: Some(next_due), ..Self::new(room) }
    }

    /// Claims from a lane's first rows, given as (id, due time), while they are due and there is room.
    /// `claim` gives `None` for a row that has changed since it was listed, or is locked: a claim holds many locks, so
    /// it waits for none.
    pub(super) fn take(
        &mut self,
        tx: &mut Tx,
        lane: Lane,
        rows: Vec<(i64, Millis)>,
        claim: impl Fn(&mut Tx, i64) -> Result<Option<(Ticket, T)>>,
    ) -> Result<()> {
        let more_behind = rows.len() == CLAIM_BATCH;
        for (id, due_at) in rows {
            if due_at > tx.now {
                self.look_again(due_at);
                return Ok(());
            }
            if !self.room.admits(lane) {
                self.left_due = true;
                return Ok(());
            }
            match claim(tx, id)? {
                Some((ticket, work)) => {
                    self.room.enter(ticket);
                    self.work.push((ticket, work));
                }
                None => self.look_again(tx.now + AFTER_A_LOCK),
            }
        }
        self.left_due |= more_behind;
        Ok(())
    }

    fn look_again(&mut self, at: Millis) {
        self.next_due = Some(self.next_due.map_or(at, |next| next.min(at)));
    }
}

impl Tx<'_> {
    /// After a crash, the suspects that were not running begin their pause again. So a quick run of crashes with
    /// another cause is not counted against them.
    pub(super) fn hold_suspects_back(&mut self) -> Result<()> {
        for queue in ["sessions", "effects", "deliveries"] {
            let suspects = format!("SELECT id, claims FROM {queue} WHERE due_at IS NOT NULL AND claims >= ?1");
            let hold = format!("UPDATE {queue} SET due_at = ?2 WHERE id = ?1 AND due_at < ?2");
            for (id, crashes) in self.all::<(i64, u32)>(&suspects, &[&SUSPECT_AFTER])? {
                self.execute(&hold, &[&id, &(self.now + clock::delay_after_crashes(crashes))])?;
            }
        }
        Ok(())
    }
}
