//! `POST /pair`: a one-time code buys a device its token.

use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use durable::sync::locked;
use serde::Deserialize;
use serde_json::json;

use super::{Answer, Failure};
use crate::assistant::Node;
use crate::clock::{MINUTE, Millis};
use crate::devices::Invitation;
use crate::ingress::one_line;
use crate::{clock, devices};

const MAX_TRIES_A_MINUTE: u32 = 10;

#[derive(Deserialize)]
pub struct Claim {
    code: String,
    #[serde(default)]
    name: String,
}

/// Since when tries have been counted, and how many there were. Behind a proxy all callers look alike, so there is one
/// count.
#[derive(Clone, Default)]
pub struct Tries(Arc<Mutex<(Millis, u32)>>);

impl Tries {
    /// Only the owner can make a code, so a new one starts the count anew.
    fn allow_one(&self, now: Millis, last_invited: Option<Millis>) -> bool {
        let (since, count) = &mut *locked(&self.0);
        if !(*since..*since + MINUTE).contains(&now) || last_invited.is_some_and(|at| at > *since && at <= now) {
            (*since, *count) = (now, 0);
        }
        *count = count.saturating_add(1);
        *count <= MAX_TRIES_A_MINUTE
    }
}

pub async fn pair(State(node): State<Node>, Extension(tries): Extension<Tries>, Json(claim): Json<Claim>) -> Answer {
    let store = &node.store;
    let last_invited = store.transact(devices::last_invited).await?;
    let is_allowed = tries.allow_one(clock::now(), last_invited);
    // A link's code is too long to guess, so it is always looked at, and no flood keeps the owner out.
    if is_allowed || Invitation::is_from_link(&claim.code) {
        let name = Some(one_line(claim.name.trim())).filter(|name| !name.is_empty()).unwrap_or("unnamed".into());
        if let Some((device, token)) = store.transact(move |tx| devices::pair_device(tx, &claim.code, &name)).await? {
            tracing::info!("device {} is paired", device.id);
            return Ok(Json(json!({ "token": token, "id": device.id, "name": device.name })).into_response());
        }
    }
    if is_allowed {
        let advice = "that code is wrong, used or too old; `steadyclaw devices pair` makes another";
        return Err(Failure::new(StatusCode::UNAUTHORIZED, advice));
    }
    let advice = "too many codes were tried; wait a minute, or open the link that `steadyclaw devices pair` prints";
    Ok(([(RETRY_AFTER, "60")], Failure::new(StatusCode::TOO_MANY_REQUESTS, advice)).into_response())
}
