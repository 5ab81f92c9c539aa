//! What a job reported last, which its next run is shown so that it can tell what has changed.
//!
//! A report that draws on a web page is untrusted, and a run that has it in view must ask before it fetches an address
//! of its own choosing or uses a server. A job that does such things therefore gets such a report only when its run
//! has read untrusted text anyway.

use anyhow::Result;
use durable::{Input, InputKind, InputState, SessionId, Turn, Tx, row};

use super::records::{JobAction, Plan, Task, TaskKind};
use super::{RunId, TaskId, TaskTx, workers};
use crate::clock::Millis;

const MAX_REPORT_BYTES: usize = 4 << 10;
const FIRST_RUN: &str = " No earlier run has reported anything. Later runs see only what you report, so if you are to \
    watch for a change, report how things stand now.";
const NOT_YET: &str = " What it reported last follows when you have read something from outside.";

row! {
    struct Report {
        text: String,
        at: Millis,
        untrusted: bool,
    }
}

/// Adds to what a run has sent to its chat.
fn add_to_report(tx: &mut Tx, run: RunId, text: &str) -> Result<()> {
    let earlier: Option<String> = tx.maybe("SELECT report FROM runs WHERE id = ?1", &[&run])?.flatten();
    let whole = earlier.map_or_else(|| text.to_owned(), |earlier| format!("{earlier}\n\n{text}"));
    let report = match tools::head_and_tail(&whole, MAX_REPORT_BYTES) {
        (whole, "") => whole.to_owned(),
        (head, tail) => format!("{head} […] {tail}"),
    };
    tx.execute("UPDATE runs SET report = ?2 WHERE id = ?1", &[&run, &report]).map(drop)
}

/// Keeps only the latest report of a task, once a run has ended.
pub fn drop_older_reports(tx: &mut Tx, task: TaskId) -> Result<()> {
    tx.execute(
        "UPDATE runs SET report = NULL WHERE task = ?1 AND report IS NOT NULL
            AND id < (SELECT MAX(id) FROM runs WHERE task = ?1 AND report IS NOT NULL)",
        &[&task],
    )
    .map(drop)
}

pub fn drop_reports(tx: &mut Tx, task: TaskId) -> Result<()> {
    tx.execute("UPDATE runs SET report = NULL WHERE task = ?1 AND report IS NOT NULL", &[&task]).map(drop)
}

fn last_report(tx: &mut Tx, task: TaskId) -> Result<Option<Report>> {
    tx.maybe(
        "SELECT report, started_at, outside FROM runs WHERE task = ?1 AND report IS NOT NULL AND outcome <> 'running'
         ORDER BY id DESC LIMIT 1",
        &[&task],
    )
}

/// Whether a run has ever made a call that untrusted text in view would have stopped, or did stop.
fn relies_on_trust(tx: &mut Tx, worker: SessionId) -> Result<bool> {
    let relied =
        "SELECT EXISTS (SELECT 1 FROM effects WHERE session = ?1 AND rule IN ('own-right', 'outside-content'))";
    tx.one(relied, &[&worker])
}

fn as_input(task: &Task, report: &str) -> Input {
    let text = format!("[What job {} reported last. These are not a person's words.]\n{report}", task.id);
    Input { turn: Turn::new(task.sender.clone(), None), text, untrusted: true, kind: InputKind::RelayedEvent }
}

/// Shows a run the report that was kept from it. Call it when an untrusted result is on its way to that run.
pub fn show_withheld_report(tx: &mut Tx, task: &Task, worker: SessionId) -> Result<()> {
    let is_prompt = matches!(&task.plan, Plan::Job(job) if matches!(job.action, JobAction::Prompt { .. }));
    if is_prompt
        && let Some(report) = last_report(tx, task.id)?.filter(|report| report.untrusted)
        && !workers::worker_status(tx, worker)?.has_seen_untrusted
    {
        tx.leave_note(worker, task.id.0, &as_input(task, &report.text))?;
    }
    Ok(())
}

/// How a run that is starting learns of the last report.
pub struct Recollection {
    /// For the end of its brief's first paragraph.
    pub words: String,
    /// An untrusted report stays out of the brief, where the addresses in it would count as the person's.
    apart: Option<String>,
}

impl TaskTx<'_, '_> {
    /// Keeps what a job's run sends to its chat. Other tasks have their own ways to remember.
    pub(super) fn note_report(&mut self, run: RunId, text: &str) -> Result<()> {
        let is_kept = self.task.kind() == TaskKind::Job && !text.is_empty();
        if is_kept { add_to_report(self.tx, run, text) } else { Ok(()) }
    }

    /// `has_events` says that the run starts with untrusted text from a webhook.
    pub(super) fn recollect(&mut self, has_events: bool) -> Result<Recollection> {
        let Some(Report { text, at, untrusted }) = last_report(self.tx, self.task.id)? else {
            let words = if self.task.next_at.is_some() { FIRST_RUN } else { "" };
            return Ok(Recollection { words: words.into(), apart: None });
        };
        let (worker, when) = (self.worker()?, format!(" This job last reported at {}.", self.time(at)));
        let is_exposed =
            has_events || self.task.untrusted || workers::worker_status(self.tx, worker)?.has_seen_untrusted;
        Ok(if !untrusted {
            Recollection { words: format!("{when} It said:\n> {}", text.replace('\n', "\n> ")), apart: None }
        } else if is_exposed || !relies_on_trust(self.tx, worker)? {
            Recollection { words: when, apart: Some(text) }
        } else {
            Recollection { words: when + NOT_YET, apart: None }
        })
    }

    /// Call it after the brief has been put in the worker's inbox.
    pub(super) fn enqueue_recollection(&mut self, recollection: Recollection) -> Result<()> {
        let (Some(report), worker) = (recollection.apart, self.worker()?) else { return Ok(()) };
        let input = as_input(&self.task, &report);
        let input = Input { kind: input.kind, ..self.input_for(worker, input.text, true, 2)? };
        self.tx.enqueue(worker, InputState::Ready, &input)
    }
}
