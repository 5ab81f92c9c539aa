//! A transaction that waits for a signal. SQLite's writer runs it in the very commit that sends the signal, so accepting
//! a message and claiming its step cost one fsync between them, and so do a reply and its delivery's claim.

use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::faults::Outage;
use super::transactions::Job;
use super::{Store, Tx};
use crate::Signal;
use crate::store::transactions;
use crate::sync::locked;

/// Dropping it before it has begun withdraws it.
pub struct Standby<T> {
    waiter: Arc<Waiter>,
    outcome: oneshot::Receiver<Result<T>>,
}

struct Waiter {
    wakes_on: Box<dyn Fn(&Signal) -> bool + Send + Sync>,
    /// Whoever takes it sees to it that it runs.
    job: Mutex<Option<Box<dyn Job>>>,
}

#[derive(Clone, Default)]
pub struct Standbys(Arc<Mutex<Vec<Weak<Waiter>>>>);

impl<T> Standby<T> {
    /// Returns once it has run. Safe to cancel.
    pub async fn outcome(&mut self) -> Result<T> {
        (&mut self.outcome).await.context(Outage)?
    }

    pub async fn run_now(&mut self, store: &Store) -> Result<T> {
        let job = locked(&self.waiter.job).take();
        if let Some(job) = job {
            store.jobs.send(job).await.ok().context(Outage)?;
        }
        self.outcome().await
    }
}

impl Standbys {
    pub(crate) fn woken_by(&self, signals: &[Signal]) -> Vec<Box<dyn Job>> {
        let waiters: Vec<_> = locked(&self.0).iter().filter_map(Weak::upgrade).collect();
        let woken = waiters.iter().filter(|waiter| signals.iter().any(&waiter.wakes_on));
        woken.filter_map(|waiter| locked(&waiter.job).take()).collect()
    }
}

impl Store {
    /// No signal is sure to wake it, so the caller listens too, and then calls [`Standby::run_now`].
    pub(crate) fn stand_by<T, F>(
        &self,
        wakes_on: impl Fn(&Signal) -> bool + Send + Sync + 'static,
        work: F,
    ) -> Standby<T>
    where
        T: Send + 'static,
        F: Fn(&mut Tx) -> Result<T> + Send + 'static,
    {
        let (job, outcome) = transactions::job(Box::new(work), &self.shared);
        let waiter = Arc::new(Waiter { wakes_on: Box::new(wakes_on), job: Mutex::new(Some(job)) });
        let mut waiters = locked(&self.standbys.0);
        waiters.retain(|waiter| waiter.strong_count() > 0);
        waiters.push(Arc::downgrade(&waiter));
        Standby { waiter, outcome }
    }
}
