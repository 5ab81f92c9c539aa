//! `web_fetch`. Each hop is resolved once, judged by the [`guard`], and connected to at just those addresses, so a
//! name cannot change its answer in between.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{ACCEPT, ACCEPT_ENCODING, LOCATION};
use reqwest::{Response, redirect};
use serde::Deserialize;
use serde_json::json;
use url::{Host, Url};

use super::guard::{self, AllowedHost};
use super::{MAX_URL_BYTES, read_only_action};
use crate::http::cause_of;
use crate::reader::{self, Part, Request};
use crate::{Action, Caller, HttpBuilder, Intent, Output, Role, Spec, Tool, parse_arguments};

const NAME: &str = "web_fetch";
const MAX_REDIRECTS: usize = 10;
const MAX_ERROR_PAGE_BYTES: usize = 1000;

pub(super) struct Fetch {
    spec: Spec,
    pub fetcher: Fetcher,
}

#[derive(Clone)]
pub(super) struct Fetcher {
    allowed: Arc<[AllowedHost]>,
    http: HttpBuilder,
    pub deadline: Duration,
    pub resolve: fn(&str) -> io::Result<Vec<IpAddr>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    url: String,
    page: Option<usize>,
    offset: Option<u64>,
    look: Option<usize>,
}

impl Fetch {
    pub fn new(allowed: &[AllowedHost], http: HttpBuilder) -> Self {
        let number = json!({"type": "integer"});
        let properties = json!({"url": {"type": "string"}, "page": number, "offset": number, "look": number});
        let spec = Spec {
            name: NAME.into(),
            description: "Read a web page, document or picture.".into(),
            parameters: json!({"type": "object", "properties": properties, "required": ["url"]}),
        };
        let fetcher = Fetcher {
            allowed: allowed.into(),
            http,
            deadline: Duration::from_secs(60),
            resolve: |name| Ok((name, 0).to_socket_addrs()?.map(|address| address.ip()).collect()),
        };
        Self { spec, fetcher }
    }
}

impl Tool for Fetch {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn prepare(&self, arguments: &str, caller: &Caller) -> Result<Action, String> {
        let Arguments { url, page, offset, look } = parse_arguments(arguments)?;
        let written = with_scheme(&url);
        let url = fetchable(Url::parse(&written)).map_err(|cause| format!("The URL cannot be used: {cause}"))?;
        let summary = format!("Fetch {url}");
        // The policy gets the URL as it was written, to match it with the message or page that it was copied from.
        let intent = Intent { tool: NAME.into(), summary, url: Some(written), ..Intent::default() };
        // Some models fill every argument that they do not need with 0.
        let part = Part { page, offset, look: look.filter(|number| *number > 0), line: None };
        let work = self.fetcher.clone().fetch(url, part, caller.clone());
        Ok(read_only_action(intent, "Could not read the page", self.fetcher.deadline, work))
    }
}

/// As in a browser, an address with no scheme is HTTPS, and what follows a `#` is not sent.
fn with_scheme(text: &str) -> String {
    let text = text.split('#').next().unwrap_or_default().trim();
    let has_scheme =
        text.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(|it| it.is_ascii_alphabetic()));
    if has_scheme { text.into() } else { format!("https://{text}") }
}

fn fetchable(url: Result<Url, url::ParseError>) -> Result<Url, String> {
    let mut url = url.map_err(|error| format!("{error}."))?;
    url.set_fragment(None);
    if !matches!(url.scheme(), "http" | "https") {
        Err("only http and https are supported.".into())
    } else if url.as_str().len() > MAX_URL_BYTES {
        Err(format!("the limit for a URL is {MAX_URL_BYTES} bytes."))
    } else {
        Ok(url)
    }
}

impl Fetcher {
    async fn fetch(self, asked: Url, part: Part, caller: Caller) -> Result<Output, String> {
        let mut url = asked.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.get(&url, caller.role).await?;
            let status = response.status();
            if let Some(location) = response.headers().get(LOCATION).filter(|_| status.is_redirection()) {
                let next = fetchable(url.join(&String::from_utf8_lossy(location.as_bytes())));
                url = next.map_err(|cause| format!("its redirect cannot be followed: {cause}"))?;
                continue;
            }
            let part = if status.is_success() { part } else { Part::default() };
            let request = Request { part, scope: Some(caller.files), ..Request::default() };
            let output = reader::read_response(response, request).await.map(Output::from);
            return if !status.is_success() {
                // An error page often explains the failure, but the status is reported even if the page is unreadable.
                let page = output.unwrap_or_default().text;
                let start = &page[..page.floor_char_boundary(MAX_ERROR_PAGE_BYTES)];
                Err(format!("the server answered {status}.\n{start}").trim_end().into())
            } else if url == asked {
                output
            } else {
                output.map(|output| Output { text: format!("[Redirected to {url}]\n{}", output.text), ..output })
            };
        }
        Err(format!("it redirects more than {MAX_REDIRECTS} times."))
    }

    async fn get(&self, url: &Url, role: Role) -> Result<Response, String> {
        let host = url.host_str().unwrap_or_default();
        let resolved = match url.host() {
            Some(Host::Ipv4(address)) => Ok(vec![address.into()]),
            Some(Host::Ipv6(address)) => Ok(vec![address.into()]),
            _ => {
                let (resolve, name) = (self.resolve, host.to_owned());
                tokio::task::spawn_blocking(move || resolve(&name)).await.unwrap_or_else(|panic| Err(panic.into()))
            }
        };
        // A name that does not resolve here is pinned to no address, which leaves it to the proxy, if there is one.
        let addresses = resolved.as_deref().unwrap_or_default();
        guard::check(url, addresses, &self.allowed, role)?;
        let pinned: Vec<_> = addresses.iter().map(|address| SocketAddr::new(*address, 0)).collect();
        let client = (self.http)().redirect(redirect::Policy::none()).resolve_to_addrs(host, &pinned).build();
        let request = client.map_err(cause_of)?.get(url.clone()).header(ACCEPT_ENCODING, "gzip");
        let request = request.header(ACCEPT, "text/markdown, text/html;q=0.9, */*;q=0.8");
        request.send().await.map_err(|error| match resolved {
            Err(unresolved) if error.is_connect() => format!("{host} was not found: {unresolved}."),
            _ => format!("{}.", cause_of(error)),
        })
    }
}

/// Nothing is resolved or connected to here.
#[test]
fn fuzz_no_spelling_of_an_address_passes_the_guard_with_a_private_host() {
    let samples =
        ["http://127.0.0.1:80/a?b#c", "a:b@0x7f.1/", "https://[::ffff:10.0.0.1]/", "App.Localhost./", "例え.test"];
    fuzzer::text(&samples, |written| {
        let allowed = Vec::from_iter(AllowedHost::try_from(written.to_owned()));
        let Ok(url) = fetchable(Url::parse(&with_scheme(written))) else { return false };
        assert!(url.scheme().starts_with("http") && url.has_host() && url.fragment().is_none());
        for private in ["127.0.0.1", "::ffff:10.0.0.1", "fd00::1"] {
            assert!(guard::check(&url, &[private.parse().unwrap()], &allowed, Role::Member).is_err());
        }
        let is_localhost = url.domain().is_some_and(|name| name.trim_end_matches('.').ends_with(".localhost"));
        assert!(!is_localhost || guard::check(&url, &[], &allowed, Role::Member).is_err());
        true
    });
}
