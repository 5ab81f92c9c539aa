//! A task and its runs as people, models and programs are shown them.

use std::fmt;

use anyhow::Result;
use durable::Tx;
use jiff::tz::TimeZone;
use serde::Serialize;
use tools::Capability;

use super::post::DELETED_ACCOUNT;
use super::records::{Plan, Task, TaskKind, TaskState};
use super::runs::{DeliveryState, Run, RunOutcome};
use super::when::{Calendar, rfc3339};
use super::{RunId, TaskId, runs, workers};
use crate::chat_name::ChatName;
use crate::clock::{Millis, readable};
use crate::quoting::verbatim;

const REPORTED_RUNS: usize = 5;

#[derive(Debug, Serialize)]
pub struct TaskView {
    pub id: TaskId,
    pub kind: TaskKind,
    pub name: String,
    /// Its [`TaskState`], or `running`.
    pub state: String,
    /// Its name, or a word in brackets if it has been deleted.
    pub chat: String,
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
    /// A sentence on the zone of a job's times, and on those that follow the next.
    #[serde(skip)]
    pub times_in_words: Option<String>,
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
    /// The calls that it was not allowed to make.
    pub denied: Vec<String>,
    /// The calls that failed, each with the gist of its result.
    pub failed: Vec<String>,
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
        let (next, mut times_in_words) = (task.next_at.filter(|_| task.state == TaskState::Active), None);
        match &task.plan {
            Plan::Job(job) => {
                (action, text) = (Some(job.action.kind()), Some(job.action.text().into()));
                let calendar = Calendar::of(job, &zone);
                schedule = Some(calendar.as_ref().map_or_else(String::clone, Calendar::to_string));
                times_in_words = calendar.as_ref().ok().zip(next).map(|(calendar, next)| later_times(calendar, next));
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
        let chat = ChatName::from(tx.session(task.audience)?);
        let state = match (task.state, task.run) {
            (TaskState::Active, Some(_)) => "running".into(),
            (state, _) => word(state),
        };
        Ok(Self {
            id: task.id,
            kind: task.kind(),
            name: task.name.clone(),
            state,
            chat: if chat.account == DELETED_ACCOUNT { "(deleted)".into() } else { chat.to_string() },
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
            times_in_words,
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

    /// Its line, its further times, and whose memory it has if that is not the usual. In Markdown.
    pub fn outline(&self) -> String {
        self.times_in_words.iter().chain(&self.scope_in_words).fold(self.line(), |line, more| format!("{line}\n{more}"))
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
        let report = sections
            .fold(self.outline(), |report, (heading, text)| format!("{report}\n\n{heading}:\n{}", verbatim(text)));
        if self.runs.iter().all(|run| run.denied.is_empty()) {
            return report;
        }
        format!(
            "{report}\nA call is denied if it lacks a right. `/tasks allow {}` grants what it last lacked.",
            self.id
        )
    }
}

fn later_times(calendar: &Calendar, next: Millis) -> String {
    let later = std::iter::successors(calendar.after(next), |at| calendar.after(*at)).take(2);
    let later = Vec::from_iter(later.map(|at| readable(at, &calendar.zone))).join(", ");
    let zone = calendar.zone.iana_name().unwrap_or("the machine's zone");
    if later.is_empty() { format!("That time is in {zone}.") } else { format!("Then {later} and so on, in {zone}.") }
}

impl RunView {
    fn of(run: Run, zone: &TimeZone) -> Self {
        let refused = run.refused();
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
            denied: refused.actions,
            failed: refused.failures.into_iter().map(|failure| failure.text).collect(),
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

    /// A line for each call that was denied or failed.
    pub fn troubles(&self) -> Vec<String> {
        let line = |what: &str, call: &String| format!("{what}: {}", Vec::from_iter(call.split_whitespace()).join(" "));
        let denied = self.denied.iter().map(|call| line("denied", call));
        denied.chain(self.failed.iter().map(|call| line("failed", call))).collect()
    }

    /// Its start, on one line.
    pub fn gist(&self) -> String {
        self.detail.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(100).collect()
    }
}

impl fmt::Display for RunView {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts = [self.due_in_words.clone(), self.outcome_in_words(), self.delivery_in_words(), self.gist()];
        f.write_str(&parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", "))?;
        self.troubles().iter().try_for_each(|line| write!(f, "\n  {line}"))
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
    /// Whether its report may hold untrusted text.
    pub(super) fn has_untrusted_record(&self, tx: &mut Tx) -> Result<bool> {
        if self.untrusted || self.worker.is_none() {
            return Ok(self.untrusted);
        }
        let may_quote = |run: &Run| run.untrusted && !matches!(run.outcome, RunOutcome::Missed | RunOutcome::Skipped);
        // Work in another scope has read what others wrote there.
        let is_own_job = self.kind() == TaskKind::Job && self.source(tx)?.scope == self.scope;
        Ok(!is_own_job || runs::list_runs(tx, self.id, REPORTED_RUNS)?.iter().any(may_quote))
    }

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
