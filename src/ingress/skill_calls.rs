//! A message that calls a skill by name reaches the model after that skill's instructions.

use anyhow::Result;
use durable::{Delivery, Input, InputKind, Turn, Tx, hash};
use tools::Role;

use super::{Ingress, commands};
use crate::command::Arrival;
use crate::skills::{self, Called};

impl Ingress {
    pub(super) fn skill_called_by(&self, tx: &mut Tx, arrival: &Arrival, text: &str) -> Result<Option<Called>> {
        if !text.trim_start().starts_with('/') {
            return Ok(None);
        }
        let (engine, agent) = (self.node.engine(), tx.session(arrival.session)?.agent);
        let is_command = commands::is_known(text);
        Ok(skills::find_called(text, is_command, &engine.agents.get(&agent).workspace))
    }

    /// If `text` calls a skill, leaves its instructions for the next step, and returns its name.
    pub(super) fn load_called_skill(&self, tx: &mut Tx, arrival: &Arrival, text: &str) -> Result<Option<String>> {
        let Some(skill) = self.skill_called_by(tx, arrival, text)? else { return Ok(None) };
        let (engine, session) = (self.node.engine(), tx.session(arrival.session)?);
        let text = engine.mask(skill.instructions(&engine.config.shell));
        let text = tx.clip(&arrival.scope, &text, false, engine.budget(&session).input())?;
        let note =
            Input { turn: Turn::new(arrival.sender.clone(), None), text, untrusted: false, kind: InputKind::Event };
        // The subjects of tasks' notes are their ids, which are positive.
        tx.leave_note(session.id, hash::stable(skill.name()) as i64 | i64::MIN, &note)?;
        Ok(Some(skill.name().to_owned()))
    }

    /// `/skills` or `/skill`, where it calls none.
    pub(super) fn list_skills(&self, tx: &mut Tx, arrival: &Arrival, arguments: &str) -> Result<Delivery> {
        if !["", "list"].contains(&arguments) {
            return Ok(skills::unknown_skill(arguments));
        }
        let (engine, agent) = (self.node.engine(), tx.session(arrival.session)?.agent);
        let is_owner = arrival.sender.role == Role::Owner;
        Ok(skills::skills_command(&engine.agents.get(&agent).workspace, &engine.config.shell, is_owner))
    }
}
