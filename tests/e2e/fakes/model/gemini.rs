//! The Gemini API, with the checks that Gemini 3 makes.

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::asked::{check_schema, list, only_fields, require, seal, string, unseal};
use super::{Asked, Call, Dialect, Events, MODELS, Reply, Turn};

pub struct Gemini;

impl Dialect for Gemini {
    fn config(&self) -> &'static str {
        "kind = \"gemini\""
    }

    fn key<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        headers.get("x-goog-api-key")?.to_str().ok()
    }

    fn model(&self, path: &str, _body: &Value) -> Option<String> {
        Some(path.strip_prefix("/v1/models/")?.strip_suffix(":streamGenerateContent?alt=sse")?.to_owned())
    }

    fn read(&self, asked: &mut Asked) -> Result<(), String> {
        let Asked { model, body, system, tools, turns, .. } = asked;
        only_fields(body, "contents systemInstruction tools generationConfig")?;
        for declaration in list(&body["tools"][0], "functionDeclarations")? {
            only_fields(declaration, "name description parametersJsonSchema")?;
            check_schema(&declaration["parametersJsonSchema"])?;
            tools.push(string(declaration, "name")?);
        }
        for part in list(&body["systemInstruction"], "parts")? {
            *system += &string(part, "text")?;
        }
        for content in list(body, "contents")? {
            match string(content, "role")?.as_str() {
                "user" => read_user(list(content, "parts")?, turns)?,
                "model" if !matches!(turns.last(), Some(Turn::Assistant { .. })) => {
                    turns.push(assistant(model, list(content, "parts")?)?);
                }
                role => return Err(format!("a turn of the role {role} cannot come here")),
            }
        }
        Ok(())
    }

    fn events(&self, reply: &Reply, asked: &Asked) -> Events {
        let event = |part: Value, reason: Option<&str>, usage: Value| {
            let candidate = json!({ "content": { "role": "model", "parts": [part] }, "finishReason": reason });
            format!("data: {}\r\n\r\n", json!({ "candidates": [candidate], "usageMetadata": usage }))
        };
        let mut signature = Some(seal("gemini", &asked.model, reply.thought.as_deref().unwrap_or_default()));
        let mut parts = Vec::from_iter(reply.thought.iter().map(|thought| json!({ "text": thought, "thought": true })));
        parts.extend(reply.words().map(|word| json!({ "text": word })));
        for Call { name, arguments, .. } in &reply.calls {
            let call = json!({ "name": name, "args": serde_json::from_str::<Value>(arguments).unwrap() });
            parts.push(json!({ "functionCall": call, "thoughtSignature": signature.take() }));
        }
        let (input, output) = reply.usage.unwrap();
        let usage = json!({ "promptTokenCount": input, "candidatesTokenCount": output });
        let last = json!({ "text": "", "thoughtSignature": signature });
        Events {
            content: parts.into_iter().map(|part| event(part, None, Value::Null)).collect(),
            ending: vec![event(last, Some(reply.reason("STOP", "STOP", "MAX_TOKENS")), usage)],
        }
    }

    fn error(&self, status: u16, message: &str) -> Value {
        json!({ "error": { "code": status, "message": message } })
    }

    fn listing(&self, window: Option<usize>) -> Value {
        let model = |id: &str, method: &str| json!({ "name": format!("models/{id}"), "inputTokenLimit": window, "supportedGenerationMethods": [method] });
        let chats = MODELS.into_iter().map(|id| model(id, "generateContent"));
        json!({ "models": Vec::from_iter(chats.chain([model("embedder", "embedContent")])) })
    }
}

fn read_user(parts: &[Value], turns: &mut Vec<Turn>) -> Result<(), String> {
    if let Some(Turn::Assistant { calls, .. }) = turns.last().cloned()
        && !calls.is_empty()
    {
        require(parts.len() == calls.len(), "one turn must hold one response for each call")?;
        for (call, response) in calls.iter().zip(parts.iter().map(|part| &part["functionResponse"])) {
            require(response.get("parts").is_none(), "Multimodal function responses are not supported for this model")?;
            require(response["name"] == call.name, "a response must name its function")?;
            let text = string(&response["response"], "output").or_else(|_| string(&response["response"], "error"))?;
            turns.push(Turn::Result { id: string(response, "id")?, text });
        }
        return Ok(());
    }
    let (images, texts): (Vec<_>, Vec<_>) = parts.iter().partition(|part| part["inlineData"]["mimeType"].is_string());
    let text = texts.into_iter().map(|part| string(part, "text")).collect::<Result<_, _>>()?;
    turns.push(Turn::User { text, images: images.len() });
    Ok(())
}

fn assistant(model: &str, parts: &[Value]) -> Result<Turn, String> {
    let (mut text, mut thought, mut calls) = (String::new(), None, Vec::new());
    for part in parts {
        only_fields(part, "text functionCall thoughtSignature")?;
        let signature = part["thoughtSignature"].as_str();
        if let Some(signature) = signature.filter(|&signature| signature != "skip_thought_signature_validator") {
            thought = unseal("gemini", model, signature)?;
        }
        let Some(call) = part.get("functionCall") else {
            text += &string(part, "text")?;
            continue;
        };
        require(signature.is_some() || !calls.is_empty(), "a function call is missing its thought_signature")?;
        calls.push(Call { id: string(call, "id")?, name: string(call, "name")?, arguments: call["args"].to_string() });
    }
    Ok(Turn::Assistant { text, thought, calls })
}
