//! A slice's two transactions: the claim that loads all it needs, and the commit of all it decided.

use std::collections::HashMap;

use anyhow::Result;
use channels::Purpose;

use super::claims::SUSPECT_AFTER;
use super::reservations::Waits;
use super::sql::{Json, row};
use super::timers::Alarm;
use super::{
    Charge, Claim, Claimed, Culprit, DailyCaps, Delivery, Due, Entry, Epoch, Exit, InputState, Lane, Listing,
    MAX_CRASHES, NewEffect, OpenEffect, Received, Room, Session, Signal, Spent, StoredContext, Turn, Tx, Waiting,
};
use crate::clock::{self, Millis};

/// Everything that a slice works from.
#[derive(Debug, Default)]
pub struct Slice {
    /// When it was loaded. What has been spent is of that day, even if midnight has passed since.
    pub at: Millis,
    pub session: Session,
    /// The turn whose calls were last asked for, if it has not ended.
    pub turn: Option<Turn>,
    pub inputs: Vec<Waiting>,
    pub open_effects: Vec<OpenEffect>,
    pub context: StoredContext,
    /// What a client of the API adds to the system prompt.
    pub instructions: Option<String>,
    /// Its agent has something on file in its scope.
    pub has_memories: bool,
    pub failures: u32,
    pub broken_streams: u32,
    pub spent_by_all: Spent,
    pub spent_by: HashMap<String, Spent>,
}

/// What a claim of slices needs to know besides the store.
pub struct SliceLimits<'a> {
    /// Today, in the agent's time zone.
    pub day: &'a str,
    pub caps: DailyCaps,
    /// The bytes that a session's prompt has for history and input.
    pub context_bytes: &'a dyn Fn(&Session) -> usize,
    /// What a session's model call may cost, given the bytes of its history and input.
    pub estimate: &'a dyn Fn(&Session, usize) -> Spent,
}

/// A slice commits only if its session still has this version and is still claimed by this epoch.
#[derive(Clone, Copy, Debug)]
pub struct Fence {
    pub session: i64,
    pub version: i64,
    pub epoch: Epoch,
}

/// What a slice decided.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    Advance(Box<Advance>),
    /// Nothing is consumed, and the slice runs again later.
    Wait {
        delay: Millis,
        stream_broke: bool,
        notice: Option<Delivery>,
    },
    /// The same, but nothing has failed.
    Postpone {
        delay: Millis,
    },
    /// The slice runs again, with one more file fetched.
    Received(Box<Received>),
    /// The slice runs again with no more than this many bytes of history.
    Shrink {
        keep: usize,
    },
    /// The slice runs again with each input clipped to this many bytes.
    Clip {
        limit: usize,
    },
}

#[derive(Debug, Default, PartialEq)]
pub struct Advance {
    pub entries: Vec<Entry>,
    pub consumed: Vec<i64>,
    pub unanswered: Option<Unanswered>,
    /// The turn, if it goes on.
    pub turn: Option<Turn>,
    /// The calls of the last entry.
    pub effects: Vec<NewEffect>,
    pub deliveries: Vec<Delivery>,
    /// The memories that ride with the entries, each as (space, key).
    pub recalled: Vec<(i64, String)>,
}

/// Inputs that stay in the inbox, out of the way.
#[derive(Debug, PartialEq)]
pub struct Unanswered {
    pub inputs: Vec<i64>,
    pub cause: String,
    /// When they return by themselves. Without it they are parked.
    pub until: Option<Millis>,
}

impl Tx<'_> {
    /// Claims sessions that are due.
    pub fn claim_slices(&mut self, epoch: Epoch, room: Room, limits: &SliceLimits) -> Result<Claimed<Slice>> {
        let mut claimed = Claimed::new(room);
        if !self.is_member(epoch)? {
            return Ok(claimed);
        }
        // The small lanes go first, or they would never get their share; they cannot take more than it.
        for lane in [Lane::Suspects, Lane::Background, Lane::People] {
            let rows = "sessions s WHERE lane = ?1 AND (SELECT owner FROM shards WHERE id = s.shard) = ?2";
            let listing = Listing { lane, epoch, rows, params: &[&(lane as u32), &epoch], culprit: Culprit::Session };
            claimed.take(self, &listing, |tx, due| tx.claim_slice(due, epoch, limits))?;
        }
        Ok(claimed)
    }

    fn claim_slice(&mut self, due: &Due, epoch: Epoch, limits: &SliceLimits) -> Result<Claim<Slice>> {
        let (id, day) = (due.id, limits.day);
        match self.waits_for_running_calls(day, &due.person, limits.caps)? {
            Some(Waits::Everyone) => return Ok(Claim::EveryoneWaits),
            Some(Waits::Person) => return Ok(Claim::PersonWaits),
            None => {}
        }
        // After a crash the slice gets the input that it had, so that what came later is not blamed for the next one.
        let claim = "UPDATE sessions SET due_at = NULL, epoch = ?2, claims = claims + 1, version = version + 1,
                        last_input = CASE WHEN claims > 0 THEN last_input ELSE
                            (SELECT COALESCE(MAX(id), 0) FROM inbox WHERE session = ?1 AND state = 'ready') END
                     WHERE id = (SELECT id FROM sessions WHERE id = ?1 AND due_at <= ?3 /* FOR UPDATE SKIP LOCKED */)
                     RETURNING turn, failures, broken_streams";
        let Some((turn, failures, broken_streams)) = self.maybe(claim, &[&id, &epoch, &{ self.now }])? else {
            return Ok(Claim::Missed);
        };
        let turn = Option::map(turn, |Json(turn): Json<Turn>| turn);
        let session = self.session(id)?;
        let inputs = self.claimed_inputs(id)?;
        let input_bytes: usize = inputs.iter().map(|waiting| waiting.input.text.len()).sum();
        let instructions = self.instructions(&session)?;
        let budget = (limits.context_bytes)(&session).saturating_sub(instructions.as_ref().map_or(0, String::len));
        let context = self.load_context(id, budget - input_bytes.min(budget / 2))?;

        let mut spent_by = HashMap::new();
        for turn in inputs.iter().map(|waiting| &waiting.input.turn).chain(&turn) {
            if !spent_by.contains_key(&turn.sender.person) {
                spent_by.insert(turn.sender.person.clone(), self.spent(day, Some(&turn.sender.person))?);
            }
        }
        let (open_effects, spent_by_all) = (self.open_effects(id)?, self.spent(day, None)?);
        let has_memories = self.space(&session.agent, &session.scope)?.is_some();
        let (version, bytes) = (session.version, context.bytes + input_bytes);
        self.reserve(id, (limits.estimate)(&session, bytes))?;
        let slice = Slice {
            at: self.now,
            session,
            turn,
            inputs,
            open_effects,
            context,
            instructions,
            has_memories,
            failures,
            broken_streams,
            spent_by_all,
            spent_by,
        };
        Ok(Claim::Taken { session: id, version, bytes, work: slice })
    }

    /// Applies a slice's outcome, unless its fence is stale. The model calls are charged either way.
    pub fn commit_slice(&mut self, fence: Fence, outcome: &Outcome, charges: &[Charge]) -> Result<bool> {
        let Fence { session, version, epoch } = fence;
        let release = "UPDATE sessions SET epoch = NULL, claims = 0 WHERE id = ?1 AND version = ?2 AND epoch = ?3";
        let current = self.execute(release, &[&session, &version, &epoch])? == 1;
        // Before the session is rescheduled, which depends on what its task has left.
        charges.iter().try_for_each(|charge| self.charge_task(session, charge))?;
        charges.iter().try_for_each(|charge| self.charge_requests(session, charge))?;
        match outcome {
            _ if !current => {}
            Outcome::Advance(advance) => self.advance(session, advance)?,
            Outcome::Wait { delay, stream_broke, notice } => {
                let lane = self.session(session)?.lane() as u32;
                self.execute(
                    "UPDATE sessions SET due_at = ?2, lane = ?4, failures = failures + 1,
                        broken_streams = broken_streams + ?3 WHERE id = ?1",
                    &[&session, &(self.now + delay), stream_broke, &lane],
                )?;
                self.signal(Signal::Slices);
                notice.iter().try_for_each(|notice| self.deliver(session, notice))?;
            }
            Outcome::Postpone { delay } => {
                self.execute("UPDATE sessions SET due_at = ?2 WHERE id = ?1", &[&session, &(self.now + delay)])?;
                self.signal(Signal::Slices);
            }
            Outcome::Clip { limit } => {
                self.clip_inputs(session, *limit)?;
                self.reschedule(session)?;
            }
            Outcome::Received(received) => self.receive(session, received)?,
            Outcome::Shrink { keep } => self.shrink(session, *keep)?,
        }
        // Last, because every commit wants the day's total.
        charges.iter().try_for_each(|charge| self.charge(charge))?;
        Ok(current)
    }

    fn advance(&mut self, session: i64, advance: &Advance) -> Result<()> {
        let seq = self.append(session, &advance.entries)?;
        self.note_shown(session, &advance.recalled)?;
        self.execute(
            "UPDATE sessions SET turn = ?2, failures = 0, broken_streams = 0 WHERE id = ?1",
            &[&session, &advance.turn.as_ref().map(Json)],
        )?;
        for input in &advance.consumed {
            self.execute("DELETE FROM inbox WHERE id = ?1", &[input])?;
        }
        self.execute("DELETE FROM inbox WHERE session = ?1 AND state = 'stopped'", &[&session])?;
        if let Some(Unanswered { inputs, cause, until }) = &advance.unanswered {
            let state = if until.is_some() { InputState::Deferred } else { InputState::Parked };
            inputs.iter().try_for_each(|input| self.set_aside(*input, state, cause))?;
            until.iter().try_for_each(|until| self.set_timer(&Alarm::Resume { session }, *until))?;
        }
        // Calls that the slice found open now have a "still running" result, so their real ones come as events.
        self.execute("UPDATE inbox SET state = 'ready' WHERE session = ?1 AND state = 'awaited'", &[&session])?;
        self.execute(
            "UPDATE effects SET report = 'ready' WHERE session = ?1 AND open = 1 AND report = 'awaited'",
            &[&session],
        )?;
        advance.deliveries.iter().try_for_each(|delivery| self.deliver(session, delivery))?;
        if advance.turn.is_none() && advance.deliveries.is_empty() {
            self.withdraw_draft(session)?;
        }
        self.plan_effects(session, seq, &advance.effects)?;
        self.reschedule(session)
    }

    /// Has a locked session's running slice, if there is one, commit nothing, and ends its model call. Says whether
    /// there was one. The caller reschedules the session.
    pub fn void_slice(&mut self, session: i64) -> Result<bool> {
        let void = "UPDATE sessions SET version = version + 1, epoch = NULL, claims = 0
                    WHERE id = ?1 AND (epoch IS NOT NULL OR claims > 0) RETURNING version";
        let version = self.maybe(void, &[&session])?;
        version.into_iter().for_each(|version| self.signal(Signal::VoidSlice { session, version }));
        Ok(version.is_some())
    }

    pub(super) fn recover_slices(&mut self, epoch: Epoch, exit: Exit) -> Result<()> {
        row! {
            struct Interrupted {
                session: i64,
                crashes: u32,
            }
        }
        let interrupted = self.all(
            "UPDATE sessions SET epoch = NULL, claims = claims - ?2 WHERE epoch = ?1 RETURNING id, claims",
            &[&epoch, &(exit == Exit::Orderly)],
        )?;
        for Interrupted { session, crashes } in interrupted {
            if crashes >= MAX_CRASHES {
                self.blaming(|| Culprit::Session(session), |tx| tx.park_crashing(session))?;
                continue;
            }
            let delay = clock::delay_after_crashes(crashes);
            let usual_lane = self.blaming(|| Culprit::Session(session), |tx| tx.session(session))?.lane();
            let lane = if crashes >= SUSPECT_AFTER { Lane::Suspects } else { usual_lane };
            self.execute(
                "UPDATE sessions SET due_at = ?2, lane = ?3 WHERE id = ?1",
                &[&session, &(self.now + delay), &(lane as u32)],
            )?;
            self.signal(Signal::Slices);
        }
        Ok(())
    }

    /// Sets aside the turn that the session was working on. Other people's messages go on, and so do later ones.
    fn park_crashing(&mut self, session: i64) -> Result<()> {
        const CAUSE: &str = "steadyclaw crashed each time that it worked on this";
        let mut reply_to = None;
        if let Some(turn) = self.whose_turn(session)? {
            let person = turn.sender.person;
            reply_to = turn.reply_to;
            for Waiting { id, input, .. } in self.claimed_inputs(session)? {
                if input.turn.sender.person == person {
                    self.set_aside(id, InputState::Parked, CAUSE)?;
                    reply_to = input.turn.reply_to;
                }
            }
            self.end_turn_of(session, &person)?;
        }
        self.execute("UPDATE sessions SET claims = 0 WHERE id = ?1", &[&session])?;
        tracing::error!(session, "parked: {CAUSE}");
        let text =
            format!("I have set your message aside: {CAUSE}. Send /retry to try once more, or /new to start afresh.");
        self.deliver(session, &Delivery::new(Purpose::Failure, text).replying_to(reply_to))?;
        self.reschedule(session)
    }
}
