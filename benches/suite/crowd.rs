//! Any number of people on Telegram, and a model that answers them at once.
//!
//! The tests' fakes check and keep every request. These check nothing and keep only open questions, so they can serve
//! millions of turns, cost the machine little, and suit any assistant.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, RawQuery, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::sync::{Notify, oneshot};

use crate::fakes::Server;
use crate::measure::Times;
use crate::wait::PATIENCE;
use crate::world::World;

pub const MODEL: &str = "big";
const QUESTION: &str = "Question #";
const ANSWER: &str = "Answer number ";

pub struct Crowd {
    server: Server,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    ledger: Mutex<Ledger>,
    asked: Notify,
}

#[derive(Default)]
pub struct Ledger {
    updates: VecDeque<Value>,
    open: HashMap<u64, oneshot::Sender<Instant>>,
    pub questions: u64,
    pub polls: usize,
    /// Answers sent to questions that already had one.
    pub doubled: usize,
    /// The size of the first request to the model, in bytes.
    pub first_prompt: Option<usize>,
}

impl Crowd {
    pub fn start() -> Self {
        let shared = Arc::<Shared>::default();
        let routes = axum::Router::new()
            .route("/v1/models", get(Json(json!({"object": "list", "data": [{"id": MODEL, "object": "model"}]}))))
            .route("/v1/chat/completions", post(complete))
            .route("/{bot}/{method}", any(bot_api));
        Self { server: Server::start(routes.layer(DefaultBodyLimit::disable()).with_state(shared.clone())), shared }
    }

    pub fn telegram_url(&self) -> String {
        self.server.url()
    }

    pub fn model_url(&self) -> String {
        self.server.url() + "/v1"
    }

    /// A home that serves this crowd. Its settings are the defaults, except for those that would refuse so many people.
    pub fn world(&self) -> World {
        let world = World::on_sqlite();
        world.set("providers.fake.base_url", &format!("{:?}", self.model_url()));
        world.set("channels.telegram.api_url", &format!("{:?}", self.telegram_url()));
        world.set("channels.telegram.allow_from", "['*']");
        world.set("limits", "{ daily_tokens = 0, member_daily_tokens = 0 }");
        world
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.shared.ledger.lock().unwrap()
    }

    /// Asks a question as this person, and returns how long the answer took, if one came.
    pub async fn ask(&self, person: i64) -> Option<Duration> {
        let (answered, answer) = oneshot::channel();
        let asked = Instant::now();
        self.ledger().add(person, answered);
        self.shared.asked.notify_waiters();
        Some(tokio::time::timeout(PATIENCE, answer).await.ok()?.unwrap() - asked)
    }

    /// Keeps `width` questions open at once. `next` gets the index of a free slot, and names the next person or ends.
    /// Returns the waits, and how many got no answer.
    pub async fn drive(&self, width: usize, next: impl FnMut(usize) -> Option<i64>) -> (Times, usize) {
        let next = Mutex::new(next);
        let next = |slot| next.lock().unwrap()(slot);
        let slots = (0..width).map(async |slot| {
            let mut waits = Vec::new();
            while let Some(person) = next(slot) {
                waits.push(self.ask(person).await);
            }
            waits
        });
        let waits = join_all(slots).await.concat();
        (Times(waits.iter().flatten().copied().collect()), waits.iter().filter(|wait| wait.is_none()).count())
    }
}

impl Ledger {
    fn add(&mut self, person: i64, answered: oneshot::Sender<Instant>) {
        self.questions += 1;
        let (id, from) = (self.questions, json!({"id": person, "is_bot": false, "first_name": "Someone"}));
        self.open.insert(id, answered);
        let message = message(id, person, from, &format!("{QUESTION}{id}: what should I cook tonight?"));
        self.updates.push_back(json!({"update_id": id, "message": message}));
    }
}

fn message(id: u64, chat: i64, from: Value, text: &str) -> Value {
    let (chat, date) = (json!({"id": chat, "type": "private"}), jiff::Timestamp::now().as_second());
    json!({"message_id": id, "date": date, "chat": chat, "from": from, "text": text})
}

/// The highest number that follows `label`.
fn numbered(text: &str, label: &str) -> Option<u64> {
    text.split(label).skip(1).filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()).max()
}

async fn bot_api(
    State(shared): State<Arc<Shared>>,
    Path((_, method)): Path<(String, String)>,
    RawQuery(query): RawQuery,
    body: Bytes,
) -> Json<Value> {
    let params = serde_json::from_slice(&body).unwrap_or_else(|_| {
        let form = format!("http://form/?{}&{}", query.unwrap_or_default(), String::from_utf8_lossy(&body));
        let field = |text: &str| serde_json::from_str(text).unwrap_or(Value::from(text));
        Value::from_iter(reqwest::Url::parse(&form).unwrap().query_pairs().map(|(name, text)| (name, field(&text))))
    });
    let me = json!({"id": 7_000_001, "is_bot": true, "first_name": "Bot", "username": "the_bot"});
    let result = match &*method.to_ascii_lowercase() {
        "getme" => me,
        "getupdates" => updates(&shared, &params).await,
        "getwebhookinfo" => json!({"url": "", "has_custom_certificate": false, "pending_update_count": 0}),
        method @ ("sendmessage" | "editmessagetext") => {
            let text = params["text"].as_str().unwrap_or_default();
            if let Some(id) = numbered(text, ANSWER) {
                let mut ledger = shared.ledger.lock().unwrap();
                match ledger.open.remove(&id) {
                    Some(answered) => drop(answered.send(Instant::now())),
                    None => ledger.doubled += usize::from(method == "sendmessage"),
                }
            }
            message(fastrand::u64(1 << 30..1 << 31), params["chat_id"].as_i64().unwrap_or(1), me, text)
        }
        _ => true.into(),
    };
    Json(json!({"ok": true, "result": result}))
}

async fn updates(shared: &Shared, params: &Value) -> Value {
    let take = || {
        let mut ledger = shared.ledger.lock().unwrap();
        ledger.updates.retain(|update| update["update_id"].as_i64() >= params["offset"].as_i64());
        Vec::from_iter(ledger.updates.iter().take(params["limit"].as_u64().unwrap_or(100) as usize).cloned())
    };
    shared.ledger.lock().unwrap().polls += 1;
    let (asked, waiting) = (shared.asked.notified(), take());
    if !waiting.is_empty() {
        return waiting.into();
    }
    tokio::select! {
        () = asked => {}
        () = tokio::time::sleep(Duration::from_secs(params["timeout"].as_u64().unwrap_or(0))) => {}
    }
    take().into()
}

/// The body is searched, not parsed, since parsing a long conversation would cost more than the assistant's turn.
async fn complete(State(shared): State<Arc<Shared>>, body: String) -> Response {
    shared.ledger.lock().unwrap().first_prompt.get_or_insert(body.len());
    // A request for a summary quotes questions too, but its answer is never sent to anyone.
    let text = numbered(&body, QUESTION).map_or("Nothing to add.".into(), |id| format!("{ANSWER}{id}: lentil soup."));
    let usage = json!({"prompt_tokens": body.len() / 4, "completion_tokens": 8, "total_tokens": body.len() / 4 + 8});
    let reply = |object: &str, field: &str| {
        let choice = json!({"index": 0, field: {"role": "assistant", "content": text}, "finish_reason": "stop"});
        json!({"id": "1", "object": object, "created": 1, "model": MODEL, "choices": [choice], "usage": usage})
    };
    if !body.contains(r#""stream":true"#) && !body.contains(r#""stream": true"#) {
        return Json(reply("chat.completion", "message")).into_response();
    }
    let events = format!("data: {}\n\ndata: [DONE]\n\n", reply("chat.completion.chunk", "delta"));
    ([("content-type", "text/event-stream")], events).into_response()
}
