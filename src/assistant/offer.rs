//! What a session is offered: its models, its share of their window, and its tools.

use std::borrow::Cow;

use durable::{Sender, Session};
use providers::{Price, estimate_tokens};
use tools::{Caller, Capability, Spec};

use super::{Budget, Engine, prompt};
use crate::chat_name::ChatName;
use crate::store_tool::Prepared;

/// What a small window is given first.
const ESSENTIAL_TOOLS: &[&str] = &[
    "read_file",
    "write_file",
    "shell",
    "web_fetch",
    "read_more",
    "read_skill",
    "mcp_search",
    "mcp_call",
    "rap_search",
    "rap_call",
    "cancel_subscription",
    "memory_save",
    "memory_search",
    "schedule",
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

    /// A tool that does not fit the budget is not described, but one that the agent lacks cannot be called either.
    pub(super) fn tools(&self, session: &Session, caller: &Caller, budget: Budget) -> Vec<Cow<'_, Spec>> {
        let agent = self.agents.get(&session.agent);
        let mut specs = self.toolbox.specs(caller, budget);
        specs.retain(|spec| agent.has_tool(&spec.name));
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
        let agent = self.agents.get(&session.agent);
        let expect = |tool: &str| match agent.has_tool(tool) {
            true => Ok(()),
            false => Err(format!("There is no tool named {tool:?} here.")),
        };
        expect(tool)?;
        let mut prepared = self.toolbox.prepare(tool, arguments, caller)?;
        // To name the chat that the call is made in is the same as to name none.
        let here = Capability::Chat(ChatName::from(session.clone()).to_string());
        prepared.intent.needs.retain(|need| *need != here);
        prepared.intent.stands_for.as_deref().map(expect).transpose()?;
        Ok(prepared)
    }

    pub fn preamble(&self, session: &Session, sender: &Sender) -> Preamble {
        let (caller, budget) = (self.caller(session, sender), self.budget(session));
        let tools = self.tools(session, &caller, budget).into_iter().map(|spec| (spec.name.clone(), tokens(&spec)));
        let system = estimate_tokens(&prompt::compose(&caller, session.in_group, budget).system);
        Preamble { system, tools: tools.collect() }
    }
}

fn tokens(spec: &Spec) -> u64 {
    let texts = [&spec.name, &spec.description, &spec.parameters.to_string()];
    TOKENS_AROUND_A_TOOL + texts.into_iter().map(|text| estimate_tokens(text)).sum::<u64>()
}
