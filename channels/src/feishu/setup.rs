//! How a Feishu or Lark account is set up.

use std::sync::Arc;

use serde_json::json;

use super::{Feishu, SCOPES};
use crate::{ChannelConfig, Credential, Platform};

const FEISHU_URL: &str = "https://open.feishu.cn";
const LARK_URL: &str = "https://open.larksuite.com";

pub const FEISHU: Platform = Platform {
    name: "feishu",
    title: "Feishu",
    credentials: &[
        Credential { key: "app_id", variable: "APP_ID", label: "App ID" },
        Credential { key: "app_secret", variable: "APP_SECRET", label: "App Secret" },
    ],
    guide: || guide(FEISHU_URL),
    first_chat,
    is_user_id: |id| id.starts_with("ou_"),
    open: |it| Ok(Arc::new(Feishu::new(it.name, it.config, it.http, FEISHU_URL)?)),
};

pub const LARK: Platform = Platform {
    name: "lark",
    title: "Lark",
    guide: || guide(LARK_URL),
    open: |it| Ok(Arc::new(Feishu::new(it.name, it.config, it.http, LARK_URL)?)),
    ..FEISHU
};

fn guide(site: &str) -> String {
    format!(
        "1. At {site}/app, create a custom app, and add the Bot feature.\n\
         2. Under Permissions & Scopes, import this:\n\n{:#}\n\n\
         3. Publish a version, and copy the App ID and App Secret from Credentials & Basic Info.",
        json!({"scopes": {"tenant": SCOPES, "user": []}})
    )
}

fn first_chat(bot: &str, _: &ChannelConfig) -> String {
    format!(
        "While steadyclaw is connected, choose the long connection under Events & Callbacks, add the event\n\
         im.message.receive_v1 and the callback card.action.trigger, and publish again.\n\
         Then open a chat with {bot}"
    )
}
