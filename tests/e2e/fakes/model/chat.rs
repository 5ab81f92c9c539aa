//! Chat Completions, with DeepSeek's `reasoning_content`.

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::asked::{bearer, check_schema, list, only_fields, require, string};
use super::{Asked, Call, Dialect, Events, MODELS, Reply, Turn};

pub struct ChatCompletions;

impl Dialect for ChatCompletions {
    fn config(&self) -> &'static str {
        "kind = \"openai-compatible\""
    }

    fn key<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        bearer(headers)
    }

    fn model(&self, path: &str, body: &Value) -> Option<String> {
        (path == "/v1/chat/completions").then(|| string(body, "model").unwrap_or_default())
    }

    fn read(&self, asked: &mut Asked) -> Result<(), String> {
        let Asked { body, system, tools, turns, .. } = asked;
        let fields = "model messages tools stream stream_options max_tokens temperature reasoning_effort thinking";
        only_fields(body, fields)?;
        require(body["stream"] == true, "this fake only streams")?;
        for tool in list(body, "tools")? {
            require(tool["type"] == "function", "a tool's type must be function")?;
            check_schema(&tool["function"]["parameters"])?;
            tools.push(string(&tool["function"], "name")?);
        }
        for (at, message) in list(body, "messages")?.iter().enumerate() {
            match string(message, "role")?.as_str() {
                "system" if at == 0 => *system = string(message, "content")?,
                "user" => turns.push(user(message)?),
                "assistant" => turns.push(assistant(message)?),
                "tool" => {
                    turns.push(Turn::Result { id: string(message, "tool_call_id")?, text: string(message, "content")? })
                }
                role => return Err(format!("message {at} cannot have the role {role}")),
            }
        }
        Ok(())
    }

    fn wants_plain_thoughts(&self) -> bool {
        true
    }

    fn events(&self, reply: &Reply, asked: &Asked) -> Events {
        let chunk = |choices: Value, usage: Value| {
            let chunk = json!({ "object": "chat.completion.chunk", "choices": choices, "usage": usage });
            format!("data: {chunk}\n\n")
        };
        let mut deltas = vec![json!({ "role": "assistant", "content": "" })];
        deltas.extend(reply.thought.iter().map(|thought| json!({ "reasoning_content": thought })));
        deltas.extend(reply.words().map(|word| json!({ "content": word })));
        for (index, Call { id, name, arguments }) in reply.calls.iter().enumerate() {
            let opening = json!({ "index": index, "id": id, "type": "function", "function": { "name": name } });
            let pieces = arguments.split_inclusive(':');
            let pieces = pieces.map(|piece| json!({ "index": index, "function": { "arguments": piece } }));
            deltas.extend([opening].into_iter().chain(pieces).map(|piece| json!({ "tool_calls": [piece] })));
        }
        let reason = reply.reason("stop", "tool_calls", "length");
        let mut ending = vec![chunk(json!([{ "index": 0, "delta": {}, "finish_reason": reason }]), Value::Null)];
        if asked.body["stream_options"]["include_usage"] == true {
            let (input, output) = reply.usage.unwrap();
            ending.push(chunk(json!([]), json!({ "prompt_tokens": input, "completion_tokens": output })));
        }
        ending.push("data: [DONE]\n\n".to_owned());
        let content = deltas.iter().map(|delta| chunk(json!([{ "index": 0, "delta": delta }]), Value::Null));
        Events { content: content.collect(), ending }
    }

    fn error(&self, status: u16, message: &str) -> Value {
        let kind = if status < 500 { "invalid_request_error" } else { "server_error" };
        json!({ "error": { "message": message, "type": kind, "param": null, "code": null } })
    }

    fn listing(&self, window: Option<usize>) -> Value {
        let models = MODELS.map(|id| json!({ "id": id, "object": "model", "context_length": window }));
        json!({ "object": "list", "data": models })
    }
}

fn user(message: &Value) -> Result<Turn, String> {
    if let Some(text) = message["content"].as_str() {
        return Ok(Turn::User { text: text.to_owned(), images: 0 });
    }
    let (mut text, mut images) = (String::new(), 0);
    for part in list(message, "content")? {
        match string(part, "type")?.as_str() {
            "text" => text += &string(part, "text")?,
            "image_url" if string(&part["image_url"], "url")?.starts_with("data:image/") => images += 1,
            _ => return Err(format!("bad content part {part}")),
        }
    }
    Ok(Turn::User { text, images })
}

fn assistant(message: &Value) -> Result<Turn, String> {
    only_fields(message, "role content reasoning_content tool_calls")?;
    let calls = list(message, "tool_calls")?.iter().map(|call| {
        only_fields(call, "id type function")?;
        let function = &call["function"];
        Ok(Call { id: string(call, "id")?, name: string(function, "name")?, arguments: string(function, "arguments")? })
    });
    let thought = message["reasoning_content"].as_str().filter(|thought| !thought.trim().is_empty());
    Ok(Turn::Assistant {
        text: message["content"].as_str().unwrap_or_default().to_owned(),
        thought: thought.map(str::to_owned),
        calls: calls.collect::<Result<_, String>>()?,
    })
}
