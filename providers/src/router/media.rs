//! Describes images and transcribes speech, for a conversation whose own model may accept neither.

use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::multipart::{Form, Part};
use serde::Deserialize;

use super::health::RouteError;
use super::{Route, Router, to_failure};
use crate::fault::{Fault, Kind};
use crate::provider::Omit;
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
/// All current models of these families accept images.
const VISION_FAMILIES: [&str; 5] = ["claude-", "gemini-", "gpt-4o", "gpt-4.1", "gpt-5"];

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
        VISION_FAMILIES.iter().any(|family| model.contains(family))
            || self.route(model).is_ok_and(|route| self.with_health(&route, |health| health.accepts_images))
    }

    /// Returns the answer of the first model that accepts the request's images. Unlike [`Router::complete`], it never
    /// drops them, and a rejection starts no cooldown. Estimates for interrupted attempts go into `unfinished`.
    pub async fn look(&self, request: Request<'_>, unfinished: &mut Vec<Completion>) -> Option<Completion> {
        let mut on_progress = |progress: Progress<'_>| {
            if let Progress::Unfinished(estimate) = progress {
                unfinished.push(estimate.clone());
            }
        };
        for route in request.models.iter().filter_map(|model| self.route(model).ok()) {
            let Ok(_slot) = route.provider.slots.acquire().await else { continue };
            match route.provider.attempt(route.model, route.key, &request, Omit::default(), &mut on_progress).await {
                Ok(completion) => {
                    self.with_health(&route, |health| health.accepts_images = true);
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
        let mut errors = Vec::new();
        for route in self.candidates(models)?.into_iter().map(|candidate| candidate.route) {
            match transcribe(route, name, audio).await {
                Ok(transcript) => {
                    return Ok(transcript.into_completion(route.model.id, route.provider.price(route.model.name)));
                }
                Err(fault) => {
                    tracing::warn!(model = route.model.id, key = route.key + 1, "the model {}", fault.kind);
                    errors.push(RouteError::new(route.provider, route.model.id, &fault));
                }
            }
        }
        Err(to_failure(&Vec::from_iter(&errors)))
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
    transcript.map_err(|_| Fault::new(Kind::Rejected, "its answer is not a transcript"))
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
