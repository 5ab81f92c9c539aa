//! The outbox: what is to be sent, in order for each chat. Its table is `deliveries`.

pub(crate) mod drafts;
pub(crate) mod parking;
pub(crate) mod sending;

use anyhow::Result;
use channels::{Button, Purpose};
use serde::{Deserialize, Serialize};

use crate::clock::Millis;
use crate::sql::Json;
use crate::{DeliveryId, Lane, SessionId, SessionKind, SessionTimer, Signal, Tx, clock};

/// The lane of what quiet hours hold back, which nothing claims from.
const HELD: u32 = 2;
/// The scope of the blobs that hold files. No chat has it, so no model can page through one.
pub const FILES: &str = "outbox";

/// A file that a delivery carries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub name: String,
    pub bytes: usize,
    pub blob: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub purpose: Purpose,
    /// Markdown.
    pub text: String,
    pub reply_to: Option<String>,
    pub buttons: Vec<Button>,
    /// If there is one, it is sent instead of the text, which is then for a channel that takes no files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<Attachment>,
    /// The id of a person's message that is to be deleted first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete: Option<String>,
    /// Of the deliveries to a session that have this key, only the first is sent.
    #[serde(skip)]
    pub once: Option<String>,
    /// The person for whom a model wrote it, and whose `/stop` ends it. It is empty for our own words.
    #[serde(skip)]
    pub written_for: String,
}

impl Delivery {
    pub fn new(purpose: Purpose, text: impl Into<String>) -> Self {
        let (text, buttons, written_for) = (text.into(), Vec::new(), String::new());
        Self { purpose, text, reply_to: None, buttons, file: None, delete: None, once: None, written_for }
    }

    pub fn replying_to(self, reply_to: Option<String>) -> Self {
        Self { reply_to, ..self }
    }

    pub fn once(self, key: String) -> Self {
        Self { once: Some(key), ..self }
    }

    pub fn written_for(self, person: &str) -> Self {
        Self { written_for: person.to_owned(), ..self }
    }
}

impl Tx<'_> {
    pub fn deliver(&mut self, session: SessionId, delivery: &Delivery) -> Result<()> {
        self.add_delivery(session, delivery, Lane::People as u32, None).map(drop)
    }

    /// Delivers what nobody is waiting for, behind any answer, and not before `held_until`. The features hear when one with
    /// a `tag` has arrived. False if it was to be sent once, and has been.
    pub fn deliver_unasked(
        &mut self,
        session: SessionId,
        delivery: &Delivery,
        tag: Option<i64>,
        held_until: Option<Millis>,
    ) -> Result<bool> {
        let is_new = self.add_delivery(session, delivery, held_until.map_or(Lane::Background as u32, |_| HELD), tag)?;
        held_until.into_iter().try_for_each(|until| self.set_timer(&SessionTimer::Release { session }, until))?;
        Ok(is_new)
    }

    fn add_delivery(&mut self, session: SessionId, delivery: &Delivery, lane: u32, tag: Option<i64>) -> Result<bool> {
        let kind = self.lock_session(session)?;
        // Each request needs an answer of its own, even one that a chat would get only once.
        if let Some(key) = delivery.once.as_ref().filter(|_| !kind.answers_requests())
            && !self.first_time(&format!("notice:{session}:{key}"))?
        {
            return Ok(false);
        }
        if kind.has_outbox() {
            self.insert_delivery(session, delivery, lane, false, tag)?;
        } else {
            self.tell_features(|feature, tx| feature.take_delivery(tx, session, kind, delivery))?;
            self.note_sent(tag)?;
        }
        Ok(true)
    }

    pub(crate) fn release_held(&mut self, session: SessionId) -> Result<()> {
        self.lock_session(session)?;
        let release = "UPDATE deliveries SET lane = ?3 WHERE session = ?1 AND lane = ?2 AND parked = 0";
        self.execute(release, &[&session, &HELD, &(Lane::Background as u32)])?;
        self.release_first(session)
    }

    /// Makes a session's next delivery due. If one is on its way, that one is hurried instead, for an answer's sake.
    pub(crate) fn release_first(&mut self, session: SessionId) -> Result<()> {
        let next =
            "SELECT id, lane FROM deliveries WHERE session = ?1 AND parked = 0 AND lane < ?2 ORDER BY lane, id LIMIT 1";
        let Some((next, lane)): Option<(i64, u32)> = self.maybe(next, &[&session, &HELD])? else { return Ok(()) };
        let on_its_way = "SELECT id FROM deliveries WHERE session = ?1 AND (due_at IS NOT NULL OR epoch IS NOT NULL)";
        let released = if let Some::<i64>(first) = self.maybe(on_its_way, &[&session])? {
            let hurry = "UPDATE deliveries SET lane = ?2 WHERE id = ?1 AND lane > ?2 RETURNING account";
            self.maybe(hurry, &[&first, &lane])?
        } else {
            let quiet_until: Millis = self.one("SELECT quiet_until FROM sessions WHERE id = ?1", &[&session])?;
            let release = "UPDATE deliveries SET due_at = ?2 WHERE id = ?1 RETURNING account";
            let due_at = if clock::is_soon(quiet_until, self.now) { quiet_until } else { self.now };
            self.maybe(release, &[&next, &due_at])?
        };
        released.into_iter().for_each(|account| self.signal(Signal::Deliveries(account)));
        Ok(())
    }

    /// Adds to the outbox of a locked session, where it replaces a draft that has not left yet.
    pub(crate) fn insert_delivery(
        &mut self,
        session: SessionId,
        delivery: &Delivery,
        lane: u32,
        is_draft: bool,
        tag: Option<i64>,
    ) -> Result<()> {
        self.execute(
            "DELETE FROM deliveries
             WHERE session = ?1 AND parked = 0 AND lane = 0 AND is_draft = 1 AND epoch IS NULL AND maybe_sent = 0",
            &[&session],
        )?;
        let (account, kind): (String, _) = self.one("SELECT account, kind FROM sessions WHERE id = ?1", &[&session])?;
        self.execute(
            "INSERT INTO deliveries (session, account, since, is_draft, lane, run, person, body)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
            &[&session, &account, &{ self.now }, &is_draft, &lane, &tag, &delivery.written_for, &Json(delivery)],
        )?;
        match kind {
            SessionKind::Worker => self.tell_features(|feature, tx| feature.worker_needs_attention(tx, session)),
            _ => self.release_first(session),
        }
    }

    fn note_sent(&mut self, tag: Option<i64>) -> Result<()> {
        tag.into_iter().try_for_each(|tag| self.tell_features(|feature, tx| feature.delivery_sent(tx, tag)))
    }

    /// Takes the unsent deliveries that `is_wanted` picks out of a session's outbox, the oldest first.
    pub fn take_from_outbox(
        &mut self,
        session: SessionId,
        is_wanted: impl Fn(&Delivery) -> bool,
    ) -> Result<Vec<Delivery>> {
        let all = "SELECT id, body FROM deliveries WHERE session = ?1 AND parked = 0 ORDER BY id";
        let mut rows: Vec<(DeliveryId, Json<Delivery>)> = self.all(all, &[&session])?;
        rows.retain(|(_, Json(delivery))| is_wanted(delivery));
        let take =
            |(id, Json(delivery))| self.execute("DELETE FROM deliveries WHERE id = ?1", &[&id]).map(|_| delivery);
        rows.into_iter().map(take).collect()
    }

    /// Deletes a session's deliveries and their files, but for those that have a tag or are being sent.
    pub fn clear_outbox(&mut self, session: SessionId) -> Result<()> {
        let unsent = "DELETE FROM deliveries WHERE session = ?1 AND run IS NULL AND epoch IS NULL RETURNING body";
        let bodies: Vec<String> = self.all(unsent, &[&session])?;
        // A damaged one has no file that can be found, and the file expires by itself.
        for file in bodies.iter().filter_map(|body| serde_json::from_str::<Delivery>(body).ok()?.file) {
            self.delete_blob(FILES, &file.blob)?;
        }
        self.release_first(session)
    }
}
