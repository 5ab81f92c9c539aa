//! Files in the store, so that one is sent as it was, whichever node sends it.

use anyhow::{Context, Result};
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use channels::{Download, Error, FileLimits, Files, Upload};
use durable::{Attachment, FILES, Store, Tx};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

/// The limit for a file from the web app or the terminal.
pub const MAX_FILE_BYTES: usize = 20_000_000;
pub const GONE: &str = "there is no such file; a chat keeps one for 30 days";

/// A file's content as the store keeps it. Converting takes a while, so it is done outside the transaction.
#[derive(Debug, Serialize, Deserialize)]
pub struct Packed {
    text: String,
    bytes: usize,
}

impl Packed {
    pub fn new(content: &[u8]) -> Self {
        Self { text: BASE64_STANDARD.encode(content), bytes: content.len() }
    }

    pub fn unpack(self) -> Result<Vec<u8>> {
        BASE64_STANDARD.decode(self.text).context("a stored file is damaged")
    }
}

pub fn store(tx: &mut Tx, name: &str, Packed { text, bytes }: &Packed) -> Result<Attachment> {
    Ok(Attachment { name: name.into(), bytes: *bytes, blob: tx.save_blob(FILES, text, false)? })
}

/// By its [`Attachment::blob`]. `None` once it has outlasted the time for which blobs are kept.
pub fn load(tx: &mut Tx, reference: &str) -> Result<Option<Packed>> {
    let size = |text: &str| text.trim_end_matches('=').len() * 3 / 4;
    Ok(tx.blob(FILES, reference)?.map(|(text, _)| Packed { bytes: size(&text), text }))
}

/// As a file of the web app's chats.
pub fn reference(file: &Attachment) -> channels::Attachment {
    let Attachment { name, bytes, blob } = file.clone();
    channels::Attachment { reference: blob, name, size: Some(bytes as u64), is_voice: false }
}

/// Loads and unpacks a file, by its [`Attachment::blob`].
pub async fn content(store: &Store, reference: String) -> Result<Option<Vec<u8>>> {
    let packed = store.transact(move |tx| load(tx, &reference)).await?;
    spawn_blocking(|| packed.map(Packed::unpack).transpose()).await?
}

/// The files of a channel that has no platform to keep them.
pub struct StoredFiles(pub Store);

#[async_trait]
impl Files for StoredFiles {
    fn limits(&self) -> FileLimits {
        FileLimits { download: MAX_FILE_BYTES as u64, upload: 0 }
    }

    async fn fetch(&self, attachment: &channels::Attachment) -> Result<Download, Error> {
        match content(&self.0, attachment.reference.clone()).await {
            Ok(Some(content)) => Ok(stream::iter([Ok(content.into())]).boxed()),
            Ok(None) => Err(Error::Refused(GONE.into())),
            Err(error) => Err(Error::Unavailable(format!("{error:#}"))),
        }
    }

    async fn upload(&self, _file: &Upload<'_>) -> Result<Option<String>, Error> {
        Err(Error::Refused("this chat takes no uploads".into()))
    }
}
