//! The transcript names its pictures, and they are read from their files for each request.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use channels::image_type;
use durable::{OWNER, Sender, Session};
use providers::{Image, Message, Picture};
use tokio::io::AsyncWriteExt;
use tools::{Caller, Export, Import};

use super::receive::MAX_FOLDER_BYTES;
use super::size;
use crate::assistant::Engine;

/// Encoded, that is the 5 MB which the strictest provider takes.
pub const MAX_PICTURE_BYTES: usize = 3_750_000;
/// Of one request. Beyond either, the oldest are left out.
const MAX_BYTES: usize = 12_000_000;
const MAX_PICTURES: usize = 20;

/// The memory that they take is reserved until the result is dropped.
pub async fn load_pictures<'a>(engine: &'a Engine, messages: &mut [Message], caller: &Caller) -> impl Sized + use<'a> {
    let (mut bytes, mut count) = (0, 0);
    let mut users: Vec<_> = messages
        .iter_mut()
        .rev()
        .filter_map(|message| match message {
            Message::User(user) if !user.pictures.is_empty() => Some(user),
            _ => None,
        })
        .collect();
    let total: usize = users.iter().flat_map(|user| &user.pictures).map(|picture| picture.bytes).sum();
    if users.is_empty() {
        return None;
    }
    let reserved = engine.media.reserve(total.min(MAX_BYTES)).await;
    for user in &mut users {
        for picture in &user.pictures {
            (bytes, count) = (bytes + picture.bytes, count + 1);
            let fits = bytes <= MAX_BYTES && count <= MAX_PICTURES;
            match if fits { load(picture, caller).await } else { None } {
                Some(image) => user.images.push(image),
                None => user.text += &format!("\n[{} is no longer shown.]", picture.path),
            }
        }
    }
    Some(reserved)
}

impl Engine {
    /// Saves a picture among the owner's files, unless it is there: a client sends its history again and again.
    pub async fn keep_picture(&self, agent: &str, path: String, content: &[u8]) -> Result<Picture> {
        let session = Session { agent: agent.into(), scope: OWNER.into(), ..Session::default() };
        let (caller, picture) = (self.caller(&session, &Sender::owner()), Picture { path, bytes: content.len() });
        let _one_at_a_time = self.media.saving.lock().await;
        if load(&picture, &caller).await.is_some() {
            return Ok(picture);
        }
        let import = Import::new(&picture.path, &caller);
        let (mut file, used) = import.create().await?;
        let fits = used + picture.bytes as u64 <= MAX_FOLDER_BYTES;
        if !fits {
            import.discard().await?;
        }
        ensure!(fits, "the folder `received` is at its limit of {}", size(MAX_FOLDER_BYTES));
        file.write_all(content).await?;
        file.flush().await?;
        file.sync_all().await?;
        Ok(picture)
    }
}

/// `None` if the file has gone, or has been changed.
async fn load(picture: &Picture, caller: &Caller) -> Option<Image> {
    let (export, bytes) = (Export::find(&picture.path, caller).ok()?, picture.bytes);
    let read = move || encode(&export.read().ok().filter(|content| content.len() == bytes)?);
    tokio::task::spawn_blocking(read).await.ok()?
}

pub fn encode(content: &[u8]) -> Option<Image> {
    Some(Image { media_type: image_type(content)?.into(), base64: BASE64_STANDARD.encode(content) })
}
