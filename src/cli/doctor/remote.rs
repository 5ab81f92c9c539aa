//! The checks of what the config names: models, chat platforms and tool servers.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use channels::ChannelConfig;
use providers::{Diagnosis, Embedder, Router};

use super::Check;
use super::finding::Finding;
use crate::assistant::Toolbox;
use crate::config::{Config, advice};
use crate::home::Home;
use crate::http;

/// More than this many models are not spelt out.
const MAX_NAMED: usize = 8;

/// A model that chats or embeds is asked to. A provider that has no such model is asked for its list.
pub fn models<'a>(config: &'a Config, router: &'a Router) -> Vec<Check<'a>> {
    let fix = |provider: &str| format!("check that the server is up, and base_url in [providers.{provider}]");
    let provider_of = |model: &'a str| model.split('/').next().unwrap_or_default().trim();
    let (mut checks, mut tried) = (Vec::new(), BTreeSet::new());
    for (key, model) in config.models_by_key() {
        if key.ends_with(&["transcription_model"]) || !tried.insert(model.as_str()) {
            continue;
        }
        checks.push(Check::new(format!("model {model}"), fix(provider_of(model)), async move {
            if key.ends_with(&["embeddings"]) {
                return embeds(model, config).await;
            }
            let faults = router.try_model(model).await?.into_iter().map(|diagnosis| finding(diagnosis, model));
            Ok(Finding::or_ok(faults, "it answers"))
        }));
    }
    let is_tried = |name: &str| tried.iter().any(|model| provider_of(model).eq_ignore_ascii_case(name));
    checks.extend(config.providers.keys().filter(|name| !is_tried(name)).map(|name| {
        Check::new(format!("provider {name}"), fix(name), async {
            let faults = router.try_provider(name).await?.into_iter();
            let faults = faults.map(|Diagnosis { what, fix, is_passing, .. }| Finding::fault(!is_passing, what, fix));
            Ok(Finding::or_ok(faults, "it lists its models"))
        })
    }));
    checks
}

fn finding(Diagnosis { what, fix, is_passing, listed }: Diagnosis, model: &str) -> Finding {
    let (provider, name) = model.split_once('/').unwrap_or_default();
    let listed = Vec::from_iter(listed.iter().map(String::as_str));
    let fix = match advice(name, &listed) {
        _ if listed.is_empty() || listed.contains(&name) => fix,
        advice if listed.len() <= MAX_NAMED || advice.ends_with('?') => advice,
        _ => format!("choose one that `steadyclaw models {provider}` lists"),
    };
    Finding::fault(!is_passing, what, fix)
}

async fn embeds(model: &str, config: &Config) -> Result<Vec<Finding>> {
    let failure = Embedder::new(model, &config.providers, &http::client)?.embed(&["ready"]).await.err();
    let fix = "set memory.embeddings to a model that embeds; until then memories are found by keywords alone";
    Ok(Finding::or_ok(failure.map(|failure| Finding::failure(failure.to_string(), fix)), "it embeds"))
}

pub fn channels(config: &Config) -> impl Iterator<Item = Check<'_>> {
    config.channels.iter().map(|(name, account)| {
        let fix = format!("check this machine's network, and api_url and proxy in [channels.{name}]");
        Check::new(format!("channel {name}"), fix, channel(name, account))
    })
}

async fn channel(name: &str, account: &ChannelConfig) -> Result<Vec<Finding>> {
    let clients = http::clients(account.proxy.as_deref()).map_err(|why| anyhow!(why))?;
    let channel = channels::open(name, account, clients, &[])?;
    let bot = channel.identify().await?;
    let faults = match channel.missing_permissions(&account.groups).await {
        Ok(found) => found.into_iter().map(|it| Finding::fault(it.is_fatal, it.what, it.fix)).collect(),
        Err(error) => vec![Finding::warning(
            format!("the bot is {bot}, but its rights could not be read: {error}"),
            "run this again, or compare them with those that `steadyclaw init` names",
        )],
    };
    Ok(Finding::or_ok(faults, format!("{bot} has its rights")))
}

pub fn tool_servers<'a>(config: &'a Config, home: &'a Home) -> impl Iterator<Item = Check<'a>> {
    let mcp = config.mcp.keys().map(|name| ("mcp", name, "its program is installed or its address is up"));
    mcp.chain(config.rap.keys().map(|name| ("rap", name, "its address is up"))).map(move |(table, name, advice)| {
        let fix = format!("check [{table}.{name}], and that {advice}");
        Check::new(format!("{table} {name}"), fix.clone(), async move {
            Ok(vec![match Toolbox::new(home, config)?.try_server(table, name).await {
                Ok(1) => Finding::ok("it offers 1 tool"),
                Ok(count) => Finding::ok(format!("it offers {count} tools")),
                Err(why) => Finding::failure(why, fix),
            }])
        })
    })
}
