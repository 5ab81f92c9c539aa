//! Finds out why a bot with a valid token might miss messages. Nothing here opens the gateway, as logins are limited.

use futures_util::future::try_join_all;
use reqwest::Method;
use serde::Deserialize;
use serenity::all::{ApplicationFlags, Permissions as P};

use super::api::Api;
use super::snowflake;
use crate::{Error, MissingPermission};

/// A bot in fewer than a hundred servers has the second flag instead of the first.
const MESSAGE_CONTENT: ApplicationFlags =
    ApplicationFlags::GATEWAY_MESSAGE_CONTENT.union(ApplicationFlags::GATEWAY_MESSAGE_CONTENT_LIMITED);

#[derive(Deserialize)]
struct Application {
    id: String,
    flags: ApplicationFlags,
    approximate_guild_count: Option<u64>,
    interactions_endpoint_url: Option<String>,
}

/// Returns the link that adds the bot to a server, with the permissions that it needs there.
pub(super) fn invite_url(id: &str) -> String {
    let send = P::SEND_MESSAGES | P::SEND_MESSAGES_IN_THREADS | P::ATTACH_FILES;
    let bits = (send | P::VIEW_CHANNEL | P::READ_MESSAGE_HISTORY).bits();
    format!("https://discord.com/oauth2/authorize?client_id={id}&scope=bot+applications.commands&permissions={bits}")
}

pub(super) async fn missing_permissions(api: &Api, groups: &[String]) -> Result<Vec<MissingPermission>, Error> {
    let application: Application = api.get("/applications/@me").await?;
    let mut found = Vec::new();
    if !application.flags.intersects(MESSAGE_CONTENT) {
        let what = "Message Content Intent is off, so Discord will not let the bot connect".into();
        let fix = "turn it on, on the Bot page of Discord's developer portal".into();
        found.push(MissingPermission { is_fatal: true, what, fix });
    }
    if application.interactions_endpoint_url.is_some_and(|url| !url.is_empty()) {
        found.push(MissingPermission::warning(
            "slash commands and buttons go to another program",
            "clear the Interactions Endpoint URL, on the General Information page of Discord's developer portal",
        ));
    }
    if application.approximate_guild_count == Some(0) {
        let fix = format!("add it to one: {}", invite_url(&application.id));
        found.push(MissingPermission::warning("the bot is in no server, so nobody can write to it", fix));
    }
    found.extend(try_join_all(groups.iter().map(|group| in_channel(api, group))).await?.into_iter().flatten());
    Ok(found)
}

async fn in_channel(api: &Api, channel: &str) -> Result<Option<MissingPermission>, Error> {
    match async { api.run(Method::GET, &format!("/channels/{}", snowflake(channel)?), None).await }.await {
        Err(Error::Refused(_)) => Ok(Some(MissingPermission::warning(
            format!("the bot cannot see the channel {channel}"),
            format!("give it View Channels there, or correct {}.groups", api.table),
        ))),
        outcome => outcome.map(|()| None),
    }
}
