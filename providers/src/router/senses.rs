//! Pictures and speech, for a conversation whose own model may take neither.

use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::multipart::{Form, Part};
use serde::Deserialize;
use tokio::time::Instant;

use super::health::Trouble;
use super::{Route, Router, verdict};
use crate::fault::{Fault, Kind};
use crate::provider::Without;
use crate::stream::{MAX_REPLY_BYTES, collect, send};
use crate::{Completion, Failure, Progress, Reply, Request, Usage, estimate_tokens};

/// The presets that have OpenAI's transcription endpoint, and a model of each.
const TRANSCRIBERS: [(&str, &str); 5] = [
    ("openai", "gpt-4o-mini-transcribe"),
    ("groq", "whisper-large-v3-turbo"),
    ("mistral", "voxtral-mini-latest"),
    ("siliconflow", "FunAudioLLM/SenseVoiceSmall"),
    ("together", "openai/whisper-large-v3"),
];
/// Families whose present models all take images.
const SIGHTED: [&str; 5] = ["claude-", "gemini-", "gpt-4o", "gpt-4.1", "gpt-5"];

#[derive(Deserialize)]
struct Transcript {
    text: String,
}

impl Router {
    pub fn is_known_to_see(&self, model: &str) -> bool {
        SIGHTED.iter().any(|family| model.contains(family))
            || self.route(model).is_ok_and(|route| self.with_health(&route, |health| health.has_seen))
    }

    /// The answer of the first model that takes the request's images. Unlike [`Router::complete`] it never leaves them
    /// out, and holds no refusal against a model. Estimates of the attempts that broke off go into `unfinished`.
    pub async fn look(&self, request: Request<'_>, unfinished: &mut Vec<Completion>) -> Option<Completion> {
        let mut on_progress = |progress: Progress<'_>| {
            if let Progress::Unfinished(estimate) = progress {
                unfinished.push(estimate.clone());
            }
        };
        for route in request.models.iter().filter_map(|model| self.route(model).ok()) {
            let Ok(_slot) = route.provider.slots.acquire().await else { continue };
            match route.provider.attempt(route.model, route.key, &request, Without::default(), &mut on_progress).await {
                Ok(completion) => {
                    self.with_health(&route, |health| health.has_seen = true);
                    return Some(completion);
                }
                Err(fault) => tracing::debug!(model = route.model.id, "given an image, the model {}", fault.kind),
            }
        }
        None
    }

    /// A transcription model of each configured provider that is known to have one, as `provider/model`.
    pub fn transcribers(&self) -> impl Iterator<Item = String> {
        self.providers.iter().filter(|provider| provider.check_key().is_ok()).filter_map(|provider| {
            let (_, model) = TRANSCRIBERS.iter().find(|(preset, _)| *preset == provider.preset.name)?;
            Some(format!("{}/{model}", provider.name))
        })
    }

    /// Asks `models` in order, with each of their keys. Services tell the format by the ending of `name`.
    pub async fn transcribe(&self, models: &[String], name: &str, audio: &[u8]) -> Result<Completion, Failure> {
        let mut troubles = Vec::new();
        for route in self.candidates(models)?.into_iter().map(|candidate| candidate.route) {
            match transcribe(route, name, audio).await {
                Ok(text) => {
                    let usage = Usage { output: estimate_tokens(&text), ..Usage::default() };
                    let reply = Reply { author: route.model.id.to_owned(), text, ..Reply::default() };
                    return Ok(Completion { reply, usage, ..Completion::default() });
                }
                Err(fault) => {
                    tracing::warn!(model = route.model.id, key = route.key + 1, "the model {}", fault.kind);
                    troubles.push(Trouble::new(&fault, route.provider.explain(route.model.id, &fault), Instant::now()));
                }
            }
        }
        Err(verdict(&Vec::from_iter(&troubles), Instant::now()))
    }
}

async fn transcribe(route: Route<'_>, name: &str, audio: &[u8]) -> Result<String, Fault> {
    let file = Part::bytes(audio.to_vec()).file_name(name.to_owned());
    let form = Form::new().text("model", route.model.name.to_owned()).part("file", file);
    // `multipart` would add its type beside the provider's JSON, and this replaces both.
    let form_type = HeaderValue::try_from(format!("multipart/form-data; boundary={}", form.boundary()));
    let headers = HeaderMap::from_iter(form_type.map(|value| (CONTENT_TYPE, value)));
    let request = route.provider.request(Method::POST, "audio/transcriptions", route.key).multipart(form);
    let mut response = send(request.headers(headers).timeout(route.provider.deadlines.first_token)).await?;
    let transcript = serde_json::from_slice(&collect(&mut response, MAX_REPLY_BYTES).await?);
    transcript.map(|Transcript { text }| text).map_err(|_| Fault::new(Kind::Rejected, "its answer is no transcript"))
}
