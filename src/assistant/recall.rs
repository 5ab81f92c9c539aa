//! Adds what memory has on a new message to that message. It is stored with it, so the prompt only ever grows.

use durable::EntryKind;
use providers::Message;

use super::gather::PromptPlan;
use super::step::loading::Step;
use super::{Budget, Engine};
use crate::conversations::as_written;
use crate::memory::SpaceId;

/// Returns the entries that were recalled, each as (space, key). A failure costs the recall, and never the answer.
pub async fn recall(
    engine: &Engine,
    step: &Step,
    plan: &mut PromptPlan,
    system: &str,
    budget: Budget,
) -> Vec<(SpaceId, String)> {
    let Some(last) = plan.new_inputs.iter().rposition(|pending| pending.entry.kind == EntryKind::Said) else {
        return Vec::new();
    };
    let memory = engine.memory.of(&step.session);
    if !memory.may_recall(step.has_memories) {
        return Vec::new();
    }
    let said = plan.new_inputs.iter().filter(|pending| pending.entry.kind == EntryKind::Said);
    let said = Vec::from_iter(said.map(|pending| as_written(pending.entry.message.text()))).join("\n");
    let in_prompt = |text: &str| system.contains(text) || plan.messages.iter().any(|it| it.text().contains(text));
    // Boxed, or it would add to the size of every running step.
    let recalled = Box::pin(memory.recall(&said, budget.recall(), &engine.zone, in_prompt)).await;
    let Ok(Some(recall)) = recalled.inspect_err(|error| tracing::warn!("could not recall: {error:#}")) else {
        return Vec::new();
    };

    let (shown_at, entry) = (plan.messages.len() - plan.new_inputs.len() + last, &mut plan.new_inputs[last].entry);
    if let Message::User(message) = &mut entry.message {
        message.text.extend(["\n\n", &engine.mask(recall.text)]);
    }
    entry.untrusted |= recall.untrusted;
    (plan.messages[shown_at], plan.untrusted[shown_at]) = (entry.message.clone(), entry.untrusted);
    recall.sources
}
