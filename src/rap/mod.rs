//! Tools on RAP servers, which answer later and may go on sending events.

mod callbacks;
mod cancel_subscription;
mod commands;
mod invocations;

use anyhow::Result;
use durable::{AUDIT_PERIOD, CallId, CallState, Feature, SessionId, Signal, Table, Tx};
use serde::{Deserialize, Serialize};

pub use self::callbacks::{CALLBACK_INTERVAL, Receipt, take_callback};
pub use self::cancel_subscription::CancelSubscription;
pub use self::commands::choose_command;
pub use self::invocations::{
    Invoked, drop_notifications, end_pauses_after, find_invocation, hand_on_overdue, invoke, leave_in_doubt,
    leave_to_server, list_subscriptions, reassign_invocations, take_notifications,
};
use crate::clock::{DAY, Millis, SECOND};

pub const NOTIFICATION_DUE: Signal = Signal::topic("notifications", 0);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RapTimer {
    /// Stop waiting for a server's result.
    Overdue { call: CallId },
}

/// Follows the calls that servers have taken over, and tells the servers what has ended.
pub struct RapFeature;

impl Feature for RapFeature {
    fn tables(&self) -> &'static [Table] {
        const ENDED: &str = "state NOT IN ('waiting', 'subscribed')";
        const {
            &[
                Table { expiry: Some((AUDIT_PERIOD, ENDED)), ..Table::stamped("invocations") },
                Table { stamp: Some("at"), expiry: Some((DAY, "TRUE")), ..Table::named("notifications") },
            ]
        }
    }

    fn session_stopped(&self, tx: &mut Tx, session: SessionId, person: &str, _everyones: bool) -> Result<usize> {
        invocations::stop_subscriptions(tx, session, Some(person))
    }

    fn conversation_ended(&self, tx: &mut Tx, session: SessionId) -> Result<()> {
        invocations::close_thread(tx, session)
    }

    fn detached_call_stopped(&self, tx: &mut Tx, call: CallId) -> Result<()> {
        invocations::cancel_at_server(tx, call)
    }

    fn call_ended(
        &self,
        tx: &mut Tx,
        _session: SessionId,
        call: CallId,
        state: CallState,
        _: &tools::Output,
    ) -> Result<()> {
        invocations::close_invocation(tx, call, state)
    }

    fn timer_fired(&self, tx: &mut Tx, key: &str) -> Result<bool> {
        let Ok(RapTimer::Overdue { call }) = serde_json::from_str(key) else { return Ok(false) };
        invocations::end_if_overdue(tx, call).map(|()| true)
    }

    /// A deadline that was set while the clock was ahead runs from now.
    fn clock_set_back(&self, tx: &mut Tx) -> Result<()> {
        let calls = "SELECT effect, since FROM invocations WHERE state = 'waiting' AND since > ?1";
        for (call, since) in tx.all::<(CallId, Millis)>(calls, &[&(tx.now + SECOND)])? {
            let deadline = RapTimer::Overdue { call };
            if let Some(due_at) = tx.timer_due_at(&deadline)? {
                tx.set_timer(&deadline, due_at - (since - tx.now))?;
            }
            let restart = "UPDATE invocations SET since = ?2 WHERE effect = ?1 AND state = 'waiting'";
            tx.execute(restart, &[&call, &{ tx.now }])?;
        }
        Ok(())
    }
}
