//! Input that no step will read for now: deferred, stopped or parked.

use anyhow::Result;

use super::{Enclosed, Input, InputState};
use crate::sql::Json;
use crate::{InputId, SessionId, Tx};

impl Tx<'_> {
    pub fn set_aside(&mut self, input: InputId, state: InputState, cause: &str) -> Result<()> {
        let set = "UPDATE inbox SET state = ?2, cause = ?3, since = ?4 WHERE id = ?1";
        self.execute(set, &[&input, &state, &cause, &{ self.now }]).map(drop)
    }

    /// Stops `person`'s messages, and the events and results of `caller` or of everyone. Returns how many.
    pub(crate) fn stop_inputs(&mut self, session: SessionId, person: &str, caller: Option<&str>) -> Result<usize> {
        let events = self.stop_events(session, caller)?;
        self.execute(
            "UPDATE inbox SET state = CASE is_result WHEN 1 THEN 'quiet' ELSE 'stopped' END, since = ?3
             WHERE session = ?1 AND state IN ('ready', 'awaited', 'deferred')
                AND person = CASE is_result WHEN 1 THEN COALESCE(?4, person) ELSE ?2 END",
            &[&session, &person, &{ self.now }, &caller],
        )
        .map(|others| events + others)
    }

    /// Queues again what `person` has had parked or stopped, and says whether there was any.
    pub fn revive(&mut self, session: SessionId, person: &str) -> Result<bool> {
        let revived = self.execute(
            "UPDATE inbox SET state = 'ready', cause = NULL
             WHERE session = ?1 AND state IN ('parked', 'stopped') AND person = ?2",
            &[&session, &person],
        )?;
        self.reschedule(session)?;
        Ok(revived > 0)
    }

    pub fn resume_deferred(&mut self, session: SessionId) -> Result<()> {
        self.lock_session(session)?;
        let resume = "UPDATE inbox SET state = 'ready', cause = NULL WHERE session = ?1 AND state = 'deferred'";
        self.execute(resume, &[&session])?;
        self.reschedule(session)
    }

    /// Returns the platform's id of the last message among them, if that can be read.
    pub(crate) fn park_ready_inputs(&mut self, session: SessionId, cause: &str) -> Result<Option<String>> {
        let parked: Vec<String> = self.all(
            "UPDATE inbox SET state = 'parked', cause = ?2, since = ?3 WHERE session = ?1 AND state = 'ready'
             RETURNING body",
            &[&session, &cause, &{ self.now }],
        )?;
        Ok(parked.last().and_then(|body| reply_to(body)))
    }

    /// The results that a turn was waiting for are kept for the next one, and cause none.
    pub(crate) fn park_all_inputs(&mut self, cause: &str) -> Result<()> {
        self.execute(
            "UPDATE inbox SET state = CASE state WHEN 'awaited' THEN 'quiet' ELSE 'parked' END, cause = ?1, since = ?2
             WHERE state IN ('ready', 'awaited', 'deferred')",
            &[&cause, &{ self.now }],
        )
        .map(drop)
    }

    /// Makes one input of a locked session ready again.
    pub fn retry_input(&mut self, session: SessionId, id: InputId) -> Result<()> {
        self.execute("UPDATE inbox SET state = 'ready', cause = NULL WHERE id = ?1", &[&id])?;
        self.reschedule(session)
    }

    /// Puts a new version in the place of one input of a locked session. It is ready, unless it was deferred.
    pub fn replace_input(
        &mut self,
        session: SessionId,
        id: InputId,
        new: &Input,
        enclosed: Option<&Enclosed>,
    ) -> Result<()> {
        let being_read = "SELECT EXISTS (SELECT 1 FROM inbox i JOIN sessions s ON s.id = i.session
                          WHERE i.id = ?1 AND i.state = 'ready' AND s.last_input >= i.id AND s.person = i.person)";
        if self.one(being_read, &[&id])? && self.void_step(session)? {
            self.withdraw_draft(session)?;
        }
        let replace = "UPDATE inbox SET body = ?2, enclosed = ?3 WHERE id = ?1 RETURNING state = 'deferred'";
        let is_deferred = self.one(replace, &[&id, &Json(new), &enclosed.map(Json)])?;
        if is_deferred { self.reschedule(session) } else { self.retry_input(session, id) }
    }

    /// Deletes one input of a locked session. Returns the state that it had, and the platform's id of its message.
    pub fn discard_input(&mut self, session: SessionId, id: InputId) -> Result<(InputState, Option<String>)> {
        let (state, body): (_, String) = self.one("DELETE FROM inbox WHERE id = ?1 RETURNING state, body", &[&id])?;
        let was_claimed = "SELECT last_input >= ?2 FROM sessions WHERE id = ?1";
        // The step that is answering it must neither send that answer nor make its calls.
        if state == InputState::Ready && self.one(was_claimed, &[&session, &id])? && self.void_step(session)? {
            self.withdraw_draft(session)?;
        }
        self.reschedule(session).map(|()| (state, reply_to(&body)))
    }

    /// Deletes what is parked or stopped: `person`'s, or everyone's.
    pub fn delete_set_aside(&mut self, session: SessionId, person: Option<&str>) -> Result<()> {
        let delete =
            "DELETE FROM inbox WHERE session = ?1 AND state IN ('parked', 'stopped') AND person = COALESCE(?2, person)";
        self.execute(delete, &[&session, &person]).map(drop)
    }

    /// Deletes the messages that are parked or deferred, and returns the state and the cause of one of them.
    pub fn take_unanswered(&mut self, session: SessionId) -> Result<Option<(InputState, String)>> {
        let take = "DELETE FROM inbox WHERE session = ?1 AND state IN ('parked', 'deferred') AND is_result = 0
                    RETURNING state, cause";
        self.maybe(take, &[&session])
    }

    pub fn clear_inbox(&mut self, session: SessionId) -> Result<()> {
        self.execute("DELETE FROM inbox WHERE session = ?1", &[&session]).map(drop)
    }
}

/// The message that a notice about an input replies to, if the input can be read.
pub fn reply_to(input: &str) -> Option<String> {
    serde_json::from_str::<Input>(input).ok()?.turn.reply_to
}
