//! Sets aside a row that fails by itself, so that all other work goes on, and tells its chat and the owner.
//!
//! Nothing here needs the row's JSON or its session's transcript, since those may be what is damaged. A message or a
//! delivery is parked in its own table. An event, a timer or a task gets a row in `parked`.

use anyhow::{Result, ensure};
use channels::{Event, Purpose};
use providers::Thinking;
use serde::{Deserialize, Serialize};
use tools::Output;

use super::sql::{Json, row, words};
use super::timers::AT_ONCE;
use super::{
    Alarm, Call, Culprit, Delivery, EffectState, Input, InputState, NO_SCOPE, Sender, SessionKey, Signal, Turn, Tx,
    verbatim,
};
use crate::clock::{DAY, HOUR, MINUTE};
use crate::config::MAIN_AGENT;

/// So many failed events are no accident of one row. The platform then keeps the next ones, and `status` fails.
const MAX_PARKED_EVENTS: usize = 1000;
const DAMAGED_CALL: &str = "steadyclaw could not read or write its record of this call";

/// Who is told.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Audience {
    ChatAndOwner,
    Owner,
    Nobody,
}

/// What a platform sent, and we could not take in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedEvent {
    pub account: String,
    pub event: Event,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Event,
    Timer,
    Task,
}
words!(Kind);

row! {
    struct Parked {
        kind: Kind,
        /// The event's key, the timer's key or the task's id.
        key: String,
    }
}

/// The chat that a parked row concerns, and what it is told, if anything.
type Notice = Option<(i64, Option<Delivery>)>;

impl Tx<'_> {
    pub(super) fn park(&mut self, culprit: &Culprit, cause: &str, audience: Audience) -> Result<()> {
        let notice = match culprit {
            Culprit::Session(session) => self.park_turn(*session, cause)?,
            Culprit::Input(id) => self.park_input(*id, cause)?,
            Culprit::Call(id) => self.fail_call(*id, audience)?,
            Culprit::Delivery(id) => self.park_unsendable(*id, cause)?,
            Culprit::Compaction(id) => self.abandon_compaction(*id)?.map(|session| (session, None)),
            Culprit::Task(id) => self.park_task(*id, cause)?,
            Culprit::Timer(key) => self.park_timer(key, cause)?,
            Culprit::Event(failed) => self.park_event(failed, cause)?,
        };
        if let (Some((session, Some(delivery))), Audience::ChatAndOwner) = (&notice, audience) {
            self.drop_damaged_thinking(*session)?;
            self.deliver(*session, delivery)?;
        }
        if audience == Audience::Nobody {
            return Ok(());
        }
        let text = format!(
            "Some work kept failing, so I have set it aside and am going on with the rest. `steadyclaw queue list` \
             shows it, and `steadyclaw doctor` says whether you need `steadyclaw store repair`.\n{}",
            verbatim(cause)
        );
        let key = format!("parked:{}:{}", notice.map_or(0, |(session, _)| session), self.now / HOUR);
        self.tell_owner(Delivery::new(Purpose::Notice, text).once(key))
    }

    /// The level is read with each message and each delivery, so the chat could neither be told nor choose another.
    fn drop_damaged_thinking(&mut self, session: i64) -> Result<()> {
        let level: Option<String> = self.one("SELECT thinking FROM sessions WHERE id = ?1", &[&session])?;
        let is_damaged = level.is_some_and(|level| serde_json::from_value::<Thinking>(level.into()).is_err());
        if is_damaged { self.choose_thinking(session, None) } else { Ok(()) }
    }

    /// Ends the session's turn, and parks the input that was ready for it.
    fn park_turn(&mut self, session: i64, cause: &str) -> Result<Notice> {
        self.lock_session(session)?;
        self.void_slice(session)?;
        self.execute(
            "UPDATE sessions SET turn = NULL, due_at = NULL, claims = 0, failures = 0, broken_streams = 0 WHERE id = ?1",
            &[&session],
        )?;
        // The results of the turn's calls are kept for the next turn, and cause none.
        let unawaited = "UPDATE effects SET report = 'quiet' WHERE session = ?1 AND open = 1 AND report = 'awaited'";
        self.execute(unawaited, &[&session])?;
        self.execute("UPDATE inbox SET state = 'quiet' WHERE session = ?1 AND state = 'awaited'", &[&session])?;
        let parked: Vec<String> = self.all(
            "UPDATE inbox SET state = 'parked', cause = ?2, since = ?3 WHERE session = ?1 AND state = 'ready'
             RETURNING body",
            &[&session, &cause, &{ self.now }],
        )?;
        self.reschedule(session)?;
        let text = "I cannot answer, because I could not read or write my record of this conversation. Your message is \
                    kept, and my owner has been told. Send /retry to try again, or /new to start afresh.";
        let reply_to = parked.last().and_then(|body| reply_to(body));
        Ok(Some((session, Some(Delivery::new(Purpose::Failure, text).replying_to(reply_to)))))
    }

    fn park_input(&mut self, id: i64, cause: &str) -> Result<Notice> {
        let found = self.maybe("SELECT session, is_result FROM inbox WHERE id = ?1", &[&id])?;
        let Some((session, is_result)) = found else { return Ok(None) };
        self.lock_session(session)?;
        self.set_aside(id, InputState::Parked, cause)?;
        self.reschedule(session)?;
        let delivery = if is_result {
            Delivery::new(Purpose::Notice, "I have set a result or an event aside, because my copy of it is damaged.")
        } else {
            let text = "I have set aside a message that was sent here, because my copy of it is damaged. My owner has \
                        been told. Please send it again.";
            Delivery::new(Purpose::Failure, text)
        };
        Ok(Some((session, Some(delivery))))
    }

    /// A call cannot wait, since its turn does. It ends as failed, or as unknown if it may have taken effect.
    fn fail_call(&mut self, id: i64, audience: Audience) -> Result<Notice> {
        let Some(session) = self.maybe("SELECT session FROM effects WHERE id = ?1", &[&id])? else { return Ok(None) };
        self.lock_session(session)?;
        let open = "SELECT person, body, state = 'started' AND read_only = 0 FROM effects WHERE id = ?1 AND open = 1";
        let Some((person, body, may_have_acted)): Option<(String, String, bool)> = self.maybe(open, &[&id])? else {
            return Ok(None);
        };
        if serde_json::from_str::<Call>(&body).is_err() {
            let call = Call::stand_in(body, Turn::new(Sender::with_least_rights(person), None));
            self.execute("UPDATE effects SET body = ?2 WHERE id = ?1", &[&id, &Json(call)])?;
        }
        if audience != Audience::ChatAndOwner {
            let state = if may_have_acted { EffectState::Unknown } else { EffectState::Failed };
            let close =
                "UPDATE effects SET state = ?2, since = ?3, open = 0, due_at = NULL, epoch = NULL WHERE id = ?1";
            self.execute(close, &[&id, &state, &{ self.now }])?;
            return self.reschedule(session).map(|()| Some((session, None)));
        }
        if may_have_acted {
            return self.end_as_unknown(id, DAMAGED_CALL).map(|()| Some((session, None)));
        }
        self.end_effect(id, EffectState::Failed, &Output::failed(format!("No result: {DAMAGED_CALL}.")))?;
        let text = "I have given up one of my actions, because I could not read or write my record of it.";
        Ok(Some((session, Some(Delivery::new(Purpose::Notice, text)))))
    }

    fn park_unsendable(&mut self, id: i64, cause: &str) -> Result<Notice> {
        let Some(session) = self.maybe("SELECT session FROM deliveries WHERE id = ?1", &[&id])? else {
            return Ok(None);
        };
        // The record of the chat's draft is read with each delivery, so it may be the damaged part.
        self.execute("UPDATE sessions SET draft = NULL WHERE id = ?1", &[&session])?;
        self.set_delivery_aside(id, session, cause)?;
        let text = "I have set a message of mine aside, because I could not read or write my record of it. Ask again if \
                    something is missing.";
        // This notice is a delivery too, and may fail in the same way.
        let key = format!("unsendable:{}", self.now / MINUTE);
        Ok(Some((session, Some(Delivery::new(Purpose::Failure, text).once(key)))))
    }

    /// A parked task counts as ended, and no query of tasks returns it.
    fn park_task(&mut self, id: i64, cause: &str) -> Result<Notice> {
        let park = "UPDATE tasks SET parked = 1, ended = 1, since = ?2 WHERE id = ?1
                    RETURNING kind, person, worker, parent, COALESCE(home, parent)";
        let parked: Option<(String, String, Option<i64>, i64, i64)> = self.maybe(park, &[&id, &{ self.now }])?;
        self.clear_timer(&Alarm::Task(id))?;
        let Some((kind, person, worker, parent, home)) = parked else { return Ok(None) };
        worker.into_iter().try_for_each(|worker| self.stop(worker, &person).map(drop))?;
        self.wake_task_of(parent)?;
        self.add_parked(Kind::Task, &id.to_string(), Some(home), cause, "")?;
        let kind = if kind == "child" { "sub-agent" } else { &kind };
        let text = format!(
            "I have stopped {kind} {id}, because I could not read or write my record of it. My owner has been told."
        );
        Ok(Some((home, Some(Delivery::new(Purpose::Notice, text)))))
    }

    fn park_timer(&mut self, key: &str, cause: &str) -> Result<Notice> {
        self.execute("DELETE FROM timers WHERE alarm = ?1", &[&key])?;
        let session = match serde_json::from_str(key) {
            Ok(Alarm::Resume { session } | Alarm::Release { session }) => {
                self.maybe("SELECT id FROM sessions WHERE id = ?1", &[&session])?
            }
            Ok(Alarm::Overdue { call }) => self.maybe("SELECT session FROM effects WHERE id = ?1", &[&call])?,
            Ok(Alarm::Sweep) => self.set_timer(&Alarm::Sweep, self.now + DAY).map(|()| None)?,
            _ => None,
        };
        self.add_parked(Kind::Timer, key, session, cause, "")?;
        let text =
            "Something that was waiting here could not go on at its time. It is kept, and my owner has been told.";
        Ok(session.map(|session| (session, Some(Delivery::new(Purpose::Notice, text)))))
    }

    fn park_event(&mut self, failed: &FailedEvent, cause: &str) -> Result<Notice> {
        let FailedEvent { account, event } = failed;
        let others: usize =
            self.one("SELECT COUNT(*) FROM parked WHERE kind = 'event' AND key <> ?1", &[&event.key])?;
        ensure!(others < MAX_PARKED_EVENTS, "{others} events have failed already; see `steadyclaw queue list`");
        let latest =
            "SELECT id FROM sessions WHERE account = ?1 AND chat = ?2 AND thread = ?3 ORDER BY active_at DESC LIMIT 1";
        let session = match self.maybe(latest, &[account, &event.at.chat, &event.at.thread])? {
            Some(session) => session,
            None => {
                let key = SessionKey { agent: MAIN_AGENT, account, at: &event.at };
                self.open_session(&key, (!event.in_group).then_some(&event.author.id), NO_SCOPE)?
            }
        };
        self.add_parked(Kind::Event, &event.key, Some(session), cause, &serde_json::to_string(failed)?)?;
        let text = "I could not deal with this, because of a fault on my side. It is kept, and my owner has been told.";
        let delivery = Delivery::new(Purpose::Failure, text).replying_to(event.message_id.clone());
        Ok(Some((session, event.addressed.then_some(delivery))))
    }

    fn add_parked(&mut self, kind: Kind, key: &str, session: Option<i64>, cause: &str, body: &str) -> Result<()> {
        self.execute(
            "INSERT INTO parked (kind, key, session, since, cause, body) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
             ON CONFLICT (kind, key) DO UPDATE SET since = ?4, cause = ?5, retry = 0",
            &[&kind, &key, &session, &{ self.now }, &cause, &body],
        )
        .map(drop)
    }

    /// Such an event is not taken in again when its platform repeats it.
    pub fn is_event_parked(&mut self, key: &str) -> Result<bool> {
        self.one("SELECT EXISTS (SELECT 1 FROM parked WHERE kind = 'event' AND key = ?1)", &[&key])
    }

    /// Takes out the oldest event that the owner wants tried again.
    pub fn take_retried_event(&mut self) -> Result<Option<FailedEvent>> {
        let take = "DELETE FROM parked WHERE id = (SELECT MIN(id) FROM parked WHERE retry = 1) RETURNING body";
        Ok(self.maybe(take, &[])?.map(|Json(failed)| failed))
    }

    /// False if `parked` has no such row.
    pub(super) fn retry_parked(&mut self, id: i64) -> Result<bool> {
        let found = self.maybe("SELECT kind, key FROM parked WHERE id = ?1", &[&id])?;
        let Some(Parked { kind, key }) = found else { return Ok(false) };
        let alarm = match kind {
            Kind::Event => {
                self.one::<Json<FailedEvent>>("UPDATE parked SET retry = 1 WHERE id = ?1 RETURNING body", &[&id])?;
                self.signal(Signal::RetriedEvents);
                return Ok(true);
            }
            Kind::Timer => serde_json::from_str(&key)?,
            Kind::Task => {
                let task = key.parse()?;
                self.execute("UPDATE tasks SET parked = 0, ended = 0 WHERE id = ?1", &[&task])?;
                Alarm::Task(task)
            }
        };
        self.set_timer(&alarm, AT_ONCE)?;
        self.execute("DELETE FROM parked WHERE id = ?1", &[&id]).map(|_| true)
    }

    /// False if `parked` has no such row.
    pub(super) fn discard_parked(&mut self, id: i64) -> Result<bool> {
        match self.maybe("DELETE FROM parked WHERE id = ?1 RETURNING kind, key", &[&id])? {
            None => return Ok(false),
            // The platform may send it again.
            Some(Parked { kind: Kind::Event, key }) => drop(self.first_time(&key)?),
            Some(Parked { kind: Kind::Task, key }) => self.delete_task(key.parse()?)?,
            Some(Parked { kind: Kind::Timer, .. }) => {}
        }
        Ok(true)
    }

    /// For an order to cancel a task. False if no task of this id is parked, in `scope` or in any.
    pub fn discard_parked_task(&mut self, task: i64, scope: Option<&str>) -> Result<bool> {
        let find = "SELECT id FROM parked WHERE kind = 'task' AND key =
                        (SELECT CAST(id AS TEXT) FROM tasks WHERE id = ?1 AND scope = COALESCE(?2, scope))";
        self.maybe(find, &[&task, &scope])?.map_or(Ok(false), |id| self.discard_parked(id))
    }
}

/// The message that a notice about an input replies to, if the input can be read.
pub(super) fn reply_to(input: &str) -> Option<String> {
    serde_json::from_str::<Input>(input).ok()?.turn.reply_to
}
