//! Things to do at a time. A timer is a row; firing it and deleting it are one transaction.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::sql::Json;
use super::{CLAIM_BATCH, Signal, Tx};
use crate::clock::{HOUR, Millis};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Alarm {
    /// Queue again the input that a daily cap held back.
    Resume { session: i64 },
    /// Delete what has outlived its retention period.
    Sweep,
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

    /// At a start: makes sure of a sweep, and ends waits that a changed config may have made needless.
    pub fn reset_timers(&mut self) -> Result<()> {
        self.execute(
            "INSERT INTO timers (alarm, due_at) VALUES (?1, ?2) ON CONFLICT DO NOTHING",
            &[&Json(Alarm::Sweep), &(self.now + HOUR)],
        )?;
        self.execute(r#"UPDATE timers SET due_at = ?1 WHERE alarm LIKE '{"resume"%'"#, &[&{ self.now }])?;
        self.execute(
            "UPDATE sessions SET due_at = ?1 WHERE due_at > ?1 AND failures > 0 AND claims = 0",
            &[&{ self.now }],
        )
        .map(drop)
    }

    /// Fires a batch of the timers that are due, and returns when the next one is.
    pub fn fire_timers(&mut self) -> Result<Option<Millis>> {
        let due: Vec<Json<Alarm>> = self.all(
            "DELETE FROM timers WHERE due_at <= ?1
                AND alarm IN (SELECT alarm FROM timers WHERE due_at <= ?1 ORDER BY due_at LIMIT ?2)
             RETURNING alarm",
            &[&{ self.now }, &CLAIM_BATCH],
        )?;
        for Json(alarm) in due {
            match alarm {
                Alarm::Resume { session } => self.resume_deferred(session)?,
                Alarm::Sweep => self.sweep()?,
            }
        }
        self.one("SELECT MIN(due_at) FROM timers", &[])
    }
}
