//! What a session is offered: its models, its share of their window, and its tools.

use std::borrow::Cow;

use anyhow::Result;
use durable::{Sender, Session, Tx};
use providers::{Price, estimate_tokens};
use tools::{Caller, Capability, Spec};

use super::{Budget, Engine, prompt};
use crate::chat_name::ChatName;
use crate::store_tool::Prepared;

/// What a small window is given first.
const ESSENTIAL_TOOLS: &[&str] = &[
    "read_file",
    "write_file",
    "memory_save",
    "memory_search",
    "schedule",
    "shell",
    "web_fetch",
    "read_more",
    "read_skill",
    "mcp_search",
    "mcp_call",
    "rap_search",
    "rap_call",
    "cancel_subscription",
];
/// What a format puts around each tool.
const TOKENS_AROUND_A_TOOL: u64 = 20;

/// What fills a prompt before its conversation does, in tokens.
pub struct Preamble {
    pub system: u64,
    pub tools: Vec<(String, u64)>,
}

impl Engine {
    /// In the order in which they are asked.
    pub fn models(&self, session: &Session) -> Cow<'_, [String]> {
        let usual = &self.agents.get(&session.agent).models;
        let Some(chosen) = &session.model else { return usual.into() };
        [chosen].into_iter().chain(usual.iter().skip(1).filter(|model| *model != chosen)).cloned().collect()
    }

    /// For summaries: the cheap model, and behind it the usual ones.
    pub(super) fn side_models(&self, session: &Session) -> Vec<String> {
        let cheap = &self.agents.get(&session.agent).cheap_model;
        cheap
            .iter()
            .chain(self.models(session).iter().filter(|model| Some(*model) != cheap.as_ref()))
            .cloned()
            .collect()
    }

    pub fn window(&self, session: &Session) -> u64 {
        self.router.window(&self.models(session))
    }

    pub fn budget(&self, session: &Session) -> Budget {
        Budget::of_window(self.window(session))
    }

    pub(super) fn are_free(&self, models: &[String]) -> bool {
        models.iter().all(|model| self.router.price(model) == Some(Price::default()))
    }

    /// A worker acts on text that nobody reads along with, so it may neither see nor change the set-up.
    fn has_tool(&self, session: &Session, tool: &str) -> bool {
        self.agents.get(&session.agent).has_tool(tool) && !(session.is_worker() && tool == crate::settings::TOOL)
    }

    /// A tool that does not fit the budget is not described, but one that the agent lacks cannot be called either.
    pub(super) fn tools(&self, session: &Session, caller: &Caller, budget: Budget) -> Vec<Cow<'_, Spec>> {
        let mut specs = self.toolbox.specs(caller, budget);
        specs.retain(|spec| self.has_tool(session, &spec.name));
        if let Some(mut room) = budget.tool_tokens {
            specs.sort_by_key(|spec| ESSENTIAL_TOOLS.iter().position(|name| *name == spec.name).unwrap_or(usize::MAX));
            specs.retain(|spec| room.checked_sub(tokens(spec)).map(|left| room = left).is_some());
        }
        specs
    }

    /// The error is for the model.
    pub(super) fn prepare(
        &self,
        session: &Session,
        tool: &str,
        arguments: &str,
        caller: &Caller,
    ) -> Result<Prepared, String> {
        let unknown = |tool: &str| {
            let offered = self.tools(session, caller, self.budget(session));
            let names = Vec::from_iter(offered.iter().map(|spec| spec.name.as_str())).join(", ");
            format!(
                "There is no tool named {tool:?}. The tools are: {}.",
                if names.is_empty() { "none" } else { &names }
            )
        };
        let expect = |tool: &str| if self.has_tool(session, tool) { Ok(()) } else { Err(unknown(tool)) };
        expect(tool)?;
        let mut prepared = self.toolbox.prepare(tool, arguments, caller)?.ok_or_else(|| unknown(tool))?;
        // To name the chat that the call is made in is the same as to name none.
        let here = Capability::Chat(ChatName::from(session.clone()).to_string());
        prepared.intent.needs.retain(|need| *need != here);
        prepared.intent.stands_for.as_deref().map(expect).transpose()?;
        Ok(prepared)
    }

    pub fn preamble(&self, tx: &mut Tx, session: &Session, sender: &Sender) -> Result<Preamble> {
        let (caller, budget) = (self.caller(session, sender), self.budget(session));
        let (tools, next_seq) = (self.tools(session, &caller, budget), tx.window(session.id)?.next_seq);
        let facts = self.memory.of(session).prompt_facts(tx, session.id, next_seq, budget.facts())?;
        let prompt = self.prompt(session, &caller, &tools, &facts, prompt::is_first_conversation(tx, session)?);
        let later_facts: u64 = facts.for_entries(&self.zone).map(|(_, lines)| estimate_tokens(&lines)).sum();
        let tools = tools.iter().map(|spec| (spec.name.clone(), tokens(spec))).collect();
        Ok(Preamble { system: estimate_tokens(&prompt.system) + later_facts, tools })
    }
}

fn tokens(spec: &Spec) -> u64 {
    let texts = [&spec.name, &spec.description, &spec.parameters.to_string()];
    TOKENS_AROUND_A_TOOL + texts.into_iter().map(|text| estimate_tokens(text)).sum::<u64>()
}
