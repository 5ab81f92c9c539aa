//! An `/embeddings` endpoint that knows a few topics: texts are alike if they have words of the same one.

use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::Server;

const TOPICS: [&[&str]; 2] = [&["dog", "puppy", "pet"], &["car", "vehicle"]];

pub fn start() -> Server {
    Server::start(Router::new().route("/v1/embeddings", post(embed)))
}

async fn embed(Json(body): Json<Value>) -> Result<Json<Value>, StatusCode> {
    let texts: Vec<String> = serde_json::from_value(body["input"].clone()).map_err(|_| StatusCode::BAD_REQUEST)?;
    if body["model"] != "topics" || texts.is_empty() || texts.iter().any(String::is_empty) {
        return Err(StatusCode::BAD_REQUEST);
    }
    // As with real models, unrelated texts are still somewhat alike. The list is reversed, so a client must use
    // `index`.
    let data = texts.iter().enumerate().rev().map(|(index, text)| {
        let [first, second] = TOPICS.map(|words| f32::from(words.iter().any(|word| text.contains(word))));
        let is_other = first + second == 0.0;
        let own = (0..64).map(|dimension| f32::from(is_other && dimension == text.len() % 64));
        json!({"object": "embedding", "index": index, "embedding": Vec::from_iter([1.0, first, second].into_iter().chain(own))})
    });
    Ok(Json(json!({"object": "list", "data": Vec::from_iter(data)})))
}
