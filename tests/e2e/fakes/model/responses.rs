//! OpenAI's Responses, for a client that stores nothing there.

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::asked::{check_schema, list, only_fields, require, seal, string, unseal};
use super::{Asked, Call, ChatCompletions, Dialect, Events, Reply, Turn, named_event};

pub struct Responses;

impl Dialect for Responses {
    fn config(&self) -> &'static str {
        "kind = \"openai\""
    }

    fn key<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        ChatCompletions.key(headers)
    }

    fn model(&self, path: &str, body: &Value) -> Option<String> {
        (path == "/v1/responses").then(|| string(body, "model").unwrap_or_default())
    }

    fn read(&self, asked: &mut Asked) -> Result<(), String> {
        let Asked { model, body, system, tools, turns, .. } = asked;
        only_fields(
            body,
            "model input instructions tools stream store include reasoning max_output_tokens prompt_cache_key",
        )?;
        *system = string(body, "instructions").unwrap_or_default();
        for tool in list(body, "tools")? {
            require(tool["type"] == "function" && tool["strict"] == false, "a strict tool must require every field")?;
            check_schema(&tool["parameters"])?;
            tools.push(string(tool, "name")?);
        }
        let input = list(body, "input")?;
        for (at, item) in input.iter().enumerate() {
            match (string(item, "type")?.as_str(), item["role"].as_str()) {
                ("message", Some("user")) => turns.push(content(item, "content", "input_text")?),
                ("function_call_output", _) => {
                    let text = content(item, "output", "input_text")?.text().to_owned();
                    turns.push(Turn::Result { id: string(item, "call_id")?, text });
                }
                _ => read_assistant_item(model, item, input.get(at + 1), turns)?,
            }
        }
        Ok(())
    }

    fn events(&self, reply: &Reply, asked: &Asked) -> Events {
        // Each item as it is added, its deltas, and the fields that it has when done.
        let mut items = Vec::new();
        let id = || format!("item_{:x}", fastrand::u64(..));
        let deltas = |kind: &str, pieces: &mut dyn Iterator<Item = &str>| {
            Vec::from_iter(pieces.map(|piece| json!({ "type": format!("response.{kind}.delta"), "delta": piece })))
        };
        if !reply.text.is_empty() {
            let whole = json!([{ "type": "output_text", "text": reply.text }]);
            let message = json!({ "type": "message", "id": id(), "role": "assistant", "content": [] });
            items.push((message, deltas("output_text", &mut reply.words()), ("content", whole)));
        }
        for Call { id: call_id, name, arguments } in &reply.calls {
            let call =
                json!({ "type": "function_call", "id": id(), "call_id": call_id, "name": name, "arguments": "" });
            let pieces = deltas("function_call_arguments", &mut arguments.split_inclusive(':'));
            items.push((call, pieces, ("arguments", json!(arguments))));
        }
        if let (Some(thought), Some((next, ..))) = (&reply.thought, items.first()) {
            let is_wanted = asked.body["include"][0] == "reasoning.encrypted_content";
            let sealed = json!(is_wanted.then(|| seal("responses", &asked.model, thought)));
            let id = format!("rs_{}", next["id"].as_str().unwrap());
            let reasoning = json!({ "type": "reasoning", "id": id, "encrypted_content": "unfinished", "summary": [] });
            items.insert(0, (reasoning, Vec::new(), ("encrypted_content", sealed)));
        }
        let mut content = vec![json!({ "type": "response.created", "response": { "error": null } })];
        for (index, (mut item, deltas, (field, value))) in items.into_iter().enumerate() {
            let first = content.len();
            content.push(json!({ "type": "response.output_item.added", "item": item }));
            content.extend(deltas);
            item[field] = value;
            content.push(json!({ "type": "response.output_item.done", "item": item }));
            content[first..].iter_mut().for_each(|event| event["output_index"] = index.into());
        }
        let (input, output) = reply.usage.unwrap();
        let status = reply.reason("completed", "completed", "incomplete");
        let response = json!({
            "status": status,
            "incomplete_details": reply.cut_off.then(|| json!({ "reason": "max_output_tokens" })),
            "usage": { "input_tokens": input, "output_tokens": output },
        });
        let ending = named_event(&json!({ "type": format!("response.{status}"), "response": response }));
        Events { content: content.iter().map(named_event).collect(), ending: vec![ending] }
    }

    fn error(&self, status: u16, message: &str) -> Value {
        ChatCompletions.error(status, message)
    }

    fn listing(&self, _window: Option<usize>) -> Value {
        ChatCompletions.listing(None)
    }
}

fn content(message: &Value, field: &str, text_type: &str) -> Result<Turn, String> {
    if let Some(text) = message[field].as_str() {
        return Ok(Turn::User { text: text.to_owned(), images: 0 });
    }
    let (texts, images): (Vec<_>, Vec<_>) = list(message, field)?.iter().partition(|it| it["type"] == text_type);
    let is_image = |part: &&Value| part["type"] == "input_image" && part["image_url"].is_string();
    require(images.iter().all(is_image), format!("bad content in {message}"))?;
    let text = texts.into_iter().map(|part| string(part, "text")).collect::<Result<_, _>>()?;
    Ok(Turn::User { text, images: images.len() })
}

/// Reads an item that the model wrote earlier. Consecutive ones make one assistant turn.
fn read_assistant_item(model: &str, item: &Value, next: Option<&Value>, turns: &mut Vec<Turn>) -> Result<(), String> {
    if !matches!(turns.last(), Some(Turn::Assistant { .. })) {
        turns.push(Turn::Assistant { text: String::new(), thought: None, calls: Vec::new() });
    }
    let Some(Turn::Assistant { text, thought, calls }) = turns.last_mut() else { unreachable!() };
    let kind = string(item, "type")?;
    let has_lost_its_reasoning = kind != "reasoning" && item.get("id").is_some() && thought.is_none();
    require(!has_lost_its_reasoning, "an item was provided without its required reasoning item")?;
    match kind.as_str() {
        "reasoning" => {
            let follower = next.and_then(|next| Some(format!("rs_{}", next["id"].as_str()?)));
            require(follower == Some(string(item, "id")?), "reasoning was provided without its following item")?;
            *thought = unseal("responses", model, &string(item, "encrypted_content")?)?;
        }
        "message" if item["role"] == "assistant" => *text += content(item, "content", "output_text")?.text(),
        "function_call" => {
            let arguments = string(item, "arguments")?;
            calls.push(Call { id: string(item, "call_id")?, name: string(item, "name")?, arguments });
        }
        _ => return Err(format!("unknown item {item}")),
    }
    Ok(())
}
