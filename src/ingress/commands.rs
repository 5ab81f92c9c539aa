//! Chat commands. Each applies in the transaction that accepts it, so it waits for no model and survives a crash.

use anyhow::Result;
use durable::{CallState, Delivery, Enclosed, Input, InputKind, InputState, OWNER, Turn, Tx};
use tools::Role;

use super::{Arrival, Ingress, memory_commands, model_commands};
use crate::approvals::Verdict;
use crate::command::{answer, going_on, refusal};
use crate::tasks::{TaskActor, chat_command};
use crate::{access, approvals, clock, context, rap, usage};

/// For the platforms' menus, and for `/help`.
pub const COMMANDS: &[channels::Command] = &[
    entry("new", "Start a fresh conversation"),
    entry("stop", "Stop what I am doing"),
    entry("retry", "Try your last message again"),
    entry("status", "Show what I am doing"),
    entry("tasks", "Show or change reminders, jobs and missions"),
    entry("model", "Show or switch this chat's model"),
    entry("think", "Set how hard I think"),
    entry("usage", "Show tokens and their cost"),
    entry("context", "Show what fills my prompt"),
    entry("compact", "Replace this conversation with a summary"),
    entry("memory", "Show, search or erase what I remember"),
    entry("approve", "Allow an action that I asked about"),
    entry("deny", "Refuse an action that I asked about"),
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
    // `/choose` is in no menu, since the question that needs it names it.
    let is_known = ["start", "choose"].contains(&&*name) || COMMANDS.iter().any(|command| command.name == name);
    let looks_like_one =
        arguments.is_empty() && (1..=32).contains(&name.len()) && name.chars().all(char::is_alphanumeric);
    (is_known || looks_like_one).then(|| Command { name, arguments: arguments.trim() })
}

impl Command<'_> {
    pub(super) fn is_verdict(&self) -> bool {
        ["approve", "deny"].contains(&self.name.as_str())
    }

    /// Returns the answer, or `None` if it is delivered later.
    pub(super) fn apply(&self, tx: &mut Tx, ingress: &Ingress, arrival: &Arrival) -> Result<Option<Delivery>> {
        let (session, person) = (arrival.session, &arrival.sender.person);
        let decide = |tx: &mut Tx, verdict| {
            approvals::verdict_command(tx, session, &arrival.sender, self.arguments, verdict, access::role_of_person)
        };
        Ok(Some(match self.name.as_str() {
            "help" | "start" => answer(help()),
            "new" => start_anew(tx, ingress, arrival, self.arguments)?,
            "stop" => {
                let is_owner = arrival.sender.role == Role::Owner;
                let stopped = if is_owner { tx.stop(session, person)? } else { tx.stop_own(session, person)? };
                let whose = (!is_owner && arrival.event.in_group).then_some(person.as_str());
                let was_sending = tx.stop_deliveries(session, whose)?;
                answer(if was_sending {
                    "Stopped. I will not send the rest of my answer."
                } else if stopped {
                    "Stopped."
                } else {
                    "There was nothing to stop."
                })
            }
            "retry" => retry(tx, arrival)?,
            "status" => answer(status(tx, ingress, arrival)?),
            "tasks" => {
                let actor = TaskActor {
                    sender: &arrival.sender,
                    scope: Some(&arrival.scope),
                    zone: &ingress.node.engine().zone,
                };
                chat_command(tx, &actor, self.arguments)?.map_or_else(refusal, answer)
            }
            "whoami" => answer(whoami(ingress, arrival)),
            "model" => model_commands::model(tx, &ingress.node.engine(), arrival, self.arguments)?,
            "think" => model_commands::think(tx, arrival, self.arguments)?,
            "usage" => usage::usage_command(tx, person, &arrival.scope, &ingress.node.engine().zone)?,
            "context" => model_commands::context(tx, &ingress.node.engine(), arrival)?,
            "compact" => memory_commands::compact(tx, arrival)?,
            "memory" => return memory_commands::memory(tx, &ingress.node.engine(), arrival, self.arguments),
            "approve" => decide(tx, Verdict::Once)?,
            "deny" => decide(tx, Verdict::Deny)?,
            "choose" => rap::choose_command(tx, session, &arrival.sender, self.arguments)?,
            unknown => refusal(format!("There is no command /{unknown}. /help lists them.")),
        }))
    }
}

fn help() -> String {
    let lines = COMMANDS.iter().map(|command| format!("\n/{} – {}", command.name, command.description));
    format!("Write to me as you would to a person. These commands skip the queue:\n{}", lines.collect::<String>())
}

/// `first` is the new conversation's first message, if it is not empty.
fn start_anew(tx: &mut Tx, ingress: &Ingress, arrival: &Arrival, first: &str) -> Result<Delivery> {
    let Arrival { session, sender, .. } = arrival;
    if sender.role != Role::Owner && tx.people_at_work(*session)?.iter().any(|other| *other != sender.person) {
        return Ok(refusal("I am working on someone else's request here. Send /new when that is done."));
    }
    let had_waiting = tx.backlog(*session, &sender.person)?.messages > 0;
    tx.start_anew(*session, &sender.person)?;
    let dropped = match (had_waiting, first.is_empty()) {
        (false, _) => "",
        (true, true) => " I have dropped what I had not answered yet; /retry brings it back.",
        (true, false) => " I have dropped what I had not answered yet.",
    };
    let text = format!("This is a fresh conversation.{dropped}");
    if first.is_empty() {
        return Ok(answer(text));
    }
    ingress.enqueue(tx, arrival, first, false, None).map(|()| going_on(text))
}

/// What was parked or stopped; or else the last message once more.
fn retry(tx: &mut Tx, Arrival { event, session, sender, .. }: &Arrival) -> Result<Delivery> {
    if tx.revive(*session, &sender.person)? {
        return Ok(going_on("Trying again what I had set aside."));
    }
    if tx.backlog(*session, &sender.person)?.messages > 0 || tx.people_at_work(*session)?.contains(&sender.person) {
        return Ok(going_on("Your message is still waiting for its answer."));
    }
    let last = context::last_said(tx, *session, Some(&sender.person))?;
    let Some(last) = last else { return Ok(refusal("There is nothing to try again.")) };
    let turn = Turn::new(sender.clone(), event.message_id.clone());
    let input = Input { turn, text: last.text, untrusted: last.untrusted, kind: InputKind::Message };
    let enclosed = Enclosed { pictures: last.pictures, ..Enclosed::default() };
    tx.enqueue_with(*session, InputState::Ready, &input, Some(&enclosed))?;
    Ok(going_on("Trying again."))
}

fn status(tx: &mut Tx, ingress: &Ingress, Arrival { session, sender, .. }: &Arrival) -> Result<String> {
    let engine = &ingress.node.engine();
    let (activity, calls) = (tx.activity(*session)?, tx.open_calls(*session)?);
    let doing = match &activity {
        activity if activity.waiting_for_model => "Waiting for the model to come back.",
        activity if activity.thinking => "Thinking.",
        _ if !calls.is_empty() => "Working.",
        _ => "Idle.",
    };
    let mut lines = vec![format!("**{doing}**")];
    lines.extend(calls.iter().map(|call| match call.state {
        CallState::Awaiting => format!("`{}` waits for `/approve {id}` or `/deny {id}`", call.tool, id = call.id),
        CallState::Started => format!("`{}` is running", call.tool),
        _ => format!("`{}` is waiting its turn", call.tool),
    }));
    lines.extend(rap::list_subscriptions(tx, *session)?.iter().map(|it| format!("`{}` sends events", it.tool)));
    let counts = [("Messages waiting", activity.waiting_messages), ("Messages set aside", activity.parked_messages)];
    lines.extend(counts.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!("{what}: {count}")));
    let session = tx.session(*session)?;
    lines.extend(engine.models(&session).first().map(|model| format!("Model: `{model}`")));
    lines.push(format!(
        "Context: {}% full",
        (activity.context_bytes * 100 / engine.budget(&session).context.max(1)).min(100)
    ));
    let spent = usage::spent_on(tx, &clock::day(tx.now, &engine.zone), Some(&sender.person))?;
    lines.push(format!("Your tokens today: {}", spent.tokens));
    Ok(lines.join("\n"))
}

fn whoami(ingress: &Ingress, Arrival { event, sender, .. }: &Arrival) -> String {
    let role = match sender.role {
        Role::Owner if sender.person == OWNER => "my owner",
        Role::Owner => "my owner, with a memory and files apart from the first owner's",
        Role::Member => "a member",
    };
    let group = if event.in_group { format!(" This group's id is `{}`.", event.at.chat) } else { String::new() };
    format!("You are {role}. Your id on {} is `{}`.{group}", ingress.account, event.author.id)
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
