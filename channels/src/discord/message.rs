//! Converts messages to events. We use our own types, as serenity's reject a message over fields that we never read.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serenity::all::MessageFlags;

use super::{Discord, history, snowflake};
use crate::backfill::TimedEvent;
use crate::incoming::{Content, Mentions, Parent, rewrite_tokens};
use crate::{Address, Attachment, Author, Error, Event};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Message {
    pub id: String,
    pub guild_id: Option<String>,
    pub author: User,
    pub channel_id: String,
    #[serde(rename = "type")]
    kind: u8,
    webhook_id: Option<IgnoredAny>,
    member: Member,
    flags: u64,
    content: String,
    mentions: Vec<User>,
    mention_roles: Vec<String>,
    attachments: Vec<File>,
    sticker_items: Vec<IgnoredAny>,
    poll: Option<IgnoredAny>,
    referenced_message: Option<Box<Message>>,
    /// The messages that this one forwards.
    message_snapshots: Vec<Snapshot>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Snapshot {
    message: Message,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct File {
    pub id: String,
    /// The URL expires.
    pub url: String,
    filename: String,
    size: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct User {
    pub id: String,
    username: String,
    global_name: Option<String>,
    bot: bool,
}

/// A person within a server.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Member {
    pub user: Option<User>,
    pub nick: Option<String>,
}

/// A channel or thread of a server.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct ChannelInfo {
    #[serde(rename = "type")]
    kind: u8,
    guild_id: String,
    /// A thread's channel, or a channel's category.
    parent_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Role {
    id: String,
    tags: RoleTags,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RoleTags {
    bot_id: String,
}

impl User {
    pub fn handle(&self) -> String {
        format!("@{}", self.username)
    }

    pub fn author(&self, nick: Option<&str>) -> Author {
        let name = nick.or(self.global_name.as_deref()).unwrap_or(&self.username).to_owned();
        Author { id: self.id.clone(), name, is_bot: self.bot }
    }
}

impl ChannelInfo {
    pub fn address(&self, id: &str) -> Address {
        match self.kind {
            10..=12 => Address { chat: self.parent_id.clone(), thread: id.to_owned() },
            _ => Address { chat: id.to_owned(), thread: String::new() },
        }
    }
}

impl Message {
    /// Whether it is a message or a reply, as opposed to a notice such as a pin or a join.
    pub fn is_regular(&self) -> bool {
        matches!(self.kind, 0 | 19)
    }

    pub fn is_from_a_person(&self) -> bool {
        self.is_regular() && !self.author.bot && self.webhook_id.is_none()
    }

    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.attachments.iter().chain(self.message_snapshots.iter().flat_map(|forward| &forward.message.attachments))
    }

    /// `role` is the bot's own role, which people often mention by mistake instead of the bot.
    fn read(&self, me: &User, role: Option<&str>) -> Content {
        let mut mentions = Mentions::default();
        let mut text = rewrite_tokens(&self.content, |token| {
            let id = token.strip_prefix('@')?.trim_start_matches(['!', '&']);
            // A mention in code is in neither list.
            let user = self.mentions.iter().find(|user| user.id == id);
            if user.is_some() && id == me.id || role == Some(id) {
                mentions.us = true;
                return Some(String::new());
            }
            Some(format!("@{}", user?.author(None).name))
        });
        text.extend(self.message_snapshots.iter().flat_map(|forward| ["\n", &forward.message.content]));
        let forwarded = !self.message_snapshots.is_empty();
        let attach = |file: &File| Attachment {
            reference: format!("{}/{}/{}", self.channel_id, self.id, file.id),
            name: file.filename.clone(),
            size: file.size,
            is_voice: !forwarded && self.flags & MessageFlags::IS_VOICE_MESSAGE.bits() != 0,
        };
        let unsupported =
            if self.poll.is_some() { Some("polls") } else { self.sticker_items.first().map(|_| "stickers") };
        Content { text, mentions, forwarded, attachments: self.files().map(attach).collect(), unsupported }
    }
}

impl Discord {
    /// Messages from history do not name their server, so the caller says whether they have one.
    pub(super) async fn convert(&self, message: &Message, in_group: bool, me: &User) -> Result<TimedEvent, Error> {
        let channel = self.channel(&message.channel_id, in_group).await?;
        let role = if message.mention_roles.is_empty() { None } else { self.own_role(&channel.guild_id, me).await? };
        let content =
            message.read(me, role.as_deref().filter(|role| message.mention_roles.iter().any(|it| it == role)));
        let parent = message.referenced_message.as_ref().map_or_else(Parent::default, |parent| Parent {
            text: parent.read(me, None).text.trim().to_owned(),
            // The sender of a forwarded message did not write it.
            author: if parent.message_snapshots.is_empty() { parent.author.id.clone() } else { String::new() },
            is_ours: parent.author.id == me.id,
            mentions_us: false,
        });
        let event = Event {
            key: format!("discord:{}:{}", me.id, message.id),
            at: channel.address(&message.channel_id),
            in_group,
            addressed: !in_group || content.mentions.us || parent.is_ours,
            author: message.author.author(message.member.nick.as_deref()),
            sent_at: None,
            body: content.into_body(parent.quote(false, &message.author.id), &me.handle()),
            message_id: Some(message.id.clone()),
        };
        Ok(TimedEvent { time: history::time_of(&message.id), event })
    }

    pub(super) async fn channel(&self, id: &str, in_group: bool) -> Result<ChannelInfo, Error> {
        if !in_group {
            return Ok(ChannelInfo::default());
        }
        self.channels.get_or_fetch(id, async { self.api.get(&format!("/channels/{}", snowflake(id)?)).await }).await
    }

    async fn own_role(&self, guild: &str, me: &User) -> Result<Option<String>, Error> {
        let fetch = async {
            let roles: Vec<Role> = self.api.get(&format!("/guilds/{}/roles", snowflake(guild)?)).await?;
            Ok(roles.into_iter().find(|role| role.tags.bot_id == me.id).map(|role| role.id))
        };
        self.roles.get_or_fetch(guild, fetch).await
    }
}

#[test]
fn fuzz_a_message_calls_us_only_by_a_mention_that_discord_lists() {
    use serde_json::json;
    let me = User { id: "7".into(), ..User::default() };
    let sample = json!({
        "id": "175928847299117063", "channel_id": "5", "type": 19, "flags": 8192, "author": {"id": "8", "username": "ann"},
        "content": "<@!7>, ask <@9> 😀 <#5> <", "mentions": [{"id": "7"}, {"id": "9", "global_name": "Bob"}],
        "attachments": [{"id": "1", "filename": "a.ogg", "size": 3}], "sticker_items": [{}],
        "message_snapshots": [{"message": {"content": "<@7>"}}],
    });
    fuzzer::json(&[sample], |json| {
        let Ok(message) = crate::transport::read::<Message>("Discord", json.to_string().as_bytes()) else {
            return false;
        };
        let content = message.read(&me, None);
        assert!(!content.mentions.us || message.mentions.iter().any(|user| user.id == me.id));
        assert!(history::time_of(&message.id) > 0);
        content.assert_it_makes_a_body();
        true
    });
}
