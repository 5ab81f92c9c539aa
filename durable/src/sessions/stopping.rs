//! Stopping a session's work, and starting it anew.

use anyhow::Result;

use crate::{SessionId, Signal, Tx};

impl Tx<'_> {
    /// Ends the turn and its calls, whoever's they are, and sets aside what `person` has waiting. Says whether there was
    /// anything to stop.
    pub fn stop(&mut self, session: SessionId, person: &str) -> Result<bool> {
        self.lock_session(session)?;
        let had_turn = self.abandon_turn(session)?;
        let raise =
            "UPDATE sessions SET version = version + 1, stopped_version = version + 1 WHERE id = ?1 RETURNING version";
        let version = self.one(raise, &[&session])?;
        self.signal(Signal::Stop { session, version });
        Ok(self.stop_work(session, person, true)? || had_turn)
    }

    /// Like [`Tx::stop`], but what others have under way goes on. A call of `person`'s that has started then runs to its
    /// end, and its result wakes nobody.
    pub fn stop_own(&mut self, session: SessionId, person: &str) -> Result<bool> {
        self.lock_session(session)?;
        if self.people_at_work(session)?.iter().all(|other| other == person) {
            return self.stop(session, person);
        }
        let is_their_step = self.person_in_turn(session)?.is_some_and(|other| other == person);
        let is_their_turn = self.end_turn_of(session, person)? || is_their_step;
        if is_their_turn {
            self.void_step(session)?;
        }
        Ok(self.stop_work(session, person, false)? || is_their_turn)
    }

    /// Takes back the entries from `seq` on, whose numbers are then used again. Their calls stay in the log, and report
    /// to nobody. The caller moves the window.
    pub fn rewind(&mut self, session: SessionId, seq: i64) -> Result<()> {
        self.void_step(session)?;
        self.execute("UPDATE effects SET seq = -1, report = NULL WHERE session = ?1 AND seq >= ?2", &[&session, &seq])?;
        let rewind = "UPDATE sessions SET next_seq = ?2, filed = CASE WHEN filed > ?2 THEN ?2 ELSE filed END,
                         bytes = (SELECT start FROM transcript WHERE session = ?1 AND seq = ?2) WHERE id = ?1";
        self.execute(rewind, &[&session, &seq])?;
        self.delete_entries(session, seq..i64::MAX).and_then(|()| self.reschedule(session))
    }

    /// The window must not show them afterwards.
    pub fn delete_entries(&mut self, session: SessionId, seqs: std::ops::Range<i64>) -> Result<()> {
        let delete = "DELETE FROM transcript WHERE session = ?1 AND seq >= ?2 AND seq < ?3";
        self.execute(delete, &[&session, &seqs.start, &seqs.end]).map(drop)
    }

    fn stop_work(&mut self, session: SessionId, person: &str, everyones: bool) -> Result<bool> {
        let caller = (!everyones).then_some(person);
        let mut stopped = self.stop_inputs(session, person, caller)? + self.stop_calls(session, caller)?;
        self.tell_features(|feature, tx| {
            feature.session_stopped(tx, session, person, everyones).map(|it| stopped += it)
        })?;
        self.reschedule(session).map(|()| stopped > 0)
    }

    /// Like [`Tx::stop`], and the model sees nothing that came before.
    pub fn start_anew(&mut self, session: SessionId, person: &str) -> Result<bool> {
        let stopped = self.stop(session, person)?;
        self.tell_features(|feature, tx| feature.conversation_ended(tx, session))?;
        // The results of its calls, present and to come, go nowhere.
        self.execute("UPDATE effects SET report = NULL WHERE session = ?1 AND open = 1", &[&session])?;
        self.execute("DELETE FROM inbox WHERE session = ?1 AND is_result = 1 AND source IS NULL", &[&session])?;
        let end = self.window(session)?.next_seq;
        self.change_window(session, |window| {
            window.restart_at(end);
            window.fresh_from = end;
        })?;
        Ok(stopped)
    }
}
