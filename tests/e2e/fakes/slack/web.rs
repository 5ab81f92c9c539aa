//! Slack's Web API. The app has the scopes of the manifest that `init` prints, and no other.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::objects::{self, BOT, channel_id, from_ts, ts};
use super::{APP_TOKEN, TOKEN, Workspace, manifest, mrkdwn};
use crate::fakes::platform::Place;
use crate::fakes::service::{Call, State, answer, items, require, spec, text};

fn refusal(error: &str) -> Value {
    json!({"ok": false, "error": error})
}

pub fn serve(state: &mut State<Workspace>, call: &Call) -> Result<Response, String> {
    let token = call.header("authorization").strip_prefix("Bearer ").filter(|_| !state.is_revoked);
    let method = match call.segments()[..] {
        ["api", method] => method,
        ["files-pri", id] => {
            require(token == Some(TOKEN), "a file needs the bot's token")?;
            let file =
                find_file(state, id).map(|(id, index)| state.chats.get(id).unwrap().said.files[index].content.clone());
            return Ok(file.ok_or(StatusCode::NOT_FOUND).into_response());
        }
        ["upload", id] => {
            state.own.uploads.get_mut(id).ok_or("no such upload")?.2 = call.bytes.to_vec();
            return Ok("OK".into_response());
        }
        _ => return Err("no such address".into()),
    };
    check_against_spec(method, &call.body)?;
    let manifest = manifest();
    let granted = items(&manifest["oauth_config"]["scopes"]["bot"]).iter().map(text);
    let granted: Vec<_> = granted.filter(|scope| Some(*scope) != state.own.missing_scope).collect();
    let mut result = match scopes(method, &call.body).iter().find(|scope| !granted.contains(scope)) {
        _ if token != Some(if method == "apps.connections.open" { APP_TOKEN } else { TOKEN }) => {
            refusal("invalid_auth")
        }
        Some(scope) => json!({"ok": false, "error": "missing_scope", "needed": scope}),
        None => run(state, method, &call.body)?,
    };
    result["ok"] = result["error"].is_null().into();
    Ok(([("x-oauth-scopes", granted.join(","))], answer(200, result)).into_response())
}

fn check_against_spec(method: &str, arguments: &Value) -> Result<(), String> {
    let Some(spec) = spec(&format!("slack-api-ref/{method}.json")) else { return Ok(()) };
    for (name, known) in spec["args"].as_object().unwrap() {
        require(known["required"] != true || arguments[name].is_string(), &format!("{name} is missing"))?;
    }
    for (name, value) in arguments.as_object().unwrap() {
        let known = spec["args"].get(name).ok_or(format!("{name} is unknown"))?;
        let parsed: Value = serde_json::from_str(text(value)).unwrap_or_default();
        let fits = match (text(&known["type"]), text(&known["format"])) {
            ("boolean", _) => parsed.is_boolean(),
            ("number" | "integer", _) => parsed.is_u64(),
            ("timestamp", _) => from_ts(value).is_some(),
            ("array", _) | (_, "json") => parsed.is_array() || parsed.is_object(),
            _ => true,
        };
        require(fits, &format!("{name} is no {}", known["type"]))?;
    }
    Ok(())
}

fn scopes(method: &str, arguments: &Value) -> &'static [&'static str] {
    match method.split('.').next().unwrap() {
        "chat" | "assistant" => &["chat:write"],
        "reactions" => &["reactions:write"],
        "conversations" if method == "conversations.info" => &["channels:read", "im:read"],
        "conversations" if text(&arguments["channel"]).starts_with('D') => &["im:history"],
        "conversations" => &["channels:history"],
        "files" if method == "files.info" => &["files:read"],
        "files" => &["files:write"],
        "users" if method == "users.info" => &["users:read"],
        "users" => &["channels:read", "groups:read", "im:read", "mpim:read"],
        _ => &[],
    }
}

fn run(state: &mut State<Workspace>, method: &str, arguments: &Value) -> Result<Value, String> {
    Ok(match method {
        "auth.test" => json!({"user_id": BOT, "user": "steady", "bot_id": "B0", "team_id": "T1"}),
        "apps.connections.open" => {
            let ticket = state.own.ticket.insert(state.chats.new_id().to_string());
            json!({"url": format!("{}/link/?ticket={ticket}", state.url.replace("http", "ws"))})
        }
        "users.info" => {
            let name = format!("Person{}", text(&arguments["user"]).trim_start_matches(['U', '0']));
            json!({"user": {"id": arguments["user"], "profile": {"display_name": "", "real_name": name}}})
        }
        "users.conversations" => {
            let chats = state.chats.places().into_iter().filter(|place| !matches!(place, Place::Thread { .. }));
            json!({"channels": chats.map(|place| json!({"id": channel_id(place)})).collect::<Vec<_>>()})
        }
        "files.info" => match find_file(state, text(&arguments["file"])) {
            Some((id, index)) => json!({"file": objects::file(state, state.chats.get(id).unwrap(), index)}),
            None => refusal("file_not_found"),
        },
        "files.getUploadURLExternal" => {
            let (id, length) = (format!("F{}", state.chats.new_id()), text(&arguments["length"]).parse().unwrap());
            state.own.uploads.insert(id.clone(), (text(&arguments["filename"]).into(), length, Vec::new()));
            json!({"upload_url": format!("{}/upload/{id}", state.url), "file_id": id})
        }
        _ => match objects::place(arguments.get("channel").unwrap_or(&arguments["channel_id"])) {
            Some(chat) => in_channel(state, method, chat, arguments)?,
            None => refusal("channel_not_found"),
        },
    })
}

fn in_channel(state: &mut State<Workspace>, method: &str, chat: Place, arguments: &Value) -> Result<Value, String> {
    let (id, root) = (from_ts(&arguments["ts"]).or(from_ts(&arguments["timestamp"])), from_ts(&arguments["thread_ts"]));
    let is_here = |id| state.chats.get(id).is_some_and(|message| channel_id(message.place) == channel_id(chat));
    if id.is_some_and(|id| !is_here(id)) {
        return Ok(refusal(if method.starts_with("chat.") { "message_not_found" } else { "thread_not_found" }));
    }
    require(root.is_none_or(|root| is_here(root) && state.chats.get(root).unwrap().root.is_none()), "a bad thread_ts")?;
    let place = root.map_or(chat, |root| state.chats.place_under(state.chats.get(root).unwrap()));
    let json = |name: &str| serde_json::from_str::<Value>(text(&arguments[name])).unwrap_or_default();
    let message = match method {
        "conversations.info" => {
            return Ok(match chat {
                Place::Private(person) => json!({"channel": {"is_im": true, "user": objects::user_id(person)}}),
                _ => json!({"channel": {"is_channel": true, "is_member": true}}),
            });
        }
        "reactions.add" | "reactions.remove" => {
            let Some(message) = id.and_then(|id| state.chats.get_mut(id)) else { return Ok(refusal("bad_timestamp")) };
            let adds = method == "reactions.add";
            let is_needless = std::mem::replace(&mut message.has_reaction, adds) == adds;
            return Ok(if is_needless {
                refusal(if adds { "already_reacted" } else { "no_reaction" })
            } else {
                json!({})
            });
        }
        "assistant.threads.setStatus" => {
            state.own.statuses.insert(root.ok_or("no thread_ts")?, text(&arguments["status"]).into());
            return Ok(json!({}));
        }
        "conversations.history" | "conversations.replies" => return Ok(list(state, chat, id, arguments)),
        "chat.postMessage" => {
            require(
                arguments["unfurl_links"] == "false" && arguments["unfurl_media"] == "false",
                "links get previews",
            )?;
            let buttons = buttons(&json("blocks"), &arguments["text"])?;
            let message = state.chats.post(place, root, read(arguments)?, None);
            (message.buttons, message.request) = (buttons, json!({"metadata": json("metadata")}));
            message
        }
        "files.completeUploadExternal" => {
            let id = json("files")[0]["id"].take();
            let (name, length, content) = state.own.uploads.remove(text(&id)).ok_or("no such upload")?;
            require(length == content.len(), "not the length that was announced")?;
            let message = state.chats.post(place, root, String::new(), Some((&name, &content)));
            message.request = json!({"file": id});
            return Ok(json!({"files": [{"id": id}]}));
        }
        "chat.update" | "chat.delete" => {
            let message = state.chats.own(id.ok_or("no ts")?).ok_or("not the bot's message")?;
            require(text(&arguments["text"]).len() <= 4000, "an edit of over 4,000 bytes")?;
            match method {
                "chat.update" => message.said.text = read(arguments)?,
                _ => message.is_deleted = true,
            }
            return Ok(json!({"ts": ts(message.id)}));
        }
        _ => return Err("no such method".into()),
    };
    let message = message.clone();
    // A new message clears its thread's status, and an edit does not.
    state.own.statuses.retain(|thread, _| Some(*thread) != root);
    state.announce(&message);
    Ok(json!({"channel": channel_id(chat), "ts": ts(message.id)}))
}

fn read(arguments: &Value) -> Result<String, String> {
    require(arguments["parse"] == "none" && arguments["link_names"] != "true", "names in it may become pings")?;
    require((1..=4000).contains(&text(&arguments["text"]).trim().chars().count()), "too long, or empty")?;
    mrkdwn::read(text(&arguments["text"]))
}

fn buttons(blocks: &Value, fallback: &Value) -> Result<Vec<(String, Value)>, String> {
    let [section, actions] = items(blocks) else {
        return require(blocks.is_null(), "unknown blocks").map(|()| Vec::new());
    };
    let (words, buttons) = (&section["text"], items(&actions["elements"]));
    require(words["verbatim"] == true, "names in the section may become pings")?;
    require(words["text"] == *fallback && text(fallback).chars().count() <= 3000, "a bad section")?;
    let is_unique = |button: &Value| buttons.iter().filter(|it| it["action_id"] == button["action_id"]).count() == 1;
    require(buttons.iter().all(|it| is_unique(it) && text(&it["text"]["text"]).chars().count() <= 75), "a bad button")?;
    Ok(buttons.iter().map(|button| (text(&button["text"]["text"]).into(), button.clone())).collect())
}

/// A channel comes newest first. A thread comes oldest first, with its root at the head of every page.
fn list(state: &State<Workspace>, chat: Place, root: Option<u64>, arguments: &Value) -> Value {
    let oldest = from_ts(&arguments["oldest"]).unwrap_or(0);
    let mut messages: Vec<_> = state.chats.listed(chat, root).filter(|message| message.id > oldest).collect();
    if root.is_none() {
        messages.reverse();
    }
    if let Ok(cursor) = text(&arguments["cursor"]).parse::<u64>() {
        messages.retain(|message| if root.is_some() { message.id >= cursor } else { message.id <= cursor });
    }
    let limit = text(&arguments["limit"]).parse().unwrap_or(100);
    let next = messages.get(limit).map(|next| next.id.to_string());
    let page = root.and_then(|root| state.chats.get(root)).into_iter().chain(messages.into_iter().take(limit));
    let page = page.map(|message| {
        let mut object = objects::message(state, message);
        if arguments["include_all_metadata"] == "true" && !state.own.drops_metadata {
            object["metadata"] = message.request["metadata"].clone();
        }
        object
    });
    let paging = json!({"next_cursor": next.as_deref().unwrap_or_default()});
    json!({"messages": page.collect::<Vec<_>>(), "has_more": next.is_some(), "response_metadata": paging})
}

/// The id of the message that has this file, and the file's index in it.
fn find_file(state: &State<Workspace>, id: &str) -> Option<(u64, usize)> {
    if let Some(upload) = state.chats.messages.iter().find(|message| message.request["file"] == id) {
        return Some((upload.id, 0));
    }
    let (message, index) = id.strip_prefix('F')?.split_once('X')?;
    Some((state.chats.get(message.parse().ok()?)?.id, index.parse().ok()?))
}
