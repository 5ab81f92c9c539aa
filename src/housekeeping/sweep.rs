//! How long things are kept. Only the transcript, posts, memory, people, devices and grants are kept for good.

use anyhow::Result;
use durable::{CallId, CallState, DeliveryId, MONTH, NO_SCOPE, SessionId, Tx};
use jiff::tz::TimeZone;
use tools::Output;

use super::SweepTimer;
use crate::clock::{DAY, Millis};
use crate::{access, api, clock, queue, tasks, usage};

const USAGE: Millis = 400 * DAY;
/// The most rows that one statement deletes, so that a sweep never holds up a reply for long.
const BATCH: usize = 500;

pub fn sweep(tx: &mut Tx) -> Result<()> {
    queue::find_strays(tx)?;
    let a_month_ago = clock::expired_before(tx, MONTH)?;
    let most = (give_up_waiting(tx, a_month_ago)?)
        .max(tasks::expire_tasks(tx, a_month_ago, BATCH)?)
        .max(tx.delete_expired(clock::expired_before, BATCH)?)
        .max(delete_unused_sessions(tx, a_month_ago, BATCH)?);
    api::tidy_requests(tx)?;
    let oldest_day = clock::day(clock::expired_before(tx, USAGE)?, &TimeZone::UTC);
    usage::expire_usage(tx, &oldest_day)?;
    access::expire_pairing_codes(tx)?;
    tx.set_timer(&SweepTimer::Sweep, tx.now + if most == BATCH { 50 } else { DAY })
}

/// Ends month-old waits for an approval or for a channel. Returns the larger of the two counts.
fn give_up_waiting(tx: &mut Tx, before: Millis) -> Result<usize> {
    let params: durable::sql::Params = &[&before, &BATCH];
    let unanswered: Vec<(CallId, SessionId)> = tx.all(
        "SELECT id, session FROM effects WHERE open = 1 AND since < ?1 AND state = 'awaiting'
         LIMIT ?2 /* FOR UPDATE */",
        params,
    )?;
    for &(id, session) in &unanswered {
        tx.lock_session(session)?;
        tx.end_call(id, CallState::Denied, &Output::failed("Nobody approved this within 30 days."))?;
    }
    let unsent: Vec<(DeliveryId, SessionId)> = tx.all(
        "SELECT id, session FROM deliveries WHERE parked = 0 AND epoch IS NULL AND since < ?1
         LIMIT ?2 /* FOR UPDATE */",
        params,
    )?;
    for &(id, session) in &unsent {
        tx.lock_session(session)?;
        tx.park_delivery(id, session, "its channel could not be reached for 30 days")?;
    }
    Ok(unanswered.len().max(unsent.len()))
}

/// Deletes up to `limit` sessions with no scope in which nothing was said, nothing waits, and nothing has happened since
/// `before`. Returns how many.
fn delete_unused_sessions(tx: &mut Tx, before: Millis, limit: usize) -> Result<usize> {
    let is_free = tx.is_kept_by_no_table();
    let unused = format!(
        "SELECT id FROM sessions s WHERE scope = ?1 AND next_seq = 0 AND active_at < ?2{is_free}
            AND NOT EXISTS (SELECT 1 FROM inbox WHERE session = s.id)
            AND NOT EXISTS (SELECT 1 FROM deliveries WHERE session = s.id)
         LIMIT ?3 /* FOR UPDATE SKIP LOCKED */"
    );
    let unused: Vec<SessionId> = tx.all(&unused, &[&NO_SCOPE, &before, &limit])?;
    unused.iter().try_for_each(|session| tx.delete_session(*session)).map(|()| unused.len())
}
