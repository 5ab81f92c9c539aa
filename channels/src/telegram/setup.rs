//! How a Telegram account is set up.

use std::sync::Arc;

use super::Telegram;
use crate::platform::one_of;
use crate::{Credential, DefaultPlatform, PLATFORMS, Platform};

pub const TELEGRAM: Platform = Platform {
    name: "telegram",
    title: "Telegram",
    credentials: &[Credential { key: "token", variable: "BOT_TOKEN", label: "Bot token" }],
    guide,
    first_chat: |bot, _| format!("Open https://t.me/{}", bot.replace('@', "")),
    is_user_id: |id| id.parse::<u64>().is_ok_and(|id| id > 0),
    open: |it| Ok(Arc::new(Telegram::new(it.name, it.config, it.http.calls, it.commands)?)),
};

pub const DEFAULT: DefaultPlatform = DefaultPlatform {
    platform: &TELEGRAM,
    token_flag: "telegram-token",
    api_url_flag: "telegram-api-url",
    api_url_help: "The address of a self-hosted Bot API server",
};

fn guide() -> String {
    format!(
        "To chat in Telegram too, send /newbot to https://t.me/BotFather and copy the token.\n\
         For another platform, skip this and run `steadyclaw init {}`, or {}.",
        PLATFORMS[1].name,
        one_of(&PLATFORMS[2..])
    )
}
