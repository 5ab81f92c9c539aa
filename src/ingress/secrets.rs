//! Takes a secret out of a chat's events before anything stores them.
//!
//! A transaction touches only the store, so it stops at a secret. The file is written, and a second transaction then
//! records the event's key and goes on. After a crash between the two, the platform sends the message again.

use std::sync::Arc;

use anyhow::Result;
use channels::{Body, Event, Purpose};
use durable::crash_points::crash_point;
use durable::{Culprit, Delivery, FailedEvent, SessionKind, Tx};
use secrecy::{ExposeSecret, SecretString};

use super::{Ingress, commands, edits, restored};
use crate::chat_name::kind_of_account;
use crate::command::refusal;
use crate::config::SavedSecrets;
use crate::mask::SHORTEST_SECRET;
use crate::quoting::abridged;
use crate::secrets::{Answer, Request};
use crate::{queue, secrets, web_chat};

const UNCLEAR: &str = "That did not look like a secret by itself, so I have neither saved nor read it. Send the secret \
    alone, in \"quotes\" if it has spaces or is a plain word. To write something else, cancel first and send it again.";
const NOT_TEXT: &str = "I take a secret only as text, so I have not opened that. Cancel first if it is something else.";

enum Screened {
    /// It is no secret, and is admitted like any event.
    Ordinary,
    /// It has been answered, and nothing of it is kept.
    Withheld,
    Secret(Request, SecretString),
}

/// What came of saving the secret in one of a batch's events.
#[derive(Clone)]
struct Saving {
    index: usize,
    request: Request,
    /// A remark on the saved secret, or why it was not saved.
    outcome: Result<String, String>,
}

impl Ingress {
    /// Admits the events in their order, and stores the cursor with the last.
    pub(super) async fn admit_all(&self, mut events: Vec<Event>, cursor: Option<String>) -> Result<()> {
        for event in &mut events {
            if let Body::Text { text, .. } = &mut event.body
                && let Some(command) = secrets::without_value(text)
            {
                *text = command;
            }
        }
        let (batch, mut last) = (Arc::new((events, cursor)), None);
        loop {
            let (ingress, batch, saving) = (self.clone(), batch.clone(), last.take());
            let admit =
                move |tx: &mut Tx| ingress.admit_until_secret(tx, &batch.0, batch.1.as_deref(), saving.as_ref());
            let Some((index, request, value)) = self.node.store.transact(admit).await? else { return Ok(()) };
            // Boxed, or every other message would carry its size.
            let outcome = Box::pin(self.save(&request.name, value)).await;
            crash_point("secret.saved");
            last = Some(Saving { index, request, outcome });
        }
    }

    /// Goes on from the event of `saving`, and returns the next secret with its event's index.
    fn admit_until_secret(
        &self,
        tx: &mut Tx,
        events: &[Event],
        cursor: Option<&str>,
        saving: Option<&Saving>,
    ) -> Result<Option<(usize, Request, SecretString)>> {
        if let Some(Saving { index, request, outcome }) = saving {
            let event = &events[*index];
            self.blaming_without_text(tx, event, |tx| {
                let reply = match outcome {
                    Ok(remark) => secrets::finish(tx, request, remark)?,
                    Err(why) => secrets::ask_again(request, why),
                };
                self.withhold(tx, event, request, reply, true)
            })?;
        }
        for (index, event) in events.iter().enumerate().skip(saving.map_or(0, |saving| saving.index + 1)) {
            match self.screen(tx, event)? {
                Screened::Ordinary => self.admit_or_blame(tx, event)?,
                Screened::Withheld => {}
                Screened::Secret(request, value) => return Ok(Some((index, request, value))),
            }
        }
        cursor.iter().try_for_each(|cursor| tx.set_cursor(&self.account, self.node.epoch, cursor))?;
        Ok(None)
    }

    fn screen(&self, tx: &mut Tx, event: &Event) -> Result<Screened> {
        if event.in_group || event.author.is_bot || !secrets::has_request(tx, &self.account, &event.at.chat)? {
            return Ok(Screened::Ordinary);
        }
        self.blaming_without_text(tx, event, |tx| {
            // An old message that the platform reads back is no answer to this question.
            let is_old = tx.has_seen(&event.key)? || restored::preceding(tx, event)?.is_some();
            match secrets::request_in(tx, &self.account, &event.at.chat)?.filter(|_| !is_old) {
                // Nor is an edit of one, which may hold the secret all the same.
                Some(request) if edits::is_of_accepted(tx, event)? => self.screen_edit(tx, event, &request),
                Some(request) if request.expired => self.screen_late(tx, event, &request),
                Some(request) => self.screen_answer(tx, event, request),
                None => Ok(Screened::Ordinary),
            }
        })
    }

    fn screen_edit(&self, tx: &mut Tx, event: &Event, request: &Request) -> Result<Screened> {
        if request.expired {
            return Ok(Screened::Ordinary);
        }
        match edits::record(tx, event)? {
            // Platforms also report edits that change nothing, and those cost nobody their message.
            edits::Novelty::None => Ok(Screened::Withheld),
            _ => self.withhold(tx, event, request, refusal(edits::CANNOT_EDIT), true),
        }
    }

    fn screen_answer(&self, tx: &mut Tx, event: &Event, request: Request) -> Result<Screened> {
        let Body::Text { text, attachments, .. } = &event.body else { return Ok(Screened::Ordinary) };
        let (reply, deletes) = match Answer::read(text, &request.name) {
            _ if !attachments.is_empty() => (secrets::ask_again(&request, NOT_TEXT), true),
            _ if commands::is_known(text) => return Ok(Screened::Ordinary),
            Answer::Secret(value) => return Ok(Screened::Secret(request, value.into())),
            Answer::Question => {
                tx.deliver(
                    request.session,
                    &Delivery { purpose: Purpose::Notice, ..secrets::ask_again(&request, "") },
                )?;
                return Ok(Screened::Ordinary);
            }
            Answer::Cancel => (secrets::cancel(tx, &request)?, false),
            Answer::Unclear => (secrets::ask_again(&request, UNCLEAR), secrets::may_hold_secret(text)),
        };
        self.withhold(tx, event, &request, reply, deletes)
    }

    /// The person may not have seen that the time is up, or may have answered while we were down.
    fn screen_late(&self, tx: &mut Tx, event: &Event, request: &Request) -> Result<Screened> {
        let Body::Text { text, .. } = &event.body else { return Ok(Screened::Ordinary) };
        if commands::is_known(text) {
            return Ok(Screened::Ordinary);
        }
        secrets::forget(tx, request.session)?;
        let name = &request.name;
        if !matches!(Answer::read(text, name), Answer::Secret(_)) && !secrets::looks_random(text) {
            return Ok(Screened::Ordinary);
        }
        let reply = refusal(format!(
            "That may be the secret `{name}`, for which I had stopped waiting, so I have neither saved nor read it. If \
             it is, send `/secret {name}` and then the secret. If not, send it again."
        ));
        self.withhold(tx, event, request, reply, true)
    }

    /// Answers an event of which only the key is kept, so that a repeat or an edit of it is dropped.
    fn withhold(
        &self,
        tx: &mut Tx,
        event: &Event,
        request: &Request,
        reply: Delivery,
        deletes: bool,
    ) -> Result<Screened> {
        tx.lock_session(request.session)?;
        tx.first_time(&event.key)?;
        // The message may have been edited while we were down, so that its first version never came.
        event.edit.iter().try_for_each(|edit| tx.first_time(&edit.original).map(drop))?;
        edits::seal(tx, event)?;
        web_chat::post_said(tx, request.session, &with_text(event, "[not shown]"))?;
        // On a platform, a reply would show the message once more.
        let reply = match kind_of_account(&self.account) {
            SessionKind::Chat => Delivery { delete: event.message_id.clone().filter(|_| deletes), ..reply },
            _ => reply.replying_to(event.message_id.clone()),
        };
        tx.deliver(request.session, &reply).map(|()| Screened::Withheld)
    }

    /// An event that fails is parked in the store, so there its text is replaced by a command that explains secrets.
    fn blaming_without_text(
        &self,
        tx: &mut Tx,
        event: &Event,
        work: impl FnOnce(&mut Tx) -> Result<Screened>,
    ) -> Result<Screened> {
        if queue::is_event_parked(tx, &event.key)? {
            return Ok(Screened::Withheld);
        }
        let failed = || FailedEvent { account: self.account.to_string(), event: with_text(event, "/secret") };
        tx.blaming(|| Culprit::Event(Box::new(failed())), work)
    }

    /// Returns once the secret is on disk and is masked, with a remark on it or with why it was not saved.
    async fn save(&self, name: &str, value: SecretString) -> Result<String, String> {
        let (engine, is_short) = (self.node.engine(), value.expose_secret().len() < SHORTEST_SECRET);
        let (home, name) = (engine.home.clone(), name.to_owned());
        let write = move || SavedSecrets::change(&home, &name, Some(value.expose_secret()));
        let written = tokio::task::spawn_blocking(write).await.unwrap_or_else(|panic| Err(panic.into()));
        written.map_err(|error| format!("I have not saved that:\n{}\n", abridged(&format!("{error:#}"))))?;
        let mut remark = String::new();
        if is_short {
            remark += " It is too short to be masked, so a command that prints it would show it.";
        }
        if engine.reloads.request().await.is_err() {
            remark += " It may not be usable until `config.toml` is in force again.";
        }
        Ok(remark)
    }
}

fn with_text(event: &Event, text: &str) -> Event {
    Event { body: Body::text(text), ..event.clone() }
}
