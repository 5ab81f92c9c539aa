//! What a changed config means for work that is waiting.

use anyhow::Result;
use channels::Purpose;

use super::{Delivery, Epoch, Signal, Tx};

impl Tx<'_> {
    /// What waits for a provider to mend, or for a cap to lift, is tried at once.
    pub fn end_waits(&mut self) -> Result<()> {
        self.signal(Signal::Rescan);
        self.reset_timers()
    }

    /// Lets go of an account whose connection has been closed. Its deliveries wait for the next one, and no longer.
    pub fn close_account(&mut self, account: &str, epoch: Epoch) -> Result<()> {
        self.execute(
            "UPDATE deliveries SET epoch = NULL, claims = 0, maybe_sent = 1, due_at = ?3
             WHERE account = ?1 AND epoch = ?2",
            &[&account, &epoch, &{ self.now }],
        )?;
        self.execute(
            "UPDATE deliveries SET due_at = ?2, failures = 0 WHERE account = ?1 AND due_at > ?2 AND failures > 0",
            &[&account, &{ self.now }],
        )?;
        self.release_account(account, epoch)
    }

    /// The members who have a message, a call or a subscription under way on the account: (session, person, scope).
    pub fn members_at_work(&mut self, account: &str) -> Result<Vec<(i64, String, String)>> {
        self.all(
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
    pub fn shut_out(&mut self, session: i64, person: &str) -> Result<()> {
        if self.stop_own(session, person)? {
            let notice = "I have stopped a request here, because someone's access was taken away.";
            self.deliver(session, &Delivery::new(Purpose::Failure, notice))?;
        }
        let set_aside = "DELETE FROM inbox WHERE session = ?1 AND person = ?2 AND state IN ('parked', 'stopped')";
        self.execute(set_aside, &[&session, &person]).map(drop)
    }
}
