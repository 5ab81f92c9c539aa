//! The gateway's door: pairing, tokens, other sites and limits.

mod browser;
mod chat;
mod pages;

use futures_util::StreamExt;
use reqwest::Method;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::device::refusal;
use crate::world::{World, contents};

#[tokio::test]
async fn every_route_refuses_a_missing_a_wrong_and_a_revoked_token() {
    let world = World::started().await;
    let (revoked, visitor) = (world.pair("phone").await, world.visitor().await);
    let mut guesser = visitor.clone();
    guesser.token = Some("sc_guess".into());
    let index = revoked.get("/api").await;
    world.cli(&["devices", "revoke", "Phone"]).await;

    let mut open = Vec::new();
    for route in index["routes"].as_array().unwrap() {
        let (method, path) = (route["method"].as_str().unwrap(), route["path"].as_str().unwrap());
        if route["access"] == "open" {
            open.push(path);
            continue;
        }
        let path = Vec::from_iter(path.split('/').map(|part| if part.starts_with('{') { "1" } else { part })).join("/");
        let expected: &[u16] = if route["access"] == "token" { &[401] } else { &[401, 403, 404] };
        for client in [&visitor, &guesser, &revoked] {
            let request = client.request(method.parse().unwrap(), &path);
            let (status, _) = refusal(if method == "GET" { request } else { request.json(&json!({})) }).await;
            assert!(expected.contains(&status), "{method} {path}: {status}");
        }
    }
    assert_eq!(open, ["/healthz", "/pair", "/", "/app/{file}"]);
    assert_eq!(refusal(visitor.request(Method::GET, "/no/such/route")).await.0, 401);
    assert_eq!(visitor.get("/healthz").await["status"], "ok");
}

#[tokio::test]
async fn a_code_works_once_however_it_is_typed_and_no_secret_is_stored() {
    let world = World::started().await;
    let visitor = world.visitor().await;
    let invitation = world.json(&["devices", "pair"]).await;
    let (code, url) = (invitation["code"].as_str().unwrap(), invitation["url"].as_str().unwrap());
    let linked = url.strip_prefix(&format!("{}/#pair=", visitor.url)).unwrap();
    let typed = format!(" {}-{} ", &code[..4], code[4..].to_lowercase());
    let paired = visitor.post("/pair", json!({ "code": typed, "name": "my\nphone" })).await;
    for used in [code, linked] {
        assert_eq!(refusal(visitor.request(Method::POST, "/pair").json(&json!({ "code": used }))).await.0, 401);
    }
    assert_eq!(world.json(&["devices", "list"]).await[0]["name"], "myphone");
    let kept = contents(&world.home()) + &world.log();
    assert!(!kept.contains(paired["token"].as_str().unwrap()) && !kept.contains(code));
}

#[tokio::test]
async fn a_flood_of_wrong_codes_is_stopped_and_the_owner_still_gets_in() {
    let world = World::started().await;
    let visitor = world.visitor().await;
    let invitation = world.json(&["devices", "pair"]).await;
    let attempt = |code: &str| refusal(visitor.request(Method::POST, "/pair").json(&json!({ "code": code })));
    for _ in 0..10 {
        assert_eq!(attempt("AAAAAAAA").await.0, 401);
    }
    assert_eq!(attempt(invitation["code"].as_str().unwrap()).await.0, 429);
    let (_, linked) = invitation["url"].as_str().unwrap().split_once("#pair=").unwrap();
    visitor.post("/pair", json!({ "code": linked })).await;
    world.pair("with a new code").await;
}

#[tokio::test]
async fn other_sites_are_refused_and_the_owners_proxy_is_not() {
    let world = World::new();
    world.set("gateway.url", "'https://claw.example'");
    let world = world.running().await;
    let device = world.pair("laptop").await;
    let index = |name, value| device.request(Method::GET, "/api").header(name, value);
    assert_eq!(refusal(index("host", "rebound.example")).await.0, 403);
    assert_eq!(refusal(index("origin", "https://other.example")).await.0, 403);
    assert_eq!(
        index("host", "claw.example").header("origin", "https://claw.example").send().await.unwrap().status(),
        200
    );
    assert_has!(world.cli(&["devices", "pair"]).await, "https://claw.example/#pair=");
}

#[tokio::test]
async fn bad_requests_get_errors_of_one_shape() {
    let world = World::started().await;
    let device = world.pair("laptop").await;
    let pair =
        |body: String| device.request(Method::POST, "/pair").header("content-type", "application/json").body(body);
    assert_eq!(refusal(pair("{".into())).await.0, 400);
    assert_has!(refusal(pair("{}".into())).await.1, "missing field `code`");
    assert_eq!(refusal(pair(" ".repeat(5000))).await.0, 413);
    assert_eq!(refusal(pair(" ".repeat(30_000_000))).await.0, 413);
    let unmeasured = futures_util::stream::repeat_with(|| std::io::Result::Ok(" ")).take(5000);
    assert_eq!(refusal(pair(String::new()).body(reqwest::Body::wrap_stream(unmeasured))).await.0, 413);
    assert_eq!(refusal(device.request(Method::GET, "/pair")).await.0, 405);
    assert_eq!(refusal(device.request(Method::GET, "/no/such/route")).await.0, 404);
}

#[tokio::test]
async fn a_connection_over_the_limit_is_closed_and_chat_goes_on() {
    let world = World::started().await;
    let visitor = world.visitor().await;
    let mut connections = Vec::new();
    for _ in 0..=512 {
        connections.push(TcpStream::connect(visitor.url.trim_start_matches("http://")).await.unwrap());
    }
    assert_eq!(connections[512].read(&mut [0]).await.unwrap(), 0);
    assert!(connections[511].try_read(&mut [0]).is_err(), "it is still open");
    world.owner().exchange("hello", "hello").await;
    drop(connections);
    world.owner().exchange("again", "again").await;
    visitor.get("/healthz").await;
}

#[tokio::test]
async fn with_the_gateways_port_taken_chat_goes_on_and_status_says_so() {
    let (world, squatter) = (World::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    world.set("gateway.listen", &format!("'{}'", squatter.local_addr().unwrap()));
    let world = world.running().await;
    world.owner().exchange("hello", "hello").await;
    world.wait_for_status(|status| status["gateway"]["trouble"].is_string()).await;
    assert_has!(world.cli(&["status"]).await, "change gateway.listen");
}

#[tokio::test]
async fn a_token_outlives_the_daemon_and_a_code_runs_out() {
    let mut world = World::started().await;
    let device = world.pair("laptop").await;
    let invitation = world.json(&["devices", "pair"]).await;
    world.env.insert("STEADYCLAW_CLOCK_SHIFT_MS", (11 * 60_000).to_string());
    world.restart().await;
    let device = device.at(&world).await;
    device.get("/api").await;
    assert_eq!(refusal(device.request(Method::POST, "/pair").json(&invitation)).await.0, 401);
}
