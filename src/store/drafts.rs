//! Drafts go through the outbox like any message, so that they keep its order and its pace, and outlast a crash.

use anyhow::Result;
use channels::Purpose;
use serde::{Deserialize, Serialize};

use super::sql::Json;
use super::{Delivery, Epoch, Tx};
use crate::clock::Millis;

/// What our messages have left in a chat, that the next one must know of.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trail {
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
    /// Shows what a running slice has written so far; with no text, takes the draft away.
    pub fn draft_answer(&mut self, session: i64, version: i64, draft: &Delivery) -> Result<()> {
        let is_running =
            "SELECT id FROM sessions WHERE id = ?1 AND version = ?2 AND epoch IS NOT NULL /* FOR UPDATE */";
        self.maybe(is_running, &[&session, &version])?
            .into_iter()
            .try_for_each(|session| self.post(session, draft, true))
    }

    /// Shows that a call is running. False once its turn has stopped waiting for it.
    pub fn draft_progress(&mut self, session: i64, effect: i64, draft: &Delivery) -> Result<bool> {
        self.lock_session(session)?;
        let awaited = "SELECT COUNT(*) FROM effects e JOIN sessions s ON s.id = e.session
                       WHERE e.id = ?1 AND e.open = 1 AND e.report = 'awaited' AND s.epoch IS NULL";
        let is_awaited = self.one::<i64>(awaited, &[&effect])? > 0;
        if is_awaited { self.post(session, draft, true).map(|()| true) } else { Ok(false) }
    }

    /// For a turn that ends without a message, which would have replaced the draft.
    pub(super) fn withdraw_draft(&mut self, session: i64) -> Result<()> {
        let has_one = "SELECT id FROM sessions WHERE id = ?1 AND (draft IS NOT NULL
                          OR EXISTS (SELECT 1 FROM deliveries WHERE session = ?1 AND parked = 0 AND is_draft = 1))";
        let nothing = Delivery::new(Purpose::Progress, "");
        self.maybe(has_one, &[&session])?.into_iter().try_for_each(|session| self.post(session, &nothing, true))
    }

    pub(super) fn trail(&mut self, session: i64) -> Result<Trail> {
        let (last_sent, draft) = self.one("SELECT last_sent, draft FROM sessions WHERE id = ?1", &[&session])?;
        Ok(Trail { last_sent, draft: Option::map(draft, |Json(draft)| draft) })
    }

    /// Does nothing if the delivery that left it is no longer this epoch's.
    pub fn leave_trail(&mut self, delivery: i64, epoch: Epoch, trail: &Trail) -> Result<()> {
        self.execute(
            "UPDATE sessions SET last_sent = ?3, draft = ?4
             WHERE id = (SELECT session FROM deliveries WHERE id = ?1 AND epoch = ?2)",
            &[&delivery, &epoch, &trail.last_sent, &trail.draft.as_ref().map(Json)],
        )
        .map(drop)
    }
}
