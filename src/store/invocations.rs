//! Calls that a RAP server has taken over: waiting → ended | overdue | subscribed | cancelled.
//!
//! The row is written before anything is sent, so a callback finds it whenever it comes.
//! Once the server has acknowledged, no node holds the call: a restart does not touch it, and a timer ends the wait.

use anyhow::{Context, Result};
use channels::Purpose;
use serde::{Deserialize, Serialize};
use tools::{CallName, Choice, Notification, Output, Role};

use super::devices::hash;
use super::faults::unless_damaged;
use super::sql::{Json, row, words};
use super::{Alarm, Delivery, Effect, EffectState, Epoch, InputState, Sender, Signal, Tx, random_code};
use crate::clock::Millis;

/// A conversation's waiting calls and subscriptions together.
const MAX_LIVE: usize = 100;
const TOKEN_CHARS: usize = 32;
const THREAD_CHARS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum InvocationState {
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
        pub(super) thread: String,
        pub(super) session: i64,
        pub(super) effect: i64,
        pub(super) state: InvocationState,
        pub(super) tool: String,
        pub(super) person: String,
        pub(super) role: Role,
        pub(super) output_limit: usize,
    }
}

row! {
    pub struct Subscription {
        /// The id of the call that began it.
        pub call: i64,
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

impl Tx<'_> {
    /// Records the invocation of a call that has just started. Returns its name and the token for its callbacks.
    /// The inner error is for the model.
    pub fn invoke(
        &mut self,
        effect: &Effect,
        epoch: Epoch,
        server: &str,
        tool: &str,
    ) -> Result<Result<(CallName, String), String>> {
        if !self.still_claimed(effect, epoch)? {
            return Ok(Err("Not run: another node has taken over.".into()));
        }
        let (session, Sender { person, role }) = (effect.session.id, &effect.call.turn.sender);
        let (live, thread): (usize, Option<String>) = self.one(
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
        let id = self.one(
            "INSERT INTO invocations (key, server, thread, session, effect, state, since, tool, person, role, output_limit)
             VALUES (?1, ?2, ?3, ?4, ?5, 'waiting', ?6, ?7, ?8, ?9, ?10) RETURNING id",
            &[
                &hash(&token),
                &server,
                &thread,
                &session,
                &effect.id,
                &{ self.now },
                &tool,
                person,
                role,
                &effect.call.output_limit,
            ],
        )?;
        Ok(Ok((call_name(&thread, id), token)))
    }

    /// Lets go of a claimed call that its server has acknowledged, unless its result was quicker.
    pub fn leave_to_server(&mut self, effect: &Effect, epoch: Epoch, patience: Millis) -> Result<()> {
        if !self.still_claimed(effect, epoch)? {
            return Ok(());
        }
        let release = "UPDATE effects SET epoch = NULL, claims = 0 WHERE id = ?1 RETURNING report";
        match self.one(release, &[&effect.id])? {
            None | Some(InputState::Quiet) => self.cancel_at_server(effect.id),
            Some(_) => self.set_timer(&Alarm::Overdue { call: effect.id }, self.now + patience),
        }
    }

    /// Ends a claimed call that its server may or may not have.
    pub fn leave_in_doubt(&mut self, effect: &Effect, epoch: Epoch, why: &str) -> Result<()> {
        if self.still_claimed(effect, epoch)? { self.end_as_unknown(effect.id, why) } else { Ok(()) }
    }

    pub(super) fn end_if_overdue(&mut self, call: i64) -> Result<()> {
        let waiting = "SELECT id FROM invocations WHERE effect = ?1 AND state = 'waiting'";
        let Some(id) = self.maybe(waiting, &[&call])? else { return Ok(()) };
        match self.lock_invocation(id)? {
            Some(Invoked { state: InvocationState::Waiting, server, .. }) => {
                self.end_as_unknown(call, &format!("the RAP server {server} has sent no result in time"))
            }
            _ => Ok(()),
        }
    }

    /// Has a worker's overdue results go to the session that its task reports to, since its run is about to end.
    pub fn hand_on_overdue(&mut self, worker: i64, parent: i64) -> Result<()> {
        let overdue = "SELECT id FROM invocations WHERE session = ?1 AND state = 'overdue'";
        for id in self.all::<i64>(overdue, &[&worker])? {
            self.lock_session(worker)?;
            // A chat may have changed hands since its task was made.
            let adopt =
                "UPDATE invocations SET session = ?2, adopted = 1 WHERE id = ?1 AND EXISTS (SELECT 1 FROM sessions
                         WHERE id = ?2 AND scope = (SELECT scope FROM sessions WHERE id = ?3) /* FOR UPDATE */)";
            self.execute(adopt, &[&id, &parent, &worker])?;
        }
        Ok(())
    }

    /// Ends a started call that no node holds.
    pub(super) fn cancel_at_server(&mut self, call: i64) -> Result<()> {
        let stopped = Output::failed("Stopped, and its server is being told. It may have partly taken effect.");
        self.close_effect(call, EffectState::Cancelled, &stopped).map(drop)
    }

    /// Follows a call that has ended as `state`.
    pub(super) fn close_invocation(&mut self, call: i64, state: EffectState) -> Result<()> {
        let waiting = "SELECT id FROM invocations WHERE effect = ?1 AND state = 'waiting'";
        let Some(id) = self.maybe(waiting, &[&call])? else { return Ok(()) };
        self.clear_timer(&Alarm::Overdue { call })?;
        match state {
            EffectState::Cancelled => self.cancel_invocation(id),
            EffectState::Unknown => self.move_invocation(id, InvocationState::Overdue),
            _ => self.move_invocation(id, InvocationState::Ended),
        }
    }

    pub fn subscriptions(&mut self, session: i64) -> Result<Vec<Subscription>> {
        let all = "SELECT effect, tool FROM invocations WHERE session = ?1 AND state = 'subscribed' ORDER BY id";
        self.all(all, &[&session])
    }

    /// Ends those of a locked session that `call` began and that are `person`'s; `None` stands for any.
    pub fn unsubscribe(&mut self, session: i64, call: Option<i64>, person: Option<&str>) -> Result<Vec<Subscription>> {
        let found: Vec<(i64, Subscription)> = self.all(
            "SELECT id, effect, tool FROM invocations WHERE session = ?1 AND state = 'subscribed'
                AND effect = COALESCE(?2, effect) AND person = COALESCE(?3, person) ORDER BY id",
            &[&session, &call, &person],
        )?;
        found.into_iter().map(|(id, subscription)| self.cancel_invocation(id).map(|()| subscription)).collect()
    }

    /// Ends subscriptions that the model was not asked to end, so the chat is told. Returns how many.
    pub(super) fn stop_subscriptions(&mut self, session: i64, person: Option<&str>) -> Result<usize> {
        let ended = self.unsubscribe(session, None, person)?;
        // Nor may a result that is overdue begin one, or wake the model.
        let overdue =
            "SELECT id FROM invocations WHERE session = ?1 AND state = 'overdue' AND person = COALESCE(?2, person)";
        self.all(overdue, &[&session, &person])?.into_iter().try_for_each(|id| self.cancel_invocation(id))?;
        if !ended.is_empty() && !self.session(session)?.is_worker() {
            let tools = Vec::from_iter(ended.iter().map(|it| format!("`{}`", it.tool))).join(", ");
            self.deliver(session, &Delivery::new(Purpose::Notice, format!("I no longer get events from {tools}.")))?;
        }
        Ok(ended.len())
    }

    /// Tells the servers that a stopped session's conversation is over, and voids its callback addresses.
    pub(super) fn close_thread(&mut self, session: i64) -> Result<()> {
        self.stop_subscriptions(session, None)?;
        let being_sent = "SELECT id FROM invocations WHERE session = ?1 AND state = 'waiting'";
        self.all(being_sent, &[&session])?.into_iter().try_for_each(|id| self.cancel_invocation(id))?;
        let used = "SELECT DISTINCT server, thread FROM invocations WHERE session = ?1";
        for (server, thread) in self.all::<(String, String)>(used, &[&session])? {
            self.notify(&server, &Notification::CloseThread(thread))?;
        }
        self.execute("DELETE FROM invocations WHERE session = ?1", &[&session]).map(drop)
    }

    /// Answers the choice that a call of this session has put, by an option's number from 1.
    /// The inner error says why nothing was done.
    pub fn choose(&mut self, session: i64, call: i64, number: usize, by: &Sender) -> Result<Result<(), String>> {
        let asking = "SELECT id, choice FROM invocations WHERE effect = ?2 AND session = ?1 AND choice IS NOT NULL
                      AND state IN ('waiting', 'overdue')";
        let Some((id, Json(choice))): Option<(i64, Json<Choice>)> = self.maybe(asking, &[&session, &call])? else {
            return Ok(Err(format!("Call {call} is not waiting for a choice.")));
        };
        let invoked = self.invocation(id)?.context("an invocation has gone")?;
        Ok(if by.role != Role::Owner && invoked.person != by.person {
            Err(format!("Call {call} is not yours to decide."))
        } else if !(1..=choice.options.len()).contains(&number) {
            Err(format!("Choose a number from 1 to {}.", choice.options.len()))
        } else {
            Ok(self.send_choice(&invoked, &choice, number - 1)?)
        })
    }

    pub(super) fn send_choice(&mut self, invoked: &Invoked, choice: &Choice, selected: usize) -> Result<()> {
        self.execute("UPDATE invocations SET choice = NULL WHERE id = ?1", &[&invoked.id])?;
        let (call, response_url) = (invoked.name().id, choice.response_url.clone());
        self.notify(&invoked.server, &Notification::Chosen { call, response_url, selected })
    }

    /// Takes the oldest, each with its server's name. They are gone whether or not they arrive.
    pub fn take_notifications(&mut self, limit: usize) -> Result<Vec<(String, Notification)>> {
        let taken = self.all(
            "DELETE FROM notifications WHERE id IN
                (SELECT id FROM notifications ORDER BY id LIMIT ?1 /* FOR UPDATE SKIP LOCKED */) RETURNING server, body",
            &[&limit],
        )?;
        let read = |(server, body): (String, String)| Some((server, unless_damaged("a RAP notification", &body)?));
        Ok(taken.into_iter().filter_map(read).collect())
    }

    pub fn find_invocation(&mut self, token: &str) -> Result<Option<Invoked>> {
        let id = self.maybe("SELECT id FROM invocations WHERE key = ?1", &[&hash(token)])?;
        id.map_or(Ok(None), |id| self.invocation(id))
    }

    /// As it stands once its session is locked.
    pub(super) fn lock_invocation(&mut self, id: i64) -> Result<Option<Invoked>> {
        let mut locked = None;
        loop {
            match self.invocation(id)? {
                // It may have been handed on while we waited for the lock.
                Some(Invoked { session, .. }) if locked.replace(session) != Some(session) => {
                    self.lock_session(session)?
                }
                found => return Ok(found),
            }
        }
    }

    pub(super) fn move_invocation(&mut self, id: i64, state: InvocationState) -> Result<()> {
        let set = "UPDATE invocations SET state = ?2, since = ?3 WHERE id = ?1";
        self.execute(set, &[&id, &state, &{ self.now }]).map(drop)
    }

    pub(super) fn cancel_invocation(&mut self, id: i64) -> Result<()> {
        let invoked = self.invocation(id)?.context("an invocation has gone")?;
        self.notify(&invoked.server, &Notification::Cancel(invoked.name()))?;
        self.move_invocation(id, InvocationState::Cancelled)
    }

    fn invocation(&mut self, id: i64) -> Result<Option<Invoked>> {
        self.maybe(
            "SELECT id, server, thread, session, effect, state, tool, person, role, output_limit
             FROM invocations WHERE id = ?1",
            &[&id],
        )
    }

    fn notify(&mut self, server: &str, notification: &Notification) -> Result<()> {
        self.signal(Signal::Notifications);
        let add = "INSERT INTO notifications (server, at, body) VALUES (?1, ?2, ?3)";
        self.execute(add, &[&server, &{ self.now }, &Json(notification)]).map(drop)
    }
}
