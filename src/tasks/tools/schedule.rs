//! `schedule`: reminders and jobs.

use std::path::PathBuf;

use anyhow::Result;
use durable::{ClaimedCall, Tx};
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::json;
use tools::{Caller, Capability, Intent, Output, Role, Spec};

use super::{actor, expect_no_id, given, given_id, has_room, list, named, order, origin, prepared, spec, summary};
use crate::chat_name::ChatName;
use crate::store_tool::{Prepared, StoreTool, StoreWork, Work};
use crate::tasks::records::{self, JobAction, Plan, TaskKind};
use crate::tasks::{JobEdit, NewJob, TaskCommand, TaskId, TaskView, Timing, may_write_to, parse_rights, workers};
use crate::{clock, conversations};

const DESCRIPTION: &str = "Reminders and jobs. One sends `text` as it is, or runs a `prompt` (fresh, or with this \
    chat's `context`; it sees its last report and may stay silent) or a shell `command`. When: at (2031-03-04 09:00, \
    tomorrow noon, 20m), every (2h, weekdays at 9am) or cron. It cannot ask later, so name its rights: host:HOST, \
    network, read:PATH, write:PATH, secret:NAME, mcp:SERVER, share:CHAT. edit changes only what you give. list with \
    an id shows its runs and what failed.";

const UNTRIED: &str = "\nNothing has checked that it can reach its pages or files. If in doubt, try them here now.";

const ONE_ACTION: &str = "Give one of text, prompt and command.";

pub struct Schedule {
    spec: Spec,
    zone: TimeZone,
    home: PathBuf,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    #[serde(alias = "create", alias = "")]
    Add,
    #[serde(alias = "update")]
    Edit,
    #[serde(alias = "show", alias = "runs")]
    List,
    Pause,
    Resume,
    Run,
    #[serde(alias = "remove", alias = "delete")]
    Cancel,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    action: Option<Action>,
    id: Option<TaskId>,
    name: Option<String>,
    #[serde(alias = "message")]
    text: Option<String>,
    prompt: Option<String>,
    command: Option<String>,
    at: Option<String>,
    every: Option<String>,
    cron: Option<String>,
    #[serde(alias = "timezone")]
    tz: Option<String>,
    to: Option<String>,
    rights: Option<Vec<String>>,
    context: Option<bool>,
    skip_missed: Option<bool>,
    urgent: Option<bool>,
}

impl Arguments {
    fn job_action(&self, caller: &Caller) -> Result<Option<JobAction>, String> {
        Ok(Some(match [&self.text, &self.prompt, &self.command].map(|text| given(text.clone())) {
            [None, None, None] => return Ok(None),
            [Some(text), None, None] => JobAction::Text(text),
            [None, Some(text), None] => JobAction::Prompt { text, sees_chat: self.context.unwrap_or(false) },
            [None, None, Some(command)] if caller.role == Role::Owner => JobAction::Command(command),
            [None, None, Some(_)] => return Err("Only the owner may schedule a command.".into()),
            _ => return Err(ONE_ACTION.into()),
        }))
    }

    fn timing(&self) -> Timing {
        let [at, every, cron, zone] = [&self.at, &self.every, &self.cron, &self.tz].map(|text| given(text.clone()));
        Timing { at, every, cron, zone, on_demand: false }
    }

    fn chat(&self) -> Result<Option<ChatName>, String> {
        let misnamed =
            "`to` is a chat's name, such as telegram:123, as send_message lists them. Leave it out for this chat.";
        given(self.to.clone()).map(|name| ChatName::parse(&name).ok_or(misnamed.into())).transpose()
    }
}

impl Schedule {
    pub fn new(zone: TimeZone, home: PathBuf) -> Self {
        let flag = json!({"type": "boolean"});
        let flags = json!({"context": flag, "skip_missed": flag, "urgent": flag});
        let actions = ["add", "edit", "list", "pause", "resume", "run", "cancel"];
        let texts = ["text", "prompt", "command", "at", "every", "cron", "tz", "to"];
        Self { spec: spec("schedule", DESCRIPTION, &actions, &texts, flags), zone, home }
    }

    fn add(&self, arguments: Arguments, caller: &Caller) -> Result<Prepared, String> {
        let (action, timing) = (arguments.job_action(caller)?.ok_or(ONE_ACTION)?, arguments.timing());
        let (is_once, to) = (timing.times(clock::now(), &self.zone)?.nth(1).is_none(), arguments.chat()?);
        timing.check_rate(clock::now(), &self.zone)?;
        let job = NewJob {
            name: given(arguments.name),
            action,
            timing,
            rights: parse_rights(&arguments.rights.unwrap_or_default(), &caller.files)?,
            skips_missed: arguments.skip_missed.unwrap_or(false),
            urgent: arguments.urgent.unwrap_or(false),
        };
        let job = job.checked()?;
        job.check_reach(&self.home, caller)?;

        let is_reminder = matches!(job.action, JobAction::Text(_));
        let whom = to.as_ref().map_or_else(String::new, |chat| format!(", for the chat {chat}"));
        let what = format!("Schedule a {}, {}{whom}", job.action.kind(), job.timing);
        let summary = summary(&what, &job.rights, job.action.text());
        let mut needs = job.rights.clone();
        needs.extend((!is_reminder).then_some(Capability::Job));
        needs.extend(to.as_ref().map(|chat| Capability::Chat(chat.to_string())));
        let (zone, is_plain) = (self.zone.clone(), is_reminder && is_once);
        Ok(prepared(&self.spec, summary, needs, move |tx, call| {
            // Or jobs could multiply with nobody watching.
            if call.session.is_worker() && !is_plain {
                return Ok(Err("Unattended work can schedule only a text, for one time.".into()));
            }
            create(tx, call, &job, to.as_ref(), &zone)
        }))
    }

    /// What an edit needs depends on the job, so the policy judges it when that has been read.
    fn edit(&self, id: TaskId, arguments: Arguments, caller: &Caller) -> Result<Prepared, String> {
        let edit = JobEdit {
            action: arguments.job_action(caller)?,
            timing: arguments.timing(),
            to: arguments.chat()?,
            name: given(arguments.name),
            sees_chat: arguments.context,
            rights: parse_rights(&arguments.rights.unwrap_or_default(), &caller.files)?,
            skips_missed: arguments.skip_missed,
            urgent: arguments.urgent,
            ..JobEdit::default()
        };
        edit.timing.check_rate(clock::now(), &self.zone)?;
        let words = edit.action.as_ref().map_or("", JobAction::text);
        let summary = summary(format!("Change job {id} {}", edit.timing).trim_end(), &edit.rights, words);
        let intent = Intent { tool: self.spec.name.clone(), summary, repeatable: true, ..Intent::default() };
        let (edit, zone) = (edit.with_reach_checked(&self.home, caller), self.zone.clone());
        let plan = move |tx: &mut Tx, call: &ClaimedCall| {
            if call.session.is_worker() {
                return Ok(Err(format!("Only someone in a chat can change job {id}.")));
            }
            Ok(edit.plan(tx, &actor(call, &zone), id, Some(call))?.map(|revision| {
                let (intent, zone) = (revision.intent.clone(), zone.clone());
                let commit = move |tx: &mut Tx, call: &ClaimedCall| {
                    let text = revision.commit(tx, &actor(call, &zone))?;
                    Ok(Output { untrusted: revision.is_untrusted(), ..Output::done(text) })
                };
                (intent, Box::new(commit) as StoreWork)
            }))
        };
        Ok(Prepared { intent, work: Work::InStoreAsPlanned(Box::new(plan)) })
    }

    /// Runs or resumes a job. Whoever is asked about that must see what the job does, so it is read first.
    fn set_going(&self, verb: &str, id: TaskId, command: TaskCommand) -> Prepared {
        let (tool, needs, zone) = (self.spec.name.clone(), vec![Capability::Job], self.zone.clone());
        let intent = Intent { tool, summary: format!("{verb} job {id}"), needs, repeatable: true, ..Intent::default() };
        let bare = intent.clone();
        let plan = move |tx: &mut Tx, call: &ClaimedCall| -> Result<Result<(Intent, StoreWork), String>> {
            if call.session.is_worker() {
                return Ok(Err(format!("Only someone in a chat can change job {id}.")));
            }
            let missing = format!("There is no job {id}.");
            let Ok(task) = actor(call, &zone).find(tx, id)? else { return Ok(Err(missing)) };
            let Plan::Job(job) = &task.plan else { return Ok(Err(missing)) };
            let rights = task.worker.map(|worker| workers::granted_rights(tx, worker, &task)).transpose()?;
            let what = format!("{}, a {}", bare.summary, job.action.kind());
            let summary = summary(&what, &rights.unwrap_or_default(), job.action.text());
            let (command, zone) = (command.clone(), zone.clone());
            let work = move |tx: &mut Tx, call: &ClaimedCall| -> Result<Output> {
                Ok(actor(call, &zone).apply(tx, id, &command)?.map_or_else(Output::failed, Output::done))
            };
            Ok(Ok((Intent { summary, ..bare.clone() }, Box::new(work) as StoreWork)))
        };
        Prepared { intent, work: Work::InStoreAsPlanned(Box::new(plan)) }
    }
}

impl StoreTool for Schedule {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn prepare(&self, arguments: &str, caller: &Caller) -> Result<Prepared, String> {
        let arguments: Arguments = tools::parse_arguments(arguments)?;
        let id = given_id(arguments.id);
        let action = arguments.action.unwrap_or(if id.is_some() { Action::Edit } else { Action::Add });
        let what = match action {
            Action::Add => return expect_no_id(id, "edit").and_then(|()| self.add(arguments, caller)),
            Action::Edit => return self.edit(named(id)?, arguments, caller),
            Action::List => return Ok(list(&self.spec, TaskKind::Job, id, &self.zone)),
            Action::Pause | Action::Resume | Action::Run
                if [&arguments.at, &arguments.every, &arguments.cron]
                    .into_iter()
                    .any(|it| given(it.clone()).is_some()) =>
            {
                return Err("Nothing was done. That action takes only an id; edit changes a job's times.".into());
            }
            Action::Pause => TaskCommand::Pause,
            Action::Cancel => TaskCommand::Cancel,
            Action::Resume => return Ok(self.set_going("Resume", named(id)?, TaskCommand::Resume { tokens: None })),
            Action::Run => return Ok(self.set_going("Run", named(id)?, TaskCommand::Run)),
        };
        let (id, zone) = (named(id)?, self.zone.clone());
        Ok(prepared(&self.spec, format!("{action:?} job {id}"), Vec::new(), move |tx, call| {
            match records::task_of(tx, call.session.id)?.filter(|own| own.id == id && own.kind() == TaskKind::Job) {
                // A job that has found what it was watching for still gets to say so.
                Some(_) if what == TaskCommand::Cancel => {
                    if let Some(mut own) = records::lock_task(tx, id)? {
                        own.next_at = None;
                        records::change_task(tx, &own)?;
                    }
                    Ok(Ok("This run is the job's last.".into()))
                }
                _ => order(tx, call, &zone, (TaskKind::Job, id), &what, |_, _| Ok(Ok(()))),
            }
        }))
    }
}

fn create(
    tx: &mut Tx,
    call: &ClaimedCall,
    job: &NewJob,
    to: Option<&ChatName>,
    zone: &TimeZone,
) -> Result<Result<String, String>> {
    if let Err(why) = has_room(tx, call)? {
        return Ok(Err(why));
    }
    let audience = match to.map(|name| conversations::known_chat(tx, name)).transpose()? {
        Some(None) => return Ok(Err("Nobody has talked to me in that chat. send_message lists the chats.".into())),
        found => found.flatten(),
    };
    if let Some(Err(why)) = audience.as_ref().map(|chat| may_write_to(tx, call, chat)).transpose()? {
        return Ok(Err(why));
    }
    let remark = if matches!(job.action, JobAction::Text(_)) { "" } else { UNTRIED };
    match job.create(tx, &origin(call), audience.map(|chat| chat.id), zone)? {
        Ok(task) => Ok(Ok(format!("{}{remark}", TaskView::of(tx, &task, zone)?.outline()))),
        Err(why) => Ok(Err(why)),
    }
}
