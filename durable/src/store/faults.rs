//! Why a transaction failed: an outage of the whole store, which is waited out, or a fault of one row, which is parked.

use std::fmt;
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow};

use super::Tx;
use crate::store::{postgres, sqlite};
use crate::{CallId, DeliveryId, FailedEvent, InputId, SessionId};

/// Marks an error as one that has nothing to do with the transaction that met it.
#[derive(Debug)]
pub struct Outage;

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the store is unavailable")
    }
}

/// The row that an error is blamed on. A transaction that fails with one runs again once that row has been parked.
#[derive(Clone, Debug, PartialEq)]
pub enum Culprit {
    /// A step of this session could not be loaded or committed.
    Session(SessionId),
    Input(InputId),
    Call(CallId),
    Delivery(DeliveryId),
    /// A timer, by its key.
    Timer(String),
    /// An event that could not be accepted, and so is no row yet.
    Event(Box<FailedEvent>),
    /// A row of a feature's table.
    Row {
        table: &'static str,
        id: i64,
    },
}

impl Culprit {
    /// Names this row in the error, unless that already names a row within it.
    pub fn blame(self, error: anyhow::Error) -> anyhow::Error {
        if error.is::<Self>() || is_outage(&error) { error } else { error.context(self) }
    }
}

impl fmt::Display for Culprit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Session(id) => write!(f, "session {id}"),
            Self::Input(id) => write!(f, "message m{id}"),
            Self::Call(id) => write!(f, "call {id}"),
            Self::Delivery(id) => write!(f, "delivery d{id}"),
            Self::Timer(key) => write!(f, "timer {key}"),
            Self::Event(failed) => write!(f, "an event on {}", failed.account),
            Self::Row { table, id } => write!(f, "row {id} of {table}"),
        }
    }
}

impl Tx<'_> {
    /// Runs `work`, and blames an error or a panic in it on one row.
    pub fn blaming<T>(&mut self, row: impl FnOnce() -> Culprit, work: impl FnOnce(&mut Tx) -> Result<T>) -> Result<T> {
        without_panic(|| work(self)).map_err(|error| row().blame(error))
    }
}

/// Whether the same transaction may succeed later: the disk is full, or the database is locked or away.
pub fn is_outage(error: &anyhow::Error) -> bool {
    let is_full = |error: &io::Error| matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
    error.is::<Outage>()
        || error.downcast_ref().is_some_and(sqlite::is_outage)
        || error.downcast_ref().is_some_and(postgres::is_outage)
        || error.downcast_ref().is_some_and(is_full)
}

pub fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| anyhow!("a transaction panicked; this is a bug"))?
}
