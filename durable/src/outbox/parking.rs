//! Deliveries that will not be sent: parked, stopped or dropped.

use anyhow::Result;

use super::drafts::SendCursor;
use crate::{DeliveryId, Incident, SessionId, Tx};

impl Tx<'_> {
    /// Ends the unsent messages that a model wrote for `person` in a locked session. With no person it ends those for
    /// anyone, and any other long message that has begun to arrive. Says whether there were any.
    pub fn stop_deliveries(&mut self, session: SessionId, person: Option<&str>) -> Result<bool> {
        let stoppable = "SELECT id FROM deliveries WHERE session = ?1 AND parked = 0 AND stopped = 0
                            AND (person <> '' OR chunks_sent > 0) AND person = COALESCE(?2, person) ORDER BY id DESC";
        let stoppable: Vec<DeliveryId> = self.all(stoppable, &[&session, &person])?;
        stoppable.iter().try_for_each(|id| self.drop_delivery(*id, session).map(drop))?;
        Ok(!stoppable.is_empty())
    }

    /// One that is being sent keeps its row until that attempt has ended, so that nothing overtakes the part which is on
    /// its way. Says whether that is so.
    pub fn drop_delivery(&mut self, id: DeliveryId, session: SessionId) -> Result<bool> {
        if self.execute("UPDATE deliveries SET stopped = 1 WHERE id = ?1 AND epoch IS NOT NULL", &[&id])? == 1 {
            return Ok(true);
        }
        self.execute("DELETE FROM deliveries WHERE id = ?1", &[&id])?;
        self.release_first(session).map(|()| false)
    }

    /// Tells nobody.
    fn set_delivery_aside(&mut self, id: DeliveryId, session: SessionId, cause: &str) -> Result<()> {
        let park = "UPDATE deliveries SET parked = 1, cause = ?2, since = ?3, due_at = NULL, epoch = NULL, claims = 0
                    WHERE id = ?1";
        self.execute(park, &[&id, &cause, &{ self.now }])?;
        self.release_first(session)
    }

    pub fn park_delivery(&mut self, id: DeliveryId, session: SessionId, cause: &str) -> Result<()> {
        tracing::warn!(%session, delivery = %id, "parked: {cause}");
        self.set_delivery_aside(id, session, cause)?;
        self.report(session, Incident::DeliveryParked { cause })
    }

    /// Returns its session.
    pub(crate) fn park_damaged_delivery(&mut self, id: DeliveryId, cause: &str) -> Result<Option<SessionId>> {
        let found = "SELECT session, last_sent FROM deliveries d JOIN sessions s ON s.id = session WHERE d.id = ?1";
        let Some((session, last_sent)) = self.maybe(found, &[&id])? else { return Ok(None) };
        // The record of the chat's draft is read with each delivery, so it may be the damaged part.
        self.set_send_cursor(session, &SendCursor { last_sent, draft: None })?;
        self.set_delivery_aside(id, session, cause).map(|()| Some(session))
    }

    pub(crate) fn park_all_deliveries(&mut self, cause: &str) -> Result<()> {
        let unneeded = "is_draft = 1 OR session IN (SELECT id FROM sessions WHERE kind = 'worker')";
        self.execute(&format!("DELETE FROM deliveries WHERE {unneeded}"), &[])?;
        let park =
            "UPDATE deliveries SET parked = 1, maybe_sent = 1, cause = ?1, since = ?2, due_at = NULL, epoch = NULL,
                       claims = 0 WHERE parked = 0";
        self.execute(park, &[&cause, &{ self.now }]).map(drop)
    }

    /// Sends a parked or waiting delivery of a locked session now.
    pub fn retry_delivery(&mut self, session: SessionId, id: DeliveryId) -> Result<()> {
        // A parked one goes to the back, since later messages may be on their way already.
        let requeue = "INSERT INTO deliveries (session, account, since, chunks_sent, maybe_sent, run, person, body)
                       SELECT session, account, ?2, chunks_sent, maybe_sent, run, person, body FROM deliveries
                       WHERE id = ?1 AND parked = 1";
        self.execute(requeue, &[&id, &{ self.now }])?;
        self.execute("DELETE FROM deliveries WHERE id = ?1 AND parked = 1", &[&id])?;
        self.execute("UPDATE deliveries SET due_at = NULL, lane = 0 WHERE id = ?1", &[&id])?;
        self.release_first(session)
    }
}
