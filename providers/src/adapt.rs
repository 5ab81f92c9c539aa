//! Fits a transcript, whoever wrote it, to the model that is about to read it.
//!
//! What a message becomes depends only on the messages before it and on its own results, so a transcript that grows
//! keeps its prefix byte for byte, and the provider's cache hits.

use std::borrow::Cow;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{Image, Message, Reply, Request, Thought, ToolCall, ToolResult};

/// Nine letters and digits is the only form of call id that every service accepts.
pub(crate) const ID_LENGTH: usize = 9;
const MAX_NAME_LENGTH: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    /// The model's name, as `provider/model`.
    pub model: &'a str,
    /// Whether the model gets its own thinking back.
    pub thinking: bool,
    pub images: bool,
    /// Whether the format lets a tool's result hold images.
    pub images_in_results: bool,
    pub alternating_roles: bool,
}

/// A prompt that is valid in every format: a user speaks first, nothing is empty, and each call has its result.
pub(crate) struct Prompt<'a> {
    pub tools: Vec<Tool<'a>>,
    pub turns: Vec<Turn<'a>>,
}

pub(crate) struct Tool<'a> {
    pub name: Cow<'a, str>,
    pub description: &'a str,
    pub parameters: Cow<'a, Value>,
}

pub(crate) enum Turn<'a> {
    User { text: Cow<'a, str>, images: Vec<&'a Image> },
    Assistant { text: &'a str, thinking: &'a [Thought], calls: Vec<Call<'a>> },
}

pub(crate) struct Call<'a> {
    pub id: Cow<'a, str>,
    pub name: Cow<'a, str>,
    /// The arguments are always a JSON object.
    pub arguments: &'a RawValue,
    pub signature: Option<&'a str>,
    pub result: &'a str,
    pub images: &'a [Image],
    pub failed: bool,
}

pub(crate) fn adapt<'a>(request: &Request<'a>, target: Target<'a>) -> Prompt<'a> {
    let mut history = History { target, turns: Vec::with_capacity(request.messages.len()), ids: HashSet::new() };
    for (at, message) in request.messages.iter().enumerate() {
        match message {
            Message::User(user) => history.add_user(text_or(&user.text, "(no text)"), user.images.iter().collect()),
            Message::Assistant(reply) => history.add_reply(reply, &request.messages[at + 1..]),
            // A result is added together with its call. One that has lost its call is dropped.
            Message::Result(_) => {}
        }
    }
    // A model would take a last turn of its own as the start of its answer, or refuse it.
    if history.turns.last().is_none_or(|last| matches!(last, Turn::Assistant { calls, .. } if calls.is_empty())) {
        history.add_user("(continue)", Vec::new());
    }
    let tools = request.tools.iter().map(|tool| Tool {
        name: tool_name(tool.name),
        description: tool.description,
        parameters: object_schema(tool.parameters),
    });
    Prompt { tools: tools.collect(), turns: history.turns }
}

struct History<'a> {
    target: Target<'a>,
    turns: Vec<Turn<'a>>,
    ids: HashSet<Cow<'a, str>>,
}

impl<'a> History<'a> {
    fn add_user(&mut self, text: &'a str, mut images: Vec<&'a Image>) {
        let mut text = Cow::Borrowed(text);
        if !self.target.images && !images.is_empty() {
            images.clear();
            text += "\n(An image came with this, which this model cannot see.)";
        }
        match self.turns.last_mut() {
            _ if !self.target.alternating_roles => {}
            Some(Turn::User { text: earlier, images: earlier_images }) => {
                earlier.to_mut().extend(["\n\n", &text]);
                return earlier_images.append(&mut images);
            }
            Some(Turn::Assistant { calls, .. }) if !calls.is_empty() => {
                self.turns.push(Turn::Assistant { text: "(results received)", thinking: &[], calls: Vec::new() });
            }
            _ => {}
        }
        self.turns.push(Turn::User { text, images });
    }

    fn add_reply(&mut self, reply: &'a Reply, following: &'a [Message]) {
        let text = text_or(&reply.text, "");
        if text.is_empty() && reply.calls.is_empty() {
            return;
        }
        match self.turns.last() {
            None => self.add_user("(earlier messages left out)", Vec::new()),
            Some(Turn::Assistant { calls, .. }) if calls.is_empty() => self.add_user("(continue)", Vec::new()),
            _ => {}
        }
        let is_own = reply.author == self.target.model;
        let echo = is_own && self.target.thinking;
        let mut results: Vec<&ToolResult> = Vec::new();
        if !reply.calls.is_empty() {
            let until_next_reply = following.iter().take_while(|message| !matches!(message, Message::Assistant(_)));
            results.extend(until_next_reply.filter_map(|message| match message {
                Message::Result(result) => Some(result),
                _ => None,
            }));
        }
        let mut images_after = Vec::new();
        let calls = reply.calls.iter().map(|call| {
            let result = results.iter().position(|result| result.call_id == call.id).map(|at| results.remove(at));
            let mut images = result.map_or(&[][..], |result| &result.images);
            let failed = result.is_none_or(|result| result.failed);
            // Anthropic takes only text in a failed result.
            if failed || !self.target.images || !self.target.images_in_results {
                images_after.extend(std::mem::take(&mut images));
            }
            Call {
                id: self.unique_id(call, is_own),
                name: tool_name(&call.name),
                arguments: object_or_empty(&call.arguments),
                signature: call.signature.as_deref().filter(|_| echo),
                result: result.map_or("(no result was recorded)", |result| text_or(&result.text, "(no output)")),
                images,
                failed,
            }
        });
        let calls = calls.collect();
        self.turns.push(Turn::Assistant { text, thinking: if echo { &reply.thinking } else { &[] }, calls });
        if !images_after.is_empty() {
            self.add_user(
                "(These images are part of the tool results above. They are not from a person.)",
                images_after,
            );
        }
    }

    /// A model gets its own ids back, unless it has used one twice.
    fn unique_id(&mut self, call: &'a ToolCall, is_own: bool) -> Cow<'a, str> {
        let mut id =
            if is_own && !call.id.is_empty() { Cow::Borrowed(call.id.as_str()) } else { digest(&call.id).into() };
        while self.ids.contains(&id) {
            id = digest((&id, self.ids.len())).into();
        }
        self.ids.insert(id.clone());
        id
    }
}

fn text_or<'a>(text: &'a str, fallback: &'a str) -> &'a str {
    if text.trim_start().is_empty() { fallback } else { text }
}

pub(crate) fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    let digits = std::iter::successors(Some(hasher.finish()), |rest| Some(rest / 36));
    digits.take(ID_LENGTH).filter_map(|rest| char::from_digit((rest % 36) as u32, 36)).collect()
}

/// Returns the name if every service accepts it, and otherwise a similar name that they do accept.
pub(crate) fn tool_name(name: &str) -> Cow<'_, str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    if starts_well && name.len() <= MAX_NAME_LENGTH && name.chars().all(is_allowed) {
        return name.into();
    }
    let likeness = name.chars().map(|c| if is_allowed(c) { c } else { '_' }).take(MAX_NAME_LENGTH - ID_LENGTH - 2);
    format!("_{}_{}", likeness.collect::<String>(), digest(name)).into()
}

/// Servers parse the arguments of past calls. The result of a malformed one already says what was wrong.
fn object_or_empty(arguments: &str) -> &RawValue {
    static EMPTY: LazyLock<Box<RawValue>> =
        LazyLock::new(|| RawValue::from_string("{}".to_owned()).expect("an empty object is JSON"));
    serde_json::from_str(arguments).ok().filter(|raw: &&RawValue| raw.get().starts_with('{')).unwrap_or(&EMPTY)
}

/// Services want a plain object at a schema's root, so alternatives there are merged into one.
fn object_schema(schema: &Value) -> Cow<'_, Value> {
    const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
    let is_plain = COMBINATORS.iter().all(|name| schema.get(name).is_none());
    if is_plain && schema["type"] == "object" && schema["properties"].is_object() {
        return Cow::Borrowed(schema);
    }
    let mut root = schema.as_object().cloned().unwrap_or_default();
    let mut properties = schema["properties"].as_object().cloned().unwrap_or_default();
    let branches: Vec<Value> = COMBINATORS.iter().filter_map(|name| root.remove(*name)).collect();
    for branch in branches.iter().filter_map(Value::as_array).flatten() {
        let referred = branch["$ref"].as_str().and_then(|path| schema.pointer(path.strip_prefix('#')?));
        for (name, property) in referred.unwrap_or(branch)["properties"].as_object().into_iter().flatten() {
            let known = properties.entry(name).or_insert_with(|| property.clone());
            if let Some(choices) = known.get_mut("anyOf").and_then(Value::as_array_mut) {
                choices.extend(
                    (property.get("anyOf").and_then(Value::as_array) != Some(choices)).then(|| property.clone()),
                );
            } else if known != property {
                *known = json!({ "anyOf": [known, property] });
            }
        }
    }
    root.extend([("type".to_owned(), "object".into()), ("properties".to_owned(), properties.into())]);
    Cow::Owned(root.into())
}
