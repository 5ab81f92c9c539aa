//! A message that calls a skill by name reaches the model after that skill's instructions.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use channels::{Body, Event};
use durable::{Delivery, Input, InputKind, Turn, Tx, hash};
use tools::Role;

use super::{Ingress, commands};
use crate::command::Arrival;
use crate::config::MAIN_AGENT;
use crate::skills;

/// What a batch of messages needs of the skills' files. It is read before the transaction, which reads no file.
#[derive(Clone, Default)]
pub struct SkillsRead {
    /// By workspace and message.
    calls: BTreeMap<(PathBuf, String), SkillCall>,
    /// The answers to `/skills`, by workspace and by whether an owner asks.
    lists: BTreeMap<(PathBuf, bool), Delivery>,
}

#[derive(Clone)]
pub(super) struct SkillCall {
    name: String,
    instructions: String,
}

impl Ingress {
    pub(super) fn read_skills_for_event(&mut self, event: &Event) {
        if let Body::Text { text, forwarded: false, .. } = &event.body {
            self.read_skills_for(text);
        }
    }

    /// Only the transaction knows which agent serves the chat, so this reads for each. A plain message costs nothing.
    pub fn read_skills_for(&mut self, text: &str) {
        if !text.trim_start().starts_with('/') {
            return;
        }
        let (engine, command) = (self.node.engine(), commands::parse(text));
        let shell = &engine.config.shell;
        let messages = [Some(text), command.as_ref().and_then(|command| command.first_message())];
        for agent in engine.config.agents.keys().map(String::as_str).chain([MAIN_AGENT]) {
            let workspace = &engine.agents.get(agent).workspace;
            for message in messages.into_iter().flatten() {
                if let Some(skill) = skills::find_called(message, commands::is_known(message), workspace) {
                    let call = SkillCall { name: skill.name().to_owned(), instructions: skill.instructions(shell) };
                    self.skills.calls.insert((workspace.clone(), message.to_owned()), call);
                }
            }
            if command.as_ref().is_some_and(|command| command.is_about_skills()) {
                for is_owner in [false, true] {
                    let list = || skills::skills_command(workspace, shell, is_owner);
                    self.skills.lists.entry((workspace.clone(), is_owner)).or_insert_with(list);
                }
            }
        }
    }

    fn workspace_of(&self, tx: &mut Tx, arrival: &Arrival) -> Result<PathBuf> {
        let (engine, agent) = (self.node.engine(), tx.session(arrival.session)?.agent);
        Ok(engine.agents.get(&agent).workspace.clone())
    }

    pub(super) fn skill_called_by(&self, tx: &mut Tx, arrival: &Arrival, text: &str) -> Result<Option<&SkillCall>> {
        if self.skills.calls.is_empty() {
            return Ok(None);
        }
        Ok(self.skills.calls.get(&(self.workspace_of(tx, arrival)?, text.to_owned())))
    }

    /// If `text` calls a skill, leaves its instructions for the next step, and returns its name.
    pub(super) fn load_called_skill(&self, tx: &mut Tx, arrival: &Arrival, text: &str) -> Result<Option<String>> {
        let Some(skill) = self.skill_called_by(tx, arrival, text)? else { return Ok(None) };
        let (engine, session) = (self.node.engine(), tx.session(arrival.session)?);
        let text = engine.mask(skill.instructions.clone());
        let text = tx.clip(&arrival.scope, &text, false, engine.budget(&session).input())?;
        let note =
            Input { turn: Turn::new(arrival.sender.clone(), None), text, untrusted: false, kind: InputKind::Event };
        // The subjects of tasks' notes are their ids, which are positive.
        tx.leave_note(session.id, hash::stable(&skill.name) as i64 | i64::MIN, &note)?;
        Ok(Some(skill.name.clone()))
    }

    /// `/skills` or `/skill`, where it calls none.
    pub(super) fn list_skills(&self, tx: &mut Tx, arrival: &Arrival, arguments: &str) -> Result<Delivery> {
        if !["", "list"].contains(&arguments) {
            return Ok(skills::unknown_skill(arguments));
        }
        let key = (self.workspace_of(tx, arrival)?, arrival.sender.role == Role::Owner);
        self.skills.lists.get(&key).cloned().context("could not list the skills, as their folder has just changed")
    }
}
