//! Sends one account's deliveries: chunk by chunk, at the platform's pace, with each failure sorted once.

mod drafts;
mod pacer;

use std::sync::Arc;

use anyhow::Result;
use channels::{Attempt, Channel, Chunk, Error, Outgoing, Upload};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::pacer::Pacer;
use super::dispatcher::Queue;
use super::{Node, media};
use crate::clock;
use crate::faults::crash_point;
use crate::store::{Attachment, Claimed, Delivery, Packed, Room, Sending, Sent, Signal, Trail, Tx};

pub struct Outbox {
    node: Node,
    account: String,
    channel: Arc<dyn Channel>,
    pacer: Pacer,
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
        let mut errand = Errand { outbox: self, stored_trail: sending.trail.clone(), sending };
        let sent = errand.deliver().instrument(tracing::info_span!("delivery", session, delivery = id)).await;
        let Some(sent) = sent else { return };
        errand.record("settle a delivery", move |tx| tx.settle_delivery(id, session, epoch, &sent)).await;
        crash_point("delivery.settled");
    }
}

impl Outbox {
    pub fn new(node: Node, account: &str, channel: Arc<dyn Channel>) -> Self {
        Self { node, account: account.to_owned(), channel, pacer: Pacer::new() }
    }
}

/// One attempt at one delivery.
struct Errand<'a> {
    outbox: &'a Outbox,
    /// Kept up to date as parts of it arrive.
    sending: Sending,
    stored_trail: Trail,
}

impl Errand<'_> {
    /// `None` if another node has taken the delivery over.
    async fn deliver(&mut self) -> Option<Sent> {
        if self.sending.is_draft {
            return Some(self.show_draft().await);
        }
        let Outbox { channel, node, pacer, .. } = self.outbox;
        let (id, epoch, pace) = (self.sending.id, node.epoch, channel.pace(&self.sending.session.at));
        let parts = parts(&**channel, &self.sending.delivery);
        let count = parts.len();
        for (index, part) in parts.into_iter().enumerate().skip(self.sending.chunks_sent) {
            let is_last = index + 1 == count;
            if let Err(wait) = pacer.admit(&self.sending.session.at.chat, pace, self.sending.lane).await {
                return Some(Sent::Paced { delay: clock::millis(wait) + 1 });
            }
            if let Err(error) = self.send_wherever(&part, is_last).await {
                return Some(self.after_failure(error));
            }
            crash_point("delivery.sent");
            (self.sending.chunks_sent, self.sending.maybe_sent) = (index + 1, false);
            if let Part::File(file) = part {
                self.record("record a sent file", move |tx| tx.attachment_sent(id, epoch, &file)).await;
            } else if !is_last {
                self.record("record a sent part", move |tx| tx.chunk_sent(id, epoch, index + 1)).await.then_some(())?;
                tokio::time::sleep(pace.within_chat).await;
            }
        }
        Some(Sent::Whole { gap: clock::millis(pace.within_chat) })
    }

    /// Follows a chat that has moved, once.
    async fn send_wherever(&mut self, part: &Part, is_last: bool) -> Result<(), Error> {
        let chat = match self.send(part, is_last).await {
            Err(Error::Moved { chat }) => chat,
            outcome => return outcome,
        };
        let Sending { session, delivery, trail, .. } = &mut self.sending;
        let (account, from) = (session.account.clone(), std::mem::replace(&mut session.at.chat, chat.clone()));
        (delivery.reply_to, *trail) = (None, Trail::default());
        self.record("follow a moved chat", move |tx| tx.move_chat(&account, &from, &chat)).await;
        self.send(part, is_last).await
    }

    async fn send(&mut self, part: &Part, is_last: bool) -> Result<(), Error> {
        if self.replace_draft(part).await? {
            return Ok(());
        }
        let (channel, key) = (&self.outbox.channel, self.key());
        let sent = match part {
            Part::Text(chunk) => {
                in_any_form(self.outgoing(chunk, &key, is_last), |message| async move { channel.send(&message).await })
                    .await
            }
            Part::File(file) => self.upload(file, &key).await,
        };
        self.sending.maybe_sent |= matches!(sent, Err(Error::Uncertain(_)));
        self.sending.trail.last_sent = sent?;
        Ok(())
    }

    async fn upload(&self, file: &Attachment, key: &str) -> Result<Option<String>, Error> {
        let files = self.outbox.channel.files().ok_or_else(|| Error::Refused("this channel takes no files".into()))?;
        let name = &media::safe_name(&file.name);
        let stored = file.clone();
        let load = async {
            let packed = self.outbox.node.store.transact(move |tx| tx.attached(&stored)).await?;
            tokio::task::spawn_blocking(|| packed.map(Packed::unpack).transpose()).await?
        };
        let content = &match load.await {
            Ok(Some(content)) => content.into(),
            Ok(None) => return Err(Error::Refused(format!("the copy of {name} was kept for 30 days, and is gone"))),
            Err(error) => return Err(Error::Unavailable(format!("could not load {name}: {error:#}"))),
        };
        files.upload(&Upload { to: &self.sending.session.at, name, content, attempt: self.attempt(key) }).await
    }

    /// Of the next chunk. The time keeps it apart from the keys of another store with the same bot.
    fn key(&self) -> String {
        let Sending { since, id, chunks_sent, .. } = self.sending;
        format!("{since:x}-{:x}-{:x}", id as u32, chunks_sent as u16)
    }

    fn attempt<'a>(&'a self, key: &'a str) -> Attempt<'a> {
        let Sending { maybe_sent, trail, since, .. } = &self.sending;
        Attempt { key, maybe_sent: *maybe_sent, after: trail.last_sent.as_deref(), since: clock::system_time(*since) }
    }

    fn outgoing<'a>(&'a self, chunk: &'a Chunk, key: &'a str, is_last: bool) -> Outgoing<'a> {
        let Sending { session, delivery, chunks_sent, .. } = &self.sending;
        Outgoing {
            to: &session.at,
            chunk,
            purpose: delivery.purpose,
            plain: false,
            reply_to: delivery.reply_to.as_deref().filter(|_| *chunks_sent == 0),
            buttons: if is_last { &delivery.buttons } else { &[] },
            attempt: self.attempt(key),
        }
    }

    /// Commits `work`, and with it the trail if that has changed.
    async fn record<T: Send + 'static>(
        &mut self,
        what: &'static str,
        work: impl Fn(&mut Tx) -> Result<T> + Send + Sync + 'static,
    ) -> T {
        let (Sending { id, trail, .. }, Node { store, epoch, .. }) = (&self.sending, &self.outbox.node);
        let (id, epoch, changed) = (*id, *epoch, (*trail != self.stored_trail).then(|| trail.clone()));
        self.stored_trail.clone_from(trail);
        let record = move |tx: &mut Tx| {
            changed.iter().try_for_each(|trail| tx.leave_trail(id, epoch, trail))?;
            work(tx)
        };
        store.persist(what, record).await
    }

    /// Only a refusal of this very message ends the trying; an outage may last as long as it likes.
    fn after_failure(&self, error: Error) -> Sent {
        let (Sending { failures, maybe_sent, .. }, cause) = (&self.sending, error.to_string());
        if *failures == 0 {
            tracing::warn!("could not send: {cause}");
        }
        let delay = match error {
            Error::RateLimited(pause) => {
                self.outbox.pacer.rest(&self.sending.session.at.chat, pause);
                clock::millis(pause)
            }
            Error::Unavailable(_) | Error::Uncertain(_) => clock::backoff(*failures),
            Error::Account(_) => clock::long_backoff(*failures),
            Error::Refused(_) | Error::BadMarkup(_) | Error::Moved { .. } => return Sent::Never { cause },
        };
        Sent::NotYet { delay, maybe_sent: *maybe_sent, cause }
    }
}

/// What one message on the platform holds.
enum Part {
    Text(Chunk),
    File(Attachment),
}

fn parts(channel: &dyn Channel, delivery: &Delivery) -> Vec<Part> {
    let text = |markdown: &str| channel.render(markdown).into_iter().map(Part::Text).collect();
    match (&delivery.file, channel.files().map(|files| files.limits().upload)) {
        (None, _) => text(&delivery.text),
        (Some(_), None) if !delivery.text.is_empty() => text(&delivery.text),
        (Some(file), Some(limit)) if file.bytes as u64 > limit => {
            let (name, limit) = (media::safe_name(&file.name), media::size(limit));
            text(&format!("I could not send `{name}`: it is over this chat's limit of {limit}."))
        }
        (Some(file), _) => vec![Part::File(file.clone())],
    }
}

/// Tries the markup, and then plain text.
async fn in_any_form<'a, T, F>(message: Outgoing<'a>, send: impl Fn(Outgoing<'a>) -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    match send(message).await {
        Err(Error::BadMarkup(_)) => send(Outgoing { plain: true, ..message }).await,
        outcome => outcome,
    }
}
