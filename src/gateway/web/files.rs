//! Files to and from a browser. They lie in the store, so that any node has them.

use anyhow::Result;
use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::IntoResponse;
use channels::{Attachment, image_type};
use durable::Store;
use serde::Deserialize;
use tokio::task::spawn_blocking;

use crate::assistant::{Node, safe_name};
use crate::gateway::{Answer, Failure};
use crate::stored_files;
use crate::stored_files::Packed;

pub const MAX_FILE_BYTES: usize = 20_000_000;
pub const GONE: &str = "there is no such file; a chat keeps one for 30 days";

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
    let content = load(&node.store, reference).await?.ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, GONE))?;
    let headers = [
        (CONTENT_TYPE, image_type(&content).unwrap_or("application/octet-stream")),
        (CONTENT_DISPOSITION, "attachment"),
        (CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"),
    ];
    Ok((headers, content).into_response())
}

pub(super) async fn load(store: &Store, reference: String) -> Result<Option<Vec<u8>>> {
    let packed = store.transact(move |tx| stored_files::load(tx, &reference)).await?;
    spawn_blocking(|| packed.map(Packed::unpack).transpose()).await?
}
