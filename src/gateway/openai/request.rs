//! Reads a Chat Completions request. What would change the meaning of the answer, and cannot be honoured, is refused.

use axum::body::Bytes;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use ring::digest::{SHA256, digest};
use serde_json::Value;
use tools::reader::picture_ending;

use super::ApiError;

const MAX_USER_BYTES: usize = 256;
const OWN_TOOLS: &str = "steadyclaw runs its own tools, and cannot call a client's. Leave out `tools`, tool calls and \
                         their results; an MCP server gives it more tools.";

#[derive(Debug, Default)]
pub struct Asked {
    /// The same for the same question, however its JSON is spaced or ordered, streamed or not.
    pub fingerprint: String,
    pub model: String,
    pub user: Option<String>,
    pub instructions: Option<String>,
    /// Empty if there is a `user`.
    pub history: Vec<Said>,
    pub message: Said,
    pub stream: bool,
    pub include_usage: bool,
}

#[derive(Debug, Default)]
pub struct Said {
    pub by_assistant: bool,
    pub text: String,
    /// Each with a file name that follows from its content.
    pub pictures: Vec<(String, Vec<u8>)>,
}

pub fn read(body: Bytes) -> Result<Asked, ApiError> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
    let mut body: Value = serde_json::from_slice(body)
        .map_err(|error| ApiError::invalid("body", format!("The body is not valid JSON: {error}.")))?;
    let fields = body.as_object_mut().ok_or_else(|| ApiError::invalid("body", "The body must be a JSON object."))?;
    let [stream, options] = ["stream", "stream_options"].map(|name| fields.remove(name).unwrap_or_default());
    refuse_unsupported(&body)?;
    body.sort_all_objects();

    let user = optional(&body["user"], "user", "a string", Value::as_str)?.filter(|user| !user.is_empty());
    if user.is_some_and(|user| user.len() > MAX_USER_BYTES || user.contains(char::is_control)) {
        return Err(ApiError::invalid("user", format!("`user` must be one line of at most {MAX_USER_BYTES} bytes.")));
    }
    let (instructions, mut history) = read_messages(&body["messages"], user.is_none())?;
    let message = history.pop().filter(|last| !last.by_assistant);
    let message = message.ok_or_else(|| ApiError::invalid("messages", "The last message must be the user's."))?;
    if message.text.trim().is_empty() && message.pictures.is_empty() {
        return Err(ApiError::invalid("messages", "The user's last message is empty."));
    }
    let include_usage = optional(&options["include_usage"], "stream_options", "true or false", Value::as_bool)?;
    Ok(Asked {
        fingerprint: hash(body.to_string().as_bytes()),
        model: optional(&body["model"], "model", "a string", Value::as_str)?.unwrap_or_default().into(),
        user: user.map(str::to_owned),
        instructions,
        history,
        message,
        stream: optional(&stream, "stream", "true or false", Value::as_bool)?.unwrap_or(false),
        include_usage: include_usage.unwrap_or(false),
    })
}

fn refuse_unsupported(body: &Value) -> Result<(), ApiError> {
    let is_not = |value: &Value, usual: Value| !value.is_null() && *value != usual;
    let offers = |list, choice| is_not(&body[list], Value::Array(Vec::new())) && body[choice] != "none";
    let refusals = [
        ("tools", offers("tools", "tool_choice"), OWN_TOOLS),
        ("functions", offers("functions", "function_call"), OWN_TOOLS),
        ("n", is_not(&body["n"], 1.into()), "A turn can act, so there is only one answer. Leave out `n`."),
        ("logprobs", is_not(&body["logprobs"], false.into()), "Log probabilities are not available."),
        ("modalities", is_not(&body["modalities"], ["text"].into()), "Answers are text only."),
        (
            "response_format",
            is_not(&body["response_format"]["type"], "text".into()),
            "A format cannot be guaranteed. Leave out `response_format`, and ask for the format in a message.",
        ),
    ];
    let refusal = refusals.into_iter().find(|(_, applies, _)| *applies);
    refusal.map_or(Ok(()), |(param, _, why)| Err(ApiError::unsupported(param, why)))
}

/// The system messages as one text, and the others; without `with_history`, only the last of those.
fn read_messages(messages: &Value, with_history: bool) -> Result<(Option<String>, Vec<Said>), ApiError> {
    let messages = messages.as_array().ok_or_else(|| ApiError::invalid("messages", "`messages` must be a list."))?;
    let (mut instructions, mut said) = (Vec::new(), Vec::new());
    for (index, message) in messages.iter().enumerate().rev() {
        let param = format!("messages[{index}]");
        let has_calls = message["tool_calls"].as_array().is_some_and(|calls| !calls.is_empty());
        match message["role"].as_str() {
            Some("tool" | "function") => return Err(ApiError::unsupported(param, OWN_TOOLS)),
            _ if has_calls => return Err(ApiError::unsupported(param, OWN_TOOLS)),
            Some("system" | "developer") => instructions.push(read_content(message, &param)?.text),
            Some("user" | "assistant") if with_history || said.is_empty() => said.push(read_content(message, &param)?),
            Some("user" | "assistant") => {}
            _ => return Err(ApiError::invalid(param + ".role", "A role is system, developer, user or assistant.")),
        }
    }
    instructions.reverse();
    said.reverse();
    Ok(((!instructions.is_empty()).then(|| instructions.join("\n\n")), said))
}

fn read_content(message: &Value, param: &str) -> Result<Said, ApiError> {
    let mut said = Said { by_assistant: message["role"] == "assistant", ..Said::default() };
    let parts = match &message["content"] {
        Value::String(text) => return Ok(Said { text: text.clone(), ..said }),
        Value::Null if said.by_assistant => return Ok(said),
        Value::Array(parts) => parts,
        _ => return Err(ApiError::invalid(format!("{param}.content"), "Content is a string or a list of parts.")),
    };
    let mut texts = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let param = || format!("{param}.content[{index}]");
        let kind = part["type"].as_str().unwrap_or_default();
        let value = part[kind].as_str().or(part[kind]["url"].as_str());
        match (kind, value) {
            ("text" | "refusal", Some(text)) => texts.push(text),
            ("image_url", Some(url)) if message["role"] == "user" => {
                said.pictures.push(read_picture(url).map_err(|why| ApiError::invalid(param(), why))?);
            }
            _ => return Err(ApiError::invalid(param(), "A part is `text` or, in a user's message, `image_url`.")),
        }
    }
    Ok(Said { text: texts.join("\n"), ..said })
}

fn read_picture(url: &str) -> Result<(String, Vec<u8>), String> {
    let data = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
    let (_, data) = data.ok_or("Pictures are not fetched. Send it as a data: URL, in base64.")?;
    let content = BASE64_STANDARD.decode(String::from_iter(data.split_ascii_whitespace()));
    let content = content.map_err(|error| format!("The picture is not valid base64: {error}"))?;
    let ending = picture_ending(&content).ok_or("A picture must be a PNG, JPEG, HEIC, WebP, GIF, BMP or TIFF.")?;
    Ok((format!("{:.24}.{ending}", hash(&content)), content))
}

fn optional<'a, T>(
    value: &'a Value,
    param: &str,
    expected: &str,
    read: fn(&'a Value) -> Option<T>,
) -> Result<Option<T>, ApiError> {
    match read(value) {
        None if !value.is_null() => Err(ApiError::invalid(param, format!("`{param}` must be {expected}."))),
        read => Ok(read),
    }
}

fn hash(bytes: &[u8]) -> String {
    crate::gateway::hex(digest(&SHA256, bytes).as_ref())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fuzzed_requests_are_refused_or_end_with_the_users_words() {
        let picture =
            json!({ "type": "image_url", "image_url": { "url": "data:image/gif;base64,R0lGODlhAQABAAAAACw=" } });
        let messages = json!([
            { "role": "system", "content": [{ "type": "text", "text": "Be brief." }] },
            { "role": "assistant", "content": null, "tool_calls": [] },
            { "role": "user", "content": [{ "type": "text", "text": "What is this?" }, picture] },
        ]);
        let samples = [
            json!({ "model": "steadyclaw", "messages": messages, "n": 1, "response_format": { "type": "text" } }),
            json!({ "user": "ann", "messages": messages, "stream": true, "stream_options": { "include_usage": true } }),
        ];
        let texts = samples.each_ref().map(Value::to_string);
        let check = |body: &[u8]| {
            let Ok(Asked { message, user, history, .. }) = read(Bytes::copy_from_slice(body)) else { return false };
            assert!(!message.by_assistant && (!message.text.trim().is_empty() || !message.pictures.is_empty()));
            assert!(user.is_none_or(|user| history.is_empty() && !user.contains(char::is_control)));
            assert!(message.pictures.iter().all(|(name, _)| !name.contains('/')));
            true
        };
        fuzzer::json(&samples, |body| check(body.to_string().as_bytes()));
        fuzzer::bytes(&texts.each_ref().map(String::as_bytes), check);
    }
}
