//! What people are told when the core reports an incident.

use anyhow::Result;
use channels::Purpose;
use durable::{Delivery, Feature, Incident, NO_SCOPE, Session, SessionId, Tx};

use super::chats;
use crate::clock::HOUR;
use crate::quoting::{abridged, verbatim};

/// Puts the core's incidents into words.
pub struct Notices;

impl Feature for Notices {
    fn report(&self, tx: &mut Tx, session: SessionId, incident: &Incident) -> Result<()> {
        let notice = match incident {
            Incident::CallUnknown { summary, why } => {
                let text = format!(
                    "I began this action, but its outcome is unknown: {why}. I will not repeat it without asking.\n{}",
                    abridged(summary)
                );
                Delivery::new(Purpose::Notice, text)
            }
            Incident::StepCrashed { reply_to } => {
                let text = "I have set your message aside: steadyclaw crashed each time that it worked on this. Send \
                            /retry to try once more, or /new to start afresh.";
                Delivery::new(Purpose::Failure, text).replying_to(reply_to.clone())
            }
            // The chat itself can be reached, so it must not be left in silence.
            Incident::DeliveryCrashed => {
                let text = "I have set a message of mine aside: steadyclaw crashed each time that it sent this. Ask \
                            again if something is missing.";
                Delivery::new(Purpose::Failure, text)
            }
            Incident::DeliveryParked { cause } => return tell_of_undelivered(tx, session, cause),
            Incident::EventsStopped { .. } if tx.session(session)?.is_worker() => return Ok(()),
            Incident::EventsStopped { count } => {
                let events = if *count == 1 { "an event".into() } else { format!("{count} events") };
                Delivery::new(Purpose::Notice, format!("I have dropped {events} that I had not answered yet."))
            }
        };
        tx.deliver(session, &notice)
    }
}

fn tell_of_undelivered(tx: &mut Tx, session: SessionId, cause: &str) -> Result<()> {
    let Session { account, at, scope, .. } = tx.session(session)?;
    // A stranger must not be able to make the owner's phone ring.
    if scope == NO_SCOPE {
        return Ok(());
    }
    let text = format!(
        "A message to chat {} on {account} could not be delivered. `steadyclaw queue` can retry it.\n{}",
        at.chat,
        verbatim(cause)
    );
    // Once an hour for each chat, which also ends the round when it is the notice that cannot be delivered.
    chats::tell_owner(tx, Delivery::new(Purpose::Notice, text).once(format!("undelivered:{session}:{}", tx.now / HOUR)))
}
