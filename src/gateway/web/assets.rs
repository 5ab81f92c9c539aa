//! The app's files, as they are in `app/`. They hold nothing of the owner's, and a browser needs them to pair.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse};

use crate::gateway::{Answer, Failure};

macro_rules! embed {
    ($($kind:literal: $($name:literal),+;)+) => {
        &[$($(($name, $kind, include_str!(concat!("app/", $name))),)+)+]
    };
}

const FILES: &[(&str, &str, &str)] = embed! {
    "text/javascript; charset=utf-8": "api.js", "chat.js", "composer.js", "conversations.js", "dom.js", "format.js",
        "icons.js", "main.js", "markdown.js", "memory.js", "outbox.js", "page.js", "pair.js", "people.js", "posts.js",
        "queue.js", "shell.js", "tasks.js", "usage.js";
    "text/css; charset=utf-8": "base.css", "chat.css", "pages.css", "shell.css";
    "image/svg+xml": "icon.svg";
};

pub async fn page() -> Html<&'static str> {
    Html(include_str!("app/index.html"))
}

pub async fn file(Path(wanted): Path<String>) -> Answer {
    let found = FILES.iter().find(|(name, ..)| *name == wanted);
    let (_, kind, content) = found.ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, "the app has no such file"))?;
    Ok(([(CONTENT_TYPE, *kind)], *content).into_response())
}
