//! What comes with a message: files to fetch, and the rest of a burst.

use anyhow::Result;
use channels::Attachment;
use providers::Picture;
use serde::{Deserialize, Serialize};

use super::sql::Json;
use super::{Delivery, Input, Tx};
use crate::clock::Millis;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Enclosed {
    /// Each with the path that it will have.
    pub unfetched: Vec<(String, Attachment)>,
    pub pictures: Vec<Picture>,
    /// More may follow until then, so the model is not asked sooner.
    pub held_until: Millis,
}

/// What became of an input's first unfetched file.
#[derive(Debug, Default, PartialEq)]
pub struct Received {
    pub input: i64,
    /// For the model: what it is and where it lies, or why it is missing.
    pub note: String,
    /// What it says or shows. Beyond `limit` bytes that goes to a blob.
    pub content: String,
    pub limit: usize,
    pub outside: bool,
    pub picture: Option<Picture>,
    /// For its sender.
    pub complaint: Option<Delivery>,
}

impl Tx<'_> {
    pub(super) fn receive(&mut self, session: i64, received: &Received) -> Result<()> {
        let Received { input: id, note, content, limit, outside, picture, complaint } = received;
        let (Json::<Input>(mut input), Json::<Enclosed>(mut enclosed)) =
            self.one("SELECT body, enclosed FROM inbox WHERE id = ?1", &[id])?;
        let scope = self.session(session)?.scope;
        input.outside |= outside;
        let content = self.clip(&scope, content, input.outside, *limit)?;
        input.text = format!("{}\n[{note}]\n{content}", input.text.trim_end()).trim_end().to_owned();
        enclosed.unfetched = enclosed.unfetched.into_iter().skip(1).collect();
        enclosed.pictures.extend(picture.clone());
        self.execute("UPDATE inbox SET body = ?2, enclosed = ?3 WHERE id = ?1", &[id, &Json(input), &Json(enclosed)])?;
        self.execute("UPDATE sessions SET failures = 0 WHERE id = ?1", &[&session])?;
        complaint.iter().try_for_each(|complaint| self.deliver(session, complaint))?;
        self.reschedule(session)
    }

    /// Whether all that waits in a locked session is messages of `person` that came after `since`, and there are some.
    pub fn is_in_burst(&mut self, session: i64, person: &str, since: Millis) -> Result<bool> {
        let (all, recent): (i64, i64) = self.one(
            "SELECT COUNT(*), COUNT(CASE WHEN person = ?2 AND is_result = 0 AND since > ?3 THEN 1 END)
             FROM inbox WHERE session = ?1 AND state = 'ready'",
            &[&session, &person, &since],
        )?;
        Ok(all > 0 && all == recent)
    }

    /// Voids a slice that is answering the start of a burst, so that the next one has all of it. One that is only
    /// fetching or holding, or that has calls to think of, goes on.
    pub fn recall_slice(&mut self, session: i64) -> Result<()> {
        let is_answering = self.one(
            "SELECT epoch IS NOT NULL AND claims = 1 AND turn IS NULL
                AND NOT EXISTS (SELECT 1 FROM effects WHERE session = ?1 AND open = 1)
                AND NOT EXISTS (SELECT 1 FROM inbox WHERE session = ?1 AND state = 'ready' AND enclosed IS NOT NULL)
             FROM sessions WHERE id = ?1",
            &[&session],
        )?;
        if is_answering { self.void_slice(session).map(drop) } else { Ok(()) }
    }
}
