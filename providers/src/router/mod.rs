//! Chooses a model and a key for each request, and moves on when one fails.
//!
//! The router never waits for a provider to recover. It tries the routes that are ready, and then those that are
//! cooling down. If none answers, it tells the caller whether waiting can help.

mod diagnose;
mod health;
mod media;

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU64;
use std::sync::{Arc, Mutex, PoisonError};

use secrecy::SecretString;
use tokio::time::Instant;

pub use self::diagnose::Diagnosis;
use self::health::{Health, RouteError};
use crate::fault::{Fault, Kind};
use crate::provider::{Http, Model, Omit, Provider};
use crate::stream::OnProgress;
use crate::{Completion, Failure, Message, ModelInfo, Price, ProviderConfig, Request, SetupError, catalog, tokens};

/// People can name any model, so the health records have a bound. On reaching it, they are cleared.
const MAX_MODELS_KNOWN: usize = 1024;

pub struct Router {
    providers: Vec<Arc<Provider>>,
}

#[derive(Default)]
pub(crate) struct HealthByModel(Mutex<HashMap<String, Health>>);

/// One model with one of its provider's keys.
#[derive(Clone, Copy)]
struct Route<'a> {
    provider: &'a Provider,
    model: Model<'a>,
    key: usize,
}

/// A route, and how it has fared for the current request.
struct Candidate<'a> {
    route: Route<'a>,
    has_failed: bool,
    error: Option<RouteError>,
}

impl Router {
    /// Does no I/O. `http` gives the client for a proxy setting.
    pub fn new(providers: &BTreeMap<String, ProviderConfig>, http: Http) -> Result<Self, SetupError> {
        let providers = providers.iter().map(|(name, config)| Provider::new(name, config, http).map(Arc::new));
        Ok(Self { providers: providers.collect::<Result<_, _>>()? })
    }

    /// Reuses the providers of `former` that are unchanged, so that their health, windows and slots survive a reload.
    pub fn take_over(&mut self, former: &Self, is_unchanged: impl Fn(&str) -> bool) {
        for provider in self.providers.iter_mut().filter(|provider| is_unchanged(&provider.name)) {
            if let Some(same) = former.providers.iter().find(|it| it.name == provider.name) {
                *provider = same.clone();
            }
        }
    }

    /// Every key and credential in use, those from the environment included.
    pub fn secrets(&self) -> Vec<SecretString> {
        self.providers.iter().flat_map(|provider| provider.secrets()).collect()
    }

    /// Checks that `model` has the form `provider/model`, and that its provider is configured and has a key.
    pub fn check(&self, model: &str) -> Result<(), SetupError> {
        self.route(model).map(drop)
    }

    /// The context window, in tokens, of the model that would be asked now.
    pub fn window(&self, models: &[String]) -> u64 {
        let route = self.first_ready(models).or_else(|| self.route(models.first()?).ok());
        route.map_or_else(|| catalog::window(""), |route| self.window_of(&route))
    }

    /// Whether that window is a guess, which a self-hosted server has yet to correct.
    pub fn window_is_assumed(&self, models: &[String]) -> bool {
        let is_unknown = |route: &Route| self.with_health(route, |health| health.window.is_none());
        let is_unset = |route: &Route| route.provider.config.model(route.model.name).window.is_none();
        self.first_ready(models).is_some_and(|it| it.provider.self_hosted && is_unknown(&it) && is_unset(&it))
    }

    /// Asks a self-hosted server for its window, when that is due, so that even the first prompt fits.
    pub async fn learn_window(&self, models: &[String]) {
        if let Some(route) = self.first_ready(models)
            && let Err(fault) = self.refresh_window(route).await
        {
            // The request itself will hit the same fault, and handles it.
            tracing::debug!(model = route.model.id, "cannot read the context window: the model {}", fault.kind);
        }
    }

    fn first_ready<'a>(&'a self, models: &'a [String]) -> Option<Route<'a>> {
        let mut routes = models.iter().filter_map(|model| self.route(model).ok());
        routes.find(|route| self.with_health(route, |health| health.is_ready(Instant::now())))
    }

    fn is_first_ready(&self, route: &Route, models: &[String]) -> bool {
        self.first_ready(models).is_none_or(|first| first.model.id == route.model.id)
    }

    /// What `provider/model` costs, where that is known before a call.
    pub fn price(&self, model: &str) -> Option<Price> {
        self.route(model).ok().and_then(|route| route.provider.price(route.model.name))
    }

    /// Whether calls to the model cost money, and their cost will be known.
    pub fn is_metered(&self, model: &str) -> bool {
        let bills = || self.route(model).is_ok_and(|route| route.provider.preset.quirks.reports_cost);
        self.price(model).map_or_else(bills, |price| price != Price::default())
    }

    /// Returns once the provider named in a [`Failure::Busy`] has room. It reserves nothing.
    pub async fn vacancy(&self, provider: &str) {
        if let Ok(provider) = self.provider(provider) {
            drop(provider.slots.acquire().await);
        }
    }

    pub async fn list_models(&self, provider: &str) -> Result<Vec<ModelInfo>, Failure> {
        let provider = self.provider(provider)?;
        let mut key = 0;
        loop {
            match provider.list_models(key).await {
                Ok(models) => return Ok(models),
                Err(fault) if fault.kind.is_about_the_key() && key + 1 < provider.key_count() => key += 1,
                Err(fault) => return Err(to_failure(&[&RouteError::new(provider, &provider.name, &fault)])),
            }
        }
    }

    /// Asks the request's models in order until one answers. Dropping the future cancels the request.
    pub async fn complete(&self, request: Request<'_>, on_progress: OnProgress<'_>) -> Result<Completion, Failure> {
        let mut candidates = self.candidates(request.models)?;
        for last_resort in [false, true] {
            for at in 0..candidates.len() {
                let Candidate { route, has_failed: false, .. } = candidates[at] else { continue };
                let now = Instant::now();
                if let Err(error) = self.with_health(&route, |health| health.admit(route.key, last_resort, now)) {
                    candidates[at].error = Some(error);
                    continue;
                }
                let Ok(_slot) = route.provider.slots.try_acquire() else {
                    return Err(Failure::Busy { provider: route.provider.name.clone() });
                };
                let error = match self.try_route(route, &request, on_progress).await {
                    Ok(completion) => {
                        let first = candidates.first().filter(|first| first.route.model.id != route.model.id);
                        let fallback = first.and_then(|first| first.error.clone()).map(|error| error.why);
                        return Ok(Completion { fallback, ..completion });
                    }
                    // The caller fits its prompt to the first ready model, so it cuts history only for that one.
                    Err(error) if error.kind == Kind::Overflow && self.is_first_ready(&route, request.models) => {
                        return Err(Failure::Overflow(error.why));
                    }
                    Err(error) => error,
                };
                let shares_it = |other: &Route| {
                    other.model.id == route.model.id && (other.key == route.key || !error.kind.is_about_the_key())
                };
                for candidate in candidates.iter_mut().filter(|candidate| shares_it(&candidate.route)) {
                    (candidate.has_failed, candidate.error) = (true, Some(error.clone()));
                }
            }
        }
        let errors: Vec<_> = candidates.iter().filter_map(|candidate| candidate.error.as_ref()).collect();
        Err(to_failure(&errors))
    }

    /// Sends the request by one route, and records the outcome in the model's health.
    async fn try_route(
        &self,
        route: Route<'_>,
        request: &Request<'_>,
        on_progress: OnProgress<'_>,
    ) -> Result<Completion, RouteError> {
        let outcome = match self.check_fit(route, request).await {
            Ok(()) => try_and_retry(route, request, on_progress).await,
            Err(fault) => Err(fault),
        };
        let now = Instant::now();
        let fault = match outcome {
            Ok(completion) => {
                self.with_health(&route, |health| health.succeeded(route.key, now));
                return Ok(completion);
            }
            Err(fault) => fault,
        };
        // The server's words may quote the prompt, so they stay out of the log.
        tracing::warn!(model = route.model.id, key = route.key + 1, "the model {}", fault.kind);
        let error = RouteError::new(route.provider, route.model.id, &fault);
        let named_window = fault.window().filter(|_| fault.kind == Kind::Overflow);
        self.with_health(&route, |health| {
            health.window = named_window.or(health.window);
            health.failed(route.key, &error, now);
        });
        Err(error)
    }

    /// A self-hosted server may silently truncate a long prompt, so we check the prompt against its window ourselves.
    async fn check_fit(&self, route: Route<'_>, request: &Request<'_>) -> Result<(), Fault> {
        if !route.provider.self_hosted {
            return Ok(());
        }
        self.refresh_window(route).await?;
        let Some(window) = self.with_health(&route, |health| health.window) else { return Ok(()) };
        let prompt = tokens::in_prompt(request);
        // The last eighth is for the answer, and for the error of the estimate.
        if prompt > window - window / 8 {
            return Err(Fault::new(Kind::Overflow, format!("about {prompt} tokens, and its window is {window}")));
        }
        Ok(())
    }

    async fn refresh_window(&self, route: Route<'_>) -> Result<(), Fault> {
        if route.provider.self_hosted && self.with_health(&route, |health| health.is_window_stale(Instant::now())) {
            // Boxed, because it is rare and would double the size of every waiting request.
            let window = match Box::pin(route.provider.loaded_window(route.model.name, route.key)).await {
                Ok(window) => window,
                Err(fault) if fault.kind == Kind::Unreachable => return Err(fault),
                Err(fault) if fault.kind.is_transient() && route.provider.preset.local => return Err(fault),
                // Not every server can say. If it is in real trouble, the request will find out.
                Err(_) => None,
            };
            self.with_health(&route, |health| health.window_checked(window, Instant::now()));
        }
        Ok(())
    }

    fn window_of(&self, route: &Route) -> u64 {
        let configured = route.provider.config.model(route.model.name).window.map(NonZeroU64::get);
        let learnt = self.with_health(route, |health| health.window);
        configured.into_iter().chain(learnt).min().unwrap_or_else(|| catalog::window(route.model.name))
    }

    fn candidates<'a>(&'a self, models: &'a [String]) -> Result<Vec<Candidate<'a>>, SetupError> {
        if models.is_empty() {
            return Err(SetupError("no model is configured: set model in [agent]".to_owned()));
        }
        let mut candidates = Vec::with_capacity(models.len());
        for model in models {
            let route = self.route(model)?;
            let routes = (0..route.provider.key_count()).map(|key| Route { key, ..route });
            candidates.extend(routes.map(|route| Candidate { route, has_failed: false, error: None }));
        }
        Ok(candidates)
    }

    fn route<'a>(&'a self, id: &'a str) -> Result<Route<'a>, SetupError> {
        let parts = id.split_once('/').map(|(provider, name)| (provider.trim(), name.trim()));
        let (provider, name) =
            parts.filter(|(provider, name)| !provider.is_empty() && !name.is_empty()).ok_or_else(|| {
                let example = self.providers.first().map_or("openai", |provider| &provider.name);
                SetupError(format!("write the model \"{id}\" as provider/model, such as \"{example}/MODEL\""))
            })?;
        Ok(Route { provider: self.provider(provider)?, model: Model { id, name }, key: 0 })
    }

    fn provider(&self, name: &str) -> Result<&Provider, SetupError> {
        let exact = self.providers.iter().find(|provider| provider.name == name);
        let found = exact.or_else(|| self.providers.iter().find(|provider| provider.name.eq_ignore_ascii_case(name)));
        let provider = found.ok_or_else(|| {
            let names: Vec<_> = self.providers.iter().map(|provider| provider.name.as_str()).collect();
            let others = if names.is_empty() { String::new() } else { format!(", or use {}", names.join(" or ")) };
            SetupError(format!("there is no provider \"{name}\": add a [providers.{name}] table{others}"))
        })?;
        provider.check_key().map(|()| &**provider)
    }

    fn with_health<T>(&self, route: &Route, work: impl FnOnce(&mut Health) -> T) -> T {
        let mut known = route.provider.health.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(health) = known.get_mut(route.model.id) {
            return work(health);
        }
        if known.len() == MAX_MODELS_KNOWN {
            known.clear();
        }
        work(known.entry(route.model.id.to_owned()).or_insert(Health::new(route.provider.key_count())))
    }
}

/// Retries a route at once where that can help: without the part that the model rejected, or after a one-off glitch.
async fn try_and_retry(
    route: Route<'_>,
    request: &Request<'_>,
    on_progress: OnProgress<'_>,
) -> Result<Completion, Fault> {
    let mut omit = Omit::default();
    let mut has_retried = false;
    loop {
        let fault = match route.provider.attempt(route.model, route.key, request, omit, on_progress).await {
            Ok(completion) => return Ok(completion),
            Err(fault) => fault,
        };
        let is_about_thinking = fault.mentions(&["think", "reasoning", "effort"]);
        let is_about_a_seal = fault.mentions(&["signature", "encrypted", "block", "item", "_content"]);
        let has_level = request.thinking.is_some() && !omit.thinking_level;
        let remedy = match fault.kind {
            Kind::Dropped | Kind::BadToolCall => &mut has_retried,
            Kind::Rejected if is_about_thinking && has_level && (!is_about_a_seal || omit.thoughts) => {
                &mut omit.thinking_level
            }
            Kind::Rejected if is_about_thinking || fault.mentions(&["signature", "encrypted"]) => &mut omit.thoughts,
            // Models say that they take no images in too many ways to list.
            Kind::Rejected | Kind::NotFound if request.messages.iter().any(has_images) => &mut omit.images,
            _ => return Err(fault),
        };
        if std::mem::replace(remedy, true) {
            return Err(fault);
        }
    }
}

fn has_images(message: &Message) -> bool {
    match message {
        Message::User(user) => !user.images.is_empty(),
        Message::Result(result) => !result.images.is_empty(),
        Message::Assistant(_) => false,
    }
}

/// Combines the routes' errors. Waiting helps if any one of them is transient, and only until the first route is free.
fn to_failure(errors: &[&RouteError]) -> Failure {
    let mut reasons: Vec<_> = errors.iter().map(|error| error.why.as_str()).collect();
    reasons.dedup();
    let why = reasons.join(" ");
    let now = Instant::now();
    let transient = errors.iter().filter(|error| error.kind.is_transient());
    match transient.map(|error| error.wait(now)).min() {
        Some(retry_after) => Failure::Unavailable { why, retry_after },
        None => Failure::Permanent(why),
    }
}

impl From<SetupError> for Failure {
    fn from(error: SetupError) -> Self {
        Self::Permanent(error.0)
    }
}
