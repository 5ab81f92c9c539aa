//! What the model calls have used and cost.

use axum::Json;
use axum::extract::{Query, State};
use durable::OWNER;
use serde::Deserialize;
use serde_json::{Map, json};

use super::Reply;
use crate::assistant::Node;
use crate::usage::By;
use crate::{clock, usage};

const MAX_DAYS: u16 = 400;

#[derive(Deserialize)]
pub struct Period {
    days: Option<u16>,
}

/// The owner's share stands in for a line for each person, of whom there may be any number.
pub async fn report(State(node): State<Node>, Query(Period { days }): Query<Period>) -> Reply {
    let engine = node.engine();
    let report = node.store.transact(move |tx| {
        let since = clock::first_of_days(days.unwrap_or(30).clamp(1, MAX_DAYS), tx.now, &engine.zone);
        let (total, own) = (usage::usage_since(tx, &since, None)?, usage::usage_since(tx, &since, Some(OWNER))?);
        let today = clock::day(tx.now, &engine.zone);
        let mut report = json!({ "since": since, "today": today, "total": total.fields(), "owner": own.fields() });
        for by in [By::Day, By::Model, By::Job] {
            let lines = usage::usage_by(tx, by, &since, None)?.into_iter().map(|(name, used)| (name, used.fields()));
            report[format!("by_{}", by.column())] = Map::from_iter(lines).into();
        }
        Ok(report)
    });
    Ok(Json(report.await?))
}
