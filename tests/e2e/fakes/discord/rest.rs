//! Discord's REST API.

use std::time::{Duration, Instant};

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::objects::{self, APPLICATION, GUILD, from_snowflake};
use super::{DAILY_IDENTIFIES, Gateway, TOKEN, markdown, spec};
use crate::fakes::platform::Place;
use crate::fakes::service::{Call, State, answer, items, require, text};

const SUPPRESS_EMBEDS: u64 = 4;

fn refusal(status: u16, code: u32, message: &str) -> Response {
    answer(status, json!({"code": code, "message": message}))
}

fn nothing() -> Response {
    StatusCode::NO_CONTENT.into_response()
}

pub fn serve(state: &mut State<Gateway>, call: &Call) -> Result<Response, String> {
    let segments = call.segments();
    let route = match &segments[..] {
        ["api", "v10", route @ ..] => route,
        ["attachments", message, index] => return download(state, call, message, index),
        _ => return Err("no such address".into()),
    };
    require(call.header("user-agent").starts_with("DiscordBot ("), "not a bot's User-Agent")?;
    require(call.method != "POST" || !call.header("content-length").is_empty(), "no Content-Length")?;
    let body = call.body["payload_json"].as_str().map_or(call.body.clone(), |json| serde_json::from_str(json).unwrap());
    spec::check(&call.method, route, &call.query, &body)?;
    if let ["interactions", id, "once", "callback"] = route {
        require(body["type"] == 6 || body["data"]["flags"] == 64, "a receipt that everyone sees")?;
        let is_first = state.own.unanswered.remove(*id);
        return Ok(if is_first {
            nothing()
        } else {
            refusal(400, 40060, "Interaction has already been acknowledged.")
        });
    }
    if call.header("authorization") != format!("Bot {TOKEN}") || state.is_revoked {
        return Ok(refusal(401, 0, "401: Unauthorized"));
    }
    let result = match (&*call.method, route) {
        ("GET", ["users", "@me"]) => objects::user(0, true),
        ("GET", ["applications", "@me"]) => json!({
            "id": APPLICATION,
            "flags": if state.own.lacks_content_intent { 1 << 23 } else { 1 << 23 | 1 << 19 },
            "approximate_guild_count": u8::from(!state.own.is_in_no_server),
            "interactions_endpoint_url": null,
        }),
        ("GET", ["guilds", GUILD, "roles"]) => objects::roles(),
        ("GET", ["gateway", "bot"]) => {
            let remaining = DAILY_IDENTIFIES - state.own.identifies;
            let limit = json!({"total": DAILY_IDENTIFIES, "remaining": remaining, "reset_after": 3_600_000, "max_concurrency": 1});
            json!({"url": state.url.replace("http", "ws"), "shards": 1, "session_start_limit": limit})
        }
        ("PUT", ["applications", APPLICATION, "commands"]) => {
            state.own.menu = body.clone();
            body
        }
        (_, ["channels", id, rest @ ..]) => {
            let Some(place) = objects::place(id) else { return Ok(refusal(404, 10003, "Unknown Channel")) };
            return in_channel(state, call, place, rest, &body);
        }
        _ => return Err("no such route".into()),
    };
    Ok(answer(200, result))
}

fn in_channel(
    state: &mut State<Gateway>,
    call: &Call,
    place: Place,
    route: &[&str],
    body: &Value,
) -> Result<Response, String> {
    let unknown = || refusal(404, 10008, "Unknown Message");
    let id = route.get(1).map_or(0, |id| from_snowflake(id));
    if let Some(starter) = route.get(1).and_then(|id| state.own.starters.get(&objects::place(id)?)) {
        return Ok(answer(200, objects::message(state, state.chats.get(*starter).unwrap())));
    }
    if route.len() == 2 && state.chats.get(id).is_none_or(|message| message.place != place) {
        return Ok(unknown());
    }
    let result = match (&*call.method, route) {
        ("GET", []) => objects::channel(&state.chats, place),
        ("POST", ["typing"]) => {
            state.own.typing.insert(place);
            return Ok(nothing());
        }
        ("POST", ["messages"]) => return create(state, call, place, body),
        ("GET", ["messages"]) => {
            let (after, limit) =
                (from_snowflake(text(&call.query["after"])), text(&call.query["limit"]).parse().unwrap_or(50));
            require(limit <= 100, "a limit of over 100")?;
            let page = state.chats.within(place).filter(|message| message.id > after && !state.own.hides_history);
            let page: Vec<_> = page.take(limit).collect();
            page.into_iter().rev().map(|message| objects::message(state, message)).collect()
        }
        ("GET", ["messages", _]) => objects::message(state, state.chats.get(id).unwrap()),
        ("PATCH", ["messages", _]) => {
            state.chats.own(id).ok_or("not the bot's message")?.said.text = read(body, false)?;
            objects::message(state, state.chats.get(id).unwrap())
        }
        ("DELETE", ["messages", _]) => {
            state.chats.own(id).ok_or("not the bot's message")?.is_deleted = true;
            return Ok(nothing());
        }
        _ => return Err("no such route".into()),
    };
    Ok(answer(200, result))
}

fn create(state: &mut State<Gateway>, call: &Call, place: Place, body: &Value) -> Result<Response, String> {
    let (nonce, reference) = (text(&body["nonce"]), &body["message_reference"]);
    require((1..=25).contains(&nonce.len()) && body["enforce_nonce"] == true, "no enforced nonce")?;
    if !reference.is_null() && state.own.hides_history {
        return Ok(refusal(400, 160002, "Cannot reply without permission to read message history"));
    }
    require(reference.is_null() || reference["fail_if_not_exists"] == false, "a reply that fails without its message")?;
    let limits = take_from_bucket(&mut state.own, place)?;
    if let Some(earlier) = state.chats.made_with(nonce) {
        return Ok((limits, answer(200, objects::message(state, earlier))).into_response());
    }
    let file = call.file.as_ref().map(|(_, _, content)| (text(&body["attachments"][0]["filename"]), &content[..]));
    require(call.file.as_ref().is_none_or(|(field, _, it)| field == "files[0]" && it.len() <= 10 << 20), "a bad file")?;
    let rows = items(&body["components"]).iter().map(|row| items(&row["components"]));
    require(rows.len() <= 5 && rows.clone().all(|row| (1..=5).contains(&row.len())), "bad rows of buttons")?;
    let message = state.chats.post(place, None, read(body, file.is_some())?, file);
    message.buttons = rows.flatten().map(|button| (text(&button["label"]).into(), button.clone())).collect();
    message.request = body.clone();
    let message = message.clone();
    state.chats.remember(nonce, message.id);
    state.announce(&message);
    Ok((limits, answer(200, objects::message(state, &message))).into_response())
}

fn read(body: &Value, may_be_empty: bool) -> Result<String, String> {
    let (content, mentions) = (text(&body["content"]), &body["allowed_mentions"]);
    let is_quiet = mentions.is_object() && ["parse", "users", "roles"].iter().all(|it| items(&mentions[it]).is_empty());
    require(is_quiet && mentions["replied_user"] != true, "it may ping someone")?;
    require(body["flags"].as_u64().is_some_and(|flags| flags & SUPPRESS_EMBEDS != 0), "its links get previews")?;
    require(content.chars().count() <= 2000 && (may_be_empty || !content.trim().is_empty()), "too long, or empty")?;
    markdown::read(content)
}

/// Counts a message against the channel's rate limit, and returns the rate-limit headers.
fn take_from_bucket(gateway: &mut Gateway, place: Place) -> Result<[(&'static str, String); 3], String> {
    let ((size, seconds), now) = (gateway.bucket.unwrap_or((1000, 1.0)), Instant::now());
    let (left, refills) = gateway.buckets.entry(place).or_insert((0, now));
    if *refills <= now {
        (*left, *refills) = (size, now + Duration::from_secs_f64(seconds));
    }
    *left = left.checked_sub(1).ok_or("the bucket was known to be empty")?;
    Ok([
        ("x-ratelimit-bucket", "abc123".into()),
        ("x-ratelimit-remaining", left.to_string()),
        ("x-ratelimit-reset-after", format!("{:.3}", (*refills - now).as_secs_f64() + 0.001)),
    ])
}

fn download(state: &State<Gateway>, call: &Call, message: &str, index: &str) -> Result<Response, String> {
    require(call.header("authorization").is_empty(), "the token went to the file host")?;
    let message =
        state.chats.get(from_snowflake(message)).filter(|_| call.query["ex"] == *state.connections.to_string());
    let file = message.map(|message| message.said.files[index.parse::<usize>().unwrap()].content.clone());
    Ok(file.ok_or(StatusCode::NOT_FOUND).into_response())
}
