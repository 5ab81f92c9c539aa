//! The wire formats. Each writes a request from an adapted prompt, and reads events into a partial reply.

mod anthropic;
mod chat;
mod gemini;
mod responses;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::adapt::Prompt;
use crate::fault::Fault;
use crate::partial_reply::PartialReply;
use crate::presets::Quirks;
use crate::{Image, Thinking};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    ChatCompletions,
    Responses,
    Anthropic,
    Gemini,
}

impl Format {
    pub(crate) fn wire(self) -> &'static dyn Wire {
        match self {
            Self::ChatCompletions => &chat::ChatCompletions,
            Self::Responses => &responses::Responses,
            Self::Anthropic => &anthropic::Anthropic,
            Self::Gemini => &gemini::Gemini,
        }
    }
}

pub(crate) trait Wire: Sync {
    /// Where a request goes, below the base URL.
    fn path(&self, model: &str) -> String;

    /// The header for the key, where it is not a bearer token.
    fn key_header(&self) -> Option<&'static str> {
        None
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    fn write(&self, request: &WireRequest, body: &mut Body) -> serde_json::Result<()>;

    fn read_event(&self, data: &str, partial: &mut PartialReply) -> Result<(), Fault>;

    /// Reads the response of a server that did not stream.
    fn read_whole(&self, json: &str, partial: &mut PartialReply) -> Result<(), Fault>;
}

/// Everything that a wire format needs to write a request.
pub(crate) struct WireRequest<'a> {
    /// The model's name, without the provider's.
    pub model: &'a str,
    /// The system prompt, which is never blank.
    pub system: Option<&'a str>,
    pub prompt: Prompt<'a>,
    pub thinking: Option<Thinking>,
    /// Whether the model's thoughts go back to it.
    pub keeps_thoughts: bool,
    pub max_output_tokens: Option<u64>,
    /// The key is hashed, because the conversation's own key may name a person.
    pub cache_key: Option<String>,
    pub quirks: Quirks,
}

/// A JSON object, written field by field straight from borrowed data.
pub(crate) struct Body<'a> {
    json: Vec<u8>,
    overrides: &'a Map<String, Value>,
}

impl<'a> Body<'a> {
    pub fn new(overrides: &'a Map<String, Value>) -> Self {
        Self { json: Vec::with_capacity(8 << 10), overrides }
    }

    fn field(&mut self, name: &str, value: impl Serialize) -> serde_json::Result<()> {
        if self.overrides.contains_key(name) { Ok(()) } else { self.append(name, value) }
    }

    fn optional(&mut self, name: &str, value: Option<impl Serialize>) -> serde_json::Result<()> {
        value.map_or(Ok(()), |value| self.field(name, value))
    }

    /// An empty list is left out: some servers refuse it.
    fn list<T: Serialize>(&mut self, name: &str, items: impl IntoIterator<Item = T>) -> serde_json::Result<()> {
        let items: Vec<T> = items.into_iter().collect();
        self.optional(name, (!items.is_empty()).then_some(items))
    }

    fn append(&mut self, name: &str, value: impl Serialize) -> serde_json::Result<()> {
        self.json.push(if self.json.is_empty() { b'{' } else { b',' });
        serde_json::to_writer(&mut self.json, name)?;
        self.json.push(b':');
        serde_json::to_writer(&mut self.json, &value)
    }

    pub fn finish(mut self) -> serde_json::Result<Vec<u8>> {
        for (name, value) in self.overrides {
            self.append(name, value)?;
        }
        self.json.push(b'}');
        Ok(self.json)
    }
}

/// The content of a message or of a tool's result.
#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a, Part> {
    Text(&'a str),
    Parts(Vec<Part>),
}

struct DataUrl<'a>(&'a Image);

impl Serialize for DataUrl<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("data:{};base64,{}", self.0.media_type, self.0.base64))
    }
}

/// Returns OpenAI's name for a thinking level.
fn effort(level: Thinking) -> &'static str {
    match level {
        Thinking::Off => "none",
        Thinking::Low => "low",
        Thinking::Medium => "medium",
        Thinking::High => "high",
    }
}

/// Returns the token budget for a thinking level.
fn budget(level: Thinking) -> u64 {
    match level {
        Thinking::Off => 0,
        Thinking::Low => 2_048,
        Thinking::Medium => 8_192,
        Thinking::High => 24_000,
    }
}

fn non_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// A string field of an event; empty if it is missing or null.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A list field of an event; empty if it is missing or null.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A token count. The bound is far above any real one, and keeps sums from overflowing.
fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default().min(u32::MAX.into())
}

/// Parses an event, unless it reports an error.
fn parse(data: &str) -> Result<Value, Fault> {
    let event: Value = serde_json::from_str(data)?;
    let is_error = !event["error"].is_null() || event["type"] == "error" || event["object"] == "error";
    if is_error { Err(Fault::from_event(data)) } else { Ok(event) }
}

/// A call's arguments as text, from a server that sends text or one that sends the object.
fn arguments(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        object => object.to_string(),
    }
}
