//! Workers: the sessions that tasks work in. The engine runs one like any other, with three differences.
//!
//! - Nobody chats in it. What it delivers stays in its outbox, for the scheduler to pass on.
//! - Its rights are fixed. A call that would ask is denied.
//! - It has so many steps and tokens. Without any it gets no slice, and the scheduler is woken instead.

use anyhow::{Context, Result};
use channels::Purpose;
use providers::Message;
use tools::{Capability, Decision, Intent, Output};

use super::sql::{Json, row};
use super::{Alarm, Charge, Delivery, Effect, EffectState, Entry, EntryKind, Input, InputState, NewEffect};
use super::{Lane, Session, Task, Tx};

/// The account of every worker, whose chat is its task's id.
pub const WORKERS: &str = "task";
/// As good as none, with room to subtract from.
const NO_CAP: u64 = 1 << 62;
/// How many tasks' latest messages wait for a chat's next turn.
pub const MAX_NOTES: usize = 8;

row! {
    /// How far a worker has got.
    pub struct Headway {
        /// A slice, a call or a sub-agent is running or due.
        pub is_busy: bool,
        /// It waits for a daily cap to lift.
        pub is_deferred: bool,
        /// The model has more to do.
        pub is_unfinished: bool,
        /// The model has answered every message that it was given.
        pub has_read_all: bool,
        pub has_seen_outside: bool,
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

impl Session {
    pub fn is_worker(&self) -> bool {
        self.account == WORKERS
    }

    pub(super) fn lane(&self) -> Lane {
        if self.is_worker() { Lane::Background } else { Lane::People }
    }
}

impl Tx<'_> {
    /// It has its parent's scope and shard, and its agent unless `agent` names another.
    pub fn add_worker(&mut self, task: &Task, agent: Option<&str>) -> Result<i64> {
        self.one(
            "INSERT INTO sessions (account, chat, thread, agent, active_at, peer, scope, shard)
             SELECT ?1, ?2, '', COALESCE(?3, agent), ?4, peer, scope, shard FROM sessions WHERE id = ?5 RETURNING id",
            &[&WORKERS, &task.id.to_string(), &agent, &{ self.now }, &task.parent],
        )
    }

    /// Empties a worker for a run in a fresh context. It follows its parent's choice of model.
    pub fn clear_worker(&mut self, worker: i64, task: &Task) -> Result<()> {
        self.start_anew(worker, &task.sender.person)?;
        for table in ["transcript", "inbox", "recalls"] {
            self.execute(&format!("DELETE FROM {table} WHERE session = ?1"), &[&worker])?;
        }
        self.empty_outbox(worker)?;
        self.execute(
            "UPDATE sessions SET (model, thinking) =
                (SELECT model, thinking FROM sessions p WHERE p.id = ?2 AND p.agent = sessions.agent) WHERE id = ?1",
            &[&worker, &task.parent],
        )
        .map(drop)
    }

    /// A worker's deliveries are never parked. Saying so lets the index find them among everyone's.
    fn empty_outbox(&mut self, worker: i64) -> Result<()> {
        self.execute("DELETE FROM deliveries WHERE session = ?1 AND parked = 0", &[&worker]).map(drop)
    }

    /// Gives an empty worker what `parent` has in view, short of a reply whose calls have no results yet.
    pub fn inherit_context(&mut self, worker: i64, parent: i64) -> Result<()> {
        // A chat may have changed hands since its task was made.
        if self.session(parent)?.scope != self.session(worker)?.scope {
            return Ok(());
        }
        let rows = self.all(
            "SELECT kind, person, outside, body FROM transcript
             WHERE session = ?1 AND seq >= (SELECT context_start FROM sessions WHERE id = ?1) ORDER BY seq",
            &[&parent],
        )?;
        let entry = |(kind, person, outside, Json(message))| Entry { kind, person, outside, message };
        let mut entries: Vec<_> = rows.into_iter().map(entry).collect();
        entries.pop_if(|last| matches!(&last.message, Message::Assistant(reply) if !reply.calls.is_empty()));
        // What is forgotten later must be found in this copy too.
        let shift = self.context_start(worker)? - self.context_start(parent)?;
        self.execute(
            "INSERT INTO recalls (space, key, session, seq) SELECT space, key, ?1, seq + ?3 FROM recalls
             WHERE session = ?2 AND seq >= (SELECT context_start FROM sessions WHERE id = ?2)",
            &[&worker, &parent, &shift],
        )?;
        self.append(worker, &entries)?;
        self.execute(
            "UPDATE sessions SET (summary, summary_outside, digest) =
                (SELECT summary, summary_outside, digest FROM sessions WHERE id = ?2) WHERE id = ?1",
            &[&worker, &parent],
        )
        .map(drop)
    }

    /// Has a worker make one call, with no model before or after it.
    pub fn plan_call(&mut self, worker: i64, call: NewEffect) -> Result<()> {
        self.plan_effects(worker, 0, &[call])
    }

    /// The result of that call.
    pub fn call_result(&mut self, worker: i64) -> Result<Option<Input>> {
        let result = "SELECT body FROM inbox WHERE session = ?1 AND state IN ('ready', 'awaited', 'quiet')
                      ORDER BY id DESC LIMIT 1";
        Ok(self.maybe(result, &[&worker])?.map(|Json(input)| input))
    }

    /// The grants that the session has for itself, as far as they hold for the task's person.
    pub fn rights(&mut self, session: i64, task: &Task) -> Result<Vec<Capability>> {
        let rights = self.all(
            "SELECT capability FROM grants WHERE scope = (SELECT scope FROM sessions WHERE id = ?1) AND session = ?1
                AND (person IS NULL OR person = ?2) ORDER BY id",
            &[&session, &task.sender.person],
        )?;
        Ok(rights.into_iter().map(|Json(right)| right).collect())
    }

    /// Whether the worker has asked for a call that changes something.
    pub fn has_acted(&mut self, worker: i64) -> Result<bool> {
        self.one("SELECT EXISTS (SELECT 1 FROM effects WHERE session = ?1 AND read_only = 0)", &[&worker])
    }

    /// Lets the calls whose outcome is unknown be made again.
    pub fn dismiss_unknown_calls(&mut self, worker: i64) -> Result<()> {
        let dismiss = "UPDATE effects SET checked = 1 WHERE session = ?1 AND state = 'unknown' AND checked = 0";
        self.execute(dismiss, &[&worker]).map(drop)
    }

    /// In place of asking: nobody is there to answer. The run's report offers the right for the next time.
    pub(super) fn refuse_unattended(&mut self, effect: &Effect, intent: &Intent, decision: &Decision) -> Result<()> {
        let task = self.task_of(effect.session.id)?.context("a worker has no task")?;
        if let Some(run) = task.run {
            self.log_refusal(task.id, run, &intent.summary, &decision.grantable)?;
        }
        let refusal = format!(
            "Denied: this needs approval, and nobody is here to give it. {} Go on without it; the person will be told.",
            decision.reason
        );
        self.end_effect(effect.id, EffectState::Denied, &Output::failed(refusal))
    }

    pub fn give_steps(&mut self, task: i64, steps: u32) -> Result<()> {
        self.execute("UPDATE tasks SET steps = ?2 WHERE id = ?1", &[&task, &steps]).map(drop)
    }

    pub fn allowance(&mut self, payer: i64) -> Result<Option<Allowance>> {
        self.maybe("SELECT tokens, starts, request FROM allowances WHERE session = ?1 /* FOR UPDATE */", &[&payer])
    }

    pub fn set_allowance(&mut self, payer: i64, Allowance { tokens, starts, request }: Allowance) -> Result<()> {
        self.execute(
            "INSERT INTO allowances (session, tokens, starts, request) VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT (session) DO UPDATE SET tokens = ?2, starts = ?3, request = ?4",
            &[&payer, &tokens, &starts, &request],
        )
        .map(drop)
    }

    /// The transcript entry of the latest message in a session, or -1.
    pub fn last_request(&mut self, session: i64) -> Result<i64> {
        let last = "SELECT seq FROM transcript WHERE session = ?1 AND kind = ?2 ORDER BY seq DESC LIMIT 1";
        Ok(self.maybe(last, &[&session, &EntryKind::Said])?.unwrap_or(-1))
    }

    /// Counts a model call against the session's task, if it has one.
    pub(super) fn charge_task(&mut self, session: i64, Charge { usage, .. }: &Charge) -> Result<()> {
        let step = "UPDATE tasks SET steps = steps - 1 WHERE worker = ?1 RETURNING id, payer";
        let Some((task, payer)): Option<(i64, i64)> = self.maybe(step, &[&session])? else { return Ok(()) };
        let tokens = usage.input.saturating_add(usage.output).clamp(1, 1 << 32);
        self.execute(
            "UPDATE runs SET tokens = tokens + ?2 WHERE task = ?1 AND outcome = 'running'",
            &[&task, &tokens],
        )?;
        self.execute("UPDATE allowances SET tokens = tokens - ?2 WHERE session = ?1", &[&payer, &tokens]).map(drop)
    }

    pub(super) fn may_think(&mut self, worker: i64) -> Result<bool> {
        self.one(
            "SELECT EXISTS (SELECT 1 FROM tasks JOIN allowances ON session = payer
                WHERE worker = ?1 AND steps > 0 AND tokens > 0)",
            &[&worker],
        )
    }

    /// Has the scheduler look at the session's task, if it has one.
    pub fn wake_task_of(&mut self, session: i64) -> Result<()> {
        let task = self.maybe("SELECT id FROM tasks WHERE worker = ?1", &[&session])?;
        task.into_iter().try_for_each(|task| self.set_timer(&Alarm::Task(task), super::timers::AT_ONCE))
    }

    pub fn headway(&mut self, worker: i64) -> Result<Headway> {
        self.one(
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
    pub fn halt_worker(&mut self, worker: i64, task: &Task) -> Result<()> {
        self.give_steps(task.id, 0)?;
        self.stop(worker, &task.sender.person)?;
        self.execute("DELETE FROM inbox WHERE session = ?1 AND state IN ('parked', 'stopped')", &[&worker]).map(drop)
    }

    /// Takes from a worker's outbox, oldest first: its last words if `ends_turn`, or else what it sent on the way.
    pub fn take_deliveries(&mut self, worker: i64, ends_turn: bool) -> Result<Vec<Delivery>> {
        let all = "SELECT id, body FROM deliveries WHERE session = ?1 AND parked = 0 ORDER BY id";
        let mut rows: Vec<(i64, Json<Delivery>)> = self.all(all, &[&worker])?;
        rows.retain(|(_, Json(it))| matches!(it.purpose, Purpose::Answer | Purpose::Failure) == ends_turn);
        let take =
            |(id, Json(delivery))| self.execute("DELETE FROM deliveries WHERE id = ?1", &[&id]).map(|_| delivery);
        rows.into_iter().map(take).collect()
    }

    /// Lets a chat's next turn know what a task has said there, in place of what that task said before.
    pub fn leave_note(&mut self, chat: i64, task: i64, note: &Input) -> Result<()> {
        let mark = format!("task {task}");
        self.execute(
            "DELETE FROM inbox WHERE session = ?1 AND state = 'quiet' AND cause LIKE 'task %' AND (cause = ?2 OR id <=
                (SELECT id FROM inbox WHERE session = ?1 AND state = 'quiet' AND cause LIKE 'task %' AND cause <> ?2
                 ORDER BY id DESC LIMIT 1 OFFSET ?3))",
            &[&chat, &mark, &(MAX_NOTES - 1)],
        )?;
        self.execute(
            "INSERT INTO inbox (session, state, since, person, is_result, cause, body) VALUES (?1, ?2, ?3, ?4, 1, ?5, ?6)",
            &[&chat, &InputState::Quiet, &{ self.now }, &note.turn.sender.person, &mark, &Json(note)],
        )
        .map(drop)
    }

    /// Gives a session a sub-agent's report, which causes a slice.
    pub fn report_to(&mut self, session: i64, report: &Input) -> Result<()> {
        self.lock_session(session)?;
        self.enqueue(session, InputState::Ready, report)
    }
}

impl Allowance {
    /// A cap of 0 is none.
    pub fn of(tokens: u64) -> Self {
        Self { tokens: if tokens == 0 { NO_CAP } else { tokens.min(NO_CAP) } as i64, starts: 0, request: -1 }
    }
}
