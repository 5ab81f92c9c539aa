//! How tasks follow the core's sessions, deliveries and clock.

use anyhow::Result;
use durable::{AT_ONCE, CallId, CallState, Culprit, Feature, SessionId, Table, Tx};
use serde::{Deserialize, Serialize};

use tools::Output;

use super::runs::DeliveryState;
use super::{RunId, TaskId, records, runs, workers};
use crate::clock::SECOND;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskTimer {
    /// Have the scheduler look at this task.
    Task(TaskId),
}

/// Gives workers their steps, and wakes the scheduler when one needs it.
pub struct TasksFeature;

impl Feature for TasksFeature {
    fn tables(&self) -> &'static [Table] {
        const SESSIONS: &[&str] = &["parent", "payer", "home", "audience", "worker"];
        const { &[Table { keeps_session: SESSIONS, ..Table::named("tasks") }, Table::named("allowances").of_session()] }
    }

    fn may_step(&self, tx: &mut Tx, worker: SessionId) -> Result<bool> {
        workers::has_budget(tx, worker)
    }

    fn worker_needs_attention(&self, tx: &mut Tx, worker: SessionId) -> Result<()> {
        workers::wake_task_of(tx, worker)
    }

    fn session_stopped(&self, tx: &mut Tx, session: SessionId, person: &str, _everyones: bool) -> Result<usize> {
        records::cancel_children(tx, session, person)
    }

    fn call_ended(
        &self,
        tx: &mut Tx,
        session: SessionId,
        call: CallId,
        state: CallState,
        output: &Output,
    ) -> Result<()> {
        if output.failed || output.untrusted { workers::note_call(tx, session, call, state, output) } else { Ok(()) }
    }

    /// A delivery's tag is the run that it is the message of.
    fn delivery_sent(&self, tx: &mut Tx, run: i64) -> Result<()> {
        runs::set_arrival(tx, RunId(run), DeliveryState::Sent)
    }

    /// The scheduler knows what becomes of each task that was changed while the clock was ahead.
    fn clock_set_back(&self, tx: &mut Tx) -> Result<()> {
        let ahead: Vec<TaskId> = tx.all("SELECT id FROM tasks WHERE since > ?1", &[&(tx.now + SECOND)])?;
        ahead.into_iter().try_for_each(|task| tx.set_timer(&TaskTimer::Task(task), AT_ONCE))
    }
}

/// The row that an error of this task's is blamed on.
pub fn task_row(id: TaskId) -> Culprit {
    Culprit::Row { table: "tasks", id: id.0 }
}
