//! The transcript, in a form that belongs to no provider. It is stored as these types serialise it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    User(UserMessage),
    Assistant(Reply),
    Result(ToolResult),
}

impl Message {
    pub fn user(text: impl Into<String>) -> Self {
        Self::User(UserMessage { text: text.into(), ..UserMessage::default() })
    }

    pub fn text(&self) -> &str {
        match self {
            Self::User(message) => &message.text,
            Self::Assistant(reply) => &reply.text,
            Self::Result(result) => &result.text,
        }
    }

    pub fn pictures(&self) -> &[Picture] {
        match self {
            Self::User(message) => &message.pictures,
            Self::Assistant(_) => &[],
            Self::Result(result) => &result.pictures,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UserMessage {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// These are stored in place of `images`. The caller loads them into `images` before each request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pictures: Vec<Picture>,
    /// This is stored for the caller, and no provider is sent it.
    #[serde(default, skip_serializing_if = "Origin::is_person")]
    pub origin: Origin,
}

/// Who wrote a message that has the user's role.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    #[default]
    Person,
    /// It is a tool's late result, or an event.
    Program,
    /// A model in another conversation may have written it.
    Relayed,
}

impl Origin {
    fn is_person(&self) -> bool {
        *self == Self::Person
    }
}

/// An image that is kept outside the transcript.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Picture {
    /// The received file that it shows, and that file's size. The path is empty if there is no such file.
    pub path: String,
    pub bytes: usize,
    /// The name and the length of the copy that the model is shown. Without one, the model is shown the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy: Option<(String, usize)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// `image/png`, `image/jpeg`, `image/webp` or `image/gif`.
    pub media_type: String,
    pub base64: String,
}

/// What a model said in one response.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// The model that wrote it, as `provider/model`.
    pub author: String,
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub thinking: Vec<Thought>,
}

/// A piece of a model's reasoning. It is sent back only to the model that wrote it, and only if it has a [`Seal`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thought {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seal: Option<Seal>,
}

/// What a provider needs, such as a signature, to accept a thought back in a later request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seal {
    /// Chat Completions: the text, as `reasoning_content`.
    ReasoningContent,
    /// Chat Completions: one entry of `reasoning_details`, without its text.
    Detail(serde_json::Map<String, serde_json::Value>),
    /// Responses: a reasoning item, with the id of the item that it led to.
    Item { id: String, encrypted: String, next: String },
    /// Anthropic and Gemini.
    Signature(String),
    /// Anthropic: a thought that we may not read.
    Redacted(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// The arguments are as the model wrote them, so they are not always valid JSON.
    pub arguments: String,
    /// What ties the call to the thinking behind it: Gemini's signature, or the id of a Responses item.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
}

/// A reply's calls are followed by one result each, in the same order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    pub call_id: String,
    pub text: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// These are stored in place of `images`, as in a [`UserMessage`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pictures: Vec<Picture>,
}
