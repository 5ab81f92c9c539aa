//! Things to do at a time. A timer is a row; firing it and deleting it are one transaction.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::sql::Json;
use super::{Culprit, Signal, Tx};
use crate::clock::{HOUR, Millis};

/// How many one transaction fires. Each step of a chat's answer may wait for one such transaction.
const FIRED_AT_ONCE: usize = 8;

/// A time that has come, whatever the clock is set to.
pub(super) const AT_ONCE: Millis = 0;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Alarm {
    /// Queue again the input that a daily cap or a subscription's pace held back.
    Resume { session: i64 },
    /// Delete what has outlived its retention period.
    Sweep,
    /// Delete the API's one-off sessions that have ended.
    Tidy,
    /// Send what the quiet hours held back.
    Release { session: i64 },
    /// Have the scheduler look at a task.
    Task(i64),
    /// Stop waiting for a RAP server's result.
    Overdue { call: i64 },
}

impl Tx<'_> {
    pub(super) fn set_timer(&mut self, alarm: &Alarm, due_at: Millis) -> Result<()> {
        self.signal(Signal::Timers);
        self.execute(
            "INSERT INTO timers (alarm, due_at) VALUES (?1, ?2) ON CONFLICT (alarm) DO UPDATE SET due_at = ?2",
            &[&Json(alarm), &due_at],
        )
        .map(drop)
    }

    /// Leaves a timer alone that is due sooner.
    pub(super) fn set_timer_by(&mut self, alarm: &Alarm, latest: Millis) -> Result<()> {
        let set = "INSERT INTO timers (alarm, due_at) VALUES (?1, ?2)
                   ON CONFLICT (alarm) DO UPDATE SET due_at = ?2 WHERE timers.due_at > ?2";
        if self.execute(set, &[&Json(alarm), &latest])? == 1 {
            self.signal(Signal::Timers);
        }
        Ok(())
    }

    pub(super) fn clear_timer(&mut self, alarm: &Alarm) -> Result<()> {
        self.execute("DELETE FROM timers WHERE alarm = ?1", &[&Json(alarm)]).map(drop)
    }

    /// At a start: makes sure of a sweep, and ends waits that a changed config may have made needless.
    pub fn reset_timers(&mut self) -> Result<()> {
        self.follow_clock()?;
        self.execute(
            "INSERT INTO timers (alarm, due_at) VALUES (?1, ?2) ON CONFLICT DO NOTHING",
            &[&Json(Alarm::Sweep), &(self.now + HOUR)],
        )?;
        // Not where a slice has crashed: it must run again on the same input.
        let deferred = "SELECT DISTINCT session FROM inbox
                        WHERE state = 'deferred' AND (SELECT claims FROM sessions WHERE id = session) = 0";
        for session in self.all(deferred, &[])? {
            self.set_timer(&Alarm::Resume { session }, self.now)?;
        }
        self.execute(
            "UPDATE sessions SET due_at = ?1 WHERE due_at > ?1 AND failures > 0 AND claims = 0",
            &[&{ self.now }],
        )
        .map(drop)
    }

    /// Fires a batch of the timers that are due, and returns when the next one is.
    /// `tend` is given a task, whose timer it must set or clear. Another node may have done so just before.
    pub fn fire_timers(&mut self, tend: impl Fn(&mut Tx, i64) -> Result<()>) -> Result<Option<Millis>> {
        let due = "SELECT alarm FROM timers WHERE due_at <= ?1 ORDER BY due_at LIMIT ?2";
        for key in self.all::<String>(due, &[&{ self.now }, &FIRED_AT_ONCE])? {
            self.blaming(|| Culprit::Timer(key.clone()), |tx| tx.fire_timer(&key, &tend))?;
        }
        self.one("SELECT MIN(due_at) FROM timers", &[])
    }

    fn fire_timer(&mut self, key: &str, tend: impl Fn(&mut Tx, i64) -> Result<()>) -> Result<()> {
        let take = "DELETE FROM timers WHERE alarm = ?1 AND due_at <= ?2";
        match serde_json::from_str(key)? {
            Alarm::Task(task) => self.blaming(|| Culprit::Task(task), |tx| tend(tx, task)),
            _ if self.execute(take, &[&key, &{ self.now }])? == 0 => Ok(()),
            Alarm::Release { session } => self.release_held(session),
            Alarm::Resume { session } => self.resume_deferred(session),
            Alarm::Overdue { call } => self.end_if_overdue(call),
            Alarm::Sweep => self.look_at_clock().and_then(|()| self.sweep()),
            Alarm::Tidy => self.tidy_requests(),
        }
    }
}
