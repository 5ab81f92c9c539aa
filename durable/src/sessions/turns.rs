//! A turn is the work that one person's message has begun. This decides whose it is.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tools::Role;

use super::OWNER;
use crate::sql::Json;
use crate::{Culprit, InputId, InputState, OpenCall, SessionId, Tx, Waiting};

/// Who said something, and with what rights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sender {
    /// [`OWNER`], or anyone else's `account:id`.
    pub person: String,
    pub role: Role,
}

impl Sender {
    pub fn owner() -> Self {
        Self { person: OWNER.into(), role: Role::Owner }
    }
}

/// One sender's request and the work on it so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub sender: Sender,
    /// The platform's id of the sender's latest message.
    pub reply_to: Option<String>,
    pub steps: u32,
    pub tokens: u64,
    /// The fingerprints of its latest calls.
    pub calls: Vec<i64>,
    /// How many steps in a row have asked for nothing new.
    pub stale_steps: u32,
    /// The skill whose instructions came with its message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skill: Option<String>,
    /// Its message may not have been meant for the assistant, so it may end without a word.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_go_unanswered: bool,
}

impl Turn {
    pub fn new(sender: Sender, reply_to: Option<String>) -> Self {
        Self {
            sender,
            reply_to,
            steps: 0,
            tokens: 0,
            calls: Vec::new(),
            stale_steps: 0,
            skill: None,
            may_go_unanswered: false,
        }
    }
}

impl Tx<'_> {
    pub fn turn(&mut self, session: SessionId) -> Result<Option<Turn>> {
        let read = |tx: &mut Tx| tx.one::<Option<Json<Turn>>>("SELECT turn FROM sessions WHERE id = ?1", &[&session]);
        Ok(self.blaming(|| Culprit::Session(session), read)?.map(|Json(turn)| turn))
    }

    /// Ends the session's turn if it is `person`'s, and says whether it was.
    pub(crate) fn end_turn_of(&mut self, session: SessionId, person: &str) -> Result<bool> {
        let is_theirs = self.turn(session)?.is_some_and(|turn| turn.sender.person == person);
        if is_theirs {
            self.execute("UPDATE sessions SET turn = NULL WHERE id = ?1", &[&session])?;
        }
        Ok(is_theirs)
    }

    /// The person whose step is running, or else the one whose step is next.
    pub(crate) fn person_in_turn(&mut self, session: SessionId) -> Result<Option<String>> {
        if let Some::<String>(person) =
            self.maybe("SELECT person FROM sessions WHERE id = ?1 AND claims > 0", &[&session])?
        {
            return Ok(Some(person).filter(|person| !person.is_empty()));
        }
        let (turn, calls, inputs) =
            (self.turn(session)?, self.open_calls(session)?, self.inputs(session, InputId(i64::MAX))?);
        Ok(whose_turn(turn.as_ref(), &calls, &inputs).map(|turn| turn.sender.person.clone()))
    }

    /// Those who have the turn, a call that is open, or a result that has not been read.
    pub fn people_at_work(&mut self, session: SessionId) -> Result<Vec<String>> {
        let mut people: Vec<String> = self.all(
            "SELECT person FROM effects WHERE session = ?1 AND open = 1 AND report <> 'quiet'
             UNION SELECT person FROM inbox WHERE session = ?1 AND state IN ('ready', 'awaited') AND is_result = 1",
            &[&session],
        )?;
        people.extend(self.person_in_turn(session)?);
        Ok(people)
    }

    /// Voids the running step and ends the turn, whoever's it is. Says whether there was a turn.
    pub(crate) fn abandon_turn(&mut self, session: SessionId) -> Result<bool> {
        let had_turn = self.one("SELECT turn IS NOT NULL FROM sessions WHERE id = ?1", &[&session])?;
        self.void_step(session)?;
        let end = "UPDATE sessions SET turn = NULL, due_at = NULL, failures = 0, broken_streams = 0 WHERE id = ?1";
        self.execute(end, &[&session]).map(|_| had_turn)
    }

    /// Also forgets where each chat stands: a draft there may have become the answer, and must not be written over.
    pub(crate) fn abandon_all_turns(&mut self) -> Result<()> {
        self.execute(
            "UPDATE sessions SET turn = NULL, due_at = NULL, epoch = NULL, claims = 0, failures = 0, broken_streams = 0,
                draft = NULL, last_sent = NULL
             WHERE COALESCE(turn, draft, last_sent) IS NOT NULL OR due_at IS NOT NULL OR epoch IS NOT NULL",
            &[],
        )
        .map(drop)
    }
}

/// Whose turn the next step is. A turn goes on, unless it only waits for its calls and someone else has something to say.
pub fn whose_turn<'a>(current: Option<&'a Turn>, calls: &[OpenCall], inputs: &'a [Waiting]) -> Option<&'a Turn> {
    let mut ready = inputs.iter().filter(|it| it.state == InputState::Ready).map(|waiting| &waiting.input.turn);
    let (first, is_waiting) = (ready.clone().next(), calls.iter().any(|call| call.is_awaited));
    match current {
        Some(turn) if !is_waiting || ready.any(|other| other.sender == turn.sender) => Some(turn),
        _ => first.or(current),
    }
}
