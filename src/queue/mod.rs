//! What is waiting or stuck, across the queues, as the owner sees and mends it.

mod gauges;
mod parked;
mod strays;

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use channels::Purpose;
use durable::sql::{Cells, FromSql};
use durable::{CallId, Delivery, DeliveryId, InputId, InputState, OWNER, Sender, SessionId, Tx, row};
use serde::{Serialize, Serializer};

pub use self::gauges::{Depth, queue_depths, running_and_stuck};
pub use self::parked::{EVENT_RETRIED, QueueFeature, is_event_parked, next_retried_event, take_retried_event};
pub use self::strays::find_strays;
use crate::approvals;
use crate::approvals::Verdict;
use crate::clock::Millis;

/// The rows behind each of the [`QueueCounts`], in their order.
const QUEUES: [&str; 8] = [
    "inbox WHERE state IN ('ready', 'deferred')",
    "inbox WHERE state = 'parked'",
    "effects WHERE open = 1 AND state <> 'awaiting'",
    "effects WHERE open = 1 AND state = 'awaiting'",
    "effects WHERE state = 'unknown' AND checked = 0",
    "deliveries WHERE parked = 0",
    "deliveries WHERE parked = 1",
    // A parked task that was cancelled leaves its row here, until that expires.
    "parked WHERE kind <> 'task' OR key IN (SELECT CAST(id AS TEXT) FROM tasks)",
];

/// Each finds the session of an item that the queue lists.
const MESSAGE: &str = "SELECT session FROM inbox WHERE id = ?1 AND state IN ('ready', 'deferred', 'parked')";
const CALL: &str = "SELECT session FROM effects WHERE id = ?1 AND (open = 1 OR state = 'unknown' AND checked = 0)";
const DELIVERY: &str = "SELECT session FROM deliveries WHERE id = ?1";

/// Written `m12`, `c12`, `d12` or `p12`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QueueId {
    Message(InputId),
    Call(CallId),
    Delivery(DeliveryId),
    /// An event, a timer or a task that failed by itself.
    Parked(i64),
}

row! {
    #[derive(Debug, Serialize)]
    pub struct QueueItem {
        pub id: QueueId,
        /// `message`, `call`, `delivery`, `event`, `timer` or `task`.
        pub kind: String,
        pub state: String,
        pub channel: String,
        pub chat: String,
        pub since: Millis,
        /// Why it is stuck; for a call, what it does.
        pub cause: Option<String>,
    }
}

row! {
    #[derive(Debug, Serialize)]
    pub struct QueueCounts {
        pub waiting_messages: usize,
        pub parked_messages: usize,
        pub open_calls: usize,
        pub awaiting_approval: usize,
        pub unknown_calls: usize,
        pub waiting_deliveries: usize,
        pub parked_deliveries: usize,
        /// Events, timers and tasks.
        pub parked_others: usize,
    }
}

impl FromStr for QueueId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().split_at_checked(1).map(|(kind, id)| (kind, id.parse())) {
            Some(("m", Ok(id))) => Ok(Self::Message(InputId(id))),
            Some(("c", Ok(id))) => Ok(Self::Call(CallId(id))),
            Some(("d", Ok(id))) => Ok(Self::Delivery(DeliveryId(id))),
            Some(("p", Ok(id))) => Ok(Self::Parked(id)),
            _ => bail!("an id looks like m12, c12, d12 or p12, as `queue list` shows it"),
        }
    }
}

impl fmt::Display for QueueId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Message(id) => write!(f, "m{id}"),
            Self::Call(id) => write!(f, "c{id}"),
            Self::Delivery(id) => write!(f, "d{id}"),
            Self::Parked(id) => write!(f, "p{id}"),
        }
    }
}

impl Serialize for QueueId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromSql for QueueId {
    fn from_sql(cells: &mut Cells) -> Result<Self> {
        String::from_sql(cells)?.parse()
    }
}

pub fn queue_counts(tx: &mut Tx) -> Result<QueueCounts> {
    queue_counts_up_to(tx, i64::MAX)
}

/// No count exceeds `most`, and so it costs the same however long a queue is.
pub fn queue_counts_up_to(tx: &mut Tx, most: i64) -> Result<QueueCounts> {
    let counts = QUEUES.map(|rows| format!("(SELECT COUNT(*) FROM (SELECT 1 FROM {rows} LIMIT ?1) AS counted)"));
    tx.one(&format!("SELECT {}", counts.join(", ")), &[&most])
}

/// What is stuck comes first, and then the oldest. Only the head of each queue is read.
pub fn queue_items(tx: &mut Tx, limit: usize) -> Result<Vec<QueueItem>> {
    let message =
        "'m' || id AS item, 'message' AS kind, CASE state WHEN 'ready' THEN 'waiting' ELSE state END AS state,
                   session, since, cause";
    let call = "'c' || id AS item, 'call', state, session, since, summary";
    let delivery = "'d' || id, 'delivery', CASE parked WHEN 1 THEN 'parked' ELSE 'waiting' END, session, since, cause";
    let other = "'p' || id, kind, CASE retry WHEN 1 THEN 'waiting' ELSE 'parked' END, session, since, cause";
    let columns = [message, message, call, call, call, delivery, delivery, other];
    let heads = Vec::from_iter(columns.into_iter().zip(QUEUES).map(|(columns, rows)| {
        let age = if columns == call { "since" } else { "id" };
        format!("SELECT * FROM (SELECT {columns} FROM {rows} ORDER BY {age} LIMIT ?1) AS head")
    }));
    let items = format!(
        "SELECT item, items.kind, state, COALESCE(account, ''), COALESCE(chat, ''), since, cause
         FROM ({}) AS items LEFT JOIN sessions ON sessions.id = session
         ORDER BY state NOT IN ('parked', 'unknown'), since, item LIMIT ?1",
        heads.join(" UNION ALL ")
    );
    tx.all(&items, &[&limit])
}

/// Tries a parked or waiting item now. A call whose outcome is unknown runs again.
pub fn retry_item(tx: &mut Tx, item: QueueId) -> Result<()> {
    match item {
        QueueId::Parked(id) => ensure!(parked::retry_parked(tx, id)?, missing(item)),
        QueueId::Message(id) => lock_item(tx, item, MESSAGE, id.0).and_then(|session| tx.retry_input(session, id))?,
        QueueId::Call(id) => {
            lock_item(tx, item, CALL, id.0)?;
            let is_unknown = tx.repeat_unknown_call(id, OWNER)?;
            ensure!(is_unknown, "{item} has not ended; only a call whose outcome is unknown can be retried");
        }
        QueueId::Delivery(id) => {
            lock_item(tx, item, DELIVERY, id.0).and_then(|session| tx.retry_delivery(session, id))?;
        }
    }
    Ok(())
}

/// Drops an item. A call that waits for approval is denied, and an unknown one is marked as checked. Says whether a
/// part of the item is being sent at this moment, and so may still arrive.
pub fn discard_item(tx: &mut Tx, item: QueueId) -> Result<bool> {
    match item {
        QueueId::Parked(id) => ensure!(parked::discard_parked(tx, id)?, missing(item)),
        QueueId::Message(id) => lock_item(tx, item, MESSAGE, id.0).and_then(|it| discard_message(tx, id, it))?,
        QueueId::Call(id) => {
            lock_item(tx, item, CALL, id.0)?;
            let ended = tx.dismiss_unknown_call(id)?
                || approvals::resolve_approval(tx, id, Verdict::Deny, &Sender::owner(), None)?.is_ok();
            ensure!(ended, "{item} is running or about to; /stop in its chat ends it");
        }
        QueueId::Delivery(id) => {
            return lock_item(tx, item, DELIVERY, id.0).and_then(|it| tx.drop_delivery(id, it));
        }
    }
    Ok(false)
}

fn discard_message(tx: &mut Tx, id: InputId, session: SessionId) -> Result<()> {
    let (state, reply_to) = tx.discard_input(session, id)?;
    if state != InputState::Parked {
        let notice = Delivery::new(Purpose::Failure, "The owner discarded a waiting message of yours.");
        tx.deliver(session, &notice.replying_to(reply_to))?;
    }
    Ok(())
}

/// Locks the session of an item that the queue lists, and returns it.
fn lock_item(tx: &mut Tx, item: QueueId, find: &str, id: i64) -> Result<SessionId> {
    let session = tx.maybe(find, &[&id])?.with_context(|| missing(item))?;
    tx.lock_session(session)?;
    tx.maybe(find, &[&id])?.with_context(|| missing(item))
}

fn missing(item: QueueId) -> String {
    format!("{item} is not in the queue; `queue list` shows what is")
}
