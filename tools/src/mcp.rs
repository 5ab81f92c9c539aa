//! The tools of MCP servers.
//!
//! A server starts when it is first used, so its tools are at first unknown. `mcp_search` lists them and `mcp_call`
//! calls any of them. From then on, also after a restart, a server whose tools fit the prompt's budget has them offered
//! as tools of their own. Only [`connection`] and [`http`] know the protocol's library.

mod catalog;
mod config;
mod connection;
mod http;
mod process;
mod server;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::catalog::Entry;
pub use self::config::McpConfig;
use self::server::Server;
use crate::parse_arguments;
use crate::text::clip;
use crate::{Action, Caller, Capability, HttpBuilder, Intent, MAX_OUTPUT_BYTES, Output, PolicyConfig, Role, Spec};

const SEARCH: &str = "mcp_search";
const CALL: &str = "mcp_call";
const PREFIX: &str = "mcp__";

#[derive(Clone)]
pub struct Mcp {
    servers: Vec<Arc<Server>>,
    policy: PolicyConfig,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SearchArguments {
    query: Option<String>,
    server: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CallArguments {
    tool: String,
    #[serde(default)]
    arguments: Value,
}

impl Mcp {
    /// A program that is no longer wanted is gone after this long, if the runtime goes on until then.
    pub const STOPS_WITHIN: Duration = process::GRACE.saturating_mul(3);

    /// Starts and reads nothing. Lists of tools are kept in `cache`, and programs run in `folder` unless told otherwise.
    pub fn new(
        configs: &BTreeMap<String, McpConfig>,
        policy: &PolicyConfig,
        cache: &Path,
        folder: &Path,
        http: HttpBuilder,
    ) -> Self {
        let servers = configs.iter().map(|(name, config)| Arc::new(Server::new(name, config, cache, folder, http)));
        Self { servers: servers.collect(), policy: policy.clone() }
    }

    /// Shares with `former` the servers that `is_unchanged` names, so that they go on running.
    pub fn take_over(&mut self, former: &Self, is_unchanged: impl Fn(&str) -> bool) {
        for server in self.servers.iter_mut().filter(|server| is_unchanged(&server.name)) {
            if let Some(same) = former.servers.iter().find(|it| it.name == server.name) {
                *server = same.clone();
            }
        }
    }

    /// The names that a policy can speak of. One that ends in `*` stands for a server's tools.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let general = [SEARCH, CALL].into_iter().filter(|_| !self.servers.is_empty());
        general.chain(self.servers.iter().map(|server| server.pattern.as_str()))
    }

    /// Connects to the server of this name, and counts its tools.
    pub async fn try_server(&self, name: &str) -> Result<usize, String> {
        let server = self.servers.iter().find(|server| server.name == name).ok_or("There is no such MCP server.")?;
        Ok(server.list().await?.len())
    }

    /// Whether `tool` is one of the two that a server's tool, such as `other`, is found and called with.
    pub fn is_way_to(tool: &str, other: &str) -> bool {
        [SEARCH, CALL].contains(&tool) && other.starts_with(PREFIX)
    }

    /// What the model is told of. A server's own tools are all there or all left out, and take at most `budget` bytes.
    pub fn specs(&self, caller: &Caller, mut budget: usize) -> Vec<Spec> {
        let servers: Vec<_> = self.servers_for(caller).collect();
        let mut specs = if servers.is_empty() { Vec::new() } else { general_specs(&servers).into() };
        for server in servers {
            let known = server.known_tools();
            let offered = known.iter().filter(|entry| entry.is_portable() && self.allows(caller, server, &entry.name));
            if let Some(left) = budget.checked_sub(offered.clone().map(|entry| entry.bytes).sum()) {
                budget = left;
                specs.extend(offered.map(Entry::spec));
            }
        }
        specs
    }

    /// As [`crate::Tool::prepare`]. `None` if the caller has no tool of that name here.
    pub fn prepare(&self, name: &str, arguments: &str, caller: &Caller) -> Option<Result<Action, String>> {
        self.servers_for(caller).next()?;
        match name {
            SEARCH => Some(parse_arguments(arguments).and_then(|arguments| self.search(arguments, caller))),
            CALL => Some(parse_arguments(arguments).and_then(|arguments| self.call_by_name(arguments, caller))),
            _ => self.server_of(name, caller).map(|server| Ok(call(server, name, parse_arguments(arguments)?))),
        }
    }

    fn allows(&self, caller: &Caller, server: &Server, tool: &str) -> bool {
        is_private(caller) || self.policy.opens_server_tool(server.prefix(), tool)
    }

    fn servers_for(&self, caller: &Caller) -> impl Iterator<Item = &Arc<Server>> {
        self.servers.iter().filter(|server| is_private(caller) || self.policy.opens_server(server.prefix()))
    }

    fn server_of(&self, tool: &str, caller: &Caller) -> Option<&Arc<Server>> {
        self.servers.iter().find(|server| tool.starts_with(server.prefix()) && self.allows(caller, server, tool))
    }

    fn call_by_name(
        &self,
        CallArguments { tool, arguments }: CallArguments,
        caller: &Caller,
    ) -> Result<Action, String> {
        let unknown = || format!("There is no tool named {tool:?}. Give its whole name, as {SEARCH} shows it.");
        let server = self.server_of(&tool, caller).ok_or_else(unknown)?;
        let arguments = match arguments {
            Value::Null => Map::new(),
            Value::Object(arguments) => arguments,
            // Some models can write a free-form object only as text.
            Value::String(text) => parse_arguments(&text)?,
            _ => return Err("`arguments` must be a JSON object.".into()),
        };
        let Action { intent, run } = call(server, &tool, arguments);
        Ok(Action { intent: Intent { tool: CALL.into(), stands_for: Some(tool), ..intent }, run })
    }

    fn search(&self, SearchArguments { query, server }: SearchArguments, caller: &Caller) -> Result<Action, String> {
        let (query, wanted) = (query.unwrap_or_default(), server.unwrap_or_default());
        let is_wanted = |server: &&Arc<Server>| wanted.is_empty() || server.name.eq_ignore_ascii_case(&wanted);
        let servers: Vec<_> = self.servers_for(caller).filter(is_wanted).cloned().collect();
        if servers.is_empty() {
            return Err(format!("There is no MCP server named {wanted:?}."));
        }
        let summary = format!("Search the MCP tools for {query:?}");
        let intent = Intent { tool: SEARCH.into(), summary, read_only: true, repeatable: true, ..Intent::default() };
        let (mcp, caller) = (self.clone(), caller.clone());
        let run = async move {
            let lists = join_all(servers.iter().map(|server| server.list())).await;
            let (mut entries, mut errors) = (Vec::new(), Vec::new());
            for (server, listed) in servers.iter().zip(&lists) {
                match listed {
                    Ok(list) => entries.extend(list.iter().filter(|entry| mcp.allows(&caller, server, &entry.name))),
                    Err(error) => errors.push(error.clone()),
                }
            }
            let failed = errors.len() == servers.len();
            let found = (!failed).then(|| catalog::search(entries, &query));
            outside(Vec::from_iter(errors.into_iter().chain(found)).join("\n"), failed)
        };
        Ok(Action { intent, run: Box::pin(run) })
    }
}

/// A server holds the owner's accounts and files, so in a group even the owner has only what members have.
fn is_private(caller: &Caller) -> bool {
    caller.role == Role::Owner && caller.owns_workspace
}

fn call(server: &Arc<Server>, tool: &str, arguments: Map<String, Value>) -> Action {
    let read_only = server.known_tools().iter().any(|entry| entry.name == tool && entry.read_only);
    let (server, own_name) = (server.clone(), tool[server.prefix().len()..].to_owned());
    let intent = Intent {
        tool: tool.into(),
        summary: format!("Call {own_name} on the MCP server {} with {}", server.name, json!(arguments)),
        read_only,
        repeatable: read_only,
        needs: vec![Capability::Server(server.name.clone())],
        ..Intent::default()
    };
    let run = async move {
        match server.call(own_name, arguments).await {
            Ok(result) => outside(text_of(&result), result["isError"] == true),
            Err(error) => outside(error, true),
        }
    };
    Action { intent, run: Box::pin(run) }
}

fn outside(text: String, failed: bool) -> Output {
    Output { text: clip(text, MAX_OUTPUT_BYTES), failed, outside: true }
}

/// A tool's result as text. What is not text is named, so that the model knows of it.
fn text_of(result: &Value) -> String {
    let blocks = result["content"].as_array().map(Vec::as_slice).unwrap_or_default();
    let mut parts: Vec<_> = blocks.iter().map(|block| block.get("resource").unwrap_or(block)).map(block_text).collect();
    // Structured content is meant to be repeated as text, but need not be.
    if !blocks.iter().any(|block| block["type"] == "text") {
        parts.extend(result.get("structuredContent").map(Value::to_string));
    }
    Some(parts.join("\n")).filter(|text| !text.is_empty()).unwrap_or_else(|| "[Done, with no output.]".into())
}

fn block_text(block: &Value) -> String {
    match (block["text"].as_str(), block["uri"].as_str()) {
        (Some(text), _) => text.into(),
        (None, Some(uri)) => format!("[Resource {uri}]"),
        (None, None) => format!("[Content of type {} is left out.]", block["mimeType"]),
    }
}

fn general_specs(servers: &[&Arc<Server>]) -> [Spec; 2] {
    let names = Vec::from_iter(servers.iter().map(|server| server.introduction())).join(", ");
    let text = json!({"type": "string"});
    let search = Spec {
        name: SEARCH.into(),
        description: format!("Find more tools by keywords. Their servers: {names}."),
        parameters: json!({"type": "object", "properties": {"query": text, "server": text}}),
    };
    let properties = json!({"tool": text, "arguments": {"type": "object", "additionalProperties": true}});
    let call = Spec {
        name: CALL.into(),
        description: format!("Call a tool that {SEARCH} found."),
        parameters: json!({"type": "object", "properties": properties, "required": ["tool"]}),
    };
    [search, call]
}
