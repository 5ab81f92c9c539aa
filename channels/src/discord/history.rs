//! Reads a channel's history, to find missed messages and to check whether one of ours has arrived.

use serenity::all::ChannelId;

use super::gateway::Session;
use super::message::Message;
use super::{Discord, channel_id_of};
use crate::backfill::{self, History, MAX_CHAT_PAGES, Micros, Page};
use crate::cache::default_if_refused;
use crate::{Attempt, Chat, Error};

const PAGE_SIZE: usize = 100;
/// Beyond this many, the oldest deferred message is dropped and left to the backfill.
const MAX_DEFERRED: usize = 1000;
/// An id begins with the milliseconds since 2015.
const EPOCH_MILLIS: u64 = 1_420_070_400_000;
const TIME_SHIFT: u32 = 22;

pub(super) fn time_of(id: &str) -> Micros {
    ((number(id) >> TIME_SHIFT) + EPOCH_MILLIS) * 1000
}

fn id_at(time: Micros) -> u64 {
    (time / 1000).saturating_sub(EPOCH_MILLIS) << TIME_SHIFT
}

fn number(id: &str) -> u64 {
    id.parse().unwrap_or_default()
}

impl History for Discord {
    type Session = Session;
    const NEWEST_FIRST: bool = false;

    /// The gateway lists a server's channels, and nothing lists a bot's private chats.
    async fn chats(&self) -> Result<Vec<Chat>, Error> {
        Ok(Vec::new())
    }

    async fn page(&self, chat: &Chat, since: Micros, page: Option<&str>) -> Result<Page, Error> {
        let channel = channel_id_of(&chat.at)?;
        let read = self.messages_after(channel, page.map_or(id_at(since), number)).await;
        let mut deferred = self.deferred.lock().await;
        deferred.retain(|message| message.changed_at() >= since);
        let is_here = |message: &&Message| page.is_none() && number(&message.channel_id) == channel.get();
        let deferred = Vec::from_iter(deferred.iter().filter(is_here));
        let (messages, next) = if deferred.is_empty() { read } else { default_if_refused(read) }?;
        let mut page = Page { next: next.map(|id| id.to_string()), ..Page::default() };
        for message in messages.iter().filter(|message| message.is_from_a_person()).chain(deferred) {
            page.events.push(self.convert(message, chat.in_group, self.me().await?).await?);
        }
        Ok(page)
    }
}

impl Discord {
    pub(super) async fn defer_message(&self, message: Message) {
        let mut deferred = self.deferred.lock().await;
        if deferred.len() == MAX_DEFERRED {
            deferred.pop_front();
        }
        deferred.push_back(message);
    }

    /// Searches history for an earlier attempt. A nonce only lasts a few minutes, and history does not show it.
    pub(super) async fn earlier_attempt(&self, to: ChannelId, attempt: &Attempt<'_>) -> Result<Option<String>, Error> {
        let first = attempt.after.map_or_else(|| id_at(backfill::earliest(attempt, None)), number);
        let mut next = attempt.maybe_sent.then_some(first);
        for _ in 0..MAX_CHAT_PAGES {
            let Some(after) = next else { break };
            let (me, messages);
            (me, (messages, next)) = (self.me().await?, default_if_refused(self.messages_after(to, after).await)?);
            if let Some(ours) = messages.into_iter().find(|it| it.author.id == me.id && it.is_regular()) {
                return Ok(Some(ours.id));
            }
        }
        Ok(None)
    }

    /// Returns a page of the messages after `after`, oldest first, and the id that the next page starts after.
    async fn messages_after(&self, channel: ChannelId, after: u64) -> Result<(Vec<Message>, Option<u64>), Error> {
        let path = format!("/channels/{channel}/messages?after={after}&limit={PAGE_SIZE}");
        let mut messages: Vec<Message> = self.api.get(&path).await?;
        messages.sort_by_key(|message| number(&message.id));
        let next = messages.get(PAGE_SIZE - 1).map(|last| number(&last.id));
        Ok((messages, next))
    }
}
