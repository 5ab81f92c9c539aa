//! `init`: from nothing to a model that answers, and a bot that knows its owner.

mod ask;
mod bot;
mod cap;
mod discover;
mod model;
mod owner;

use anyhow::{Context, Result};
use channels::{DEFAULT, PLATFORMS, Platform};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;

use self::ask::Asker;
use self::bot::Bot;
use super::editor::is_interactive;
use super::output::{Output, note};
use super::service::Service;
use crate::config::{Config, Draft};
use crate::home::Home;

const PLATFORM_HELP: &str = "Where the bot is. Once there is a model, naming one sets up only that";

/// With any of these but the platform, nothing is asked.
#[derive(clap::Args, Default, PartialEq)]
pub struct Flags {
    #[arg(value_parser = platform(), help = format!("{PLATFORM_HELP} [default: {}]", DEFAULT.platform.name))]
    platform: Option<&'static Platform>,
    /// provider/model, or with --provider the model's own name
    #[arg(long)]
    model: Option<String>,
    /// A preset such as openai or ollama, or a name for --base-url
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// The provider's address, or any OpenAI-compatible server's
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The key, or '${VARIABLE}' [default: the provider's usual variable]
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    /// The most to spend in a day, in dollars
    #[arg(long, value_name = "AMOUNT", value_parser = cap::dollars)]
    daily_dollars: Option<f64>,
    /// The bot's token, or '${VARIABLE}'
    #[arg(long = DEFAULT.token_flag, value_name = "TOKEN", conflicts_with = "platform")]
    bot_token: Option<String>,
    #[arg(long = DEFAULT.api_url_flag, help = DEFAULT.api_url_help, value_name = "URL", conflicts_with = "platform")]
    bot_api_url: Option<String>,
    /// Your user id on the platform, in place of pairing
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = user_id)]
    owner: Vec<String>,
    /// Write the config without calling any service
    #[arg(long)]
    no_check: bool,
    /// Take what is found, without questions
    #[arg(short, long)]
    yes: bool,
}

impl Flags {
    fn choose_a_model(&self) -> bool {
        [&self.model, &self.provider, &self.base_url, &self.api_key].iter().any(|flag| flag.is_some())
    }
}

fn platform() -> impl TypedValueParser<Value = &'static Platform> {
    PossibleValuesParser::new(PLATFORMS.iter().map(|platform| platform.name))
        .try_map(|name| Platform::named(&name).ok_or("there is no such platform"))
}

fn user_id(id: &str) -> Result<String, &'static str> {
    let is_id = PLATFORMS.iter().any(|platform| (platform.is_user_id)(id));
    if is_id { Ok(id.to_owned()) } else { Err("give the id that /whoami shows, not a name") }
}

pub async fn run(flags: &Flags, home: &Home, out: Output) -> Result<()> {
    let mut asker = Asker::new(*flags == Flags { platform: flags.platform, ..Flags::default() } && !out.json)?;
    let mut draft = Draft::open(home)?;
    let is_for_the_bot = flags.platform.is_some() && !flags.choose_a_model() && flags.daily_dollars.is_none();
    let model = match draft.text("agent.model").filter(|_| is_for_the_bot) {
        Some(kept) => kept,
        None => choose_model(&mut draft, flags, &mut asker).await?,
    };
    // Someone who gives up at the bot keeps their model. A script gets all or nothing.
    if asker.asks() {
        draft.save()?;
    }
    let bot = bot::set_up(&mut draft, flags, &mut asker).await?;
    draft.save()?;

    let config = Config::load(home).context("the config is saved, but cannot be used yet")?;
    let mut text = format!("Saved {}.\n  steadyclaw chat   talk in this terminal", home.config_file().display());
    let is_paired = match &bot {
        Some(bot) => owner::pair(home, &config, bot, &mut asker).await?,
        None => true,
    };
    if !config.channels.is_empty() {
        text += match offer_the_service(home, &mut asker).await? {
            true => "\n  steadyclaw status see how the service is doing",
            false => "\n  steadyclaw run    answer in chats too",
        };
    }
    if let Some(Bot { account, first_chat, .. }) = bot.as_ref().filter(|_| !is_paired) {
        text += &format!(
            "\n{first_chat} and send any message. While steadyclaw runs, the bot answers with a code that makes you the \
             owner:\n  steadyclaw pairing approve {account} CODE --owner"
        );
    }
    out.result(&json!({ "file": home.config_file(), "model": model, "bot": bot.map(|bot| bot.name) }), text)
}

/// Whether there is a service in the end.
async fn offer_the_service(home: &Home, asker: &mut Asker) -> Result<bool> {
    // Answers that come through a pipe were written without this question in mind.
    if let Some(service) = Service::of(home).filter(|_| asker.asks() && is_interactive())
        && service.can_be_installed().await
        && asker.confirm("Keep it running as a service, also after you log out?").await?
    {
        match service.install().await {
            Ok(report) => note(format_args!("{}\n", report.text())),
            Err(fault) => asker.forgive(fault)?,
        }
    }
    Ok(Service::installed(home).is_some())
}

async fn choose_model(draft: &mut Draft, flags: &Flags, asker: &mut Asker) -> Result<String> {
    let model = model::set_up(draft, flags, asker).await?;
    cap::set_up(draft, &model, flags, asker).await?;
    Ok(model)
}

/// Only as much as it takes to start chatting. What comes through a pipe is the chat, so then nothing is asked.
pub async fn first_run(home: &Home) -> Result<()> {
    note("Welcome to steadyclaw. First, it needs a model.\n");
    let mut draft = Draft::open(home)?;
    choose_model(&mut draft, &Flags::default(), &mut Asker::new(is_interactive())?).await?;
    draft.save()?;
    note(format_args!("Saved {}. `steadyclaw init` adds a chat bot.\n", home.config_file().display()));
    Ok(())
}
