//! A step is claimed, runs outside the store, and ends in one fenced commit.

use anyhow::Result;

use super::Session;
use super::transcript::Entry;
use super::turns::{Turn, whose_turn};
use crate::clock::Millis;
use crate::sql::Json;
use crate::{
    CRASHED, Capacity, Claim, Claimed, Culprit, Delivery, Due, Epoch, Exit, Incident, InputId, InputState, Lane,
    Listing, MAX_CRASHES, NewCall, OpenCall, SUSPECT_AFTER, SessionId, SessionTimer, Signal, Tx, Wait, Waiting, clock,
};

/// A step commits only if its session still has this version and is still claimed by this epoch.
#[derive(Clone, Copy, Debug)]
pub struct Fence {
    pub session: SessionId,
    pub version: i64,
    pub epoch: Epoch,
}

/// What a step that has ended leaves in its session.
#[derive(Debug, Default, PartialEq)]
pub struct Advance {
    pub entries: Vec<Entry>,
    pub consumed: Vec<InputId>,
    pub unanswered: Option<Unanswered>,
    /// The turn, if it goes on.
    pub turn: Option<Turn>,
    /// The calls of the last entry.
    pub new_calls: Vec<NewCall>,
    pub deliveries: Vec<Delivery>,
}

/// Inputs that stay in the inbox, out of the way.
#[derive(Debug, PartialEq)]
pub struct Unanswered {
    pub inputs: Vec<InputId>,
    pub cause: String,
    /// When they return by themselves. Without it they are parked.
    pub until: Option<Millis>,
}

/// A session that one node has claimed, with all that waits in it.
#[derive(Debug, Default)]
pub struct ClaimedStep {
    pub session: Session,
    /// The turn whose calls were last asked for, if it has not ended.
    pub turn: Option<Turn>,
    pub inputs: Vec<Waiting>,
    pub open_calls: Vec<OpenCall>,
    /// How many model calls have failed in a row, and how many of those had begun to answer.
    pub failures: u32,
    pub broken_streams: u32,
}

/// What the program adds to the claim of a step.
pub trait StepLoader {
    type Step;

    /// Who must wait before a step for `person` may begin, if anyone.
    fn must_wait(&self, tx: &mut Tx, person: &str) -> Result<Option<Wait>>;

    /// Reads what else the step needs. Returns it with the bytes that it holds.
    fn load(&self, tx: &mut Tx, claimed: ClaimedStep) -> Result<(Self::Step, usize)>;
}

impl Tx<'_> {
    /// Stores a step's entries, calls and deliveries, and consumes its input.
    pub fn advance(&mut self, session: SessionId, advance: &Advance) -> Result<()> {
        let seq = self.append(session, &advance.entries)?;
        let go_on = "UPDATE sessions SET turn = ?2, failures = 0, broken_streams = 0 WHERE id = ?1";
        self.execute(go_on, &[&session, &advance.turn.as_ref().map(Json)])?;
        self.consume_inputs(session, &advance.consumed)?;
        if let Some(Unanswered { inputs, cause, until }) = &advance.unanswered {
            let state = if until.is_some() { InputState::Deferred } else { InputState::Parked };
            inputs.iter().try_for_each(|input| self.set_aside(*input, state, cause))?;
            until.iter().try_for_each(|until| self.set_timer(&SessionTimer::Resume { session }, *until))?;
        }
        // Calls that the step found open now have a "still running" result, so their real ones come as late results.
        self.stop_awaiting_calls(session, InputState::Ready)?;
        advance.deliveries.iter().try_for_each(|delivery| self.deliver(session, delivery))?;
        if advance.turn.is_none() && advance.deliveries.is_empty() {
            self.withdraw_draft(session)?;
        }
        self.plan_calls(session, seq, &advance.new_calls)?;
        self.reschedule(session)
    }

    /// Has a locked session's running step, if there is one, commit nothing, and ends its model call. Says whether
    /// there was one. The caller reschedules the session.
    pub fn void_step(&mut self, session: SessionId) -> Result<bool> {
        let void = "UPDATE sessions SET version = version + 1, epoch = NULL, claims = 0
                    WHERE id = ?1 AND (epoch IS NOT NULL OR claims <> 0) RETURNING version";
        let version = self.maybe(void, &[&session])?;
        version.into_iter().for_each(|version| self.signal(Signal::VoidStep { session, version }));
        Ok(version.is_some())
    }

    pub(crate) fn recover_steps(&mut self, epoch: Epoch, exit: Exit) -> Result<()> {
        let interrupted: Vec<(SessionId, u32)> = self.all(
            "UPDATE sessions SET epoch = NULL, claims = claims - ?2 WHERE epoch = ?1 RETURNING id, ABS(claims)",
            &[&epoch, &(exit == Exit::Orderly)],
        )?;
        for (session, crashes) in interrupted {
            if crashes >= MAX_CRASHES {
                self.blaming(|| Culprit::Session(session), |tx| tx.park_crashing(session))?;
                continue;
            }
            let delay = clock::delay_after_crashes(crashes);
            let usual_lane = self.blaming(|| Culprit::Session(session), |tx| tx.session(session))?.lane();
            let lane = if crashes >= SUSPECT_AFTER { Lane::Suspects } else { usual_lane };
            let queue = "UPDATE sessions SET due_at = ?2, lane = ?3 WHERE id = ?1";
            self.execute(queue, &[&session, &(self.now + delay), &(lane as u32)])?;
            self.signal(Signal::Steps);
        }
        Ok(())
    }

    /// Sets aside the turn that the session was working on. Other people's messages go on, and so do later ones.
    fn park_crashing(&mut self, session: SessionId) -> Result<()> {
        let mut reply_to = None;
        if let Some(person) = self.person_in_turn(session)? {
            reply_to = self.turn(session)?.filter(|turn| turn.sender.person == person).and_then(|turn| turn.reply_to);
            for Waiting { id, input, .. } in self.claimed_inputs(session)? {
                if input.turn.sender.person == person {
                    self.set_aside(id, InputState::Parked, CRASHED)?;
                    reply_to = input.turn.reply_to;
                }
            }
            self.end_turn_of(session, &person)?;
        }
        self.execute("UPDATE sessions SET claims = 0 WHERE id = ?1", &[&session])?;
        tracing::error!(%session, "parked: {CRASHED}");
        self.report(session, Incident::StepCrashed { reply_to })?;
        self.reschedule(session)
    }

    /// Claims sessions that are due, in the shards that this epoch owns.
    pub fn claim_steps<L: StepLoader>(
        &mut self,
        epoch: Epoch,
        capacity: Capacity,
        loader: &L,
    ) -> Result<Claimed<L::Step>> {
        // The small lanes go first, or they would never get their share; they cannot take more than it.
        let lanes = &[Lane::Suspects, Lane::Background, Lane::People];
        // With the mask, even a damaged number names a shard.
        let rows = "sessions s WHERE (SELECT owner FROM shards WHERE id = s.shard & 63) = ?1";
        let listing = Listing { lanes, epoch, rows, params: &[&epoch], culprit: |id| Culprit::Session(SessionId(id)) };
        listing.claim(self, capacity, &|tx, due| tx.claim_step(due, epoch, loader))
    }

    fn claim_step<L: StepLoader>(&mut self, due: &Due, epoch: Epoch, loader: &L) -> Result<Claim<L::Step>> {
        if let Some(wait) = loader.must_wait(self, &due.person)? {
            return Ok(Claim::Wait(wait));
        }
        // After a crash the step gets the input that it had, so that what came later is not blamed for the next one.
        let claim = "UPDATE sessions SET due_at = NULL, epoch = ?2, claims = claims + 1, version = version + 1,
                        last_input = CASE WHEN claims > 0 THEN last_input ELSE
                            (SELECT COALESCE(MAX(id), 0) FROM inbox WHERE session = ?1 AND state = 'ready') END
                     WHERE id = (SELECT id FROM sessions WHERE id = ?1 AND due_at <= ?3 /* FOR UPDATE SKIP LOCKED */)
                     RETURNING turn, failures, broken_streams, last_input";
        let id = SessionId(due.id);
        let Some((turn, failures, broken_streams, last_input)) = self.maybe(claim, &[&id, &epoch, &{ self.now }])?
        else {
            return Ok(Claim::Missed);
        };
        let turn = Option::map(turn, |Json(turn): Json<Turn>| turn);
        let (session, inputs, open_calls) = (self.session(id)?, self.inputs(id, last_input)?, self.open_calls(id)?);
        let person = whose_turn(turn.as_ref(), &open_calls, &inputs).map_or("", |turn| &turn.sender.person);
        if person != due.person {
            self.execute("UPDATE sessions SET person = ?2 WHERE id = ?1", &[&id, &person])?;
        }
        let version = session.version;
        let (work, bytes) =
            loader.load(self, ClaimedStep { session, turn, inputs, open_calls, failures, broken_streams })?;
        Ok(Claim::Taken { session: id, version, bytes, work })
    }

    /// The one commit of a step. It releases the claim and runs `apply`, unless the fence is stale; it says which.
    /// `apply` must end in [`Tx::advance`], [`Tx::retry_step`], [`Tx::postpone_step`] or [`Tx::reschedule`].
    pub fn commit_step(&mut self, fence: Fence, apply: impl FnOnce(&mut Tx) -> Result<()>) -> Result<bool> {
        let Fence { session, version, epoch } = fence;
        let release = "UPDATE sessions SET epoch = NULL, claims = 0 WHERE id = ?1 AND version = ?2 AND epoch = ?3";
        let is_current = self.execute(release, &[&session, &version, &epoch])? == 1;
        if is_current {
            apply(self)?;
        }
        Ok(is_current)
    }

    /// Sets what a claimed session's model call may cost. That counts for as long as the claim lasts.
    pub fn reserve(&mut self, session: SessionId, tokens: u64, cost: u64) -> Result<()> {
        let reserve = "UPDATE sessions SET reserved_tokens = ?2, reserved_cost = ?3 WHERE id = ?1";
        self.execute(reserve, &[&session, &tokens, &cost.min(1 << 32)]).map(drop)
    }
}
