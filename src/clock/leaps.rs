//! A clock that leaps forward or is set back.
//!
//! A leap looks just like downtime. So what is due is done at once, and is put right if the clock comes back. But
//! nothing is deleted or given up until the clock has kept to its new course for a day.

use anyhow::Result;
use durable::Tx;
use durable::sql::Json;
use serde::{Deserialize, Serialize};

use crate::clock::{DAY, HOUR, Millis};
use crate::damaged::unless_damaged;

/// The daily sweep looks at the clock. A longer gap between two looks is a leap, or downtime.
pub const USUAL_GAP: Millis = DAY + 2 * HOUR;
/// After a longer gap than this, a look does not even confirm the one before it.
const LONG_GAP: Millis = 7 * DAY;
/// A clock that has stayed back for this long was right to go back.
const BACK_FOR_GOOD: Millis = 30 * DAY;

/// The timer of the daily sweep, which is also the daily look at the clock.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SweepTimer {
    /// Delete what has outlived its time.
    Sweep,
}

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

/// Rows from before this time are surely older than `age`. Whatever deletes or gives up by age asks here.
pub fn expired_before(tx: &mut Tx, age: Millis) -> Result<Millis> {
    Ok(load_course(tx)?.expired_before(tx.now, age))
}

/// Whether `stamp` was read from a clock that had leapt ahead, and has come back since.
pub fn was_ahead(tx: &mut Tx, stamp: Millis) -> Result<bool> {
    Ok(stamp > load_course(tx)?.horizon(tx.now))
}

/// The trusted time that the clock has fallen behind, if it has.
pub fn clock_is_behind(tx: &mut Tx) -> Result<Option<Millis>> {
    Ok(Some(load_course(tx)?.latest_trusted()).filter(|trusted| trusted - tx.now > HOUR))
}

/// For the daily sweep. If the clock has returned from a fall, returns the time after which stamps are wrong.
pub fn look_at_clock(tx: &mut Tx) -> Result<Option<Millis>> {
    let mut course = load_course(tx)?;
    let had_fallen = course.fall.is_some();
    course.look(tx.now);
    keep_course(tx, &course)?;
    Ok((had_fallen && course.fall.is_none()).then(|| course.horizon(tx.now)))
}

fn load_course(tx: &mut Tx) -> Result<Course> {
    let body: Option<String> = tx.maybe("SELECT body FROM clock", &[])?;
    if let Some(course) = body.and_then(|body| unless_damaged("the record of the clock", &body)) {
        return Ok(course);
    }
    // A store of an older version tells of its last sweep by the time of the next.
    let sweep: Option<Millis> = tx.maybe("SELECT due_at FROM timers WHERE alarm = ?1", &[&Json(SweepTimer::Sweep)])?;
    Ok(Course::starting(sweep.map_or(tx.now, |at| tx.now.min(at - DAY))))
}

fn keep_course(tx: &mut Tx, course: &Course) -> Result<()> {
    let keep = "INSERT INTO clock (id, body) VALUES (1, ?1) ON CONFLICT (id) DO UPDATE SET body = ?1";
    tx.execute(keep, &[&Json(course)]).map(drop)
}

/// For a clock that may have been set back. If it had leapt ahead, returns the time after which stamps are wrong.
pub fn note_step_back(tx: &mut Tx) -> Result<Option<Millis>> {
    let mut course = load_course(tx)?;
    let leapt_beyond = Some(course.horizon(tx.now)).filter(|horizon| course.seen_at > *horizon);
    course.go_back(tx.now);
    keep_course(tx, &course).map(|()| leapt_beyond)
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
