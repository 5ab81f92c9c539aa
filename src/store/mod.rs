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
mod compactions;
mod deliveries;
mod devices;
mod drafts;
mod effects;
mod enclosures;
mod events;
mod gauges;
mod grants;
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
mod people;
mod postgres;
mod posts;
mod queue;
mod quoting;
mod reloads;
mod requests;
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
mod transcript;
mod transfer;
mod usage;
mod workers;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use tokio::sync::{broadcast, mpsc, oneshot};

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
pub use self::gauges::*;
pub use self::grants::*;
pub use self::history::*;
pub use self::inbox::*;
pub use self::invocations::Invoked;
pub use self::memories::*;
pub use self::nodes::*;
pub use self::owners::Owners;
pub use self::people::*;
pub use self::posts::*;
pub use self::queue::*;
pub use self::quoting::*;
pub use self::requests::*;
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
pub use self::timers::Untended;
pub use self::traces::*;
pub use self::transcript::*;
pub use self::usage::*;
pub use self::workers::*;
use crate::clock::{self, Millis};
use crate::sync::locked;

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
    /// Signals may have been missed.
    Rescan,
}

#[derive(Clone)]
pub struct Store {
    jobs: mpsc::Sender<Box<dyn Job>>,
    signals: broadcast::Sender<Signal>,
    standbys: Standbys,
    postgres: Option<Arc<postgres::Address>>,
    /// The minute in which each kind of work last logged a failure.
    complaints: Arc<Mutex<BTreeMap<&'static str, i64>>>,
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
        let (started, (reply, outcome)) = (Instant::now(), oneshot::channel());
        let job = Transaction { work, ran: None, reply, listeners: self.signals.clone() };
        self.jobs.send(Box::new(job)).await.map_err(|_| anyhow!("the store has shut down"))?;
        outcome.await.context("the store has shut down")?.inspect(|_| self.latencies.observe(started.elapsed()))
    }

    /// Like [`Store::transact`], but waits out a full disk or an absent database: for writes that must not be lost.
    pub async fn persist<T, F>(&self, doing: &'static str, work: F) -> T
    where
        T: Send + 'static,
        F: Fn(&mut Tx) -> Result<T> + Send + Sync + 'static,
    {
        let work = Arc::new(work);
        let mut failures = 0_u32;
        loop {
            let work = work.clone();
            match self.transact(move |tx| work(tx)).await {
                Ok(value) => return value,
                Err(error) => self.complain(doing, &error),
            }
            clock::sleep(clock::backoff(failures.min(1))).await;
            failures += 1;
        }
    }

    /// Logs a failure that will be tried again: once a minute for each kind of work, since an outage fails them all.
    pub fn complain(&self, doing: &'static str, error: &anyhow::Error) {
        let minute = clock::now() / clock::MINUTE;
        if locked(&self.complaints).insert(doing, minute) != Some(minute) {
            tracing::error!("could not {doing}; trying on: {error:#}");
        }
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

/// A transaction as a database's driver sees it.
trait Job: Send {
    /// Runs its statements, anew if it ran before, and returns its signals.
    fn run(&mut self, db: &mut dyn Connection) -> Result<&[Signal]>;

    /// Reports whether the last run was committed.
    fn finish(self: Box<Self>, committed: Result<()>);
}

/// Boxed, or all that handles it would be compiled once for each of some hundred closures.
type Work<T> = Box<dyn Fn(&mut Tx) -> Result<T> + Send>;

struct Transaction<T> {
    work: Work<T>,
    ran: Option<(T, Vec<Signal>)>,
    reply: oneshot::Sender<Result<T>>,
    listeners: broadcast::Sender<Signal>,
}

impl<T: Send> Job for Transaction<T> {
    fn run(&mut self, db: &mut dyn Connection) -> Result<&[Signal]> {
        let mut tx = Tx::over(db);
        let value = catch_unwind(AssertUnwindSafe(|| (self.work)(&mut tx)))
            .map_err(|_| anyhow!("a transaction panicked; this is a bug"))??;
        Ok(&self.ran.insert((value, tx.signals)).1)
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let Self { ran, reply, listeners, .. } = *self;
        let outcome = committed.and_then(|()| ran.context("a transaction was committed without running"));
        // Signals go out from here, so that they do even if the caller has stopped waiting.
        let outcome = outcome.map(|(value, signals)| {
            signals.into_iter().for_each(|signal| announce(&listeners, signal));
            value
        });
        if let Err(Err(error)) = reply.send(outcome) {
            tracing::warn!("a transaction failed after its caller left: {error:#}");
        }
    }
}
