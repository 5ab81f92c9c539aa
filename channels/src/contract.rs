//! What the product asks of a chat platform, and what it gets from one.

use std::convert::Infallible;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

/// One account on one platform.
#[async_trait]
pub trait Channel: Send + Sync {
    /// Hands what arrives to `sink` until something fails. The platform hears that we have an event only after
    /// [`Sink::accept`] has returned `Ok`. `cursor` is the last one that was accepted.
    async fn listen(&self, cursor: Option<String>, sink: &dyn Sink) -> Result<Infallible, Error>;

    /// Tries the credentials, and returns the name that the platform knows us by, such as `@my_bot`.
    async fn identify(&self) -> Result<String, Error>;

    /// Cuts Markdown into messages that the platform accepts. The same text always gives the same chunks.
    fn render(&self, markdown: &str) -> Vec<Chunk>;

    /// Sends one chunk, with one attempt.
    async fn send(&self, message: &Outgoing<'_>) -> Result<(), Error>;

    /// Sends a file, with one attempt. `maybe_sent` is as in [`Outgoing`].
    async fn send_file(&self, _to: &Address, _file: File, _maybe_sent: bool) -> Result<(), Error> {
        Err(Error::Refused("this channel takes no files".into()))
    }

    /// Shows for the next five seconds that an answer is being written.
    async fn typing(&self, _to: &Address) -> Result<(), Error> {
        Ok(())
    }

    /// Shows the answer as it is written. This is only a view: the finished answer comes through [`Channel::send`].
    fn draft(&self, _to: &Address, _change: Draft<'_>) {}

    /// The gaps that the platform wants between sends.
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
    async fn accept(&self, events: Vec<Event>, cursor: Option<String>) -> Result<(), Error>;
}

/// A conversation on a platform.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub chat: String,
    /// A topic or thread within the chat; empty for the chat itself.
    pub thread: String,
}

/// Something that a person did.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    /// The platform's stable id for it, scoped by the bot's identity. A repeat has the same key.
    pub key: String,
    pub at: Address,
    pub in_group: bool,
    /// Whether it is meant for the bot: a private message, a mention, a reply to it, or one of its commands.
    pub addressed: bool,
    pub author: Author,
    /// What a reply to it refers to.
    pub message_id: Option<String>,
    pub body: Body,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Author {
    pub id: String,
    pub name: String,
    pub is_bot: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    /// Words, less the bot's own mention. A pressed [`Button`] arrives as its command.
    Text {
        text: String,
        /// Whether the words are someone else's.
        forwarded: bool,
        /// The message that this one replies to.
        quoted: Option<Quote>,
    },
    /// Something that we cannot read, named in the plural to tell its sender: "stickers".
    Unsupported(String),
    /// The chat goes on under another id.
    Moved { chat: String },
}

impl Body {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into(), forwarded: false, quoted: None }
    }
}

impl Default for Body {
    fn default() -> Self {
        Self::text("")
    }
}

#[derive(Clone, Debug, PartialEq)]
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
    /// The same content, for when the platform refuses the markup.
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
    /// An earlier attempt may have arrived. A platform that cannot find out marks the message as a possible repeat.
    pub maybe_sent: bool,
}

pub struct File {
    pub name: String,
    pub content: Vec<u8>,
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
    /// Nothing works until the owner mends the account; the text says how.
    #[error("{0}")]
    Account(String),
}
