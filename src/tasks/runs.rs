//! A task's log: each time that it was due, what came of that, and whether its message arrived.

use anyhow::Result;
use durable::sql::Json;
use durable::{Tx, row, words};
use serde::{Deserialize, Serialize};
use tools::Capability;

use super::{RunId, TaskId};
use crate::clock::Millis;
use crate::damaged::unless_damaged;

/// How many rows a task's log keeps.
pub const KEPT_RUNS: usize = 100;
const MAX_DETAIL_BYTES: usize = 500;
const MAX_REFUSALS: usize = 8;

const RUNS: &str = "SELECT id, due_at, times, started_at, ended_at, outcome, tokens, detail,
    CASE arrival WHEN 'waiting' THEN COALESCE(
        (SELECT CASE lane WHEN 2 THEN 'held' ELSE 'waiting' END FROM deliveries
         WHERE run = r.id AND parked = 0 AND stopped = 0),
        'undelivered')
    ELSE arrival END, outside, refused FROM runs r";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunOutcome {
    Running,
    Done,
    /// It went well, and had nothing to say.
    Silent,
    Failed,
    /// It reached its limit of steps or tokens.
    Cut,
    Cancelled,
    /// steadyclaw was not running.
    Missed,
    /// The run before it had not finished.
    Skipped,
    /// Its row is damaged.
    #[serde(other)]
    Unknown,
}

/// What has become of a run's message.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryState {
    /// It waits for the end of the quiet hours.
    Held,
    Waiting,
    Sent,
    Undelivered,
    /// Its row is damaged.
    #[serde(other)]
    Unknown,
}

words!(RunOutcome, DeliveryState);

row! {
    #[derive(Clone, Debug)]
    pub struct Run {
        pub id: RunId,
        pub due_at: Millis,
        /// How many due times it stands for, from `due_at` on. Only runs that did not happen share a row.
        pub times: usize,
        pub started_at: Millis,
        pub ended_at: Option<Millis>,
        pub outcome: RunOutcome,
        pub tokens: u64,
        pub detail: String,
        /// `None` if it had no message.
        pub arrival: Option<DeliveryState>,
        /// It had untrusted text in view, or may have had.
        pub untrusted: bool,
        /// [`Refused`], as JSON.
        refused: Option<String>,
    }
}

impl Run {
    pub fn refused(&self) -> Refused {
        let read = |json: &String| unless_damaged(format_args!("the list of calls of run {}", self.id), json);
        self.refused.as_ref().and_then(read).unwrap_or_default()
    }
}

/// Calls that a run was not allowed to make, and what would let it make them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Refused {
    pub actions: Vec<String>,
    pub grantable: Vec<Capability>,
    /// Calls that it was allowed to make, and that failed.
    #[serde(default)]
    pub failures: Vec<Failure>,
}

/// A call and why it failed. Forgetting finds a field of this name in stored JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub text: String,
}

pub fn open_run(tx: &mut Tx, task: TaskId, due_at: Millis) -> Result<RunId> {
    add_run(tx, task, due_at, 1, RunOutcome::Running)
}

/// Logs due times at which nothing ran.
pub fn log_absence(tx: &mut Tx, task: TaskId, first: Millis, times: usize, why: RunOutcome) -> Result<()> {
    let merged = tx.execute(
        "UPDATE runs SET times = times + ?2 WHERE id = (SELECT MAX(id) FROM runs WHERE task = ?1) AND outcome = ?3",
        &[&task, &times, &why],
    )?;
    if merged == 0 { add_run(tx, task, first, times, why).map(drop) } else { Ok(()) }
}

fn add_run(tx: &mut Tx, task: TaskId, due_at: Millis, times: usize, outcome: RunOutcome) -> Result<RunId> {
    tx.execute(
        "DELETE FROM runs WHERE task = ?1 AND outcome <> 'running' AND report IS NULL
            AND id < (SELECT id FROM runs WHERE task = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
        &[&task, &(KEPT_RUNS - 2)],
    )?;
    tx.one(
        "INSERT INTO runs (task, due_at, times, started_at, outcome) VALUES (?1, ?2, ?3, ?4, ?5) RETURNING id",
        &[&task, &due_at, &times, &{ tx.now }, &outcome],
    )
}

pub fn close_run(tx: &mut Tx, run: RunId, outcome: RunOutcome, detail: &str) -> Result<()> {
    let detail = &detail[..detail.floor_char_boundary(MAX_DETAIL_BYTES)];
    let close = "UPDATE runs SET outcome = ?2, detail = ?3, ended_at = ?4 WHERE id = ?1";
    tx.execute(close, &[&run, &outcome, &detail, &{ tx.now }]).map(drop)
}

pub fn mark_trusted(tx: &mut Tx, run: RunId) -> Result<()> {
    tx.execute("UPDATE runs SET outside = 0 WHERE id = ?1", &[&run]).map(drop)
}

pub fn set_arrival(tx: &mut Tx, run: RunId, arrival: DeliveryState) -> Result<()> {
    tx.execute("UPDATE runs SET arrival = ?2 WHERE id = ?1", &[&run, &arrival]).map(drop)
}

pub fn find_run(tx: &mut Tx, id: RunId) -> Result<Option<Run>> {
    tx.maybe(&format!("{RUNS} WHERE id = ?1"), &[&id])
}

/// The latest first.
pub fn list_runs(tx: &mut Tx, task: TaskId, limit: usize) -> Result<Vec<Run>> {
    tx.all(&format!("{RUNS} WHERE task = ?1 ORDER BY id DESC LIMIT ?2"), &[&task, &limit])
}

/// What the run was refused, or, with no run named, the task's latest run that was refused anything.
pub fn list_refusals(tx: &mut Tx, task: TaskId, run: Option<RunId>) -> Result<Refused> {
    let runs = match run {
        Some(run) => tx.all(&format!("{RUNS} WHERE task = ?1 AND id = ?2"), &[&task, &run])?,
        None => list_runs(tx, task, KEPT_RUNS)?,
    };
    let mut refusals = runs.iter().map(Run::refused);
    Ok(refusals.find(|refused| run.is_some() || !refused.actions.is_empty()).unwrap_or_default())
}

pub fn log_refusal(tx: &mut Tx, task: TaskId, run: RunId, action: &str, grantable: &[Capability]) -> Result<()> {
    let mut refused = list_refusals(tx, task, Some(run))?;
    let action = action[..action.floor_char_boundary(MAX_DETAIL_BYTES)].to_owned();
    if refused.actions.len() == MAX_REFUSALS || refused.actions.contains(&action) {
        return Ok(());
    }
    refused.actions.push(action);
    let new: Vec<_> = grantable.iter().filter(|need| !refused.grantable.contains(need)).cloned().collect();
    refused.grantable.extend(new);
    tx.execute("UPDATE runs SET refused = ?2 WHERE id = ?1", &[&run, &Json(refused)]).map(drop)
}

/// Logs a failed call by its `summary`, with the start and the end of its result.
pub fn log_failure(tx: &mut Tx, task: TaskId, run: RunId, summary: &str, result: &str) -> Result<()> {
    let gist = |text: &str, bytes| {
        let (head, tail) = tools::head_and_tail(text, bytes);
        let words = head.split_whitespace().chain((!tail.is_empty()).then_some("…")).chain(tail.split_whitespace());
        Vec::from_iter(words).join(" ")
    };
    let failure = Failure { text: format!("{}: {}", gist(summary, 160), gist(result, MAX_DETAIL_BYTES - 160)) };
    let mut refused = list_refusals(tx, task, Some(run))?;
    if refused.failures.len() == MAX_REFUSALS || refused.failures.contains(&failure) {
        return Ok(());
    }
    refused.failures.push(failure);
    tx.execute("UPDATE runs SET refused = ?2 WHERE id = ?1", &[&run, &Json(refused)]).map(drop)
}

pub fn delete_runs(tx: &mut Tx, task: TaskId) -> Result<()> {
    tx.execute("DELETE FROM runs WHERE task = ?1", &[&task]).map(drop)
}

/// Keeps when each run was and how it ended, but not what it said.
pub fn blank_runs(tx: &mut Tx, task: TaskId) -> Result<()> {
    tx.execute("UPDATE runs SET detail = '', refused = NULL, report = NULL WHERE task = ?1", &[&task]).map(drop)
}
