//! What is waiting or stuck, across the queues, as the owner sees and mends it.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use channels::Purpose;
use serde::{Serialize, Serializer};

use super::parking::reply_to;
use super::sql::{Cells, FromSql, row};
use super::{Delivery, InputState, Sender, Signal, Tx, Verdict};
use crate::clock::Millis;

/// Written `m12`, `c12`, `d12` or `p12`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QueueId {
    Message(i64),
    Call(i64),
    Delivery(i64),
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

/// The rows behind each of the [`QueueCounts`], in their order.
const QUEUES: [&str; 8] = [
    "inbox WHERE state IN ('ready', 'deferred')",
    "inbox WHERE state = 'parked'",
    "effects WHERE open = 1 AND state <> 'awaiting'",
    "effects WHERE open = 1 AND state = 'awaiting'",
    "effects WHERE state = 'unknown' AND checked = 0",
    "deliveries WHERE parked = 0",
    "deliveries WHERE parked = 1",
    "parked",
];

/// Each finds the session of an item that the queue lists.
const MESSAGE: &str = "SELECT session FROM inbox WHERE id = ?1 AND state IN ('ready', 'deferred', 'parked')";
const CALL: &str = "SELECT session FROM effects WHERE id = ?1 AND (open = 1 OR state = 'unknown' AND checked = 0)";
const DELIVERY: &str = "SELECT session FROM deliveries WHERE id = ?1";

impl Tx<'_> {
    pub fn queue_counts(&mut self) -> Result<QueueCounts> {
        self.queue_counts_up_to(i64::MAX)
    }

    /// No count exceeds `most`, and so it costs the same however long a queue is.
    pub fn queue_counts_up_to(&mut self, most: i64) -> Result<QueueCounts> {
        let counts = QUEUES.map(|rows| format!("(SELECT COUNT(*) FROM (SELECT 1 FROM {rows} LIMIT ?1) AS counted)"));
        self.one(&format!("SELECT {}", counts.join(", ")), &[&most])
    }

    /// What is stuck comes first, and then the oldest. Only the head of each queue is read.
    pub fn queue_items(&mut self, limit: usize) -> Result<Vec<QueueItem>> {
        let message =
            "'m' || id AS item, 'message' AS kind, CASE state WHEN 'ready' THEN 'waiting' ELSE state END AS state,
                       session, since, cause";
        let call = "'c' || id AS item, 'call', state, session, since, summary";
        let delivery =
            "'d' || id, 'delivery', CASE parked WHEN 1 THEN 'parked' ELSE 'waiting' END, session, since, cause";
        let other = "'p' || id, kind, CASE retry WHEN 1 THEN 'waiting' ELSE 'parked' END, session, since, cause";
        let columns = [message, message, call, call, call, delivery, delivery, other];
        let heads = Vec::from_iter(columns.into_iter().zip(QUEUES).map(|(columns, rows)| {
            let age = if columns == call { "since" } else { "id" };
            format!("SELECT * FROM (SELECT {columns} FROM {rows} ORDER BY {age} LIMIT ?1) AS head")
        }));
        let items = format!(
            "SELECT item, kind, state, COALESCE(account, ''), COALESCE(chat, ''), since, cause
             FROM ({}) AS items LEFT JOIN sessions ON sessions.id = session
             ORDER BY state NOT IN ('parked', 'unknown'), since, item LIMIT ?1",
            heads.join(" UNION ALL ")
        );
        self.all(&items, &[&limit])
    }

    /// Tries a parked or waiting item now. A call whose outcome is unknown runs again.
    pub fn retry(&mut self, item: QueueId) -> Result<()> {
        let now = self.now;
        match item {
            QueueId::Parked(id) => self.retry_parked(id)?.then_some(()).with_context(|| missing(item)),
            QueueId::Message(id) => {
                let session = self.lock_item(item, MESSAGE, id)?;
                self.execute("UPDATE inbox SET state = 'ready', cause = NULL WHERE id = ?1", &[&id])?;
                self.reschedule(session)
            }
            QueueId::Call(id) => {
                self.lock_item(item, CALL, id)?;
                let reopened = self.execute(
                    "UPDATE effects SET state = 'planned', open = 1, report = 'ready', approved_by = 'owner', claims = 0,
                        due_at = ?2, since = ?2 WHERE id = ?1 AND state = 'unknown'",
                    &[&id, &now],
                )?;
                ensure!(reopened == 1, "{item} has not ended; only a call whose outcome is unknown can be retried");
                self.signal(Signal::Effects);
                Ok(())
            }
            QueueId::Delivery(id) => {
                let session = self.lock_item(item, DELIVERY, id)?;
                // A parked one goes to the back, since later messages may be on their way already.
                self.execute(
                    "INSERT INTO deliveries (session, account, since, chunks_sent, maybe_sent, run, person, body)
                     SELECT session, account, ?2, chunks_sent, maybe_sent, run, person, body FROM deliveries
                     WHERE id = ?1 AND parked = 1",
                    &[&id, &now],
                )?;
                self.execute("DELETE FROM deliveries WHERE id = ?1 AND parked = 1", &[&id])?;
                self.execute("UPDATE deliveries SET due_at = NULL, lane = 0 WHERE id = ?1", &[&id])?;
                self.release_first(session)
            }
        }
    }

    /// Drops an item. A call that waits for approval is denied, and an unknown one is marked as checked. Says whether a
    /// part of the item is being sent at this moment, and so may still arrive.
    pub fn discard(&mut self, item: QueueId) -> Result<bool> {
        match item {
            QueueId::Parked(id) => ensure!(self.discard_parked(id)?, missing(item)),
            QueueId::Message(id) => self.lock_item(item, MESSAGE, id).and_then(|it| self.discard_message(id, it))?,
            QueueId::Call(id) => {
                self.lock_item(item, CALL, id)?;
                let checked =
                    self.execute("UPDATE effects SET checked = 1 WHERE id = ?1 AND state = 'unknown'", &[&id])?;
                let ended = checked == 1 || self.answer(id, Verdict::Deny, &Sender::owner(), None)?.is_ok();
                ensure!(ended, "{item} is running or about to; /stop in its chat ends it");
            }
            QueueId::Delivery(id) => {
                return self.lock_item(item, DELIVERY, id).and_then(|it| self.drop_delivery(id, it));
            }
        }
        Ok(false)
    }

    fn discard_message(&mut self, id: i64, session: i64) -> Result<()> {
        let discard = "DELETE FROM inbox WHERE id = ?1 RETURNING state, body";
        let (state, body): (InputState, String) = self.one(discard, &[&id])?;
        let was_claimed = "SELECT last_input >= ?2 FROM sessions WHERE id = ?1";
        // The slice that is answering it must neither send that answer nor make its calls.
        if state == InputState::Ready && self.one(was_claimed, &[&session, &id])? && self.void_slice(session)? {
            self.withdraw_draft(session)?;
        }
        if state != InputState::Parked {
            let notice = Delivery::new(Purpose::Failure, "The owner discarded a waiting message of yours.");
            self.deliver(session, &notice.replying_to(reply_to(&body)))?;
        }
        self.reschedule(session)
    }

    /// Locks the session of an item that the queue lists, and returns it.
    fn lock_item(&mut self, item: QueueId, find: &str, id: i64) -> Result<i64> {
        let session = self.maybe(find, &[&id])?.with_context(|| missing(item))?;
        self.lock_session(session)?;
        self.maybe(find, &[&id])?.with_context(|| missing(item))
    }
}

fn missing(item: QueueId) -> String {
    format!("{item} is not in the queue; `queue list` shows what is")
}

impl FromStr for QueueId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().split_at_checked(1).map(|(kind, id)| (kind, id.parse())) {
            Some(("m", Ok(id))) => Ok(Self::Message(id)),
            Some(("c", Ok(id))) => Ok(Self::Call(id)),
            Some(("d", Ok(id))) => Ok(Self::Delivery(id)),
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
