//! Every tool that the model has: those that act outside, and those whose whole effect lies in our store.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::Result;
use tools::{Action, Caller, Mcp, Rap, RapRun, Registry, Spec};

use super::Budget;
use crate::config::{Changes, Config};
use crate::context::ReadMore;
use crate::home::Home;
use crate::http;
use crate::rap::CancelSubscription;
use crate::send_message::SendMessage;
use crate::store_tool::{Prepared, StoreTool, Work};

pub struct Toolbox {
    external: Registry,
    mcp: Mcp,
    pub(super) rap: Arc<Rap>,
    in_store: Vec<Box<dyn StoreTool>>,
}

impl Toolbox {
    pub fn new(home: &Home, config: &Config) -> Result<Self> {
        let mut external =
            Vec::from_iter(tools::file_tools().into_iter().map(|it| tools::checking_skills(it, &config.shell)));
        external.push(tools::shell_tool(&config.shell, &config.policy, home.root()));
        external.extend(tools::web_tools(&config.web, http::builder));
        external.push(crate::manual::with_manual(tools::skill_tool(&config.shell)));
        let mut in_store: Vec<Box<dyn StoreTool>> = vec![Box::new(SendMessage::new(config)), Box::new(ReadMore::new())];
        in_store.extend(crate::tasks::tools(home, config));
        let rap = Arc::new(config.rap_client(home));
        if !rap.is_empty() {
            in_store.push(Box::new(CancelSubscription::new(rap.clone())));
        }
        Ok(Self { external: Registry::new(external), mcp: config.mcp_client(home), rap, in_store })
    }

    /// Adds tools that need an open store.
    pub fn with(mut self, tools: Vec<Box<dyn StoreTool>>) -> Self {
        // `cancel_subscription` stays last, next to RAP's other tools.
        let at = self.in_store.len() - usize::from(!self.rap.is_empty());
        self.in_store.splice(at..at, tools);
        self
    }

    /// Keeps the servers of `former` that have not changed, and with them their processes.
    pub fn take_over(&mut self, former: &Self, changes: &Changes) {
        self.mcp.take_over(&former.mcp, |name| changes.spare(&["mcp", name]));
    }

    /// Connects to the server of `[TABLE.NAME]`, and counts its tools.
    pub async fn try_server(&self, table: &str, name: &str) -> Result<usize, String> {
        if table == "rap" { self.rap.try_server(name).await } else { self.mcp.try_server(name).await }
    }

    pub fn specs(&self, caller: &Caller, budget: Budget) -> Vec<Cow<'_, Spec>> {
        let mut ours = self.external.specs(caller);
        ours.extend(self.in_store.iter().filter(|tool| tool.is_offered_to(caller)).map(|tool| tool.spec()));
        let room = &mut budget.listing();
        let of_servers = self.mcp.specs(caller, room).into_iter().chain(self.rap.specs(caller, room));
        ours.into_iter().map(Cow::Borrowed).chain(of_servers.map(Cow::Owned)).collect()
    }

    /// Finds the tool, and has it check the arguments. Returns `None` if the caller has no such tool. The error is
    /// written for the model.
    pub fn prepare(&self, name: &str, arguments: &str, caller: &Caller) -> Result<Option<Prepared>, String> {
        if let Some(tool) = self.in_store.iter().find(|tool| tool.spec().name == name && tool.is_offered_to(caller)) {
            return tool.prepare(arguments, caller).map(Some);
        }
        if let Some(Action { intent, run }) = self.rap.prepare(name, arguments, caller).transpose()? {
            let work = match run {
                RapRun::Now(run) => Work::Outside(run),
                RapRun::Later(invocation) => Work::AtServer(invocation),
            };
            return Ok(Some(Prepared { intent, work }));
        }
        if let Some(Action { intent, run }) = self.mcp.prepare(name, arguments, caller).transpose()? {
            return Ok(Some(Prepared { intent, work: Work::Outside(Box::pin(caller.clone().marking_changes(run))) }));
        }
        let action = self.external.prepare(name, arguments, caller).transpose()?;
        Ok(action.map(|Action { intent, run }| Prepared { intent, work: Work::Outside(run) }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_config_knows_the_name_of_every_built_in_tool() {
        let (folder, config) = (tempfile::tempdir().unwrap(), Config::default());
        let home = Home::at(folder.path()).unwrap();
        let store = crate::storage::open(&home, &config.store).await.unwrap();
        let Toolbox { external, in_store, .. } = crate::assistant::Engine::new(&home, &config, store).unwrap().toolbox;
        let mut given = Vec::from_iter(external.names().chain(in_store.iter().map(|tool| tool.spec().name.as_str())));
        let mut known = config.tool_names(&home);
        given.sort();
        known.sort();
        assert_eq!(given, known);
    }
}
