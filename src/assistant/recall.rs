//! What memory adds to a step's prompt: the scope's facts, and what bears on a new message.

use anyhow::Result;
use durable::{EntryKind, NewCall, SessionId, Tx};
use providers::{Message, ToolResult, UserMessage};
use tools::Capability;

use super::gather::PromptPlan;
use super::step::loading::Step;
use super::{Budget, Engine};
use crate::conversations::{FROM_MEMORY, as_written};
use crate::memory::{self, MemoryEntry, MemoryKind, PromptFacts, SpaceId};

/// What a step's prompt had from memory.
#[derive(Default)]
pub struct Remembered {
    facts: PromptFacts,
    /// The entries that bore on the new message, each as (space, key).
    recalled: Vec<(SpaceId, String)>,
}

impl Remembered {
    /// Belongs in the step's commit, after its entries.
    pub fn record(&self, tx: &mut Tx, session: SessionId) -> Result<()> {
        self.facts.keep_places(tx, session)?;
        memory::note_shown(tx, session, &self.recalled)
    }
}

/// Any member can add to a group's memory, and the owner's turns there are shown it too. So it counts as untrusted for
/// a call that writes to another chat, which no member may do.
pub fn distrust_group_memory(step: &Step, calls: &mut [NewCall]) {
    for call in calls.iter_mut().filter(|_| step.session.in_group && step.has_memories) {
        call.context.untrusted |= call.intent.needs.iter().any(|need| matches!(need, Capability::Chat(_)));
    }
}

/// A failure costs the facts, and never the answer.
pub async fn load_facts(engine: &Engine, step: &Step, budget: Budget) -> PromptFacts {
    let memory = engine.memory.of(&step.session);
    if !memory.may_recall(step.has_memories) {
        return PromptFacts::default();
    }
    // Boxed, or it would add to the size of every running step.
    let read = Box::pin(memory.read_edited_facts()).await;
    read.unwrap_or_else(|error| tracing::warn!("could not read the memory's files: {error:#}"));
    let (session, next_seq) = (step.session.id, step.context.next_seq);
    let load = move |tx: &mut Tx| memory.prompt_facts(tx, session, next_seq, budget.facts());
    let facts = engine.store.persist("read the facts for a prompt", load).await;
    facts.inspect_err(|error| tracing::error!("{error:#}")).unwrap_or_default()
}

/// Adds to the plan's messages what bears on the new ones, and the `facts` that are not in the `system` text.
pub async fn add_memories(
    engine: &Engine,
    step: &Step,
    plan: &mut PromptPlan,
    system: &str,
    facts: PromptFacts,
    budget: Budget,
) -> Remembered {
    let recalled = recall(engine, step, plan, system, &facts, budget).await;
    let first_pending = plan.messages.len().saturating_sub(plan.results.len() + plan.new_inputs.len());
    for (seq, lines) in facts.for_entries(&engine.zone) {
        let at = first_pending.saturating_sub((step.context.next_seq - seq).unsigned_abs() as usize);
        // Only the request gets them, and not the transcript.
        if let Some(text) = plan.messages[at..].iter_mut().find_map(text_for_the_model) {
            *text += &engine.mask(format!("\n\n{FROM_MEMORY}]\n{lines}"));
        }
    }
    Remembered { facts, recalled }
}

fn text_for_the_model(message: &mut Message) -> Option<&mut String> {
    match message {
        Message::User(UserMessage { text, .. }) | Message::Result(ToolResult { text, .. }) => Some(text),
        Message::Assistant(_) => None,
    }
}

/// A recall is stored with its message, so the prompt only ever grows. A failure costs the recall, and never the answer.
async fn recall(
    engine: &Engine,
    step: &Step,
    plan: &mut PromptPlan,
    system: &str,
    facts: &PromptFacts,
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
    let has_text = |text: &str| system.contains(text) || plan.messages.iter().any(|it| it.text().contains(text));
    let in_prompt = |entry: &MemoryEntry, line: &str| match entry.kind {
        MemoryKind::Fact => facts.has(&entry.key) || has_text(line),
        _ => has_text(line) || has_text(&entry.text),
    };
    // Boxed, or it would add to the size of every running step.
    let recalled = Box::pin(memory.recall(&said, budget.recall(), &engine.zone, in_prompt)).await;
    let Ok(recall) = recalled.inspect_err(|error| tracing::warn!("could not recall: {error:#}")) else {
        return Vec::new();
    };

    if let Some(text) = recall.text() {
        let shown_at = plan.messages.len() - plan.new_inputs.len() + last;
        let entry = &mut plan.new_inputs[last].entry;
        if let Message::User(message) = &mut entry.message {
            message.text.extend(["\n\n", &engine.mask(text)]);
        }
        entry.untrusted |= recall.untrusted;
        (plan.messages[shown_at], plan.untrusted[shown_at]) = (entry.message.clone(), entry.untrusted);
    }
    recall.sources
}
