//! Slack: Socket Mode, and the Web API.

mod mrkdwn;
mod objects;
mod web;

use std::collections::{BTreeMap, HashMap};

use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

pub use self::objects::channel_id;
use super::platform::{Part, Place, Said};
use super::service::{Call, Fake, Frame, Message, Protocol, State, answer, require};

pub type Slack = Fake<Workspace>;

pub const TOKEN: &str = "xoxb-1-fake";
pub const APP_TOKEN: &str = "xapp-1-fake";

#[derive(Default)]
pub struct Workspace {
    /// A scope that the app needs and was not granted.
    pub missing_scope: Option<&'static str>,
    pub drops_metadata: bool,
    /// The status that each thread shows, by its first message.
    pub statuses: HashMap<u64, String>,
    /// The answers to slash commands that only their senders saw.
    pub private_answers: Vec<String>,
    /// Envelopes by id. With no socket open there are none: Slack does not promise to keep an event then.
    pub unacknowledged: BTreeMap<String, Value>,
    /// The one-time ticket in the latest WebSocket URL.
    ticket: Option<String>,
    /// The name, length and content of each unfinished upload, by its id.
    uploads: HashMap<String, (String, usize, Vec<u8>)>,
}

impl State<Workspace> {
    pub fn envelop(&mut self, kind: &str, payload: Value) {
        let id = self.chats.new_id().to_string();
        let envelope = json!({"type": kind, "envelope_id": id, "payload": payload, "accepts_response_payload": kind == "slash_commands", "retry_attempt": 0});
        if self.push(envelope.to_string()) {
            self.own.unacknowledged.insert(id, envelope);
        }
    }

    pub fn emit(&mut self, event: Value) {
        let id = format!("Ev{}", self.chats.new_id());
        self.envelop("events_api", json!({"type": "event_callback", "team_id": "T1", "event_id": id, "event": event}));
    }

    /// A mention in a channel is two events, in either order. The `app_mention` has no files.
    pub fn announce(&mut self, message: &Message) {
        let mut event = objects::message(self, message);
        event["channel"] = channel_id(message.place).into();
        let mut events = vec![event.clone()];
        if message.said.mentions_the_bot && !matches!(message.place, Place::Private(_)) {
            event["type"] = "app_mention".into();
            event.as_object_mut().unwrap().retain(|field, _| field != "files" && field != "subtype");
            events.insert(usize::from(message.said.files.is_empty()), event);
        }
        events.into_iter().for_each(|event| self.emit(event));
    }
}

fn manifest() -> Value {
    serde_json::from_str(&channels::slack_manifest()).unwrap()
}

impl Protocol for Workspace {
    const KIND: &str = "slack";
    const PARTS: &[Part] = &[];

    fn config(url: &str) -> String {
        format!("token = {TOKEN:?}\napp_token = {APP_TOKEN:?}\napi_url = \"{url}/api\"")
    }

    fn person_id(person: u32) -> String {
        objects::user_id(person)
    }

    fn group_id(group: u32) -> String {
        channel_id(Place::Group(group))
    }

    fn private_chat_id(person: u32) -> String {
        channel_id(Place::Private(person))
    }

    fn serve(state: &mut State<Self>, call: &Call) -> Result<Response, String> {
        web::serve(state, call)
    }

    fn creates_a_message(call: &Call) -> bool {
        ["/api/chat.postMessage", "/api/files.completeUploadExternal"].contains(&&*call.path)
    }

    fn rate_limit(seconds: f64) -> Response {
        ([("retry-after", seconds.to_string())], answer(429, json!({"ok": false, "error": "ratelimited"})))
            .into_response()
    }

    fn refuse_handshake(state: &mut State<Self>, call: &Call) -> Option<Response> {
        state.own.ticket.take().is_none_or(|ticket| call.query["ticket"] != ticket).then(|| answer(401, Value::Null))
    }

    fn greet(state: &mut State<Self>) {
        state.push(json!({"type": "hello", "num_connections": 1, "connection_info": {"app_id": "A1"}}).to_string());
        state.own.unacknowledged.retain(|_, envelope| envelope["type"] == "events_api");
        for mut envelope in state.own.unacknowledged.clone().into_values() {
            (envelope["retry_attempt"], envelope["retry_reason"]) = (1.into(), "timeout".into());
            state.push(envelope.to_string());
        }
        state.connections += 1;
    }

    fn take(state: &mut State<Self>, frame: Frame) -> Result<(), String> {
        let Frame::Text(json) = frame else { return Ok(()) };
        let receipt: Value = serde_json::from_str(&json).map_err(|error| error.to_string())?;
        let envelope =
            state.own.unacknowledged.remove(receipt["envelope_id"].as_str().ok_or("not an acknowledgement")?);
        if let Some(words) = receipt["payload"]["text"].as_str() {
            require(
                envelope.is_some_and(|it| it["accepts_response_payload"] == true),
                "a payload that is not accepted",
            )?;
            state.own.private_answers.push(words.into());
        }
        Ok(())
    }

    /// A slash command works in no thread, so there it is typed after the mention.
    fn say(state: &mut State<Self>, place: Place, said: &Said) -> u64 {
        let parent = said.reply_to.as_ref().map(|id| state.chats.named(id));
        let root = parent.map(|parent| parent.root.unwrap_or(parent.id)).or_else(|| state.chats.root_of(place));
        if let Some(command) = said.text.strip_prefix('/').filter(|_| root.is_none()) {
            let (id, name) = (state.chats.new_id(), manifest()["features"]["slash_commands"][0]["command"].take());
            let (channel, user) = (channel_id(place), objects::user_id(said.from));
            let trigger = format!("{id}.1.a");
            let payload = json!({"command": name, "text": command, "channel_id": channel, "user_id": user, "trigger_id": trigger});
            state.envelop("slash_commands", payload);
            return id;
        }
        let message = state.chats.add(place, root, said.clone()).clone();
        state.announce(&message);
        message.id
    }

    fn press(state: &mut State<Self>, person: u32, message: &Message, button: &Value) {
        let payload = json!({
            "type": "block_actions", "trigger_id": format!("{}.1.a", state.chats.new_id()), "actions": [button],
            "user": {"id": objects::user_id(person)}, "channel": {"id": channel_id(message.place)},
            "message": objects::message(state, message),
        });
        state.envelop("interactive", payload);
    }

    fn redeliver(state: &mut State<Self>, message: &Message) {
        state.announce(message);
    }

    fn announce_change(state: &mut State<Self>, message: &Message) {
        let (mut changed, now) = (objects::message(state, message), objects::ts(state.chats.new_id()));
        changed["attachments"] = json!([{"from_url": "https://a.example/", "title": "A preview", "text": now}]);
        let channel = channel_id(message.place);
        state.emit(
            json!({"type": "message", "subtype": "message_changed", "channel": channel, "ts": now, "message": changed}),
        );
    }

    fn forget(&mut self) {
        self.unacknowledged.clear();
    }
}
