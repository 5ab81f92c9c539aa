//! Ending the work of those whom a changed config no longer lets in.

use anyhow::Result;
use channels::Purpose;
use durable::{Delivery, Epoch, SessionId, Tx};

/// Lets go of an account whose connection has been closed. Its deliveries wait for the next one, and no longer.
pub fn close_account(tx: &mut Tx, account: &str, epoch: Epoch) -> Result<()> {
    tx.execute(
        "UPDATE deliveries SET epoch = NULL, claims = 0, maybe_sent = 1, due_at = ?3
         WHERE account = ?1 AND epoch = ?2",
        &[&account, &epoch, &{ tx.now }],
    )?;
    tx.execute(
        "UPDATE deliveries SET due_at = ?2, failures = 0 WHERE account = ?1 AND due_at > ?2 AND failures > 0",
        &[&account, &{ tx.now }],
    )?;
    tx.release_account(account, epoch)
}

/// The members who have a message, a call or a subscription under way on the account: (session, person, scope).
pub fn members_at_work(tx: &mut Tx, account: &str) -> Result<Vec<(SessionId, String, String)>> {
    tx.all(
        "SELECT session, work.person, scope FROM (
            SELECT session, person FROM inbox WHERE state IN ('ready', 'awaited', 'deferred')
            UNION SELECT session, person FROM effects WHERE open = 1 AND report <> 'quiet'
            UNION SELECT session, person FROM invocations
                WHERE state IN ('overdue', 'subscribed') AND person <> 'owner'
         ) AS work JOIN sessions ON sessions.id = session WHERE account = ?1 AND work.person <> 'owner'",
        &[&account],
    )
}

/// Ends what someone who has lost their rights has under way in a session, and says so there.
pub fn shut_out(tx: &mut Tx, session: SessionId, person: &str) -> Result<()> {
    if tx.stop_own(session, person)? {
        let notice = "I have stopped a request here, because someone's access was taken away.";
        tx.deliver(session, &Delivery::new(Purpose::Failure, notice))?;
    }
    let set_aside = "DELETE FROM inbox WHERE session = ?1 AND person = ?2 AND state IN ('parked', 'stopped')";
    tx.execute(set_aside, &[&session, &person]).map(drop)
}
