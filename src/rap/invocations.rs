//! Calls that a RAP server has taken over: waiting → ended | overdue | subscribed | cancelled.
//!
//! The row is written before anything is sent, so a callback finds it whenever it comes.
//! Once the server has acknowledged, no node holds the call: a restart does not touch it, and a timer ends the wait.

use anyhow::{Context, Result};
use channels::Purpose;
use durable::sql::Json;
use durable::{CallId, CallState, ClaimedCall, Delivery, Epoch, Sender, SessionId, Tx, row, words};
use serde::{Deserialize, Serialize};
use tools::{CallName, Choice, Notification, Output, Role};

use super::{NOTIFICATION_DUE, RapTimer};
use crate::clock::Millis;
use crate::codes::{hash, random_code};
use crate::damaged::unless_damaged;

/// A conversation's waiting calls and subscriptions together.
const MAX_LIVE: usize = 100;
const TOKEN_CHARS: usize = 32;
const THREAD_CHARS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InvocationState {
    Waiting,
    /// Its call is `unknown`. A result is still welcome.
    Overdue,
    /// Its result is in, and events follow.
    Subscribed,
    Ended,
    Cancelled,
}

words!(InvocationState);

row! {
    #[derive(Clone, Debug)]
    pub struct Invoked {
        pub id: i64,
        pub server: String,
        pub thread: String,
        pub session: SessionId,
        pub call: CallId,
        pub state: InvocationState,
        pub tool: String,
        pub person: String,
        pub role: Role,
        pub output_limit: usize,
    }
}

row! {
    pub struct Subscription {
        /// The id of the call that began it.
        pub call: CallId,
        pub tool: String,
    }
}

impl Invoked {
    pub fn name(&self) -> CallName {
        call_name(&self.thread, self.id)
    }
}

fn call_name(thread: &str, id: i64) -> CallName {
    CallName { thread: thread.into(), id: format!("{thread}-{id}") }
}

/// Records the invocation of a call that has just started. Returns its name and the token for its callbacks.
/// The inner error is for the model.
pub fn invoke(
    tx: &mut Tx,
    call: &ClaimedCall,
    epoch: Epoch,
    server: &str,
    tool: &str,
) -> Result<Result<(CallName, String), String>> {
    if !tx.still_claimed(call, epoch)? {
        return Ok(Err("Not run: another node has taken over.".into()));
    }
    let (session, Sender { person, role }) = (call.session.id, &call.context.turn.sender);
    let (live, thread): (usize, Option<String>) = tx.one(
        "SELECT (SELECT COUNT(*) FROM invocations WHERE session = ?1 AND state IN ('waiting', 'subscribed')),
                (SELECT thread FROM invocations WHERE session = ?1 AND adopted = 0 LIMIT 1)",
        &[&session],
    )?;
    if live >= MAX_LIVE {
        return Ok(Err(format!("Not run: a chat has at most {MAX_LIVE} waiting RAP calls and subscriptions.")));
    }
    // Random, since a server may have other runtimes, and keeps state by this name.
    let thread = thread.map_or_else(|| random_code(THREAD_CHARS), Ok)?;
    let token = random_code(TOKEN_CHARS)?;
    let id = tx.one(
        "INSERT INTO invocations (key, server, thread, session, effect, state, since, tool, person, role, output_limit)
         VALUES (?1, ?2, ?3, ?4, ?5, 'waiting', ?6, ?7, ?8, ?9, ?10) RETURNING id",
        &[
            &hash(&token),
            &server,
            &thread,
            &session,
            &call.id,
            &{ tx.now },
            &tool,
            person,
            role,
            &call.context.output_limit,
        ],
    )?;
    Ok(Ok((call_name(&thread, id), token)))
}

/// Lets go of a claimed call that its server has acknowledged, unless its result was quicker.
pub fn leave_to_server(tx: &mut Tx, call: &ClaimedCall, epoch: Epoch, patience: Millis) -> Result<()> {
    if !tx.still_claimed(call, epoch)? {
        return Ok(());
    }
    match tx.detach_call(call.id)? {
        true => tx.set_timer(&RapTimer::Overdue { call: call.id }, tx.now + patience),
        false => cancel_at_server(tx, call.id),
    }
}

/// Ends a claimed call that its server may or may not have.
pub fn leave_in_doubt(tx: &mut Tx, call: &ClaimedCall, epoch: Epoch, why: &str) -> Result<()> {
    if tx.still_claimed(call, epoch)? { tx.end_as_unknown(call.id, why) } else { Ok(()) }
}

pub fn end_if_overdue(tx: &mut Tx, call: CallId) -> Result<()> {
    let waiting = "SELECT id FROM invocations WHERE effect = ?1 AND state = 'waiting'";
    let Some(id) = tx.maybe(waiting, &[&call])? else { return Ok(()) };
    match lock_invocation(tx, id)? {
        Some(Invoked { state: InvocationState::Waiting, server, .. }) => {
            tx.end_as_unknown(call, &format!("the RAP server {server} has sent no result in time"))
        }
        _ => Ok(()),
    }
}

/// Has a worker's overdue results go to the session that its task reports to, since its run is about to end.
pub fn hand_on_overdue(tx: &mut Tx, worker: SessionId, parent: SessionId) -> Result<()> {
    let overdue = "SELECT id FROM invocations WHERE session = ?1 AND state = 'overdue'";
    for id in tx.all::<i64>(overdue, &[&worker])? {
        tx.lock_session(worker)?;
        // A chat may have changed hands since its task was made.
        let adopt = "UPDATE invocations SET session = ?2, adopted = 1 WHERE id = ?1 AND EXISTS (SELECT 1 FROM sessions
                     WHERE id = ?2 AND scope = (SELECT scope FROM sessions WHERE id = ?3) /* FOR UPDATE */)";
        tx.execute(adopt, &[&id, &parent, &worker])?;
    }
    Ok(())
}

/// Ends a started call that no node holds.
pub fn cancel_at_server(tx: &mut Tx, call: CallId) -> Result<()> {
    let stopped = Output::failed("Stopped, and its server is being told. It may have partly taken effect.");
    tx.close_call(call, CallState::Cancelled, &stopped).map(drop)
}

/// Follows a call that has ended as `state`.
pub fn close_invocation(tx: &mut Tx, call: CallId, state: CallState) -> Result<()> {
    let waiting = "SELECT id FROM invocations WHERE effect = ?1 AND state = 'waiting'";
    let Some(id) = tx.maybe(waiting, &[&call])? else { return Ok(()) };
    tx.clear_timer(&RapTimer::Overdue { call })?;
    match state {
        CallState::Cancelled => cancel_invocation(tx, id),
        CallState::Unknown => move_invocation(tx, id, InvocationState::Overdue),
        _ => move_invocation(tx, id, InvocationState::Ended),
    }
}

pub fn list_subscriptions(tx: &mut Tx, session: SessionId) -> Result<Vec<Subscription>> {
    let all = "SELECT effect, tool FROM invocations WHERE session = ?1 AND state = 'subscribed' ORDER BY id";
    tx.all(all, &[&session])
}

/// Ends those of a locked session that `call` began and that are `person`'s; `None` stands for any.
pub fn unsubscribe(
    tx: &mut Tx,
    session: SessionId,
    call: Option<CallId>,
    person: Option<&str>,
) -> Result<Vec<Subscription>> {
    let found: Vec<(i64, Subscription)> = tx.all(
        "SELECT id, effect, tool FROM invocations WHERE session = ?1 AND state = 'subscribed'
            AND effect = COALESCE(?2, effect) AND person = COALESCE(?3, person) ORDER BY id",
        &[&session, &call, &person],
    )?;
    found.into_iter().map(|(id, subscription)| cancel_invocation(tx, id).map(|()| subscription)).collect()
}

/// Ends subscriptions that the model was not asked to end, so the chat is told. Returns how many.
pub fn stop_subscriptions(tx: &mut Tx, session: SessionId, person: Option<&str>) -> Result<usize> {
    let ended = unsubscribe(tx, session, None, person)?;
    // Nor may a result that is overdue begin one, or wake the model.
    let overdue =
        "SELECT id FROM invocations WHERE session = ?1 AND state = 'overdue' AND person = COALESCE(?2, person)";
    tx.all(overdue, &[&session, &person])?.into_iter().try_for_each(|id| cancel_invocation(tx, id))?;
    if !ended.is_empty() && !tx.session(session)?.is_worker() {
        let tools = Vec::from_iter(ended.iter().map(|it| format!("`{}`", it.tool))).join(", ");
        tx.deliver(session, &Delivery::new(Purpose::Notice, format!("I no longer get events from {tools}.")))?;
    }
    Ok(ended.len())
}

/// Tells the servers that a stopped session's conversation is over, and voids its callback addresses.
pub fn close_thread(tx: &mut Tx, session: SessionId) -> Result<()> {
    stop_subscriptions(tx, session, None)?;
    let being_sent = "SELECT id FROM invocations WHERE session = ?1 AND state = 'waiting'";
    tx.all(being_sent, &[&session])?.into_iter().try_for_each(|id| cancel_invocation(tx, id))?;
    let used = "SELECT DISTINCT server, thread FROM invocations WHERE session = ?1";
    for (server, thread) in tx.all::<(String, String)>(used, &[&session])? {
        notify(tx, &server, &Notification::CloseThread(thread))?;
    }
    tx.execute("DELETE FROM invocations WHERE session = ?1", &[&session]).map(drop)
}

/// Answers the choice that a call of this session has put, by an option's number from 1.
/// The inner error says why nothing was done.
pub(super) fn choose(
    tx: &mut Tx,
    session: SessionId,
    call: CallId,
    number: usize,
    by: &Sender,
) -> Result<Result<(), String>> {
    let asking = "SELECT id, choice FROM invocations WHERE effect = ?2 AND session = ?1 AND choice IS NOT NULL
                  AND state IN ('waiting', 'overdue')";
    let Some((id, Json(choice))): Option<(i64, Json<Choice>)> = tx.maybe(asking, &[&session, &call])? else {
        return Ok(Err(format!("Call {call} is not waiting for a choice.")));
    };
    let invoked = load_invocation(tx, id)?.context("an invocation has gone")?;
    Ok(if by.role != Role::Owner && invoked.person != by.person {
        Err(format!("Call {call} is not yours to decide."))
    } else if !(1..=choice.options.len()).contains(&number) {
        Err(format!("Choose a number from 1 to {}.", choice.options.len()))
    } else {
        Ok(send_choice(tx, &invoked, &choice, number - 1)?)
    })
}

pub fn send_choice(tx: &mut Tx, invoked: &Invoked, choice: &Choice, selected: usize) -> Result<()> {
    tx.execute("UPDATE invocations SET choice = NULL WHERE id = ?1", &[&invoked.id])?;
    let (call, response_url) = (invoked.name().id, choice.response_url.clone());
    notify(tx, &invoked.server, &Notification::Chosen { call, response_url, selected })
}

/// Takes the oldest, each with its server's name. They are gone whether or not they arrive.
pub fn take_notifications(tx: &mut Tx, limit: usize) -> Result<Vec<(String, Notification)>> {
    let taken = tx.all(
        "DELETE FROM notifications WHERE id IN
            (SELECT id FROM notifications ORDER BY id LIMIT ?1 /* FOR UPDATE SKIP LOCKED */) RETURNING server, body",
        &[&limit],
    )?;
    let read = |(server, body): (String, String)| Some((server, unless_damaged("a RAP notification", &body)?));
    Ok(taken.into_iter().filter_map(read).collect())
}

pub fn find_invocation(tx: &mut Tx, token: &str) -> Result<Option<Invoked>> {
    let id = tx.maybe("SELECT id FROM invocations WHERE key = ?1", &[&hash(token)])?;
    id.map_or(Ok(None), |id| load_invocation(tx, id))
}

/// Locks the session of an invocation, and returns the invocation as it is then.
pub fn lock_invocation(tx: &mut Tx, id: i64) -> Result<Option<Invoked>> {
    let mut locked = None;
    loop {
        match load_invocation(tx, id)? {
            // It may have been handed on while we waited for the lock.
            Some(Invoked { session, .. }) if locked.replace(session) != Some(session) => {
                tx.lock_session(session).map(drop)?
            }
            found => return Ok(found),
        }
    }
}

pub fn move_invocation(tx: &mut Tx, id: i64, state: InvocationState) -> Result<()> {
    let set = "UPDATE invocations SET state = ?2, since = ?3 WHERE id = ?1";
    tx.execute(set, &[&id, &state, &{ tx.now }]).map(drop)
}

pub fn cancel_invocation(tx: &mut Tx, id: i64) -> Result<()> {
    let invoked = load_invocation(tx, id)?.context("an invocation has gone")?;
    notify(tx, &invoked.server, &Notification::Cancel(invoked.name()))?;
    move_invocation(tx, id, InvocationState::Cancelled)
}

fn load_invocation(tx: &mut Tx, id: i64) -> Result<Option<Invoked>> {
    tx.maybe(
        "SELECT id, server, thread, session, effect, state, tool, person, role, output_limit
         FROM invocations WHERE id = ?1",
        &[&id],
    )
}

fn notify(tx: &mut Tx, server: &str, notification: &Notification) -> Result<()> {
    tx.signal(NOTIFICATION_DUE);
    let add = "INSERT INTO notifications (server, at, body) VALUES (?1, ?2, ?3)";
    tx.execute(add, &[&server, &{ tx.now }, &Json(notification)]).map(drop)
}

/// Gives the invocations that `from` has in a session to `to`.
pub fn reassign_invocations(tx: &mut Tx, session: SessionId, from: &str, to: &str) -> Result<()> {
    let reassign = "UPDATE invocations SET person = ?3 WHERE session = ?1 AND person = ?2";
    tx.execute(reassign, &[&session, &from, &to]).map(drop)
}

/// Ends the pauses that were begun while the clock was ahead of `horizon`.
pub fn end_pauses_after(tx: &mut Tx, horizon: Millis) -> Result<()> {
    tx.execute("UPDATE invocations SET paced_until = ?1 WHERE paced_until > ?2", &[&{ tx.now }, &horizon]).map(drop)
}

pub fn drop_notifications(tx: &mut Tx) -> Result<()> {
    tx.execute("DELETE FROM notifications", &[]).map(drop)
}
