//! The edges of the protocol. The end-to-end tests follow whole calls.

use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::json;

use super::*;
use crate::testing::{Home, direct_http};

fn name() -> CallName {
    CallName { thread: "t".into(), id: "t-1".into() }
}

fn read(mut message: Value) -> Result<Callback, String> {
    for (key, value) in [("group_id", "t"), ("id", "t-1"), ("tool_call_id", "t-1")] {
        message.as_object_mut().unwrap().entry(key).or_insert(value.into());
    }
    Callback::read(message.to_string().as_bytes(), &name(), |text| text.replace("hunter2", "[secret]"))
}

fn tool(name: &str, annotations: Value) -> Value {
    json!({"name": name, "description": "", "inputSchema": {}, "annotations": annotations})
}

/// A server below `/base`, which answers an invocation with the status in its arguments. `fields` amend its toolset.
async fn serve(home: &Home, fields: Value) -> Rap {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base = format!("http://{}/base", listener.local_addr().unwrap());
    let tools = [tool("quick", Value::Null), tool("slow", json!({"longRunning": true, "readOnly": true}))];
    let mut toolset = json!({"name": "set", "endpoint": format!("{base}/invoke"), "tools": tools});
    toolset.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let invoke = async |Json(call): Json<Value>| {
        StatusCode::from_u16(call["arguments"]["status"].as_u64().unwrap() as u16).unwrap()
    };
    let router = Router::new()
        .route("/base/.well-known/rap-toolset", get(async move || Json(toolset)))
        .route("/base/invoke", post(invoke));
    tokio::spawn(axum::serve(listener, router).into_future());
    let configs = serde_json::from_value(json!({"a": {"url": format!("{base}/")}})).unwrap();
    Rap::new(&configs, &PolicyConfig::default(), &home.path("cache"), direct_http)
}

async fn send(rap: &Rap, home: &Home, tool: &str, status: u16) -> Dispatch {
    let action = rap.prepare(tool, &json!({"status": status}).to_string(), &home.owner()).unwrap().unwrap();
    let RapRun::Later(invocation) = action.run else { panic!("{tool} is not invoked") };
    assert!(!action.intent.repeatable);
    invocation.send(&name(), "owner", "unused").await
}

#[track_caller]
fn assert_refused(dispatch: Dispatch, cause: &str) {
    assert!(matches!(&dispatch, Dispatch::Refused(output) if output.text.contains(cause)), "{dispatch:?}");
}

#[tokio::test]
async fn only_a_clear_refusal_counts_as_not_sent() {
    let home = Home::new();
    let rap = serve(&home, json!({})).await;
    assert_eq!(send(&rap, &home, "rap__a__quick", 200).await, Dispatch::Accepted(Duration::from_secs(3600)));
    assert_eq!(send(&rap, &home, "rap__a__slow", 202).await, Dispatch::Accepted(Duration::from_secs(86_400)));
    for status in [307, 401, 429, 503] {
        assert_refused(send(&rap, &home, "rap__a__quick", status).await, &status.to_string());
    }
    for status in [500, 502, 504] {
        assert!(matches!(send(&rap, &home, "rap__a__slow", status).await, Dispatch::Unconfirmed(_)));
    }
    assert_refused(send(&rap, &home, "rap__a__other", 200).await, "no tool named \"other\"");

    let specs = rap.specs(&home.owner(), &mut 1000);
    assert_eq!((&*specs[2].name, &specs[2].parameters), ("rap__a__quick", &json!({"type": "object"})));
    assert!(rap.prepare("rap__a__slow", "", &home.owner()).unwrap().unwrap().intent.read_only);
}

#[tokio::test]
async fn a_toolset_that_breaks_a_rule_gives_no_tools() {
    let quick = tool("quick", Value::Null);
    for (fields, cause) in [
        (json!({"tools": []}), "at least one tool"),
        (json!({"tools": [quick, quick]}), "given twice"),
        (json!({"tools": [quick, tool("two words", Value::Null)]}), "not allowed"),
        (json!({"tools": [quick, {"name": "bare"}]}), "missing field `description`"),
        (json!({"endpoint": "/invoke"}), "relative URL"),
    ] {
        let home = Home::new();
        let rap = serve(&home, fields).await;
        assert_refused(send(&rap, &home, "rap__a__quick", 200).await, cause);
        assert_eq!(rap.specs(&home.owner(), &mut 1000).len(), 2);
    }
}

#[test]
fn a_server_may_name_its_own_origin_or_https() {
    let config = serde_json::from_value(json!({"url": "http://localhost:3001/base"})).unwrap();
    let server = RapServer::new("a", &config, Path::new(""), direct_http);
    for (address, is_allowed) in [
        ("http://127.0.0.1:3001/invoke", true),
        ("https://tools.example/invoke", true),
        ("http://localhost:3002/invoke", false),
        ("http://tools.example:3001/invoke", false),
        ("file:///invoke", false),
    ] {
        assert_eq!(server.named_address(address).is_ok(), is_allowed, "{address}");
    }
}

#[test]
fn content_supersedes_text_and_is_masked() {
    let content = json!([{"type": "text", "text": "Error: hunter2"}, {"type": "image", "mediaType": "image/png"}]);
    let text = "Error: [secret]\n[Content of type \"image/png\" is left out.]".into();
    assert_eq!(
        read(json!({"type": "tool_result", "text": "plain", "content": content, "subscription": null, "x-new": 1})),
        Ok(Callback::Result {
            output: Output { text, failed: true, untrusted: true, pictures: Vec::new() },
            subscribes: false
        })
    );
}

#[test]
fn a_callback_that_is_malformed_or_about_another_call_is_refused() {
    for (message, cause) in [
        (json!({"type": "tool_result"}), "needs `text` or `content`"),
        (json!({"type": "tool_result", "text": "", "id": "t-2"}), "those of the invocation"),
        (json!({"type": "subscription_event", "text": "", "tool_call_id": "t-2"}), "those of the invocation"),
        (json!({"type": "view_update", "group_id": "other"}), "those of the invocation"),
        (json!({"type": "oauth", "auth_url": "javascript:alert(1)"}), "must be https"),
        (json!({"type": "user_choice", "prompt": "", "choices": [], "default": 0, "response_url": ""}), "1 to 16"),
        (json!({"type": "novel"}), "unknown variant"),
    ] {
        assert!(read(message.clone()).is_err_and(|error| error.contains(cause)), "{message}");
    }
}

#[test]
fn fuzzed_callbacks_are_bounded_and_never_pass_for_our_own_words() {
    let content = json!([{"type": "text", "text": "built"}, {"type": "image", "mediaType": "image/png"}]);
    let samples = [
        json!({"type": "tool_result", "group_id": "t", "id": "t-1", "content": content, "subscription": true}),
        json!({"type": "subscription_event", "group_id": "t", "tool_call_id": "t-1", "text": "red", "final": true}),
        json!({"type": "oauth", "group_id": "t", "id": "t-1", "auth_url": "https://example.com/in?a=b"}),
        json!({
            "type": "user_choice", "group_id": "t", "id": "t-1", "prompt": "Which?", "choices": ["this", "that"],
            "default": 1, "response_url": "https://example.com/chosen",
        }),
    ];
    let check = |body: &[u8]| {
        let Ok(callback) = Callback::read(body, &name(), |text| text) else { return false };
        match callback {
            Callback::Result { output, .. } => assert!(output.untrusted && !output.text.is_empty()),
            Callback::SignIn(address) => {
                assert!(address.starts_with("https://") && !address.contains(['>', ' ', '\n']))
            }
            Callback::Choice { choice, .. } => {
                assert!(choice.default < choice.options.len() && !choice.options.concat().contains('\n'));
            }
            Callback::Event { .. } | Callback::View => {}
        }
        true
    };
    fuzzer::json(&samples, |message| check(message.to_string().as_bytes()));
    let texts = samples.map(|sample| sample.to_string());
    fuzzer::bytes(&texts.each_ref().map(String::as_bytes), check);
}

#[test]
fn fuzzed_toolsets_are_read_or_refused() {
    let config = serde_json::from_value(json!({"url": "http://localhost:3001"})).unwrap();
    let server = RapServer::new("a", &config, Path::new(""), direct_http);
    let tools = [tool("quick", Value::Null), tool("slow", json!({"longRunning": true}))];
    fuzzer::json(&[json!({"name": "set", "endpoint": "http://localhost:3001/invoke", "tools": tools})], |toolset| {
        let Ok(_) = server.read_toolset(toolset.to_string().as_bytes()) else { return false };
        let endpoint = url::Url::parse(toolset["endpoint"].as_str().unwrap()).unwrap();
        assert!(endpoint.scheme() == "https" || endpoint.port() == Some(3001));
        true
    });
}
