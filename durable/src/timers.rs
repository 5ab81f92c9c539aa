//! Things to do at a time. A timer is a row; firing it and deleting it are one transaction.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::clock::Millis;
use crate::sql::Json;
use crate::{Culprit, SessionId, Signal, Tx};

/// How many one transaction fires. Each step of a chat's answer may wait for one such transaction.
const FIRED_AT_ONCE: usize = 8;

/// A time that has come, whatever the clock is set to.
pub const AT_ONCE: Millis = 0;

/// The core's own timers. A feature has an enum of its own, whose variants have other names.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionTimer {
    /// Queue the session's deferred input again.
    Resume { session: SessionId },
    /// Send its held deliveries.
    Release { session: SessionId },
}

impl Tx<'_> {
    /// A timer is known by its JSON, so setting the same one again moves it.
    pub fn set_timer(&mut self, timer: &impl Serialize, due_at: Millis) -> Result<()> {
        self.set_timer_key(&serde_json::to_string(timer)?, due_at)
    }

    /// Leaves a timer alone that is due sooner.
    pub fn set_timer_by(&mut self, timer: &impl Serialize, latest: Millis) -> Result<()> {
        let set = "INSERT INTO timers (alarm, due_at) VALUES (?1, ?2)
                   ON CONFLICT (alarm) DO UPDATE SET due_at = ?2 WHERE timers.due_at > ?2";
        if self.execute(set, &[&Json(timer), &latest])? == 1 {
            self.signal(Signal::Timers);
        }
        Ok(())
    }

    pub fn clear_timer(&mut self, timer: &impl Serialize) -> Result<()> {
        self.execute("DELETE FROM timers WHERE alarm = ?1", &[&Json(timer)]).map(drop)
    }

    /// Fires a batch of the timers that are due, and returns when the next one is.
    ///
    /// `fire` sees each key first, for the timers that need more than the store. It says whether the timer was its own, and
    /// must then have set or cleared it. Another node may have done so just before.
    pub fn fire_timers(&mut self, fire: impl Fn(&mut Tx, &str) -> Result<bool>) -> Result<Option<Millis>> {
        let due = "SELECT alarm FROM timers WHERE due_at <= ?1 ORDER BY due_at LIMIT ?2";
        for key in self.all::<String>(due, &[&{ self.now }, &FIRED_AT_ONCE])? {
            self.blaming(
                || Culprit::Timer(key.clone()),
                |tx| if fire(tx, &key)? { Ok(()) } else { tx.fire_timer(&key) },
            )?;
        }
        self.one("SELECT MIN(due_at) FROM timers", &[])
    }

    fn fire_timer(&mut self, key: &str) -> Result<()> {
        ensure!(!key.contains(char::REPLACEMENT_CHARACTER), "its key is not text");
        if self.execute("DELETE FROM timers WHERE alarm = ?1 AND due_at <= ?2", &[&key, &{ self.now }])? == 0 {
            return Ok(());
        }
        match serde_json::from_str(key) {
            Ok(SessionTimer::Release { session }) => self.release_held(session),
            Ok(SessionTimer::Resume { session }) => self.resume_deferred(session),
            Err(_) => {
                let mut is_known = false;
                self.tell_features(|feature, tx| feature.timer_fired(tx, key).map(|is_its| is_known |= is_its))?;
                ensure!(is_known, "there is no such kind of timer");
                Ok(())
            }
        }
    }

    pub fn set_timer_key(&mut self, key: &str, due_at: Millis) -> Result<()> {
        self.signal(Signal::Timers);
        let set = "INSERT INTO timers (alarm, due_at) VALUES (?1, ?2) ON CONFLICT (alarm) DO UPDATE SET due_at = ?2";
        self.execute(set, &[&key, &due_at]).map(drop)
    }

    pub fn timer_due_at(&mut self, timer: &impl Serialize) -> Result<Option<Millis>> {
        self.maybe("SELECT due_at FROM timers WHERE alarm = ?1", &[&Json(timer)])
    }

    /// A key with a damaged byte is not read as it is stored, so that one is found by its place among the timers.
    pub(crate) fn delete_failed_timer(&mut self, key: &str) -> Result<()> {
        if !key.contains(char::REPLACEMENT_CHARACTER) {
            return self.execute("DELETE FROM timers WHERE alarm = ?1", &[&key]).map(drop);
        }
        let place = self.all::<String>("SELECT alarm FROM timers ORDER BY alarm", &[])?.iter().position(|it| it == key);
        let delete = "DELETE FROM timers WHERE alarm = (SELECT alarm FROM timers ORDER BY alarm LIMIT 1 OFFSET ?1)";
        place.into_iter().try_for_each(|place| self.execute(delete, &[&place]).map(drop))
    }
}
