//! Sends requests to one RAP server: for its toolset, for a call, and for notifications. Each request stands alone.

use std::collections::HashSet;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::header::ACCEPT;
use reqwest::{Client, Method, RequestBuilder, StatusCode, redirect};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use url::Url;

use super::{Notification, RapConfig};
use crate::http::{cause_of, read_body};
use crate::servers::config::{header_map, web_address};
use crate::servers::{Catalog, untrusted_output};
use crate::{HttpBuilder, Output};

/// A server answers at once, and works afterwards. This leaves time for a cold start.
const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
/// Servers drop an idle connection after as little as 5 s, and a call sent just then would have an unknown outcome.
const IDLE_CONNECTION: Duration = Duration::from_secs(2);
const MAX_TOOLSET_BYTES: usize = 4 << 20;
const MAX_OPERATION_BYTES: usize = 128;
const DISCOVERY: &str = "/.well-known/rap-toolset";

pub struct RapServer {
    pub(super) catalog: Catalog,
    config: RapConfig,
    http: HttpBuilder,
    client: OnceLock<Result<Client, String>>,
}

/// The outcome of sending a call.
#[derive(Debug, PartialEq)]
pub enum Dispatch {
    /// The server accepted the call, and its result is due within this time.
    Accepted(Duration),
    /// The server certainly did not accept the call.
    Refused(Output),
    /// The server may have received the call. The text says why we cannot tell.
    Unconfirmed(String),
}

#[derive(Deserialize)]
pub(super) struct Toolset {
    name: String,
    endpoint: Url,
    tools: Vec<Operation>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Operation {
    name: String,
    description: String,
    input_schema: Map<String, Value>,
    #[serde(default)]
    annotations: Value,
}

impl RapServer {
    pub(super) fn new(name: &str, config: &RapConfig, cache: &Path, http: HttpBuilder) -> Self {
        let catalog = Catalog::new::<Self>(name, config.description.as_deref(), config.url.expose_secret(), cache);
        Self { catalog, config: config.clone(), http, client: OnceLock::new() }
    }

    /// Fetches the toolset, and updates the catalog. An invalid toolset leaves the catalog empty.
    pub(super) async fn discover(&self) -> Result<Toolset, String> {
        let failed = |cause| format!("The RAP server {} did not list its tools: {cause}", self.catalog.server);
        let body = self.fetch_toolset().await.map_err(failed)?;
        let toolset = self.read_toolset(&body);
        let tools = toolset.iter().flat_map(|toolset| &toolset.tools);
        self.catalog.update(tools.map(Operation::to_catalog_json), "readOnly").await;
        toolset.map_err(failed)
    }

    /// The toolset is fetched each time, so that a call follows a server which has changed or moved.
    pub(super) async fn invoke(&self, operation: &str, body: &Value) -> Dispatch {
        let refused = |why| Dispatch::Refused(untrusted_output(format!("{why}. The call has not taken effect."), true));
        let (request, result_timeout) = match self.build_request(operation).await {
            Ok(built) => built,
            Err(why) => return refused(why),
        };
        let (is_refusal, cause) = match request.json(body).send().await.map(|response| response.status()) {
            Ok(status) if status.is_success() => return Dispatch::Accepted(result_timeout),
            // A proxy in front of the server answers 502 or 504 even if the server got the request.
            Ok(status) => (!status.is_server_error() || status == StatusCode::SERVICE_UNAVAILABLE, answered(status)),
            Err(error) => (error.is_connect(), cause_of(error)),
        };
        let name = &self.catalog.server;
        match is_refusal {
            true => refused(format!("The RAP server {name} did not take the call: {cause}")),
            false => Dispatch::Unconfirmed(format!("the RAP server {name} did not confirm the call ({cause})")),
        }
    }

    pub async fn notify(&self, notification: &Notification) -> Result<(), String> {
        let (url, body) = match notification {
            Notification::Cancel(call) => {
                (self.address("/cancel_tool_call")?, json!({"thread_id": call.thread, "tool_call_id": call.id}))
            }
            Notification::CloseThread(thread) => (self.address("/close_thread")?, json!({"thread_id": thread})),
            Notification::Chosen { call, response_url, selected } => {
                (self.named_address(response_url)?, json!({"id": call, "selected": selected}))
            }
        };
        let status = self.request(Method::POST, url)?.json(&body).send().await.map_err(cause_of)?.status();
        if status.is_success() { Ok(()) } else { Err(answered(status)) }
    }

    /// Checks a URL that the server supplied. A server must not be able to point us at plain HTTP on our own network.
    pub fn named_address(&self, address: &str) -> Result<Url, String> {
        let url = Url::parse(address).map_err(|error| format!("it gave an address that is not a URL ({error})"))?;
        if url.scheme() == "https" || self.is_own(&url) {
            return Ok(url);
        }
        Err(format!("it names {}, which is neither its own address nor https", url.origin().ascii_serialization()))
    }

    async fn fetch_toolset(&self) -> Result<Vec<u8>, String> {
        let request = self.request(Method::GET, self.address(DISCOVERY)?)?.header(ACCEPT, "application/json");
        let response = request.send().await.map_err(cause_of)?;
        if !response.status().is_success() {
            return Err(format!("{} at {DISCOVERY}", answered(response.status())));
        }
        read_body(response, MAX_TOOLSET_BYTES).await
    }

    pub(super) fn read_toolset(&self, body: &[u8]) -> Result<Toolset, String> {
        let toolset: Toolset = serde_json::from_slice(body).map_err(|error| format!("it sent no toolset ({error})"))?;
        self.named_address(toolset.endpoint.as_str())?;
        if toolset.name.is_empty() || toolset.tools.is_empty() {
            return Err("a toolset must have a name and at least one tool".into());
        }
        let mut names = HashSet::new();
        let is_valid =
            |name: &str| (1..=MAX_OPERATION_BYTES).contains(&name.len()) && !name.contains(char::is_whitespace);
        match toolset.tools.iter().find(|tool| !is_valid(&tool.name) || !names.insert(&tool.name)) {
            Some(tool) => Err(format!("the name \"{:.128}\" is not allowed, or is given twice", tool.name)),
            None => Ok(toolset),
        }
    }

    /// Builds an operation's request without its body, and returns how long its result may take.
    async fn build_request(&self, operation: &str) -> Result<(RequestBuilder, Duration), String> {
        let Toolset { endpoint, tools, .. } = self.discover().await?;
        let unknown = || format!("The RAP server {} has no tool named {operation:?}", self.catalog.server);
        let tool = tools.iter().find(|tool| tool.name == operation).ok_or_else(unknown)?;
        Ok((self.request(Method::POST, endpoint)?, self.config.result_timeout(tool.annotations["longRunning"] == true)))
    }

    /// Appends `path` to the configured URL, which the owner may have copied with the discovery path still on it.
    fn address(&self, path: &str) -> Result<Url, String> {
        let mut url = web_address(&self.config.url)?;
        url.set_path(&format!("{}{path}", url.path().trim_end_matches('/').trim_end_matches(DISCOVERY)));
        Ok(url)
    }

    fn is_own(&self, url: &Url) -> bool {
        fn origin(url: &Url) -> (&str, Option<&str>, Option<u16>) {
            let host = url.host_str().map(|host| if host == "localhost" { "127.0.0.1" } else { host });
            (url.scheme(), host, url.port())
        }
        web_address(&self.config.url).is_ok_and(|own| origin(&own) == origin(url))
    }

    /// The headers hold keys, so they go to the configured origin alone, and no redirect is followed.
    fn request(&self, method: Method, url: Url) -> Result<RequestBuilder, String> {
        let build = || {
            let client = (self.http)().redirect(redirect::Policy::none()).timeout(REQUEST_DEADLINE);
            client.pool_idle_timeout(IDLE_CONNECTION).build()
        };
        let client = self.client.get_or_init(|| build().map_err(cause_of)).clone()?;
        let headers = if self.is_own(&url) { header_map(&self.config.headers)? } else { Default::default() };
        Ok(client.request(method, url).headers(headers))
    }
}

impl Operation {
    /// Converts the operation for the catalog. Arguments are always an object, and providers want the schema to say so.
    fn to_catalog_json(&self) -> Value {
        let Self { name, description, input_schema, annotations } = self;
        let mut tool =
            json!({"name": name, "description": description, "inputSchema": input_schema, "annotations": annotations});
        tool["inputSchema"]["type"] = "object".into();
        tool
    }
}

fn answered(status: StatusCode) -> String {
    format!("it answered {status}")
}
