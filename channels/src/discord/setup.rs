//! How a Discord account is set up.

use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD_NO_PAD;

use super::{Discord, PERMISSIONS};
use crate::config::pasted;
use crate::{ChannelConfig, Credential, Platform};

pub const DISCORD: Platform = Platform {
    name: "discord",
    title: "Discord",
    credentials: &[Credential { key: "token", variable: "BOT_TOKEN", label: "Bot token" }],
    guide: || GUIDE.into(),
    first_chat,
    is_user_id: |id| id.parse::<u64>().is_ok_and(|id| id > 0),
    open: |it| Ok(Arc::new(Discord::new(it.name, it.config, it.http, it.commands)?)),
};

const GUIDE: &str = "1. At https://discord.com/developers/applications, make a New Application.\n\
                     2. On its Bot page, turn on Message Content Intent, press Reset Token, and copy the token.";

fn first_chat(bot: &str, config: &ChannelConfig) -> String {
    format!(
        "Add {bot} to a server of yours:\n  \
         https://discord.com/oauth2/authorize?client_id={}&scope=bot+applications.commands&permissions={PERMISSIONS}\n\
         Then open a direct message with it",
        bot_id(config).as_deref().unwrap_or("APPLICATION_ID"),
    )
}

/// A token begins with its bot's id, which is public.
fn bot_id(config: &ChannelConfig) -> Option<String> {
    let encoded = pasted(&config.token)?.trim_start_matches("Bot ").split('.').next()?;
    let id = BASE64_STANDARD_NO_PAD.decode(encoded).ok().filter(|id| id.iter().all(u8::is_ascii_digit))?;
    String::from_utf8(id).ok()
}
