//! Files on their way out. Each is copied into the store, so that it arrives as it was, whichever node sends it.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::{DeliveryId, Epoch, Tx};

/// No chat has this scope, so no model can page through a file's blob.
const OUTBOX: &str = "outbox";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub name: String,
    pub bytes: usize,
    blob: String,
}

impl Attachment {
    /// As a file of the web app's chats.
    pub fn reference(&self) -> channels::Attachment {
        let Self { name, bytes, blob } = self.clone();
        channels::Attachment { reference: blob, name, size: Some(bytes as u64), is_voice: false }
    }
}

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

impl Tx<'_> {
    pub fn attach(&mut self, name: &str, Packed { text, bytes }: &Packed) -> Result<Attachment> {
        Ok(Attachment { name: name.into(), bytes: *bytes, blob: self.save_blob(OUTBOX, text, false)? })
    }

    /// `None` once it has outlasted the time for which blobs are kept.
    pub fn attached(&mut self, attachment: &Attachment) -> Result<Option<Packed>> {
        self.file(&attachment.blob)
    }

    /// The same, by its [`Attachment::reference`].
    pub fn file(&mut self, reference: &str) -> Result<Option<Packed>> {
        let size = |text: &str| text.trim_end_matches('=').len() * 3 / 4;
        Ok(self.blob(OUTBOX, reference)?.map(|(text, _)| Packed { bytes: size(&text), text }))
    }

    pub fn drop_file(&mut self, reference: &str) -> Result<()> {
        self.execute("DELETE FROM blobs WHERE name = ?1 AND scope = ?2", &[&reference, &OUTBOX]).map(drop)
    }

    /// Records that a delivery's file has arrived, and drops the copy, unless the delivery is no longer this epoch's.
    pub fn attachment_sent(&mut self, delivery: DeliveryId, epoch: Epoch, attachment: &Attachment) -> Result<()> {
        let sent = "UPDATE deliveries SET chunks_sent = 1, maybe_sent = 0, claims = 1 WHERE id = ?1 AND epoch = ?2";
        if self.execute(sent, &[&delivery, &epoch])? == 1 {
            self.drop_file(&attachment.blob)?;
        }
        Ok(())
    }
}
