//! `/memory` and `/compact`. They reach the chat's own scope, and no other.

use anyhow::Result;
use durable::{Delivery, Tx};

use super::Arrival;
use crate::assistant::Engine;
use crate::command::{answer, going_on, refusal};
use crate::memory::{MAX_FACT_BYTES, Memo, MemoKind, Scoped};
use crate::quoting::verbatim;
use crate::{context, memory};

const MAX_LISTED: usize = 15;
const LINE_BYTES: usize = 200;
const BEHIND: &str = "\nI have not searched everything yet. Ask again in a moment.";
const USAGE: &str = "`/memory WORDS` searches, `/memory add TEXT` saves, and `/memory forget ID` erases.";

pub fn compact(tx: &mut Tx, arrival: &Arrival) -> Result<Delivery> {
    Ok(match context::compact_now(tx, arrival.session)? {
        true => going_on("Summarising this conversation…"),
        false => answer("There is nothing to compact."),
    })
}

pub fn memory(tx: &mut Tx, engine: &Engine, arrival: &Arrival, arguments: &str) -> Result<Delivery> {
    let memory = engine.memory.of(&tx.session(arrival.session)?);
    let outcome = memory.require(tx).and_then(|()| apply(tx, engine, &memory, arguments));
    outcome.or_else(|error| Ok(refusal(format!("I cannot do that: {}.", memory::refusal(error)?))))
}

fn apply(tx: &mut Tx, engine: &Engine, memory: &Scoped, arguments: &str) -> Result<Delivery> {
    let (verb, rest) =
        arguments.split_once(char::is_whitespace).map_or((arguments, ""), |(verb, it)| (verb, it.trim()));
    let list = |memos: Vec<Memo>, query: &str| {
        let lines = Vec::from_iter(memos.iter().map(|memo| memory::line_about(memo, query, LINE_BYTES, &engine.zone)));
        (!lines.is_empty()).then(|| verbatim(&engine.mask(lines.join("\n"))))
    };
    Ok(match (verb.to_ascii_lowercase().as_str(), rest) {
        ("" | "list", "") => {
            memory.refresh(tx)?;
            let facts = memory.before(tx, MemoKind::Fact, i64::MAX, MAX_LISTED)?.into_iter().map(|filed| filed.memo);
            let facts = list(facts.collect(), "").map(|facts| format!("The latest facts:\n{facts}"));
            answer(format!("{}\n{USAGE}", facts.as_deref().unwrap_or("I have saved no facts here yet.")))
        }
        ("add" | "forget" | "search" | "help", "") => answer(USAGE),
        ("add", text) => match memory::clean(&engine.mask(text.to_owned()), MAX_FACT_BYTES) {
            Ok(text) => {
                let fact = memory::memo(MemoKind::Fact, text, String::new(), tx.now);
                memory.put(tx, std::slice::from_ref(&fact))?;
                answer(format!("Saved as `{}`.", fact.key))
            }
            Err(why) => refusal(format!("Not saved: {why}.")),
        },
        ("forget", typed) => {
            let ids = memory.ids_in(tx, typed)?;
            match memory.forget(tx, &ids, None)? {
                Ok(report) => {
                    answer(engine.mask(report.describe("`/memory forget ID ID…` forgets those that you pick.")))
                }
                Err(why) => refusal(format!("Not forgotten: {why}. {USAGE}")),
            }
        }
        (verb, rest) => {
            let query = if verb == "search" { rest } else { arguments };
            let found = memory.search_at_once(tx, query, MAX_LISTED / 2)?.into_iter().map(|found| found.memo);
            let found = list(found.collect(), query).unwrap_or_else(|| "Nothing was found.".into());
            answer(found + if memory.is_behind(tx)? { BEHIND } else { "" })
        }
    })
}
