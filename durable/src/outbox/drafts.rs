//! Drafts go through the outbox like any message, so that they keep its order and its pace, and outlast a crash.

use anyhow::Result;
use channels::Purpose;
use serde::{Deserialize, Serialize};

use super::Delivery;
use crate::clock::Millis;
use crate::sql::Json;
use crate::{DeliveryId, Epoch, Lane, SessionId, Tx};

/// What our messages have left in a chat, that the next one must know of.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SendCursor {
    /// The platform's id of the latest, if it gave one.
    pub last_sent: Option<String>,
    pub draft: Option<PostedDraft>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PostedDraft {
    pub id: String,
    pub reply_to: Option<String>,
    pub since: Millis,
    /// An earlier attempt may have left a copy that we cannot reach.
    #[serde(default)]
    pub may_have_twin: bool,
}

impl Tx<'_> {
    /// For a turn that ends without a message, which would have replaced the draft.
    pub(crate) fn withdraw_draft(&mut self, session: SessionId) -> Result<()> {
        let has_one = "SELECT id FROM sessions WHERE id = ?1 AND (draft IS NOT NULL
                          OR EXISTS (SELECT 1 FROM deliveries WHERE session = ?1 AND parked = 0 AND is_draft = 1))";
        let nothing = Delivery::new(Purpose::Progress, "");
        self.maybe(has_one, &[&session])?.into_iter().try_for_each(|session| self.add_draft(session, &nothing))
    }

    pub fn send_cursor(&mut self, session: SessionId) -> Result<SendCursor> {
        let (last_sent, draft) = self.one("SELECT last_sent, draft FROM sessions WHERE id = ?1", &[&session])?;
        Ok(SendCursor { last_sent, draft: Option::map(draft, |Json(draft)| draft) })
    }

    /// Puts a draft in place of the last. One with no text takes that away.
    pub fn add_draft(&mut self, session: SessionId, draft: &Delivery) -> Result<()> {
        self.lock_session(session)?;
        self.insert_delivery(session, draft, Lane::People as u32, true, None)
    }

    /// Does nothing if the delivery that moved the cursor is no longer this epoch's.
    pub fn save_send_cursor(&mut self, delivery: DeliveryId, epoch: Epoch, cursor: &SendCursor) -> Result<()> {
        let session =
            self.maybe("SELECT session FROM deliveries WHERE id = ?1 AND epoch = ?2", &[&delivery, &epoch])?;
        session.into_iter().try_for_each(|session| self.set_send_cursor(session, cursor))
    }
}
