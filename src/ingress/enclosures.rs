//! A message's files, and whether to wait a moment for more. A lone text message never waits.

use anyhow::Result;
use channels::{Attachment, Body};
use durable::{Enclosed, Tx};

use super::{Arrival, Ingress};
use crate::assistant::safe_name;
use crate::clock;
use crate::clock::Millis;

/// How long after a burst's first message another still belongs to it.
const BURST: Millis = 1500;
/// How long the next part of an album or a burst may take to come.
const HOLD: Millis = 700;

impl Ingress {
    pub(super) fn enclosed(&self, tx: &mut Tx, arrival: &Arrival) -> Result<Option<Enclosed>> {
        let Body::Text { attachments, .. } = &arrival.event.body else { return Ok(None) };
        let engine = &self.node.engine();
        let is_burst = self.access().join_bursts
            && engine.is_platform(&self.account)
            && tx.is_in_burst(arrival.session, &arrival.sender.person, tx.now - BURST)?;
        if is_burst {
            tx.recall_step(arrival.session)?;
        } else if attachments.is_empty() {
            return Ok(None);
        }
        let day = clock::day(tx.now, &engine.zone);
        let place = |file: &Attachment| {
            let name = safe_name(&file.name);
            (format!("received/{day}-{:06x}-{name}", fastrand::u32(..1 << 24)), Attachment { name, ..file.clone() })
        };
        let is_whole = !is_burst && attachments.iter().all(|file| file.is_voice);
        let held_until = if is_whole { 0 } else { tx.now + HOLD };
        Ok(Some(Enclosed { unfetched: attachments.iter().map(place).collect(), pictures: Vec::new(), held_until }))
    }
}
