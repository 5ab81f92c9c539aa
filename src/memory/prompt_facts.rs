//! The facts that are in every prompt of a scope: all of them while they are few, and otherwise the pinned ones.
//!
//! Those that exist when a window begins stand in the system text. One that comes later is added to the next message or
//! result, and keeps that place until the window moves, so a save leaves the provider's prefix cache valid. Only the
//! places are stored. The words are read for each step, so a fact that is replaced or forgotten is gone at once.
//!
//! An untrusted fact is never among them, for it would make every prompt untrusted. It is recalled like any other.

use anyhow::Result;
use durable::{SessionId, Tx, row};
use jiff::tz::TimeZone;

use super::Scoped;
use super::catalogue::SpaceId;
use super::render::line;
use crate::clock::{self, Millis};

/// The bytes of a line beside its id and its text.
const AROUND_A_FACT: usize = 19;
const LINE_BYTES: &str = "octet_length(key) + octet_length(text) + ?2";
const TRUSTED_FACTS: &str = "FROM memories WHERE space = ?1 AND kind = 'fact' AND outside = 0";
const PINNED_FACTS: &str = "FROM memories WHERE space = ?1 AND pinned = 1";

/// In bytes of the prompt.
#[derive(Clone, Copy)]
pub struct FactBudget {
    /// Up to this size, all of a scope's facts are shown.
    pub all: usize,
    pub pinned: usize,
}

row! {
    #[derive(Clone)]
    struct Fact {
        space: SpaceId,
        key: String,
        at: Millis,
        text: String,
    }
}

row! {
    #[derive(Clone)]
    struct Place {
        window_start: i64,
        seq: i64,
        needs_pin: bool,
    }
}

/// The facts of one step's prompt.
#[derive(Default)]
pub struct PromptFacts {
    /// In the order in which they are shown.
    placed: Vec<(Fact, Place)>,
    /// The places that are not stored yet.
    new_places: Vec<(SpaceId, String, Place)>,
    drops_stored_places: bool,
    /// How many pinned facts do not fit.
    pub pins_left_out: usize,
}

impl Scoped {
    /// Takes in what a person has changed in the backend's files. The file of facts is in the first batch that is read.
    pub async fn read_edited_facts(&self) -> Result<()> {
        for memory in self.readable().filter(|memory| !memory.backend_files().is_empty()) {
            let scoped = memory.clone();
            memory.read_files(self.memories.0.store.transact(move |tx| scoped.known_files(tx)).await?).await?;
        }
        Ok(())
    }

    /// `next_seq` is the number of the first entry that the step will add to the transcript.
    pub fn prompt_facts(
        &self,
        tx: &mut Tx,
        session: SessionId,
        next_seq: i64,
        budget: FactBudget,
    ) -> Result<PromptFacts> {
        let spaces = self.readable_spaces(tx)?;
        let window_start = tx.window(session)?.start;
        let mut placed: Vec<(Fact, Place)> = tx.all(
            "SELECT m.space, m.key, at, text, window_start, p.seq, needs_pin
             FROM prompt_facts p JOIN memories m ON m.space = p.space AND m.key = p.key
             WHERE session = ?1 AND kind = 'fact' AND outside = 0 AND needs_pin <= pinned",
            &[&session],
        )?;
        // The session may have had another scope, or its agent the right to read another's memory.
        placed.retain(|(fact, _)| spaces.contains(&fact.space));

        let needs_pin = !all_fit(tx, &spaces, budget.all)?;
        let (due, pins_left_out) =
            if needs_pin { pinned_facts(tx, &spaces, budget.pinned)? } else { (all_facts(tx, &spaces)?, 0) };
        let is_in = |placed: &[(Fact, Place)], fact: &Fact| placed.iter().any(|(it, _)| it.key == fact.key);
        let missing = due.iter().filter(|fact| !is_in(&placed, fact));
        let bytes: usize = placed.iter().map(|(fact, _)| fact).chain(missing).map(Fact::bytes).sum();
        let has_moved = placed.iter().any(|(_, place)| place.window_start != window_start || place.seq > next_seq);
        let drops_stored_places = has_moved || bytes > budget.all + budget.pinned;
        if drops_stored_places {
            placed.clear();
        }

        let place = Place { window_start, seq: if drops_stored_places { window_start } else { next_seq }, needs_pin };
        let mut new_places = Vec::new();
        for fact in due {
            if !is_in(&placed, &fact) {
                new_places.push((fact.space, fact.key.clone(), place.clone()));
                placed.push((fact, place.clone()));
            }
        }
        placed.sort_by(|(a, of_a), (b, of_b)| (of_a.seq, a.at, &a.key).cmp(&(of_b.seq, b.at, &b.key)));
        Ok(PromptFacts { placed, new_places, drops_stored_places, pins_left_out })
    }

    /// Whether the facts are so few that all of them are in every prompt.
    pub fn shows_all_facts(&self, tx: &mut Tx, budget: FactBudget) -> Result<bool> {
        let spaces = self.readable_spaces(tx)?;
        all_fit(tx, &spaces, budget.all)
    }

    fn readable_spaces(&self, tx: &mut Tx) -> Result<Vec<SpaceId>> {
        self.readable().filter_map(|memory| memory.space(tx).transpose()).map(|space| Ok(space?.id)).collect()
    }
}

impl Fact {
    fn bytes(&self) -> usize {
        self.key.len() + self.text.len() + AROUND_A_FACT
    }
}

fn all_fit(tx: &mut Tx, spaces: &[SpaceId], budget: usize) -> Result<bool> {
    let sum = format!(
        "SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT)
         FROM (SELECT {LINE_BYTES} AS bytes {TRUSTED_FACTS} LIMIT ?3) AS sizes"
    );
    // So many cannot fit, however short they are.
    let too_many = budget / AROUND_A_FACT + 1;
    let sizes = spaces.iter().map(|space| tx.one::<usize>(&sum, &[space, &AROUND_A_FACT, &too_many]));
    Ok(sizes.sum::<Result<usize>>()? <= budget)
}

fn all_facts(tx: &mut Tx, spaces: &[SpaceId]) -> Result<Vec<Fact>> {
    let mut facts = Vec::new();
    for space in spaces {
        facts.extend(tx.all::<Fact>(&format!("SELECT space, key, at, text {TRUSTED_FACTS}"), &[space])?);
    }
    Ok(facts)
}

/// As many as fit, the shortest first, and how many are left out.
fn pinned_facts(tx: &mut Tx, spaces: &[SpaceId], mut room: usize) -> Result<(Vec<Fact>, usize)> {
    let shortest = format!(
        "SELECT space, key, at, text FROM (
             SELECT space, key, at, text, SUM({LINE_BYTES}) OVER (ORDER BY {LINE_BYTES}, key) AS total {PINNED_FACTS}
         ) AS running WHERE total <= ?3"
    );
    let (mut facts, mut pinned) = (Vec::new(), 0);
    for space in spaces {
        let fitting: Vec<Fact> = tx.all(&shortest, &[space, &AROUND_A_FACT, &room])?;
        room = room.saturating_sub(fitting.iter().map(Fact::bytes).sum());
        pinned += tx.one::<usize>(&format!("SELECT COUNT(*) {PINNED_FACTS}"), &[space])?;
        facts.extend(fitting);
    }
    let left_out = pinned.saturating_sub(facts.len());
    Ok((facts, left_out))
}

impl PromptFacts {
    pub fn has(&self, key: &str) -> bool {
        self.placed.iter().any(|(fact, _)| fact.key == key)
    }

    /// The lines for the system text.
    pub fn for_system(&self, zone: &TimeZone) -> Option<String> {
        self.by_place(zone).find(|(seq, _)| seq.is_none()).map(|(_, lines)| lines)
    }

    /// The other lines, by the number of the entry that they follow.
    pub fn for_entries(&self, zone: &TimeZone) -> impl Iterator<Item = (i64, String)> {
        self.by_place(zone).filter_map(|(seq, lines)| Some((seq?, lines)))
    }

    fn by_place(&self, zone: &TimeZone) -> impl Iterator<Item = (Option<i64>, String)> {
        self.placed.chunk_by(|(_, a), (_, b)| a.seq == b.seq).map(|group| {
            let lines = group.iter().map(|(fact, _)| line(&fact.key, &clock::day(fact.at, zone), &fact.text));
            let Place { window_start, seq, .. } = group[0].1;
            ((seq > window_start).then_some(seq), Vec::from_iter(lines).join("\n"))
        })
    }

    /// Stores the places, so that the next step finds each fact where this one showed it.
    pub fn keep_places(&self, tx: &mut Tx, session: SessionId) -> Result<()> {
        if self.drops_stored_places {
            drop_places(tx, session)?;
        }
        for (space, key, Place { window_start, seq, needs_pin }) in &self.new_places {
            tx.execute(
                "INSERT INTO prompt_facts (session, space, key, window_start, seq, needs_pin)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                 ON CONFLICT (session, space, key) DO UPDATE SET window_start = ?4, seq = ?5, needs_pin = ?6",
                &[&session, space, key, window_start, seq, needs_pin],
            )?;
        }
        Ok(())
    }
}

pub fn drop_places(tx: &mut Tx, session: SessionId) -> Result<()> {
    tx.execute("DELETE FROM prompt_facts WHERE session = ?1", &[&session]).map(drop)
}
