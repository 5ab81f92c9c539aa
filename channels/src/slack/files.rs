//! Downloads and uploads files.

use async_trait::async_trait;
use reqwest::Url;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use slack_morphism::api::{
    SlackApiFilesComplete, SlackApiFilesCompleteUploadExternalRequest, SlackApiFilesGetUploadUrlExternalRequest,
};

use super::message::{File, Message};
use super::send::thread_of;
use super::{PLATFORM, Slack};
use crate::transport::{self, UPLOAD_TIMEOUT};
use crate::{Attachment, Download, Error, FileLimits, Files, Upload};

/// This is more files than Slack accepts in the time that a search for an earlier attempt covers.
const MAX_FILES_IN_A_ROW: usize = 200;

#[derive(Deserialize)]
struct UploadTarget {
    upload_url: String,
    file_id: String,
}

#[async_trait]
impl Files for Slack {
    fn limits(&self) -> FileLimits {
        FileLimits { download: 1_000_000_000, upload: 1_000_000_000 }
    }

    async fn fetch(&self, attachment: &Attachment) -> Result<Download, Error> {
        let info: Value = self.api.call("files.info", json!({"file": attachment.reference})).await?;
        let url = ["url_private_download", "url_private"].iter().find_map(|field| info["file"][field].as_str());
        let url = url.filter(|url| is_slack_file_url(url, &self.api.url));
        let url = url.ok_or_else(|| Error::Refused("it is stored outside Slack; upload the file itself".into()))?;
        let request = self.api.http.calls.get(url).bearer_auth(self.api.token.expose_secret());
        transport::download(PLATFORM, transport::begin(PLATFORM, request).await?)
    }

    /// Slack does not say which message the file becomes. The returned id is therefore that of our last message,
    /// followed by the ids of the files uploaded since, latest first.
    async fn upload(&self, file: &Upload<'_>) -> Result<Option<String>, Error> {
        let Upload { to, name, content, attempt } = *file;
        let after = attempt.after.unwrap_or_default();
        let is_this = |it: &File| !after.split(' ').any(|id| id == it.id) && it.size == Some(content.len() as u64);
        let found = self.earlier_attempt(to, &attempt, &|ours: &Message| ours.files.iter().any(is_this)).await?;
        if let Some(found) = found {
            return Ok(Some(found.ts));
        }
        let request = SlackApiFilesGetUploadUrlExternalRequest::new(name.to_owned(), content.len());
        let UploadTarget { upload_url, file_id } = self.api.call("files.getUploadURLExternal", json!(request)).await?;
        let request = self.api.http.calls.post(upload_url).body(content.clone());
        let response = transport::exchange(PLATFORM, request, UPLOAD_TIMEOUT).await?;
        if response.status != 200 {
            return Err(response.failure(PLATFORM, &self.api.table));
        }
        let request =
            SlackApiFilesCompleteUploadExternalRequest::new(vec![SlackApiFilesComplete::new(file_id.as_str().into())]);
        let request = request.with_channel_id(to.chat.as_str().into()).opt_thread_ts(thread_of(to));
        self.api.exchange("files.completeUploadExternal", json!(request)).await?;
        let mut ids: Vec<_> = after.split(' ').take(MAX_FILES_IN_A_ROW).collect();
        ids.insert(1, &file_id);
        Ok(Some(ids.join(" ")))
    }
}

/// A sender can choose a file's URL by linking to an external file, and such a URL must not get our token.
fn is_slack_file_url(url: &str, api_url: &str) -> bool {
    let (Ok(url), Ok(api)) = (Url::parse(url), Url::parse(api_url)) else { return false };
    let files = api.domain().map(|domain| format!("files.{domain}"));
    let is_file_host = url.scheme() == "https" && url.domain().is_some_and(|domain| Some(domain) == files.as_deref());
    (is_file_host || url.origin() == api.origin()) && url.path().starts_with("/files-")
}

#[test]
fn the_token_goes_to_slacks_files_only() {
    let api = "https://slack.com/api";
    assert!(is_slack_file_url("https://files.slack.com/files-pri/T1-F1/a.txt", api));
    for url in [
        "http://files.slack.com/files-pri/a",
        "https://files.slack.com.example/files-pri/a",
        "https://files.slack.com@a.example/files-pri/a",
        "https://slack.com/api/auth.revoke",
    ] {
        assert!(!is_slack_file_url(url, api), "{url}");
    }
}
