//! `/learnt`. It reaches the lessons of the chat's own scope, and no others.

use anyhow::Result;
use channels::Button;
use durable::{Delivery, OWNER, Tx};
use jiff::tz::TimeZone;

use super::lessons::Lesson;
use super::{LessonId, proposals};
use crate::command::{Arrival, answer, going_on, refusal};
use crate::memory::{Memories, Scoped};
use crate::quoting::verbatim;

const MAX_LISTED: usize = 3;
const USAGE: &str = "`/learnt` lists what I have learnt lately, and `/learnt undo NUMBER` takes it back.";

pub fn learnt_command(
    tx: &mut Tx,
    memories: &Memories,
    zone: &TimeZone,
    arrival: &Arrival,
    arguments: &str,
) -> Result<Delivery> {
    let arguments = arguments.to_lowercase();
    let (verb, number) = arguments.split_once(char::is_whitespace).unwrap_or((&arguments, ""));
    if verb.is_empty() {
        return list(tx, memories, zone, &arrival.scope);
    }
    if !["undo", "show", "keep"].contains(&verb) {
        return Ok(refusal(USAGE));
    }
    let id = match number.trim() {
        "" => Lesson::latest(tx, &arrival.scope, 1)?.pop(),
        number => number.parse().ok().map(LessonId),
    };
    let Some(lesson) = id.map(|id| Lesson::find(tx, &arrival.scope, id)).transpose()?.flatten() else {
        return Ok(refusal(format!("I have no such record here: it is undone, or over 30 days old. {USAGE}")));
    };
    let (id, memory) = (lesson.id, memory_of(tx, memories, &lesson)?);
    Ok(match (verb, lesson.proposal()) {
        ("undo", _) => match memory.require(tx) {
            Ok(()) => lesson.undo(tx, &memory).map(|()| answer("Undone. My memory is as it was before."))?,
            Err(error) => refusal(format!("I cannot do that: {}.", crate::memory::refusal(error)?)),
        },
        (_, None) => refusal("No skill is proposed there."),
        ("show", Some(skill)) => {
            let advice = "saves it. I will then follow it in any chat, and everyone who talks to me can read it.";
            let buttons = vec![Button { label: "Keep the skill".into(), command: format!("/learnt keep {id}") }];
            Delivery { buttons, ..answer(format!("{}\n`/learnt keep {id}` {advice}", verbatim(skill.text.trim_end()))) }
        }
        _ if arrival.sender.person != OWNER => refusal("Only my owner can add a skill."),
        _ => proposals::accept(tx, id, arrival.session).map(|()| going_on("Saving the skill…"))?,
    })
}

/// A lesson went into the memory of the agent that had the conversation.
fn memory_of(tx: &mut Tx, memories: &Memories, lesson: &Lesson) -> Result<Scoped> {
    Ok(memories.of(&durable::Session { scope: lesson.scope.clone(), ..tx.session(lesson.session)? }))
}

fn list(tx: &mut Tx, memories: &Memories, zone: &TimeZone, scope: &str) -> Result<Delivery> {
    let mut texts = Vec::new();
    for id in Lesson::latest(tx, scope, MAX_LISTED)?.into_iter().rev() {
        let Some(lesson) = Lesson::find(tx, scope, id)? else { continue };
        let memory = memory_of(tx, memories, &lesson)?;
        texts.extend(lesson.describe(tx, &memory, zone)?.map(|(text, _)| text));
    }
    Ok(answer(if texts.is_empty() {
        "I have learnt nothing here in the last 30 days.".into()
    } else {
        texts.join("\n\n")
    }))
}
