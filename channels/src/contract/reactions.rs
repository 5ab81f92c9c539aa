//! A reaction that tells a person that their message has arrived, on a platform that cannot show typing.

use async_trait::async_trait;

use super::Error;

#[async_trait]
pub trait Reactions: Send + Sync {
    /// Reacts to the message with this [`super::Event::message_id`]. Doing so twice is a success. Returns whatever
    /// [`Reactions::remove`] needs to find the reaction.
    async fn add(&self, chat: &str, message: &str) -> Result<String, Error>;

    /// [`Error::Refused`] is taken to mean that it is gone already.
    async fn remove(&self, chat: &str, message: &str, reaction: &str) -> Result<(), Error>;
}
