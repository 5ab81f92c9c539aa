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
use crate::tasks::{Asker, Order, TaskKind, TaskView};

#[derive(Deserialize)]
pub struct Page {
    kind: TaskKind,
    #[serde(default)]
    ended: bool,
    before: Option<i64>,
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
        let mut tasks = tasks::tasks_before(tx, kind, ended, before.unwrap_or(i64::MAX), PAGE + 1)?;
        let more = cut_to_page(&mut tasks);
        let tasks = tasks.iter().map(|task| TaskView::of(tx, task, &engine.zone)).collect::<Result<Vec<_>>>()?;
        Ok(json!({ "tasks": tasks, "more": more }))
    });
    Ok(Json(page.await?))
}

pub async fn order(State(node): State<Node>, Path(id): Path<i64>, Json(ordered): Json<Ordered>) -> Reply {
    let order = match ordered {
        Ordered::Pause => Order::Pause,
        Ordered::Resume => Order::Resume { tokens: None },
        Ordered::Run => Order::Run,
        Ordered::Cancel => Order::Cancel,
        Ordered::Tell { text } => Order::Tell { text, outside: false },
    };
    let engine = node.engine();
    let done = act(&node, move |tx| {
        Asker { sender: &Sender::owner(), scope: None, zone: &engine.zone }.order(tx, id, &order)?.map_err(Error::msg)
    });
    Ok(Json(json!({ "done": markdown::parse(&done.await?) })))
}
