//! Work that nobody attends: jobs, sub-agents and missions.
//!
//! Each is a task: a row with one timer and, if it needs the model or a tool, a worker session that the engine runs
//! like any other. [`advance_task`] is the whole scheduler. It runs in the transaction that fires a task's timer, and only
//! acts on what it finds in the store, so calling it once too often does no harm.
//!
//! ```text
//! its time comes, or someone changes it ──► advance_task ──► a prompt in the worker's inbox ──► steps and calls
//!                                            ▲  └──► a message in a chat's outbox, or a report in an inbox
//!                                            └────── the worker has nothing left to do ◄────────────┘
//! ```

mod child;
mod commands;
mod edit;
mod ending;
mod feature;
mod job;
mod last_report;
mod mission;
mod phrases;
mod post;
mod records;
mod restored;
mod retiming;
mod rights;
mod runs;
mod scope;
mod set_back;
mod tools;
mod view;
mod when;
mod workers;
mod zone_change;

use anyhow::{Context, Result};
use durable::{Delivery, Input, InputKind, InputState, Sender, Session, SessionId, Turn, Tx};
use jiff::tz::TimeZone;

pub use self::commands::{TaskActor, TaskCommand, chat_command};
pub use self::edit::JobEdit;
use self::ending::Ending;
pub use self::feature::{TaskTimer, TasksFeature, task_row};
pub use self::job::NewJob;
pub use self::mission::{DEFAULT_BUDGET, NewMission};
pub use self::records::{
    JobAction, Plan, ScheduledJob, Task, TaskKind, TaskState, cancel_task, change_task, delete_parked_task,
    delete_task, expire_tasks, lock_task, members_with_tasks, reassign_task, rest_task, retry_task, rewrite_task,
    set_shut_out, set_task_aside, suspend_task, suspend_tasks_of, task_of, tasks_before,
};
pub use self::restored::{resume_restored, settle_restored};
pub use self::rights::parse_rights;
pub use self::runs::{KEPT_RUNS, blank_runs};
pub use self::scope::may_write_to;
pub use self::tools::tools;
pub use self::view::{RunView, TaskView};
pub use self::when::{Timing, moment, rfc3339, zone_named};
pub use self::workers::{charge_task, halt_worker, refuse_unattended};
pub use self::zone_change::wake_jobs_of_former_zones;
#[cfg(test)]
pub use self::{
    runs::{DeliveryState, RunOutcome, list_runs},
    workers::inherit_context,
};
use crate::config::Limits;
use crate::config::QuietHours;
use crate::{clock, conversations};

durable::ids! { TaskId, RunId }

const MAX_NAME_CHARS: usize = 40;
/// For a job's text, a sub-agent's task, a mission's goal, and a message to either.
const MAX_TEXT_BYTES: usize = 16 << 10;

/// What the scheduler needs to know besides the store.
pub struct Settings<'a> {
    pub zone: &'a TimeZone,
    pub quiet_hours: Option<QuietHours>,
    pub limits: &'a Limits,
    /// Takes our own keys out of text that is on its way into a prompt.
    pub mask: &'a dyn Fn(String) -> String,
    /// How long a message in a session's prompt may be.
    pub input_bytes: &'a dyn Fn(&Session) -> usize,
}

/// Does whatever a task is due: passes on what it has said, ends a run that is over, and starts the next.
pub fn advance_task(tx: &mut Tx, settings: &Settings, id: TaskId) -> Result<()> {
    let Some(task) = records::lock_task(tx, id)? else { return records::forget_task(tx, id) };
    let mut locked = TaskTx { tx, settings, task };
    locked.follow_clock()?;
    locked.check_chats()?;
    locked.settle_scope()?;
    locked.forward()?;
    let ending = locked.close_run()?;
    match locked.task.plan.clone() {
        Plan::Job(job) => locked.advance_job(job, ending)?,
        Plan::Child(child) => locked.advance_child(child, ending)?,
        Plan::Mission(mission) => locked.advance_mission(mission, ending)?,
    }
    records::rest_task(locked.tx, &locked.task)
}

/// A transaction in which the scheduler has locked one task.
struct TaskTx<'a, 'db> {
    tx: &'a mut Tx<'db>,
    settings: &'a Settings<'a>,
    task: Task,
}

impl TaskTx<'_, '_> {
    fn worker(&self) -> Result<SessionId> {
        self.task.worker.context("a task has no worker")
    }

    /// Puts a message in the worker's inbox, and lets it take so many steps.
    fn enqueue_prompt(&mut self, text: String, steps: u32) -> Result<()> {
        self.enqueue_prompt_as(InputKind::RelayedMessage, text, self.task.untrusted, steps)
    }

    fn enqueue_prompt_as(&mut self, kind: InputKind, text: String, untrusted: bool, steps: u32) -> Result<()> {
        let worker = self.worker()?;
        workers::give_steps(self.tx, self.task.id, steps)?;
        let input = Input { kind, ..self.input_for(worker, text, untrusted, 1)? };
        self.tx.enqueue(worker, InputState::Ready, &input)
    }

    /// `text` as input for a session, within one of `shares` equal parts of the room for that.
    fn input_for(&mut self, session: SessionId, text: String, untrusted: bool, shares: usize) -> Result<Input> {
        let session = self.tx.session(session)?;
        let limit = (self.settings.input_bytes)(&session) / shares;
        let text = self.tx.clip(&session.scope, &(self.settings.mask)(text), untrusted, limit)?;
        Ok(Input { turn: Turn::new(self.task.sender.clone(), None), text, untrusted, kind: InputKind::Message })
    }

    fn time(&self, at: clock::Millis) -> String {
        clock::readable(at, self.settings.zone)
    }
}

/// Who makes a task, and where.
pub struct Origin<'a> {
    pub sender: &'a Sender,
    pub session: &'a Session,
    pub untrusted: bool,
}

impl Origin<'_> {
    /// A task that has not been stored. One that another task makes belongs to the same chat.
    fn draft(&self, tx: &mut Tx, name: &str, plan: Plan) -> Result<Task> {
        let (parent, maker) = (self.session.id, records::task_of(tx, self.session.id)?);
        // The API can only answer, so its tasks write to the owner's chat.
        let chat = if self.session.kind.answers_requests() { conversations::reach_owner(tx)? } else { parent };
        let (home, audience) = maker.as_ref().map_or((chat, chat), |maker| (maker.home, maker.audience));
        // What is made in the scope of the maker's audience belongs there.
        let is_apart = maker.as_ref().is_some_and(|maker| maker.scope != self.session.scope);
        let home = if is_apart { audience } else { home };
        Ok(Task {
            id: TaskId(0),
            name: short_name(name),
            state: TaskState::Active,
            sender: self.sender.clone(),
            scope: self.session.scope.clone(),
            parent,
            home,
            audience,
            worker: None,
            payer: maker.as_ref().map_or(parent, |maker| maker.payer),
            untrusted: self.untrusted,
            urgent: false,
            next_at: None,
            run: None,
            failures: 0,
            news: Vec::new(),
            plan,
        })
    }
}

/// Gives a stored task a session to work in, and its rights there. Only a sub-agent spends another's allowance.
fn create_worker(
    tx: &mut Tx,
    task: &mut Task,
    agent: Option<&str>,
    rights: &[::tools::Capability],
) -> Result<SessionId> {
    let worker = workers::add_worker(tx, task, agent)?;
    task.worker = Some(worker);
    if task.kind() != TaskKind::Child {
        task.payer = worker;
    }
    rights.iter().try_for_each(|right| task.grant(tx, right))?;
    // A sub-agent stays in its parent's scope.
    if task.kind() != TaskKind::Child {
        task.place_worker(tx, worker)?;
    }
    Ok(worker)
}

/// Makes a name that is safe to show between backticks, on one line.
fn short_name(text: &str) -> String {
    let mut name = String::new();
    let characters = text.split_whitespace().flat_map(|word| word.chars().chain([' ']));
    name.extend(characters.filter(|c| *c != '`' && !c.is_control()).take(MAX_NAME_CHARS + 1));
    if name.pop() != Some(' ') && !name.is_empty() {
        name.push('…');
    }
    if name.is_empty() { "unnamed".into() } else { crate::quoting::visible(&name) }
}

/// The error is for whoever wrote the text.
fn check_text(what: &str, text: &str, limit: usize) -> Result<(), String> {
    match text.trim().len() {
        0 => Err(format!("The {what} is empty.")),
        bytes if bytes > limit => {
            Err(format!("The {what} may have {limit} bytes, not {bytes}. Put the rest in a file."))
        }
        _ => Ok(()),
    }
}

/// A message from this program, not from the model, about a task.
fn notice(text: String) -> Delivery {
    Delivery::new(channels::Purpose::Notice, text)
}
