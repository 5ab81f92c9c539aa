//! An HTTP request, read whole.

use std::path::Path;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, Multipart, Request};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use reqwest::Url;
use serde_json::{Value, json};

pub struct Call {
    pub method: String,
    /// The path and the query.
    pub address: String,
    pub path: String,
    pub query: Value,
    /// JSON, or a form's fields as strings.
    pub body: Value,
    pub bytes: Bytes,
    /// An uploaded file: the form field's name, the file's name, and its content.
    pub file: Option<(String, String, Vec<u8>)>,
    headers: HeaderMap,
}

impl Call {
    pub fn head(request: &Request) -> Self {
        let (uri, headers) = (request.uri(), request.headers().clone());
        let (address, path, query) = (uri.to_string(), uri.path().into(), fields(uri.query().unwrap_or_default()));
        let method = request.method().to_string();
        Self { method, address, path, query, body: json!({}), bytes: Bytes::new(), file: None, headers }
    }

    pub async fn read(request: Request) -> Self {
        let mut call = Self::head(&request);
        if call.header("content-type").starts_with("multipart/form-data") {
            let mut form = Multipart::from_request(request, &()).await.unwrap();
            while let Some(field) = form.next_field().await.unwrap() {
                match (field.name().unwrap().to_owned(), field.file_name().map(str::to_owned)) {
                    (name, Some(file)) => call.file = Some((name, file, field.bytes().await.unwrap().into())),
                    (name, None) => call.body[name] = field.text().await.unwrap().into(),
                }
            }
            return call;
        }
        call.bytes = Bytes::from_request(request, &()).await.unwrap();
        match call.header("content-type").split(';').next() {
            Some("application/json") => call.body = serde_json::from_slice(&call.bytes).unwrap(),
            Some("application/x-www-form-urlencoded") => call.body = fields(str::from_utf8(&call.bytes).unwrap()),
            // lark-oapi names no type when it asks for a token.
            _ => call.body = serde_json::from_slice(&call.bytes).unwrap_or(call.body),
        }
        call
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn segments(&self) -> Vec<&str> {
        self.path.split('/').skip(1).collect()
    }
}

fn fields(encoded: &str) -> Value {
    let url = Url::parse(&format!("http://localhost/?{encoded}")).unwrap();
    url.query_pairs().map(|(name, value)| (name.into_owned(), value.into_owned())).collect()
}

pub fn answer(status: u16, body: Value) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
}

/// A platform's API specification from `STEADYCLAW_TEST_DATA`. Without that folder, a fake applies only its own checks.
pub fn spec(path: &str) -> Option<Value> {
    let folder = std::env::var_os("STEADYCLAW_TEST_DATA")?;
    Some(serde_json::from_slice(&std::fs::read(Path::new(&folder).join(path)).unwrap()).unwrap())
}
