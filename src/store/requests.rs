//! Requests to the API. Their sessions run like any other, with two differences.
//!
//! - One request at a time has its message in the inbox, so each gets an answer of its own.
//! - There is no outbox. What a session delivers is written into the request, in the same commit, and whoever holds
//!   the request's id reads it there. What no request waits for goes to the owner's chat.

use anyhow::Result;
use channels::Purpose;
use providers::Picture;
use serde::{Deserialize, Serialize};

use super::sql::{Json, row, words};
use super::{
    Charge, ChatName, Delivery, Enclosed, Epoch, Input, InputState, OWNER, Session, Signal, TERMINAL_SHARD, Tx,
};
use crate::clock::{DAY, HOUR, Millis};

/// The account of the conversations that continue, whose chat is the request's `user`. No bare key in TOML has an
/// `@`, so no channel has this name.
pub const API: &str = "@api";
/// The account of those that last for one request.
pub const ONE_OFF: &str = "@api-once";
/// How long an answer is kept under its key, and how long one without a key waits for a slow reader.
const KEPT: (Millis, Millis) = (30 * DAY, HOUR);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestState {
    /// Behind another of its session.
    Queued,
    Running,
    /// It was a command that set a turn going, such as `/approve`, and ends with that turn.
    Following,
    Answered,
    Failed,
    /// A daily cap kept it from the model.
    Capped,
    Stopped,
}
words!(RequestState);

row! {
    #[derive(Clone, Debug)]
    pub struct Response {
        pub state: RequestState,
        pub at: Millis,
        /// All that has been said to it; or why it has no answer.
        pub text: String,
        /// The text includes what the slices up to this version wrote.
        pub version: i64,
        pub input: u64,
        pub cached: u64,
        pub output: u64,
    }
}

/// What a request holds until it is its turn.
#[derive(Debug, Serialize, Deserialize)]
pub struct Pending {
    pub input: Input,
    pub pictures: Vec<Picture>,
    /// From now on, in place of the session's.
    pub instructions: Option<String>,
}

impl RequestState {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Following)
    }
}

impl Session {
    pub fn is_api(&self) -> bool {
        is_api(&self.account)
    }
}

pub fn is_api(account: &str) -> bool {
    [API, ONE_OFF].contains(&account)
}

impl Tx<'_> {
    /// The request that has this key, and the fingerprint of its body.
    pub fn request_with(&mut self, device: i64, key: &str) -> Result<Option<(i64, String)>> {
        self.maybe("SELECT id, fingerprint FROM requests WHERE device = ?1 AND key = ?2", &[&device, &key])
    }

    pub fn count_open_requests(&mut self) -> Result<usize> {
        self.one("SELECT COUNT(*) FROM requests WHERE expires_at IS NULL", &[])
    }

    /// `None` if another has just taken the key. The caller goes on to queue it, or to reply to it as a command.
    pub fn add_request(
        &mut self,
        session: i64,
        device: i64,
        key: Option<&str>,
        fingerprint: &str,
    ) -> Result<Option<i64>> {
        self.maybe(
            "INSERT INTO requests (session, device, key, fingerprint, state, at, expires_at)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6) ON CONFLICT DO NOTHING RETURNING id",
            &[&session, &device, &key, &fingerprint, &RequestState::Stopped, &{ self.now }],
        )
    }

    pub fn queue_request(&mut self, id: i64, session: i64, pending: &Pending) -> Result<()> {
        let queue = "UPDATE requests SET state = ?2, pending = ?3, expires_at = NULL WHERE id = ?1";
        self.execute(queue, &[&id, &RequestState::Queued, &Json(pending)])?;
        self.run_next_request(session)
    }

    pub fn reply_to_command(&mut self, id: i64, reply: &Delivery) -> Result<()> {
        if reply.purpose != Purpose::Notice {
            return self.end_request(id, RequestState::Answered, Some(&reply.text));
        }
        let follow = "UPDATE requests SET state = ?2, expires_at = NULL WHERE id = ?1";
        self.execute(follow, &[&id, &RequestState::Following]).map(drop)
    }

    /// `None` once it has expired.
    pub fn response(&mut self, id: i64) -> Result<Option<Response>> {
        self.maybe("SELECT state, at, text, version, input, cached, output FROM requests WHERE id = ?1", &[&id])
    }

    /// Ends a request whose answer nobody will read, and the work on it.
    pub fn withdraw_request(&mut self, id: i64) -> Result<()> {
        let Some(session) = self.maybe("SELECT session FROM requests WHERE id = ?1 AND expires_at IS NULL", &[&id])?
        else {
            return Ok(());
        };
        self.lock_session(session)?;
        match self.one("SELECT state FROM requests WHERE id = ?1", &[&id])? {
            RequestState::Running => self.stop(session, OWNER).map(drop),
            state if state.is_open() => self.end_request(id, RequestState::Stopped, None),
            _ => Ok(()),
        }
    }

    pub(super) fn withdraw_requests_of(&mut self, device: i64) -> Result<()> {
        let open = "SELECT id FROM requests WHERE expires_at IS NULL AND device = ?1";
        self.all(open, &[&device])?.into_iter().try_for_each(|id| self.withdraw_request(id))
    }

    /// Moves a session to a shard of this node, where its answer can be watched as it is written.
    pub fn draw_near(&mut self, session: i64, epoch: Epoch) -> Result<()> {
        self.execute(
            "UPDATE sessions SET shard = COALESCE(
                (SELECT MIN(id) FROM shards WHERE owner = ?2 AND id <> ?3), shard) WHERE id = ?1",
            &[&session, &epoch, &TERMINAL_SHARD],
        )
        .map(drop)
    }

    /// The session of a call, if a request caused it.
    pub fn api_session_of_call(&mut self, call: i64) -> Result<Option<i64>> {
        self.maybe(
            "SELECT s.id FROM effects e JOIN sessions s ON s.id = e.session
             WHERE e.id = ?1 AND e.open = 1 AND account IN (?2, ?3) /* FOR UPDATE OF s */",
            &[&call, &API, &ONE_OFF],
        )
    }

    pub(super) fn instructions(&mut self, session: &Session) -> Result<Option<String>> {
        match session.is_api() {
            true => self.one("SELECT instructions FROM sessions WHERE id = ?1", &[&session.id]),
            false => Ok(None),
        }
    }

    pub(super) fn charge_requests(&mut self, session: i64, Charge { usage, .. }: &Charge) -> Result<()> {
        let [input, cached, output] = [usage.input, usage.cached, usage.output].map(|count| count.min(1 << 32));
        self.execute(
            "UPDATE requests SET input = input + ?2, cached = cached + ?3, output = output + ?4
             WHERE session = ?1 AND expires_at IS NULL AND state <> 'queued'",
            &[&session, &input, &cached, &output],
        )
        .map(drop)
    }

    /// Takes the place of the outbox, in a locked session.
    pub(super) fn respond(&mut self, session: i64, delivery: &Delivery) -> Result<()> {
        let Delivery { purpose, reply_to, file, text, .. } = delivery;
        let ends = matches!(purpose, Purpose::Answer | Purpose::Failure | Purpose::Question);
        match (purpose, file) {
            // It says that the answer takes longer, and a client sees that for itself.
            (Purpose::Notice, None) if reply_to.is_some() => return Ok(()),
            (Purpose::Notice, None) => return self.pass_to_owner(session, delivery),
            (_, Some(_)) if text.is_empty() => return self.pass_to_owner(session, delivery),
            _ => {}
        }
        let open = "SELECT id, state FROM requests WHERE session = ?1 AND expires_at IS NULL AND state <> 'queued'";
        let mut is_taken = false;
        for (id, state) in self.all::<(i64, RequestState)>(open, &[&session])? {
            let is_its = state == RequestState::Following
                || reply_to.as_ref().map_or(!ends, |to| *to == id.to_string())
                // One slice may answer several results, and names only the first one's request.
                || (ends && self.is_at_rest(session)?);
            if is_its {
                self.write_response(id, session, delivery, ends)?;
            }
            is_taken |= is_its;
        }
        if !is_taken {
            self.pass_to_owner(session, delivery)?;
        }
        if ends { self.run_next_request(session) } else { Ok(()) }
    }

    fn write_response(&mut self, id: i64, session: i64, delivery: &Delivery, ends: bool) -> Result<()> {
        if delivery.purpose == Purpose::Failure {
            return self.fail_request(id, session, &delivery.text);
        }
        self.execute(
            "UPDATE requests SET text = CASE text WHEN '' THEN ?2 ELSE text || ?3 || ?2 END,
                version = (SELECT version FROM sessions WHERE id = requests.session) WHERE id = ?1",
            &[&id, &delivery.text, &"\n\n"],
        )?;
        self.signal(Signal::Response(id));
        if ends { self.end_request(id, RequestState::Answered, None) } else { Ok(()) }
    }

    /// The client hears of it, so its message is not kept for later. If the model never took that up, nothing has been
    /// done, and the key is free for another attempt.
    fn fail_request(&mut self, id: i64, session: i64, why: &str) -> Result<()> {
        let unread: Option<(InputState, String)> = self.maybe(
            "DELETE FROM inbox WHERE session = ?1 AND state IN ('parked', 'deferred') AND is_result = 0
             RETURNING state, cause",
            &[&session],
        )?;
        let Some((set_aside, cause)) = unread else { return self.end_request(id, RequestState::Failed, Some(why)) };
        self.execute("UPDATE requests SET key = NULL WHERE id = ?1", &[&id])?;
        let state = if set_aside == InputState::Deferred { RequestState::Capped } else { RequestState::Failed };
        self.end_request(id, state, Some(&cause))
    }

    pub(super) fn stop_requests(&mut self, session: i64) -> Result<()> {
        let open = self.all("SELECT id FROM requests WHERE session = ?1 AND expires_at IS NULL", &[&session])?;
        open.into_iter().try_for_each(|id| self.end_request(id, RequestState::Stopped, None))
    }

    /// `text` replaces what has been said.
    fn end_request(&mut self, id: i64, state: RequestState, text: Option<&str>) -> Result<()> {
        self.signal(Signal::Response(id));
        self.execute(
            "UPDATE requests SET state = ?2, text = COALESCE(?3, text), pending = NULL,
                expires_at = CASE WHEN key IS NULL THEN CAST(?5 AS BIGINT) ELSE ?4 END WHERE id = ?1",
            &[&id, &state, &text, &(self.now + KEPT.0), &(self.now + KEPT.1)],
        )?;
        self.tidy_soon()
    }

    fn run_next_request(&mut self, session: i64) -> Result<()> {
        let next = self.maybe(
            "SELECT id, pending FROM requests WHERE session = ?1 AND expires_at IS NULL AND state <> 'following'
             ORDER BY id LIMIT 1",
            &[&session],
        )?;
        // The one that is running has nothing pending.
        let Some::<(i64, _)>((id, Some(Json(Pending { input, pictures, instructions })))) = next else { return Ok(()) };
        self.execute("UPDATE requests SET state = ?2, pending = NULL WHERE id = ?1", &[&id, &RequestState::Running])?;
        if instructions.is_some() {
            self.execute("UPDATE sessions SET instructions = ?2 WHERE id = ?1", &[&session, &instructions])?;
        }
        let enclosed = (!pictures.is_empty()).then(|| Enclosed { pictures, ..Enclosed::default() });
        self.enqueue_with(session, InputState::Ready, &input, enclosed.as_ref())
    }

    fn is_at_rest(&mut self, session: i64) -> Result<bool> {
        self.one(
            "SELECT NOT EXISTS (SELECT 1 FROM inbox WHERE session = ?1 AND state IN ('ready', 'awaited'))
                AND NOT EXISTS (SELECT 1 FROM effects WHERE session = ?1 AND open = 1 AND state <> 'awaiting')",
            &[&session],
        )
    }

    fn pass_to_owner(&mut self, session: i64, delivery: &Delivery) -> Result<()> {
        let from = self.session(session)?;
        let mut passed = Delivery { reply_to: None, ..delivery.clone() };
        if !passed.text.is_empty() {
            let place = if from.account == API { format!("`{}`", ChatName::from(from)) } else { "the API".into() };
            passed.text = format!("From {place}:\n{}", delivery.text);
        }
        // In that chat it ends nobody's turn.
        if matches!(passed.purpose, Purpose::Answer | Purpose::Failure) {
            passed.purpose = Purpose::Progress;
        }
        let chat = self.reach_owner()?;
        self.deliver(chat, &passed)?;
        self.tidy_soon()
    }
}
