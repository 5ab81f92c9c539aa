//! Anthropic's Messages.

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::asked::{check_schema, list, only_fields, require, seal, string, unseal};
use super::{Asked, Call, Dialect, Events, MODELS, Reply, Turn, named_event};

pub struct Anthropic;

impl Dialect for Anthropic {
    fn config(&self) -> &'static str {
        "kind = \"anthropic\""
    }

    fn key<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        headers.get("anthropic-version").and(headers.get("x-api-key"))?.to_str().ok()
    }

    fn model(&self, path: &str, body: &Value) -> Option<String> {
        (path == "/v1/messages").then(|| string(body, "model").unwrap_or_default())
    }

    fn read(&self, asked: &mut Asked) -> Result<(), String> {
        let Asked { model, body, system, tools, turns, .. } = asked;
        only_fields(body, "model messages system tools stream max_tokens temperature thinking output_config")?;
        let limit = body["max_tokens"].as_u64().ok_or("max_tokens is required")?;
        let budget = body["thinking"]["budget_tokens"].as_u64();
        require(budget.is_none_or(|budget| (1024..limit).contains(&budget)), "the thinking budget is out of range")?;
        require(body.to_string().matches("\"cache_control\":").count() <= 4, "more than 4 cache marks")?;
        for tool in list(body, "tools")? {
            check_schema(&tool["input_schema"])?;
            tools.push(string(tool, "name")?);
        }
        for block in list(body, "system")? {
            *system += &text(block)?;
        }
        for (message, role) in list(body, "messages")?.iter().zip(["user", "assistant"].into_iter().cycle()) {
            require(message["role"] == role, "roles must alternate")?;
            let blocks = list(message, "content")?;
            if role == "user" { read_user(blocks, turns)? } else { turns.push(assistant(model, blocks)?) }
        }
        let work = turns.rsplit(|turn| matches!(turn, Turn::User { .. })).next().unwrap_or_default();
        let began_unthinking = matches!(work.first(), Some(Turn::Assistant { thought: None, .. }));
        require(budget.is_none() || !began_unthinking, "with thinking on, a turn must start with a thinking block")
    }

    fn events(&self, reply: &Reply, asked: &Asked) -> Events {
        let mut blocks = Vec::new();
        if let Some(thought) = &reply.thought {
            let signature = json!({ "type": "signature_delta", "signature": seal("anthropic", &asked.model, thought) });
            let deltas = vec![json!({ "type": "thinking_delta", "thinking": thought }), signature];
            blocks.push((json!({ "type": "thinking", "thinking": "", "signature": "" }), deltas));
        }
        if !reply.text.is_empty() {
            let deltas = reply.words().map(|word| json!({ "type": "text_delta", "text": word }));
            blocks.push((json!({ "type": "text", "text": "" }), deltas.collect()));
        }
        for Call { id, name, arguments } in &reply.calls {
            let deltas =
                arguments.split_inclusive(':').map(|it| json!({ "type": "input_json_delta", "partial_json": it }));
            blocks.push((json!({ "type": "tool_use", "id": id, "name": name, "input": {} }), deltas.collect()));
        }
        let (input, output) = reply.usage.unwrap();
        let message = json!({ "role": "assistant", "usage": { "input_tokens": input, "output_tokens": 1 } });
        let mut content = vec![json!({ "type": "message_start", "message": message }), json!({ "type": "ping" })];
        for (index, (block, deltas)) in blocks.into_iter().enumerate() {
            content.push(json!({ "type": "content_block_start", "index": index, "content_block": block }));
            content
                .extend(deltas.iter().map(|it| json!({ "type": "content_block_delta", "index": index, "delta": it })));
            content.push(json!({ "type": "content_block_stop", "index": index }));
        }
        let delta = json!({ "stop_reason": reply.reason("end_turn", "tool_use", "max_tokens") });
        let ending = [
            json!({ "type": "message_delta", "delta": delta, "usage": { "output_tokens": output } }),
            json!({ "type": "message_stop" }),
        ];
        Events { content: content.iter().map(named_event).collect(), ending: ending.iter().map(named_event).collect() }
    }

    fn error(&self, status: u16, message: &str) -> Value {
        let kind = match status {
            401 => "authentication_error",
            429 => "rate_limit_error",
            500.. => "overloaded_error",
            _ => "invalid_request_error",
        };
        json!({ "type": "error", "error": { "type": kind, "message": message } })
    }

    fn listing(&self, window: Option<usize>) -> Value {
        json!({ "data": MODELS.map(|id| json!({ "type": "model", "id": id, "max_input_tokens": window })) })
    }
}

fn text(block: &Value) -> Result<String, String> {
    only_fields(block, "type text cache_control")?;
    string(block, "text").and_then(|text| require(!text.trim().is_empty(), "an empty text block").map(|()| text))
}

fn read_user(blocks: &[Value], turns: &mut Vec<Turn>) -> Result<(), String> {
    let mut images = 0;
    for block in blocks {
        match string(block, "type")?.as_str() {
            "tool_result" => {
                turns.push(Turn::Result { id: string(block, "tool_use_id")?, text: result(block)? });
            }
            "image" if block["source"]["type"] == "base64" && block["source"]["media_type"].is_string() => images += 1,
            "text" => turns.push(Turn::User { text: text(block)?, images: std::mem::take(&mut images) }),
            _ => return Err(format!("a user cannot send {block}")),
        }
    }
    Ok(())
}

fn result(block: &Value) -> Result<String, String> {
    let Some(blocks) = block["content"].as_array() else { return string(block, "content") };
    let (images, texts): (Vec<_>, Vec<_>) = blocks.iter().partition(|it| it["type"] == "image");
    require(images.is_empty() || block["is_error"] != true, "all content must be type `text` if `is_error` is true")?;
    texts.into_iter().map(text).collect()
}

fn assistant(model: &str, blocks: &[Value]) -> Result<Turn, String> {
    let (mut said, mut thought, mut calls) = (String::new(), None, Vec::new());
    for (at, block) in blocks.iter().enumerate() {
        match string(block, "type")?.as_str() {
            "thinking" if at == 0 => {
                thought = unseal("anthropic", model, &string(block, "signature")?)?;
                require(thought.as_deref() == block["thinking"].as_str(), "a thinking block was changed")?;
            }
            "text" => said += &text(block)?,
            "tool_use" => {
                let arguments = block["input"].to_string();
                calls.push(Call { id: string(block, "id")?, name: string(block, "name")?, arguments });
            }
            _ => return Err(format!("block {at} of an assistant cannot be {block}")),
        }
    }
    Ok(Turn::Assistant { text: said, thought, calls })
}
