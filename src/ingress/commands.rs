//! Chat commands. Each applies in the transaction that accepts it, so it waits for no model and survives a crash.

use anyhow::Result;
use durable::{Delivery, Tx};

use super::edits::Revision;
use super::{Ingress, memory_commands};
use crate::approvals::Verdict;
use crate::command::{Arrival, answer, refusal};
use crate::tasks::{TaskActor, chat_command};
use crate::{access, approvals, assistant, conversations, learning, rap, usage};
use crate::{resume, undo};

/// For the platforms' menus, and for `/help`.
pub const COMMANDS: &[channels::Command] = &[
    entry("new", "Start a fresh conversation"),
    entry("stop", "Stop what I am doing"),
    entry("retry", "Try your last message again"),
    entry("undo", "Take back the last exchange"),
    entry("resume", "Go on with an earlier conversation"),
    entry("status", "Show what I am doing"),
    entry("tasks", "Show or change reminders, jobs and missions"),
    entry("skills", "List my skills"),
    entry("skill", "Use a skill: its name, then what you want"),
    entry("model", "List the models, or switch this chat's"),
    entry("think", "Set how hard I think"),
    entry("usage", "Show tokens and their cost"),
    entry("context", "Show what fills my prompt"),
    entry("compact", "Replace this conversation with a summary"),
    entry("memory", "Show, search or erase what I remember"),
    entry("learnt", "Show or undo what I have learnt lately"),
    entry("approve", "Allow an action that I asked about"),
    entry("deny", "Refuse an action that I asked about"),
    entry("secret", "Give me a password or a key, unseen by the model"),
    entry("whoami", "Show your id and your role"),
    entry("help", "List these commands"),
];

const fn entry(name: &'static str, description: &'static str) -> channels::Command {
    channels::Command { name, description }
}

pub struct Command<'a> {
    name: String,
    arguments: &'a str,
}

/// A path or a sentence that merely starts with a slash is a message.
pub fn parse(text: &str) -> Option<Command<'_>> {
    let text = text.trim().strip_prefix('/')?;
    let (name, arguments) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let name = name.to_ascii_lowercase();
    let looks_like_one =
        arguments.is_empty() && (1..=32).contains(&name.len()) && name.chars().all(char::is_alphanumeric);
    (is_known_name(&name) || looks_like_one).then(|| Command { name, arguments: arguments.trim() })
}

/// Whether it is one of our commands, and does not only look like one.
pub fn is_known(text: &str) -> bool {
    parse(text).is_some_and(|command| is_known_name(&command.name))
}

fn is_known_name(name: &str) -> bool {
    // `/choose` is in no menu, since the question that needs it names it. `/start` and `/reset` are other names.
    ["start", "reset", "choose"].contains(&name) || COMMANDS.iter().any(|command| command.name == name)
}

impl Command<'_> {
    pub(super) fn is_verdict(&self) -> bool {
        ["approve", "deny"].contains(&self.name.as_str())
    }

    pub(super) fn is_about_skills(&self) -> bool {
        ["skills", "skill"].contains(&self.name.as_str())
    }

    /// What follows `/new`, which may call a skill as any message may.
    pub(super) fn first_message(&self) -> Option<&str> {
        ["new", "reset"].contains(&self.name.as_str()).then_some(self.arguments)
    }

    /// Returns the answer, or `None` if it is delivered later.
    pub(super) fn apply(&self, tx: &mut Tx, ingress: &Ingress, arrival: &Arrival) -> Result<Option<Delivery>> {
        let (Arrival { session, sender, scope, .. }, arguments) = (arrival, self.arguments);
        let engine = &ingress.node.engine();
        let decide =
            |tx: &mut Tx, it| approvals::verdict_command(tx, *session, sender, arguments, it, access::role_of_person);
        let enqueue = |tx: &mut Tx| ingress.enqueue(tx, arrival, arguments, &Revision::default());
        Ok(Some(match self.name.as_str() {
            "help" | "start" => answer(help()),
            "new" | "reset" => conversations::new_command(tx, arrival, (!arguments.is_empty()).then_some(enqueue))?,
            "stop" => conversations::stop_command(tx, arrival)?,
            "retry" => conversations::retry_command(tx, arrival)?,
            "undo" => undo::undo_command(tx, arrival, &engine.memory, |text| engine.mask(text))?,
            "resume" => resume::resume_command(tx, arrival, arguments, &engine.zone)?,
            "status" => assistant::status_command(tx, engine, arrival)?,
            "tasks" => chat_command(
                tx,
                &TaskActor { sender, scope: Some(scope), zone: &engine.zone },
                &engine.config.policy,
                arguments,
            )?
            .map_or_else(refusal, answer),
            "skills" | "skill" => ingress.list_skills(tx, arrival, arguments)?,
            "whoami" => access::whoami_command(&ingress.account, arrival),
            "model" => return assistant::model_command(tx, engine, arrival, arguments),
            "think" => assistant::think_command(tx, arrival, arguments)?,
            "usage" => usage::usage_command(tx, &sender.person, scope, &engine.zone)?,
            "context" => assistant::context_command(tx, engine, arrival)?,
            "compact" => memory_commands::compact(tx, arrival)?,
            "memory" => return memory_commands::memory(tx, engine, arrival, arguments),
            "learnt" => learning::learnt_command(tx, &engine.memory, &engine.zone, arrival, arguments)?,
            "approve" => decide(tx, Verdict::Once)?,
            "deny" => decide(tx, Verdict::Deny)?,
            "secret" => crate::secrets::secret_command(tx, &engine.config.saved_secrets, arrival, arguments)?,
            "choose" => rap::choose_command(tx, *session, sender, arguments)?,
            unknown => refusal(format!("There is no command /{unknown}. /help lists them.")),
        }))
    }
}

fn help() -> String {
    let lines = COMMANDS.iter().map(|command| format!("\n/{} – {}", command.name, command.description));
    format!("Write to me as you would to a person. These commands skip the queue:\n{}", lines.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_meant_as_a_command_is_one() {
        let parsed = |text| parse(text).map(|command| (command.name, command.arguments));
        assert_eq!(parsed(" /Approve  12 chat "), Some(("approve".into(), "12 chat")));
        assert_eq!(parsed("/stpo"), Some(("stpo".into(), "")));
        for message in ["/etc/hosts", "/tmp is full", "/", "stop", "/🔑"] {
            assert_eq!(parsed(message), None, "{message}");
        }
    }
}
