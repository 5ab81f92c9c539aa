//! A task as it is stored, and the queries of the table `tasks`.
//!
//! A task has one timer. Whatever changes a task sets that to now, and the scheduler then does what follows.

use anyhow::Result;
use durable::sql::{Cells, FromSql, Json};
use durable::{AT_ONCE, Sender, SessionId, Tx, words};
use jiff::Span;
use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};

use super::feature::{TaskTimer, task_row};
use super::{RunId, TaskId, runs, workers};
use crate::clock::Millis;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    #[serde(skip)]
    pub id: TaskId,
    pub name: String,
    pub state: TaskState,
    /// Whose rights it has at most.
    pub sender: Sender,
    pub scope: String,
    /// The session that it was made in.
    pub parent: SessionId,
    /// The chat that it was made in or for, which hears of its troubles.
    pub home: SessionId,
    /// The chat that its messages go to.
    pub audience: SessionId,
    /// The session that it works in. A reminder needs none.
    pub worker: Option<SessionId>,
    /// The session whose allowance it spends: its own worker, or the top of a sub-agent's tree.
    pub payer: SessionId,
    /// It was made or changed with untrusted text in view.
    #[serde(rename = "outside")]
    pub untrusted: bool,
    /// Its messages ignore quiet hours.
    pub urgent: bool,
    pub next_at: Option<Millis>,
    /// The run that is going on.
    pub run: Option<RunId>,
    /// Runs in a row that failed.
    pub failures: u32,
    /// What it has been told and has not yet read.
    pub news: Vec<String>,
    pub plan: Plan,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Active,
    Paused,
    /// It kept failing, or got nowhere.
    Stuck,
    /// Its budget is used up.
    Spent,
    Done,
    Failed,
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskKind {
    Job,
    Child,
    Mission,
}

words!(TaskState, TaskKind);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Plan {
    Job(ScheduledJob),
    Child(Child),
    Mission(Mission),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScheduledJob {
    pub action: JobAction,
    pub when: When,
    /// An IANA name. With none it follows the agent's.
    pub zone: Option<String>,
    /// The agent's zone when its times were worked out.
    #[serde(default)]
    pub agent_zone: Option<String>,
    /// A run that is long overdue is left out.
    pub skips_missed: bool,
    /// Someone wants a run now, outside the schedule.
    pub is_asked_for: bool,
    /// A person asked for the run that is due or going on, and waits to hear if it fails.
    #[serde(default)]
    pub is_watched: bool,
    /// The last run, until it is known whether its message arrived.
    pub unconfirmed: Option<RunId>,
    #[serde(default)]
    pub made_at: Option<Millis>,
    /// The time that the clock had fallen behind when it was made.
    #[serde(default)]
    pub made_behind: Option<Millis>,
    /// Its first time as it was asked for, to be read again if the clock turns out to have been wrong then.
    #[serde(default)]
    pub start_in_words: Option<String>,
    /// The times before this had passed when the clock was set back, so none of them is caught up again.
    #[serde(default)]
    pub caught_up_until: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobAction {
    Text(String),
    Prompt { text: String, sees_chat: bool },
    Command(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    At(Millis),
    Every {
        span: Span,
        from: Millis,
        /// The local time that was asked for as `from`, if the clocks skipped it that day.
        skipped: Option<DateTime>,
    },
    Cron(String),
    /// It has no times. A webhook or a person starts each run.
    OnDemand,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Child {
    /// 1 for a child of a chat, a job or a mission.
    pub depth: u32,
    /// It has yet to be given its parent's context.
    pub inherits: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mission {
    pub goal: String,
    pub strategy: String,
    pub learnings: String,
    /// In tokens, for all its runs and their sub-agents.
    pub budget: u64,
    pub runs: u32,
    /// What the present run has chosen to follow it.
    pub next: Option<Next>,
    pub has_new_notes: bool,
    /// Runs in a row that got nowhere.
    pub idle_runs: u32,
    /// The last run was cut off, so this one only puts the notes in order.
    pub wraps_up: bool,
    pub last_words: String,
    /// How much of the task's news the present run was shown.
    pub news_read: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    Now,
    At(Millis),
    Event,
    Done,
    Stuck,
}

impl TaskState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Done | Self::Failed | Self::Cancelled)
    }
}

impl Task {
    /// Whether it has as much news unread as it may. A job reads its news in several runs, and the others at once.
    pub fn is_swamped(&self) -> bool {
        self.news.len() >= if self.kind() == TaskKind::Job { 100 } else { 16 }
    }

    pub fn kind(&self) -> TaskKind {
        match self.plan {
            Plan::Job(_) => TaskKind::Job,
            Plan::Child(_) => TaskKind::Child,
            Plan::Mission(_) => TaskKind::Mission,
        }
    }
}

impl FromSql for Task {
    fn from_sql(cells: &mut Cells) -> Result<Self> {
        let id = TaskId::from_sql(cells)?;
        Json::from_sql(cells).map(|Json(task)| Self { id, ..task }).map_err(|error| task_row(id).blame(error))
    }
}

/// Returns its id. The caller completes it, and then stores it as it would a changed one.
pub fn add_task(tx: &mut Tx, task: &Task) -> Result<TaskId> {
    tx.one(
        "INSERT INTO tasks (kind, scope, person, parent, payer, ended, since, body)
         VALUES (?1, ?2, ?3, ?4, ?5, 0, ?6, '') RETURNING id",
        &[&task.kind(), &task.scope, &task.sender.person, &task.parent, &task.payer, &{ tx.now }],
    )
}

/// Locks its worker first, as the worker's own commits do.
pub fn lock_task(tx: &mut Tx, id: TaskId) -> Result<Option<Task>> {
    if let Some(worker) = tx.maybe("SELECT worker FROM tasks WHERE id = ?1", &[&id])?.flatten() {
        tx.lock_session(worker)?;
    }
    tx.maybe("SELECT id, body FROM tasks WHERE id = ?1 AND parked = 0 /* FOR UPDATE */", &[&id])
}

/// The task that works in `session`, if that is no chat.
pub fn task_of(tx: &mut Tx, session: SessionId) -> Result<Option<Task>> {
    tx.maybe("SELECT id, body FROM tasks WHERE worker = ?1 AND parked = 0", &[&session])
}

/// Stores a locked task, and has the scheduler look at it.
pub fn change_task(tx: &mut Tx, task: &Task) -> Result<()> {
    // A time that lies ahead is how the scheduler learns that the clock has been set back.
    let changed_at = task_changed_at(tx, task.id)?.max(tx.now);
    write_task(tx, task, changed_at)?;
    tx.set_timer(&TaskTimer::Task(task.id), durable::AT_ONCE)
}

/// Stores a locked task that the scheduler has dealt with, until its next time.
pub fn rest_task(tx: &mut Tx, task: &Task) -> Result<()> {
    write_task(tx, task, tx.now)?;
    // A time that has come during a run waits for that run's end, which sets the timer.
    match task.next_at.filter(|at| task.state == TaskState::Active && (task.run.is_none() || *at > tx.now)) {
        Some(at) => tx.set_timer(&TaskTimer::Task(task.id), at),
        None => tx.clear_timer(&TaskTimer::Task(task.id)),
    }
}

/// Clears the timer of a task that no longer exists.
pub fn forget_task(tx: &mut Tx, id: TaskId) -> Result<()> {
    tx.clear_timer(&TaskTimer::Task(id))
}

pub fn task_changed_at(tx: &mut Tx, id: TaskId) -> Result<Millis> {
    tx.one("SELECT since FROM tasks WHERE id = ?1", &[&id])
}

fn write_task(tx: &mut Tx, task: &Task, changed_at: Millis) -> Result<()> {
    // These are written only when they change, since each has an index and a foreign key.
    tx.execute(
        "UPDATE tasks SET home = ?2, audience = ?3
         WHERE id = ?1 AND (home IS DISTINCT FROM ?2 OR audience IS DISTINCT FROM ?3)",
        &[&task.id, &task.home, &task.audience],
    )?;
    tx.execute(
        "UPDATE tasks SET worker = ?2, payer = ?3, ended = ?4, since = ?5, body = ?6 WHERE id = ?1",
        &[&task.id, &task.worker, &task.payer, &task.state.has_ended(), &changed_at, &Json(task)],
    )
    .map(drop)
}

/// Ends a locked task, with its running calls and its sub-agents.
pub fn cancel_task(tx: &mut Tx, task: &mut Task) -> Result<()> {
    task.state = TaskState::Cancelled;
    if let Some(worker) = task.worker {
        tx.stop(worker, &task.sender.person)?;
    }
    change_task(tx, task)
}

/// Stops a locked task whose person or chat has lost its rights. A sub-agent cannot wait for their return.
pub fn suspend_task(tx: &mut Tx, task: &mut Task) -> Result<()> {
    if task.kind() == TaskKind::Child {
        return cancel_task(tx, task);
    }
    task.state = TaskState::Paused;
    task.worker.into_iter().try_for_each(|worker| workers::halt_worker(tx, worker, task))?;
    change_task(tx, task)
}

/// The members who have tasks, or whom a task writes to in private, each with a scope that some are in.
pub fn members_with_tasks(tx: &mut Tx) -> Result<Vec<(String, String)>> {
    tx.all(
        "SELECT person, scope FROM tasks WHERE ended = 0 AND person <> 'owner'
         UNION SELECT s.scope, s.scope FROM tasks t JOIN sessions s ON s.id = t.audience
            WHERE t.ended = 0 AND t.audience <> t.home AND s.peer IS NOT NULL",
        &[],
    )
}

/// Notes whether the config admits a member to a scope in which they have tasks, and if not, stops those.
pub fn set_shut_out(tx: &mut Tx, person: &str, scope: &str, is_shut_out: bool) -> Result<()> {
    if !is_shut_out {
        return tx.execute("DELETE FROM shut_out WHERE person = ?1 AND scope = ?2", &[&person, &scope]).map(drop);
    }
    tx.execute("INSERT INTO shut_out (person, scope) VALUES (?1, ?2) ON CONFLICT DO NOTHING", &[&person, &scope])?;
    suspend_tasks_of(tx, person, Some(scope))
}

/// Whether a member is neither admitted to the scope by the config nor paired.
pub fn is_shut_out(tx: &mut Tx, person: &str, scope: &str) -> Result<bool> {
    tx.one(
        "SELECT EXISTS (SELECT 1 FROM shut_out WHERE person = ?1 AND scope = ?2
            AND NOT EXISTS (SELECT 1 FROM people WHERE account || ':' || id = ?1))",
        &[&person, &scope],
    )
}

pub fn suspend_tasks_of(tx: &mut Tx, person: &str, scope: Option<&str>) -> Result<()> {
    let theirs = "SELECT id FROM tasks WHERE person = ?1 AND ended = 0 AND scope = COALESCE(?2, scope)";
    for id in tx.all(theirs, &[&person, &scope])? {
        let task = lock_task(tx, id)?.filter(|task| task.state == TaskState::Active);
        task.into_iter().try_for_each(|mut task| suspend_task(tx, &mut task))?;
    }
    Ok(())
}

/// Returns how many sub-agents `person` had at work for the session.
pub fn cancel_children(tx: &mut Tx, session: SessionId, person: &str) -> Result<usize> {
    let children = "SELECT id FROM tasks WHERE parent = ?1 AND kind = 'child' AND ended = 0 AND person = ?2";
    let children: Vec<TaskId> = tx.all(children, &[&session, &person])?;
    for &id in &children {
        lock_task(tx, id)?.into_iter().try_for_each(|mut child| cancel_task(tx, &mut child))?;
    }
    Ok(children.len())
}

/// The newest first. `None` stands for every scope, and for every kind.
pub fn list_tasks(
    tx: &mut Tx,
    scope: Option<&str>,
    kind: Option<TaskKind>,
    ended: bool,
    limit: usize,
) -> Result<Vec<Task>> {
    // Two statements, so that one scope's tasks are found without reading everyone's.
    let within = if scope.is_some() { "scope = ?1" } else { "scope = COALESCE(?1, scope)" };
    let sql = format!(
        "SELECT id, body FROM tasks WHERE {within} AND kind = COALESCE(?2, kind) AND ended = ?3 AND parked = 0
         ORDER BY id DESC LIMIT ?4"
    );
    tx.all(&sql, &[&scope, &kind, &ended, &limit])
}

/// Everyone's, the newest first.
pub fn tasks_before(tx: &mut Tx, kind: TaskKind, ended: bool, before: TaskId, limit: usize) -> Result<Vec<Task>> {
    let page = "SELECT id, body FROM tasks WHERE kind = ?1 AND ended = ?2 AND parked = 0 AND id < ?3 ORDER BY id DESC LIMIT ?4";
    tx.all(page, &[&kind, &ended, &before, &limit])
}

/// How many of a person's tasks have not ended, up to `most`.
pub fn count_tasks(tx: &mut Tx, person: &str, most: usize) -> Result<usize> {
    let count = "SELECT COUNT(*) FROM (SELECT 1 FROM tasks WHERE person = ?1 AND ended = 0 LIMIT ?2) AS open_tasks";
    tx.one(count, &[&person, &most])
}

pub fn count_children(tx: &mut Tx, session: SessionId) -> Result<usize> {
    tx.one("SELECT COUNT(*) FROM tasks WHERE parent = ?1 AND kind = 'child' AND ended = 0", &[&session])
}

/// The ids of the tasks that have not ended.
pub fn open_tasks(tx: &mut Tx) -> Result<Vec<TaskId>> {
    tx.all("SELECT id FROM tasks WHERE ended = 0 ORDER BY id", &[])
}

/// Deletes up to `limit` tasks that ended before `before`, with all that is theirs. Returns how many.
pub fn expire_tasks(tx: &mut Tx, before: Millis, limit: usize) -> Result<usize> {
    let expired = "SELECT id FROM tasks WHERE ended = 1 AND since < ?1 AND parked = 0 LIMIT ?2";
    let expired: Vec<TaskId> = tx.all(expired, &[&before, &limit])?;
    expired.iter().try_for_each(|id| delete_task(tx, *id))?;
    Ok(expired.len())
}

/// Stops a task that keeps failing. It then counts as ended, and no query of tasks returns it. Returns its kind and the
/// chat that hears of its troubles.
pub fn set_task_aside(tx: &mut Tx, id: TaskId) -> Result<Option<(TaskKind, SessionId)>> {
    let park = "UPDATE tasks SET parked = 1, ended = 1, since = ?2 WHERE id = ?1
                RETURNING kind, person, worker, parent, COALESCE(home, parent)";
    let parked: Option<(_, String, Option<SessionId>, _, _)> = tx.maybe(park, &[&id, &{ tx.now }])?;
    tx.clear_timer(&TaskTimer::Task(id))?;
    let Some((kind, person, worker, parent, home)) = parked else { return Ok(None) };
    worker.into_iter().try_for_each(|worker| tx.stop(worker, &person).map(drop))?;
    workers::wake_task_of(tx, parent).map(|()| Some((kind, home)))
}

/// Takes up again a task that was set aside.
pub fn retry_task(tx: &mut Tx, id: TaskId) -> Result<()> {
    tx.execute("UPDATE tasks SET parked = 0, ended = 0 WHERE id = ?1", &[&id])?;
    tx.set_timer(&TaskTimer::Task(id), AT_ONCE)
}

/// Deletes the task if it was set aside, in `scope` or in any, and says whether it was.
pub fn delete_parked_task(tx: &mut Tx, id: TaskId, scope: Option<&str>) -> Result<bool> {
    let parked = "SELECT id FROM tasks WHERE id = ?1 AND parked = 1 AND scope = COALESCE(?2, scope)";
    tx.maybe(parked, &[&id, &scope])?.map_or(Ok(false), |id| delete_task(tx, id).map(|()| true))
}

/// Deletes a task that has ended, with its log and its worker.
pub fn delete_task(tx: &mut Tx, id: TaskId) -> Result<()> {
    runs::delete_runs(tx, id)?;
    let worker = tx.maybe("DELETE FROM tasks WHERE id = ?1 RETURNING worker", &[&id])?.flatten();
    worker.into_iter().try_for_each(|worker| tx.delete_session(worker))
}

/// Stores whose a task is, after its sender or its scope has changed.
pub fn reassign_task(tx: &mut Tx, task: &Task) -> Result<()> {
    let reassign = "UPDATE tasks SET person = ?2, scope = ?3 WHERE id = ?1";
    tx.execute(reassign, &[&task.id, &task.sender.person, &task.scope]).map(drop)
}

/// Replaces a task's JSON, and does not wake the scheduler.
pub fn rewrite_task(tx: &mut Tx, id: TaskId, body: &str) -> Result<()> {
    tx.execute("UPDATE tasks SET body = ?2 WHERE id = ?1", &[&id, &body]).map(drop)
}
