//! Finds out why a bot with a valid token might miss messages. Nothing here polls, as that would end the daemon's poll.

use futures_util::future::try_join_all;
use serde::Deserialize;
use teloxide_core::payloads::{GetChatMember, GetMe, GetWebhookInfo};
use teloxide_core::types::{ChatId, UserId};

use super::api::Api;
use super::number;
use crate::{Error, MissingPermission};

#[derive(Deserialize)]
struct Bot {
    id: UserId,
    /// This is false in privacy mode.
    #[serde(default)]
    can_read_all_group_messages: bool,
}

#[derive(Deserialize)]
struct Webhook {
    url: String,
}

#[derive(Deserialize)]
struct Member {
    status: String,
}

pub(super) async fn missing_permissions(api: &Api, groups: &[String]) -> Result<Vec<MissingPermission>, Error> {
    let bot: Bot = api.call(&GetMe::new()).await?;
    let Webhook { url } = api.call(&GetWebhookInfo::new()).await?;
    // The address is left out: it often holds the other program's secret.
    let webhook = (!url.is_empty()).then(|| {
        MissingPermission::warning(
            "a webhook is set, so another program gets this bot's messages until steadyclaw removes it",
            "stop that program, or give each a bot of its own",
        )
    });
    let in_groups = try_join_all(groups.iter().map(|group| in_group(api, &bot, group))).await?;
    Ok(webhook.into_iter().chain(in_groups.into_iter().flatten()).collect())
}

async fn in_group(api: &Api, bot: &Bot, group: &str) -> Result<Option<MissingPermission>, Error> {
    let fetch = async { Ok(api.call::<_, Member>(&GetChatMember::new(ChatId(number(group)?), bot.id)).await?.status) };
    let key = format!("{}.groups", api.table);
    let (what, fix) = match fetch.await.as_deref() {
        Ok("left" | "kicked") | Err(Error::Refused(_)) => {
            (format!("the bot is not in the group {group}"), format!("add it there, or correct {key}"))
        }
        Err(Error::Moved { chat }) => {
            (format!("the group {group} has become a supergroup"), format!("put {chat} in its place in {key}"))
        }
        Err(error) => return Err(error.clone()),
        Ok(status) if status == "administrator" || bot.can_read_all_group_messages => return Ok(None),
        Ok(_) => (
            format!(
                "privacy mode hides all but commands and replies from the bot in the group {group}, so it hears neither its name nor what people say there"
            ),
            "make it an admin there, or send /setprivacy to @BotFather, choose Disable, and add the bot again".into(),
        ),
    };
    Ok(Some(MissingPermission::warning(what, fix)))
}
