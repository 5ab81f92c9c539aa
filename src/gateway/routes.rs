//! Every route, in one table. `GET /api` lists it, and a test walks that list with no token and with a revoked one.

use axum::extract::{DefaultBodyLimit, State};
use axum::handler::Handler;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::{self, MethodRouter};
use axum::{Extension, Json, Router};
use serde::Serialize;
use serde_json::{Value, json};

use super::guard::{Access, Rules};
use super::{Answer, Failure, guard, hooks, metrics, openai, pairing, rap, site, web};
use crate::assistant::Node;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const USUAL: Rules = Rules { access: Access::Token, max_body: MIB, reads_pieces: false };

/// A route needs a device's token and takes a body of 1 MiB, unless its line says otherwise. A handler may ask for
/// `State<Node>` and, behind a token, for `Extension<Device>`.
fn table() -> Vec<Route> {
    vec![
        get("/healthz", health).access(Access::Open),
        post("/pair", pairing::pair).access(Access::Open).body(4 * KIB),
        post("/rap/{token}", rap::receive).access(Access::Callback).body_in_pieces(rap::MAX_BYTES),
        get("/", web::assets::page).access(Access::Open),
        get("/app/{file}", web::assets::file).access(Access::Open),
        get("/api/overview", web::overview::follow),
        get("/api/chats/{chat}", web::chat::read),
        post("/api/chats/{chat}", web::chat::send),
        get("/api/chats/{chat}/events", web::chat::follow),
        post("/api/files", web::files::upload).body(crate::stored_files::MAX_FILE_BYTES),
        get("/api/files/{reference}", web::files::download),
        get("/api/sessions", web::sessions::list),
        get("/api/sessions/{id}", web::sessions::show),
        post("/api/sessions/{id}/delete", web::sessions::delete),
        get("/api/memory", web::memory::list),
        post("/api/memory", web::memory::add),
        post("/api/memory/pin", web::memory::pin),
        post("/api/memory/forget", web::memory::forget),
        get("/api/tasks", web::tasks::list),
        post("/api/tasks/{id}", web::tasks::order),
        get("/api/people", web::people::list),
        get("/api/people/paired", web::people::paired),
        post("/api/people/approve", web::people::approve),
        post("/api/people/revoke", web::people::revoke),
        post("/api/devices/{id}/revoke", web::people::revoke_device),
        get("/api/usage", web::usage::report),
        get("/api/queue", web::queue::list),
        post("/api/queue/{id}/retry", web::queue::retry),
        post("/api/queue/{id}/discard", web::queue::discard),
        post("/api/approvals/{id}", web::queue::decide),
        get("/api", index),
        get("/metrics", metrics::report),
        get("/v1/models", openai::models),
        get("/v1/models/{*name}", openai::model),
        post("/v1/chat/completions", openai::complete).body(25 * MIB),
        post("/hooks/{name}", hooks::receive).access(Access::OwnCredential).body_in_pieces(hooks::MAX_BYTES),
    ]
}

#[derive(Serialize)]
struct Route {
    method: &'static str,
    path: &'static str,
    #[serde(flatten)]
    rules: Rules,
    #[serde(skip)]
    handler: MethodRouter<Node>,
}

fn get<T: 'static>(path: &'static str, handler: impl Handler<T, Node>) -> Route {
    Route::new("GET", path, routing::get(handler)).body(0)
}

fn post<T: 'static>(path: &'static str, handler: impl Handler<T, Node>) -> Route {
    Route::new("POST", path, routing::post(handler))
}

impl Route {
    fn new(method: &'static str, path: &'static str, handler: MethodRouter<Node>) -> Self {
        Self { method, path, rules: USUAL, handler }
    }

    fn access(self, access: Access) -> Self {
        Self { rules: Rules { access, ..self.rules }, ..self }
    }

    fn body(self, max_body: usize) -> Self {
        Self { rules: Rules { max_body, ..self.rules }, ..self }
    }

    fn body_in_pieces(self, max_body: usize) -> Self {
        Self { rules: Rules { max_body, reads_pieces: true, ..self.rules }, ..self }
    }
}

pub fn router(node: &Node, drafts: web::channel::Drafts) -> Router {
    let guard = |rules| from_fn_with_state((node.clone(), rules), guard::admit);
    let add =
        |router: Router<Node>, route: Route| router.route(route.path, route.handler.route_layer(guard(route.rules)));
    (table().into_iter().fold(Router::new(), add))
        .fallback(unknown.layer(guard(USUAL)))
        .layer(DefaultBodyLimit::disable())
        .layer(Extension(drafts))
        .layer(Extension(pairing::Tries::default()))
        .layer(from_fn_with_state(node.clone(), site::check))
        .with_state(node.clone())
}

/// Anyone may ask, so the cause is left to `status` and the log.
async fn health(State(node): State<Node>) -> Answer<Json<Value>> {
    if crate::health::trouble(&node.store).await.is_some() {
        let why = "steadyclaw cannot store input or advance its work; `steadyclaw status` says why";
        return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, why));
    }
    Ok(Json(json!({ "status": "ok" })))
}

async fn index() -> Json<Value> {
    Json(json!({ "routes": table() }))
}

async fn unknown() -> Failure {
    Failure::new(StatusCode::NOT_FOUND, "there is no such route; GET /api lists them")
}
