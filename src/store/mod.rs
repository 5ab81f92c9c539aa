//! Everything that must survive a crash. `schema.sql` and `migrations/` describe the tables.
//!
//! A transaction is a closure over a [`Tx`], whose methods are the operations. It may be run more
//! than once, so it touches nothing but the store. Whatever changes a session's rows locks that session first: no
//! operation assumes that it is the only writer.

mod accounts;
mod approvals;
mod attachments;
mod audit;
mod blobs;
mod callbacks;
mod chats;
mod claims;
mod closing;
mod compactions;
mod deletion;
mod deliveries;
mod devices;
mod drafts;
mod effects;
mod enclosures;
mod events;
mod faults;
mod gauges;
mod grants;
mod health;
mod history;
mod hooks;
mod imports;
mod inbox;
mod invocations;
mod leaps;
mod memories;
mod nodes;
mod one_offs;
pub mod openclaw;
mod opening;
mod owners;
mod parking;
mod people;
mod postgres;
mod posts;
mod progress;
mod queue;
mod quoting;
mod reloads;
mod repair;
mod requests;
mod reservations;
mod restores;
mod retention;
mod runs;
mod schema;
mod sessions;
mod slices;
mod snapshot;
pub mod sql;
mod sqlite;
mod standby;
mod tasks;
#[cfg(test)]
pub mod tests;
mod timers;
mod traces;
mod transactions;
mod transcript;
mod transfer;
mod usage;
mod workers;

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::{broadcast, mpsc};

pub use self::accounts::*;
pub use self::approvals::*;
pub use self::attachments::*;
pub use self::audit::*;
pub use self::callbacks::{CALLBACK_INTERVAL, Receipt};
pub use self::chats::*;
pub use self::claims::*;
pub use self::compactions::*;
pub use self::deliveries::*;
pub use self::devices::*;
pub use self::drafts::{PostedDraft, Trail};
pub use self::effects::*;
pub use self::enclosures::{Enclosed, Received};
pub use self::events::*;
use self::faults::Outage;
pub use self::faults::{Culprit, is_outage};
pub use self::gauges::*;
pub use self::grants::*;
pub use self::health::PROBE_WITHIN;
pub use self::history::*;
pub use self::inbox::*;
pub use self::invocations::Invoked;
pub use self::memories::*;
pub use self::nodes::*;
pub use self::owners::Owners;
pub use self::parking::FailedEvent;
pub use self::people::*;
pub use self::posts::*;
pub use self::progress::{PROGRESS, StoreLost};
pub use self::queue::*;
pub use self::quoting::*;
pub use self::repair::Losses;
pub use self::requests::*;
pub use self::reservations::DailyCaps;
pub use self::restores::Restore;
pub use self::runs::*;
pub use self::schema::MIGRATION_COPY;
pub use self::sessions::*;
pub use self::slices::*;
use self::sql::{Connection, FromSql, Params, Value};
pub use self::standby::Standby;
use self::standby::Standbys;
pub use self::tasks::*;
use self::timers::Alarm;
pub use self::traces::*;
use self::transactions::{Job, Work, commit_alone};
pub use self::transcript::*;
pub use self::usage::*;
pub use self::workers::*;
use crate::clock::{self, Millis};

pub const SQLITE_FILE: &str = "steadyclaw.db";

/// What a commit tells those who wait for work, so that nothing polls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    Slices,
    Effects,
    Compactions,
    Timers,
    /// For RAP servers.
    Notifications,
    /// An entry has left the space of this id.
    Forgot(i64),
    /// For this account.
    Deliveries(String),
    /// The request of this id has more of its answer, or has ended.
    Response(i64),
    /// A node came or went, or let go of shards or of an account.
    Nodes,
    /// A chat of the web app has changed.
    Posts,
    /// A device was revoked.
    Devices,
    /// Work on the session that was claimed before this version is void.
    Stop {
        session: i64,
        version: i64,
    },
    /// The same for its slice alone. Its calls go on.
    VoidSlice {
        session: i64,
        version: i64,
    },
    /// The owner wants a parked event taken in again.
    RetriedEvents,
    /// Signals may have been missed.
    Rescan,
}

#[derive(Clone)]
pub struct Store {
    jobs: mpsc::Sender<Box<dyn Job>>,
    signals: broadcast::Sender<Signal>,
    standbys: Standbys,
    postgres: Option<Arc<postgres::Address>>,
    health: Arc<Mutex<health::Health>>,
    pub latencies: Arc<Latencies>,
}

impl Store {
    /// Runs `work` as one transaction, and returns once it is on disk.
    pub fn transact<T, F>(&self, work: F) -> impl Future<Output = Result<T>>
    where
        T: Send + 'static,
        F: Fn(&mut Tx) -> Result<T> + Send + 'static,
    {
        self.hand_in(Box::new(work))
    }

    async fn hand_in<T: Send + 'static>(&self, work: Work<T>) -> Result<T> {
        let (started, (job, outcome)) = (Instant::now(), transactions::job(work, &self.signals));
        self.jobs.send(job).await.ok().context(Outage)?;
        outcome.await.context(Outage)?.inspect(|_| self.latencies.observe(started.elapsed()))
    }

    /// Like [`Store::transact`], but waits out an outage, such as a full disk: for writes that must not be lost. Any
    /// other error would only come again, so it is returned.
    pub async fn persist<T, F>(&self, doing: &'static str, work: F) -> Result<T>
    where
        T: Send + 'static,
        F: Fn(&mut Tx) -> Result<T> + Send + Sync + 'static,
    {
        let work = Arc::new(work);
        let mut failures = 0_u32;
        loop {
            let work = work.clone();
            match self.transact(move |tx| work(tx)).await {
                Err(error) if is_outage(&error) => self.report_failure(doing, &error),
                outcome => {
                    if failures > 0 {
                        self.report(doing, &Ok(()));
                    }
                    return outcome.with_context(|| format!("could not {doing}"));
                }
            }
            clock::sleep(clock::backoff(failures.min(1))).await;
            failures += 1;
        }
    }

    /// [`Store::persist`] for a write that nothing depends on, whose failure is only logged.
    pub async fn persist_or_log<F>(&self, doing: &'static str, work: F)
    where
        F: Fn(&mut Tx) -> Result<()> + Send + Sync + 'static,
    {
        self.persist(doing, work).await.unwrap_or_else(|error| tracing::error!("{error:#}"));
    }

    /// The signals of every commit from now on.
    pub fn signals(&self) -> broadcast::Receiver<Signal> {
        self.signals.subscribe()
    }

    /// Passes on a signal from another process.
    pub fn relay(&self, signal: Signal) {
        announce(&self.signals, signal);
    }

    /// Whether other nodes may be running on this store. If not, the lock on the home folder is the only lease.
    pub fn is_shared(&self) -> bool {
        self.postgres.is_some()
    }

    /// Relays the signals of the other nodes, for as long as it is awaited.
    pub async fn hear_other_nodes(&self) -> Infallible {
        match &self.postgres {
            Some(address) => postgres::listen(address, |signal| self.relay(signal)).await,
            None => std::future::pending().await,
        }
    }
}

fn announce(listeners: &broadcast::Sender<Signal>, signal: Signal) {
    if listeners.send(signal).is_err() {
        tracing::trace!("nobody waits for work in this process");
    }
}

/// An open transaction.
pub struct Tx<'a> {
    pub now: Millis,
    db: &'a mut dyn Connection,
    signals: Vec<Signal>,
}

impl<'a> Tx<'a> {
    fn over(db: &'a mut dyn Connection) -> Self {
        Self { now: clock::now(), db, signals: Vec::new() }
    }

    pub fn execute(&mut self, sql: &str, params: Params) -> Result<usize> {
        self.db.execute(sql, &values(params)?)
    }

    pub fn all<T: FromSql>(&mut self, sql: &str, params: Params) -> Result<Vec<T>> {
        let mut cells = self.db.query(sql, &values(params)?)?.into_iter();
        std::iter::from_fn(|| (cells.len() > 0).then(|| T::from_sql(&mut cells))).collect()
    }

    pub fn maybe<T: FromSql>(&mut self, sql: &str, params: Params) -> Result<Option<T>> {
        Ok(self.all(sql, params)?.pop())
    }

    pub fn one<T: FromSql>(&mut self, sql: &str, params: Params) -> Result<T> {
        self.maybe(sql, params)?.with_context(|| format!("the store has no row for `{sql}`"))
    }

    /// Sent if the transaction commits.
    pub fn signal(&mut self, signal: Signal) {
        if !self.signals.contains(&signal) {
            self.signals.push(signal);
        }
    }
}

fn values<'a>(params: Params<'a>) -> Result<Vec<Value<'a>>> {
    params.iter().map(|param| param.to_sql()).collect()
}
