//! Input that no slice has consumed yet: people's messages, and the results of calls.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::sql::{Cells, FromSql, Json, row, words};
use super::{Culprit, Enclosed, Turn, Tx};

/// The most waiting inputs that one slice loads.
pub(super) const MAX_LOADED: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputState {
    /// It causes a slice.
    Ready,
    /// A result whose turn goes on once all its calls have one.
    Awaited,
    /// The result of a stopped call. The next slice reads it, whenever that is.
    Quiet,
    /// It waits for a daily cap to lift, or for its subscription's pace.
    Deferred,
    /// It could not be answered, and its sender was told why.
    Parked,
    /// Its sender stopped it. It is kept for `/retry` until the conversation moves on.
    Stopped,
}
words!(InputState);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    /// The turn that it starts, or, for a result, the one that it resumes.
    pub turn: Turn,
    pub text: String,
    pub outside: bool,
    pub result_of: Option<ResultOf>,
}

/// The call that an input is the result of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResultOf {
    pub effect: i64,
    pub seq: i64,
    pub position: usize,
    pub tool: String,
    pub failed: bool,
}

impl ResultOf {
    /// For what a task has said or a server has posted, which answers no call and brings its own frame.
    pub fn task(id: i64) -> Self {
        Self { effect: id, seq: -1, position: 0, tool: String::new(), failed: false }
    }

    pub fn is_task(&self) -> bool {
        self.seq < 0
    }
}

#[derive(Clone, Debug)]
pub struct Waiting {
    pub id: i64,
    pub state: InputState,
    pub input: Input,
    pub enclosed: Enclosed,
}

/// Read from the columns `id` and `body`. A damaged one is blamed on its row.
pub(super) struct StoredInput {
    id: i64,
    pub input: Input,
}

impl FromSql for StoredInput {
    fn from_sql(cells: &mut Cells) -> Result<Self> {
        let id = i64::from_sql(cells)?;
        Json::from_sql(cells).map(|Json(input)| Self { id, input }).map_err(|error| Culprit::Input(id).blame(error))
    }
}

impl FromSql for Waiting {
    fn from_sql(cells: &mut Cells) -> Result<Self> {
        let (StoredInput { id, input }, state) = FromSql::from_sql(cells)?;
        let enclosed: Option<Json<_>> = FromSql::from_sql(cells).map_err(|error| Culprit::Input(id).blame(error))?;
        Ok(Self { id, state, input, enclosed: enclosed.map_or_else(Enclosed::default, |Json(it)| it) })
    }
}

row! {
    /// What a sender already has in the queues.
    pub struct Backlog {
        pub messages: usize,
        /// The id of the last of them.
        pub newest: Option<i64>,
        pub deliveries: usize,
    }
}

impl Tx<'_> {
    /// The session must be locked, which keeps its inputs' ids in the order of their commits.
    pub fn enqueue(&mut self, session: i64, state: InputState, input: &Input) -> Result<()> {
        self.enqueue_with(session, state, input, None)
    }

    pub fn enqueue_with(
        &mut self,
        session: i64,
        state: InputState,
        input: &Input,
        enclosed: Option<&Enclosed>,
    ) -> Result<()> {
        let (person, is_result) = (&input.turn.sender.person, input.result_of.is_some());
        self.execute(
            "INSERT INTO inbox (session, state, since, person, is_result, enclosed, body)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
            &[&session, &state, &{ self.now }, person, &is_result, &enclosed.map(Json), &Json(input)],
        )?;
        self.reschedule(session)
    }

    pub fn backlog(&mut self, session: i64, person: &str) -> Result<Backlog> {
        self.one(
            "SELECT COUNT(*), MAX(id), (SELECT COUNT(*) FROM deliveries WHERE session = ?1 AND parked = 0 AND lane = 0)
             FROM inbox WHERE session = ?1 AND state IN ('ready', 'deferred') AND person = ?2 AND source IS NULL",
            &[&session, &person],
        )
    }

    /// What a slice may read: every result that waits for one, then the oldest of what was ready at its claim. Events
    /// wait until nothing else does, so that nobody waits behind a flood.
    pub(super) fn claimed_inputs(&mut self, session: i64) -> Result<Vec<Waiting>> {
        let mut rows: Vec<_> = self.all(
            "SELECT id, body, state, enclosed FROM inbox
             WHERE session = ?1 AND state IN ('awaited', 'quiet') ORDER BY id",
            &[&session],
        )?;
        let ready = "SELECT id, body, state, enclosed FROM inbox WHERE session = ?1 AND state = 'ready'
                        AND id <= (SELECT last_input FROM sessions WHERE id = ?1) ORDER BY id LIMIT ?2";
        let mut ready: Vec<Waiting> = self.all(ready, &[&session, &MAX_LOADED])?;
        if ready.iter().any(|waiting| waiting.input.result_of.as_ref().is_some_and(ResultOf::is_task)) {
            let others = "SELECT id, body, state, enclosed FROM inbox WHERE session = ?1 AND state = 'ready'
                            AND id <= (SELECT last_input FROM sessions WHERE id = ?1)
                            AND source IS NULL ORDER BY id LIMIT ?2";
            ready = Some(self.all(others, &[&session, &MAX_LOADED])?).filter(|it| !it.is_empty()).unwrap_or(ready);
        }
        rows.extend(ready);
        Ok(rows)
    }

    pub(super) fn clip_inputs(&mut self, session: i64, limit: usize) -> Result<()> {
        let scope = self.session(session)?.scope;
        for Waiting { id, mut input, .. } in self.claimed_inputs(session)? {
            input.text = self.clip(&scope, &input.text, input.outside, limit)?;
            self.execute("UPDATE inbox SET body = ?2 WHERE id = ?1", &[&id, &Json(input)])?;
        }
        Ok(())
    }

    pub(super) fn set_aside(&mut self, input: i64, state: InputState, cause: &str) -> Result<()> {
        let set = "UPDATE inbox SET state = ?2, cause = ?3, since = ?4 WHERE id = ?1";
        self.execute(set, &[&input, &state, &cause, &{ self.now }]).map(drop)
    }

    /// Stops `person`'s messages, and the events and results of `caller` or of everyone. Returns how many.
    pub(super) fn stop_inputs(&mut self, session: i64, person: &str, caller: Option<&str>) -> Result<usize> {
        let events = self.stop_events(session, caller)?;
        self.execute(
            "UPDATE inbox SET state = CASE is_result WHEN 1 THEN 'quiet' ELSE 'stopped' END, since = ?3
             WHERE session = ?1 AND state IN ('ready', 'awaited', 'deferred')
                AND person = CASE is_result WHEN 1 THEN COALESCE(?4, person) ELSE ?2 END",
            &[&session, &person, &{ self.now }, &caller],
        )
        .map(|others| events + others)
    }

    /// Queues again what `person` has had parked or stopped, and says whether there was any.
    pub fn revive(&mut self, session: i64, person: &str) -> Result<bool> {
        let revived = self.execute(
            "UPDATE inbox SET state = 'ready', cause = NULL
             WHERE session = ?1 AND state IN ('parked', 'stopped') AND person = ?2",
            &[&session, &person],
        )?;
        self.reschedule(session)?;
        Ok(revived > 0)
    }

    pub fn resume_deferred(&mut self, session: i64) -> Result<()> {
        self.lock_session(session)?;
        let resume = "UPDATE inbox SET state = 'ready', cause = NULL WHERE session = ?1 AND state = 'deferred'";
        self.execute(resume, &[&session])?;
        self.reschedule(session)
    }
}
