//! Reads a conversation's history, to find missed messages and to check whether one of ours has arrived.

use serde_json::Value;

use super::message::{Listing, Message};
use super::send::Sent;
use super::{Feishu, path_safe};
use crate::backfill::{self, History, MAX_CHAT_PAGES, Micros, Page};
use crate::cache::default_if_refused;
use crate::{Address, Attempt, Chat, Error};

impl History for Feishu {
    type Session = ();
    const NEWEST_FIRST: bool = true;

    /// Lists only groups, because no API lists a bot's private chats.
    async fn chats(&self) -> Result<Vec<Chat>, Error> {
        let query = [("sort_type", "ByActiveTimeDesc"), ("page_size", "100")];
        let listing: Listing<Value> = self.api.get("/im/v1/chats", &query).await?;
        let group = |chat: &str| Chat { at: Address { chat: chat.into(), thread: String::new() }, in_group: true };
        Ok(listing.items.iter().filter_map(|chat| chat["chat_id"].as_str()).map(group).collect())
    }

    async fn page(&self, chat: &Chat, since: Micros, page: Option<&str>) -> Result<Page, Error> {
        let (me, (messages, next)) = (self.me().await?, self.messages_since(&chat.at, since, page).await?);
        let mut page = Page { next, ..Page::default() };
        for message in messages {
            let at = message.address();
            if at != chat.at {
                page.threads.push(at.thread);
            } else if message.is_from_a_person() {
                page.events.push(self.convert(&message, chat.in_group, me).await?);
            }
        }
        Ok(page)
    }
}

impl Feishu {
    /// Searches history for an earlier attempt. A uuid only lasts an hour, and history does not show it.
    pub(super) async fn earlier_attempt(&self, to: &Address, attempt: &Attempt<'_>) -> Result<Option<Sent>, Error> {
        if !attempt.maybe_sent {
            return Ok(None);
        }
        let after = Sent::from(attempt.after.unwrap_or_default());
        let (own_ids, since) = (self.own_ids(self.me().await?), backfill::earliest(attempt, Some(after.time)));
        let mut page = None;
        for _ in 0..MAX_CHAT_PAGES {
            let (messages, next) = default_if_refused(self.messages_since(to, since, page.as_deref()).await)?;
            let has_reached_it = messages.iter().any(|message| message.message_id == after.message);
            let mut later = messages.into_iter().take_while(|message| message.message_id != after.message);
            // A thread's first message is in its history too, but was sent to the chat.
            let is_here = |it: &Message| {
                it.message_id != to.thread && [&to.thread, &it.message_id].contains(&&it.address().thread)
            };
            match (later.find(|it| it.is_from(own_ids) && !it.deleted && is_here(it)), next) {
                (None, Some(next)) if !has_reached_it => page = Some(next),
                (found, _) => return Ok(found.as_ref().map(Sent::from)),
            }
        }
        Ok(None)
    }

    /// Returns a page of the messages from `since` on. It reads newest first, as a thread cannot be queried by time.
    async fn messages_since(
        &self,
        at: &Address,
        since: Micros,
        page: Option<&str>,
    ) -> Result<(Vec<Message>, Option<String>), Error> {
        let (kind, container) = match &*at.thread {
            "" => ("chat", at.chat.clone()),
            root => ("thread", self.message(root).await?.thread_id),
        };
        let mut query = vec![("container_id_type", kind), ("container_id", path_safe(&container)?)];
        query.extend([("sort_type", "ByCreateTimeDesc"), ("page_size", "50")]);
        query.extend(page.map(|page| ("page_token", page)));
        let Listing::<Message> { mut items, has_more, page_token } = self.api.get("/im/v1/messages", &query).await?;
        let goes_on = has_more && items.last().is_none_or(|oldest| oldest.time() >= since);
        items.retain(|message| message.time() >= since);
        Ok((items, goes_on.then_some(page_token)))
    }
}
