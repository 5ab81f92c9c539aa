//! Files in the store, so that one is sent as it was, whichever node sends it.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use durable::{Attachment, FILES, Tx};

/// A file's content as the store keeps it. Converting takes a while, so it is done outside the transaction.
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
