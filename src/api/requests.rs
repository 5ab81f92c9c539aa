//! Requests to the API. Their sessions run like any other, with two differences.
//!
//! - One request at a time has its message in the inbox, so each gets an answer of its own.
//! - There is no outbox. What a session delivers is written into the request, in the same commit, and whoever holds
//!   the request's id reads it there. What no request waits for goes to the owner's chat.

use anyhow::Result;
use channels::Purpose;
use durable::sql::Json;
use durable::{CallId, Delivery, Enclosed, Input, InputState, OWNER, SessionId, SessionKind, Tx, row, words};
use providers::Picture;
use serde::{Deserialize, Serialize};

use super::{DeviceId, RequestId, one_offs, response_changed};
use crate::chat_name::ChatName;
use crate::clock::{DAY, HOUR, Millis};
use crate::conversations;
use crate::usage::Charge;

/// How long an answer is kept under its key.
const KEPT_WITH_KEY: Millis = 30 * DAY;
/// How long an answer without a key waits for a slow reader.
const KEPT_WITHOUT_KEY: Millis = HOUR;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestState {
    /// It waits behind another request of its session.
    Queued,
    Running,
    /// It was a command that set a turn going, such as `/approve`, and ends with that turn.
    Following,
    /// It was a command that is carried out apart from any turn, and takes no answer but its own.
    Apart,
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
        /// The text includes what the steps up to this version wrote.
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
    /// These replace the session's instructions from now on.
    pub instructions: Option<String>,
}

impl RequestState {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Following | Self::Apart)
    }
}

/// The request that has this key, and the fingerprint of its body.
pub fn request_with(tx: &mut Tx, device: DeviceId, key: &str) -> Result<Option<(RequestId, String)>> {
    tx.maybe("SELECT id, fingerprint FROM requests WHERE device = ?1 AND key = ?2", &[&device, &key])
}

pub fn count_open_requests(tx: &mut Tx) -> Result<usize> {
    tx.one("SELECT COUNT(*) FROM requests WHERE expires_at IS NULL", &[])
}

/// `None` if another has just taken the key. The caller goes on to queue it, or to reply to it as a command.
pub fn add_request(
    tx: &mut Tx,
    session: SessionId,
    device: DeviceId,
    key: Option<&str>,
    fingerprint: &str,
) -> Result<Option<RequestId>> {
    tx.maybe(
        "INSERT INTO requests (session, device, key, fingerprint, state, at, expires_at)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6) ON CONFLICT DO NOTHING RETURNING id",
        &[&session, &device, &key, &fingerprint, &RequestState::Stopped, &{ tx.now }],
    )
}

pub fn queue_request(tx: &mut Tx, id: RequestId, session: SessionId, pending: &Pending) -> Result<()> {
    let queue = "UPDATE requests SET state = ?2, pending = ?3, expires_at = NULL WHERE id = ?1";
    tx.execute(queue, &[&id, &RequestState::Queued, &Json(pending)])?;
    run_next_request(tx, session)
}

pub fn reply_to_command(tx: &mut Tx, id: RequestId, reply: &Delivery) -> Result<()> {
    if reply.purpose != Purpose::Notice {
        return end_request(tx, id, RequestState::Answered, Some(&reply.text));
    }
    let follow = "UPDATE requests SET state = ?2, expires_at = NULL WHERE id = ?1";
    tx.execute(follow, &[&id, &RequestState::Following]).map(drop)
}

/// Keeps a command's request open until [`reply_to_command`].
pub fn await_reply(tx: &mut Tx, id: RequestId) -> Result<()> {
    let wait = "UPDATE requests SET state = ?2, expires_at = NULL WHERE id = ?1";
    tx.execute(wait, &[&id, &RequestState::Apart]).map(drop)
}

/// `None` once it has expired.
pub fn find_response(tx: &mut Tx, id: RequestId) -> Result<Option<Response>> {
    tx.maybe("SELECT state, at, text, version, input, cached, output FROM requests WHERE id = ?1", &[&id])
}

/// Ends a request whose answer nobody will read, and the work on it.
pub fn withdraw_request(tx: &mut Tx, id: RequestId) -> Result<()> {
    let Some(session) = tx.maybe("SELECT session FROM requests WHERE id = ?1 AND expires_at IS NULL", &[&id])? else {
        return Ok(());
    };
    tx.lock_session(session)?;
    match tx.one("SELECT state FROM requests WHERE id = ?1", &[&id])? {
        RequestState::Running => tx.stop(session, OWNER).map(drop),
        state if state.is_open() => end_request(tx, id, RequestState::Stopped, None),
        _ => Ok(()),
    }
}

pub fn withdraw_requests_of(tx: &mut Tx, device: DeviceId) -> Result<()> {
    let open = "SELECT id FROM requests WHERE expires_at IS NULL AND device = ?1";
    tx.all(open, &[&device])?.into_iter().try_for_each(|id| withdraw_request(tx, id))
}

/// The session of a call, if a request caused it.
pub fn api_session_of_call(tx: &mut Tx, call: CallId) -> Result<Option<SessionId>> {
    tx.maybe(
        "SELECT s.id FROM effects e JOIN sessions s ON s.id = e.session
         WHERE e.id = ?1 AND e.open = 1 AND s.kind IN (?2, ?3) /* FOR UPDATE OF s */",
        &[&call, &SessionKind::Request, &SessionKind::OneOff],
    )
}

pub fn charge_requests(tx: &mut Tx, session: SessionId, Charge { usage, .. }: &Charge) -> Result<()> {
    let [input, cached, output] = [usage.input, usage.cached, usage.output].map(|count| count.min(1 << 32));
    tx.execute(
        "UPDATE requests SET input = input + ?2, cached = cached + ?3, output = output + ?4
         WHERE session = ?1 AND expires_at IS NULL AND state <> 'queued'",
        &[&session, &input, &cached, &output],
    )
    .map(drop)
}

/// Takes the place of the outbox, in a locked session.
pub fn respond(tx: &mut Tx, session: SessionId, delivery: &Delivery) -> Result<()> {
    let Delivery { purpose, reply_to, file, text, .. } = delivery;
    let ends = matches!(purpose, Purpose::Answer | Purpose::Failure | Purpose::Question);
    match (purpose, file) {
        // It says that the answer takes longer, and a client sees that for itself.
        (Purpose::Notice, None) if reply_to.is_some() => return Ok(()),
        (Purpose::Notice, None) => return pass_to_owner(tx, session, delivery),
        (_, Some(_)) if text.is_empty() => return pass_to_owner(tx, session, delivery),
        _ => {}
    }
    let open =
        "SELECT id, state FROM requests WHERE session = ?1 AND expires_at IS NULL AND state NOT IN ('queued', 'apart')";
    let mut is_taken = false;
    for (id, state) in tx.all::<(RequestId, RequestState)>(open, &[&session])? {
        let is_for_it = state == RequestState::Following
            || reply_to.as_ref().map_or(!ends, |to| *to == id.to_string())
            // One step may answer several results, and names only the first one's request.
            || (ends && is_at_rest(tx, session)?);
        if is_for_it {
            write_response(tx, id, session, delivery, ends)?;
        }
        is_taken |= is_for_it;
    }
    if !is_taken {
        pass_to_owner(tx, session, delivery)?;
    }
    if ends { run_next_request(tx, session) } else { Ok(()) }
}

fn write_response(tx: &mut Tx, id: RequestId, session: SessionId, delivery: &Delivery, ends: bool) -> Result<()> {
    if delivery.purpose == Purpose::Failure {
        return fail_request(tx, id, session, &delivery.text);
    }
    tx.execute(
        "UPDATE requests SET text = CASE text WHEN '' THEN ?2 ELSE text || ?3 || ?2 END,
            version = (SELECT version FROM sessions WHERE id = requests.session) WHERE id = ?1",
        &[&id, &delivery.text, &"\n\n"],
    )?;
    tx.signal(response_changed(id));
    if ends { end_request(tx, id, RequestState::Answered, None) } else { Ok(()) }
}

/// The client hears of it, so its message is not kept for later. If the model never took that up, nothing has been
/// done, and the key is free for another attempt.
fn fail_request(tx: &mut Tx, id: RequestId, session: SessionId, why: &str) -> Result<()> {
    let Some((set_aside, cause)) = tx.take_unanswered(session)? else {
        return end_request(tx, id, RequestState::Failed, Some(why));
    };
    tx.execute("UPDATE requests SET key = NULL WHERE id = ?1", &[&id])?;
    let state = if set_aside == InputState::Deferred { RequestState::Capped } else { RequestState::Failed };
    end_request(tx, id, state, Some(&cause))
}

pub fn stop_requests(tx: &mut Tx, session: SessionId) -> Result<()> {
    let open = tx.all("SELECT id FROM requests WHERE session = ?1 AND expires_at IS NULL", &[&session])?;
    open.into_iter().try_for_each(|id| end_request(tx, id, RequestState::Stopped, None))
}

/// `text` replaces what has been said.
fn end_request(tx: &mut Tx, id: RequestId, state: RequestState, text: Option<&str>) -> Result<()> {
    tx.signal(response_changed(id));
    tx.execute(
        "UPDATE requests SET state = ?2, text = COALESCE(?3, text), pending = NULL,
            expires_at = CASE WHEN key IS NULL THEN CAST(?5 AS BIGINT) ELSE ?4 END WHERE id = ?1",
        &[&id, &state, &text, &(tx.now + KEPT_WITH_KEY), &(tx.now + KEPT_WITHOUT_KEY)],
    )?;
    one_offs::tidy_soon(tx)
}

fn run_next_request(tx: &mut Tx, session: SessionId) -> Result<()> {
    let next = tx.maybe(
        "SELECT id, pending FROM requests WHERE session = ?1 AND expires_at IS NULL
            AND state NOT IN ('following', 'apart') ORDER BY id LIMIT 1",
        &[&session],
    )?;
    // The one that is running has nothing pending.
    let Some::<(RequestId, _)>((id, Some(Json(Pending { input, pictures, instructions })))) = next else {
        return Ok(());
    };
    tx.execute("UPDATE requests SET state = ?2, pending = NULL WHERE id = ?1", &[&id, &RequestState::Running])?;
    if instructions.is_some() {
        tx.set_instructions(session, instructions.as_deref())?;
    }
    let enclosed = (!pictures.is_empty()).then(|| Enclosed { pictures, ..Enclosed::default() });
    tx.enqueue_with(session, InputState::Ready, &input, enclosed.as_ref())
}

fn is_at_rest(tx: &mut Tx, session: SessionId) -> Result<bool> {
    tx.one(
        "SELECT NOT EXISTS (SELECT 1 FROM inbox WHERE session = ?1 AND state IN ('ready', 'awaited'))
            AND NOT EXISTS (SELECT 1 FROM effects WHERE session = ?1 AND open = 1 AND state <> 'awaiting')",
        &[&session],
    )
}

fn pass_to_owner(tx: &mut Tx, session: SessionId, delivery: &Delivery) -> Result<()> {
    let from = tx.session(session)?;
    let mut passed = Delivery { reply_to: None, ..delivery.clone() };
    if !passed.text.is_empty() {
        let place =
            if from.kind == SessionKind::Request { format!("`{}`", ChatName::from(from)) } else { "the API".into() };
        passed.text = format!("From {place}:\n{}", delivery.text);
    }
    // In that chat it ends nobody's turn.
    if matches!(passed.purpose, Purpose::Answer | Purpose::Failure) {
        passed.purpose = Purpose::Progress;
    }
    let chat = conversations::reach_owner(tx)?;
    tx.deliver(chat, &passed)?;
    one_offs::tidy_soon(tx)
}

/// The requests that came while the clock was ahead of `horizon` are kept for their usual time from now.
pub fn restamp_requests(tx: &mut Tx, horizon: Millis) -> Result<()> {
    let restamp = "UPDATE requests SET expires_at = expires_at - at + ?1, at = ?1 WHERE at > ?2";
    tx.execute(restamp, &[&{ tx.now }, &horizon]).map(drop)
}

pub fn delete_requests(tx: &mut Tx, session: SessionId) -> Result<()> {
    tx.execute("DELETE FROM requests WHERE session = ?1", &[&session]).map(drop)
}
