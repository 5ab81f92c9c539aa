//! Holds a large body on disk while it comes in or waits its turn, so that many slow senders take little memory.

use std::io::{Read, Seek, Write};

use anyhow::{Context, Result};
use tempfile::SpooledTempFile;

use crate::home::Home;

const IN_MEMORY_BYTES: usize = 64 << 10;

pub struct Spool {
    file: SpooledTempFile,
    bytes: usize,
}

impl Spool {
    pub fn new(home: &Home) -> Self {
        Self { file: tempfile::spooled_tempfile_in(IN_MEMORY_BYTES, home.root()), bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_large(&self) -> bool {
        self.file.is_rolled()
    }

    pub fn add(&mut self, piece: &[u8]) -> Result<()> {
        self.bytes += piece.len();
        self.file.write_all(piece).context("could not hold a request's body in the home folder")
    }

    pub fn into_body(mut self) -> Result<Vec<u8>> {
        let mut body = Vec::with_capacity(self.bytes);
        self.file.rewind().and_then(|()| self.file.read_to_end(&mut body)).context("could not read a body back")?;
        Ok(body)
    }
}
