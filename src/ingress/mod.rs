//! Where a message arrives: who may speak, and the one transaction that accepts it.

mod commands;
mod edits;
mod enclosures;
mod hearing;
mod hooks;
mod listen;
mod memory_commands;
mod messages;
mod receipts;
mod requests;
mod restored;
mod retried;
mod secrets;
mod skill_calls;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use channels::{Body, ChannelConfig, Chat, Event, Purpose, Sink};
use durable::crash_points::crash_point;
use durable::{Culprit, Delivery, FailedEvent, NO_SCOPE, OWNER, SessionId, SessionKey, SessionKind, Tx};
use tokio::sync::{Notify, watch};
use tools::Role;

pub use self::commands::COMMANDS;
use self::edits::{Edited, Novelty};
pub use self::hooks::{HookEvent, Reception};
pub use self::listen::serve_accounts;
pub use self::memory_commands::answer_queued;
pub use self::requests::{NewRequest, Refusal};
use crate::assistant::{Engine, Node};
use crate::chat_name::kind_of_account;
use crate::clock::{HOUR, Millis};
use crate::command::Arrival;
use crate::{access, clock, conversations, queue, web_chat};

/// What one sender may have waiting in one chat.
const MAX_WAITING_MESSAGES: usize = 200;
const MAX_WAITING_DELIVERIES: usize = 1000;
const MAX_NAME_CHARS: usize = 64;

/// Accepts the events of one channel account.
#[derive(Clone)]
pub struct Ingress {
    node: Node,
    account: Arc<str>,
    access: watch::Sender<Arc<ChannelConfig>>,
    names: hearing::Names,
    skills: skill_calls::SkillsRead,
    /// It is told when events that address the bot have been stored.
    arrivals: Arc<Notify>,
}

#[async_trait]
impl Sink for Ingress {
    async fn connected(&self, identity: &str) {
        tracing::info!("{} is connected as {identity}", self.account);
        self.names.add_bots(identity);
        self.report(Ok(identity.to_owned())).await;
    }

    fn is_called(&self, name: &str) {
        self.names.add_bots(name);
    }

    async fn accept(&self, events: Vec<Event>, cursor: Option<String>) -> Result<(), channels::Error> {
        crash_point("accept.received");
        let may_be_for_us = events.iter().any(|event| event.addressed || !self.access().require_mention);
        let mut ingress = self.clone();
        if events.iter().any(|event| !event.addressed) {
            ingress.names.read_personas(&self.node.engine());
        }
        events.iter().for_each(|event| ingress.read_skills_for_event(event));
        let accepted = ingress.admit_all(events, cursor).await;
        self.node.store.report("store new input", &accepted);
        accepted.map_err(|error| channels::Error::Unavailable(format!("could not store new input: {error:#}")))?;
        crash_point("accept.committed");
        if may_be_for_us {
            self.arrivals.notify_one();
        }
        Ok(())
    }

    async fn known_chats(&self) -> Result<Vec<Chat>, channels::Error> {
        let account = self.account.clone();
        let chats = self.node.store.transact(move |tx| conversations::recent_chats(tx, &account)).await;
        chats.map_err(|error| channels::Error::Unavailable(format!("could not list the known chats: {error:#}")))
    }
}

impl Ingress {
    pub fn new(node: Node, account: &str, access: ChannelConfig) -> Self {
        Self {
            node,
            account: account.into(),
            access: watch::Sender::new(access.into()),
            names: Default::default(),
            skills: Default::default(),
            arrivals: Arc::default(),
        }
    }

    /// Serves a terminal or a browser, where only the owner speaks.
    pub fn for_owner(node: Node, account: &str) -> Self {
        Self::new(node, account, ChannelConfig { owners: vec![OWNER.into()], ..ChannelConfig::default() })
    }

    fn access(&self) -> Arc<ChannelConfig> {
        self.access.borrow().clone()
    }

    /// An event that fails is parked, and its transaction then runs again for the other events in it.
    fn admit_or_blame(&self, tx: &mut Tx, event: &Event) -> Result<()> {
        if queue::is_event_parked(tx, &event.key)? {
            return Ok(());
        }
        let failed =
            || Culprit::Event(Box::new(FailedEvent { account: self.account.to_string(), event: event.clone() }));
        tx.blaming(failed, |tx| self.admit(tx, event))
    }

    fn admit(&self, tx: &mut Tx, event: &Event) -> Result<()> {
        let _span = tracing::info_span!("accept", event = event.key).entered();
        if let Body::Moved { chat } = &event.body {
            return conversations::move_chat(tx, &self.account, &event.at.chat, chat);
        }
        if event.author.is_bot {
            return Ok(());
        }
        let group = event.in_group.then(|| conversations::origin_of(tx, &self.account, &event.at.chat)).transpose()?;
        let access = self.access();
        let in_listed_group = group
            .as_ref()
            .is_some_and(|origin| access.groups.contains(origin) || access.groups.contains(&event.at.chat));
        if !event.addressed && access.require_mention && !edits::is_of_accepted(tx, event)? {
            let Some(group) = &group else { return Ok(()) };
            if !self.is_called_by(tx, event, group)? {
                return if in_listed_group { self.overhear(tx, event, group) } else { Ok(()) };
            }
        }
        let restore = restored::preceding(tx, event)?;
        let Some(role) = access::role_of_speaker(tx, &self.account, &access, &event.author.id, in_listed_group)? else {
            return if restore.is_some() { Ok(()) } else { self.turn_away(tx, event) };
        };
        let novelty = match self.node.engine().is_platform(&self.account) {
            true => edits::record(tx, event)?,
            false if tx.first_time(&event.key)? => Novelty::New,
            false => Novelty::None,
        };
        if let Novelty::None = novelty {
            return Ok(());
        }
        let sender = match role {
            Role::Owner => access::owner_writes(tx, &self.account, &event.author.id, &access)?,
            Role::Member => access::member(&self.account, &event.author.id),
        };
        let scope =
            group.as_ref().map_or_else(|| sender.person.clone(), |group| access::group_scope(&self.account, group));
        let session = self.open_session(tx, event, group.as_ref(), &scope)?;
        if let Some(restore) = restore {
            return self.skip_restored(tx, session, restore);
        }
        tracing::debug!(%session, "accepted");
        if kind_of_account(&self.account) == SessionKind::Hosted {
            web_chat::post_said(tx, session, event)?;
        }
        let arrival = Arrival { event, session, sender, scope };
        match novelty {
            Novelty::SealedEdit => {
                let refusal = Delivery::new(Purpose::Failure, edits::CANNOT_EDIT);
                tx.deliver(session, &refusal.replying_to(event.message_id.clone()))
            }
            Novelty::Edit(edited) => self.take_in(tx, &arrival, Some(&edited)),
            Novelty::New | Novelty::None => self.take_in(tx, &arrival, None),
        }
    }

    /// A stranger gets a pairing code, in private, and nothing of theirs is kept but their name.
    fn turn_away(&self, tx: &mut Tx, event: &Event) -> Result<()> {
        let (account, id) = (&self.account, &event.author.id);
        if event.in_group || !access::may_request_pairing(tx, account, id)? || !tx.first_time(&event.key)? {
            return Ok(());
        }
        let session = self.open_session(tx, event, None, NO_SCOPE)?;
        let code = access::request_pairing(tx, account, id, &one_line(&event.author.name), session)?;
        let text = format!(
            "I do not know you yet. Your pairing code is `{code}`, and it lasts an hour. My owner can let you in with \
             this command, adding `--owner` if the account is their own:\n\
             `steadyclaw pairing approve {account} {code}`"
        );
        tx.deliver(session, &Delivery::new(Purpose::Answer, text))
    }

    fn open_session(&self, tx: &mut Tx, event: &Event, group: Option<&String>, scope: &str) -> Result<SessionId> {
        let engine = self.node.engine();
        let agent = engine.agents.serving(&self.account, [&event.at.chat, group.unwrap_or(&event.at.chat)]);
        let key = SessionKey { kind: kind_of_account(&self.account), agent, account: &self.account, at: &event.at };
        access::enter_session(tx, &key, (!event.in_group).then_some(&event.author.id), scope)
    }

    fn take_in(&self, tx: &mut Tx, arrival: &Arrival, edited: Option<&Edited>) -> Result<()> {
        let Arrival { event, session, sender, .. } = arrival;
        let reply =
            |tx: &mut Tx, delivery: Delivery| tx.deliver(*session, &delivery.replying_to(event.message_id.clone()));
        let backlog = conversations::backlog(tx, *session, &sender.person)?;
        let is_flooded = backlog.deliveries >= MAX_WAITING_DELIVERIES;
        match &event.body {
            // Commands skip the queue, and its quota: /stop is how a sender empties it.
            Body::Text { text, forwarded: false, .. }
                if let Some(command) = commands::parse(text)
                    && self.skill_called_by(tx, arrival, text)?.is_none() =>
            {
                edits::seal(tx, event)?;
                let answer = command.apply(tx, self, arrival)?;
                answer.filter(|_| !is_flooded).map_or(Ok(()), |answer| reply(tx, answer))
            }
            _ if is_flooded || backlog.messages >= MAX_WAITING_MESSAGES => {
                let text = "Too many of your messages are waiting, so I am refusing new ones until I have caught up. \
                            Send them again then.";
                // One notice for each run of refusals: a message that is let in between begins another.
                let run = format!("quota:{}:{}:{}", sender.person, backlog.newest.unwrap_or_default(), tx.now / HOUR);
                reply(tx, Delivery::new(Purpose::Failure, text).once(run))
            }
            // Nobody has asked us to read it.
            Body::Text { text, attachments, .. } if !event.addressed && text.is_empty() && attachments.is_empty() => {
                Ok(())
            }
            Body::Text { text, .. } => {
                let revision = edited.map(|edited| edits::revise(tx, arrival, edited)).transpose()?;
                self.enqueue(tx, arrival, text, &revision.unwrap_or_default())
            }
            Body::Moved { .. } => Ok(()),
        }
    }

    /// Records for `status` who the account is connected as, or why it is not.
    async fn report(&self, health: Result<String, String>) {
        let (account, epoch) = (self.account.clone(), self.node.epoch);
        let report = move |tx: &mut Tx| tx.report_account(&account, epoch, health.as_deref().map_err(String::as_str));
        if let Err(error) = self.node.store.transact(report).await {
            tracing::warn!("could not record the state of {}: {error:#}", self.account);
        }
    }
}

fn local_time(now: Millis, engine: &Engine) -> String {
    clock::readable(now, &engine.zone)
}

/// People choose their own names, and one must not pass for a second line or a terminal's escape.
pub fn one_line(name: &str) -> String {
    name.chars().filter(|c| !c.is_control()).take(MAX_NAME_CHARS).collect()
}
