//! The fake model's HTTP side.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Multipart, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use futures_util::stream;
use tokio::sync::mpsc;

use super::asked::{bearer, require};
use super::{Asked, Events, KEYS, MODELS, Reply, Shared, Turn};

pub(super) fn router(shared: Arc<Shared>) -> axum::Router {
    axum::Router::new()
        .route("/v1/audio/transcriptions", post(transcribe))
        .fallback(handle)
        .layer(DefaultBodyLimit::max(32 << 20))
        .with_state(shared)
}

async fn handle(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let dialect = shared.dialect;
    let key = dialect.key(&headers).unwrap_or_default().to_owned();
    if !KEYS.contains(&key.as_str()) {
        return shared.refuse(&Reply::fail(401, &format!("Incorrect API key provided: {key}")));
    }
    if method == Method::GET && uri.path() == "/v1/models" {
        return Json(dialect.listing(shared.state().window)).into_response();
    }
    let body = serde_json::from_slice(&body).unwrap_or_default();
    let Some(model) = dialect.model(&uri.to_string(), &body).filter(|_| method == Method::POST) else {
        return shared.refuse(&Reply::fail(404, "Unknown request URL"));
    };
    let mut asked = Asked { model, key, headers, body, ..Asked::default() };
    let reply = shared.decide(&mut asked);
    if let Some(gate) = &reply.start {
        gate.pass().await;
    }
    if reply.status.is_some() {
        return shared.refuse(&reply);
    }
    let events = dialect.events(&reply, &asked);
    let (frames, mut queue) = mpsc::channel(1);
    tokio::spawn(async move {
        if !play(events, &reply, &frames).await {
            // Lets the content reach the client first: the server drops what it has not flushed.
            tokio::time::sleep(Duration::from_millis(20)).await;
            drop(frames.send(Err(io::Error::other("the connection is cut"))).await);
        }
    });
    let body = Body::from_stream(stream::poll_fn(move |context| queue.poll_recv(context)));
    ([("content-type", "text/event-stream")], body).into_response()
}

/// A fake recording is the bytes `OggS`, followed by its transcript.
async fn transcribe(State(shared): State<Arc<Shared>>, headers: HeaderMap, mut form: Multipart) -> Response {
    if !bearer(&headers).is_some_and(|key| KEYS.contains(&key)) {
        return shared.refuse(&Reply::fail(401, "Incorrect API key provided"));
    }
    let (mut model, mut words) = (String::new(), None);
    while let Some(field) = form.next_field().await.unwrap() {
        let (name, is_ogg) =
            (field.name().unwrap().to_owned(), field.file_name().is_some_and(|it| it.ends_with(".ogg")));
        match (&*name, field.text().await.unwrap()) {
            ("model", name) => model = name,
            ("file", audio) if is_ogg => words = audio.strip_prefix("OggS").map(str::to_owned),
            _ => {}
        }
    }
    match words {
        _ if !model.starts_with("whisper") => shared.refuse(&Reply::fail(404, "The model does not exist")),
        Some(text) => Json(serde_json::json!({"text": text})).into_response(),
        None => shared.refuse(&Reply::fail(400, "Invalid file format.")),
    }
}

/// Streams the reply, and returns whether the stream reached its proper end.
async fn play(events: Events, reply: &Reply, frames: &mpsc::Sender<io::Result<String>>) -> bool {
    for frame in events.content {
        if !reply.pause.is_zero() {
            tokio::time::sleep(reply.pause).await;
        }
        if frames.send(Ok(frame)).await.is_err() {
            return false;
        }
    }
    if let Some(gate) = &reply.end {
        gate.pass().await;
    }
    !reply.breaks && frames.send(Ok(events.ending.concat())).await.is_ok()
}

impl Shared {
    fn decide(&self, asked: &mut Asked) -> Reply {
        if !MODELS.contains(&asked.model.as_str()) {
            return Reply::fail(404, &format!("The model `{}` does not exist", asked.model));
        }
        let checked = self.dialect.read(asked).and_then(|()| asked.check()).and_then(|()| self.check_thoughts(asked));
        let mut state = self.state();
        if let Err(violation) = checked {
            let reply = Reply::fail(400, &violation);
            state.violations.push(violation);
            return reply;
        }
        if let Some(window) = state.window.filter(|&window| asked.tokens() > window) {
            return Reply::fail(400, &format!("This model's maximum context length is {window} tokens."));
        }
        self.requests.send_modify(|requests| requests.push(asked.clone()));
        let mut reply = state.script.pop_front().unwrap_or_else(|| (state.rule)(asked));
        reply.usage.get_or_insert((asked.tokens().max(1), reply.text.len() / 4 + 1));
        for call in &mut reply.calls {
            call.id = format!("call_{:x}", fastrand::u64(..));
            state
                .thoughts
                .extend(reply.thought.clone().map(|thought| (call.id.clone(), (asked.model.clone(), thought))));
        }
        reply
    }

    /// A model that thought before a tool call must get that thinking back with the call, and never another model's.
    fn check_thoughts(&self, asked: &Asked) -> Result<(), String> {
        let state = self.state();
        for turn in asked.turns.iter().filter(|_| self.dialect.wants_plain_thoughts()) {
            let Turn::Assistant { thought, calls, .. } = turn else { continue };
            let Some(call) = calls.first() else { continue };
            let own = state.thoughts.get(&call.id).filter(|(model, _)| *model == asked.model);
            let own = own.map(|(_, thought)| thought);
            require(own == thought.as_ref(), format!("{} came after {own:?}, and is back with {thought:?}", call.id))?;
        }
        Ok(())
    }

    fn refuse(&self, reply: &Reply) -> Response {
        let status = reply.status.unwrap();
        let retry_after = reply.retry_after.map(|seconds| [("retry-after", seconds.to_string())]);
        let error = Json(self.dialect.error(status, &reply.text));
        (StatusCode::from_u16(status).unwrap(), retry_after, error).into_response()
    }
}
