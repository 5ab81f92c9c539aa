//! The Bot API's methods, with its limits and its errors.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{self, DefaultBodyLimit, FromRequest, Multipart, Path, Request};
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::{Mishap, Sent, Shared, State, html, spec};

const MAX_TEXT_UNITS: usize = 4096;
const MAX_TEXT_BYTES: usize = 32768;
const MAX_UPLOAD_BYTES: usize = 50_000_000;
const MAX_PHOTO_BYTES: usize = 10_000_000;
const MAX_DOWNLOAD_BYTES: usize = 20 << 20;

pub fn router(shared: Arc<Shared>) -> Router {
    let routes = Router::new().route("/{bot}/{method}", post(call)).route("/file/{bot}/all/{id}", get(download));
    routes.layer(DefaultBodyLimit::max(MAX_UPLOAD_BYTES)).with_state(shared)
}

struct Upload {
    field: String,
    name: String,
    content: Vec<u8>,
}

struct Refusal {
    code: u16,
    description: String,
    parameters: Value,
}

fn refusal(code: u16, description: &str) -> Refusal {
    Refusal { code, description: description.into(), parameters: json!({}) }
}

fn too_many_requests(seconds: u64) -> Refusal {
    let refusal = refusal(429, &format!("Too Many Requests: retry after {seconds}"));
    Refusal { parameters: json!({"retry_after": seconds}), ..refusal }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self { code, description, parameters } = self;
        let body = json!({"ok": false, "error_code": code, "description": description, "parameters": parameters});
        (StatusCode::from_u16(code).unwrap(), Json(body)).into_response()
    }
}

async fn call(
    extract::State(shared): extract::State<Arc<Shared>>,
    Path((bot, method)): Path<(String, String)>,
    request: Request,
) -> Result<Response, Refusal> {
    let (params, upload) = read_body(request).await.map_err(|why| refusal(400, &why))?;
    let mishap = shared.state().admit(&bot, &method, &params)?;
    if let Err(why) = spec::check_request(&method, &params, upload.as_ref().map(|upload| &*upload.field)) {
        return Err(shared.state().breach(&format!("{method} is not as in the spec: {why}")));
    }
    let gateway = |status: StatusCode| (status, Html(format!("<html><h1>{status}</h1></html>"))).into_response();
    if let Some(Mishap::BadGateway) = mishap {
        return Ok(gateway(StatusCode::BAD_GATEWAY));
    }
    let result = match method.to_ascii_lowercase().as_str() {
        "getupdates" => get_updates(&shared, &params).await?,
        "senddocument" => shared.state().send_file(&params, upload, "document")?,
        "sendphoto" => shared.state().send_file(&params, upload, "photo")?,
        method => shared.state().perform(method, &params)?,
    };
    // Tests send malformed updates on purpose.
    if let Err(why) = spec::check_result(&method, &result)
        && method != "getUpdates"
    {
        return Err(shared.state().breach(&format!("the fake's own answer to {method} is not as in the spec: {why}")));
    }
    match mishap {
        Some(Mishap::LostAnswer) => Ok(gateway(StatusCode::GATEWAY_TIMEOUT)),
        Some(Mishap::Silence) => std::future::pending().await,
        _ => Ok(Json(json!({"ok": true, "result": result})).into_response()),
    }
}

async fn download(
    extract::State(shared): extract::State<Arc<Shared>>,
    Path((bot, id)): Path<(String, String)>,
) -> Result<Vec<u8>, Refusal> {
    let mut state = shared.state();
    state.admit(&bot, "download", &Value::Null)?;
    state.file(&id).cloned().ok_or_else(|| refusal(404, "Not Found"))
}

/// The parameters of a JSON body or a form, and the form's file.
async fn read_body(request: Request) -> Result<(Value, Option<Upload>), String> {
    if request.headers().get("content-type").is_none_or(|kind| !kind.as_bytes().starts_with(b"multipart/")) {
        return Ok((Json::from_request(request, &()).await.map_err(|why| why.body_text())?.0, None));
    }
    let mut form = Multipart::from_request(request, &()).await.map_err(|why| why.body_text())?;
    let (mut params, mut upload) = (json!({}), None);
    while let Some(field) = form.next_field().await.map_err(|why| why.body_text())? {
        let (name, file_name) = (field.name().unwrap().to_owned(), field.file_name().map(str::to_owned));
        let content = field.bytes().await.map_err(|why| why.body_text())?;
        match file_name {
            Some(file_name) => upload = Some(Upload { field: name, name: file_name, content: content.into() }),
            None => params[name] = serde_json::from_slice(&content).unwrap_or(String::from_utf8_lossy(&content).into()),
        }
    }
    Ok((params, upload))
}

async fn get_updates(shared: &Shared, params: &Value) -> Result<Value, Refusal> {
    let this_poll = shared.state().begin_poll(params["offset"].as_i64().unwrap_or(0))?;
    params.get("allowed_updates").inspect(|kinds| shared.state().allowed_updates = Some((*kinds).clone()));
    shared.changed.notify_waiters();
    let mut hold = Duration::from_secs(params["timeout"].as_u64().unwrap_or(0).min(50));
    loop {
        let changed = shared.changed.notified();
        {
            let state = shared.state();
            if state.polls != this_poll {
                return Err(refusal(409, "Conflict: terminated by other getUpdates request"));
            }
            if !state.unacknowledged.is_empty() || hold.is_zero() {
                let limit = params["limit"].as_u64().unwrap_or(100).clamp(1, 100);
                return Ok(state.unacknowledged.iter().take(limit as usize).cloned().collect());
            }
        }
        // Whatever wakes a poll also ends it, so a test can end one without waiting out its timeout.
        tokio::select! {
            () = changed => {}
            () = tokio::time::sleep(hold) => {}
        }
        hold = Duration::ZERO;
    }
}

impl State {
    /// Checks the token, and takes the mishap that is queued for this call. A refusal is returned as `Err`.
    fn admit(&mut self, bot: &str, method: &str, params: &Value) -> Result<Option<Mishap>, Refusal> {
        self.calls.push((method.into(), params.clone()));
        if bot.strip_prefix("bot") != Some(&self.token) {
            return Err(refusal(401, "Unauthorized"));
        }
        let due = self.mishaps.iter().position(|(name, _)| name.eq_ignore_ascii_case(method));
        match due.map(|index| self.mishaps.remove(index).1) {
            Some(Mishap::Refusal(code, description)) => Err(refusal(code, description)),
            Some(Mishap::RateLimit(seconds)) => {
                self.paused_until.insert(chat_id(params), Instant::now() + Duration::from_secs(seconds));
                Err(too_many_requests(seconds))
            }
            mishap => Ok(mishap),
        }
    }

    /// As on Telegram, an offset discards every update below it, whether or not it was delivered.
    fn begin_poll(&mut self, offset: i64) -> Result<usize, Refusal> {
        if self.has_webhook {
            return Err(refusal(409, "Conflict: can't use getUpdates method while webhook is active"));
        }
        self.unacknowledged.retain(|update| update["update_id"].as_i64().unwrap() >= offset);
        self.polls += 1;
        Ok(self.polls)
    }

    fn perform(&mut self, method: &str, params: &Value) -> Result<Value, Refusal> {
        match method {
            "getme" => {
                let mut me = self.me();
                me["can_read_all_group_messages"] = (!self.is_in_privacy_mode).into();
                return Ok(me);
            }
            "getwebhookinfo" => {
                let url = if self.has_webhook { "https://other.example/a-secret-path" } else { "" };
                return Ok(json!({"url": url, "has_custom_certificate": false, "pending_update_count": 0}));
            }
            "getchatmember" => return self.place(params).map(|_| json!({"status": "member", "user": self.me()})),
            "sendmessage" => return self.send_message(params),
            "editmessagetext" => return self.edit_message(params),
            "getfile" => return self.get_file(params),
            "sendmessagedraft" => return Err(self.breach("a draft locks the send button on Android")),
            "deletemessage" if self.was_heard(params) => self.delete_heard(params)?,
            "deletemessage" => self.find(params, "delete").map(|index| drop(self.sent.remove(index)))?,
            // Only this method knows a forum's General topic by its id.
            "sendchataction" if params["message_thread_id"] == 1 => {
                self.place(&json!({"chat_id": params["chat_id"]}))?;
            }
            "sendchataction" => drop(self.place(params)?),
            "setmycommands" => check_commands(params).map_err(|why| self.breach(why))?,
            "deletemycommands" => {}
            "answercallbackquery" if params["callback_query_id"].is_string() => {}
            "deletewebhook" => {
                self.has_webhook = false;
                self.unacknowledged.retain(|_| params["drop_pending_updates"] != true);
            }
            _ => return Err(self.breach(&format!("{method} is no method, or lacks a parameter"))),
        }
        Ok(true.into())
    }

    fn breach(&mut self, why: &str) -> Refusal {
        self.breaches.push(why.into());
        refusal(400, &format!("Bad Request: {why}"))
    }

    fn place(&mut self, params: &Value) -> Result<(i64, Option<i64>), Refusal> {
        let (chat, topic) = (chat_id(params), params["message_thread_id"].as_i64());
        if let Some(new) = self.moved.get(&chat) {
            let refusal = refusal(400, "Bad Request: group chat was upgraded to a supergroup chat");
            Err(Refusal { parameters: json!({"migrate_to_chat_id": new}), ..refusal })
        } else if self.blocked.get(&chat) == Some(&true) {
            Err(refusal(403, "Forbidden: bot was blocked by the user"))
        } else if !self.places.contains(&(chat, None)) {
            Err(refusal(400, "Bad Request: chat not found"))
        } else if !self.places.contains(&(chat, topic)) {
            Err(self.breach("message thread not found"))
        } else {
            Ok((chat, topic))
        }
    }

    /// The chat and the topic of a call that counts against the chat's rate limit.
    fn paced_place(&mut self, params: &Value) -> Result<(i64, Option<i64>), Refusal> {
        let (chat, topic) = self.place(params)?;
        if self.paused_until.get(&chat).is_some_and(|until| Instant::now() < *until) {
            self.breaches.push("a message was sent before retry_after had passed".into());
            return Err(too_many_requests(1));
        }
        Ok((chat, topic))
    }

    /// A message with nothing in it yet.
    fn begin_message(&mut self, params: &Value) -> Result<Sent, Refusal> {
        let ((chat, topic), id) = (self.paced_place(params)?, self.new_message_id());
        let (at, reply_to) = (Instant::now(), params["reply_parameters"]["message_id"].as_i64());
        let (text, buttons) = (params["caption"].as_str().unwrap_or_default().into(), Vec::new());
        Ok(Sent { id, at, chat, topic, text, html: None, reply_to, buttons, file: None, is_photo: false })
    }

    fn send_message(&mut self, params: &Value) -> Result<Value, Refusal> {
        let sent = self.begin_message(params)?;
        let (text, html) = read_text(params).map_err(|why| self.breach(&why))?;
        let buttons = read_buttons(params).map_err(|why| self.breach(why))?;
        Ok(self.show(Sent { text, html, buttons, ..sent }))
    }

    fn send_file(&mut self, params: &Value, upload: Option<Upload>, field: &str) -> Result<Value, Refusal> {
        let (sent, is_photo) = (self.begin_message(params)?, field == "photo");
        let Some(Upload { name, content, .. }) = upload.filter(|it| it.field == field && !it.content.is_empty()) else {
            return Err(self.breach("file must be non-empty"));
        };
        if is_photo && content.len() > MAX_PHOTO_BYTES {
            return Err(self.breach("file is too big for a photo"));
        }
        Ok(self.show(Sent { file: Some((name, content)), is_photo, ..sent }))
    }

    fn was_heard(&self, params: &Value) -> bool {
        let id = params["message_id"].as_i64().unwrap_or_default();
        self.heard.get(&id).is_some_and(|message| message["chat"]["id"] == chat_id(params))
    }

    /// A bot may delete a person's message in a private chat. In a group it would have to be an administrator.
    fn delete_heard(&mut self, params: &Value) -> Result<(), Refusal> {
        if self.paced_place(params)?.0 < 0 {
            return Err(self.breach("message can't be deleted"));
        }
        self.heard.remove(&params["message_id"].as_i64().unwrap());
        Ok(())
    }

    /// The index of the bot's message that a call is about.
    fn find(&mut self, params: &Value, verb: &str) -> Result<usize, Refusal> {
        let (chat, _) = self.paced_place(params)?;
        let found = self.sent.iter().position(|sent| sent.chat == chat && params["message_id"] == sent.id);
        found.ok_or_else(|| refusal(400, &format!("Bad Request: message to {verb} not found")))
    }

    fn edit_message(&mut self, params: &Value) -> Result<Value, Refusal> {
        let index = self.find(params, "edit")?;
        let (text, html) = read_text(params).map_err(|why| self.breach(&why))?;
        let sent = &mut self.sent[index];
        if (&sent.text, &sent.html) == (&text, &html) {
            return Err(refusal(400, "Bad Request: message is not modified"));
        }
        (sent.text, sent.html) = (text, html);
        Ok(self.as_message(&self.sent[index]))
    }

    fn file(&self, id: &str) -> Option<&Vec<u8>> {
        if let Some(message) = id.strip_prefix("sent") {
            return Some(&self.sent.iter().find(|sent| sent.id.to_string() == message)?.file.as_ref()?.1);
        }
        self.files.get(id.strip_prefix("file")?.parse::<usize>().ok()?)
    }

    fn get_file(&self, params: &Value) -> Result<Value, Refusal> {
        let id = params["file_id"].as_str().unwrap_or_default();
        match self.file(id).map(Vec::len) {
            None => Err(refusal(400, "Bad Request: invalid file_id")),
            Some(size) if size > MAX_DOWNLOAD_BYTES => Err(refusal(400, "Bad Request: file is too big")),
            Some(size) => {
                Ok(json!({"file_id": id, "file_unique_id": id, "file_size": size, "file_path": format!("all/{id}")}))
            }
        }
    }

    fn show(&mut self, sent: Sent) -> Value {
        let message = self.as_message(&sent);
        self.sent.push(sent);
        message
    }
}

/// The call's `chat_id`, which may be a number or a string.
fn chat_id(params: &Value) -> i64 {
    let id = &params["chat_id"];
    id.as_i64().or_else(|| id.as_str()?.parse().ok()).unwrap_or(0)
}

fn read_text(params: &Value) -> Result<(String, Option<String>), String> {
    let raw = params["text"].as_str().unwrap_or_default();
    let (text, html) = match params["parse_mode"].as_str() {
        None => (raw.to_owned(), None),
        Some("HTML") => (html::read(raw).map_err(|why| format!("can't parse entities: {why}"))?, Some(raw.to_owned())),
        Some(_) => return Err("unsupported parse_mode".into()),
    };
    if text.trim().is_empty() {
        return Err("message text is empty".into());
    }
    if raw.len() > MAX_TEXT_BYTES || text.encode_utf16().count() > MAX_TEXT_UNITS {
        return Err("message is too long".into());
    }
    Ok((text, html))
}

fn read_buttons(params: &Value) -> Result<Vec<(String, String)>, &'static str> {
    let rows = params["reply_markup"]["inline_keyboard"].as_array().into_iter().flatten();
    rows.flat_map(|row| row.as_array().unwrap())
        .map(|button| match (button["text"].as_str(), button["callback_data"].as_str()) {
            (Some(label), Some(data)) if (1..=64).contains(&data.len()) => Ok((label.into(), data.into())),
            _ => Err("BUTTON_DATA_INVALID"),
        })
        .collect()
}

fn check_commands(params: &Value) -> Result<(), &'static str> {
    let fits = |text: &Value, most| text.as_str().is_some_and(|text| (1..=most).contains(&text.chars().count()));
    let is_name = |name: &str| name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
    let is_valid = |entry: &Value| {
        fits(&entry["command"], 32)
            && fits(&entry["description"], 256)
            && entry["command"].as_str().is_some_and(is_name)
    };
    let commands = params["commands"].as_array().filter(|all| all.len() <= 100 && all.iter().all(is_valid));
    commands.map(drop).ok_or("BOT_COMMAND_INVALID")
}
