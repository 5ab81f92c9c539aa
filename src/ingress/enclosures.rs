//! A message's files, and whether to wait a moment for more. A lone text message never waits.

use anyhow::Result;
use channels::Attachment;
use durable::{Enclosed, SessionId, Tx};

use super::{Arrival, Ingress};
use crate::assistant::safe_name;
use crate::clock::Millis;
use crate::{clock, conversations};

/// How long after a burst's first message another still belongs to it.
const BURST: Millis = 1500;
/// How long the next part of an album or a burst may take to come.
const HOLD: Millis = 700;

impl Ingress {
    pub(super) fn enclosed(
        &self,
        tx: &mut Tx,
        arrival: &Arrival,
        attachments: &[Attachment],
    ) -> Result<Option<Enclosed>> {
        let engine = &self.node.engine();
        let is_burst = self.access().join_bursts
            && engine.is_platform(&self.account)
            && is_in_burst(tx, arrival.session, &arrival.sender.person, tx.now - BURST)?;
        if is_burst {
            recall_step(tx, arrival.session)?;
        } else if attachments.is_empty() {
            return Ok(None);
        }
        let day = clock::day(tx.now, &engine.zone);
        let mut unfetched = Vec::new();
        for file in attachments {
            let name = safe_name(&file.name);
            let saved_as = format!("{day}-{:06x}-{name}", fastrand::u32(..1 << 24));
            conversations::note_received(tx, arrival.session, &saved_as)?;
            unfetched.push((format!("received/{saved_as}"), Attachment { name, ..file.clone() }));
        }
        let is_whole = !is_burst && attachments.iter().all(|file| file.is_voice);
        let held_until = if is_whole { 0 } else { tx.now + HOLD };
        Ok(Some(Enclosed { unfetched, pictures: Vec::new(), held_until }))
    }
}

/// Whether all that waits in a locked session is messages of `person` that came after `since`, and there are some.
fn is_in_burst(tx: &mut Tx, session: SessionId, person: &str, since: Millis) -> Result<bool> {
    let (all, recent): (i64, i64) = tx.one(
        "SELECT COUNT(*), COUNT(CASE WHEN person = ?2 AND is_result = 0 AND since > ?3 THEN 1 END)
         FROM inbox WHERE session = ?1 AND state = 'ready'",
        &[&session, &person, &since],
    )?;
    Ok(all > 0 && all == recent)
}

/// Voids a step that is answering the start of a burst, so that the next one has all of it. One that is only
/// fetching or holding, or that has calls to think of, goes on.
fn recall_step(tx: &mut Tx, session: SessionId) -> Result<()> {
    let is_answering = tx.one(
        "SELECT epoch IS NOT NULL AND claims = 1 AND turn IS NULL
            AND NOT EXISTS (SELECT 1 FROM effects WHERE session = ?1 AND open = 1)
            AND NOT EXISTS (SELECT 1 FROM inbox WHERE session = ?1 AND state = 'ready' AND enclosed IS NOT NULL)
         FROM sessions WHERE id = ?1",
        &[&session],
    )?;
    if is_answering { tx.void_step(session).map(drop) } else { Ok(()) }
}
