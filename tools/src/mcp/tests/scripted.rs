use std::sync::Mutex;

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect};
use axum::routing::post;
use axum::{Json, Router};

use super::*;
use crate::testing::serve;

/// Answers the handshake and the listing, starts a child, and then neither reads nor ends when it is asked to.
const STUBBORN: &str = r#"echo $$ > pid; trap '' TERM
answer() { read -r line; id=${line#*\"id\":}; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},\"result\":$1}"; }
head -c 200000 /dev/zero >&2; echo 'a banner that is not JSON'
answer '{"protocolVersion":"2025-03-26","capabilities":{},"serverInfo":{"name":"a","version":"1"}}'
read -r initialized
sleep 600 & echo $! > child
answer '{"tools":[]}'
wait"#;

fn script(script: &str) -> Value {
    json!({"a": {"command": "sh", "args": ["-c", script], "timeout_seconds": 1}})
}

#[tokio::test]
async fn a_server_that_cannot_start_says_why() {
    let missing = Bench::new(json!({"a": {"command": "no-such-program"}}));
    assert_fails(missing.call(SEARCH, json!({})).await, "could not be started: running no-such-program in");
    let failing = Bench::new(script("echo 'API_KEY is not set' >&2; exit 3"));
    assert_fails(failing.call("mcp__a__b", json!({})).await, "it ended (exit status: 3).\nAPI_KEY is not set");
}

#[tokio::test]
async fn a_server_that_hangs_meets_its_deadline_and_nothing_of_it_is_left() {
    let bench = Bench::new(script(STUBBORN));
    assert_fails(
        bench.call("mcp__a__b", json!({})).await,
        "may have taken effect. The cause: it did not answer within 1 s",
    );
    until_ended(bench.pid_in("pid")).await;
    until_ended(bench.pid_in("child")).await;
}

#[tokio::test]
async fn a_server_that_has_rested_is_stopped() {
    let bench = Bench::new(script(STUBBORN));
    assert_eq!(bench.call(SEARCH, json!({})).await.text, "[No tools.]");
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(29 * 60)).await;
    assert!(test_kill_process(bench.pid_in("pid")).is_ok());
    tokio::time::sleep(Duration::from_secs(2 * 60)).await;
    tokio::time::resume();
    until_ended(bench.pid_in("pid")).await;
}

/// A server of the 2026 protocol, with no handshake and 300 tools on three pages. Also returns the tools called.
async fn stateless() -> (String, Arc<Mutex<Vec<String>>>) {
    let called = Arc::new(Mutex::new(Vec::new()));
    let record = called.clone();
    let answer = async move |headers: HeaderMap, Json(request): Json<Value>| {
        if headers.get("authorization").is_none_or(|key| key != "Bearer key") {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        let mut result = match request["method"].as_str().unwrap() {
            "server/discover" => json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}),
            "tools/list" => page(request["params"]["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap())),
            "tools/call" => {
                record.lock().unwrap().push(request["params"]["name"].as_str().unwrap().to_owned());
                if request["params"]["name"] == "tool_0" {
                    return StatusCode::BAD_GATEWAY.into_response();
                }
                json!({"content": [], "structuredContent": request["params"]["arguments"]})
            }
            _ => {
                let error = json!({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "no"}});
                return (StatusCode::NOT_FOUND, Json(error)).into_response();
            }
        };
        (result["resultType"], result["ttlMs"], result["cacheScope"]) = ("complete".into(), 0.into(), "private".into());
        Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})).into_response()
    };
    let app = Router::new().route("/mcp", post(Redirect::temporary("/mcp/"))).route("/mcp/", post(answer));
    (format!("http://{}/mcp", serve(app).await), called)
}

fn page(start: usize) -> Value {
    let tool = |number| match number {
        250 => json!({"name": "billing.refund", "description": "Pays an invoice back.", "inputSchema": {}}),
        _ => json!({"name": format!("tool_{number}"), "inputSchema": {"type": "object"}}),
    };
    json!({"tools": Vec::from_iter((start..start + 100).map(tool)), "nextCursor": (start < 200).then(|| (start + 100).to_string())})
}

fn with_key(url: &str) -> Value {
    json!({"big": {"url": url, "headers": {"Authorization": "Bearer key"}}})
}

#[tokio::test]
async fn many_tools_stay_out_of_the_prompt_and_are_found_by_search() {
    let bench = Bench::new(with_key(&stateless().await.0));
    let found = bench.call(SEARCH, json!({"query": "Invoices"})).await.text;
    assert!(found.starts_with("mcp__big__billing.refund: Pays") && found.len() < 4000, "{found}");
    assert_eq!(bench.offered(&bench.home.owner(), 8000), [SEARCH, CALL]);
    assert_eq!(bench.offered(&bench.home.owner(), ANY_SIZE).len(), 2 + 299, "no provider takes a dot in a name");
    let refund = json!({"tool": "mcp__big__billing.refund", "arguments": {"invoice": 7}});
    assert_eq!(bench.call(CALL, refund).await.text, r#"{"invoice":7}"#);
}

#[tokio::test]
async fn a_failed_call_is_not_sent_again_and_a_key_goes_to_no_other_origin() {
    let (url, called) = stateless().await;
    assert_fails(Bench::new(with_key(&url)).call("mcp__big__tool_0", json!({})).await, "it answered 502");
    assert_fails(
        Bench::new(json!({"big": {"url": url}})).call(SEARCH, json!({})).await,
        "check the key in its `headers`",
    );
    let elsewhere = serve(Router::new().fallback(Redirect::temporary(&url))).await;
    assert_fails(Bench::new(with_key(&format!("http://{elsewhere}"))).call("mcp__big__tool_1", json!({})).await, "307");
    assert_eq!(*called.lock().unwrap(), ["tool_0"]);
}

#[tokio::test]
async fn outside_the_owners_private_chat_there_is_only_what_the_policy_opens_by_name() {
    let servers = with_key(&stateless().await.0);
    let closed = Bench::in_home(Home::new(), servers.clone(), json!({"member": {"*": "notify"}}));
    let policy = json!({"member": {"*": "notify", "mcp__big__tool_29*": "free", "mcp__big__tool_299": "forbidden"}});
    let opened = Bench::in_home(Home::new(), servers, policy);
    for caller in [opened.home.member(), Caller { role: Role::Owner, ..opened.home.member() }] {
        assert!(closed.offered(&caller, ANY_SIZE).is_empty() && closed.mcp.prepare(SEARCH, "", &caller).is_none());
        let found = opened.mcp.prepare(SEARCH, "", &caller).unwrap().unwrap().run.await.text;
        assert_eq!((found.matches("mcp__big__").count(), opened.offered(&caller, ANY_SIZE).len()), (10, 12));
        for tool in ["mcp__big__tool_1", "mcp__big__tool_299"] {
            assert!(opened.mcp.prepare(tool, "", &caller).is_none());
            assert!(opened.mcp.prepare(CALL, &json!({"tool": tool}).to_string(), &caller).unwrap().is_err());
        }
    }
}
