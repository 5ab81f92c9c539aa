//! Sub-agents: a session that works on one task for another, and reports to its inbox.
//!
//! All that one request sets going is a tree with one allowance. Every start and every message to a child spends
//! from it, and a report does not renew it, so no exchange between models outlasts it.

use anyhow::Result;
use durable::Tx;
use tools::Capability;

use super::records::{Child, Plan, Task, TaskState};
use super::runs::RunOutcome;
use super::workers::Allowance;
use super::{Ending, Origin, TaskId, TaskTx, create_worker, notice, records, runs, workers};

const MAX_DEPTH: u32 = 3;
/// At work for one parent at a time.
const MAX_CHILDREN: usize = 8;
/// Starts and messages in one tree.
const MAX_STARTS: u32 = 24;

pub struct NewChild {
    pub task: String,
    pub inherits: bool,
    pub agent: Option<String>,
    /// Beyond those of its parent.
    pub rights: Vec<Capability>,
}

impl NewChild {
    /// `tokens`: what a chat's tree may spend. The inner error names the cap that is in the way.
    pub fn create(&self, tx: &mut Tx, origin: &Origin, tokens: u64) -> Result<Result<Task, String>> {
        let depth = match records::task_of(tx, origin.session.id)?.map(|parent| parent.plan) {
            Some(Plan::Child(parent)) => parent.depth + 1,
            _ => 1,
        };
        let mut task = origin.draft(tx, &self.task, Plan::Child(Child { depth, inherits: self.inherits }))?;
        if depth > MAX_DEPTH {
            return at_cap(tx, &task, &format!("Sub-agents nest at most {MAX_DEPTH} deep.")).map(Err);
        }
        if let Err(why) = spend_a_start(tx, &task, tokens)? {
            return Ok(Err(why));
        }
        // The person is waiting for it.
        task.urgent = task.payer == task.home;
        task.news.push(self.task.clone());
        task.id = records::add_task(tx, &task)?;
        let rights = [workers::granted_rights(tx, task.parent, &task)?, self.rights.clone()].concat();
        create_worker(tx, &mut task, self.agent.as_deref(), &rights)?;
        records::change_task(tx, &task).map(|()| Ok(task))
    }
}

/// Spends from the allowance of the child's tree, which each new request at the tree's top renews.
pub fn spend_a_start(tx: &mut Tx, child: &Task, tokens: u64) -> Result<Result<(), String>> {
    let is_at_work = child.id != TaskId(0) && !child.state.has_ended();
    if !is_at_work && records::count_children(tx, child.parent)? >= MAX_CHILDREN {
        return Ok(Err(format!("{MAX_CHILDREN} sub-agents are at work already. Wait for their reports.")));
    }
    let request = workers::last_request(tx, child.payer)?;
    let left = match workers::find_allowance(tx, child.payer)? {
        Some(left) if left.request == request => left,
        // A job or a mission has its own budget of tokens.
        Some(left) if child.payer != child.home => Allowance { starts: MAX_STARTS, request, ..left },
        _ => Allowance { starts: MAX_STARTS, request, ..Allowance::of(tokens) },
    };
    let cap = match left {
        Allowance { tokens: ..=0, .. } => "The sub-agents have used up the tokens for one request.".into(),
        Allowance { starts: 0, .. } => format!("One request may start or write to sub-agents {MAX_STARTS} times."),
        _ => return workers::set_allowance(tx, child.payer, Allowance { starts: left.starts - 1, ..left }).map(Ok),
    };
    at_cap(tx, child, &cap).map(Err)
}

/// Tells the chat, once for each request, and returns the words for the model.
fn at_cap(tx: &mut Tx, child: &Task, cap: &str) -> Result<String> {
    let key = format!("cap:{}:{}:{cap}", child.payer, workers::last_request(tx, child.payer)?);
    tx.deliver(child.payer, &notice(format!("The sub-agents have reached a limit. {cap}")).once(key))?;
    Ok(format!("Refused. {cap} Finish with what you have."))
}

impl TaskTx<'_, '_> {
    pub(super) fn advance_child(&mut self, mut child: Child, ending: Option<Ending>) -> Result<()> {
        if let Some(ending) = ending {
            self.report(ending)?;
        }
        if self.task.state == TaskState::Cancelled {
            self.task.news.clear();
            return workers::wake_task_of(self.tx, self.task.parent);
        }
        if self.task.news.is_empty() {
            return Ok(());
        }
        let (id, worker, now) = (self.task.id, self.worker()?, self.tx.now);
        let mut preamble = "";
        if runs::list_runs(self.tx, id, 1)?.is_empty() {
            workers::clear_worker(self.tx, worker, &self.task)?;
            preamble = " You are a sub-agent, and this is your task. Nobody is here to answer questions. Your final \
                answer is your report to the agent that started you, so make it complete.";
        }
        if std::mem::take(&mut child.inherits) {
            workers::inherit_context(self.tx, worker, self.task.parent)?;
        }
        if self.task.run.is_none() {
            self.task.run = Some(runs::open_run(self.tx, id, now)?);
        }
        (self.task.state, self.task.plan) = (TaskState::Active, Plan::Child(child));
        let news = std::mem::take(&mut self.task.news).join("\n\n");
        let readers = self.readers()?;
        let prompt = format!("[Task {id}, {}, from your parent.{preamble}{readers}]\n{news}", self.time(now));
        self.enqueue_prompt(prompt, self.settings.limits.turn_steps)?;
        // With no tokens left nothing will run, and the timer that says so is about to be cleared.
        match self.close_run()? {
            Some(ending) => self.report(ending),
            None => Ok(()),
        }
    }

    fn report(&mut self, Ending { run, outcome, mut words, untrusted, .. }: Ending) -> Result<()> {
        let did = match outcome {
            RunOutcome::Cancelled => return Ok(()),
            RunOutcome::Done => "reported",
            _ => "stopped unfinished",
        };
        self.task.state = if outcome == RunOutcome::Done { TaskState::Done } else { TaskState::Failed };
        if self.tokens_left()? == 0 {
            at_cap(self.tx, &self.task, "The sub-agents have used up the tokens for one request.")?;
        }
        let refused = runs::list_refusals(self.tx, self.task.id, Some(run))?.actions;
        if !refused.is_empty() {
            words += &format!("\n\nIt was not allowed to do this:\n{}", refused.join("\n"));
        }
        let report = self.event_for(self.task.parent, did, &words, untrusted, 1)?;
        workers::report_to(self.tx, self.task.parent, &report)
    }
}
