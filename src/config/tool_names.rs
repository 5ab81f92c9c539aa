//! The tools that a config may name.

use tools::{Mcp, Rap};

use super::{Backend, Config};
use crate::home::Home;
use crate::http;

/// A test holds this list and the next to the tools that the model is given.
const BUILT_IN: &str = "read_file write_file edit_file search_files shell web_fetch web_search read_skill send_message \
    read_more schedule spawn mission skills settings";
const OF_MEMORY: &str = "memory_save memory_search memory_forget";
/// The tool that goes with every RAP tool.
pub const CANCEL_SUBSCRIPTION: &str = "cancel_subscription";

impl Config {
    /// It connects to no server until one is needed.
    pub fn mcp_client(&self, home: &Home) -> Mcp {
        // `npx` and `python -m` load code from where they run, so that is a folder which the model cannot write.
        let (cache, folder) = (home.root().join("cache/mcp"), home.root().join("mcp"));
        Mcp::new(&self.mcp, &self.policy, &cache, &folder, http::builder)
    }

    pub fn rap_client(&self, home: &Home) -> Rap {
        Rap::new(&self.rap, &self.policy, &home.root().join("cache/rap"), http::builder)
    }

    /// A server's tools are one pattern.
    pub fn tool_names(&self, home: &Home) -> Vec<String> {
        let (mcp, rap) = (self.mcp_client(home), self.rap_client(home));
        let of_memory = OF_MEMORY.split(' ').filter(|_| self.memory.backend != Backend::None);
        let ours = BUILT_IN.split(' ').chain(of_memory).chain((!rap.is_empty()).then_some(CANCEL_SUBSCRIPTION));
        ours.chain(mcp.names()).chain(rap.names()).map(str::to_owned).collect()
    }
}
