//! `spawn`: sub-agents.

use anyhow::Result;
use durable::{ClaimedCall, Tx};
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::json;
use tools::{Caller, Capability, Spec};

use super::{expect_no_id, given, given_id, list, named, order, origin, prepared, spec, summary};
use crate::config::{Config, MAIN_AGENT};
use crate::store_tool::{Prepared, StoreTool};
use crate::tasks::child::{NewChild, spend_a_start};
use crate::tasks::records::{Task, TaskKind};
use crate::tasks::{MAX_TEXT_BYTES, TaskCommand, TaskId, check_text, parse_rights, workers};

const DESCRIPTION: &str = "Start a sub-agent on a `task`, fresh or with this chat's `context`. It reports in a \
    later message: do not poll. tell sends it a further `task`. Rights as for schedule.";

pub struct Spawn {
    spec: Spec,
    zone: TimeZone,
    agents: Vec<String>,
    /// What the tree of one request may spend.
    tokens: u64,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    #[default]
    #[serde(alias = "")]
    Start,
    Tell,
    List,
    Cancel,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    action: Option<Action>,
    id: Option<TaskId>,
    #[serde(alias = "text", alias = "message", alias = "prompt")]
    task: Option<String>,
    agent: Option<String>,
    context: Option<bool>,
    rights: Option<Vec<String>>,
}

impl Spawn {
    pub fn new(config: &Config, zone: TimeZone) -> Self {
        let agents: Vec<_> = config.agents.keys().cloned().collect();
        let mut properties = json!({"context": {"type": "boolean"}});
        if !agents.is_empty() {
            properties["agent"] = json!({"type": "string", "enum": agents});
        }
        let spec = spec("spawn", DESCRIPTION, &["start", "tell", "list", "cancel"], &["task"], properties);
        Self { spec, zone, agents, tokens: config.limits.turn_tokens }
    }

    fn start(&self, arguments: Arguments, caller: &Caller) -> Result<Prepared, String> {
        let (task, agent) = (arguments.task.unwrap_or_default(), given(arguments.agent));
        check_text("task", &task, MAX_TEXT_BYTES)?;
        if let Some(agent) = agent.as_ref().filter(|agent| !self.agents.contains(agent)) {
            return Err(format!("There is no agent {agent:?}. Leave it out, or name one of {:?}.", self.agents));
        }
        let rights = parse_rights(&arguments.rights.unwrap_or_default(), &caller.files)?;
        let what = agent.as_ref().map_or("Start a sub-agent".into(), |agent| format!("Start {agent} as a sub-agent"));
        let (summary, needs) = (summary(&what, &rights, &task), rights.clone());
        let child = NewChild { task, inherits: arguments.context.unwrap_or(false), agent, rights };
        let (tokens, owns_workspace) = (self.tokens, caller.owns_workspace);
        Ok(prepared(&self.spec, summary, needs, move |tx, call| {
            // Another agent may have tools and files that this one was meant to be without.
            let is_another = child.agent.as_ref().is_some_and(|agent| *agent != call.session.agent);
            if is_another && !(owns_workspace && call.session.agent == MAIN_AGENT) {
                return Ok(Err("Only the main agent, in the owner's private chat, can start another agent.".into()));
            }
            let started = child.create(tx, &origin(call), tokens)?;
            Ok(started
                .map(|task| format!("Sub-agent {} is at work. Its report will come as a later message.", task.id)))
        }))
    }
}

impl StoreTool for Spawn {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn prepare(&self, arguments: &str, caller: &Caller) -> Result<Prepared, String> {
        let arguments: Arguments = tools::parse_arguments(arguments)?;
        let id = given_id(arguments.id);
        let (id, text) = match arguments.action.unwrap_or_default() {
            Action::Start => return expect_no_id(id, "tell").and_then(|()| self.start(arguments, caller)),
            Action::List => return Ok(list(&self.spec, TaskKind::Child, id, &self.zone)),
            Action::Tell => (named(id)?, Some(given(arguments.task).ok_or("Put the message in `task`.")?)),
            Action::Cancel => (named(id)?, None),
        };
        let (summary, rights) = match &text {
            Some(text) => {
                let rights = parse_rights(&arguments.rights.unwrap_or_default(), &caller.files)?;
                (summary(&format!("Tell sub-agent {id}"), &rights, text), rights)
            }
            None => (format!("Cancel sub-agent {id}"), Vec::new()),
        };
        let (zone, tokens) = (self.zone.clone(), self.tokens);
        Ok(prepared(&self.spec, summary, rights.clone(), move |tx, call| {
            let what = text
                .clone()
                .map_or(TaskCommand::Cancel, |text| TaskCommand::Tell { text, untrusted: call.context.untrusted });
            let permit = |tx: &mut Tx, child: &Task| match what {
                _ if child.parent != call.session.id => Ok(Err(format!("Sub-agent {id} works for someone else."))),
                TaskCommand::Cancel => Ok(Ok(())),
                _ => match right_beyond(tx, child, call, &rights)? {
                    Some(right) => {
                        Ok(Err(format!("Sub-agent {id} may {right}. To tell it more, name that in `rights`.")))
                    }
                    None => spend_a_start(tx, child, tokens),
                },
            };
            order(tx, call, &zone, (TaskKind::Child, id), &what, permit)
        }))
    }
}

/// A right of the child that the call neither has nor asks for. It was approved for one task, and a message is another.
fn right_beyond(tx: &mut Tx, child: &Task, call: &ClaimedCall, asked: &[Capability]) -> Result<Option<Capability>> {
    let grants = crate::approvals::grants_for(tx, &call.session, &call.context.turn.sender)?;
    let granted = grants.iter().filter(|grant| grant.skill.is_none()).map(|grant| &grant.capability);
    let held: Vec<_> = granted.chain(asked).collect();
    let rights = child.worker.map(|worker| workers::granted_rights(tx, worker, child)).transpose()?.unwrap_or_default();
    Ok(rights.into_iter().find(|right| !held.iter().any(|held| held.covers(right))))
}
