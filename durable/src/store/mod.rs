//! Transactions, on SQLite or PostgreSQL. One may be run more than once, so it touches nothing but the store.

pub(crate) mod closing;
pub(crate) mod faults;
pub(crate) mod health;
pub(crate) mod postgres;
pub mod sql;
pub(crate) mod sqlite;
pub(crate) mod standby;
pub(crate) mod transactions;

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::{broadcast, mpsc};

use self::closing::Closer;
use self::faults::{Outage, is_outage};
use self::sqlite::{FileKeeper, Sqlite};
use self::standby::Standbys;
use self::transactions::{Job, Work};
use crate::clock::Millis;
use crate::sql::{Connection, FromSql, Params, Value};
use crate::{Feature, Signal, clock};

/// Beyond this many waiting transactions, callers wait to hand theirs in.
const MAX_WAITING_JOBS: usize = 1024;
/// Whoever falls further behind than this rescans.
const MAX_UNHEARD_SIGNALS: usize = 512;

/// A handle on the database. Clones share its connections.
#[derive(Clone)]
pub struct Store {
    jobs: mpsc::Sender<Box<dyn Job>>,
    shared: Shared,
    standbys: Standbys,
    postgres: Option<Arc<postgres::Address>>,
    /// Is told how long each transaction took, from being handed in to being on disk.
    pub observe: fn(Duration),
}

/// An open transaction. Its methods are the core's operations, and a feature writes its own SQL with the first four.
pub struct Tx<'a> {
    /// When it began.
    pub now: Millis,
    pub db: &'a mut dyn Connection,
    signals: Vec<Signal>,
    pub(crate) features: Features,
}

/// What each transaction takes with it to the driver's thread.
#[derive(Clone)]
pub(crate) struct Shared {
    signals: broadcast::Sender<Signal>,
    features: Features,
    health: Arc<Mutex<health::Health>>,
}

/// All that is built on the core, in the order in which it is called.
pub type Features = &'static [&'static dyn Feature];

impl<'a> Tx<'a> {
    /// For a connection on which the caller has begun a transaction, or only reads.
    pub fn over(db: &'a mut dyn Connection, features: Features) -> Self {
        Self { now: clock::now(), db, signals: Vec::new(), features }
    }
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
        let (started, (job, outcome)) = (Instant::now(), transactions::job(work, &self.shared));
        self.jobs.send(job).await.ok().context(Outage)?;
        outcome.await.context(Outage)?.inspect(|_| (self.observe)(started.elapsed()))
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
        self.shared.signals.subscribe()
    }

    /// Passes on a signal from another process.
    pub fn relay(&self, signal: Signal) {
        announce(&self.shared.signals, signal);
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

    /// Serves a SQLite file on a thread of its own. The caller sees to its migrations.
    pub fn on_sqlite(db: Sqlite, keeper: Box<dyn FileKeeper>, features: Features) -> Result<(Self, Closer)> {
        let (store, queue) = Self::new(None, features);
        let (jobs, thread) = (store.jobs.downgrade(), sqlite::start(db, keeper, queue, store.standbys.clone())?);
        Ok((store, Closer { jobs, thread }))
    }

    /// The same for PostgreSQL, which it connects to at the first transaction.
    pub fn on_postgres(address: postgres::Address, features: Features) -> Result<Self> {
        let address = Arc::new(address);
        let (store, queue) = Self::new(Some(address.clone()), features);
        postgres::start(&address, queue).map(|()| store)
    }

    fn new(postgres: Option<Arc<postgres::Address>>, features: Features) -> (Self, mpsc::Receiver<Box<dyn Job>>) {
        let (jobs, queue) = mpsc::channel(MAX_WAITING_JOBS);
        let shared = Shared { signals: broadcast::Sender::new(MAX_UNHEARD_SIGNALS), features, health: Arc::default() };
        (Self { jobs, shared, standbys: Standbys::default(), postgres, observe: drop }, queue)
    }
}

impl Tx<'_> {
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

pub fn announce(listeners: &broadcast::Sender<Signal>, signal: Signal) {
    if listeners.send(signal).is_err() {
        tracing::trace!("nobody waits for work in this process");
    }
}

fn values<'a>(params: Params<'a>) -> Result<Vec<Value<'a>>> {
    params.iter().map(|param| param.to_sql()).collect()
}
