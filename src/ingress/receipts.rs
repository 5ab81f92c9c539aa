//! Where a platform cannot show typing, a reaction shows that a message has arrived, until it is answered.
//!
//! The reactions follow the store, so a stranger, a command and a quick answer get none. Which ones have been added is
//! not stored: after a crash, those of messages that still wait are added again and then removed.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use anyhow::Result;
use channels::{Channel, Error, Reactions};
use durable::{Signal, Turn, Tx, wait_for};
use tokio::time::sleep;

use super::Ingress;

const SHOWN_AFTER: Duration = Duration::from_millis(200);
/// A turn may end without a delivery, and a call to the platform may fail.
const CHECK_EVERY: Duration = Duration::from_secs(30);
/// Further messages get their reactions as earlier ones are answered.
const MAX_SHOWN: usize = 32;

/// A chat's id, and that of a message in it.
type Message = (String, String);

pub async fn show_receipts(ingress: &Ingress, channel: &dyn Channel) -> Infallible {
    let Some(reactions) = channel.reactions() else { return pending().await };
    let (store, delivered) = (&ingress.node.store, Signal::Deliveries(ingress.account.to_string()));
    // A message has no reaction here if the platform refused one.
    let mut shown: BTreeMap<Message, Option<String>> = BTreeMap::new();
    loop {
        sleep(SHOWN_AFTER).await;
        let (account, mut signals) = (ingress.account.clone(), store.signals());
        let waiting = store.transact(move |tx| unanswered(tx, &account)).await;
        let is_idle = shown.is_empty() && waiting.as_ref().is_ok_and(BTreeSet::is_empty);
        match waiting {
            Ok(waiting) => match follow(reactions, &waiting, &mut shown).await {
                Ok(()) => {}
                Err(Error::RateLimited(pause)) => sleep(pause).await,
                Err(error) => tracing::debug!("could not change a reaction: {error}"),
            },
            Err(error) => tracing::debug!("could not list the messages that wait: {error:#}"),
        }
        tokio::select! {
            () = ingress.arrivals.notified() => {}
            () = wait_for(&mut signals, &delivered), if !is_idle => {}
            () = sleep(CHECK_EVERY), if !is_idle => {}
        }
    }
}

/// Removes and adds reactions until they are on just the messages that are `waiting`.
async fn follow(
    reactions: &dyn Reactions,
    waiting: &BTreeSet<Message>,
    shown: &mut BTreeMap<Message, Option<String>>,
) -> Result<(), Error> {
    for (message @ (chat, id), reaction) in &shown.clone() {
        if !waiting.contains(message) {
            if let Some(reaction) = reaction {
                unless_refused(reactions.remove(chat, id, reaction).await)?;
            }
            shown.remove(message);
        }
    }
    for message @ (chat, id) in waiting {
        if !shown.contains_key(message) {
            shown.insert(message.clone(), unless_refused(reactions.add(chat, id).await)?);
        }
    }
    Ok(())
}

/// The message may be gone, or the app may lack the scope. Either way it is not worth another attempt.
fn unless_refused<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::Refused(why)) => {
            tracing::debug!("a reaction was refused: {why}");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

/// The messages that wait for a step, or whose turn waits for a call that needs no approval.
fn unanswered(tx: &mut Tx, account: &str) -> Result<BTreeSet<Message>> {
    // A cross join keeps SQLite from reading through all the account's sessions.
    let inputs: Vec<(String, String)> = tx.all(
        "SELECT s.chat, i.body FROM inbox i CROSS JOIN sessions s
         WHERE s.id = i.session AND s.account = ?1 AND i.state = 'ready' AND i.source IS NULL ORDER BY i.id LIMIT ?2",
        &[&account, &MAX_SHOWN],
    )?;
    let turns: Vec<(String, String)> = tx.all(
        "SELECT s.chat, s.turn FROM effects e CROSS JOIN sessions s
         WHERE s.id = e.session AND s.account = ?1 AND s.turn IS NOT NULL AND e.open = 1 AND e.state <> 'awaiting' LIMIT ?2",
        &[&account, &MAX_SHOWN],
    )?;
    // A damaged row is dealt with by the step that needs it.
    let inputs = inputs.into_iter().filter_map(|(chat, input)| Some((chat, durable::reply_to(&input)?)));
    let turns =
        turns.into_iter().filter_map(|(chat, turn)| Some((chat, serde_json::from_str::<Turn>(&turn).ok()?.reply_to?)));
    Ok(inputs.chain(turns).collect())
}
