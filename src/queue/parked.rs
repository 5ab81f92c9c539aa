//! What people are told of a parked row, and the table of parked events, tasks and timers.

use anyhow::{Result, ensure};
use channels::Purpose;
use durable::sql::Json;
use durable::{
    AT_ONCE, Audience, Culprit, Delivery, FailedEvent, FailedRow, Feature, MONTH, NO_SCOPE, SessionId, SessionKey,
    SessionTimer, Signal, Table, Tx, row, words,
};
use providers::Thinking;
use serde::{Deserialize, Serialize};

use crate::chat_name::kind_of_account;
use crate::clock::{HOUR, MINUTE};
use crate::config::MAIN_AGENT;
use crate::quoting::verbatim;
use crate::rap::RapTimer;
use crate::tasks::{TaskId, TaskKind};
use crate::{conversations, tasks};

/// So many failed events are no accident of one row. The platform then keeps the next ones, and `status` fails.
const MAX_PARKED_EVENTS: usize = 1000;
/// Further ones of the same chat are refused, so that one chat cannot use up the room of all.
const MAX_PARKED_EVENTS_OF_A_CHAT: usize = 50;

/// The owner wants a parked event taken in again.
pub const EVENT_RETRIED: Signal = Signal::topic("retried_events", 0);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Event,
    Timer,
    Task,
}

words!(Kind);

row! {
    pub struct Parked {
        kind: Kind,
        /// The event's key, the timer's key or the task's id.
        key: String,
    }
}

/// The chat that a parked row concerns, and what it is told, if anything.
type Notice = Option<(SessionId, Option<Delivery>)>;

/// Keeps the events, tasks and timers that fail, and tells people of every row that does.
pub struct QueueFeature;

impl Feature for QueueFeature {
    fn tables(&self) -> &'static [Table] {
        const ENDED: &str = "(kind = 'event' OR (kind = 'task' AND key NOT IN (SELECT CAST(id AS TEXT) FROM tasks)))";
        const {
            &[Table {
                expiry: Some((MONTH, ENDED)),
                keeps_session: &["session"],
                ..Table::stamped("parked").of_session()
            }]
        }
    }

    fn transcript_cleared(&self, tx: &mut Tx, session: SessionId) -> Result<()> {
        tx.execute("DELETE FROM parked WHERE session = ?1 AND kind = 'event'", &[&session]).map(drop)
    }

    fn row_failed(&self, tx: &mut Tx, failure: &FailedRow) -> Result<()> {
        let FailedRow { culprit, cause, audience, .. } = *failure;
        let notice = match culprit {
            Culprit::Row { table: "tasks", id } => park_failed_task(tx, TaskId(*id), cause)?,
            Culprit::Timer(key) => park_timer(tx, key, cause)?,
            Culprit::Event(failed) => park_event(tx, failed, cause)?,
            _ => failure.session.map(|session| anyhow::Ok((session, notice_of(tx, failure)?))).transpose()?,
        };
        if let (Some((session, Some(delivery))), Audience::ChatAndOwner) = (&notice, audience) {
            drop_damaged_thinking(tx, *session)?;
            tx.deliver(*session, delivery)?;
        }
        if audience == Audience::Nobody {
            return Ok(());
        }
        let text = format!(
            "Some work kept failing, so I have set it aside and am going on with the rest. `steadyclaw queue list` \
             shows it, and `steadyclaw doctor` says whether you need `steadyclaw store repair`.\n{}",
            verbatim(cause)
        );
        let key = format!("parked:{}:{}", notice.map(|(session, _)| session).unwrap_or_default(), tx.now / HOUR);
        conversations::tell_owner(tx, Delivery::new(Purpose::Notice, text).once(key))
    }
}

/// What a chat is told of a row of its own that the core has parked.
fn notice_of(tx: &mut Tx, failure: &FailedRow) -> Result<Option<Delivery>> {
    Ok(Some(match failure.culprit {
        Culprit::Session(_) => {
            let text = "I cannot answer, because I could not read or write my record of this conversation. Your \
                        message is kept, and my owner has been told. Send /retry to try again, or /new to start afresh.";
            Delivery::new(Purpose::Failure, text).replying_to(failure.reply_to.clone())
        }
        Culprit::Input(id) if tx.one("SELECT is_result FROM inbox WHERE id = ?1", &[id])? => {
            Delivery::new(Purpose::Notice, "I have set a result or an event aside, because my copy of it is damaged.")
        }
        Culprit::Input(_) => {
            let text = "I have set aside a message that was sent here, because my copy of it is damaged. My owner has \
                        been told. Please send it again.";
            Delivery::new(Purpose::Failure, text)
        }
        // A call that may have taken effect has been reported as unknown.
        Culprit::Call(id) if tx.one("SELECT state = 'failed' FROM effects WHERE id = ?1", &[id])? => {
            let text = "I have given up one of my actions, because I could not read or write my record of it.";
            Delivery::new(Purpose::Notice, text)
        }
        Culprit::Delivery(_) => {
            let text = "I have set a message of mine aside, because I could not read or write my record of it. Ask \
                        again if something is missing.";
            // This notice is a delivery too, and may fail in the same way.
            Delivery::new(Purpose::Failure, text).once(format!("unsendable:{}", tx.now / MINUTE))
        }
        _ => return Ok(None),
    }))
}

fn park_failed_task(tx: &mut Tx, id: TaskId, cause: &str) -> Result<Notice> {
    let Some((kind, home)) = tasks::set_task_aside(tx, id)? else { return Ok(None) };
    add_parked(tx, Kind::Task, &id.to_string(), Some(home), cause, "")?;
    let kind = match kind {
        TaskKind::Job => "job",
        TaskKind::Child => "sub-agent",
        TaskKind::Mission => "mission",
    };
    let text = format!(
        "I have stopped {kind} {id}, because I could not read or write my record of it. My owner has been told."
    );
    Ok(Some((home, Some(Delivery::new(Purpose::Notice, text)))))
}

fn park_timer(tx: &mut Tx, key: &str, cause: &str) -> Result<Notice> {
    let session = match (serde_json::from_str(key), serde_json::from_str(key)) {
        (Ok(SessionTimer::Resume { session } | SessionTimer::Release { session }), _) => {
            tx.maybe("SELECT id FROM sessions WHERE id = ?1", &[&session])?
        }
        (_, Ok(RapTimer::Overdue { call })) => tx.maybe("SELECT session FROM effects WHERE id = ?1", &[&call])?,
        _ => None,
    };
    add_parked(tx, Kind::Timer, key, session, cause, "")?;
    let text = "Something that was waiting here could not go on at its time. It is kept, and my owner has been told.";
    Ok(session.map(|session| (session, Some(Delivery::new(Purpose::Notice, text)))))
}

fn park_event(tx: &mut Tx, failed: &FailedEvent, cause: &str) -> Result<Notice> {
    let FailedEvent { account, event } = failed;
    let latest =
        "SELECT id FROM sessions WHERE account = ?1 AND chat = ?2 AND thread = ?3 ORDER BY active_at DESC LIMIT 1";
    let session = match tx.maybe(latest, &[account, &event.at.chat, &event.at.thread])? {
        Some(session) => session,
        None => {
            let key = SessionKey { kind: kind_of_account(account), agent: MAIN_AGENT, account, at: &event.at };
            tx.open_session(&key, (!event.in_group).then_some(&event.author.id), NO_SCOPE)?
        }
    };
    let count = "SELECT COUNT(*), COUNT(*) FILTER (WHERE session = ?2) FROM parked WHERE kind = 'event' AND key <> ?1";
    let (others, of_the_chat): (usize, usize) = tx.one(count, &[&event.key, &session])?;
    let text = if of_the_chat < MAX_PARKED_EVENTS_OF_A_CHAT {
        ensure!(others < MAX_PARKED_EVENTS, "{others} events have failed already; see `steadyclaw queue list`");
        add_parked(tx, Kind::Event, &event.key, Some(session), cause, &serde_json::to_string(failed)?)?;
        "I could not deal with this, because of a fault on my side. It is kept, and my owner has been told."
    } else {
        tx.first_time(&event.key)?;
        "I could not deal with this or keep it, because of a fault on my side. Please send it again once my owner has \
         fixed that."
    };
    let delivery = Delivery::new(Purpose::Failure, text).replying_to(event.message_id.clone());
    Ok(Some((session, event.addressed.then_some(delivery))))
}

fn add_parked(tx: &mut Tx, kind: Kind, key: &str, session: Option<SessionId>, cause: &str, body: &str) -> Result<()> {
    tx.execute(
        "INSERT INTO parked (kind, key, session, since, cause, body) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
         ON CONFLICT (kind, key) DO UPDATE SET since = ?4, cause = ?5, retry = 0",
        &[&kind, &key, &session, &{ tx.now }, &cause, &body],
    )
    .map(drop)
}

/// Such an event is not taken in again when its platform repeats it.
pub fn is_event_parked(tx: &mut Tx, key: &str) -> Result<bool> {
    tx.one("SELECT EXISTS (SELECT 1 FROM parked WHERE kind = 'event' AND key = ?1)", &[&key])
}

/// The oldest event that the owner wants tried again, with the id of its row.
pub fn next_retried_event(tx: &mut Tx) -> Result<Option<(i64, FailedEvent)>> {
    let oldest = "SELECT id, body FROM parked WHERE retry = 1 ORDER BY id LIMIT 1";
    let oldest: Option<(i64, Json<FailedEvent>)> = tx.maybe(oldest, &[])?;
    Ok(oldest.map(|(id, Json(failed))| (id, failed)))
}

/// False if it has been discarded since, or another node has taken it.
pub fn take_retried_event(tx: &mut Tx, id: i64) -> Result<bool> {
    Ok(tx.maybe::<i64>("DELETE FROM parked WHERE id = ?1 AND retry = 1 RETURNING id", &[&id])?.is_some())
}

/// False if `parked` has no such row.
pub fn retry_parked(tx: &mut Tx, id: i64) -> Result<bool> {
    let found = tx.maybe("SELECT kind, key FROM parked WHERE id = ?1", &[&id])?;
    let Some(Parked { kind, key }) = found else { return Ok(false) };
    match kind {
        Kind::Event => {
            tx.one::<Json<FailedEvent>>("UPDATE parked SET retry = 1 WHERE id = ?1 RETURNING body", &[&id])?;
            tx.signal(EVENT_RETRIED);
            return Ok(true);
        }
        Kind::Timer => tx.set_timer_key(&key, AT_ONCE)?,
        Kind::Task => tasks::retry_task(tx, key.parse()?)?,
    }
    tx.execute("DELETE FROM parked WHERE id = ?1", &[&id]).map(|_| true)
}

/// False if `parked` has no such row.
pub fn discard_parked(tx: &mut Tx, id: i64) -> Result<bool> {
    match tx.maybe("DELETE FROM parked WHERE id = ?1 RETURNING kind, key", &[&id])? {
        None => return Ok(false),
        // The platform may send it again.
        Some(Parked { kind: Kind::Event, key }) => drop(tx.first_time(&key)?),
        Some(Parked { kind: Kind::Task, key }) => tasks::delete_task(tx, key.parse()?)?,
        Some(Parked { kind: Kind::Timer, .. }) => {}
    }
    Ok(true)
}

/// Clears a session's `thinking` column if it is damaged. No row of the session can be read while it is.
fn drop_damaged_thinking(tx: &mut Tx, session: SessionId) -> Result<()> {
    let level: Option<String> = tx.one("SELECT thinking FROM sessions WHERE id = ?1", &[&session])?;
    let is_damaged = level.is_some_and(|level| serde_json::from_value::<Thinking>(level.into()).is_err());
    if is_damaged { tx.choose_thinking(session, None) } else { Ok(()) }
}
