//! The one shape of an error: `{"error": {"code": "not_found", "message": "…"}}`, which OpenAI's clients read too.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use serde_json::json;

const MAX_REJECTION_BYTES: usize = 4096;

pub type Answer<T = Response> = Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    status: StatusCode,
    message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }
}

/// What a handler did not foresee is the store's failure, so the same request may work later.
impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        tracing::error!("the gateway could not answer a request: {error:#}");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "this could not be done just now; the daemon's log says why")
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let code = self.status.canonical_reason().unwrap_or("error").to_ascii_lowercase().replace(' ', "_");
        (self.status, Json(json!({ "error": { "code": code, "message": self.message } }))).into_response()
    }
}

/// Gives that shape to the refusals of axum's router and extractors, which are plain text.
pub async fn in_shape(response: Response) -> Response {
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if is_json || response.status() < StatusCode::BAD_REQUEST {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let text = axum::body::to_bytes(body, MAX_REJECTION_BYTES).await.unwrap_or_default();
    let message = if text.is_empty() { head.status.to_string() } else { String::from_utf8_lossy(&text).into_owned() };
    head.headers.remove(CONTENT_LENGTH);
    head.headers.remove(CONTENT_TYPE);
    (head.headers, Failure::new(head.status, message)).into_response()
}
