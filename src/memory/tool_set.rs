//! `memory_save`, `memory_search` and `memory_forget`. Each commits together with its result.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use durable::{ClaimedCall, Tx};
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::{Value, json};
use tools::{Caller, Intent, Output, Spec};

use super::catalogue::{MemoryEntry, MemoryKind, Source};
use super::neighbours::Passage;
use super::search::still_there;
use super::{Found, MAX_FACT_BYTES, Memories, Recall, Scoped, clean, editing, new_entry, recalls, transcripts};
use crate::mask::Mask;
use crate::store_tool::{Prepared, StoreTool, StoreWork, Work};

const SAVE: &str = "Remember one lasting fact. `pin` keeps it in every prompt. To change a fact or its pin, save it anew \
    with its id in `replaces`.";
const SEARCH: &str =
    "Search your memory and past conversations. `around`: a hit's id, to read what was said around it.";
const MAX_RESULTS: usize = 10;
const RESULT_LINE_BYTES: usize = 1000;
const MAX_SIMILAR: usize = 3;
/// For an index that is far behind, as after it was lost.
const PATIENCE: Duration = Duration::from_secs(20);

/// What each of the tools works with.
#[derive(Clone)]
struct Setup {
    memories: Memories,
    zone: TimeZone,
    mask: Arc<Mask>,
}

struct MemoryTool {
    spec: Spec,
    setup: Setup,
    prepare: Prepare,
}

/// Returns a call's summary and its work.
type Prepare = fn(&Setup, &str) -> Result<(String, Work), String>;

/// There are none if memory is off.
pub fn tools(memories: &Memories, zone: &TimeZone, mask: &Arc<Mask>) -> Vec<Box<dyn StoreTool>> {
    if !memories.is_on() {
        return Vec::new();
    }
    let setup = Setup { memories: memories.clone(), zone: zone.clone(), mask: mask.clone() };
    let tool = |name: &str, description: &str, properties: Value, required: &[&str], prepare| -> Box<dyn StoreTool> {
        let parameters = json!({"type": "object", "properties": properties, "required": required});
        let spec = Spec { name: name.into(), description: description.into(), parameters };
        Box::new(MemoryTool { spec, setup: setup.clone(), prepare })
    };
    let text = json!({"type": "string"});
    let fact = json!({"text": text, "pin": {"type": "boolean"}, "replaces": {"type": "array", "items": text}});
    vec![
        tool("memory_save", SAVE, fact, &["text"], save),
        tool("memory_search", SEARCH, json!({"query": text, "around": text}), &[], search),
        tool("memory_forget", "Erase a memory for good, by its id.", json!({"id": text}), &["id"], forget),
    ]
}

impl StoreTool for MemoryTool {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn prepare(&self, arguments: &str, _: &Caller) -> Result<Prepared, String> {
        let ((summary, work), tool) = ((self.prepare)(&self.setup, arguments)?, self.spec.name.clone());
        let read_only = tool == "memory_search";
        Ok(Prepared { intent: Intent { tool, summary, read_only, repeatable: true, ..Intent::default() }, work })
    }
}

/// Work that first looks for `query`, and then does something with what it found. A failure is the model's to hear.
fn after_finding(
    setup: &Setup,
    query: String,
    in_transcripts: bool,
    then: impl Fn(&mut Tx, &Step, Vec<Found>) -> Result<Output> + Send + Sync + 'static,
) -> Work {
    let setup = setup.clone();
    Work::InStoreAfter(Box::new(move |call: &ClaimedCall| {
        let scoped = setup.memories.of(&call.session);
        Box::pin(async move {
            let find = async {
                if in_transcripts {
                    return scoped.search(&query, 3 * MAX_RESULTS, PATIENCE).await;
                }
                // The call changes entries, so it must see what a person has changed in any agent's files.
                scoped.refresh().await?;
                scoped.relevant(&query, MAX_RESULTS).await
            };
            let found = find.await.map_err(|error| format!("Memory could not be read: {error:#}"));
            Box::new(move |tx: &mut Tx, call: &ClaimedCall| {
                let found = match &found {
                    Ok(found) => still_there(tx, found)?,
                    Err(why) => return Ok(Output::failed(why)),
                };
                let output = then(tx, &Step { setup: &setup, scoped: &scoped, call, query: &query }, found);
                let output = output.or_else(|error| Ok::<_, anyhow::Error>(Output::failed(super::refusal(error)?)))?;
                Ok(Output { text: setup.mask.apply(output.text), ..output })
            }) as StoreWork
        })
    }))
}

struct Step<'a> {
    setup: &'a Setup,
    scoped: &'a Scoped,
    call: &'a ClaimedCall,
    query: &'a str,
}

impl Step<'_> {
    /// `None` if there is nothing to show.
    fn show(&self, tx: &mut Tx, heading: &str, found: impl IntoIterator<Item = Found>) -> Result<Option<Output>> {
        let (mut shown, budget) = (Recall::headed(heading), self.call.context.output_limit - 64);
        for found in found {
            shown.add(&found, found.line(self.query, RESULT_LINE_BYTES.min(budget / 3), &self.setup.zone), budget);
        }
        self.output(tx, &shown)
    }

    /// The lines nearest to its middle, as far as they fit, and in their order.
    fn show_passage(&self, tx: &mut Tx, Passage { entries, middle }: Passage) -> Result<Option<Output>> {
        let mut shown = Recall::headed("in order. Read around the first or the last to go on");
        let (budget, mut order) = (self.call.context.output_limit - 64, Vec::from_iter(0..entries.len()));
        order.sort_by_key(|at| at.abs_diff(middle));
        for &at in &order {
            let limit = if at == middle { budget / 3 } else { RESULT_LINE_BYTES.min(budget / 8) };
            if !shown.add(&entries[at], entries[at].line(self.query, limit, &self.setup.zone), budget) {
                break;
            }
        }
        let mut lines = Vec::from_iter(order.into_iter().zip(std::mem::take(&mut shown.lines)));
        lines.sort();
        shown.lines.extend(lines.into_iter().map(|(_, line)| line));
        self.output(tx, &shown)
    }

    fn output(&self, tx: &mut Tx, shown: &Recall) -> Result<Option<Output>> {
        recalls::note_shown(tx, self.call.session.id, &shown.sources)?;
        Ok(shown.text().map(|text| Output { untrusted: shown.untrusted, ..Output::done(text) }))
    }

    /// Tells the model what it means that a fact is untrusted, and asks the person if it was to be pinned.
    fn explain_untrusted(
        &self,
        tx: &mut Tx,
        fact: &MemoryEntry,
        pin: bool,
        former: Option<&MemoryEntry>,
    ) -> Result<String> {
        let session = &self.call.session;
        let why = " Outside content is in this chat, so it is not pinned, and comes back only with a message that it bears on.";
        let kept = former.map(|former| format!(" The pinned {} stays.", former.key)).unwrap_or_default();
        if (pin || former.is_some()) && !session.is_worker() && !session.kind.answers_requests() {
            tx.deliver(session.id, &editing::offer_to_pin(fact, former))?;
            return Ok(format!("{why}{kept} The person has been asked whether to pin it."));
        }
        Ok(format!("{why}{kept} The person can pin it with /memory pin {}.", fact.key))
    }

    /// Leaves it to the person to forget the entries with these ids and texts.
    fn ask_to_forget(&self, tx: &mut Tx, ids: &[String], texts: &[String]) -> Result<Output> {
        let (session, command) = (&self.call.session, format!("/memory forget {}", ids.join(" ")));
        let why = "Not forgotten: outside content is in this chat, and a pinned fact could be lost.";
        if session.is_worker() || session.kind.answers_requests() {
            return Ok(Output::failed(format!("{why} The person can forget it with {command}.")));
        }
        tx.deliver(session.id, &editing::offer_to_forget(command, texts))?;
        Ok(Output::failed(format!("{why} The person has been asked whether to forget it.")))
    }

    /// `first`, and then the entries if there are any.
    fn say(&self, tx: &mut Tx, first: String, heading: &str, found: impl Iterator<Item = Found>) -> Result<Output> {
        Ok(match self.show(tx, heading, found.take(MAX_SIMILAR))? {
            Some(list) => Output { text: format!("{first}\n{}", list.text), ..list },
            None => Output::done(first),
        })
    }
}

fn save(setup: &Setup, arguments: &str) -> Result<(String, Work), String> {
    #[derive(Deserialize)]
    struct Arguments {
        #[serde(alias = "content")]
        text: String,
        #[serde(default)]
        replaces: Value,
        #[serde(default, alias = "pinned")]
        pin: Value,
    }
    let Arguments { text, replaces, pin } = tools::parse_arguments(arguments)?;
    let text = clean(&text, MAX_FACT_BYTES).map_err(|why| format!("Not saved: {why}."))?;
    // Models send one id without its list, and "" for none.
    let replaces = replaces.as_array().map_or(std::slice::from_ref(&replaces), Vec::as_slice).iter();
    let replaces =
        Vec::from_iter(replaces.filter_map(Value::as_str).map(str::trim).filter(|id| !id.is_empty()).map(String::from));
    // Models send "true" for true.
    let pin = pin.as_bool().or_else(|| pin.as_str()?.trim().parse().ok());
    let summary = format!("Remember{}: {text}", if pin == Some(true) { " and pin" } else { "" });
    let work = after_finding(setup, text, false, move |tx, step, similar| {
        let (session, seq) = (step.call.session.id, transcripts::seq_of_call(tx, step.call.id)?);
        let source = Some(Source::Transcript { session, first: seq, last: seq });
        let fact = new_entry(MemoryKind::Fact, step.setup.mask.apply(step.query.to_owned()), String::new(), tx.now);
        let fact = MemoryEntry { untrusted: step.call.context.untrusted, source, ..fact };
        // Untrusted text takes the place of a pinned fact only if the person agrees.
        let (mut replaced, mut kept) = (Vec::new(), None);
        for key in &replaces {
            match step.scoped.fact(tx, key)? {
                Some(former) if former.pinned && fact.untrusted => {
                    kept = kept.or(Some(former).filter(|it| it.key != fact.key))
                }
                _ => replaced.push(key.clone()),
            }
        }
        if let Err(why) = step.scoped.save(tx, &fact, &replaced)? {
            return Ok(Output::failed(format!("Not saved: {why}.")));
        }
        if let Some(pin) = pin.filter(|_| !fact.untrusted) {
            step.scoped.set_pinned(tx, std::slice::from_ref(&fact.key), pin)?.map_err(anyhow::Error::msg)?;
        }
        let is_pinned = step.scoped.fact(tx, &fact.key)?.is_some_and(|stored| stored.pinned);
        let remark = match is_pinned {
            true if kept.is_none() => " It is pinned.".into(),
            _ if fact.untrusted => step.explain_untrusted(tx, &fact, pin == Some(true), kept.as_ref())?,
            _ => String::new(),
        };
        // Saving it again gives it a new source, and the former must not be lost to forgetting.
        let space = step.scoped.lock(tx)?.id;
        recalls::note_shown(tx, session, &[(space, fact.key.clone())])?;
        let is_a_rival =
            |it: &MemoryEntry| it.kind == MemoryKind::Fact && it.key != fact.key && !replaces.contains(&it.key);
        let rivals = similar.into_iter().filter(|found| found.space == space && is_a_rival(&found.entry));
        let heading = "older facts like it. If it contradicts one, save it again with that id in `replaces`";
        step.say(tx, format!("Saved as {}.{remark}", fact.key), heading, rivals)
    });
    Ok((summary, work))
}

fn search(setup: &Setup, arguments: &str) -> Result<(String, Work), String> {
    #[derive(Deserialize)]
    struct Arguments {
        query: Option<String>,
        #[serde(default)]
        around: Value,
    }
    let Arguments { query, around } = tools::parse_arguments(arguments)?;
    // An imported entry's id may look like a number.
    let around = if around.is_number() { around.to_string() } else { around.as_str().unwrap_or("").trim().to_owned() };
    if !around.is_empty() {
        return Ok(read_around(setup, around));
    }
    let query = query.ok_or("Give `query`, the words to look for, or `around`, the id of a hit.")?;
    let summary = format!("Search memory for: {query}");
    let work = after_finding(setup, query, true, |tx, step, found| {
        let (here, start) = (step.call.session.id, tx.window(step.call.session.id)?.start);
        let is_in_sight = |entry: &MemoryEntry| {
            matches!(entry.source, Some(Source::Transcript { session, first, .. })
                if entry.kind == MemoryKind::Turn && session == here && first >= start)
        };
        let found = found.into_iter().filter(|found| !is_in_sight(&found.entry)).take(MAX_RESULTS);
        Ok(step
            .show(tx, "the best matches first, and some turns next to them", found)?
            .unwrap_or_else(|| Output::done("Nothing was found.")))
    });
    Ok((summary, work))
}

fn read_around(setup: &Setup, id: String) -> (String, Work) {
    let summary = format!("Read what was said around the memory {id}");
    let work = after_finding(setup, String::new(), true, move |tx, step, _| {
        let shown = step.scoped.around(tx, &id)?.map(|passage| step.show_passage(tx, passage)).transpose()?.flatten();
        Ok(shown.unwrap_or_else(|| {
            Output::failed(format!("There is no memory with the id {id}. Search with `query` first."))
        }))
    });
    (summary, work)
}

fn forget(setup: &Setup, arguments: &str) -> Result<(String, Work), String> {
    #[derive(Deserialize)]
    struct Arguments {
        #[serde(alias = "text", alias = "query")]
        id: String,
    }
    let Arguments { id } = tools::parse_arguments(arguments)?;
    let summary = format!("Forget the memory {}", id.trim());
    let remarks = setup.memories.remarks_on_copies().map_err(|error| format!("Not forgotten: {error:#}."))?;
    let work = after_finding(setup, id.trim().to_owned(), false, move |tx, step, similar| {
        // A fact's exact words name it as well as its id does.
        let by_words = similar.iter().find(|found| found.entry.text == step.query);
        let key = by_words.map_or(step.query, |found| &found.entry.key);
        let asked_in = (step.call.session.id, transcripts::seq_of_call(tx, step.call.id)?);
        let ids = step.scoped.ids_in(tx, key)?;
        if step.call.context.untrusted
            && let Some(texts) = step.scoped.texts_if_pins_at_risk(tx, &ids)?
        {
            return step.ask_to_forget(tx, &ids, &texts);
        }
        match step.scoped.forget(tx, &ids, Some(asked_in))? {
            Ok(report) => {
                let report = report.with_remarks(&remarks);
                let pick = "Show them to the person. Forget by its id each one that they pick, and no other.";
                let text = format!("{}\nDo not repeat what is forgotten.", report.describe(pick));
                Ok(Output { untrusted: report.shows_untrusted, ..Output::done(text) })
            }
            Err(why) => {
                let output =
                    step.say(tx, format!("Not forgotten: {why}."), "name one by its id", similar.into_iter())?;
                Ok(Output { failed: true, ..output })
            }
        }
    });
    Ok((summary, work))
}
