//! Keeps the store from growing without bound, whatever the clock does.

mod sweep;

use anyhow::Result;
use durable::{Culprit, FailedRow, Feature, SessionTimer, Tx};

use crate::api::ApiTimer;
use crate::clock::{DAY, HOUR, Millis, SweepTimer, USUAL_GAP};
use crate::{api, clock, context, rap};

/// Sweeps once a day, and follows the clock.
pub struct HousekeepingFeature;

impl Feature for HousekeepingFeature {
    fn timer_fired(&self, tx: &mut Tx, key: &str) -> Result<bool> {
        let Ok(SweepTimer::Sweep) = serde_json::from_str(key) else { return Ok(false) };
        if let Some(horizon) = clock::look_at_clock(tx)? {
            restamp_all(tx, horizon)?;
        }
        sweep::sweep(tx).map(|()| true)
    }

    fn clock_set_back(&self, tx: &mut Tx) -> Result<()> {
        bring_timers_back(tx)?;
        clock::note_step_back(tx)?.into_iter().try_for_each(|horizon| restamp_all(tx, horizon))
    }

    /// A sweep that fails is tried again the next day.
    fn row_failed(&self, tx: &mut Tx, failure: &FailedRow) -> Result<()> {
        match failure.culprit {
            Culprit::Timer(key) if serde_json::from_str::<SweepTimer>(key).is_ok() => {
                tx.set_timer_key(key, tx.now + DAY)
            }
            _ => Ok(()),
        }
    }
}

/// At a start and after a reload: follows the clock, makes sure of a sweep, and ends waits that a changed config may have
/// made needless.
pub fn reset_timers(tx: &mut Tx) -> Result<()> {
    tx.follow_clock()?;
    if tx.timer_due_at(&SweepTimer::Sweep)?.is_none() {
        tx.set_timer(&SweepTimer::Sweep, tx.now + HOUR)?;
    }
    tx.end_waits()
}

/// Only a task's timer is ever set for more than a day, so any other that is further off was set while the clock was ahead.
fn bring_timers_back(tx: &mut Tx) -> Result<()> {
    let far_off = "SELECT alarm, due_at FROM timers WHERE due_at > ?1 AND alarm NOT LIKE '{\"task\"%'";
    let now = tx.now;
    for (key, due_at) in tx.all::<(String, Millis)>(far_off, &[&(now + USUAL_GAP)])? {
        let due_at = match serde_json::from_str(&key) {
            // It keeps its time of day, which is the end of the quiet hours.
            Ok(SessionTimer::Release { .. }) => now + (due_at - now) % DAY,
            Ok(SessionTimer::Resume { .. }) => now,
            Err(_) if serde_json::from_str::<ApiTimer>(&key).is_ok() => now,
            Err(_) if serde_json::from_str::<SweepTimer>(&key).is_ok() => now + DAY,
            Err(_) => continue,
        };
        tx.set_timer_key(&key, due_at)?;
    }
    Ok(())
}

/// What was written while the clock was ahead of `horizon` grows old from now, and waits no longer.
fn restamp_all(tx: &mut Tx, horizon: Millis) -> Result<()> {
    tx.restamp(horizon)?;
    api::restamp_requests(tx, horizon)?;
    rap::end_pauses_after(tx, horizon)?;
    context::end_rests_after(tx, horizon)
}
