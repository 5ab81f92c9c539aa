//! What the fakes of Discord, Slack and Feishu share: chats, an HTTP API, and a socket that brings events. Each adds its
//! own [`Protocol`].

mod call;
mod chats;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request};
use axum::http::StatusCode;
use axum::http::header::UPGRADE;
use axum::response::{IntoResponse, Response};
use futures_util::{SinkExt, StreamExt};
use serde_json::Value;
use tokio::sync::mpsc::{self, UnboundedSender};
pub use tokio_tungstenite::tungstenite::Message as Frame;

pub use self::call::{Call, answer, spec};
pub use self::chats::{Chats, Message};
use super::platform::{Part, Place, Platform, Said, Shown, Trouble};
use super::{Server, socket};

/// One platform's wire format and rules. The type holds whatever only that platform remembers.
pub trait Protocol: Default + Send + Sized + 'static {
    const KIND: &str;
    const PARTS: &[Part];
    const HAS_TYPING: bool = false;

    fn config(url: &str) -> String;
    fn person_id(person: u32) -> String;
    fn group_id(group: u32) -> String;
    fn private_chat_id(person: u32) -> String;

    /// Answers an API call. `Err` describes a breach.
    fn serve(state: &mut State<Self>, call: &Call) -> Result<Response, String>;
    fn creates_a_message(call: &Call) -> bool;
    fn rate_limit(seconds: f64) -> Response;

    /// The refusal of a WebSocket handshake, or `None` to accept it.
    fn refuse_handshake(state: &mut State<Self>, call: &Call) -> Option<Response>;
    fn greet(state: &mut State<Self>);
    /// Handles a frame from the client. `Err` describes a breach.
    fn take(state: &mut State<Self>, frame: Frame) -> Result<(), String>;

    /// Puts a person's words in the chat and tells the bot. Returns the message's id.
    fn say(state: &mut State<Self>, place: Place, said: &Said) -> u64;
    fn press(state: &mut State<Self>, person: u32, message: &Message, button: &Value);
    fn redeliver(state: &mut State<Self>, message: &Message);
    /// Tells the bot that a message has changed, in whatever way.
    fn announce_change(state: &mut State<Self>, message: &Message);
    /// Forgets sessions, retries and tokens.
    fn forget(&mut self);
    /// Whether the bot has shown a typing indicator. It is `None` on a platform where a placeholder message stands in.
    fn has_typed(&self, _place: Place) -> Option<bool> {
        None
    }
}

pub struct State<P> {
    pub own: P,
    pub chats: Chats,
    pub url: String,
    pub connections: usize,
    pub is_revoked: bool,
    /// Each request's method and address.
    pub calls: Vec<String>,
    pub breaches: Vec<String>,
    /// A request whose address contains this text gets a 503.
    pub broken: Option<String>,
    troubles: VecDeque<Trouble>,
    /// Each edited message as it was before each edit.
    versions: Vec<Message>,
    /// When the rate limit on each path ends.
    paused_until: HashMap<String, Instant>,
    /// The latest socket.
    to_socket: Option<UnboundedSender<Frame>>,
}

impl<P> State<P> {
    /// Sends a frame, and returns whether there was a socket to send it on.
    pub fn push(&mut self, frame: impl Into<Frame>) -> bool {
        self.to_socket.as_ref().is_some_and(|to_socket| to_socket.send(frame.into()).is_ok())
    }

    /// Closes the socket once the frames that were pushed have been sent.
    pub fn hang_up(&mut self) {
        self.to_socket = None;
    }

    pub fn count(&self, words: &str) -> usize {
        self.calls.iter().filter(|call| call.contains(words)).count()
    }
}

pub struct Fake<P> {
    server: Server,
    state: Arc<Mutex<State<P>>>,
}

impl<P> Fake<P> {
    pub fn state(&self) -> MutexGuard<'_, State<P>> {
        // A failed assertion may have poisoned the lock, and the failure's report still needs the state.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn handle<P: Protocol>(state: Arc<Mutex<State<P>>>, request: Request) -> Response {
    if request.headers().contains_key(UPGRADE) {
        let refusal = P::refuse_handshake(&mut state.lock().unwrap(), &Call::head(&request));
        return refusal.unwrap_or_else(|| socket::accept(request, |socket| converse(state, socket)));
    }
    let call = Call::read(request).await;
    let response = respond(&mut state.lock().unwrap(), &call);
    match response {
        Some(response) => response,
        None => std::future::pending().await,
    }
}

fn respond<P: Protocol>(state: &mut State<P>, call: &Call) -> Option<Response> {
    let line = format!("{} {}", call.method, call.address);
    state.calls.push(line.clone());
    if state.broken.as_ref().is_some_and(|words| line.contains(words)) {
        return Some(StatusCode::SERVICE_UNAVAILABLE.into_response());
    }
    let is_send = P::creates_a_message(call);
    if is_send && state.paused_until.get(&call.path).is_some_and(|until| Instant::now() < *until) {
        state.breaches.push(format!("{line} came during a pause"));
    }
    let trouble = if is_send { state.troubles.pop_front() } else { None };
    match trouble {
        Some(Trouble::RateLimit) => {
            state.paused_until.insert(call.path.clone(), Instant::now() + Duration::from_secs(1));
            return Some(P::rate_limit(1.0));
        }
        Some(Trouble::Outage) => return Some(StatusCode::BAD_GATEWAY.into_response()),
        _ => {}
    }
    let response = P::serve(state, call).unwrap_or_else(|why| {
        state.breaches.push(format!("{line}: {why:.500}"));
        StatusCode::BAD_REQUEST.into_response()
    });
    match trouble {
        Some(Trouble::LostAnswer) => Some(StatusCode::GATEWAY_TIMEOUT.into_response()),
        Some(Trouble::Silence) => None,
        _ => Some(response),
    }
}

async fn converse<P: Protocol>(state: Arc<Mutex<State<P>>>, mut socket: socket::Socket) {
    let (to_socket, mut outgoing) = mpsc::unbounded_channel();
    {
        let mut state = state.lock().unwrap();
        state.to_socket = Some(to_socket);
        P::greet(&mut state);
    }
    loop {
        tokio::select! {
            frame = outgoing.recv() => match frame {
                Some(frame) => if socket.send(frame).await.is_err() { return },
                None => return,
            },
            frame = socket.next() => {
                let Some(Ok(frame)) = frame else { return };
                let mut state = state.lock().unwrap();
                if !frame.is_ping() && !frame.is_pong() && !outgoing.is_closed() && let Err(why) = P::take(&mut state, frame) {
                    state.breaches.push(why);
                }
            }
        }
    }
}

impl<P: Protocol> Platform for Fake<P> {
    const KIND: &str = P::KIND;
    const PARTS: &[Part] = P::PARTS;
    const HAS_TYPING: bool = P::HAS_TYPING;

    fn start() -> Self {
        let state = Arc::new(Mutex::new(State {
            own: P::default(),
            chats: Chats::default(),
            url: String::new(),
            connections: 0,
            is_revoked: false,
            calls: Vec::new(),
            breaches: Vec::new(),
            broken: None,
            troubles: VecDeque::new(),
            versions: Vec::new(),
            paused_until: HashMap::new(),
            to_socket: None,
        }));
        let shared = state.clone();
        let router = Router::new().fallback(move |request| handle(shared.clone(), request));
        let fake = Self { server: Server::start(router.layer(DefaultBodyLimit::disable())), state };
        fake.state().url = fake.server.url();
        fake
    }

    fn config(&self) -> String {
        P::config(&self.server.url())
    }

    fn server(&self) -> &Server {
        &self.server
    }

    fn person_id(person: u32) -> String {
        P::person_id(person)
    }

    fn group_id(group: u32) -> String {
        P::group_id(group)
    }

    fn connections(&self) -> usize {
        self.state().connections
    }

    fn say(&self, place: Place, said: &Said) -> String {
        P::say(&mut self.state(), place, said).to_string()
    }

    fn say_without_event(&self, place: Place, said: &Said) -> String {
        self.state().chats.add(place, None, said.clone()).id.to_string()
    }

    fn edit(&self, id: &str, text: &str) {
        let mut state = self.state();
        let (former, now) = (state.chats.named(id).clone(), state.chats.new_id());
        let message = state.chats.get_mut(former.id).unwrap();
        // Edits by a person are at least a second apart.
        (message.said.text, message.edited_at) =
            (text.into(), Some(now.max(former.edited_at.unwrap_or(0) + 1_000_000)));
        let message = message.clone();
        state.versions.push(former);
        P::announce_change(&mut state, &message);
    }

    fn touch(&self, id: &str) {
        let mut state = self.state();
        let message = state.chats.named(id).clone();
        P::announce_change(&mut state, &message);
    }

    fn has_reaction(&self, id: &str) -> bool {
        self.state().chats.named(id).has_reaction
    }

    fn press(&self, _place: Place, person: u32, message: &Shown, label: &str) {
        let mut state = self.state();
        let message = state.chats.named(&message.id).clone();
        let (_, button) = message.buttons.iter().find(|(its, _)| its.contains(label)).unwrap();
        P::press(&mut state, person, &message, button);
    }

    fn shown(&self, place: Place) -> Vec<Shown> {
        self.state().chats.within(place).filter(|message| message.is_the_bots()).map(Message::shown).collect()
    }

    fn has_sign_of_life(&self, place: Place) -> bool {
        let has_typed = self.state().own.has_typed(place);
        has_typed.unwrap_or_else(|| self.draft(place).is_some())
    }

    fn redeliver(&self, id: &str) {
        let mut state = self.state();
        let message = state.chats.named(id).clone();
        let mut versions = Vec::from_iter(state.versions.iter().filter(|it| it.id == message.id).cloned());
        versions.push(message);
        P::redeliver(&mut state, &versions[0]);
        versions[1..].iter().rev().for_each(|edited| P::announce_change(&mut state, edited));
    }

    fn let_hours_pass(&self) {
        let mut state = self.state();
        state.own.forget();
        state.chats.let_hours_pass();
    }

    fn advance_clock(&self, by: Duration) {
        self.state().chats.advance_clock(by);
    }

    fn spoil_next_send(&self, trouble: Trouble) {
        self.state().troubles.push_back(trouble);
    }

    fn revoke(&self) {
        let mut state = self.state();
        state.is_revoked = true;
        state.own.forget();
        state.hang_up();
    }

    fn breaches(&self) -> Vec<String> {
        self.state().breaches.clone()
    }
}

/// `Err(why)` unless it `holds`.
pub fn require(holds: bool, why: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(why.into()) }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
