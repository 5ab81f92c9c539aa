//! A group's messages that mention no bot: those that call it by name are answered, and the rest are overheard.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use channels::{Body, Event};
use durable::sync::locked;
use durable::{Input, InputKind, InputState, Turn, Tx};

use super::{Ingress, commands};
use crate::assistant::Engine;
use crate::command::Arrival;
use crate::config::MAIN_AGENT;
use crate::{access, groups};

/// What the assistant is called on one account.
#[derive(Clone, Default)]
pub struct Names {
    /// As the platform has told them.
    of_bot: Arc<Mutex<BTreeSet<String>>>,
    /// By agent, the name in its IDENTITY.md.
    of_personas: BTreeMap<String, String>,
}

impl Names {
    pub fn add_bots(&self, name: &str) {
        locked(&self.of_bot).insert(name.to_owned());
    }

    /// This comes before the transaction, which reads no file. It is done each time, so a new name counts at once.
    pub fn read_personas(&mut self, engine: &Engine) {
        for agent in engine.config.agents.keys().map(String::as_str).chain([MAIN_AGENT]) {
            match groups::name_in_identity(&engine.agents.get(agent).workspace) {
                Ok(name) => self.of_personas.extend(name.map(|name| (agent.to_owned(), name))),
                // The owner is told of it when the prompt is made.
                Err(error) => tracing::debug!("could not read the name of the agent {agent}: {error}"),
            }
        }
    }
}

impl Ingress {
    /// Whether a message names the assistant, or follows one that did in its album, where only one item has a caption.
    pub(super) fn is_called_by(&self, tx: &mut Tx, event: &Event, group: &str) -> Result<bool> {
        let is_named = self.is_named_in(event, group);
        let Some(album) = &event.album else { return Ok(is_named) };
        let key = format!("named-album:{}:{}:{album}", self.account, event.at.chat);
        if is_named { tx.first_time(&key).map(|_| true) } else { tx.has_seen(&key) }
    }

    /// `group` is the first id that the event's group had. A name in forwarded words, or in a command, calls nobody.
    fn is_named_in(&self, event: &Event, group: &str) -> bool {
        let Body::Text { text, forwarded: false, .. } = &event.body else { return false };
        let engine = self.node.engine();
        let agent = engine.agents.serving(&self.account, [&event.at.chat, group]);
        let of_bot = locked(&self.names.of_bot);
        let mut names = (of_bot.iter().chain(self.names.of_personas.get(agent)).map(String::as_str))
            .chain((agent != MAIN_AGENT).then_some(agent));
        commands::parse(text).is_none() && names.any(|name| groups::has_name(text, name))
    }

    pub(super) fn overhear(&self, tx: &mut Tx, event: &Event, group: &str) -> Result<()> {
        let (engine, scope) = (self.node.engine(), access::group_scope(&self.account, group));
        groups::keep_overheard(tx, &self.account, &scope, event, |text| engine.mask(text))
    }

    /// Puts what was overheard ahead of a message. As an entry of its own it is never taken for the sender's words,
    /// and it causes no step.
    pub(super) fn pass_on_overheard(&self, tx: &mut Tx, arrival: &Arrival, limit: usize) -> Result<()> {
        let Arrival { event, session, sender, scope } = arrival;
        let overheard = groups::take_overheard(tx, scope, event, &self.node.engine().zone, limit)?;
        let Some(groups::Overheard { text, untrusted }) = overheard else { return Ok(()) };
        let turn = Turn::new(sender.clone(), event.message_id.clone());
        tx.enqueue(*session, InputState::Quiet, &Input { turn, text, untrusted, kind: InputKind::Event })
    }
}
