//! Refusals and failures, in the shape that OpenAI's clients raise as exceptions.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::ingress::Refusal;

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    code: &'static str,
    message: String,
    param: Option<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), param: None }
    }

    pub fn invalid(param: impl Into<String>, message: impl Into<String>) -> Self {
        Self { param: Some(param.into()), ..Self::new(StatusCode::BAD_REQUEST, "invalid_value", message) }
    }

    pub fn unsupported(param: impl Into<String>, message: &str) -> Self {
        Self { code: "unsupported_parameter", ..Self::invalid(param, message) }
    }

    pub fn body(&self) -> Value {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => self.code,
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        json!({ "error": { "message": self.message, "type": kind, "param": self.param, "code": self.code } })
    }
}

impl IntoResponse for ApiError {
    /// The official clients repeat a request after most errors, unasked, and a turn may have acted before it failed.
    fn into_response(self) -> Response {
        let was_not_accepted = matches!(self.code, "rate_limit_exceeded" | "store_unavailable");
        (self.status, [("x-should-retry", was_not_accepted.to_string())], Json(self.body())).into_response()
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::KeyReused => Self::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "idempotency_key_reused",
                "This Idempotency-Key came with another request before. Give each request a key of its own.",
            ),
            Refusal::TooManyOpen(most) => Self::new(
                StatusCode::TOO_MANY_REQUESTS,
                "rate_limit_exceeded",
                format!("{most} requests are waiting for their answers. Try again when some have ended."),
            ),
            Refusal::LongInstructions(most) => Self {
                code: "context_length_exceeded",
                ..Self::invalid("messages", format!("With this model, system messages can have {most} bytes together."))
            },
        }
    }
}

/// Of the store or the disk, before the request was accepted.
impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        tracing::warn!("could not accept a request to the API: {error:#}");
        let message = format!("The request could not be stored, so nothing was done: {error:#}");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "store_unavailable", message)
    }
}
