//! Discord: the gateway with its sessions, and the REST API.

mod markdown;
mod objects;
mod rest;
mod spec;

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use axum::response::Response;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::protocol::CloseFrame;

pub use self::objects::{BOT_ROLE, channel_id};
use super::platform::{Part, Place, Said};
use super::service::{Call, Fake, Frame, Message, Protocol, State, answer, require};

pub type Discord = Fake<Gateway>;

pub const TOKEN: &str = "OTAwMDAwMDAwMDAwMDAwMDAw.fake.token";
const INTENTS: u64 = 1 | 1 << 9 | 1 << 12 | 1 << 15;
pub const DAILY_IDENTIFIES: usize = 1000;

#[derive(Default)]
pub struct Gateway {
    pub identifies: usize,
    pub heartbeats: usize,
    /// Overrides Discord's usual heartbeat interval.
    pub heartbeat_ms: Option<u32>,
    pub ignores_heartbeats: bool,
    pub lacks_content_intent: bool,
    pub is_in_no_server: bool,
    pub hides_history: bool,
    /// Nothing after Ready reaches the socket that identified.
    pub stalls_after_ready: bool,
    /// A rate limit for each channel: so many messages in so many seconds.
    pub bucket: Option<(u32, f64)>,
    /// The message in its channel that a thread was started from.
    pub starters: HashMap<Place, u64>,
    /// The slash commands.
    pub menu: Value,
    /// Interactions that have had no answer.
    pub unanswered: HashSet<String>,
    /// The session's id, and every event that it has had.
    session: Option<(String, Vec<String>)>,
    /// Whether the socket has identified or resumed.
    is_attached: bool,
    /// What is left of each channel's bucket, and when it refills.
    buckets: HashMap<Place, (u32, Instant)>,
    typing: HashSet<Place>,
}

impl State<Gateway> {
    pub fn dispatch(&mut self, name: &str, data: Value) {
        let Some((_, events)) = &mut self.own.session else { return };
        let event = json!({"op": 0, "t": name, "s": events.len() + 1, "d": data}).to_string();
        events.push(event.clone());
        if self.own.is_attached {
            self.push(event);
        }
    }

    pub fn signal(&mut self, op: u8, data: Value) {
        self.push(json!({"op": op, "d": data, "s": null, "t": null}).to_string());
    }

    pub fn close(&mut self, code: u16) {
        self.push(Frame::Close(Some(CloseFrame { code: code.into(), reason: "".into() })));
        self.own.is_attached = false;
    }

    fn identify(&mut self, data: &Value) -> Result<(), String> {
        require(data["intents"] == INTENTS, "other intents than the set-up page names")?;
        require(["os", "browser", "device"].iter().all(|it| data["properties"][it].is_string()), "no properties")?;
        self.own.identifies += 1;
        require(self.own.identifies < DAILY_IDENTIFIES, "the Identify allowance is spent, and the token reset")?;
        if self.own.lacks_content_intent {
            self.close(4014);
            return Ok(());
        }
        let id = format!("session{}", self.chats.new_id());
        (self.own.session, self.own.is_attached) = (Some((id.clone(), Vec::new())), true);
        self.dispatch("READY", objects::ready(&id, &self.url));
        self.own.is_attached = !self.own.stalls_after_ready;
        self.dispatch("GUILD_CREATE", objects::guild(&self.chats));
        self.connections += 1;
        Ok(())
    }

    fn resume(&mut self, data: &Value) -> Result<(), String> {
        let Some((_, events)) = self.own.session.clone().filter(|(id, _)| data["session_id"] == **id) else {
            self.signal(9, false.into());
            return Ok(());
        };
        for event in events.get(data["seq"].as_u64().ok_or("no seq")? as usize..).ok_or("a seq from the future")? {
            self.push(event.clone());
        }
        self.own.is_attached = true;
        self.dispatch("RESUMED", json!({}));
        self.connections += 1;
        Ok(())
    }

    fn announce(&mut self, message: &Message) {
        self.dispatch("MESSAGE_CREATE", objects::event(self, message));
    }

    fn interact(&mut self, place: Place, person: u32, more: Value) -> u64 {
        let id = self.chats.new_id();
        let interaction = objects::interaction(id, place, person, more);
        self.own.unanswered.insert(interaction["id"].as_str().unwrap().into());
        self.dispatch("INTERACTION_CREATE", interaction);
        id
    }
}

impl Protocol for Gateway {
    const KIND: &str = "discord";
    const PARTS: &[Part] = &[Part::Sticker, Part::Poll];
    const HAS_TYPING: bool = true;

    fn config(url: &str) -> String {
        format!("token = {TOKEN:?}\napi_url = \"{url}/api/v10\"")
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
        rest::serve(state, call)
    }

    fn creates_a_message(call: &Call) -> bool {
        call.method == "POST" && call.path.ends_with("/messages")
    }

    fn rate_limit(seconds: f64) -> Response {
        answer(429, json!({"message": "You are being rate limited.", "retry_after": seconds, "global": false}))
    }

    fn refuse_handshake(_: &mut State<Self>, call: &Call) -> Option<Response> {
        (call.query != json!({"v": "10", "encoding": "json"})).then(|| answer(400, Value::Null))
    }

    fn greet(state: &mut State<Self>) {
        state.own.is_attached = false;
        state.signal(10, json!({"heartbeat_interval": state.own.heartbeat_ms.unwrap_or(41_250)}));
    }

    fn take(state: &mut State<Self>, frame: Frame) -> Result<(), String> {
        if let Frame::Close(close) = frame {
            // These codes end the session. Any other code answers our own close, or leaves the session open to resume.
            state.own.session.take_if(|_| close.is_none_or(|close| matches!(close.code.into(), 1000_u16 | 1001)));
            return Ok(());
        }
        require(frame.len() <= 4096, "a payload of over 4096 bytes")?;
        let payload: Value = serde_json::from_slice(&frame.into_data()).map_err(|error| error.to_string())?;
        match payload["op"].as_u64() {
            Some(1) => {
                state.own.heartbeats += 1;
                if !state.own.ignores_heartbeats {
                    state.signal(11, Value::Null);
                }
            }
            Some(2 | 6) if state.own.is_attached => return Err("already authenticated".into()),
            Some(2 | 6) if payload["d"]["token"] != TOKEN || state.is_revoked => state.close(4004),
            Some(2) => state.identify(&payload["d"])?,
            Some(6) => state.resume(&payload["d"])?,
            _ => return Err(format!("unknown opcode in {payload}")),
        }
        Ok(())
    }

    fn say(state: &mut State<Self>, place: Place, said: &Said) -> u64 {
        let (name, arguments) = said.text.split_once(' ').unwrap_or((&said.text, ""));
        let is_it = |command: &&Value| name.strip_prefix('/') == command["name"].as_str();
        if let Some(command) = super::service::items(&state.own.menu).iter().find(is_it) {
            let option = json!({"type": 3, "name": command["options"][0]["name"], "value": arguments});
            let options: Vec<_> = (!arguments.is_empty()).then_some(option).into_iter().collect();
            let data = json!({"id": "1", "type": 1, "name": command["name"], "options": options});
            return state.interact(place, said.from, json!({"type": 2, "data": data}));
        }
        let message = state.chats.add(place, None, said.clone()).clone();
        state.announce(&message);
        message.id
    }

    fn press(state: &mut State<Self>, person: u32, message: &Message, button: &Value) {
        let data = json!({"component_type": 2, "custom_id": button["custom_id"]});
        state.interact(
            message.place,
            person,
            json!({"type": 3, "data": data, "message": objects::message(state, message)}),
        );
    }

    fn redeliver(state: &mut State<Self>, message: &Message) {
        state.announce(message);
    }

    fn announce_change(state: &mut State<Self>, message: &Message) {
        let mut event = objects::event(state, message);
        if message.said.text.contains("https://") {
            event["embeds"] = json!([{"type": "link", "title": "A preview", "url": "https://a.example/"}]);
        }
        state.dispatch("MESSAGE_UPDATE", event);
    }

    fn forget(&mut self) {
        self.session = None;
    }

    fn has_typed(&self, place: Place) -> Option<bool> {
        Some(self.typing.contains(&place))
    }
}
