//! OpenAI's Responses, with nothing stored on their side.

use serde::Serialize;
use serde_json::{Value, json};

use super::{Body, Content, DataUrl, Wire, WireRequest, arguments, count, effort, items, non_empty, parse, text};
use crate::adapt::{Call, Turn};
use crate::fault::{Fault, Kind};
use crate::partial_reply::{PartialReply, StopReason};
use crate::{Image, Seal, Thought, ToolCall, Usage};

const MIN_OUTPUT_TOKENS: u64 = 16;
/// An item's id is copied to every thought before it, so its length is bounded.
const MAX_ID_BYTES: usize = 8 << 10;
/// These models do not reason, and reject a request for their reasoning.
const NON_REASONING: &[&str] = &["gpt-3", "gpt-4", "chatgpt"];

pub(super) struct Responses;

impl Wire for Responses {
    fn path(&self, _model: &str) -> String {
        "responses".to_owned()
    }

    fn write(&self, request: &WireRequest, body: &mut Body) -> serde_json::Result<()> {
        body.field("model", request.model)?;
        body.field("stream", true)?;
        body.field("store", false)?;
        body.optional("max_output_tokens", request.max_output_tokens.map(|limit| limit.max(MIN_OUTPUT_TOKENS)))?;
        body.optional("prompt_cache_key", request.cache_key.as_ref())?;
        if !NON_REASONING.iter().any(|family| request.model.starts_with(family)) {
            body.list("include", request.keeps_thoughts.then_some("reasoning.encrypted_content"))?;
            body.optional("reasoning", request.thinking.map(|level| json!({ "effort": effort(level) })))?;
        }
        let tools = request.prompt.tools.iter().map(|tool| Tool {
            name: &tool.name,
            description: tool.description,
            parameters: &tool.parameters,
            strict: false,
        });
        body.list("tools", tools)?;
        body.optional("instructions", request.system)?;
        body.field("input", input(&request.prompt.turns))
    }

    fn read_event(&self, data: &str, partial: &mut PartialReply) -> Result<(), Fault> {
        let event = parse(data)?;
        let (index, delta, item) = (event["output_index"].as_u64(), text(&event["delta"]), &event["item"]);
        match text(&event["type"]).trim_start_matches("response.") {
            "output_text.delta" | "refusal.delta" => partial.push_text(delta)?,
            "reasoning_summary_text.delta" | "reasoning_text.delta" => partial.push_thought(delta, None)?,
            "reasoning_summary_part.added" if count(&event["summary_index"]) > 0 => {
                partial.push_thought("\n\n", None)?
            }
            "function_call_arguments.delta" => partial.continue_call(index, delta),
            "output_item.added" if item["type"] == "function_call" => read_item(index, item, partial)?,
            "output_item.done" => read_item(index, item, partial)?,
            "completed" | "incomplete" => {
                read_outcome(&event["response"], partial);
                partial.close();
            }
            "failed" => return Err(Fault::from_event(data)),
            _ => {}
        }
        Ok(())
    }

    fn read_whole(&self, json: &str, partial: &mut PartialReply) -> Result<(), Fault> {
        let response = parse(json)?;
        let output = response["output"].as_array().ok_or_else(|| Fault::from_event(json))?;
        for (index, item) in (0..).zip(output) {
            for part in items(&item["summary"]).iter().chain(items(&item["content"])) {
                match text(&part["type"]) {
                    "output_text" => partial.push_text(text(&part["text"]))?,
                    "refusal" => partial.push_text(text(&part["refusal"]))?,
                    _ => partial.push_thought(text(&part["text"]), None)?,
                }
            }
            read_item(Some(index), item, partial)?;
        }
        read_outcome(&response, partial);
        Ok(())
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a Value,
    /// By default the service makes every parameter a required one.
    strict: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item<'a> {
    Message {
        role: &'static str,
        content: Content<'a, Part<'a>>,
    },
    /// The form in which a message can have its id.
    #[serde(rename = "message")]
    OwnMessage {
        id: &'a str,
        role: &'static str,
        status: &'static str,
        content: [Part<'a>; 1],
    },
    Reasoning {
        id: &'a str,
        encrypted_content: &'a str,
        summary: [(); 0],
    },
    FunctionCall {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a str>,
        call_id: &'a str,
        name: &'a str,
        arguments: &'a str,
    },
    FunctionCallOutput {
        call_id: &'a str,
        output: Content<'a, Part<'a>>,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    InputText { text: &'a str },
    InputImage { image_url: DataUrl<'a>, detail: &'static str },
    OutputText { text: &'a str, annotations: [(); 0], logprobs: [(); 0] },
}

fn input<'a>(turns: &'a [Turn]) -> Vec<Item<'a>> {
    let mut input = Vec::with_capacity(turns.len());
    for turn in turns {
        match turn {
            Turn::User { text, images } if images.is_empty() => {
                input.push(Item::Message { role: "user", content: Content::Text(text) });
            }
            Turn::User { text, images } => {
                let parts = images.iter().copied().map(image).chain([Part::InputText { text }]).collect();
                input.push(Item::Message { role: "user", content: Content::Parts(parts) });
            }
            // Reasoning is of use only where it led to calls.
            Turn::Assistant { text, calls, .. } if calls.is_empty() => add_reply(text, &[], calls, &mut input),
            Turn::Assistant { text, thinking, calls } => add_reply(text, thinking, calls, &mut input),
        }
    }
    input
}

/// OpenAI rejects a reasoning item unless it is followed by the same item as before, with the same id.
fn add_reply<'a>(text: &'a str, thinking: &'a [Thought], calls: &'a [Call], input: &mut Vec<Item<'a>>) {
    let reasonings = thinking.iter().filter_map(|thought| match &thought.seal {
        Some(Seal::Item { id, encrypted, next }) if !next.is_empty() => Some((id, encrypted, next.as_str())),
        _ => None,
    });
    let before = |item: Option<&'a str>| {
        let own = reasonings.clone().filter(move |&(.., next)| Some(next) == item);
        own.map(|(id, encrypted_content, _)| Item::Reasoning { id, encrypted_content, summary: [] })
    };
    if let Some(text) = non_empty(text) {
        let mut followers = reasonings.clone().map(|(.., next)| next);
        let id = followers.find(|&next| calls.iter().all(|call| call.signature != Some(next)));
        input.extend(before(id));
        let (role, content) = ("assistant", [Part::OutputText { text, annotations: [], logprobs: [] }]);
        input.push(match id {
            Some(id) => Item::OwnMessage { id, role, status: "completed", content },
            None => Item::Message { role, content: Content::Text(text) },
        });
    }
    for Call { id: call_id, name, arguments, signature, .. } in calls {
        let id = signature.filter(|_| before(*signature).next().is_some());
        input.extend(before(id));
        input.push(Item::FunctionCall { id, call_id, name, arguments: arguments.get() });
    }
    input.extend(calls.iter().map(|call| Item::FunctionCallOutput { call_id: &call.id, output: output(call) }));
}

fn output<'a>(call: &Call<'a>) -> Content<'a, Part<'a>> {
    match call.images {
        [] => Content::Text(call.result),
        images => Content::Parts(
            [Part::InputText { text: call.result }].into_iter().chain(images.iter().map(image)).collect(),
        ),
    }
}

fn image(image: &Image) -> Part<'_> {
    Part::InputImage { image_url: DataUrl(image), detail: "auto" }
}

/// Reads all of an item but its text, which has come in deltas.
fn read_item(index: Option<u64>, item: &Value, partial: &mut PartialReply) -> Result<(), Fault> {
    let field = |name| text(&item[name]).to_owned();
    if text(&item["id"]).len() > MAX_ID_BYTES {
        return Err(Fault::new(Kind::TooLong, format!("an id of more than {MAX_ID_BYTES} bytes")));
    }
    if item["type"] == "reasoning" {
        let (id, encrypted) = (field("id"), field("encrypted_content"));
        let bytes = id.len() + encrypted.len();
        let seal = (!encrypted.is_empty()).then_some(Seal::Item { id, encrypted, next: String::new() });
        return seal.map_or(Ok(()), |seal| partial.seal(seal, bytes));
    }
    let mut bytes = 0;
    for thought in &mut partial.reply.thinking {
        if let Some(Seal::Item { next, .. }) = &mut thought.seal
            && next.is_empty()
        {
            *next = field("id");
            bytes += next.len();
        }
    }
    partial.count_sealed(bytes + field("id").len());
    if item["type"] != "function_call" {
        return Ok(());
    }
    let (id, arguments) = (field("call_id"), arguments(&item["arguments"]));
    match partial.call(index).filter(|open| open.id == id) {
        Some(_) if arguments.is_empty() => {}
        Some(open) => open.arguments = arguments,
        None => {
            let signature = item["id"].as_str().map(str::to_owned);
            partial.add_call(index, ToolCall { id, name: field("name"), arguments, signature })?;
        }
    }
    Ok(())
}

fn read_outcome(response: &Value, partial: &mut PartialReply) {
    partial.end = Some(match response["incomplete_details"]["reason"].as_str() {
        Some("content_filter") => StopReason::Refused,
        None if response["status"] != "incomplete" => StopReason::Done,
        _ => StopReason::CutOff,
    });
    let (usage, details) = (&response["usage"], &response["usage"]["input_tokens_details"]);
    partial.usage = (count(&usage["input_tokens"]) > 0).then(|| Usage {
        input: count(&usage["input_tokens"]),
        cached: count(&details["cached_tokens"]),
        cache_written: count(&details["cache_write_tokens"]),
        output: count(&usage["output_tokens"]),
    });
}
