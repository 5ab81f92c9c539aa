//! What servers say of their tools, and finding one among many.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::config::is_portable;
use crate::Spec;
use crate::text::one_line;

const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 2000;
/// So many results come with their descriptions and schemas, and so many more by name.
const IN_FULL: usize = 5;
const BY_NAME: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    /// With its server's prefix.
    pub name: String,
    description: String,
    parameters: Value,
    pub read_only: bool,
    /// What it adds to a prompt.
    pub bytes: usize,
}

impl Entry {
    /// From a tool as the protocol describes it.
    pub fn new(prefix: &str, mut tool: Value) -> Self {
        let name = format!("{prefix}{}", tool["name"].as_str().unwrap_or_default());
        let description = one_line(tool["description"].as_str().unwrap_or_default(), MAX_DESCRIPTION_BYTES);
        let mut parameters = tool["inputSchema"].take();
        if let Some(schema) = parameters.as_object_mut() {
            schema.remove("$schema");
        }
        let bytes = name.len() + description.len() + parameters.to_string().len();
        Self { name, description, parameters, read_only: tool["annotations"]["readOnlyHint"] == true, bytes }
    }

    /// Whether every provider takes it as a tool of its own. Any other is still found by search.
    pub fn is_portable(&self) -> bool {
        self.name.len() <= MAX_NAME_BYTES && is_portable(&self.name) && !has_bare_array(&self.parameters)
    }

    pub fn spec(&self) -> Spec {
        Spec { name: self.name.clone(), description: self.description.clone(), parameters: self.parameters.clone() }
    }

    fn score(&self, words: &[&str]) -> usize {
        let (name, description) = (self.name.to_lowercase(), self.description.to_lowercase());
        words.iter().map(|word| 3 * usize::from(name.contains(word)) + usize::from(description.contains(word))).sum()
    }
}

/// OpenAI refuses an array that does not say what its items are.
fn has_bare_array(schema: &Value) -> bool {
    match schema {
        Value::Object(fields) => {
            schema["type"] == "array" && !schema["items"].is_object() || fields.values().any(has_bare_array)
        }
        Value::Array(items) => items.iter().any(has_bare_array),
        _ => false,
    }
}

/// The best matches in full, and the others by name, so that a query in other words still leads somewhere.
pub(super) fn search(mut entries: Vec<&Entry>, query: &str) -> String {
    let query = query.to_lowercase();
    let words = query.split(|it: char| !it.is_alphanumeric()).filter(|word| word.len() > 1);
    let words: Vec<_> = words.take(32).map(|word| word.strip_suffix('s').unwrap_or(word)).collect();
    entries.sort_by_cached_key(|entry| (Reverse(entry.score(&words)), entry.name.len()));
    let matches = entries.iter().take(IN_FULL).filter(|entry| entries.len() <= IN_FULL || entry.score(&words) > 0);
    let mut parts: Vec<_> = matches.map(|it| format!("{}: {}\n{}", it.name, it.description, it.parameters)).collect();
    let rest = &entries[parts.len()..];
    if !rest.is_empty() {
        let names = Vec::from_iter(rest.iter().take(BY_NAME).map(|entry| entry.name.as_str())).join(", ");
        let more = if rest.len() > BY_NAME { ", …" } else { "" };
        parts.push(format!("{} other tools, whose schemas a search by name gives: {names}{more}", rest.len()));
    }
    if parts.is_empty() { "[No tools.]".into() } else { parts.join("\n\n") }
}
