//! A clock that leaps forward or is set back.
//!
//! A leap looks just like downtime. So what is due is done at once, and is put right if the clock comes back. But
//! nothing is deleted or given up until the clock has kept to its new course for a day.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::faults::unless_damaged;
use super::sql::Json;
use super::timers::AT_ONCE;
use super::{Alarm, Signal, Tx};
use crate::clock::{DAY, HOUR, MINUTE, Millis, SECOND};

/// The daily sweep looks at the clock. A longer gap between two looks is a leap, or downtime.
const USUAL_GAP: Millis = DAY + 2 * HOUR;
/// After a longer gap than this, a look does not even confirm the one before it.
const LONG_GAP: Millis = 7 * DAY;
/// A clock that has stayed back for this long was right to go back.
const BACK_FOR_GOOD: Millis = 30 * DAY;

/// The times from which rows grow old, as (table, column).
const STAMPS: [(&str, &str); 10] = [
    ("seen", "at"),
    ("blobs", "at"),
    ("effects", "since"),
    ("invocations", "since"),
    ("notifications", "at"),
    ("inbox", "since"),
    ("parked", "since"),
    ("sessions", "active_at"),
    ("pairings", "at"),
    ("invitations", "at"),
];

/// What the store knows of its clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Course {
    /// What it showed at the last look.
    seen_at: Millis,
    /// A time that has surely come.
    trusted: Millis,
    /// It went back beyond a time that was trusted, and may yet return.
    fall: Option<Period>,
    /// It did return. Rows with a time in this period may have been written as late as its end.
    doubt: Option<Period>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Period {
    from: Millis,
    until: Millis,
}

impl Course {
    fn starting(at: Millis) -> Self {
        Self { seen_at: at, trusted: at, fall: None, doubt: None }
    }

    fn look(&mut self, now: Millis) {
        self.trusted = match now - self.seen_at {
            ..DAY => return,
            DAY..=USUAL_GAP => now,
            gap if gap <= LONG_GAP => self.seen_at,
            // So that a machine which is seldom on still sweeps in the end.
            _ => self.seen_at.min(self.trusted + DAY),
        };
        self.seen_at = now;
        if let Some(fall) = self.fall.take_if(|fall| now >= fall.until) {
            self.doubt = Some(Period { from: self.doubt.map_or(fall.from, |it| it.from.min(fall.from)), until: now });
        }
        self.fall = self.fall.filter(|fall| self.trusted - fall.from < BACK_FOR_GOOD);
    }

    fn go_back(&mut self, now: Millis) {
        if self.trusted - now > HOUR {
            self.fall = Some(Period { from: now, until: self.latest_trusted() });
        }
        (self.seen_at, self.trusted) = (self.seen_at.min(now), self.trusted.min(now));
    }

    fn latest_trusted(&self) -> Millis {
        self.fall.map_or(self.trusted, |fall| fall.until.max(self.trusted))
    }

    /// Only a clock that had leapt can have shown a later time than this.
    fn horizon(&self, now: Millis) -> Millis {
        (self.latest_trusted() + USUAL_GAP).max(now)
    }

    fn expired_before(&self, now: Millis, age: Millis) -> Millis {
        let is_steady = self.trusted == self.seen_at && now - self.seen_at <= USUAL_GAP;
        let before = if is_steady { now } else { self.trusted.min(now) } - age;
        self.doubt.filter(|doubt| before < doubt.until).map_or(before, |doubt| before.min(doubt.from))
    }
}

impl Tx<'_> {
    /// Rows from before this time are surely older than `age`. Whatever deletes or gives up by age asks here.
    pub fn expired_before(&mut self, age: Millis) -> Result<Millis> {
        Ok(self.course()?.expired_before(self.now, age))
    }

    /// Whether `stamp` was read from a clock that had leapt ahead, and has come back since.
    pub fn was_ahead(&mut self, stamp: Millis) -> Result<bool> {
        Ok(stamp > self.course()?.horizon(self.now))
    }

    /// The trusted time that the clock has fallen behind, if it has.
    pub fn clock_is_behind(&mut self) -> Result<Option<Millis>> {
        Ok(Some(self.course()?.latest_trusted()).filter(|trusted| trusted - self.now > HOUR))
    }

    /// For the daily sweep.
    pub(super) fn look_at_clock(&mut self) -> Result<()> {
        let mut course = self.course()?;
        let had_fallen = course.fall.is_some();
        course.look(self.now);
        if had_fallen && course.fall.is_none() {
            self.restamp(course.horizon(self.now))?;
        }
        self.keep_course(&course)
    }

    /// Brings back all that seems far off, since the clock may have been set back.
    pub fn follow_clock(&mut self) -> Result<()> {
        let mut course = self.course()?;
        let (now, horizon) = (self.now, course.horizon(self.now));
        self.follow_with_timers()?;
        if course.seen_at > horizon {
            self.restamp(horizon)?;
        }
        course.go_back(now);
        self.keep_course(&course)?;
        // The rare long wait that was meant, as after a refused key, is begun again by the attempt.
        for queue in ["sessions", "effects", "deliveries", "compactions"] {
            let hurry = format!("UPDATE {queue} SET due_at = ?1 WHERE due_at > ?2");
            if self.execute(&hurry, &[&now, &(now + MINUTE)])? > 0 {
                self.signal(Signal::Rescan);
            }
        }
        Ok(())
    }

    fn follow_with_timers(&mut self) -> Result<()> {
        let now = self.now;
        // The scheduler knows what becomes of each.
        for task in self.all("SELECT id FROM tasks WHERE since > ?1", &[&(now + SECOND)])? {
            self.set_timer(&Alarm::Task(task), AT_ONCE)?;
        }
        let calls = "SELECT effect, since FROM invocations WHERE state = 'waiting' AND since > ?1";
        for (call, since) in self.all::<(i64, Millis)>(calls, &[&(now + SECOND)])? {
            let (deadline, step) = (Json(Alarm::Overdue { call }), since - now);
            self.execute("UPDATE timers SET due_at = due_at - ?2 WHERE alarm = ?1", &[&deadline, &step])?;
            self.execute("UPDATE invocations SET since = ?2 WHERE effect = ?1 AND state = 'waiting'", &[&call, &now])?;
            self.signal(Signal::Timers);
        }
        // The others are never set for more than a day. A damaged one is left to be dealt with when it fires.
        let far_off = "SELECT alarm, due_at FROM timers WHERE due_at > ?1 AND alarm NOT LIKE '{\"task\"%'";
        for (alarm, due_at) in self.all::<(String, Millis)>(far_off, &[&(now + USUAL_GAP)])? {
            match serde_json::from_str(&alarm) {
                // It keeps its time of day, which is the end of the quiet hours.
                Ok(alarm @ Alarm::Release { .. }) => self.set_timer(&alarm, now + (due_at - now) % DAY)?,
                Ok(alarm @ (Alarm::Resume { .. } | Alarm::Tidy)) => self.set_timer(&alarm, now)?,
                Ok(Alarm::Sweep) => self.set_timer(&Alarm::Sweep, now + DAY)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// What was written while the clock was ahead grows old from now, and waits no longer.
    fn restamp(&mut self, horizon: Millis) -> Result<()> {
        let params: super::Params = &[&{ self.now }, &horizon];
        for (table, column) in STAMPS {
            self.execute(&format!("UPDATE {table} SET {column} = ?1 WHERE {column} > ?2"), params)?;
        }
        // A delivery's time is part of its key against repeats, so it stays while an attempt is in doubt.
        self.execute(
            "UPDATE deliveries SET since = ?1 WHERE since > ?2 AND (parked = 1 OR (maybe_sent = 0 AND epoch IS NULL))",
            params,
        )?;
        self.execute("UPDATE requests SET expires_at = expires_at - at + ?1, at = ?1 WHERE at > ?2", params)?;
        self.execute("UPDATE invocations SET paced_until = ?1 WHERE paced_until > ?2", params)?;
        let rests = "UPDATE sessions SET compact_after = 0 WHERE compact_after > ?1 AND compact_after < ?2";
        self.execute(rests, &[&horizon, &Millis::MAX]).map(drop)
    }

    fn course(&mut self) -> Result<Course> {
        let body: Option<String> = self.maybe("SELECT body FROM clock", &[])?;
        if let Some(course) = body.and_then(|body| unless_damaged("the record of the clock", &body)) {
            return Ok(course);
        }
        // A store of an older version tells of its last sweep by the time of the next.
        let sweep: Option<Millis> = self.maybe("SELECT due_at FROM timers WHERE alarm = ?1", &[&Json(Alarm::Sweep)])?;
        Ok(Course::starting(sweep.map_or(self.now, |at| self.now.min(at - DAY))))
    }

    fn keep_course(&mut self, course: &Course) -> Result<()> {
        let keep = "INSERT INTO clock (id, body) VALUES (1, ?1) ON CONFLICT (id) DO UPDATE SET body = ?1";
        self.execute(keep, &[&Json(course)]).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The day before which rows are 30 days old, once the clock has shown these days.
    fn expired_after(days: impl IntoIterator<Item = i64>) -> i64 {
        let (mut course, mut now) = (Course::starting(0), 0);
        for day in days {
            now = day * DAY;
            course.go_back(now);
            course.look(now);
        }
        course.expired_before(now, 30 * DAY) / DAY
    }

    #[test]
    fn a_leap_counts_only_once_the_clock_has_gone_on_from_it() {
        assert_eq!(expired_after(1..=40), 10);
        assert_eq!(expired_after([40]), -30);
        assert_eq!(expired_after([40, 80]), -29);
        assert_eq!(expired_after([40, 0, 1]), -29);
        assert_eq!(expired_after([40, 41]), 11);
        assert_eq!(expired_after([40, 43]), 10);
    }

    #[test]
    fn what_was_written_while_the_clock_was_behind_gets_its_full_time() {
        assert_eq!(expired_after([-100, -99].into_iter().chain(2..32)), -100);
        assert_eq!(expired_after([-100, -99].into_iter().chain(2..=32)), 2);
    }
}
