//! Tool calls as rows: planned → (awaiting) → started → done | failed | denied | cancelled | unknown.
//!
//! Each move is a compare-and-set under the session's lock, and `started` is on disk before the action begins.

use anyhow::Result;
use channels::Purpose;
use serde::{Deserialize, Serialize};
use tools::{Decision, Level, Output};

use super::sql::{Json, row, words};
use super::{
    Claim, Claimed, Culprit, Delivery, Epoch, Exit, Grant, Input, InputState, Lane, Listing, MAX_CRASHES, ResultOf,
    Room, Session, Signal, Turn, Tx, abridged,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EffectState {
    Planned,
    /// For an approval.
    Awaiting,
    Started,
    Done,
    Failed,
    Denied,
    Cancelled,
    /// It had started when its node died, and is not safe to repeat; or its server has not answered.
    Unknown,
}
words!(EffectState, Level);

impl EffectState {
    /// Of a call that has run to its end.
    pub fn of(output: &Output) -> Self {
        if output.failed { Self::Failed } else { Self::Done }
    }
}

/// What is needed to run a call, fixed when the model asked for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub arguments: String,
    pub turn: Turn,
    /// The context held outside content.
    pub outside: bool,
    /// A person or an earlier result supplied the address that it reads.
    pub url_supplied: bool,
    /// The context held the instructions of the skill that it names.
    pub skill_loaded: bool,
    /// The most bytes of its output that go into the prompt.
    pub output_limit: usize,
}

impl Call {
    /// For a call whose stored form is damaged, and which only has to be ended. It keeps that form as its arguments.
    pub(super) fn stand_in(arguments: String, turn: Turn) -> Self {
        Self { arguments, turn, outside: true, url_supplied: false, skill_loaded: false, output_limit: 1024 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewEffect {
    pub intent: tools::Intent,
    pub fingerprint: i64,
    pub call: Call,
    /// Why it will not run, for the model.
    pub refusal: Option<String>,
}

row! {
    /// A call that has not ended.
    #[derive(Clone, Debug)]
    pub struct OpenEffect {
        pub id: i64,
        pub seq: i64,
        pub position: usize,
        pub tool: String,
        pub fingerprint: i64,
        pub read_only: bool,
        pub state: EffectState,
    }
}

/// A claimed call, with all that the policy needs to know.
#[derive(Debug)]
pub struct Effect {
    pub id: i64,
    pub session: Session,
    pub tool: String,
    pub call: Call,
    /// The action that someone was shown and approved.
    pub approved: Option<String>,
    /// The same call has ended `unknown` before.
    pub repeats_unknown: bool,
    pub grants: Vec<Grant>,
}

impl Tx<'_> {
    pub(super) fn plan_effects(&mut self, session: i64, seq: i64, effects: &[NewEffect]) -> Result<()> {
        let mut refused = Vec::new();
        for (position, NewEffect { intent, fingerprint, call, refusal }) in effects.iter().enumerate() {
            let lane = self.session(session)?.lane() as u32;
            let id: i64 = self.one(
                "INSERT INTO effects (session, seq, position, person, tool, fingerprint, read_only, repeatable, state,
                    since, report, summary, body, lane)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, 'planned', ?9, 'awaited', ?10, ?11, ?12) RETURNING id",
                &[
                    &session,
                    &seq,
                    &position,
                    &call.turn.sender.person,
                    &intent.tool,
                    fingerprint,
                    &intent.read_only,
                    &intent.repeatable,
                    &{ self.now },
                    &intent.summary,
                    &Json(call),
                    &lane,
                ],
            )?;
            refused.extend(refusal.as_ref().map(|refusal| (id, refusal)));
        }
        for (id, refusal) in refused {
            self.close_effect(id, EffectState::Failed, &Output::failed(refusal))?;
        }
        if effects.is_empty() { Ok(()) } else { self.release_next(session, seq) }
    }

    /// Makes due the calls of a reply that no earlier one holds up: read-only ones together, the others in order.
    pub(super) fn release_next(&mut self, session: i64, seq: i64) -> Result<()> {
        let open = self.open_effects(session)?;
        for (index, effect) in open.iter().filter(|effect| effect.seq == seq).enumerate() {
            if index == 0 || effect.read_only {
                self.execute(
                    "UPDATE effects SET due_at = ?2 WHERE id = ?1 AND state = 'planned' AND epoch IS NULL",
                    &[&effect.id, &{ self.now }],
                )?;
                self.signal(Signal::Effects);
            }
            if !effect.read_only {
                break;
            }
        }
        Ok(())
    }

    pub fn open_effects(&mut self, session: i64) -> Result<Vec<OpenEffect>> {
        self.all(
            "SELECT id, seq, position, tool, fingerprint, read_only, state FROM effects
             WHERE session = ?1 AND open = 1 ORDER BY id",
            &[&session],
        )
    }

    pub fn claim_effects(&mut self, epoch: Epoch, room: Room) -> Result<Claimed<Effect>> {
        let mut claimed = Claimed::new(room);
        if self.is_member(epoch)? {
            for lane in [Lane::People, Lane::Background] {
                let rows = "effects e WHERE lane = ?1 AND
                    (SELECT owner FROM shards WHERE id = (SELECT shard FROM sessions WHERE id = e.session)) = ?2";
                let listing = Listing { lane, epoch, rows, params: &[&(lane as u32), &epoch], culprit: Culprit::Call };
                claimed.take(self, &listing, |tx, due| tx.claim_effect(due.id, epoch))?;
            }
            self.repeat_stops(epoch)?;
        }
        Ok(claimed)
    }

    /// Signals can be missed, and a stopped command must not run on because of that.
    fn repeat_stops(&mut self, epoch: Epoch) -> Result<()> {
        let stopped = "SELECT id, stopped_version FROM sessions WHERE id IN
                       (SELECT session FROM effects WHERE epoch = ?1 AND COALESCE(report, 'quiet') = 'quiet')";
        for (session, version) in self.all(stopped, &[&epoch])? {
            self.signal(Signal::Stop { session, version });
        }
        Ok(())
    }

    fn claim_effect(&mut self, id: i64, epoch: Epoch) -> Result<Claim<Effect>> {
        let claim = "UPDATE effects SET due_at = NULL, epoch = ?2, claims = claims + 1
                     WHERE id = (SELECT id FROM effects WHERE id = ?1 AND due_at <= ?3 /* FOR UPDATE SKIP LOCKED */)
                     RETURNING session, tool, fingerprint, body, CASE WHEN approved_by IS NOT NULL THEN summary END";
        let Some((session, tool, fingerprint, Json::<Call>(call), approved)) =
            self.maybe::<(i64, _, i64, _, _)>(claim, &[&id, &epoch, &{ self.now }])?
        else {
            return Ok(Claim::Missed);
        };
        let repeats_unknown = self.one(
            "SELECT EXISTS (SELECT 1 FROM effects
                WHERE session = ?1 AND fingerprint = ?2 AND state = 'unknown' AND checked = 0)",
            &[&session, &fingerprint],
        )?;
        let session = self.session(session)?;
        let grants = self.grants_for(&session, &call.turn.sender)?;
        let bytes = call.arguments.len();
        let work = Effect { id, session, tool, call, approved, repeats_unknown, grants };
        Ok(Claim::Taken { session: work.session.id, version: work.session.version, bytes, work })
    }

    /// Locks a claimed call's session, and says whether this epoch may still move the call on.
    pub(super) fn still_claimed(&mut self, effect: &Effect, epoch: Epoch) -> Result<bool> {
        self.lock_session(effect.session.id)?;
        self.one("SELECT EXISTS (SELECT 1 FROM effects WHERE id = ?1 AND epoch = ?2)", &[&effect.id, &epoch])
    }

    pub fn record_decision(&mut self, effect: &Effect, epoch: Epoch, decision: &Decision) -> Result<bool> {
        let record = "UPDATE effects SET rule = ?2, level = ?3 WHERE id = ?1";
        Ok(self.still_claimed(effect, epoch)?
            && self.execute(record, &[&effect.id, &decision.rule, &decision.level])? == 1)
    }

    /// Records that the action is about to begin. Its decision must have been recorded in this transaction.
    pub fn start_effect(&mut self, effect: &Effect) -> Result<()> {
        let start = "UPDATE effects SET state = 'started', since = ?2 WHERE id = ?1 RETURNING fingerprint";
        let fingerprint: i64 = self.one(start, &[&effect.id, &{ self.now }])?;
        if effect.repeats_unknown {
            self.execute(
                "UPDATE effects SET checked = 1
                 WHERE session = ?1 AND fingerprint = ?2 AND state = 'unknown' AND checked = 0",
                &[&effect.session.id, &fingerprint],
            )?;
        }
        self.reschedule(effect.session.id)
    }

    /// Ends a claimed call, unless it has been stopped or recovered meanwhile.
    pub fn settle_effect(&mut self, effect: &Effect, epoch: Epoch, state: EffectState, output: &Output) -> Result<()> {
        if self.still_claimed(effect, epoch)? { self.end_effect(effect.id, state, output) } else { Ok(()) }
    }

    /// Ends a call, and lets those behind it run, or cancels them if they may have counted on it.
    pub(super) fn end_effect(&mut self, id: i64, state: EffectState, output: &Output) -> Result<()> {
        let (session, seq) = self.close_effect(id, state, output)?;
        if matches!(state, EffectState::Denied | EffectState::Unknown) {
            let skipped =
                Output::failed("Not run, because an earlier call of the same step was denied or interrupted.");
            for behind in self.open_effects(session)? {
                if behind.seq == seq && behind.id > id && behind.state != EffectState::Started {
                    self.close_effect(behind.id, EffectState::Cancelled, &skipped)?;
                }
            }
        }
        self.release_next(session, seq)
    }

    /// Puts a call's result in the inbox. Returns its session and its reply.
    pub(super) fn close_effect(&mut self, id: i64, state: EffectState, output: &Output) -> Result<(i64, i64)> {
        let close = "UPDATE effects SET state = ?2, since = ?3, open = 0, due_at = NULL, epoch = NULL WHERE id = ?1
                     RETURNING session, seq, position, tool, report, body";
        let ((session, seq, position), tool, report, Json::<Call>(call)) =
            self.blaming(|| Culprit::Call(id), |tx| tx.one(close, &[&id, &state, &{ tx.now }]))?;
        self.close_invocation(id, state)?;
        self.post_call(session, id)?;
        if let Some::<InputState>(report) = report {
            let scope = self.session(session)?.scope;
            let text = self.clip(&scope, &output.text, output.outside, call.output_limit)?;
            let result_of = Some(ResultOf { effect: id, seq, position, tool, failed: output.failed });
            self.enqueue(session, report, &Input { turn: call.turn, text, outside: output.outside, result_of })?;
        }
        Ok((session, seq))
    }

    /// Cancels the calls of `caller`, or of everyone, that no node is running. Returns how many were open.
    pub(super) fn stop_effects(&mut self, session: i64, caller: Option<&str>) -> Result<usize> {
        let open: Vec<(i64, EffectState, bool)> = self.all(
            "UPDATE effects SET report = 'quiet'
             WHERE session = ?1 AND open = 1 AND report IS NOT NULL AND person = COALESCE(?2, person)
             RETURNING id, state, epoch IS NOT NULL",
            &[&session, &caller],
        )?;
        for &(id, state, is_claimed) in &open {
            if state != EffectState::Started {
                self.close_effect(id, EffectState::Cancelled, &Output::failed("Stopped before it ran."))?;
            } else if !is_claimed {
                self.cancel_at_server(id)?;
            }
        }
        Ok(open.len())
    }

    pub(super) fn recover_effects(&mut self, epoch: Epoch, exit: Exit) -> Result<()> {
        for (id, session) in self.all("SELECT id, session FROM effects WHERE epoch = ?1 ORDER BY id", &[&epoch])? {
            self.lock_session(session)?;
            self.blaming(|| Culprit::Call(id), |tx| tx.recover_effect(id, epoch, exit))?;
        }
        Ok(())
    }

    fn recover_effect(&mut self, id: i64, epoch: Epoch, exit: Exit) -> Result<()> {
        row! {
            struct Interrupted {
                state: EffectState,
                repeatable: bool,
                crashes: u32,
                report: Option<InputState>,
            }
        }
        let Some(effect): Option<Interrupted> = self.maybe(
            "UPDATE effects SET epoch = NULL, claims = claims - ?3 WHERE id = ?1 AND epoch = ?2
             RETURNING state, repeatable, claims, report",
            &[&id, &epoch, &(exit == Exit::Orderly)],
        )?
        else {
            return Ok(());
        };
        if effect.state == EffectState::Started && !effect.repeatable {
            self.end_as_unknown(id, "steadyclaw was interrupted while this ran")
        } else if matches!(effect.report, None | Some(InputState::Quiet)) {
            self.end_effect(id, EffectState::Cancelled, &Output::failed("Stopped while it ran."))
        } else if effect.crashes >= MAX_CRASHES {
            let crashed = Output::failed("steadyclaw crashed each time that it ran this call. Do not try it again.");
            self.end_effect(id, EffectState::Failed, &crashed)
        } else {
            let due_at = self.now + crate::clock::delay_after_crashes(effect.crashes);
            self.signal(Signal::Effects);
            self.execute("UPDATE effects SET state = 'planned', due_at = ?2 WHERE id = ?1", &[&id, &due_at]).map(drop)
        }
    }

    /// `why` is a clause, for the model and the person alike.
    pub(super) fn end_as_unknown(&mut self, id: i64, why: &str) -> Result<()> {
        let (session, summary): (i64, String) =
            self.one("SELECT session, summary FROM effects WHERE id = ?1", &[&id])?;
        tracing::warn!(session, call = id, "a call's outcome is unknown: {why}");
        let text = format!(
            "I began this action, but its outcome is unknown: {why}. I will not repeat it without asking.\n{}",
            abridged(&summary)
        );
        self.deliver(session, &Delivery::new(Purpose::Notice, text))?;
        let unknown = format!(
            "Outcome unknown: {why}. It may or may not have taken effect. \
             Check before going on; the same call now needs approval."
        );
        self.end_effect(id, EffectState::Unknown, &Output::failed(unknown))
    }
}
