//! Each fake engine refuses a request that the real one would.

use std::collections::HashMap;

use axum::http::HeaderMap;
use axum::routing::post;
use axum::{Json, extract};
use serde_json::Value;

use super::*;

const QUERY: &str = "thé & \"milk\" #1";
const FOUND: &str = "Tea & milk\nhttps://example.com/tea?a=1&b=2\nHow to brew it.";

async fn search(mut engine: Value, app: Router) -> Output {
    engine["base_url"] = format!("http://{}/", serve(app).await).into();
    let config = serde_json::from_value(json!({"search": engine})).unwrap();
    let tool = web_tools(&config, direct_http).pop().unwrap();
    let output = tool.prepare(&json!({"query": QUERY}).to_string(), &Home::new().member()).unwrap().run.await;
    assert!(output.untrusted);
    output
}

fn fields(encoded: &str) -> HashMap<String, String> {
    url::form_urlencoded::parse(encoded.as_bytes()).into_owned().collect()
}

fn hit(snippet_key: &str) -> Value {
    json!([{"title": "Tea & milk", "url": "https://example.com/tea?a=1&b=2", snippet_key: "How to\n brew it."}])
}

async fn duckduckgo(status: StatusCode, page: &'static str) -> Output {
    let answer = move |form: String| async move {
        assert_eq!(fields(&form)["q"], QUERY);
        (status, Html(page))
    };
    search(json!({"kind": "duckduckgo"}), Router::new().route("/html/", post(answer))).await
}

#[tokio::test]
async fn duckduckgo_gives_results_without_adverts_or_its_click_counter() {
    let page = r#"<div class="result results_links result--ad"><a class="result__a" href="https://ad.example">Buy</a>
        <a class="result__snippet">Cheap</a></div>
        <div class="result results_links web-result "><h2 class="result__title"><a rel="nofollow" class="result__a"
        href="//duckduckgo.com/l/?uddg=https%3A%2F%2Fexample.com%2Ftea%3Fa%3D1%26b%3D2&amp;rut=1"><b>Tea</b> &amp; milk</a>
        </h2><a class="result__url">example.com</a><a class="result__snippet">How to <b>brew</b> it.</a></div>
        <div class="result web-result"><a class="result__a" href="https://example.org/">Bare</a></div>Next"#;
    assert_eq!(duckduckgo(StatusCode::OK, page).await.text, format!("{FOUND}\n\nBare\nhttps://example.org/"));
    let none = duckduckgo(StatusCode::OK, r#"<div class="result result--no-result">No results.</div>"#).await;
    assert_eq!((none.text.as_str(), none.failed), ("[No results.]", false));
}

#[tokio::test]
async fn a_block_is_an_error_and_never_an_empty_result() {
    for (status, page) in [
        (StatusCode::ACCEPTED, ""),
        (StatusCode::FORBIDDEN, ""),
        (StatusCode::OK, r#"<form id="challenge-form">"#),
        (StatusCode::OK, "<p>Sign in to this network"),
    ] {
        assert_fails(duckduckgo(status, page).await, "DuckDuckGo is blocking");
    }
    let answering = |status, body: Value| Router::new().fallback((status, Json(body)));
    let (searxng, brave) = (json!({"kind": "searxng"}), json!({"kind": "brave", "api_key": "key"}));
    let captcha = json!({"results": [], "unresponsive_engines": [["google", "CAPTCHA"]]});
    for (engine, status, body, cause) in [
        (&searxng, StatusCode::OK, captcha, "CAPTCHA"),
        (&searxng, StatusCode::FORBIDDEN, json!({}), "search.formats"),
        (&brave, StatusCode::UNPROCESSABLE_ENTITY, json!({}), "web.search.api_key"),
        (&brave, StatusCode::TOO_MANY_REQUESTS, json!({}), "quota"),
        (&brave, StatusCode::OK, json!({"type": "ErrorResponse"}), "not a list of results"),
    ] {
        assert_fails(search(engine.clone(), answering(status, body)).await, cause);
    }
    assert_eq!(search(brave, answering(StatusCode::OK, json!({"type": "search"}))).await.text, "[No results.]");
}

#[tokio::test]
async fn the_configured_engines_get_their_key_and_the_query_intact() {
    let brave = |headers: HeaderMap, extract::RawQuery(query)| async move {
        assert_eq!(headers["x-subscription-token"], "key");
        assert_eq!(fields(&query.unwrap())["q"], QUERY);
        Json(json!({"type": "search", "web": {"results": hit("description")}}))
    };
    let tavily = |headers: HeaderMap, Json(body): Json<Value>| async move {
        assert_eq!((headers["authorization"].to_str().unwrap(), &body["query"]), ("Bearer key", &json!(QUERY)));
        Json(json!({"results": hit("content")}))
    };
    let searxng = |extract::RawQuery(query)| async move {
        let query = fields(&query.unwrap());
        assert_eq!((query["q"].as_str(), query["format"].as_str()), (QUERY, "json"));
        Json(json!({"results": hit("content"), "unresponsive_engines": [["bing", "timeout"]]}))
    };
    let app = Router::new().route("/res/v1/web/search", get(brave)).route("/search", post(tavily).get(searxng));
    for engine in [
        json!({"kind": "brave", "api_key": "key"}),
        json!({"kind": "tavily", "api_key": "key"}),
        json!({"kind": "searxng"}),
    ] {
        assert_eq!(search(engine, app.clone()).await.text, FOUND);
    }
}
