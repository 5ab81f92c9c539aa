//! `/model` and `/think`: which model answers in a chat, and how hard it thinks.

mod offered;
mod queue;

use anyhow::Result;
use durable::{Delivery, Session, Tx};
use providers::Thinking;
use tools::Role;

use self::offered::{is_model_name, nearest_model, without_provider};
pub use self::queue::{ModelCommandsFeature, answer_model_commands};
use super::Engine;
use crate::command::{Arrival, answer, refusal};
use crate::config;

const MAX_ARGUMENT_BYTES: usize = 256;
const USAGE: &str = "Write `/model provider/model`. /model lists them.";
const LEVELS: [(&str, Option<Thinking>); 5] = [
    ("off", Some(Thinking::Off)),
    ("low", Some(Thinking::Low)),
    ("medium", Some(Thinking::Medium)),
    ("high", Some(Thinking::High)),
    ("default", None),
];

/// The owner may name any model. A member chooses among those that the owner has configured. Returns `None` if the
/// answer needs the providers' lists, and so comes later.
pub fn model_command(tx: &mut Tx, engine: &Engine, arrival: &Arrival, arguments: &str) -> Result<Option<Delivery>> {
    let (session, is_owner) = (tx.session(arrival.session)?, arrival.sender.role == Role::Owner);
    let configured = Vec::from_iter(engine.agents.get(&session.agent).models.iter().map(String::as_str));
    let (first, rest) = arguments.split_once(char::is_whitespace).unwrap_or((arguments, ""));
    let (wanted, is_sure) = (first.trim_matches(['"', '`']), rest.trim().eq_ignore_ascii_case("anyway"));
    if arguments.len() > MAX_ARGUMENT_BYTES {
        return Ok(Some(refusal(USAGE)));
    } else if wanted.is_empty() || wanted.eq_ignore_ascii_case("list") {
        let configured = answer(in_use(engine, &session));
        return if is_owner { queue::add(tx, arrival, rest, None).map(|()| None) } else { Ok(Some(configured)) };
    } else if !is_model_name(wanted) || !(rest.is_empty() || is_sure) {
        return Ok(Some(refusal(USAGE)));
    }

    let wanted = if wanted.eq_ignore_ascii_case("default") { configured[0] } else { wanted };
    let is_wanted = |model: &&&str| [**model, without_provider(model)].iter().any(|it| it.eq_ignore_ascii_case(wanted));
    let known = configured.iter().find(is_wanted);
    let chosen = match known {
        Some(model) => model.to_string(),
        None if !is_owner => {
            let hint = did_you_mean(nearest_model(wanted, &configured));
            return Ok(Some(refusal(format!("You can choose among {}.{hint}", quoted(&configured)))));
        }
        None if wanted.contains('/') => wanted.to_owned(),
        None => format!("{}/{wanted}", engine.models(&session)[0].split_once('/').unwrap_or_default().0),
    };
    let (provider, name) = chosen.split_once('/').unwrap_or_default();
    if let Err(error) = engine.router.check(&chosen) {
        let providers = Vec::from_iter(engine.config.providers.keys().map(String::as_str));
        let meant = config::nearest(provider, &providers).filter(|it| *it != provider).map(|it| format!("{it}/{name}"));
        return Ok(Some(refusal(format!("I cannot use that: {error}.{}", did_you_mean(meant.as_deref())))));
    }
    let has_settings = engine.config.providers.get(provider).is_some_and(|it| it.models.contains_key(name));
    if known.is_none() && !has_settings && !is_sure {
        return queue::add(tx, arrival, wanted, Some(&chosen)).map(|()| None);
    }
    switch(tx, engine, &session, Some(&chosen))?;
    Ok(Some(answer(format!("This chat now uses `{chosen}`."))))
}

/// What waits for the former model, or for a cap on its cost, is tried at once.
fn switch(tx: &mut Tx, engine: &Engine, session: &Session, model: Option<&str>) -> Result<()> {
    let usual = &engine.agents.get(&session.agent).models[0];
    tx.choose_model(session.id, model.filter(|model| model != usual))?;
    tx.resume_deferred(session.id)
}

fn in_use(engine: &Engine, session: &Session) -> String {
    let (current, configured) = (&engine.models(session)[0], quoted(&engine.agents.get(&session.agent).models));
    format!("This chat uses `{current}`. Configured: {configured}. Send `/model NAME` to switch, or `/model default`.")
}

fn quoted(models: &[impl AsRef<str>]) -> String {
    Vec::from_iter(models.iter().map(|model| format!("`{}`", model.as_ref()))).join(", ")
}

fn did_you_mean(model: Option<&str>) -> String {
    model.map(|model| format!(" Did you mean `{model}`?")).unwrap_or_default()
}

pub fn think_command(tx: &mut Tx, arrival: &Arrival, wanted: &str) -> Result<Delivery> {
    const HELP: &str = "Send `/think` with off, low, medium, high or default.";
    if wanted.is_empty() {
        let current = tx.session(arrival.session)?.thinking;
        let name = LEVELS.iter().find(|(_, level)| *level == current).map_or("default", |(name, _)| name);
        return Ok(answer(format!("Thinking: {name}. {HELP}")));
    }
    let Some((name, level)) = LEVELS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)) else {
        return Ok(refusal(HELP));
    };
    tx.choose_thinking(arrival.session, level)?;
    Ok(answer(format!("Thinking is now set to {name}.")))
}
