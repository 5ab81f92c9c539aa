//! Which agent serves a chat, and what it works with.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use durable::{OWNER, Session};
use tools::{Mcp, Rap};

use crate::chat_name::TERMINAL;
use crate::config::{CANCEL_SUBSCRIPTION, Config, MAIN_AGENT, NamedAgent};
use crate::home::Home;

pub struct Agent {
    /// The first is the usual one, and the rest are its fallbacks.
    pub models: Vec<String>,
    /// For side work.
    pub cheap_model: Option<String>,
    pub workspace: PathBuf,
    table: NamedAgent,
}

pub struct Agents {
    main: Agent,
    named: BTreeMap<String, Agent>,
}

impl Agents {
    pub fn new(home: &Home, config: &Config) -> Result<Self> {
        let (models, cheap_model) = (config.agent.models(), config.agent.cheap_model.clone());
        let main = Agent { models, cheap_model, workspace: home.workspace(), table: NamedAgent::default() };
        let mut named = BTreeMap::new();
        for (name, table) in &config.agents {
            // One that has its own model uses none of the main agent's, which may be less private.
            let first = table.model.as_ref().map_or(&main.models[..], std::slice::from_ref);
            let workspace = table.workspace(home).with_context(|| format!("[agents.{name}] has a bad workspace"))?;
            let models = [first, &table.fallbacks].concat();
            let cheap_model = table.cheap_model.clone().or(main.cheap_model.clone().filter(|_| table.model.is_none()));
            named.insert(name.clone(), Agent { models, cheap_model, workspace, table: table.clone() });
        }
        Ok(Self { main, named })
    }

    /// The name of the agent for a chat, which may have had several ids. A chat's own binding outranks its account's.
    pub fn serving(&self, account: &str, ids: [&str; 2]) -> &str {
        // Terminals are numbered.
        let account = if account.starts_with(TERMINAL) { TERMINAL } else { account };
        let bound = |chat| self.named.iter().find(|(_, agent)| agent.table.places().any(|it| it == (account, chat)));
        ids.into_iter().chain([""]).find_map(bound).map_or(MAIN_AGENT, |(name, _)| name)
    }

    /// The main agent finishes the work of one that has left the config.
    pub fn get(&self, name: &str) -> &Agent {
        self.named.get(name).unwrap_or(&self.main)
    }

    /// The folder of a session's file tools. The owner's is in the workspace of the session's agent.
    pub fn files(&self, home: &Home, session: &Session) -> PathBuf {
        match session.scope == OWNER {
            true => self.get(&session.agent).workspace.join("files"),
            false => scope_folder(home, &session.scope).join("files"),
        }
    }
}

pub fn scope_folder(home: &Home, scope: &str) -> PathBuf {
    home.root().join("scopes").join(crate::home::folder_name(scope))
}

impl Agent {
    /// Then it uses no provider but those of its own models.
    pub fn has_own_model(&self) -> bool {
        self.table.model.is_some()
    }

    pub fn has_tool(&self, name: &str) -> bool {
        // Whoever can call a RAP tool can end its subscription.
        let way = if name == CANCEL_SUBSCRIPTION { "rap_call" } else { name };
        let is_needed = |pattern: &String| Mcp::is_way_to(name, pattern) || Rap::is_way_to(way, pattern);
        self.table.tools.as_ref().is_none_or(|tools| tools.iter().any(|it| tools::fits(it, name) || is_needed(it)))
    }
}
