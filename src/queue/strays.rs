//! Work that no queue would ever claim, because a column that places it there is damaged.

use anyhow::{Result, anyhow};
use durable::{CallId, Culprit, DeliveryId, InputId, Tx};

const INPUTS: &str = "inbox WHERE state NOT IN ('ready', 'awaited', 'quiet', 'deferred', 'parked', 'stopped')";
const CALLS: &str =
    "effects WHERE open = 1 AND (state NOT IN ('planned', 'awaiting', 'started') OR lane NOT IN (0, 1))";
const DELIVERIES: &str = "deliveries WHERE parked NOT IN (0, 1) OR (parked = 0 AND lane NOT IN (0, 1, 2))";

/// Puts each session with waiting input back in its queue, and has any other such row parked.
pub fn find_strays(tx: &mut Tx) -> Result<()> {
    blame_first(tx, INPUTS, |id| Culprit::Input(InputId(id)))?;
    blame_first(tx, CALLS, |id| Culprit::Call(CallId(id)))?;
    blame_first(tx, DELIVERIES, |id| Culprit::Delivery(DeliveryId(id)))?;
    let unscheduled = "SELECT id FROM sessions WHERE id IN (SELECT session FROM inbox WHERE state = 'ready')
                          AND epoch IS NULL AND ((due_at IS NULL AND kind <> 'worker') OR lane NOT IN (0, 1, 2))
                       /* FOR UPDATE SKIP LOCKED */";
    for session in tx.all(unscheduled, &[])? {
        tx.blaming(|| Culprit::Session(session), |tx| tx.void_step(session).and_then(|_| tx.reschedule(session)))?;
    }
    Ok(())
}

/// The store then parks that row, and runs the transaction again.
fn blame_first(tx: &mut Tx, rows: &str, culprit: fn(i64) -> Culprit) -> Result<()> {
    let first = tx.maybe(&format!("SELECT id FROM {rows} LIMIT 1"), &[])?;
    first.map_or(Ok(()), |id| Err(culprit(id).blame(anyhow!("its state or its lane is damaged"))))
}
