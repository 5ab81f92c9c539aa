//! The scaled copies of the pictures that a session's model is shown. They are blobs, and expire as blobs do.

use anyhow::{Context, Result};
use providers::Picture;
use tools::Image;

use crate::{SessionId, Tx};

/// No chat has this scope, so no model can page through a picture's blob.
const SCOPE: &str = "pictures";

/// The names of a session's pictures start with this, and go on with hexadecimal digits.
fn prefix(session: SessionId) -> String {
    format!("p{:016x}", session.0)
}

impl Tx<'_> {
    pub fn save_pictures(&mut self, session: SessionId, images: &[Image]) -> Result<Vec<Picture>> {
        let save = |Image { base64, file }: &Image| {
            let name = format!("{}{:016x}", prefix(session), getrandom::u64().context("could not name a picture")?);
            let insert = "INSERT INTO blobs (name, scope, outside, at, text) VALUES (?1, ?2, 1, ?3, ?4)";
            self.execute(insert, &[&name, &SCOPE, &{ self.now }, base64])?;
            let (path, bytes) = file.clone().unwrap_or_default();
            Ok(Picture { path, bytes, copy: Some((name, base64.len())) })
        };
        images.iter().map(save).collect()
    }

    /// Returns a picture's copy in base64, unless it has expired.
    pub fn picture_copy(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self.blob(SCOPE, name)?.map(|(base64, _)| base64))
    }

    pub(crate) fn delete_pictures(&mut self, session: SessionId) -> Result<()> {
        let (first, beyond) = (prefix(session), prefix(session) + "g");
        self.execute("DELETE FROM blobs WHERE name > ?1 AND name < ?2", &[&first, &beyond]).map(drop)
    }
}
