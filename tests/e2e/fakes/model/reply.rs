//! What the fake model is to say, and how.

use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;

use super::Call;

#[derive(Clone, Default)]
pub struct Reply {
    pub(super) text: String,
    pub(super) thought: Option<String>,
    pub(super) calls: Vec<Call>,
    /// Input and output tokens.
    pub(super) usage: Option<(usize, usize)>,
    pub(super) cut_off: bool,
    /// An HTTP error status. If it is set, `text` is the error's message.
    pub(super) status: Option<u16>,
    pub(super) retry_after: Option<u64>,
    pub(super) pause: Duration,
    pub(super) start: Option<Gate>,
    pub(super) end: Option<Gate>,
    pub(super) breaks: bool,
}

impl Reply {
    /// Streamed word by word.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn call(name: &str, arguments: Value) -> Self {
        Self::default().and_call(name, arguments)
    }

    pub fn fail(status: u16, message: &str) -> Self {
        Self { status: Some(status), ..Self::text(message) }
    }

    /// Adds a tool call. A JSON string is sent unquoted, so that a test can send malformed arguments.
    pub fn and_call(mut self, name: &str, arguments: Value) -> Self {
        let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned);
        self.calls.push(Call { id: String::new(), name: name.to_owned(), arguments });
        self
    }

    pub fn thinking(self, thought: &str) -> Self {
        Self { thought: Some(thought.to_owned()), ..self }
    }

    /// Sets the usage that is reported. By default a token is four bytes.
    pub fn using(self, input_tokens: usize, output_tokens: usize) -> Self {
        Self { usage: Some((input_tokens, output_tokens)), ..self }
    }

    /// Ends at the output limit.
    pub fn cut_off(self) -> Self {
        Self { cut_off: true, ..self }
    }

    pub fn retry_after(self, seconds: u64) -> Self {
        Self { retry_after: Some(seconds), ..self }
    }

    /// Pauses before each event.
    pub fn slowly(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    /// Sends nothing until the gate opens.
    pub fn held(self, gate: &Gate) -> Self {
        Self { start: Some(gate.clone()), ..self }
    }

    /// Sends its content at once, and finishes when the gate opens.
    pub fn unfinished_until(self, gate: &Gate) -> Self {
        Self { end: Some(gate.clone()), ..self }
    }

    /// Sends its content, and then nothing for ever.
    pub fn then_stalling(self) -> Self {
        self.unfinished_until(&Gate::default())
    }

    /// Sends its content, and then cuts the connection.
    pub fn then_breaking(self) -> Self {
        Self { breaks: true, ..self }
    }

    /// The finish reason, picked from the three names that a format has for them.
    pub(super) fn reason<'a>(&self, done: &'a str, calling: &'a str, cut_off: &'a str) -> &'a str {
        match self.calls.is_empty() {
            _ if self.cut_off => cut_off,
            true => done,
            false => calling,
        }
    }

    pub(super) fn words(&self) -> impl Iterator<Item = &str> {
        self.text.split_inclusive(' ')
    }
}

/// Holds replies back until the test opens it.
#[derive(Clone, Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    pub fn open(&self) {
        self.0.send_replace(true);
    }

    pub async fn pass(&self) {
        self.0.subscribe().wait_for(|is_open| *is_open).await.unwrap();
    }
}
