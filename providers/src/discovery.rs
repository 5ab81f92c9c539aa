//! Asks a server which models it has, and how large a window it has loaded one with.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde::Serialize;
use serde_json::{Value, json};

use crate::Format;
use crate::fault::{Fault, Kind};
use crate::provider::Provider;
use crate::stream::{MAX_REPLY_BYTES, collect, send};

const LIST_TIMEOUT: Duration = Duration::from_secs(20);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ModelInfo {
    /// The model's name, without the provider's.
    pub id: String,
    /// The context window, if the provider lists it.
    pub window: Option<u64>,
}

impl Provider {
    pub(crate) async fn list_models(&self, key: usize) -> Result<Vec<ModelInfo>, Fault> {
        let path = match self.format {
            Format::Anthropic => "models?limit=1000",
            Format::Gemini => "models?pageSize=1000",
            Format::ChatCompletions | Format::Responses => "models",
        };
        let listing = fetch(self.request(Method::GET, path, key).timeout(LIST_TIMEOUT)).await?;
        let entries = entries(&listing).ok_or_else(|| Fault::new(Kind::NotFound, "the answer lists no models"))?;
        let chats = entries.iter().filter(|entry| {
            let methods = entry["supportedGenerationMethods"].as_array();
            methods.is_none_or(|methods| methods.iter().any(|method| method == "generateContent"))
        });
        Ok(chats.filter_map(|entry| Some(ModelInfo { id: id(entry)?.to_owned(), window: window(entry) })).collect())
    }

    /// Returns the window that a self-hosted server gave `model`, which may be far below what the model supports.
    pub(crate) async fn loaded_window(&self, model: &str, key: usize) -> Result<Option<u64>, Fault> {
        let get = |path| fetch(self.request(Method::GET, path, key).timeout(PROBE_TIMEOUT));
        let listed = |listing: Value| entry(&listing, model).and_then(window);
        let mut server = self.preset.name;
        if !self.preset.local || server == "vllm" {
            let listing = get("models").await?;
            // llama.cpp answers to any model's name.
            let entry = entry(&listing, model).unwrap_or(&listing["data"][0]);
            server = match entry["owned_by"].as_str() {
                Some("llamacpp") => "llama.cpp",
                Some("library") => "ollama",
                Some("organization_owner") => "lmstudio",
                _ => return Ok(listed(listing)),
            };
        }
        match server {
            "llama.cpp" => {
                let props = self.request(Method::GET, "../props", key).query(&[("model", model)]);
                Ok(fetch(props.timeout(PROBE_TIMEOUT)).await?["default_generation_settings"]["n_ctx"].as_u64())
            }
            "lmstudio" => Ok(listed(get("../api/v0/models").await?)),
            _ => {
                if let Some(window) = listed(get("../api/ps").await?) {
                    return Ok(Some(window));
                }
                // Ollama picks the window as it loads a model, which a request with no prompt makes it do.
                let load = self.request(Method::POST, "../api/generate", key).timeout(self.deadlines.first_token);
                fetch(load.json(&json!({ "model": model, "stream": false }))).await?;
                Ok(listed(get("../api/ps").await?))
            }
        }
    }
}

pub(crate) async fn fetch(request: RequestBuilder) -> Result<Value, Fault> {
    let body = collect(&mut send(request).await?, MAX_REPLY_BYTES).await?;
    serde_json::from_slice(&body).map_err(|_| Fault::new(Kind::NotFound, "the answer is not JSON"))
}

fn entries(listing: &Value) -> Option<&Vec<Value>> {
    [&listing["data"], &listing["models"], listing].into_iter().find_map(Value::as_array)
}

fn entry<'a>(listing: &'a Value, model: &str) -> Option<&'a Value> {
    let plain = |name: &str| name.trim_end_matches(":latest").to_lowercase();
    entries(listing)?.iter().find(|entry| id(entry).is_some_and(|id| plain(id) == plain(model)))
}

fn id(entry: &Value) -> Option<&str> {
    entry["id"].as_str().or_else(|| Some(entry["name"].as_str()?.trim_start_matches("models/")))
}

fn window(entry: &Value) -> Option<u64> {
    const FIELDS: [&str; 6] = [
        "loaded_context_length",
        "max_model_len",
        "context_length",
        "context_window",
        "max_input_tokens",
        "inputTokenLimit",
    ];
    let places = FIELDS.iter().map(|field| &entry[field]).chain([&entry["meta"]["n_ctx"]]);
    places.filter_map(Value::as_u64).find(|&window| window > 0)
}
