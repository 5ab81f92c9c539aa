//! Telegram, by long polling.

mod api;
mod drafts;
mod files;
pub(crate) mod html;
mod media;
mod parts;
mod permissions;
mod poll;
mod rich;
mod update;
mod words;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use teloxide_core::payloads::{GetMe, SendChatAction, SendMessage};
use teloxide_core::types::{
    ChatAction, ChatId, InlineKeyboardButton, InlineKeyboardMarkup, LinkPreviewOptions, MessageId, ParseMode,
    ReplyParameters, ThreadId, User,
};
use tokio::sync::OnceCell;

use self::api::{Api, Failure};
use crate::cache::Cache;
use crate::platform::one_of;
use crate::{
    Account, Address, Channel, Chunk, Command, Credential, DefaultPlatform, Drafts, Error, Files, MissingPermission,
    Outgoing, PLATFORMS, Pace, Platform, Sink, markup,
};

/// Telegram would fetch a link to preview it, which lets a model that has read a hostile page send data out.
const NO_PREVIEW: LinkPreviewOptions = LinkPreviewOptions {
    is_disabled: true,
    url: None,
    prefer_small_media: false,
    prefer_large_media: false,
    show_above_text: false,
};

pub const TELEGRAM: Platform = Platform {
    name: "telegram",
    title: "Telegram",
    credentials: &[Credential { key: "token", variable: "BOT_TOKEN", label: "Bot token" }],
    guide,
    first_chat: |bot, _| format!("Open https://t.me/{}", bot.replace('@', "")),
    is_user_id: |id| id.parse::<u64>().is_ok_and(|id| id > 0),
    open: |account| Ok(Arc::new(Telegram::new(account)?)),
};

pub const DEFAULT: DefaultPlatform = DefaultPlatform {
    platform: &TELEGRAM,
    token_flag: "telegram-token",
    api_url_flag: "telegram-api-url",
    api_url_help: "The address of a self-hosted Bot API server",
};

pub(crate) struct Telegram {
    api: Api,
    commands: &'static [Command],
    menu_published: OnceCell<()>,
    pacing: bool,
    /// The chats that are known to have topics.
    forums: Cache<()>,
}

/// The bot's own user.
struct Me {
    id: u64,
    /// The username, including the `@`.
    handle: String,
    /// The name that chats show.
    name: String,
}

impl Telegram {
    pub fn new(account: &Account) -> Result<Self, Error> {
        let (commands, pacing) = (account.commands, account.config.pacing);
        Ok(Self {
            api: Api::new(account)?,
            commands,
            menu_published: OnceCell::new(),
            pacing,
            forums: Cache::default(),
        })
    }

    async fn me(&self) -> Result<Me, Error> {
        let user: User = self.api.call(&GetMe::new()).await?;
        Ok(Me {
            id: user.id.0,
            name: user.first_name.clone(),
            handle: format!("@{}", user.username.unwrap_or(user.first_name)),
        })
    }
}

#[async_trait]
impl Channel for Telegram {
    async fn listen(&self, cursor: Option<String>, sink: &dyn Sink) -> Result<Infallible, Error> {
        self.poll(media::Albums::from(cursor), sink).await
    }

    async fn identify(&self) -> Result<String, Error> {
        Ok(self.me().await?.handle)
    }

    async fn missing_permissions(&self, groups: &[String]) -> Result<Vec<MissingPermission>, Error> {
        permissions::missing_permissions(&self.api, groups).await
    }

    fn render(&self, markdown: &str) -> Vec<Chunk> {
        markup::render(markdown, &html::HTML)
    }

    async fn send(&self, message: &Outgoing<'_>) -> Result<Option<String>, Error> {
        self.api.run(&payload(message)?).await.map_err(|failure| as_markup_error(failure, message))?;
        Ok(None)
    }

    /// Telegram allows it for 48 hours, by the same call as for a message of our own.
    async fn delete_received(&self, at: &Address, id: &str) -> Result<(), Error> {
        match Drafts::remove(self, at, id).await {
            Err(Error::Refused(why)) if why.contains("message to delete not found") => Ok(()),
            outcome => outcome,
        }
    }

    fn drafts(&self) -> Option<&dyn Drafts> {
        Some(self)
    }

    fn files(&self) -> Option<&dyn Files> {
        Some(self)
    }

    async fn typing(&self, to: &Address) -> Result<(), Error> {
        let (chat, topic) = chat_and_topic(to)?;
        // A message to a forum's General topic must not name it, but typing shows there only if it does.
        let message_thread_id = topic.or(self.forums.get(&to.chat).map(|()| ThreadId(MessageId(1))));
        let action = SendChatAction { message_thread_id, ..SendChatAction::new(chat, ChatAction::Typing) };
        Ok(self.api.run(&action).await?)
    }

    /// Telegram allows one message a second in a private chat, 20 a minute in a group, and 30 a second in all.
    fn pace(&self, to: &Address) -> Pace {
        if !self.pacing {
            return Pace::default();
        }
        let within_chat = Duration::from_secs(if is_group(to) { 3 } else { 1 });
        Pace { within_chat, within_account: Duration::from_secs(1) / 30 }
    }
}

/// Telegram words markup errors in many ways, so any 400 counts as one. Another cause will recur with plain text.
fn as_markup_error(failure: Failure, message: &Outgoing) -> Error {
    match failure {
        Failure { code: Some(400), error: Error::Refused(why) } if !message.plain => Error::BadMarkup(why),
        Failure { error, .. } => error,
    }
}

fn payload(message: &Outgoing) -> Result<SendMessage, Error> {
    let (chat, message_thread_id) = chat_and_topic(message.to)?;
    let text = if message.plain { &message.chunk.plain } else { &message.chunk.markup };
    let mark = if message.attempt.maybe_sent { html::REPEAT_MARK } else { "" };
    // A private chat needs no reply marker, since only one person is asking.
    let question = message.reply_to.filter(|_| is_group(message.to)).map(number).transpose()?;
    let buttons = message.buttons.iter().map(|button| InlineKeyboardButton::callback(&button.label, &button.command));
    Ok(SendMessage {
        message_thread_id,
        parse_mode: (!message.plain).then_some(ParseMode::Html),
        link_preview_options: Some(NO_PREVIEW),
        reply_parameters: question.map(|id| ReplyParameters::new(MessageId(id)).allow_sending_without_reply()),
        reply_markup: (!message.buttons.is_empty()).then(|| InlineKeyboardMarkup::new([buttons]).into()),
        ..SendMessage::new(chat, format!("{text}{mark}"))
    })
}

fn is_group(address: &Address) -> bool {
    address.chat.starts_with('-')
}

fn chat_and_topic(address: &Address) -> Result<(ChatId, Option<ThreadId>), Error> {
    let topic = (!address.thread.is_empty()).then(|| number(&address.thread)).transpose()?;
    Ok((ChatId(number(&address.chat)?), topic.map(|id| ThreadId(MessageId(id)))))
}

fn number<T: std::str::FromStr>(id: &str) -> Result<T, Error> {
    id.parse().map_err(|_| Error::Refused(format!("{id:?} is not a Telegram id, which is a number")))
}

fn guide() -> String {
    format!(
        "To chat in Telegram too, send /newbot to https://t.me/BotFather and copy the token.\n\
         For another platform, skip this and run `steadyclaw init {}`, or {}.",
        PLATFORMS[1].name,
        one_of(&PLATFORMS[2..])
    )
}
