//! What `init` asks and says for each chat platform.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use channels::ChannelConfig;
use secrecy::ExposeSecret;
use serde_json::json;

#[derive(clap::ValueEnum, Clone, Copy, Default, PartialEq)]
pub enum Platform {
    #[default]
    Telegram,
    Discord,
    Slack,
    Feishu,
    Lark,
}

pub struct Credential {
    /// In the account's table.
    pub key: &'static str,
    /// Its usual variable, after the platform's name.
    pub variable: &'static str,
    pub question: &'static str,
}

const TOKEN: Credential = Credential { key: "token", variable: "BOT_TOKEN", question: "Bot token" };
const APP_TOKEN: Credential = Credential { key: "app_token", variable: "APP_TOKEN", question: "App-level token" };
const APP_ID: Credential = Credential { key: "app_id", variable: "APP_ID", question: "App ID" };
const APP_SECRET: Credential = Credential { key: "app_secret", variable: "APP_SECRET", question: "App Secret" };

impl Platform {
    pub fn title(self) -> &'static str {
        match self {
            Self::Telegram => "Telegram",
            Self::Discord => "Discord",
            Self::Slack => "Slack",
            Self::Feishu => "Feishu",
            Self::Lark => "Lark",
        }
    }

    /// The name of its table under `channels`.
    pub fn account(self) -> String {
        self.title().to_lowercase()
    }

    pub fn variable(self, name: &str) -> String {
        format!("{}_{name}", self.title().to_uppercase())
    }

    pub fn credentials(self) -> &'static [Credential] {
        match self {
            Self::Telegram | Self::Discord => &[TOKEN],
            Self::Slack => &[TOKEN, APP_TOKEN],
            Self::Feishu | Self::Lark => &[APP_ID, APP_SECRET],
        }
    }

    /// How to come by the credentials.
    pub fn guide(self) -> String {
        match self {
            Self::Telegram => "To chat in Telegram too, send /newbot to https://t.me/BotFather and copy the token.\n\
                               For another platform, skip this and run `steadyclaw init discord`, or slack, feishu or lark."
                .into(),
            Self::Discord => "1. At https://discord.com/developers/applications, make a New Application.\n\
                              2. On its Bot page, turn on Message Content Intent, press Reset Token, and copy the token."
                .into(),
            Self::Slack => format!(
                "1. At https://api.slack.com/apps, choose Create New App, From a manifest, and paste this:\n\n{}\n\n\
                 2. Under Install App, install it and copy the Bot User OAuth Token (xoxb-).\n\
                 3. Under Basic Information, make an App-Level Token with the scope connections:write (xapp-).",
                channels::slack_manifest()
            ),
            Self::Feishu | Self::Lark => format!(
                "1. At https://open.{}/app, create a custom app, and add the Bot feature.\n\
                 2. Under Permissions & Scopes, import this:\n\n{:#}\n\n\
                 3. Publish a version, and copy the App ID and App Secret from Credentials & Basic Info.",
                if self == Self::Lark { "larksuite.com" } else { "feishu.cn" },
                json!({"scopes": {"tenant": channels::FEISHU_SCOPES, "user": []}})
            ),
        }
    }

    /// What is left to do before the bot can be written to.
    pub fn way_in(self, bot: &str, account: &ChannelConfig) -> String {
        match self {
            Self::Telegram => format!("Open https://t.me/{}", bot.replace('@', "")),
            Self::Discord => format!(
                "Add {bot} to a server of yours:\n  \
                 https://discord.com/oauth2/authorize?client_id={}&scope=bot+applications.commands&permissions={}\n\
                 Then open a direct message with it",
                discord_id(account).as_deref().unwrap_or("APPLICATION_ID"),
                channels::DISCORD_PERMISSIONS
            ),
            Self::Slack => format!("Open a direct message with {bot} in Slack"),
            Self::Feishu | Self::Lark => format!(
                "While steadyclaw is connected, choose the long connection under Events & Callbacks, add the event\n\
                 im.message.receive_v1 and the callback card.action.trigger, and publish again.\n\
                 Then open a chat with {bot}"
            ),
        }
    }
}

/// A token begins with its bot's id, which is public.
fn discord_id(account: &ChannelConfig) -> Option<String> {
    let encoded = account.token.as_ref()?.expose_secret().trim().trim_start_matches("Bot ").split('.').next()?;
    let id = BASE64_STANDARD_NO_PAD.decode(encoded).ok().filter(|id| id.iter().all(u8::is_ascii_digit))?;
    String::from_utf8(id).ok()
}
