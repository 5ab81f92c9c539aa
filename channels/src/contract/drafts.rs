//! A message that shows the work in progress, and then becomes the answer.
//!
//! ```text
//! post ──► edit ──► edit ──► finish    the answer's first chunk; the others follow through `send`
//!                       └──► remove    the next message is no answer, comes much later, or `finish` was refused
//! ```
//!
//! A conversation has at most one draft, and its calls never overlap each other or a send. The id is stored, so after a
//! crash any of them may come again, and from another process.

use async_trait::async_trait;

use super::{Address, Chunk, Error, Outgoing, Pace};

#[async_trait]
pub trait Drafts: Send + Sync {
    fn style(&self, to: &Address) -> DraftStyle;

    /// Posts a draft, under the same rules as [`super::Channel::send`]. The returned id is the adapter's own text, and
    /// may hold several of the platform's ids. It is also the next [`super::Attempt::after`].
    async fn post(&self, message: &Outgoing<'_>) -> Result<String, Error>;

    /// Replaces the whole text, which need not begin with the last one. An unchanged text is a success. A failed edit
    /// is not tried again.
    async fn edit(&self, to: &Address, id: &str, chunk: &Chunk) -> Result<(), Error>;

    /// Turns the draft into `message`, which has no buttons. Doing so twice is a success. After [`Error::Refused`] the
    /// caller removes the draft and sends the message.
    async fn finish(&self, id: &str, message: &Outgoing<'_>) -> Result<(), Error> {
        self.edit(message.to, id, message.chunk).await
    }

    /// Deletes the draft. [`Error::Refused`] is taken to mean that it is gone already, or cannot be deleted.
    async fn remove(&self, to: &Address, id: &str) -> Result<(), Error>;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct DraftStyle {
    /// The gaps between changes to one draft, and to any two of the account's. A change that comes sooner is dropped.
    pub pace: Pace,
    /// The platform has no typing indicator, so a draft of "…" is posted instead.
    pub placeholder: bool,
}
