//! What the product asks of a chat platform, and what it gets from one.
//!
//! An adapter makes one attempt at each call and says in an [`Error`] what became of it. Its caller stores, retries,
//! paces, drops repeats and decides who may speak. Any method may be called while [`Channel::listen`] is not running,
//! and by another process than the one that listens or that began the work: ids and references are all that is kept.

mod drafts;
mod files;

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub use self::drafts::{DraftStyle, Drafts};
pub use self::files::{Attachment, Download, FileLimits, Files, Upload, image_type};

/// One account on one platform.
#[async_trait]
pub trait Channel: Send + Sync {
    /// Hands what arrives to `sink`, in each chat's order, until something fails. The platform hears that we have an
    /// event only after [`Sink::accept`] has returned `Ok`. `cursor` is the last one that was accepted.
    ///
    /// It is called again after a backoff, which is long after [`Error::Account`]. A reconnection that the platform
    /// asks for is routine, and no failure. What was missed meanwhile is read back from [`Sink::known_chats`].
    async fn listen(&self, cursor: Option<String>, sink: &dyn Sink) -> Result<Infallible, Error>;

    /// Tries the credentials, and returns the name that the platform knows us by, such as `@my_bot`.
    async fn identify(&self) -> Result<String, Error>;

    /// What the account that [`Channel::identify`] accepts still lacks, also in these groups. It changes nothing and
    /// takes no event, so a process that is listening does not notice.
    async fn missing_permissions(&self, _groups: &[String]) -> Result<Vec<MissingPermission>, Error> {
        Ok(Vec::new())
    }

    /// Cuts Markdown into messages that the platform accepts. The same text always gives the same chunks.
    fn render(&self, markdown: &str) -> Vec<Chunk>;

    /// Sends one chunk, which pings nobody and previews no link. An id that it returns is the next [`Attempt::after`].
    async fn send(&self, message: &Outgoing<'_>) -> Result<Option<String>, Error>;

    /// Shows for the next five seconds that an answer is being written. See also [`DraftStyle::placeholder`].
    async fn typing(&self, _to: &Address) -> Result<(), Error> {
        Ok(())
    }

    /// Shows each piece of the answer as it is written, where that costs nothing, as in a terminal. This is only a
    /// view: the finished answer comes through [`Channel::send`]. A platform has [`Channel::drafts`] instead.
    fn draft(&self, _to: &Address, _change: Draft<'_>) {}

    /// No more pieces of that draft will come.
    fn end_draft(&self, _to: &Address) {}

    /// Shows, in the same places, that a call has begun. `action` is one line.
    fn calling(&self, _to: &Address, _action: &str) {}

    fn drafts(&self) -> Option<&dyn Drafts> {
        None
    }

    fn files(&self) -> Option<&dyn Files> {
        None
    }

    /// The gaps that the platform wants between sends; none if the account has `pacing = false`.
    fn pace(&self, _to: &Address) -> Pace {
        Pace::default()
    }
}

/// Where a listening adapter puts what it hears.
#[async_trait]
pub trait Sink: Send + Sync {
    /// The platform knows us as `identity`, such as `@my_bot`, and is answering.
    async fn connected(&self, identity: &str);

    /// Stores the events and the cursor in one transaction. On `Err` nothing may be acknowledged.
    ///
    /// The cursor is the adapter's own text, such as JSON with a gateway session and the time up to which all has been
    /// heard; `None` keeps the last one. It outlives a change of token, so it should name the bot. Each call is a write
    /// to disk, so an idle account makes none.
    async fn accept(&self, events: Vec<Event>, cursor: Option<String>) -> Result<(), Error>;

    /// The conversations in which someone has spoken to us, latest first, for reading back what was missed. There are
    /// at most [`MAX_KNOWN_CHATS`].
    async fn known_chats(&self) -> Result<Vec<Chat>, Error>;
}

pub const MAX_KNOWN_CHATS: usize = 500;
/// Events' keys are kept for longer than this, so a message that is read back from within it is never answered twice.
pub const MAX_BACKFILL: Duration = Duration::from_secs(28 * 24 * 60 * 60);

#[derive(Clone, Debug, PartialEq)]
pub struct Chat {
    pub at: Address,
    pub in_group: bool,
}

/// A conversation on a platform.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// For a thread, the chat that it is in: that decides which group's rights, memory and files it has.
    pub chat: String,
    /// A topic or thread within the chat; empty for the chat itself.
    pub thread: String,
}

/// Something that a person did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// The platform's stable id for it, scoped by the bot's identity. A repeat has the same key, whether it comes
    /// live, as another kind of event, or from reading back.
    pub key: String,
    pub at: Address,
    pub in_group: bool,
    /// Whether it is meant for the bot: a private message, a mention, a reply to it, or one of its commands.
    pub addressed: bool,
    pub author: Author,
    /// What a reply to it refers to.
    pub message_id: Option<String>,
    /// By the platform's clock. Only for what may come again after it has been acknowledged, as by reading back.
    pub sent_at: Option<SystemTime>,
    pub body: Body,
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
    /// Words, less the bot's own mention; empty if there are only attachments. A pressed [`Button`] arrives as its
    /// command, and a native slash command as `/name arguments`.
    Text {
        text: String,
        /// Whether the words are someone else's.
        forwarded: bool,
        /// The message that this one replies to.
        quoted: Option<Quote>,
        /// An album may come as several events; the caller joins them.
        attachments: Vec<Attachment>,
    },
    /// Something that we cannot read, named in the plural to tell its sender: "stickers".
    Unsupported(String),
    /// The chat goes on under another id.
    Moved { chat: String },
}

impl Body {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into(), forwarded: false, quoted: None, attachments: Vec::new() }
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
}

/// One platform message's worth of a reply.
#[derive(Clone, Debug, PartialEq)]
pub struct Chunk {
    /// In the platform's own markup.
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
    /// Set on a reply's last chunk only. The text names their commands too, so a platform without buttons drops them.
    pub buttons: &'a [Button],
    pub attempt: Attempt<'a>,
}

/// What keeps a message from arriving twice.
#[derive(Clone, Copy, Debug)]
pub struct Attempt<'a> {
    /// The same in every attempt at this message, and in no other's: at most 25 ASCII letters, digits and dashes. It
    /// goes with each attempt, as the platform's nonce, uuid or metadata.
    pub key: &'a str,
    /// An earlier attempt may have arrived. Unless the platform still honours `key`, read the chat back, and if the
    /// message is there, succeed without sending. Where neither works, mark it as a possible repeat.
    pub maybe_sent: bool,
    /// The id of our message before this one in the conversation: whatever of ours follows it is an earlier attempt.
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
    /// The model's words on the way to an answer.
    Progress,
    /// Our own words on the way to an answer.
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
    /// What was shown so far is void.
    Clear,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    pub within_chat: Duration,
    pub within_account: Duration,
}

/// A right or a setting that an account lacks.
#[derive(Clone, Debug, PartialEq)]
pub struct MissingPermission {
    /// Whether not even a private chat works.
    pub is_fatal: bool,
    pub what: String,
    pub fix: String,
}

impl MissingPermission {
    pub(crate) fn partial(what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { is_fatal: false, what: what.into(), fix: fix.into() }
    }
}

/// An entry of a platform's command menu.
#[derive(Clone, Copy, Debug)]
pub struct Command {
    /// Without the slash.
    pub name: &'static str,
    pub description: &'static str,
}

/// A failure, by what its caller should do. No text holds a secret.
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
    /// Nothing works until the owner mends the account; the text says how, and `status` shows it. Other accounts go on.
    #[error("{0}")]
    Account(String),
}
