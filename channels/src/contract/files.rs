//! Files in and out.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use reqwest::multipart::Part;
use serde::{Deserialize, Serialize};

use super::{Address, Attempt, Error};

#[async_trait]
pub trait Files: Send + Sync {
    /// The caller keeps to these, and names them to the sender.
    fn limits(&self) -> FileLimits;

    /// Begins to download a file, which may have come days ago. [`Error::Refused`] is shown to its sender. Credentials
    /// go to the platform's own hosts only.
    async fn fetch(&self, attachment: &Attachment) -> Result<Download, Error>;

    /// Sends a file as a message of its own, as a picture if it has an [`image_type`] that the platform shows. Returns what
    /// [`super::Channel::send`] does.
    async fn upload(&self, file: &Upload<'_>) -> Result<Option<String>, Error>;
}

/// In bytes, for one file.
#[derive(Clone, Copy, Debug)]
pub struct FileLimits {
    pub download: u64,
    pub upload: u64,
}

/// A file that came with a message. This is stored with the message, and the file is fetched afterwards.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    /// Whatever [`Files::fetch`] needs, in the adapter's own form. It holds no credential and does not expire.
    pub reference: String,
    /// As its sender named it, or else like `photo.jpg` or `voice.ogg`. The caller makes it safe, and tells a picture
    /// by its content.
    pub name: String,
    pub size: Option<u64>,
    /// It was recorded in the chat, so its words are its sender's message.
    pub is_voice: bool,
}

pub type Download = BoxStream<'static, Result<Bytes, Error>>;

#[derive(Clone, Copy, Debug)]
pub struct Upload<'a> {
    pub to: &'a Address,
    /// Has no quotes, slashes or control characters.
    pub name: &'a str,
    /// Not empty, and within [`FileLimits::upload`].
    pub content: &'a Bytes,
    pub attempt: Attempt<'a>,
}

impl Upload<'_> {
    /// The file as a part of a form.
    pub fn part(&self) -> Part {
        Part::stream_with_length(self.content.clone(), self.content.len() as u64).file_name(self.name.to_owned())
    }
}

/// The media type of a picture that models and chats show, from its first bytes.
pub fn image_type(content: &[u8]) -> Option<&'static str> {
    match content {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}
