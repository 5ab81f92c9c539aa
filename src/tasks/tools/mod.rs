//! The tools by which the model makes and manages tasks. Each commits with its result.

mod mission;
mod schedule;
mod spawn;

use anyhow::Result;
use durable::{ClaimedCall, Tx};
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use tools::{Capability, Intent, Output, Spec};

use super::commands::MAX_LISTED;
use super::records::{Task, TaskKind};
use super::rights::summary;
use super::{Origin, TaskActor, TaskCommand, TaskId, records};
use crate::config::Config;
use crate::home::Home;
use crate::store_tool::{Prepared, StoreTool, Work};

/// What one person may have scheduled or at work, when a model asks for more.
const MAX_TASKS: usize = 500;

pub fn tools(home: &Home, config: &Config) -> [Box<dyn StoreTool>; 3] {
    let zone = config.agent.zone();
    [
        Box::new(schedule::Schedule::new(zone.clone(), home.root().into())),
        Box::new(spawn::Spawn::new(config, zone.clone())),
        Box::new(mission::Missions::new(zone)),
    ]
}

/// `texts` names the parameters that are plain strings.
fn spec(name: &str, description: &str, actions: &[&str], texts: &[&str], mut properties: Value) -> Spec {
    properties["action"] = json!({"type": "string", "enum": actions});
    properties["id"] = json!({"type": "integer"});
    properties["rights"] = json!({"type": "array", "items": {"type": "string"}});
    texts.iter().for_each(|text| properties[text] = json!({"type": "string"}));
    Spec {
        name: name.into(),
        description: description.into(),
        parameters: json!({"type": "object", "properties": properties}),
    }
}

/// Models fill in fields that they do not need with "".
fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.trim().is_empty())
}

/// `work` gives the result, or why nothing was done.
fn prepared(
    tool: &Spec,
    summary: String,
    needs: Vec<Capability>,
    work: impl Fn(&mut Tx, &ClaimedCall) -> Result<Result<String, String>> + Send + Sync + 'static,
) -> Prepared {
    let work = Work::InStore(Box::new(move |tx, call| Ok(work(tx, call)?.map_or_else(Output::failed, Output::done))));
    Prepared { intent: Intent { tool: tool.name.clone(), summary, needs, repeatable: true, ..Intent::default() }, work }
}

fn origin(call: &ClaimedCall) -> Origin<'_> {
    Origin { sender: &call.context.turn.sender, session: &call.session, untrusted: call.context.untrusted }
}

fn actor<'a>(call: &'a ClaimedCall, zone: &'a TimeZone) -> TaskActor<'a> {
    TaskActor { sender: &call.context.turn.sender, scope: Some(&call.session.scope), zone }
}

fn has_room(tx: &mut Tx, call: &ClaimedCall) -> Result<Result<(), String>> {
    let is_full = records::count_tasks(tx, &call.context.turn.sender.person, MAX_TASKS)? == MAX_TASKS;
    Ok(if is_full { Err(format!("One person has at most {MAX_TASKS} tasks. Cancel some first.")) } else { Ok(()) })
}

/// Lists the tasks of a kind, or reports on one. What a task holds is as much untrusted text as the task is.
fn list(tool: &Spec, kind: TaskKind, id: Option<TaskId>, zone: &TimeZone) -> Prepared {
    let zone = zone.clone();
    let work = Work::InStore(Box::new(move |tx, call| {
        let actor = actor(call, &zone);
        let Some(id) = id else {
            let untrusted =
                records::list_tasks(tx, actor.scope, Some(kind), false, MAX_LISTED)?.iter().any(|task| task.untrusted);
            return Ok(Output { untrusted, ..Output::done(actor.list(tx, Some(kind))?) });
        };
        Ok(match actor.find(tx, id)? {
            Ok(task) => {
                let untrusted = task.has_untrusted_record(tx)?;
                Output { untrusted, ..Output::done(actor.report(tx, &task)?) }
            }
            Err(why) => Output::failed(why),
        })
    }));
    let summary = format!("List the {kind}s");
    Prepared {
        intent: Intent { tool: tool.name.clone(), summary, read_only: true, repeatable: true, ..Intent::default() },
        work,
    }
}

/// Models fill in an id that they do not need with 0.
fn given_id(id: Option<TaskId>) -> Option<TaskId> {
    id.filter(|id| id.0 != 0)
}

fn named(id: Option<TaskId>) -> Result<TaskId, String> {
    id.ok_or_else(|| "Give the task's id; action list shows them.".into())
}

/// A new task has no id yet, so whoever names one means a task that exists. `action` is the one that changes it.
fn expect_no_id(id: Option<TaskId>, action: &str) -> Result<(), String> {
    let advice =
        |id| format!("Nothing was done. For task {id}, use the action {action}. For a new one, leave out `id`.");
    id.map_or(Ok(()), |id| Err(advice(id)))
}

/// Carries out an order on a task of `kind`, if `permit` agrees. Only a chat gives orders to jobs and missions.
fn order(
    tx: &mut Tx,
    call: &ClaimedCall,
    zone: &TimeZone,
    (kind, id): (TaskKind, TaskId),
    order: &TaskCommand,
    permit: impl Fn(&mut Tx, &Task) -> Result<Result<(), String>>,
) -> Result<Result<String, String>> {
    let actor = actor(call, zone);
    let task = match actor.find(tx, id)? {
        Ok(task) if task.kind() == kind => task,
        _ => return Ok(Err(format!("There is no {kind} {id}."))),
    };
    if kind != TaskKind::Child && call.session.is_worker() {
        return Ok(Err(format!("Only someone in a chat can change {kind} {id}.")));
    }
    permit(tx, &task)?.map_or_else(|why| Ok(Err(why)), |()| actor.apply(tx, id, order))
}
