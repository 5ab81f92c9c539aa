//! Takes a Telegram bot's token, and sees that it works.

use anyhow::{Context, Result, anyhow};
use toml_edit::{Array, Value};

use super::Flags;
use super::ask::Asker;
use super::discover::variable;
use crate::cli::output::note;
use crate::config::Draft;
use crate::http;

pub const ACCOUNT: &str = "telegram";
const TOKEN_VARIABLE: &str = "TELEGRAM_BOT_TOKEN";

/// Returns the bot's name, if a bot was set up and tried.
pub async fn set_up(draft: &mut Draft, flags: &Flags, asker: &mut Asker) -> Result<Option<String>> {
    let mut offer = draft.text("channels.telegram.token").map(|token| (token, "the config"));
    // A token that is merely lying about may be another program's, so it is used only on request.
    let is_wanted = flags.telegram_token.is_some() || flags.telegram_api_url.is_some() || !flags.owner.is_empty();
    offer = offer.or_else(|| variable(TOKEN_VARIABLE).map(|_| (format!("${{{TOKEN_VARIABLE}}}"), TOKEN_VARIABLE)));
    loop {
        let token = if is_wanted {
            let token = flags.telegram_token.clone().or(offer.take().map(|(token, _)| token));
            token.with_context(|| format!("give the bot's token with --telegram-token, or in {TOKEN_VARIABLE}"))?
        } else if let Some(token) = ask_for_token(offer.take(), asker).await? {
            token
        } else {
            return Ok(None);
        };
        let mut changed = draft.clone();
        match attempt(&mut changed, &token, flags).await {
            Ok(name) => {
                *draft = changed;
                return Ok(name);
            }
            Err(fault) => asker.forgive(fault)?,
        }
    }
}

async fn ask_for_token(offer: Option<(String, &str)>, asker: &mut Asker) -> Result<Option<String>> {
    if let Some((token, place)) = offer
        && asker.confirm(&format!("Use the Telegram bot whose token is in {place}?")).await?
    {
        return Ok(asker.asks().then_some(token));
    }
    if asker.asks() {
        note("To chat in Telegram too, send /newbot to https://t.me/BotFather and copy the token.");
    }
    asker.secret("Bot token, or Enter to skip").await
}

async fn attempt(draft: &mut Draft, token: &str, flags: &Flags) -> Result<Option<String>> {
    draft.put("channels.telegram.token", token.trim())?;
    let by_variable = || variable("TELEGRAM_API_URL").filter(|_| !draft.has("channels.telegram.api_url"));
    if let Some(url) = flags.telegram_api_url.clone().or_else(by_variable) {
        draft.put("channels.telegram.api_url", url)?;
    }
    if !flags.owner.is_empty() {
        draft.put("channels.telegram.owners", flags.owner.iter().map(|&id| Value::from(id)).collect::<Array>())?;
    }
    let account = draft.load_table("channels", ACCOUNT)?.channels.remove(ACCOUNT).unwrap_or_default();
    let client = http::clients(account.proxy.as_deref()).map_err(|why| anyhow!(why))?;
    let bot = channels::open(ACCOUNT, &account, client, &[])?;
    if flags.no_check {
        return Ok(None);
    }
    let name = bot.identify().await?;
    note(format_args!("The token works: the bot is {name}.\n"));
    Ok(Some(name))
}
