//! One configured service: its address, its keys, and one attempt at one of its models.

use std::num::{NonZeroU32, NonZeroU64};

use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder, Url};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Semaphore;

use crate::adapt::{Target, adapt, digest, tool_name};
use crate::fault::{Fault, Kind};
use crate::partial_reply::{PartialReply, StopReason};
use crate::router::HealthByModel;
use crate::stream::{Deadlines, OnProgress, Reader, exchange};
use crate::wire::{Body, WireRequest};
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
    /// Whether the server is on this machine or its network, where it may be slow and have a small window.
    pub self_hosted: bool,
    pub slots: Semaphore,
    pub deadlines: Deadlines,
    pub health: HealthByModel,
    keys: Vec<SecretString>,
    /// There is one set of headers for each key, or a single set if there is no key.
    headers: Vec<HeaderMap>,
    client: Client,
}

/// The parts that a retry leaves out, because the model rejected them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Omit {
    /// The model's own earlier thinking.
    pub thoughts: bool,
    pub thinking_level: bool,
    pub images: bool,
}

impl Provider {
    pub fn new(name: &str, config: &ProviderConfig, http: Http) -> Result<Self, SetupError> {
        let mistake = |what: String| SetupError(format!("[providers.{name}]: {what}"));
        if name.contains('/') {
            return Err(mistake("a provider's name cannot contain a slash".to_owned()));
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
        let self_hosted = setup::is_self_hosted(preset, &base_url);
        let slots = config.max_concurrent_requests.map_or(DEFAULT_CONCURRENCY, NonZeroU32::get) as usize;
        Ok(Self {
            name: name.to_owned(),
            preset,
            format,
            config: config.clone(),
            base_url,
            self_hosted,
            slots: Semaphore::new(slots.min(Semaphore::MAX_PERMITS)),
            deadlines: setup::deadlines(config, self_hosted),
            health: HealthByModel::default(),
            headers: headers.map_err(mistake)?,
            keys,
            client: http(config.proxy.as_deref()).map_err(mistake)?,
        })
    }

    /// A hosted service needs a key at its usual address. A relay at another address may not.
    pub fn check_key(&self) -> Result<(), SetupError> {
        match self.preset.key_variables.first() {
            Some(variable) if self.keys.is_empty() && !self.preset.local && self.config.base_url.is_none() => {
                Err(SetupError(format!("[providers.{}] has no key; set {variable}, or give it an api_key", self.name)))
            }
            _ => Ok(()),
        }
    }

    /// The count is at least 1, even for a provider without a key.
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
        omit: Omit,
        on_progress: OnProgress<'_>,
    ) -> Result<Completion, Fault> {
        let wire = self.format.wire();
        // Wrapping stops reqwest from keeping the body for a replay, so a waiting request uses little memory.
        let body = reqwest::Body::wrap(reqwest::Body::from(self.body(model, request, omit)?));
        let post = self.request(Method::POST, &wire.path(model.name), key).body(body);
        let mut guard =
            UsageGuard { provider: self, model, request, reader: Reader::new(wire), on_progress, is_billable: true };
        let outcome = exchange(post, &mut guard.reader, self.deadlines, guard.on_progress).await;
        guard.is_billable = outcome.as_ref().is_err_and(|fault| guard.reader.has_started(fault));
        outcome.map(|()| self.completion(model, request, std::mem::take(&mut guard.reader.partial)))
    }

    pub fn body(&self, model: Model, request: &Request, omit: Omit) -> serde_json::Result<Vec<u8>> {
        let quirks = self.preset.quirks;
        let target = Target {
            model: model.id,
            thinking: !omit.thoughts,
            images: !omit.images,
            // Chat Completions has no place for them, and Gemini has one only from its third generation.
            images_in_results: matches!(self.format, Format::Anthropic | Format::Responses),
            // Many open models' chat templates insist on it.
            alternating_roles: quirks.alternating_roles || self.preset.local,
        };
        let configured = self.config.model(model.name).max_output_tokens.map(NonZeroU64::get);
        let wire_request = WireRequest {
            model: model.name,
            system: Some(request.system).filter(|text| !text.trim_start().is_empty()),
            prompt: adapt(request, target),
            thinking: request.thinking.filter(|_| !omit.thinking_level),
            keeps_thoughts: !omit.thoughts,
            max_output_tokens: configured.into_iter().chain(request.max_output_tokens).min(),
            cache_key: (!request.cache_key.is_empty()).then(|| digest(request.cache_key)),
            quirks,
        };
        let mut body = Body::new(&self.config.body);
        self.format.wire().write(&wire_request, &mut body)?;
        body.finish()
    }

    fn completion(&self, model: Model, request: &Request, partial: PartialReply) -> Completion {
        let mut reply = partial.reply;
        reply.author = model.id.to_owned();
        for call in &mut reply.calls {
            if let Some(tool) = request.tools.iter().find(|tool| tool_name(tool.name) == call.name) {
                tool.name.clone_into(&mut call.name);
            }
        }
        let estimate =
            || Usage { input: tokens::in_prompt(request), output: tokens::in_output(&reply), ..Usage::default() };
        let usage = partial.usage.unwrap_or_else(estimate);
        // The user's own price outranks the provider's bill, which outranks our table.
        let billed = partial.cost.filter(|_| self.config.model(model.name).price.is_none());
        let cost = billed.or_else(|| self.price(model.name).map(|price| price.of(&usage)));
        Completion { reply, usage, cut_off: partial.end != Some(StopReason::Done), cost, fallback: None }
    }

    /// Returns a sentence for the chat that says what happened and what to do. It contains no secret.
    pub fn explain(&self, subject: &str, fault: &Fault) -> String {
        let advice = self.advice(fault).map(|advice| format!(" {advice}.")).unwrap_or_default();
        format!("{subject} {}.{advice}", self.describe(fault))
    }

    /// Says what happened, in words that follow a subject such as the model's name.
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

    /// Says what to do about a fault that only the owner can fix.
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

/// Reports an attempt's usage if it ends without a completion, for example when its future is dropped.
struct UsageGuard<'a> {
    provider: &'a Provider,
    model: Model<'a>,
    request: &'a Request<'a>,
    reader: Reader,
    on_progress: OnProgress<'a>,
    is_billable: bool,
}

impl Drop for UsageGuard<'_> {
    fn drop(&mut self) {
        if self.is_billable {
            let mut partial = std::mem::take(&mut self.reader.partial);
            // Some formats count the input at the start, and the output only at the end.
            if let Some(usage) = &mut partial.usage {
                usage.output = usage.output.max(tokens::in_output(&partial.reply));
            }
            (self.on_progress)(Progress::Unfinished(&self.provider.completion(self.model, self.request, partial)));
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Model<'a> {
    /// The full name, as `provider/model`.
    pub id: &'a str,
    /// The name that the provider knows it by.
    pub name: &'a str,
}
