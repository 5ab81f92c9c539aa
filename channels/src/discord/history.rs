//! A channel's history: what was missed, and whether a message of ours has arrived.

use serenity::all::ChannelId;

use super::gateway::Session;
use super::message::Message;
use super::{Discord, locate};
use crate::backfill::{self, History, MAX_PAGES, Micros, Page};
use crate::memo::unless_refused;
use crate::{Attempt, Chat, Error};

const PAGE_SIZE: usize = 100;
/// Earlier ones are left to the history.
const MAX_IN_HAND: usize = 1000;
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
        let channel = locate(&chat.at)?;
        let read = self.following(channel, page.map_or(id_at(since), number)).await;
        let mut in_hand = self.in_hand.lock().await;
        in_hand.retain(|message| time_of(&message.id) >= since);
        let is_here = |message: &&Message| page.is_none() && number(&message.channel_id) == channel.get();
        let in_hand = Vec::from_iter(in_hand.iter().filter(is_here));
        let (messages, next) = if in_hand.is_empty() { read } else { unless_refused(read) }?;
        let mut page = Page { next: next.map(|id| id.to_string()), ..Page::default() };
        for message in messages.iter().filter(|message| message.is_from_a_person()).chain(in_hand) {
            page.heard.push(self.hear(message, chat.in_group, self.me().await?).await?);
        }
        Ok(page)
    }
}

impl Discord {
    pub(super) async fn keep_in_hand(&self, message: Message) {
        let mut in_hand = self.in_hand.lock().await;
        if in_hand.len() == MAX_IN_HAND {
            in_hand.pop_front();
        }
        in_hand.push_back(message);
    }

    /// A nonce is honoured for a few minutes, and history does not show it.
    pub(super) async fn earlier_attempt(&self, to: ChannelId, attempt: &Attempt<'_>) -> Result<Option<String>, Error> {
        let first = attempt.after.map_or_else(|| id_at(backfill::earliest(attempt, None)), number);
        let mut next = attempt.maybe_sent.then_some(first);
        for _ in 0..MAX_PAGES {
            let Some(after) = next else { break };
            let (me, messages);
            (me, (messages, next)) = (self.me().await?, unless_refused(self.following(to, after).await)?);
            if let Some(ours) = messages.into_iter().find(|message| message.author.id == me.id && message.is_words()) {
                return Ok(Some(ours.id));
            }
        }
        Ok(None)
    }

    /// The messages just after `after`, oldest first, and what the next page comes after.
    async fn following(&self, channel: ChannelId, after: u64) -> Result<(Vec<Message>, Option<u64>), Error> {
        let path = format!("/channels/{channel}/messages?after={after}&limit={PAGE_SIZE}");
        let mut messages: Vec<Message> = self.api.get(&path).await?;
        messages.sort_by_key(|message| number(&message.id));
        let next = messages.get(PAGE_SIZE - 1).map(|last| number(&last.id));
        Ok((messages, next))
    }
}
