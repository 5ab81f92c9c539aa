//! Follows an accepted request to its end, and tells its client: at once, or piece by piece.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response as Http};
use durable::{Signal, Store};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::{broadcast, watch};

use super::ApiError;
use crate::api;
use crate::api::{RequestId, RequestState, Response, response_changed};
use crate::assistant::{CUT_OFF, Node, Watch, Writing};

/// Proxies cut a connection that has been silent for a minute.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub struct Answer {
    id: RequestId,
    model: String,
    store: Store,
    signals: broadcast::Receiver<Signal>,
    /// As it was last read.
    stored: Response,
    /// Nobody else could ever read the answer, so the request ends with its connection.
    is_sole_reader: bool,
}

impl Answer {
    /// `signals` must be from before `stored` was read.
    pub fn new(
        node: &Node,
        (id, stored): (RequestId, Response),
        signals: broadcast::Receiver<Signal>,
        model: String,
        is_sole_reader: bool,
    ) -> Self {
        Self { id, model, store: node.store.clone(), signals, stored, is_sole_reader }
    }

    pub async fn whole(mut self) -> Result<Http, ApiError> {
        while self.stored.state.is_open() {
            self.signalled().await;
            self.read().await;
        }
        let finish_reason = self.ending()?;
        let message = json!({ "role": "assistant", "content": self.text(), "refusal": null });
        let choice = json!({ "index": 0, "message": message, "logprobs": null, "finish_reason": finish_reason });
        Ok(Json(self.object("chat.completion", &[choice], Some(self.usage()))).into_response())
    }

    /// The status waits for the first words, so that a request which fails at once gets a plain error.
    pub async fn streamed(self, node: &Node, include_usage: bool) -> Result<Http, ApiError> {
        let watch = node.engine().watched.watch(self.id.0);
        let writing = watch.writing.subscribe();
        let mut stream =
            Stream { answer: self, _watch: watch, writing, version: None, sent: String::new(), include_usage };
        let opening = stream.chunk(json!({ "role": "assistant", "content": "" }), None);
        let first = opening + &stream.next().await?;
        let rest = stream::unfold(stream.unless_ended(), async |stream| {
            let mut stream = stream?;
            Some(match stream.next().await {
                Ok(frames) => (frames, stream.unless_ended()),
                Err(error) => (event(&error.body()), None),
            })
        });
        let frames = stream::iter([first]).chain(rest).map(Ok::<_, Infallible>);
        let headers = [(header::CONTENT_TYPE.as_str(), "text/event-stream"), ("x-accel-buffering", "no")];
        Ok((headers, Body::from_stream(frames)).into_response())
    }

    /// Returns when there is more to read, or may be. Safe to cancel.
    async fn signalled(&mut self) {
        let wanted = [response_changed(self.id), Signal::Rescan];
        while self.signals.recv().await.is_ok_and(|signal| !wanted.contains(&signal)) {}
    }

    async fn read(&mut self) {
        let id = self.id;
        match self.store.persist("read an answer", move |tx| api::find_response(tx, id)).await {
            Ok(Some(stored)) => self.stored = stored,
            Ok(None) => self.stored.state = RequestState::Stopped,
            Err(error) => (self.stored.state, self.stored.text) = (RequestState::Failed, format!("{error:#}")),
        }
    }

    fn text(&self) -> &str {
        self.stored.text.strip_suffix(CUT_OFF).unwrap_or(&self.stored.text)
    }

    /// The finish reason of a request that has ended.
    fn ending(&self) -> Result<&'static str, ApiError> {
        let why = &self.stored.text;
        match self.stored.state {
            RequestState::Failed => Err(ApiError::new(StatusCode::BAD_GATEWAY, "turn_failed", why)),
            RequestState::Capped => Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "insufficient_quota", why)),
            RequestState::Stopped => Err(ApiError::new(StatusCode::CONFLICT, "stopped", "The request was stopped.")),
            _ if why.ends_with(CUT_OFF) => Ok("length"),
            _ => Ok("stop"),
        }
    }

    fn object(&self, kind: &str, choices: &[Value], usage: Option<Value>) -> Value {
        let (id, created) = (format!("chatcmpl-{:x}-{}", self.stored.at, self.id), self.stored.at / 1000);
        let mut object =
            json!({ "id": id, "object": kind, "created": created, "model": self.model, "choices": choices });
        usage.into_iter().for_each(|usage| object["usage"] = usage);
        object
    }

    fn usage(&self) -> Value {
        let Response { input, cached, output, .. } = self.stored;
        json!({
            "prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output,
            "prompt_tokens_details": { "cached_tokens": cached },
        })
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        let (id, store) = (self.id, self.store.clone());
        if self.is_sole_reader
            && self.stored.state.is_open()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move {
                store.persist_or_log("withdraw a request", move |tx| api::withdraw_request(tx, id)).await
            });
        }
    }
}

struct Stream {
    answer: Answer,
    _watch: Watch,
    writing: watch::Receiver<Writing>,
    /// Of the last step that was seen writing.
    version: Option<i64>,
    sent: String,
    include_usage: bool,
}

impl Stream {
    /// Waits for something to send.
    async fn next(&mut self) -> Result<String, ApiError> {
        loop {
            // A step that follows another may write before we have heard of that one's commit.
            let version = self.writing.borrow_and_update().version;
            if version > 0 && self.version.replace(version) != Some(version) {
                self.answer.read().await;
                continue;
            }
            let frames = self.frames()?;
            if !frames.is_empty() {
                return Ok(frames);
            }
            tokio::select! {
                () = self.answer.signalled() => self.answer.read().await,
                _ = self.writing.changed() => {}
                () = tokio::time::sleep(KEEP_ALIVE) => return Ok(": working\n\n".into()),
            }
        }
    }

    fn frames(&mut self) -> Result<String, ApiError> {
        let Answer { stored, .. } = &self.answer;
        let finish_reason = (!stored.state.is_open()).then(|| self.answer.ending()).transpose()?;
        let writing = self.writing.borrow();
        // White space may be all that a step writes, and then it is not stored.
        let draft =
            if stored.state.is_open() && writing.version > stored.version { writing.text.trim_end() } else { "" };
        let gap = if stored.text.is_empty() || draft.is_empty() { "" } else { "\n\n" };
        let news = unsent(&self.sent, [self.answer.text(), gap, draft], finish_reason.is_some()).ok_or_else(|| {
            let why = "The model broke off and began its answer anew, and a stream cannot take words back. Send the \
                       request again; with the same Idempotency-Key, that returns the new answer.";
            ApiError::new(StatusCode::BAD_GATEWAY, "answer_restarted", why)
        })?;
        self.sent += &news;
        let mut frames = if news.is_empty() { news } else { self.chunk(json!({ "content": news }), None) };
        if finish_reason.is_some() {
            frames += &self.chunk(json!({}), finish_reason);
            if self.include_usage {
                frames += &event(&self.answer.object("chat.completion.chunk", &[], Some(self.answer.usage())));
            }
            frames += "data: [DONE]\n\n";
        }
        Ok(frames)
    }

    fn chunk(&self, delta: Value, finish_reason: Option<&str>) -> String {
        let choice = json!({ "index": 0, "delta": delta, "logprobs": null, "finish_reason": finish_reason });
        event(&self.answer.object("chat.completion.chunk", &[choice], self.include_usage.then_some(Value::Null)))
    }

    fn unless_ended(self) -> Option<Self> {
        self.answer.stored.state.is_open().then_some(self)
    }
}

/// What `pieces` have beyond `sent`. `None` if they say something else, or are whole and say less.
fn unsent(mut sent: &str, pieces: [&str; 3], is_whole: bool) -> Option<String> {
    let mut news = String::new();
    for piece in pieces {
        match sent.strip_prefix(piece) {
            Some(rest) => sent = rest,
            None => news += piece.strip_prefix(std::mem::take(&mut sent))?,
        }
    }
    (sent.is_empty() || !is_whole).then_some(news)
}

fn event(data: &Value) -> String {
    format!("data: {data}\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_attempt_goes_unnoticed_only_if_it_says_the_same() {
        assert_eq!(unsent("one tw", ["one", " ", "two"], false).as_deref(), Some("o"));
        assert_eq!(unsent("on", ["one", " ", "two"], false).as_deref(), Some("e two"));
        assert_eq!(unsent("one two", ["", "", "one"], false).as_deref(), Some(""));
        assert_eq!(unsent("one two", ["one", "", ""], true), None);
        assert_eq!(unsent("one two", ["", "", "one 密"], false), None);
    }
}
