//! Slash commands and buttons.

use std::convert::Infallible;

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use serenity::all::{
    CommandOptionType, CreateAllowedMentions, CreateCommand, CreateCommandOption, CreateInteractionResponse,
    CreateInteractionResponseMessage, InstallationContext, InteractionContext,
};
use tracing::{debug, warn};

use super::message::{Member, User};
use super::{Discord, PLATFORM, snowflake};
use crate::backfill::{Backfill, TimedEvent};
use crate::transport::{self, TIMEOUT};
use crate::{Body, Command, Error, Event};

const COMMAND: u8 = 2;
const BUTTON: u8 = 3;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Interaction {
    id: String,
    token: String,
    #[serde(rename = "type")]
    kind: u8,
    guild_id: Option<String>,
    channel_id: String,
    /// Discord sets `user` in a private chat, and `member` in a server.
    user: User,
    member: Member,
    data: Data,
    /// The message whose button was pressed.
    message: Option<WithId>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Data {
    name: String,
    options: Vec<Value>,
    custom_id: String,
}

#[derive(Deserialize)]
struct WithId {
    id: String,
}

impl Discord {
    pub(super) async fn interact(
        &self,
        interaction: Interaction,
        me: &User,
        backfill: &mut Backfill<'_, Self>,
    ) -> Result<(), Error> {
        let Interaction { id, token, kind, guild_id, channel_id, user, member, data, message } = interaction;
        let (command, receipt) = match kind {
            BUTTON => (data.custom_id, CreateInteractionResponse::Acknowledge),
            COMMAND => {
                let arguments = data.options.iter().filter_map(|option| option["value"].as_str());
                let command = arguments.fold(format!("/{}", data.name), |command, words| command + " " + words);
                // The answer goes as a normal message, so that it survives a crash. Only the sender sees this echo.
                let echo = CreateInteractionResponseMessage::new().content(format!("/{}", data.name)).ephemeral(true);
                (command, CreateInteractionResponse::Message(echo.allowed_mentions(CreateAllowedMentions::new())))
            }
            _ => return Ok(()),
        };
        let channel = match self.channel(&channel_id, guild_id.is_some()).await {
            Ok(channel) => channel,
            Err(error @ Error::Account(_)) => return Err(error),
            Err(error) => {
                // With no receipt, Discord tells the person that it failed.
                warn!("cannot handle a command or a button press: {error}");
                return Ok(());
            }
        };
        let event = Event {
            key: format!("discord:{}:{id}", me.id),
            at: channel.address(&channel_id),
            in_group: guild_id.is_some(),
            addressed: true,
            author: member.user.as_ref().unwrap_or(&user).author(member.nick.as_deref()),
            message_id: Some(message.map_or_else(|| id.clone(), |message| message.id)),
            // A resumed session delivers the interaction again.
            sent_at: Some(crate::backfill::system_time(super::history::time_of(&id))),
            edit: None,
            album: None,
            body: Body::text(command),
        };
        backfill.store_live(TimedEvent { time: 0, event }).await?;
        // Nothing depends on the receipt, so nothing waits for it.
        let request = self.api.request(Method::POST, &format!("/interactions/{id}/{token}/callback"));
        let request = request.json(&json!(receipt));
        tokio::spawn(async move {
            if let Err(error) = transport::exchange(PLATFORM, request, TIMEOUT).await {
                debug!(%error, "cannot acknowledge an interaction");
            }
        });
        Ok(())
    }

    pub(super) async fn publish_menu(&self) -> Infallible {
        let publish = || async {
            let WithId { id } = self.api.get("/applications/@me").await?;
            let menu = self.commands.iter().map(slash_command).collect();
            self.api.run(Method::PUT, &format!("/applications/{}/commands", snowflake(&id)?), Some(menu)).await
        };
        if let Err(error) = self.menu_published.get_or_try_init(publish).await {
            warn!(%error, "cannot register the slash commands; they still work when typed");
        }
        std::future::pending().await
    }
}

fn slash_command(command: &Command) -> Value {
    let arguments = CreateCommandOption::new(CommandOptionType::String, "text", "What follows the command");
    let description = format!("{:.100}", command.description);
    // By default an app that a person has installed offers its commands in their other chats, where it cannot answer.
    let command = CreateCommand::new(command.name).integration_types(vec![InstallationContext::Guild]);
    let command = command.contexts(vec![InteractionContext::Guild, InteractionContext::BotDm]);
    json!(command.description(description).add_option(arguments))
}
