//! A draft in the chat: posting it, changing it, and putting the next message in its place.

use channels::{Drafts, Error, Purpose};
use durable::crash_points::crash_point;
use durable::{Lane, PostedDraft, Sending, Sent};

use super::{DeliverySender, Outbox, Part, in_any_form};
use crate::clock::{Millis, SECOND};

/// An edit makes no sound, so after this long, when the person has looked away, the answer comes as a new message.
const WATCHED_FOR: Millis = 90 * SECOND;

impl DeliverySender<'_> {
    /// A draft is not worth a second attempt, unless it may be in the chat without our knowing its id.
    pub(super) async fn show_draft(&mut self) -> Sent {
        let Some(drafts) = self.outbox.channel.drafts() else { return Sent::Whole { gap: 0 } };
        let (Outbox { channel, pacer, .. }, at) = (self.outbox, self.sending.session.at.clone());
        let style = drafts.style(&at);
        self.sending.maybe_sent &= self.sending.send_cursor.draft.is_none();
        let may_be_dropped = !self.sending.maybe_sent && !self.sending.delivery.text.is_empty();
        if may_be_dropped && !pacer.admit_draft(&at.chat, style.pace.within_account) {
            return Sent::Whole { gap: 0 };
        }
        pacer.rest(&at.chat, channel.pace(&at).within_chat);
        match self.change_draft(drafts).await {
            Ok(()) => {}
            Err(error) if self.sending.maybe_sent && !is_final(&error) => return self.after_failure(error),
            Err(Error::RateLimited(pause)) => pacer.rest(&at.chat, pause),
            Err(error) => tracing::debug!("could not show a draft: {error}"),
        }
        Sent::Whole { gap: 0 }
    }

    /// Only the first chunk is shown: it takes longer to read than the rest takes to write.
    async fn change_draft(&mut self, drafts: &dyn Drafts) -> Result<(), Error> {
        let Sending { session, delivery, send_cursor, since, .. } = &self.sending;
        let Some(chunk) = self.outbox.channel.render(&delivery.text).into_iter().next() else {
            return self.remove_draft(drafts).await;
        };
        if let Some(PostedDraft { id, .. }) = &send_cursor.draft {
            return drafts.edit(&session.at, id, &chunk).await;
        }
        let (reply_to, since, may_have_twin) = (delivery.reply_to.clone(), *since, self.sending.maybe_sent);
        let posted = drafts.post(&self.outgoing(&chunk, &self.key(), false)).await;
        crash_point("draft.posted");
        self.sending.maybe_sent |= matches!(posted, Err(Error::Uncertain(_)));
        let (id, send_cursor) = (posted?, &mut self.sending.send_cursor);
        (send_cursor.last_sent, send_cursor.draft) =
            (Some(id.clone()), Some(PostedDraft { id, reply_to, since, may_have_twin }));
        Ok(())
    }

    /// Turns the draft into `part` if it was a draft of that, and says so. Any other draft is removed. The choice is
    /// the same in every attempt.
    pub(super) async fn replace_draft(&mut self, part: &Part) -> Result<bool, Error> {
        // A twin may hold these very words, so they go as a message that can be marked as a repeat.
        self.sending.maybe_sent |= self.sending.send_cursor.draft.as_ref().is_some_and(|draft| draft.may_have_twin);
        let Sending { delivery, send_cursor, since, lane, .. } = &self.sending;
        let (Some(draft), Some(drafts)) = (&send_cursor.draft, self.outbox.channel.drafts()) else { return Ok(false) };
        let is_its_draft = matches!(delivery.purpose, Purpose::Answer | Purpose::Progress | Purpose::Failure)
            && *lane == Lane::People
            && delivery.reply_to == draft.reply_to
            && delivery.buttons.is_empty()
            && !draft.may_have_twin
            && since - draft.since < WATCHED_FOR;
        if is_its_draft && let Part::Text(chunk) = part {
            let finish = |message| async move { drafts.finish(&draft.id, &message).await };
            match in_any_form(self.outgoing(chunk, &self.key(), false), finish).await {
                Ok(()) => return Ok(self.sending.send_cursor.draft.take().is_some()),
                Err(Error::Refused(why) | Error::BadMarkup(why)) => tracing::debug!("could not finish a draft: {why}"),
                Err(error) => return Err(error),
            }
        }
        self.remove_draft(drafts).await.map(|()| false)
    }

    async fn remove_draft(&mut self, drafts: &dyn Drafts) -> Result<(), Error> {
        let Sending { session, send_cursor, .. } = &mut self.sending;
        let Some(draft) = &send_cursor.draft else { return Ok(()) };
        match drafts.remove(&session.at, &draft.id).await {
            Err(error) if is_final(&error) => tracing::debug!("could not remove a draft: {error}"),
            outcome => outcome?,
        }
        send_cursor.draft = None;
        Ok(())
    }
}

pub(super) fn is_final(error: &Error) -> bool {
    matches!(error, Error::Refused(_) | Error::BadMarkup(_) | Error::Moved { .. })
}
