//! Chooses a provider and a model, and sees that they answer.

use anyhow::{Context, Result, bail};
use providers::{Message, PRESETS, Preset, Request, Router};
use toml_edit::Key;

use super::ask::{Asker, Choice};
use super::{Flags, discover};
use crate::cli::output::note;
use crate::config::Draft;
use crate::http;

/// The table for a server that no preset describes.
const CUSTOM: &str = "custom";
/// Listings mix these in with the models that can chat.
const NOT_FOR_CHAT: [&str; 8] = ["embed", "whisper", "tts", "dall-e", "moderation", "rerank", "transcribe", "-image"];

/// Returns `provider/model`.
pub async fn set_up(draft: &mut Draft, flags: &Flags, asker: &mut Asker) -> Result<String> {
    let current = draft.text("agent.model");
    if let Some(model) = current.clone().filter(|_| !flags.choose_a_model())
        && asker.confirm(&format!("Keep the model {model}?")).await?
    {
        return Ok(model);
    }
    loop {
        let mut changed = draft.clone();
        match attempt(&mut changed, flags, asker).await {
            Ok(Some(model)) => {
                *draft = changed;
                return Ok(model);
            }
            Ok(None) => note(""),
            Err(fault) => asker.forgive(fault)?,
        }
    }
}

/// `None` if the person wants to start again.
async fn attempt(draft: &mut Draft, flags: &Flags, asker: &mut Asker) -> Result<Option<String>> {
    let provider = choose_provider(draft, flags, asker).await?;
    let current = draft.text("agent.model").unwrap_or_default();
    let current = current.strip_prefix(&format!("{provider}/"));
    // Put here for now, so that a new file begins with [agent].
    draft.put("agent.model", &provider)?;
    write_table(draft, &provider, flags, asker).await?;
    let router = Router::new(&draft.load_table("providers", &provider)?.providers, &http::client)?;
    router.check(&format!("{provider}/any"))?;
    let Some(name) = choose_model(&router, &provider, current, flags, asker).await? else { return Ok(None) };
    let model = format!("{provider}/{name}");
    if !flags.no_check {
        note(format_args!("Trying {model} ..."));
        let (models, messages) = ([model.clone()], [Message::user("Reply with the one word: ready")]);
        router.complete(Request { models: &models, messages: &messages, ..Request::default() }, &mut |_| {}).await?;
        note("It answers.\n");
    }
    draft.put("agent.model", &model)?;
    Ok(Some(model))
}

async fn choose_provider(draft: &Draft, flags: &Flags, asker: &mut Asker) -> Result<String> {
    let prefix = |model: &str| Some(model.split_once('/')?.0.to_owned());
    let named = flags.provider.clone().or_else(|| prefix(flags.model.as_ref()?));
    let implied = || flags.base_url.as_ref().map(|_| CUSTOM.to_owned());
    let current = || prefix(&draft.text("agent.model").filter(|_| !asker.asks())?);
    if let Some(name) = named.or_else(implied).or_else(current) {
        return Ok(preset(&name).map_or(name.trim(), |preset| preset.name).to_owned());
    }
    // A key on the command line may be anyone's, and must not be shown to a service that we picked.
    if flags.api_key.is_some() {
        bail!("say whose key that is, with --provider NAME or --base-url URL");
    }
    let found = if flags.no_check { Vec::new() } else { discover::services().await };
    let others = PRESETS.iter().filter(|preset| found.iter().all(|(known, _)| known.name != preset.name));
    let others = others.map(|preset| (preset, if preset.local { "a local server" } else { "" }.to_owned()));
    let choices =
        found.iter().cloned().chain(others).map(|(preset, remark)| Choice { name: preset.name.into(), remark });
    let custom = Choice { name: CUSTOM.into(), remark: "any OpenAI-compatible server".into() };
    let choices: Vec<Choice> = choices.chain([custom]).collect();
    let chosen = asker.choose("Provider", &choices, found.first().map(|(preset, _)| preset.name)).await?;
    let chosen = chosen.context("no key or model server was found; name one with --provider or --base-url")?;
    if choices.iter().all(|choice| choice.name != chosen) {
        bail!("{chosen} is not on the list; choose {CUSTOM} for a server that is missing from it");
    }
    Ok(chosen)
}

fn preset(name: &str) -> Option<&'static Preset> {
    Preset::named(name).filter(|preset| PRESETS.iter().any(|known| known.name == preset.name))
}

async fn write_table(draft: &mut Draft, provider: &str, flags: &Flags, asker: &mut Asker) -> Result<()> {
    let table = format!("providers.{}", Key::new(provider));
    let key = |name: &str| format!("{table}.{name}");
    let (preset, old_address) = (preset(provider), draft.text(&key("base_url")));
    let mut address = flags.base_url.clone().or(old_address.clone()).or_else(|| discover::named_address(preset?));
    let has_no_address = preset.is_none_or(|preset| preset.base_url.is_empty()) && !draft.has(&key("kind"));
    if has_no_address || (asker.asks() && provider == CUSTOM) {
        let question = address.as_ref().map_or("such as http://127.0.0.1:8080/v1", |_| "or Enter to keep it");
        address = ask_for_address(&format!("The API's address, {question}"), asker).await?.or(address);
        address.as_ref().with_context(|| format!("{provider} needs an address; give it with --base-url"))?;
    }
    if let Some(address) = address.filter(|address| old_address.as_ref() != Some(address)) {
        // The keys and headers of the old address are not for the new one.
        draft.remove(&table, "api_key")?;
        draft.remove(&table, "headers")?;
        // What takes OpenAI's place seldom speaks more than Chat Completions.
        if preset.is_none_or(|preset| preset.name == "openai") && !draft.has(&key("kind")) {
            draft.put(&key("kind"), "openai-compatible")?;
        }
        draft.put(&key("base_url"), address)?;
    }
    let known = if draft.has(&key("api_key")) { Some("the config") } else { preset.and_then(discover::key_variable) };
    let question = match known {
        Some(place) => format!("API key, or Enter for the one in {place}"),
        None if preset.is_some() => "API key".into(),
        None => "API key, or Enter for none".into(),
    };
    let needs_key = preset.is_none_or(|preset| !preset.local);
    let typed = if needs_key { asker.secret(&question).await? } else { None };
    let reference = preset.and_then(discover::key_variable).filter(|_| !draft.has(&key("api_key")));
    match flags.api_key.clone().or(typed).or(reference.map(|variable| format!("${{{variable}}}"))) {
        Some(api_key) => draft.put(&key("api_key"), api_key.trim()),
        None if draft.has(&table) => Ok(()),
        None => draft.put(&table, toml_edit::InlineTable::new()),
    }
}

/// Whether a key may travel in the clear is not ours to guess, so one without a scheme is asked for again.
async fn ask_for_address(question: &str, asker: &mut Asker) -> Result<Option<String>> {
    loop {
        match asker.text(question).await? {
            Some(typed) if !typed.contains("://") && !typed.starts_with('$') => {
                note("Begin it with http:// or https://. Most end in /v1.");
            }
            address => return Ok(address),
        }
    }
}

async fn choose_model(
    router: &Router,
    provider: &str,
    current: Option<&str>,
    flags: &Flags,
    asker: &mut Asker,
) -> Result<Option<String>> {
    let listing = if flags.no_check { Ok(Vec::new()) } else { router.list_models(provider).await };
    if let Some(typed) = flags.model.as_deref().map(str::trim) {
        // Some models' own names hold a slash. A listing that failed is for the trial to explain.
        let is_listed = listing.iter().flatten().any(|model| model.id == typed);
        let has_prefix = |prefix| preset(prefix).map_or(prefix, |preset| preset.name).eq_ignore_ascii_case(provider);
        let name = typed.split_once('/').filter(|(prefix, _)| !is_listed && has_prefix(prefix));
        return Ok(Some(name.map_or(typed, |(_, name)| name).to_owned()));
    }
    let mut listed = match listing {
        Ok(listed) => listed,
        Err(fault) if asker.asks() => {
            note(format_args!("That did not work: {fault}"));
            return asker.text("Enter to start again, or a model's name to try anyway").await;
        }
        Err(fault) => return Err(fault.into()),
    };
    listed.retain(|model| !NOT_FOR_CHAT.iter().any(|word| model.id.to_lowercase().contains(word)));
    let window = |tokens: u64| format!("{}k tokens", tokens / 1000);
    let choices =
        listed.into_iter().map(|model| Choice { name: model.id, remark: model.window.map(window).unwrap_or_default() });
    let choices: Vec<Choice> = choices.collect();
    let only = choices.first().filter(|_| choices.len() == 1).map(|choice| choice.name.as_str());
    loop {
        match asker.choose("Model", &choices, current.or(only)).await? {
            Some(model) => return Ok(Some(model)),
            None if choices.is_empty() => bail!("{provider} lists no model; load one, or name it with --model"),
            None if asker.asks() => note("Type a number or a name."),
            None => {
                let names: Vec<&str> = choices.iter().take(25).map(|choice| choice.name.as_str()).collect();
                bail!("choose a model with --model; {provider} lists {}", names.join(", "));
            }
        }
    }
}
