//! Sends one account's deliveries: chunk by chunk, at the platform's pace, with each failure sorted once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use channels::{Address, Channel, Error, File, Outgoing};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Node;
use super::dispatcher::Queue;
use crate::clock;
use crate::faults::crash_point;
use crate::store::{Attachment, Claimed, Room, Sending, Sent, Signal, Tx};

pub struct Outbox {
    node: Node,
    account: String,
    channel: Arc<dyn Channel>,
    /// The account's pace allows no send before this.
    next_send: Mutex<Instant>,
    /// The chats that take no send before some time. The store spaces one session's sends, but a chat's threads are
    /// several sessions, and share its pace.
    resting: Mutex<HashMap<String, Instant>>,
}

impl Queue for Outbox {
    type Work = Sending;

    fn wakes_on(&self, signal: &Signal) -> bool {
        matches!(signal, Signal::Deliveries(account) if *account == self.account)
    }

    fn claim(&self, tx: &mut Tx, room: Room) -> Result<Claimed<Sending>> {
        tx.claim_deliveries(&self.account, self.node.epoch, room)
    }

    /// What has been committed is sent, stopped or not.
    async fn run(&self, sending: Sending, _stop: CancellationToken) {
        let (id, session, epoch) = (sending.id, sending.session.id, self.node.epoch);
        crash_point("delivery.claimed");
        let sent = self.deliver(sending).instrument(tracing::info_span!("delivery", session, delivery = id)).await;
        let Some(sent) = sent else { return };
        self.node
            .engine
            .store
            .persist("settle a delivery", move |tx| tx.settle_delivery(id, session, epoch, &sent))
            .await;
        crash_point("delivery.settled");
    }
}

impl Outbox {
    pub fn new(node: Node, account: &str, channel: Arc<dyn Channel>) -> Self {
        Self {
            node,
            account: account.to_owned(),
            channel,
            next_send: Mutex::new(Instant::now()),
            resting: Mutex::default(),
        }
    }

    /// `None` if another node has taken the delivery over.
    async fn deliver(&self, sending: Sending) -> Option<Sent> {
        let Sending { id, session, delivery, chunks_sent, mut maybe_sent, failures } = sending;
        let (store, epoch) = (&self.node.engine.store, self.node.epoch);
        let pace = self.channel.pace(&session.at);
        let whole = Sent::Whole { gap: clock::millis(pace.within_chat) };
        if let Some(attachment) = delivery.file {
            if chunks_sent > 0 {
                return Some(whole);
            }
            self.take_turn(pace.within_account).await;
            let sent = self.deliver_file(id, &session.at, attachment, maybe_sent).await;
            return Some(sent.map_or_else(|error| after_failure(error, failures, maybe_sent), |()| whole));
        }
        let chunks = self.channel.render(&delivery.text);
        for (index, chunk) in chunks.iter().enumerate().skip(chunks_sent) {
            let is_last = index + 1 == chunks.len();
            let message = Outgoing {
                to: &session.at,
                chunk,
                purpose: delivery.purpose,
                plain: false,
                reply_to: delivery.reply_to.as_deref().filter(|_| index == 0),
                buttons: if is_last { &delivery.buttons } else { &[] },
                maybe_sent,
            };
            self.take_turn(pace.within_account).await;
            if let Some(wait) = self.rest(&session.at.chat, pace.within_chat) {
                let cause = "it waits for its turn in the chat".into();
                return Some(Sent::NotYet { delay: clock::millis(wait) + 1, maybe_sent, cause });
            }
            if let Err(error) = self.send(message).await {
                if let Error::RateLimited(pause) = error {
                    self.resting().insert(session.at.chat, Instant::now() + pause);
                }
                return Some(after_failure(error, failures, maybe_sent));
            }
            crash_point("delivery.sent");
            maybe_sent = false;
            if !is_last {
                let is_ours = store.persist("record a sent part", move |tx| tx.chunk_sent(id, epoch, index + 1)).await;
                is_ours.then_some(())?;
                tokio::time::sleep(pace.within_chat).await;
            }
        }
        Some(whole)
    }

    async fn deliver_file(&self, id: i64, to: &Address, attachment: Attachment, maybe_sent: bool) -> Result<(), Error> {
        match self.channel.send_file(to, self.load(&attachment).await?, maybe_sent).await {
            Err(Error::Moved { chat }) => {
                self.channel.send_file(&self.follow(to, chat).await, self.load(&attachment).await?, maybe_sent).await?;
            }
            outcome => outcome?,
        }
        crash_point("delivery.sent");
        let (store, epoch) = (&self.node.engine.store, self.node.epoch);
        store.persist("record a sent file", move |tx| tx.attachment_sent(id, epoch, &attachment)).await;
        Ok(())
    }

    async fn load(&self, attachment: &Attachment) -> Result<File, Error> {
        let (name, attachment) = (attachment.name.clone(), attachment.clone());
        match self.node.engine.store.transact(move |tx| tx.attached(&attachment)).await {
            Ok(Some(content)) => Ok(File { name, content }),
            Ok(None) => Err(Error::Refused(format!("the copy of {name} was kept for 30 days, and is gone"))),
            Err(error) => Err(Error::Unavailable(format!("could not load {name}: {error:#}"))),
        }
    }

    /// Follows a chat that has moved, once.
    async fn send(&self, message: Outgoing<'_>) -> Result<(), Error> {
        let chat = match self.send_in_any_form(message).await {
            Err(Error::Moved { chat }) => chat,
            outcome => return outcome,
        };
        let to = self.follow(message.to, chat).await;
        self.send_in_any_form(Outgoing { to: &to, reply_to: None, ..message }).await
    }

    /// Records that a chat has moved, and returns its new address.
    async fn follow(&self, from: &Address, chat: String) -> Address {
        let to = Address { chat: chat.clone(), thread: from.thread.clone() };
        let (account, from) = (self.account.clone(), from.chat.clone());
        self.node.engine.store.persist("follow a moved chat", move |tx| tx.move_chat(&account, &from, &chat)).await;
        to
    }

    async fn send_in_any_form(&self, message: Outgoing<'_>) -> Result<(), Error> {
        match self.channel.send(&message).await {
            Err(Error::BadMarkup(_)) => self.channel.send(&Outgoing { plain: true, ..message }).await,
            outcome => outcome,
        }
    }

    /// Gives a chat a rest of `gap` from now, or says how much of an earlier one is left.
    fn rest(&self, chat: &str, gap: Duration) -> Option<Duration> {
        let (mut resting, now) = (self.resting(), Instant::now());
        resting.retain(|_, until| *until > now);
        let left = resting.get(chat).map(|until| *until - now);
        if left.is_none() && !gap.is_zero() {
            resting.insert(chat.to_owned(), now + gap);
        }
        left
    }

    fn resting(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.resting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn take_turn(&self, gap: Duration) {
        if gap.is_zero() {
            return;
        }
        let turn = {
            let mut next_send = self.next_send.lock().unwrap_or_else(PoisonError::into_inner);
            let turn = Instant::now().max(*next_send);
            *next_send = turn + gap;
            turn
        };
        tokio::time::sleep_until(turn).await;
    }
}

/// Only a refusal of this very message ends the trying; an outage may last as long as it likes.
fn after_failure(error: Error, failures: u32, maybe_sent: bool) -> Sent {
    let cause = error.to_string();
    if failures == 0 {
        tracing::warn!("could not send: {cause}");
    }
    let delay = clock::backoff(failures);
    match error {
        Error::RateLimited(pause) => Sent::NotYet { delay: clock::millis(pause), maybe_sent, cause },
        Error::Uncertain(_) => Sent::NotYet { delay, maybe_sent: true, cause },
        Error::Unavailable(_) | Error::Account(_) => Sent::NotYet { delay, maybe_sent, cause },
        Error::Refused(_) | Error::BadMarkup(_) | Error::Moved { .. } => Sent::Never { cause },
    }
}
