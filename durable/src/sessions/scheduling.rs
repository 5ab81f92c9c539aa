//! When a session needs its next step.

use anyhow::Result;

use crate::clock::{Millis, SECOND};
use crate::{Lane, SessionId, SessionTimer, Signal, Tx, row};

/// How long new input waits for open calls before the model hears that they are still running.
const GRACE: Millis = 2 * SECOND;
/// How long a call runs before the model hears so with nobody asking, and can tell the person.
const LONG_CALL: Millis = 30 * SECOND;

impl Tx<'_> {
    /// Works out when the session next needs a step. Everything that gives it input or ends a call calls this.
    pub fn reschedule(&mut self, session: SessionId) -> Result<()> {
        row! {
            struct State {
                due_at: Option<Millis>,
                in_turn: bool,
                /// `None` with no input ready, and false if a person's message is among it.
                only_results: Option<bool>,
                awaited_since: Option<Millis>,
                running_since: Option<Millis>,
                is_worker: bool,
            }
        }
        // With a claim counted it is running, or backing off after a crash, and is rescheduled when that ends.
        let Some(state): Option<State> = self.maybe(
            "SELECT due_at, turn IS NOT NULL,
                (SELECT MIN(is_result) FROM inbox WHERE session = ?1 AND state = 'ready'),
                (SELECT MIN(since) FROM effects WHERE session = ?1 AND open = 1 AND report = 'awaited'),
                (SELECT MIN(since) FROM effects WHERE session = ?1 AND open = 1 AND report = 'awaited' AND state = 'started'),
                kind = 'worker'
             FROM sessions WHERE id = ?1 AND claims <= 0 AND epoch IS NULL",
            &[&session],
        )?
        else {
            return Ok(());
        };
        let (has_input, mut may_step) = (state.only_results.is_some(), true);
        if state.is_worker {
            self.tell_features(|feature, tx| feature.may_step(tx, session).map(|allows| may_step &= allows))?;
        }
        let due_at = match state.awaited_since {
            _ if !may_step => None,
            Some(since) if has_input => Some(since.min(self.now) + GRACE),
            Some(_) => state.running_since.filter(|_| !state.is_worker).map(|since| since.min(self.now) + LONG_CALL),
            None => (has_input || state.in_turn).then_some(self.now),
        };
        if state.is_worker && due_at.is_none() && state.awaited_since.is_none() {
            self.tell_features(|feature, tx| feature.worker_needs_attention(tx, session))?;
        }
        if due_at.is_none() && state.due_at.is_none() {
            return Ok(());
        }
        // It keeps its place in the queue.
        let due_at = due_at.map(|due_at| due_at.min(state.due_at.unwrap_or(due_at)));
        let is_unwatched = state.is_worker || (state.only_results == Some(true) && !state.in_turn);
        let lane = if is_unwatched { Lane::Background } else { Lane::People };
        self.signal(Signal::Steps);
        // Until its claim works out whose turn it is, the session counts towards the share of whoever has waited longest.
        self.execute(
            "UPDATE sessions SET due_at = ?2, lane = ?3, person = COALESCE((SELECT person FROM inbox
                WHERE session = ?1 AND state IN ('awaited', 'ready') ORDER BY state, id LIMIT 1), person) WHERE id = ?1",
            &[&session, &due_at, &(lane as u32)],
        )
        .map(drop)
    }

    /// Has the session's next step wait for `delay`, or until something reschedules it.
    pub fn postpone_step(&mut self, session: SessionId, delay: Millis) -> Result<()> {
        self.signal(Signal::Steps);
        self.execute("UPDATE sessions SET due_at = ?2 WHERE id = ?1", &[&session, &(self.now + delay)]).map(drop)
    }

    /// The same after a model call that failed, which is counted. `stream_broke` says that it had begun to answer.
    pub fn retry_step(&mut self, session: SessionId, delay: Millis, stream_broke: bool) -> Result<()> {
        let lane = self.session(session)?.lane() as u32;
        let count = "UPDATE sessions SET lane = ?2, failures = failures + 1, broken_streams = broken_streams + ?3 WHERE id = ?1";
        self.execute(count, &[&session, &lane, &stream_broke])?;
        self.postpone_step(session, delay)
    }

    pub fn reset_failures(&mut self, session: SessionId) -> Result<()> {
        self.execute("UPDATE sessions SET failures = 0 WHERE id = ?1", &[&session]).map(drop)
    }

    /// Tries at once all that is deferred or waits for a model to come back, since what it waited for may have changed.
    pub fn end_waits(&mut self) -> Result<()> {
        // A step that has crashed keeps its pause, and must run again on the same input.
        let deferred = "SELECT DISTINCT session FROM inbox
                        WHERE state = 'deferred' AND (SELECT claims FROM sessions WHERE id = session) = 0";
        for session in self.all(deferred, &[])? {
            self.set_timer(&SessionTimer::Resume { session }, self.now)?;
        }
        self.signal(Signal::Rescan);
        let hurry = "UPDATE sessions SET due_at = ?1 WHERE due_at > ?1 AND failures > 0 AND claims = 0";
        self.execute(hurry, &[&{ self.now }]).map(drop)
    }
}
