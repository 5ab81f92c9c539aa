//! Sends one request and reads its response, under deadlines and limits.

use std::num::NonZeroUsize;
use std::time::Duration;

use reqwest::{RequestBuilder, Response};
use sse_core::{SseDecoder, SseEvent};
use tokio::time::{Instant, timeout, timeout_at};

use crate::Progress;
use crate::fault::{Fault, Kind};
use crate::partial_reply::PartialReply;
use crate::wire::Wire;

/// This bounds a reply, and also one event. The longest outputs of today's models are under 1 MiB.
pub(crate) const MAX_REPLY_BYTES: usize = 8 << 20;
/// This bounds one event, because a parsed value takes many times the two bytes that it can be sent in.
pub(crate) const MAX_EVENT_VALUES: usize = 100_000;
/// An object takes as much memory as this many other values.
const VALUES_PER_OBJECT: usize = 5;
const MAX_EVENT_BYTES: NonZeroUsize = NonZeroUsize::new(MAX_REPLY_BYTES).expect("it is not zero");
const MAX_ERROR_BYTES: usize = 64 << 10;
/// How long we wait for an error's text, or for the usage that follows a finished answer.
const TRAILER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long we wait for the response to end after its last event. A connection is reused only if it does.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadlines {
    /// The silence allowed before the answer begins, and so during thinking too.
    pub first_token: Duration,
    pub stall: Duration,
    /// The time allowed for the whole answer, which stops a model that trickles for ever.
    pub whole: Duration,
}

pub(crate) type OnProgress<'a> = &'a mut (dyn FnMut(Progress<'_>) + Send);

/// Sends the request and reads the reply. If the reply fails, any text that was shown is taken back.
pub(crate) async fn exchange(
    request: RequestBuilder,
    reader: &mut Reader,
    deadlines: Deadlines,
    on_progress: OnProgress<'_>,
) -> Result<(), Fault> {
    let start = Instant::now();
    let response =
        timeout(deadlines.first_token, send(request)).await.map_err(|_| silence(deadlines.first_token))??;
    let outcome = read(response, reader, start, deadlines, on_progress).await;
    match outcome {
        Ok(()) => reader.show(on_progress),
        Err(_) if reader.shown > 0 => on_progress(Progress::Restart),
        Err(_) => {}
    }
    outcome
}

/// A status other than success becomes a fault.
pub(crate) async fn send(request: RequestBuilder) -> Result<Response, Fault> {
    let mut response = request.send().await.map_err(|error| Fault::from_network(error, Kind::Dropped))?;
    if response.status().is_success() {
        return Ok(response);
    }
    let text = match timeout(TRAILER_TIMEOUT, collect(&mut response, MAX_ERROR_BYTES)).await {
        Ok(Ok(body)) => String::from_utf8_lossy(&body).into_owned(),
        Ok(Err(_)) | Err(_) => "the error's text could not be read".to_owned(),
    };
    Err(Fault::from_response(response.status().as_u16(), response.headers(), &text))
}

pub(crate) async fn collect(response: &mut Response, limit: usize) -> Result<Vec<u8>, Fault> {
    let mut body = Vec::new();
    while let Some(bytes) = response.chunk().await.map_err(|error| Fault::from_network(error, Kind::Broken))? {
        body.extend_from_slice(&bytes);
        if body.len() > limit {
            return Err(too_large(limit));
        }
    }
    Ok(body)
}

async fn read(
    mut response: Response,
    reader: &mut Reader,
    start: Instant,
    deadlines: Deadlines,
    on_progress: OnProgress<'_>,
) -> Result<(), Fault> {
    let (mut allowed, mut progressed, end) = (deadlines.first_token, start, start + deadlines.whole);
    loop {
        let bytes = match timeout_at(end.min(progressed + allowed), response.chunk()).await {
            Ok(Ok(Some(bytes))) => bytes,
            Ok(Ok(None)) => return reader.finish(),
            Ok(Err(_)) | Err(_) if reader.partial.end.is_some() => return reader.partial.finish(),
            Ok(Err(error)) => return Err(Fault::from_network(error, Kind::Broken)),
            Err(_) if end < progressed + allowed => return Err(overdue(deadlines.whole)),
            Err(_) => return Err(silence(allowed)),
        };
        let before = reader.progress();
        reader.feed(&bytes)?;
        reader.show(on_progress);
        // Only the model's own output moves the deadline: a server can send pings for ever.
        if reader.progress() != before {
            allowed = match &reader.partial {
                partial if partial.closed => DRAIN_TIMEOUT,
                partial if partial.end.is_some() => TRAILER_TIMEOUT.min(deadlines.stall),
                partial if partial.is_answering() => deadlines.stall,
                _ => deadlines.first_token,
            };
            progressed = Instant::now();
        }
    }
}

fn silence(allowed: Duration) -> Fault {
    Fault::new(Kind::Stalled, format!("nothing for {} s", allowed.as_secs()))
}

fn overdue(allowed: Duration) -> Fault {
    Fault::new(Kind::TooLong, format!("still unfinished after {} min", allowed.as_secs() / 60))
}

fn too_large(limit: usize) -> Fault {
    Fault::new(Kind::TooLong, format!("more than {} KiB", limit >> 10))
}

/// Refuses JSON whose tree would be too large, without building it.
fn bounded(json: &str) -> Result<&str, Fault> {
    let (mut values, mut in_string, mut bytes) = (0, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b',' | b'[' if !in_string => values += 1,
            b'{' if !in_string => values += VALUES_PER_OBJECT,
            _ => {}
        }
    }
    if values > MAX_EVENT_VALUES {
        return Err(Fault::new(Kind::TooLong, format!("more than {MAX_EVENT_VALUES} values in one event")));
    }
    Ok(json)
}

/// Turns a response's bytes into a reply, however they are split into chunks.
pub(crate) struct Reader {
    wire: &'static dyn Wire,
    framing: Framing,
    pub partial: PartialReply,
    shown: usize,
}

/// The framing is detected from the first visible byte, because servers mislabel their responses.
enum Framing {
    Unknown,
    /// The count is of the bytes since the last event. It stops an endless line, which the decoder would skip for ever.
    Events(SseDecoder, usize),
    Whole(Vec<u8>),
}

impl Reader {
    pub fn new(wire: &'static dyn Wire) -> Self {
        Self { wire, framing: Framing::Unknown, partial: PartialReply::default(), shown: 0 }
    }

    pub fn feed(&mut self, mut bytes: &[u8]) -> Result<(), Fault> {
        let Self { wire, partial, .. } = self;
        let held = match &mut self.framing {
            Framing::Unknown => {
                // This skips white space and a byte order mark.
                let Some(start) = bytes.iter().position(u8::is_ascii_graphic) else { return Ok(()) };
                self.framing = match bytes[start] {
                    b'{' | b'[' => Framing::Whole(Vec::new()),
                    b'<' => return Err(Fault::new(Kind::NotFound, "a web page came back")),
                    _ => Framing::Events(SseDecoder::with_limit(MAX_EVENT_BYTES), 0),
                };
                return self.feed(&bytes[start..]);
            }
            Framing::Events(decoder, unfinished) => {
                *unfinished += bytes.len();
                while let Some(event) = decoder.next(&mut bytes) {
                    *unfinished = bytes.len();
                    if let SseEvent::Message(event) = event.map_err(|_| too_large(MAX_REPLY_BYTES))?
                        && !event.data.trim_ascii().is_empty()
                        && !partial.closed
                    {
                        wire.read_event(bounded(event.data.trim_ascii())?, partial)?;
                    }
                }
                *unfinished
            }
            Framing::Whole(body) => {
                body.extend_from_slice(bytes);
                body.len()
            }
        };
        if held.max(partial.size()) > MAX_REPLY_BYTES { Err(too_large(MAX_REPLY_BYTES)) } else { Ok(()) }
    }

    pub fn finish(&mut self) -> Result<(), Fault> {
        match &self.framing {
            Framing::Whole(body) => {
                self.wire.read_whole(bounded(&String::from_utf8_lossy(body))?, &mut self.partial)?
            }
            // Some servers leave out the blank line after their last event. Half an event does not parse.
            _ => match self.feed(b"\n\n") {
                Err(fault) if self.partial.end.is_none() => return Err(fault),
                Ok(()) | Err(_) => {}
            },
        }
        self.partial.finish()
    }

    /// Whether the model had started before `fault`. It may think, or write a call, without a byte of that arriving.
    pub fn has_started(&self, fault: &Fault) -> bool {
        let has_begun = !matches!(self.framing, Framing::Unknown);
        self.partial.size() > 0
            || (has_begun && matches!(fault.kind, Kind::Stalled | Kind::BadToolCall | Kind::Refused))
    }

    fn progress(&self) -> (usize, bool, bool) {
        (self.partial.size(), self.partial.end.is_some(), self.partial.closed)
    }

    fn show(&mut self, on_progress: OnProgress) {
        let text = &self.partial.reply.text;
        if text.len() > self.shown {
            on_progress(Progress::Text(&text[self.shown..]));
            self.shown = text.len();
        }
    }
}
