//! Input that a program has sent unasked.

use anyhow::Result;
use channels::Event;
use serde::{Deserialize, Serialize};

use super::{Input, InputKind, InputState};
use crate::clock::Millis;
use crate::sql::Json;
use crate::{Incident, Sender, SessionId, SessionTimer, Turn, Tx};

pub const MAX_NOTES: usize = 8;

pub struct NewEvent {
    /// A number of the sender's choosing, by which its unread events are counted.
    pub source: i64,
    /// Whose rights the turn has that reads it.
    pub sender: Sender,
    /// It begins by saying where it is from.
    pub text: String,
    /// It causes no step before then.
    pub held_until: Option<Millis>,
}

/// What a platform sent, and we could not take in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedEvent {
    pub account: String,
    pub event: Event,
}

impl Tx<'_> {
    pub fn add_event(&mut self, session: SessionId, event: NewEvent) -> Result<()> {
        let NewEvent { source, sender, text, held_until } = event;
        self.lock_session(session)?;
        let state = held_until.map_or(InputState::Ready, |_| InputState::Deferred);
        let cause = held_until.map(|_| "It waits to be read together with others.");
        let input = Input { turn: Turn::new(sender, None), text, untrusted: true, kind: InputKind::Event };
        self.execute(
            "INSERT INTO inbox (session, state, since, person, is_result, source, cause, body)
             VALUES (?1, ?2, ?3, ?4, 1, ?5, ?6, ?7)",
            &[&session, &state, &{ self.now }, &input.turn.sender.person, &source, &cause, &Json(&input)],
        )?;
        match held_until {
            Some(until) => self.set_timer_by(&SessionTimer::Resume { session }, until),
            None => self.reschedule(session),
        }
    }

    /// Sets aside those of `person`, or of everyone. Their senders were told that we have them, so this is reported.
    pub(crate) fn stop_events(&mut self, session: SessionId, person: Option<&str>) -> Result<usize> {
        let count = self.execute(
            "UPDATE inbox SET state = 'stopped', since = ?3 WHERE session = ?1 AND state IN ('ready', 'deferred')
                AND source IS NOT NULL AND person = COALESCE(?2, person)",
            &[&session, &person, &{ self.now }],
        )?;
        if count > 0 {
            self.report(session, Incident::EventsStopped { count })?;
        }
        Ok(count)
    }

    /// Leaves an event for the session's next step to read, without causing one. It replaces the last note on the same
    /// `subject`, and only the latest [`MAX_NOTES`] are kept.
    pub fn leave_note(&mut self, session: SessionId, subject: i64, note: &Input) -> Result<()> {
        self.execute(
            "DELETE FROM inbox WHERE session = ?1 AND state = 'quiet' AND subject IS NOT NULL AND (subject = ?2 OR id <=
                (SELECT id FROM inbox WHERE session = ?1 AND state = 'quiet' AND subject <> ?2
                 ORDER BY id DESC LIMIT 1 OFFSET ?3))",
            &[&session, &subject, &(MAX_NOTES - 1)],
        )?;
        let leave = "INSERT INTO inbox (session, state, since, person, is_result, subject, body)
                     VALUES (?1, 'quiet', ?2, ?3, 1, ?4, ?5)";
        self.execute(leave, &[&session, &{ self.now }, &note.turn.sender.person, &subject, &Json(note)]).map(drop)
    }
}
