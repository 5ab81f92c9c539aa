//! Feishu: the long connection, and the Open API.

mod cards;
mod markdown;
mod objects;
mod open_api;

use std::collections::{BTreeMap, HashMap};

use axum::response::{IntoResponse, Response};
use prost::Message as _;
use serde_json::{Value, json};

use self::cards::Card;
pub use self::cards::STALE_SEQUENCE;
use super::platform::{FileKind, Part, Place, Said};
use super::service::{Call, Fake, Frame, Message, Protocol, State, answer, require};

pub type Feishu = Fake<Tenant>;

pub const APP_ID: &str = "cli_fake";
pub const APP_SECRET: &str = "a-fake-app-secret";
const SERVICE: i32 = 33554678;
/// A longer event is cut into frames.
const MAX_PAYLOAD_BYTES: usize = 2000;

#[derive(Default)]
pub struct Tenant {
    /// A scope that the app needs and was not granted.
    pub missing_scope: Option<&'static str>,
    pub refuses_cards: bool,
    /// The audit refuses a new message that holds this.
    pub audited: Option<&'static str>,
    /// The error code that the next send gets.
    pub next_refusal: Option<u32>,
    /// The messages in each forwarded history.
    pub forwarded: HashMap<u64, Vec<Value>>,
    pub has_too_many_connections: bool,
    /// How many seconds a token lasts, instead of the usual two hours.
    pub lifetime: Option<u32>,
    pub pings: usize,
    /// Events by their frames' message id.
    pub unacknowledged: BTreeMap<String, String>,
    pub cards: HashMap<String, Card>,
    tokens: Vec<String>,
    /// The name and content of each file that the bot has uploaded, by its key.
    uploads: HashMap<String, (String, Vec<u8>)>,
}

#[derive(prost::Message)]
struct Packet {
    #[prost(uint64, required, tag = "1")]
    seq_id: u64,
    #[prost(uint64, required, tag = "2")]
    log_id: u64,
    #[prost(int32, required, tag = "3")]
    service: i32,
    #[prost(int32, required, tag = "4")]
    method: i32,
    #[prost(message, repeated, tag = "5")]
    headers: Vec<Pair>,
    #[prost(bytes = "vec", tag = "8")]
    payload: Vec<u8>,
}

#[derive(prost::Message)]
struct Pair(#[prost(string, required, tag = "1")] String, #[prost(string, required, tag = "2")] String);

impl State<Tenant> {
    pub fn emit(&mut self, kind: &str, event: Value) {
        let id = self.chats.new_id().to_string();
        let header = json!({"event_id": id, "event_type": kind, "app_id": APP_ID, "token": "", "tenant_key": "t"});
        let payload = json!({"schema": "2.0", "header": header, "event": event}).to_string();
        self.transmit(&id, &payload);
        self.own.unacknowledged.insert(id, payload);
    }

    /// Sends an event's frames in reverse order, so that the client must sort them.
    fn transmit(&mut self, id: &str, payload: &str) {
        let parts = payload.as_bytes().chunks(MAX_PAYLOAD_BYTES);
        let sum = parts.len().to_string();
        let kind = if payload.contains("card.action.trigger") { "card" } else { "event" };
        for (seq, part) in parts.enumerate().rev() {
            let headers =
                [("type", kind), ("message_id", id), ("trace_id", id), ("sum", &sum), ("seq", &seq.to_string())];
            self.packet(1, &headers, part);
        }
    }

    fn packet(&mut self, method: i32, headers: &[(&str, &str)], payload: &[u8]) {
        let headers = headers.iter().map(|(key, value)| Pair((*key).into(), (*value).into())).collect();
        self.push(
            Packet { seq_id: 7, log_id: 8, service: SERVICE, method, headers, payload: payload.into() }.encode_to_vec(),
        );
    }

    pub fn announce(&mut self, message: &Message) {
        self.emit("im.message.receive_v1", objects::event(self, message));
    }
}

fn settings() -> Value {
    json!({"ReconnectCount": -1, "ReconnectInterval": 120, "ReconnectNonce": 30, "PingInterval": 120})
}

impl Protocol for Tenant {
    const KIND: &str = "feishu";
    const PARTS: &[Part] = &[Part::Location, Part::Contact, Part::Sticker, Part::Poll];

    fn config(url: &str) -> String {
        format!("app_id = {APP_ID:?}\napp_secret = {APP_SECRET:?}\napi_url = {url:?}")
    }

    fn person_id(person: u32) -> String {
        objects::open_id(person)
    }

    fn group_id(group: u32) -> String {
        objects::chat_id(Place::Group(group))
    }

    fn private_chat_id(person: u32) -> String {
        objects::chat_id(Place::Private(person))
    }

    fn serve(state: &mut State<Self>, call: &Call) -> Result<Response, String> {
        open_api::serve(state, call)
    }

    fn creates_a_message(call: &Call) -> bool {
        call.method == "POST"
            && call.path.starts_with("/open-apis/im/v1/messages")
            && !call.path.ends_with("/reactions")
    }

    fn rate_limit(seconds: f64) -> Response {
        let body = json!({"code": 99991400, "msg": "request trigger frequency limit"});
        ([("x-ogw-ratelimit-reset", seconds.to_string())], answer(429, body)).into_response()
    }

    fn refuse_handshake(state: &mut State<Self>, _: &Call) -> Option<Response> {
        let headers =
            [("handshake-status", "514"), ("handshake-msg", "auth failed"), ("handshake-autherrcode", "1000040350")];
        state.own.has_too_many_connections.then(|| (headers, answer(400, Value::Null)).into_response())
    }

    fn greet(state: &mut State<Self>) {
        for (id, payload) in state.own.unacknowledged.clone() {
            state.transmit(&id, &payload);
        }
        state.connections += 1;
    }

    fn take(state: &mut State<Self>, frame: Frame) -> Result<(), String> {
        if frame.is_close() {
            return Ok(());
        }
        let packet = Packet::decode(frame.into_data()).map_err(|error| error.to_string())?;
        let header = |key| packet.headers.iter().find(|pair| pair.0 == key).map_or("", |pair| &pair.1);
        require(packet.service == SERVICE, "a frame for another service")?;
        if (packet.method, header("type")) == (0, "ping") {
            state.own.pings += 1;
            state.packet(0, &[("type", "pong")], settings().to_string().as_bytes());
            return Ok(());
        }
        let verdict: Value = serde_json::from_slice(&packet.payload).map_err(|error| error.to_string())?;
        require((packet.method, packet.seq_id, packet.log_id) == (1, 7, 8) && verdict["code"] == 200, "a bad receipt")?;
        state.own.unacknowledged.remove(header("message_id"));
        Ok(())
    }

    /// Pictures go with their words as rich text. Any other file is a message of its own, and the words follow.
    fn say(state: &mut State<Self>, place: Place, said: &Said) -> u64 {
        let (pictures, others) =
            said.files.iter().cloned().partition::<Vec<_>, _>(|file| file.kind == FileKind::Picture);
        let mut parts: Vec<_> =
            others.into_iter().map(|file| Said { text: String::new(), files: vec![file], ..said.clone() }).collect();
        if parts.is_empty() || !said.text.is_empty() || !pictures.is_empty() {
            parts.push(Said { files: pictures, ..said.clone() });
        }
        let root = state.chats.root_of(place);
        let messages: Vec<_> = parts.into_iter().map(|part| state.chats.add(place, root, part).clone()).collect();
        messages.iter().for_each(|message| state.announce(message));
        messages[0].id
    }

    fn press(state: &mut State<Self>, person: u32, message: &Message, button: &Value) {
        let context = json!({"open_message_id": objects::message_id(message.id), "open_chat_id": objects::chat_id(message.place)});
        let action = json!({"tag": "button", "value": button["behaviors"][0]["value"]});
        let operator = json!({"open_id": objects::open_id(person)});
        state.emit(
            "card.action.trigger",
            json!({"operator": operator, "token": "c-1", "action": action, "context": context}),
        );
    }

    fn redeliver(state: &mut State<Self>, message: &Message) {
        state.announce(message);
    }

    fn announce_change(state: &mut State<Self>, message: &Message) {
        let ids = json!({"message_id": objects::message_id(message.id), "chat_id": objects::chat_id(message.place)});
        state.emit("im.message.updated_v1", json!({"message": ids}));
    }

    fn forget(&mut self) {
        self.unacknowledged.clear();
        self.tokens.clear();
    }
}
