//! The doors for programs: OpenAI's API, webhooks and metrics.

mod chat;
mod clients;
mod hooks;
mod metrics;
mod spec;
mod trouble;

use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};

use crate::device::Device;
use crate::world::World;

const PATH: &str = "/v1/chat/completions";

#[tokio::test]
async fn a_channel_may_be_called_api() {
    let world = World::new();
    world.set("channels.api", "{ kind = 'telegram', token = '1:a' }");
    world.cli(&["config", "check"]).await;
}

async fn paired() -> (World, Device) {
    let world = World::started().await;
    let device = world.pair("program").await;
    (world, device)
}

/// A request with one message, and with `fields` on top.
fn saying(text: &str, fields: Value) -> Value {
    let mut body = json!({ "model": "steadyclaw", "messages": [{ "role": "user", "content": text }] });
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body
}

fn content(completion: &Value) -> &str {
    completion["choices"][0]["message"]["content"].as_str().unwrap()
}

impl Device {
    fn completing(&self, body: &Value, key: Option<&str>) -> RequestBuilder {
        key.iter().fold(self.request(Method::POST, PATH).json(body), |it, key| it.header("idempotency-key", *key))
    }

    async fn complete(&self, body: &Value, key: Option<&str>) -> Value {
        let completion = self.completing(body, key).send().await.unwrap().json().await.unwrap();
        spec::check("CreateChatCompletionResponse", &completion);
        assert_eq!(completion["object"], "chat.completion", "{completion}");
        completion
    }

    async fn ask(&self, text: &str, fields: Value) -> String {
        content(&self.complete(&saying(text, fields), None).await).into()
    }

    /// The status and the error of a request that must fail.
    async fn refused(&self, body: &Value, key: Option<&str>) -> (u16, Value) {
        let response = self.completing(body, key).send().await.unwrap();
        let (status, body) = (response.status().as_u16(), response.json::<Value>().await.unwrap());
        assert!(body["error"]["message"].is_string(), "{body}");
        spec::check("ErrorResponse", &body);
        (status, body["error"].clone())
    }

    async fn stream(&self, body: &Value, key: Option<&str>) -> Stream {
        let mut body = body.clone();
        body["stream"] = true.into();
        let response = self.completing(&body, key).send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Stream { response, unread: Vec::new(), chunks: Vec::new() }
    }
}

struct Stream {
    response: Response,
    unread: Vec<u8>,
    chunks: Vec<Value>,
}

impl Stream {
    fn text(&self) -> String {
        self.chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str()).collect()
    }

    /// Reads one event. False after `[DONE]`; the error is the code that the stream gave, or "cut".
    async fn advance(&mut self) -> Result<bool, String> {
        let end = loop {
            match self.unread.windows(2).position(|pair| pair == b"\n\n") {
                Some(end) => break end + 2,
                None => self.unread.extend(self.response.chunk().await.map_err(|_| "cut")?.expect("a last event")),
            }
        };
        let event = String::from_utf8(self.unread.drain(..end).collect()).unwrap();
        let chunk: Value = match event.trim_end().strip_prefix("data: ") {
            None => return Ok(true),
            Some("[DONE]") => return Ok(false),
            Some(data) => serde_json::from_str(data).unwrap(),
        };
        if let Some(code) = chunk["error"]["code"].as_str() {
            return Err(code.into());
        }
        spec::check("CreateChatCompletionStreamResponse", &chunk);
        self.chunks.push(chunk);
        Ok(true)
    }

    async fn until(mut self, words: &str) -> Self {
        while !self.text().contains(words) {
            assert_eq!(self.advance().await, Ok(true));
        }
        self
    }

    async fn finish(&mut self) -> Result<String, String> {
        while self.advance().await? {}
        Ok(self.text())
    }
}
