//! Files to and from a browser. They lie in the store, so that any node has them.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::IntoResponse;
use channels::{Attachment, image_type};
use serde::Deserialize;
use tokio::task::spawn_blocking;

use crate::assistant::{Node, safe_name};
use crate::gateway::{Answer, Failure};
use crate::stored_files;
use crate::stored_files::{GONE, Packed};

#[derive(Deserialize)]
pub struct Named {
    name: String,
}

pub async fn upload(State(node): State<Node>, Query(file): Query<Named>, content: Bytes) -> Answer<Json<Attachment>> {
    let packed = spawn_blocking(move || Packed::new(&content)).await.map_err(anyhow::Error::from)?;
    let stored = node.store.transact(move |tx| stored_files::store(tx, &safe_name(&file.name), &packed)).await?;
    Ok(Json(stored_files::reference(&stored)))
}

/// Only a bitmap is given its own type, and that by its content, so nothing that is served here can run.
pub async fn download(State(node): State<Node>, Path(reference): Path<String>) -> Answer {
    let content = stored_files::content(&node.store, reference).await?;
    let content = content.ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, GONE))?;
    let headers = [
        (CONTENT_TYPE, image_type(&content).unwrap_or("application/octet-stream")),
        (CONTENT_DISPOSITION, "attachment"),
        (CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"),
    ];
    Ok((headers, content).into_response())
}
