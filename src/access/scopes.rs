//! A session that changes hands starts anew, so that nothing passes from one scope to another.

use anyhow::Result;
use channels::Purpose;
use durable::{Delivery, Sender, SessionId, SessionKey, Tx};
use tools::Role;

use crate::{conversations, memory};

/// What was said under one scope is not shown under another, so the conversation starts anew.
pub fn set_scope(tx: &mut Tx, session: SessionId, scope: &str) -> Result<()> {
    tx.lock_session(session)?;
    let former = tx.session(session)?.scope;
    if tx.start_anew(session, &former)? || conversations::activity(tx, session)?.parked_messages > 0 {
        let text = "Your access has changed, so I have dropped what you had waiting here. Send it again if you \
                    still want it.";
        tx.deliver(session, &Delivery::new(Purpose::Failure, text))?;
    }
    // What was set aside carries the rights that its sender had then.
    tx.clear_inbox(session)?;
    memory::file_all_of(tx, session)?;
    tx.change_scope(session, scope)
}

/// Finds or starts a session, locks it, and gives it this scope if it has another.
pub fn enter_session(tx: &mut Tx, key: &SessionKey, peer: Option<&str>, scope: &str) -> Result<SessionId> {
    let session = tx.open_session(key, peer, scope)?;
    if tx.scope_of(session)? != scope {
        set_scope(tx, session, scope)?;
    }
    Ok(session)
}

/// The name, and the scope, of a person who is not the first owner.
pub fn own_scope(account: &str, id: &str) -> String {
    format!("{account}:{id}")
}

pub fn member(account: &str, id: &str) -> Sender {
    Sender { person: own_scope(account, id), role: Role::Member }
}
