//! How long things are kept. Only the transcript, posts, memory, people, devices and grants are kept for good.

use anyhow::Result;
use jiff::tz::TimeZone;
use tools::Output;

use super::timers::Alarm;
use super::{EffectState, Tx};
use crate::clock::{self, DAY, Millis};

/// Longer than any platform repeats an event or backfills.
const MONTH: Millis = 30 * DAY;
const AUDIT_LOG: Millis = 90 * DAY;
const USAGE: Millis = 400 * DAY;
/// The most rows that one statement deletes, so that a sweep never holds up a reply for long.
const BATCH: usize = 500;

/// Each deletes up to ?2 rows from before ?1.
const EXPIRIES: &[(Millis, &str)] = &[
    (MONTH, "DELETE FROM seen WHERE key IN (SELECT key FROM seen WHERE at < ?1 LIMIT ?2)"),
    (MONTH, "DELETE FROM blobs WHERE name IN (SELECT name FROM blobs WHERE at < ?1 LIMIT ?2)"),
    (AUDIT_LOG, "DELETE FROM effects WHERE id IN (SELECT id FROM effects WHERE open = 0 AND since < ?1 LIMIT ?2)"),
    (
        AUDIT_LOG,
        "DELETE FROM invocations WHERE id IN
            (SELECT id FROM invocations WHERE state NOT IN ('waiting', 'subscribed') AND since < ?1 LIMIT ?2)",
    ),
    (DAY, "DELETE FROM notifications WHERE id IN (SELECT id FROM notifications WHERE at < ?1 LIMIT ?2)"),
    (MONTH, "DELETE FROM deliveries WHERE id IN (SELECT id FROM deliveries WHERE parked = 1 AND since < ?1 LIMIT ?2)"),
    (
        MONTH,
        "DELETE FROM inbox WHERE id IN
            (SELECT id FROM inbox WHERE state IN ('parked', 'stopped', 'quiet') AND since < ?1 LIMIT ?2)",
    ),
    (MONTH, "DELETE FROM parked WHERE id IN (SELECT id FROM parked WHERE kind = 'event' AND since < ?1 LIMIT ?2)"),
];

impl Tx<'_> {
    pub(super) fn sweep(&mut self) -> Result<()> {
        let a_month_ago = self.expired_before(MONTH)?;
        let mut most = self.give_up_waiting(a_month_ago)?.max(self.expire_tasks(a_month_ago, BATCH)?);
        for (age, delete) in EXPIRIES {
            let before = self.expired_before(*age)?;
            most = most.max(self.execute(delete, &[&before, &BATCH])?);
        }
        most = most.max(self.delete_unused_sessions(self.now - MONTH, BATCH)?);
        self.tidy_requests()?;
        let oldest_day = clock::day(self.expired_before(USAGE)?, &TimeZone::UTC);
        self.execute("DELETE FROM usage WHERE day < ?1", &[&oldest_day])?;
        let oldest_code = self.expired_before(super::CODE_LIFETIME)?;
        self.execute("DELETE FROM pairings WHERE at < ?1", &[&oldest_code])?;
        self.set_timer(&Alarm::Sweep, self.now + if most == BATCH { 50 } else { DAY })
    }

    /// Ends month-old waits for an approval or for a channel. Returns the larger of the two counts.
    fn give_up_waiting(&mut self, before: Millis) -> Result<usize> {
        let params: super::Params = &[&before, &BATCH];
        let unanswered: Vec<(i64, i64)> = self.all(
            "SELECT id, session FROM effects WHERE open = 1 AND since < ?1 AND state = 'awaiting'
             LIMIT ?2 /* FOR UPDATE */",
            params,
        )?;
        for &(id, session) in &unanswered {
            self.lock_session(session)?;
            self.end_effect(id, EffectState::Denied, &Output::failed("Nobody approved this within 30 days."))?;
        }
        let unsent: Vec<(i64, i64)> = self.all(
            "SELECT id, session FROM deliveries WHERE parked = 0 AND epoch IS NULL AND since < ?1
             LIMIT ?2 /* FOR UPDATE */",
            params,
        )?;
        for &(id, session) in &unsent {
            self.lock_session(session)?;
            self.park_delivery(id, session, "its channel could not be reached for 30 days")?;
        }
        Ok(unanswered.len().max(unsent.len()))
    }
}
