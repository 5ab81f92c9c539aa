//! The requests of programs that use the OpenAI-compatible API.

mod one_offs;
mod requests;

use anyhow::Result;
use durable::{Delivery, Feature, SessionId, SessionKind, Signal, Tx};
use serde::{Deserialize, Serialize};

pub use self::one_offs::{seed_session, tidy_requests};
pub use self::requests::{
    Pending, RequestState, Response, add_request, api_session_of_call, await_reply, charge_requests,
    count_open_requests, delete_requests, find_response, queue_request, reply_to_command, request_with,
    restamp_requests, stop_requests, withdraw_request, withdraw_requests_of,
};

durable::ids! {
    RequestId,
    /// A paired device, which is what a request comes from.
    DeviceId,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApiTimer {
    /// Delete the one-off sessions that have ended.
    Tidy,
}

/// Writes what the API's sessions deliver into their requests.
pub struct ApiFeature;

impl Feature for ApiFeature {
    fn session_stopped(&self, tx: &mut Tx, session: SessionId, _person: &str, everyones: bool) -> Result<usize> {
        if everyones { requests::stop_requests(tx, session).map(|()| 0) } else { Ok(0) }
    }

    fn take_delivery(&self, tx: &mut Tx, session: SessionId, kind: SessionKind, delivery: &Delivery) -> Result<()> {
        if kind.answers_requests() { requests::respond(tx, session, delivery) } else { Ok(()) }
    }

    fn timer_fired(&self, tx: &mut Tx, key: &str) -> Result<bool> {
        let Ok(ApiTimer::Tidy) = serde_json::from_str(key) else { return Ok(false) };
        one_offs::tidy_requests(tx).map(|()| true)
    }
}

/// The request has more of its answer, or has ended.
pub fn response_changed(request: RequestId) -> Signal {
    Signal::topic("response", request.0)
}
