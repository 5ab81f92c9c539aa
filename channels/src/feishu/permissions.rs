//! Which of its scopes the app lacks. Nothing here opens a long connection, which would be given a share of the events.

use serde::Deserialize;

use super::SCOPES;
use super::api::Api;
use crate::{Error, MissingPermission};

/// Without these a private chat cannot work.
const ESSENTIAL_SCOPES: [&str; 2] = ["im:message.p2p_msg:readonly", "im:message:send_as_bot"];
const GRANTED: u8 = 1;

#[derive(Deserialize)]
struct Listing {
    #[serde(default)]
    scopes: Vec<Scope>,
}

#[derive(Deserialize)]
struct Scope {
    scope_name: String,
    /// `tenant`, or `user` for one that only a signed-in person can use.
    scope_type: Option<String>,
    grant_status: u8,
}

pub(super) async fn missing_permissions(api: &Api) -> Result<Vec<MissingPermission>, Error> {
    let Listing { mut scopes } = api.get("/application/v6/scopes", &[]).await?;
    scopes.retain(|scope| scope.grant_status == GRANTED && scope.scope_type.as_deref() != Some("user"));
    // A scope such as `im:message` holds its narrower ones.
    let is_granted = |wanted: &str| {
        let wider = wanted.trim_end_matches(":readonly").trim_end_matches(":send_as_bot");
        let wider = wider.trim_end_matches(".reactions:write_only");
        scopes.iter().any(|scope| scope.scope_name == wanted || scope.scope_name == wider)
    };
    let missing = Vec::from_iter(SCOPES.into_iter().filter(|scope| !is_granted(scope)));
    Ok(Vec::from_iter((!missing.is_empty()).then(|| MissingPermission {
        is_fatal: missing.iter().any(|scope| ESSENTIAL_SCOPES.contains(scope)),
        what: format!("the app lacks {}", missing.join(", ")),
        fix: "add the missing scopes under Permissions & Scopes, and publish a version".into(),
    })))
}
