//! Diagnoses a model or a provider. It tries every key, whereas a request stops at the first that works.

use super::{Route, Router, try_and_retry};
use crate::fault::{Fault, Kind};
use crate::provider::Provider;
use crate::{Message, Request, SetupError};

/// Why a key or a model does not work. The texts hold no secret.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnosis {
    pub what: String,
    pub fix: String,
    /// Whether nothing is wrong with the set-up, and the service is only busy.
    pub is_passing: bool,
    /// If the model was not found, these are the models that its provider lists.
    pub listed: Vec<String>,
}

impl Router {
    /// Sends `model` one short request with each key.
    pub async fn try_model(&self, model: &str) -> Result<Vec<Diagnosis>, SetupError> {
        let route @ Route { provider, .. } = self.route(model)?;
        let messages = [Message::user("Reply with the one word: ready")];
        let request = &Request { messages: &messages, ..Request::default() };
        let attempt = |key| async move { try_and_retry(Route { key, ..route }, request, &mut |_| {}).await.map(drop) };
        Ok(with_each_key(provider, attempt).await)
    }

    /// Asks for the list of models with each key.
    pub async fn try_provider(&self, name: &str) -> Result<Vec<Diagnosis>, SetupError> {
        let provider = self.provider(name)?;
        Ok(with_each_key(provider, |key| async move { provider.list_models(key).await.map(drop) }).await)
    }
}

async fn with_each_key<F>(provider: &Provider, attempt: impl Fn(usize) -> F) -> Vec<Diagnosis>
where
    F: Future<Output = Result<(), Fault>>,
{
    let (mut found, keys) = (Vec::new(), provider.key_count());
    for key in 0..keys {
        let Err(fault) = attempt(key).await else { continue };
        let mut diagnosis = diagnose(provider, key, &fault).await;
        if !fault.kind.is_about_the_key() {
            found.push(diagnosis);
            break;
        }
        if keys > 1 {
            diagnosis.what = format!("with key {} of {keys}, {}", key + 1, diagnosis.what);
        }
        found.push(diagnosis);
    }
    found
}

async fn diagnose(provider: &Provider, key: usize, fault: &Fault) -> Diagnosis {
    let table = format!("[providers.{}]", provider.name);
    let is_passing = matches!(fault.kind, Kind::RateLimited | Kind::Overloaded);
    let fix = provider.advice(fault).unwrap_or_else(|| match fault.kind {
        _ if is_passing => "Try again later; meanwhile messages wait, or go to a fallback".into(),
        Kind::Unreachable if provider.self_hosted => format!("Start the server, or correct base_url in {table}"),
        kind if kind.is_transient() => format!("Check this machine's network, and base_url and proxy in {table}"),
        _ => format!("Check that the model can chat, and kind, format and body in {table}"),
    });
    // A listing that fails too has nothing to add.
    let listed = if fault.kind == Kind::NotFound { provider.list_models(key).await.ok() } else { None };
    let listed = listed.into_iter().flatten().map(|model| model.id).collect();
    Diagnosis { what: format!("it {}", provider.describe(fault)), fix, is_passing, listed }
}
