//! Downloads and uploads files.

use async_trait::async_trait;
use reqwest::multipart::Form;
use serde_json::{Value, json};

use super::{Feishu, path_safe};
use crate::cache::default_if_refused;
use crate::{Attachment, Download, Error, FileLimits, Files, Upload, image_type};

const MAX_IMAGE_BYTES: usize = 10_000_000;

#[async_trait]
impl Files for Feishu {
    fn limits(&self) -> FileLimits {
        FileLimits { download: 100_000_000, upload: 30_000_000 }
    }

    async fn fetch(&self, attachment: &Attachment) -> Result<Download, Error> {
        let mut parts = attachment.reference.split('/');
        let [message, key, kind] = [(); 3].map(|()| path_safe(parts.next().unwrap_or_default()));
        self.api.download(&format!("/im/v1/messages/{}/resources/{}?type={}", message?, key?, kind?)).await
    }

    async fn upload(&self, file: &Upload<'_>) -> Result<Option<String>, Error> {
        if let Some(found) = self.earlier_attempt(file.to, &file.attempt).await? {
            return Ok(Some(found.to_string()));
        }
        let (kind, content) = match self.as_image(file).await? {
            Value::Null => ("file", json!({"file_key": self.as_file(file).await?})),
            key => ("image", json!({"image_key": key})),
        };
        Ok(Some(self.deliver(file.to, None, &file.attempt, kind, &content).await?.to_string()))
    }
}

impl Feishu {
    /// Uploads the file as an image and returns its key, or null if Feishu cannot show it as one.
    async fn as_image(&self, file: &Upload<'_>) -> Result<Value, Error> {
        if file.content.len() > MAX_IMAGE_BYTES || image_type(file.content).is_none() {
            return Ok(Value::Null);
        }
        let form = || Form::new().text("image_type", "message").part("image", file.part());
        let stored = default_if_refused(self.api.upload("/im/v1/images", &|request| request.multipart(form())).await)?;
        Ok(stored["image_key"].clone())
    }

    async fn as_file(&self, file: &Upload<'_>) -> Result<Value, Error> {
        let form = || {
            Form::new().text("file_type", "stream").text("file_name", file.name.to_owned()).part("file", file.part())
        };
        Ok(self.api.upload("/im/v1/files", &|request| request.multipart(form())).await?["file_key"].clone())
    }
}
