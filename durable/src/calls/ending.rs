//! How a call ends, and its result reaches the inbox.

use anyhow::Result;
use tools::Output;

use super::{CallContext, CallState, ClaimedCall};
use crate::sql::Json;
use crate::{CallId, Culprit, Enclosed, Epoch, Input, InputKind, InputState, ResultOf, SessionId, Tx};

impl Tx<'_> {
    /// Ends a claimed call, unless it has been stopped or recovered meanwhile.
    pub fn settle_call(&mut self, call: &ClaimedCall, epoch: Epoch, state: CallState, output: &Output) -> Result<()> {
        if self.still_claimed(call, epoch)? { self.end_call(call.id, state, output) } else { Ok(()) }
    }

    /// Ends a call, and lets those behind it run, or cancels them if they may have counted on it.
    pub fn end_call(&mut self, id: CallId, state: CallState, output: &Output) -> Result<()> {
        let (session, seq) = self.close_call(id, state, output)?;
        if matches!(state, CallState::Denied | CallState::Unknown) {
            let skipped =
                Output::failed("Not run, because an earlier call of the same step was denied or interrupted.");
            for behind in self.open_calls(session)? {
                if behind.seq == seq && behind.id > id && behind.state != CallState::Started {
                    self.close_call(behind.id, CallState::Cancelled, &skipped)?;
                }
            }
        }
        self.release_next(session, seq)
    }

    /// Cancels the calls of `caller`, or of everyone, that no node is running. Returns how many were open.
    pub(crate) fn stop_calls(&mut self, session: SessionId, caller: Option<&str>) -> Result<usize> {
        let open: Vec<(CallId, CallState, bool)> = self.all(
            "UPDATE effects SET report = 'quiet'
             WHERE session = ?1 AND open = 1 AND report IS NOT NULL AND person = COALESCE(?2, person)
             RETURNING id, state, epoch IS NOT NULL",
            &[&session, &caller],
        )?;
        for &(id, state, is_claimed) in &open {
            if state != CallState::Started {
                self.close_call(id, CallState::Cancelled, &Output::failed("Stopped before it ran."))?;
            } else if !is_claimed {
                self.tell_features(|feature, tx| feature.detached_call_stopped(tx, id))?;
            }
        }
        Ok(open.len())
    }

    /// Puts a call's result in the inbox. Returns its session, and the number of the reply that asked for it.
    pub fn close_call(&mut self, id: CallId, state: CallState, output: &Output) -> Result<(SessionId, i64)> {
        let close = "UPDATE effects SET state = ?2, since = ?3, open = 0, due_at = NULL, epoch = NULL WHERE id = ?1
                     RETURNING session, seq, position, tool, report, body";
        let ((session, seq, position), tool, report, Json::<CallContext>(context)) =
            self.blaming(|| Culprit::Call(id), |tx| tx.one(close, &[&id, &state, &{ tx.now }]))?;
        self.tell_features(|feature, tx| feature.call_ended(tx, session, id, state, output))?;
        if let Some::<InputState>(report) = report {
            let scope = self.scope_of(session)?;
            let text = self.clip(&scope, &output.text, output.untrusted, context.output_limit)?;
            let kind = InputKind::Result(ResultOf { call: id, seq, position, tool, failed: output.failed });
            let input = Input { turn: context.turn, text, untrusted: output.untrusted, kind };
            let mut enclosed = Enclosed::default();
            self.tell_features(|feature, tx| feature.enclose(tx, session, output, &mut enclosed))?;
            self.enqueue_with(session, report, &input, Some(&enclosed).filter(|it| !it.pictures.is_empty()))?;
        }
        Ok((session, seq))
    }

    /// The turn no longer waits for its calls. Their results, present and to come, are in `state`.
    pub(crate) fn stop_awaiting_calls(&mut self, session: SessionId, state: InputState) -> Result<()> {
        self.execute("UPDATE inbox SET state = ?2 WHERE session = ?1 AND state = 'awaited'", &[&session, &state])?;
        let report = "UPDATE effects SET report = ?2 WHERE session = ?1 AND open = 1 AND report = 'awaited'";
        self.execute(report, &[&session, &state]).map(drop)
    }

    /// Takes a session's calls out of the log. None of them may be open.
    pub fn delete_calls(&mut self, session: SessionId) -> Result<()> {
        self.execute("DELETE FROM effects WHERE session = ?1", &[&session]).map(drop)
    }
}
