//! A RAP server that holds the runtime to the specification. It only acknowledges; the test posts the callbacks.

use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::net::TcpSocket;

use super::Server;
use super::model::Gate;
use crate::wait;
use crate::world::World;

pub const KEY: &str = "key-of-the-rap-server";
const OPERATIONS: [&str; 3] = ["build", "watch", "look"];

pub struct FakeRap {
    shared: Arc<Shared>,
    pub server: Server,
    /// Bound but never listening: it keeps the gateway's port through restarts.
    gateway: TcpSocket,
}

#[derive(Default)]
struct Shared(Mutex<Heard>);

#[derive(Default)]
pub struct Heard {
    pub discoveries: usize,
    pub invocations: Vec<Invocation>,
    /// The body of each notification, with the last segment of its path.
    pub notifications: Vec<(String, Value)>,
    /// Holds back acknowledgements.
    pub gate: Option<Gate>,
    /// The status to answer with, instead of 200.
    pub status: Option<StatusCode>,
    /// The ids and callback URLs seen so far, none of which may come twice.
    unique: HashSet<String>,
    violations: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Invocation {
    pub operation: String,
    pub arguments: Map<String, Value>,
    pub id: String,
    call_id: Option<String>,
    pub callback_url: String,
    pub group_id: String,
    pub user_id: Option<String>,
}

impl FakeRap {
    pub fn start() -> Self {
        let shared = Arc::<Shared>::default();
        let routes = Router::new().route("/.well-known/rap-toolset", get(toolset)).route("/{path}", post(receive));
        let gateway = TcpSocket::new_v4().unwrap();
        gateway.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        gateway.set_reuseaddr(true).unwrap();
        Self { server: Server::start(routes.with_state(shared.clone())), shared, gateway }
    }

    /// Adds this server to the config under `name`.
    pub fn serve(&self, world: &World, name: &str) {
        let table = format!("{{ url = '{}', headers = {{ Authorization = 'Bearer {KEY}' }} }}", self.server.url());
        world.set(&format!("rap.{name}"), &table);
        world.set("gateway.listen", &format!("'{}'", self.gateway.local_addr().unwrap()));
    }

    pub fn heard(&self) -> MutexGuard<'_, Heard> {
        self.shared.heard()
    }

    /// Waits for the invocation of this number, counted from 1.
    pub async fn invocation(&self, number: usize) -> Invocation {
        wait::find(&format!("invocation {number}"), || self.heard().invocations.get(number - 1).cloned()).await
    }

    /// Waits until exactly this has been posted to `path`.
    pub async fn expect(&self, path: &str, body: Value) {
        let wanted = (path.to_owned(), body);
        wait::until(&format!("{wanted:?}"), || self.heard().notifications.contains(&wanted)).await;
    }

    pub async fn expect_cancellation(&self, of: &Invocation) {
        self.expect("cancel_tool_call", json!({"thread_id": of.group_id, "tool_call_id": of.id})).await;
    }
}

impl Drop for FakeRap {
    fn drop(&mut self) {
        let violations = std::mem::take(&mut self.heard().violations);
        assert!(
            violations.is_empty() || std::thread::panicking(),
            "the RAP server would have refused: {violations:#?}"
        );
    }
}

impl Invocation {
    /// Posts a callback with these fields and the call's ids. `None` if nobody listens.
    pub async fn post(&self, mut message: Value, idempotency_key: Option<&str>) -> Option<u16> {
        let id = if message["type"] == "subscription_event" { "tool_call_id" } else { "id" };
        message[id] = self.id.as_str().into();
        (message["group_id"], message["call_id"]) = (self.group_id.as_str().into(), self.call_id.clone().into());
        let request = reqwest::Client::builder().no_proxy().build().unwrap().post(&self.callback_url).json(&message);
        let request = idempotency_key.into_iter().fold(request, |request, key| request.header("Idempotency-Key", key));
        Some(request.send().await.ok()?.status().as_u16())
    }

    pub async fn result(&self, text: &str) -> Option<u16> {
        self.post(json!({"type": "tool_result", "text": text}), None).await
    }

    pub async fn subscribed(&self) -> Option<u16> {
        self.post(json!({"type": "tool_result", "text": "Watching.", "subscription": true}), None).await
    }

    pub async fn event(&self, text: &str, idempotency_key: Option<&str>) -> Option<u16> {
        self.post(json!({"type": "subscription_event", "text": text}), idempotency_key).await
    }
}

impl Shared {
    fn heard(&self) -> MutexGuard<'_, Heard> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Heard {
    fn require(&mut self, rule: bool, complaint: impl Into<String>) {
        self.violations.extend((!rule).then(|| complaint.into()));
    }

    fn require_headers(&mut self, headers: &HeaderMap, says_json: &str) {
        for (name, value) in [(says_json, "application/json"), ("authorization", &format!("Bearer {KEY}"))] {
            self.require(headers.get(name).is_some_and(|it| it == value), format!("{name} must be {value}"));
        }
    }

    fn take(&mut self, path: &str, body: &str) -> serde_json::Result<()> {
        if path != "invoke" {
            let notification = (path.to_owned(), serde_json::from_str(body)?);
            self.require(!self.notifications.contains(&notification), format!("{notification:?} was repeated"));
            self.notifications.push(notification);
            return Ok(());
        }
        let call: Invocation = serde_json::from_str(body)?;
        self.require(self.discoveries > 0 && OPERATIONS.contains(&&*call.operation), format!("not listed: {body}"));
        let is_new = self.unique.insert(call.id.clone()) && self.unique.insert(call.callback_url.clone());
        self.require(is_new, format!("an id or a callback address was used before: {body}"));
        self.require(reqwest::Url::parse(&call.callback_url).is_ok(), format!("no callback address: {body}"));
        self.invocations.push(call);
        Ok(())
    }
}

async fn toolset(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Json<Value> {
    let mut heard = shared.heard();
    heard.require_headers(&headers, "accept");
    heard.discoveries += 1;
    let schema = json!({"type": "object", "properties": {"what": {"type": "string"}}});
    let tools = OPERATIONS.map(|name| {
        json!({"name": name, "description": name, "inputSchema": schema, "annotations": {"readOnly": name == "look"}})
    });
    let endpoint = format!("http://{}/invoke", headers["host"].to_str().unwrap());
    Json(json!({"name": "fake", "endpoint": endpoint, "tools": tools}))
}

async fn receive(
    State(shared): State<Arc<Shared>>,
    Path(path): Path<String>,
    headers: HeaderMap,
    body: String,
) -> StatusCode {
    let (gate, status) = {
        let mut heard = shared.heard();
        heard.require_headers(&headers, "content-type");
        let taken = heard.take(&path, &body);
        heard.require(taken.is_ok(), format!("{taken:?} in {body}"));
        (heard.gate.clone().filter(|_| path == "invoke"), heard.status)
    };
    if let Some(gate) = gate {
        gate.pass().await;
    }
    status.unwrap_or(StatusCode::OK)
}
