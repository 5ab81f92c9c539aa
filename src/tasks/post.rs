//! What a task says to people: its messages, our notices about it, and the offer of a right that it lacked.

use anyhow::Result;
use channels::{Button, Purpose};
use durable::{Delivery, Input, InputKind, MAX_NOTES, NO_SCOPE, SessionId, Tx};
use tools::Capability;

use super::records::{Task, TaskState};
use super::{Ending, RunId, TaskTx, notice, records, runs, workers};
use crate::chat_name::ChatName;
use crate::conversations;
use crate::quoting::verbatim;

/// The account of the empty session that `references.sql` made for a deleted chat which a task still named.
pub const DELETED_ACCOUNT: &str = "@deleted";

impl Task {
    /// Why it cannot go on, whatever it is told. It completes "because ...".
    pub fn obstacle(&self, tx: &mut Tx) -> Result<Option<String>> {
        if records::is_shut_out(tx, &self.sender.person, &self.scope)? {
            return Ok(Some(format!("its person, `{}`, is shut out", self.sender.person)));
        }
        for chat in [self.home, self.audience] {
            if !self.is_heard_in(tx, chat)? {
                let session = tx.session(chat)?;
                if session.account == DELETED_ACCOUNT {
                    return Ok(Some("its chat has been deleted".into()));
                }
                let has_changed = chat == self.home && ![NO_SCOPE, &self.scope].contains(&&*session.scope);
                let how = if has_changed { "has other rights than it had" } else { "is shut out" };
                return Ok(Some(format!("its chat, `{}`, {how}", ChatName::from(session))));
            }
        }
        Ok(None)
    }

    fn is_heard_in(&self, tx: &mut Tx, chat: SessionId) -> Result<bool> {
        let scope = tx.session(chat)?.scope;
        // A private chat's scope is its person.
        Ok(if chat == self.home {
            scope == self.scope
        } else {
            scope != NO_SCOPE && !records::is_shut_out(tx, &scope, &scope)?
        })
    }
}

impl TaskTx<'_, '_> {
    /// A chat may have changed hands since the task was made, and then it must hear nothing more. That may be a slip
    /// in the config, so a job or a mission is kept.
    pub(super) fn check_chats(&mut self) -> Result<()> {
        if self.task.state != TaskState::Active {
            return Ok(());
        }
        let Some(why) = self.task.obstacle(self.tx)? else { return Ok(()) };
        records::suspend_task(self.tx, &mut self.task)?;
        conversations::tell_owner(
            self.tx,
            notice(format!("I have stopped {} {}, because {why}.", self.task.kind(), self.task.id)),
        )
    }

    /// Passes on what the worker has sent while it works.
    pub(super) fn forward(&mut self) -> Result<()> {
        let Some(worker) = self.task.worker else { return Ok(()) };
        for delivery in workers::take_deliveries(self.tx, worker, false)? {
            let untrusted = self.task.untrusted || workers::worker_status(self.tx, worker)?.has_seen_untrusted;
            if delivery.purpose == Purpose::Notice {
                let notice = notice(format!("{}: {}", self.task.title(), delivery.text));
                let chat = if self.task.shows_work_at_home(self.tx)? { self.task.home } else { self.task.audience };
                self.post(chat, &notice, untrusted, None)?;
            } else {
                self.task.run.into_iter().try_for_each(|run| self.note_report(run, &delivery.text))?;
                self.post(self.task.audience, &delivery, untrusted, None)?;
            }
        }
        Ok(())
    }

    /// Sends `text` as the message of a run.
    pub(super) fn say(&mut self, text: String, untrusted: bool, run: RunId) -> Result<()> {
        self.post(self.task.audience, &Delivery::new(Purpose::Progress, text), untrusted, Some(run))
    }

    /// Tells the chat that the task was made in.
    pub(super) fn tell(&mut self, notice: Delivery) -> Result<()> {
        self.post(self.task.home, &notice, self.task.untrusted, None)
    }

    /// Like [`TaskTx::tell`], with a quotation that may be untrusted text.
    pub(super) fn tell_quoting(&mut self, text: &str, quotation: &str, untrusted: bool) -> Result<()> {
        self.post(self.task.home, &notice(format!("{text}\n{}", verbatim(quotation))), untrusted, None)
    }

    /// The chat's session gets a note of it, so that the person can ask about what they have just read.
    fn post(&mut self, chat: SessionId, delivery: &Delivery, untrusted: bool, run: Option<RunId>) -> Result<()> {
        let quiet_hours = self.settings.quiet_hours.filter(|_| !self.task.urgent);
        let held_until = quiet_hours.and_then(|hours| hours.end_after(self.tx.now, self.settings.zone));
        if !self.task.is_heard_in(self.tx, chat)? {
            return Ok(());
        }
        run.into_iter().try_for_each(|run| runs::set_arrival(self.tx, run, runs::DeliveryState::Waiting))?;
        if !self.tx.deliver_unasked(chat, delivery, run.map(|run| run.0), held_until)? {
            return Ok(());
        }
        let words = delivery.file.as_ref().map_or(&delivery.text, |file| &file.name);
        // Work in another scope has read what others wrote there.
        let is_foreign = chat == self.task.home && self.task.source(self.tx)?.scope != self.task.scope;
        let untrusted = untrusted || (is_foreign && self.task.worker.is_some());
        let note = self.event_for(chat, "sent this to the chat", words, untrusted, MAX_NOTES)?;
        self.tx.leave_note(chat, self.task.id.0, &note)
    }

    /// Input that tells a session what the task `did`, framed so that nobody takes it for a person's words.
    pub(super) fn event_for(
        &mut self,
        to: SessionId,
        did: &str,
        words: &str,
        untrusted: bool,
        shares: usize,
    ) -> Result<Input> {
        let (id, kind, now) = (self.task.id, self.task.kind(), self.time(self.tx.now));
        let text = format!("[Task {id}, a {kind}, {did} at {now}. These are not a person's words.]\n{words}");
        Ok(Input { kind: InputKind::RelayedEvent, ..self.input_for(to, text, untrusted, shares)? })
    }

    /// Says what a run was not allowed to do, once for each set of rights, and offers those from now on.
    pub(super) fn offer_rights(&mut self, &Ending { run, untrusted, .. }: &Ending) -> Result<()> {
        let (id, refused) = (self.task.id, runs::list_refusals(self.tx, self.task.id, Some(run))?);
        if refused.actions.is_empty() {
            return Ok(());
        }
        let rights = refused.grantable.iter().map(Capability::to_string).collect::<Vec<_>>().join("\n");
        let what = match self.task.shows_work_at_home(self.tx)? {
            true => format!("this:\n{}", verbatim(&refused.actions.join("\n"))),
            false => "all that it tried.".into(),
        };
        let mut offer = notice(format!("{} was not allowed to do {what}", self.task.title()));
        if !rights.is_empty() && !self.task.state.has_ended() {
            let command = format!("/tasks allow {id} {run}");
            offer.text += &format!("\n`{command}` lets it from now on:\n{}", verbatim(&rights));
            offer.buttons.push(Button { label: "Allow from now on".into(), command });
        }
        self.post(self.task.home, &offer.once(format!("refused:{id}:{rights:.500}")), untrusted, None)
    }
}
