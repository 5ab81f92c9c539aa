//! The code that MCP and RAP servers share: who is offered their tools, and how the model finds one.
//!
//! A server is not contacted until it is first used, so its tools are unknown at first. One tool searches them, and
//! another calls any of them. Once they are known, even after a restart, they are offered directly if they fit the
//! prompt's budget.

mod catalog;
pub(crate) mod config;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use serde::Deserialize;
use serde_json::{Map, Value, json};

pub use self::catalog::{Catalog, CatalogEntry};
use crate::text::clip;
use crate::{Action, Caller, Capability, Intent, MAX_OUTPUT_BYTES, Output, PolicyConfig, Spec, parse_arguments};

pub trait Server: Send + Sync + 'static {
    /// The protocol's name, as people see it.
    const PROTOCOL: &str;
    /// A tool's name starts with this, followed by the server's name.
    const PREFIX: &str;
    const SEARCH: &str;
    const CALL: &str;
    /// Whether a call that changes nothing may be sent again after a crash.
    const REPEATS_READS: bool;
    /// A call that is ready to run.
    type Run: From<BoxFuture<'static, Output>>;

    fn catalog(&self) -> &Catalog;

    /// Returns the capability that calling this server's tools needs.
    fn capability(&self) -> Capability;

    /// Asks the server for its tools, and updates the catalog.
    fn list(&self) -> impl Future<Output = Result<Arc<[CatalogEntry]>, String>> + Send;

    /// `tool` is the server's own name for it.
    fn call(self: Arc<Self>, tool: String, arguments: Map<String, Value>, caller: &Caller) -> Self::Run;
}

/// All the servers of one protocol.
pub struct Servers<S> {
    servers: Vec<Arc<S>>,
    pub(crate) policy: Arc<PolicyConfig>,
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

impl<S: Server> Servers<S> {
    pub(crate) fn of(servers: impl Iterator<Item = S>, policy: &PolicyConfig) -> Self {
        Self { servers: servers.map(Arc::new).collect(), policy: Arc::new(policy.clone()) }
    }

    /// Reuses the servers of `former` for which `is_unchanged` is true, so that they keep running across a reload.
    pub fn take_over(&mut self, former: &Self, is_unchanged: impl Fn(&str) -> bool) {
        for server in self.servers.iter_mut().filter(|server| is_unchanged(&server.catalog().server)) {
            if let Some(same) = former.named(&server.catalog().server) {
                *server = same.clone();
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.servers.is_empty()
    }

    pub fn named(&self, name: &str) -> Option<&Arc<S>> {
        self.servers.iter().find(|server| server.catalog().server == name)
    }

    /// Lists the names that a policy may use. A name that ends in `*` matches all of one server's tools.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let general = [S::SEARCH, S::CALL].into_iter().filter(|_| !self.is_empty());
        general.chain(self.servers.iter().map(|server| server.catalog().pattern.as_str()))
    }

    /// Connects to the server of this name, and counts its tools.
    pub async fn try_server(&self, name: &str) -> Result<usize, String> {
        let server = self.named(name).ok_or_else(|| format!("There is no such {} server.", S::PROTOCOL))?;
        Ok(server.list().await?.len())
    }

    /// Whether `tool` is this protocol's search or call tool, and `other` is a tool that can be reached through it.
    pub fn is_way_to(tool: &str, other: &str) -> bool {
        [S::SEARCH, S::CALL].contains(&tool) && other.starts_with(S::PREFIX)
    }

    pub fn are_offered_to(&self, caller: &Caller) -> bool {
        self.servers_for(caller).next().is_some()
    }

    /// Lists the tools that the model sees. A server's tools are included only if all of them fit in `budget` bytes.
    pub fn specs(&self, caller: &Caller, budget: &mut usize) -> Vec<Spec> {
        let catalogs: Vec<_> = self.servers_for(caller).map(|server| server.catalog()).collect();
        let mut specs = if catalogs.is_empty() { Vec::new() } else { search_and_call_specs::<S>(&catalogs).into() };
        for catalog in catalogs {
            let known = catalog.known_tools();
            let offered = known.iter().filter(|it| it.is_portable() && allows(&self.policy, caller, catalog, &it.name));
            if let Some(left) = budget.checked_sub(offered.clone().map(|entry| entry.bytes).sum()) {
                *budget = left;
                specs.extend(offered.map(CatalogEntry::spec));
            }
        }
        specs
    }

    /// Works like [`crate::Tool::prepare`], but returns `None` if the caller has no such tool here.
    pub fn prepare(&self, name: &str, arguments: &str, caller: &Caller) -> Option<Result<Action<S::Run>, String>> {
        self.servers_for(caller).next()?;
        if name == S::SEARCH {
            Some(parse_arguments(arguments).and_then(|arguments| self.search(arguments, caller)))
        } else if name == S::CALL {
            Some(parse_arguments(arguments).and_then(|arguments| self.call_by_name(arguments, caller)))
        } else {
            self.server_of(name, caller).map(|server| Ok(call(server, name, parse_arguments(arguments)?, caller)))
        }
    }

    fn servers_for(&self, caller: &Caller) -> impl Iterator<Item = &Arc<S>> {
        self.servers
            .iter()
            .filter(|server| caller.is_owner_in_private || self.policy.opens_server(server.catalog().prefix()))
    }

    fn server_of(&self, tool: &str, caller: &Caller) -> Option<&Arc<S>> {
        let has = |catalog: &Catalog| tool.starts_with(catalog.prefix()) && allows(&self.policy, caller, catalog, tool);
        self.servers.iter().find(|server| has(server.catalog()))
    }

    fn call_by_name(&self, asked: CallArguments, caller: &Caller) -> Result<Action<S::Run>, String> {
        let CallArguments { tool, arguments } = asked;
        let unknown = || format!("There is no tool named {tool:?}. Give its whole name, as {} shows it.", S::SEARCH);
        let server = self.server_of(&tool, caller).ok_or_else(unknown)?;
        let arguments = match arguments {
            Value::Null => Map::new(),
            Value::Object(arguments) => arguments,
            // Some models can write a free-form object only as text.
            Value::String(text) => parse_arguments(&text)?,
            _ => return Err("`arguments` must be a JSON object.".into()),
        };
        let Action { intent, run } = call(server, &tool, arguments, caller);
        Ok(Action { intent: Intent { tool: S::CALL.into(), stands_for: Some(tool), ..intent }, run })
    }

    fn search(&self, asked: SearchArguments, caller: &Caller) -> Result<Action<S::Run>, String> {
        let (query, wanted) = (asked.query.unwrap_or_default(), asked.server.unwrap_or_default());
        let is_wanted = |server: &&Arc<S>| wanted.is_empty() || server.catalog().server.eq_ignore_ascii_case(&wanted);
        let servers: Vec<_> = self.servers_for(caller).filter(is_wanted).cloned().collect();
        if servers.is_empty() {
            return Err(format!("There is no {} server named {wanted:?}.", S::PROTOCOL));
        }
        let summary = format!("Search the {} tools for {query:?}", S::PROTOCOL);
        let intent = Intent { tool: S::SEARCH.into(), summary, read_only: true, repeatable: true, ..Intent::default() };
        let (policy, caller) = (self.policy.clone(), caller.clone());
        let run = async move {
            let lists = join_all(servers.iter().map(|server| server.list())).await;
            let (mut entries, mut errors) = (Vec::new(), Vec::new());
            for (server, listed) in servers.iter().zip(&lists) {
                let is_allowed = |entry: &&CatalogEntry| allows(&policy, &caller, server.catalog(), &entry.name);
                match listed {
                    Ok(list) => entries.extend(list.iter().filter(is_allowed)),
                    Err(error) => errors.push(error.clone()),
                }
            }
            let failed = errors.len() == servers.len();
            let found = (!failed).then(|| catalog::search(entries, &query));
            untrusted_output(Vec::from_iter(errors.into_iter().chain(found)).join("\n"), failed)
        };
        Ok(Action { intent, run: run.boxed().into() })
    }
}

/// A server holds the owner's accounts and files, so in a group even the owner has only what members have.
fn allows(policy: &PolicyConfig, caller: &Caller, catalog: &Catalog, tool: &str) -> bool {
    caller.is_owner_in_private || policy.opens_server_tool(catalog.prefix(), tool)
}

fn call<S: Server>(server: &Arc<S>, tool: &str, arguments: Map<String, Value>, caller: &Caller) -> Action<S::Run> {
    let catalog = server.catalog();
    let read_only = catalog.known_tools().iter().any(|entry| entry.name == tool && entry.read_only);
    let own_name = tool[catalog.prefix().len()..].to_owned();
    let intent = Intent {
        tool: tool.into(),
        summary: format!("Call {own_name} on the {} server {} with {}", S::PROTOCOL, catalog.server, json!(arguments)),
        read_only,
        repeatable: read_only && S::REPEATS_READS,
        needs: vec![server.capability()],
        ..Intent::default()
    };
    Action { intent, run: server.clone().call(own_name, arguments, caller) }
}

/// Wraps a server's text as an output, which is always untrusted.
pub(crate) fn untrusted_output(text: String, failed: bool) -> Output {
    let text = if text.is_empty() { "[Done, with no output.]".into() } else { clip(text, MAX_OUTPUT_BYTES) };
    Output { failed, untrusted: true, ..Output::done(text) }
}

fn search_and_call_specs<S: Server>(catalogs: &[&Catalog]) -> [Spec; 2] {
    let names = Vec::from_iter(catalogs.iter().map(|catalog| catalog.introduction.as_str())).join(", ");
    let text = json!({"type": "string"});
    let search = Spec {
        name: S::SEARCH.into(),
        description: format!("Find more tools by keywords. Their servers: {names}."),
        parameters: json!({"type": "object", "properties": {"query": text, "server": text}}),
    };
    let properties = json!({"tool": text, "arguments": {"type": "object", "additionalProperties": true}});
    let call = Spec {
        name: S::CALL.into(),
        description: format!("Call a tool that {} found.", S::SEARCH),
        parameters: json!({"type": "object", "properties": properties, "required": ["tool"]}),
    };
    [search, call]
}
