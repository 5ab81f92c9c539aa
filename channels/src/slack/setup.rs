//! How a Slack account is set up.

use std::sync::Arc;

use super::Slack;
use super::app::manifest;
use crate::{Credential, Platform};

pub const SLACK: Platform = Platform {
    name: "slack",
    title: "Slack",
    credentials: &[
        Credential { key: "token", variable: "BOT_TOKEN", label: "Bot token" },
        Credential { key: "app_token", variable: "APP_TOKEN", label: "App-level token" },
    ],
    guide,
    first_chat: |bot, _| format!("Open a direct message with {bot} in Slack"),
    is_user_id: |id| id.starts_with(['U', 'W']) && id.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit()),
    open: |it| Ok(Arc::new(Slack::new(it.name, it.config, it.http, it.commands)?)),
};

fn guide() -> String {
    format!(
        "1. At https://api.slack.com/apps, choose Create New App, From a manifest, and paste this:\n\n{}\n\n\
         2. Under Install App, install it and copy the Bot User OAuth Token (xoxb-).\n\
         3. Under Basic Information, make an App-Level Token with the scope connections:write (xapp-).",
        manifest()
    )
}
