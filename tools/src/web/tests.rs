//! Against servers that each test starts on loopback. No name is really resolved.

mod search;

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{Html, Redirect};
use axum::routing::get;
use flate2::write::GzEncoder;
use futures_util::stream;
use serde_json::json;

use super::fetch::Fetch;
use super::*;
use crate::MAX_OUTPUT_BYTES;
use crate::testing::{Home, direct_http, serve};

/// A tool for which `wiki.test` is this machine, and no other name exists.
fn tool(allowed: &[String], http: HttpBuilder) -> Fetch {
    let allowed: Vec<_> = allowed.iter().map(|entry| entry.clone().try_into().unwrap()).collect();
    let mut tool = Fetch::new(&allowed, http);
    tool.fetcher.resolve = |name| match name {
        "wiki.test" => Ok(vec![Ipv4Addr::LOCALHOST.into()]),
        _ => Err(io::Error::other("no such name")),
    };
    tool
}

async fn fetch(tool: &Fetch, url: &str) -> Output {
    let output = tool.prepare(&json!({"url": url}).to_string(), &Home::new().owner()).unwrap().run.await;
    assert!(output.untrusted && output.text.len() <= MAX_OUTPUT_BYTES);
    output
}

/// Fetches `/` of a new server.
async fn fetch_from(app: Router) -> Output {
    let host = format!("wiki.test:{}", serve(app).await.port());
    fetch(&tool(std::slice::from_ref(&host), direct_http), &format!("http://{host}/")).await
}

async fn fetch_body(content_type: &'static str, encoding: &'static str, body: Vec<u8>) -> Output {
    let headers = [("content-type", content_type), ("content-encoding", encoding)];
    fetch_from(Router::new().route("/", get(move || async move { (headers, body) }))).await
}

#[track_caller]
fn assert_fails(output: Output, cause: &str) {
    assert!(output.failed && output.text.contains(cause), "{output:?}");
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn pdf(page_content: &str) -> Vec<u8> {
    let objects = [
        "<</Type/Catalog/Pages 2 0 R>>".to_owned(),
        "<</Type/Pages/Kids[3 0 R]/Count 1>>".into(),
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 300]/Contents 4 0 R/Resources<</Font<</F1 5 0 R>>>>>>".into(),
        format!("<</Length {}>>stream\n{page_content}\nendstream", page_content.len()),
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>".into(),
    ];
    let (mut file, mut table) = ("%PDF-1.4\n".to_owned(), "xref\n0 6\n0000000000 65535 f \n".to_owned());
    for (number, object) in (1..).zip(objects) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    format!("{file}{table}trailer\n<</Size 6/Root 1 0 R>>\nstartxref\n{}\n%%EOF", file.len()).into_bytes()
}

#[tokio::test]
async fn each_kind_of_document_becomes_its_text() {
    let gbk = |html| encoding_rs::GBK.encode(html).0.into_owned();
    for (content_type, encoding, body, expected) in [
        ("text/html", "", b"\xef\xbb\xbf<h1>Tea</h1>".to_vec(), "# Tea"),
        ("", "", b" <!DOCTYPE html><p>Tea".to_vec(), "Tea"),
        ("text/html", "gzip", gzip(b"<p>Tea"), "Tea"),
        ("Text/HTML; Charset=\"ISO-8859-1\"", "", b"<meta charset=utf-8>th\xe9".to_vec(), "thé"),
        ("text/html", "", gbk("<meta http-equiv=Content-Type content='text/html; charset=gb2312'>绿茶"), "绿茶"),
        ("text/html", "", "<script charset=gbk></script><meta charset=utf-16>绿茶".into(), "绿茶"),
        ("text/plain", "", b"\xff\xfeT\0e\0a\0".to_vec(), "Tea"),
        ("application/json", "", br#"{"a": "<b>"}"#.to_vec(), r#"{"a": "<b>"}"#),
        ("text/html", "", b"<div id=app></div>".to_vec(), "[The page has no text. It may need JavaScript.]"),
        ("application/octet-stream", "", pdf("BT /F1 12 Tf 20 200 Td (Green tea) Tj ET"), "Green tea"),
    ] {
        let output = fetch_body(content_type, encoding, body).await;
        assert_eq!((output.text.as_str(), output.failed), (expected, false));
    }
}

#[tokio::test]
async fn what_cannot_be_read_says_why() {
    for (content_type, encoding, body, cause) in [
        ("font/woff2", "", b"wOF2\0\x01\0\0".to_vec(), "a document or a picture (its type is \"font/woff2\")"),
        ("text/html", "gzip", b"plain".to_vec(), "gzip data is damaged"),
        ("text/html", "gzip", gzip(&[b' '; 1 << 20]).repeat(33), "over the limit of 32 MiB"),
        ("application/pdf", "", b"%PDF-1.4 and no more".to_vec(), "the PDF is unreadable"),
    ] {
        assert_fails(fetch_body(content_type, encoding, body).await, cause);
    }
    let gone = Router::new().fallback((StatusCode::NOT_FOUND, Html("<p>It moved.")));
    assert_fails(fetch_from(gone).await, "answered 404 Not Found.\nIt moved.");
    assert_fails(fetch(&tool(&[], direct_http), "http://other.test").await, "other.test was not found: no such name");
}

#[tokio::test]
async fn size_and_time_are_capped() {
    let long = fetch_body("text/plain", "", format!("start {} end", "é".repeat(MAX_OUTPUT_BYTES)).into()).await.text;
    assert!(long.starts_with("start é") && long.contains("é\n[Bytes 0 to ") && long.contains("web_fetch with offset"));

    let endless = || async { Body::from_stream(stream::repeat(Ok::<_, String>(vec![b'a'; 1 << 16]))) };
    assert_fails(fetch_from(Router::new().fallback(endless)).await, "over the limit of 32 MiB");

    let stalled = || async { Body::from_stream(stream::pending::<Result<String, String>>()) };
    let host = serve(Router::new().fallback(stalled)).await.to_string();
    let mut tool = tool(std::slice::from_ref(&host), direct_http);
    tool.fetcher.deadline = Duration::from_millis(100);
    assert_fails(fetch(&tool, &format!("http://{host}")).await, "it took more than");
}

#[tokio::test]
async fn redirects_are_followed_and_links_start_from_where_they_end() {
    let app = Router::new().route("/", get(Redirect::to("/a/b#c"))).route("/a/b", get(Html("<a href=next>On</a>")));
    let text = fetch_from(app).await.text;
    assert!(text.starts_with("[Redirected to http://wiki.test:") && text.ends_with("/a/next)"), "{text}");
    assert_fails(fetch_from(Router::new().fallback(Redirect::to("/"))).await, "redirects more than 10 times");
    assert_fails(fetch_from(Router::new().fallback(Redirect::to("data:,x"))).await, "only http and https");
}

#[tokio::test]
async fn a_private_server_is_not_reached_by_any_spelling_or_redirect() {
    static REQUESTS: AtomicUsize = AtomicUsize::new(0);
    let port =
        serve(Router::new().fallback(|| async { REQUESTS.fetch_add(1, Ordering::SeqCst).to_string() })).await.port();
    for host in ["127.0.0.1", "127.1", "2130706433", "0x7f.0.0.1", "[::ffff:127.0.0.1]", "wiki.test", "a@wiki.test"] {
        let url = format!("http://{host}:{port}/");
        assert_fails(fetch(&tool(&[], direct_http), &url).await, "web.allow_hosts");
        assert_fails(fetch_from(Router::new().fallback(Redirect::to(&url))).await, "not on the public internet");
    }
    let allowed = tool(&["127.0.0.0/8".into()], direct_http);
    assert_eq!(fetch(&allowed, &format!("http://wiki.test:{port}")).await.text, "0", "no request came before");
}

#[tokio::test]
async fn a_name_that_only_the_proxy_can_resolve_goes_through_it() {
    static PROXY: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    let proxy = serve(Router::new().fallback(|request: Request| async move { request.uri().to_string() })).await;
    PROXY.set(format!("http://{proxy}")).unwrap();
    let tool = tool(&[], || direct_http().proxy(reqwest::Proxy::all(PROXY.wait()).unwrap()));
    assert_eq!(fetch(&tool, "http://news.test/today").await.text, "http://news.test/today");
    assert_fails(fetch(&tool, "http://app.localhost").await, "not on the public internet");
}

#[test]
fn the_intent_names_the_address_as_it_was_written_and_as_it_will_be_sent() {
    let prepare = |url: &str| tool(&[], direct_http).prepare(&json!({"url": url}).to_string(), &Home::new().owner());
    let intent = prepare(" Example.com/a b?to=http://c#part ").unwrap().intent;
    assert_eq!(intent.url.as_deref(), Some("https://Example.com/a b?to=http://c"));
    assert_eq!(intent.summary, "Fetch https://example.com/a%20b?to=http://c");
    assert!(intent.read_only && intent.repeatable);
    for (url, cause) in [("ftp://a.test", "only http"), ("", "empty host"), (&"a/".repeat(5000), "8192 bytes")] {
        assert!(prepare(url).err().unwrap().contains(cause), "{url}");
    }
}
