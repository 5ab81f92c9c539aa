//! What an agent remembers of the owner.

use std::time::Duration;

use anyhow::Error;
use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::{PAGE, Reply, act, cut_to_page};
use crate::assistant::Node;
use crate::config::MAIN_AGENT;
use crate::gateway::{Answer, Failure};
use crate::memory::{KEPT, MAX_FACT_BYTES, MemoryKind, Record, Scoped};
use crate::{clock, memory};

/// For an index that is far behind.
const PATIENCE: Duration = Duration::from_secs(5);
const FOUND: usize = 20;

#[derive(Deserialize)]
pub struct Asked {
    agent: Option<String>,
    /// Words to search for.
    q: Option<String>,
    /// The id of the entry to go on from.
    before: Option<String>,
}

#[derive(Deserialize)]
pub struct Fact {
    text: String,
}

#[derive(Deserialize)]
pub struct Entry {
    id: String,
}

#[derive(Deserialize)]
pub struct Pin {
    id: String,
    pinned: bool,
}

pub async fn list(State(node): State<Node>, Query(asked): Query<Asked>) -> Reply {
    let memory = open(&node, asked.agent.as_deref()).await?;
    let (entries, more): (Vec<Record>, _) = match asked.q.filter(|words| !words.trim().is_empty()) {
        Some(words) => (memory.search(&words, FOUND, PATIENCE).await?.into_iter().map(Record::from).collect(), false),
        None => {
            let mut entries = act(&node, move |tx| memory.latest(tx, &KEPT, asked.before.as_deref(), PAGE + 1)).await?;
            let more = cut_to_page(&mut entries);
            (entries.into_iter().map(Record::from).collect(), more)
        }
    };
    let engine = node.engine();
    let agents = Vec::from_iter([MAIN_AGENT].into_iter().chain(engine.config.agents.keys().map(String::as_str)));
    Ok(Json(json!({ "entries": entries, "more": more, "agents": agents })))
}

pub async fn add(State(node): State<Node>, Query(asked): Query<Asked>, Json(Fact { text }): Json<Fact>) -> Reply {
    let text = memory::clean(&text, MAX_FACT_BYTES).map_err(|why| Failure::new(StatusCode::BAD_REQUEST, why))?;
    let fact = memory::new_entry(MemoryKind::Fact, text, String::new(), clock::now());
    let (memory, record) = (open(&node, asked.agent.as_deref()).await?, Record::from(fact.clone()));
    act(&node, move |tx| memory.save(tx, &fact, &[])?.map_err(Error::msg)).await?;
    Ok(Json(json!(record)))
}

pub async fn pin(State(node): State<Node>, Query(asked): Query<Asked>, Json(Pin { id, pinned }): Json<Pin>) -> Reply {
    let (memory, ids) = (open(&node, asked.agent.as_deref()).await?, [id]);
    let facts = act(&node, move |tx| memory.set_pinned(tx, &ids, pinned)?.map_err(Error::msg)).await?;
    Ok(Json(json!(facts.into_iter().map(Record::from).next())))
}

pub async fn forget(State(node): State<Node>, Query(asked): Query<Asked>, Json(Entry { id }): Json<Entry>) -> Reply {
    let (memory, ids) = (open(&node, asked.agent.as_deref()).await?, [id]);
    let remarks = node.engine().memory.remarks_on_copies()?;
    let report = act(&node, move |tx| memory.forget(tx, &ids, None)?.map_err(Error::msg)).await?.with_remarks(&remarks);
    node.engine().memory.finish_erasing().await?;
    let mut reply = json!(report);
    reply["outcome"] = report.outcome().into();
    Ok(Json(reply))
}

/// With whatever has changed in its files.
async fn open(node: &Node, agent: Option<&str>) -> Answer<Scoped> {
    let (engine, agent) = (node.engine(), agent.unwrap_or(MAIN_AGENT));
    if let Some(why) = engine.config.unknown_agent(agent) {
        return Err(Failure::new(StatusCode::NOT_FOUND, why));
    }
    let (memory, checked) = (engine.memory.of_owner(agent), engine.memory.of_owner(agent));
    act(node, move |tx| checked.require(tx)).await?;
    memory.refresh().await?;
    Ok(memory)
}
