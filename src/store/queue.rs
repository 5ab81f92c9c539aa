//! What is waiting or stuck, across the three queues, as the owner sees and mends it.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use channels::Purpose;
use serde::{Serialize, Serializer};

use super::sql::{Cells, FromSql, Json, row};
use super::{Delivery, Input, Sender, Signal, Tx, Verdict};
use crate::clock::Millis;

/// Written `m12`, `c12` or `d12`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QueueId {
    Message(i64),
    Call(i64),
    Delivery(i64),
}

row! {
    #[derive(Debug, Serialize)]
    pub struct QueueItem {
        pub id: QueueId,
        /// `message`, `call` or `delivery`.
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
    }
}

/// The rows behind each of the [`QueueCounts`], in their order.
const QUEUES: [&str; 7] = [
    "inbox WHERE state IN ('ready', 'deferred')",
    "inbox WHERE state = 'parked'",
    "effects WHERE open = 1 AND state <> 'awaiting'",
    "effects WHERE open = 1 AND state = 'awaiting'",
    "effects WHERE state = 'unknown' AND checked = 0",
    "deliveries WHERE parked = 0",
    "deliveries WHERE parked = 1",
];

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
        let columns = [message, message, call, call, call, delivery, delivery];
        let heads = Vec::from_iter(columns.into_iter().zip(QUEUES).map(|(columns, rows)| {
            let age = if columns == call { "since" } else { "id" };
            format!("SELECT * FROM (SELECT {columns} FROM {rows} ORDER BY {age} LIMIT ?1) AS head")
        }));
        let items = format!(
            "SELECT item, kind, state, account, chat, since, cause FROM ({}) AS items JOIN sessions ON sessions.id = session
             ORDER BY state NOT IN ('parked', 'unknown'), since, item LIMIT ?1",
            heads.join(" UNION ALL ")
        );
        self.all(&items, &[&limit])
    }

    /// Tries a parked or waiting item now. A call whose outcome is unknown runs again.
    pub fn retry(&mut self, item: QueueId) -> Result<()> {
        let (session, now) = (self.lock_item(item)?, self.now);
        match item {
            QueueId::Message(id) => {
                self.execute("UPDATE inbox SET state = 'ready', cause = NULL WHERE id = ?1", &[&id])?;
                self.reschedule(session)
            }
            QueueId::Call(id) => {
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
                // A parked one goes to the back, since later messages may be on their way already.
                self.execute(
                    "INSERT INTO deliveries (session, account, since, chunks_sent, maybe_sent, run, body)
                     SELECT session, account, ?2, chunks_sent, maybe_sent, run, body FROM deliveries
                     WHERE id = ?1 AND parked = 1",
                    &[&id, &now],
                )?;
                self.execute("DELETE FROM deliveries WHERE id = ?1 AND parked = 1", &[&id])?;
                self.execute("UPDATE deliveries SET due_at = NULL, lane = 0 WHERE id = ?1", &[&id])?;
                self.release_first(session)
            }
        }
    }

    /// Drops an item. A call that waits for approval is denied, and an unknown one is marked as checked.
    pub fn discard(&mut self, item: QueueId) -> Result<()> {
        let session = self.lock_item(item)?;
        match item {
            QueueId::Message(id) => {
                let discard = "DELETE FROM inbox WHERE id = ?1 RETURNING state = 'parked', body";
                let (was_told, Json(input)): (bool, Json<Input>) = self.one(discard, &[&id])?;
                if !was_told {
                    let notice = Delivery::new(Purpose::Failure, "The owner discarded a waiting message of yours.");
                    self.deliver(session, &notice.replying_to(input.turn.reply_to))?;
                }
                self.reschedule(session)
            }
            QueueId::Call(id) => {
                let checked =
                    self.execute("UPDATE effects SET checked = 1 WHERE id = ?1 AND state = 'unknown'", &[&id])?;
                let ended = checked == 1 || self.answer(id, Verdict::Deny, &Sender::owner(), None)?.is_ok();
                ensure!(ended, "{item} is running or about to; /stop in its chat ends it");
                Ok(())
            }
            QueueId::Delivery(id) => {
                let deleted = self.execute("DELETE FROM deliveries WHERE id = ?1 AND epoch IS NULL", &[&id])?;
                ensure!(deleted == 1, "{item} is being sent at this moment; try again");
                self.release_first(session)
            }
        }
    }

    /// Locks the session of an item that the queue lists, and returns it.
    fn lock_item(&mut self, item: QueueId) -> Result<i64> {
        let (id, find) = match item {
            QueueId::Message(id) => {
                (id, "SELECT session FROM inbox WHERE id = ?1 AND state IN ('ready', 'deferred', 'parked')")
            }
            QueueId::Call(id) => {
                (id, "SELECT session FROM effects WHERE id = ?1 AND (open = 1 OR state = 'unknown' AND checked = 0)")
            }
            QueueId::Delivery(id) => (id, "SELECT session FROM deliveries WHERE id = ?1"),
        };
        let missing = || format!("{item} is not in the queue; `queue list` shows what is");
        let session = self.maybe(find, &[&id])?.with_context(missing)?;
        self.lock_session(session)?;
        self.maybe(find, &[&id])?.with_context(missing)
    }
}

impl FromStr for QueueId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().split_at_checked(1).map(|(kind, id)| (kind, id.parse())) {
            Some(("m", Ok(id))) => Ok(Self::Message(id)),
            Some(("c", Ok(id))) => Ok(Self::Call(id)),
            Some(("d", Ok(id))) => Ok(Self::Delivery(id)),
            _ => bail!("an id looks like m12, c12 or d12, as `queue list` shows it"),
        }
    }
}

impl fmt::Display for QueueId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Message(id) => write!(f, "m{id}"),
            Self::Call(id) => write!(f, "c{id}"),
            Self::Delivery(id) => write!(f, "d{id}"),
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
