//! What keeps a bot with a good token from hearing. Nothing here opens the gateway, whose sessions are rationed.

use futures_util::future::try_join_all;
use reqwest::Method;
use serde::Deserialize;
use serenity::all::ApplicationFlags;

use super::api::Api;
use super::{PERMISSIONS, snowflake};
use crate::{Error, MissingPermission};

/// The second is that of a bot in under a hundred servers.
const MESSAGE_CONTENT: ApplicationFlags =
    ApplicationFlags::GATEWAY_MESSAGE_CONTENT.union(ApplicationFlags::GATEWAY_MESSAGE_CONTENT_LIMITED);

#[derive(Deserialize)]
struct Application {
    id: String,
    flags: ApplicationFlags,
    approximate_guild_count: Option<u64>,
    interactions_endpoint_url: Option<String>,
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
        found.push(MissingPermission::partial(
            "slash commands and buttons go to another program",
            "clear the Interactions Endpoint URL, on the General Information page of Discord's developer portal",
        ));
    }
    if application.approximate_guild_count == Some(0) {
        let query = format!("client_id={}&scope=bot+applications.commands&permissions={PERMISSIONS}", application.id);
        let fix = format!("add it to one: https://discord.com/oauth2/authorize?{query}");
        found.push(MissingPermission::partial("the bot is in no server, so nobody can write to it", fix));
    }
    found.extend(try_join_all(groups.iter().map(|group| in_channel(api, group))).await?.into_iter().flatten());
    Ok(found)
}

async fn in_channel(api: &Api, channel: &str) -> Result<Option<MissingPermission>, Error> {
    match async { api.run(Method::GET, &format!("/channels/{}", snowflake(channel)?), None).await }.await {
        Err(Error::Refused(_)) => Ok(Some(MissingPermission::partial(
            format!("the bot cannot see the channel {channel}"),
            format!("give it View Channels there, or correct {}.groups", api.table),
        ))),
        outcome => outcome.map(|()| None),
    }
}
