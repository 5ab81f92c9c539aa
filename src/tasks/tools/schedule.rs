//! `schedule`: reminders and jobs.

use std::path::PathBuf;

use anyhow::Result;
use durable::{ClaimedCall, Tx};
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::json;
use tools::{Caller, Capability, Role, Spec};

use super::{given, has_room, list, named, order, origin, prepared, spec, summary};
use crate::chat_name::ChatName;
use crate::clock::MINUTE;
use crate::store_tool::{Prepared, StoreTool};
use crate::tasks::records::{self, JobAction, TaskKind};
use crate::tasks::{NewJob, TaskCommand, TaskView, Timing, may_write_to, parse_rights};
use crate::{clock, conversations};

const DESCRIPTION: &str = "Add a job that sends `text` as it is, or runs a `prompt` (fresh, or with this chat's \
    `context`) or a shell `command`. When: at (2031-03-04 09:00, or 20m), every (2h) or cron. It cannot ask later, so \
    name its rights: network, read:PATH, write:PATH, secret:NAME, mcp:SERVER, share:CHAT.";

pub struct Schedule {
    spec: Spec,
    zone: TimeZone,
    home: PathBuf,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    #[default]
    #[serde(alias = "create", alias = "")]
    Add,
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
    id: Option<i64>,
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

impl Schedule {
    pub fn new(zone: TimeZone, home: PathBuf) -> Self {
        let flag = json!({"type": "boolean"});
        let flags = json!({"context": flag, "skip_missed": flag, "urgent": flag});
        let actions = ["add", "list", "pause", "resume", "run", "cancel"];
        let texts = ["text", "prompt", "command", "at", "every", "cron", "tz", "to"];
        Self { spec: spec("schedule", DESCRIPTION, &actions, &texts, flags), zone, home }
    }

    fn add(&self, arguments: Arguments, caller: &Caller) -> Result<Prepared, String> {
        let action = match [arguments.text, arguments.prompt, arguments.command].map(given) {
            [Some(text), None, None] => JobAction::Text(text),
            [None, Some(text), None] => JobAction::Prompt { text, sees_chat: arguments.context.unwrap_or(false) },
            [None, None, Some(command)] if caller.role == Role::Owner => JobAction::Command(command),
            [None, None, Some(_)] => return Err("Only the owner may schedule a command.".into()),
            _ => return Err("Give one of text, prompt and command.".into()),
        };
        let [at, every, cron, zone] = [arguments.at, arguments.every, arguments.cron, arguments.tz].map(given);
        let timing = Timing { at, every, cron, zone, on_demand: false };
        let times: Vec<_> = timing.times(clock::now(), &self.zone)?.take(3).collect();
        if times.windows(2).any(|pair| pair[1] - pair[0] < MINUTE) {
            return Err("A job runs at most once a minute.".into());
        }
        let misnamed = "`to` is a chat's name, such as telegram:123. Leave it out for this chat.";
        let to = given(arguments.to).map(|name| ChatName::parse(&name).ok_or(misnamed)).transpose()?;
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
        let (zone, is_plain) = (self.zone.clone(), is_reminder && times.len() == 1);
        Ok(prepared(&self.spec, summary, needs, move |tx, call| {
            // Or jobs could multiply with nobody watching.
            if call.session.is_worker() && !is_plain {
                return Ok(Err("Unattended work can schedule only a text, for one time.".into()));
            }
            create(tx, call, &job, to.as_ref(), &zone)
        }))
    }
}

impl StoreTool for Schedule {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn prepare(&self, arguments: &str, caller: &Caller) -> Result<Prepared, String> {
        let arguments: Arguments = tools::parse_arguments(arguments)?;
        let (action, id) = (arguments.action.unwrap_or_default(), arguments.id.filter(|id| *id != 0));
        let (what, needs) = match action {
            Action::Add => return self.add(arguments, caller),
            Action::List => return Ok(list(&self.spec, TaskKind::Job, id, &self.zone)),
            Action::Pause => (TaskCommand::Pause, None),
            Action::Cancel => (TaskCommand::Cancel, None),
            Action::Resume => (TaskCommand::Resume { tokens: None }, Some(Capability::Job)),
            Action::Run => (TaskCommand::Run, Some(Capability::Job)),
        };
        let (id, zone) = (named(id)?, self.zone.clone());
        Ok(prepared(&self.spec, format!("{action:?} job {id}"), Vec::from_iter(needs), move |tx, call| {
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
        Some(None) => return Ok(Err("Nobody has talked to me in that chat.".into())),
        found => found.flatten(),
    };
    if let Some(Err(why)) = audience.as_ref().map(|chat| may_write_to(tx, call, chat)).transpose()? {
        return Ok(Err(why));
    }
    match job.create(tx, &origin(call), audience.map(|chat| chat.id), zone)? {
        Ok(task) => Ok(Ok(TaskView::of(tx, &task, zone)?.outline())),
        Err(why) => Ok(Err(why)),
    }
}
