//! What waits for an approval, is stuck, or is on its way.

use anyhow::Error;
use axum::Json;
use axum::extract::{Path, State};
use durable::{CallId, Sender};
use serde::Deserialize;
use serde_json::json;

use super::{COUNTED, PAGE, Reply, act};
use crate::approvals::Verdict;
use crate::assistant::Node;
use crate::quoting::visible;
use crate::{approvals, queue};

/// What is stuck comes first, so dealing with these brings the next.
const ITEMS: usize = 2 * PAGE;
const CAUSE_CHARS: usize = 500;

#[derive(Deserialize)]
pub struct Decision {
    verdict: Verdict,
}

pub async fn list(State(node): State<Node>) -> Reply {
    let read = node.store.transact(|tx| {
        Ok((
            approvals::list_approvals(tx, PAGE as u32)?,
            queue::queue_items(tx, ITEMS)?,
            queue::queue_counts_up_to(tx, COUNTED)?,
        ))
    });
    let (approvals, mut items, counts) = read.await?;
    let approvals = Vec::from_iter(approvals.iter().map(|approval| {
        let mut shown = json!(approval);
        shown["action"] = visible(&approval.action).into();
        shown["offer"] = approval.question.offer().as_deref().map(visible).into();
        shown
    }));
    for cause in items.iter_mut().filter_map(|item| item.cause.as_mut()) {
        *cause = visible(&cause.chars().take(CAUSE_CHARS).collect::<String>());
    }
    Ok(Json(json!({ "approvals": approvals, "items": items, "counts": counts })))
}

pub async fn retry(State(node): State<Node>, Path(id): Path<String>) -> Reply {
    act(&node, move |tx| queue::retry_item(tx, id.parse()?).map(|()| Json(json!({ "retried": [id] })))).await
}

pub async fn discard(State(node): State<Node>, Path(id): Path<String>) -> Reply {
    act(&node, move |tx| queue::discard_item(tx, id.parse()?).map(|_| Json(json!({ "discarded": [id] })))).await
}

pub async fn decide(
    State(node): State<Node>,
    Path(id): Path<CallId>,
    Json(Decision { verdict }): Json<Decision>,
) -> Reply {
    act(&node, move |tx| {
        approvals::resolve_approval(tx, id, verdict, &Sender::owner(), None)?.map(drop).map_err(Error::msg)
    })
    .await?;
    Ok(Json(json!({ "id": id, "approved": verdict != Verdict::Deny })))
}
