//! What becomes of a job that has no zone of its own when the agent's zone changes.

use anyhow::Result;
use durable::{AT_ONCE, Tx};
use jiff::tz::TimeZone;

use super::phrases::is_whole_days;
use super::records::{ScheduledJob, When};
use super::runs::KEPT_RUNS;
use super::set_back::is_run_for;
use super::when::{Calendar, zone_named};
use super::{TaskId, TaskTimer, TaskTx, runs};
use crate::clock;
use crate::clock::Millis;

/// The system's zone may have no name.
pub fn zone_name(zone: &TimeZone) -> &str {
    zone.iana_name().unwrap_or("local time")
}

/// Has the scheduler look at the jobs that follow the agent's zone, and whose times were worked out in another.
pub fn wake_jobs_of_former_zones(tx: &mut Tx, zone: &TimeZone) -> Result<()> {
    // The JSON is matched as text, so that a start parses no job, and a damaged one cannot fail it.
    let stale = r#"SELECT id FROM tasks WHERE kind = 'job' AND ended = 0 AND body LIKE '%"zone":null%'
        AND body NOT LIKE ?1"#;
    let current = format!(r#"%"agent_zone":"{}"%"#, zone_name(zone));
    let stale: Vec<TaskId> = tx.all(stale, &[&current])?;
    stale.into_iter().try_for_each(|task| tx.set_timer(&TaskTimer::Task(task), AT_ONCE))
}

impl TaskTx<'_, '_> {
    /// Keeps a repeating job at its time of day. A time that is overdue has its run first.
    pub(super) fn follow_zone(&mut self, job: &mut ScheduledJob) -> Result<()> {
        let (now, zone) = (self.tx.now, self.settings.zone);
        if self.task.next_at.is_some_and(|at| at <= now) {
            return Ok(());
        }
        let Some(former) = job.agent_zone.replace(zone_name(zone).to_owned()) else { return Ok(()) };
        if former == zone_name(zone) || job.zone.is_some() || self.task.next_at.is_none() {
            return Ok(());
        }
        // Nothing can be converted from a zone that had no name.
        let former = zone_named(&former).unwrap_or_else(|_| zone.clone());
        // A schedule that cannot be read is reported when it is due.
        let Ok(former_next) = Calendar::of(job, &former).map(|calendar| calendar.after(now)) else { return Ok(()) };
        match &mut job.when {
            When::Cron(_) => {}
            When::Every { span, from, .. } if is_whole_days(*span) => {
                *from = same_local_time(*from, &former, zone).unwrap_or(*from);
            }
            _ => return Ok(()),
        }
        let Ok(calendar) = Calendar::of(job, zone) else { return Ok(()) };
        let runs = runs::list_runs(self.tx, self.task.id, KEPT_RUNS)?;
        // Further west, a time of day that has had its run comes again.
        let is_repeat = |at: Millis| {
            former_next.is_some_and(|next| at < next)
                && same_local_time(at, zone, &former).is_some_and(|then| runs.iter().any(|run| is_run_for(run, then)))
        };
        let mut times = std::iter::successors(calendar.after(now), |at| calendar.after(*at));
        self.task.next_at = times.find(|at| !is_repeat(*at));
        Ok(())
    }
}

/// When the clocks in `to` show what those in `from` show at `at`.
fn same_local_time(at: Millis, from: &TimeZone, to: &TimeZone) -> Option<Millis> {
    Some(to.to_timestamp(clock::zoned(at, from).datetime()).ok()?.as_millisecond())
}
