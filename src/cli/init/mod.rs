//! `init`: from nothing to a model that answers, and a bot that knows its owner.

mod ask;
mod cap;
mod discover;
mod model;
mod owner;
mod telegram;

use anyhow::{Context, Result};
use serde_json::json;

use self::ask::Asker;
use super::editor::is_interactive;
use super::output::{Output, note};
use crate::config::{Config, Draft};
use crate::home::Home;

/// With any of these, nothing is asked.
#[derive(clap::Args, Default, PartialEq)]
pub struct Flags {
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
    #[arg(long, value_name = "TOKEN")]
    telegram_token: Option<String>,
    /// The address of a self-hosted Bot API server
    #[arg(long, value_name = "URL")]
    telegram_api_url: Option<String>,
    /// Your Telegram user id, in place of pairing
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = clap::value_parser!(i64).range(1..))]
    owner: Vec<i64>,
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

pub async fn run(flags: &Flags, home: &Home, out: Output) -> Result<()> {
    let mut asker = Asker::new(*flags == Flags::default() && !out.json)?;
    let mut draft = Draft::open(home)?;
    let model = model::set_up(&mut draft, flags, &mut asker).await?;
    cap::set_up(&mut draft, &model, flags, &mut asker).await?;
    // Someone who gives up at the bot keeps their model. A script gets all or nothing.
    if asker.asks() {
        draft.save()?;
    }
    let bot = telegram::set_up(&mut draft, flags, &mut asker).await?;
    draft.save()?;

    let config = Config::load(home).context("the config is saved, but cannot be used yet")?;
    let mut text = format!("Saved {}.\n  steadyclaw chat   talk in this terminal", home.config_file().display());
    if !config.channels.is_empty() {
        text += "\n  steadyclaw run    answer in Telegram too";
    }
    if let Some(bot) = &bot
        && !owner::pair(home, &config, bot, &mut asker).await?
    {
        text += &format!(
            "\nWhile it runs, write to {bot} for a code, and make yourself the owner:\n  \
             steadyclaw pairing approve {} CODE --owner",
            telegram::ACCOUNT
        );
    }
    out.result(&json!({ "file": home.config_file(), "model": model, "bot": bot }), text)
}

/// Only as much as it takes to start chatting. What comes through a pipe is the chat, so then nothing is asked.
pub async fn first_run(home: &Home) -> Result<()> {
    note("Welcome to steadyclaw. First, it needs a model.\n");
    let mut draft = Draft::open(home)?;
    let (flags, mut asker) = (Flags::default(), Asker::new(is_interactive())?);
    let model = model::set_up(&mut draft, &flags, &mut asker).await?;
    cap::set_up(&mut draft, &model, &flags, &mut asker).await?;
    draft.save()?;
    note(format_args!("Saved {}. `steadyclaw init` adds a Telegram bot.\n", home.config_file().display()));
    Ok(())
}
