//! What waits for a session's next step: messages, results of calls, and events.

pub(crate) mod events;
pub(crate) mod setting_aside;

use anyhow::Result;
use channels::Attachment;
use providers::Picture;
use serde::{Deserialize, Serialize};

use crate::clock::Millis;
use crate::sql::{Cells, FromSql, Json};
use crate::{CallId, Culprit, InputId, SessionId, Turn, Tx, words};

/// The most waiting inputs that one step loads.
pub const MAX_LOADED: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Enclosed {
    /// Each with the path that it will have.
    pub unfetched: Vec<(String, Attachment)>,
    pub pictures: Vec<Picture>,
    /// More may follow until then, so the model is not asked sooner.
    pub held_until: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputState {
    /// It causes a step.
    Ready,
    /// A result whose turn goes on once all its calls have one.
    Awaited,
    /// The result of a stopped call. The next step reads it, whenever that is.
    Quiet,
    /// It waits for a daily cap to lift, or for its subscription's pace.
    Deferred,
    /// It could not be answered, and its sender was told why.
    Parked,
    /// Its sender stopped it. It is kept until their next message is read.
    Stopped,
}

words!(InputState);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    /// The turn that it starts, or, for a result, the one that it resumes.
    pub turn: Turn,
    pub text: String,
    #[serde(rename = "outside")]
    pub untrusted: bool,
    pub kind: InputKind,
}

/// The call that an input is the result of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResultOf {
    #[serde(rename = "effect")]
    pub call: CallId,
    /// The reply that asked for it, and its place among that reply's calls.
    pub seq: i64,
    pub position: usize,
    pub tool: String,
    pub failed: bool,
}

#[derive(Clone, Debug)]
pub struct Waiting {
    pub id: InputId,
    pub state: InputState,
    pub input: Input,
    pub enclosed: Enclosed,
}

/// A damaged one is blamed on its row.
impl FromSql for Waiting {
    fn from_sql(cells: &mut Cells) -> Result<Self> {
        let id = InputId::from_sql(cells)?;
        let (Json(input), state, enclosed): (_, _, Option<Json<_>>) =
            FromSql::from_sql(cells).map_err(|error| Culprit::Input(id).blame(error))?;
        Ok(Self { id, state, input, enclosed: enclosed.map_or_else(Enclosed::default, |Json(it)| it) })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum InputKind {
    /// It starts or renews a turn.
    Message,
    Result(ResultOf),
    /// A program sent it unasked. It answers no call, and its text says where it is from.
    Event,
    /// A message that a model in another session may have written.
    RelayedMessage,
    /// An event that a model in another session may have written.
    RelayedEvent,
}

impl Input {
    pub fn result_of(&self) -> Option<&ResultOf> {
        if let InputKind::Result(of) = &self.kind { Some(of) } else { None }
    }
}

impl Tx<'_> {
    /// The session must be locked, which keeps its inputs' ids in the order of their commits.
    pub fn enqueue(&mut self, session: SessionId, state: InputState, input: &Input) -> Result<()> {
        self.enqueue_with(session, state, input, None)
    }

    pub fn enqueue_with(
        &mut self,
        session: SessionId,
        state: InputState,
        input: &Input,
        enclosed: Option<&Enclosed>,
    ) -> Result<()> {
        let person = &input.turn.sender.person;
        let is_result = !matches!(input.kind, InputKind::Message | InputKind::RelayedMessage);
        let add = "INSERT INTO inbox (session, state, since, person, is_result, enclosed, body)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)";
        self.execute(add, &[&session, &state, &{ self.now }, person, &is_result, &enclosed.map(Json), &Json(input)])?;
        self.reschedule(session)
    }

    /// What the session's claimed step may read.
    pub fn claimed_inputs(&mut self, session: SessionId) -> Result<Vec<Waiting>> {
        let last = self.one("SELECT last_input FROM sessions WHERE id = ?1", &[&session])?;
        self.inputs(session, last)
    }

    /// Every result that waits for a step, and then the oldest of what is ready, up to `last`. Events with a source wait
    /// until nothing else does, so that nobody waits behind a flood.
    pub(crate) fn inputs(&mut self, session: SessionId, last: InputId) -> Result<Vec<Waiting>> {
        const ROWS: &str = "SELECT id, body, state, enclosed FROM inbox WHERE session = ?1";
        let mut results: Vec<_> =
            self.all(&format!("{ROWS} AND state IN ('awaited', 'quiet') ORDER BY id"), &[&session])?;
        let mut read = |which: &str| {
            let ready = format!("{ROWS} AND state = 'ready' AND id <= ?2{which} ORDER BY id LIMIT {MAX_LOADED}");
            self.all::<Waiting>(&ready, &[&session, &last])
        };
        let mut ready = read("")?;
        if ready.iter().any(|waiting| waiting.input.kind == InputKind::Event) {
            ready = Some(read(" AND source IS NULL")?).filter(|others| !others.is_empty()).unwrap_or(ready);
        }
        results.extend(ready);
        Ok(results)
    }

    pub fn input(&mut self, id: InputId) -> Result<Waiting> {
        self.one("SELECT id, body, state, enclosed FROM inbox WHERE id = ?1", &[&id])
    }

    /// Stores a changed text or changed attachments.
    pub fn update_input(&mut self, Waiting { id, input, enclosed, .. }: &Waiting) -> Result<()> {
        let update = "UPDATE inbox SET body = ?2, enclosed = CASE WHEN enclosed IS NOT NULL THEN ?3 END WHERE id = ?1";
        self.execute(update, &[id, &Json(input), &Json(enclosed)]).map(drop)
    }

    /// Deletes what a step has read. With a person's message goes what they had stopped, since they have moved on.
    pub(crate) fn consume_inputs(&mut self, session: SessionId, read: &[InputId]) -> Result<()> {
        for input in read {
            let delete = "DELETE FROM inbox WHERE id = ?1 RETURNING person, is_result";
            if let Some::<(String, bool)>((person, false)) = self.maybe(delete, &[input])? {
                let stopped = "DELETE FROM inbox WHERE session = ?1 AND state = 'stopped' AND person = ?2";
                self.execute(stopped, &[&session, &person])?;
            }
        }
        Ok(())
    }
}
