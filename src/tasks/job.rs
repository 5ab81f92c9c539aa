//! Jobs: a text, a prompt or a command, at set times.

use std::path::Path;

use anyhow::Result;
use durable::{CallContext, InputKind, NewCall, OWNER, SessionId, Turn, Tx};
use jiff::tz::TimeZone;
use serde_json::json;
use tools::{Caller, Capability, Intent, PolicyConfig, ShellConfig};

use super::phrases::USUAL_TIME;
use super::records::{JobAction, Plan, ScheduledJob, Task, TaskState, When};
use super::runs::{DeliveryState, KEPT_RUNS, RunOutcome};
use super::set_back::is_run_for;
use super::when::Calendar;
use super::workers::Allowance;
use super::zone_change::zone_name;
use super::{
    Ending, MAX_TEXT_BYTES, Origin, TaskTx, Timing, check_text, create_worker, notice, records, runs, workers,
};
use crate::clock::{MINUTE, Millis};
use crate::quoting::verbatim;
use crate::{clock, conversations};

/// A run that starts later than this after its time is late.
pub const GRACE: Millis = 5 * MINUTE;
/// So many failed runs in a row pause a job.
const MAX_FAILURES: u32 = 5;
/// With so many of its messages on their way, a job skips its runs.
const MAX_UNSENT: usize = 10;
/// With so many messages unsent in its chat, a job whose last one waits for the morning skips its runs.
const MAX_HELD: usize = 50;
/// How many missed times one transaction counts, so that a long absence holds nothing up.
const COUNTED_AT_ONCE: usize = 200;
const MAX_OUTPUT_BYTES: usize = 8 << 10;

/// A job as it was asked for.
pub struct NewJob {
    pub name: Option<String>,
    pub action: JobAction,
    pub timing: Timing,
    pub rights: Vec<Capability>,
    pub skips_missed: bool,
    pub urgent: bool,
}

impl NewJob {
    /// Checks it, and adds the right that a command needs on a machine with no sandbox.
    pub fn checked(mut self) -> Result<Self, String> {
        check_text(self.action.kind(), self.action.text(), MAX_TEXT_BYTES)?;
        match self.action {
            JobAction::Text(_) if !self.rights.is_empty() => return Err("A fixed text needs no rights.".into()),
            JobAction::Command(_) if !tools::has_sandbox() && !self.rights.contains(&Capability::Unsandboxed) => {
                self.rights.push(Capability::Unsandboxed);
            }
            _ => {}
        }
        Ok(self)
    }

    /// Refuses a command's rights now if they would be refused, or of no use, at every run. `home` is steadyclaw's.
    pub fn check_reach(&self, home: &Path, caller: &Caller) -> Result<(), String> {
        let JobAction::Command(command) = &self.action else { return Ok(()) };
        let mut reach = Vec::new();
        for right in &self.rights {
            match right {
                Capability::Read(_) | Capability::Write(_) | Capability::Unsandboxed => reach.push(right.clone()),
                Capability::Network | Capability::Secret(_) | Capability::Share(_) => {}
                _ => {
                    return Err(
                        "A command's rights are network, read:, write:, secret:, share: and unsandboxed.".into()
                    );
                }
            }
        }
        let shell = tools::shell_tool(&ShellConfig::default(), &PolicyConfig::default(), home);
        shell.prepare(&shell_arguments(command, &reach), caller).map(drop)
    }

    /// `audience`: the chat that it writes to, if not its own. The inner error says what is wrong with its times.
    pub fn create(
        &self,
        tx: &mut Tx,
        origin: &Origin,
        audience: Option<SessionId>,
        zone: &TimeZone,
    ) -> Result<Result<Task, String>> {
        let plain = self.timing.in_plain_terms(USUAL_TIME, tx.now, zone);
        let ((when, first), start_in_words) = match plain.and_then(|it| Ok((it.resolve(tx.now, zone)?, it.at))) {
            Ok(resolved) => resolved,
            Err(why) => return Ok(Err(why)),
        };
        let job = ScheduledJob {
            action: self.action.clone(),
            when,
            zone: self.timing.zone.clone(),
            agent_zone: Some(zone_name(zone).to_owned()),
            skips_missed: self.skips_missed,
            is_asked_for: false,
            is_watched: false,
            unconfirmed: None,
            made_at: Some(tx.now),
            made_behind: clock::clock_is_behind(tx)?,
            start_in_words,
            caught_up_until: None,
        };
        let (urgent, needs_worker) = (self.urgent || job.is_always_urgent(), !job.is_reminder());
        let task = origin.draft(tx, self.name.as_deref().unwrap_or(self.action.text()), Plan::Job(job))?;
        let mut task = Task { audience: audience.unwrap_or(task.audience), urgent, next_at: first, ..task };
        if needs_worker && let Err(why) = task.check_audience(&tx.session(task.audience)?, &self.rights) {
            return Ok(Err(why));
        }
        task.id = records::add_task(tx, &task)?;
        if needs_worker {
            create_worker(tx, &mut task, None, &self.rights)?;
        }
        records::rest_task(tx, &task).map(|()| Ok(task))
    }
}

fn shell_arguments(command: &str, rights: &[Capability]) -> String {
    let (mut read, mut write, mut secrets) = (Vec::new(), Vec::new(), Vec::new());
    for right in rights {
        match right {
            Capability::Read(path) => read.push(path.to_string_lossy()),
            Capability::Write(path) => write.push(path.to_string_lossy()),
            Capability::Secret(name) => secrets.push(name),
            _ => {}
        }
    }
    let [network, unsandboxed] = [Capability::Network, Capability::Unsandboxed].map(|it| rights.contains(&it));
    let arguments = json!({
        "command": command, "network": network, "unsandboxed": unsandboxed,
        "read": read, "write": write, "secrets": secrets,
    });
    arguments.to_string()
}

impl JobAction {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Text(_) => "text",
            Self::Prompt { .. } => "prompt",
            Self::Command(_) => "command",
        }
    }

    pub fn text(&self) -> &str {
        let (Self::Text(text) | Self::Prompt { text, .. } | Self::Command(text)) = self;
        text
    }
}

impl TaskTx<'_, '_> {
    pub(super) fn advance_job(&mut self, mut job: ScheduledJob, ending: Option<Ending>) -> Result<()> {
        if let Some(ending) = &ending {
            self.report_run(&mut job, ending.clone())?;
        }
        self.follow_clock_forward(&mut job);
        let mut due_at = self.take_due_time(&mut job)?;
        let has_events = !self.task.news.is_empty() && self.task.state == TaskState::Active;
        if self.task.run.is_none()
            && (std::mem::take(&mut job.is_asked_for) || has_events)
            && !self.task.state.has_ended()
        {
            due_at = due_at.or(Some(self.tx.now));
        }
        if let Some(due_at) = due_at {
            self.start_job(&mut job, due_at)?;
        }
        self.follow_zone(&mut job)?;
        if self.task.state == TaskState::Active && !self.may_run_again(&job) && self.task.run.is_none() {
            self.task.state = if self.task.failures == 0 { TaskState::Done } else { TaskState::Failed };
        }
        self.task.plan = Plan::Job(job);
        ending.iter().try_for_each(|ending| self.offer_rights(ending))
    }

    fn may_run_again(&self, job: &ScheduledJob) -> bool {
        self.task.next_at.is_some() || matches!(job.when, When::OnDemand)
    }

    /// Moves the job past the times that have come, logs those that get no run, and returns the one that does.
    fn take_due_time(&mut self, job: &mut ScheduledJob) -> Result<Option<Millis>> {
        let (id, now, is_running) = (self.task.id, self.tx.now, self.task.run.is_some());
        let Some(first) = self.task.next_at.filter(|at| *at <= now) else { return Ok(None) };
        // A job that has only one time waits for a run that was asked for.
        if self.task.state != TaskState::Active || (is_running && matches!(job.when, When::At(_))) {
            return Ok(None);
        }
        let calendar = match Calendar::of(job, self.settings.zone) {
            Ok(calendar) => calendar,
            Err(why) => return self.give_up(&why).map(|()| None),
        };
        let (mut latest, mut missed, mut next) = (first, 0, calendar.after(first));
        while let Some(later) = next.filter(|at| *at <= now && missed < COUNTED_AT_ONCE) {
            (latest, missed, next) = (later, missed + 1, calendar.after(later));
        }
        self.task.next_at = next;
        // The clock was behind and has come back, and this time had its run before it fell.
        if job.caught_up_until.is_some_and(|until| latest < until)
            && (missed > 0 || now - latest > GRACE)
            && runs::list_runs(self.tx, id, KEPT_RUNS)?.iter().any(|run| is_run_for(run, latest))
        {
            return Ok(None);
        }
        let is_passed_over = next.is_some_and(|at| at <= now) || (job.skips_missed && now - latest > GRACE);
        missed += usize::from(is_passed_over);
        if missed > 0 {
            runs::log_absence(self.tx, id, first, missed, RunOutcome::Missed)?;
        }
        if is_passed_over {
            Ok(None)
        } else if is_running || !self.confirm_last_message(job)? {
            runs::log_absence(self.tx, id, latest, 1, RunOutcome::Skipped).map(|()| None)
        } else {
            Ok(Some(latest))
        }
    }

    /// Counts a message that never arrived as a failure. Says whether it makes sense to write another.
    fn confirm_last_message(&mut self, job: &mut ScheduledJob) -> Result<bool> {
        let Some(last) = job.unconfirmed else { return Ok(true) };
        match runs::find_run(self.tx, last)?.and_then(|run| run.arrival) {
            Some(DeliveryState::Undelivered) => self.task.failures += 1,
            Some(DeliveryState::Held) if conversations::count_unsent(self.tx, self.task.audience)? >= MAX_HELD => {
                return Ok(false);
            }
            Some(DeliveryState::Waiting) => {
                let runs = runs::list_runs(self.tx, self.task.id, KEPT_RUNS)?;
                if runs.iter().filter(|run| run.arrival == Some(DeliveryState::Waiting)).count() >= MAX_UNSENT {
                    return Ok(false);
                }
                self.task.failures = 0;
            }
            _ => self.task.failures = 0,
        }
        job.unconfirmed = None;
        if self.task.failures >= MAX_FAILURES {
            self.give_up("Its messages could not be delivered.")?;
        }
        Ok(self.task.state == TaskState::Active)
    }

    fn start_job(&mut self, job: &mut ScheduledJob, due_at: Millis) -> Result<()> {
        let run = runs::open_run(self.tx, self.task.id, due_at)?;
        let lateness = (self.tx.now - due_at > GRACE).then(|| format!("This was due {}.", self.time(due_at)));
        if let JobAction::Text(text) = &job.action {
            job.unconfirmed = Some(run);
            runs::close_run(self.tx, run, RunOutcome::Done, "")?;
            let text = lateness.map_or_else(|| text.clone(), |lateness| format!("{text}\n\n_{lateness}_"));
            return self.say(text, self.task.untrusted, run);
        }
        let (worker, limits) = (self.worker()?, self.settings.limits);
        workers::clear_worker(self.tx, worker, &self.task)?;
        // This run is an action of its own, and no repeat of one that was cut off.
        self.tx.dismiss_unknown_calls(worker)?;
        workers::set_allowance(self.tx, worker, Allowance::of(limits.turn_tokens))?;
        self.task.run = Some(run);
        let JobAction::Prompt { text, sees_chat } = &job.action else { return self.run_command(job.action.text()) };
        if *sees_chat {
            let chat = self.task.source(self.tx)?.id;
            workers::inherit_context(self.tx, worker, chat)?;
        }
        let (id, now, readers) = (self.task.id, self.time(self.tx.now), self.readers()?);
        let lateness = lateness.map(|lateness| format!(" {lateness}")).unwrap_or_default();
        let recollection = self.recollect(!self.task.news.is_empty())?;
        let prompt = format!(
            "[{now}] Job {id} is due, so do it now.{lateness} Nobody is here to answer questions. Your answer goes to \
             the chat; if there is nothing worth saying, answer NO_REPLY and nothing else.{readers}{}\n\n{text}",
            recollection.words
        );
        let room = (self.settings.input_bytes)(&self.tx.session(worker)?).saturating_sub(prompt.len());
        let events = self.take_events(room);
        let untrusted = self.task.untrusted || !events.is_empty();
        self.enqueue_prompt_as(InputKind::Message, prompt + &events, untrusted, limits.turn_steps)?;
        self.enqueue_recollection(recollection)
    }

    /// The oldest of its webhooks' events, and as many more as fit in `room`.
    fn take_events(&mut self, room: usize) -> String {
        let mut events = String::new();
        while self.task.news.first().is_some_and(|next| events.is_empty() || events.len() + next.len() + 2 <= room) {
            events.extend(["\n\n", &self.task.news.remove(0)]);
        }
        events
    }

    /// As a call of the shell that asks for the job's rights, so the policy and the sandbox treat it like any other.
    fn run_command(&mut self, command: &str) -> Result<()> {
        let worker = self.worker()?;
        let call = CallContext {
            arguments: shell_arguments(command, &workers::granted_rights(self.tx, worker, &self.task)?),
            turn: Turn::new(self.task.sender.clone(), None),
            untrusted: self.task.untrusted,
            url_supplied: false,
            skill_loaded: false,
            output_limit: MAX_OUTPUT_BYTES,
        };
        let intent = Intent { tool: "shell".into(), summary: format!("Run: {command}"), ..Intent::default() };
        self.tx.plan_calls(worker, 0, &[NewCall { intent, fingerprint: 0, context: call, refusal: None }])
    }

    /// Of failures in a row, the chat hears the first, any that a person asked for, and that they pause the job.
    fn report_run(
        &mut self,
        job: &mut ScheduledJob,
        Ending { run, outcome, words, untrusted, .. }: Ending,
    ) -> Result<()> {
        let is_watched = std::mem::take(&mut job.is_watched);
        match outcome {
            RunOutcome::Done => {
                job.unconfirmed = Some(run);
                let is_output = matches!(job.action, JobAction::Command(_));
                let text =
                    if is_output { format!("{}\n{}", self.task.title(), verbatim(words.trim_end())) } else { words };
                self.say(text, untrusted, run)?;
                // Otherwise the next run looks whether this message arrived, and counts accordingly.
                if self.task.next_at.is_none() {
                    self.task.failures = 0;
                }
            }
            RunOutcome::Failed | RunOutcome::Cut => {
                self.task.failures += 1;
                let is_active = self.task.state == TaskState::Active;
                if self.task.failures == 1 || is_watched || !is_active {
                    // A command's output may be somebody else's. Why a prompt failed is in our own words.
                    let is_hidden =
                        matches!(job.action, JobAction::Command(_)) && !self.task.shows_work_at_home(self.tx)?;
                    let words = if is_hidden { format!("See: steadyclaw cron runs {}", self.task.id) } else { words };
                    self.tell_quoting(&format!("{} failed.", self.task.title()), &words, untrusted)?;
                }
                if self.task.failures >= MAX_FAILURES && is_active {
                    self.give_up(&format!("It has failed {MAX_FAILURES} times in a row."))?;
                }
            }
            _ => self.task.failures = 0,
        }
        Ok(())
    }

    fn give_up(&mut self, why: &str) -> Result<()> {
        let id = self.task.id;
        self.task.state = TaskState::Stuck;
        let text = format!(
            "{} is paused. {why} `/tasks {id}` shows its runs; `/tasks resume {id}` goes on.",
            self.task.title()
        );
        self.tell(notice(text))?;
        if self.task.scope == OWNER {
            return Ok(());
        }
        let scope = &self.task.scope;
        conversations::tell_owner(
            self.tx,
            notice(format!("Job {id} of `{scope}` is paused. {why} See `steadyclaw cron runs {id}`.")),
        )
    }
}
