//! A scripted model service, as strict as the real ones.
//!
//! It plays its script in order, and with none left it answers by its rule, which at first is to echo. A request that
//! the real service would refuse gets a 400, and fails the test when the fake is dropped.

mod anthropic;
mod asked;
mod chat;
mod gemini;
mod pictures;
mod reply;
mod responses;
mod server;
mod tests;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::HeaderMap;
use serde_json::Value;
use tokio::sync::watch;

pub use self::asked::{Asked, Call, Turn};
pub use self::pictures::png;
pub use self::reply::{Gate, Reply};
pub use self::{anthropic::Anthropic, chat::ChatCompletions, gemini::Gemini, responses::Responses};
use super::Server;
use crate::wait::PATIENCE;

/// Any other key gets a 401.
pub const KEYS: [&str; 2] = ["sk-fake-first-key", "sk-fake-second-key"];
/// Any other model gets a 404.
pub const MODELS: [&str; 2] = ["big", "small"];

pub const DIALECTS: [&dyn Dialect; 4] = [&ChatCompletions, &Responses, &Anthropic, &Gemini];

pub struct FakeModel {
    shared: Arc<Shared>,
    server: Server,
}

struct Shared {
    dialect: &'static dyn Dialect,
    state: Mutex<State>,
    requests: watch::Sender<Vec<Asked>>,
}

struct State {
    script: VecDeque<Reply>,
    rule: Box<dyn FnMut(&Asked) -> Reply + Send>,
    window: Option<usize>,
    /// By call id: the model that made the call, and the thinking that it wants back with it.
    thoughts: HashMap<String, (String, String)>,
    violations: Vec<String>,
}

/// One wire format, from the server's side.
pub trait Dialect: Sync {
    /// The lines that choose this format in a `[providers.NAME]` table.
    fn config(&self) -> &'static str;
    fn key<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str>;
    /// The model that a request to `path` is for; `None` if there is no such endpoint.
    fn model(&self, path: &str, body: &Value) -> Option<String>;
    /// Fills in what `asked.body` says, or tells why the service would refuse it.
    fn read(&self, asked: &mut Asked) -> Result<(), String>;
    /// Whether the model demands its thinking back as plain text, since this format has no signatures.
    fn wants_plain_thoughts(&self) -> bool {
        false
    }
    fn events(&self, reply: &Reply, asked: &Asked) -> Events;
    fn error(&self, status: u16, message: &str) -> Value;
    fn listing(&self, window: Option<usize>) -> Value;
}

/// A stream's frames. One that stalls or breaks sends its `content` and never its `ending`.
#[derive(Default)]
pub struct Events {
    content: Vec<String>,
    ending: Vec<String>,
}

impl FakeModel {
    /// Speaks Chat Completions.
    pub fn start() -> Self {
        Self::speaking(&ChatCompletions)
    }

    pub fn speaking(dialect: &'static dyn Dialect) -> Self {
        let state = State {
            script: VecDeque::new(),
            rule: Box::new(|asked| Reply::text(format!("echo: {}", asked.last_text()))),
            window: None,
            thoughts: HashMap::new(),
            violations: Vec::new(),
        };
        let shared = Arc::new(Shared { dialect, state: state.into(), requests: watch::Sender::default() });
        Self { server: Server::start(server::router(shared.clone())), shared }
    }

    pub fn base_url(&self) -> String {
        self.server.url() + "/v1"
    }

    /// The table that makes this the provider `name`, with the models `name/big` and `name/small`.
    pub fn config(&self, name: &str) -> String {
        let (format, url) = (self.shared.dialect.config(), self.base_url());
        format!("[providers.{name}]\n{format}\nbase_url = \"{url}\"\napi_key = \"{}\"\n", KEYS[0])
    }

    /// Queues replies, one for each valid request to come.
    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.shared.state().script.extend(replies);
    }

    /// Sets how requests are answered when the script is empty.
    pub fn answer_by(&self, rule: impl FnMut(&Asked) -> Reply + Send + 'static) {
        self.shared.state().rule = Box::new(rule);
    }

    /// Lists this window, and refuses a prompt that is longer.
    pub fn set_window(&self, tokens: usize) {
        self.shared.state().window = Some(tokens);
    }

    /// The valid requests so far.
    pub fn requests(&self) -> Vec<Asked> {
        self.shared.requests.borrow().clone()
    }

    pub fn request_count(&self) -> usize {
        self.shared.requests.borrow().len()
    }

    /// Drops the recorded requests, which a long run could not keep in memory, and returns how many there were.
    pub fn forget_requests(&self) -> usize {
        self.shared.requests.send_replace(Vec::new()).len()
    }

    /// Waits for the valid request of this number, counted from 1.
    pub async fn request(&self, number: usize) -> Asked {
        let mut requests = self.shared.requests.subscribe();
        match tokio::time::timeout(PATIENCE, requests.wait_for(|requests| requests.len() >= number)).await {
            Ok(requests) => requests.unwrap()[number - 1].clone(),
            Err(_) => panic!("the model never got request {number}; it refused {:?}", self.shared.state().violations),
        }
    }

    /// Cuts every connection, and refuses new ones.
    pub async fn go_down(&self) {
        self.server.go_down();
    }

    pub fn come_back(&self) {
        self.server.come_up();
    }
}

impl Drop for FakeModel {
    fn drop(&mut self) {
        let violations = std::mem::take(&mut self.shared.state().violations);
        if std::thread::panicking() {
            violations.iter().for_each(|violation| eprintln!("the model refused a request: {violation}"));
        } else {
            assert!(violations.is_empty(), "a real model would have refused these requests: {violations:#?}");
        }
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn named_event(event: &Value) -> String {
    format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap())
}
