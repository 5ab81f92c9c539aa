//! Shows that a message has arrived. A bot cannot show typing, but there is a reaction that looks like it.

use async_trait::async_trait;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{Feishu, path_safe};
use crate::{Error, Reactions};

#[derive(Deserialize)]
struct Added {
    reaction_id: String,
}

#[async_trait]
impl Reactions for Feishu {
    async fn add(&self, _chat: &str, message: &str) -> Result<String, Error> {
        let path = format!("/im/v1/messages/{}/reactions", path_safe(message)?);
        let Added { reaction_id } = self.api.post(&path, &json!({"reaction_type": {"emoji_type": "Typing"}})).await?;
        Ok(reaction_id)
    }

    async fn remove(&self, _chat: &str, message: &str, reaction: &str) -> Result<(), Error> {
        // The id is Base64, which may be padded.
        path_safe(reaction.trim_end_matches('='))?;
        let path = format!("/im/v1/messages/{}/reactions/{reaction}", path_safe(message)?);
        Ok(self.api.exchange(Method::DELETE, &path, &|request| request).await.map(drop)?)
    }
}
