//! One configured service: its address, its keys, and one attempt at one of its models.

use std::num::{NonZeroU32, NonZeroU64};

use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder, Url};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Semaphore;

use crate::adapt::{Target, adapt, digest, tool_name};
use crate::draft::{Draft, End};
use crate::fault::{Fault, Kind};
use crate::router::Known;
use crate::stream::{Deadlines, OnProgress, Reader, exchange};
use crate::wire::{Ask, Body};
use crate::{
    Completion, Format, Preset, Price, Progress, ProviderConfig, Request, SetupError, Usage, catalog, setup, tokens,
};

const DEFAULT_CONCURRENCY: u32 = 1024;
const MAX_DETAIL_CHARS: usize = 400;

pub(crate) type Http<'a> = &'a dyn Fn(Option<&str>) -> Result<Client, String>;

pub(crate) struct Provider {
    pub name: String,
    pub preset: &'static Preset,
    pub format: Format,
    pub config: ProviderConfig,
    pub base_url: Url,
    /// On this machine or its network, and so perhaps slow, with a small window.
    pub nearby: bool,
    pub slots: Semaphore,
    pub deadlines: Deadlines,
    pub known: Known,
    keys: Vec<SecretString>,
    /// One set for each key, or a single one with no key.
    headers: Vec<HeaderMap>,
    client: Client,
}

/// What an attempt leaves out, after the model has refused it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Without {
    /// Its own earlier thinking.
    pub thoughts: bool,
    pub thinking_level: bool,
    pub images: bool,
}

impl Provider {
    pub fn new(name: &str, config: &ProviderConfig, http: Http) -> Result<Self, SetupError> {
        let mistake = |what: String| SetupError(format!("[providers.{name}]: {what}"));
        if name.contains('/') {
            return Err(mistake("a provider's name cannot hold a slash".to_owned()));
        }
        let prices = config.models.values().map(|model| model.price).chain([config.price]);
        if !prices.flatten().all(|price| price.is_valid()) {
            return Err(mistake("a price is in dollars per million tokens, and cannot be negative".to_owned()));
        }
        let preset = setup::preset(name, config).map_err(mistake)?;
        let format = config.format.unwrap_or(preset.format);
        let base_url = setup::base_url(config, preset, format).map_err(mistake)?;
        let keys = setup::keys(config, preset);
        let each_key = keys.iter().map(Some).chain(keys.is_empty().then_some(None));
        let headers = each_key.map(|key| setup::headers(config, preset, format, key)).collect::<Result<_, _>>();
        let nearby = setup::is_nearby(preset, &base_url);
        let slots = config.max_concurrent_requests.map_or(DEFAULT_CONCURRENCY, NonZeroU32::get) as usize;
        Ok(Self {
            name: name.to_owned(),
            preset,
            format,
            config: config.clone(),
            base_url,
            nearby,
            slots: Semaphore::new(slots.min(Semaphore::MAX_PERMITS)),
            deadlines: setup::deadlines(config, nearby),
            known: Known::default(),
            headers: headers.map_err(mistake)?,
            keys,
            client: http(config.proxy.as_deref()).map_err(mistake)?,
        })
    }

    /// At its own address a hosted service is of no use without a key. A relay may need none.
    pub fn check_key(&self) -> Result<(), SetupError> {
        match self.preset.key_variables.first() {
            Some(variable) if self.keys.is_empty() && !self.preset.local && self.config.base_url.is_none() => {
                Err(SetupError(format!("[providers.{}] has no key; set {variable}, or give it an api_key", self.name)))
            }
            _ => Ok(()),
        }
    }

    /// At least 1.
    pub fn key_count(&self) -> usize {
        self.headers.len()
    }

    pub fn secrets(&self) -> impl Iterator<Item = SecretString> {
        let headers = self.config.headers.iter().filter(|(name, _)| {
            let name = name.to_ascii_lowercase();
            ["auth", "key", "token", "secret", "cookie"].iter().any(|word| name.contains(word))
        });
        // A server that repeats a credential leaves out its scheme.
        let headers = headers.filter_map(|(_, value)| value.expose_secret().split_whitespace().last());
        let proxy = self.config.proxy.as_deref().and_then(|proxy| Url::parse(proxy).ok());
        let of_proxy = proxy.and_then(|proxy| proxy.password().map(SecretString::from));
        self.keys.iter().cloned().chain(headers.chain(self.base_url.password()).map(SecretString::from)).chain(of_proxy)
    }

    pub fn price(&self, model: &str) -> Option<Price> {
        let listed =
            || if self.preset.local { Some(Price::default()) } else { catalog::price(self.preset.name, model) };
        self.config.model(model).price.or_else(listed)
    }

    /// `path` may carry a query, and is taken below the base URL, whose own query is kept.
    pub fn request(&self, method: Method, path: &str, key: usize) -> RequestBuilder {
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}/{path}", self.base_url.path().trim_end_matches('/')));
        if !query.is_empty() {
            url.set_query(Some(&self.base_url.query().map_or(query.to_owned(), |own| format!("{own}&{query}"))));
        }
        self.client.request(method, url).headers(self.headers[key].clone())
    }

    pub async fn attempt(
        &self,
        model: Model<'_>,
        key: usize,
        request: &Request<'_>,
        without: Without,
        on_progress: OnProgress<'_>,
    ) -> Result<Completion, Fault> {
        let wire = self.format.wire();
        // Wrapped, the body cannot be kept for a replay, so it is freed once sent and a waiting request stays small.
        let body = reqwest::Body::wrap(reqwest::Body::from(self.body(model, request, without)?));
        let post = self.request(Method::POST, &wire.path(model.name), key).body(body);
        let mut meter = Meter { provider: self, model, request, reader: Reader::new(wire), on_progress, is_owed: true };
        let outcome = exchange(post, &mut meter.reader, self.deadlines, meter.on_progress).await;
        meter.is_owed = outcome.as_ref().is_err_and(|fault| meter.reader.shows_work(fault));
        outcome.map(|()| self.completion(model, request, std::mem::take(&mut meter.reader.draft)))
    }

    pub fn body(&self, model: Model, request: &Request, without: Without) -> serde_json::Result<Vec<u8>> {
        let quirks = self.preset.quirks;
        let target = Target {
            model: model.id,
            thinking: !without.thoughts,
            images: !without.images,
            // Many open models' chat templates insist on it.
            alternating_roles: quirks.alternating_roles || self.preset.local,
        };
        let ask = Ask {
            model: model.name,
            system: Some(request.system).filter(|text| !text.trim_start().is_empty()),
            prompt: adapt(request, target),
            thinking: request.thinking.filter(|_| !without.thinking_level),
            keeps_thoughts: !without.thoughts,
            max_output_tokens: self.config.model(model.name).max_output_tokens.map(NonZeroU64::get),
            cache_key: (!request.cache_key.is_empty()).then(|| digest(request.cache_key)),
            quirks,
        };
        let mut body = Body::new(&self.config.body);
        self.format.wire().write(&ask, &mut body)?;
        body.finish()
    }

    fn completion(&self, model: Model, request: &Request, draft: Draft) -> Completion {
        let mut reply = draft.reply;
        reply.author = model.id.to_owned();
        for call in &mut reply.calls {
            if let Some(tool) = request.tools.iter().find(|tool| tool_name(tool.name) == call.name) {
                tool.name.clone_into(&mut call.name);
            }
        }
        let estimate =
            || Usage { input: tokens::in_prompt(request), output: tokens::written(&reply), ..Usage::default() };
        let usage = draft.usage.unwrap_or_else(estimate);
        // The user's own price outranks the provider's bill, which outranks our table.
        let billed = draft.cost.filter(|_| self.config.model(model.name).price.is_none());
        let cost = billed.or_else(|| self.price(model.name).map(|price| price.of(&usage)));
        Completion { reply, usage, cut_off: draft.end != Some(End::Done), cost, fallback: None }
    }

    /// A sentence for the chat: what happened and what to do, with no secret in it.
    pub fn explain(&self, subject: &str, fault: &Fault) -> String {
        let advice = self.advice(fault).map(|advice| format!(" {advice}.")).unwrap_or_default();
        format!("{subject} {}.{advice}", self.describe(fault))
    }

    /// What happened, to follow its subject.
    pub fn describe(&self, fault: &Fault) -> String {
        let mut secrets: Vec<_> = self.secrets().collect();
        // Longest first, in case one key is the start of another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.expose_secret().len()));
        // A stand-in such as "x" is no secret, and blanking it would garble the text.
        let secrets = secrets.iter().map(ExposeSecret::expose_secret).filter(|secret| secret.len() >= 4);
        let detail = secrets.fold(fault.detail.clone(), |detail, secret| detail.replace(secret, "[secret]"));
        let detail = detail.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_DETAIL_CHARS);
        let detail: String = detail.collect();
        let detail = if detail.is_empty() { detail } else { format!(" ({})", detail.trim_end_matches('.')) };
        format!("{}{detail}", fault.kind)
    }

    /// For the faults that only the owner can mend.
    pub fn advice(&self, fault: &Fault) -> Option<String> {
        let table = format!("[providers.{}]", self.name);
        Some(match fault.kind {
            Kind::BadKey => match self.preset.key_variables.first().filter(|_| self.config.api_key.0.is_empty()) {
                Some(variable) => format!("Check {variable}, or set api_key in {table}"),
                None => format!("Check api_key in {table}"),
            },
            Kind::OutOfQuota => "Add credit, or raise the limit at the provider".to_owned(),
            Kind::NotFound => format!("Check the model's name, and base_url in {table}"),
            _ => return None,
        })
    }
}

/// Reports what an attempt has used if it ends in no completion, as when its future is dropped.
struct Meter<'a> {
    provider: &'a Provider,
    model: Model<'a>,
    request: &'a Request<'a>,
    reader: Reader,
    on_progress: OnProgress<'a>,
    is_owed: bool,
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        if self.is_owed {
            let mut draft = std::mem::take(&mut self.reader.draft);
            // Some formats count the input at the start, and the output only at the end.
            if let Some(usage) = &mut draft.usage {
                usage.output = usage.output.max(tokens::written(&draft.reply));
            }
            (self.on_progress)(Progress::Unfinished(&self.provider.completion(self.model, self.request, draft)));
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Model<'a> {
    /// As `provider/model`.
    pub id: &'a str,
    /// As the provider knows it.
    pub name: &'a str,
}
