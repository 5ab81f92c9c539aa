//! One run of the engine, under one epoch: from joining the store to leaving it or being taken for dead.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use channels::Channel;
use durable::{Epoch, LEASE, Signal, Store, dispatch, wait_for};
use futures_util::future::try_join4;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Engine;
use super::compaction::Compactions;
use super::learning::Lessons;
use super::outbox::Outbox;
use super::runner::Calls;
use super::step::Steps;
use crate::clock;
use crate::clock::SECOND;

const RENEW_EVERY: Duration = Duration::from_millis(LEASE as u64 / 4);
const MAX_CALLS: usize = 256;
const MAX_COMPACTIONS: usize = 16;
const MAX_LESSONS: usize = 4;
const MAX_SENDS_PER_ACCOUNT: usize = 64;

#[derive(Clone)]
pub struct Node {
    engines: watch::Receiver<Arc<Engine>>,
    pub store: Store,
    pub epoch: Epoch,
    /// Fires when steps and calls have drained, so that what they committed last is still sent.
    pub drained: CancellationToken,
}

impl Node {
    pub fn new(engines: watch::Receiver<Arc<Engine>>, epoch: Epoch) -> Self {
        let store = engines.borrow().store.clone();
        Self { engines, store, epoch, drained: CancellationToken::new() }
    }

    /// That of the config now in force. A step, a call or a request keeps the one that it began with; whatever lasts
    /// longer asks anew each time.
    pub fn engine(&self) -> Arc<Engine> {
        self.engines.borrow().clone()
    }

    /// Returns once a reload has replaced `engine`.
    pub async fn outlives(&self, engine: &Arc<Engine>) {
        self.until(|now| !std::ptr::eq(now, &**engine)).await;
    }

    /// Returns once the engine is one of which `holds` is true.
    pub async fn until(&self, holds: impl Fn(&Engine) -> bool) {
        if self.engines.clone().wait_for(|engine| holds(engine)).await.is_err() {
            pending().await
        }
    }

    /// Begins `work` again with each new engine.
    async fn with_each_engine(&self, work: impl AsyncFn(&Engine) -> Infallible) -> Infallible {
        loop {
            let engine = self.engine();
            tokio::select! {
                never = work(&engine) => match never {},
                () = self.outlives(&engine) => {}
            }
        }
    }

    /// Runs steps, calls and timers until `closing`. After an error the epoch is spent.
    pub async fn work(&self, closing: &CancellationToken) -> Result<()> {
        let store = &self.store;
        let steps = dispatch(Steps(self.clone()), store, self.engine().config.limits.max_slices, closing);
        let calls = dispatch(Calls(self.clone()), store, MAX_CALLS, closing);
        let compactions = dispatch(Compactions(self.clone()), store, MAX_COMPACTIONS, closing);
        let lessons = dispatch(Lessons(self.clone()), store, MAX_LESSONS, closing);
        tokio::select! {
            drained = try_join4(steps, calls, compactions, lessons) => drained?,
            never = self.with_each_engine(async |engine| engine.memory.flush_when_told().await) => match never {},
            never = self.with_each_engine(async |engine| engine.memory.purge_when_told().await) => match never {},
            never = self.with_each_engine(Engine::notify_servers) => match never {},
            never = self.with_each_engine(Engine::install_skills_when_told) => match never {},
            never = self.fire_timers() => match never {},
            never = store.hear_other_nodes() => match never {},
            lost = self.keep_lease(), if store.is_shared() => match lost? {},
        };
        self.drained.cancel();
        Ok(())
    }

    /// Sends the deliveries of an account that this node holds, until `closing`.
    pub async fn send(&self, account: &str, channel: Arc<dyn Channel>, closing: &CancellationToken) -> Result<()> {
        dispatch(Outbox::new(self.clone(), account, channel), &self.store, MAX_SENDS_PER_ACCOUNT, closing).await
    }

    /// Waits until no other node holds the account, and takes it. False if one holds on for longer than `patience`.
    pub async fn hold(&self, account: &str, patience: Option<Duration>) -> bool {
        const HOLDING: &str = "take a channel account";
        let (store, epoch) = (&self.store, self.epoch);
        let mut signals = store.signals();
        let deadline = patience.map(|patience| clock::now() + clock::millis(patience));
        loop {
            let account = account.to_owned();
            // Never cut short, since it would commit all the same.
            let held = store.persist(HOLDING, move |tx| tx.hold_account(&account, epoch)).await;
            store.report(HOLDING, &held);
            match held {
                Ok(true) => return true,
                Ok(false) => {}
                Err(_reported) => {
                    clock::sleep(SECOND).await;
                    continue;
                }
            }
            tokio::select! {
                biased;
                () = wait_for(&mut signals, &Signal::Nodes) => {}
                () = clock::sleep_until(deadline) => return false,
            }
        }
    }

    async fn fire_timers(&self) -> Infallible {
        let store = &self.store;
        let (mut signals, mut watch) = (store.signals(), clock::Watch::start());
        loop {
            if watch.take_step_back() {
                store.persist_or_log("follow a clock that was set back", |tx| tx.follow_clock()).await;
            }
            // Whatever has been signalled so far is about to be seen.
            signals = signals.resubscribe();
            let engine = self.engine();
            let fired = store.transact(move |tx| tx.fire_timers(|tx, key| engine.fire_task_timer(tx, key))).await;
            store.report("fire timers", &fired);
            let next = fired.unwrap_or_else(|_reported| Some(clock::now() + SECOND));
            tokio::select! {
                () = watch.sleep_until(next) => {}
                () = wait_for(&mut signals, &Signal::Timers) => {}
            }
        }
    }

    /// Renews the lease, takes a fair share of the shards, and recovers the work of nodes that have stopped renewing.
    async fn keep_lease(&self) -> Result<Infallible> {
        let (store, epoch) = (&self.store, self.epoch);
        let mut signals = store.signals();
        let (mut in_touch_since, mut renewed_at) = (Instant::now(), Instant::now());
        loop {
            // When the database was away every lease lapsed, so the others get their time to renew first.
            let may_evict = in_touch_since.elapsed() > 2 * RENEW_EVERY;
            let renewed = store.transact(move |tx| tx.renew(epoch)).await;
            store.report("renew this node's lease", &renewed);
            match renewed {
                Ok(true) if renewed_at.elapsed() > 2 * RENEW_EVERY => in_touch_since = Instant::now(),
                Ok(true) if may_evict => {
                    store.report("look for dead nodes", &store.transact(|tx| tx.evict_lapsed()).await)
                }
                Ok(true) => {}
                Ok(false) => bail!("its lease ran out, and other nodes have taken over its work"),
                Err(_reported) => {
                    clock::sleep(SECOND / 2).await;
                    in_touch_since = Instant::now();
                    continue;
                }
            }
            renewed_at = Instant::now();
            tokio::select! {
                () = tokio::time::sleep(RENEW_EVERY) => {}
                () = wait_for(&mut signals, &Signal::Nodes) => {}
            }
        }
    }
}
