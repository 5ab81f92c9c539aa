//! `/model` and `/think`: which model answers in a chat, and how hard it thinks.

use anyhow::Result;
use durable::{Delivery, Tx};
use providers::Thinking;
use tools::Role;

use super::Engine;
use crate::command::{Arrival, answer, refusal};

const MAX_MODEL_NAME: usize = 200;
const LEVELS: [(&str, Option<Thinking>); 5] = [
    ("off", Some(Thinking::Off)),
    ("low", Some(Thinking::Low)),
    ("medium", Some(Thinking::Medium)),
    ("high", Some(Thinking::High)),
    ("default", None),
];

/// The owner may name any model. A member chooses among those that the owner has configured.
pub fn model_command(tx: &mut Tx, engine: &Engine, arrival: &Arrival, wanted: &str) -> Result<Delivery> {
    let session = tx.session(arrival.session)?;
    let (current, configured) = (engine.models(&session), &engine.agents.get(&session.agent).models);
    let choices = configured.iter().map(|model| format!("`{model}`")).collect::<Vec<_>>().join(", ");
    if wanted.is_empty() {
        let help = "Send `/model NAME` to switch, or `/model default`.";
        return Ok(answer(format!("This chat uses `{}`. Configured: {choices}. {help}", current[0])));
    }
    let wanted = if wanted.eq_ignore_ascii_case("default") { &configured[0] } else { wanted.trim_matches(['"', '`']) };
    let names = |model: &str| [model, model.split_once('/').unwrap_or_default().1].map(str::to_lowercase);
    let chosen = match configured.iter().find(|model| names(model).contains(&wanted.to_lowercase())) {
        Some(model) => model.clone(),
        None if arrival.sender.role != Role::Owner => return Ok(refusal(format!("You can choose among {choices}."))),
        None if wanted.len() > MAX_MODEL_NAME || wanted.contains(|c: char| !c.is_ascii_graphic() || c == '`') => {
            return Ok(refusal("Write `/model provider/model`. `steadyclaw models` lists them."));
        }
        None if wanted.contains('/') => wanted.to_owned(),
        None => format!("{}/{wanted}", current[0].split_once('/').unwrap_or_default().0),
    };
    if let Err(error) = engine.router.check(&chosen) {
        return Ok(refusal(format!("I cannot use that: {error}.")));
    }
    tx.choose_model(session.id, Some(&*chosen).filter(|chosen| *chosen != configured[0]))?;
    Ok(answer(format!("This chat now uses `{chosen}`.")))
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
