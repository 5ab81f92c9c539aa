//! The changes that a lasting approval may cover. Any key that is not listed here is approved each time.

use super::change::Proposal;

/// None of these lets anyone in, runs a program, lifts a cap, or sends data to a new place. `*` is any one name.
const HARMLESS_KEYS: &[&str] = &[
    "agent.model",
    "agent.fallbacks",
    "agent.cheap_model",
    "agent.transcription_model",
    "agent.timezone",
    "agent.quiet_hours",
    "agents.*.model",
    "agents.*.fallbacks",
    "agents.*.cheap_model",
    "channels.*.join_bursts",
    "channels.*.pacing",
    "providers.*.window",
    "providers.*.max_output_tokens",
    "providers.*.first_token_seconds",
    "providers.*.stall_seconds",
    "mcp.*.timeout_seconds",
];

pub fn is_harmless(Proposal { changed, before, after }: &Proposal) -> bool {
    let Some((before, after)) = before.as_ref().zip(after.as_ref()) else { return false };
    // A preset needs no table, so a model's name is enough to send conversations to another company.
    let adds_provider = after.providers.keys().any(|name| !before.providers.contains_key(name));
    !adds_provider && changed.iter().all(|key| is_listed(&key.path) && !key.names_a_variable())
}

fn is_listed(path: &[String]) -> bool {
    HARMLESS_KEYS.iter().map(|pattern| pattern.split('.')).any(|pattern| {
        pattern.clone().count() == path.len() && pattern.zip(path).all(|(part, name)| part == "*" || part == name)
    })
}
