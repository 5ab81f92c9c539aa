//! Claiming a delivery, and recording how far it got.

use anyhow::Result;

use super::drafts::SendCursor;
use super::{Attachment, Delivery, FILES};
use crate::clock::Millis;
use crate::sql::Json;
use crate::{
    CRASHED, Capacity, Claim, Claimed, Culprit, DeliveryId, Epoch, Exit, Incident, Lane, Listing, MAX_CRASHES, Session,
    SessionId, Signal, Tx, clock,
};

/// A claimed delivery.
#[derive(Debug)]
pub struct Sending {
    pub id: DeliveryId,
    pub session: Session,
    pub delivery: Delivery,
    pub chunks_sent: usize,
    pub maybe_sent: bool,
    pub failures: u32,
    pub since: Millis,
    pub is_draft: bool,
    /// Nothing more of it is to be sent.
    pub stopped: bool,
    pub send_cursor: SendCursor,
    pub lane: Lane,
}

/// How an attempt at a delivery ended. After a whole one, the chat's next message must wait for `gap`. A paced one waits
/// for its turn in the chat, which is no failure.
#[derive(Clone, Debug, PartialEq)]
pub enum Sent {
    Whole { gap: Millis },
    Paced { delay: Millis },
    NotYet { delay: Millis, maybe_sent: bool, cause: String },
    Never { cause: String },
}

impl Tx<'_> {
    /// Claims what is due on an account that this epoch holds.
    pub fn claim_deliveries(&mut self, account: &str, epoch: Epoch, capacity: Capacity) -> Result<Claimed<Sending>> {
        let (lanes, culprit) = (&[Lane::People, Lane::Background], |id| Culprit::Delivery(DeliveryId(id)));
        let listing = Listing { lanes, epoch, rows: "deliveries WHERE account = ?1", params: &[&account], culprit };
        listing.claim(self, capacity, &|tx, due| tx.claim_delivery(DeliveryId(due.id), epoch, due.lane))
    }

    fn claim_delivery(&mut self, id: DeliveryId, epoch: Epoch, lane: Lane) -> Result<Claim<Sending>> {
        let claim = "UPDATE deliveries SET due_at = NULL, epoch = ?2, claims = claims + 1
                     WHERE id = (SELECT id FROM deliveries WHERE id = ?1 AND due_at <= ?3 /* FOR UPDATE SKIP LOCKED */)
                     RETURNING session, body, chunks_sent, maybe_sent, failures, since, is_draft, stopped";
        let Some((session, Json::<Delivery>(delivery), chunks_sent, maybe_sent, failures, since, (is_draft, stopped))) =
            self.maybe(claim, &[&id, &epoch, &{ self.now }])?
        else {
            return Ok(Claim::Missed);
        };
        let (send_cursor, session) = (self.send_cursor(session)?, self.session(session)?);
        let bytes = delivery.file.as_ref().map_or(delivery.text.len(), |file| file.bytes);
        let work = Sending {
            id,
            session,
            delivery,
            chunks_sent,
            maybe_sent,
            failures,
            since,
            is_draft,
            stopped,
            send_cursor,
            lane,
        };
        Ok(Claim::Taken { session: work.session.id, version: work.session.version, bytes, work })
    }

    /// Records that one more chunk has arrived. False if the delivery was stopped, or is no longer this epoch's.
    pub fn chunk_sent(&mut self, id: DeliveryId, epoch: Epoch, chunks_sent: usize) -> Result<bool> {
        let record = "UPDATE deliveries SET chunks_sent = ?3, maybe_sent = 0, claims = 1 WHERE id = ?1 AND epoch = ?2
                      RETURNING stopped = 0";
        Ok(self.maybe(record, &[&id, &epoch, &chunks_sent])? == Some(true))
    }

    /// Records that a delivery's file has arrived, and drops the copy, unless the delivery is no longer this epoch's.
    pub fn attachment_sent(&mut self, delivery: DeliveryId, epoch: Epoch, attachment: &Attachment) -> Result<()> {
        let sent = "UPDATE deliveries SET chunks_sent = 1, maybe_sent = 0, claims = 1 WHERE id = ?1 AND epoch = ?2";
        if self.execute(sent, &[&delivery, &epoch])? == 1 {
            self.delete_blob(FILES, &attachment.blob)?;
        }
        Ok(())
    }

    pub fn settle_delivery(&mut self, id: DeliveryId, session: SessionId, epoch: Epoch, sent: &Sent) -> Result<()> {
        self.lock_session(session)?;
        let mine = "SELECT account, stopped FROM deliveries WHERE id = ?1 AND epoch = ?2";
        let Some((account, stopped)) = self.maybe(mine, &[&id, &epoch])? else { return Ok(()) };
        match sent {
            _ if stopped => {
                self.execute("DELETE FROM deliveries WHERE id = ?1", &[&id])?;
                self.release_first(session)
            }
            Sent::Whole { gap } => {
                let tag = self.one("DELETE FROM deliveries WHERE id = ?1 RETURNING run", &[&id])?;
                self.note_sent(tag)?;
                if *gap > 0 {
                    self.pause_sending(session, self.now + gap)?;
                }
                self.release_first(session)
            }
            Sent::Paced { delay } => {
                self.signal(Signal::Deliveries(account));
                // Whatever takes its place must wait as long.
                self.pause_sending(session, self.now + delay)?;
                let release = "UPDATE deliveries SET epoch = NULL, claims = 0, due_at = ?2 WHERE id = ?1";
                self.execute(release, &[&id, &(self.now + delay)]).map(drop)
            }
            Sent::NotYet { delay, maybe_sent, cause } => {
                self.signal(Signal::Deliveries(account));
                let wait = "UPDATE deliveries SET epoch = NULL, claims = 0, failures = failures + 1, due_at = ?2,
                               maybe_sent = ?3, cause = ?4 WHERE id = ?1";
                self.execute(wait, &[&id, &(self.now + delay), maybe_sent, cause]).map(drop)
            }
            Sent::Never { cause } => self.park_delivery(id, session, cause),
        }
    }

    pub(crate) fn recover_deliveries(&mut self, epoch: Epoch, exit: Exit) -> Result<()> {
        let interrupted: Vec<(DeliveryId, SessionId, String, u32)> = self.all(
            "UPDATE deliveries SET epoch = NULL, maybe_sent = 1, claims = claims - ?2 WHERE epoch = ?1
             RETURNING id, session, account, ABS(claims)",
            &[&epoch, &(exit == Exit::Orderly)],
        )?;
        for (id, session, account, crashes) in interrupted {
            self.lock_session(session)?;
            if crashes >= MAX_CRASHES {
                self.blaming(|| Culprit::Delivery(id), |tx| tx.park_delivery(id, session, CRASHED))?;
                self.report(session, Incident::DeliveryCrashed)?;
                continue;
            }
            let due_at = self.now + clock::delay_after_crashes(crashes);
            self.execute("UPDATE deliveries SET due_at = ?2 WHERE id = ?1", &[&id, &due_at])?;
            self.signal(Signal::Deliveries(account));
        }
        Ok(())
    }

    /// Makes due an account's deliveries that this node was sending, and those that wait after a failure.
    pub fn release_deliveries(&mut self, account: &str, epoch: Epoch) -> Result<()> {
        let release = "UPDATE deliveries SET epoch = NULL, claims = 0, maybe_sent = 1, due_at = ?3
                       WHERE account = ?1 AND epoch = ?2";
        self.execute(release, &[&account, &epoch, &{ self.now }])?;
        let hurry =
            "UPDATE deliveries SET due_at = ?2, failures = 0 WHERE account = ?1 AND due_at > ?2 AND failures > 0";
        self.execute(hurry, &[&account, &{ self.now }]).map(drop)
    }
}
