//! Tool calls, each of which is recorded before it starts. Their table is `effects`.

pub(crate) mod ending;
pub(crate) mod recovery;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tools::{Decision, Level, Output};

use crate::sql::Json;
use crate::{
    CallId, Capacity, Claim, Claimed, Culprit, Epoch, InputState, Lane, Listing, Session, SessionId, Signal, Turn, Tx,
    row, words,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallState {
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

words!(CallState, Level);

impl CallState {
    /// Of a call that has run to its end.
    pub fn of(output: &Output) -> Self {
        if output.failed { Self::Failed } else { Self::Done }
    }
}

/// What is needed to run a call, fixed when the model asked for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallContext {
    pub arguments: String,
    pub turn: Turn,
    /// The context held untrusted text.
    #[serde(rename = "outside")]
    pub untrusted: bool,
    /// A person or an earlier result supplied the address that it reads.
    pub url_supplied: bool,
    /// The context held the instructions of the skill that it names.
    pub skill_loaded: bool,
    /// The most bytes of its output that go into the prompt.
    pub output_limit: usize,
}

impl CallContext {
    /// For a call whose stored form is damaged, and which only has to be ended. It keeps that form as its arguments.
    pub fn stand_in(arguments: String, turn: Turn) -> Self {
        Self { arguments, turn, untrusted: true, url_supplied: false, skill_loaded: false, output_limit: 1024 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewCall {
    pub intent: tools::Intent,
    /// The same for the same tool and arguments.
    pub fingerprint: i64,
    pub context: CallContext,
    /// Why it will not run, for the model.
    pub refusal: Option<String>,
}

row! {
    /// A call that has not ended.
    #[derive(Clone, Debug)]
    pub struct OpenCall {
        pub id: CallId,
        /// The reply that asked for it, and its place among that reply's calls.
        pub seq: i64,
        pub position: usize,
        pub tool: String,
        pub fingerprint: i64,
        pub read_only: bool,
        pub state: CallState,
        /// Its turn is waiting for its result.
        pub is_awaited: bool,
    }
}

/// A call that one node has claimed.
#[derive(Debug)]
pub struct ClaimedCall {
    pub id: CallId,
    pub session: Session,
    pub tool: String,
    pub context: CallContext,
    /// The action that someone was shown and approved.
    pub approved: Option<String>,
    /// The same call has ended `unknown` before.
    pub repeats_unknown: bool,
}

impl Tx<'_> {
    /// `seq` is the reply that asked for them. A worker that makes a call with no model has none, and gives 0.
    pub fn plan_calls(&mut self, session: SessionId, seq: i64, calls: &[NewCall]) -> Result<()> {
        let mut refused = Vec::new();
        for (position, NewCall { intent, fingerprint, context, refusal }) in calls.iter().enumerate() {
            let (lane, person) = (&(self.session(session)?.lane() as u32), &context.turn.sender.person);
            let tools::Intent { tool, read_only, repeatable, summary, .. } = intent;
            let (session, now, body) = (&session, &{ self.now }, &Json(context));
            let id: CallId = self.one(
                "INSERT INTO effects (session, seq, position, person, tool, fingerprint, read_only, repeatable, state,
                    since, report, summary, body, lane)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, 'planned', ?9, 'awaited', ?10, ?11, ?12) RETURNING id",
                &[session, &seq, &position, person, tool, fingerprint, read_only, repeatable, now, summary, body, lane],
            )?;
            refused.extend(refusal.as_ref().map(|refusal| (id, refusal)));
        }
        for (id, refusal) in refused {
            self.close_call(id, CallState::Failed, &Output::failed(refusal))?;
        }
        if calls.is_empty() { Ok(()) } else { self.release_next(session, seq) }
    }

    /// Makes due the calls of a reply that no earlier one holds up: read-only ones together, the others in order.
    pub(crate) fn release_next(&mut self, session: SessionId, seq: i64) -> Result<()> {
        let open = self.open_calls(session)?;
        for (index, call) in open.iter().filter(|call| call.seq == seq).enumerate() {
            if index == 0 || call.read_only {
                let release = "UPDATE effects SET due_at = ?2 WHERE id = ?1 AND state = 'planned' AND epoch IS NULL";
                self.execute(release, &[&call.id, &{ self.now }])?;
                self.signal(Signal::Calls);
            }
            if !call.read_only {
                break;
            }
        }
        Ok(())
    }

    pub fn open_calls(&mut self, session: SessionId) -> Result<Vec<OpenCall>> {
        self.all(
            "SELECT id, seq, position, tool, fingerprint, read_only, state, COALESCE(report, '') = 'awaited' FROM effects
             WHERE session = ?1 AND open = 1 ORDER BY id",
            &[&session],
        )
    }

    /// Claims calls that are due. `load` adds what else is needed to run one.
    pub fn claim_calls<T>(
        &mut self,
        epoch: Epoch,
        capacity: Capacity,
        load: impl Fn(&mut Tx, ClaimedCall) -> Result<T>,
    ) -> Result<Claimed<T>> {
        let rows = "effects e WHERE
            (SELECT owner FROM shards WHERE id = (SELECT shard & 63 FROM sessions WHERE id = e.session)) = ?1";
        let (lanes, culprit) = (&[Lane::People, Lane::Background], |id| Culprit::Call(CallId(id)));
        let claimed =
            Listing { lanes, epoch, rows, params: &[&epoch], culprit }.claim(self, capacity, &|tx, due| {
                let Some(call) = tx.claim_call(CallId(due.id), epoch)? else { return Ok(Claim::Missed) };
                let (session, version, bytes) = (call.session.id, call.session.version, call.context.arguments.len());
                Ok(Claim::Taken { session, version, bytes, work: load(tx, call)? })
            })?;
        self.repeat_stops(epoch).map(|()| claimed)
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

    fn claim_call(&mut self, id: CallId, epoch: Epoch) -> Result<Option<ClaimedCall>> {
        let claim = "UPDATE effects SET due_at = NULL, epoch = ?2, claims = claims + 1
                     WHERE id = (SELECT id FROM effects WHERE id = ?1 AND due_at <= ?3 /* FOR UPDATE SKIP LOCKED */)
                     RETURNING session, tool, fingerprint, body, CASE WHEN approved_by IS NOT NULL THEN summary END";
        let Some((session, tool, fingerprint, Json(context), approved)) =
            self.maybe::<(SessionId, _, i64, _, _)>(claim, &[&id, &epoch, &{ self.now }])?
        else {
            return Ok(None);
        };
        let repeats_unknown = self.one(
            "SELECT EXISTS (SELECT 1 FROM effects
                WHERE session = ?1 AND fingerprint = ?2 AND state = 'unknown' AND checked = 0)",
            &[&session, &fingerprint],
        )?;
        Ok(Some(ClaimedCall { id, session: self.session(session)?, tool, context, approved, repeats_unknown }))
    }

    /// Locks a claimed call's session, and says whether this epoch may still move the call on.
    pub fn still_claimed(&mut self, call: &ClaimedCall, epoch: Epoch) -> Result<bool> {
        self.lock_session(call.session.id)?;
        self.one("SELECT EXISTS (SELECT 1 FROM effects WHERE id = ?1 AND epoch = ?2)", &[&call.id, &epoch])
    }

    pub fn record_decision(&mut self, call: &ClaimedCall, epoch: Epoch, decision: &Decision) -> Result<bool> {
        let record = "UPDATE effects SET rule = ?2, level = ?3 WHERE id = ?1";
        Ok(self.still_claimed(call, epoch)? && self.execute(record, &[&call.id, &decision.rule, &decision.level])? == 1)
    }

    /// Records that the action is about to begin. It is an error unless [`Tx::record_decision`] has just returned true.
    pub fn start_call(&mut self, call: &ClaimedCall, epoch: Epoch) -> Result<()> {
        let start =
            "UPDATE effects SET state = 'started', since = ?2 WHERE id = ?1 AND epoch = ?3 RETURNING fingerprint";
        let fingerprint: i64 = self.one(start, &[&call.id, &{ self.now }, &epoch])?;
        if call.repeats_unknown {
            let check = "UPDATE effects SET checked = 1
                         WHERE session = ?1 AND fingerprint = ?2 AND state = 'unknown' AND checked = 0";
            self.execute(check, &[&call.session.id, &fingerprint])?;
        }
        self.reschedule(call.session.id)
    }

    /// Makes a claimed call wait as a row until [`Tx::approve_call`] or [`Tx::end_call`]. Says whether its `question` is to
    /// be put now. One step's calls ask one at a time, since the first answer may allow what the others need.
    pub fn hold_call(&mut self, call: &ClaimedCall, summary: &str, question: &impl Serialize) -> Result<bool> {
        let is_first = self.one(
            "SELECT NOT EXISTS (SELECT 1 FROM effects WHERE session = ?1 AND open = 1 AND state = 'awaiting'
                AND seq = (SELECT seq FROM effects WHERE id = ?2))",
            &[&call.session.id, &call.id],
        )?;
        let state = if is_first { CallState::Awaiting } else { CallState::Planned };
        self.execute(
            "UPDATE effects SET state = ?2, epoch = NULL, claims = 0, approved_by = NULL, summary = ?3, question = ?4
             WHERE id = ?1",
            &[&call.id, &state, &summary, &Json(question)],
        )?;
        Ok(is_first)
    }

    pub fn approve_call(&mut self, id: CallId, by: &str) -> Result<()> {
        self.signal(Signal::Calls);
        let approve = "UPDATE effects SET state = 'planned', approved_by = ?2, due_at = ?3 WHERE id = ?1";
        self.execute(approve, &[&id, &by, &{ self.now }]).map(drop)
    }

    /// Lets go of a started call that another program has taken over, so that a restart does not touch it. Says whether
    /// anyone still wants its result.
    pub fn detach_call(&mut self, id: CallId) -> Result<bool> {
        let release = "UPDATE effects SET epoch = NULL, claims = 0 WHERE id = ?1 RETURNING report";
        Ok(!matches!(self.one(release, &[&id])?, None | Some(InputState::Quiet)))
    }
}
