//! PostgreSQL: a pool of threads, each with a connection, runs transactions side by side.
//!
//! A caller always learns whether its transaction committed. If the connection breaks during the commit, the worker
//! waits for the database and reads the receipt that the transaction wrote.

pub(crate) mod address;
pub(crate) mod client;
pub(crate) mod dialect;
pub(crate) mod listen;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::mpsc;
use tokio_postgres::error::SqlState;

pub use self::address::Address;
use self::client::Client;
pub use self::listen::listen;
use super::faults::Outage;
use super::transactions::{Job, commit_alone};
use crate::Signal;
use crate::sql::{Connection, Value};
use crate::sync::locked;

const POOL_SIZE: usize = 8;
/// For a transaction that lost a race for locks, or its connection.
const MAX_ATTEMPTS: u32 = 10;
/// The server refuses a longer notification.
const MAX_PAYLOAD: usize = 7900;

pub struct Worker {
    address: Arc<Address>,
    client: Option<Client>,
    /// With `serial`, it names the worker's latest transaction in the table of receipts.
    name: String,
    serial: i64,
}

impl Worker {
    fn commit(&mut self, job: &mut dyn Job) -> Result<()> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let mut client = self.client.take().map_or_else(|| Client::connect(&self.address), Ok).context(Outage)?;
            let outcome = self.attempt(&mut client, job);
            let is_sound = outcome.is_ok() || client.batch("ROLLBACK").is_ok();
            self.client = is_sound.then_some(client);
            match outcome {
                Err(error) if attempts < MAX_ATTEMPTS && (!is_sound || lost_a_race(&error)) => {
                    tracing::debug!("running a transaction again: {error:#}");
                }
                Err(error) if !is_sound => return Err(error.context(Outage)),
                outcome => return outcome,
            }
        }
    }

    fn attempt(&mut self, client: &mut Client, job: &mut dyn Job) -> Result<()> {
        client.batch("BEGIN ISOLATION LEVEL READ COMMITTED")?;
        let payload = self.payload(job.run(client)?)?;
        self.serial += 1;
        let seal = "WITH receipt AS (
                INSERT INTO receipts SELECT ?1, ?2, now() WHERE pg_current_xact_id_if_assigned() IS NOT NULL
                ON CONFLICT (worker) DO UPDATE SET serial = excluded.serial, at = now())
            SELECT pg_notify(md5(current_schema()), ?3) WHERE ?3 <> ''";
        client
            .execute(seal, &[Value::Text((&self.name).into()), Value::Int(self.serial), Value::Text(payload.into())])?;
        client.batch("COMMIT").or_else(|error| if self.has_committed() { Ok(()) } else { Err(error) })
    }

    /// What the other nodes are told; empty if there is nothing.
    fn payload(&self, signals: &[Signal]) -> Result<String> {
        if signals.is_empty() {
            return Ok(String::new());
        }
        let payload = serde_json::to_string(&(self.address.origin, signals))?;
        if payload.len() > MAX_PAYLOAD { self.payload(&[Signal::Rescan]) } else { Ok(payload) }
    }

    /// Writing to the receipt's row, and not just reading it, waits for a commit that is still under way.
    fn has_committed(&self) -> bool {
        let read = "INSERT INTO receipts VALUES (?1, 0, now()) ON CONFLICT (worker) DO UPDATE SET at = now()
                    RETURNING serial";
        let name = [Value::Text((&self.name).into())];
        loop {
            match Client::connect(&self.address).and_then(|mut client| client.query(read, &name)) {
                Ok(serial) => return serial == [Value::Int(self.serial)],
                Err(error) => tracing::debug!("could not learn whether a transaction committed: {error:#}"),
            }
            std::thread::sleep(Duration::from_millis(250));
        }
    }
}

/// Serves `queue` until it closes. Connections are made as they are needed.
pub fn start(address: &Arc<Address>, queue: mpsc::Receiver<Box<dyn Job>>) -> Result<()> {
    let queue = Arc::new(Mutex::new(queue));
    for number in 0..POOL_SIZE {
        let name = format!("{}/{number}", address.origin);
        let mut worker = Worker { address: address.clone(), client: None, name, serial: 0 };
        let queue = queue.clone();
        let next = move || locked(&queue).blocking_recv();
        let serve = move || {
            while let Some(job) = next() {
                commit_alone(job, |job| worker.commit(job));
            }
        };
        std::thread::Builder::new().name("store".into()).spawn(serve).context("could not start the store's threads")?;
    }
    Ok(())
}

/// The classes of a row's faults are: too many rows, bad data, a broken constraint, too large, and damage.
pub fn is_outage(error: &tokio_postgres::Error) -> bool {
    let is_of_a_row = |code: &SqlState| ["21", "22", "23", "54", "XX"].iter().any(|it| code.code().starts_with(it));
    error.code().map_or(error.is_closed(), |code| !is_of_a_row(code))
}

fn lost_a_race(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(tokio_postgres::Error::code);
    code.is_some_and(|code| [SqlState::T_R_DEADLOCK_DETECTED, SqlState::LOCK_NOT_AVAILABLE].contains(code))
}
