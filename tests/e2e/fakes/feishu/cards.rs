//! Cards, and the entities that let one be changed after it was sent.

use serde_json::{Value, json};

use super::open_api::refusal;
use super::{Tenant, markdown};
use crate::fakes::service::{Call, State, items, require, text};

pub struct Card {
    pub json: Value,
    pub message: Option<u64>,
    sequence: u64,
}

impl Card {
    pub fn is_streaming(&self) -> bool {
        self.json["config"]["streaming_mode"] == true
    }
}

/// Returns the card's text and its buttons.
pub fn read(card: &Value) -> Result<(String, Vec<(String, Value)>), String> {
    require(card["schema"] == "2.0" && card["config"]["update_multi"] != false, "not a shared card of version 2.0")?;
    require(!text(&card["config"]["summary"]["content"]).contains("<at "), "a ping in the summary")?;
    let (mut words, mut buttons) = (String::new(), Vec::new());
    for element in items(&card["body"]["elements"]) {
        match text(&element["tag"]) {
            "markdown" => words += &markdown::read(text(&element["content"]))?,
            "button" => buttons.push((text(&element["text"]["content"]).into(), element.clone())),
            tag => return Err(format!("an unknown element, {tag}")),
        }
    }
    require(!words.trim().is_empty(), "an empty card")?;
    Ok((words, buttons))
}

fn parse(json: &Value) -> Result<Value, String> {
    serde_json::from_str(text(json)).map_err(|_| format!("{json} is not JSON in a string"))
}

fn entity(given: &Value) -> Result<Value, String> {
    require(given["type"] == "card_json", "an unknown type of card")?;
    parse(&given["data"])
}

pub const STALE_SEQUENCE: &str = "a change to a card whose sequence does not rise";

pub fn serve(state: &mut State<Tenant>, call: &Call, route: &[&str]) -> Result<Value, String> {
    let [id, part @ ..] = route else {
        let (id, json) = (state.chats.new_id().to_string(), entity(&call.body)?);
        read(&json)?;
        state.own.cards.insert(id.clone(), Card { json, message: None, sequence: 0 });
        return Ok(json!({"data": {"card_id": id}}));
    };
    let card = state.own.cards.get_mut(*id).ok_or("no such card")?;
    let sequence = call.body["sequence"].as_u64().filter(|it| (card.sequence + 1..1 << 31).contains(it));
    let Some(sequence) = sequence else {
        state.breaches.push(STALE_SEQUENCE.into());
        return Ok(refusal(300317, "The sequence number did not increment"));
    };
    card.sequence = sequence;
    match (&*call.method, part) {
        ("PUT", []) => card.json = entity(&call.body["card"])?,
        ("PATCH", ["settings"]) => {
            card.json["config"]["streaming_mode"] = parse(&call.body["settings"])?["config"]["streaming_mode"].take();
        }
        ("PUT", ["elements", _, "content"]) if !card.is_streaming() => {
            return Ok(refusal(300309, "Card streaming closed"));
        }
        ("PUT", ["elements", id, "content"]) => {
            let mut elements = card.json["body"]["elements"].as_array_mut().unwrap().iter_mut();
            elements.find(|it| it["element_id"] == *id).ok_or("no such element")?["content"] =
                call.body["content"].clone();
        }
        _ => return Err("no such route".into()),
    }
    if let Some(message) = state.chats.own(card.message.ok_or("a change to a card that was never sent")?) {
        (message.said.text, message.buttons) = read(&card.json)?;
        message.request["content"] = card.json.to_string().into();
    }
    Ok(json!({"data": {}}))
}
