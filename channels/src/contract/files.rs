//! Downloads and uploads files.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use reqwest::multipart::Part;
use serde::{Deserialize, Serialize};

use super::{Address, Attempt, Error};

#[async_trait]
pub trait Files: Send + Sync {
    /// The caller enforces these limits, and tells the sender about them.
    fn limits(&self) -> FileLimits;

    /// Begins to download a file, which may have come days ago. [`Error::Refused`] is shown to its sender. Credentials
    /// go to the platform's own hosts only.
    async fn fetch(&self, attachment: &Attachment) -> Result<Download, Error>;

    /// Sends a file as a message of its own, as a picture if it has an [`image_type`] that the platform shows. Returns what
    /// [`super::Channel::send`] does.
    async fn upload(&self, file: &Upload<'_>) -> Result<Option<String>, Error>;
}

/// The largest size of one file, in bytes.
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
    /// The name that the sender gave it, or one like `photo.jpg`. The caller sanitises it, and detects pictures itself.
    pub name: String,
    pub size: Option<u64>,
    /// Whether it is a voice message, whose transcript counts as the sender's own text.
    pub is_voice: bool,
}

pub type Download = BoxStream<'static, Result<Bytes, Error>>;

#[derive(Clone, Copy, Debug)]
pub struct Upload<'a> {
    pub to: &'a Address,
    /// The name has no double quotes, slashes or control characters.
    pub name: &'a str,
    /// The content is not empty, and is within [`FileLimits::upload`].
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
