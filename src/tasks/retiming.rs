//! The times of a job that is edited. What the edit leaves open is taken from the times that it had.

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;

use super::phrases::{self, Meaning, USUAL_TIME, is_whole_days};
use super::records::{ScheduledJob, When};
use super::when::{Calendar, Timing, interval, moment};
use crate::clock;
use crate::clock::Millis;

impl Timing {
    pub fn is_empty(&self) -> bool {
        [&self.at, &self.every, &self.cron, &self.zone].iter().all(|part| part.is_none()) && !self.on_demand
    }

    /// The whole schedule of `job` after this change. A time of day alone keeps the job's days, days alone keep its
    /// time of day, and a zone alone keeps both. `zone` is the agent's.
    pub(super) fn in_place_of(
        &self,
        job: &ScheduledJob,
        next_at: Option<Millis>,
        now: Millis,
        zone: &TimeZone,
    ) -> Result<Self, String> {
        let former_zone = Calendar::of(job, zone).map_or_else(|_| zone.clone(), |calendar| calendar.zone);
        let local = |at| clock::zoned(at, &former_zone).datetime();
        let (start, every, cron) = match &job.when {
            When::At(at) => (Some(local(*at)), None, None),
            When::Every { span, from, skipped } => (Some(skipped.unwrap_or(local(*from))), Some(*span), None),
            When::Cron(cron) => (None, None, Some(cron.clone())),
            When::OnDemand => (None, None, None),
        };
        let (next, asked) = (next_at.map(local), Self { zone: self.zone.clone().or(job.zone.clone()), ..self.clone() });
        let usual = next.or(start).map_or(USUAL_TIME, DateTime::time);
        let zone = asked.own_zone(zone)?;
        let former = Self {
            at: start.map(|start| start.to_string()),
            every: every.map(|span| span.to_string()),
            cron,
            zone: asked.zone.clone(),
            on_demand: matches!(job.when, When::OnDemand),
        };
        let whole = match (&self.at, &self.every, &self.cron) {
            (None, None, None) if !self.on_demand => former,
            (Some(at), None, None) if let Some(time) = phrases::time_of_day(at) => {
                let same_day = start.map(|start| start.date().to_datetime(time).to_string());
                let is_to_come = |at: &String| moment(at, now, &zone).is_ok_and(|at| at > now);
                match &job.when {
                    When::Cron(cron) => Self { cron: Some(cron_at(cron, time)?), ..former },
                    When::Every { span, .. } if is_whole_days(*span) => Self { at: same_day, ..former },
                    When::Every { .. } => Self { at: asked.at, ..former },
                    _ => Self { at: same_day.filter(is_to_come).or(asked.at.clone()), ..asked },
                }
            }
            (Some(at), None, None)
                if let Ok(Meaning::OnceAtLocal(at)) =
                    phrases::understand(at, false, usual, &clock::zoned(now, &zone))
                    && at.time() == usual =>
            {
                Self { at: Some(at.to_string()), ..asked }
            }
            (None, Some(every), None) if interval(every).is_ok_and(is_whole_days) => {
                Self { at: next.map(|next| next.to_string()), ..asked }
            }
            _ => asked,
        };
        whole.in_plain_terms(usual, now, &zone)
    }
}

/// The same days at another time, if the expression names its times of day.
fn cron_at(expression: &str, time: Time) -> Result<String, String> {
    let is_fixed = |field: &str| field.chars().all(|c| c.is_ascii_digit());
    match Vec::from_iter(expression.split(' '))[..] {
        [minute, hour, day, month, weekday] if is_fixed(minute) && is_fixed(hour) => {
            Ok(format!("{} {} {day} {month} {weekday}", time.minute(), time.hour()))
        }
        _ => {
            Err(format!("Its schedule `{expression}` has no one time of day. Give a whole schedule in every or cron."))
        }
    }
}
