//! The seam between the core and the features that are built on it.

use anyhow::Result;
use tools::Output;

use crate::{CallId, CallState, Delivery, Enclosed, Epoch, Exit, FailedRow, SessionId, SessionKind, Table, Tx};

/// How the core reaches what is built on it. Each method runs within the core's transaction, so one commit covers what
/// both have done. A feature implements only the methods that concern it.
#[allow(unused_variables, reason = "the defaults do nothing, and the names say what is passed")]
pub trait Feature: Sync {
    /// Its tables whose rows the core deletes with their session, or when they are old.
    fn tables(&self) -> &'static [Table] {
        &[]
    }

    /// Whether a worker may take another step.
    fn may_step(&self, tx: &mut Tx, worker: SessionId) -> Result<bool> {
        Ok(true)
    }

    /// A worker has nothing left to do, or has put something in its outbox, which no channel empties.
    fn worker_needs_attention(&self, tx: &mut Tx, worker: SessionId) -> Result<()> {
        Ok(())
    }

    /// `person` has stopped their own work in a session, or everyone's. Returns how many things this has ended.
    fn session_stopped(&self, tx: &mut Tx, session: SessionId, person: &str, everyones: bool) -> Result<usize> {
        Ok(0)
    }

    /// A session's conversation is over: it starts anew, or is about to be deleted.
    fn conversation_ended(&self, tx: &mut Tx, session: SessionId) -> Result<()> {
        Ok(())
    }

    /// The transcript and the inbox of a session are being deleted.
    fn transcript_cleared(&self, tx: &mut Tx, session: SessionId) -> Result<()> {
        Ok(())
    }

    /// The entries in the window of `from` are being copied to `to`, where their numbers are greater by `shift`.
    fn window_copied(&self, tx: &mut Tx, from: SessionId, to: SessionId, shift: i64) -> Result<()> {
        Ok(())
    }

    /// Offered each delivery for a kind of session that has no outbox.
    fn take_delivery(&self, tx: &mut Tx, session: SessionId, kind: SessionKind, delivery: &Delivery) -> Result<()> {
        Ok(())
    }

    /// A delivery that was given this tag has arrived.
    fn delivery_sent(&self, tx: &mut Tx, tag: i64) -> Result<()> {
        Ok(())
    }

    /// Someone has stopped a call that another program has taken over. The feature that detached it must end it.
    fn detached_call_stopped(&self, tx: &mut Tx, call: CallId) -> Result<()> {
        Ok(())
    }

    fn call_ended(
        &self,
        tx: &mut Tx,
        session: SessionId,
        call: CallId,
        state: CallState,
        output: &Output,
    ) -> Result<()> {
        Ok(())
    }

    /// A call's result is about to go to the inbox. What it has beside its text is for a feature to store.
    fn enclose(&self, tx: &mut Tx, session: SessionId, output: &tools::Output, enclosed: &mut Enclosed) -> Result<()> {
        Ok(())
    }

    /// `key` is the JSON of the timer that was set. Says whether the timer is this feature's.
    fn timer_fired(&self, tx: &mut Tx, key: &str) -> Result<bool> {
        Ok(false)
    }

    /// The clock may have been set back, which leaves timers far in the future.
    fn clock_set_back(&self, tx: &mut Tx) -> Result<()> {
        Ok(())
    }

    /// A node is gone, so what it had claimed in the feature's own queue must be released.
    fn node_left(&self, tx: &mut Tx, epoch: Epoch, exit: Exit) -> Result<()> {
        Ok(())
    }

    /// A row keeps failing. The core has parked it if it is the core's, and otherwise its feature must.
    fn row_failed(&self, tx: &mut Tx, failure: &FailedRow) -> Result<()> {
        Ok(())
    }

    /// Something has happened that a person should hear of. The core words nothing for people, only results for the model.
    fn report(&self, tx: &mut Tx, session: SessionId, incident: &Incident) -> Result<()> {
        Ok(())
    }
}

/// What went wrong in a session.
#[derive(Debug)]
pub enum Incident<'a> {
    /// A call had begun, and nobody knows whether it took effect.
    CallUnknown { summary: &'a str, why: &'a str },
    /// The process died on one step too often, so that step's input is parked.
    StepCrashed { reply_to: Option<String> },
    /// The same for a delivery.
    DeliveryCrashed,
    /// A delivery can never be sent, and is parked.
    DeliveryParked { cause: &'a str },
    /// Events that had been accepted were stopped before the model read them.
    EventsStopped { count: usize },
}

impl Tx<'_> {
    /// Calls each feature in turn.
    pub(crate) fn tell_features(&mut self, mut tell: impl FnMut(&dyn Feature, &mut Tx) -> Result<()>) -> Result<()> {
        self.features.iter().try_for_each(|feature| tell(*feature, self))
    }

    pub(crate) fn report(&mut self, session: SessionId, incident: Incident) -> Result<()> {
        self.tell_features(|feature, tx| feature.report(tx, session, &incident))
    }
}
