//! Conversations: finding one, deciding when it next needs a slice, and stopping it.

use anyhow::Result;
use channels::{Address, Purpose};
use providers::Thinking;
use serde::{Deserialize, Serialize};

use super::sql::{Cells, FromSql, Json, row, words};
use super::{Culprit, Delivery, Lane, SHARDS, Sender, Signal, StoredInput, TERMINAL, TERMINAL_SHARD, Tx, WORKERS};
use crate::clock::{Millis, SECOND};

/// How long new input waits for open calls before the model hears that they are still running.
const GRACE: Millis = 2 * SECOND;
/// How long a call runs before the model hears so with nobody asking, and can tell the person.
const LONG_CALL: Millis = 30 * SECOND;

/// What names a session.
pub struct SessionKey<'a> {
    pub agent: &'a str,
    pub account: &'a str,
    pub at: &'a Address,
}

row! {
    #[derive(Clone, Debug, Default)]
    pub struct Session {
        pub id: i64,
        pub version: i64,
        pub account: String,
        pub at: Address,
        /// Whose memory and files it reaches: one person's, or one group's.
        pub scope: String,
        pub in_group: bool,
        pub agent: String,
        /// In place of its agent's.
        pub model: Option<String>,
        pub thinking: Option<Thinking>,
    }
}
words!(Thinking);

impl FromSql for Address {
    fn from_sql(cells: &mut Cells) -> Result<Self> {
        FromSql::from_sql(cells).map(|(chat, thread)| Self { chat, thread })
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
}

impl Turn {
    pub fn new(sender: Sender, reply_to: Option<String>) -> Self {
        Self { sender, reply_to, steps: 0, tokens: 0, calls: Vec::new(), stale_steps: 0 }
    }
}

row! {
    /// What a session is doing, for `/status`.
    pub struct Activity {
        pub thinking: bool,
        pub waiting_for_model: bool,
        pub waiting_messages: usize,
        pub parked_messages: usize,
        pub context_bytes: usize,
    }
}

impl Tx<'_> {
    /// Finds or starts a session, and locks it. `peer` is the other side of a private chat.
    pub fn open_session(&mut self, key: &SessionKey, peer: Option<&str>, scope: &str) -> Result<i64> {
        let SessionKey { agent, account, at } = key;
        let found = self.maybe(
            "UPDATE sessions SET active_at = ?5 WHERE account = ?1 AND chat = ?2 AND thread = ?3 AND agent = ?4
             RETURNING id, scope",
            &[account, &at.chat, &at.thread, agent, &{ self.now }],
        )?;
        let (id, stored_scope): (i64, String) = match found {
            Some(found) => found,
            None => self.one(
                "INSERT INTO sessions (account, chat, thread, agent, active_at, peer, scope, shard)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
                 ON CONFLICT (account, chat, thread, agent) DO UPDATE SET active_at = ?5 RETURNING id, scope",
                &[account, &at.chat, &at.thread, agent, &{ self.now }, &peer, &scope, &shard_of(key)],
            )?,
        };
        if stored_scope != scope {
            self.set_scope(id, scope)?;
        }
        Ok(id)
    }

    pub fn session(&mut self, id: i64) -> Result<Session> {
        self.one(
            "SELECT id, version, account, chat, thread, scope, peer IS NULL, agent, model, thinking
             FROM sessions WHERE id = ?1",
            &[&id],
        )
    }

    /// What waits for the former model, or for a cap on its cost, is tried at once.
    pub fn choose_model(&mut self, session: i64, model: Option<&str>) -> Result<()> {
        self.execute("UPDATE sessions SET model = ?2 WHERE id = ?1", &[&session, &model])?;
        self.resume_deferred(session)
    }

    pub fn choose_thinking(&mut self, session: i64, level: Option<Thinking>) -> Result<()> {
        self.execute("UPDATE sessions SET thinking = ?2 WHERE id = ?1", &[&session, &level]).map(drop)
    }

    pub(super) fn lock_session(&mut self, id: i64) -> Result<()> {
        self.one::<i64>("SELECT id FROM sessions WHERE id = ?1 /* FOR UPDATE */", &[&id]).map(drop)
    }

    /// What was said under one scope is not shown under another, so the conversation starts anew.
    pub(super) fn set_scope(&mut self, session: i64, scope: &str) -> Result<()> {
        self.lock_session(session)?;
        let former = self.session(session)?.scope;
        if self.start_anew(session, &former)? || self.activity(session)?.parked_messages > 0 {
            let text = "Your access has changed, so I have dropped what you had waiting here. Send it again if you \
                        still want it.";
            self.deliver(session, &Delivery::new(Purpose::Failure, text))?;
        }
        // What was set aside carries the rights that its sender had then.
        self.execute("DELETE FROM inbox WHERE session = ?1", &[&session])?;
        self.file_all_of(session)?;
        self.execute("UPDATE sessions SET scope = ?2, model = NULL WHERE id = ?1", &[&session, &scope]).map(drop)
    }

    /// Works out when the session next needs a slice. Everything that gives it input or ends a call calls this.
    pub(super) fn reschedule(&mut self, session: i64) -> Result<()> {
        row! {
            struct State {
                due_at: Option<Millis>,
                in_turn: bool,
                /// `None` with no input ready, and false if a person's message is among it.
                only_results: Option<bool>,
                awaited_since: Option<Millis>,
                running_since: Option<Millis>,
                is_worker: bool,
            }
        }
        // With a claim counted it is running, or backing off after a crash, and is rescheduled when that ends.
        let Some(state): Option<State> = self.maybe(
            "SELECT due_at, turn IS NOT NULL,
                (SELECT MIN(is_result) FROM inbox WHERE session = ?1 AND state = 'ready'),
                (SELECT MIN(since) FROM effects WHERE session = ?1 AND open = 1 AND report = 'awaited'),
                (SELECT MIN(since) FROM effects WHERE session = ?1 AND open = 1 AND report = 'awaited' AND state = 'started'),
                account = ?2
             FROM sessions WHERE id = ?1 AND claims = 0",
            &[&session, &WORKERS],
        )?
        else {
            return Ok(());
        };
        let has_input = state.only_results.is_some();
        let due_at = match state.awaited_since {
            _ if state.is_worker && !self.may_think(session)? => None,
            Some(since) if has_input => Some(since.min(self.now) + GRACE),
            Some(_) => state.running_since.filter(|_| !state.is_worker).map(|since| since.min(self.now) + LONG_CALL),
            None => (has_input || state.in_turn).then_some(self.now),
        };
        if state.is_worker && due_at.is_none() && state.awaited_since.is_none() {
            self.wake_task_of(session)?;
        }
        if due_at.is_none() && state.due_at.is_none() {
            return Ok(());
        }
        // It keeps its place in the queue.
        let due_at = due_at.map(|due_at| due_at.min(state.due_at.unwrap_or(due_at)));
        let is_unwatched = state.is_worker || (state.only_results == Some(true) && !state.in_turn);
        let lane = if is_unwatched { Lane::Background } else { Lane::People };
        self.signal(Signal::Slices);
        self.execute(
            "UPDATE sessions SET due_at = ?2, lane = ?3, person = COALESCE((SELECT person FROM inbox
                WHERE session = ?1 AND state IN ('awaited', 'ready') ORDER BY state, id LIMIT 1), person) WHERE id = ?1",
            &[&session, &due_at, &(lane as u32)],
        )
            .map(drop)
    }

    /// Voids the running slice, ends the turn, its calls and `person`'s sub-agents and subscriptions, and sets aside what
    /// `person` has waiting. Returns whether there was anything to stop.
    pub fn stop(&mut self, session: i64, person: &str) -> Result<bool> {
        self.lock_session(session)?;
        let had_turn: bool = self.one("SELECT turn IS NOT NULL FROM sessions WHERE id = ?1", &[&session])?;
        let version = self.one(
            "UPDATE sessions SET version = version + 1, stopped_version = version + 1, turn = NULL, epoch = NULL,
                claims = 0, failures = 0, broken_streams = 0 WHERE id = ?1 RETURNING version",
            &[&session],
        )?;
        self.signal(Signal::Stop { session, version });
        self.stop_requests(session)?;
        let stopped = self.stop_inputs(session, person, None)?
            + self.stop_effects(session, None)?
            + self.stop_subscriptions(session, Some(person))?
            + self.cancel_children(session, person)?;
        self.reschedule(session)?;
        Ok(had_turn || stopped > 0)
    }

    /// Like [`Tx::stop`], but what others have under way goes on. A call of `person`'s that has started then runs to its
    /// end, and its result wakes nobody.
    pub fn stop_own(&mut self, session: i64, person: &str) -> Result<bool> {
        self.lock_session(session)?;
        if self.people_at_work(session)?.iter().all(|other| other == person) {
            return self.stop(session, person);
        }
        let is_their_slice = self.whose_turn(session)?.is_some_and(|turn| turn.sender.person == person);
        let is_their_turn = self.end_turn_of(session, person)? || is_their_slice;
        if is_their_turn {
            self.void_slice(session)?;
        }
        let stopped = self.stop_inputs(session, person, Some(person))?
            + self.stop_effects(session, Some(person))?
            + self.stop_subscriptions(session, Some(person))?
            + self.cancel_children(session, person)?;
        self.reschedule(session)?;
        Ok(is_their_turn || stopped > 0)
    }

    /// Those who have the turn, a call that is open, or a result that has not been read.
    pub fn people_at_work(&mut self, session: i64) -> Result<Vec<String>> {
        let mut people: Vec<String> = self.all(
            "SELECT person FROM effects WHERE session = ?1 AND open = 1 AND report <> 'quiet'
             UNION SELECT person FROM inbox WHERE session = ?1 AND state IN ('ready', 'awaited') AND is_result = 1",
            &[&session],
        )?;
        people.extend(self.whose_turn(session)?.map(|turn| turn.sender.person));
        Ok(people)
    }

    /// The turn that is under way, or else the next one. A turn that only waits for its calls gives way to another's.
    pub(super) fn whose_turn(&mut self, session: i64) -> Result<Option<Turn>> {
        let pending = "SELECT EXISTS (SELECT 1 FROM effects WHERE session = ?1 AND open = 1 AND report = 'awaited')";
        let (turn, calls_pending) = (self.turn(session)?, self.one(pending, &[&session])?);
        let next: Option<StoredInput> = self.maybe(
            "SELECT inbox.id, body FROM inbox JOIN sessions s ON s.id = session
             WHERE session = ?1 AND state = 'ready' AND (claims = 0 OR inbox.id <= last_input)
             ORDER BY source IS NOT NULL, inbox.person <> ?2, inbox.id LIMIT 1",
            &[&session, &turn.as_ref().map_or("", |turn| &turn.sender.person)],
        )?;
        let next = next.map(|stored| stored.input.turn);
        Ok(if calls_pending { next.or(turn) } else { turn.or(next) })
    }

    fn turn(&mut self, session: i64) -> Result<Option<Turn>> {
        let read = |tx: &mut Tx| tx.one::<Option<Json<Turn>>>("SELECT turn FROM sessions WHERE id = ?1", &[&session]);
        Ok(self.blaming(|| Culprit::Session(session), read)?.map(|Json(turn)| turn))
    }

    /// Ends the session's turn if it is `person`'s, and says whether it was.
    pub(super) fn end_turn_of(&mut self, session: i64, person: &str) -> Result<bool> {
        let is_theirs = self.turn(session)?.is_some_and(|turn| turn.sender.person == person);
        if is_theirs {
            self.execute("UPDATE sessions SET turn = NULL WHERE id = ?1", &[&session])?;
        }
        Ok(is_theirs)
    }

    /// Like [`Tx::stop`], and the model sees nothing that came before.
    pub fn start_anew(&mut self, session: i64, person: &str) -> Result<bool> {
        let stopped = self.stop(session, person)?;
        self.close_thread(session)?;
        self.execute("UPDATE effects SET report = NULL WHERE session = ?1 AND open = 1", &[&session])?;
        self.execute("DELETE FROM inbox WHERE session = ?1 AND is_result = 1 AND source IS NULL", &[&session])?;
        // A worker's grants are its task's, and outlast each run.
        self.execute(
            "DELETE FROM grants WHERE scope = (SELECT scope FROM sessions WHERE id = ?1 AND account <> ?2) AND session = ?1",
            &[&session, &WORKERS],
        )?;
        self.execute("DELETE FROM compactions WHERE session = ?1", &[&session])?;
        self.execute(
            "UPDATE sessions SET fresh_from = next_seq, context_start = next_seq, summarized = next_seq,
                summary = NULL, digest = NULL, summary_outside = 0 WHERE id = ?1",
            &[&session],
        )?;
        Ok(stopped)
    }

    pub fn activity(&mut self, session: i64) -> Result<Activity> {
        self.one(
            "SELECT epoch IS NOT NULL, failures > 0,
                (SELECT COUNT(*) FROM inbox WHERE session = ?1 AND state IN ('ready', 'deferred') AND is_result = 0),
                (SELECT COUNT(*) FROM inbox WHERE session = ?1 AND state = 'parked'),
                bytes - COALESCE((SELECT start FROM transcript WHERE session = ?1 AND seq = context_start), bytes)
             FROM sessions WHERE id = ?1",
            &[&session],
        )
    }
}

/// Stored with the session, so the hash need not stay the same between versions.
fn shard_of(key: &SessionKey) -> usize {
    use std::hash::{DefaultHasher, Hash, Hasher};
    if key.account.starts_with(TERMINAL) {
        return TERMINAL_SHARD;
    }
    let mut hasher = DefaultHasher::new();
    (key.account, &key.at.chat, &key.at.thread).hash(&mut hasher);
    1 + hasher.finish() as usize % (SHARDS - 1)
}
