//! The tools of MCP servers. Only [`connection`] and [`http`] know the protocol's library.

mod config;
mod connection;
mod http;
mod process;
mod result;
mod server;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::{Map, Value};

pub use self::config::McpConfig;
use self::server::McpServer;
use crate::servers::{Catalog, CatalogEntry, Server, Servers, untrusted_output};
use crate::{Caller, Capability, HttpBuilder, Output, PolicyConfig};

pub type Mcp = Servers<McpServer>;

impl Mcp {
    /// A server's process is gone this long after it is dropped, provided that the runtime keeps running.
    pub const STOPS_WITHIN: Duration = process::GRACE.saturating_mul(3);

    /// No server is started yet. Tool lists are cached in `cache`, and programs run in `folder` unless they set `cwd`.
    pub fn new(
        configs: &BTreeMap<String, McpConfig>,
        policy: &PolicyConfig,
        cache: &Path,
        folder: &Path,
        http: HttpBuilder,
    ) -> Self {
        Self::of(configs.iter().map(|(name, config)| McpServer::new(name, config, cache, folder, http)), policy)
    }
}

impl Server for McpServer {
    const PROTOCOL: &str = "MCP";
    const PREFIX: &str = "mcp__";
    const SEARCH: &str = "mcp_search";
    const CALL: &str = "mcp_call";
    const REPEATS_READS: bool = true;
    type Run = BoxFuture<'static, Output>;

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn capability(&self) -> Capability {
        Capability::Server(self.catalog.server.clone())
    }

    async fn list(&self) -> Result<Arc<[CatalogEntry]>, String> {
        self.list_tools().await
    }

    fn call(self: Arc<Self>, tool: String, arguments: Map<String, Value>, caller: &Caller) -> Self::Run {
        let caller = caller.clone();
        Box::pin(async move {
            match self.call_tool(tool, arguments).await {
                Ok(result) => result::output_of(&result, &caller).await,
                Err(error) => untrusted_output(error, true),
            }
        })
    }
}
