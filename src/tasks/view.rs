//! A task and its runs as people, models and programs are shown them.

use std::fmt;

use anyhow::Result;
use durable::Tx;
use jiff::tz::TimeZone;
use serde::Serialize;
use tools::Capability;

use super::records::{Plan, Task, TaskKind, TaskState};
use super::runs::{DeliveryState, Run, RunOutcome};
use super::when::{Calendar, rfc3339};
use super::{RunId, TaskId, runs, workers};
use crate::chat_name::ChatName;
use crate::clock::readable;
use crate::quoting::verbatim;

const REPORTED_RUNS: usize = 5;

#[derive(Debug, Serialize)]
pub struct TaskView {
    pub id: TaskId,
    pub kind: TaskKind,
    pub name: String,
    /// Its [`TaskState`], or `running`.
    pub state: String,
    pub chat: ChatName,
    pub person: String,
    /// For a job: `text`, `prompt` or `command`.
    pub action: Option<&'static str>,
    /// A job's text, or a mission's goal.
    pub text: Option<String>,
    pub schedule: Option<String>,
    /// RFC 3339
    pub next: Option<String>,
    pub rights: Vec<Capability>,
    #[serde(flatten)]
    pub mission: Option<MissionView>,
    /// The latest first.
    pub runs: Vec<RunView>,
    #[serde(skip)]
    pub next_in_words: Option<String>,
    /// In Markdown, if it works in another scope than it was made in.
    #[serde(skip)]
    pub scope_in_words: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct MissionView {
    pub strategy: String,
    pub learnings: String,
    pub run_count: u32,
    pub tokens_used: u64,
    pub token_budget: u64,
}

#[derive(Debug, Serialize)]
pub struct RunView {
    pub id: RunId,
    /// RFC 3339
    pub due: String,
    pub times: usize,
    pub outcome: RunOutcome,
    pub delivery: Option<DeliveryState>,
    pub late_ms: i64,
    pub took_ms: Option<i64>,
    pub tokens: u64,
    pub detail: String,
    #[serde(skip)]
    pub due_in_words: String,
}

impl TaskView {
    /// Times are in the job's own zone if it has one, and else in `zone`.
    pub fn of(tx: &mut Tx, task: &Task, zone: &TimeZone) -> Result<Self> {
        Self::with_runs(tx, task, zone, REPORTED_RUNS)
    }

    pub fn with_runs(tx: &mut Tx, task: &Task, zone: &TimeZone, runs: usize) -> Result<Self> {
        let (mut zone, mut action, mut text, mut schedule, mut notes) = (zone.clone(), None, None, None, None);
        match &task.plan {
            Plan::Job(job) => {
                (action, text) = (Some(job.action.kind()), Some(job.action.text().into()));
                let calendar = Calendar::of(job, &zone);
                schedule = Some(calendar.as_ref().map_or_else(String::clone, Calendar::to_string));
                zone = calendar.map_or(zone, |calendar| calendar.zone);
            }
            Plan::Mission(mission) => {
                let left = workers::find_allowance(tx, task.payer)?.map_or(0, |allowance| allowance.tokens);
                text = Some(mission.goal.clone());
                notes = Some(MissionView {
                    strategy: mission.strategy.clone(),
                    learnings: mission.learnings.clone(),
                    run_count: mission.runs,
                    tokens_used: mission.budget.saturating_sub_signed(left),
                    token_budget: mission.budget,
                });
            }
            Plan::Child(_) => {}
        }
        let next = task.next_at.filter(|_| task.state == TaskState::Active);
        let state = match (task.state, task.run) {
            (TaskState::Active, Some(_)) => "running".into(),
            (state, _) => word(state),
        };
        Ok(Self {
            id: task.id,
            kind: task.kind(),
            name: task.name.clone(),
            state,
            chat: tx.session(task.audience)?.into(),
            person: task.sender.person.clone(),
            action,
            text,
            schedule,
            next: next.map(|at| rfc3339(at, &zone)),
            rights: task
                .worker
                .map(|worker| workers::granted_rights(tx, worker, task))
                .transpose()?
                .unwrap_or_default(),
            mission: notes,
            runs: runs::list_runs(tx, task.id, runs)?.into_iter().map(|run| RunView::of(run, &zone)).collect(),
            next_in_words: next.map(|at| readable(at, &zone)),
            scope_in_words: task.scope_in_words(tx)?,
        })
    }

    /// In Markdown.
    pub fn line(&self) -> String {
        let mut facts = Vec::from_iter(self.schedule.as_ref().map(|schedule| format!("`{schedule}`")));
        facts.extend(match (self.state.as_str(), &self.next_in_words) {
            ("active", Some(next)) => Some(format!("next {next}")),
            ("active", None) => self.mission.as_ref().map(|_| "waiting to be told something".into()),
            ("spent", _) => Some("out of budget".into()),
            (state, _) => Some(state.into()),
        });
        facts.extend(self.mission.as_ref().map(|mission| {
            format!("{} runs, {} of {} tokens", mission.run_count, mission.tokens_used, mission.token_budget)
        }));
        format!("{}: {}", title(self.kind, self.id, &self.name), facts.join(", "))
    }

    /// Its line, and whose memory it has if that is not the usual. In Markdown.
    pub fn outline(&self) -> String {
        self.scope_in_words.iter().fold(self.line(), |line, scope| format!("{line}\n{scope}"))
    }

    /// In Markdown.
    pub fn report(&self) -> String {
        let lines = |lines: Vec<String>| lines.join("\n");
        let (strategy, learnings) = self.mission.as_ref().map(|it| (it.strategy.clone(), it.learnings.clone())).unzip();
        let sections = [
            (if self.kind == TaskKind::Job { "Does" } else { "Goal" }, self.text.clone().unwrap_or_default()),
            ("Strategy", strategy.unwrap_or_default()),
            ("Learnings", learnings.unwrap_or_default()),
            ("May", lines(self.rights.iter().map(Capability::to_string).collect())),
            ("Latest runs", lines(self.runs.iter().map(RunView::to_string).collect())),
        ];
        let sections = sections.iter().filter(|(_, text)| !text.is_empty());
        sections.fold(self.outline(), |report, (heading, text)| format!("{report}\n\n{heading}:\n{}", verbatim(text)))
    }
}

impl RunView {
    fn of(run: Run, zone: &TimeZone) -> Self {
        Self {
            id: run.id,
            due: rfc3339(run.due_at, zone),
            times: run.times,
            outcome: run.outcome,
            delivery: run.arrival,
            late_ms: run.started_at - run.due_at,
            took_ms: run.ended_at.map(|ended_at| ended_at - run.started_at),
            tokens: run.tokens,
            detail: run.detail,
            due_in_words: readable(run.due_at, zone),
        }
    }

    /// Such as `done`, or `missed 3 times`.
    pub fn outcome_in_words(&self) -> String {
        word(self.outcome) + &if self.times > 1 { format!(" {} times", self.times) } else { String::new() }
    }

    pub fn delivery_in_words(&self) -> String {
        self.delivery.map(word).unwrap_or_default()
    }

    /// Its start, on one line.
    pub fn gist(&self) -> String {
        self.detail.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(100).collect()
    }
}

impl fmt::Display for RunView {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts = [self.due_in_words.clone(), self.outcome_in_words(), self.delivery_in_words(), self.gist()];
        f.write_str(&parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Display for TaskKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Job => "job",
            Self::Child => "sub-agent",
            Self::Mission => "mission",
        })
    }
}

impl Task {
    /// In Markdown, to start a sentence with.
    pub fn title(&self) -> String {
        title(self.kind(), self.id, &self.name)
    }
}

fn title(kind: TaskKind, id: TaskId, name: &str) -> String {
    let mut kind = kind.to_string();
    kind[..1].make_ascii_uppercase();
    format!("{kind} {id} (`{name}`)")
}

fn word(variant: impl fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}
