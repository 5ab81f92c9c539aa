//! Changing a job, which keeps its id, its rights and its log.
//!
//! An edit is first planned, so that the policy can judge the job as it would be, and then committed.

use std::path::Path;

use anyhow::Result;
use durable::{ClaimedCall, OWNER, Tx};
use tools::{Caller, Capability, Intent, Level, PolicyConfig, Role, Situation};

use super::commands::Answer;
use super::records::{JobAction, Plan, ScheduledJob, Task, TaskState, When};
use super::rights::summary;
use super::zone_change::zone_name;
use super::{NewJob, TaskActor, TaskId, TaskView, Timing, create_worker, records, short_name, workers};
use crate::chat_name::ChatName;
use crate::config::MAIN_AGENT;
use crate::{clock, conversations};

/// What is to change. Whatever it leaves out stays as it is.
#[derive(Clone, Default)]
pub struct JobEdit {
    pub name: Option<String>,
    /// A prompt's `sees_chat` is ignored here, since it is a change of its own.
    pub action: Option<JobAction>,
    pub sees_chat: Option<bool>,
    pub timing: Timing,
    pub to: Option<ChatName>,
    /// These are added to the rights that it has.
    pub rights: Vec<Capability>,
    pub skips_missed: Option<bool>,
    pub urgent: Option<bool>,
    /// Why a command could not use `rights`. It matters only if the job turns out to be one.
    pub unfit_for_a_command: Option<String>,
}

/// A job as an edit would leave it.
#[derive(Clone)]
pub struct Revision {
    task: Task,
    job: ScheduledJob,
    new_rights: Vec<Capability>,
    has_new_audience: bool,
    /// Sentences on what else follows from the edit.
    remarks: Vec<&'static str>,
    /// What the policy judges, and what a person is shown if it asks.
    pub intent: Intent,
}

impl JobEdit {
    /// Looks at the paths among its rights, which a transaction may not do. `home` is steadyclaw's.
    pub fn with_reach_checked(self, home: &Path, caller: &Caller) -> Self {
        let command = self.as_new_job(JobAction::Command(String::new()));
        Self { unfit_for_a_command: command.check_reach(home, caller).err(), ..self }
    }

    fn as_new_job(&self, action: JobAction) -> NewJob {
        let (timing, rights) = (Timing::default(), self.rights.clone());
        NewJob { name: None, action, timing, rights, skips_missed: false, urgent: false }
    }

    fn is_empty(&self) -> bool {
        let flags = [self.sees_chat, self.skips_missed, self.urgent];
        let names_nothing = self.name.is_none() && self.action.is_none() && self.to.is_none();
        names_nothing && self.timing.is_empty() && self.rights.is_empty() && flags == [None; 3]
    }

    /// Carries out an edit that a person has typed. That is its approval, as far as theirs counts.
    pub fn apply(&self, tx: &mut Tx, actor: &TaskActor, id: TaskId, policy: &PolicyConfig) -> Answer {
        let revision = match self.plan(tx, actor, id, None)? {
            Ok(revision) => revision,
            Err(why) => return Ok(Err(why)),
        };
        let role = actor.sender.role;
        if role == Role::Member
            && let Err(why) = self.timing.check_rate(tx.now, actor.zone)
        {
            return Ok(Err(why));
        }
        let situation = Situation { role, untrusted: false, url_supplied: false, repeats_unknown: false, grants: &[] };
        let decision = policy.decide(&revision.intent, &situation);
        if role == Role::Member && decision.level >= Level::Approve && role < decision.approver {
            return Ok(Err(format!("That change needs the owner. {}", decision.reason)));
        }
        revision.commit(tx, actor).map(Ok)
    }

    /// Locks the job and changes nothing. `call` is given if a model asks for the edit.
    pub fn plan(&self, tx: &mut Tx, actor: &TaskActor, id: TaskId, call: Option<&ClaimedCall>) -> Answer<Revision> {
        let found = actor.find(tx, id)?.ok();
        let Some((former, Plan::Job(former_job))) = found.map(|task| (task.clone(), task.plan)) else {
            return Ok(Err(format!("There is no job {id}.")));
        };
        let mut revision = match self.revise(tx, actor, &former, &former_job)? {
            Ok(revision) => revision,
            Err(why) => return Ok(Err(format!("{} is unchanged. {why}", former.title()))),
        };
        let Revision { task, job, new_rights, has_new_audience, .. } = &revision;
        let has_new_words = job.action != former_job.action;
        let kept = former.worker.map(|worker| workers::granted_rights(tx, worker, &former)).transpose()?;
        let kept = kept.filter(|_| !job.is_reminder()).unwrap_or_default();
        let (rights, audience) = ([kept.as_slice(), new_rights].concat(), tx.session(task.audience)?);
        // Another agent may have tools and files that this one was meant to be without.
        let agent = tx.session(task.worker.unwrap_or(task.parent))?.agent;
        let is_foreign = call.is_some_and(|call| ![MAIN_AGENT, &agent].contains(&call.session.agent.as_str()));
        let refusal = match task.obstacle(tx)? {
            Some(why) => Some(format!("It cannot go on, because {why}.")),
            None if is_foreign => Some("It belongs to another agent.".into()),
            None if job.is_reminder() => None,
            None => task.check_audience(&audience, &rights).err(),
        };
        if let Some(why) = refusal {
            return Ok(Err(format!("{} is unchanged. {why}", former.title())));
        }

        // Its rights were approved for what it did, and where. They pass unasked only to a prompt that its own person
        // rewords in private with nothing untrusted in view, and even then not those that can do lasting harm.
        let is_in_private = call.is_none_or(|call| !call.context.untrusted && !call.session.in_group);
        let is_rewording = is_in_private
            && *actor.sender == task.sender
            && matches!((&former_job.action, &job.action), (JobAction::Prompt { .. }, JobAction::Prompt { .. }));
        let runs_again = former.state.has_ended() || (job.repeats() && !former_job.repeats());
        let is_another_job = *has_new_audience || runs_again || (has_new_words && !is_rewording);
        let is_grave =
            |right: &Capability| matches!(right, Capability::Write(_) | Capability::Unsandboxed | Capability::Share(_));
        let mut needs = Vec::from_iter(kept.into_iter().filter(|it| is_another_job || (has_new_words && is_grave(it))));
        needs.extend(new_rights.iter().cloned());
        needs.extend((!job.is_reminder()).then_some(Capability::Job));
        let is_here = call.is_some_and(|call| call.session.id == audience.id);
        let elsewhere = (task.audience != task.home && !is_here).then(|| ChatName::from(audience));
        needs.extend(elsewhere.iter().map(|chat| Capability::Chat(chat.to_string())));

        let when = if self.timing.is_empty() { "at the same times".into() } else { self.timing.to_string() };
        let whom = elsewhere.map(|chat| format!(", for the chat {chat}")).unwrap_or_default();
        let what = format!("Change job {id} to a {}, {when}{whom}", job.action.kind());
        let summary = summary(&what, &rights, job.action.text());
        revision.intent = Intent { tool: "schedule".into(), summary, needs, repeatable: true, ..Intent::default() };
        let has_new_text = has_new_words || revision.task.name != former.name;
        revision.task.untrusted |= has_new_text && call.is_some_and(|call| call.context.untrusted);
        Ok(Ok(revision))
    }

    fn revise(&self, tx: &mut Tx, actor: &TaskActor, former: &Task, former_job: &ScheduledJob) -> Answer<Revision> {
        if let Err(why) = self.check_editor(actor, former) {
            return Ok(Err(why));
        }
        let (mut task, mut job, mut remarks) = (former.clone(), former_job.clone(), Vec::new());
        if let Some(name) = self.to.as_ref() {
            let Some(chat) = conversations::known_chat(tx, name)? else {
                return Ok(Err(format!("Nobody has talked to me in the chat `{name}`.")));
            };
            let is_named = |tx: &mut Tx, session| tx.session(session).map(|it| ChatName::from(it) == *name);
            if !is_named(tx, task.audience)? {
                task.audience = if is_named(tx, task.home)? { task.home } else { chat.id };
            }
        }
        let (now, behind) = (tx.now, clock::clock_is_behind(tx)?);
        let mut new_rights = Vec::new();
        let mut change = || {
            new_rights = self.change_action(&mut job)?;
            if !self.timing.is_empty() {
                let timing = self.timing.in_place_of(former_job, former.next_at, now, actor.zone)?;
                (job.when, task.next_at) = timing.resolve(now, actor.zone)?;
                (job.zone, job.start_in_words, job.caught_up_until) = (timing.zone, timing.at, None);
                (job.made_at, job.made_behind) = (Some(now), behind);
                job.agent_zone = Some(zone_name(actor.zone).to_owned());
            }
            // A run's end is read by the kind of job that it is, and goes to the chat that it was for.
            let is_transformed = job.action.kind() != former_job.action.kind() || task.audience != former.audience;
            if former.run.is_some() && is_transformed {
                return Err("It is running. Change its kind or its chat when that run has ended.".to_owned());
            }
            Ok(())
        };
        if let Err(why) = change() {
            return Ok(Err(why));
        }
        if let Some(worker) = task.worker {
            let kept = workers::granted_rights(tx, worker, &task)?;
            new_rights.retain(|right| !kept.contains(right));
        }
        job.skips_missed = self.skips_missed.unwrap_or(job.skips_missed);
        task.urgent = self.urgent.unwrap_or(task.urgent && !former_job.is_always_urgent()) || job.is_always_urgent();
        // A name that was only the start of its text follows that text.
        let own_name = (task.name != short_name(former_job.action.text())).then_some(task.name.as_str());
        task.name = match (&self.name, own_name) {
            (Some(name), _) => short_name(name),
            (None, name) => name.map_or_else(|| short_name(job.action.text()), String::from),
        };
        if job.action != former_job.action || task.state.has_ended() {
            (task.failures, job.unconfirmed) = (0, None);
        }
        if task.state.has_ended() {
            task.state = TaskState::Active;
        }
        let stops_repeating = former_job.repeats() && matches!(job.when, When::At(_));
        let falls_silent = job.is_reminder() && !former_job.is_reminder();
        remarks.extend(stops_repeating.then_some("It no longer repeats."));
        remarks.extend(falls_silent.then_some("It is a fixed text now, which is sent as it is."));
        remarks.extend(former.run.map(|_| "The run that is going on ends as it began."));
        remarks.extend((task.state != TaskState::Active).then_some("It does not run until it is resumed."));
        let has_new_audience = task.audience != former.audience;
        Ok(Ok(Revision { task, job, new_rights, has_new_audience, remarks, intent: Intent::default() }))
    }

    /// A job has its person's rights, so nobody may steer it who has fewer, nor give it more than theirs.
    fn check_editor(&self, actor: &TaskActor, task: &Task) -> Result<(), String> {
        let is_command = matches!(self.action, Some(JobAction::Command(_)));
        Err(if *actor.sender != task.sender && actor.sender.person != OWNER {
            "It is not yours."
        } else if self.is_empty() {
            "Say what is to change."
        } else if task.state == TaskState::Cancelled {
            "It has been cancelled."
        } else if task.state.has_ended() && self.timing.is_empty() {
            "It has ended. A new time sets it going again."
        } else if task.sender.role == Role::Member && (is_command || self.to.is_some()) {
            "Only an owner's job can run a command, or write to another chat."
        } else {
            return Ok(());
        }
        .into())
    }

    /// Returns the rights to add.
    fn change_action(&self, job: &mut ScheduledJob) -> Result<Vec<Capability>, String> {
        let saw_chat = matches!(job.action, JobAction::Prompt { sees_chat: true, .. });
        let mut action = self.action.clone().unwrap_or_else(|| job.action.clone());
        match &mut action {
            JobAction::Prompt { sees_chat, .. } => *sees_chat = self.sees_chat.unwrap_or(saw_chat),
            _ if self.sees_chat == Some(true) => return Err("Only a prompt can see the chat.".into()),
            JobAction::Command(_) => self.unfit_for_a_command.clone().map_or(Ok(()), Err)?,
            JobAction::Text(_) => {}
        }
        let checked = self.as_new_job(action).checked()?;
        job.action = checked.action;
        Ok(checked.rights)
    }
}

impl Revision {
    /// Whether the job's name, which its description shows, may be untrusted text.
    pub fn is_untrusted(&self) -> bool {
        self.task.untrusted
    }

    /// The job must still be locked from its planning. Returns what the job is now, in Markdown.
    pub fn commit(&self, tx: &mut Tx, actor: &TaskActor) -> Result<String> {
        let mut task = Task { plan: Plan::Job(self.job.clone()), ..self.task.clone() };
        if let Some(worker) = task.worker {
            self.new_rights.iter().try_for_each(|right| task.grant(tx, right))?;
            if self.has_new_audience {
                workers::clear_worker(tx, worker, &task)?;
                task.place_worker(tx, worker)?;
            }
        } else if !self.job.is_reminder() {
            create_worker(tx, &mut task, None, &self.new_rights)?;
        }
        records::change_task(tx, &task)?;
        let view = TaskView::of(tx, &task, actor.zone)?;
        let mut lines = vec![format!("Changed. {}", view.outline())];
        lines.extend(self.has_new_audience.then(|| format!("Its messages go to `{}`.", view.chat)));
        lines.extend(self.remarks.iter().map(|remark| (*remark).to_owned()));
        Ok(lines.join("\n"))
    }
}

impl ScheduledJob {
    pub(super) fn is_reminder(&self) -> bool {
        matches!(self.action, JobAction::Text(_))
    }

    fn repeats(&self) -> bool {
        matches!(self.when, When::Every { .. } | When::Cron(_))
    }

    /// Whoever names one moment for a reminder means that moment, quiet or not.
    pub(super) fn is_always_urgent(&self) -> bool {
        self.is_reminder() && matches!(self.when, When::At(_))
    }
}
