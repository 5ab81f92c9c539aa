//! What becomes of a task when the clock has been set back since it was last dealt with, or
//! was behind when it was made.

use anyhow::Result;

use super::job::GRACE;
use super::records::{Next, Plan, ScheduledJob, TaskState, When};
use super::runs::{KEPT_RUNS, Run, RunOutcome};
use super::when::Calendar;
use super::{TaskTx, Timing, notice, records, runs, workers};
use crate::clock;
use crate::clock::{HOUR, Millis, SECOND};

/// A time that is this near and has had its run does not get another.
const SAME_OCCASION: Millis = 3 * HOUR;
/// A job that came this little before its time was not early.
const ON_TIME: Millis = 2 * SECOND;

impl TaskTx<'_, '_> {
    pub(super) fn follow_clock(&mut self) -> Result<()> {
        let (now, changed_at) = (self.tx.now, records::task_changed_at(self.tx, self.task.id)?);
        let step = changed_at - now;
        if step <= SECOND || self.task.state == TaskState::Cancelled {
            return Ok(());
        }
        match self.task.plan.clone() {
            Plan::Job(mut job) => {
                let was_ahead = clock::was_ahead(self.tx, changed_at)?;
                self.move_job_back(&mut job, was_ahead)?;
                self.task.plan = Plan::Job(job);
            }
            // A mission's wait keeps its length.
            Plan::Mission(mut mission) => {
                self.task.next_at = self.task.next_at.map(|at| at - step);
                if let Some(Next::At(at)) = &mut mission.next {
                    *at -= step;
                }
                self.task.plan = Plan::Mission(mission);
            }
            Plan::Child(_) => {}
        }
        Ok(())
    }

    fn move_job_back(&mut self, job: &mut ScheduledJob, was_ahead: bool) -> Result<()> {
        let (now, runs) = (self.tx.now, runs::list_runs(self.tx, self.task.id, KEPT_RUNS)?);
        if self.task.next_at.is_some() && job.made_at.map(|at| clock::was_ahead(self.tx, at)).transpose()? == Some(true)
        {
            self.read_start_again(job);
        }
        match (&job.when, self.task.next_at, runs.first()) {
            (&When::At(at), None, Some(run)) => {
                // It was on time if the clock ran up to it, and it is the clock that is wrong now.
                let came_by_a_leap = was_ahead || run.started_at - at > GRACE;
                let is_to_come = at > now + ON_TIME && job.made_at.is_none_or(|made_at| made_at <= now);
                if came_by_a_leap && is_to_come {
                    self.set_again(at)?;
                }
            }
            // As after a time sync.
            (_, _, Some(run)) if (0..=GRACE).contains(&(run.started_at - now)) => {}
            (When::Every { .. } | When::Cron(_), Some(next_at), _) => {
                // A schedule that cannot be read is reported when it is due.
                let Ok(calendar) = Calendar::of(job, self.settings.zone) else { return Ok(()) };
                let has_run = |at: &Millis| *at <= now + SAME_OCCASION && runs.iter().any(|run| is_run_for(run, *at));
                let from = job.made_at.filter(|at| at - now <= GRACE).map_or(now, |at| at.max(now));
                let mut times = std::iter::successors(calendar.after(from), |at| calendar.after(*at));
                self.task.next_at = Some(times.find(|at| !has_run(at)).map_or(next_at, |at| at.min(next_at)));
                if !was_ahead {
                    job.caught_up_until = job.caught_up_until.max(Some(next_at));
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// A job for one time is not due just because the clock has caught up with where it should have been.
    pub(super) fn follow_clock_forward(&mut self, job: &mut ScheduledJob) {
        let now = self.tx.now;
        let Some(fell_from) = job.made_behind.take_if(|fell_from| now >= *fell_from) else { return };
        if matches!(job.when, When::At(_)) && self.task.next_at.is_some_and(|at| at < fell_from && now - at > HOUR) {
            self.read_start_again(job);
        }
    }

    /// "In 20 minutes" was counted from a wrong time. Words that can no longer be read leave the job as it is.
    fn read_start_again(&mut self, job: &mut ScheduledJob) {
        let every = match &job.when {
            When::At(_) => None,
            When::Every { span, .. } => Some(span.to_string()),
            When::Cron(_) | When::OnDemand => return,
        };
        let timing = Timing { at: job.start_in_words.clone(), every, zone: job.zone.clone(), ..Timing::default() };
        if let Ok((when, first)) = timing.resolve(self.tx.now, self.settings.zone) {
            (job.when, job.made_at, self.task.next_at) = (when, Some(self.tx.now), first);
        }
    }

    /// Gives a job that ran early its one time back. If that run changed anything, only a person may repeat it.
    fn set_again(&mut self, at: Millis) -> Result<()> {
        (self.task.state, self.task.next_at, self.task.failures) = (TaskState::Active, Some(at), 0);
        if self.task.worker.map(|worker| workers::has_acted(self.tx, worker)).transpose()? != Some(true) {
            return Ok(());
        }
        self.task.state = TaskState::Paused;
        let (title, id, due) = (self.task.title(), self.task.id, self.time(at));
        self.tell(notice(format!(
            "{title} ran early, because the clock was wrong. `/tasks resume {id}` has it run again on {due}."
        )))
    }
}

pub fn is_run_for(run: &Run, time: Millis) -> bool {
    run.due_at == time && !matches!(run.outcome, RunOutcome::Missed | RunOutcome::Skipped)
}
