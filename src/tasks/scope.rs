//! Whose memory and files a task has. It is listed and managed in the scope where it was made, but it works in the
//! scope of the chat that it writes to, unless the owner has let it share its own with that chat.

use anyhow::Result;
use durable::{ClaimedCall, OWNER, Session, SessionId, Tx};
use tools::Capability;

use super::post::DELETED_ACCOUNT;
use super::records::{Plan, Task, TaskState, When};
use super::runs::RunOutcome;
use super::{TaskTx, last_report, notice, records, runs, workers};
use crate::approvals;
use crate::approvals::Holder;
use crate::chat_name::ChatName;
use crate::quoting::verbatim;

impl Task {
    /// Gives its worker a right, in whichever scope that works.
    pub(super) fn grant(&self, tx: &mut Tx, right: &Capability) -> Result<()> {
        let Some(worker) = self.worker else { return Ok(()) };
        let scope = tx.session(worker)?.scope;
        approvals::add_grant(tx, &scope, &Holder::Session(worker), right)
    }

    /// The chat whose scope it is to work in.
    pub(super) fn source(&self, tx: &mut Tx) -> Result<Session> {
        let (home, audience) = (tx.session(self.home)?, tx.session(self.audience)?);
        let stays = home.scope == audience.scope || !self.may_work_in(&audience) || self.shares_with(tx, &audience)?;
        Ok(if stays { home } else { audience })
    }

    /// Whoever writes a task's instructions can have it pass on what it sees. So only the first owner, who has the whole
    /// store anyway, can put one in another person's scope.
    pub(super) fn may_work_in(&self, chat: &Session) -> bool {
        chat.in_group || self.sender.person == OWNER || self.sender.person == chat.scope
    }

    /// Refuses a job with these rights that would work for `chat`, and may do so neither there nor here.
    pub(super) fn check_audience(&self, chat: &Session, rights: &[Capability]) -> Result<(), String> {
        if self.may_work_in(chat) || rights.contains(&share_with(chat)) {
            return Ok(());
        }
        Err(format!(
            "That chat is another person's, whose memory and files this job may not use. Schedule a `text`, or add the \
             right share:{} for it to work with this chat's.",
            ChatName::from(chat.clone())
        ))
    }

    fn shares_with(&self, tx: &mut Tx, chat: &Session) -> Result<bool> {
        let Some(worker) = self.worker else { return Ok(false) };
        Ok(workers::granted_rights(tx, worker, self)?.contains(&share_with(chat)))
    }

    /// Whether what its runs say may be shown where it was made. A person may see a group's, and nobody another's.
    pub fn shows_work_at_home(&self, tx: &mut Tx) -> Result<bool> {
        let source = self.source(tx)?;
        Ok(self.worker.is_none() || source.scope == self.scope || (source.in_group && !tx.session(self.home)?.in_group))
    }

    /// For whoever makes or inspects a task that works in another chat's scope.
    pub(super) fn scope_in_words(&self, tx: &mut Tx) -> Result<Option<String>> {
        let source = self.source(tx)?;
        let works = self.worker.is_some() && !matches!(&self.plan, Plan::Job(job) if job.is_reminder());
        let is_apart = works && source.scope != self.scope && source.account != DELETED_ACCOUNT;
        let chat = ChatName::from(source);
        Ok(is_apart.then(|| {
            format!(
                "It writes to `{chat}`, so it works with that chat's memory and files, and sees no others. \
                 `/tasks share {}` puts private memory, notes and files in its view instead.",
                self.id
            )
        }))
    }

    /// Moves its worker, which must be empty, to the scope that it is to work in. Its own grants go with it.
    pub(super) fn place_worker(&self, tx: &mut Tx, worker: SessionId) -> Result<()> {
        let (source, former) = (self.source(tx)?, tx.scope_of(worker)?);
        if source.scope == former {
            return Ok(());
        }
        // What it said in one scope must reach neither its runs in another, nor those who could not read it before.
        if former == self.scope {
            last_report::drop_reports(tx, self.id)?
        } else {
            runs::blank_runs(tx, self.id)?
        }
        tx.copy_scope(worker, source.id)?;
        approvals::move_grants(tx, worker, &former, &source.scope)
    }
}

pub(super) fn share_with(chat: &Session) -> Capability {
    Capability::Share(ChatName::from(chat.clone()).to_string())
}

/// Whether a call may write to the chat `to`. A job or a mission needs permission to carry what it has in view to another
/// scope. The inner error is for the model, and the person is offered that permission after the run.
pub fn may_write_to(tx: &mut Tx, call: &ClaimedCall, to: &Session) -> Result<Result<(), String>> {
    let Some(task) = records::task_of(tx, call.session.id)? else { return Ok(Ok(())) };
    let is_attended = !tx.session(task.payer)?.is_worker();
    let goes_home = to.id == task.home && task.shows_work_at_home(tx)?;
    if is_attended || goes_home || to.scope == call.session.scope || task.shares_with(tx, to)? {
        return Ok(Ok(()));
    }
    let chat = ChatName::from(to.clone());
    if let Some(run) = task.run {
        runs::log_refusal(tx, task.id, run, &format!("Write to the chat {chat}"), &[share_with(to)])?;
    }
    Ok(Err(format!(
        "Denied: you have memory and files in view that {chat} has not, so writing there needs the owner's approval. \
         Go on without it; the person will be told."
    )))
}

impl TaskTx<'_, '_> {
    /// Moves a task that is not in the scope that it should be: an older version made it, its chat has changed hands,
    /// or its permission to share was given or revoked. Nothing that it wrote in the former scope reaches its chat.
    pub(super) fn settle_scope(&mut self) -> Result<()> {
        // A sub-agent that has ended with its parent's run may still have messages to pass on.
        let may_speak = !self.task.state.has_ended() || matches!(self.task.plan, Plan::Child(_));
        let Some(worker) = self.task.worker.filter(|_| may_speak) else { return Ok(()) };
        if self.task.home == self.task.audience
            || self.task.source(self.tx)?.scope == self.tx.session(worker)?.scope
            || self.task.obstacle(self.tx)?.is_some()
        {
            return Ok(());
        }
        let was_at_home = self.tx.session(worker)?.scope == self.task.scope;
        workers::halt_worker(self.tx, worker, &self.task)?;
        workers::clear_worker(self.tx, worker, &self.task)?;
        self.task.place_worker(self.tx, worker)?;
        let run = self.task.run.take();
        run.into_iter()
            .try_for_each(|run| runs::close_run(self.tx, run, RunOutcome::Cancelled, "Its scope changed."))?;

        let (id, now) = (self.task.id, self.tx.now);
        let mut news = Vec::from_iter(self.task.scope_in_words(self.tx)?);
        let is_apart = !news.is_empty();
        match &mut self.task.plan {
            // Its parent is moved too, and starts anew.
            Plan::Child(_) => return records::cancel_task(self.tx, &mut self.task),
            // The run may have acted already, so only a person may repeat it.
            Plan::Job(job) if run.is_some() && self.task.next_at.is_none() && matches!(job.when, When::At(_)) => {
                (self.task.state, self.task.next_at) = (TaskState::Paused, Some(now));
                news.push(format!("I have stopped its run. `/tasks resume {id}` starts that again."));
            }
            Plan::Job(_) => {
                news.extend(run.map(|_| format!("I have stopped its run. `/tasks run {id}` starts another.")))
            }
            Plan::Mission(mission) => {
                mission.wraps_up = false;
                self.task.next_at = run.map(|_| now).or(self.task.next_at);
                if is_apart {
                    let notes = [&mut mission.strategy, &mut mission.learnings, &mut mission.last_words];
                    let notes = notes.map(std::mem::take).join("\n");
                    if was_at_home && !notes.trim().is_empty() {
                        let advice = format!("`/tasks tell {id} TEXT` passes on what may be known there");
                        news.push(format!("It goes on without these notes; {advice}:\n{}", verbatim(notes.trim())));
                    }
                }
            }
        }
        if news.is_empty() {
            return Ok(());
        }
        self.tell(notice(format!("{} has changed scope. {}", self.task.title(), news.join(" "))))
    }

    /// A sentence for the worker's prompt that says who reads what it sends, unless that is only the person who made it.
    pub(super) fn readers(&mut self) -> Result<String> {
        let audience = self.tx.session(self.task.audience)?;
        let whom = match audience.in_group {
            true => "a group, and everyone in it reads it",
            false if audience.scope != self.task.sender.person => "the private chat of another person, who reads it",
            false => return Ok(String::new()),
        };
        let is_sharing = self.task.source(self.tx)?.scope != audience.scope;
        let care = if is_sharing { " Of the private notes in view, pass on only what the work calls for." } else { "" };
        Ok(format!(" What you send goes to {}, {whom}.{care}", ChatName::from(audience)))
    }
}
