//! After a restore, a platform reads back what was said since the backup, and the store has the keys of none of it.

use anyhow::Result;
use channels::{Event, Purpose};
use durable::{Delivery, SessionId, Tx};

use super::Ingress;
use crate::clock::MINUTE;
use crate::conversations::Restore;
use crate::{clock, conversations};

/// The restore, if the event is from before it, and so may have been answered.
pub fn preceding(tx: &mut Tx, event: &Event) -> Result<Option<Restore>> {
    let Some(sent_at) = event.sent_at else { return Ok(None) };
    Ok(conversations::last_restore(tx)?
        .filter(|restore| restore.resumed_at.is_none_or(|at| sent_at < clock::system_time(at))))
}

impl Ingress {
    /// Such events are not parked, because one `/retry` would then do weeks of work again.
    pub(super) fn skip_restored(&self, tx: &mut Tx, session: SessionId, restore: Restore) -> Result<()> {
        let taken = clock::readable(restore.taken_at, &self.node.engine().zone);
        let text = format!(
            "I have been restored from a backup or repaired, and know nothing after {taken}. I may have answered what \
             was said here between then and my return, so I am leaving it. If anything is still unanswered, please \
             send it again."
        );
        // A chat's history comes all at once. Whatever comes later is not to meet silence.
        tx.deliver(session, &Delivery::new(Purpose::Notice, text).once(format!("passed-over:{}", tx.now / MINUTE)))
    }
}
