//! Converts messages to events. We use our own types, as serenity's reject a message over fields that we never read.

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serenity::all::MessageFlags;

use super::parts::Parts;
use super::{Discord, history, snowflake};
use crate::backfill::{Micros, TimedEvent, system_time};
use crate::cache::default_if_refused;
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
    #[serde(flatten)]
    parts: Parts,
    /// Only the author's own edit sets this. A preview that Discord adds does not.
    edited_timestamp: Option<Timestamp>,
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
    /// The name without its ending, if Discord has dropped some of its characters from `filename`.
    title: Option<String>,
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
    /// It is set in a thread that the bot has joined, which it does by writing there or by being mentioned.
    member: Option<ThreadMember>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ThreadMember {
    join_timestamp: Timestamp,
}

/// The message that began a thread.
#[derive(Clone, Default)]
pub(super) struct Root {
    parent: Parent,
    /// Whether it is in the thread itself, as a forum's post is.
    is_within: bool,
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

impl File {
    fn name(&self) -> String {
        let Some(title) = &self.title else { return self.filename.clone() };
        let ending = self.filename.rfind('.').map_or("", |dot| &self.filename[dot..]);
        format!("{}{ending}", title.strip_suffix(ending).unwrap_or(title))
    }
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
    fn is_thread(&self) -> bool {
        matches!(self.kind, 10..=12)
    }

    /// Whether the bot was in this thread at that time.
    fn had_joined(&self, time: Micros) -> bool {
        self.member.as_ref().is_some_and(|member| micros(member.join_timestamp) <= time)
    }

    pub fn address(&self, id: &str) -> Address {
        match self.is_thread() {
            true => Address { chat: self.parent_id.clone(), thread: id.to_owned() },
            false => Address { chat: id.to_owned(), thread: String::new() },
        }
    }
}

fn micros(time: Timestamp) -> Micros {
    time.as_microsecond().try_into().unwrap_or_default()
}

impl Message {
    pub fn edited_at(&self) -> Option<Micros> {
        self.edited_timestamp.map(micros)
    }

    pub fn changed_at(&self) -> Micros {
        self.edited_at().unwrap_or(history::time_of(&self.id))
    }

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
        let text = rewrite_tokens(&self.content, |token| {
            let id = token.strip_prefix('@')?.trim_start_matches(['!', '&']);
            // A mention in code is in neither list.
            let user = self.mentions.iter().find(|user| user.id == id);
            if user.is_some() && id == me.id || role == Some(id) {
                mentions.us = true;
                return Some(String::new());
            }
            mentions.others |= user.is_some();
            Some(format!("@{}", user?.author(None).name))
        });
        let forwarded = !self.message_snapshots.is_empty();
        let attach = |file: &File| Attachment {
            reference: format!("{}/{}/{}", self.channel_id, self.id, file.id),
            name: file.name(),
            size: file.size,
            is_voice: !forwarded && self.flags & MessageFlags::IS_VOICE_MESSAGE.bits() != 0,
        };
        let attachments = self.files().map(attach).collect();
        let mut content = Content { text, mentions, forwarded, attachments, unreadable: Vec::new() };
        // The embeds under a person's link are previews, and the link says enough.
        self.parts.read(self.author.bot || !self.content.contains("http"), &mut content);
        for Snapshot { message } in &self.message_snapshots {
            content.add_line(&message.content);
            message.parts.read(true, &mut content);
        }
        content
    }

    fn as_parent(&self, me: &User) -> Parent {
        Parent::new(self.read(me, None), &self.author.id, self.author.id == me.id)
    }
}

impl Discord {
    /// Messages from history do not name their server, so the caller says whether they have one.
    pub(super) async fn convert(&self, message: &Message, in_group: bool, me: &User) -> Result<TimedEvent, Error> {
        let channel = self.channel(&message.channel_id, in_group).await?;
        let role = if message.mention_roles.is_empty() { None } else { self.own_role(&channel.guild_id, me).await? };
        let content =
            message.read(me, role.as_deref().filter(|role| message.mention_roles.iter().any(|it| it == role)));
        let (time, parent) =
            (history::time_of(&message.id), message.referenced_message.as_ref().map(|it| it.as_parent(me)));
        let root = self.root(message, &channel, me).await?;
        let is_for_another = content.mentions.others
            || parent.as_ref().is_some_and(|parent| !parent.is_ours && parent.author != message.author.id);
        let is_in_our_thread = channel.had_joined(time) || root.parent.is_ours || root.parent.mentions_us;
        let is_reply_to_us = parent.as_ref().is_some_and(|parent| parent.is_ours);
        if content.mentions.us {
            self.note_joined(&message.channel_id, time);
        }
        // A thread's first message belongs to its channel's conversation, so it is quoted even if it mentions the bot.
        let quoted = match parent {
            Some(parent) => parent.quote(false, &message.author.id),
            None => Parent { mentions_us: root.parent.mentions_us && root.is_within, ..root.parent }
                .quote(true, &message.author.id),
        };
        let event = Event {
            key: format!("discord:{}:{}", me.id, message.id),
            at: channel.address(&message.channel_id),
            in_group,
            addressed: !in_group || content.mentions.us || is_reply_to_us || is_in_our_thread && !is_for_another,
            author: message.author.author(message.member.nick.as_deref()),
            sent_at: None,
            edit: None,
            album: None,
            body: content.into_body(quoted, &me.handle()),
            message_id: Some(message.id.clone()),
        };
        Ok(TimedEvent { time, event: event.edited(message.edited_at().map(system_time)) })
    }

    /// A thread has the id of its first message. That is in the thread's channel, or in a forum in the thread itself.
    async fn root(&self, message: &Message, channel: &ChannelInfo, me: &User) -> Result<Root, Error> {
        let thread = &message.channel_id;
        if !channel.is_thread() || message.id == *thread {
            return Ok(Root::default());
        }
        let fetch = async {
            for holder in [&channel.parent_id, thread] {
                let path = format!("/channels/{}/messages/{}", snowflake(holder)?, snowflake(thread)?);
                if let Some::<Message>(first) = default_if_refused(self.api.get(&path).await)? {
                    return Ok(Root { parent: first.as_parent(me).into_root(), is_within: holder == thread });
                }
            }
            Ok(Root::default())
        };
        self.roots.get_or_fetch(thread, fetch).await
    }

    /// Records that the bot is in a thread from `time` on, which saves asking Discord again.
    pub(super) fn note_joined(&self, id: &str, time: Micros) {
        if let Some(thread) = self.channels.get(id).filter(|it| it.is_thread() && !it.had_joined(time)) {
            let member = Timestamp::try_from(system_time(time)).map(|join_timestamp| ThreadMember { join_timestamp });
            self.channels.put(id, ChannelInfo { member: member.ok(), ..thread });
        }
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
        "edited_timestamp": "2016-04-30T11:19:00.5+00:00", "embeds": [{"title": "<@7>", "fields": [{"name": "a"}]}],
        "components": [{"type": 17, "components": [{"type": 10, "content": "a"}]}], "poll": {"answers": [{}]},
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
