//! Conversations on every channel, as the model saw them.

use anyhow::Result;
use axum::Json;
use axum::extract::{Path, Query, State};
use durable::{SessionId, Tx};
use providers::Message;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{PAGE, Reply, act, cut_to_page, markdown};
use crate::assistant::Node;
use crate::conversations;
use crate::conversations::{SessionInfo, TranscriptEntry, as_shown};
use crate::quoting::visible;

const PREVIEW_CHARS: usize = 160;
/// How far back words are looked for, past calls and their results.
const PREVIEW_ENTRIES: usize = 4;

#[derive(Deserialize)]
pub struct Page {
    before: Option<i64>,
    /// Those in which jobs, sub-agents and missions work.
    #[serde(default)]
    tasks: bool,
}

pub async fn list(State(node): State<Node>, Query(Page { before, tasks }): Query<Page>) -> Reply {
    let page = node.store.transact(move |tx| {
        let mut sessions = conversations::sessions_before(tx, before.unwrap_or(i64::MAX), PAGE + 1, tasks)?;
        let more = cut_to_page(&mut sessions);
        let sessions = sessions.iter().map(|session| with_preview(tx, session)).collect::<Result<Vec<_>>>()?;
        Ok(json!({ "sessions": sessions, "more": more }))
    });
    Ok(Json(page.await?))
}

pub async fn show(State(node): State<Node>, Path(id): Path<SessionId>, Query(page): Query<Page>) -> Reply {
    let (session, lines) = act(&node, move |tx| conversations::session_page(tx, id, page.before, PAGE as i64)).await?;
    let more = lines.first().is_some_and(|first| session.has_entries_before(first.seq));
    let entries = lines.iter().map(entry).collect::<Result<Vec<_>>>()?;
    Ok(Json(json!({ "session": session, "entries": entries, "more": more })))
}

pub async fn delete(State(node): State<Node>, Path(id): Path<SessionId>) -> Reply {
    let memories = node.engine().memory.clone();
    act(&node, move |tx| memories.erase_session(tx, id)).await?;
    node.engine().memory.finish_erasing().await?;
    Ok(Json(json!({ "deleted": id })))
}

fn with_preview(tx: &mut Tx, session: &SessionInfo) -> Result<Value> {
    let mut last = None;
    for seq in (0..session.end).rev().take(PREVIEW_ENTRIES) {
        last = conversations::read_entries(tx, session.id, seq, seq + 1)?
            .pop()
            .and_then(|line| line.to_memory(session.id));
        if last.is_some() {
            break;
        }
    }
    let mut row = json!(session);
    row["preview"] = last.iter().flat_map(|entry| entry.text.chars()).take(PREVIEW_CHARS).collect::<String>().into();
    Ok(row)
}

fn entry(line: &TranscriptEntry) -> Result<Value> {
    let TranscriptEntry { seq, kind, person, at, .. } = line;
    let mut entry = json!({ "seq": seq, "kind": kind, "person": person, "at": at });
    match line.message()? {
        Message::User(message) => entry["text"] = as_shown(&message.text).into(),
        Message::Result(result) => (entry["text"], entry["failed"]) = (result.text.into(), result.failed.into()),
        Message::Assistant(reply) => {
            let calls = reply.calls.iter().map(|call| json!({ "tool": call.name, "action": visible(&call.arguments) }));
            (entry["calls"], entry["markup"]) = (calls.collect(), json!(markdown::parse(&reply.text)));
        }
    }
    Ok(entry)
}
