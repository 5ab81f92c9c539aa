//! What can be done to a task, by whom. The tools, `/tasks` and the command line all come through here.

use anyhow::Result;
use durable::{Sender, Tx};
use jiff::tz::TimeZone;
use tools::{Capability, PolicyConfig, Role};

use super::records::{JobAction, Plan, Task, TaskKind, TaskState, When};
use super::scope::share_with;
use super::when::Calendar;
use super::{JobEdit, MAX_TEXT_BYTES, RunId, TaskId, TaskView, Timing, check_text, records, runs, workers};
use crate::chat_name::ChatName;
use crate::quoting::verbatim;

pub const MAX_LISTED: usize = 50;
const USAGE: &str = "Write `/tasks`, `/tasks ID`, `/tasks edit ID CHANGE`, `/tasks tell ID TEXT`, or `/tasks` with \
    `pause`, `resume`, `run`, `cancel`, `allow` or `share` and an id.";
const EDIT_USAGE: &str = "Write `/tasks edit ID` and a new time, such as `tomorrow noon` or `weekdays at 9am`; or one of \
    `text`, `prompt`, `command`, `name`, `cron`, `tz` and `to`, with its new value.";

#[derive(Clone, Debug, PartialEq)]
pub enum TaskCommand {
    Pause,
    /// A mission that is out of budget gets so many tokens more, or else as many as it has had.
    Resume {
        tokens: Option<u64>,
    },
    /// Now, whatever its schedule says.
    Run,
    Cancel,
    /// An event for a mission, or a message for a sub-agent.
    Tell {
        text: String,
        untrusted: bool,
    },
    /// Untrusted text: a job runs with it, and a mission is told.
    Wake {
        event: String,
    },
    /// From now on, what this run was refused, or the latest that was refused anything.
    Allow {
        run: Option<RunId>,
    },
    /// From now on it works in the scope where it was made, though it writes to a chat of another.
    Share,
}

/// Someone who looks at tasks, or gives one a command.
pub struct TaskActor<'a> {
    pub sender: &'a Sender,
    /// Where they ask. Only that scope's tasks exist for them; at the command line, all do.
    pub scope: Option<&'a str>,
    pub zone: &'a TimeZone,
}

/// The inner error says why nothing was done.
pub(super) type Answer<T = String> = Result<Result<T, String>>;

impl TaskActor<'_> {
    pub fn find(&self, tx: &mut Tx, id: TaskId) -> Answer<Task> {
        let task = records::lock_task(tx, id)?.filter(|task| self.scope.is_none_or(|scope| scope == task.scope));
        Ok(task.ok_or_else(|| format!("There is no task {id}.")))
    }

    /// One line for each task that has not ended.
    pub fn list(&self, tx: &mut Tx, kind: Option<TaskKind>) -> Result<String> {
        let tasks = records::list_tasks(tx, self.scope, kind, false, MAX_LISTED + 1)?;
        let line = |task| Ok(format!("- {}", TaskView::of(tx, task, self.zone)?.line()));
        let mut lines = tasks.iter().take(MAX_LISTED).map(line).collect::<Result<Vec<_>>>()?;
        if tasks.len() > MAX_LISTED {
            lines.push(format!("\nThese are the newest {MAX_LISTED}."));
        }
        Ok(if lines.is_empty() { "Nothing is scheduled or at work.".into() } else { lines.join("\n") })
    }

    /// All about one task. What its runs said is left out if that is another scope's.
    pub fn report(&self, tx: &mut Tx, task: &Task) -> Result<String> {
        let mut view = TaskView::of(tx, task, self.zone)?;
        if !task.shows_work_at_home(tx)? {
            view.runs.iter_mut().for_each(|run| (run.detail, run.denied, run.failed) = Default::default());
            view.mission.iter_mut().for_each(|notes| (notes.strategy, notes.learnings) = Default::default());
        }
        Ok(view.report())
    }

    pub fn apply(&self, tx: &mut Tx, id: TaskId, command: &TaskCommand) -> Answer {
        if *command == TaskCommand::Cancel
            && self.sender.role == Role::Owner
            && records::delete_parked_task(tx, id, self.scope)?
        {
            return Ok(Ok(format!("Task {id}, which had been set aside, is deleted.")));
        }
        let mut task = match self.find(tx, id)? {
            Ok(task) => task,
            Err(why) => return Ok(Err(why)),
        };
        let title = task.title();
        if self.sender.role != Role::Owner && *self.sender != task.sender {
            return Ok(Err(format!("{title} is not yours.")));
        }
        // A sub-agent that has reported can be asked for more.
        let is_follow_up = matches!((command, &task.plan), (TaskCommand::Tell { .. }, Plan::Child(_)));
        if task.state == TaskState::Cancelled || (task.state.has_ended() && !is_follow_up) {
            return Ok(Err(format!("{title} has ended.")));
        }
        if !matches!(command, TaskCommand::Pause | TaskCommand::Cancel)
            && let Some(why) = task.obstacle(tx)?
        {
            let advice = "If that access can be given back, do so first. Otherwise cancel it.";
            return Ok(Err(format!("{title} cannot go on, because {why}. {advice}")));
        }
        let done = match command {
            TaskCommand::Pause => pause(tx, &mut task)?,
            TaskCommand::Resume { tokens } => self.resume(tx, &mut task, *tokens)?,
            TaskCommand::Run => run_now(tx, &mut task),
            TaskCommand::Cancel => records::cancel_task(tx, &mut task).map(|()| Ok("is cancelled.".into()))?,
            TaskCommand::Tell { text, untrusted } => self.tell(tx, &mut task, text, *untrusted)?,
            TaskCommand::Wake { event } if task.kind() == TaskKind::Job => Ok(wake_job(&mut task, event)),
            TaskCommand::Wake { event } => self.tell(tx, &mut task, event, true)?,
            TaskCommand::Allow { run } => allow(tx, &task, *run)?,
            TaskCommand::Share => share(tx, &task)?,
        };
        if done.is_ok() {
            records::change_task(tx, &task)?;
        }
        Ok(done.map(|words| format!("{title} {words}")).map_err(|words| format!("{title} {words}")))
    }

    /// A job goes on from its next time; those that passed meanwhile were not due.
    fn resume(&self, tx: &mut Tx, task: &mut Task, tokens: Option<u64>) -> Answer {
        if task.state == TaskState::Active {
            return Ok(Err("is not paused.".into()));
        }
        let (is_spent, mut done) = (task.is_out_of_budget(tx)?, "goes on.".to_owned());
        match &mut task.plan {
            Plan::Job(job) => {
                job.unconfirmed = None;
                if !matches!(job.when, When::At(_)) && task.next_at.is_some() {
                    match Calendar::of(job, self.zone) {
                        Ok(calendar) => task.next_at = calendar.after(tx.now),
                        Err(why) => return Ok(Err(format!("cannot go on. {why}"))),
                    }
                }
            }
            Plan::Mission(mission) => {
                mission.idle_runs = 0;
                if let Some(more) = tokens.or(is_spent.then_some(mission.budget)) {
                    let left = mission.add_tokens(tx, task.payer, more)?;
                    done = format!("goes on, with {left} of {} tokens left.", mission.budget);
                }
                if task.state != TaskState::Paused {
                    task.next_at = Some(tx.now);
                }
            }
            Plan::Child(_) => {}
        }
        (task.state, task.failures) = (TaskState::Active, 0);
        Ok(Ok(done))
    }

    fn tell(&self, tx: &mut Tx, task: &mut Task, text: &str, untrusted: bool) -> Answer {
        if task.kind() == TaskKind::Job {
            return Ok(Err("takes no messages.".into()));
        }
        if let Err(why) = check_text("message", text, MAX_TEXT_BYTES) {
            return Ok(Err(format!("was not told. {why}")));
        }
        if task.is_swamped() {
            return Ok(Err(format!("has {} messages unread. Try again after its next run.", task.news.len())));
        }
        task.news.push(text.trim().into());
        task.untrusted |= untrusted;
        if task.state == TaskState::Paused || task.is_out_of_budget(tx)? {
            return Ok(Ok("will read that when it is resumed.".into()));
        }
        match task.state {
            TaskState::Stuck => drop(self.resume(tx, task, None)?),
            // A sub-agent that has reported is at work again from now on.
            _ => task.state = TaskState::Active,
        }
        Ok(Ok("has been told.".into()))
    }
}

/// A job's run goes on to its end, and a mission's to the end of its step.
fn pause(tx: &mut Tx, task: &mut Task) -> Answer {
    match (task.kind(), task.state) {
        (TaskKind::Child, _) => return Ok(Err("cannot be paused, only cancelled.".into())),
        (_, TaskState::Stuck | TaskState::Spent) => return Ok(Err("has stopped already.".into())),
        (TaskKind::Mission, _) => workers::give_steps(tx, task.id, 0)?,
        (TaskKind::Job, _) => {}
    }
    task.state = TaskState::Paused;
    Ok(Ok("is paused.".into()))
}

fn run_now(tx: &Tx, task: &mut Task) -> Result<String, String> {
    match &mut task.plan {
        _ if task.run.is_some() => return Err("is running already.".into()),
        Plan::Job(job) => (job.is_asked_for, job.is_watched) = (true, true),
        Plan::Mission(_) if task.state == TaskState::Active => task.next_at = Some(tx.now),
        Plan::Child(_) => return Err("runs when it is told something.".into()),
        _ => return Err("is not going. Resume it first.".into()),
    }
    Ok("is about to run.".into())
}

/// Only a prompt reads events. During a run, they wait for the next.
fn wake_job(task: &mut Task, event: &str) -> String {
    if let Plan::Job(job) = &mut task.plan {
        match job.action {
            JobAction::Prompt { .. } => task.news.push(event.into()),
            _ => job.is_asked_for = true,
        }
    }
    "is about to run.".into()
}

/// The policy has refused outright whatever is beyond the rights of the task's person, so they may allow the rest.
fn allow(tx: &mut Tx, task: &Task, run: Option<RunId>) -> Answer {
    let rights = runs::list_refusals(tx, task.id, run)?.grantable;
    if rights.is_empty() {
        return Ok(Err("has not been refused anything that can be allowed.".into()));
    }
    grant(tx, task, &rights)
}

/// Only an owner's task can write to another scope, so only an owner gets this far.
fn share(tx: &mut Tx, task: &Task) -> Answer {
    if task.scope_in_words(tx)?.is_none() {
        return Ok(Err("is not kept from anything of the chat where it was made.".into()));
    }
    let right = share_with(&tx.session(task.audience)?);
    grant(tx, task, &[right])
}

fn grant(tx: &mut Tx, task: &Task, rights: &[Capability]) -> Answer {
    rights.iter().try_for_each(|right| task.grant(tx, right))?;
    let rights: Vec<_> = rights.iter().map(Capability::to_string).collect();
    Ok(Ok(format!("may from now on:\n{}", verbatim(&rights.join("\n")))))
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// Reads what follows `/tasks edit ID`. Words that start with no field's name are its new times.
fn read_edit(words: &str) -> Option<JobEdit> {
    let ((field, value), mut edit) = (first_word(words), JobEdit::default());
    let (field, value) = (field.to_ascii_lowercase(), value.to_owned());
    match field.trim_start_matches("--").trim_end_matches(':') {
        "" => return None,
        "text" | "prompt" | "command" | "name" | "cron" | "tz" | "to" | "at" | "every" if value.is_empty() => {
            return None;
        }
        "text" => edit.action = Some(JobAction::Text(value)),
        "prompt" => edit.action = Some(JobAction::Prompt { text: value, sees_chat: false }),
        "command" => edit.action = Some(JobAction::Command(value)),
        "name" => edit.name = Some(value),
        "cron" => edit.timing.cron = Some(value),
        "every" => edit.timing.every = Some(value),
        "tz" => edit.timing.zone = Some(value),
        // "to 8am" is a time, and "to telegram:123" a chat.
        "to" if value.starts_with(|c: char| !c.is_ascii_digit()) && !value.contains(' ') && value.contains(':') => {
            edit.to = ChatName::parse(&value);
        }
        "at" | "to" => edit.timing.at = Some(value),
        _ => edit.timing = Timing { at: Some(words.into()), ..Timing::default() },
    }
    Some(edit)
}

/// `/tasks`, with what follows it.
pub fn chat_command(tx: &mut Tx, actor: &TaskActor, policy: &PolicyConfig, arguments: &str) -> Answer {
    let number = |word: &str| word.trim_start_matches('#').parse().ok();
    let (verb, rest) = match first_word(arguments) {
        ("", _) => return actor.list(tx, None).map(Ok),
        (word, _) if number(word).is_some() => ("report", arguments),
        split => split,
    };
    let (id, rest) = first_word(rest);
    let Some(id) = number(id).map(TaskId) else { return Ok(Err(USAGE.into())) };
    let command = match (verb.to_ascii_lowercase().as_str(), rest) {
        ("report", "") => {
            let task = actor.find(tx, id)?;
            return task.map_or_else(|why| Ok(Err(why)), |task| actor.report(tx, &task).map(Ok));
        }
        ("edit", words) => {
            return read_edit(words).map_or(Ok(Err(EDIT_USAGE.into())), |edit| edit.apply(tx, actor, id, policy));
        }
        ("pause", "") => TaskCommand::Pause,
        ("resume", "") => TaskCommand::Resume { tokens: None },
        ("run", "") => TaskCommand::Run,
        ("share", "") => TaskCommand::Share,
        ("cancel" | "rm", "") => TaskCommand::Cancel,
        ("tell", text) => TaskCommand::Tell { text: text.into(), untrusted: false },
        ("allow", run) if run.is_empty() || number(run).is_some() => TaskCommand::Allow { run: number(run).map(RunId) },
        _ => return Ok(Err(USAGE.into())),
    };
    actor.apply(tx, id, &command)
}
