//! Asking the owner for a secret in their chat. `ingress` takes the answer out before anything stores it.

mod answers;
mod commands;
mod requests;

use anyhow::Result;
use durable::{CallId, CallState, Feature, SessionId, Table, Tx};
use serde::{Deserialize, Serialize};
use tools::Output;

pub use self::answers::{Answer, looks_random, may_hold_secret};
pub use self::commands::{secret_command, without_value};
pub use self::requests::{
    CANCEL, Request, ask_again, ask_for_call, cancel, finish, forget, has_request, request_in, summary,
};
use crate::clock::DAY;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SecretTimer {
    SecretOverdue { session: SessionId },
}

/// Ends a request when its time is up, or when its call or its chat is stopped.
pub struct SecretsFeature;

impl Feature for SecretsFeature {
    fn tables(&self) -> &'static [Table] {
        const REQUESTS: Table = Table::stamped("secret_requests").of_session();
        const { &[Table { key: "session", expiry: Some((DAY, "expired = 1")), ..REQUESTS }] }
    }

    fn session_stopped(&self, tx: &mut Tx, session: SessionId, _person: &str, _everyones: bool) -> Result<usize> {
        requests::withdraw(tx, session, None).map(usize::from)
    }

    fn call_ended(&self, tx: &mut Tx, session: SessionId, call: CallId, _: CallState, _: &Output) -> Result<()> {
        requests::withdraw(tx, session, Some(call)).map(drop)
    }

    fn timer_fired(&self, tx: &mut Tx, key: &str) -> Result<bool> {
        let Ok(SecretTimer::SecretOverdue { session }) = serde_json::from_str(key) else { return Ok(false) };
        requests::expire(tx, session).map(|()| true)
    }

    fn clock_set_back(&self, tx: &mut Tx) -> Result<()> {
        requests::cap_deadlines(tx)
    }
}
