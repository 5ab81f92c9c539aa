//! Downloads and uploads files.

use async_trait::async_trait;
use reqwest::multipart::Form;
use serde::Deserialize;
use teloxide_core::payloads::GetFile;
use teloxide_core::types::FileId;

use super::api::Failure;
use super::{Telegram, chat_and_topic, html};
use crate::{Attachment, Download, Error, FileLimits, Files, Upload, image_type};

const MAX_PHOTO_BYTES: usize = 10_000_000;

#[derive(Deserialize)]
struct FileLocation {
    file_path: String,
}

#[async_trait]
impl Files for Telegram {
    fn limits(&self) -> FileLimits {
        FileLimits { download: 20 << 20, upload: 50_000_000 }
    }

    async fn fetch(&self, attachment: &Attachment) -> Result<Download, Error> {
        let FileLocation { file_path } = self.api.call(&GetFile::new(FileId(attachment.reference.clone()))).await?;
        self.api.download(&file_path).await
    }

    async fn upload(&self, file: &Upload<'_>) -> Result<Option<String>, Error> {
        // As a photo, an animation would lose its motion.
        if file.content.len() <= MAX_PHOTO_BYTES && image_type(file.content).is_some_and(|kind| kind != "image/gif") {
            match self.api.upload("sendPhoto", form(file, "photo")?).await {
                // Telegram refuses some pictures as photos, such as very narrow ones. They can still go as files.
                Err(Failure { code: Some(400), error: Error::Refused(_) }) => {}
                outcome => return Ok(outcome.map(|()| None)?),
            }
        }
        Ok(self.api.upload("sendDocument", form(file, "document")?).await.map(|()| None)?)
    }
}

fn form(file: &Upload, field: &'static str) -> Result<Form, Error> {
    let (chat, topic) = chat_and_topic(file.to)?;
    let mut form = Form::new().text("chat_id", chat.to_string());
    if let Some(topic) = topic {
        form = form.text("message_thread_id", topic.to_string());
    }
    if file.attempt.maybe_sent {
        form = form.text("caption", html::REPEAT_MARK.trim());
    }
    Ok(form.part(field, file.part()))
}
