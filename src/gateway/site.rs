//! Keeps other sites out, and says what a browser may do with ours.

use std::net::IpAddr;

use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use reqwest::Url;

use super::{Failure, error};
use crate::assistant::Node;
use crate::config::Gateway;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; \
    connect-src 'self'; manifest-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// On each answer that does not set its own.
const HEADERS: [(HeaderName, &str); 5] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

pub async fn check(State(node): State<Node>, request: Request, next: Next) -> Response {
    let [host, origin] =
        [header::HOST, header::ORIGIN].map(|name| Some(request.headers().get(name)?.to_str().unwrap_or_default()));
    let refusal = refusal(&node.engine().config.gateway, host.unwrap_or_default(), origin);
    let has_body = !request.body().is_end_stream();
    let mut response = match refusal {
        Some(why) => Failure::new(StatusCode::FORBIDDEN, why).into_response(),
        None => error::in_shape(next.run(request).await).await,
    };
    // A refused body may be left unread, which ends the connection, so the client must not send on it again.
    if has_body && response.status().is_client_error() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Anyone can point a name of theirs at our address, so a name must be one of ours. An address is nobody else's.
fn refusal(config: &Gateway, host: &str, origin: Option<&str>) -> Option<&'static str> {
    let plain = |authority: &str| Url::parse(&format!("http://{authority}")).ok();
    let (asked, public) = (plain(host), config.public_url());
    let is_ours = |name: &str| {
        name == "localhost"
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || public.iter().chain(&plain(&config.listen)).any(|ours| ours.host_str() == Some(name))
    };
    if !asked.as_ref().and_then(Url::host_str).is_some_and(is_ours) {
        return Some("the gateway is not known by this host name; set gateway.url to the address that you use");
    }
    let origin = Url::parse(origin?).map(|url| url.origin());
    let is_same_site = asked.iter().chain(&public).any(|ours| origin.as_ref() == Ok(&ours.origin()));
    (!is_same_site).then_some("requests from other sites are refused; behind a proxy, set gateway.url to its address")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_names_and_pages_are_let_in() {
        let config = Gateway { listen: "box.lan:7878".into(), url: Some("https://Box.example.ts.net/".into()) };
        for (host, origin, is_let_in) in [
            ("127.0.0.1:7878", None, true),
            ("[::1]:7878", Some("http://[::1]:7878"), true),
            ("LocalHost:9000", Some("http://localhost:9000"), true),
            ("box.lan:7878", Some("http://box.lan:7878"), true),
            ("box.example.ts.net", Some("https://box.example.ts.net"), true),
            ("127.0.0.1:7878", Some("https://box.example.ts.net"), true),
            ("", None, false),
            ("rebound.example:7878", Some("http://rebound.example:7878"), false),
            ("127.0.0.1.example", None, false),
            ("localhost.example", None, false),
            ("127.0.0.1:7878", Some("http://127.0.0.1:3000"), false),
            ("127.0.0.1:7878", Some("https://box.example.ts.net.example"), false),
            ("127.0.0.1:7878", Some("null"), false),
            ("127.0.0.1:7878", Some(""), false),
        ] {
            assert_eq!(refusal(&config, host, origin).is_none(), is_let_in, "{host} from {origin:?}");
        }
    }

    #[test]
    fn fuzzed_origins_of_another_site_are_never_let_in() {
        let config = Gateway { listen: "127.0.0.1:7878".into(), url: Some("https://box.example".into()) };
        assert!(refusal(&config, "box.example", Some("https://box.example")).is_none());
        fuzzer::text(&["https://other.test:8443", "http://[::2]:7878"], |origin| {
            assert!(refusal(&config, "box.example", Some(origin)).is_some());
        });
    }
}
