//! Damaged streams, errors and schemas.

use std::collections::HashSet;
use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use super::provider;
use super::streams::{framed, gist, read_in_pieces};
use crate::Format::{self, Anthropic, ChatCompletions, Gemini, Responses};
use crate::adapt::{Target, adapt};
use crate::fault::Fault;
use crate::provider::{Model, Omit};
use crate::{Message, Reply, Request, ToolSpec};

/// A format's preset, its stream, and its answer when it does not stream.
const SAMPLES: [(Format, &str, &str, &str); 4] = [
    (
        ChatCompletions,
        "openrouter",
        r#"{"choices":[{"delta":{"reasoning_details":[{"type":"reasoning.text","index":0,"text":"Hm","signature":"S"}]}}]}
        {"choices":[{"delta":{"content":"<think>1 < 2</think> 你好","reasoning_content":"so"}}]}
        {"choices":[{"delta":{"tool_calls":[{"index":0,"id":"a","function":{"name":"look","arguments":"{\"x\":"}}]}}]}
        {"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"1}"}},{"id":"b","function":{"name":"c"}}]}}]}
        {"choices":[{"finish_reason":"tool_calls"}],"usage":{"prompt_tokens":9,"completion_tokens":2,"cost":0.5}}"#,
        r#"{"choices":[{"message":{"content":[{"text":"a","thinking":[{"text":"b"}]}]}}],"usage":{"prompt_tokens":9}}"#,
    ),
    (
        Responses,
        "openai",
        r#"{"type":"response.reasoning_summary_text.delta","delta":"Hm"}
        {"type":"response.output_item.done","item":{"type":"reasoning","id":"rs_1","encrypted_content":"E"}}
        {"type":"response.output_text.delta","delta":"你好"}
        {"type":"response.output_item.added","output_index":1,"item":{"type":"function_call","id":"fc","call_id":"a","name":"look"}}
        {"type":"response.function_call_arguments.delta","output_index":1,"delta":"{}"}
        {"type":"response.completed","response":{"status":"completed","usage":{"input_tokens":9,"output_tokens":2}}}"#,
        r#"{"output":[{"type":"message","content":[{"type":"output_text","text":"a"}]},{"type":"function_call","name":"c"}]}"#,
    ),
    (
        Anthropic,
        "anthropic",
        r#"{"type":"message_start","message":{"usage":{"input_tokens":5,"cache_read_input_tokens":90}}}
        {"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":"Hm"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"signature_delta","signature":"S"}}
        {"type":"content_block_delta","index":1,"delta":{"type":"text_delta","text":"你好"}}
        {"type":"content_block_start","index":2,"content_block":{"type":"tool_use","id":"a","name":"look","input":{}}}
        {"type":"content_block_delta","index":2,"delta":{"type":"input_json_delta","partial_json":"{}"}}
        {"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":9,"cache_creation_input_tokens":7}}
        {"type":"message_stop"}"#,
        r#"{"stop_reason":"end_turn","content":[{"type":"redacted_thinking","data":"R"},{"type":"text","text":"a"}]}"#,
    ),
    (
        Gemini,
        "gemini",
        r#"{"candidates":[{"content":{"parts":[{"text":"Hm","thought":true},{"text":"你好","thoughtSignature":"S"}]}}]}
        {"candidates":[{"content":{"parts":[{"functionCall":{"name":"look","args":{"x":1}},"thoughtSignature":"T"}]}}]}
        {"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":9,"thoughtsTokenCount":2}}"#,
        r#"[{"candidates":[{"finishReason":"MAX_TOKENS","content":{"parts":[{"text":"a"}]}}]}]"#,
    ),
];

#[test]
fn fuzz_the_bytes_of_a_response_mean_the_same_however_they_are_cut() {
    for (format, _, events, whole) in SAMPLES {
        let stream = framed(events);
        fuzzer::bytes(&[stream.as_bytes(), stream.replace('\n', "\r\n").as_bytes(), whole.as_bytes()], |response| {
            let read = |size: usize| read_in_pieces(format, response, || size).map(|got| (gist(&got), got.usage));
            let at_once = read(usize::MAX);
            assert_eq!(read(7), at_once);
            at_once.is_ok()
        });
    }
}

#[test]
fn fuzz_whatever_reply_is_read_can_be_stored_and_sent_back() {
    for (format, preset, events, whole) in SAMPLES {
        let provider = provider(preset, json!({})).unwrap();
        assert_eq!(read_in_pieces(format, framed(events).as_bytes(), || 9).unwrap().reply.calls[0].name, "look");
        let parsed = |json| serde_json::from_str::<Value>(json).unwrap();
        let samples =
            [json!({ "events": Vec::from_iter(events.lines().map(parsed)) }), json!({ "whole": parsed(whole) })];
        fuzzer::json(&samples, |input| {
            let response = match input["events"].as_array() {
                Some(events) => events.iter().map(|event| format!("data: {event}\n\n")).collect(),
                None => input["whole"].to_string(),
            };
            let Ok(got) = read_in_pieces(format, response.as_bytes(), || usize::MAX) else { return false };
            let mut ids = HashSet::new();
            assert!(got.reply.calls.iter().all(|call| !call.id.is_empty() && ids.insert(&call.id)));
            let messages = [Message::Assistant(Reply { author: "own/m".into(), ..got.reply })];
            assert_eq!(serde_json::from_value::<Message>(json!(messages[0])).unwrap(), messages[0]);
            let request = Request { messages: &messages, ..Request::default() };
            let body = provider.body(Model { id: "own/m", name: "m" }, &request, Omit::default()).unwrap();
            serde_json::from_slice::<serde::de::IgnoredAny>(&body).unwrap();
            true
        });
    }
}

#[test]
fn fuzz_an_error_is_told_on_one_short_line_without_the_key() {
    const KEY: &str = "sk-the-key";
    let provider = provider("groq", json!({ "api_key": KEY })).unwrap();
    let samples = [
        json!({"error": {"code": 429, "message": "Request too large for m (TPM): Limit 8,000", "details": [{"retryDelay": "7s"}]}}),
        json!([{"error": {"metadata": {"raw": "maximum context length is 8192 tokens"}, "status_code": 400}}]),
        json!({"response": {"error": {"message": format!("Incorrect API key: {KEY}"), "input": ["a"]}}}),
    ];
    let check = |body: &str| {
        let headers = HeaderMap::from_iter(body.parse().map(|value| (reqwest::header::RETRY_AFTER, value)));
        for fault in [Fault::from_event(body), Fault::from_response(400, &headers, body)] {
            let told = provider.describe(&fault);
            assert!(told.chars().count() < 500 && !told.contains(KEY) && !told.contains(char::is_control), "{told}");
            assert!(fault.retry_after <= Some(Duration::from_secs(3600)) && fault.window().is_none_or(|it| it >= 256));
        }
    };
    fuzzer::json(&samples, |body| check(&body.to_string()));
    fuzzer::text(&[&samples[0].to_string(), &samples[2].to_string(), "1.5", "Wed, 21 Oct 2099 07:28:00 GMT"], check);
}

#[test]
fn fuzz_any_tool_gets_a_name_and_a_schema_that_services_take() {
    let branch = json!({"properties": {"a": {"anyOf": [{"type": "string"}]}, "b": {"type": "integer"}}});
    let schema = json!({"$defs": {"x": branch}, "oneOf": [{"$ref": "#/$defs/x"}, branch], "properties": {"b": {}}});
    fuzzer::json(&[json!({"name": "billing.refund", "schema": schema})], |tool| {
        let name = tool["name"].as_str().unwrap_or_default();
        let tools = [ToolSpec { name, description: "", parameters: &tool["schema"] }];
        let target =
            Target { model: "own/m", thinking: true, images: true, images_in_results: true, alternating_roles: false };
        let tool = adapt(&Request { tools: &tools, ..Request::default() }, target).tools.remove(0);
        assert!((1..=64).contains(&tool.name.len()));
        assert!(tool.name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)));
        assert!(tool.parameters["type"] == "object" && tool.parameters["properties"].is_object());
        assert!(tool.parameters.get("oneOf").is_none());
    });
}
