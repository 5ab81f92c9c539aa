//! Anthropic's Messages.

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Body, Content, Wire, WireRequest, arguments, budget, count, effort, items, parse, text};
use crate::adapt::{Call, Turn};
use crate::fault::Fault;
use crate::partial_reply::{PartialReply, StopReason};
use crate::{Image, Seal, Thinking, Thought, ToolCall};

/// The format requires an output limit. Every Claude since the fourth takes the larger one.
const CLAUDE_MAX_TOKENS: u64 = 32_000;
const OTHER_MAX_TOKENS: u64 = 8_192;
const MIN_BUDGET: u64 = 1_024;
/// These models think within a budget of tokens. Later ones take a level of effort.
const BUDGETED: &[&str] = &["claude-3", "-4-0", "-4-1", "-4-5", "-4-2025"];

pub(super) struct Anthropic;

impl Wire for Anthropic {
    fn path(&self, _model: &str) -> String {
        "messages".to_owned()
    }

    fn key_header(&self) -> Option<&'static str> {
        Some("x-api-key")
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("anthropic-version", "2023-06-01")]
    }

    fn write(&self, request: &WireRequest, body: &mut Body) -> serde_json::Result<()> {
        let is_claude = request.model.starts_with("claude") && !request.model.starts_with("claude-3");
        let limit = request.max_output_tokens.unwrap_or(if is_claude { CLAUDE_MAX_TOKENS } else { OTHER_MAX_TOKENS });
        body.field("model", request.model)?;
        body.field("stream", true)?;
        body.field("max_tokens", limit)?;
        match request.thinking {
            None => {}
            Some(Thinking::Off) => body.field("thinking", json!({ "type": "disabled" }))?,
            Some(level) if is_claude && !BUDGETED.iter().any(|version| request.model.contains(version)) => {
                body.field("thinking", json!({ "type": "adaptive" }))?;
                body.field("output_config", json!({ "effort": effort(level) }))?;
            }
            Some(level) => {
                let tokens = budget(level).min(limit - limit / 4);
                let can_think = tokens >= MIN_BUDGET && !is_in_tool_loop_without_thinking(&request.prompt.turns);
                body.optional("thinking", can_think.then(|| json!({ "type": "enabled", "budget_tokens": tokens })))?;
            }
        }
        let tools = request.prompt.tools.iter().map(|tool| Tool {
            name: &tool.name,
            description: tool.description,
            input_schema: &tool.parameters,
            eager_input_streaming: is_claude.then_some(true),
        });
        body.list("tools", tools)?;
        body.list("system", request.system.map(|text| Marked { block: Block::Text { text }, cache_control: CACHE }))?;
        body.field("messages", messages(&request.prompt.turns))
    }

    fn read_event(&self, data: &str, partial: &mut PartialReply) -> Result<(), Fault> {
        let event = parse(data)?;
        let (index, delta) = (event["index"].as_u64(), &event["delta"]);
        match (text(&event["type"]), text(&delta["type"])) {
            ("message_start", _) => read_usage(&event["message"]["usage"], partial),
            ("content_block_start", _) => read_block(index, &event["content_block"], partial)?,
            (_, "text_delta") => partial.push_text(text(&delta["text"]))?,
            (_, "thinking_delta") => partial.push_thought(text(&delta["thinking"]), None)?,
            (_, "signature_delta") => sign(text(&delta["signature"]), partial)?,
            (_, "input_json_delta") => partial.continue_call(index, text(&delta["partial_json"])),
            ("message_delta", _) => {
                read_usage(&event["usage"], partial);
                partial.end = delta["stop_reason"].as_str().map(end).or(partial.end);
            }
            ("message_stop", _) => partial.close(),
            _ => {}
        }
        Ok(())
    }

    fn read_whole(&self, json: &str, partial: &mut PartialReply) -> Result<(), Fault> {
        let message = parse(json)?;
        read_usage(&message["usage"], partial);
        partial.end = message["stop_reason"].as_str().map(end);
        items(&message["content"]).iter().try_for_each(|block| read_block(None, block, partial))
    }
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a Value,
    /// Without it a long argument comes in one piece, after a silence that looks like a stall.
    #[serde(skip_serializing_if = "Option::is_none")]
    eager_input_streaming: Option<bool>,
}

#[derive(Serialize)]
struct Message<'a> {
    role: &'static str,
    content: Vec<Marked<'a>>,
}

#[derive(Serialize)]
struct Marked<'a> {
    #[serde(flatten)]
    block: Block<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<Ephemeral>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "ephemeral")]
struct Ephemeral {}

const CACHE: Option<Ephemeral> = Some(Ephemeral {});

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text { text: &'a str },
    Image { source: Source<'a> },
    Thinking { thinking: &'a str, signature: &'a str },
    RedactedThinking { data: &'a str },
    ToolUse { id: &'a str, name: &'a str, input: &'a RawValue },
    ToolResult { tool_use_id: &'a str, content: Content<'a, Block<'a>>, is_error: bool },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "base64")]
struct Source<'a> {
    media_type: &'a str,
    data: &'a str,
}

/// A budget is refused in the middle of a tool loop that began without one of the model's own thoughts.
fn is_in_tool_loop_without_thinking(turns: &[Turn]) -> bool {
    let latest_run = turns.rsplit(|turn| matches!(turn, Turn::User { .. })).find(|run| !run.is_empty());
    latest_run.is_some_and(|run| {
        matches!(run.first(), Some(Turn::Assistant { thinking: [], .. }))
            && matches!(run.last(), Some(Turn::Assistant { calls, .. }) if !calls.is_empty())
    })
}

fn messages<'a>(turns: &'a [Turn]) -> Vec<Message<'a>> {
    let mut messages: Vec<Message> = Vec::with_capacity(turns.len());
    let mut add = |role, block| {
        let block = Marked { block, cache_control: None };
        match messages.last_mut() {
            Some(last) if last.role == role => last.content.push(block),
            _ => messages.push(Message { role, content: vec![block] }),
        }
    };
    for turn in turns {
        match turn {
            Turn::User { text, images } => {
                images.iter().for_each(|it| add("user", image(it)));
                add("user", Block::Text { text });
            }
            Turn::Assistant { text, thinking, calls } => {
                let text = (!text.is_empty()).then_some(Block::Text { text });
                let blocks = thinking.iter().filter_map(thought).chain(text).chain(calls.iter().map(tool_use));
                blocks.for_each(|block| add("assistant", block));
                calls.iter().for_each(|call| add("user", tool_result(call)));
            }
        }
    }
    // The last mark writes the cache. The one before it finds the previous request's entry, however far back.
    let users = messages.iter_mut().rev().filter(|message| message.role == "user");
    users.take(2).filter_map(|message| message.content.last_mut()).for_each(|block| block.cache_control = CACHE);
    messages
}

fn thought(thought: &Thought) -> Option<Block<'_>> {
    match thought.seal.as_ref()? {
        Seal::Signature(signature) => Some(Block::Thinking { thinking: &thought.text, signature }),
        Seal::Redacted(data) => Some(Block::RedactedThinking { data }),
        _ => None,
    }
}

fn tool_use<'a>(call: &'a Call) -> Block<'a> {
    Block::ToolUse { id: &call.id, name: &call.name, input: call.arguments }
}

fn tool_result<'a>(call: &'a Call) -> Block<'a> {
    let content = match call.images {
        [] => Content::Text(call.result),
        images => {
            Content::Parts([Block::Text { text: call.result }].into_iter().chain(images.iter().map(image)).collect())
        }
    };
    Block::ToolResult { tool_use_id: &call.id, content, is_error: call.failed }
}

fn image(image: &Image) -> Block<'_> {
    Block::Image { source: Source { media_type: &image.media_type, data: &image.base64 } }
}

/// In a stream a block starts empty, and deltas fill it.
fn read_block(index: Option<u64>, block: &Value, partial: &mut PartialReply) -> Result<(), Fault> {
    let field = |name| text(&block[name]);
    match field("type") {
        "text" => partial.push_text(field("text")),
        "thinking" => {
            partial.add_thought(Thought { text: field("thinking").to_owned(), seal: None })?;
            sign(field("signature"), partial)
        }
        "redacted_thinking" => {
            partial.add_thought(Thought::default())?;
            partial.seal(Seal::Redacted(field("data").to_owned()), field("data").len())
        }
        "tool_use" => {
            let arguments = if block["input"] == json!({}) { String::new() } else { arguments(&block["input"]) };
            partial.add_call(
                index,
                ToolCall { id: field("id").into(), name: field("name").into(), arguments, signature: None },
            )
        }
        _ => Ok(()),
    }
}

fn sign(signature: &str, partial: &mut PartialReply) -> Result<(), Fault> {
    if signature.is_empty() { Ok(()) } else { partial.seal(Seal::Signature(signature.to_owned()), signature.len()) }
}

fn end(stop_reason: &str) -> StopReason {
    match stop_reason {
        "max_tokens" | "model_context_window_exceeded" => StopReason::CutOff,
        "refusal" => StopReason::Refused,
        _ => StopReason::Done,
    }
}

/// The counts are running totals, and a later event may leave some out.
fn read_usage(usage: &Value, partial: &mut PartialReply) {
    let mut total = partial.usage.unwrap_or_default();
    let fresh = total.input - total.cached - total.cache_written;
    let latest = |name, earlier| Some(count(&usage[name])).filter(|&tokens| tokens > 0).unwrap_or(earlier);
    total.cached = latest("cache_read_input_tokens", total.cached);
    total.cache_written = latest("cache_creation_input_tokens", total.cache_written);
    total.input = latest("input_tokens", fresh) + total.cached + total.cache_written;
    total.output = latest("output_tokens", total.output);
    partial.usage = Some(total).filter(|total| total.input > 0);
}
