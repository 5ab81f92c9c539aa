//! Who is asking to be let in, who has been, and the owner's devices.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use channels::ChannelConfig;
use serde::Deserialize;
use serde_json::json;
use tools::Role;

use super::{PAGE, Reply, act, cut_to_page};
use crate::api::DeviceId;
use crate::assistant::Node;
use crate::devices::Device;
use crate::gateway::Failure;
use crate::{access, devices};

#[derive(Deserialize)]
pub struct Approval {
    channel: String,
    code: String,
    role: Role,
    /// For an owner: the id of another who is the same person, or `owner` for the first.
    same_as: Option<String>,
}

#[derive(Deserialize)]
pub struct Person {
    channel: String,
    id: String,
}

/// The last person of the page before.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct After {
    channel: String,
    id: String,
}

pub async fn list(State(node): State<Node>, Extension(Device { id, .. }): Extension<Device>) -> Reply {
    let everyone = node.store.transact(move |tx| {
        let (requests, devices) = (access::pairing_requests(tx)?, devices::list_devices(tx)?);
        Ok(json!({ "requests": requests, "devices": devices, "this_device": id }))
    });
    Ok(Json(everyone.await?))
}

pub async fn paired(State(node): State<Node>, Query(After { channel, id }): Query<After>) -> Reply {
    let mut people = node.store.transact(move |tx| access::people_after(tx, &channel, &id, PAGE + 1)).await?;
    let more = cut_to_page(&mut people);
    Ok(Json(json!({ "people": people, "more": more })))
}

pub async fn approve(
    State(node): State<Node>,
    Json(Approval { channel, code, role, same_as }): Json<Approval>,
) -> Reply {
    let access = node.engine().config.channels.get(&channel).cloned().unwrap_or_default();
    let paired = act(&node, move |tx| match role {
        Role::Member => access::pair_member(tx, &channel, &code),
        Role::Owner => access::pair_owner(tx, &channel, &code, &access, same_as.as_deref()).map(|(person, _)| person),
    });
    Ok(Json(json!(paired.await?)))
}

pub async fn revoke(State(node): State<Node>, Json(Person { channel, id }): Json<Person>) -> Reply {
    let lists_them = |it: &ChannelConfig| it.list_admitting(&id).is_some();
    let kept = node.engine().config.channels.get(&channel).is_some_and(lists_them).then(|| {
        format!("{id} is no longer paired, but keeps their rights through [channels.{channel}] in the config")
    });
    act(&node, move |tx| access::revoke_pairing(tx, &channel, &id)).await?;
    kept.map_or(Ok(Json(json!({ "revoked": true }))), |why| Err(Failure::new(StatusCode::CONFLICT, why)))
}

pub async fn revoke_device(State(node): State<Node>, Path(id): Path<DeviceId>) -> Reply {
    Ok(Json(json!(act(&node, move |tx| devices::revoke_device(tx, id)).await?)))
}
