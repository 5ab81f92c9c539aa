//! Sends one account's deliveries: chunk by chunk, at the platform's pace, with each failure sorted once.

mod deletion;
mod drafts;
mod pacer;
mod parts;

use std::sync::Arc;

use anyhow::Result;
use channels::{Attempt, Channel, Chunk, Error, Outgoing, Upload};
use durable::crash_points::crash_point;
use durable::{Attachment, Capacity, Claimed, Queue, SendCursor, Sending, Sent, Signal, Tx, is_outage};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::pacer::Pacer;
use self::parts::{Part, WHOLE_TEXT_FILE, parts};
use super::{Node, media};
use crate::stored_files::Packed;
use crate::{clock, conversations, stored_files};

pub struct Outbox {
    node: Node,
    account: String,
    channel: Arc<dyn Channel>,
    pacer: Pacer,
}

impl Queue for Outbox {
    type Work = Sending;
    const PURPOSE: &str = "take up unsent messages";

    fn wakes_on(&self, signal: &Signal) -> bool {
        matches!(signal, Signal::Deliveries(account) if *account == self.account)
    }

    fn claim(&self, tx: &mut Tx, capacity: Capacity) -> Result<Claimed<Sending>> {
        tx.claim_deliveries(&self.account, self.node.epoch, capacity)
    }

    /// Whether a delivery has been stopped is in its row, where it outlasts a crash.
    async fn run(&self, sending: Sending, _stop: CancellationToken) -> Result<()> {
        let (id, session, epoch) = (sending.id, sending.session.id, self.node.epoch);
        crash_point("delivery.claimed");
        let mut sender = DeliverySender { outbox: self, stored_trail: sending.send_cursor.clone(), sending };
        let sent = sender.deliver().instrument(tracing::info_span!("delivery", %session, delivery = %id)).await?;
        sender.record("settle a delivery", move |tx| tx.settle_delivery(id, session, epoch, &sent)).await?;
        crash_point("delivery.settled");
        Ok(())
    }
}

impl Outbox {
    pub fn new(node: Node, account: &str, channel: Arc<dyn Channel>) -> Self {
        Self { node, account: account.to_owned(), channel, pacer: Pacer::new() }
    }
}

/// One attempt at one delivery.
struct DeliverySender<'a> {
    outbox: &'a Outbox,
    /// Kept up to date as parts of it arrive.
    sending: Sending,
    stored_trail: SendCursor,
}

impl DeliverySender<'_> {
    async fn deliver(&mut self) -> Result<Sent> {
        if self.sending.stopped {
            return Ok(Sent::Whole { gap: 0 });
        }
        if self.sending.is_draft {
            return Ok(self.show_draft().await);
        }
        if let Err(error) = self.delete_received().await {
            return Ok(self.after_failure(error));
        }
        let Outbox { channel, node, pacer, .. } = self.outbox;
        let (id, epoch, pace) = (self.sending.id, node.epoch, channel.pace(&self.sending.session.at));
        let gap = clock::millis(pace.within_chat);
        let parts = parts(&**channel, &self.sending.delivery);
        let count = parts.len();
        for (index, part) in parts.into_iter().enumerate().skip(self.sending.chunks_sent) {
            let is_last = index + 1 == count;
            if let Err(wait) = pacer.admit(&self.sending.session.at.chat, pace, self.sending.lane).await {
                return Ok(Sent::Paced { delay: clock::millis(wait) + 1 });
            }
            match (self.send_wherever(&part, is_last).await?, &part) {
                (Ok(()), _) => {}
                (Err(Error::Refused(why)), Part::WholeText) => {
                    tracing::warn!("a long message goes in parts, because its file was refused: {why}");
                    self.sending.chunks_sent = index + 1;
                    continue;
                }
                (Err(error), _) => return Ok(self.after_failure(error)),
            }
            crash_point("delivery.sent");
            (self.sending.chunks_sent, self.sending.maybe_sent) = (index + 1, false);
            match part {
                Part::File(file) => {
                    self.record("record a sent file", move |tx| tx.attachment_sent(id, epoch, &file)).await?;
                }
                Part::Text(_) if !is_last => {
                    let goes_on = self.record("record a sent part", move |tx| tx.chunk_sent(id, epoch, index + 1));
                    // It waits for the platform's pace as a row, where it holds no slot and can be stopped.
                    if !goes_on.await? || gap > 0 {
                        return Ok(Sent::Paced { delay: gap });
                    }
                }
                Part::Text(_) | Part::WholeText => break,
            }
        }
        Ok(Sent::Whole { gap })
    }

    /// Follows a chat that has moved, once. The outer error is the store's, and the inner one the platform's.
    async fn send_wherever(&mut self, part: &Part, is_last: bool) -> Result<Result<(), Error>> {
        let chat = match self.send(part, is_last).await {
            Err(Error::Moved { chat }) => chat,
            outcome => return Ok(outcome),
        };
        let Sending { session, delivery, send_cursor, .. } = &mut self.sending;
        let (account, from) = (session.account.clone(), std::mem::replace(&mut session.at.chat, chat.clone()));
        (delivery.reply_to, *send_cursor) = (None, SendCursor::default());
        self.record("follow a moved chat", move |tx| conversations::move_chat(tx, &account, &from, &chat)).await?;
        Ok(self.send(part, is_last).await)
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
            Part::File(file) => self.upload(&media::safe_name(&file.name), self.load(file).await?, &key).await,
            Part::WholeText => self.upload(WHOLE_TEXT_FILE, self.sending.delivery.text.clone().into(), &key).await,
        };
        self.sending.maybe_sent |= matches!(sent, Err(Error::Uncertain(_)));
        self.sending.send_cursor.last_sent = sent?;
        Ok(())
    }

    async fn upload(&self, name: &str, content: Vec<u8>, key: &str) -> Result<Option<String>, Error> {
        let files = self.outbox.channel.files().ok_or_else(|| Error::Refused("this channel takes no files".into()))?;
        let (to, content) = (&self.sending.session.at, &content.into());
        files.upload(&Upload { to, name, content, attempt: self.attempt(key) }).await
    }

    async fn load(&self, file: &Attachment) -> Result<Vec<u8>, Error> {
        let (name, stored) = (media::safe_name(&file.name), file.clone());
        let load = async {
            let packed = self.outbox.node.store.transact(move |tx| stored_files::load(tx, &stored.blob)).await?;
            tokio::task::spawn_blocking(|| packed.map(Packed::unpack).transpose()).await?
        };
        match load.await {
            Ok(Some(content)) => Ok(content),
            Ok(None) => Err(Error::Refused(format!("the copy of {name} was kept for 30 days, and is gone"))),
            Err(error) if is_outage(&error) => Err(Error::Unavailable(format!("could not load {name}: {error:#}"))),
            Err(error) => Err(Error::Refused(format!("could not load {name}: {error:#}"))),
        }
    }

    /// Of the next chunk. The time keeps it apart from the keys of another store with the same bot.
    fn key(&self) -> String {
        let Sending { since, id, chunks_sent, .. } = self.sending;
        format!("{since:x}-{:x}-{:x}", id.0 as u32, chunks_sent as u16)
    }

    fn attempt<'a>(&'a self, key: &'a str) -> Attempt<'a> {
        let Sending { maybe_sent, send_cursor, since, .. } = &self.sending;
        Attempt {
            key,
            maybe_sent: *maybe_sent,
            after: send_cursor.last_sent.as_deref(),
            // A time that lies ahead is from a clock that has since been set back, and the attempt came before that.
            since: clock::system_time(if *since > clock::now() { clock::now() - clock::HOUR } else { *since }),
        }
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
    ) -> Result<T> {
        let (Sending { id, send_cursor, .. }, Node { store, epoch, .. }) = (&self.sending, &self.outbox.node);
        let (id, epoch, changed) = (*id, *epoch, (*send_cursor != self.stored_trail).then(|| send_cursor.clone()));
        self.stored_trail.clone_from(send_cursor);
        let record = move |tx: &mut Tx| {
            changed.iter().try_for_each(|send_cursor| tx.save_send_cursor(id, epoch, send_cursor))?;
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
