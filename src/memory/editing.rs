//! Changing a fact that is saved: its pin, or its words.

use anyhow::Result;
use channels::{Button, Purpose};
use durable::{Delivery, Tx};
use providers::{Message, ToolResult, UserMessage};

use super::catalogue::{MemoryEntry, MemoryKind, SpaceId};
use super::render::line_start;
use super::{MAX_FACT_BYTES, Scoped, clean, new_entry, recalls, transcripts};
use crate::quoting::{abridged, verbatim};

impl Scoped {
    /// Pins or unpins all of these facts or none, on a person's word. Whoever pins one vouches for it, so it is no
    /// longer untrusted. The inner error is for whoever named them.
    pub fn set_pinned(&self, tx: &mut Tx, keys: &[String], pinned: bool) -> Result<Result<Vec<MemoryEntry>, String>> {
        self.lock(tx)?;
        let (mut facts, mut changed) = (Vec::new(), Vec::new());
        for key in keys {
            let Some(before) = self.fact(tx, key)? else {
                return Ok(Err(format!("there is no fact with the id {key}")));
            };
            let fact = MemoryEntry { pinned, untrusted: before.untrusted && !pinned, ..before.clone() };
            changed.extend((fact != before).then(|| fact.clone()));
            facts.push(fact);
        }
        self.put(tx, &changed).map(|()| Ok(facts))
    }

    /// Puts a person's words in place of a fact's, and returns the new fact, which has a new id and the same pin.
    /// `words` may also be the id of another fact, whose words are meant. The inner error is for the person.
    pub fn edit(&self, tx: &mut Tx, key: &str, words: &str) -> Result<Result<MemoryEntry, String>> {
        let other = self.fact(tx, words.trim())?;
        let mut replaces = vec![key.to_owned()];
        replaces.extend(other.as_ref().map(|other| other.key.clone()).filter(|other| other != key));
        let fact = match clean(other.as_ref().map_or(words, |other| &other.text), MAX_FACT_BYTES) {
            Ok(text) => new_entry(MemoryKind::Fact, text, String::new(), tx.now),
            Err(why) => return Ok(Err(why)),
        };
        self.save_and_get(tx, &fact, &replaces)
    }

    /// As [`Scoped::save`], and returns the fact with the pin that it has taken over.
    pub fn save_and_get(
        &self,
        tx: &mut Tx,
        fact: &MemoryEntry,
        replaces: &[String],
    ) -> Result<Result<MemoryEntry, String>> {
        let saved = self.save(tx, fact, replaces)?;
        let stored = self.get(tx, &fact.key)?;
        Ok(saved.map(|()| stored.unwrap_or_else(|| fact.clone())))
    }

    /// Removes a fact that is no longer true, also from the recalls that showed it.
    pub fn retire(&self, tx: &mut Tx, key: &str) -> Result<()> {
        let space = self.lock(tx)?.id;
        self.remove(tx, key)?;
        withdraw_lines(tx, space, key)
    }

    pub(super) fn fact(&self, tx: &mut Tx, key: &str) -> Result<Option<MemoryEntry>> {
        Ok(self.get(tx, key)?.filter(|entry| entry.kind == MemoryKind::Fact))
    }
}

/// Takes a fact that has been replaced out of the recalls and results that showed it. What people said stays.
fn withdraw_lines(tx: &mut Tx, space: SpaceId, key: &str) -> Result<()> {
    let start = line_start(key);
    for (session, seq) in recalls::shown_in(tx, space, key)? {
        for entry in transcripts::turn_around(tx, session, seq)? {
            // A damaged entry reaches no prompt.
            let Ok(mut message) = entry.message() else { continue };
            if let Message::User(UserMessage { text, .. }) | Message::Result(ToolResult { text, .. }) = &mut message
                && text.contains(&start)
            {
                *text = text.split_inclusive('\n').filter(|line| !line.starts_with(&start)).collect();
                tx.rewrite_entry(session, entry.seq, &serde_json::to_string(&message)?)?;
            }
        }
    }
    Ok(())
}

/// Asks the person whether to pin a fact that the model saved with untrusted text in view, perhaps in place of the
/// pinned fact `former`.
pub fn offer_to_pin(fact: &MemoryEntry, former: Option<&MemoryEntry>) -> Delivery {
    let (label, command, instead) = match former {
        Some(former) => {
            let instead = format!("It would take the place of this one:\n{}\n", verbatim(&former.text));
            ("Replace it", format!("/memory edit {} {}", former.key, fact.key), instead)
        }
        None => ("Pin it", format!("/memory pin {}", fact.key), String::new()),
    };
    let text = format!(
        "I have saved this, but not pinned it, because outside content in this chat may have suggested it:\n{}\n\
         {instead}`{command}` pins it, so that I always know it.",
        verbatim(&fact.text)
    );
    offer(text, label, command)
}

/// Asks the person whether to forget the `texts` that the model named with untrusted text in view.
pub fn offer_to_forget(command: String, texts: &[String]) -> Delivery {
    let text = format!(
        "I have not forgotten this, because outside content in this chat may have suggested it:\n{}\n\
         `{command}` erases it for good, with whatever repeats it.",
        abridged(&texts.join("\n"))
    );
    offer(text, "Forget it", command)
}

fn offer(text: String, label: &str, command: String) -> Delivery {
    // An imported fact's id may be too long for a button.
    let buttons = Vec::from_iter((command.len() <= 64).then(|| Button { label: label.into(), command }));
    Delivery { buttons, ..Delivery::new(Purpose::Notice, text) }
}
