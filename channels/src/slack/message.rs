//! Converts messages to events.

use std::time::UNIX_EPOCH;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::app::Me;
use super::parts::Reader;
use super::{Slack, history, is_group};
use crate::backfill::{Micros, TimedEvent, system_time};
use crate::describe::text;
use crate::incoming::{Content, Mentions, Parent, rewrite_tokens};
use crate::{Address, Author, Error, Event};

/// Each name costs an API call the first time.
const MAX_NAMES_LOOKED_UP: usize = 5;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Message {
    /// Only live events have this field.
    pub channel: String,
    /// The message's id within the channel, which is also its time.
    pub ts: String,
    pub user: String,
    pub files: Vec<File>,
    pub metadata: Value,
    pub reply_count: u64,
    #[serde(rename = "type")]
    pub kind: String,
    pub subtype: String,
    pub text: String,
    pub blocks: Vec<Value>,
    /// Pasted tables, forwarded messages, and previews of links.
    pub attachments: Vec<Value>,
    /// In a notice that a message has changed, that message as it is now.
    pub message: Option<Box<Message>>,
    edited: Option<Edited>,
    thread_ts: Option<String>,
    bot_id: Option<IgnoredAny>,
    /// Slack's apps give this to whatever a person writes.
    client_msg_id: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Edited {
    user: String,
    ts: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct File {
    pub id: String,
    pub name: Option<String>,
    pub size: Option<u64>,
    pub subtype: String,
}

impl Message {
    /// Returns the thread that the message is a reply in.
    pub fn thread(&self) -> Option<&str> {
        self.thread_ts.as_deref().filter(|root| *root != self.ts)
    }

    /// Whether it is a message that someone wrote, as opposed to a notice such as an edit or a join.
    pub fn is_regular(&self) -> bool {
        let is_known = matches!(&*self.subtype, "" | "file_share" | "thread_broadcast" | "me_message");
        matches!(&*self.kind, "message" | "app_mention") && (is_known || self.client_msg_id.is_some())
    }

    /// Returns when its author last edited it. A preview that Slack adds is no edit.
    pub fn edited_at(&self) -> Option<Micros> {
        self.edited.as_ref().filter(|edited| edited.user == self.user).map(|edited| history::time_of(&edited.ts))
    }

    /// Where a live event's message is listed.
    pub fn address(&self) -> Address {
        Address { chat: self.channel.clone(), thread: self.thread().unwrap_or_default().into() }
    }

    pub fn is_from_a_person(&self, me: &Me) -> bool {
        self.is_regular() && self.bot_id.is_none() && !["", "USLACKBOT", &me.user_id].contains(&&*self.user)
    }
}

impl Slack {
    /// A message in a channel is answered in a thread under it, which is a conversation of its own.
    pub(super) async fn convert(&self, message: &Message, channel: &str, me: &Me) -> Result<TimedEvent, Error> {
        let (in_group, content) = (is_group(channel), self.read(message, me).await);
        let root = match message.thread() {
            Some(thread) => self.root(channel, thread, me).await?,
            None => Parent::default(),
        };
        let thread = message.thread().unwrap_or(if in_group { &message.ts } else { "" });
        // Its `app_mention` may have been stored without the files, and then this version takes that one's place.
        let completes_mention = in_group && content.mentions.us && !content.attachments.is_empty();
        let edited = message.edited_at().map(system_time).or(completes_mention.then_some(UNIX_EPOCH));
        let event = Event {
            // A mention comes twice, as events with different ids.
            key: format!("slack:{}:{channel}:{}", me.user_id, message.ts),
            at: Address { chat: channel.to_owned(), thread: thread.to_owned() },
            in_group,
            addressed: !in_group || content.mentions.us || root.addresses_bot(true, content.mentions),
            author: Author { id: message.user.clone(), name: self.name(&message.user).await, is_bot: false },
            message_id: Some(message.ts.clone()),
            sent_at: None,
            edit: None,
            album: None,
            body: content.into_body(root.quote(true, &message.user), &me.handle()),
        };
        Ok(TimedEvent { time: history::time_of(&message.ts), event: event.edited(edited) })
    }

    async fn read(&self, message: &Message, me: &Me) -> Content {
        let forwards = message.attachments.iter().filter(|it| it["is_share"] == true).map(|it| text(&it["text"]));
        for text in [&*message.text].into_iter().chain(forwards).collect::<Vec<_>>() {
            self.learn_names(text, me).await;
        }
        self.content(message, me)
    }

    fn content(&self, message: &Message, me: &Me) -> Content {
        let (mut text, mentions) = self.plain_text(&message.text, me);
        // Slack keeps a leading slash for itself, and has no slash commands in threads.
        if let Some(command) = text.trim_start().strip_prefix('!')
            && let Some(name) = command.split_whitespace().next().filter(|name| command.starts_with(name))
            && self.commands.iter().any(|known| known.name.eq_ignore_ascii_case(name))
        {
            text = format!("/{command}");
        }
        let content = Content { text, mentions, ..Content::default() };
        Reader { content, plain: &|mrkdwn| self.plain_text(mrkdwn, me).0 }.read(message)
    }

    pub(super) async fn learn_names(&self, text: &str, me: &Me) {
        let people = text.split("<@").skip(1).filter_map(|rest| rest.split(['>', '|']).next());
        for person in people.filter(|id| *id != me.user_id).take(MAX_NAMES_LOOKED_UP).collect::<Vec<_>>() {
            self.name(person).await;
        }
    }

    /// Removes the bot's mention, and spells out known names and the URLs behind links.
    pub(super) fn plain_text(&self, text: &str, me: &Me) -> (String, Mentions) {
        let mut mentions = Mentions::default();
        let words = rewrite_tokens(text, |token| {
            let (target, label) = token.split_once('|').unwrap_or((token, ""));
            Some(match target.split_at_checked(1)? {
                ("@", id) if id == me.user_id => {
                    mentions.us = true;
                    String::new()
                }
                ("@", id) => {
                    mentions.others = true;
                    format!("@{}", self.user_names.known_name(id))
                }
                ("!", name) if label.is_empty() => format!("@{name}"),
                _ if label.is_empty() => target.to_owned(),
                ("#", _) => format!("#{label}"),
                // Slack makes links of what looks like an address, such as `main.py`.
                (sign, _)
                    if sign == "!"
                        || target.split_once(':').is_some_and(|it| it.1.trim_start_matches('/') == label) =>
                {
                    label.to_owned()
                }
                _ if label == target => target.to_owned(),
                _ => format!("{label} ({target})"),
            })
        });
        (words.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"), mentions)
    }

    pub(super) async fn name(&self, user: &str) -> String {
        let fetch = async {
            let info: Value = self.api.call("users.info", json!({"user": user})).await?;
            let names = ["display_name", "real_name"].map(|field| info["user"]["profile"][field].as_str());
            Ok(names.into_iter().flatten().find(|name| !name.is_empty()).unwrap_or_default().to_owned())
        };
        self.user_names.name_or_id(user, fetch).await
    }

    async fn root(&self, channel: &str, thread: &str, me: &Me) -> Result<Parent, Error> {
        let fetch = async {
            let Some(root) = self.first_of_thread(channel, thread).await? else { return Ok(Parent::default()) };
            Ok(Parent::new(self.read(&root, me).await, &root.user, root.user == me.user_id).into_root())
        };
        self.roots.get_or_fetch(&format!("{channel} {thread}"), fetch).await
    }
}

#[test]
fn fuzz_a_message_calls_us_only_by_its_senders_own_mention() {
    let config = serde_json::from_value(json!({"token": "xoxb-1", "app_token": "xapp-1"})).unwrap();
    let client = reqwest::Client::builder().tls_built_in_root_certs(false).build().unwrap();
    let commands = &[crate::Command { name: "new", description: "" }];
    let http = crate::Clients { calls: client.clone(), sockets: client };
    let slack = Slack::new(&crate::Account { name: "slack", config: &config, http, commands }).unwrap();
    let me: Me = serde_json::from_value(json!({"user_id": "U7", "user": "bot"})).unwrap();
    let sample = |text| {
        json!({
            "type": "message", "ts": "1700000000.000100", "thread_ts": "1.2", "user": "U8", "text": text,
            "files": [{"id": "F1", "size": 3}], "blocks": [{"type": "section", "text": {"type": "mrkdwn", "text": "<@U7>"}}],
            "attachments": [
                {"is_share": true, "text": "<@U7> <é|ß>", "files": [{"id": "F2"}]},
                {"blocks": [{"type": "table", "rows": [[{"type": "raw_number", "value": 1}, {"elements": [{"text": "a"}]}]]}]},
            ],
        })
    };
    let texts = ["<@U7>: ask <@U9|bob> <!here> <#C1|tea> &lt;😀", " !new <http://a.py|a.py> <mailto:a|b> <>"];
    fuzzer::json(&texts.map(sample), |json| {
        let Ok(message) = crate::transport::read::<Message>("Slack", json.to_string().as_bytes()) else { return false };
        let content = slack.content(&message, &me);
        assert!(!content.mentions.us || message.text.contains("<@U7"));
        content.assert_it_makes_a_body();
        true
    });
}
