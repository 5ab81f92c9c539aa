//! The scaled copies of the pictures that a session's model is shown. They are blobs, and expire as blobs do.

use anyhow::{Context, Result};
use durable::{Enclosed, Feature, SessionId, Tx};
use providers::Picture;
use tools::{Image, Output};

/// No chat has this scope, so no model can page through a picture's blob.
const SCOPE: &str = "pictures";

/// Stores the pictures of a call's result, and deletes a session's with its transcript.
pub struct PicturesFeature;

impl Feature for PicturesFeature {
    fn enclose(&self, tx: &mut Tx, session: SessionId, output: &Output, enclosed: &mut Enclosed) -> Result<()> {
        save(tx, session, &output.pictures).map(|pictures| enclosed.pictures.extend(pictures))
    }

    fn transcript_cleared(&self, tx: &mut Tx, session: SessionId) -> Result<()> {
        let (first, beyond) = (prefix(session), prefix(session) + "g");
        let names: Vec<String> = tx.all("SELECT name FROM blobs WHERE name > ?1 AND name < ?2", &[&first, &beyond])?;
        names.iter().try_for_each(|name| tx.delete_blob(SCOPE, name))
    }
}

pub fn save(tx: &mut Tx, session: SessionId, images: &[Image]) -> Result<Vec<Picture>> {
    let save = |Image { base64, file }: &Image| {
        let name = format!("{}{:016x}", prefix(session), getrandom::u64().context("could not name a picture")?);
        tx.save_blob_as(&name, SCOPE, base64, true)?;
        let (path, bytes) = file.clone().unwrap_or_default();
        Ok(Picture { path, bytes, copy: Some((name, base64.len())) })
    };
    images.iter().map(save).collect()
}

/// Returns a picture's copy in base64, unless it has expired.
pub fn load(tx: &mut Tx, name: &str) -> Result<Option<String>> {
    Ok(tx.blob(SCOPE, name)?.map(|(base64, _)| base64))
}

/// The names of a session's pictures start with this, and go on with hexadecimal digits.
fn prefix(session: SessionId) -> String {
    format!("p{:016x}", session.0)
}
