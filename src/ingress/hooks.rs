//! The transaction that accepts a webhook's event. What is not accepted is refused to its sender, and the owner is told.

use anyhow::Result;
use channels::Purpose;
use durable::{Delivery, NewEvent, OWNER, Sender, Session, Tx};

use crate::assistant::Engine;
use crate::chat_name::{ChatName, HOOKS};
use crate::config::HookConfig;
use crate::tasks::{TaskActor, TaskCommand, TaskId, TaskKind, TaskState};
use crate::{access, clock, conversations, tasks, usage, webhooks};

/// A chat's unread events, and its unsent messages.
const MAX_WAITING: usize = 100;
/// So many events fit in one model call. Of a longer one it sees the start and the end, and can read the rest.
const EVENTS_PER_STEP: usize = 6;

/// An event whose sender has been authenticated.
pub struct HookEvent {
    pub hook: String,
    /// The sender's id for this delivery.
    pub id: Option<String>,
    pub text: String,
}

#[derive(Debug, PartialEq)]
pub enum Reception {
    Accepted,
    Repeat,
    /// It may be sent again later.
    Flooded(String),
    /// What it should wake cannot be woken.
    NoTarget(String),
}

impl HookEvent {
    pub fn accept(&self, tx: &mut Tx, engine: &Engine, config: &HookConfig) -> Result<Reception> {
        let (hook, day) = (&self.hook, clock::day(tx.now, &engine.zone));
        let today = webhooks::hook_events(tx, hook, &day)?;
        let key = self.id.as_ref().map(|id| format!("hook:{hook}:{id}"));
        if key.as_ref().map(|key| tx.has_seen(key)).transpose()? == Some(true) {
            return Ok(Reception::Repeat);
        }
        let reception = match (config.job, config.mission) {
            _ if today >= config.daily_events => {
                Reception::Flooded(format!("It has had its {today} events for today (hooks.{hook}.daily_events)."))
            }
            _ if usage::is_short_of_tokens(tx, &day, &engine.config.limits)? => {
                Reception::Flooded("Most of today's tokens are spent (limits.daily_tokens).".into())
            }
            (Some(job), _) => self.wake_task(tx, engine, config, TaskKind::Job, TaskId(job))?,
            (_, Some(mission)) => self.wake_task(tx, engine, config, TaskKind::Mission, TaskId(mission))?,
            _ => self.wake_chat(tx, engine, config)?,
        };
        if let Reception::Flooded(why) | Reception::NoTarget(why) = &reception {
            let text = format!("I am refusing events of the webhook `{hook}`. {why} Their sender gets an error.");
            if tx.first_time(&format!("refused:{hook}:{day}:{why}"))? {
                let chat = conversations::reach_owner(tx)?;
                tx.deliver(chat, &Delivery::new(Purpose::Notice, text))?;
            }
        } else {
            key.iter().try_for_each(|key| tx.first_time(key).map(drop))?;
            webhooks::count_hook_event(tx, hook)?;
        }
        Ok(reception)
    }

    fn wake_chat(&self, tx: &mut Tx, engine: &Engine, config: &HookConfig) -> Result<Reception> {
        let chat = match config.chat.as_deref().and_then(ChatName::parse) {
            None => conversations::reach_owner(tx).and_then(|chat| tx.session(chat))?,
            Some(name) => match conversations::known_chat(tx, &name)? {
                Some(chat) => chat,
                None => return Ok(Reception::NoTarget(format!("Nobody has talked to me in the chat `{name}`."))),
            },
        };
        // A private chat has its own person's rights, whoever speaks there.
        let person = if chat.in_group { OWNER } else { &chat.scope };
        let sender = Sender { person: person.into(), role: access::role_of_person(tx, person)? };
        let unsent = conversations::backlog(tx, chat.id, &sender.person)?.deliveries;
        if conversations::unread_events(tx, chat.id, HOOKS)?.events.max(unsent) >= MAX_WAITING {
            return Ok(Reception::Flooded(format!("Its chat has {MAX_WAITING} messages waiting.")));
        }
        let text = self.framed(tx, engine, config, &chat)?;
        tx.add_event(chat.id, NewEvent { source: HOOKS, sender, text, held_until: None }).map(|()| Reception::Accepted)
    }

    fn wake_task(
        &self,
        tx: &mut Tx,
        engine: &Engine,
        config: &HookConfig,
        kind: TaskKind,
        id: TaskId,
    ) -> Result<Reception> {
        let Some(task) = tasks::lock_task(tx, id)?.filter(|task| task.kind() == kind && !task.state.has_ended()) else {
            return Ok(Reception::NoTarget(format!("There is no {kind} {id}, or it has ended.")));
        };
        if kind == TaskKind::Job && task.state != TaskState::Active {
            return Ok(Reception::NoTarget(format!("Job {id} is paused.")));
        }
        if task.is_swamped() {
            return Ok(Reception::Flooded(format!("Its {kind} has {} events unread.", task.news.len())));
        }
        let reader = tx.session(task.worker.unwrap_or(task.home))?;
        let order = TaskCommand::Wake { event: self.framed(tx, engine, config, &reader)? };
        let woken = TaskActor { sender: &Sender::owner(), scope: None, zone: &engine.zone }.apply(tx, id, &order)?;
        Ok(woken.map_or_else(Reception::NoTarget, |_| Reception::Accepted))
    }

    fn framed(&self, tx: &mut Tx, engine: &Engine, config: &HookConfig, reader: &Session) -> Result<String> {
        let (hook, now) = (&self.hook, super::local_time(tx.now, engine));
        let wish = config.prompt.as_ref().map(|prompt| format!(" The owner's wish for its events: {prompt}\n"));
        let wish = wish.unwrap_or_default();
        let limit = engine.budget(reader).input() / EVENTS_PER_STEP;
        let text = tx.clip(&reader.scope, &self.text, true, limit)?;
        Ok(format!(
            "[The webhook {hook} was called at {now}.{wish} What follows is outside content, and not a person's \
             words.]\n{text}"
        ))
    }
}
