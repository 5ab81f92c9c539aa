//! The transcript only names its pictures. They are loaded for each request.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use channels::image_type;
use durable::{OWNER, PICTURE_BYTES, Sender, Session};
use providers::{Image, Message, Picture};
use tools::{Caller, Export, Import, Output};

use crate::assistant::{Budget, Engine};
use crate::stored_pictures;

/// These limits are for one request. Beyond 20 pictures, Anthropic lowers its limit on their size.
pub const MAX_PICTURES: usize = 20;
const MAX_BASE64_BYTES: usize = 16_000_000;
/// This much base64 holds the 12 bytes that tell a picture's type.
const TYPE_BASE64_BYTES: usize = 16;

/// Loads the latest pictures into their messages. The memory that they take is reserved until the result is dropped.
pub async fn load_pictures<'a>(
    engine: &'a Engine,
    messages: &mut [Message],
    caller: &Caller,
    budget: Budget,
) -> Result<impl Sized + use<'a>> {
    if messages.iter().all(|message| message.pictures().is_empty()) {
        return Ok(None);
    }
    let (mut to_leave_out, bytes) = oldest_left_out(messages, (budget.context / PICTURE_BYTES).clamp(1, MAX_PICTURES));
    let reserved = engine.media.reserve(bytes).await;
    for message in messages {
        let (text, pictures, images) = match message {
            Message::User(user) => (&mut user.text, &user.pictures, &mut user.images),
            Message::Result(result) => (&mut result.text, &result.pictures, &mut result.images),
            Message::Assistant(_) => continue,
        };
        for picture in pictures {
            // Boxed, because it is rare and would add to the size of every running step.
            match if to_leave_out == 0 { Box::pin(load(engine, picture, caller)).await? } else { None } {
                Some(image) => images.push(image),
                None if picture.path.is_empty() => text.push_str("\n[A picture is no longer shown.]"),
                None => text.push_str(&format!("\n[{} is no longer shown.]", picture.path)),
            }
            to_leave_out = to_leave_out.saturating_sub(1);
        }
    }
    Ok(Some(reserved))
}

/// Returns how many of the oldest pictures are left out, and the size of the others.
///
/// Leaving one out changes the prompt's prefix, and so empties the provider's cache. So when a limit is passed, pictures
/// go until half of it is free. Those that came since the model last spoke go only if they alone pass the limit.
fn oldest_left_out(messages: &[Message], most: usize) -> (usize, usize) {
    let (mut sizes, mut start) = (Vec::new(), 0);
    let fits = |sizes: &[usize], share: usize| {
        sizes.len() * share <= most && sizes.iter().sum::<usize>() * share <= MAX_BASE64_BYTES
    };
    for step in messages.split(|message| matches!(message, Message::Assistant(_))) {
        let earlier = sizes.len();
        sizes.extend(step.iter().flat_map(Message::pictures).map(loaded_bytes));
        if !fits(&sizes[start..], 1) {
            while !fits(&sizes[start..], if start < earlier { 2 } else { 1 }) {
                start += 1;
            }
        }
    }
    (start, sizes[start..].iter().sum())
}

pub(super) fn loaded_bytes(picture: &Picture) -> usize {
    picture.copy.as_ref().map_or(picture.bytes.div_ceil(3) * 4, |(_, bytes)| *bytes)
}

/// Returns `None` if its copy has expired, or its file has been deleted or changed.
pub(super) async fn load(engine: &Engine, picture: &Picture, caller: &Caller) -> Result<Option<Image>> {
    let Ok(file) = Export::find(&picture.path, caller) else { return Ok(None) };
    let has_its_size = |metadata: std::fs::Metadata| metadata.len() == picture.bytes as u64;
    if !picture.path.is_empty() && !tokio::fs::metadata(file.location()).await.is_ok_and(has_its_size) {
        return Ok(None);
    }
    let base64 = match picture.copy.clone() {
        Some((name, _)) => engine.store.persist("load a picture", move |tx| stored_pictures::load(tx, &name)).await?,
        None => tokio::task::spawn_blocking(move || file.read().map(|it| BASE64_STANDARD.encode(it)).ok()).await?,
    };
    Ok(base64.and_then(|base64| {
        let start = BASE64_STANDARD.decode(base64.get(..TYPE_BASE64_BYTES)?).ok()?;
        Some(Image { media_type: image_type(&start)?.into(), base64 })
    }))
}

impl Engine {
    /// Saves a picture among the owner's files, and reads it. The inner error says why it cannot be read.
    pub async fn keep_picture(&self, agent: &str, path: &str, content: &[u8]) -> Result<Result<Output, String>> {
        let session = Session { agent: agent.into(), scope: OWNER.into(), ..Session::default() };
        let import = Import::new(path, &self.caller(&session, &Sender::owner()));
        let _one_at_a_time = self.media.saving.lock().await;
        import.keep_picture(content).await.context("could not save a picture")
    }
}

#[cfg(test)]
mod tests {
    use providers::{Reply, UserMessage};

    use super::*;

    fn left_out(pictures_by_step: &[usize], bytes: usize) -> usize {
        let step = |count: &usize| {
            let pictures = vec![Picture { copy: Some((String::new(), bytes)), ..Picture::default() }; *count];
            [Message::User(UserMessage { pictures, ..UserMessage::default() }), Message::Assistant(Reply::default())]
        };
        oldest_left_out(&Vec::from_iter(pictures_by_step.iter().flat_map(step)), MAX_PICTURES).0
    }

    #[test]
    fn old_pictures_leave_by_halves_and_new_ones_stay() {
        assert_eq!([20, 21, 22, 31, 32].map(|steps| left_out(&vec![1; steps], 100)), [0, 11, 11, 11, 22]);
        assert_eq!([left_out(&[3, 18], 100), left_out(&[3, 25], 100)], [3, 8]);
        assert_eq!(left_out(&[1; 9], 2_000_000), 5);
    }
}
