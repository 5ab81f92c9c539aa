//! Stores what was learnt, tells the chat of it, and takes it back.

use anyhow::Result;
use channels::{Button, Purpose};
use durable::sql::Json;
use durable::{Delivery, SessionId, Tx, row, words};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::answer::{Answer, Change, letters};
use super::{LessonId, Stretch};
use crate::clock::Millis;
use crate::conversations::{TranscriptEntry, read_entries};
use crate::memory::{MemoryEntry, MemoryKind, Scoped, Source, line_about, new_entry};
use crate::quoting::verbatim;

const LINE_BYTES: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Saved,
    Retired,
    /// A skill that the owner has not asked for.
    Proposed,
    /// One that they have, and whose file is yet to be written.
    Accepted,
}

words!(Kind);

/// What a retired fact had besides its id and its text.
#[derive(Serialize, Deserialize)]
struct Details {
    at: Millis,
    pinned: bool,
    source: Option<Source>,
}

row! {
    pub(super) struct Item {
        pub kind: Kind,
        pub key: String,
        pub text: String,
        details: Option<Json<Details>>,
    }
}

pub(super) struct Lesson {
    pub id: LessonId,
    pub session: SessionId,
    pub scope: String,
    pub items: Vec<Item>,
}

/// Applies the answer and ends the stretch. The notice waits until `held_until`.
pub fn store_lesson(
    tx: &mut Tx,
    memory: &Scoped,
    stretch: &Stretch,
    answer: &Answer,
    (zone, held_until): (&TimeZone, Option<Millis>),
) -> Result<()> {
    let (id, session) = (stretch.id, stretch.session.id);
    // A forget locks the session too, so it comes wholly before this or after. A deleted session has no stretch.
    let is_valid = stretch.is_valid(tx)? && tx.lock_session(session).and_then(|_| stretch.is_valid(tx))?;
    stretch.end(tx)?;
    if !is_valid {
        return Ok(());
    }
    let mut lesson = Lesson { id, session, scope: stretch.session.scope.clone(), items: Vec::new() };
    answer.changes.iter().try_for_each(|change| lesson.apply(tx, memory, change, answer.untrusted))?;
    let skill = answer.skill.iter().map(|it| Item {
        kind: Kind::Proposed,
        key: it.name.clone(),
        text: it.file(),
        details: None,
    });
    lesson.items.extend(skill);
    for Item { kind, key, text, details } in &lesson.items {
        tx.execute(
            "INSERT INTO learnt (lesson, session, scope, since, kind, key, text, details)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
            &[&id, &session, &lesson.scope, &{ tx.now }, kind, key, text, details],
        )?;
    }
    let Some((text, buttons)) = lesson.describe(tx, memory, zone)? else { return Ok(()) };
    let notice = Delivery { buttons, ..Delivery::new(Purpose::Notice, text) };
    tx.deliver_unasked(session, &notice, None, held_until).map(drop)
}

impl Lesson {
    /// Nothing if it is another scope's.
    pub fn find(tx: &mut Tx, scope: &str, id: LessonId) -> Result<Option<Self>> {
        let rows = "FROM learnt WHERE scope = ?1 AND lesson = ?2 ORDER BY id";
        let Some(session) = tx.maybe(&format!("SELECT session {rows} LIMIT 1"), &[&scope, &id])? else {
            return Ok(None);
        };
        let items = tx.all(&format!("SELECT kind, key, text, details {rows} /* FOR UPDATE */"), &[&scope, &id])?;
        Ok(Some(Self { id, session, scope: scope.to_owned(), items }))
    }

    pub fn latest(tx: &mut Tx, scope: &str, limit: usize) -> Result<Vec<LessonId>> {
        tx.all("SELECT DISTINCT lesson FROM learnt WHERE scope = ?1 ORDER BY lesson DESC LIMIT ?2", &[&scope, &limit])
    }

    fn apply(&mut self, tx: &mut Tx, memory: &Scoped, change: &Change, untrusted: bool) -> Result<()> {
        let Change { seq, quote, fact, pin, retires } = change;
        // The message may have been taken back, and a fact changed, while the model was reading.
        let has_quote = |said: &TranscriptEntry| said.message().is_ok_and(|it| letters(it.text()).contains(quote));
        let Some(said) = read_entries(tx, self.session, *seq, seq + 1)?.pop().filter(has_quote) else { return Ok(()) };
        // A fact that was saved after the message, perhaps in another chat, knows better.
        if retires.iter().any(|fact| fact.at > said.at) {
            return Ok(());
        }
        let source = Some(Source::Transcript { session: self.session, first: *seq, last: *seq });
        let fact = fact.clone().map(|text| new_entry(MemoryKind::Fact, text, String::new(), tx.now));
        let fact = fact.map(|fact| MemoryEntry { untrusted, source, ..fact });
        let mut retired = Vec::<MemoryEntry>::new();
        for shown in retires.iter().filter(|shown| fact.as_ref().is_none_or(|fact| fact.key != shown.key)) {
            let is_new = retired.iter().all(|it| it.key != shown.key);
            retired.extend(memory.get(tx, &shown.key)?.filter(|now| is_new && now.text == shown.text));
        }
        if untrusted && (fact.is_none() || retired.iter().any(|old| old.pinned)) {
            return Ok(());
        }
        if let Some(fact) = fact {
            if memory.is_forgotten(tx, &fact)? {
                return Ok(());
            }
            let takes_over_a_pin = retired.iter().any(|old| old.pinned);
            // One that was saved beside untrusted text is in no prompt, and now the person's own words bear it out.
            if memory.get(tx, &fact.key)?.is_none_or(|same| same.untrusted && !untrusted) {
                let pinned = !untrusted && (*pin || takes_over_a_pin);
                self.items.push(Item { kind: Kind::Saved, key: fact.key.clone(), text: String::new(), details: None });
                memory.put(tx, &[MemoryEntry { pinned, ..fact }])?;
            } else if takes_over_a_pin {
                memory.set_pinned(tx, &[fact.key], true)?.map_err(anyhow::Error::msg)?;
            }
        }
        for MemoryEntry { key, text, at, pinned, source, .. } in retired {
            memory.retire(tx, &key)?;
            self.items.push(Item {
                kind: Kind::Retired,
                key,
                text,
                details: Some(Json(Details { at, pinned, source })),
            });
        }
        Ok(())
    }

    /// Removes the facts that it saved, brings back those that it retired, and drops its proposal.
    pub fn undo(&self, tx: &mut Tx, memory: &Scoped) -> Result<()> {
        for item in self.items.iter().rev() {
            match item.retired() {
                Some(fact) if memory.is_forgotten(tx, &fact)? || memory.get(tx, &fact.key)?.is_some() => {}
                Some(fact) => memory.put(tx, &[fact])?,
                None if item.kind == Kind::Saved => memory.retire(tx, &item.key)?,
                None => {}
            }
        }
        tx.execute("DELETE FROM learnt WHERE scope = ?1 AND lesson = ?2", &[&self.scope, &self.id]).map(drop)
    }

    pub fn proposal(&self) -> Option<&Item> {
        self.items.iter().find(|item| item.kind == Kind::Proposed)
    }

    /// As Markdown, with its buttons. `None` if nothing of it is left. Facts are listed as in a recall, which is how a
    /// forget finds them in a stored notice.
    pub fn describe(&self, tx: &mut Tx, memory: &Scoped, zone: &TimeZone) -> Result<Option<(String, Vec<Button>)>> {
        let (mut saved, id) = (Vec::new(), self.id);
        for item in self.items.iter().filter(|item| item.kind == Kind::Saved) {
            saved.extend(memory.get(tx, &item.key)?);
        }
        let retired = Vec::from_iter(self.items.iter().filter_map(Item::retired));
        let (mut parts, mut buttons) = (Vec::new(), Vec::new());
        for (heading, facts) in [("I have noted this from our conversation:", saved), ("No longer true:", retired)] {
            let lines = Vec::from_iter(facts.iter().map(|fact| line_about(fact, "", LINE_BYTES, zone)));
            parts.extend((!lines.is_empty()).then(|| format!("{heading}\n{}", verbatim(&lines.join("\n")))));
        }
        if !parts.is_empty() {
            parts.push(format!("`/learnt undo {id}` takes that back."));
            buttons.push(Button { label: "Undo".into(), command: format!("/learnt undo {id}") });
        }
        if let Some(Item { key: name, .. }) = self.proposal() {
            parts.push(format!(
                "I could keep how I did that errand as the skill `{name}`. `/learnt show {id}` shows it."
            ));
            buttons.push(Button { label: "Show the skill".into(), command: format!("/learnt show {id}") });
        }
        Ok((!parts.is_empty()).then(|| (parts.join("\n"), buttons)))
    }
}

impl Item {
    fn retired(&self) -> Option<MemoryEntry> {
        let Json(Details { at, pinned, source }) = self.details.as_ref()?;
        let fact = new_entry(MemoryKind::Fact, self.text.clone(), String::new(), *at);
        Some(MemoryEntry { key: self.key.clone(), pinned: *pinned, source: source.clone(), ..fact })
    }
}
