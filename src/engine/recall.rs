//! Adds what memory has on a new message to that message. It is stored with it, so the prompt only ever grows.

use providers::Message;

use super::gather::Step;
use super::{Budget, Engine};
use crate::store::{EntryKind, Slice, as_written};

/// Returns the entries that were recalled, each as (space, key). A failure costs the recall, and never the answer.
pub async fn recall(
    engine: &Engine,
    slice: &Slice,
    step: &mut Step,
    system: &str,
    budget: Budget,
) -> Vec<(i64, String)> {
    let Some(last) = step.news.iter().rposition(|fresh| fresh.entry.kind == EntryKind::Said) else { return Vec::new() };
    let memory = engine.memory.of(&slice.session);
    if !memory.may_recall(slice.has_memories) {
        return Vec::new();
    }
    let said = step.news.iter().filter(|fresh| fresh.entry.kind == EntryKind::Said);
    let said = Vec::from_iter(said.map(|fresh| as_written(fresh.entry.message.text()))).join("\n");
    let in_prompt = |text: &str| system.contains(text) || step.messages.iter().any(|it| it.text().contains(text));
    // Boxed, or it would add to the size of every running slice.
    let recalled = Box::pin(memory.recall(&said, budget.recall(), &engine.zone, in_prompt)).await;
    let Ok(Some(recall)) = recalled.inspect_err(|error| tracing::warn!("could not recall: {error:#}")) else {
        return Vec::new();
    };

    let (shown_at, entry) = (step.messages.len() - step.news.len() + last, &mut step.news[last].entry);
    if let Message::User(message) = &mut entry.message {
        message.text.extend(["\n\n", &engine.mask(recall.text)]);
    }
    entry.outside |= recall.outside;
    (step.messages[shown_at], step.outside[shown_at]) = (entry.message.clone(), entry.outside);
    recall.sources
}
