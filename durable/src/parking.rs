//! A row that keeps failing is set aside, so that all others go on.

use anyhow::Result;

use crate::{Culprit, InputId, InputState, SessionId, Tx};

/// Who may be told of a failed row. The fault may lie in the very chat that should hear of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Audience {
    ChatAndOwner,
    Owner,
    Nobody,
}

/// A row that keeps failing, as the features hear of it.
#[derive(Debug)]
pub struct FailedRow<'a> {
    pub culprit: &'a Culprit,
    pub cause: &'a str,
    pub audience: Audience,
    /// Its session, if it is a row of the core's.
    pub session: Option<SessionId>,
    /// The platform's id of the message that is left unanswered, if that is known.
    pub reply_to: Option<String>,
}

impl Tx<'_> {
    pub(crate) fn park(&mut self, culprit: &Culprit, cause: &str, audience: Audience) -> Result<()> {
        let mut reply_to = None;
        let session = match culprit {
            Culprit::Session(session) => {
                reply_to = self.park_turn(*session, cause)?;
                Some(*session)
            }
            Culprit::Input(id) => self.park_input(*id, cause)?,
            Culprit::Call(id) => self.abort_call(*id, audience == Audience::ChatAndOwner)?,
            Culprit::Delivery(id) => self.park_damaged_delivery(*id, cause)?,
            Culprit::Timer(key) => self.delete_failed_timer(key).map(|()| None)?,
            Culprit::Event(_) | Culprit::Row { .. } => None,
        };
        let failure = FailedRow { culprit, cause, audience, session, reply_to };
        self.tell_features(|feature, tx| feature.row_failed(tx, &failure))
    }

    /// Ends the session's turn, and parks the input that was ready for it. Returns the id of the last such message.
    fn park_turn(&mut self, session: SessionId, cause: &str) -> Result<Option<String>> {
        self.lock_session(session)?;
        self.abandon_turn(session)?;
        self.stop_awaiting_calls(session, InputState::Quiet)?;
        let reply_to = self.park_ready_inputs(session, cause)?;
        self.reschedule(session).map(|()| reply_to)
    }

    fn park_input(&mut self, id: InputId, cause: &str) -> Result<Option<SessionId>> {
        let Some(session) = self.maybe("SELECT session FROM inbox WHERE id = ?1", &[&id])? else { return Ok(None) };
        self.lock_session(session)?;
        self.set_aside(id, InputState::Parked, cause)?;
        self.reschedule(session).map(|()| Some(session))
    }

    /// For a store that has come back from a backup. Whatever it shows as unfinished may have been finished since, so
    /// nothing goes on by itself. `why` completes "Outcome unknown: …" for the model.
    pub fn park_everything(&mut self, cause: &str, why: &str) -> Result<()> {
        self.park_all_deliveries(cause)?;
        self.end_all_calls(why)?;
        self.park_all_inputs(cause)?;
        self.abandon_all_turns()?;
        self.evict_earlier(None)
    }
}
