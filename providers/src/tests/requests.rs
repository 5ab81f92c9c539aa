//! What is sent, for transcripts of every shape.

use std::collections::HashSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{outside_data, provider};
use crate::adapt::{Target, Turn, adapt};
use crate::provider::{Model, Omit, Provider};
use crate::{Image, Message, Reply, Request, Seal, Thinking, Thought, ToolCall, ToolResult, ToolSpec, UserMessage};

const OWN: &str = "own/model";

/// With blank texts, clashing ids, malformed arguments, and results that are lost or stray.
fn messy_transcript(seed: u64) -> Vec<Message> {
    let mut random = Rng::with_seed(seed);
    let mut pick = |choices: &[&str]| random.choice(choices).unwrap().to_string();
    let mut messages = Vec::new();
    for _ in 0..seed % 12 {
        let (text, author) = (pick(&["", " \n", "words"]), pick(&[OWN, "other/model"]));
        let images = vec![Image { media_type: "image/png".into(), base64: "AA==".into() }; pick(&["", "", "1"]).len()];
        let ids = ["", "a", "functions.look:0"];
        match &*pick(&["user", "reply", "reply", "result"]) {
            "user" => messages.push(Message::User(UserMessage { text, images, ..UserMessage::default() })),
            "result" => messages.push(Message::Result(ToolResult {
                call_id: pick(&ids),
                text,
                images,
                ..ToolResult::default()
            })),
            _ => {
                let calls = Vec::from_iter((0..pick(&["", "1", "22"]).len()).map(|at| ToolCall {
                    id: pick(&ids),
                    name: pick(&["look", "", "看 it"]),
                    arguments: pick(&["{}", "[1]", "{\"cut"]),
                    signature: Some(format!("fc_{at} by {author}")),
                }));
                let next = pick(&["msg_1", &format!("fc_0 by {author}")]);
                let item = Seal::Item { id: "rs_1".into(), encrypted: format!("by {author}"), next };
                let seals = [item, Seal::ReasoningContent, Seal::Signature(format!("by {author}"))];
                let thinking = seals.map(|seal| Thought { text: format!("by {author}"), seal: Some(seal) }).into();
                messages.push(Message::Assistant(Reply { author, text, calls, thinking }));
            }
        }
    }
    messages
}

fn body(provider: &Provider, name: &str, messages: &[Message], thinking: Option<Thinking>) -> Value {
    let tools = [ToolSpec { name: "look", description: "Looks.", parameters: &json!({}) }];
    let request =
        Request { system: "Be brief.", tools: &tools, messages, cache_key: "chat", thinking, ..Request::default() };
    serde_json::from_slice(&provider.body(Model { id: OWN, name }, &request, Omit::default()).unwrap()).unwrap()
}

fn preset(name: &str) -> Provider {
    provider(name, json!({})).unwrap()
}

#[test]
fn any_transcript_becomes_a_valid_prompt() {
    for seed in 0..2000 {
        let messages = messy_transcript(seed);
        let target = Target {
            model: OWN,
            thinking: true,
            images: true,
            images_in_results: seed % 2 == 0,
            alternating_roles: seed % 5 == 0,
        };
        let turns = adapt(&Request { messages: &messages, ..Request::default() }, target).turns;
        let mut ids = HashSet::new();
        // A user, an answer, or a turn with calls.
        let mut roles = String::new();
        for turn in &turns {
            match turn {
                Turn::User { text, .. } => roles.push(if text.trim().is_empty() { '!' } else { 'u' }),
                Turn::Assistant { text, calls, .. } if calls.is_empty() => {
                    roles.push(if text.trim().is_empty() { '!' } else { 'a' });
                }
                Turn::Assistant { calls, .. } => {
                    roles.push('c');
                    for call in calls {
                        assert!(!call.id.is_empty() && ids.insert(&call.id) && call.arguments.get() == "{}", "{seed}");
                        assert!(!call.name.is_empty() && call.name.is_ascii() && !call.result.trim().is_empty());
                    }
                }
            }
        }
        let forbidden = if target.alternating_roles { &["!", "aa", "ac", "uu", "cu"][..] } else { &["!", "aa", "ac"] };
        assert!(roles.starts_with('u') && !roles.ends_with('a'), "{seed}: {roles}");
        assert!(!forbidden.iter().any(|pair| roles.contains(pair)), "{seed}: {roles}");
    }
}

#[test]
fn no_format_shows_a_model_the_thinking_of_another() {
    for provider in ["deepseek", "openai", "anthropic", "gemini"].map(preset) {
        let sent =
            String::from_iter((0..200).map(|seed| body(&provider, "m", &messy_transcript(seed), None).to_string()));
        assert!(sent.contains("by own/model") && !sent.contains("by other/model"), "{}", provider.name);
    }
}

#[test]
fn a_growing_transcript_keeps_its_prefix() {
    for (name, field) in [("deepseek", "messages"), ("openai", "input"), ("gemini", "contents")] {
        let provider = preset(name);
        for seed in 0..200 {
            let mut messages = [messy_transcript(seed), vec![Message::user("And now?")]].concat();
            let before = body(&provider, "m", &messages, None);
            messages.push(Message::Assistant(Reply { text: "Yes".into(), ..Reply::default() }));
            messages.extend(messy_transcript(seed + 7));
            let after = body(&provider, "m", &messages, None);
            assert!(after[field].as_array().unwrap().starts_with(before[field].as_array().unwrap()), "{name} {seed}");
        }
    }
}

#[test]
fn caching_is_on_without_a_setting() {
    let answer = Message::Assistant(Reply { text: "b".into(), ..Reply::default() });
    let messages = [Message::user("a"), answer.clone(), Message::user("c"), answer, Message::user("e")];
    let claude = body(&preset("anthropic"), "claude-sonnet-5", &messages, None);
    let is_marked = |block: &Value| block["cache_control"] == json!({ "type": "ephemeral" });
    let marks = Vec::from_iter((0..5).map(|at| is_marked(&claude["messages"][at]["content"][0])));
    assert!(is_marked(&claude["system"][0]) && marks == [false, false, true, false, true]);
    assert!(is_marked(&body(&preset("openrouter"), "anthropic/claude-sonnet-5", &messages, None)));
    let key = |messages| body(&preset("openai"), "gpt-5", messages, None)["prompt_cache_key"].take();
    assert!(key(&messages).is_string() && key(&messages) == key(&messages[..1]));
}

#[test]
fn a_thinking_level_is_put_in_each_models_words() {
    let cases = [
        ("anthropic", "claude-haiku-4-5", "/thinking", json!({ "type": "enabled", "budget_tokens": 2048 })),
        ("anthropic", "claude-opus-4-8", "/output_config/effort", json!("low")),
        ("gemini", "gemini-2.5-pro", "/generationConfig/thinkingConfig/thinkingBudget", json!(2048)),
        ("gemini", "gemini-3.5-flash", "/generationConfig/thinkingConfig/thinkingLevel", json!("low")),
        ("openai", "gpt-5", "/reasoning/effort", json!("low")),
        ("deepseek", "deepseek-v4-pro", "/thinking/type", json!("enabled")),
        ("dashscope", "qwen-plus", "/enable_thinking", json!(true)),
    ];
    for (name, model, place, expected) in cases {
        assert_eq!(body(&preset(name), model, &[], Some(Thinking::Low)).pointer(place), Some(&expected), "{model}");
        assert_eq!(body(&preset(name), model, &[], None).pointer(place), None, "{model}");
    }
}

#[test]
#[ignore = "needs OpenAI's spec in STEADYCLAW_TEST_DATA"]
fn requests_to_openai_match_its_schema() {
    let path = outside_data("openai-openapi/openapi.json");
    let mut spec: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    loosen(&mut spec);
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("openai.json", spec).unwrap();
    for (format, name) in [("chat-completions", "CreateChatCompletionRequest"), ("responses", "CreateResponse")] {
        let schema = compiler.compile(&format!("openai.json#/components/schemas/{name}"), &mut schemas).unwrap();
        let openai = provider("openai", json!({ "format": format, "max_output_tokens": 5 })).unwrap();
        let levels = [None, Some(Thinking::Off), Some(Thinking::Low), Some(Thinking::Medium), Some(Thinking::High)];
        for seed in 0..120 {
            let mut body = body(&openai, "gpt-5", &messy_transcript(seed), levels[seed as usize % levels.len()]);
            schemas.validate(&body, schema).unwrap_or_else(|error| panic!("{error:#}\n{body:#}"));
            body["tools"][0]["type"] = "misspelt".into();
            assert!(schemas.validate(&body, schema).is_err());
        }
    }
}

/// The published schema's `oneOf` branches overlap, so that a plain message matches two, and it uses an older draft's
/// `$recursiveAnchor`.
fn loosen(schema: &mut Value) {
    if let Some(fields) = schema.as_object_mut() {
        fields.remove("$recursiveAnchor");
        if let Some(branches) = fields.remove("oneOf") {
            fields.insert("anyOf".into(), branches);
        }
        fields.values_mut().for_each(loosen);
    }
    schema.as_array_mut().into_iter().flatten().for_each(loosen);
}
