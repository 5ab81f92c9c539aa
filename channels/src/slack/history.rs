//! Reads a conversation's history, to find missed messages and to check whether one of ours has arrived.

use serde::Deserialize;
use serde_json::json;

use super::listen::WithId;
use super::message::Message;
use super::{Slack, is_group};
use crate::backfill::{self, History, MAX_CHAT_PAGES, Micros, Page};
use crate::cache::default_if_refused;
use crate::{Address, Attempt, Chat, Error, MAX_KNOWN_CHATS};

const PAGE_SIZE: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listing {
    messages: Vec<Message>,
    channels: Vec<WithId>,
    response_metadata: Paging,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Paging {
    next_cursor: String,
}

/// A `ts` is seconds with six decimals.
pub(super) fn time_of(ts: &str) -> Micros {
    ts.replace('.', "").parse().unwrap_or_default()
}

impl History for Slack {
    type Session = ();
    const NEWEST_FIRST: bool = true;

    async fn chats(&self) -> Result<Vec<Chat>, Error> {
        let types = "im,mpim,private_channel,public_channel";
        let arguments = json!({"types": types, "exclude_archived": true, "limit": MAX_KNOWN_CHATS});
        let Listing { channels, .. } = self.api.call("users.conversations", arguments).await?;
        let chat = |WithId { id }| Chat { in_group: is_group(&id), at: Address { chat: id, thread: String::new() } };
        Ok(channels.into_iter().map(chat).collect())
    }

    async fn page(&self, chat: &Chat, since: Micros, page: Option<&str>) -> Result<Page, Error> {
        let (me, (messages, next)) = (self.me().await?, self.messages_after(&chat.at, since, page).await?);
        let mut page = Page { next, ..Page::default() };
        for message in messages {
            if message.reply_count > 0 && chat.at.thread.is_empty() {
                page.threads.push(message.ts.clone());
            }
            if message.is_from_a_person(me) {
                page.events.push(self.convert(&message, &chat.at.chat, me).await?);
            }
        }
        Ok(page)
    }
}

impl Slack {
    /// Finds the first message of ours that `attempt` could have sent and that `matches` accepts.
    pub(super) async fn earlier_attempt(
        &self,
        to: &Address,
        attempt: &Attempt<'_>,
        matches: &(dyn Fn(&Message) -> bool + Sync),
    ) -> Result<Option<Message>, Error> {
        if !attempt.maybe_sent {
            return Ok(None);
        }
        let after = attempt.after.and_then(|id| id.split(' ').next()).unwrap_or(&to.thread);
        let (me, since, mut page) = (self.me().await?, backfill::earliest(attempt, Some(time_of(after))), None);
        for _ in 0..MAX_CHAT_PAGES {
            let (messages, next) = default_if_refused(self.messages_after(to, since, page.as_deref()).await)?;
            let mut ours =
                messages.into_iter().filter(|it| it.user == me.user_id && it.is_regular() && it.ts != to.thread);
            match (ours.find(matches), next) {
                (None, Some(next)) => page = Some(next),
                (found, _) => return Ok(found),
            }
        }
        Ok(None)
    }

    pub(super) async fn first_of_thread(&self, channel: &str, thread: &str) -> Result<Option<Message>, Error> {
        let arguments = json!({"channel": channel, "ts": thread, "limit": 1});
        let Listing { messages, .. } = self.api.call("conversations.replies", arguments).await?;
        Ok(messages.into_iter().find(|message| message.ts == thread))
    }

    /// Fetches a message that has just been written.
    pub(super) async fn find_recent(&self, at: &Address, ts: &str) -> Result<Option<Message>, Error> {
        let (messages, _) = self.messages_after(at, time_of(ts).saturating_sub(1), None).await?;
        Ok(messages.into_iter().find(|message| message.ts == ts))
    }

    /// Returns a page of the messages after `since`, and the next page's cursor.
    async fn messages_after(
        &self,
        at: &Address,
        since: Micros,
        page: Option<&str>,
    ) -> Result<(Vec<Message>, Option<String>), Error> {
        let thread = Some(&at.thread).filter(|thread| !thread.is_empty());
        let oldest = format!("{}.{:06}", since / 1_000_000, since % 1_000_000);
        let arguments = json!({
            "channel": at.chat, "ts": thread, "oldest": oldest, "cursor": page, "limit": PAGE_SIZE,
            "include_all_metadata": true,
        });
        let method = if thread.is_some() { "conversations.replies" } else { "conversations.history" };
        let Listing { mut messages, response_metadata, .. } = self.api.call(method, arguments).await?;
        // Each page of a thread begins with its first message, however old.
        messages.retain(|message| time_of(&message.ts) > since);
        Ok((messages, Some(response_metadata.next_cursor).filter(|cursor| !cursor.is_empty())))
    }
}
