//! `[hooks.NAME]`: a webhook, and what its events wake.

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::chat_name::ChatName;

/// Anyone who reaches the gateway may guess at it.
const SHORTEST_SECRET: usize = 16;
const MAX_PROMPT_BYTES: usize = 2_000;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HookConfig {
    /// Senders sign the body with it, as GitHub does.
    pub secret: Option<SecretString>,
    /// Or they show this.
    pub token: Option<SecretString>,
    /// `ACCOUNT:CHAT`. With no chat, job or mission, the owner's chat is woken.
    pub chat: Option<String>,
    pub job: Option<i64>,
    pub mission: Option<i64>,
    /// The owner's words on what to do with an event.
    pub prompt: Option<String>,
    pub daily_events: u32,
}

impl Default for HookConfig {
    fn default() -> Self {
        Self { secret: None, token: None, chat: None, job: None, mission: None, prompt: None, daily_events: 500 }
    }
}

impl HookConfig {
    pub fn secrets(&self) -> impl Iterator<Item = SecretString> {
        self.secret.iter().chain(&self.token).map(|secret| secret.expose_secret().trim().into())
    }

    pub(super) fn problem(&self, name: &str) -> Option<String> {
        let targets = [self.chat.is_some(), self.job.is_some(), self.mission.is_some()];
        let why = if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            "a hook's name is part of its address, so it can have only letters, digits, - and _".into()
        } else if self.secrets().count() != 1 {
            "give it either a `secret`, for signatures as GitHub makes them, or a `token`".into()
        } else if self.secrets().any(|secret| secret.expose_secret().len() < SHORTEST_SECRET) {
            format!("its secret or token needs at least {SHORTEST_SECRET} characters; `openssl rand -hex 24` makes one")
        } else if targets.into_iter().filter(|is_set| *is_set).count() > 1 {
            "it can wake only one of `chat`, `job` and `mission`".into()
        } else if self.prompt.as_ref().is_some_and(|prompt| prompt.len() > MAX_PROMPT_BYTES) {
            format!("its `prompt` can have {MAX_PROMPT_BYTES} bytes; put the rest in a skill")
        } else if self.daily_events == 0 {
            "`daily_events` must be at least 1".into()
        } else {
            let is_wrong = ChatName::parse(self.chat.as_ref()?).is_none();
            is_wrong.then(|| "write its `chat` as ACCOUNT:CHAT, such as \"telegram:100001\"".to_owned())?
        };
        Some(why)
    }
}
