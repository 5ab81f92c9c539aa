//! Tries an approved change before it is saved. With a wrong model or a wrong token, nobody could ask to undo it.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use channels::{ChannelConfig, Platform};
use providers::Router;
use tokio::time::timeout;

use super::change::Proposal;
use crate::config::{Config, advice};
use crate::http;

const PATIENCE: Duration = Duration::from_secs(20);
/// Of a longer list of models, only the nearest is named.
const MAX_NAMED_MODELS: usize = 20;

/// Returns what the model should know besides that the change was saved.
pub async fn try_changes(Proposal { changed, before, after }: &Proposal) -> Result<Vec<String>> {
    let Some(after) = after else { return Ok(Vec::new()) };
    let mut remarks = Vec::new();
    let mut models = after.models_by_key();
    models.retain(|(key, _)| key.ends_with(&["model"]));
    for (key, model) in models {
        let (provider, _) = model.split_once('/').unwrap_or_default();
        let is_new = changed.iter().any(|it| it.path == key);
        let has_new_provider = changed.iter().any(|it| {
            matches!(&it.path[..], [table, name, ..] if table == "providers" && name.eq_ignore_ascii_case(provider))
        });
        if is_new || has_new_provider {
            // A local server may take minutes to load a model that it has.
            timeout(PATIENCE, try_model(after, model)).await.unwrap_or(Ok(()))?;
        }
        remarks.extend(is_new.then(|| "A conversation that chose its own model with /model keeps that one.".into()));
    }
    for (name, account) in &after.channels {
        let former = before.as_ref().and_then(|before| before.channels.get(name));
        let is_changed = changed.iter().any(|it| it.path.starts_with(&["channels".into(), name.clone()]));
        if !is_changed || former.is_some_and(|former| former.connects_like(account)) {
            continue;
        }
        remarks.push(match (identify(name, account).await, former) {
            (Ok(bot), None) => how_to_pair(name, &bot, account),
            (Ok(bot), Some(_)) => format!("{name} connects as {bot}."),
            (Err(error), None) => format!("But {name} cannot connect yet: {error:#}"),
            (Err(error), Some(_)) => bail!("nothing was changed, because {name} could not connect that way: {error:#}"),
        });
    }
    Ok(remarks)
}

/// A model that its provider lists is taken to work, which costs nothing. Any other may be an alias, so it is asked.
async fn try_model(config: &Config, model: &str) -> Result<()> {
    let router = Router::new(&config.providers, &http::client)?;
    let (provider, name) = model.split_once('/').unwrap_or_default();
    if router.list_models(provider).await.is_ok_and(|listed| listed.iter().any(|it| it.id == name)) {
        return Ok(());
    }
    let Some(fault) = router.try_model(model).await?.into_iter().find(|it| !it.is_passing) else { return Ok(()) };
    let listed = Vec::from_iter(fault.listed.iter().map(String::as_str));
    let fix = match advice(name, &listed) {
        _ if listed.is_empty() => fault.fix,
        advice if listed.len() <= MAX_NAMED_MODELS || advice.ends_with('?') => advice,
        _ => "the action models lists those that there are".into(),
    };
    bail!("nothing was changed, because {model} does not answer: {}; {fix}", fault.what)
}

async fn identify(name: &str, account: &ChannelConfig) -> Result<String> {
    let clients = http::clients(account.proxy.as_deref()).map_err(anyhow::Error::msg)?;
    let channel = channels::open(name, account, clients, &[])?;
    Ok(timeout(PATIENCE, channel.identify()).await.map_err(|_| anyhow!("the platform did not answer in time"))??)
}

fn how_to_pair(name: &str, bot: &str, account: &ChannelConfig) -> String {
    let platform = Platform::named(account.kind.as_deref().unwrap_or(name));
    let first_chat = platform.map_or_else(|| format!("Write to {bot}"), |it| (it.first_chat)(bot, account));
    format!(
        "{name} connects as {bot}. Tell the person: {first_chat} and send any message. If it answers with a pairing \
         code, they give you that code, and you call the action pair with the key {name} and the value \"CODE owner\"."
    )
}
