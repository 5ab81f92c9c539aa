//! `web_search`. An engine that blocks us or answers in an unknown form is an error, never "no results".

use std::time::Duration;

use futures_util::TryFutureExt;
use reqwest::header::{ACCEPT, REFERER};
use reqwest::{Client, RequestBuilder, StatusCode, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::{MAX_URL_BYTES, read_only_action};
use crate::http::{cause_of, read_body};
use crate::reader::html::{Event, events};
use crate::text::one_line;
use crate::{Action, Caller, HttpBuilder, Intent, Output, Spec, Tool, parse_arguments};

const NAME: &str = "web_search";
const DEADLINE: Duration = Duration::from_secs(30);
/// This is the lowest of the engines' limits.
const MAX_QUERY_CHARACTERS: usize = 400;
const MAX_ANSWER_BYTES: usize = 2 << 20;
const RESULTS: usize = 8;
const MAX_TITLE_BYTES: usize = 200;
const MAX_SNIPPET_BYTES: usize = 500;

/// The `[web.search]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "SearchTable")]
pub(super) enum SearchConfig {
    DuckDuckGo { base_url: Option<Url> },
    Brave { api_key: SecretString, base_url: Option<Url> },
    Tavily { api_key: SecretString, base_url: Option<Url> },
    SearXng { base_url: Url },
}

/// The table as it is written. Each key is checked before the missing ones are, so they can be set one at a time.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SearchTable {
    kind: Option<Kind>,
    api_key: Option<SecretString>,
    base_url: Option<Url>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    DuckDuckGo,
    Brave,
    Tavily,
    SearXng,
}

impl TryFrom<SearchTable> for SearchConfig {
    type Error = &'static str;

    fn try_from(SearchTable { kind, api_key, base_url }: SearchTable) -> Result<Self, Self::Error> {
        const NO_KEY: &str = "missing field `api_key`";
        Ok(match kind {
            None if api_key.is_none() && base_url.is_none() => Self::default(),
            None => return Err("missing field `kind`, which is duckduckgo, brave, tavily or searxng"),
            Some(Kind::DuckDuckGo) => Self::DuckDuckGo { base_url },
            Some(Kind::Brave) => Self::Brave { api_key: api_key.ok_or(NO_KEY)?, base_url },
            Some(Kind::Tavily) => Self::Tavily { api_key: api_key.ok_or(NO_KEY)?, base_url },
            Some(Kind::SearXng) => Self::SearXng { base_url: base_url.ok_or("missing field `base_url`")? },
        })
    }
}

impl Default for SearchConfig {
    fn default() -> Self {
        Self::DuckDuckGo { base_url: None }
    }
}

pub(super) struct Search {
    spec: Spec,
    engine: SearchConfig,
    http: HttpBuilder,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    query: String,
}

#[derive(Default, Deserialize)]
struct Hit {
    url: String,
    title: Option<String>,
    #[serde(alias = "description")]
    content: Option<String>,
}

impl Search {
    pub fn new(engine: &SearchConfig, http: HttpBuilder) -> Self {
        let parameters = json!({"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]});
        let spec = Spec { name: NAME.into(), description: "Search the web.".into(), parameters };
        Self { spec, engine: engine.clone(), http }
    }
}

impl Tool for Search {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn prepare(&self, arguments: &str, _: &Caller) -> Result<Action, String> {
        let Arguments { query } = parse_arguments(arguments)?;
        if !(1..=MAX_QUERY_CHARACTERS).contains(&query.trim().chars().count()) {
            return Err(format!("The query must have 1 to {MAX_QUERY_CHARACTERS} characters."));
        }
        let intent = Intent { tool: NAME.into(), summary: format!("Search the web for {query}"), ..Intent::default() };
        let (engine, http) = (self.engine.clone(), self.http);
        let work = async move { engine.search(query.trim(), http).await.map_err(|cause| format!("{cause}.")) };
        Ok(read_only_action(intent, "The search failed", DEADLINE, work.map_ok(Output::done)))
    }
}

impl SearchConfig {
    pub fn api_key(&self) -> Option<&SecretString> {
        match self {
            Self::Brave { api_key, .. } | Self::Tavily { api_key, .. } => Some(api_key),
            Self::DuckDuckGo { .. } | Self::SearXng { .. } => None,
        }
    }

    async fn search(&self, query: &str, http: HttpBuilder) -> Result<String, String> {
        // A redirect would take the key along to another host.
        let client = http().redirect(redirect::Policy::none()).build().map_err(cause_of)?;
        let response = self.request(&client, query).send().await.map_err(cause_of)?;
        if response.status() != StatusCode::OK {
            return Err(self.status_error(response.status()));
        }
        Ok(listing(&self.hits(&String::from_utf8_lossy(&read_body(response, MAX_ANSWER_BYTES).await?))?))
    }

    fn request(&self, client: &Client, query: &str) -> RequestBuilder {
        let at = |base: Option<&Url>, usual: &str, path: &str| {
            format!("{}/{path}", base.map_or(usual, Url::as_str).trim_end_matches('/'))
        };
        match self {
            Self::DuckDuckGo { base_url } => {
                let url = at(base_url.as_ref(), "https://html.duckduckgo.com", "html/");
                client.post(&url).header(REFERER, url).form(&[("q", query), ("b", "")])
            }
            Self::Brave { api_key, base_url } => client
                .get(at(base_url.as_ref(), "https://api.search.brave.com", "res/v1/web/search"))
                .header("X-Subscription-Token", api_key.expose_secret().trim())
                .header(ACCEPT, "application/json")
                .query(&[("q", query), ("count", &RESULTS.to_string()), ("text_decorations", "false")]),
            Self::Tavily { api_key, base_url } => client
                .post(at(base_url.as_ref(), "https://api.tavily.com", "search"))
                .bearer_auth(api_key.expose_secret().trim())
                .json(&json!({"query": query, "max_results": RESULTS})),
            Self::SearXng { base_url } => {
                client.get(at(Some(base_url), "", "search")).query(&[("q", query), ("format", "json")])
            }
        }
    }

    fn status_error(&self, status: StatusCode) -> String {
        let advice = match (self, status.as_u16()) {
            (_, 500..) => "Try again later",
            (Self::DuckDuckGo { .. }, _) => return BLOCKED.into(),
            (_, 402 | 429 | 432 | 433) => "Its rate limit or quota is used up",
            (Self::SearXng { .. }, 403) => "Its settings.yml must list json under search.formats",
            (Self::Brave { .. } | Self::Tavily { .. }, 401 | 403 | 422) => "The owner should check web.search.api_key",
            _ => "The owner should check web.search.base_url",
        };
        format!("the search engine answered {status}. {advice}")
    }

    fn hits(&self, answer: &str) -> Result<Vec<Hit>, String> {
        if let Self::DuckDuckGo { .. } = self {
            return duckduckgo_hits(answer);
        }
        let unknown = |error| format!("the search engine's answer is not a list of results: {error}");
        let answer: Value = serde_json::from_str(answer).map_err(unknown)?;
        let list = match self {
            // Brave leaves out a section that has nothing.
            Self::Brave { .. } if answer["type"] == "search" && answer["web"].is_null() => return Ok(Vec::new()),
            Self::Brave { .. } => &answer["web"]["results"],
            _ => &answer["results"],
        };
        let hits = Vec::<Hit>::deserialize(list).map_err(unknown)?;
        match &answer["unresponsive_engines"] {
            failed if hits.is_empty() && failed.get(0).is_some() => Err(format!("SearXNG's engines failed: {failed}")),
            _ => Ok(hits),
        }
    }
}

/// The query is not echoed, because the policy trusts a URL in a result, and the model could put one in its query.
fn listing(hits: &[Hit]) -> String {
    let entries = hits.iter().take(RESULTS).map(|Hit { url, title, content }| {
        let line = |text: &Option<String>, max_bytes| one_line(text.as_deref().unwrap_or_default(), max_bytes);
        let lines = [line(title, MAX_TITLE_BYTES), one_line(url, MAX_URL_BYTES), line(content, MAX_SNIPPET_BYTES)];
        lines.join("\n").trim().to_owned()
    });
    if hits.is_empty() { "[No results.]".into() } else { Vec::from_iter(entries).join("\n\n") }
}

const BLOCKED: &str = "DuckDuckGo is blocking searches from this machine for now. Try again later, or the owner can \
    choose Brave, Tavily or SearXNG under [web.search]";

fn duckduckgo_hits(page: &str) -> Result<Vec<Hit>, String> {
    let (mut hits, mut says_none, mut in_advert) = (Vec::<Hit>::new(), false, false);
    // The element whose text is being taken, and whether that is a title.
    let mut field = None;
    for event in events(page) {
        match event {
            Event::Open(tag) if tag.attribute("id") == Some("challenge-form") => return Err(BLOCKED.into()),
            Event::Open(tag) if tag.has_class("no-results") || tag.has_class("result--no-result") => says_none = true,
            Event::Open(tag) if tag.has_class("result") => in_advert = tag.has_class("result--ad"),
            Event::Open(tag) if tag.has_class("result__a") && !in_advert => {
                hits.push(Hit { url: destination(tag.attribute("href").unwrap_or_default()), ..Hit::default() });
                field = Some((tag, true));
            }
            Event::Open(tag) if tag.has_class("result__snippet") && !in_advert => field = Some((tag, false)),
            Event::Close(name) => field = field.filter(|(tag, _)| tag.name() != name),
            Event::Text(text) => {
                if let (Some((_, is_title)), Some(hit)) = (&field, hits.last_mut()) {
                    if *is_title { &mut hit.title } else { &mut hit.content }.get_or_insert_default().push_str(&text);
                }
            }
            Event::Open(_) => {}
        }
    }
    if hits.is_empty() && !says_none { Err(BLOCKED.into()) } else { Ok(hits) }
}

/// Returns a link's target, unwrapping DuckDuckGo's click counter.
fn destination(href: &str) -> String {
    let query = href.split_once("duckduckgo.com/l/?").map(|(_, query)| query).unwrap_or_default();
    let wrapped = url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "uddg");
    wrapped.map_or(href.into(), |(_, url)| url.into())
}

#[test]
fn fuzz_no_result_takes_more_than_its_three_lines() {
    let check = |engine: &SearchConfig, answer: &str| {
        let Ok(hits) = engine.hits(answer) else { return false };
        assert!(listing(&hits).lines().count() < 4 * hits.len().clamp(1, RESULTS));
        !hits.is_empty()
    };
    let page = r#"<div class="result"><a class="result__a" href="//duckduckgo.com/l/?uddg=https%3A%2F%2Fa%0A"><b>Thé</b></a>
        <a class="result__snippet">How &amp; why</a></div><div class="result result--ad no-results">"#;
    fuzzer::text(&[page], |page| check(&SearchConfig::default(), page));
    let results = json!([{"url": "https://a.example", "title": "Thé", "description": "How\nto"}]);
    let answer = json!({"type": "search", "web": {"results": results}, "results": results, "unresponsive_engines": []});
    for engine in [json!({"kind": "brave", "api_key": "key"}), json!({"kind": "tavily", "api_key": "key"})] {
        let engine = SearchConfig::deserialize(engine).unwrap();
        fuzzer::json(std::slice::from_ref(&answer), |answer| check(&engine, &answer.to_string()));
    }
}
