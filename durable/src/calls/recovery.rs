//! Calls that a crash has cut short. One that may have taken effect is never run again unasked.

use anyhow::Result;
use tools::{Output, Role};

use super::{CallContext, CallState};
use crate::sql::Json;
use crate::{
    CallId, Culprit, Epoch, Exit, Incident, InputState, MAX_CRASHES, OWNER, Sender, SessionId, Signal, Turn, Tx,
};

impl Tx<'_> {
    pub(crate) fn recover_calls(&mut self, epoch: Epoch, exit: Exit) -> Result<()> {
        for (id, session) in self.all("SELECT id, session FROM effects WHERE epoch = ?1 ORDER BY id", &[&epoch])? {
            self.lock_session(session)?;
            self.blaming(|| Culprit::Call(id), |tx| tx.recover_call(id, epoch, exit))?;
        }
        Ok(())
    }

    fn recover_call(&mut self, id: CallId, epoch: Epoch, exit: Exit) -> Result<()> {
        let release = "UPDATE effects SET epoch = NULL, claims = claims - ?3 WHERE id = ?1 AND epoch = ?2
                       RETURNING state, repeatable, ABS(claims), report";
        let call = self.maybe::<(CallState, bool, u32, _)>(release, &[&id, &epoch, &(exit == Exit::Orderly)])?;
        let Some((state, repeatable, crashes, report)) = call else { return Ok(()) };
        if state == CallState::Started && !repeatable {
            self.end_as_unknown(id, "steadyclaw was interrupted while this ran")
        } else if matches!(report, None | Some(InputState::Quiet)) {
            self.end_call(id, CallState::Cancelled, &Output::failed("Stopped while it ran."))
        } else if crashes >= MAX_CRASHES {
            let crashed = Output::failed("steadyclaw crashed each time that it ran this call. Do not try it again.");
            self.end_call(id, CallState::Failed, &crashed)
        } else {
            let due_at = self.now + crate::clock::delay_after_crashes(crashes);
            self.signal(Signal::Calls);
            self.execute("UPDATE effects SET state = 'planned', due_at = ?2 WHERE id = ?1", &[&id, &due_at]).map(drop)
        }
    }

    /// Marks all of a session's unknown calls as checked, so that making one again needs no approval.
    pub fn dismiss_unknown_calls(&mut self, worker: SessionId) -> Result<()> {
        let dismiss = "UPDATE effects SET checked = 1 WHERE session = ?1 AND state = 'unknown' AND checked = 0";
        self.execute(dismiss, &[&worker]).map(drop)
    }

    /// `why` is a clause, for the model and the person alike.
    pub fn end_as_unknown(&mut self, id: CallId, why: &str) -> Result<()> {
        let (session, summary): (SessionId, String) =
            self.one("SELECT session, summary FROM effects WHERE id = ?1", &[&id])?;
        tracing::warn!(%session, call = %id, "a call's outcome is unknown: {why}");
        self.report(session, Incident::CallUnknown { summary: &summary, why })?;
        self.end_call(id, CallState::Unknown, &unknown(why))
    }

    /// Records the outcome of an unknown call that has been learnt after all.
    pub fn resolve_unknown_call(&mut self, id: CallId, state: CallState) -> Result<()> {
        let known = "UPDATE effects SET state = ?2, since = ?3 WHERE id = ?1 AND state = 'unknown'";
        self.execute(known, &[&id, &state, &{ self.now }]).map(drop)
    }

    /// Runs a call again whose outcome is unknown, because a person wants that. False if it is no such call.
    pub fn repeat_unknown_call(&mut self, id: CallId, by: &str) -> Result<bool> {
        let reopen =
            "UPDATE effects SET open = 1, report = 'ready', claims = 0, since = ?2 WHERE id = ?1 AND state = 'unknown'";
        let is_unknown = self.execute(reopen, &[&id, &{ self.now }])? == 1;
        if is_unknown {
            self.approve_call(id, by)?;
        }
        Ok(is_unknown)
    }

    /// Lets a call whose outcome is unknown be made again without asking. False if it is no such call.
    pub fn dismiss_unknown_call(&mut self, id: CallId) -> Result<bool> {
        Ok(self.execute("UPDATE effects SET checked = 1 WHERE id = ?1 AND state = 'unknown'", &[&id])? == 1)
    }

    /// Ends a call whose row keeps failing: as failed, or as unknown if it may have taken effect. It cannot be parked, since
    /// its turn waits for it. Without `gives_result` nothing but its own row is written. Returns its session.
    pub(crate) fn abort_call(&mut self, id: CallId, gives_result: bool) -> Result<Option<SessionId>> {
        const WHY: &str = "the record of this call could not be read or written";
        let Some(session) = self.maybe("SELECT session FROM effects WHERE id = ?1", &[&id])? else { return Ok(None) };
        self.lock_session(session)?;
        let open = "SELECT person, body, state = 'started' AND read_only = 0 FROM effects WHERE id = ?1 AND open = 1";
        let Some((person, body, may_have_acted)): Option<(String, String, bool)> = self.maybe(open, &[&id])? else {
            return Ok(None);
        };
        if serde_json::from_str::<CallContext>(&body).is_err() {
            // The record of its sender's role is lost too, so they get the least rights.
            let role = if person == OWNER { Role::Owner } else { Role::Member };
            let context = CallContext::stand_in(body, Turn::new(Sender { person, role }, None));
            self.execute("UPDATE effects SET body = ?2 WHERE id = ?1", &[&id, &Json(context)])?;
        }
        if !gives_result {
            let state = if may_have_acted { CallState::Unknown } else { CallState::Failed };
            let close =
                "UPDATE effects SET state = ?2, since = ?3, open = 0, due_at = NULL, epoch = NULL WHERE id = ?1";
            self.execute(close, &[&id, &state, &{ self.now }])?;
            self.reschedule(session)?;
        } else if may_have_acted {
            self.end_as_unknown(id, WHY)?;
        } else {
            self.end_call(id, CallState::Failed, &Output::failed(format!("No result: {WHY}.")))?;
        }
        Ok(Some(session))
    }

    /// Ends every open call, with a result that wakes nobody.
    pub(crate) fn end_all_calls(&mut self, why: &str) -> Result<()> {
        self.execute("UPDATE effects SET report = 'quiet' WHERE open = 1 AND report IS NOT NULL", &[])?;
        // The last goes first, or those behind an unknown call would be said not to have run.
        for (id, read_only) in self.all("SELECT id, read_only FROM effects WHERE open = 1 ORDER BY id DESC", &[])? {
            match read_only {
                true => self.end_call(id, CallState::Cancelled, &Output::failed(format!("No result: {why}.")))?,
                false => self.end_call(id, CallState::Unknown, &unknown(why))?,
            }
        }
        Ok(())
    }
}

fn unknown(why: &str) -> Output {
    Output::failed(format!(
        "Outcome unknown: {why}. It may or may not have taken effect. \
         Check before going on; the same call now needs approval."
    ))
}
