//! A provider's table, as people write it.

use reqwest::Method;
use secrecy::ExposeSecret;
use serde_json::json;

use super::provider;
use crate::PRESETS;

#[test]
fn a_preset_needs_only_its_name_and_a_key() {
    for preset in PRESETS.iter().filter(|preset| preset.name != "azure") {
        let provider = provider(&preset.name.to_uppercase(), json!({ "api_key": " sk-key\n" })).unwrap();
        let request = provider.request(Method::GET, "models", 0).build().unwrap();
        assert_eq!(request.url().as_str(), format!("{}/models", preset.base_url));
        assert!(request.headers().values().any(|value| value == "sk-key" || value == "Bearer sk-key"));
        assert_eq!(provider.price("unlisted").is_some(), preset.local);
    }
}

#[test]
fn an_address_works_as_it_is_copied() {
    let cases = [
        ("openai-compatible", "http://h/v1/chat/completions/ ", "http://h/v1/chat/completions"),
        ("LM Studio", "http://h:1234", "http://h:1234/v1/chat/completions"),
        ("anthropic", "https://h/anthropic", "https://h/anthropic/v1/messages"),
        ("azure", "https://h/openai/v1/?api-version=1", "https://h/openai/v1/chat/completions?api-version=1"),
        ("gemini", "https://h", "https://h/v1beta/models/m:streamGenerateContent?alt=sse"),
    ];
    for (kind, base_url, expected) in cases {
        let provider = provider("mine", json!({ "kind": kind, "base_url": base_url })).unwrap();
        let request = provider.request(Method::POST, &provider.format.wire().path("m"), 0).build().unwrap();
        assert_eq!(request.url().as_str(), expected);
    }
}

#[test]
fn a_mistake_names_its_setting_and_no_secret() {
    let cases = [
        ("deepsek", json!({}), "no preset is called"),
        ("azure", json!({}), "base_url"),
        ("groq", json!({ "api_key": "secret\nkey" }), "the key contains a line break"),
        ("groq", json!({ "headers": { "X Y": "secret" } }), "not a valid header name"),
        ("groq", json!({ "price": { "input": -1, "output": 1 } }), "negative"),
    ];
    for (name, table, complaint) in cases {
        let error = provider(name, table).err().unwrap().to_string();
        assert!(error.contains(complaint) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn a_whole_answer_has_an_hour_or_longer_for_a_slow_model() {
    let minutes = |name, table| provider(name, table).unwrap().deadlines.whole.as_secs() / 60;
    assert_eq!(minutes("groq", json!({ "first_token_seconds": 1, "stall_seconds": 1 })), 60);
    assert_eq!(minutes("ollama", json!({})), 300);
}

#[test]
fn a_proxys_password_is_a_secret() {
    let provider = provider("groq", json!({ "api_key": "key", "proxy": "http://me:word@host" })).unwrap();
    assert_eq!(Vec::from_iter(provider.secrets().map(|it| it.expose_secret().to_owned())), ["key", "word"]);
}
