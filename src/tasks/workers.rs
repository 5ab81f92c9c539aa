//! Workers: the sessions that tasks work in. The engine runs one like any other, with three differences.
//!
//! - Nobody chats in it. What it delivers stays in its outbox, for the scheduler to pass on.
//! - Its rights are fixed. A call that would ask is denied.
//! - It has so many steps and tokens. Without any it gets no step, and the scheduler is woken instead.

use anyhow::{Context, Result};
use channels::Purpose;
use durable::sql::Json;
use durable::{CallId, CallState, ClaimedCall, Delivery, EntryKind, Input, InputState, SessionId, Tx, row};
use tools::{Capability, Decision, Intent, Output};

use super::feature::TaskTimer;
use super::records::{JobAction, Plan, Task};
use super::{TaskId, last_report, records, runs};
use crate::chat_name::WORKERS;
use crate::usage::Charge;

/// Stands for an unlimited allowance. It is far from `i64::MAX`, so that adding to it cannot overflow.
const NO_CAP: u64 = 1 << 62;

row! {
    /// How far a worker has got.
    pub struct WorkerStatus {
        /// A step, a call or a sub-agent is running or due.
        pub is_busy: bool,
        /// It waits for a daily cap to lift.
        pub is_deferred: bool,
        /// The model has more to do.
        pub is_unfinished: bool,
        /// The model has answered every message that it was given.
        pub has_read_all: bool,
        pub has_seen_untrusted: bool,
    }
}

row! {
    /// What a tree of tasks has left.
    #[derive(Clone, Copy, Debug)]
    pub struct Allowance {
        pub tokens: i64,
        /// How often a sub-agent may still be started or written to.
        pub starts: u32,
        /// The transcript entry that it was given for.
        pub request: i64,
    }
}

impl Allowance {
    /// A cap of 0 is none.
    pub fn of(tokens: u64) -> Self {
        Self { tokens: if tokens == 0 { NO_CAP } else { tokens.min(NO_CAP) } as i64, starts: 0, request: -1 }
    }
}

/// Opens a worker session with its parent's scope and shard, and its agent unless `agent` names another.
pub fn add_worker(tx: &mut Tx, task: &Task, agent: Option<&str>) -> Result<SessionId> {
    tx.open_worker(task.parent, WORKERS, &task.id.to_string(), agent)
}

/// Empties a worker for a run in a fresh context. It follows its parent's choice of model.
pub fn clear_worker(tx: &mut Tx, worker: SessionId, task: &Task) -> Result<()> {
    tx.start_anew(worker, &task.sender.person)?;
    tx.clear_transcript(worker)?;
    tx.clear_outbox(worker)?;
    tx.copy_model_choice(worker, task.parent)
}

/// Gives an empty worker what `parent` has in view, unless that chat has changed hands since the task was made.
pub fn inherit_context(tx: &mut Tx, worker: SessionId, parent: SessionId) -> Result<()> {
    if tx.scope_of(parent)? == tx.scope_of(worker)? { tx.copy_window(worker, parent) } else { Ok(()) }
}

/// The result of the one call that a command job has made.
pub fn call_result(tx: &mut Tx, worker: SessionId) -> Result<Option<Input>> {
    let result = "SELECT body FROM inbox WHERE session = ?1 AND state IN ('ready', 'awaited', 'quiet')
                  ORDER BY id DESC LIMIT 1";
    Ok(tx.maybe(result, &[&worker])?.map(|Json(input)| input))
}

/// The grants that the session has for itself, as far as they hold for the task's person.
pub fn granted_rights(tx: &mut Tx, session: SessionId, task: &Task) -> Result<Vec<Capability>> {
    let rights = tx.all(
        "SELECT capability FROM grants WHERE scope = (SELECT scope FROM sessions WHERE id = ?1) AND session = ?1
            AND (person IS NULL OR person = ?2) ORDER BY id",
        &[&session, &task.sender.person],
    )?;
    Ok(rights.into_iter().map(|Json(right)| right).collect())
}

/// Whether the worker has asked for a call that changes something.
pub fn has_acted(tx: &mut Tx, worker: SessionId) -> Result<bool> {
    tx.one("SELECT EXISTS (SELECT 1 FROM effects WHERE session = ?1 AND read_only = 0)", &[&worker])
}

/// Denies a call that needs approval, since nobody is there to give it. The run's report offers the right for the next time.
pub fn refuse_unattended(tx: &mut Tx, call: &ClaimedCall, intent: &Intent, decision: &Decision) -> Result<()> {
    let task = records::task_of(tx, call.session.id)?.context("a worker has no task")?;
    if let Some(run) = task.run {
        runs::log_refusal(tx, task.id, run, &intent.summary, &decision.grantable)?;
    }
    let refusal = format!(
        "Denied: this needs approval, and nobody is here to give it. {} Go on without it; the person will be told.",
        decision.reason
    );
    tx.end_call(call.id, CallState::Denied, &Output::failed(refusal))
}

/// Logs a run's call that was denied or has failed, and follows an untrusted result with the last report.
pub fn note_call(tx: &mut Tx, session: SessionId, call: CallId, state: CallState, output: &Output) -> Result<()> {
    let Some(task) = records::task_of(tx, session)? else { return Ok(()) };
    let Some(run) = task.run else { return Ok(()) };
    // A command's failure is that of its whole run.
    let is_command = matches!(&task.plan, Plan::Job(job) if matches!(job.action, JobAction::Command(_)));
    let (tool, summary): (String, String) = tx.one("SELECT tool, summary FROM effects WHERE id = ?1", &[&call])?;
    let summary = if summary.is_empty() { tool } else { summary };
    match state {
        CallState::Denied => runs::log_refusal(tx, task.id, run, &summary, &[])?,
        CallState::Failed | CallState::Unknown if !is_command => {
            runs::log_failure(tx, task.id, run, &summary, &output.text)?;
        }
        _ => {}
    }
    if output.untrusted { last_report::show_withheld_report(tx, &task, session) } else { Ok(()) }
}

pub fn give_steps(tx: &mut Tx, task: TaskId, steps: u32) -> Result<()> {
    tx.execute("UPDATE tasks SET steps = ?2 WHERE id = ?1", &[&task, &steps]).map(drop)
}

pub fn find_allowance(tx: &mut Tx, payer: SessionId) -> Result<Option<Allowance>> {
    tx.maybe("SELECT tokens, starts, request FROM allowances WHERE session = ?1 /* FOR UPDATE */", &[&payer])
}

pub fn set_allowance(tx: &mut Tx, payer: SessionId, Allowance { tokens, starts, request }: Allowance) -> Result<()> {
    tx.execute(
        "INSERT INTO allowances (session, tokens, starts, request) VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT (session) DO UPDATE SET tokens = ?2, starts = ?3, request = ?4",
        &[&payer, &tokens, &starts, &request],
    )
    .map(drop)
}

/// The transcript entry of the latest message in a session, or -1.
pub fn last_request(tx: &mut Tx, session: SessionId) -> Result<i64> {
    let last = "SELECT seq FROM transcript WHERE session = ?1 AND kind = ?2 ORDER BY seq DESC LIMIT 1";
    Ok(tx.maybe(last, &[&session, &EntryKind::Said])?.unwrap_or(-1))
}

/// Counts a model call against the session's task, if it has one.
pub fn charge_task(tx: &mut Tx, session: SessionId, Charge { usage, .. }: &Charge) -> Result<()> {
    let step = "UPDATE tasks SET steps = steps - 1 WHERE worker = ?1 RETURNING id, payer";
    let Some((task, payer)): Option<(TaskId, SessionId)> = tx.maybe(step, &[&session])? else { return Ok(()) };
    let tokens = usage.input.saturating_add(usage.output).clamp(1, 1 << 32);
    tx.execute("UPDATE runs SET tokens = tokens + ?2 WHERE task = ?1 AND outcome = 'running'", &[&task, &tokens])?;
    tx.execute("UPDATE allowances SET tokens = tokens - ?2 WHERE session = ?1", &[&payer, &tokens]).map(drop)
}

/// Whether a worker has both steps and tokens left.
pub fn has_budget(tx: &mut Tx, worker: SessionId) -> Result<bool> {
    tx.one(
        "SELECT EXISTS (SELECT 1 FROM tasks JOIN allowances ON session = payer
            WHERE worker = ?1 AND steps > 0 AND tokens > 0)",
        &[&worker],
    )
}

/// Has the scheduler look at the session's task, if it has one.
pub fn wake_task_of(tx: &mut Tx, session: SessionId) -> Result<()> {
    let task = tx.maybe("SELECT id FROM tasks WHERE worker = ?1", &[&session])?;
    task.into_iter().try_for_each(|task| tx.set_timer(&TaskTimer::Task(task), durable::AT_ONCE))
}

pub fn worker_status(tx: &mut Tx, worker: SessionId) -> Result<WorkerStatus> {
    tx.one(
        "SELECT due_at IS NOT NULL OR claims > 0 OR EXISTS (SELECT 1 FROM effects WHERE session = ?1 AND open = 1)
                OR EXISTS (SELECT 1 FROM tasks WHERE parent = ?1 AND kind = 'child' AND ended = 0),
            EXISTS (SELECT 1 FROM inbox WHERE session = ?1 AND state = 'deferred'),
            turn IS NOT NULL OR EXISTS (SELECT 1 FROM inbox WHERE session = ?1 AND state = 'ready'),
            NOT EXISTS (SELECT 1 FROM inbox WHERE session = ?1 AND is_result = 0),
            summary_outside = 1 OR EXISTS (SELECT 1 FROM transcript WHERE session = ?1 AND outside = 1)
         FROM sessions WHERE id = ?1",
        &[&worker],
    )
}

/// Ends what a worker was doing. Its context stays, with the results that the model has yet to read.
pub fn halt_worker(tx: &mut Tx, worker: SessionId, task: &Task) -> Result<()> {
    give_steps(tx, task.id, 0)?;
    tx.stop(worker, &task.sender.person)?;
    tx.delete_set_aside(worker, None)
}

/// Takes from a worker's outbox, oldest first: its last words if `ends_turn`, or else what it sent on the way.
pub fn take_deliveries(tx: &mut Tx, worker: SessionId, ends_turn: bool) -> Result<Vec<Delivery>> {
    tx.take_from_outbox(worker, |it| matches!(it.purpose, Purpose::Answer | Purpose::Failure) == ends_turn)
}

/// Gives a session a sub-agent's report, which causes a step.
pub fn report_to(tx: &mut Tx, session: SessionId, report: &Input) -> Result<()> {
    tx.lock_session(session)?;
    tx.enqueue(session, InputState::Ready, report)
}
