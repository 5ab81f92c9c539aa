//! Implements MCP's streamable HTTP transport on our own client, so that our TLS and proxy settings apply.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, redirect};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage};
use rmcp::transport::common::http_header::{EVENT_STREAM_MIME_TYPE, HEADER_LAST_EVENT_ID, HEADER_SESSION_ID};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpClientTransport, StreamableHttpClientTransportConfig,
    StreamableHttpError, StreamableHttpPostResponse,
};
use sse_stream::{Sse, SseStream};

use super::McpConfig;
use crate::HttpBuilder;
use crate::http::{cause_of, read_body};
use crate::text::one_line;

const MAX_ANSWER_BYTES: usize = 16 << 20;
const MAX_REDIRECTS: usize = 3;

type Error = StreamableHttpError<io::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, SseError>>;

#[derive(Clone)]
pub(super) struct Http(Client);

pub(super) fn transport(
    url: &str,
    config: &McpConfig,
    http: HttpBuilder,
) -> Result<StreamableHttpClientTransport<Http>, String> {
    // Servers redirect /mcp to /mcp/. Another origin must not get the headers, which hold keys.
    let same_origin = redirect::Policy::custom(|attempt| {
        let stays = attempt.previous().iter().all(|earlier| earlier.origin() == attempt.url().origin());
        if stays && attempt.previous().len() <= MAX_REDIRECTS { attempt.follow() } else { attempt.stop() }
    });
    let client = http().default_headers(config.header_map()?).redirect(same_origin).build().map_err(cause_of)?;
    Ok(StreamableHttpClientTransport::with_client(Http(client), StreamableHttpClientTransportConfig::with_uri(url)))
}

impl Http {
    fn request(&self, method: Method, url: &str, session: Option<&str>, headers: Headers) -> RequestBuilder {
        let request = self.0.request(method, url).header(ACCEPT, "application/json, text/event-stream");
        let request = request.headers(headers.into_iter().collect());
        session.into_iter().fold(request, |request, session| request.header(HEADER_SESSION_ID, session))
    }
}

impl StreamableHttpClient for Http {
    type Error = io::Error;

    async fn post_message(
        &self,
        url: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Error> {
        let response = send(self.request(Method::POST, &url, session.as_deref(), headers).json(&message)).await?;
        let status = response.status();
        let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        let (new_session, content_type) = (header(HEADER_SESSION_ID), header(CONTENT_TYPE.as_str()));
        // A restarted server should say 404, and many say 400. Either way it has not acted, so the library may resend.
        if session.is_some() && matches!(status, StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST) {
            return Err(Error::SessionExpired);
        } else if status.is_success() && !matches!(message, JsonRpcMessage::Request(_)) {
            return Ok(StreamableHttpPostResponse::Accepted);
        } else if status.is_success() && content_type.is_some_and(|it| it.starts_with(EVENT_STREAM_MIME_TYPE)) {
            return Ok(StreamableHttpPostResponse::Sse(events(response), new_session));
        }
        let body = read_body(response, MAX_ANSWER_BYTES).await.map_err(failure)?;
        match serde_json::from_slice(&body) {
            Ok(answer) if status.is_success() => Ok(StreamableHttpPostResponse::Json(answer, new_session)),
            // An error without the request's id would be matched with no request, and leave the call waiting.
            Ok(JsonRpcMessage::Error(error)) if matches!(status.as_u16(), 400 | 404) && error.id.is_some() => {
                Ok(StreamableHttpPostResponse::Json(JsonRpcMessage::Error(error), new_session))
            }
            _ => Err(status_error(status, &body)),
        }
    }

    async fn delete_session(
        &self,
        url: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        send(self.request(Method::DELETE, &url, Some(&session), headers)).await.map(drop)
    }

    /// A stream is opened only to resume an answer. A permanent one would keep reconnecting while we are idle.
    async fn get_stream(
        &self,
        url: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Events, Error> {
        let last_event = last_event.ok_or(Error::ServerDoesNotSupportSse)?;
        let request = self.request(Method::GET, &url, session.as_deref(), headers);
        let response = send(request.header(HEADER_LAST_EVENT_ID, last_event)).await?;
        match response.status() {
            StatusCode::OK => Ok(events(response)),
            StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST => Err(Error::SessionExpired),
            status => Err(status_error(status, b"")),
        }
    }
}

async fn send(request: RequestBuilder) -> Result<Response, Error> {
    request.send().await.map_err(|error| failure(cause_of(error)))
}

fn events(response: Response) -> Events {
    let mut left = MAX_ANSWER_BYTES;
    let bounded = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| io::Error::other(cause_of(error)))?;
        left = left.checked_sub(chunk.len()).ok_or(io::ErrorKind::FileTooLarge)?;
        io::Result::Ok(chunk)
    });
    SseStream::from_bytes_stream(bounded).boxed()
}

fn status_error(status: StatusCode, body: &[u8]) -> Error {
    let advice = match status.as_u16() {
        401 | 403 => "The owner should check the key in its `headers`",
        429 | 500.. => "Try again later",
        _ => "The owner should check that `url` is its streamable HTTP address, which often ends in /mcp",
    };
    failure(format!("it answered {status} {:?}. {advice}", one_line(&String::from_utf8_lossy(body), 300)))
}

fn failure(cause: String) -> Error {
    Error::Io(io::Error::other(cause))
}
