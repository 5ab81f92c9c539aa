//! The outbox. A session's messages leave in order, and progress is kept per chunk.
//!
//! A claim means "being sent": after a crash, the next chunk of a claimed row may have arrived already.

use anyhow::Result;
use channels::{Address, Button, Purpose};
use serde::{Deserialize, Serialize};

use super::sql::Json;
use super::{
    API, Alarm, Arrival, Attachment, BROWSER, Claim, Claimed, Culprit, Epoch, Exit, Lane, Listing, MAX_CRASHES,
    ONE_OFF, OWNER, Room, Session, SessionKey, Signal, TERMINAL, Trail, Tx, WORKERS, is_api, verbatim,
};
use crate::clock::{self, HOUR, Millis};
use crate::config::MAIN_AGENT;

/// The lane of what quiet hours hold back, which nothing claims from.
const HELD: u32 = 2;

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
    /// Of the deliveries to a session that have this key, only the first is sent.
    #[serde(skip)]
    pub once: Option<String>,
    /// The person for whom a model wrote it, and whose `/stop` ends it. It is empty for our own words.
    #[serde(skip)]
    pub written_for: String,
}

impl Delivery {
    pub fn new(purpose: Purpose, text: impl Into<String>) -> Self {
        Self {
            purpose,
            text: text.into(),
            reply_to: None,
            buttons: Vec::new(),
            file: None,
            once: None,
            written_for: String::new(),
        }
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

/// A claimed delivery.
#[derive(Debug)]
pub struct Sending {
    pub id: i64,
    pub session: Session,
    pub delivery: Delivery,
    pub chunks_sent: usize,
    pub maybe_sent: bool,
    pub failures: u32,
    pub since: Millis,
    pub is_draft: bool,
    /// Nothing more of it is to be sent.
    pub stopped: bool,
    pub trail: Trail,
    pub lane: Lane,
}

/// How an attempt at a delivery ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Sent {
    /// The chat's next message must wait for `gap`.
    Whole {
        gap: Millis,
    },
    /// It waits for its turn in the chat, which is no failure.
    Paced {
        delay: Millis,
    },
    NotYet {
        delay: Millis,
        maybe_sent: bool,
        cause: String,
    },
    Never {
        cause: String,
    },
}

impl Tx<'_> {
    pub fn deliver(&mut self, session: i64, delivery: &Delivery) -> Result<()> {
        self.add_delivery(session, delivery, Lane::People as u32, None).map(drop)
    }

    /// Delivers what nobody is waiting for, behind any answer. False if it was to be sent once, and has been.
    pub fn deliver_unasked(
        &mut self,
        session: i64,
        delivery: &Delivery,
        run: Option<i64>,
        held_until: Option<Millis>,
    ) -> Result<bool> {
        run.into_iter().try_for_each(|run| self.set_arrival(run, Arrival::Waiting))?;
        let is_new = self.add_delivery(session, delivery, held_until.map_or(Lane::Background as u32, |_| HELD), run)?;
        held_until.into_iter().try_for_each(|until| self.set_timer(&Alarm::Release { session }, until))?;
        Ok(is_new)
    }

    fn add_delivery(&mut self, session: i64, delivery: &Delivery, lane: u32, run: Option<i64>) -> Result<bool> {
        let account = self.lock_account_of(session)?;
        if is_api(&account) {
            return self.respond(session, delivery).map(|()| true);
        }
        if let Some(key) = &delivery.once
            && !self.first_time(&format!("notice:{session}:{key}"))?
        {
            return Ok(false);
        }
        if account == BROWSER {
            self.post_delivered(session, delivery)?;
            return run.into_iter().try_for_each(|run| self.set_arrival(run, Arrival::Sent)).map(|()| true);
        }
        self.post_in(lane, (session, &account), delivery, false, run).map(|()| true)
    }

    pub(super) fn post(&mut self, session: i64, delivery: &Delivery, is_draft: bool) -> Result<()> {
        let account = self.lock_account_of(session)?;
        self.post_in(Lane::People as u32, (session, &account), delivery, is_draft, None)
    }

    /// Locks a session, and returns its account.
    fn lock_account_of(&mut self, session: i64) -> Result<String> {
        self.one("SELECT account FROM sessions WHERE id = ?1 /* FOR UPDATE */", &[&session])
    }

    /// Adds to the outbox, where it replaces a draft that has not left yet.
    fn post_in(
        &mut self,
        lane: u32,
        (session, account): (i64, &str),
        delivery: &Delivery,
        is_draft: bool,
        run: Option<i64>,
    ) -> Result<()> {
        self.execute(
            "DELETE FROM deliveries
             WHERE session = ?1 AND parked = 0 AND lane = 0 AND is_draft = 1 AND epoch IS NULL AND maybe_sent = 0",
            &[&session],
        )?;
        self.execute(
            "INSERT INTO deliveries (session, account, since, is_draft, lane, run, person, body)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
            &[&session, &account, &{ self.now }, &is_draft, &lane, &run, &delivery.written_for, &Json(delivery)],
        )?;
        if account == WORKERS { self.wake_task_of(session) } else { self.release_first(session) }
    }

    /// In every lane.
    pub fn count_unsent(&mut self, session: i64) -> Result<usize> {
        self.one("SELECT COUNT(*) FROM deliveries WHERE session = ?1 AND parked = 0", &[&session])
    }

    pub(super) fn release_held(&mut self, session: i64) -> Result<()> {
        self.lock_session(session)?;
        let release = "UPDATE deliveries SET lane = ?3 WHERE session = ?1 AND lane = ?2 AND parked = 0";
        self.execute(release, &[&session, &HELD, &(Lane::Background as u32)])?;
        self.release_first(session)
    }

    /// Makes a session's next delivery due. If one is on its way, that one is hurried instead, for an answer's sake.
    pub(super) fn release_first(&mut self, session: i64) -> Result<()> {
        let next =
            "SELECT id, lane FROM deliveries WHERE session = ?1 AND parked = 0 AND lane < ?2 ORDER BY lane, id LIMIT 1";
        let Some((next, lane)): Option<(i64, u32)> = self.maybe(next, &[&session, &HELD])? else { return Ok(()) };
        let on_its_way = "SELECT id FROM deliveries WHERE session = ?1 AND (due_at IS NOT NULL OR epoch IS NOT NULL)";
        let released = if let Some::<i64>(first) = self.maybe(on_its_way, &[&session])? {
            self.maybe(
                "UPDATE deliveries SET lane = ?2 WHERE id = ?1 AND lane > ?2 RETURNING account",
                &[&first, &lane],
            )?
        } else {
            let quiet_until: Millis = self.one("SELECT quiet_until FROM sessions WHERE id = ?1", &[&session])?;
            let release = "UPDATE deliveries SET due_at = ?2 WHERE id = ?1 RETURNING account";
            let due_at = if clock::is_soon(quiet_until, self.now) { quiet_until } else { self.now };
            self.maybe(release, &[&next, &due_at])?
        };
        released.into_iter().for_each(|account| self.signal(Signal::Deliveries(account)));
        Ok(())
    }

    /// Claims what is due on an account that this epoch holds.
    pub fn claim_deliveries(&mut self, account: &str, epoch: Epoch, room: Room) -> Result<Claimed<Sending>> {
        let mut claimed = Claimed::new(room);
        if !self.is_member(epoch)? {
            return Ok(claimed);
        }
        for lane in [Lane::People, Lane::Background] {
            let (rows, culprit) = ("deliveries WHERE account = ?1 AND lane = ?2", Culprit::Delivery);
            let listing = Listing { lane, epoch, rows, params: &[&account, &(lane as u32)], culprit };
            claimed.take(self, &listing, |tx, due| tx.claim_delivery(due.id, epoch, lane))?;
        }
        Ok(claimed)
    }

    fn claim_delivery(&mut self, id: i64, epoch: Epoch, lane: Lane) -> Result<Claim<Sending>> {
        let claim = "UPDATE deliveries SET due_at = NULL, epoch = ?2, claims = claims + 1
                     WHERE id = (SELECT id FROM deliveries WHERE id = ?1 AND due_at <= ?3 /* FOR UPDATE SKIP LOCKED */)
                     RETURNING session, body, chunks_sent, maybe_sent, failures, since, is_draft, stopped";
        let Some((session, Json::<Delivery>(delivery), chunks_sent, maybe_sent, failures, since, (is_draft, stopped))) =
            self.maybe(claim, &[&id, &epoch, &{ self.now }])?
        else {
            return Ok(Claim::Missed);
        };
        let (trail, session) = (self.trail(session)?, self.session(session)?);
        let bytes = delivery.file.as_ref().map_or(delivery.text.len(), |file| file.bytes);
        let work =
            Sending { id, session, delivery, chunks_sent, maybe_sent, failures, since, is_draft, stopped, trail, lane };
        Ok(Claim::Taken { session: work.session.id, version: work.session.version, bytes, work })
    }

    /// Records that one more chunk has arrived. False if the delivery was stopped, or is no longer this epoch's.
    pub fn chunk_sent(&mut self, id: i64, epoch: Epoch, chunks_sent: usize) -> Result<bool> {
        let record = "UPDATE deliveries SET chunks_sent = ?3, maybe_sent = 0, claims = 1 WHERE id = ?1 AND epoch = ?2
                      RETURNING stopped = 0";
        Ok(self.maybe(record, &[&id, &epoch, &chunks_sent])? == Some(true))
    }

    /// Ends the unsent messages that a model wrote for `person` in a locked session. With no person it ends those for
    /// anyone, and any other long message that has begun to arrive. Says whether there were any.
    pub fn stop_deliveries(&mut self, session: i64, person: Option<&str>) -> Result<bool> {
        let stoppable = "SELECT id FROM deliveries WHERE session = ?1 AND parked = 0 AND stopped = 0
                            AND (person <> '' OR chunks_sent > 0) AND person = COALESCE(?2, person) ORDER BY id DESC";
        let stoppable: Vec<i64> = self.all(stoppable, &[&session, &person])?;
        stoppable.iter().try_for_each(|id| self.drop_delivery(*id, session).map(drop))?;
        Ok(!stoppable.is_empty())
    }

    /// One that is being sent keeps its row until that attempt has ended, so that nothing overtakes the part which is on
    /// its way. Says whether that is so.
    pub(super) fn drop_delivery(&mut self, id: i64, session: i64) -> Result<bool> {
        if self.execute("UPDATE deliveries SET stopped = 1 WHERE id = ?1 AND epoch IS NOT NULL", &[&id])? == 1 {
            return Ok(true);
        }
        self.execute("DELETE FROM deliveries WHERE id = ?1", &[&id])?;
        self.release_first(session).map(|()| false)
    }

    pub fn settle_delivery(&mut self, id: i64, session: i64, epoch: Epoch, sent: &Sent) -> Result<()> {
        self.lock_session(session)?;
        let mine = "SELECT account, stopped FROM deliveries WHERE id = ?1 AND epoch = ?2";
        let Some((account, stopped)) = self.maybe(mine, &[&id, &epoch])? else { return Ok(()) };
        match sent {
            _ if stopped => {
                self.execute("DELETE FROM deliveries WHERE id = ?1", &[&id])?;
                self.release_first(session)
            }
            Sent::Whole { gap } => {
                let run: Option<i64> = self.one("DELETE FROM deliveries WHERE id = ?1 RETURNING run", &[&id])?;
                run.into_iter().try_for_each(|run| self.set_arrival(run, Arrival::Sent))?;
                if *gap > 0 {
                    self.execute("UPDATE sessions SET quiet_until = ?2 WHERE id = ?1", &[&session, &(self.now + gap)])?;
                }
                self.release_first(session)
            }
            Sent::Paced { delay } => {
                self.signal(Signal::Deliveries(account));
                // Whatever takes its place must wait as long.
                self.execute("UPDATE sessions SET quiet_until = ?2 WHERE id = ?1", &[&session, &(self.now + delay)])?;
                let release = "UPDATE deliveries SET epoch = NULL, claims = 0, due_at = ?2 WHERE id = ?1";
                self.execute(release, &[&id, &(self.now + delay)]).map(drop)
            }
            Sent::NotYet { delay, maybe_sent, cause } => {
                self.signal(Signal::Deliveries(account));
                self.execute(
                    "UPDATE deliveries SET epoch = NULL, claims = 0, failures = failures + 1, due_at = ?2,
                        maybe_sent = ?3, cause = ?4 WHERE id = ?1",
                    &[&id, &(self.now + delay), maybe_sent, cause],
                )
                .map(drop)
            }
            Sent::Never { cause } => self.park_delivery(id, session, cause),
        }
    }

    /// Tells nobody.
    pub(super) fn set_delivery_aside(&mut self, id: i64, session: i64, cause: &str) -> Result<()> {
        self.execute(
            "UPDATE deliveries SET parked = 1, cause = ?2, since = ?3, due_at = NULL, epoch = NULL, claims = 0
             WHERE id = ?1",
            &[&id, &cause, &{ self.now }],
        )?;
        self.release_first(session)
    }

    pub(super) fn park_delivery(&mut self, id: i64, session: i64, cause: &str) -> Result<()> {
        tracing::warn!(session, delivery = id, "parked: {cause}");
        self.set_delivery_aside(id, session, cause)?;
        let Session { account, at, scope, .. } = self.session(session)?;
        // A stranger must not be able to make the owner's phone ring.
        if scope == super::NO_SCOPE {
            return Ok(());
        }
        let text = format!(
            "A message to chat {} on {account} could not be delivered. `steadyclaw queue` can retry it.\n{}",
            at.chat,
            verbatim(cause)
        );
        // Once an hour for each chat, which also ends the round when it is the notice that cannot be delivered.
        self.tell_owner(Delivery::new(Purpose::Notice, text).once(format!("undelivered:{session}:{}", self.now / HOUR)))
    }

    pub fn tell_owner(&mut self, delivery: Delivery) -> Result<()> {
        self.owners_chat()?.into_iter().try_for_each(|session| self.deliver(session, &delivery))
    }

    /// The private chat in which the owner last spoke; one that is not served, a terminal or a browser only if there is
    /// no other.
    pub fn owners_chat(&mut self) -> Result<Option<i64>> {
        let latest = "SELECT id FROM sessions WHERE scope = 'owner' AND account NOT IN (?1, ?2, ?3)
                      ORDER BY (account LIKE 'terminal%' OR account = '@browser'),
                        (SELECT holder FROM accounts WHERE name = account) IS NULL, active_at DESC LIMIT 1";
        self.maybe(latest, &[&WORKERS, &API, &ONE_OFF])
    }

    /// The same, or else the terminal's, which shows what waits for it when it opens.
    pub fn reach_owner(&mut self) -> Result<i64> {
        if let Some(chat) = self.owners_chat()? {
            return Ok(chat);
        }
        let at = Address { chat: OWNER.into(), thread: String::new() };
        self.open_session(&SessionKey { agent: MAIN_AGENT, account: TERMINAL, at: &at }, Some(OWNER), OWNER)
    }

    pub(super) fn recover_deliveries(&mut self, epoch: Epoch, exit: Exit) -> Result<()> {
        let interrupted: Vec<(i64, i64, String, u32)> = self.all(
            "UPDATE deliveries SET epoch = NULL, maybe_sent = 1, claims = claims - ?2 WHERE epoch = ?1
             RETURNING id, session, account, claims",
            &[&epoch, &(exit == Exit::Orderly)],
        )?;
        for (id, session, account, crashes) in interrupted {
            self.lock_session(session)?;
            if crashes >= MAX_CRASHES {
                const CAUSE: &str = "steadyclaw crashed each time that it sent this";
                // The chat itself can be reached, so it must not be left in silence.
                let text = format!("I have set a message of mine aside: {CAUSE}. Ask again if something is missing.");
                self.blaming(|| Culprit::Delivery(id), |tx| tx.park_delivery(id, session, CAUSE))?;
                self.deliver(session, &Delivery::new(Purpose::Failure, text))?;
                continue;
            }
            let due_at = self.now + clock::delay_after_crashes(crashes);
            self.execute("UPDATE deliveries SET due_at = ?2 WHERE id = ?1", &[&id, &due_at])?;
            self.signal(Signal::Deliveries(account));
        }
        Ok(())
    }
}
