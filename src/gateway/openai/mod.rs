//! OpenAI's Chat Completions, as one more door to the same assistant.

mod answer;
mod error;
mod request;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::{Extension, Json};
use channels::ChannelConfig;
use durable::crash_points::crash_point;
use providers::{Message, Reply};
use serde_json::{Value, json};
use tools::Image;

use self::answer::Answer;
use self::error::ApiError;
use self::request::{Asked, Said};
use crate::assistant::{Engine, MAX_PICTURES, Node};
use crate::chat_name::API;
use crate::config::MAIN_AGENT;
use crate::devices::Device;
use crate::ingress::{Ingress, NewRequest};

/// The main agent's name as a model. Another's is `steadyclaw/NAME`.
const MODEL: &str = "steadyclaw";
const MAX_KEY_BYTES: usize = 255;
/// A body of this size would hold up every other chat while it is parsed.
const READ_APART: usize = 256 << 10;

pub async fn complete(
    State(node): State<Node>,
    Extension(device): Extension<Device>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, ApiError> {
    let key = idempotency_key(&headers)?.map(str::to_owned);
    let asked = match body.len() {
        ..READ_APART => request::read(body),
        _ => tokio::task::spawn_blocking(|| request::read(body)).await.map_err(anyhow::Error::from)?,
    };
    let Asked { fingerprint, model, user, instructions, history, message, stream, include_usage } = asked?;
    let engine = node.engine();
    let agent = agent_named(&engine, &model)?;
    let mut room = MAX_PICTURES;
    let (text, pictures) = kept(&engine, agent, message, &mut room).await?;
    let mut request = NewRequest {
        text,
        pictures,
        instructions,
        history: Vec::new(),
        agent: agent.into(),
        device: device.id,
        key,
        fingerprint,
        user,
    };
    for said in history.into_iter().rev() {
        let (by_assistant, (text, pictures)) = (said.by_assistant, kept(&engine, agent, said, &mut room).await?);
        let message =
            if by_assistant { Message::Assistant(Reply { text, ..Reply::default() }) } else { Message::user(text) };
        request.history.push((message, pictures));
    }
    request.history.reverse();

    let is_sole_reader = request.key.is_none() && request.user.is_none();
    let (mut ingress, signals) = (Ingress::new(node.clone(), API, ChannelConfig::default()), node.store.signals());
    ingress.read_skills_for(&request.text);
    crash_point("request.received");
    let accepted = node.store.transact(move |tx| ingress.admit_request(tx, &request)).await??;
    crash_point("request.committed");
    let answer = Answer::new(&node, accepted, signals, model_name(agent), is_sole_reader);
    if stream { answer.streamed(&node, include_usage).await } else { answer.whole().await }
}

pub async fn models(State(node): State<Node>) -> Json<Value> {
    let engine = node.engine();
    let agents = [MAIN_AGENT].into_iter().chain(engine.config.agents.keys().map(String::as_str));
    Json(json!({ "object": "list", "data": Vec::from_iter(agents.map(model_object)) }))
}

pub async fn model(State(node): State<Node>, Path(name): Path<String>) -> Result<Json<Value>, ApiError> {
    Ok(Json(model_object(agent_named(&node.engine(), &name)?)))
}

fn model_object(agent: &str) -> Value {
    json!({ "id": model_name(agent), "object": "model", "created": 0, "owned_by": MODEL })
}

fn model_name(agent: &str) -> String {
    if agent == MAIN_AGENT { MODEL.into() } else { format!("{MODEL}/{agent}") }
}

/// Many programs have a model's name built in, so any that is not ours means the main agent.
fn agent_named<'a>(engine: &'a Engine, model: &str) -> Result<&'a str, ApiError> {
    let name = model.trim().split_once('/').filter(|(owner, _)| owner.eq_ignore_ascii_case(MODEL));
    let Some((_, name)) = name.filter(|(_, name)| *name != MAIN_AGENT) else { return Ok(MAIN_AGENT) };
    let missing = || {
        let why = format!("There is no agent {name:.64?}; /v1/models lists those that there are.");
        ApiError::new(StatusCode::NOT_FOUND, "model_not_found", why)
    };
    engine.config.agents.get_key_value(name).map(|(name, _)| name.as_str()).ok_or_else(missing)
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>, ApiError> {
    let Some(key) = headers.get("idempotency-key") else { return Ok(None) };
    let key = key.to_str().ok().filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()));
    let wrong = || ApiError::invalid("Idempotency-Key", format!("A key has 1 to {MAX_KEY_BYTES} ASCII characters."));
    key.map(Some).ok_or_else(wrong)
}

/// Returns a message's text without our own secrets, and its pictures, which it also saves. Only `room` more pictures are
/// read, because the model would be shown no others.
async fn kept(engine: &Engine, agent: &str, said: Said, room: &mut usize) -> Result<(String, Vec<Image>), ApiError> {
    let (mut text, mut pictures) = (engine.mask(said.text), Vec::new());
    for (name, content) in said.pictures {
        let Some(left) = room.checked_sub(1) else {
            text += "\n[A picture is not shown, because there are too many.]";
            continue;
        };
        *room = left;
        let unreadable = |why| ApiError::invalid("messages", format!("A picture cannot be used: {why}"));
        let output = engine.keep_picture(agent, &format!("received/{name}"), &content).await?.map_err(unreadable)?;
        text.extend(["\n", &output.text]);
        pictures.extend(output.pictures);
    }
    Ok((text, pictures))
}
