//! A request as the fake model understood it, and the rules that hold in every format.

use std::collections::HashSet;

use axum::http::HeaderMap;
use serde_json::Value;

use super::pictures::{self, Picture};

#[derive(Clone, Debug, Default)]
pub struct Asked {
    pub model: String,
    pub key: String,
    pub system: String,
    /// The names of the tools that were offered.
    pub tools: Vec<String>,
    pub turns: Vec<Turn>,
    /// Those of users and those of tools.
    pub pictures: Vec<Picture>,
    pub headers: HeaderMap,
    pub body: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Turn {
    User { text: String, images: usize },
    Assistant { text: String, thought: Option<String>, calls: Vec<Call> },
    Result { id: String, text: String },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub arguments: String,
}

impl Turn {
    pub fn text(&self) -> &str {
        let (Self::User { text, .. } | Self::Assistant { text, .. } | Self::Result { text, .. }) = self;
        text
    }
}

impl Asked {
    /// The text of the last turn, which is a user's message or a tool's result.
    pub fn last_text(&self) -> &str {
        self.turns.last().map_or("", Turn::text)
    }

    /// The text of every tool result, oldest first.
    pub fn results(&self) -> Vec<&str> {
        self.turns.iter().filter(|turn| matches!(turn, Turn::Result { .. })).map(Turn::text).collect()
    }

    pub fn images(&self) -> usize {
        self.pictures.len()
    }

    /// Whether any text of the prompt holds `needle`.
    pub fn mentions(&self, needle: &str) -> bool {
        self.system.contains(needle) || self.turns.iter().any(|turn| turn.text().contains(needle))
    }

    /// The prompt's size, at four bytes a token.
    pub fn tokens(&self) -> usize {
        let beside_text = |turn: &Turn| {
            let Turn::Assistant { thought, calls, .. } = turn else { return 0 };
            thought.iter().chain(calls.iter().map(|call| &call.arguments)).map(String::len).sum()
        };
        let turns = self.turns.iter().map(|turn| turn.text().len() + beside_text(turn)).sum::<usize>();
        (self.system.len() + self.body["tools"].to_string().len() + turns) / 4
    }

    pub(super) fn check(&mut self) -> Result<(), String> {
        self.pictures = pictures::read(&self.body)?;
        let mut names = HashSet::new();
        for name in &self.tools {
            require(is_identifier(name, 64) && names.insert(name), format!("bad or repeated tool name {name:?}"))?;
        }
        require(matches!(self.turns.first(), Some(Turn::User { .. })), "the first turn must be a user's")?;
        require(!matches!(self.turns.last(), Some(Turn::Assistant { .. })), "the last turn is the model's own")?;
        let (mut ids, mut open) = (HashSet::new(), HashSet::new());
        for turn in &self.turns {
            require(open.is_empty() || matches!(turn, Turn::Result { .. }), format!("no result for {open:?}"))?;
            match turn {
                Turn::Result { id, .. } => require(open.remove(id), format!("the result {id:?} answers no open call"))?,
                Turn::User { text, images } => require(!text.trim().is_empty() || *images > 0, "an empty user turn")?,
                Turn::Assistant { text, calls, .. } => {
                    require(!text.trim().is_empty() || !calls.is_empty(), "an empty assistant turn")?;
                    for Call { id, name, arguments } in calls {
                        require(is_identifier(id, 40) && ids.insert(id), format!("bad or repeated call id {id:?}"))?;
                        require(is_identifier(name, 64), format!("bad tool name {name:?} in a call"))?;
                        let is_object = serde_json::from_str(arguments).is_ok_and(|it: Value| it.is_object());
                        require(is_object, format!("the arguments of {id} are not an object"))?;
                        open.insert(id);
                    }
                }
            }
        }
        require(open.is_empty(), format!("no result for {open:?}"))
    }
}

fn is_identifier(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

pub(super) fn require(rule: bool, complaint: impl Into<String>) -> Result<(), String> {
    if rule { Ok(()) } else { Err(complaint.into()) }
}

pub(super) fn string(object: &Value, field: &str) -> Result<String, String> {
    object[field].as_str().map(str::to_owned).ok_or_else(|| format!("{field} must be a string in {object}"))
}

/// A list may be missing, but not empty.
pub(super) fn list<'a>(object: &'a Value, field: &str) -> Result<&'a [Value], String> {
    let Some(value) = object.get(field) else { return Ok(&[]) };
    let items = value.as_array().filter(|items| !items.is_empty());
    items.map(Vec::as_slice).ok_or_else(|| format!("{field} must be a list that is not empty"))
}

pub(super) fn only_fields(object: &Value, known: &str) -> Result<(), String> {
    let mut fields = object.as_object().ok_or_else(|| format!("{object} is not an object"))?.keys();
    let unknown = fields.find(|field| !known.split_whitespace().any(|name| name == *field));
    unknown.map_or(Ok(()), |field| Err(format!("unknown field {field}")))
}

pub(super) fn check_schema(schema: &Value) -> Result<(), String> {
    let is_plain = ["anyOf", "oneOf", "allOf"].iter().all(|name| schema.get(name).is_none());
    require(is_plain && schema["type"] == "object", format!("a schema's root must be a plain object: {schema}"))
}

pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    headers.get("authorization")?.to_str().ok()?.strip_prefix("Bearer ")
}

/// A signature for a thought, which only this model of this service accepts.
pub(super) fn seal(service: &str, model: &str, thought: &str) -> String {
    format!("{service}/{model} sealed {thought}")
}

pub(super) fn unseal(service: &str, model: &str, sealed: &str) -> Result<Option<String>, String> {
    let thought = sealed.strip_prefix(&seal(service, model, "")).ok_or(format!("invalid signature {sealed:?}"))?;
    Ok(Some(thought.to_owned()).filter(|thought| !thought.is_empty()))
}
