//! Feishu's Open API. The app has the scopes that `init` prints, and no other.

use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::objects::{self, BOT, chat_id, number};
use super::{APP_ID, APP_SECRET, SERVICE, Tenant, cards, settings};
use crate::fakes::platform::{FileKind, Place};
use crate::fakes::service::{Call, State, answer, require, text};

pub fn refusal(code: u32, msg: &str) -> Value {
    json!({"code": code, "msg": msg})
}

pub fn serve(state: &mut State<Tenant>, call: &Call) -> Result<Response, String> {
    let (segments, body) = (call.segments(), &call.body);
    let are_ours = |id: &str, secret: &str| body[id] == APP_ID && body[secret] == APP_SECRET && !state.is_revoked;
    let token = call.header("authorization").strip_prefix("Bearer ").unwrap_or_default();
    let mut result = match &segments[..] {
        ["callback", "ws", "endpoint"] if are_ours("AppID", "AppSecret") => {
            let url = format!("{}/ws/v2?device_id=1&service_id={SERVICE}", state.url.replace("http", "ws"));
            json!({"data": {"URL": url, "ClientConfig": settings()}})
        }
        ["open-apis", "auth", "v3", "tenant_access_token", "internal"] if are_ours("app_id", "app_secret") => {
            let token = state.own.tokens.push_mut(format!("t-{}", state.chats.new_id()));
            json!({"tenant_access_token": token, "expire": state.own.lifetime.unwrap_or(7200)})
        }
        ["callback", ..] | ["open-apis", "auth", ..] => return Ok(answer(200, refusal(10014, "app secret invalid"))),
        _ if !state.own.tokens.iter().any(|it| it == token) => refusal(99991663, "Invalid access token"),
        ["open-apis", route @ ..] => match (missing_scope(&state.own, call, route), route) {
            (Some(scope), _) => {
                refusal(99991672, &format!("Access denied. One of these scopes is required: [{scope}]"))
            }
            (_, ["im", "v1", "messages", id, "resources", key]) => return download(state, call, id, key),
            _ => run(state, call, route)?,
        },
        _ => return Err("no such address".into()),
    };
    if result["code"].is_null() {
        (result["code"], result["msg"]) = (0.into(), "success".into());
    }
    Ok(answer(if result["code"] == 0 { 200 } else { 400 }, result))
}

fn missing_scope(tenant: &Tenant, call: &Call, route: &[&str]) -> Option<&'static str> {
    let scope = match route {
        ["cardkit", ..] => "cardkit:card:write",
        ["contact", ..] => "contact:contact.base:readonly",
        ["im", _, "chats", ..] => "im:chat:readonly",
        ["im", _, "messages", _, "reactions", ..] => "im:message.reactions:write_only",
        ["im", _, "images" | "files"] => "im:resource",
        ["im", ..] if text(&call.query["container_id"]).starts_with("oc_group") => "im:message.group_msg",
        ["im", ..] if call.method == "GET" => "im:message:readonly",
        ["im", ..] => "im:message:send_as_bot",
        _ => return None,
    };
    (!channels::FEISHU_SCOPES.contains(&scope) || tenant.missing_scope == Some(scope)).then_some(scope)
}

fn run(state: &mut State<Tenant>, call: &Call, route: &[&str]) -> Result<Value, String> {
    require(call.bytes.len() <= 30_000 || call.body["msg_type"] == "text", "a request of over 30 KB")?;
    let named = route.get(3).and_then(|id| state.chats.get(number(id, "om_")?)).cloned();
    let data = match (&*call.method, route, named) {
        ("GET", ["bot", "v3", "info"], _) => return Ok(json!({"bot": {"open_id": BOT, "app_name": "steady"}})),
        ("GET", ["application", "v6", "scopes"], _) => {
            let status = |scope| if state.own.missing_scope == Some(scope) { 2 } else { 1 };
            let entry = |scope| json!({"scope_name": scope, "grant_status": status(scope), "scope_type": "tenant"});
            json!({"scopes": channels::FEISHU_SCOPES.map(entry)})
        }
        (_, ["cardkit", "v1", "cards", rest @ ..], _) => return cards::serve(state, call, rest),
        ("GET", ["contact", "v3", "users", id], _) => json!({"user": {"name": id.replace("ou_p", "P")}}),
        ("GET", ["im", "v1", "chats"], _) => {
            let groups = state.chats.places().into_iter().filter(|place| matches!(place, Place::Group(_)));
            json!({"items": groups.map(|group| json!({"chat_id": chat_id(group)})).collect::<Value>(), "has_more": false})
        }
        ("GET", ["im", "v1", "chats", id], _) => {
            json!({"chat_mode": if id.contains("private") { "p2p" } else { "group" }})
        }
        ("POST", ["im", "v1", kind @ ("images" | "files")], _) => upload(state, call, kind.trim_end_matches('s'))?,
        ("GET", ["im", "v1", "messages"], _) => list(state, &call.query)?,
        ("POST", ["im", "v1", "messages"], _) => {
            require(call.query["receive_id_type"] == "chat_id", "no receive_id_type")?;
            let Some(place) = objects::place(text(&call.body["receive_id"])) else {
                return Ok(refusal(230002, "The bot can not be outside the group."));
            };
            return create(state, &call.body, place, None);
        }
        (_, ["im", "v1", "messages", ..], None) => return Ok(refusal(230011, "The message is recalled.")),
        ("POST", ["im", "v1", "messages", _, "reply"], Some(parent)) => {
            let root = parent.root.or((call.body["reply_in_thread"] == true).then_some(parent.id));
            let place = if root == Some(parent.id) { state.chats.place_under(&parent) } else { parent.place };
            return create(state, &call.body, place, root);
        }
        ("GET", ["im", "v1", "messages", _], Some(message)) => {
            let object = objects::message(state, &message, call.query["card_msg_content_type"] == "user_card_content");
            let forwarded = state.own.forwarded.get(&message.id).cloned().unwrap_or_default();
            json!({"items": Value::from_iter([object].into_iter().chain(forwarded))})
        }
        ("POST", ["im", "v1", "messages", _, "reactions"], Some(message)) => {
            require(call.body["reaction_type"]["emoji_type"] == "Typing", "an emoji that this fake does not have")?;
            state.chats.get_mut(message.id).unwrap().has_reaction = true;
            json!({"reaction_id": "Zc-w_9=="})
        }
        ("DELETE", ["im", "v1", "messages", _, "reactions", "Zc-w_9=="], Some(message)) => {
            state.chats.get_mut(message.id).unwrap().has_reaction = false;
            json!({})
        }
        ("DELETE", ["im", "v1", "messages", _], Some(message)) => {
            state.chats.own(message.id).ok_or("not the bot's message")?.is_deleted = true;
            json!({})
        }
        _ => return Err("no such route".into()),
    };
    Ok(json!({"data": data}))
}

fn create(state: &mut State<Tenant>, body: &Value, place: Place, root: Option<u64>) -> Result<Value, String> {
    let (uuid, mut request) = (text(&body["uuid"]), body.clone());
    require((1..=50).contains(&uuid.len()), "no uuid")?;
    if let Some(code) = state.own.next_refusal.take() {
        return Ok(refusal(code, "Refused."));
    }
    if let Some(earlier) = state.chats.made_with(uuid) {
        return Ok(json!({"data": objects::message(state, earlier, false)}));
    }
    let content: Value = serde_json::from_str(text(&body["content"])).map_err(|_| "content is not JSON in a string")?;
    let (mut entity, mut file) = (state.own.cards.get_mut(text(&content["data"]["card_id"])), None);
    let (words, buttons) = match text(&body["msg_type"]) {
        "interactive" if state.own.refuses_cards => return Ok(refusal(230099, "Failed to create card content")),
        "interactive" => {
            require(entity.as_ref().is_none_or(|card| card.message.is_none()), "a card entity is sent once only")?;
            let card = entity.as_ref().map_or(&content, |card| &card.json);
            request["content"] = card.to_string().into();
            cards::read(card)?
        }
        "text" => {
            require(!text(&content["text"]).contains("<at "), "a ping")?;
            (text(&content["text"]).replace('\u{200b}', ""), Vec::new())
        }
        kind => {
            let key = content[format!("{kind}_key")].as_str().filter(|key| key.starts_with(kind));
            file = Some(key.and_then(|key| state.own.uploads.get(key)).ok_or("no such upload")?);
            Default::default()
        }
    };
    if state.own.audited.is_some_and(|audited| words.contains(audited)) {
        return Ok(refusal(230028, "The messages do NOT pass the audit, ext=contain sensitive data: EMAIL_ADDRESS"));
    }
    let message = state.chats.post(place, root, words, file.map(|(name, content)| (&**name, &content[..])));
    (message.buttons, message.request) = (buttons, request);
    let message = message.clone();
    entity.iter_mut().for_each(|card| card.message = Some(message.id));
    state.chats.remember(uuid, message.id);
    Ok(json!({"data": objects::message(state, &message, false)}))
}

fn upload(state: &mut State<Tenant>, call: &Call, kind: &str) -> Result<Value, String> {
    let (field, name, content) = call.file.clone().ok_or("no file")?;
    let (purpose, limit) = if kind == "image" { ("message", 10 << 20) } else { ("stream", 30 << 20) };
    require(field == kind && call.body[format!("{kind}_type")] == purpose, "a bad form")?;
    require((1..=limit).contains(&content.len()), "too large, or empty")?;
    let (key, name) = (format!("{kind}_{}", state.chats.new_id()), call.body["file_name"].as_str().unwrap_or(&name));
    state.own.uploads.insert(key.clone(), (name.into(), content));
    Ok(json!({format!("{kind}_key"): key}))
}

fn download(state: &State<Tenant>, call: &Call, id: &str, key: &str) -> Result<Response, String> {
    let message = number(id, "om_").and_then(|id| state.chats.get(id));
    let is_upload = message.is_some_and(|it| it.is_the_bots() && text(&it.request["content"]).contains(key));
    let index = number::<usize>(key, "key_").or(is_upload.then_some(0));
    let Some(file) = message.and_then(|message| message.said.files.get(index?)) else {
        return Ok(answer(400, refusal(234003, "File not in message.")));
    };
    require(call.query["type"] == if file.kind == FileKind::Picture { "image" } else { "file" }, "the wrong type")?;
    Ok(file.content.clone().into_response())
}

/// A chat's history leaves out the replies in its threads. A thread's history includes its first message.
fn list(state: &State<Tenant>, query: &Value) -> Result<Value, String> {
    let container = text(&query["container_id"]);
    let mut messages: Vec<_> = match text(&query["container_id_type"]) {
        "chat" => state.chats.listed(objects::place(container).ok_or("no such chat")?, None).collect(),
        _ => {
            let root = number(container, "omt_").and_then(|id| state.chats.get(id)).ok_or("no such thread")?;
            [root].into_iter().chain(state.chats.listed(root.place, Some(root.id))).collect()
        }
    };
    require(query["sort_type"] == "ByCreateTimeDesc", "an order that this fake does not have")?;
    messages.reverse();
    messages.retain(|message| message.id <= text(&query["page_token"]).parse().unwrap_or(u64::MAX));
    let size = text(&query["page_size"]).parse().unwrap_or(20);
    require(size <= 50, "a page of over 50")?;
    let items: Value = messages.iter().take(size).map(|message| objects::message(state, message, false)).collect();
    let next = messages.get(size).map(|next| next.id.to_string());
    Ok(json!({"items": items, "has_more": next.is_some(), "page_token": next.unwrap_or_default()}))
}
