//! Empties a queue: claims what is due while there is room, and runs each row as a task of its own.
//!
//! It sleeps until a commit signals, a task ends or the next row falls due. Waiting work is rows, never memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::broadcast::error::RecvError;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::clock::{self, Millis, SECOND};
use crate::store::{Claimed, Room, Signal, Store, Ticket, Tx};

/// How long running work may take to end once the node is closing.
const DRAIN: Duration = Duration::from_secs(3);
/// The most that the rows which one queue is running may hold.
const MAX_BYTES: usize = 64 << 20;
const AT_ONCE: Option<Millis> = Some(0);

pub trait Queue: Send + Sync + 'static {
    type Work: Send + 'static;

    fn wakes_on(&self, signal: &Signal) -> bool;

    fn claim(&self, tx: &mut Tx, room: Room) -> Result<Claimed<Self::Work>>;

    /// Must end by releasing the claim. `stop` fires when someone stops the work's session.
    fn run(&self, work: Self::Work, stop: CancellationToken) -> impl Future<Output = ()> + Send;
}

/// Runs until `closing`. An error means that a task panicked, and has left its claim for recovery.
pub async fn dispatch(queue: impl Queue, store: &Store, slots: usize, closing: &CancellationToken) -> Result<()> {
    let queue = Arc::new(queue);
    let mut signals = store.signals();
    let mut room = Room::new(slots, MAX_BYTES);
    let mut tasks = JoinSet::new();
    let mut running = HashMap::<_, (Ticket, CancellationToken)>::new();
    let (mut next_claim, mut left_due) = (AT_ONCE, false);
    loop {
        // In this order, so that one claim answers every signal and every ending so far.
        tokio::select! {
            biased;
            signal = signals.recv() => match signal {
                Ok(Signal::Stop { session, version }) => running
                    .values()
                    .filter(|(ticket, _)| ticket.session == session && ticket.version < version)
                    .for_each(|(_, stop)| stop.cancel()),
                Ok(signal) if signal != Signal::Rescan && !queue.wakes_on(&signal) => {}
                Ok(_) | Err(RecvError::Lagged(_)) => next_claim = AT_ONCE,
                Err(RecvError::Closed) => break,
            },
            Some(ended) = tasks.join_next_with_id() => {
                let (task, ()) = ended.context("a task failed; this is a bug")?;
                running.remove(&task).into_iter().for_each(|(ticket, _)| room.leave(ticket));
                next_claim = if left_due { AT_ONCE } else { next_claim };
            }
            () = clock::sleep_until(next_claim) => {
                let claimed = claim(&queue, store, room).await;
                left_due = claimed.left_due;
                next_claim = if left_due && !claimed.work.is_empty() { AT_ONCE } else { claimed.next_due };
                for (ticket, work) in claimed.work {
                    let (queue, stop) = (queue.clone(), CancellationToken::new());
                    let stopped = stop.clone();
                    let task = tasks.spawn(async move { queue.run(work, stopped).await });
                    running.insert(task.id(), (ticket, stop));
                    room.enter(ticket);
                }
                if closing.is_cancelled() {
                    break;
                }
            }
            () = closing.cancelled() => break,
        }
    }
    drain(tasks).await
}

async fn claim<Q: Queue>(queue: &Arc<Q>, store: &Store, room: Room) -> Claimed<Q::Work> {
    let queue = queue.clone();
    store.transact(move |tx| queue.claim(tx, room)).await.unwrap_or_else(|error| {
        store.complain("claim work", &error);
        Claimed::none_until(room, clock::now() + SECOND)
    })
}

async fn drain(mut tasks: JoinSet<()>) -> Result<()> {
    let deadline = tokio::time::Instant::now() + DRAIN;
    while let Ok(Some(ended)) = tokio::time::timeout_at(deadline, tasks.join_next()).await {
        ended.context("a task failed; this is a bug")?;
    }
    tasks.shutdown().await;
    Ok(())
}
