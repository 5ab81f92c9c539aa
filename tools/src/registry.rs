//! The registry looks tools up by name.

use std::sync::Arc;

use crate::{Action, Caller, Spec, Tool};

pub struct Registry {
    tools: Vec<Arc<dyn Tool>>,
}

impl Registry {
    pub fn new(tools: Vec<Arc<dyn Tool>>) -> Self {
        Self { tools }
    }

    /// Lists the tools that the model sees. The order never changes, so that the provider's prompt cache stays valid.
    pub fn specs(&self, caller: &Caller) -> Vec<&Spec> {
        self.offered(caller).map(|tool| tool.spec_for(caller)).collect()
    }

    /// Lists every tool's name, including tools that some callers are not offered.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().map(|tool| tool.spec().name.as_str())
    }

    /// Prepares a call, or returns `None` if the caller is offered no tool of that name.
    pub fn prepare(&self, name: &str, arguments: &str, caller: &Caller) -> Option<Result<Action, String>> {
        self.offered(caller).find(|tool| tool.spec().name == name).map(|tool| tool.prepare(arguments, caller))
    }

    fn offered(&self, caller: &Caller) -> impl Iterator<Item = &Arc<dyn Tool>> {
        self.tools.iter().filter(|tool| tool.offered_to(caller))
    }
}
