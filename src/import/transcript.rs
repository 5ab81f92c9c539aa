//! Reads one of OpenClaw's transcripts, and works out whose each message is. All of it is pure.
//!
//! By default everyone's private chats share one transcript, so this goes message by message. What cannot be traced
//! to one person or group is left out, never guessed.

use std::collections::HashMap;

use durable::OWNER;
use jiff::Timestamp;
use serde_json::Value;

use super::accounts::Directory;
use super::files::{first, items, word};
use super::route::{Audience, Route};
use crate::clock::Millis;

/// How the messages begin that OpenClaw writes to itself.
const PROMPTS: [&str; 8] = [
    "[OpenClaw ",
    "[cron:",
    "[Subagent ",
    "Read HEARTBEAT.md",
    "A new session was started",
    "A scheduled reminder has been triggered",
    "Pre-compaction memory flush",
    "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT",
];
const SILENCES: [&str; 2] = ["NO_REPLY", "HEARTBEAT_OK"];
/// Those of the web page and the terminal, which only the owner can use.
const OWN_SENDERS: [&str; 4] = ["openclaw-control-ui", "openclaw-tui", "gateway-client", "cli"];

#[derive(Debug, PartialEq)]
pub struct Said {
    /// `None` if it cannot be told whose it is.
    pub scope: Option<String>,
    /// It begins with its speaker's name.
    pub text: String,
    pub at: Millis,
    pub untrusted: bool,
}

pub struct Reader<'a> {
    directory: &'a Directory,
    /// By the ids that a newer version's messages refer to.
    conversations: &'a HashMap<String, Route>,
    audience: Audience,
    /// The latest message of a person, since the next event may say who that was.
    held: Option<Value>,
    turn: Turn,
    /// Whether the model has had tool output or forwarded text in view.
    untrusted: bool,
}

/// Who the next reply is for.
#[derive(PartialEq)]
enum Turn {
    Nobody,
    Scope(Option<String>),
}

impl<'a> Reader<'a> {
    pub fn new(directory: &'a Directory, conversations: &'a HashMap<String, Route>, audience: Audience) -> Self {
        Self { directory, conversations, audience, held: None, turn: Turn::Nobody, untrusted: false }
    }

    /// Takes the next event, or null for one that is damaged and at the end.
    pub fn read(&mut self, event: Value) -> impl Iterator<Item = Said> + use<> {
        let is_context = event["customType"] == "openclaw.runtime-context";
        let context = event["content"].as_str().filter(|_| is_context);
        let before = self.held.take().and_then(|held| self.message(&held, context));
        let mut reply = None;
        match event["message"]["role"].as_str() {
            Some("user") => self.held = Some(event),
            Some("assistant") => reply = self.reply(&event),
            Some(_) => self.untrusted = true,
            None if event["type"] == "reset" => self.untrusted = false,
            // It may have been someone else's message.
            None if event.is_null() => self.turn = Turn::Scope(None),
            None => {}
        }
        before.into_iter().chain(reply)
    }

    fn message(&mut self, event: &Value, context: Option<&str>) -> Option<Said> {
        let (message, whole) = (&event["message"], text_of(event));
        let (mut about, text) = split_metadata(&whole);
        let (mut envelope, text) = split_envelope(text);
        let is_relayed = message["provenance"]["kind"].as_str().is_some_and(|kind| kind != "external_user");
        if is_relayed || PROMPTS.iter().any(|start| text.starts_with(start)) {
            self.turn = Turn::Nobody;
            return None;
        }
        // What stands beside the text outranks what stands in it, which a person could have typed.
        if let Some(context) = context {
            (about, envelope) = (split_metadata(context).0, None);
        }
        let scope = match &self.audience {
            Audience::One(route) => self.scope_of(route),
            _ if message["__openclaw"]["senderId"].is_string() => self.recorded_scope(&message["__openclaw"]),
            _ if !about.is_null() => self.described_scope(&about),
            Audience::Unknown if let Some(route) = &envelope => self.scope_of(route),
            _ if let Some(route) = envelope.filter(|route| !route.id.is_empty()) => self.scope_of(&route),
            _ => (self.directory.is_solitary || message["__openclaw"]["senderIsOwner"] == true).then(|| OWNER.into()),
        };
        // One answer to two people is neither's.
        let is_mixed = matches!(&self.turn, Turn::Scope(Some(waiting)) if scope.as_ref() != Some(waiting));
        self.turn = Turn::Scope(scope.clone().filter(|_| !is_mixed));
        let untrusted = [whole.as_str(), context.unwrap_or_default()].iter().any(|it| it.contains("Forwarded "))
            || whole.contains("EXTERNAL_UNTRUSTED_CONTENT");
        self.untrusted |= untrusted;
        let name = word(first([&message["__openclaw"]["senderName"], &about["sender"]]));
        let name = name.as_deref().and_then(|name| name.lines().next()).unwrap_or("User");
        (!text.is_empty()).then(|| Said { scope, text: format!("{name}: {text}"), at: time_of(event), untrusted })
    }

    fn reply(&mut self, event: &Value) -> Option<Said> {
        let scope = match (&self.audience, &self.turn) {
            (Audience::One(route), _) => self.scope_of(route),
            // A copy of something that was sent elsewhere, to whom is not recorded.
            _ if event["message"]["model"] == "delivery-mirror" => return None,
            (_, Turn::Scope(scope)) => scope.clone(),
            (_, Turn::Nobody) => return None,
        };
        if !matches!(event["message"]["stopReason"].as_str(), Some("toolUse" | "error")) {
            self.turn = Turn::Nobody;
        }
        let text = text_of(event);
        let text = text.trim().trim_start_matches("[[reply_to_current]]").trim_start();
        let is_silent = text.is_empty() || SILENCES.contains(&text);
        (!is_silent).then(|| Said {
            scope,
            text: format!("Assistant: {text}"),
            at: time_of(event),
            untrusted: self.untrusted,
        })
    }

    fn scope_of(&self, route: &Route) -> Option<String> {
        let account = self.directory.account(route).filter(|_| !route.id.is_empty())?;
        if route.is_person { account.sender(&route.id).map(|it| it.person) } else { account.group_scope(&route.id) }
    }

    /// From the fields that a newer version stores with a message.
    fn recorded_scope(&self, fields: &Value) -> Option<String> {
        let [sender, channel, account, conversation] = [
            &fields["senderId"],
            &fields["transport"]["channel"],
            &fields["senderIdentity"]["accountId"],
            &fields["transport"]["conversationRef"],
        ]
        .map(|field| word(field).unwrap_or_default());
        match self.conversations.get(&conversation) {
            _ if channel == "webchat" || channel.is_empty() => (fields["senderIsOwner"] == true).then(|| OWNER.into()),
            Some(route) if !route.is_person => self.scope_of(route),
            _ => self.scope_of(&Route::parse(&channel, &account, &format!("user:{sender}"))),
        }
    }

    /// From the block of metadata that an older version shows the model.
    fn described_scope(&self, about: &Value) -> Option<String> {
        let [chat, label, sender] =
            [&about["chat_id"], &about["conversation_label"], first([&about["sender_id"], &about["id"]])]
                .map(|field| word(field).unwrap_or_default());
        let labelled = label.rsplit_once(" id:").and_then(|(_, rest)| rest.split(' ').next()).unwrap_or_default();
        let chat = Route::parse("", "", if chat.is_empty() { labelled } else { &chat });
        if about["is_group_chat"] == true || !about["group_subject"].is_null() {
            return self.scope_of(&Route { is_person: false, ..chat });
        }
        match if sender.is_empty() { chat.id.as_str() } else { &sender } {
            "" => self.directory.is_solitary.then(|| OWNER.into()),
            sender if OWN_SENDERS.contains(&sender) => Some(OWNER.into()),
            // A phone number, which several channels go by.
            sender if sender.starts_with('+') => {
                let mut accounts = self.directory.accounts.iter();
                accounts.any(|account| account.owners.iter().any(|it| it == sender)).then(|| OWNER.into())
            }
            sender => self.scope_of(&Route::parse(&chat.channel, "", &format!("user:{sender}"))),
        }
    }
}

fn text_of(event: &Value) -> String {
    let parts = items(&event["message"]["content"]).iter();
    let texts = parts.filter_map(|part| if part["type"] == "text" { part["text"].as_str() } else { part.as_str() });
    Vec::from_iter(texts).join("\n")
}

fn time_of(event: &Value) -> Millis {
    let written = event["timestamp"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    let counted = first([&event["message"]["timestamp"], &event["timestamp"]]).as_i64();
    written.or(counted.and_then(|millis| Timestamp::from_millisecond(millis).ok())).unwrap_or_default().as_millisecond()
}

/// Parts a text from the blocks of JSON before it. Of those that tell of its sender, the first is returned.
fn split_metadata(text: &str) -> (Value, &str) {
    let (mut about, mut rest) = (Value::Null, text.trim());
    while let Some((heading, after)) = rest.split_once('\n') {
        let is_heading = heading.contains("(untrusted") || heading.contains("⟦openclaw:ctx⟧");
        let block = after.strip_prefix("```json\n").and_then(|block| block.split_once("\n```")).filter(|_| is_heading);
        let is_notice = ["System: [", "System (untrusted): [", "[media attached", "To send an image back"];
        rest = match block {
            Some((json, after)) => {
                if about.is_null() && (heading.contains("Conversation info") || heading.starts_with("Sender")) {
                    about = serde_json::from_str(json).unwrap_or_default();
                }
                after.trim_start()
            }
            None if is_notice.iter().any(|start| heading.starts_with(start)) => after.trim_start(),
            None => break,
        };
    }
    (about, rest)
}

/// Parts a text from the time before it, or from the oldest versions' `[Telegram Ann id:42 2026-01-30 09:00 UTC]`.
/// One that names a chat with no id, such as a WhatsApp group or a Slack channel, gives a route with none.
fn split_envelope(text: &str) -> (Option<Route>, &str) {
    let (head, rest) = text.strip_prefix('[').and_then(|rest| rest.split_once("] ")).unwrap_or_default();
    let is_date = |word: &str| word.get(..10).is_some_and(|it| it.parse::<jiff::civil::Date>().is_ok());
    let Some(words_before_date) = head.split(' ').position(is_date) else { return (None, text) };
    let (channel, label) = head.split_once(' ').unwrap_or_default();
    let route = match head.rsplit_once(" id:") {
        Some((before, after)) => {
            let kind = if before.ends_with(" user") { "user:" } else { "" };
            Some(Route::parse(channel, "", &format!("{kind}{}", after.split(' ').next().unwrap_or_default())))
        }
        // Before a bare time stands at most its weekday, and a phone number is a private chat's.
        None => (words_before_date > 1 && !label.starts_with('+')).then(Route::default),
    };
    (route, rest.trim())
}
