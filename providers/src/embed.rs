//! Turns texts into vectors, through an endpoint that speaks OpenAI's `/embeddings`.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use crate::discovery::fetch;
use crate::provider::{Http, Provider};
use crate::{Failure, Format, ProviderConfig, SetupError};

const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_DIMENSIONS: usize = 16_384;

pub struct Embedder {
    provider: Provider,
    model: String,
}

#[derive(Deserialize)]
struct Answer {
    data: Vec<Embedding>,
}

#[derive(Deserialize)]
struct Embedding {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl Embedder {
    /// `model` has the form `provider/model`. This does no I/O.
    pub fn new(model: &str, providers: &BTreeMap<String, ProviderConfig>, http: Http) -> Result<Self, SetupError> {
        let (wanted, model) = model.split_once('/').unwrap_or((model, ""));
        let found = providers.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted.trim()));
        let (name, config) = found.ok_or_else(|| SetupError(format!("there is no [providers.{wanted}]")))?;
        let provider = Provider::new(name, config, http)?;
        if !matches!(provider.format, Format::ChatCompletions | Format::Responses) {
            return Err(SetupError(format!(
                "[providers.{name}] has no embeddings; name an OpenAI-compatible provider"
            )));
        }
        Ok(Self { provider, model: model.trim().to_owned() })
    }

    /// Returns one vector for each text, in order. All have the same length.
    pub async fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Failure> {
        if texts.is_empty() {
            return Ok(Vec::new());
        }
        let unavailable = |why| Failure::Unavailable { why, retry_after: None };
        let request = self.provider.request(Method::POST, "embeddings", 0).timeout(TIMEOUT);
        let answer = fetch(request.json(&json!({"model": self.model, "input": texts}))).await;
        let answer = answer.map_err(|fault| unavailable(self.provider.explain(&self.model, &fault)))?;
        let mut data = serde_json::from_value(answer).map_or(Vec::new(), |answer: Answer| answer.data);
        data.sort_by_key(|it| it.index);
        let dimensions = data.first().map_or(0, |first| first.embedding.len());
        let is_sound =
            |it: &Embedding| it.embedding.len() == dimensions && it.embedding.iter().all(|it| it.is_finite());
        if data.len() != texts.len() || !(1..=MAX_DIMENSIONS).contains(&dimensions) || !data.iter().all(is_sound) {
            return Err(unavailable(format!("{} did not answer with one vector for each text.", self.model)));
        }
        Ok(data.into_iter().map(|it| it.embedding).collect())
    }
}
