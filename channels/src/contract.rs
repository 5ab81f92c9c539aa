//! What the product asks of a chat platform, and what it gets from one.
//!
//! An adapter makes one attempt at each call, and reports a failure as an [`Error`]. Its caller stores, retries, paces,
//! drops repeats and decides who may speak. Any method may be called while [`Channel::listen`] is not running, and from
//! a process other than the one that listens or that began the work. Only ids and references are kept.

mod drafts;
mod files;
mod reactions;

use std::convert::Infallible;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub use self::drafts::{DraftStyle, Drafts};
pub use self::files::{Attachment, Download, FileLimits, Files, Upload, image_type};
pub use self::reactions::Reactions;

/// One account on one platform.
#[async_trait]
pub trait Channel: Send + Sync {
    /// Passes incoming events to `sink`, in each chat's order, until something fails. An event is acknowledged to the
    /// platform only after [`Sink::accept`] has returned `Ok`. `cursor` is the last cursor that was accepted.
    ///
    /// It is called again after a backoff, which is a long one for [`Error::Account`]. A reconnection that the platform
    /// asks for is not a failure. Missed messages are backfilled from [`Sink::known_chats`].
    async fn listen(&self, cursor: Option<String>, sink: &dyn Sink) -> Result<Infallible, Error>;

    /// Tries the credentials, and returns the name that the platform knows us by, such as `@my_bot`.
    async fn identify(&self) -> Result<String, Error>;

    /// Lists what the account is not allowed to do, in general and in these groups. It changes nothing and consumes no
    /// event, so it does not disturb a process that is listening.
    async fn missing_permissions(&self, _groups: &[String]) -> Result<Vec<MissingPermission>, Error> {
        Ok(Vec::new())
    }

    /// Cuts Markdown into messages that the platform accepts. The same text always gives the same chunks.
    fn render(&self, markdown: &str) -> Vec<Chunk>;

    /// Sends one chunk, which pings nobody and previews no link. An id that it returns is the next [`Attempt::after`].
    async fn send(&self, message: &Outgoing<'_>) -> Result<Option<String>, Error>;

    /// Deletes a message that a person has sent in a private chat. `id` is its [`Event::message_id`]. One that is gone
    /// already is a success. Most platforms let no bot do this, which is [`Error::Refused`].
    async fn delete_received(&self, _at: &Address, _id: &str) -> Result<(), Error> {
        Err(Error::Refused("a bot cannot delete a person's message here".into()))
    }

    /// Shows for the next five seconds that an answer is being written. See also [`DraftStyle::placeholder`].
    async fn typing(&self, _to: &Address) -> Result<(), Error> {
        Ok(())
    }

    /// Shows each piece of the answer as it is written, where that costs nothing, as in a terminal. This is only a
    /// view: the finished answer comes through [`Channel::send`]. A platform has [`Channel::drafts`] instead.
    fn draft(&self, _to: &Address, _change: Draft<'_>) {}

    /// Says that no more pieces of the draft will come.
    fn end_draft(&self, _to: &Address) {}

    /// Shows, in the same view, that a tool call has begun. `action` is one line.
    fn calling(&self, _to: &Address, _action: &str) {}

    fn drafts(&self) -> Option<&dyn Drafts> {
        None
    }

    fn files(&self) -> Option<&dyn Files> {
        None
    }

    /// Only a platform that cannot show typing in every chat has these.
    fn reactions(&self) -> Option<&dyn Reactions> {
        None
    }

    /// Returns the gaps that the platform wants between sends. They are zero if the account has `pacing = false`.
    fn pace(&self, _to: &Address) -> Pace {
        Pace::default()
    }
}

/// Receives the events of a listening adapter.
#[async_trait]
pub trait Sink: Send + Sync {
    /// Reports that the connection works, and that the bot's name is `identity`, such as `@my_bot`.
    async fn connected(&self, identity: &str);

    /// Reports a name by which people know the bot. It may come before the first events.
    fn is_called(&self, _name: &str) {}

    /// Stores the events and the cursor in one transaction. On `Err` nothing may be acknowledged.
    ///
    /// The cursor is the adapter's own text, such as JSON with a gateway session and the time up to which all is
    /// stored. `None` keeps the last one. It outlives a change of token, so it should name the bot. Each call writes to
    /// disk, so an idle account must make none.
    async fn accept(&self, events: Vec<Event>, cursor: Option<String>) -> Result<(), Error>;

    /// Lists the chats to backfill: those where someone has spoken to us, latest first, up to [`MAX_KNOWN_CHATS`].
    async fn known_chats(&self) -> Result<Vec<Chat>, Error>;
}

pub const MAX_KNOWN_CHATS: usize = 500;
/// Events' keys are kept for longer than this, so a backfill that stays within it never answers a message twice.
pub const MAX_BACKFILL: Duration = Duration::from_secs(28 * 24 * 60 * 60);

#[derive(Clone, Debug, PartialEq)]
pub struct Chat {
    pub at: Address,
    pub in_group: bool,
}

/// A conversation on a platform.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// The chat's id. A thread has its parent chat here, and so shares that group's rights, memory and files.
    pub chat: String,
    /// A topic or thread within the chat; empty for the chat itself.
    pub thread: String,
}

/// Something that a person did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// The platform's stable id for the event, scoped by the bot's identity. A repeat has the same key, whether it
    /// comes live, as another kind of event, or from a backfill.
    pub key: String,
    pub at: Address,
    pub in_group: bool,
    /// Whether it is meant for the bot: a private message, a mention, a reply to it, or one of its commands.
    pub addressed: bool,
    pub author: Author,
    /// The id that a reply to this event refers to.
    pub message_id: Option<String>,
    /// The time by the platform's clock. It is set only if the event may come again after being acknowledged.
    pub sent_at: Option<SystemTime>,
    /// It is set if this is a later version of a message, which may or may not have arrived before.
    #[serde(default)]
    pub edit: Option<Edit>,
    /// The id that the items of an album share, where each is an event of its own.
    #[serde(default)]
    pub album: Option<String>,
    pub body: Body,
}

impl Event {
    /// Makes this the version that its author wrote at that time, if there is one. Each version has a key of its own.
    pub(crate) fn edited(self, at: Option<SystemTime>) -> Self {
        let Some(at) = at else { return self };
        let key = format!("{}:edit:{}", self.key, at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis());
        Self { key, edit: Some(Edit { original: self.key, at }), ..self }
    }
}

/// The caller finds out whether anything has changed, so an adapter need not remember messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    /// The key of the message as it was first sent.
    pub original: String,
    /// The time by the platform's clock, which orders a message's versions.
    pub at: SystemTime,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Author {
    pub id: String,
    pub name: String,
    /// Bots are never answered, and that includes this one.
    pub is_bot: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    /// A message, without the bot's own mention. A location, a poll or the like is put in words. A pressed [`Button`]
    /// arrives as its command, and a native slash command as `/name arguments`.
    Text {
        text: String,
        /// Whether the words are someone else's.
        forwarded: bool,
        /// The message that this one replies to.
        quoted: Option<Quote>,
        /// An album may come as several events; the caller joins them.
        attachments: Vec<Attachment>,
        /// The parts that we cannot read, each named for its sender and for the model: "a story".
        #[serde(default)]
        unreadable: Vec<String>,
    },
    /// The chat has a new id.
    Moved { chat: String },
}

impl Body {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text {
            text: text.into(),
            forwarded: false,
            quoted: None,
            attachments: Vec::new(),
            unreadable: Vec::new(),
        }
    }

    /// A message that holds nothing but this unreadable part.
    pub(crate) fn unreadable(part: &str) -> Self {
        Self::Text {
            text: String::new(),
            forwarded: false,
            quoted: None,
            attachments: Vec::new(),
            unreadable: vec![part.into()],
        }
    }
}

impl Default for Body {
    fn default() -> Self {
        Self::text("")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quote {
    pub text: String,
    /// Whether neither the sender nor the bot wrote it.
    pub foreign: bool,
    /// Whether the bot wrote it.
    #[serde(default)]
    pub is_ours: bool,
    #[serde(default)]
    pub attachments: Vec<Attachment>,
    /// Whether it is the first message of a thread, and so comes with each of the others.
    #[serde(default)]
    pub began_thread: bool,
}

/// One platform message's worth of a reply.
#[derive(Clone, Debug, PartialEq)]
pub struct Chunk {
    /// The text in the platform's own markup.
    pub markup: String,
    /// The same content, for when the platform refuses the markup. Nothing in it is escaped.
    pub plain: String,
}

#[derive(Clone, Copy, Debug)]
pub struct Outgoing<'a> {
    pub to: &'a Address,
    pub chunk: &'a Chunk,
    pub purpose: Purpose,
    /// Send [`Chunk::plain`], not the markup.
    pub plain: bool,
    /// The [`Event::message_id`] that this answers.
    pub reply_to: Option<&'a str>,
    /// Only a reply's last chunk has buttons. The text names their commands too, so a platform may drop them.
    pub buttons: &'a [Button],
    pub attempt: Attempt<'a>,
}

/// The facts that an adapter needs to keep a message from arriving twice.
#[derive(Clone, Copy, Debug)]
pub struct Attempt<'a> {
    /// A key of at most 25 ASCII letters, digits and dashes, which is unique to this message and the same in every
    /// attempt. Send it as the platform's nonce, uuid or metadata.
    pub key: &'a str,
    /// An earlier attempt may have arrived. Unless the platform still honours `key`, read the chat back, and if the
    /// message is there, succeed without sending. Where neither works, mark it as a possible repeat.
    pub maybe_sent: bool,
    /// The id of our previous message in the conversation. Any message of ours after it is an earlier attempt.
    pub after: Option<&'a str>,
    /// No attempt was made before this time, by our clock, which may be wrong.
    pub since: SystemTime,
}

/// Why a message is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// It ends a turn or answers a command.
    Answer,
    /// It ends a turn by saying why there is no answer.
    Failure,
    /// It is text that the model wrote before its answer.
    Progress,
    /// It is a notice from the product, sent before the answer.
    Notice,
    /// It asks for an approval.
    Question,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Button {
    pub label: String,
    /// The chat command that pressing it stands for; at most 64 bytes.
    pub command: String,
}

#[derive(Clone, Copy, Debug)]
pub enum Draft<'a> {
    Append(&'a str),
    /// Discard what was shown so far.
    Clear,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    pub within_chat: Duration,
    pub within_account: Duration,
}

/// A permission or a setting that an account lacks.
#[derive(Clone, Debug, PartialEq)]
pub struct MissingPermission {
    /// Whether even private chats fail without it.
    pub is_fatal: bool,
    pub what: String,
    pub fix: String,
}

impl MissingPermission {
    pub(crate) fn warning(what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { is_fatal: false, what: what.into(), fix: fix.into() }
    }
}

/// An entry of a platform's command menu.
#[derive(Clone, Copy, Debug)]
pub struct Command {
    /// The name has no leading slash.
    pub name: &'static str,
    pub description: &'static str,
}

/// A failure, classified by what the caller should do next. No text contains a secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// Nothing happened; try again later.
    #[error("{0}")]
    Unavailable(String),
    /// The request left and no answer came, so it may have taken effect.
    #[error("{0}")]
    Uncertain(String),
    #[error("the platform asks for a pause of {0:?}")]
    RateLimited(Duration),
    /// Send it again as plain text.
    #[error("{0}")]
    BadMarkup(String),
    /// Send it again to this chat.
    #[error("the chat has moved to {chat}")]
    Moved { chat: String },
    /// This message will never be accepted.
    #[error("{0}")]
    Refused(String),
    /// Nothing works until the owner fixes the account. The text says how, and `status` shows it.
    #[error("{0}")]
    Account(String),
}
