//! OpenAI's Chat Completions format, with the variations of the many services that copy it.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Body, Content, DataUrl, Wire, WireRequest, arguments, count, effort, items, parse, text};
use crate::adapt::{Call, Turn};
use crate::fault::{Fault, Kind};
use crate::partial_reply::{PartialReply, StopReason};
use crate::presets::ThinkingField;
use crate::{Image, Seal, Thinking, Thought, ToolCall, Usage};

pub(super) struct ChatCompletions;

impl Wire for ChatCompletions {
    fn path(&self, _model: &str) -> String {
        "chat/completions".to_owned()
    }

    fn write(&self, request: &WireRequest, body: &mut Body) -> serde_json::Result<()> {
        let quirks = request.quirks;
        body.field("model", request.model)?;
        body.field("stream", true)?;
        body.optional("stream_options", (!quirks.no_stream_options).then(|| json!({ "include_usage": true })))?;
        let limit = if quirks.openai_fields { "max_completion_tokens" } else { "max_tokens" };
        body.optional(limit, request.max_output_tokens)?;
        body.optional("prompt_cache_key", request.cache_key.as_ref().filter(|_| quirks.openai_fields))?;
        if quirks.relays_cache_control && request.model.starts_with("anthropic/") {
            body.field("cache_control", json!({ "type": "ephemeral" }))?;
        }
        if let Some(level) = request.thinking {
            let (name, value) = thinking_field(quirks.thinking, level);
            body.field(name, value)?;
        }
        let tools = request.prompt.tools.iter().map(|tool| Tool {
            function: Function { name: &tool.name, description: tool.description, parameters: &tool.parameters },
        });
        body.list("tools", tools)?;
        body.field("messages", messages(request))
    }

    fn read_event(&self, data: &str, partial: &mut PartialReply) -> Result<(), Fault> {
        if data == "[DONE]" {
            partial.close();
            return Ok(());
        }
        read(&parse(data)?, "delta", partial)
    }

    fn read_whole(&self, json: &str, partial: &mut PartialReply) -> Result<(), Fault> {
        let response = parse(json)?;
        if !response["choices"][0]["message"].is_object() {
            return Err(Fault::from_event(json));
        }
        partial.end = Some(StopReason::Done);
        read(&response, "message", partial)
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: Function<'a>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a Value,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Message<'a> {
    System {
        content: &'a str,
    },
    User {
        content: Content<'a, Part<'a>>,
    },
    Assistant {
        content: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning_content: Option<&'a str>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        reasoning_details: Vec<Map<String, Value>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<PastCall<'a>>,
    },
    Tool {
        tool_call_id: &'a str,
        content: &'a str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    Text { text: &'a str },
    ImageUrl { image_url: ImageUrl<'a> },
}

#[derive(Serialize)]
struct ImageUrl<'a> {
    url: DataUrl<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct PastCall<'a> {
    id: &'a str,
    function: Invocation<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<Value>,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: &'a str,
    arguments: &'a str,
}

fn thinking_field(field: ThinkingField, level: Thinking) -> (&'static str, Value) {
    let on = level != Thinking::Off;
    match field {
        ThinkingField::ReasoningEffort => ("reasoning_effort", effort(level).into()),
        ThinkingField::Reasoning => ("reasoning", json!({ "effort": effort(level) })),
        ThinkingField::Thinking => ("thinking", json!({ "type": if on { "enabled" } else { "disabled" } })),
        ThinkingField::EnableThinking => ("enable_thinking", on.into()),
        ThinkingField::ChatTemplateKwargs => ("chat_template_kwargs", json!({ "enable_thinking": on })),
    }
}

fn messages<'a>(request: &'a WireRequest) -> Vec<Message<'a>> {
    let mut messages = Vec::with_capacity(request.prompt.turns.len() + 1);
    messages.extend(request.system.map(|content| Message::System { content }));
    for turn in &request.prompt.turns {
        match turn {
            Turn::User { text, images } => messages.push(Message::User { content: content(text, images) }),
            Turn::Assistant { text, thinking, calls } => {
                messages.push(assistant(text, thinking, calls, request.quirks.needs_reasoning));
                messages
                    .extend(calls.iter().map(|call| Message::Tool { tool_call_id: &call.id, content: call.result }));
            }
        }
    }
    messages
}

fn content<'a>(text: &'a str, images: &[&'a Image]) -> Content<'a, Part<'a>> {
    if images.is_empty() {
        return Content::Text(text);
    }
    let images = images.iter().map(|image| Part::ImageUrl { image_url: ImageUrl { url: DataUrl(image) } });
    Content::Parts(images.chain([Part::Text { text }]).collect())
}

fn assistant<'a>(content: &'a str, thinking: &'a [Thought], calls: &'a [Call], needs_reasoning: bool) -> Message<'a> {
    // Thinking is wanted back only where it led to calls.
    let thinking = if calls.is_empty() { &[] } else { thinking };
    let reasoning = thinking.iter().find(|thought| thought.seal == Some(Seal::ReasoningContent));
    // Kimi refuses an empty string.
    let stand_in = (needs_reasoning && !calls.is_empty()).then_some(" ");
    let details = thinking.iter().filter_map(|thought| {
        let Some(Seal::Detail(detail)) = &thought.seal else { return None };
        let mut detail = detail.clone();
        detail.extend(text_field(&detail).map(|field| (field.to_owned(), thought.text.as_str().into())));
        Some(detail)
    });
    let tool_calls = calls.iter().map(|call| PastCall {
        id: &call.id,
        function: Invocation { name: &call.name, arguments: call.arguments.get() },
        extra_content: call.signature.map(|signature| json!({ "google": { "thought_signature": signature } })),
    });
    Message::Assistant {
        content,
        reasoning_content: reasoning.map(|thought| thought.text.as_str()).or(stand_in),
        reasoning_details: details.collect(),
        tool_calls: tool_calls.collect(),
    }
}

/// Where an entry of `reasoning_details` keeps its readable text.
fn text_field(detail: &Map<String, Value>) -> Option<&'static str> {
    match detail.get("type")?.as_str()? {
        "reasoning.text" => Some("text"),
        "reasoning.summary" => Some("summary"),
        _ => None,
    }
}

/// A chunk and a whole response differ only in the name of the field that holds the message.
fn read(event: &Value, field: &str, partial: &mut PartialReply) -> Result<(), Fault> {
    let choice = &event["choices"][0];
    if choice["error"].is_object() {
        return Err(Fault::from_event(&choice.to_string()));
    }
    let message = &choice[field];
    read_thinking(message, partial)?;
    partial.push_text(text(&message["content"]))?;
    partial.push_text(text(&message["refusal"]))?;
    // Mistral sends content as a list.
    for part in items(&message["content"]) {
        partial.push_text(text(&part["text"]))?;
        items(&part["thinking"]).iter().try_for_each(|thought| partial.push_thought(text(&thought["text"]), None))?;
    }
    items(&message["tool_calls"]).iter().try_for_each(|piece| read_call(piece, partial))?;
    match text(&choice["finish_reason"]) {
        "" => {}
        "length" | "model_length" => partial.end = Some(StopReason::CutOff),
        "content_filter" | "sensitive" => partial.end = Some(StopReason::Refused),
        reason @ ("error" | "abort" | "network_error" | "insufficient_system_resource") => {
            return Err(Fault::new(Kind::Broken, format!("finish reason {reason}")));
        }
        _ => partial.end = Some(StopReason::Done),
    }
    let places = [&event["usage"], &event["x_groq"]["usage"], &choice["usage"]];
    if let Some(usage) = places.into_iter().find(|usage| count(&usage["prompt_tokens"]) > 0) {
        read_usage(usage, partial);
    }
    Ok(())
}

fn read_thinking(message: &Value, partial: &mut PartialReply) -> Result<(), Fault> {
    // The three fields say the same; the one that must be echoed wins.
    match (items(&message["reasoning_details"]), text(&message["reasoning_content"])) {
        ([], "") => partial.push_thought(text(&message["reasoning"]), None),
        ([], reasoning) => partial.push_thought(reasoning, Some(Seal::ReasoningContent)),
        (details, _) => details.iter().filter_map(Value::as_object).try_for_each(|piece| read_detail(piece, partial)),
    }
}

/// Readable entries come in pieces, the signature last; encrypted ones come whole.
fn read_detail(piece: &Map<String, Value>, partial: &mut PartialReply) -> Result<(), Fault> {
    let mut piece = piece.clone();
    piece.retain(|_, value| !value.is_null() && value != "");
    let field = text_field(&piece);
    let words = field.and_then(|field| piece.remove(field)).unwrap_or_default();
    let sealed = |detail: &Map<String, Value>| detail.iter().map(|(name, it)| name.len() + it.to_string().len()).sum();
    if let Some(Thought { text: so_far, seal: Some(Seal::Detail(open)) }) = partial.reply.thinking.last_mut()
        && field.is_some()
        && ["type", "index"].iter().all(|name| open.get(*name) == piece.get(*name))
    {
        so_far.push_str(text(&words));
        piece.retain(|name, value| open.get(name) != Some(value));
        let bytes = sealed(&piece);
        open.extend(piece);
        partial.count_sealed(bytes);
        return Ok(());
    }
    partial.count_sealed(sealed(&piece));
    partial.add_thought(Thought { text: text(&words).to_owned(), seal: Some(Seal::Detail(piece)) })
}

/// Servers omit or reuse the index, and blank or repeat the id and the name. So a piece continues the latest call with
/// its index, unless it names a tool and differs in id or name, or starts new arguments after complete ones.
fn read_call(piece: &Value, partial: &mut PartialReply) -> Result<(), Fault> {
    let (index, id, name) = (piece["index"].as_u64(), text(&piece["id"]), text(&piece["function"]["name"]));
    let arguments = arguments(&piece["function"]["arguments"]);
    let signature = piece["extra_content"]["google"]["thought_signature"].as_str().map(str::to_owned);
    partial.count_sealed(signature.as_ref().map_or(0, String::len));
    let has_other_arguments =
        !name.is_empty() && arguments.trim_start().starts_with('{') && partial.has_whole_arguments(index);
    let starts_another = |open: &ToolCall| {
        let has_other_id = !id.is_empty() && !open.id.is_empty() && id != open.id;
        !name.is_empty() && !open.name.is_empty() && (has_other_id || name != open.name || has_other_arguments)
    };
    match partial.call(index).filter(|open| !starts_another(open)) {
        Some(open) => {
            for (known, given) in [(&mut open.id, id), (&mut open.name, name)] {
                if known.is_empty() {
                    known.push_str(given);
                }
            }
            open.arguments.push_str(&arguments);
            open.signature = signature.or(open.signature.take());
            Ok(())
        }
        None if name.is_empty() && id.is_empty() && arguments.is_empty() => Ok(()),
        None => partial.add_call(index, ToolCall { id: id.to_owned(), name: name.to_owned(), arguments, signature }),
    }
}

fn read_usage(usage: &Value, partial: &mut PartialReply) {
    let (input, details) = (count(&usage["prompt_tokens"]), &usage["prompt_tokens_details"]);
    let cached = [&details["cached_tokens"], &usage["prompt_cache_hit_tokens"], &usage["cached_tokens"]];
    partial.usage = Some(Usage {
        input,
        cached: cached.into_iter().map(count).max().unwrap_or_default(),
        cache_written: count(&details["cache_write_tokens"]),
        // xAI counts thinking in the total only.
        output: count(&usage["completion_tokens"]).max(count(&usage["total_tokens"]).saturating_sub(input)),
    });
    // OpenRouter reports dollars, and separately what the user's own key paid upstream. xAI reports ten-billionths.
    let upstream = usage["cost_details"]["upstream_inference_cost"].as_f64().filter(|_| usage["is_byok"] == true);
    let dollars = usage["cost"].as_f64().map(|cost| cost + upstream.unwrap_or_default());
    let ticks = dollars.map(|dollars| (dollars * 1e10).round() as u64).or(usage["cost_in_usd_ticks"].as_u64());
    partial.cost = ticks.map(|ticks| ticks.div_ceil(10_000));
}
