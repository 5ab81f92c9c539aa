//! Missions: a goal that is worked on in bounded runs. Only the model's notes pass from one run to the next, so its
//! prompts do not grow.

use anyhow::{Context, Result};
use durable::{SessionId, Tx};
use tools::Capability;

use super::records::{Mission, Next, Plan, Task, TaskState};
use super::runs::RunOutcome;
use super::workers::Allowance;
use super::{Ending, MAX_TEXT_BYTES, Origin, TaskTx, check_text, create_worker, notice, records, runs, workers};
use crate::clock::{MINUTE, Millis};

pub const DEFAULT_BUDGET: u64 = 5_000_000;
/// For the strategy, and for the learnings.
pub const MAX_NOTE_BYTES: usize = 6 << 10;
const STEPS_PER_RUN: u32 = 40;
const STEPS_TO_WRAP_UP: u32 = 4;
/// So many runs in a row that fail, or get nowhere, and it is stuck.
const MAX_BAD_RUNS: u32 = 3;
/// The wait after a second failure in a row.
const AFTER_A_FAILURE: Millis = 5 * MINUTE;
const MAX_LAST_WORDS_BYTES: usize = 1 << 10;

const RULES: &str = "You work on it alone, in runs that each start from these notes and nothing else. Do the next \
    useful piece of work. Then call `mission` with action update: your strategy and learnings (each replaces the old \
    text), and `next`: now, a wait such as 2h, event (until you are told something), done or stuck. Then answer in \
    one or two sentences; when done or stuck, that answer is your report to the person. Tell them of progress that \
    matters with send_message, sparingly. If a call's outcome is unknown, find out whether it took effect; only if it \
    did not, update with checked: true and make it again.";
const WRAP_UP: &str = "Your last run was cut off. Do no more work in this one: call `mission` with action update, \
    so that the next run knows what has been done and what remains. Then answer in one sentence.";

pub struct NewMission {
    pub goal: String,
    pub strategy: String,
    pub budget: u64,
    pub rights: Vec<Capability>,
}

impl NewMission {
    pub fn checked(self) -> Result<Self, String> {
        check_text("goal", &self.goal, MAX_TEXT_BYTES)?;
        if !self.strategy.is_empty() {
            check_text("strategy", &self.strategy, MAX_NOTE_BYTES)?;
        }
        if (1..=1 << 40).contains(&self.budget) { Ok(self) } else { Err("That is no budget of tokens.".into()) }
    }

    /// `audience`: the chat that it writes to, if not its own.
    pub fn create(&self, tx: &mut Tx, origin: &Origin, audience: Option<SessionId>) -> Result<Task> {
        let Self { goal, strategy, budget, rights } = self;
        let mission = Mission { goal: goal.clone(), strategy: strategy.clone(), budget: *budget, ..Mission::default() };
        let task = origin.draft(tx, goal, Plan::Mission(mission))?;
        let mut task = Task { audience: audience.unwrap_or(task.audience), next_at: Some(tx.now), ..task };
        task.id = records::add_task(tx, &task)?;
        let worker = create_worker(tx, &mut task, None, rights)?;
        workers::set_allowance(tx, worker, Allowance::of(*budget))?;
        records::rest_task(tx, &task).map(|()| task)
    }
}

impl Mission {
    /// Raises its budget, and returns what it then has left. What it has overspent stays spent, and comes out of
    /// `more`, unless that would leave it nothing.
    pub fn add_tokens(&mut self, tx: &mut Tx, payer: SessionId, more: u64) -> Result<u64> {
        let allowance = workers::find_allowance(tx, payer)?.context("a mission has no allowance")?;
        let used = self.budget.saturating_sub_signed(allowance.tokens);
        let base = if self.budget.saturating_add(more) > used { self.budget } else { used };
        self.budget = base.saturating_add(more);
        let left = self.budget - used;
        workers::set_allowance(tx, payer, Allowance { tokens: Allowance::of(left).tokens, ..allowance }).map(|()| left)
    }
}

impl Task {
    /// A mission may also have been paused, or got stuck, with its last tokens.
    pub fn is_out_of_budget(&self, tx: &mut Tx) -> Result<bool> {
        Ok(matches!(self.plan, Plan::Mission(_))
            && workers::find_allowance(tx, self.payer)?.is_none_or(|left| left.tokens <= 0))
    }
}

impl TaskTx<'_, '_> {
    pub(super) fn advance_mission(&mut self, mut mission: Mission, ending: Option<Ending>) -> Result<()> {
        if let Some(ending) = ending {
            self.review(&mut mission, &ending)?;
            self.offer_rights(&ending)?;
        }
        // News ends any wait but the one after a failure.
        let is_told = !self.task.news.is_empty() && self.task.failures == 0;
        if self.task.state == TaskState::Active && self.task.run.is_none() {
            if self.tokens_left()? == 0 {
                self.task.state = TaskState::Spent;
                let (title, id, budget) = (self.task.title(), self.task.id, mission.budget);
                self.tell(notice(format!(
                    "{title} has used up its {budget} tokens. `/tasks {id}` shows how far it got, and \
                     `/tasks resume {id}` gives it as many again."
                )))?;
            } else if is_told || self.task.next_at.is_some_and(|at| at <= self.tx.now) {
                self.start_run(&mut mission)?;
            }
        }
        self.task.plan = Plan::Mission(mission);
        Ok(())
    }

    /// A run that was cut off has not written down what it did, so the next one stays in its context to do that.
    fn start_run(&mut self, mission: &mut Mission) -> Result<()> {
        let (id, worker, now) = (self.task.id, self.worker()?, self.tx.now);
        self.task.run = Some(runs::open_run(self.tx, id, self.task.next_at.take().map_or(now, |at| at.min(now)))?);
        mission.runs += 1;
        (mission.next, mission.has_new_notes) = (None, false);
        let readers = self.readers()?;
        let head = format!("[Task {id}, {}, run {} of a mission.{readers}", self.time(now), mission.runs);
        if mission.wraps_up {
            return self.enqueue_prompt(format!("{head} {WRAP_UP}]"), STEPS_TO_WRAP_UP);
        }
        workers::clear_worker(self.tx, worker, &self.task)?;
        let (steps, tokens) = (STEPS_PER_RUN.min(self.settings.limits.turn_steps), self.tokens_left()?);
        let rights: Vec<_> =
            workers::granted_rights(self.tx, worker, &self.task)?.iter().map(Capability::to_string).collect();
        mission.news_read = self.task.news.len();
        let sections = [
            ("Goal", &mission.goal),
            ("Beyond the usual, you may", &rights.join("\n")),
            ("Strategy", &mission.strategy),
            ("Learnings", &mission.learnings),
            ("Your last run ended with", &mission.last_words),
            ("You have been told", &self.task.news.join("\n\n")),
        ];
        let sections = sections.iter().filter(|(_, text)| !text.is_empty());
        let notes: String = sections.map(|(heading, text)| format!("\n\n## {heading}\n{text}")).collect();
        self.enqueue_prompt(
            format!("{head} {RULES} This run has {steps} steps; the mission has {tokens} tokens left.]{notes}"),
            steps,
        )
    }

    /// Decides what follows a run.
    fn review(&mut self, mission: &mut Mission, ending: &Ending) -> Result<()> {
        let Ending { run, outcome, words, untrusted, has_worked } = ending;
        if *outcome == RunOutcome::Cancelled {
            return Ok(());
        }
        let (now, has_failed) = (self.tx.now, *outcome == RunOutcome::Failed);
        let has_answered = matches!(outcome, RunOutcome::Done | RunOutcome::Silent);
        self.task.untrusted |= untrusted;
        self.task.failures = if has_failed { self.task.failures + 1 } else { 0 };
        if has_answered {
            mission.last_words = words[..words.floor_char_boundary(MAX_LAST_WORDS_BYTES)].into();
        }
        if *has_worked {
            self.task.news.drain(..std::mem::take(&mut mission.news_read).min(self.task.news.len()));
            mission.wraps_up = !has_answered && !mission.wraps_up;
        }
        let chose_to_wait = matches!(mission.next, Some(Next::At(_) | Next::Event));
        if mission.has_new_notes || chose_to_wait {
            mission.idle_runs = 0;
        } else if *has_worked && !has_failed && !mission.wraps_up {
            mission.idle_runs += 1;
        }
        self.task.next_at = match mission.next {
            _ if has_failed => Some(now + AFTER_A_FAILURE * Millis::from(self.task.failures - 1)),
            Some(Next::At(at)) => Some(at),
            Some(Next::Event) => None,
            _ => Some(now),
        };

        let (title, id) = (self.task.title(), self.task.id);
        let report = if *outcome == RunOutcome::Done { words.as_str() } else { "" };
        let go_on = format!("`/tasks tell {id} ADVICE` or `/tasks resume {id}` sets it going again.");
        let (state, text) = match mission.next {
            // It was told something during this run, which may change its mind.
            Some(Next::Done | Next::Stuck) if !self.task.news.is_empty() && !has_failed => return Ok(()),
            Some(Next::Done) => (TaskState::Done, format!("{title} is done.\n\n{report}")),
            Some(Next::Stuck) => (TaskState::Stuck, format!("{title} is stuck.\n\n{report}\n\n{go_on}")),
            _ if self.task.failures >= MAX_BAD_RUNS => {
                mission.wraps_up = false;
                (TaskState::Stuck, format!("{title} is stuck: its last {MAX_BAD_RUNS} runs failed. {words}\n\n{go_on}"))
            }
            _ if mission.idle_runs >= MAX_BAD_RUNS => {
                (TaskState::Stuck, format!("{title} is stuck: its last {MAX_BAD_RUNS} runs got nowhere.\n\n{go_on}"))
            }
            _ => return Ok(()),
        };
        self.task.state = state;
        if state == TaskState::Done || self.task.home == self.task.audience {
            return self.say(text.trim_end().into(), *untrusted, *run);
        }
        // Its troubles are for whoever started it.
        let is_shown = self.task.shows_work_at_home(self.tx)?;
        self.tell(notice(if is_shown { text } else { format!("{title} is stuck. {go_on}") }))
    }
}
