//! An entry as the command line prints it and the web app gets it.

use jiff::Timestamp;
use serde::Serialize;

use super::Found;
use super::catalogue::{MemoryEntry, MemoryKind};

#[derive(Serialize)]
pub struct Record {
    pub id: String,
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<f32>,
    pub kind: MemoryKind,
    pub at: Timestamp,
    /// Of a message that a search has found: `user` or `assistant`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speaker: Option<&'static str>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub conversation: String,
    #[serde(rename = "outside", skip_serializing_if = "std::ops::Not::not")]
    pub untrusted: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
}

impl From<MemoryEntry> for Record {
    fn from(MemoryEntry { key: id, kind, text, conversation, at, untrusted, pinned, .. }: MemoryEntry) -> Self {
        Self {
            id,
            text,
            score: None,
            speaker: None,
            kind,
            at: Timestamp::from_millisecond(at).unwrap_or_default(),
            conversation,
            untrusted,
            pinned,
        }
    }
}

impl From<Found> for Record {
    fn from(found: Found) -> Self {
        Self { score: Some(found.score), speaker: found.said.map(|said| said.speaker), ..found.entry.into() }
    }
}
