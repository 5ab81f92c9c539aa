//! Text that is too long for a prompt. The prompt gets its head, its tail and a name to read the rest by.

use anyhow::{Context, Result};

use crate::Tx;

impl Tx<'_> {
    /// Returns `text` if it has at most `limit` bytes, and otherwise stores it and returns what stands in for it.
    pub fn clip(&mut self, scope: &str, text: &str, untrusted: bool, limit: usize) -> Result<String> {
        if text.len() <= limit {
            return Ok(text.to_owned());
        }
        let name = self.save_blob(scope, text, untrusted)?;
        let (head, tail) = tools::head_and_tail(text, limit);
        let (offset, left_out) = (head.len(), text.len() - head.len() - tail.len());
        Ok(format!("{head}\n[{left_out} bytes left out: read_more with name {name}, offset {offset}]\n{tail}"))
    }

    /// Returns its name.
    pub fn save_blob(&mut self, scope: &str, text: &str, untrusted: bool) -> Result<String> {
        let name = format!("b{:012x}", getrandom::u64().context("could not name a blob")? >> 16);
        self.save_blob_as(&name, scope, text, untrusted).map(|()| name)
    }

    pub fn save_blob_as(&mut self, name: &str, scope: &str, text: &str, untrusted: bool) -> Result<()> {
        let save = "INSERT INTO blobs (name, scope, outside, at, text) VALUES (?1, ?2, ?3, ?4, ?5)";
        self.execute(save, &[&name, &scope, &untrusted, &{ self.now }, &text]).map(drop)
    }

    /// A blob's text, and whether that is untrusted text.
    pub fn blob(&mut self, scope: &str, name: &str) -> Result<Option<(String, bool)>> {
        self.maybe("SELECT text, outside FROM blobs WHERE name = ?1 AND scope = ?2", &[&name, &scope])
    }

    pub fn delete_blob(&mut self, scope: &str, name: &str) -> Result<()> {
        self.execute("DELETE FROM blobs WHERE name = ?1 AND scope = ?2", &[&name, &scope]).map(drop)
    }

    pub fn move_blob(&mut self, name: &str, from: &str, to: &str) -> Result<()> {
        self.execute("UPDATE blobs SET scope = ?3 WHERE name = ?1 AND scope = ?2", &[&name, &from, &to]).map(drop)
    }

    pub fn rewrite_blob(&mut self, name: &str, text: &str) -> Result<()> {
        self.execute("UPDATE blobs SET text = ?2 WHERE name = ?1", &[&name, &text]).map(drop)
    }
}

/// The blobs that stand behind a clipped text.
pub fn names_in(text: &str) -> impl Iterator<Item = &str> {
    text.split("read_more with name ").skip(1).filter_map(|rest| rest.split(',').next())
}
