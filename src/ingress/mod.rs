//! Where a message arrives: who may speak, and the one transaction that accepts it.

mod commands;
mod enclosures;
mod hooks;
mod listen;
mod memory_commands;
mod requests;
mod restored;
mod retried;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use channels::{Body, ChannelConfig, Chat, Event, Purpose, Quote, Sink};
use durable::crash_points::crash_point;
use durable::{
    Culprit, Delivery, FailedEvent, Input, InputKind, InputState, NO_SCOPE, OWNER, Sender, SessionId, SessionKey,
    SessionKind, Turn, Tx,
};
use tokio::sync::watch;
use tools::Role;

pub use self::commands::COMMANDS;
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
}

#[async_trait]
impl Sink for Ingress {
    async fn connected(&self, identity: &str) {
        tracing::info!("{} is connected as {identity}", self.account);
        self.report(Ok(identity.to_owned())).await;
    }

    async fn accept(&self, events: Vec<Event>, cursor: Option<String>) -> Result<(), channels::Error> {
        crash_point("accept.received");
        let ingress = self.clone();
        let accepted = self.node.store.transact(move |tx| {
            events.iter().try_for_each(|event| ingress.admit_or_blame(tx, event))?;
            cursor.iter().try_for_each(|cursor| tx.set_cursor(&ingress.account, ingress.node.epoch, cursor))
        });
        let accepted = accepted.await;
        self.node.store.report("store new input", &accepted);
        accepted.map_err(|error| channels::Error::Unavailable(format!("could not store new input: {error:#}")))?;
        crash_point("accept.committed");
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
        Self { node, account: account.into(), access: watch::Sender::new(access.into()) }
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
        if event.author.is_bot || (!event.addressed && self.access().require_mention) {
            return Ok(());
        }
        let group = event.in_group.then(|| conversations::origin_of(tx, &self.account, &event.at.chat)).transpose()?;
        let restore = restored::preceding(tx, event)?;
        let access = self.access();
        let in_listed_group = group
            .as_ref()
            .is_some_and(|origin| access.groups.contains(origin) || access.groups.contains(&event.at.chat));
        let Some(role) = access::role_of_speaker(tx, &self.account, &access, &event.author.id, in_listed_group)? else {
            return if restore.is_some() { Ok(()) } else { self.turn_away(tx, event) };
        };
        if !tx.first_time(&event.key)? {
            return Ok(());
        }
        let sender = match role {
            Role::Owner => access::owner_writes(tx, &self.account, &event.author.id, &access)?,
            Role::Member => Sender::member(&self.account, &event.author.id),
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
        self.take_in(tx, &Arrival { event, session, sender, scope })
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

    fn take_in(&self, tx: &mut Tx, arrival: &Arrival) -> Result<()> {
        let Arrival { event, session, sender, .. } = arrival;
        let reply =
            |tx: &mut Tx, delivery: Delivery| tx.deliver(*session, &delivery.replying_to(event.message_id.clone()));
        let backlog = conversations::backlog(tx, *session, &sender.person)?;
        let is_flooded = backlog.deliveries >= MAX_WAITING_DELIVERIES;
        match &event.body {
            // Commands skip the queue, and its quota: /stop is how a sender empties it.
            Body::Text { text, forwarded: false, .. } if let Some(command) = commands::parse(text) => {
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
            Body::Text { text, forwarded, quoted, .. } => self.enqueue(tx, arrival, text, *forwarded, quoted.as_ref()),
            Body::Unsupported(what) if event.addressed => reply(
                tx,
                Delivery::new(
                    Purpose::Failure,
                    format!("I cannot read {what} yet. Please send text, a picture, a file or a voice message."),
                ),
            ),
            Body::Unsupported(_) | Body::Moved { .. } => Ok(()),
        }
    }

    /// The time and the sender are stored with the message, so that a prompt's earlier part never changes.
    fn enqueue(
        &self,
        tx: &mut Tx,
        arrival: &Arrival,
        text: &str,
        forwarded: bool,
        quoted: Option<&Quote>,
    ) -> Result<()> {
        let (Arrival { event, session, sender, scope }, engine) = (arrival, &self.node.engine());
        let mut words = format!("[{}] ", local_time(tx.now, engine));
        if event.in_group {
            words += &format!("{}: ", one_line(&event.author.name));
        }
        if let Some(quote) = quoted {
            words += &format!("(in reply to)\n> {}\n", quote.text.replace('\n', "\n> "));
        }
        words += if forwarded { "(forwarded)\n" } else { "" };
        words += text;
        let untrusted = forwarded || quoted.is_some_and(|quote| quote.foreign);
        let budget = engine.budget(&tx.session(*session)?);
        let text = tx.clip(scope, &engine.mask(words), untrusted, budget.input())?;
        let turn = Turn::new(sender.clone(), event.message_id.clone());
        let enclosed = self.enclosed(tx, arrival)?;
        tx.enqueue_with(
            *session,
            InputState::Ready,
            &Input { turn, text, untrusted, kind: InputKind::Message },
            enclosed.as_ref(),
        )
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
