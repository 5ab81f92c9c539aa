//! The Slack app's manifest, scopes and identity.

use serde::Deserialize;
use serde_json::json;

use super::PLATFORM;
use super::api::Api;
use crate::transport::{self, HttpResponse};
use crate::{Error, MissingPermission};

/// A private chat cannot work without these scopes. A missing other one is reported when it is needed.
const ESSENTIAL_SCOPES: [&str; 2] = ["chat:write", "im:history"];
const OTHER_SCOPES: [&str; 13] = [
    "app_mentions:read",
    "channels:history",
    "channels:read",
    "commands",
    "files:read",
    "files:write",
    "groups:history",
    "groups:read",
    "im:read",
    "mpim:history",
    "mpim:read",
    "reactions:write",
    "users:read",
];

/// What to paste under "Create New App", "From a manifest".
pub fn manifest() -> String {
    // Slack keeps names such as /status for itself, and a workspace shares the rest among its apps.
    let command = json!({"command": "/steadyclaw", "description": "Give a command", "usage_hint": "help"});
    let events = ["app_mention", "message.channels", "message.groups", "message.im", "message.mpim", "tokens_revoked"];
    let scopes = [&ESSENTIAL_SCOPES[..], &OTHER_SCOPES].concat();
    let manifest = json!({
        "display_information": {"name": "steadyclaw"},
        "features": {
            "app_home": {"messages_tab_enabled": true, "messages_tab_read_only_enabled": false},
            "bot_user": {"display_name": "steadyclaw", "always_online": true},
            "slash_commands": [command],
        },
        "oauth_config": {"scopes": {"bot": scopes}},
        "settings": {
            "event_subscriptions": {"bot_events": events},
            "interactivity": {"is_enabled": true},
            "socket_mode_enabled": true,
            "token_rotation_enabled": false,
        },
    });
    format!("{manifest:#}")
}

pub(super) async fn missing_permissions(api: &Api) -> Result<Vec<MissingPermission>, Error> {
    let missing = missing(&api.exchange("auth.test", json!({})).await?, &OTHER_SCOPES);
    let lack = || format!("the app lacks {}", missing.join(", "));
    let fix = "add the missing scopes under OAuth & Permissions, and reinstall the app";
    Ok(Vec::from_iter((!missing.is_empty()).then(|| MissingPermission::warning(lack(), fix))))
}

/// Every response lists the token's scopes, unless a proxy has dropped the header.
fn missing(response: &HttpResponse, scopes: &[&'static str]) -> Vec<&'static str> {
    let Some(granted) = response.header("x-oauth-scopes") else { return Vec::new() };
    scopes.iter().copied().filter(|scope| !granted.split(',').any(|it| it.trim() == *scope)).collect()
}

/// The bot's own user.
#[derive(Deserialize)]
pub(super) struct Me {
    pub user_id: String,
    user: String,
}

impl Me {
    pub async fn fetch(api: &Api) -> Result<Self, Error> {
        let response = api.exchange("auth.test", json!({})).await?;
        if let Some(scope) = missing(&response, &ESSENTIAL_SCOPES).first() {
            return Err(Error::Account(api.missing_scope(scope)));
        }
        transport::read(PLATFORM, &response.body)
    }

    pub fn handle(&self) -> String {
        format!("@{}", self.user)
    }
}
