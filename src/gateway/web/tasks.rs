//! Everyone's jobs and missions.

use anyhow::{Error, Result};
use axum::Json;
use axum::extract::{Path, Query, State};
use durable::Sender;
use serde::Deserialize;
use serde_json::json;

use super::{PAGE, Reply, act, cut_to_page, markdown};
use crate::assistant::Node;
use crate::tasks;
use crate::tasks::{TaskActor, TaskCommand, TaskId, TaskKind, TaskView};

#[derive(Deserialize)]
pub struct Page {
    kind: TaskKind,
    #[serde(default)]
    ended: bool,
    before: Option<TaskId>,
}

#[derive(Deserialize)]
#[serde(tag = "order", rename_all = "snake_case")]
pub enum Ordered {
    Pause,
    Resume,
    Run,
    Cancel,
    Tell { text: String },
}

pub async fn list(State(node): State<Node>, Query(Page { kind, ended, before }): Query<Page>) -> Reply {
    let engine = node.engine();
    let page = node.store.transact(move |tx| {
        let mut tasks = tasks::tasks_before(tx, kind, ended, before.unwrap_or(TaskId(i64::MAX)), PAGE + 1)?;
        let more = cut_to_page(&mut tasks);
        let tasks = tasks.iter().map(|task| TaskView::of(tx, task, &engine.zone)).collect::<Result<Vec<_>>>()?;
        Ok(json!({ "tasks": tasks, "more": more }))
    });
    Ok(Json(page.await?))
}

pub async fn order(State(node): State<Node>, Path(id): Path<TaskId>, Json(ordered): Json<Ordered>) -> Reply {
    let order = match ordered {
        Ordered::Pause => TaskCommand::Pause,
        Ordered::Resume => TaskCommand::Resume { tokens: None },
        Ordered::Run => TaskCommand::Run,
        Ordered::Cancel => TaskCommand::Cancel,
        Ordered::Tell { text } => TaskCommand::Tell { text, untrusted: false },
    };
    let engine = node.engine();
    let done = act(&node, move |tx| {
        TaskActor { sender: &Sender::owner(), scope: None, zone: &engine.zone }
            .apply(tx, id, &order)?
            .map_err(Error::msg)
    });
    Ok(Json(json!({ "done": markdown::parse(&done.await?) })))
}
