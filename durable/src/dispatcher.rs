//! Empties a queue: claims what is due while there is room, and runs each row as a task of its own.
//!
//! It sleeps until a commit signals, a task ends or the next row falls due. Waiting work is rows, never memory.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::FutureExt;
use tokio::sync::broadcast::error::RecvError;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::clock::{Millis, SECOND};
use crate::sync::locked;
use crate::{Capacity, Claimed, Culprit, Permit, Signal, Standby, Store, Tx, clock};

/// How long running work may take to end once the node is closing.
const DRAIN: Duration = Duration::from_secs(3);
/// The most that the rows which one queue is running may hold.
pub const MAX_BYTES: usize = 64 << 20;
const AT_ONCE: Option<Millis> = Some(0);

pub trait Queue: Send + Sync + 'static {
    type Work: Send + 'static;
    /// Completes "cannot …" when its claims fail.
    const PURPOSE: &'static str;

    fn wakes_on(&self, signal: &Signal) -> bool;

    /// How many rows may run at once, where the config sets that.
    fn slots(&self) -> Option<usize> {
        None
    }

    fn claim(&self, tx: &mut Tx, capacity: Capacity) -> Result<Claimed<Self::Work>>;

    /// Must end by releasing the claim, or else with an error, which parks the row. `stop` fires when someone stops the
    /// work's session.
    fn run(&self, work: Self::Work, stop: CancellationToken) -> impl Future<Output = Result<()>> + Send;
}

/// What the loop shares with its tasks, and with its claim on the store's thread.
struct Dispatcher<Q> {
    queue: Q,
    capacity: Mutex<Capacity>,
}

impl<Q: Queue> Dispatcher<Q> {
    fn capacity(&self) -> MutexGuard<'_, Capacity> {
        locked(&self.capacity)
    }

    async fn run(self: Arc<Self>, store: Store, permit: Permit, work: Q::Work, stop: CancellationToken) -> Result<()> {
        let ran = AssertUnwindSafe(self.queue.run(work, stop)).catch_unwind().await;
        let Err(error) = ran.unwrap_or_else(|_| Err(anyhow!("its work panicked; this is a bug"))) else {
            return Ok(());
        };
        // A transaction that blames a row has it parked, and then runs again and finds it released.
        let cause = format!("{error:#}");
        tracing::debug!("{} failed: {cause}", permit.row);
        let park = move |tx: &mut Tx| match tx.is_claimed(&permit)? {
            true => Err(permit.row.clone().blame(anyhow!(cause.clone()))),
            false => Ok(()),
        };
        store.persist("set failed work aside", park).await
    }

    fn stand_by(self: &Arc<Self>, store: &Store) -> Standby<Claimed<Q::Work>> {
        let (listener, claimer) = (self.clone(), self.clone());
        let claim = move |tx: &mut Tx| {
            let capacity = claimer.capacity().clone();
            claimer.queue.claim(tx, capacity)
        };
        store.stand_by(move |signal| listener.queue.wakes_on(signal), claim)
    }
}

/// Runs until `closing`. An error means that a row could not even be parked, and has kept its claim for recovery.
pub async fn dispatch<Q: Queue>(queue: Q, store: &Store, slots: usize, closing: &CancellationToken) -> Result<()> {
    let dispatcher = Arc::new(Dispatcher { queue, capacity: Mutex::new(Capacity::new(slots, MAX_BYTES)) });
    let mut signals = store.signals();
    let mut tasks = JoinSet::new();
    let mut running = HashMap::<_, (Permit, CancellationToken)>::new();
    let (mut next_claim, mut left_due, mut made_room) = (AT_ONCE, false, false);
    let (mut claim, mut watch) = (dispatcher.stand_by(store), clock::Watch::start());
    loop {
        // In this order, so that a stop finds its task, and one claim answers every signal and every ending so far.
        let claimed = tokio::select! {
            biased;
            claimed = claim.outcome() => claimed,
            signal = signals.recv() => {
                dispatcher.queue.slots().into_iter().for_each(|slots| dispatcher.capacity().set_slots(slots));
                match signal {
                    Ok(signal @ (Signal::Stop { .. } | Signal::VoidStep { .. })) => running
                        .values()
                        .filter(|(permit, _)| is_stopped_by(&signal, permit))
                        .for_each(|(_, stop)| stop.cancel()),
                    Ok(signal) if signal != Signal::Rescan && !dispatcher.queue.wakes_on(&signal) => {}
                    Ok(_) if dispatcher.capacity().is_full() => left_due = true,
                    Ok(_) | Err(RecvError::Lagged(_)) => next_claim = AT_ONCE,
                    Err(RecvError::Closed) => break,
                }
                continue;
            }
            Some(ended) = tasks.join_next_with_id() => {
                let (task, released) = ended.context("a task failed; this is a bug")?;
                released?;
                running.remove(&task).into_iter().for_each(|(permit, _)| dispatcher.capacity().leave(&permit));
                (next_claim, made_room) = (if left_due { AT_ONCE } else { next_claim }, true);
                continue;
            }
            () = watch.sleep_until(next_claim) => claim.run_now(store).await,
            // The claim may have begun by itself, and what it took must be run.
            () = closing.cancelled() => claim.run_now(store).await,
        };
        store.report(Q::PURPOSE, &claimed);
        let claimed = claimed.unwrap_or_else(|_reported| Claimed::none_until(clock::now() + SECOND));
        left_due = claimed.left_due;
        let may_fit_more = std::mem::take(&mut made_room) || !claimed.work.is_empty();
        next_claim = if left_due && may_fit_more { AT_ONCE } else { claimed.next_due };
        for (permit, work) in claimed.work {
            dispatcher.capacity().enter(&permit);
            let stop = CancellationToken::new();
            let task = tasks.spawn(dispatcher.clone().run(store.clone(), permit.clone(), work, stop.clone()));
            running.insert(task.id(), (permit, stop));
        }
        if closing.is_cancelled() {
            break;
        }
        if watch.take_step_back() {
            store.persist_or_log("follow a clock that was set back", |tx| tx.follow_clock()).await;
        }
        claim = dispatcher.stand_by(store);
    }
    drain(tasks).await
}

fn is_stopped_by(signal: &Signal, permit: &Permit) -> bool {
    match (signal, &permit.row) {
        (Signal::Stop { session, version }, _) | (Signal::VoidStep { session, version }, Culprit::Session(_)) => {
            permit.session == *session && permit.version < *version
        }
        _ => false,
    }
}

async fn drain(mut tasks: JoinSet<Result<()>>) -> Result<()> {
    let deadline = tokio::time::Instant::now() + DRAIN;
    while let Ok(Some(ended)) = tokio::time::timeout_at(deadline, tasks.join_next()).await {
        ended.context("a task failed; this is a bug")??;
    }
    tasks.shutdown().await;
    Ok(())
}
