//! `/memory` and `/compact`. They reach the chat's own scope, and no other.

use std::convert::Infallible;

use anyhow::Result;
use durable::{Delivery, SessionId, Tx, wait_for};
use futures_util::future::join_all;

use super::Arrival;
use crate::assistant::{Engine, Node};
use crate::command::{answer, going_on, refusal};
use crate::memory::{COMMAND_QUEUED, MAX_FACT_BYTES, MemoryEntry, MemoryKind, QueuedCommand, Scoped};
use crate::quoting::verbatim;
use crate::{clock, context, memory};

const MAX_LISTED: usize = 15;
const LINE_BYTES: usize = 200;
const BEHIND: &str = "\nI have not searched everything yet. Ask again in a moment.";
const MAX_PINS_LISTED: usize = 200;
const USAGE: &str = "`/memory WORDS` searches, `/memory add TEXT` saves, `/memory edit ID TEXT` changes, and \
    `/memory forget ID` erases. `/memory pin ID` keeps a fact in every prompt, `/memory unpin ID` ends that, and \
    `/memory pinned` lists those.";

pub fn compact(tx: &mut Tx, arrival: &Arrival) -> Result<Delivery> {
    Ok(match context::compact_now(tx, arrival.session)? {
        true => going_on("Summarising this conversation…"),
        false => answer("There is nothing to compact."),
    })
}

/// Returns `None` if the command must read files or an index. It is then queued, and [`answer_queued`] answers it.
pub fn memory(tx: &mut Tx, engine: &Engine, arrival: &Arrival, arguments: &str) -> Result<Option<Delivery>> {
    let memory = engine.memory.of(&tx.session(arrival.session)?);
    if let Err(error) = memory.require(tx) {
        return cannot(error).map(Some);
    }
    let (verb, rest) = split(arguments);
    Ok(Some(match (verb.as_str(), rest) {
        ("add" | "edit" | "unpin" | "forget" | "search" | "help", "") => answer(USAGE),
        // It must not overtake a forget, which would then strike the new fact.
        ("add", text) if !QueuedCommand::is_any_waiting(tx, &arrival.scope)? => add(tx, engine, &memory, text)?,
        _ => {
            let (reply_to, arguments) = (arrival.event.message_id.as_deref(), engine.mask(arguments.to_owned()));
            return QueuedCommand::add(tx, arrival.session, &arrival.scope, reply_to, &arguments).map(|()| None);
        }
    }))
}

fn add(tx: &mut Tx, engine: &Engine, memory: &Scoped, text: &str) -> Result<Delivery> {
    Ok(match memory::clean(&engine.mask(text.to_owned()), MAX_FACT_BYTES) {
        Ok(text) => {
            let fact = memory::new_entry(MemoryKind::Fact, text, String::new(), tx.now);
            memory.save(tx, &fact, &[])?.map_err(anyhow::Error::msg)?;
            answer(format!("Saved as `{}`.", fact.key))
        }
        Err(why) => refusal(format!("Not saved: {why}.")),
    })
}

/// `arguments` are the id, and then the new words.
fn edit(tx: &mut Tx, memory: &Scoped, arguments: &str) -> Result<Delivery> {
    let (id, words) = arguments.split_once(char::is_whitespace).unwrap_or((arguments, ""));
    Ok(match memory.edit(tx, id.trim_matches('`'), words)? {
        Ok(fact) => answer(format!("Changed. Its id is now `{}`.", fact.key)),
        Err(why) => refusal(format!("Not changed: {why}. {USAGE}")),
    })
}

/// The answer shows the facts, since whoever pins one vouches for its words.
fn pin(tx: &mut Tx, engine: &Engine, memory: &Scoped, typed: &str, pinned: bool) -> Result<Delivery> {
    let (ids, done) = (ids(typed), if pinned { "Pinned" } else { "Unpinned" });
    Ok(match memory.set_pinned(tx, &ids, pinned)? {
        Ok(facts) => answer(format!("{done}:\n{}", list(engine, &facts).unwrap_or_default())),
        Err(why) => refusal(format!("Not {}: {why}. {USAGE}", done.to_lowercase())),
    })
}

/// The latest facts, and which of all the facts the model is shown in this chat.
fn overview(tx: &mut Tx, engine: &Engine, memory: &Scoped, session: SessionId) -> Result<Delivery> {
    let Some(facts) = list(engine, &memory.latest(tx, &[MemoryKind::Fact], None, MAX_LISTED)?) else {
        return Ok(answer(format!("I have saved no facts here yet.\n{USAGE}")));
    };
    let budget = engine.budget(&tx.session(session)?).facts();
    let shown = match memory.shows_all_facts(tx, budget)? {
        true => "There are few facts so far, so every prompt has them all, but for any from outside content.",
        false => "There are many facts, so every prompt has the pinned ones, and I recall the rest when they come up.",
    };
    Ok(answer(format!("The latest facts:\n{facts}\n{shown}\n{USAGE}")))
}

/// The first word in lower case, and the rest.
fn split(arguments: &str) -> (String, &str) {
    let (verb, rest) = arguments.split_once(char::is_whitespace).unwrap_or((arguments, ""));
    (verb.to_ascii_lowercase(), rest.trim())
}

fn cannot(error: anyhow::Error) -> Result<Delivery> {
    Ok(refusal(format!("I cannot do that: {}.", memory::refusal(error)?)))
}

/// Answers the queued commands, for as long as it is awaited.
pub async fn answer_queued(node: &Node) -> Infallible {
    let (mut signals, queued) = (node.store.signals(), COMMAND_QUEUED);
    loop {
        let round = async {
            let commands = node.store.persist("take up /memory commands", QueuedCommand::next_of_each_scope).await?;
            let outcomes = join_all(commands.into_iter().map(|command| answer_one(node, command))).await;
            // One scope's failure must not hold up the others, so it counts only if none got further.
            let (answered, failed): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
            if answered.is_empty() {
                failed.into_iter().collect::<Result<Vec<()>>>()
            } else {
                answered.into_iter().collect()
            }
        };
        match round.await {
            Ok(answered) if answered.is_empty() => wait_for(&mut signals, &queued).await,
            Ok(_) => {}
            Err(error) => {
                tracing::error!("{error:#}");
                tokio::select! {
                    () = clock::sleep(clock::MINUTE) => {}
                    () = wait_for(&mut signals, &queued) => {}
                }
            }
        }
    }
}

async fn answer_one(node: &Node, command: QueuedCommand) -> Result<()> {
    let failure = carry_out(node, command.clone()).await.err().map(|error| {
        tracing::error!("a /memory command failed: {error:#}");
        // Any other error may name what lies outside the sender's scope.
        memory::refusal(error).unwrap_or_else(|_| "my log says why".into())
    });
    let finish = move |answer: Option<Delivery>| match (answer, &failure) {
        (Some(answer), None) => answer,
        (Some(answer), Some(why)) => {
            refusal(format!("{}\n\nMy memory's files are not up to date yet: {why}.", answer.text))
        }
        (None, why) => refusal(format!("I cannot do that: {}.", why.as_deref().unwrap_or("please ask again"))),
    };
    node.store.persist("answer a /memory command", move |tx| command.answer(tx, &finish)).await
}

async fn carry_out(node: &Node, command: QueuedCommand) -> Result<()> {
    let (engine, (verb, rest)) = (node.engine(), split(&command.arguments));
    let (memory, rest) = (engine.memory.of_command(&command), rest.to_owned());
    let scoped = memory.clone();
    match (verb.as_str(), rest.as_str()) {
        ("" | "list", "") => {
            memory.refresh().await?;
            let session = command.session;
            let work = move |tx: &mut Tx| overview(tx, &engine, &scoped, session);
            node.store.persist("list facts", move |tx| command.carry_out(tx, &work)).await
        }
        ("add", _) => {
            let work = move |tx: &mut Tx| add(tx, &engine, &scoped, &rest);
            node.store.persist("save a fact", move |tx| command.carry_out(tx, &work)).await
        }
        ("pinned", "") => {
            memory.refresh().await?;
            let work = move |tx: &mut Tx| {
                let facts = list(&engine, &scoped.pinned(tx, MAX_PINS_LISTED)?);
                Ok(answer(facts.unwrap_or_else(|| "No fact is pinned here. `/memory pin ID` pins one.".into())))
            };
            node.store.persist("list pinned facts", move |tx| command.carry_out(tx, &work)).await
        }
        ("edit" | "pin" | "unpin", _) if begins_with_id(node, &memory, &rest).await? => {
            memory.refresh().await?;
            let work = move |tx: &mut Tx| match verb.as_str() {
                "edit" => edit(tx, &scoped, &rest),
                _ => pin(tx, &engine, &scoped, &rest, verb == "pin"),
            };
            node.store.persist("change a fact", move |tx| command.carry_out(tx, &work)).await?;
            memory.flush().await
        }
        ("forget", _) => {
            memory.refresh().await?;
            let remarks = engine.memory.remarks_on_copies()?;
            let work = move |tx: &mut Tx| {
                let (ids, pick) = (scoped.ids_in(tx, &rest)?, "`/memory forget ID ID…` forgets those that you pick.");
                Ok(match scoped.forget(tx, &ids, None)? {
                    Ok(report) => answer(engine.mask(report.with_remarks(&remarks).describe(pick))),
                    Err(why) => refusal(format!("Not forgotten: {why}. {USAGE}")),
                })
            };
            node.store.persist("forget entries", move |tx| command.carry_out(tx, &work)).await?;
            memory.flush().await
        }
        _ => {
            let query = if verb == "search" { rest } else { command.arguments.clone() };
            let (found, is_behind) = memory.search_at_once(&query, MAX_LISTED / 2).await?;
            let work = move |tx: &mut Tx| {
                let lines =
                    memory::still_there(tx, &found)?.into_iter().map(|it| it.line(&query, LINE_BYTES, &engine.zone));
                let found = quote(&engine, lines).unwrap_or_else(|| "Nothing was found.".into());
                Ok(answer(found + if is_behind { BEHIND } else { "" }))
            };
            node.store.persist("answer a search", move |tx| command.carry_out(tx, &work)).await
        }
    }
}

/// Whether `words` begin with an id, or with a mistyped one. `/memory pin code` is a search.
async fn begins_with_id(node: &Node, memory: &Scoped, words: &str) -> Result<bool> {
    let Some(first) = ids(words).into_iter().next() else { return Ok(false) };
    if first.starts_with('m') && first.contains(|it: char| it.is_ascii_digit()) {
        return Ok(true);
    }
    let memory = memory.clone();
    node.store.persist("look up a memory", move |tx| Ok(memory.get(tx, &first)?.is_some())).await
}

fn ids(typed: &str) -> Vec<String> {
    typed.split([' ', ',', '\n', '`']).filter(|id| !id.is_empty()).map(String::from).collect()
}

fn list(engine: &Engine, entries: &[MemoryEntry]) -> Option<String> {
    quote(engine, entries.iter().map(|entry| memory::line_about(entry, "", LINE_BYTES, &engine.zone)))
}

fn quote(engine: &Engine, lines: impl Iterator<Item = String>) -> Option<String> {
    let lines = Vec::from_iter(lines);
    (!lines.is_empty()).then(|| verbatim(&engine.mask(lines.join("\n"))))
}
