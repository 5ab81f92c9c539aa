//! A fake Telegram: the Bot API on one side ([`api`]), and people in chats on the other ([`Chat`]).

mod api;
mod chat;
mod html;
mod platform;
mod spec;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use serde_json::{Value, json};
use tokio::sync::Notify;

pub use self::chat::Chat;
use super::Server;
use crate::wait;

pub const TOKEN: &str = "7000001:AAF-token_of-the-fake-bot-0123456789";
pub const USERNAME: &str = "steady_test_bot";

pub struct Telegram {
    pub server: Server,
    shared: Arc<Shared>,
}

/// A message from the bot.
#[derive(Clone, Debug)]
pub struct Sent {
    pub id: i64,
    pub at: Instant,
    pub chat: i64,
    pub topic: Option<i64>,
    /// What the reader sees.
    pub text: String,
    /// What was sent, if it was sent as HTML.
    pub html: Option<String>,
    pub reply_to: Option<i64>,
    /// Each button's label and callback data.
    pub buttons: Vec<(String, String)>,
    /// The attached file's name and content.
    pub file: Option<(String, Vec<u8>)>,
    pub is_photo: bool,
}

impl Sent {
    /// Whether a reader can tell that it is still being written.
    pub fn is_draft(&self) -> bool {
        self.text.ends_with(" ▍")
    }

    /// The text, without the mark of a possible repeat.
    pub fn words(&self) -> &str {
        self.text.trim_end_matches("\n\n(possible repeat)")
    }

    pub fn is_marked_as_repeat(&self) -> bool {
        self.words() != self.text
    }
}

/// What goes wrong with one call.
#[derive(Clone, Debug)]
pub enum Mishap {
    /// An error of Telegram's, with this code and description.
    Refusal(u16, &'static str),
    /// A 429. Another send to the chat within these seconds is a breach.
    RateLimit(u64),
    /// A 502 from the gateway in front of Telegram, as an HTML page.
    BadGateway,
    /// The call takes effect, but the gateway answers 504.
    LostAnswer,
    /// The call takes effect and is never answered.
    Silence,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Wakes held polls.
    changed: Notify,
}

#[derive(Default)]
struct State {
    token: String,
    has_webhook: bool,
    /// The kinds of update that the bot has asked for.
    allowed_updates: Option<Value>,
    is_in_privacy_mode: bool,
    last_update_id: i64,
    last_message_id: i64,
    unacknowledged: VecDeque<Value>,
    /// How many polls have begun. Each ends the one before it.
    polls: usize,
    /// The chats that the bot may write to, and their topics.
    places: HashSet<(i64, Option<i64>)>,
    blocked: HashMap<i64, bool>,
    moved: HashMap<i64, i64>,
    paused_until: HashMap<i64, Instant>,
    sent: Vec<Sent>,
    /// People's messages, by id.
    heard: HashMap<i64, Value>,
    /// People's messages as each edit left them.
    edits: Vec<Value>,
    /// The files that people have sent. A file's id is `file` followed by its index.
    files: Vec<Vec<u8>>,
    /// How many of the bot's messages the test has read in each place.
    read: HashMap<(i64, Option<i64>), usize>,
    calls: Vec<(String, Value)>,
    mishaps: Vec<(&'static str, Mishap)>,
    breaches: Vec<String>,
}

impl Shared {
    /// Ignores a poisoned lock, so that a failed test can still print its messages.
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn push(&self, mut update: Value) -> Value {
        let mut state = self.state();
        state.last_update_id += 1;
        update["update_id"] = state.last_update_id.into();
        let wants_edits = |kinds: &Value| kinds.as_array().unwrap().contains(&"edited_message".into());
        if update["edited_message"].is_null() || state.allowed_updates.as_ref().is_none_or(wants_edits) {
            state.unacknowledged.push_back(update.clone());
        }
        self.changed.notify_waiters();
        update
    }
}

impl State {
    fn me(&self) -> Value {
        let id: i64 = self.token.split(':').next().unwrap().parse().unwrap();
        json!({"id": id, "is_bot": true, "first_name": "Steady", "username": USERNAME})
    }

    fn new_message_id(&mut self) -> i64 {
        self.last_message_id += 1;
        self.last_message_id
    }
}

impl Telegram {
    pub fn start() -> Self {
        let state = State { token: TOKEN.into(), last_update_id: 500_000, last_message_id: 1000, ..State::default() };
        let shared = Arc::new(Shared { state: state.into(), changed: Notify::new() });
        Self { server: Server::start(api::router(shared.clone())), shared }
    }

    /// A person's private chat with the bot.
    pub fn private(&self, user: i64) -> Chat {
        Chat::new(self.shared.clone(), user, user)
    }

    /// A group, whose id is negative, as one of its members uses it.
    pub fn group(&self, id: i64, user: i64) -> Chat {
        Chat::new(self.shared.clone(), id, user)
    }

    /// Queues any update, and returns it with its `update_id`. Pushing that again repeats it under a new one.
    pub fn push(&self, update: Value) -> Value {
        self.shared.push(update)
    }

    /// Makes the next call of `method` fail. Several mishaps apply to consecutive calls.
    pub fn fail_next(&self, method: &'static str, mishap: Mishap) {
        self.shared.state().mishaps.push((method, mishap));
    }

    pub fn set_webhook(&self) {
        self.shared.state().has_webhook = true;
    }

    pub fn set_privacy_mode(&self) {
        self.shared.state().is_in_privacy_mode = true;
    }

    pub fn add_bot_to(&self, group: i64) {
        self.shared.state().places.insert((group, None));
    }

    /// Ends the held poll with a 409, as another program's poll does.
    pub fn poll_from_another_program(&self) {
        self.shared.state().polls += 1;
        self.shared.changed.notify_waiters();
    }

    /// Update ids begin again lower, as they may after a quiet week. By then the held poll has ended.
    pub fn restart_update_ids(&self) {
        self.shared.state().last_update_id = 10;
        self.shared.changed.notify_waiters();
    }

    /// Becomes another bot, whose ids begin afresh.
    pub fn replace_bot(&self, token: &str) {
        let mut state = self.shared.state();
        (state.token, state.last_update_id, state.last_message_id) = (token.into(), 10, 1000);
    }

    pub fn polls(&self) -> usize {
        self.shared.state().polls
    }

    pub fn unacknowledged(&self) -> usize {
        self.shared.state().unacknowledged.len()
    }

    pub async fn wait_until_acknowledged(&self) {
        wait::until("every update to be acknowledged", || self.unacknowledged() == 0).await;
    }

    /// The parameters of each call of `method`, whatever became of it.
    pub fn calls(&self, method: &str) -> Vec<Value> {
        let state = self.shared.state();
        state.calls.iter().filter(|(name, _)| name.eq_ignore_ascii_case(method)).map(|call| call.1.clone()).collect()
    }

    /// The bot's messages, without its drafts.
    pub fn sent(&self) -> Vec<Sent> {
        self.shared.state().sent.iter().filter(|sent| !sent.is_draft()).cloned().collect()
    }

    /// The calls that a correct client would not have made, even if it then recovered.
    pub fn breaches(&self) -> Vec<String> {
        self.shared.state().breaches.clone()
    }
}
