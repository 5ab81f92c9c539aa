//! Takes a bot's credentials, and sees that they work.

use anyhow::{Context, Result, anyhow};
use channels::{Credential, DEFAULT, Platform};
use toml_edit::{Array, Value};

use super::Flags;
use super::ask::Asker;
use super::discover::variable;
use crate::cli::output::note;
use crate::config::Draft;
use crate::http;

/// One that was set up and tried.
pub struct Bot {
    pub account: String,
    pub name: String,
    pub first_chat: String,
}

/// A credential that need not be asked for, and where it was found.
type Found = (String, String);

pub async fn set_up(draft: &mut Draft, flags: &Flags, asker: &mut Asker) -> Result<Option<Bot>> {
    let platform = flags.platform.unwrap_or(DEFAULT.platform);
    let mut offer: Option<Vec<Found>> = platform.credentials.iter().map(|it| find(draft, platform, it)).collect();
    // Credentials that are merely lying about may be another program's, so they are used only on request.
    let is_wanted = flags.bot_token.is_some()
        || flags.bot_api_url.is_some()
        || !flags.owner.is_empty()
        || flags.platform.is_some() && !asker.asks();
    loop {
        let values = if is_wanted {
            let given = flags.bot_token.clone().map(|token| vec![token]);
            given.or(offer.take().map(values)).with_context(|| what_to_give(platform))?
        } else if let Some(values) = ask(platform, offer.take(), asker).await? {
            values
        } else {
            return Ok(None);
        };
        let mut changed = draft.clone();
        match attempt(&mut changed, platform, &values, flags).await {
            Ok(bot) => {
                *draft = changed;
                return Ok(bot);
            }
            Err(fault) => asker.forgive(fault)?,
        }
    }
}

fn find(draft: &Draft, platform: &Platform, credential: &Credential) -> Option<Found> {
    let (key, name) =
        (format!("channels.{}.{}", platform.name, credential.key), platform.variable(credential.variable));
    let by_variable = || variable(&name).map(|_| (format!("${{{name}}}"), name.clone()));
    draft.text(&key).map(|value| (value, "the config".into())).or_else(by_variable)
}

fn values(found: Vec<Found>) -> Vec<String> {
    found.into_iter().map(|(value, _)| value).collect()
}

fn what_to_give(platform: &Platform) -> String {
    let names: Vec<_> = platform.credentials.iter().map(|it| platform.variable(it.variable)).collect();
    match platform == DEFAULT.platform {
        true => format!("give the bot's token with --{}, or in {}", DEFAULT.token_flag, names[0]),
        false => format!("set {}, which you get like this:\n{}", names.join(" and "), (platform.guide)()),
    }
}

async fn ask(platform: &Platform, offer: Option<Vec<Found>>, asker: &mut Asker) -> Result<Option<Vec<String>>> {
    if let Some(found) = offer
        && asker.confirm(&format!("Use the {} bot that is in {}?", platform.title, found[0].1)).await?
    {
        return Ok(asker.asks().then(|| values(found)));
    }
    if asker.asks() {
        note((platform.guide)());
    }
    let mut values = Vec::new();
    for Credential { label, .. } in platform.credentials {
        let Some(value) = asker.secret(&format!("{label}, or Enter to skip")).await? else { return Ok(None) };
        values.push(value);
    }
    Ok(Some(values))
}

async fn attempt(draft: &mut Draft, platform: &Platform, values: &[String], flags: &Flags) -> Result<Option<Bot>> {
    let account = platform.name.to_owned();
    let key = |name: &str| format!("channels.{account}.{name}");
    for (credential, value) in platform.credentials.iter().zip(values) {
        draft.put(&key(credential.key), value.trim())?;
    }
    let by_variable = || variable(&platform.variable("API_URL")).filter(|_| !draft.has(&key("api_url")));
    if let Some(url) = flags.bot_api_url.clone().or_else(by_variable) {
        draft.put(&key("api_url"), url)?;
    }
    if !flags.owner.is_empty() {
        let id = |id: &String| id.parse::<i64>().map_or_else(|_| id.into(), Value::from);
        draft.put(&key("owners"), flags.owner.iter().map(id).collect::<Array>())?;
    }
    let config = draft.load_table("channels", &account)?.channels.remove(&account).unwrap_or_default();
    let client = http::clients(config.proxy.as_deref()).map_err(|why| anyhow!(why))?;
    let channel = channels::open(&account, &config, client, &[])?;
    if flags.no_check {
        return Ok(None);
    }
    let name = channel.identify().await?;
    note(format_args!("That works: the bot is {name}.\n"));
    Ok(Some(Bot { first_chat: (platform.first_chat)(&name, &config), account, name }))
}
