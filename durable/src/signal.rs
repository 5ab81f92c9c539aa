//! How a commit wakes those who wait for work.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;

use crate::SessionId;

/// What a commit tells those who wait for work, so that nothing polls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    Steps,
    Calls,
    Timers,
    /// A delivery is due on this account.
    Deliveries(String),
    /// A node came or went, or let go of shards or of an account.
    Nodes,
    /// All work on the session that was claimed before this version is void.
    Stop {
        session: SessionId,
        version: i64,
    },
    /// Only its step is void. Its calls go on.
    VoidStep {
        session: SessionId,
        version: i64,
    },
    /// A feature's own signal, with the id of the row that it is about, or 0.
    Topic(Cow<'static, str>, i64),
    /// Signals may have been missed.
    Rescan,
}

impl Signal {
    pub const fn topic(name: &'static str, id: i64) -> Self {
        Self::Topic(Cow::Borrowed(name), id)
    }
}

/// Returns at `wanted`, or when it may have been missed.
pub async fn wait_for(signals: &mut broadcast::Receiver<Signal>, wanted: &Signal) {
    while signals.recv().await.is_ok_and(|signal| signal != *wanted && signal != Signal::Rescan) {}
}
