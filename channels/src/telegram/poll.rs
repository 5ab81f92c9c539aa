//! The poll loop. Polling with an offset acknowledges all earlier updates, so it happens only after they are stored.
//!
//! An offset is used once and never stored. Update ids start anew with another token or after a quiet week, and an old
//! offset would then throw new messages away. Without one Telegram repeats what was not acknowledged, and the events'
//! keys make that harmless.

use std::convert::Infallible;

use futures_util::future::try_join;
use serde::Deserialize;
use serde_json::value::RawValue;
use teloxide_core::payloads::{AnswerCallbackQuery, DeleteWebhook, GetUpdates, SetMyCommands};
use teloxide_core::types::{AllowedUpdate, BotCommand, CallbackQueryId};
use tracing::{debug, info, warn};

use super::api::Failure;
use super::media::Albums;
use super::{Me, Telegram, update};
use crate::{Error, Sink};

/// The longest that Telegram holds a poll.
const LONG_POLL_SECONDS: u32 = 50;

/// Updates are parsed one at a time, so that a malformed one cannot spoil the others.
type Batch = Vec<Box<RawValue>>;

#[derive(Deserialize)]
struct UpdateId {
    update_id: i32,
}

impl Telegram {
    pub(super) async fn poll(&self, mut albums: Albums, sink: &dyn Sink) -> Result<Infallible, Error> {
        // The first poll does not wait for updates, so we learn at once whether the account works.
        let (backlog, me) = try_join(self.first_batch(), self.me()).await?;
        sink.is_called(&me.handle);
        sink.is_called(&me.name);
        let offset = self.store_batch(backlog, &me, &mut albums, sink).await?;
        sink.connected(&me.handle).await;
        let menu = async {
            self.publish_menu().await;
            Ok(())
        };
        try_join(self.receive(offset, &me, albums, sink), menu).await.map(|(never, ())| never)
    }

    async fn receive(
        &self,
        mut offset: Option<i32>,
        me: &Me,
        mut albums: Albums,
        sink: &dyn Sink,
    ) -> Result<Infallible, Error> {
        loop {
            let batch = self.batch(offset, LONG_POLL_SECONDS).await.map_err(explain_poll_conflict)?;
            offset = self.store_batch(batch, me, &mut albums, sink).await?;
        }
    }

    async fn first_batch(&self) -> Result<Batch, Error> {
        match self.batch(None, 0).await {
            Err(failure) if is_webhook(&failure) => {
                info!("removing the bot's webhook, which keeps us from polling; waiting updates are kept");
                self.api.run(&DeleteWebhook::new()).await?;
                self.batch(None, 0).await
            }
            outcome => outcome,
        }
        .map_err(explain_poll_conflict)
    }

    async fn batch(&self, offset: Option<i32>, seconds: u32) -> Result<Batch, Failure> {
        // Telegram remembers this list from whichever program polled last.
        let allowed_updates =
            Some(vec![AllowedUpdate::Message, AllowedUpdate::EditedMessage, AllowedUpdate::CallbackQuery]);
        self.api.call(&GetUpdates { offset, limit: None, timeout: Some(seconds), allowed_updates }).await
    }

    /// Stores a batch, and returns the offset that acknowledges it.
    async fn store_batch(
        &self,
        batch: Batch,
        me: &Me,
        albums: &mut Albums,
        sink: &dyn Sink,
    ) -> Result<Option<i32>, Error> {
        if batch.is_empty() {
            return Ok(None);
        }
        let last = batch.iter().rev().find_map(|raw| serde_json::from_str::<UpdateId>(raw.get()).ok());
        let last = last.ok_or_else(|| Error::Unavailable("Telegram sent updates that have no ids".into()))?;
        let (mut events, mut presses, mut cursor) = (Vec::new(), Vec::new(), None);
        for raw in batch {
            let mut parsed = update::read(raw.get(), me);
            if let Some(item) = parsed.event.as_mut()
                && let Some(album) = item.album.clone()
            {
                cursor = albums.track(album, item).or(cursor);
            }
            parsed.forum.iter().for_each(|chat| self.forums.put(chat, ()));
            events.extend(parsed.event);
            presses.extend(parsed.press);
        }
        if !events.is_empty() {
            sink.accept(events, cursor).await?;
        }
        presses.into_iter().for_each(|press| self.release_button(press));
        Ok(Some(last.update_id.saturating_add(1)))
    }

    /// Stops the spinner on a pressed button. Nothing depends on that, so nothing waits for it.
    fn release_button(&self, press: CallbackQueryId) {
        let api = self.api.clone();
        tokio::spawn(async move {
            if let Err(Failure { error, .. }) = api.run(&AnswerCallbackQuery::new(press)).await {
                debug!(%error, "cannot answer a button press");
            }
        });
    }

    async fn publish_menu(&self) {
        let menu = SetMyCommands::new(self.commands.iter().map(|entry| BotCommand::new(entry.name, entry.description)));
        if let Err(Failure { error, .. }) = self.menu_published.get_or_try_init(|| self.api.run(&menu)).await {
            warn!(%error, "cannot set the command menu; commands work without it");
        }
    }
}

fn is_webhook(failure: &Failure) -> bool {
    failure.code == Some(409) && failure.error.to_string().to_ascii_lowercase().contains("webhook")
}

fn explain_poll_conflict(failure: Failure) -> Error {
    if failure.code != Some(409) || is_webhook(&failure) {
        return failure.error;
    }
    Error::Unavailable(
        "another program is polling with this bot's token; stop it, or give each a bot of its own".into(),
    )
}
