//! Downloads and uploads files.

use async_trait::async_trait;
use reqwest::multipart::Form;
use serde_json::json;

use super::message::Message;
use super::send::quiet_message;
use super::{Discord, PLATFORM, channel_id_of, snowflake};
use crate::{Attachment, Download, Error, FileLimits, Files, Upload, transport};

#[async_trait]
impl Files for Discord {
    fn limits(&self) -> FileLimits {
        FileLimits { download: 500 << 20, upload: 10 << 20 }
    }

    /// A file's address expires, so its message is asked for again.
    async fn fetch(&self, attachment: &Attachment) -> Result<Download, Error> {
        let gone = || Error::Refused("it is no longer in its message".into());
        let [channel, message, file] = attachment.reference.split('/').collect::<Vec<_>>()[..] else {
            return Err(gone());
        };
        let path = format!("/channels/{}/messages/{}", snowflake(channel)?, snowflake(message)?);
        let message: Message = self.api.get(&path).await?;
        let request = self.api.http.calls.get(&message.files().find(|it| it.id == file).ok_or_else(gone)?.url);
        transport::download(PLATFORM, transport::begin(PLATFORM, request).await?)
    }

    async fn upload(&self, file: &Upload<'_>) -> Result<Option<String>, Error> {
        let channel = channel_id_of(file.to)?;
        if let Some(id) = self.earlier_attempt(channel, &file.attempt).await? {
            return Ok(Some(id));
        }
        let mut payload = json!(quiet_message(&file.attempt));
        // Discord keeps little but ASCII letters and digits of `filename`. It shows `title` with the ending instead.
        let title = file.name.rsplit_once('.').map_or(file.name, |(stem, _)| stem);
        payload["attachments"] = json!([{"id": "0", "filename": file.name, "title": title}]);
        let form = Form::new().percent_encode_noop().text("payload_json", payload.to_string());
        let path = format!("/channels/{channel}/messages");
        Ok(Some(self.api.upload::<Message>(&path, form.part("files[0]", file.part())).await?.id))
    }
}
