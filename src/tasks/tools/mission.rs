//! `mission`: starting and steering one from a chat, and keeping its notes from within.

use anyhow::Result;
use durable::{ClaimedCall, Tx};
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::json;
use tools::{Caller, Capability, Role, Spec};

use super::{expect_no_id, given, given_id, has_room, list, named, order, origin, prepared, spec, summary};
use crate::clock::{DAY, MINUTE};
use crate::store_tool::{Prepared, StoreTool};
use crate::tasks::mission::MAX_NOTE_BYTES;
use crate::tasks::records::{self, Next, Plan, Task, TaskKind};
use crate::tasks::{DEFAULT_BUDGET, NewMission, TaskCommand, TaskId, check_text, moment, parse_rights};

const DESCRIPTION: &str = "Work alone for hours or days on a goal (`text`), within `tokens` and rights \
    (as for schedule). tell passes on `text`. update, with strategy, learnings, next and checked, is only for its own runs.";
const LONGEST_WAIT: i64 = 366 * DAY;

pub struct Missions {
    spec: Spec,
    zone: TimeZone,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Start,
    Update,
    Tell,
    #[serde(alias = "report")]
    List,
    Pause,
    Resume,
    Cancel,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    action: Option<Action>,
    id: Option<TaskId>,
    #[serde(alias = "goal")]
    text: Option<String>,
    strategy: Option<String>,
    learnings: Option<String>,
    next: Option<String>,
    checked: Option<bool>,
    tokens: Option<u64>,
    rights: Option<Vec<String>>,
}

/// What a run writes down. Whatever it leaves out stays as it was.
struct Update {
    strategy: Option<String>,
    learnings: Option<String>,
    next: Option<String>,
    /// It has found that the calls whose outcome is unknown took no effect.
    checked: bool,
}

impl Missions {
    pub fn new(zone: TimeZone) -> Self {
        let properties = json!({"tokens": {"type": "integer"}, "checked": {"type": "boolean"}});
        let actions = ["start", "update", "tell", "list", "pause", "resume", "cancel"];
        let mut spec = spec("mission", DESCRIPTION, &actions, &["text", "strategy", "learnings", "next"], properties);
        spec.parameters["required"] = json!(["action"]);
        Self { spec, zone }
    }

    fn start(&self, arguments: Arguments, caller: &Caller) -> Result<Prepared, String> {
        let mission = NewMission {
            goal: arguments.text.unwrap_or_default(),
            strategy: given(arguments.strategy).unwrap_or_default(),
            budget: arguments.tokens.filter(|tokens| *tokens > 0).unwrap_or(DEFAULT_BUDGET),
            rights: parse_rights(&arguments.rights.unwrap_or_default(), &caller.files)?,
        };
        let mission = mission.checked()?;
        let needs = [vec![Capability::Tokens(mission.budget)], mission.rights.clone()].concat();
        let summary = summary("Start a mission", &needs, format!("{}\n{}", mission.goal, mission.strategy).trim_end());
        Ok(prepared(&self.spec, summary, needs, move |tx, call| {
            if call.session.is_worker() {
                return Ok(Err("Only someone in a chat can start a mission.".into()));
            }
            if let Err(why) = has_room(tx, call)? {
                return Ok(Err(why));
            }
            let id = mission.create(tx, &origin(call), None)?.id;
            Ok(Ok(format!("Mission {id} has started. It reports to this chat by itself.")))
        }))
    }

    fn update(&self, arguments: Arguments) -> Result<Prepared, String> {
        let [strategy, learnings, next] = [arguments.strategy, arguments.learnings, arguments.next].map(given);
        for (what, note) in [("strategy", &strategy), ("text of the learnings", &learnings)] {
            note.iter().try_for_each(|note| check_text(what, note, MAX_NOTE_BYTES))?;
        }
        let (update, zone) =
            (Update { strategy, learnings, next, checked: arguments.checked == Some(true) }, self.zone.clone());
        Ok(prepared(&self.spec, "Update the mission's notes".into(), Vec::new(), move |tx, call| {
            update.apply(tx, call, &zone)
        }))
    }
}

impl StoreTool for Missions {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn is_offered_to(&self, caller: &Caller) -> bool {
        caller.role == Role::Owner
    }

    fn prepare(&self, arguments: &str, caller: &Caller) -> Result<Prepared, String> {
        let arguments: Arguments = tools::parse_arguments(arguments)?;
        let (id, tokens) = (given_id(arguments.id), arguments.tokens.filter(|tokens| *tokens > 0));
        let action = arguments.action.unwrap_or(Action::Start);
        // Steering a mission, or setting it going, uses its rights.
        let (what, needs) = match action {
            Action::Start => return expect_no_id(id, "tell").and_then(|()| self.start(arguments, caller)),
            Action::Update => return self.update(arguments),
            Action::List => return Ok(list(&self.spec, TaskKind::Mission, id, &self.zone)),
            Action::Pause => (TaskCommand::Pause, None),
            Action::Cancel => (TaskCommand::Cancel, None),
            Action::Resume => {
                (TaskCommand::Resume { tokens }, Some(tokens.map_or(Capability::Job, Capability::Tokens)))
            }
            Action::Tell => (
                TaskCommand::Tell { text: arguments.text.unwrap_or_default(), untrusted: false },
                Some(Capability::Job),
            ),
        };
        let (id, zone) = (named(id)?, self.zone.clone());
        let summary = match &what {
            TaskCommand::Tell { text, .. } => format!("Tell mission {id}:\n{text}"),
            TaskCommand::Resume { tokens: Some(tokens) } => format!("Resume mission {id}, with {tokens} tokens more"),
            _ => format!("{action:?} mission {id}"),
        };
        Ok(prepared(&self.spec, summary, Vec::from_iter(needs), move |tx, call| {
            let mut what = what.clone();
            if let TaskCommand::Tell { untrusted, .. } = &mut what {
                *untrusted = call.context.untrusted;
            }
            let permit = |tx: &mut Tx, task: &Task| {
                let is_unpaid = what == TaskCommand::Resume { tokens: None } && task.is_out_of_budget(tx)?;
                Ok(if is_unpaid {
                    Err("It is out of budget. Say how many more `tokens` it gets.".into())
                } else {
                    Ok(())
                })
            };
            order(tx, call, &zone, (TaskKind::Mission, id), &what, permit)
        }))
    }
}

impl Update {
    fn apply(&self, tx: &mut Tx, call: &ClaimedCall, zone: &TimeZone) -> Result<Result<String, String>> {
        let own =
            records::task_of(tx, call.session.id)?.map(|own| records::lock_task(tx, own.id)).transpose()?.flatten();
        let Some(mut task) = own.filter(|task| task.kind() == TaskKind::Mission) else {
            return Ok(Err("Only a mission's own run can update it. Use tell to steer one.".into()));
        };
        let next = match self.next.as_deref().map(|next| choose(next, tx.now, zone)).transpose() {
            Ok(next) => next,
            Err(why) => return Ok(Err(why)),
        };
        if let Plan::Mission(mission) = &mut task.plan {
            mission.next = next.or(mission.next);
            for (note, text) in [(&mut mission.strategy, &self.strategy), (&mut mission.learnings, &self.learnings)] {
                if let Some(text) = text.as_ref().filter(|text| *text != note) {
                    note.clone_from(text);
                    mission.has_new_notes = true;
                }
            }
        }
        task.untrusted |= call.context.untrusted;
        if self.checked {
            tx.dismiss_unknown_calls(call.session.id)?;
        }
        records::change_task(tx, &task)?;
        Ok(Ok(if next.is_some() { "Noted. Now end this run with your answer." } else { "Noted." }.into()))
    }
}

fn choose(next: &str, now: i64, zone: &TimeZone) -> Result<Next, String> {
    Ok(match next.trim().to_ascii_lowercase().as_str() {
        "now" => Next::Now,
        "event" => Next::Event,
        "done" => Next::Done,
        "stuck" => Next::Stuck,
        _ => match moment(next, now, zone).map(|at| at - now) {
            // A shorter wait is none, and must not hide that the runs get nowhere.
            Ok(..MINUTE) => Next::Now,
            Ok(wait @ ..=LONGEST_WAIT) => Next::At(now + wait),
            _ => {
                return Err(
                    "Nothing was noted. `next` is now, event, done, stuck, or a wait such as 2h, of up to a year."
                        .into(),
                );
            }
        },
    })
}
