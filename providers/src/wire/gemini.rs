//! Google's Gemini API.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::{Body, Wire, WireRequest, arguments, budget, count, effort, items, parse, text};
use crate::adapt::{Call, Turn};
use crate::fault::{Fault, Kind};
use crate::partial_reply::{PartialReply, StopReason};
use crate::{Seal, Thinking, Thought, ToolCall, Usage};

/// A step's first call must be signed. This stands in where another model made it.
const UNSIGNED: &str = "skip_thought_signature_validator";
const ESCAPED_IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(super) struct Gemini;

impl Wire for Gemini {
    fn path(&self, model: &str) -> String {
        let name = utf8_percent_encode(model.trim_start_matches("models/"), ESCAPED_IN_A_NAME);
        format!("models/{name}:streamGenerateContent?alt=sse")
    }

    fn key_header(&self) -> Option<&'static str> {
        Some("x-goog-api-key")
    }

    fn write(&self, request: &WireRequest, body: &mut Body) -> serde_json::Result<()> {
        let mut config = Map::new();
        config.extend(request.max_output_tokens.map(|limit| ("maxOutputTokens".to_owned(), limit.into())));
        config
            .extend(request.thinking.map(|level| ("thinkingConfig".to_owned(), thinking_config(request.model, level))));
        body.optional("generationConfig", (!config.is_empty()).then_some(config))?;
        let declarations = request.prompt.tools.iter().map(|tool| Declaration {
            name: &tool.name,
            description: tool.description,
            parameters_json_schema: &tool.parameters,
        });
        let tool = Tool { function_declarations: declarations.collect() };
        body.list("tools", (!tool.function_declarations.is_empty()).then_some(tool))?;
        let system = request.system.map(|text| Content { role: "user", parts: vec![Piece::Text(text).signed(None)] });
        body.optional("systemInstruction", system)?;
        body.list("contents", request.prompt.turns.iter().flat_map(contents).flatten())
    }

    fn read_event(&self, data: &str, partial: &mut PartialReply) -> Result<(), Fault> {
        let event = parse(data)?;
        let candidate = &event["candidates"][0];
        items(&candidate["content"]["parts"]).iter().try_for_each(|part| read_part(part, partial))?;
        match text(&candidate["finishReason"]) {
            "" if event["promptFeedback"]["blockReason"].is_null() => {}
            "STOP" => partial.end = Some(StopReason::Done),
            "MAX_TOKENS" | "CONTINUATION" => partial.end = Some(StopReason::CutOff),
            reason if reason.contains("_CALL") => return Err(Fault::new(Kind::BadToolCall, reason)),
            reason @ ("OTHER" | "MALFORMED_RESPONSE") => return Err(Fault::new(Kind::Broken, reason)),
            // The many other reasons are all filters.
            _ => partial.end = Some(StopReason::Refused),
        }
        let tokens = |name| count(&event["usageMetadata"][name]);
        if tokens("promptTokenCount") > 0 {
            partial.usage = Some(Usage {
                input: tokens("promptTokenCount"),
                cached: tokens("cachedContentTokenCount"),
                cache_written: 0,
                output: tokens("candidatesTokenCount") + tokens("thoughtsTokenCount"),
            });
        }
        Ok(())
    }

    /// The response is one event, or a list of them.
    fn read_whole(&self, json: &str, partial: &mut PartialReply) -> Result<(), Fault> {
        if !json.starts_with('[') {
            return self.read_event(json, partial);
        }
        serde_json::from_str::<Vec<&RawValue>>(json)?.iter().try_for_each(|event| self.read_event(event.get(), partial))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tool<'a> {
    function_declarations: Vec<Declaration<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Declaration<'a> {
    name: &'a str,
    description: &'a str,
    /// Unlike `parameters`, this takes `$ref`, `const` and `additionalProperties`.
    parameters_json_schema: &'a Value,
}

#[derive(Serialize)]
struct Content<'a> {
    role: &'static str,
    parts: Vec<Part<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Part<'a> {
    #[serde(flatten)]
    piece: Piece<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thought_signature: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Piece<'a> {
    Text(&'a str),
    InlineData { mime_type: &'a str, data: &'a str },
    FunctionCall { id: &'a str, name: &'a str, args: &'a RawValue },
    FunctionResponse { id: &'a str, name: &'a str, response: Outcome<'a> },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Outcome<'a> {
    Output(&'a str),
    Error(&'a str),
}

impl<'a> Piece<'a> {
    fn signed(self, thought_signature: Option<&'a str>) -> Part<'a> {
        Part { piece: self, thought_signature }
    }
}

fn thinking_config(model: &str, level: Thinking) -> Value {
    match level {
        _ if model.contains("gemini-2") => json!({ "thinkingBudget": budget(level) }),
        // Later models cannot turn thinking off, and the Pro models do not accept "minimal".
        Thinking::Off => json!({ "thinkingLevel": if model.contains("-pro") { "low" } else { "minimal" } }),
        _ => json!({ "thinkingLevel": effort(level) }),
    }
}

/// Returns the content of a turn, and that of its calls' results.
fn contents<'a>(turn: &'a Turn) -> [Option<Content<'a>>; 2] {
    let content = |role, parts: Vec<Part<'a>>| (!parts.is_empty()).then_some(Content { role, parts });
    match turn {
        Turn::User { text, images } => {
            let images = images.iter().map(|it| Piece::InlineData { mime_type: &it.media_type, data: &it.base64 });
            [content("user", images.chain([Piece::Text(text)]).map(|piece| piece.signed(None)).collect()), None]
        }
        Turn::Assistant { text, thinking, calls } => {
            let text = (!text.is_empty()).then(|| Piece::Text(text).signed(thinking.iter().rev().find_map(signature)));
            let asked = calls.iter().enumerate().map(|(at, Call { id, name, arguments, signature, .. })| {
                Piece::FunctionCall { id, name, args: arguments }.signed(signature.or((at == 0).then_some(UNSIGNED)))
            });
            let answered = calls.iter().map(|Call { id, name, result, failed, .. }| {
                let response = if *failed { Outcome::Error(result) } else { Outcome::Output(result) };
                Piece::FunctionResponse { id, name, response }.signed(None)
            });
            [content("model", text.into_iter().chain(asked).collect()), content("user", answered.collect())]
        }
    }
}

fn signature(thought: &Thought) -> Option<&str> {
    if let Some(Seal::Signature(signature)) = &thought.seal { Some(signature) } else { None }
}

fn read_part(part: &Value, partial: &mut PartialReply) -> Result<(), Fault> {
    let signature = part["thoughtSignature"].as_str().map(str::to_owned);
    let sealed_bytes = signature.as_ref().map_or(0, String::len);
    let call = &part["functionCall"];
    if call.is_object() {
        partial.count_sealed(sealed_bytes);
        let (id, name) = (text(&call["id"]).to_owned(), text(&call["name"]).to_owned());
        return partial.add_call(None, ToolCall { id, name, arguments: arguments(&call["args"]), signature });
    }
    if part["thought"] == true {
        partial.push_thought(text(&part["text"]), None)?;
    } else {
        partial.push_text(text(&part["text"]))?;
    }
    signature.map_or(Ok(()), |signature| partial.seal(Seal::Signature(signature), sealed_bytes))
}
