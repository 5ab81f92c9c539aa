//! What a server posts to a call's callback address.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::CallName;
use crate::Output;
use crate::servers::untrusted_output;
use crate::text::one_line;

const MAX_OPTIONS: usize = 16;
const MAX_OPTION_BYTES: usize = 200;
const MAX_ADDRESS_BYTES: usize = 3000;

#[derive(Clone, Debug, PartialEq)]
pub enum Callback {
    /// The call's result. If `subscribes` is set, events follow it.
    Result {
        output: Output,
        subscribes: bool,
    },
    Event {
        text: String,
        is_final: bool,
    },
    /// The person must sign in at this address before the call can go on.
    SignIn(String),
    Choice {
        prompt: String,
        choice: Choice,
    },
    /// State for a client to display, which we ignore.
    View,
}

/// What the person must choose from before the call can go on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub options: Vec<String>,
    pub default: usize,
    pub response_url: String,
}

#[derive(Deserialize)]
struct Envelope {
    group_id: String,
    #[serde(flatten)]
    message: Message,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Message {
    ToolResult { id: String, text: Option<String>, content: Option<Vec<Value>>, subscription: Option<bool> },
    SubscriptionEvent { tool_call_id: String, text: String, r#final: Option<bool> },
    Oauth { id: String, auth_url: Url },
    UserChoice { id: String, prompt: String, choices: Vec<String>, default: usize, response_url: String },
    ViewUpdate {},
}

impl Callback {
    /// Parses a callback, which must be about `call`, and passes all its text through `mask`. The error is for the
    /// server.
    pub fn read(body: &[u8], call: &CallName, mask: impl Fn(String) -> String) -> Result<Self, String> {
        let Envelope { group_id, message } =
            serde_json::from_slice(body).map_err(|error| format!("this is not a RAP callback: {error}"))?;
        let (id, callback) = match message {
            Message::ToolResult { id, text, content, subscription } => {
                let content = content.map(|items| Vec::from_iter(items.iter().map(item_text)).join("\n"));
                let text = mask(content.or(text).ok_or("a tool_result needs `text` or `content`")?);
                // The protocol marks a failure in no other way.
                let failed = text.starts_with("Error:");
                (id, Self::Result { output: untrusted_output(text, failed), subscribes: subscription == Some(true) })
            }
            Message::SubscriptionEvent { tool_call_id, text, r#final } => (
                tool_call_id,
                Self::Event { text: untrusted_output(mask(text), false).text, is_final: r#final == Some(true) },
            ),
            Message::Oauth { id, auth_url } => {
                if auth_url.scheme() != "https" || auth_url.as_str().len() > MAX_ADDRESS_BYTES {
                    return Err(format!("`auth_url` must be https, and at most {MAX_ADDRESS_BYTES} bytes"));
                }
                (id, Self::SignIn(auth_url.into()))
            }
            Message::UserChoice { id, prompt, choices, default, response_url } => {
                if choices.len() > MAX_OPTIONS || default >= choices.len() || response_url.len() > MAX_ADDRESS_BYTES {
                    return Err(format!(
                        "a user_choice has 1 to {MAX_OPTIONS} choices, a `default` among them, \
                         and a `response_url` of at most {MAX_ADDRESS_BYTES} bytes"
                    ));
                }
                let options = choices.into_iter().map(|option| one_line(&mask(option), MAX_OPTION_BYTES)).collect();
                (id, Self::Choice { prompt: mask(prompt), choice: Choice { options, default, response_url } })
            }
            Message::ViewUpdate {} => (call.id.clone(), Self::View),
        };
        if (CallName { thread: group_id, id }) != *call {
            return Err("`group_id` and the call's id must be those of the invocation that gave this address".into());
        }
        Ok(callback)
    }
}

/// Content other than text is mentioned, so that the model knows that it exists.
fn item_text(item: &Value) -> String {
    item["text"].as_str().map_or_else(|| format!("[Content of type {} is left out.]", item["mediaType"]), str::to_owned)
}
