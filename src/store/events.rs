//! Input that a program sends unasked: a webhook's events and a RAP subscription's.
//!
//! They have bounds of their own, so that a flood takes none of a person's room. Like a message, and unlike a call's
//! result, one that is stopped is kept for `/retry`.

use anyhow::Result;
use channels::Purpose;

use super::sql::{Json, row};
use super::{Alarm, Delivery, Input, InputState, ResultOf, Sender, Turn, Tx};
use crate::clock::Millis;

/// The source of all webhooks' events. A subscription's is the id of its call.
pub const HOOKS: i64 = 0;

pub struct NewEvent {
    pub source: i64,
    /// Whose rights the turn has that reads it.
    pub sender: Sender,
    /// With a frame that says where it is from.
    pub text: String,
    /// It causes no slice before then.
    pub held_until: Option<Millis>,
}

row! {
    /// One source's events in one session.
    pub struct Unread {
        pub events: usize,
        pub bytes: usize,
        pub held: usize,
    }
}

impl Tx<'_> {
    pub fn add_event(&mut self, session: i64, NewEvent { source, sender, text, held_until }: NewEvent) -> Result<()> {
        self.lock_session(session)?;
        let state = held_until.map_or(InputState::Ready, |_| InputState::Deferred);
        let cause = held_until.map(|_| "It waits to be read together with others.");
        let input =
            Input { turn: Turn::new(sender, None), text, outside: true, result_of: Some(ResultOf::task(source)) };
        self.execute(
            "INSERT INTO inbox (session, state, since, person, is_result, source, cause, body)
             VALUES (?1, ?2, ?3, ?4, 1, ?5, ?6, ?7)",
            &[&session, &state, &{ self.now }, &input.turn.sender.person, &source, &cause, &Json(&input)],
        )?;
        match held_until {
            Some(until) => self.set_timer_by(&Alarm::Resume { session }, until),
            None => self.reschedule(session),
        }
    }

    pub fn unread_events(&mut self, session: i64, source: i64) -> Result<Unread> {
        self.one(
            "SELECT COUNT(*), COALESCE(SUM(LENGTH(body)), 0), COUNT(CASE state WHEN 'deferred' THEN 1 END) FROM inbox
             WHERE session = ?1 AND state IN ('ready', 'deferred') AND source = ?2",
            &[&session, &source],
        )
    }

    /// Sets aside those of `person`, or of everyone. Their senders were told that we have them, so the chat hears of it.
    pub(super) fn stop_events(&mut self, session: i64, person: Option<&str>) -> Result<usize> {
        let stopped = self.execute(
            "UPDATE inbox SET state = 'stopped', since = ?3 WHERE session = ?1 AND state IN ('ready', 'deferred')
                AND source IS NOT NULL AND person = COALESCE(?2, person)",
            &[&session, &person, &{ self.now }],
        )?;
        if stopped > 0 && !self.session(session)?.is_worker() {
            let events = if stopped == 1 { "an event".into() } else { format!("{stopped} events") };
            let text = format!("I have dropped {events} that I had not answered yet.");
            self.deliver(session, &Delivery::new(Purpose::Notice, text))?;
        }
        Ok(stopped)
    }
}
