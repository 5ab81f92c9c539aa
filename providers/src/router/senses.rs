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
use crate::{Completion, Failure, Price, Progress, Reply, Request, Usage, estimate_tokens};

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
    usage: Option<Counted>,
}

/// A model that is billed by the minute counts no tokens.
#[derive(Deserialize)]
struct Counted {
    input_tokens: Option<u32>,
    output_tokens: Option<u32>,
}

impl Transcript {
    fn into_completion(self, author: &str, price: Option<Price>) -> Completion {
        let counted = self.usage.and_then(|usage| usage.input_tokens.zip(usage.output_tokens));
        let (input, output) = counted.map_or((0, estimate_tokens(&self.text)), |it| (it.0.into(), it.1.into()));
        let usage = Usage { input, output, ..Usage::default() };
        // The audio is most of the cost, and cannot be estimated.
        let cost = price.filter(|price| counted.is_some() || *price == Price::default()).map(|price| price.of(&usage));
        let reply = Reply { author: author.to_owned(), text: self.text, ..Reply::default() };
        Completion { reply, usage, cost, ..Completion::default() }
    }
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
                Ok(transcript) => {
                    return Ok(transcript.into_completion(route.model.id, route.provider.price(route.model.name)));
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

async fn transcribe(route: Route<'_>, name: &str, audio: &[u8]) -> Result<Transcript, Fault> {
    let file = Part::bytes(audio.to_vec()).file_name(name.to_owned());
    let form = Form::new().text("model", route.model.name.to_owned()).part("file", file);
    // `multipart` would add its type beside the provider's JSON, and this replaces both.
    let form_type = HeaderValue::try_from(format!("multipart/form-data; boundary={}", form.boundary()));
    let headers = HeaderMap::from_iter(form_type.map(|value| (CONTENT_TYPE, value)));
    let request = route.provider.request(Method::POST, "audio/transcriptions", route.key).multipart(form);
    let mut response = send(request.headers(headers).timeout(route.provider.deadlines.first_token)).await?;
    let transcript = serde_json::from_slice(&collect(&mut response, MAX_REPLY_BYTES).await?);
    transcript.map_err(|_| Fault::new(Kind::Rejected, "its answer is no transcript"))
}

#[test]
fn a_transcript_has_a_cost_if_its_tokens_are_counted_or_free() {
    let cost = |usage: &str, price| {
        let transcript: Transcript = serde_json::from_str(&format!(r#"{{"text": "hi", "usage": {usage}}}"#)).unwrap();
        transcript.into_completion("a/b", price).cost
    };
    let listed = crate::catalog::price(TRANSCRIBERS[0].0, TRANSCRIBERS[0].1);
    let tokens = r#"{"type": "tokens", "input_tokens": 400, "output_tokens": 100}"#;
    assert_eq!((cost(tokens, listed), cost(tokens, None)), (Some(1000), None));
    assert_eq!(cost(r#"{"type": "duration", "seconds": 9}"#, listed), None);
    assert_eq!(cost("null", Some(Price::default())), Some(0));
}
