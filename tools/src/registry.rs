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
        self.offered(caller).map(|tool| tool.spec()).collect()
    }

    /// Lists every tool's name, including tools that some callers are not offered.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().map(|tool| tool.spec().name.as_str())
    }

    /// Prepares a call. A tool that is not offered to the caller does not exist for them.
    pub fn prepare(&self, name: &str, arguments: &str, caller: &Caller) -> Result<Action, String> {
        let Some(tool) = self.offered(caller).find(|tool| tool.spec().name == name) else {
            let known: Vec<_> = self.offered(caller).map(|tool| tool.spec().name.as_str()).collect();
            return Err(format!("There is no tool named {name:?}. The tools are: {}.", known.join(", ")));
        };
        tool.prepare(arguments, caller)
    }

    fn offered(&self, caller: &Caller) -> impl Iterator<Item = &Arc<dyn Tool>> {
        self.tools.iter().filter(|tool| tool.offered_to(caller))
    }
}
